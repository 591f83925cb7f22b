"""A model's priors as the kernel's tables: its values, the SDs that are products of
them, and the coefficients'.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from bayesrct.distributions.density import as_mixture, fixed_value, support
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.collapsed.layout import ADDED_VALUE, SCALING_SD, STEP
from bayesrct.engines.collapsed.plan import Plan, is_integrated
from bayesrct.engines.numerics.prior_kinds import kernel_prior
from bayesrct.engines.numerics.scalars import ScalarTable
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.terms import Product

# A normal this many standard errors wide is flat, to rounding.
_FLAT_WIDTH = 1e9


class _Component(NamedTuple):
    """One normal of a coefficient's prior."""

    weight: float = 1.0
    mean: float = 0.0
    sd: float = 1.0


class PriorTables:
    """Builds the layout's fields for the priors. `scales[key]` are a scale's numbers in
    `scalars`.

    The kernel measures each coefficient from its `origin`. `error` is roughly its standard error.
    """

    def __init__(
        self, model: BayesianModel, plan: Plan, origin: np.ndarray, error: np.ndarray
    ) -> None:
        self._model = model
        self._plan = plan
        self._origin = origin
        self._error = error
        # Of each sampled value: the kind of its prior, and its row of `Layout.prior_args`.
        self.scalars: ScalarTable[tuple[int, list[float]]] = ScalarTable()
        self.scales: dict[str, np.ndarray] = {}
        # The SD that has no factors, and so is 1.
        self._unit_sd = self.sds(Product.empty(1)).item()
        self._sampled_columns: dict[int, int] = {}
        self._add_sampled_columns()
        self._add_scales()

    def sds(self, product: Product) -> np.ndarray:
        """Each item's place among the SDs."""
        return self.scalars.products(product, self.scales)

    def scalar_fields(self) -> dict[str, Any]:
        """The fields for the values and the SDs. Call this last, when every SD is known."""
        sampled = self.scalars.sampled
        return {
            "prior_kind": [kind for kind, _ in sampled],
            "prior_args": np.reshape([args for _, args in sampled], (-1, STEP + 1)),
            "fixed": np.concatenate([np.zeros(len(sampled)), self.scalars.constants]),
            "factors": self.scalars.factors()[0],
        }

    def coefficient_fields(self, order: list[int]) -> dict[str, Any]:
        """The fields for the coefficients' priors, with the columns in this order."""
        spec = self._model.spec
        # A column that only varies by site has no coefficient: its prior is a point at zero.
        components = [[_Component(sd=0.0)] for _ in order]
        links = np.tile([-1, self._unit_sd], (len(order), 1))
        for at, column in enumerate(spec.columns):
            components[at] = self._components(at)
            links[at, ADDED_VALUE] = self._sampled_columns.get(at, -1)
            if column.ridge is not None:
                links[at, SCALING_SD] = self.sds(Product.shared(column.ridge, 1)).item()
        of_dummies = [sd for at in self._plan.crossed for sd in self.sds(spec.groups[at].sd[0])]
        for at, sd in enumerate(of_dummies, start=len(spec.columns)):
            components[at] = [_Component()]
            links[at, SCALING_SD] = sd

        options = np.array(list(itertools.product(*components)))[:, order]
        weight, mean, sd = np.moveaxis(options, -1, 0)
        return {
            "coefficient": links[order],
            "option_log_weight": np.log(weight).sum(axis=1),
            "option_mean": mean,
            "option_sd": sd,
            "effect_prior": self._effect_prior(),
        }

    def _prior_of_column(self, at: int) -> Distribution:
        return self._model.prior(self._model.spec.columns[at].name)

    def _add_sampled_columns(self) -> None:
        for at, column in enumerate(self._model.spec.columns):
            if column.ridge is not None or at == self._plan.effect:
                continue
            prior = self._prior_of_column(at)
            if not is_integrated(prior):
                places = self._add_sampled(prior, start=self._origin[[at]], step=self._error[at])
                self._sampled_columns[at] = places.item()

    def _add_scales(self) -> None:
        for scale in self._model.spec.scales:
            prior = self._model.prior(scale.key)
            value = fixed_value(prior)
            if value is None:
                # At the sampler's origin an SD is 0.62 times its start. An SD of groups starts
                # below its typical size.
                start = scale.typical * (1.6 if scale.role in ("sigma", "ratio") else 0.6)
                self.scales[scale.key] = self._add_sampled(prior, start=start, step=start)
            else:
                values = np.broadcast_to(value, len(scale.typical))
                self.scales[scale.key] = np.array([self.scalars.constant(one) for one in values])

    def _add_sampled(self, prior: Distribution, start: np.ndarray, step: Any) -> np.ndarray:
        """Add a sampled value for each element of `start`, and return their places."""
        known = kernel_prior(prior)
        assert known is not None
        lower, upper = support(prior)
        margin = np.minimum(step, upper - lower) / 4
        start = np.clip(start, lower + margin, upper - margin)
        columns = np.broadcast_arrays(
            lower, upper, start, known.first, known.second, known.third, step
        )
        places = len(self.scalars.sampled) + np.arange(len(start))
        self.scalars.sampled += [(known.kind, args) for args in np.column_stack(columns).tolist()]
        return places

    def _components(self, at: int) -> list[_Component]:
        """The normals of one column's prior, before a sampled value is added or a
        ridge's SD multiplies.
        """
        origin = self._origin[at]
        if self._model.spec.columns[at].ridge is not None:
            return [_Component(mean=-origin)]
        if at in self._sampled_columns:
            return [_Component(mean=-origin, sd=0.0)]
        if at == self._plan.effect:
            # It stays as it is, for `effect_prior` to weigh.
            return [_Component()]
        prior = self._prior_of_column(at)
        if prior.name == "Flat":
            return [_Component(sd=_FLAT_WIDTH * self._error[at])]
        mixture = as_mixture(prior)
        if mixture is None:
            return [_Component(mean=prior.args["c"] - origin, sd=0.0)]
        return list(map(_Component, mixture.w, mixture.mu - origin, mixture.sigma))

    def _effect_prior(self) -> np.ndarray:
        at = self._plan.effect
        if at is None:
            return np.empty((0, 4))
        mixture = as_mixture(self._prior_of_column(at))
        assert mixture is not None
        return np.column_stack(
            [np.log(mixture.w), mixture.mu - self._origin[at], mixture.sigma, mixture.alpha]
        )
