"""The summary's notes on take-up, attrition and waves."""

from bayesrct.core.errors import listing
from bayesrct.core.notes import note


@note
def compliers(*, column: str, unknown: int) -> str:
    text = (
        f"Take-up is {column!r}. The complier effect assumes that assignment acts only through it, and its OLS columns "
        "are two-stage least squares."
    )
    if unknown:
        text += f" It is missing for {unknown:,} units, who are taken to be like the rest of their arm."
    return text


@note
def weak_takeup(*, f_statistic: float) -> str:
    return (
        f"TAKE-UP IS WEAK (first-stage F = {f_statistic:.1f}). The complier effect's interval allows for that, and the "
        "two-stage one does not. Read its interval and probabilities, since its mean and SD follow its long tails."
    )


@note
def attrition(*, shares: dict[str, float], differences: list[list[float]]) -> str:
    """Each of `differences` is a treated arm's share less the control's, with the ends of its interval."""
    by_arm = _by_arm(shares)
    gaps = ", ".join(
        f"{100 * value:.1f} ({100 * lower:.1f} to {100 * upper:.1f})" for value, lower, upper in differences
    )
    return (
        f"Attrition: {by_arm}; in points more than the control, {gaps}. See attrition(), bounds() and tipping_point()."
    )


@note
def attrition_not_compared(*, shares: dict[str, float], column: str, rows: int) -> str:
    return (
        f"Attrition: {_by_arm(shares)}. THE ARMS' LOSSES CAN'T BE COMPARED, since {rows:,} rows without an outcome "
        f"lack {column!r}. Fill it in for attrition() and bounds()."
    )


def _by_arm(shares: dict[str, float]) -> str:
    return ", ".join(f"{share:.1%} of arm {arm}" for arm, share in shares.items())


@note
def waves(*, waves: list[str], has_baseline: bool, followed: int | None, is_weighted: bool) -> str:
    text = f"Counts of units are of rows: a unit at one of the waves {listing(waves)}"
    if has_baseline:
        text += ", with the baseline as a covariate."
    else:
        text += ". ALL COUNT AS AFTER THE TREATMENT; name any before it with baseline=."
    if followed is not None and is_weighted:
        text += f" Those seen at each are weighted for dropout, to stand for all {followed:,} units followed up."
    return text
