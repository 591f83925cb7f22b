"""Notes beneath the balance table and the table of effects."""

from bayesrct.core.errors import listing
from bayesrct.core.notes import note


@note
def not_redrawn(*, what: str, reason: str) -> str:
    return f"There is no {what}. {reason}"


@note
def balance_method(*, cluster: str | None, blocks: list[str], weights: str | None) -> str:
    inside = f", inside blocks ({', '.join(blocks)})" if blocks else ""
    errors = (
        "robust standard errors"
        if cluster is None
        else f"standard errors that allow for clusters ({cluster})"
    )
    weighted = "" if weights is None else f" Units are weighted by {weights}."
    reweighted = " Each arm's mean weights the strata by their size." if blocks else ""
    return (
        f"Differences are from the control{inside}, with {errors}. A standardised difference is "
        f"in SDs, from the mean of the two arms' variances.{reweighted}{weighted} N counts the "
        "units that have the covariate."
    )


@note
def arm_sizes(*, units: dict[str, int]) -> str:
    counts = ", ".join(f"{count:,} to {arm}" for arm, count in units.items())
    return f"Units assigned: {counts}."


@note
def joint_balance(*, p_value: float, redraws: int, how: str) -> str:
    shown = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    return (
        f"Joint test that the arms differ by chance alone: {shown}, from {redraws:,} "
        f"reassignments of {how}."
    )


@note
def effects_method(*, methods: dict[str, list[str]]) -> str:
    if len(methods) == 1:
        described = next(iter(methods))
    else:
        described = ". ".join(
            f"For {listing(outcomes, 3)}, {method}" for method, outcomes in methods.items()
        )
    return f"OLS, with its standard error and p-value: {described}."


@note
def posterior_columns() -> str:
    return "Posteriors are means with 95% intervals."


@note
def model_of_table(*, formula: str) -> str:
    return f"Model: {formula}."


@note
def interaction_rows(*, site: str | None) -> str:
    of_sites = (
        ""
        if site is None
        else f" Its OLS estimate is the mean of the sites' own ({site}), weighted by size."
    )
    return (
        "A treatment's own row is its average effect, and not the effect where the covariates are "
        "zero. An interaction is the change in the effect for one unit of the "
        f"covariate.{of_sites}"
    )


@note
def two_stage_columns(*, takeup: str) -> str:
    return f"2SLS is the effect on compliers, with assignment as the instrument for {takeup}."


@note
def multiple_testing(
    *, tests: int, has_romano_wolf: bool, has_indices: bool, has_q: bool = True
) -> str:
    held = {
        (
            True,
            True,
        ): (
            "Romano-Wolf p-values control the familywise error rate, and sharpened q-values the "
            "false discovery rate,"
        ),
        (True, False): "Romano-Wolf p-values control the familywise error rate",
        (False, True): "Sharpened q-values control the false discovery rate",
        (False, False): "No p-value is adjusted for multiple testing",
    }[has_romano_wolf, has_q]
    apart = (
        " Indices are adjusted separately." if has_indices and (has_romano_wolf or has_q) else ""
    )
    return f"{held} over the {tests:,} effects on outcomes.{apart}"


@note
def tests_of_sites(*, site: str) -> str:
    return (
        f"Randomisation tests are about the units of these sites ({site}). OLS, q-values and "
        "posteriors are about the population of sites, and so are less certain."
    )


@note
def index_members(*, name: str, members: list[str], flipped: list[str], by_wave: bool) -> str:
    reversed_signs = (
        f", with the sign of {listing(flipped, len(flipped))} reversed" if flipped else ""
    )
    return (
        f"{name} is the mean of the z-scores of {listing(members, len(members))}, each by the "
        f"control arm's mean and SD{' at each wave' if by_wave else ''}{reversed_signs}."
    )


@note
def winsorised_outcomes(*, cuts: list[tuple[str, float | None, float | None]]) -> str:
    described = []
    for outcome, lower, upper in cuts:
        ends = [
            f"{side} {cut:,.7g}"
            for side, cut in (("below", lower), ("above", upper))
            if cut is not None
        ]
        described.append(f"{outcome} {' and '.join(ends)}")
    return f"Effects are on winsorised outcomes, with one cut for all arms: {'; '.join(described)}."


@note
def covariates_filled_in(*, covariates: list[str]) -> str:
    return (
        f"Units that lack {listing(covariates)} are kept. The value is imputed, with a "
        "missingness indicator."
    )


@note
def of_outcomes(*, outcomes: list[str], text: str) -> str:
    return f"{', '.join(outcomes)}: {text}" if outcomes else text


@note
def of_panel(*, panel: str, text: str) -> str:
    return f"In the panel {panel!r}: {text}"


@note
def spread_columns() -> str:
    return "The mean, SD and percentiles are of all arms together."


@note
def means_by_wave(*, outcome: str, cluster: str | None, blocks: list[str]) -> str:
    inside = f", inside blocks ({', '.join(blocks)})" if blocks else ""
    errors = (
        "robust standard errors"
        if cluster is None
        else f"standard errors that allow for clusters ({cluster})"
    )
    return (
        f"Means of {outcome} among the units seen at each wave, with no adjustment for the "
        f"baseline or for dropout. Differences are from the control{inside}, with {errors}."
    )
