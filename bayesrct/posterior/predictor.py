"""The linear predictor of some rows, as matrices that take draws of the parameters to it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesrct.design_based.groups import distinct_rows
from bayesrct.engines.draws import Draws
from bayesrct.models.population import group_matrix
from bayesrct.models.specification import Specification
from bayesrct.models.terms import GroupTerm


@dataclass(frozen=True)
class Predictor:
    """`x` multiplies the coefficients, and each of `groups` the effects of the group term at its
    position.

    They hold each distinct row once, and `members` says which of those each row is.
    """

    x: np.ndarray
    groups: dict[int, sparse.csr_array]
    members: np.ndarray

    @classmethod
    def of(
        cls,
        spec: Specification,
        columns: Callable[[GroupTerm | None], np.ndarray],
        rows: np.ndarray | slice,
    ) -> "Predictor":
        """`columns` gives those of a group term, or for None those of the coefficients,
        as `spec.matrix` does.
        """
        x = columns(None)[rows]
        z = {at: columns(term)[rows] for at, term in enumerate(spec.groups)}
        codes = {at: spec.groups[at].group.codes[rows] for at in z if z[at].any()}
        first, members = distinct_rows(np.column_stack([x, *z.values(), *codes.values()]))
        groups = {
            at: group_matrix(z[at][first], codes[at][first], len(spec.groups[at].group))
            for at in codes
        }
        return cls(x=x[first], groups=groups, members=members)

    def averaged(self, cells: np.ndarray, weights: np.ndarray) -> "Predictor":
        """That of each cell's weighted mean, given the rows' codes."""
        totals = np.bincount(cells, weights)
        shares = sparse.csr_array((weights / totals[cells], (cells, self.members)))
        groups = {at: shares @ z for at, z in self.groups.items()}
        return Predictor(x=shares @ self.x, groups=groups, members=np.arange(len(totals)))

    def at(self, draws: Draws) -> np.ndarray:
        """Its values, as (draw, row), under draws with one leading axis."""
        total = draws.coefficients @ self.x.T
        for at, z in self.groups.items():
            effects = draws.effects_of(at)
            total += (z @ effects.reshape(len(effects), -1).T).T
        return total.take(self.members, axis=1)
