"""Notes on how a table of reported estimates was read."""

from bayesrct.core.errors import listing
from bayesrct.core.notes import note


@note
def full_pooling() -> str:
    return (
        "Without (1|study) in the formula, the studies are taken to share one effect: full pooling."
    )


@note
def one_study() -> str:
    return (
        "One study: this is its own effect, and it says nothing of how effects vary between "
        "studies."
    )


@note
def missing_estimates(*, rows: int, studies: list[object]) -> str:
    return f"Left out for a missing estimate: {rows:,} of the rows ({listing(studies)})."


@note
def repeated_estimates(*, studies: list[object]) -> str:
    return (
        f"The same estimate and standard error stand in several rows ({listing(studies)}). If one "
        "study is listed twice, it is counted twice: drop a row."
    )


@note
def missing_control_means(*, studies: list[object]) -> str:
    return f"There is no control mean for {listing(studies)}, so only the effect is used."


@note
def ratios_as_logs(*, ratio: str | None, has_limits: bool) -> str:
    errors = "" if has_limits else f" The standard errors are taken as those of the log {ratio}."
    return (
        "The effect, its SDs, thresholds and priors, and new_site_prior(), are on the scale of "
        f"the log {ratio}, where 0 is no effect. The rows named '{ratio}', fit.rct.ratio(), and "
        f"the forest and funnel plots show ratios.{errors}"
    )


@note
def leaning_limits(*, rows: str, as_logs: bool) -> str:
    return (
        f"The limits{', as logs,' if as_logs else ''} are not quite symmetric about the estimate "
        f"for {rows}. The likely cause is an exact or a bootstrap interval, or a typo. The "
        "standard error is taken from their width."
    )


@note
def may_be_ratios() -> str:
    return (
        "The estimates are taken as differences, where 0 is no effect. They all lie near 1, and "
        "their limits would suit ratios too: if that is what they are, add ratio=True."
    )


@note
def one_estimate_each() -> str:
    return "No study has two estimates of an outcome, so the model has no level of estimates."


@note
def two_levels(*, estimates: int, studies: int) -> str:
    return (
        f"{estimates:,} estimates from {studies:,} studies. The site SD is that between studies, "
        "and sd(estimate) that of true effects within one. A new site's effect is that of one new "
        "estimate, and has both."
    )


@note
def several_outcomes(*, column: str, share_sd: bool) -> str:
    shared = " They share sd(estimate), so they must be in the same units." if share_sd else ""
    return (
        f"Each outcome in {column!r} has its own effect. Results have them along 'arm': pick one "
        f"with arm=.{shared}"
    )


@note
def unidentified_outcomes(*, outcomes: list[object]) -> str:
    return (
        f"The studies that report {listing(outcomes)} differ too little in the moderators to give "
        "its average over all studies, so that average rests on the priors. Fit that outcome "
        "without those moderators."
    )


@note
def given_correlation(*, rho: float) -> str:
    return f"The errors of a study's estimates are taken to have a correlation of {rho:g}."


@note
def chosen_correlation(*, rho: float, is_fitted: bool) -> str:
    source = "estimated from the sheet, and only roughly" if is_fitted else "a guess"
    return (
        f"The errors of a study's estimates are taken to have a correlation of {rho:g}, which is "
        f"{source}. If you know better, give covariance= or rho=; rho=0 is right for estimates "
        "from different people."
    )


@note
def selection(*, steps: list[float], sign: int, studies: list[int]) -> str:
    side = "above" if sign > 0 else "below"
    return (
        f"Adjusted for publication bias, with steps at the one-sided p-values {listing(steps)} "
        f"for an effect {side} the null. The ranges of p between the steps hold "
        f"{listing(studies)} studies. A selection weight is the probability of publication, "
        "relative to that in the most significant range. The correction assumes that true effects "
        "are normally distributed."
    )


@note
def moderators_of_counts(*, treatment: str) -> str:
    return (
        "A moderator's slope on the log odds ratio is the row, and the prior key, that starts "
        f"with '{treatment}:'. Its plain name is its slope on the control arm's log odds."
    )


@note
def counts() -> str:
    return (
        "The counts have a binomial likelihood, with no correction for zeros. The effect, its "
        "thresholds and its prior are differences in the probability of an event."
    )
