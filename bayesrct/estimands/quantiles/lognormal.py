"""A hurdle's quantiles, from its log-normal shape."""

import numpy as np
from scipy import special

from bayesrct.families.baseline import Tabulated
from bayesrct.models.specification import DesignSpecification
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.given_effect import arm_values, given_effect, reported_draws
from bayesrct.posterior.margin_priors import CHANCE, chance_draws
from bayesrct.posterior.prediction import over_draws
from bayesrct.posterior.within_support import above_zero


def lognormal_effects(fit: Fit, levels: np.ndarray) -> np.ndarray:
    """Draws of the quantile effects, as (draw, level, treated arm)."""
    if not isinstance(fit.spec, DesignSpecification):
        by_arm = flat(
            over_draws(fit.spec, fit.draws, lambda outcomes: outcomes.quantiles(levels))[0]
        )
    else:
        by_arm = _by_design(fit, levels)
    return by_arm[..., 1:] - by_arm[..., :1]


def _by_design(fit: Fit, levels: np.ndarray) -> np.ndarray:
    """As (draw, level, arm).

    The design estimates each arm's share on each side of zero, and two moments of its log.
    """
    y = fit.spec.y
    signs = np.unique(np.sign(y[y != 0]))
    typical = [np.exp(np.log(np.abs(y[np.sign(y) == sign])).mean()) for sign in signs]

    def columns(outcomes: np.ndarray) -> np.ndarray:
        logs = np.log(np.where(outcomes == 0, 1, np.abs(outcomes)))[:, None] - np.log(typical)
        moments = (np.sign(outcomes)[:, None] == signs)[..., None] * logs[..., None] ** np.arange(3)
        return np.column_stack([moments.reshape(len(outcomes), -1), outcomes != 0, outcomes])

    # An arm with none of a kind of outcome that another has is not sure that there can be none.
    kinds = np.append(signs * typical, np.unique(y[y == 0]))
    table = Tabulated(values=columns(y), unseen=columns(kinds), unseen_units=0.5)
    reported = reported_draws(fit)
    if CHANCE in fit.posterior:
        reported = np.stack([chance_draws(fit), reported], axis=-1)
    draws = arm_values(given_effect(fit.spec, table, reported, fit.settings.rng("lognormal")))

    quantiles = np.zeros((len(draws), len(levels), draws.shape[1]))
    for at, sign in enumerate(signs):
        share, first, second = np.moveaxis(draws[:, None, :, 3 * at : 3 * at + 3], -1, 0)
        share = above_zero(share)
        mean = first / share
        sd = np.sqrt(np.maximum(second / share - mean**2, 0))
        # A low quantile of the outcome is a high one of the losses.
        beyond = (1 - levels if sign > 0 else levels)[:, None] / share
        inside = beyond < 1
        logs = np.where(inside, mean - sd * special.ndtri(np.where(inside, beyond, 0.5)), -np.inf)
        quantiles += sign * typical[at] * np.exp(logs)
    return quantiles
