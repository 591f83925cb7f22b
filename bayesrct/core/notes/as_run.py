"""Notes on take-up, attrition and waves."""

from bayesrct.core.errors import listing
from bayesrct.core.notes import note


@note
def compliers(*, column: str, unknown: int, factor: str | None) -> str:
    assigned = "assignment" if factor is None else f"the factor {factor!r}"
    text = (
        f"Take-up is read from {column!r}. The complier effect assumes that {assigned} acts only through take-up, and "
        "its OLS columns are two-stage least squares."
    )
    if unknown:
        text += f" Take-up is missing for {unknown:,} units, who are taken to be like the rest of their arm."
    return text


@note
def weak_takeup(*, f_statistic: float) -> str:
    return (
        f"TAKE-UP IS WEAK (first-stage F = {f_statistic:.1f}). The complier effect's interval allows for that, and the "
        "2SLS interval does not. Read its interval and probabilities, since its mean and SD follow its long tails."
    )


@note
def attrition(*, shares: dict[str, list[float]], waves: list[str], differences: list[list[float]]) -> str:
    """Each of `differences` is a treated arm's share less the control's, with the ends of its interval."""
    gaps = ", ".join(
        f"{100 * value:.1f} ({100 * lower:.1f} to {100 * upper:.1f})" for value, lower, upper in differences
    )
    when = " at the last wave" if len(waves) > 1 else ""
    return (
        f"{_shares_lost(shares, waves)}. The difference from the control{when} is {gaps} percentage points. See "
        "attrition(), bounds() and tipping_point()."
    )


@note
def attrition_not_compared(*, shares: dict[str, list[float]], waves: list[str], column: str, rows: int) -> str:
    return (
        f"{_shares_lost(shares, waves)}. THE ARMS' LOSSES CAN'T BE COMPARED, since {rows:,} rows without an outcome "
        f"lack {column!r}. Fill it in for attrition() and bounds()."
    )


@note
def attrition_figures(*, prob: float) -> str:
    return (
        "'lost' is the share of each arm that has no outcome. 'difference' is a treated arm's share less the "
        f"control's, with its {100 * prob:g}% confidence interval. 'selection_p_value' tests that the covariates "
        "predict loss alike in all arms, and is blank if there are none."
    )


@note
def bounds_figures(*, prob: float, population: str) -> str:
    return (
        f"Lee's bounds are on the effect among those who would have an outcome in either arm. The population is "
        f"{population}. 'estimate' is the effect with no trimming, and 'trimmed' is the share of outcomes that was cut "
        f"from the arm that lost fewer. 'lower' and 'upper' are a {100 * prob:g}% confidence interval for the effect."
    )


def _shares_lost(shares: dict[str, list[float]], waves: list[str]) -> str:
    """Each arm has a share for each wave, or just one."""
    by_arm = [f"{', '.join(f'{share:.1%}' for share in own)} of arm {arm}" for arm, own in shares.items()]
    if len(waves) > 1:
        return f"Attrition at the waves {', '.join(waves)}: {'; '.join(by_arm)}"
    return f"Attrition: {', '.join(by_arm)}"


@note
def waves(*, waves: list[str], has_baseline: bool, outcomes: int, followed: int | None, is_weighted: bool) -> str:
    text = f"There are {outcomes:,} outcomes at the waves {listing(waves)}"
    if has_baseline:
        text += ", with the baseline as a covariate."
    else:
        text += ". ALL COUNT AS AFTER THE TREATMENT; name any before it with baseline=."
    if followed is None:
        text += " Without unit=, each counts as a unit."
    elif is_weighted:
        text += f" Those seen at each are weighted for dropout, to stand for all {followed:,} units followed up."
    return text
