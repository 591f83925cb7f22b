"""Say in plain words what a heterogeneity result found."""

import json
import textwrap

import xarray as xr

from bayesrct.core.notes import Note
from bayesrct.core.notes import heterogeneity as notes
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.inference import held_out_tests
from bayesrct.heterogeneity.questions.blp import Verdict, ate
from bayesrct.heterogeneity.questions.gates import gates
from bayesrct.heterogeneity.tables import WIDTH, format_table, one_sided_p, three_digits

# A one-sided test at 5% finds a difference of this many standard errors four times in five.
_FOUND_FOUR_TIMES_IN_FIVE = 2.5
# Probabilities of treatment that differ by less than this are not worth a note.
_SAME_PROPENSITY = 0.01


class Summary(str):
    """Text that shows without quotes at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def summarise(tree: xr.DataTree, *, learner: str | None) -> Summary:
    """Write the verdict, the main figures, and whatever was left out or filled in."""
    tests = held_out_tests(tree, learner)
    verdict = Verdict.of(tests)
    groups = gates(tree, learner=learner)
    rows = {
        "Average effect": ate(tree),
        "Slope on predicted effect": verdict.slope,
        "Fifth predicted to gain least": groups.sel(group="1"),
        "Fifth predicted to gain most": groups.sel(group="5"),
        "Most less least": groups.sel(group="top-bottom"),
    }
    paragraphs = [_heading(tree, learner)]
    if tree.attrs["doubts"]:
        paragraphs.append(f"Warning: {tree.attrs['doubts']}")
    paragraphs.append(" ".join(note.text for note in _in_words(verdict, gap=groups.sel(group="top-bottom"))))

    parts = [textwrap.fill(paragraph, WIDTH) for paragraph in paragraphs]
    parts.append(format_table(rows))
    remarks = _notes_on_design(tree) + _notes_on_covariates(tree)
    if tests.degenerate_splits:
        remarks.append(notes.constant_predictions(splits=tests.degenerate_splits))
    if remarks:
        bullets = [textwrap.fill(note.text, WIDTH, initial_indent="- ", subsequent_indent="  ") for note in remarks]
        parts.append("\n".join(bullets))
    return Summary("\n\n".join(parts))


def _in_words(verdict: Verdict, gap: xr.Dataset) -> list[Note]:
    if verdict.is_found:
        return [notes.heterogeneity_found(p_value=verdict.p_value)]
    remarks = [
        notes.heterogeneity_not_found(p_value=verdict.p_value, needed=verdict.significance),
        notes.could_have_missed(difference=three_digits(_FOUND_FOUR_TIMES_IN_FIVE * gap["se"].item())),
        notes.groups_always_differ(),
    ]
    if one_sided_p(gap) < 0.025:
        remarks.append(notes.verdict_rests_on_slope())
    return remarks


def _method(tree: xr.DataTree, learner: str | None) -> str:
    if result.is_forest(tree):
        return "Causal forest"
    splits = tree["splits"]
    names = result.learners_of(tree)
    if result.has_halvings(tree):
        return f"Generic ML ({learner or ' + '.join(names)}, {2 * splits.sizes['halving']} splits)"
    return f"Generic ML ({learner or names[splits.attrs['best']]}, {splits.sizes['split']} splits)"


def _heading(tree: xr.DataTree, learner: str | None) -> str:
    attrs = tree.attrs
    method = _method(tree, learner)
    assignment = result.assignment_of(tree)
    units = f"{len(assignment.treated):,} units"
    if attrs["cluster"]:
        units += f" in {assignment.cluster.max() + 1:,} clusters of {attrs['cluster']}"
    if attrs["strata"]:
        units += f", in {assignment.stratum.max() + 1:,} strata of {attrs['strata']}"
    return f"{method} for {attrs['outcome']}: arm {attrs['treated']} against {attrs['control']}. {units}."


def _notes_on_design(tree: xr.DataTree) -> list[Note]:
    remarks = []
    lost = json.loads(tree.attrs["left_out"])
    unassigned = lost.pop("no assignment")
    weightless = lost.pop("weight of zero", 0)
    if unassigned:
        remarks.append(notes.missing_assignments(units=unassigned))
    if any(lost.values()):
        remarks.append(notes.missing_outcomes(by_arm=lost))
    if weightless:
        remarks.append(notes.weights_of_zero(units=weightless))

    if tree.attrs.get("weights"):
        remarks.append(notes.sampling_weights(column=tree.attrs["weights"]))

    assignment = result.assignment_of(tree)
    is_compared = assignment.is_compared()
    if not is_compared.all():
        remarks.append(notes.strata_of_one_arm(units=int((~is_compared).sum())))
    propensity = assignment.propensity()[is_compared]
    if propensity.max() - propensity.min() > _SAME_PROPENSITY:
        remarks.append(notes.unequal_propensities(lowest=float(propensity.min()), highest=float(propensity.max())))
    return remarks


def _notes_on_covariates(tree: xr.DataTree) -> list[Note]:
    remarks = []
    screened = result.screened_of(tree)
    if screened:
        remarks.append(notes.screened_out(reasons=screened))

    covariates = tree["covariates"].to_dataset()
    has_missing = covariates["observed"].isnull().any("unit").to_numpy()
    if has_missing.any():
        remarks.append(notes.flagged_covariates(covariates=covariates["covariate"].to_numpy()[has_missing].tolist()))
    selected = covariates["selected"].to_numpy()
    if not selected.all():
        remarks.append(notes.pilot_selection(kept=int(selected.sum()), total=len(selected)))
    return remarks
