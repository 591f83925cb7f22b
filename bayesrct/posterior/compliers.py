"""Draws of take-up and of the compliers' effect, to go with those of the effect of assignment.

Take-up is drawn given the effect, and the compliers' effect is the one over the other. A ratio's
interval fails when take-up is weak, since draws in which it is negative turn the ratio's sign. Such
a draw has no compliers, and says nothing of their effect, which is then drawn from its prior:
anywhere in the outcome's range. The interval then widens to all that the data leave open, as
Anderson and Rubin's (1949) does.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.design_based.pooling import Pooled
from bayesrct.design_based.random_errors import ranks_of
from bayesrct.engines.draws import Settings
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import Specification, Takeup
from bayesrct.models.takeup.estimates import EFFECT, TAKEUP, UNTREATED
from bayesrct.models.takeup.likelihood import TakeupLikelihood, residual_variance
from bayesrct.models.takeup.priors import Joint, grid_quantiles, is_on_compliers
from bayesrct.posterior.within_support import possible_means

_DRAWS_AT_ONCE = 2000


def complier_variables(
    model: BayesianModel, effect: xr.DataArray, settings: Settings
) -> dict[str, xr.DataArray]:
    """The posterior's variables about compliers, with the dimensions of `effect` and any of sites.

    A factorial's are along `comparison`: each arm that has the factor offered, less the same arm
    without it.
    """
    trial = model.spec.as_design().trial
    rng = settings.rng("compliers")
    by_arm = np.pad(effect.to_numpy().reshape(-1, len(trial.arms) - 1), ((0, 0), (1, 0)))
    found = [
        _ArmDraws(model, arm, rng).given(by_arm[:, arm] - by_arm[:, other])
        for arm, other in trial.offers.items()
    ]
    last = dict(zip(effect.dims[2:], effect.shape[2:], strict=True))
    coords = {}
    if trial.factorial is not None:
        labels = trial.arms.labels
        coords["comparison"] = [
            f"{labels[arm]} - {labels[other]}" for arm, other in trial.offers.items()
        ]
        last = {"comparison": len(found)}
    variables = {}
    for name in found[0]:
        values = np.stack([one[name] for one in found], axis=-1)
        sites = ("site",) if values.ndim == 3 else ()
        shape = (*effect.shape[:2], *values.shape[1:-1], *last.values())
        variables[name] = xr.DataArray(
            values.reshape(shape), coords, (*effect.dims[:2], *sites, *last)
        )
    return variables


@dataclass(frozen=True)
class _ArmDraws:
    model: BayesianModel
    arm: int
    rng: np.random.Generator

    def given(self, effect: np.ndarray) -> dict[str, np.ndarray]:
        spec = self.model.spec.as_design()
        estimates = spec.require_takeup()
        likelihood = TakeupLikelihood.of(spec, self.arm)
        # An arm's prior is on its effect against the control.
        if likelihood.between is not None and spec.trial.offers[self.arm] == 0:
            effect = self._at_these_sites_takeup(effect)
        takeup = self._takeup(likelihood, effect)

        largest = np.inf if is_on_compliers(self.model) else estimates.largest_effect
        has_compliers = takeup > 0
        share = np.where(has_compliers, takeup, np.nan)
        from_prior = self.rng.uniform(-1, 1, len(effect)) * estimates.largest_effect
        compliers = np.where(has_compliers, np.clip(effect / share, -largest, largest), from_prior)

        untreated = self._untreated(likelihood, effect, takeup) / share
        from_prior = self.rng.uniform(spec.y.min(), spec.y.max(), len(effect))
        margin = estimates.largest_effect
        control_mean = np.where(has_compliers, untreated, from_prior).clip(
            spec.y.min() - margin, spec.y.max() + margin
        )
        found = {
            "takeup": takeup.clip(0, 1),
            "complier_effect": compliers,
            "complier_control_mean": _possible_mean(spec, control_mean, compliers),
        }
        if likelihood.between is not None:
            found |= self._in_sites(estimates, likelihood.between, compliers)
        return found

    def _at_these_sites_takeup(self, effect: np.ndarray) -> np.ndarray:
        """The population's compliers' effect times these sites' take-up, in the order of the fit's
        effects.

        The fit's effect is less sure than that, since take-up too differs between sites, and
        dividing would keep it so.
        """
        try:
            joint = Joint.of(self.model, self.arm)
        except NotApplicableError:
            # The effect is fixed, or has a prior of no known density.
            return effect
        return grid_quantiles(*joint.effect_density(), ranks_of(effect))

    def _takeup(self, likelihood: TakeupLikelihood, effect: np.ndarray) -> np.ndarray:
        if not self.model.has_takeup_priors:
            centre, scale = likelihood.takeup_given(effect)
            return np.minimum(
                centre + scale * self.rng.standard_t(likelihood.df + 1, len(effect)), 1.0
            )
        joint = Joint.of(self.model, self.arm)
        blocks = np.array_split(effect, -(-len(effect) // _DRAWS_AT_ONCE))
        return np.concatenate(
            [
                grid_quantiles(*joint.takeup_density(one), self.rng.random(len(one)))
                for one in blocks
            ]
        )

    def _untreated(
        self, likelihood: TakeupLikelihood, effect: np.ndarray, takeup: np.ndarray
    ) -> np.ndarray:
        """The third of the joint estimates' effects, given the other two."""
        given = [EFFECT, TAKEUP]
        sd = np.sqrt(np.diag(likelihood.covariance)[given]).clip(min=1e-12)
        correlation = likelihood.covariance[np.ix_(given, given)] / np.outer(sd, sd)
        cross = likelihood.covariance[UNTREATED, given] / sd
        slopes = np.linalg.pinv(correlation, rcond=1e-9) @ cross
        errors = (np.column_stack([effect, takeup]) - likelihood.value[given]) / sd
        own_sd = np.sqrt(max(likelihood.covariance[UNTREATED, UNTREATED] - slopes @ cross, 0))
        return (
            likelihood.value[UNTREATED]
            + errors @ slopes
            + own_sd * self.rng.standard_normal(len(effect))
        )

    def _in_sites(
        self, found: Takeup, between: Pooled, compliers: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each site's compliers, shrunk towards what the hierarchy expects of them."""
        own = found.joint.take(np.s_[:, self.arm - 1])
        prior = between.site_priors(compliers, self.rng)
        takeup = np.nan_to_num(own.value[:, TAKEUP])
        residual = np.nan_to_num(own.value[:, EFFECT]) - prior.centre * takeup

        # A site's error depends on its own compliers' effect, so that is found first at the one
        # expected.
        departure = np.zeros(residual.shape)
        for _ in range(2):
            variance = np.nan_to_num(
                residual_variance(own.covariance, prior.centre + departure), nan=np.inf
            )
            precision = 1 / prior.variance + takeup**2 / variance
            departure = takeup * residual / variance / precision
        departure += self.rng.standard_normal(departure.shape) / np.sqrt(precision)
        normals = self.rng.standard_normal(departure.shape)
        site_takeup = own.value[:, TAKEUP] + own.se[:, TAKEUP] * normals
        return {
            "site_takeup": site_takeup.clip(0, 1),
            "site_complier_effect": prior.centre + departure,
            "complier_effect_site_sd": prior.sd,
            "new_site_complier_effect": compliers
            + prior.sd * self.rng.standard_normal(len(compliers)),
        }


def _possible_mean(spec: Specification, control_mean: np.ndarray, effect: np.ndarray) -> np.ndarray:
    """The compliers' mean without the treatment, among those that the family allows."""
    family = get_family(spec.family)
    if not family.bounds_mean(spec.y):
        return control_mean
    both = np.column_stack([control_mean, effect])[None]
    return possible_means(both, family.link.largest_mean)[0, :, 0]
