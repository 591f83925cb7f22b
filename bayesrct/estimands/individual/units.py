"""The units of one treated arm and of the control, and what the regression expects of each."""

import numpy as np

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.limits import MAX_GROUP_DRAWS
from bayesrct.engines.draws import Draws
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.outcome_model import read_outcome_draws
from bayesrct.posterior.prediction import covariate_predictions

_BLOCK_CELLS = 250_000


class ComparedUnits:
    """The `rows` of the arm numbered `arm` and of the control. Arrays run along (draw, unit), chain after chain.

    `reported` are the draws of the linear fit, and `outcome_model` those of its model of the rows.
    """

    def __init__(self, fit: Fit, arm: int) -> None:
        self._fit = fit
        spec = fit.linear.spec
        self.spec = spec
        self.arm = arm
        self.rows = np.flatnonzero(np.isin(spec.arms.codes, (0, arm)))
        self.y = spec.y[self.rows]
        self.treated = spec.arms.codes[self.rows] > 0
        self.reported = fit.linear.draws
        self.outcome_model = read_outcome_draws(fit.linear.tree, spec)
        self.draw_count = len(flat(self.reported.coefficients))
        if any(effects is None for effects in self.outcome_model.group_effects):
            most = MAX_GROUP_DRAWS // sum(len(term.group) for term in spec.groups) // fit.settings.chains
            raise NotApplicableError(f"This fit was too large to keep its groups' effects. Fit with draws={most}.")
        terms = [None, *spec.groups]
        self._assigned = [spec.matrix(term)[self.rows] for term in terms]
        self._changes = [(spec.matrix(term, arm) - spec.matrix(term, 0))[self.rows] for term in terms]

    def blocks(self) -> list[slice]:
        """The draws, a few at a time."""
        step = max(_BLOCK_CELLS // len(self.rows), 1)
        return [slice(start, start + step) for start in range(0, self.draw_count, step)]

    def expected_effects(self, block: slice) -> np.ndarray:
        """Some draws of the effect that each unit's covariates and groups predict."""
        return self._predict(self.reported, self._changes, block)

    def mean_expected_effects(self) -> np.ndarray:
        """The posterior mean of each unit's expected effect."""
        return self._predict(_posterior_mean(self.reported), self._changes, slice(1))[0]

    def residuals(self, block: slice) -> np.ndarray:
        """Some draws of each unit's residual in its own arm."""
        return self.y - self._predict(self.outcome_model, self._assigned, block)

    def fitted(self) -> np.ndarray:
        """The posterior mean of each unit's expected outcome in its own arm, without its cluster's effect."""
        fit = self._fit
        if fit.family.is_linear:
            return self._predict(_posterior_mean(self.outcome_model), self._assigned, slice(1), clusters=False)[0]
        by_arm = covariate_predictions(fit.spec, fit.draws)
        in_own_arm = by_arm[self.rows, fit.spec.arms.codes[self.rows]]
        return in_own_arm.clip(fit.spec.y.min(), fit.spec.y.max())

    def _predict(self, draws: Draws, matrices: list[np.ndarray], block: slice, *, clusters: bool = True) -> np.ndarray:
        """These columns times some draws of their coefficients and group effects."""
        x, *of_groups = matrices
        total = flat(draws.coefficients)[block] @ x.T
        for term, effects, z in zip(self.spec.groups, draws.group_effects, of_groups, strict=True):
            if term.role == "cluster" and not clusters:
                continue
            assert effects is not None
            codes = term.group.codes[self.rows]
            for column in np.flatnonzero(z.any(axis=0)):
                total += flat(effects)[block, codes, column] * (z[:, column] * (codes >= 0))
        return total


def _posterior_mean(draws: Draws) -> Draws:
    """The mean of the coefficients and group effects, as one draw."""
    effects = [None if one is None else one.mean(axis=(0, 1), keepdims=True) for one in draws.group_effects]
    coefficients = draws.coefficients.mean(axis=(0, 1), keepdims=True)
    return Draws(coefficients=coefficients, scales={}, group_effects=effects, correlations=draws.correlations)
