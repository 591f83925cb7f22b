"""The rows of a model with a link, as all its parts share them."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayesrct.engines.compiled.kernel import blocks
from bayesrct.models.population import UnitsInEachArm, group_matrix
from bayesrct.models.specification import Specification


@dataclass(frozen=True)
class Structure:
    """What all parts share: the rows and their cells, and the order of each part's segment of
    `linear`.

    That is the arms' levels, the `plain` columns, the `ridge` columns, then the effects of each of
    `terms`, column after column. Coarse terms come first, so that fine ones can be centred on them.
    """

    population: UnitsInEachArm
    plain: list[int]
    ridge: list[int]
    terms: list[int]
    cell_start: np.ndarray

    @classmethod
    def of(cls, spec: Specification) -> "Structure":
        """Merge identical rows, and find their cells."""
        population = UnitsInEachArm.of(spec)
        covariates = [
            at
            for at, column in enumerate(spec.columns)
            if column.role not in ("intercept", "effect")
        ]
        shared = [population.sigmas[1]]
        for term in spec.groups:
            shared += [term.group.codes[population.rows], term.z[population.rows]]
        changes = np.diff(np.column_stack(shared), axis=0).any(axis=1)
        return cls(
            population=population,
            plain=[at for at in covariates if spec.columns[at].ridge is None],
            ridge=[at for at in covariates if spec.columns[at].ridge is not None],
            terms=sorted(range(len(spec.groups)), key=lambda at: len(spec.groups[at].group)),
            cell_start=np.flatnonzero(np.r_[True, changes, True]),
        )

    @property
    def spec(self) -> Specification:
        """The whole model's."""
        return self.population.spec

    @property
    def columns(self) -> list[int]:
        """The covariates and moderators, in their order in `linear`."""
        return self.plain + self.ridge

    @property
    def first_latent(self) -> int:
        """The position of the first coefficient under a ridge."""
        return len(self.spec.arms) + len(self.plain)

    @property
    def block_sizes(self) -> list[int]:
        """The latents in blocks, no two members of which share a row."""
        groups = [self.spec.groups[at] for at in self.terms]
        return [1] * len(self.ridge) + [len(term.group) for term in groups for _ in term.columns]

    @property
    def width(self) -> int:
        """The length of each part's segment."""
        return self.first_latent + sum(self.block_sizes)

    @property
    def cell_shape(self) -> tuple[int, int, int]:
        """Arms, slots and cells. The last slot is for sigma."""
        site = self.spec.site_term
        slots = blocks.NOISE_SLOTS + (0 if site is None else len(site.columns)) + 1
        return len(self.spec.arms), slots, len(self.cell_start) - 1

    @property
    def row_cell(self) -> np.ndarray:
        """The cell of each row."""
        return np.repeat(np.arange(len(self.cell_start) - 1), np.diff(self.cell_start))

    def design(self, rows: np.ndarray, arms: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """The matrices that take the levels and coefficients, and the groups' effects,
        to some rows in given arms.
        """
        spec = self.spec
        x = self.population.x[rows] * self.population.mask(spec.columns).T[arms]
        dense = np.column_stack([np.eye(len(spec.arms))[arms], x[:, self.columns]])
        matrices = [sparse.csr_array((len(rows), 0))]
        for at in self.terms:
            term = spec.groups[at]
            codes = term.group.codes[self.population.rows[rows]]
            z = self.population.z(term)[rows, arms]
            matrices += [group_matrix(column[:, None], codes, len(term.group)) for column in z.T]
        return dense, sparse.hstack(matrices, format="csr")

    def arrays(self, parts: int) -> dict[str, Any]:
        """The kernel's arrays of rows. A short bundle is filled up with columns of zeros."""
        spec = self.spec
        x = self.population.x
        bundles = []
        for arm in range(len(spec.arms)):
            own = [place for place, at in enumerate(self.columns) if spec.columns[at].arm == arm]
            bundles += [(arm, list(places)) for places in itertools.batched(own, blocks.BUNDLE)]
        values = np.zeros((len(bundles), blocks.BUNDLE, len(x)))
        bundle_place = np.zeros((len(bundles), blocks.BUNDLE), dtype=int)
        for at, (_, places) in enumerate(bundles):
            values[at, : len(places)] = x[:, np.take(self.columns, places)].T
            bundle_place[at, : len(places)] = len(spec.arms) + np.array(places)
        return {
            "cell_start": self.cell_start,
            "row_cell": self.row_cell,
            "weights": self.population.weights,
            "offset": self.population.offset,
            "x": values,
            "bundle_arm": [arm for arm, _ in bundles],
            "bundle_place": bundle_place + self.width * np.arange(parts)[:, None, None],
        }
