"""Draws that are made from the design when a question is asked, and how they follow the
fit's own.
"""

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.core.errors import ConvergenceWarning
from bayesrct.core.process import ignore_warnings
from bayesrct.design_based.random_errors import ranks_of, symmetric_root
from bayesrct.design_based.subgroups.local_effects import LocalEffects
from bayesrct.models.takeup.priors import is_on_compliers
from bayesrct.models.trial.frequentist import outcome_range
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.given_effect import reported_draws
from bayesrct.posterior.outcomes.dependence import with_correlation_of
from bayesrct.posterior.sampling import sample
from bayesrct.posterior.tree import SAMPLE

# Pooling and shrinking read the draws' own moments, which a thinned fit would have too few draws
# for.
_FEWEST_DRAWS = 1000
_TINY = np.finfo(float).tiny


def draws_to_make(fit: Fit) -> int:
    """At least as many as the fit has."""
    return max(fit.posterior.sizes["chain"] * fit.posterior.sizes["draw"], _FEWEST_DRAWS)


def label_draws(
    fit: Fit, draws: np.ndarray, *dims: str, labels: dict[str, np.ndarray]
) -> xr.DataArray:
    """Label (draw, `dims`, treated arm) with the fit's chains and draws.

    Any further draws are dropped.
    """
    chains, each = (fit.posterior.sizes[dim] for dim in SAMPLE)
    by_chain = draws[: chains * each].reshape(chains, each, *draws.shape[1:])
    return fit.label(by_chain, (*SAMPLE, *dims), **labels)


def has_own_prior(fit: Fit) -> bool:
    """Whether the user gave a prior to any average effect, or to what acts on it too: the
    compliers' effect, a margin, the control mean, a slope, or another outcome of the same fit.
    """
    model = fit.model
    if fit.informed_by or model.given_margins() or model.given_levels():
        return True
    return is_on_compliers(model) or any(map(model.is_given, fit.spec.effect_keys))


def pull_of_prior(fit: Fit, average: np.ndarray) -> np.ndarray:
    """How far the user's priors move the effect, at the rank of each of other draws of it.

    Those are (draw, treated arm), or have the control mean first. Once moved, they go together as
    the fit's do.
    """
    if not has_own_prior(fit):
        return np.zeros(average.shape)
    without_prior = _without_prior(fit)[:, -average.shape[1] :]
    return _reported_at_ranks(fit, average) - _quantiles(without_prior, ranks_of(average))


def _average_under_prior(fit: Fit, average: np.ndarray) -> np.ndarray:
    """What the user's priors make of draws (draw, treated arm) from another estimate of the effect.

    Of its gap from the fit's, there stays the share of the variance that the priors leave.
    """
    with_prior, without_prior = reported_draws(fit)[:, 1:], _without_prior(fit)[:, 1:]
    spread, wider = (
        np.ptp(np.quantile(one, [0.25, 0.75], axis=0), axis=0)
        for one in (with_prior, without_prior)
    )
    gap = average - _quantiles(without_prior, ranks_of(average))
    return _reported_at_ranks(fit, average) + np.minimum(spread / wider, 1) ** 2 * gap


def _without_prior(fit: Fit) -> np.ndarray:
    """The fit's reported draws, under the default priors on all that acts on an effect."""
    plain = fit.model.without_beliefs_on_effects().with_defaults(fit.model.given_levels())
    with ignore_warnings(ConvergenceWarning):
        return reported_draws(Fit(sample(plain, fit.settings)))


def _reported_at_ranks(fit: Fit, average: np.ndarray) -> np.ndarray:
    """The fit's own draws, in about the order of other draws of the same averages."""
    reported = reported_draws(fit)[:, -average.shape[1] :]
    ranks = ranks_of(average)
    if average.shape[1] > 1:
        ranks = ranks_of(with_correlation_of(special.ndtri(ranks), reported))
    return _quantiles(reported, ranks)


def _quantiles(draws: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return np.column_stack([np.quantile(*pair) for pair in zip(draws.T, ranks.T, strict=True)])


def under_prior(fit: Fit, draws: np.ndarray, effects: LocalEffects) -> np.ndarray:
    """Move draws (draw, treated arm, part) of some `effects` as the user's priors move the
    control mean and the average effects: each by its regression on those.

    With sites, the average's error is mostly that of the sites' own averages, so all move alike.
    None may be larger than the outcome's range, which a t distribution with few degrees of freedom
    would pass.
    """
    largest = outcome_range(fit.spec.sample)
    if not has_own_prior(fit):
        return draws.clip(-largest, largest)
    if fit.spec.site_term is not None:
        # A part that lacks an arm is taken to have the others' average.
        shares = effects.shares * effects.identified
        average = np.nansum(draws * shares, axis=-1) / shares.sum(axis=-1).clip(min=_TINY)
        pull = _average_under_prior(fit, average) - average
        return (draws + pull[..., None]).clip(-largest, largest)

    covariance = effects.covariance_with_averages()
    first, rest = slice(len(fit.spec.arms)), slice(len(fit.spec.arms), None)
    # Draw those averages' errors given the parts.
    on_parts = np.linalg.lstsq(covariance[rest, rest], covariance[rest, first])[0]
    root = symmetric_root(covariance[first, first] - covariance[first, rest] @ on_parts)
    normals = fit.settings.rng("averages").standard_normal((len(draws), len(root)))
    averages = draws[:, effects.identified] @ on_parts + normals @ root

    on_averages = np.linalg.lstsq(covariance[first, first], covariance[first, rest])[0]
    moved = draws.copy()
    moved[:, effects.identified] += pull_of_prior(fit, averages) @ on_averages
    return moved.clip(-largest, largest)
