"""Notes beneath the summary and the other tables of a fit."""

from bayesrct.core.errors import listing
from bayesrct.core.notes import note

# The model and its sample


@note
def model_fitted(*, formula: str, family: str, engine: str, prob: float) -> str:
    return f"{formula}: {family} family, sampled by the {engine} engine, with {100 * prob:g}% intervals."


@note
def ols_method(*, method: str) -> str:
    return f"OLS: {method}."


@note
def units_analysed(*, units: float, treatment: str, left_out: dict[str, int]) -> str:
    """`left_out` has a count for each arm, one for the rows that lack something else, and any of weight zero."""
    counts = dict(left_out)
    weightless = counts.pop("weight of zero", 0)
    text = f"{units:,.0f} units."
    if any(counts.values()):
        *by_arm, (reason, others) = counts.items()
        lost = ", ".join(f"{arm}: {count:,}" for arm, count in by_arm)
        text += f" Left out for a missing outcome, by {treatment} ({lost})."
        if others:
            text += f" Left out with {reason}: {others:,}."
    if weightless:
        text += f" Left out for a weight of zero: {weightless:,}."
    return text if any(left_out.values()) else f"{text} None left out."


@note
def sampling(*, r_hat: float, ess: float, divergences: int) -> str:
    return f"Sampling: largest R-hat {r_hat:.3f}, smallest bulk ESS {ess:,.0f}, {divergences} divergences."


# The design


@note
def effects_follow_design(
    *,
    treated_shares: list[float] | None,
    cluster_sizes: list[float] | None,
    has_sites: bool,
    link_of: str | None,
    widening: float | None,
    widened_for: str,
) -> str:
    """The shares and sizes are the smallest and the largest. An adjustment that was not made is None."""
    phrases = []
    if treated_shares:
        phrases.append(
            f"strata are weighted by their size, with {treated_shares[0]:.0%} to {treated_shares[1]:.0%} treated"
        )
    if cluster_sizes:
        phrases.append(
            f"clusters are weighted by their size, from {cluster_sizes[0]:,.0f} to {cluster_sizes[1]:,.0f} units"
        )
    if has_sites:
        phrases.append("the sites' estimates are partially pooled, and effects may be larger where outcomes vary more")
    if link_of:
        phrases.append(f"covariates are adjusted for through the {link_of} family's link")
    if widening:
        reason = {
            "clusters": "the estimate rests on a few clusters, or on ones much larger than the rest",
            "events": "the estimate rests on a few units with the rarer outcome",
            "outcomes": "a few large outcomes drive the estimate",
        }[widened_for]
        phrases.append(f"the standard error is widened by {widening - 1:.0%}, since {reason}")
    adjustments = "; ".join(phrases) or "the likelihood is the OLS estimate with its robust standard error"
    return f"Effects follow the design: {adjustments}."


@note
def strata_without_arm(*, units: float) -> str:
    return (
        f"{units:,.0f} units are in strata that lack an arm. They are taken to have the average effect of the others."
    )


@note
def priors_on_rows_only(*, keys: list[str], has_written_fit: bool) -> str:
    remedy = " For them to act on the effect too, fit with likelihood='model'." if has_written_fit else ""
    return f"The priors on {listing(keys)} act only on the model as written.{remedy}"


@note
def of_model_as_written() -> str:
    return "This comes from the model as written, under all your priors. The fit's effects come from the design model."


@note
def imbalance(*, covariates: list[str], p_value: float) -> str:
    return (
        f"THE ARMS DIFFER in {listing(covariates)} far more than chance allows (p = {p_value:.1g}). A covariate like "
        "that was probably measured after treatment, and adjusting for it biases the effect: remove it. If it set the "
        "probability of treatment, declare it with strata=."
    )


# Subgroups


@note
def averaged_over_levels(
    *, column: str, levels: list[str], shares: list[float], missing: float, as_number: bool
) -> str:
    parts = [f"{level} ({share:.0%})" for level, share in zip(levels, shares, strict=True)]
    if missing:
        parts.append(f"missing ({missing:.0%})")
    text = f"The effect averages over all rows, with {column} at {', '.join(parts)}."
    if as_number:
        text += f" The formula takes it as a number; write C({column}) for a posterior at each level."
    return text


@note
def subgroup_not_compared(*, column: str, subgroup: str, sites: list[object]) -> str:
    return f"The arms can't be compared for {column} = {subgroup} in the site {listing(sites)}."


# Sites


@note
def site_priors(*, sites: int, priors: dict[str, str]) -> str:
    """`priors` are by their keys, such as `sd(treat|site)`."""
    parts = [f"on {key} is {prior}" for key, prior in priors.items()]
    return f"{sites:,} sites. The prior {', and '.join(parts)}."


@note
def few_sites() -> str:
    return "With so few sites, the heterogeneity between them rests on its prior more than on the data."


@note
def sites_without_estimate(*, sites: list[object]) -> str:
    return (
        f"The site {listing(sites)} lacks an arm, and so has no estimate of its own. Its effect is a prediction from "
        "the other sites."
    )


@note
def pooling_factors() -> str:
    return (
        "A pooling factor is 0 if a site stands alone, and 1 if the sites are as one. 'conventional' is the share of "
        "the way that a site is drawn from its own estimate to 'predicted', which is what the hierarchy expects of it. "
        "'brute_force' is how far it ended towards the mean over sites. 'generalized' is Gelman and Pardoe's factor "
        "for all sites together."
    )


# Families


@note
def link_scale(*, scale: str) -> str:
    return f"Effects and means are in outcome units; covariates' coefficients and sd(...) are on {scale}."


@note
def slopes_in_outcome_units(*, scale: str) -> str:
    return f"Slopes and SDs are in outcome units. fit.rct.as_written() has them on the link's scale: {scale}."


@note
def overdispersed(*, dispersion: float, family: str) -> str:
    remedies = {
        "Poisson": "Fit with family='negativebinomial'.",
        "binomial": "Give each row an identifier, and pass it as cluster=.",
    }
    return (
        f"THE COUNTS ARE OVERDISPERSED: their variance is {dispersion:.1f} times the {family}'s, so these intervals "
        f"are too narrow. {remedies[family]}"
    )


@note
def few_nonzero_outcomes(*, fewer_than: int, side: str, arms: list[object]) -> str:
    return (
        f"Fewer than {fewer_than} outcomes are {side} zero in the arm {listing(arms)}, so their size rests on the "
        "priors, and so do the ratio of means and the split into margins."
    )


# Priors


@note
def impossible_effects(*, key: str, mass: float) -> str:
    return f"{mass:.1%} of the prior on {key} is on impossible effects, beyond -1 or 1. That part is cut off."


@note
def prior_conflict(*, key: str, lower: float, upper: float, estimate: float, se: float, p_value: float) -> str:
    p = f"= {p_value:.2g}" if p_value > 1e-6 else "< 1e-06"
    return (
        f"The prior on {key} (95%: {lower:.3g} to {upper:.3g}) is in conflict with the data's {estimate:.3g} "
        f"(SE {se:.3g}): p {p}. Check its units, and see compare_priors and rct.robust."
    )
