"""Notes on how a trial's rows and formula were read."""

from bayesrct.core.errors import listing
from bayesrct.core.notes import note


@note
def dropped_columns(*, columns: list[str]) -> str:
    return f"Left out, as constant or a combination of other columns: {listing(columns)}."


@note
def nearly_collinear(*, columns: list[str]) -> str:
    return (
        f"Related terms explain all but a billionth of {listing(columns)}, which is fitted as the part that they "
        "don't explain. The model is the same, but their coefficients include the rest."
    )


@note
def filled_covariates(*, missing: dict[str, int]) -> str:
    counts = ", ".join(f"{name} ({count:,})" for name, count in missing.items())
    return f"Units with a missing covariate are kept, filled in and with an indicator: {counts}."


@note
def subgroups_without_arm(*, terms: list[str], units: float, arm: object) -> str:
    return (
        f"Under {listing(terms)}, {units:,.0f} units are in subgroups that lack the control or "
        f"the arm {listing([arm])}. They are taken to have the average effect of the others."
    )


@note
def implied_strata(*, column: str) -> str:
    return (
        f"THE ARMS DIFFER in {column!r} far more than chance allows, so it is taken as the strata. If it was, "
        "declare it with strata=. If it was measured after treatment, adjusting for it biases the effect: remove it."
    )


@note
def incomplete_blocks(*, column: str) -> str:
    return (
        f"No block of {column!r} holds some of the arms together with the control, so the blocks are taken as "
        "clusters, each assigned its set of arms at random."
    )
