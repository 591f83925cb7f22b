"""The parameters of one linear predictor, as PyMC variables in coordinates that NUTS finds easy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrct.distributions.density import arguments
from bayesrct.engines.bambi.names import HIDDEN
from bayesrct.engines.bambi.variables import Variables, normal_update
from bayesrct.engines.draws import Draws
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import GroupTerm, Product


class Predictor:
    """Builds a model's scales and correlations, then on request its coefficients and group effects.

    `information` is roughly the precision with which each row measures its linear predictor, and `errors` the
    coefficients' standard errors. They shape the sampler's coordinates and never the posterior. For each group term,
    `factors` has the Cholesky factor of its correlations, and `effects` a vector for each of its columns.
    """

    def __init__(self, model: BayesianModel, variables: Variables, information: np.ndarray) -> None:
        spec = model.spec
        self.model = model
        self.spec = spec
        self.variables = variables
        self.information = information
        self.errors = 1 / np.sqrt(np.maximum(information @ spec.matrix() ** 2, 1e-300))
        self.scales = {one.key: variables.scale(one.key, model.prior(one.key), one.labels) for one in spec.scales}
        self.factors: list[Any] = [self._correlation_factor(term) if term.blocks else None for term in spec.groups]
        self.coefficients: Any = pt.zeros(len(spec.columns))
        self.effects: list[Any] = [None] * len(spec.groups)

    def evaluate(self, product: Product) -> Any:
        """A product's SD for each of its items."""
        result = pt.ones(len(product.index))
        for key, index in zip(product.keys, product.index.T, strict=True):
            elements = self.scales[key]
            if (index < 0).any():
                elements = pt.concatenate([elements, [1.0]])
            result = result * elements[index]
        return result

    def loading(self, at: int) -> Any:
        """The matrix that makes one group's effects from standard normals, for a term whose groups share their SDs."""
        term = self.spec.groups[at]
        sd = pt.stack([self.evaluate(product)[0] for product in term.sd])
        factor = np.eye(len(term.columns)) if self.factors[at] is None else self.factors[at]
        return sd[:, None] * factor

    def add_coefficients(self, columns: list[int], start: np.ndarray) -> None:
        """Give these columns their priors. `start` is a guess at every coefficient."""
        # Those with normal priors share one variable, as do those under a ridge: compiling takes time for each.
        normal: dict[int, dict[str, Any]] = {}
        ridges: dict[str, list[int]] = {}
        for at in columns:
            column = self.spec.columns[at]
            if column.ridge is not None:
                ridges.setdefault(column.ridge, []).append(at)
                continue
            prior = self.model.prior(column.name)
            args = arguments(prior) if prior.name == "Normal" else None
            if args is not None:
                normal[at] = args
            else:
                key = f"coefficient({column.name}){HIDDEN}"
                value = self.variables.coefficient(key, prior, start=start[at], scale=self.errors[at])
                self.coefficients = self.coefficients[at].set(value)
        if normal:
            self._add_normal(normal, start)
        for key, places in ridges.items():
            self._add_ridge(key, places)

    def add_effects(self, at: int, start: np.ndarray | None = None) -> None:
        """Give a group term its effects: non-centred where a group's data say little, and centred where much.

        A column's effect is what it inherits from the earlier columns of its block, plus `own_sd` times a standard
        normal. The sampler moves that normal times `width`, which is its prior SD over its posterior SD. With `start`,
        a well-measured group's coordinate is its total, the common coefficient included.
        """
        term = self.spec.groups[at]
        factor = self.factors[at]
        effects: list[Any] = []
        standard: list[Any] = []
        for j, (column, z) in enumerate(zip(term.columns, self.spec.matrix(term).T, strict=True)):
            sd = self.evaluate(term.sd[j])
            earlier = _earlier_in_block(term, j)
            inherited = 0.0
            own_sd = sd
            if earlier:
                inherited = sd * sum(factor[j, k] * standard[k] for k in earlier)
                own_sd = sd * factor[j, j]

            precision = _sum_by_group(term, self.information * z**2)
            width = pt.sqrt(1 + precision * own_sd**2)
            centre = 0.0
            if earlier or start is not None:
                shifts = [] if start is None else self._common_shifts(term, j, precision, start)
                centre = sum(shifts, inherited) * precision * own_sd / width

            key = f"raw({column.name}|{term.group.name}){HIDDEN}"
            dims = self.variables.dims(key, level=term.group.labels)
            raw = pm.Normal(self.variables.name(key), mu=centre, sigma=width, dims=dims)
            standard.append((raw - centre) / width)
            effects.append(inherited + own_sd * standard[-1])
        self.effects[at] = effects

    def group_part(self, at: int) -> Any:
        """What a group term adds to each row."""
        term = self.spec.groups[at]
        z = self.spec.matrix(term) * (term.group.codes >= 0)[:, None]
        return sum(effects[term.group.codes] * z[:, j] for j, effects in enumerate(self.effects[at]))

    def outputs(self) -> Iterator[Any]:
        """Every parameter as a vector: coefficients, scales, then each term's effects and correlation factor."""
        yield self.coefficients
        yield from self.scales.values()
        for effects, factor in zip(self.effects, self.factors, strict=True):
            yield from effects
            if factor is not None:
                yield factor.ravel()

    def read_outputs(self, values: np.ndarray) -> tuple[Draws, np.ndarray]:
        """Draws from `values` (chain, draw, output) that start with these outputs; and the rest of the values."""

        def take(*shape: int) -> np.ndarray:
            nonlocal values
            taken, values = np.split(values, [math.prod(shape)], axis=-1)
            return taken.reshape(*values.shape[:2], *shape)

        coefficients = take(len(self.spec.columns))
        scales = {scale.key: take(len(scale.typical)) for scale in self.spec.scales}
        effects: list[np.ndarray | None] = []
        correlations: list[np.ndarray | None] = []
        for term in self.spec.groups:
            size = len(term.columns)
            effects.append(take(size, len(term.group)).mT)
            factor = take(size, size) if term.blocks else None
            correlations.append(None if factor is None else factor @ factor.mT)
        return Draws(coefficients, scales, group_effects=effects, correlations=correlations), values

    def _add_normal(self, priors: dict[int, dict[str, Any]], start: np.ndarray) -> None:
        places = list(priors)
        mu = np.array([args["mu"].item() for args in priors.values()])
        sigma = np.array([args["sigma"].item() for args in priors.values()])
        centre, scale = normal_update(start[places], self.errors[places], prior_mean=mu, prior_sd=sigma)
        raw = self._raw("coefficient(normal)", places, mu=(mu - centre) / scale, sigma=sigma / scale)
        self.coefficients = self.coefficients[places].set(centre + scale * raw)

    def _add_ridge(self, key: str, places: list[int]) -> None:
        sd = self.evaluate(self.spec.columns[places[0]].prior_sd)[0]
        width = pt.sqrt(1 + (sd / self._ridge_errors(places)) ** 2)
        raw = self._raw(f"coefficient({key})", places, mu=0.0, sigma=width)
        self.coefficients = self.coefficients[places].set(sd * raw / width)

    def _raw(self, key: str, places: list[int], *, mu: Any, sigma: Any) -> Any:
        dims = self.variables.dims(key, term=[self.spec.columns[at].name for at in places])
        return pm.Normal(self.variables.name(key + HIDDEN), mu=mu, sigma=sigma, dims=dims)

    def _ridge_errors(self, places: list[int]) -> np.ndarray:
        """Covariates of sites are measured no better than the sites themselves."""
        site = self.spec.site_term
        if site is None:
            return self.errors[places]
        of_sites = np.array([not site.group.varies(self.spec.x[:, at]).any() for at in places])
        return self.errors[places] * np.where(of_sites, 3 * np.sqrt(len(site.group)), 1.0)

    def _common_shifts(self, term: GroupTerm, j: int, precision: np.ndarray, start: np.ndarray) -> list[Any]:
        """How far the common coefficients of a term's column have moved each group's total from its start."""
        name = term.columns[j].name
        z = self.spec.matrix(term)[:, j]
        shifts = []
        for common, column in enumerate(self.spec.columns):
            # In a design model, the sites vary around a centre, and only their mean around the coefficient itself.
            if column.name in (name, f"centre({name})"):
                overlap = _sum_by_group(term, self.information * z * self.spec.matrix()[:, common])
                share = np.divide(overlap, precision, out=np.zeros(len(overlap)), where=precision > 0)
                shifts.append(share * (self.coefficients[common] - start[common]))
        return shifts

    def _correlation_factor(self, term: GroupTerm) -> Any:
        """The Cholesky factor. Each partial correlation takes a share of the length that its row has left."""
        partials = self.model.partial_correlations(term)
        rows = np.array([one.later for one in partials])
        columns = np.array([one.earlier for one in partials])
        shape = np.array([one.shape for one in partials])
        key = f"partial_{term.cor_key}{HIDDEN}"
        dims = self.variables.dims(key, pair=np.arange(len(partials)))
        partial = 2 * pm.Beta(self.variables.name(key), alpha=shape, beta=shape, dims=dims) - 1

        size = len(term.columns)
        shares = pt.as_tensor(np.eye(size))[rows, columns].set(partial)
        log_left = pt.zeros((size, size))[rows, columns].set(pt.log1p(-(partial**2)) / 2)
        return shares * pt.exp(log_left.cumsum(axis=1) - log_left)


def _earlier_in_block(term: GroupTerm, column: int) -> tuple[int, ...]:
    """The columns before this one that it is correlated with."""
    for block in term.blocks:
        if column in block:
            return block[: block.index(column)]
    return ()


def _sum_by_group(term: GroupTerm, values: np.ndarray) -> np.ndarray:
    """Rows that have no group are left out."""
    return np.bincount(term.group.codes + 1, values, minlength=len(term.group) + 1)[1:]
