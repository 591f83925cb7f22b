"""Say in plain words what a heterogeneity result found."""

import json
import textwrap

import xarray as xr

from bayesrct.heterogeneity import result

SIGNIFICANCE = 0.05
CLAN_WARNING = (
    "Don't read CLAN as saying who gains most. The groups are made from the covariates, so they differ in them even "
    "when every unit has the same effect."
)


class Summary(str):
    """Text that shows without quotes at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def found(blp: xr.Dataset) -> bool:
    """One test gives the verdict, so that it keeps its level: is the BLP slope significant, and positive?"""
    slope = blp.sel(term="het")
    return bool(slope["estimate"] > 0 and slope["p_value"] < SIGNIFICANCE)


def summarise(tree: xr.DataTree, learner: int, ate: xr.Dataset, blp: xr.Dataset, gates: xr.Dataset) -> Summary:
    """Write the verdict, the main figures, and whatever was left out or filled in."""
    attrs, (lowest, *_, highest, gap) = tree.attrs, (gates.isel(group=k) for k in range(gates.sizes["group"]))
    method = "Causal forest"
    if attrs["bayesrct_kind"] == "generic_ml":
        splits = tree["splits"]
        method = f"Generic ML ({result.values(tree, 'splits/learner')[learner]}, {splits.sizes['split']} splits)"
    rows = {
        "Average effect": ate,
        "Slope on predicted effect": blp.sel(term="het"),
        "Fifth predicted to gain least": lowest,
        "Fifth predicted to gain most": highest,
        "Most less least": gap,
    }
    verdict = (
        "Heterogeneity was found: units predicted to gain more did gain more, in data that the prediction never saw. "
        "gates() shows by how much, and clan() who they are."
        if found(blp)
        else "No heterogeneity was detected. That is no proof of one effect for all: the interval for most less least "
        f"shows what the trial can't rule out. {CLAN_WARNING}"
    )
    if not found(blp) and gap["p_value"] < SIGNIFICANCE:
        verdict += " Most less least has p < 0.05, but the verdict rests on the slope alone: two tests err more often."
    heading = f"{method} for {attrs['outcome']}: arm {attrs['treated']} against {attrs['control']}. {_design(tree)}"
    table = [f"{'':<30}{'estimate':>10}  {'95% interval':^24} {'p':>6}", *(_row(*row) for row in rows.items())]
    notes = [textwrap.fill(note, 100, initial_indent="- ", subsequent_indent="  ") for note in _notes(tree, learner)]
    prose = [textwrap.fill(text, 100) for text in (heading, attrs["doubts"] and f"Warning: {attrs['doubts']}", verdict)]
    parts = [*prose, "\n".join(table), "\n".join(notes)]
    return Summary("\n\n".join(filter(None, parts)))


def _row(name: str, row: xr.Dataset) -> str:
    estimate, lower, upper = (_number(float(row[part])) for part in ("estimate", "lower", "upper"))
    p = float(row["p_value"])
    return f"{name:<30}{estimate:>10}  {lower:>10} to {upper:<10} {'<0.001' if p < 0.001 else f'{p:.3f}':>6}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:#.3g}"


def _design(tree: xr.DataTree) -> str:
    design, attrs = result.assignment_of(tree), tree.attrs
    text = f"{len(design.treated):,} units"
    if attrs["cluster"]:
        text += f" in {design.cluster.max() + 1:,} clusters of {attrs['cluster']}"
    if attrs["strata"]:
        text += f", in {design.stratum.max() + 1:,} strata of {attrs['strata']}"
    return f"{text}."


def _notes(tree: xr.DataTree, learner: int) -> list[str]:
    design = result.assignment_of(tree)
    screened = result.screened_of(tree)
    p, weights = design.propensity(), design.contrast()[1]
    notes = []
    lost = json.loads(tree.attrs["left_out"])
    if unassigned := lost.pop("no assignment"):
        notes.append(f"Left out for a missing assignment: {unassigned:,}.")
    if any(lost.values()):
        notes.append(f"Left out for a missing outcome: {', '.join(f'{n:,} in arm {arm}' for arm, n in lost.items())}.")
    if alone := int((weights == 0).sum()):
        notes.append(
            f"{alone:,} units are in strata of one arm. They get predicted effects, but enter no test of effects."
        )
    if (high := p[weights > 0].max()) - (low := p[weights > 0].min()) > 0.01:
        notes.append(f"The chance of treatment runs from {low:.0%} to {high:.0%}; weights adjust for it.")
    if screened:
        notes.append(f"Screened out: {'; '.join(f'{name} ({why})' for name, why in screened.items())}.")
    covariates = tree["covariates"].to_dataset()
    if len(gappy := covariates["covariate"].values[covariates["observed"].isnull().any("unit")]):
        notes.append(f"Units with gaps are kept, and the gaps filled in and flagged: {', '.join(gappy)}.")
    if not covariates["selected"].all():
        notes.append(
            f"The pilot forest kept {int(covariates['selected'].sum())} of {covariates.sizes['covariate']} covariates."
        )
    if "degenerate_splits" in tree["splits"].data_vars and (
        n := result.values(tree, "splits/degenerate_splits")[learner]
    ):
        notes.append(f"In {n} splits the learner predicted one effect for all, so groups were drawn by lot.")
    return notes
