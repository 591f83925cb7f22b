"""Each site's likelihood with its varying effects integrated out, draw by draw, in a Gaussian model
as written.

Averaging conditional means, not draws, takes the Monte Carlo noise out of small differences: a
site's shrinkage when it lies near the mean, or a coefficient that a tight ridge holds near zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.data.grouping import Grouping
from bayesrct.engines.draws import Draws
from bayesrct.families import get_family
from bayesrct.models.population import group_matrix
from bayesrct.models.specification import (
    DesignSpecification,
    Specification,
    has_correlated_errors,
    selection_of,
)
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.averages import loading_of_sites

_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True)
class SiteLikelihood:
    """For the flattened draws `at`, along the axes (draw, site, the site term's columns).

    `effects` is the conditional mean of the varying effects. `score` and `precision` are the
    gradient and curvature of the site's log likelihood in the population's means.
    """

    at: slice
    effects: np.ndarray
    score: np.ndarray
    precision: np.ndarray


def has_site_likelihood(spec: Specification, draws: Draws) -> bool:
    """Whether `site_likelihoods` applies."""
    kept = not isinstance(spec, DesignSpecification) and all(
        effects is not None for effects in draws.group_effects
    )
    has_independent_rows = not has_correlated_errors(spec) and selection_of(spec) is None
    return (
        get_family(spec.family).is_linear
        and spec.site_term is not None
        and kept
        and has_independent_rows
    )


def site_likelihoods(spec: Specification, draws: Draws) -> Iterator[SiteLikelihood]:
    """The likelihoods given every other parameter, a block of draws at a time."""
    cells = _Cells.of(spec, draws)
    scales = {key: flat(values) for key, values in draws.scales.items()}
    loading = flat(loading_of_sites(spec, draws))
    step = max(_BLOCK_CELLS // cells.cross.size, 1)
    for start in range(0, len(loading), step):
        at = slice(start, start + step)
        sd = spec.residual.evaluate(
            {key: values[at] for key, values in scales.items()}, cells.one_row
        )
        covariance = loading[at] @ loading[at].swapaxes(-1, -2)
        yield _integrate(at, cells.by_site(at, sd), covariance[:, None])


def _integrate(at: slice, products: np.ndarray, covariance: np.ndarray) -> SiteLikelihood:
    """Integrate out effects with this covariance S, given each site's `products` [Z'WZ, Z'Wr] of
    its residuals r.

    The score is (I + Z'WZ S)⁻¹ Z'Wr, the precision is (I + Z'WZ S)⁻¹ Z'WZ, and the effects' mean is
    S times the score.
    """
    width = covariance.shape[-1]
    inflation = np.eye(width) + products[..., :width] @ covariance
    solved = np.linalg.solve(inflation, products)
    effects = (covariance @ solved[..., width:])[..., 0]
    return SiteLikelihood(
        at=at, effects=effects, score=solved[..., width], precision=solved[..., :width]
    )


@dataclass(frozen=True)
class _Cells:
    """Sums over the rows of a site that share a residual SD, so that no draw goes through the rows
    again.

    With Z the site term's columns, `cross` is each cell's Z'Z, and `total` is its Z'r at the
    coefficients' mean. `others` pairs Z'X with the draws that multiply X, for the coefficients and
    for each other group term. Cells are in order of site, and each site's begin at `starts`.
    """

    one_row: np.ndarray
    starts: np.ndarray
    cross: np.ndarray
    total: np.ndarray
    others: list[tuple[Any, np.ndarray]]

    @classmethod
    def of(cls, spec: Specification, draws: Draws) -> "_Cells":
        term = spec.groups[spec.site_position]
        width = len(term.columns)
        keys = pd.DataFrame(np.column_stack([term.group.codes, spec.residual.index]))
        codes = keys.groupby(list(keys.columns)).ngroup().to_numpy()
        cells = Grouping(name="cell", codes=codes, labels=np.arange(codes.max() + 1))
        precision = spec.precision
        sums = (
            group_matrix(spec.matrix(term), cells.codes, len(cells)) * precision[:, None]
        ).T.tocsr()

        coefficients = flat(draws.coefficients)
        centre = coefficients.mean(axis=0)
        matrix = spec.matrix()
        others = [(sums @ matrix, coefficients - centre)]
        for other, effects in zip(spec.groups, draws.group_effects, strict=True):
            if other is not term and effects is not None:
                z = group_matrix(spec.matrix(other), other.group.codes, len(other.group))
                others.append((sums @ z, effects.reshape(len(coefficients), -1)))

        return cls(
            one_row=cells.per_group(np.arange(len(codes))),
            starts=np.searchsorted(cells.per_group(term.group.codes), np.arange(len(term.group))),
            cross=(sums @ spec.matrix(term)).reshape(-1, width, width),
            total=sums @ (spec.y - matrix @ centre),
            others=others,
        )

    def by_site(self, at: slice, sd: np.ndarray) -> np.ndarray:
        """Each site's [Z'WZ, Z'Wr] in the draws `at`, in which the cells have these
        residual SDs.
        """
        explained = sum((weights @ values[at].T).T for weights, values in self.others)
        residual = (self.total - explained).reshape(-1, *self.cross.shape[:2], 1)
        cross = np.broadcast_to(self.cross, (len(residual), *self.cross.shape))
        products = np.concatenate([cross, residual], axis=-1)
        return np.add.reduceat(products / sd[..., None, None] ** 2, self.starts, axis=1)
