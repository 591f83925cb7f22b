"""The joint likelihood of one arm's effect of assignment and its share of compliers.

It is the effect's own likelihood, times that of take-up given the effect. With sites, both are
means under the sites' weights in the effect, whose error also holds the departures of those sites'
compliers from the population's.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesrct.design_based.estimates import MOST_DF
from bayesrct.design_based.pooling import Pooled, pool
from bayesrct.distributions.mixture import Mixture
from bayesrct.models.specification import DesignSpecification
from bayesrct.models.takeup.estimates import EFFECT, TAKEUP

# Where everyone complies, take-up has no error at all.
_LEAST_ERROR = 1e-9


@dataclass(frozen=True)
class TakeupLikelihood:
    """Estimates of the three effects of `joint_estimates`, with their covariance and Student's
    `df`.

    With sites, `between` pools their compliers' effects, and the effect's error is normal with one
    of `effect_sds` in each of its cases.
    `takeup_between` is the variance that take-up's mean over the population of sites has beyond its
    mean over these.
    """

    value: np.ndarray
    covariance: np.ndarray
    df: float
    between: Pooled | None = None
    effect_sds: np.ndarray | None = None
    takeup_between: float = 0.0

    @classmethod
    def of(cls, spec: DesignSpecification, arm: int) -> "TakeupLikelihood":
        """Of one treated arm, numbered from 1."""
        found = spec.require_takeup()
        own = found.joint.take(np.s_[:, arm - 1])
        if spec.site_term is None:
            return cls(
                value=own.value[0],
                covariance=own.covariance[0].copy(),
                df=min(own.df[0, EFFECT], MOST_DF),
            )

        known = ~np.isnan(own.value[:, EFFECT])
        effect, takeup, _ = np.nan_to_num(own.value).T
        outcome_sd = spec.design.relative_sds(len(known))
        weights = pool(effect, np.where(known, own.se[:, EFFECT] ** 2, np.inf), outcome_sd).weights
        value = weights[known] @ own.value[known]
        covariance = np.tensordot(weights[known] ** 2, own.covariance[known], axes=1)

        # The compliers' effects are told apart by what the common ratio leaves of each site's
        # effect.
        largest = found.largest_effect
        ratio = np.clip(value[EFFECT] / max(value[TAKEUP], _LEAST_ERROR), -largest, largest)
        share = np.hypot(takeup, np.nan_to_num(own.se[:, TAKEUP])).clip(min=_LEAST_ERROR)
        variance = np.where(known, residual_variance(own.covariance, ratio), np.inf)
        between = pool(effect + ratio * (share - takeup), variance, outcome_sd, share)
        further_variance = between.variance_of_sum(weights * takeup)
        effect_sds = np.sqrt(covariance[EFFECT, EFFECT] + further_variance)
        covariance[EFFECT, EFFECT] += between.probability @ further_variance
        return cls(
            value=value,
            covariance=covariance,
            df=MOST_DF,
            between=between,
            effect_sds=effect_sds,
            takeup_between=weights
            @ weights
            * takeup[known].var()
            * known.sum()
            / max(known.sum() - 1, 1),
        )

    def of_effect(self) -> Any:
        """The effect's own likelihood, as a distribution."""
        from scipy import stats

        if self.between is not None and self.effect_sds is not None:
            return Mixture(self.between.probability, self.value[EFFECT], self.effect_sds)
        return stats.t(self.df, self.value[EFFECT], np.sqrt(self.covariance[EFFECT, EFFECT]))

    def takeup_given(
        self, effect: np.ndarray, *, of_population: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The centre and scale of take-up's likelihood at each effect.

        It is Student's t, on `df + 1`.
        """
        error = effect - self.value[EFFECT]
        effect_variance = self.covariance[EFFECT, EFFECT]
        widening = (self.df + error**2 / effect_variance) / (self.df + 1)
        precision = 1 / effect_variance
        if self.between is not None and self.effect_sds is not None:
            # A far effect is put down to a large SD between sites, and then says little of take-up.
            errors = error[..., None] / self.effect_sds
            log_density = np.log(self.between.probability / self.effect_sds) - errors**2 / 2
            precision = special.softmax(log_density, axis=-1) @ self.effect_sds**-2
            widening = np.ones(effect.shape)
        shared = self.covariance[EFFECT, TAKEUP]
        variance = np.maximum(
            self.covariance[TAKEUP, TAKEUP] - shared**2 * precision, _LEAST_ERROR**2
        )
        if of_population:
            variance += self.takeup_between
        return self.value[TAKEUP] + shared * precision * error, np.sqrt(variance * widening)


def residual_variance(covariance: np.ndarray, ratio: np.ndarray | float) -> np.ndarray:
    """The variance of the estimated effect less `ratio` times estimated take-up."""
    effect = covariance[..., EFFECT, EFFECT]
    variance = (
        effect
        - 2 * ratio * covariance[..., EFFECT, TAKEUP]
        + ratio**2 * covariance[..., TAKEUP, TAKEUP]
    )
    return np.maximum(variance, 1e-12 * effect)
