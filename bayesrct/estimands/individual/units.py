"""The units of one treated arm and of the control, and what the regression expects of each."""

from dataclasses import replace

import numpy as np

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.limits import MAX_GROUP_DRAWS
from bayesrct.design_based.analysis.estimation import design_estimates
from bayesrct.design_based.analysis.exposure import at_common_exposure
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.engines.draws import Draws
from bayesrct.models.specification import design_of
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.as_written import written_fit
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.prediction import covariate_predictions, draw_blocks, few_draws
from bayesrct.posterior.predictor import Predictor
from bayesrct.posterior.refits import Refits


class ComparedUnits:
    """The `rows` of the arm numbered `arm` and of the control. Arrays run along (draw, unit), chain
    after chain.

    The expected effects are those of the fit's own draws, `reported`. The residuals are those of
    the model as written, `outcome_model`, under the default prior on the effect, so that each arm's
    have a mean of zero.
    """

    def __init__(self, fit: Fit, arm: int) -> None:
        self._fit = written_fit(fit, Refits(fit).changed(None))
        spec = replace(fit.spec.as_trial(), y=at_common_exposure(fit.spec.sample).y)
        self.spec = spec
        self._design = design_of(fit.spec)
        self.arm = arm
        self.rows = np.flatnonzero(np.isin(spec.arms.codes, (0, arm)))
        self.y = spec.y[self.rows]
        self.mass = _standing_for_all(spec.sample, arm)[self.rows]
        self.treated = spec.arms.codes[self.rows] > 0
        self.reported = fit.draws
        self.outcome_model = self._fit.draws
        self.draw_count = len(flat(self.reported.coefficients))
        terms = zip(spec.groups, self.outcome_model.group_effects, strict=True)
        needed = [own for term, own in terms if fit.family.is_linear or term.role != "cluster"]
        if any(effects is None for effects in needed):
            most = (
                MAX_GROUP_DRAWS
                // sum(len(term.group) for term in spec.groups)
                // fit.settings.chains
            )
            raise NotApplicableError(
                f"This fit was too large to keep its groups' effects. Fit with draws={most}."
            )
        self._assigned = Predictor.of(spec, spec.matrix, self.rows)
        self._changes = Predictor.of(
            spec, lambda term: spec.matrix(term, arm) - spec.matrix(term, 0), self.rows
        )

    def expected_effects(self, block: slice) -> np.ndarray:
        """Some draws of the effect that each unit's covariates and groups predict."""
        return self._changes.at(self.reported.block(block))

    def mean_expected_effects(self) -> np.ndarray:
        """The posterior mean of each unit's expected effect."""
        return self._changes.at(_posterior_mean(self.reported))[0]

    def expected_effects_of(self, cells: np.ndarray) -> np.ndarray:
        """All draws of the mean expected effect in each cell, given the units' codes,
        as (draw, cell).
        """
        return self._changes.averaged(cells, self.mass).at(self.reported.block(slice(None)))

    def site_sds(self, sites: int) -> np.ndarray:
        """The sites' relative SDs, shrunk together as far as chance could have parted them."""
        return (self._design or design_estimates(self.spec.sample)).relative_sds(sites)

    def residuals(self, block: slice) -> np.ndarray:
        """Some draws of each unit's residual in its own arm."""
        return self.y - self._assigned.at(self.outcome_model.block(block))

    def fitted(self) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and variance of each unit's expected outcome in its own arm, without
        its cluster's effect.
        """
        fit = self._fit
        if fit.family.is_linear:
            kept = {
                at: z
                for at, z in self._assigned.groups.items()
                if self.spec.groups[at].role != "cluster"
            }
            predictor = replace(self._assigned, groups=kept)
            mean = predictor.at(_posterior_mean(self.outcome_model))[0]
            draws = few_draws(self.outcome_model)
            blocks = draw_blocks(draws, len(mean))
            squares = sum(((predictor.at(block) - mean) ** 2).sum(axis=0) for block in blocks)
            return mean, np.divide(squares, len(flat(draws.coefficients)))
        mean, variance = covariate_predictions(fit.spec, fit.draws)
        own = self.rows, fit.spec.arms.codes[self.rows]
        return mean[own].clip(fit.spec.y.min(), fit.spec.y.max()), variance[own]


def _standing_for_all(sample: Sample, arm: int) -> np.ndarray:
    """Each row's weight, where the units of this arm and the control stand for their
    stratum's other arms too.
    """
    shares = sample.blocks.shares
    of_both = (shares[:, [0, arm]].sum(axis=1) / shares.sum(axis=1))[sample.assignment.strata]
    return np.divide(sample.mass, of_both, out=np.zeros(len(of_both)), where=of_both > 0)


def _posterior_mean(draws: Draws) -> Draws:
    """The mean of the coefficients and group effects, as one draw."""
    effects = [
        None if one is None else flat(one).mean(axis=0, keepdims=True)
        for one in draws.group_effects
    ]
    coefficients = flat(draws.coefficients).mean(axis=0, keepdims=True)
    return Draws(
        coefficients=coefficients, scales={}, group_effects=effects, correlations=draws.correlations
    )
