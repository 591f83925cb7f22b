"""The parameters of one linear predictor, as PyMC variables in coordinates that NUTS finds easy."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrct.engines.general.laws import HIDDEN, Laws, combine
from bayesrct.models.specification import GroupTerm, Product
from bayesrct.priors.density import arguments
from bayesrct.priors.problem import Problem


class Predictor:
    """Builds a problem's scales and correlations, then on request its coefficients and group effects.

    `information` is roughly the precision with which each row measures its linear predictor. It shapes the sampler's
    coordinates and never the posterior.
    """

    def __init__(self, problem: Problem, laws: Laws, information: np.ndarray) -> None:
        self.problem, self.spec, self.laws, self.information = problem, problem.spec, laws, information
        self.scales = {s.key: laws.scale(s.key, problem.prior(s.key), s.labels) for s in self.spec.scales}
        self.factors: list[Any] = [self._correlation_factor(term) if term.blocks else None for term in self.spec.groups]
        self.coefficients: Any = pt.zeros(len(self.spec.columns))
        self.effects: list[Any] = [None] * len(self.spec.groups)
        self.errors = 1 / np.sqrt(np.maximum(information @ self.spec.matrix() ** 2, 1e-300))

    def evaluate(self, product: Product) -> Any:
        """A product's SD for each of its items."""
        result = pt.ones(len(product.index))
        for key, index in zip(product.keys, product.index.T, strict=True):
            result = (
                result * (pt.concatenate([self.scales[key], [1.0]]) if (index < 0).any() else self.scales[key])[index]
            )
        return result

    def add_coefficients(self, columns: list[int], start: np.ndarray) -> None:
        """Give these columns their priors. `start` is a guess at every coefficient."""
        spec, normal, ridges = self.spec, {}, {}  # type: ignore[var-annotated]
        for at in columns:
            column = spec.columns[at]
            if column.ridge is not None:
                ridges.setdefault(column.ridge, []).append(at)
            elif (prior := self.problem.prior(column.name)).name == "Normal" and (args := arguments(prior)):
                normal[at] = (args["mu"].item(), args["sigma"].item())
            else:
                key = f"coefficient({column.name}){HIDDEN}"
                value = self.laws.coefficient(key, prior, start[at], self.errors[at])
                self.coefficients = self.coefficients[at].set(value)
        if places := list(normal):
            # One variable for them all: compiling takes time for each.
            mu, sigma = np.array(list(normal.values())).T
            centre, scale = combine(start[places], self.errors[places], mu, sigma)
            raw = self._raw("coefficient(normal)", (mu - centre) / scale, sigma / scale, places)
            self.coefficients = self.coefficients[places].set(centre + scale * raw)
        for key, places in ridges.items():
            sd, errors = self.scales[key][0], self._ridge_errors(places)
            width = pt.sqrt(1 + (sd / errors) ** 2)
            raw = self._raw(f"coefficient({key})", 0.0, width, places)
            self.coefficients = self.coefficients[places].set(sd * raw / width)

    def add_effects(self, at: int, start: np.ndarray | None = None) -> None:
        """Give a group term its effects: non-centred where a group's data say little, and centred where much.

        With `start`, a well-measured group's coordinate is its total, the common coefficient included.
        """
        term, factor = self.spec.groups[at], self.factors[at]
        codes, names = term.group.codes + 1, [column.name for column in self.spec.columns]
        matrix = self.spec.matrix()
        effects, standard = [], []  # type: ignore[var-annotated]
        for j, (column, z) in enumerate(zip(term.columns, self.spec.matrix(term).T, strict=True)):
            precision = np.bincount(codes, self.information * z**2, len(term.group) + 1)[1:]
            sd = self.evaluate(term.sd[j])
            earlier = next((block[: block.index(j)] for block in term.blocks if j in block), ())
            inherited = sd * sum(factor[j, k] * standard[k] for k in earlier) if earlier else 0.0
            own = sd * factor[j, j] if earlier else sd
            mean = inherited
            # In a design model, the sites vary around a centre, and only their mean around the coefficient itself.
            for common, name in enumerate(names):
                if start is not None and name in (column.name, f"centre({column.name})"):
                    overlap = np.bincount(codes, self.information * z * matrix[:, common], len(term.group) + 1)[1:]
                    share = np.divide(overlap, precision, out=np.zeros(len(overlap)), where=precision > 0)
                    mean = mean + share * (self.coefficients[common] - start[common])
            width = pt.sqrt(1 + precision * own**2)
            centre = mean * precision * own / width if earlier or start is not None else 0.0
            key = f"raw({column.name}|{term.group.name}){HIDDEN}"
            raw = pm.Normal(self.laws.name(key), centre, width, dims=self.laws.dims(key, level=term.group.labels))
            standard.append((raw - centre) / width)
            effects.append(inherited + own * standard[-1])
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

    def _raw(self, key: str, mu: Any, sigma: Any, places: list[int]) -> Any:
        dims = self.laws.dims(key, term=[self.spec.columns[at].name for at in places])
        return pm.Normal(self.laws.name(key + HIDDEN), mu, sigma, dims=dims)

    def _ridge_errors(self, places: list[int]) -> np.ndarray:
        """Covariates of sites are measured no better than the sites themselves."""
        site = self.spec.site_term
        if site is None:
            return self.errors[places]
        of_sites = np.array([not site.group.varies(self.spec.x[:, at]).any() for at in places])
        return self.errors[places] * np.where(of_sites, 3 * np.sqrt(len(site.group)), 1.0)

    def _correlation_factor(self, term: GroupTerm) -> Any:
        """The Cholesky factor of an LKJ correlation, from its partial correlations (Lewandowski and others 2009)."""
        eta = (arguments(self.problem.prior(term.cor_key)) or {})["eta"].item()
        pairs = [
            (block[i], block[j], eta + (len(block) - 2 - j) / 2)
            for block in term.blocks
            for j, i in itertools.combinations(range(len(block)), 2)
        ]
        rows, columns, shape = map(np.array, zip(*pairs, strict=True))
        key = f"partial_{term.cor_key}{HIDDEN}"
        dims = self.laws.dims(key, pair=np.arange(len(pairs)))
        partial = 2 * pm.Beta(self.laws.name(key), shape, shape, dims=dims) - 1
        size = len(term.columns)
        left = pt.zeros((size, size))[rows, columns].set(pt.log1p(-(partial**2)) / 2)
        return pt.as_tensor(np.eye(size))[rows, columns].set(partial) * pt.exp(left.cumsum(axis=1) - left)
