"""How well each of several priors predicted the data: marginal likelihoods, by
reweighting and bridge sampling.
"""

from collections.abc import Sequence

import numpy as np
import scipy
from scipy import special

from bayesrct.distributions.distribution import Distribution
from bayesrct.posterior.refits import Refits
from bayesrct.posterior.reweighting import Priors, Sampled
from bayesrct.posterior.sampling import is_quick_to_refit

_LEAST_SHARED_DRAWS = 40
# A prior that is surely this far behind another, in log evidence, has a Bayes factor of zero to
# eight places.
_HOPELESS = 20.0


def log_evidence(
    refits: Refits, priors: Sequence[Priors], sources: Sequence[Sampled]
) -> np.ndarray:
    """Each prior's log marginal likelihood, up to a constant.

    `sources` are those of `Refits.source`.
    """
    # Only ratios matter, so priors that are all far from the data need no bridge back to it.
    anchor = refits.base
    if not any(source is anchor for source in sources):
        anchor = max(sources, key=lambda source: _ceiling(refits.base, source))

    evidence = np.full(len(priors), np.nan)
    ceilings = {}
    for at, (prior, source) in enumerate(zip(priors, sources, strict=True)):
        if source is anchor:
            evidence[at] = source.log_bayes_factor(prior)
        else:
            evidence[at] = _bridge(anchor, source)
            ceilings[at] = _ceiling(anchor, source)

    # At most 15 further fits for a prior where they are quick, and otherwise 3.
    bisections = 4 if is_quick_to_refit(refits.fit.tree) else 2
    too_far = np.flatnonzero(np.isnan(evidence)).tolist()
    for at in sorted(too_far, key=lambda at: -ceilings[at]):
        if ceilings[at] < np.fmax.reduce(evidence) - _HOPELESS:
            evidence[at] = -np.inf
        else:
            evidence[at] = _bridge_in_steps(refits, anchor, sources[at], bisections)
    return evidence


def _bridge(first: Sampled, second: Sampled) -> float:
    """The second fit's log evidence over the first's (Meng and Wong 1996); NaN if their
    draws barely overlap.
    """
    at_first, at_second = _log_ratios(first, second)
    if not np.isfinite(at_first.max()) or not np.isfinite(at_second.min()):
        return np.nan

    def log_shared(log_odds: np.ndarray) -> float:
        """The log of how many of one fit's draws could as well be the other's."""
        return special.logsumexp(special.log_expit(log_odds))

    def imbalance(offset: float) -> float:
        return log_shared(at_first - offset) - log_shared(offset - at_second)

    low, high = sorted((at_first.max(), at_second.min()))
    offset = scipy.optimize.brentq(imbalance, low - 50, high + 50, maxiter=500)
    if log_shared(at_first - offset) < np.log(_LEAST_SHARED_DRAWS):
        return np.nan
    return float(offset + np.log(len(at_second) / len(at_first)))


def _bridge_in_steps(refits: Refits, first: Sampled, second: Sampled, bisections: int) -> float:
    """Bridge two fits, through further ones under priors that lie between them."""
    direct = _bridge(first, second)
    if not np.isnan(direct) or not bisections:
        return direct
    means = (first.effects.mean(axis=1) + second.effects.mean(axis=1)) / 2
    sds = np.sqrt(first.effects.std(axis=1) * second.effects.std(axis=1))
    between = []
    for mean, sd in zip(means.tolist(), sds.tolist(), strict=True):
        between.append(Distribution("Normal", {"mu": mean, "sigma": sd}))
    middle = refits.sample(tuple(between))
    far_half = _bridge_in_steps(refits, middle, second, bisections - 1)
    if np.isnan(far_half):
        return np.nan
    return far_half + _bridge_in_steps(refits, first, middle, bisections - 1)


def _ceiling(first: Sampled, second: Sampled) -> float:
    """An upper bound on the second fit's log evidence over the first's, by Jensen's inequality."""
    _, at_second = _log_ratios(first, second)
    return float(at_second.mean())


def _log_ratios(first: Sampled, second: Sampled) -> tuple[np.ndarray, np.ndarray]:
    """The log ratio of the second fit's prior to the first's, at the draws of each."""
    integrated = first.likelihood is not None and second.likelihood is not None
    at_first = first.log_ratio(second.priors, integrated=integrated)
    at_second = -second.log_ratio(first.priors, integrated=integrated)
    return at_first, at_second
