"""Priors on take-up and on the compliers' effect, and the prior on the effect of assignment that
they come to.

The effect of assignment is their product. Integrating take-up out, under its prior and its
likelihood, leaves a weight for each value of that effect. The design model takes that weight as the
effect's prior, so every result obeys it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesrct.distributions.density import frozen
from bayesrct.distributions.distribution import Distribution
from bayesrct.models.bayesian_model import USERS_RULE, BayesianModel
from bayesrct.models.priors.defaults import PriorInForce
from bayesrct.models.priors.takeup import COMPLIERS_KEY, TAKEUP_KEY
from bayesrct.models.specification import takeup_of
from bayesrct.models.takeup.estimates import TAKEUP
from bayesrct.models.takeup.likelihood import TakeupLikelihood

# Grids follow a distribution's quantiles at these levels.
_WIDE = special.ndtr(np.linspace(-6.5, 6.5, 66))
_FINE = special.ndtr(np.linspace(-4.75, 4.75, 120))
_LEAST_TAKEUP = 1e-9


def is_on_compliers(model: BayesianModel) -> bool:
    """Whether the user's prior is on the compliers' effect, in place of the effect of
    assignment.
    """
    return takeup_of(model.spec) is not None and model.is_given(COMPLIERS_KEY)


def with_implied_priors(model: BayesianModel) -> BayesianModel:
    """The model whose prior on each effect of assignment holds what the priors on
    take-up and compliers say of it.
    """
    priors = dict(model.priors)
    for arm, key in enumerate(model.spec.effect_keys, start=1):
        implied = Joint.of(model, arm, of_population=True).implied_prior()
        priors[key] = PriorInForce(implied, USERS_RULE)
    return BayesianModel(model.spec, priors)


@dataclass(frozen=True)
class Joint:
    """The posterior of one arm's effect and take-up.

    The prior is on the effect, or else on the `compliers`.
    """

    likelihood: TakeupLikelihood
    takeup: Any
    effect: Any
    compliers: Any
    of_population: bool = False

    @classmethod
    def of(cls, model: BayesianModel, arm: int, *, of_population: bool = False) -> "Joint":
        """Of one treated arm, numbered from 1."""
        spec = model.spec
        on_compliers = is_on_compliers(model)
        return cls(
            likelihood=TakeupLikelihood.of(spec.as_design(), arm),
            takeup=frozen(model.prior(TAKEUP_KEY)),
            effect=None if on_compliers else frozen(model.prior(spec.effect_keys[arm - 1])),
            compliers=frozen(model.prior(COMPLIERS_KEY)) if on_compliers else None,
            of_population=of_population,
        )

    def takeup_density(self, effect: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each effect, a grid of take-up, and on it the log of the prior times
        take-up's likelihood.
        """
        from scipy import stats

        effect = effect[:, None]
        centre, scale = self.likelihood.takeup_given(effect, of_population=self.of_population)
        error = stats.t(self.likelihood.df + 1)
        # Any of the factors may be the narrow one, and they may lie far apart.
        grids = [centre + scale * error.ppf(_WIDE), self.takeup.ppf(_WIDE), np.linspace(0, 1, 66)]
        if self.compliers is not None:
            quantiles = self.compliers.ppf(_WIDE)
            grids.append(effect / np.where(quantiles == 0, np.nan, quantiles))
        grid = np.hstack([np.broadcast_to(one, (len(effect), 66)) for one in grids])
        grid = np.sort(np.nan_to_num(grid).clip(_LEAST_TAKEUP, 1 - 1e-12), axis=1)

        log_density = (
            error.logpdf((grid - centre) / scale) - np.log(scale) + self.takeup.logpdf(grid)
        )
        if self.compliers is None:
            return grid, log_density + self.effect.logpdf(effect)
        return grid, log_density + self.compliers.logpdf(effect / grid) - np.log(grid)

    def log_weight(self, effect: np.ndarray) -> np.ndarray:
        """What multiplies the effect's own likelihood in its posterior."""
        return special.logsumexp(_log_masses(*self.takeup_density(effect)), axis=-1)

    def effect_density(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid that follows the effect's posterior, and on it the log of the priors
        times the likelihood.
        """
        own = self.likelihood.of_effect()
        if self.compliers is None:
            expected = self.effect.ppf(_WIDE)
        else:
            expected = self.compliers.ppf(_WIDE) * np.clip(self.likelihood.value[TAKEUP], 0.01, 1)
        between = np.linspace(own.ppf(0.5), np.median(expected), 66)
        grid = np.unique(np.concatenate([own.ppf(_WIDE), expected, between]))
        grid = grid[np.isfinite(grid)]
        for _ in range(2):
            quantiles = grid_quantiles(grid, own.logpdf(grid) + self.log_weight(grid), _FINE)
            # The even grid keeps the gap between two modes empty.
            grid = np.unique(
                np.append(quantiles, np.linspace(quantiles[0], quantiles[-1], 60)[1:-1])
            )
        return grid, own.logpdf(grid) + self.log_weight(grid)

    def log_evidence(self) -> float:
        """How well the priors predicted the estimates."""
        return float(special.logsumexp(_log_masses(*self.effect_density())))

    def implied_prior(self) -> Distribution:
        """`log_weight` as a fine mixture of normals, wherever the posterior lies."""
        grid, log_density = self.effect_density()
        log_weight = log_density - self.likelihood.of_effect().logpdf(grid)
        spacing = np.gradient(grid)
        weights = special.softmax(log_weight + np.log(spacing))
        return Distribution(
            "NormalMixture", {"w": weights.tolist(), "mu": grid.tolist(), "sigma": spacing.tolist()}
        )


def grid_quantiles(grid: np.ndarray, log_density: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Quantiles of a density on a grid: all `levels` of one density, or one level of
    each row of several.
    """
    masses = special.softmax(_log_masses(grid, log_density), axis=-1)
    cdf = np.concatenate([np.zeros((*masses.shape[:-1], 1)), masses.cumsum(axis=-1)], axis=-1)
    if grid.ndim == 1:
        return np.interp(levels, cdf, grid)
    # Shifted apart, the rows are one rising curve.
    shift = 2.0 * np.arange(len(grid))
    return np.interp(levels + shift, (cdf + shift[:, None]).ravel(), grid.ravel())


def _log_masses(grid: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """The log of the mass between each two points, where the log density is taken as a line."""
    log_density = np.nan_to_num(log_density, nan=-1e300, neginf=-1e300)
    higher = np.maximum(log_density[..., 1:], log_density[..., :-1])
    fall = np.abs(np.diff(log_density, axis=-1))
    with np.errstate(divide="ignore"):
        return higher + np.log(special.exprel(-fall)) + np.log(np.diff(grid, axis=-1))
