"""One trial under other priors on its effects: reweighted where that is reliable, and
otherwise sampled again.
"""

from functools import cached_property
from typing import Any

import numpy as np

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.random_errors import rank_correlation
from bayesrct.engines.quadrature.engine import log_evidence_without_scales
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.normal_model import NormalModel, SiteEffects
from bayesrct.models.priors.margins import INTENSIVE, margin_keys
from bayesrct.models.priors.takeup import COMPLIERS_KEY
from bayesrct.models.specification import takeup_of
from bayesrct.models.takeup.estimates import EFFECT
from bayesrct.models.takeup.priors import Joint, is_on_compliers, with_implied_priors
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.reweighting import Priors, Sampled
from bayesrct.posterior.sampling import DesignFit, sample


class Refits:
    """A fit, and the same trial under other priors on the effect of `arm`, or of every
    treated arm.
    """

    def __init__(self, fit: Fit, arm: object = None) -> None:
        self.fit = fit
        self.arms = fit.chosen_arms(arm)
        self.keys = [fit.spec.effect_keys[at] for at in self.arms]

    @property
    def estimates(self) -> Estimates:
        """The design-based estimate of each treated arm's effect."""
        ols = self.fit.spec.ols.estimates
        return Estimates.independent(ols.value[1:], ols.se[1:], ols.df[1:])

    @cached_property
    def own(self) -> Sampled:
        """The fit as it was given, but for what other outcomes told it."""
        model = self.fit.model
        fit = Fit(sample(model, self.fit.settings)) if self.fit.informed_by else self.fit
        if is_on_compliers(model):
            model = with_implied_priors(model)
        return self._sampled(fit, self._priors_of(model))

    @cached_property
    def default(self) -> Priors:
        """The default prior of each effect."""
        return self.read(None)

    @cached_property
    def base(self) -> Sampled:
        """A fit whose draws reach wherever the data allow: the first, unless its prior
        has held them back.
        """
        # An implied prior is not the only one that held the draws back.
        is_implied = is_on_compliers(self.fit.model) or self.fit.model.given_margins(INTENSIVE)
        try:
            if not is_implied and self.own.reweights_to(self.default):
                return self.own
        except NotApplicableError:
            # The first prior has no known density, so its draws can't be weighted.
            pass
        return self.sample(self.default)

    def read(self, prior: Any) -> Priors:
        """Check a user's prior, and give it to each arm. None is the default prior."""
        return self._priors_of(self.changed(prior))

    def changed(self, prior: Any) -> BayesianModel:
        """The model under a user's prior."""
        # A prior on the effect takes the place of one on the compliers or the intensive margin.
        model = self.fit.model.with_defaults([*self.keys, *self._replaced_keys()])
        return model if prior is None else model.with_priors(dict.fromkeys(self.keys, prior))

    def sample(self, priors: Priors) -> Sampled:
        """Fit again, with the first fit's settings and seed."""
        if priors == self.own.priors:
            return self.own
        return self._sampled(Fit(sample(self.model_under(priors), self.fit.settings)), priors)

    def model_under(self, priors: Priors) -> BayesianModel:
        """The model with these priors, one for each of `keys`."""
        model = self.changed(None)
        return (
            model
            if priors == self.default
            else model.with_priors(dict(zip(self.keys, priors, strict=True)))
        )

    def source(self, priors: Priors) -> Sampled:
        """Draws from which the posterior under `priors` can be read."""
        return self.base if self.base.reweights_to(priors) else self.sample(priors)

    def _priors_of(self, model: BayesianModel) -> Priors:
        return tuple(model.prior(key) for key in self.keys)

    def _replaced_keys(self) -> list[str]:
        keys = margin_keys(self.fit.spec, INTENSIVE)
        replaced = [keys[at] for at in self.arms if keys and self.fit.model.is_given(keys[at])]
        return replaced if takeup_of(self.fit.spec) is None else [*replaced, COMPLIERS_KEY]

    def _sampled(self, fit: Fit, priors: Priors) -> Sampled:
        return Sampled.of(fit, priors, self.arms)


class ComplierRefits(Refits):
    """The same for the compliers' effect, whose one prior goes on every arm.

    Each prior is sampled again.
    """

    def __init__(self, fit: Fit, arm: object = None) -> None:
        fit.draws_of("compliers")  # refuses a fit without take-up
        super().__init__(fit, arm)
        self.keys = [COMPLIERS_KEY] * len(self.arms)

    @property
    def estimates(self) -> Estimates:
        """Two-stage least squares."""
        found = self.fit.spec.as_design().require_takeup().two_stage
        return Estimates.independent(found.value[:, 1], found.se[:, 1], found.df[:, 1])

    @cached_property
    def base(self) -> Sampled:
        """The fit under the default priors."""
        return self.sample(self.default)

    def sample(self, priors: Priors) -> Sampled:
        """Fit again, unless the fit has these priors and none on the effect of assignment."""
        model = self.model_under(priors)
        if model.priors == self.fit.model.priors:
            return self.own
        return self._sampled(Fit(sample(model, self.fit.settings)), priors)

    def source(self, priors: Priors) -> Sampled:
        """Draws of the posterior under `priors`."""
        return self.base if priors == self.default else self.sample(priors)

    def log_evidence(self, priors: Priors) -> float:
        """How well these priors predicted the estimates of every arm, by quadrature."""
        model = self.model_under(priors)
        joints = [Joint.of(model, arm) for arm in range(1, model.spec.n_estimands)]
        one_by_one = sum(joint.log_evidence() for joint in joints)
        if len(joints) == 1 and not model.given_levels():
            return one_by_one

        # Correct that for the control that the arms share, and for priors on its mean or slopes.
        estimate = np.array([joint.likelihood.value[EFFECT] for joint in joints])
        se = np.sqrt([joint.likelihood.covariance[EFFECT, EFFECT] for joint in joints])
        implied = tuple(joint.implied_prior() for joint in joints)

        def under_normal(centre: np.ndarray, sd: np.ndarray, correlation: np.ndarray) -> float:
            x = np.linalg.inv(np.linalg.cholesky(correlation)) / sd
            sites = SiteEffects.absent(len(x))
            normal = NormalModel(x @ centre, np.ones(len(x)), x, implied, {}, sites)
            return log_evidence_without_scales(normal, self.fit.settings)

        held, free = self._effects_by_default
        together = under_normal(
            estimate + held.mean(axis=0) - free.mean(axis=0),
            se * held.std(axis=0) / free.std(axis=0),
            np.atleast_2d(rank_correlation(held)),
        )
        return one_by_one + together - under_normal(estimate, se, np.eye(len(se)))

    @cached_property
    def _effects_by_default(self) -> tuple[np.ndarray, np.ndarray]:
        """Draws (draw, arm) of the effects of assignment, under their default priors.

        The first have the user's priors on the control mean and its slopes, and the second don't.
        """

        def effects(model: BayesianModel) -> np.ndarray:
            return flat(DesignFit.of(model, self.fit.settings).estimands.average)[:, 1:]

        model = self.changed(None)
        held = effects(model)
        levels = model.given_levels()
        return held, effects(model.with_defaults(levels)) if levels else held

    def _replaced_keys(self) -> list[str]:
        return [*self.fit.spec.effect_keys, *self.fit.model.given_margins(INTENSIVE)]

    def _sampled(self, fit: Fit, priors: Priors) -> Sampled:
        draws = fit.draws_of("compliers").to_numpy().reshape(-1, len(fit.spec.effects))
        return Sampled(priors=priors, effects=draws.T[self.arms], likelihood=None)


def refits_of(fit: Fit, arm: object, of: str) -> Refits:
    """For priors on the ``"effect"``, or on the ``"compliers"``."""
    kinds = {"effect": Refits, "compliers": ComplierRefits}
    if of not in kinds:
        raise InputError(
            f"of={of!r} is not one of {listing(kinds)}, which are the effects that take a prior."
        )
    return kinds[of](fit, arm)
