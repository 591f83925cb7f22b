"""Say in plain words what a heterogeneity result found."""

import json
import textwrap

import xarray as xr
from scipy import special

from bayesrct.core.decimals import format_number
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.inference import Tests, held_out_tests
from bayesrct.heterogeneity.questions.blp import ate, slope_test
from bayesrct.heterogeneity.questions.clan import GROUPS_ALWAYS_DIFFER
from bayesrct.heterogeneity.questions.gates import gates
from bayesrct.heterogeneity.tables import WIDTH, format_table, one_sided_p

# Probabilities of treatment that differ by less than this are not worth a note.
_SAME_PROPENSITY = 0.01


class Summary(str):
    """Text that shows without quotes at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def summary(tree: xr.DataTree, *, learner: str | None = None) -> Summary:
    """Say whether heterogeneity was found, with the main figures and what was left out.

    Parameters
    ----------
    learner
        One of generic ML's learners.

    Returns
    -------
    str
        The verdict in words; the average effect, the slope of `blp` and the ends of `gates`;
        and notes.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> print(forest.hte.summary())
    Causal forest for wealth: arm 1 against 0. 800 units in 40 clusters of branch.
    <BLANKLINE>
    Heterogeneity was found...
    """
    tests = held_out_tests(tree, learner)
    slope = slope_test(tests)
    groups = gates(tree, learner=learner)
    rows = {
        "Average effect": ate(tree),
        "Slope on predicted effect": slope,
        "Fifth predicted to gain least": groups.sel(group="1"),
        "Fifth predicted to gain most": groups.sel(group="5"),
        "Difference between the two": groups.sel(group="top-bottom"),
    }
    paragraphs = [_heading(tree, learner)]
    if tree.attrs["doubts"]:
        paragraphs.append(f"Warning: {tree.attrs['doubts']}")
    paragraphs.append(_in_words(slope, groups.sel(group="top-bottom"), tests))

    parts = [textwrap.fill(paragraph, WIDTH) for paragraph in paragraphs]
    parts.append(format_table(rows))
    remarks = _notes_on_design(tree) + _notes_on_covariates(tree)
    if tests.degenerate_splits:
        remarks.append(
            f"In {tests.degenerate_splits} splits the learner predicted one effect for all, so the "
            "groups were drawn at random."
        )
    if remarks:
        bullets = [
            textwrap.fill(note, WIDTH, initial_indent="- ", subsequent_indent="  ")
            for note in remarks
        ]
        parts.append("\n".join(bullets))
    return Summary("\n\n".join(parts))


def _in_words(slope: xr.Dataset, gap: xr.Dataset, tests: Tests) -> str:
    p_value = one_sided_p(slope)
    p = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    if slope["p_value"] == 1:
        # A doubled p-value stops at one, and its half then says no more than this.
        p = "p of 0.5 or more"
    if slope["found"]:
        return (
            "Heterogeneity was found: units predicted to gain more did gain more, in data that the "
            f"prediction never saw (one-sided {p}). gates() shows by how much, clan() who they "
            "are, and targeting() what that is worth."
        )
    level_of_split = tests.significance / tests.price_of_splitting
    # The difference that the verdict's test has a power of 80% to find, in standard errors.
    errors = round(special.ndtri(0.8) - special.ndtri(level_of_split), 1)
    detectable = format_number(errors * gap["se"].item())
    words = (
        f"No heterogeneity was detected (one-sided {p}; it must be below {tests.significance}). "
        "That does not prove that all units have the same effect. Even if it knew which fifths "
        f"gain most and least, this trial would miss a difference of {detectable} between them one "
        "time in five. It has to learn who they are, so it could miss a larger one. "
        f"{GROUPS_ALWAYS_DIFFER}"
    )
    if one_sided_p(gap) < 0.025:
        words += (
            " The difference between the two fifths has p < 0.05, but the verdict rests on the "
            "slope alone, because two tests would raise more false alarms than one."
        )
    return words


def _method(tree: xr.DataTree, learner: str | None) -> str:
    if result.is_forest(tree):
        return "Causal forest"
    learners = " + ".join(result.chosen_learners(tree, learner))
    splits = f"{len(result.main_folds(tree))} splits"
    if result.is_published(tree):
        return f"Generic ML as published ({learners}, medians over {splits}, p-values doubled)"
    return f"Generic ML ({learners}, {splits})"


def _heading(tree: xr.DataTree, learner: str | None) -> str:
    attrs = tree.attrs
    method = _method(tree, learner)
    design = result.design_of(tree)
    units = f"{len(design.treated):,} units"
    if attrs["cluster"]:
        alone = attrs.get("unclustered", 0)
        if alone:
            units += f", {len(design.treated) - alone:,} of them"
        units += f" in {design.cluster.max() + 1 - alone:,} clusters of {attrs['cluster']}"
    if attrs["strata"]:
        units += f", in {design.stratum.max() + 1:,} strata of {attrs['strata']}"
    return (
        f"{method} for {attrs['outcome']}: arm {attrs['treated']} against {attrs['control']}. "
        f"{units}."
    )


def _notes_on_design(tree: xr.DataTree) -> list[str]:
    remarks = []
    lost = json.loads(tree.attrs["left_out"])
    unassigned = lost.pop("no assignment")
    weightless = lost.pop("weight of zero", 0)
    if unassigned:
        remarks.append(f"Units with a missing assignment were left out: {unassigned:,}.")
    if any(lost.values()):
        counts = ", ".join(f"{units:,} in arm {arm}" for arm, units in lost.items())
        remarks.append(f"Units with a missing outcome were left out: {counts}.")
    if weightless:
        remarks.append(f"Units with a weight of zero were left out: {weightless:,}.")

    if alone := tree.attrs.get("unclustered"):
        remarks.append(
            f"{alone:,} units are in strata with no cluster labels, and were taken as randomised "
            "one by one."
        )
    if weights := tree.attrs.get("weights"):
        remarks.append(
            f"Every figure is for the population that the sampling weights {weights!r} describe."
        )

    design = result.design_of(tree)
    is_compared = design.is_compared()
    if not is_compared.all():
        remarks.append(
            f"{(~is_compared).sum():,} units are in strata of one arm. They get predicted effects, "
            "but enter no test of effects."
        )
    propensity = design.propensity()[is_compared]
    if propensity.max() - propensity.min() > _SAME_PROPENSITY:
        remarks.append(
            f"The probability of treatment runs from {propensity.min():.0%} to "
            f"{propensity.max():.0%}, and weights adjust for it."
        )
    return remarks


def _notes_on_covariates(tree: xr.DataTree) -> list[str]:
    remarks = []
    screened = result.screened_of(tree)
    if screened:
        reasons = "; ".join(f"{name} ({reason})" for name, reason in screened.items())
        remarks.append(f"These covariates were screened out: {reasons}.")

    covariates = tree["covariates"].to_dataset()
    has_missing = covariates["observed"].isnull().any("unit").to_numpy()
    if has_missing.any():
        names = ", ".join(covariates["covariate"].to_numpy()[has_missing])
        remarks.append(
            f"Units with missing covariates are kept. These were filled in and flagged: {names}."
        )
    selected = covariates["selected"].to_numpy()
    if not selected.all():
        remarks.append(f"The pilot forest kept {selected.sum()} of {len(selected)} covariates.")
    return remarks
