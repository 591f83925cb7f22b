"""How surprised a prior is by a trial's estimate."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.notes import Note, note
from bayesrct.core.process import ignore_warnings
from bayesrct.distributions.density import frozen
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.quadrature import finer, panels
from bayesrct.elicitation.elicited import matching_mixture
from bayesrct.estimands.margins import margins
from bayesrct.models.priors.links import EXTENSIVE
from bayesrct.models.priors.margins import INTENSIVE, margin_keys
from bayesrct.models.priors.takeup import TAKEUP_KEYS
from bayesrct.models.specification import Specification, takeup_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.sampling import sample
from bayesrct.posterior.tree import SAMPLE

_SURPRISING = 0.05


def conflict_p(prior: Any, estimate: float, se: float) -> float:
    """The prior's probability of an estimate that it finds no likelier than this one (Evans and
    Moshonov 2006).

    Under a normal prior this is the two-sided p-value. It is also small for an estimate between two
    modes.
    """
    # The posterior has the prior itself, so a rough match here is no concern of the user's.
    with ignore_warnings(UserWarning):
        predicted = matching_mixture(prior).noisy(se)
    x = finer(panels(predicted, np.array([estimate])), 16)
    excess = predicted.logpdf(x) - predicted.logpdf(estimate)
    likelier = excess > 0

    # The intervals that are no likelier end where the excess crosses zero, or run on for ever.
    at = np.flatnonzero(likelier[1:] != likelier[:-1])
    edges = x[at] + np.diff(x)[at] * excess[at] / (excess[at] - excess[at + 1])
    if not likelier[0]:
        edges = np.r_[-np.inf, edges]
    if not likelier[-1]:
        edges = np.r_[edges, np.inf]
    starts = edges[::2]
    ends = edges[1::2]

    # Each is measured from its own tail, where a small probability keeps its digits.
    from_above = predicted.sf(starts) - predicted.sf(ends)
    from_below = predicted.cdf(ends) - predicted.cdf(starts)
    return float(np.where(starts > predicted.mean(), from_above, from_below).sum())


def conflict_notes(fit: Fit) -> Iterator[Note]:
    """A note for each prior of the user's on an effect that finds the frequentist
    estimate surprising.
    """
    spec = fit.spec
    for key, estimate, se in [*_estimates_by_key(spec), *_margin_estimates(fit)]:
        if fit.model.is_given(key):
            prior = fit.model.prior(key)
            yield from conflict_of(key, prior, estimate, se, is_effect=key in spec.effect_keys)


def conflict_of(
    key: str, given: Distribution, estimate: float, se: float, *, is_effect: bool = False
) -> Iterator[Note]:
    """The note, if this prior finds this estimate surprising."""
    try:
        prior = frozen(given)
    except NotApplicableError:
        # Its density is not known.
        return
    if se > 0 and (p_value := conflict_p(prior, estimate, se)) < _SURPRISING:
        lower, upper = prior.ppf([0.025, 0.975]).tolist()
        yield prior_conflict(
            key=key,
            lower=lower,
            upper=upper,
            estimate=estimate,
            se=se,
            p_value=p_value,
            is_effect=is_effect,
        )


def _estimates_by_key(spec: Specification) -> Iterator[tuple[str, float, float]]:
    """The key of each prior that the data can surprise, with their estimate and its error."""
    ols = spec.ols.estimates
    for arm, key in enumerate(spec.effect_keys, start=1):
        yield key, float(ols.value[arm]), float(max(ols.se[arm], _se_between_sites(spec, arm)))
    if (takeup := takeup_of(spec)) is not None:
        two_stage = takeup.two_stage
        for values, errors in zip(two_stage.value.tolist(), two_stage.se.tolist(), strict=True):
            yield from zip(TAKEUP_KEYS, values, errors, strict=True)


def _margin_estimates(fit: Fit) -> Iterator[tuple[str, float, float]]:
    """The same for a hurdle's margins, from the fit under default priors."""
    if not fit.model.given_margins():
        return
    alone = margins(Fit(sample(fit.model.without_beliefs_on_effects(), fit.settings)))
    for margin, name in {EXTENSIVE: "chance", INTENSIVE: "size"}.items():
        quantiles = alone[name].quantile([0.025, 0.5, 0.975], SAMPLE).to_numpy().reshape(3, -1)
        for key, (lower, median, upper) in zip(
            margin_keys(fit.spec, margin), quantiles.T.tolist(), strict=True
        ):
            yield key, median, (upper - lower) / (2 * 1.96)


def _se_between_sites(spec: Specification, arm: int) -> float:
    """The error of the sites' mean estimate.

    The prior is on the population of sites, of which these are a sample.
    """
    if spec.sites is None:
        return 0.0
    own = spec.sites.own.value[:, arm]
    own = own[np.isfinite(own)]
    return own.std(ddof=1) / np.sqrt(len(own)) if len(own) > 1 else 0.0


@note
def prior_conflict(
    *,
    key: str,
    lower: float,
    upper: float,
    estimate: float,
    se: float,
    p_value: float,
    is_effect: bool,
) -> str:
    p = f"= {p_value:.2g}" if p_value > 1e-6 else "< 1e-06"
    remedy = "see compare_priors and rct.robust" if is_effect else "try a wider one"
    return (
        f"The prior on {key} (95%: {lower:.3g} to {upper:.3g}) is in conflict with the data's "
        f"{estimate:.3g} (SE {se:.3g}): p {p}. Check its units, and {remedy}."
    )
