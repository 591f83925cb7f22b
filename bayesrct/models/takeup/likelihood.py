"""The joint likelihood of one arm's effect of assignment and its share of compliers.

It is the effect's own likelihood, times that of take-up given the effect. With sites, both are weighted means over the
trial's sites, and the effect's error also holds the departures of those sites' compliers from the population's.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesrct.design_based.estimates import Estimates
from bayesrct.distributions.mixture import Mixture
from bayesrct.models.design.model import MOST_DF
from bayesrct.models.design.site_weights import site_stretch, weights_by_site
from bayesrct.models.scales import sd_of_effects
from bayesrct.models.specification import Specification
from bayesrct.models.takeup.estimates import EFFECT, TAKEUP

# Where everyone complies, take-up has no error at all.
_LEAST_ERROR = 1e-9
# The grid of the SD between sites, as multiples of its typical size.
_SD_GRID = np.geomspace(0.01, 100, 80)


@dataclass(frozen=True)
class BetweenSites:
    """How the compliers' effect varies between the sites that have this arm, whose estimates are `own`.

    `sd` is a grid of its SD, with the posterior `probability` of each. A site's own SD is that times its `stretch`.
    """

    own: Estimates
    stretch: np.ndarray
    sd: np.ndarray
    probability: np.ndarray

    @classmethod
    def of(cls, own: Estimates, stretch: np.ndarray, ratio: float) -> "BetweenSites":
        """Under the half-t prior that the effect's SD between sites has by default, and a flat one on the centre."""
        takeup = own.value[:, TAKEUP]
        residual = own.value[:, EFFECT] - ratio * takeup
        variance = residual_variance(own.covariance, ratio)
        size = np.maximum(np.hypot(takeup, own.se[:, TAKEUP]), _LEAST_ERROR)
        compliers = size > 1e-6
        typical = sd_of_effects(residual[compliers] / size[compliers], np.sqrt(variance[compliers]) / size[compliers])
        sd = (typical or 1.0) * _SD_GRID

        precision = 1 / (variance + (sd[:, None] * size * stretch) ** 2)
        information = precision @ size**2
        squares = precision @ residual**2 - (precision @ (takeup * residual)) ** 2 / information
        log_likelihood = (np.log(precision).sum(axis=1) - np.log(information) - squares) / 2
        log_prior = np.log(_SD_GRID) - 2 * np.log1p(_SD_GRID**2 / 3)
        return cls(own=own, stretch=stretch, sd=sd, probability=special.softmax(log_likelihood + log_prior))


@dataclass(frozen=True)
class TakeupLikelihood:
    """Estimates of the three effects of `joint_estimates`, with their covariance and Student's `df`.

    With sites, the effect's error is normal with one of `effect_sds` for each SD `between` them.
    `takeup_between` is the variance that take-up's mean over the population of sites has beyond its mean over these.
    """

    value: np.ndarray
    covariance: np.ndarray
    df: float
    between: BetweenSites | None = None
    effect_sds: np.ndarray | None = None
    takeup_between: float = 0.0

    @classmethod
    def of(cls, spec: Specification, arm: int) -> "TakeupLikelihood":
        """Of one treated arm, numbered from 1."""
        assert spec.takeup is not None
        assert spec.design is not None
        joint = spec.takeup.joint
        weights = weights_by_site(spec.design, arm, len(joint.value))
        sites = np.flatnonzero(weights)
        weights = weights[sites]
        own = joint.take(sites).take(np.s_[:, arm - 1])
        value = weights @ own.value
        covariance = np.tensordot(weights**2, own.covariance, axes=1)
        if spec.site_term is None:
            return cls(value=value, covariance=covariance, df=min(own.df[0, EFFECT], MOST_DF))

        largest = spec.takeup.largest_effect
        ratio = np.clip(value[EFFECT] / max(value[TAKEUP], _LEAST_ERROR), -largest, largest)
        column = next(at for at, one in enumerate(spec.site_term.columns) if one.arm)
        between = BetweenSites.of(own, site_stretch(spec)[sites, column], ratio)
        takeup = own.value[:, TAKEUP]
        further_variance = (between.sd * np.linalg.norm(weights * takeup * between.stretch)) ** 2
        effect_sds = np.sqrt(covariance[EFFECT, EFFECT] + further_variance)
        covariance[EFFECT, EFFECT] += between.probability @ further_variance
        return cls(
            value=value,
            covariance=covariance,
            df=MOST_DF,
            between=between,
            effect_sds=effect_sds,
            takeup_between=weights @ weights * takeup.var() * len(sites) / max(len(sites) - 1, 1),
        )

    def of_effect(self) -> Any:
        """The effect's own likelihood, as a distribution."""
        from scipy import stats

        if self.between is not None and self.effect_sds is not None:
            return Mixture(self.between.probability, self.value[EFFECT], self.effect_sds)
        return stats.t(self.df, self.value[EFFECT], np.sqrt(self.covariance[EFFECT, EFFECT]))

    def takeup_given(self, effect: np.ndarray, *, of_population: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The centre and scale of take-up's likelihood at each effect. It is Student's t, on `df + 1`."""
        error = effect - self.value[EFFECT]
        effect_variance = self.covariance[EFFECT, EFFECT]
        widening = (self.df + error**2 / effect_variance) / (self.df + 1)
        precision = 1 / effect_variance
        if self.effect_sds is not None:
            # A far effect is put down to a large SD between sites, and then says little of take-up.
            precision = special.softmax(self.log_density_of_sd(effect), axis=-1) @ self.effect_sds**-2
            widening = np.ones(effect.shape)
        shared = self.covariance[EFFECT, TAKEUP]
        variance = np.maximum(self.covariance[TAKEUP, TAKEUP] - shared**2 * precision, _LEAST_ERROR**2)
        if of_population:
            variance += self.takeup_between
        return self.value[TAKEUP] + shared * precision * error, np.sqrt(variance * widening)

    def log_density_of_sd(self, effect: np.ndarray) -> np.ndarray:
        """Up to a constant, that of each SD between sites, along a last axis, given each effect."""
        assert self.between is not None
        assert self.effect_sds is not None
        errors = (effect[..., None] - self.value[EFFECT]) / self.effect_sds
        with np.errstate(divide="ignore"):
            return np.log(self.between.probability / self.effect_sds) - errors**2 / 2


def residual_variance(covariance: np.ndarray, ratio: np.ndarray | float) -> np.ndarray:
    """The variance of the estimated effect less `ratio` times estimated take-up."""
    effect = covariance[..., EFFECT, EFFECT]
    variance = effect - 2 * ratio * covariance[..., EFFECT, TAKEUP] + ratio**2 * covariance[..., TAKEUP, TAKEUP]
    return np.maximum(variance, 1e-12 * effect)
