"""How surprised a prior is by a trial's estimate."""

from typing import Any

import numpy as np

from bayesrct.errors import NotApplicableError
from bayesrct.priors.density import frozen
from bayesrct.priors.elicited import matching_mixture
from bayesrct.priors.problem import USERS_RULE, Problem
from bayesrct.priors.quadrature import finer, panels


def conflict_p(prior: Any, estimate: float, se: float) -> float:
    """The prior's probability of an estimate that it finds no likelier than this one (Evans and Moshonov 2006).

    Under a normal prior this is the two-sided p-value. It is also small for an estimate between two peaks.
    """
    predicted = matching_mixture(prior).noisy(se)
    x = finer(panels(predicted, np.array([estimate])), 16)
    excess = predicted.logpdf(x) - predicted.logpdf(estimate)
    likelier = excess > 0
    at = np.flatnonzero(likelier[1:] != likelier[:-1])
    crossings = x[at] + np.diff(x)[at] * excess[at] / (excess[at] - excess[at + 1])
    edges = np.r_[[] if likelier[0] else [-np.inf], crossings, [] if likelier[-1] else [np.inf]]
    starts, ends = edges[::2], edges[1::2]
    upper = starts > predicted.mean()
    masses = np.where(upper, predicted.sf(starts) - predicted.sf(ends), predicted.cdf(ends) - predicted.cdf(starts))
    return float(masses.sum())


def conflict_notes(problem: Problem) -> list[str]:
    """A sentence for each given prior on an effect that finds the frequentist estimate surprising at the 5% level."""
    spec, notes = problem.spec, []
    for arm, at in enumerate(spec.effects, start=1):
        key, estimate, se = spec.columns[at].name, spec.ols.estimates.value[arm], spec.ols.estimates.se[arm]
        if problem.priors[key].rule != USERS_RULE or not se > 0:
            continue
        if spec.sites is not None and len(own := spec.sites.own.value[:, arm]) - np.isnan(own).sum() > 1:
            # The prior is on the population of sites, of which these are a sample.
            se = max(se, np.nanstd(own, ddof=1) / np.sqrt(np.isfinite(own).sum()))
        try:
            prior = frozen(problem.prior(key))
        except NotApplicableError:
            continue
        if (p := conflict_p(prior, estimate, se)) < 0.05:
            lower, upper = prior.ppf([0.025, 0.975])
            notes.append(
                f"The prior on {key} (95%: {lower:.3g} to {upper:.3g}) is in conflict with the data's {estimate:.3g} "
                f"(SE {se:.3g}): p {f'= {p:.2g}' if p > 1e-6 else '< 1e-06'}. Check its units, and see "
                "compare_priors and rct.robust."
            )
    return notes
