"""The trial's units as they would be in each arm: what an average effect averages over."""

from dataclasses import dataclass

import numpy as np

from bayesrct.models.specification import Column, GroupTerm, Product, Specification


@dataclass(frozen=True)
class Population:
    """One of each set of rows that the model can't tell apart but for their arm, with its share of the units."""

    spec: Specification
    rows: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, spec: Specification) -> "Population":
        """Find the distinct rows."""
        groups = [part for term in spec.groups for part in (term.group.codes, term.z)]
        patterns = np.column_stack([spec.x, *groups, _in_arm(spec, spec.residual.keys, spec.residual.index, 0)])
        _, rows, counts = np.unique(patterns, axis=0, return_index=True, return_counts=True)
        weights = counts.astype(float)
        if (term := spec.site_term) is not None and any(not term.group.varies(x).any() for x in _covariates(spec)):
            # The mean is over sites, as in a Gaussian fit: a large site's covariates count no more than a small one's.
            weights /= np.bincount(term.group.codes)[term.group.codes[rows]]
        return cls(spec, rows, weights / weights.sum())

    def mask(self, columns: tuple[Column, ...]) -> np.ndarray:
        """Whether each column counts in each arm."""
        owner = np.array([column.arm for column in columns])[:, None]
        return ((owner == 0) | (owner == np.arange(len(self.spec.arms)))) * 1.0

    def z(self, term: GroupTerm) -> np.ndarray:
        """A group term's columns, as (row, arm, column); zero in rows that have no group."""
        inside = term.group.codes[self.rows, None] >= 0
        return (term.z[self.rows] * inside)[:, None, :] * self.mask(term.columns).T

    def residual(self) -> Product:
        """The residual SD of each row in each arm, row after row."""
        keys, index = self.spec.residual.keys, self.spec.residual.index[self.rows]
        by_arm = [_in_arm(self.spec, keys, index, arm) for arm in range(len(self.spec.arms))]
        return Product(keys, np.stack(by_arm, axis=1).reshape(len(index) * len(by_arm), len(keys)))

    def ratio(self, term: GroupTerm) -> Product | None:
        """How each arm stretches the SD of a term's clusters. A cluster would keep its rank in another arm."""
        key = term.sd[0].keys[-1]
        return Product((key,), np.arange(len(self.spec.arms))[:, None] - 1) if key.startswith("sd_ratio(") else None


def _covariates(spec: Specification) -> list[np.ndarray]:
    return [x for x, column in zip(spec.x.T, spec.columns, strict=True) if column.role in ("covariate", "moderator")]


def _in_arm(spec: Specification, keys: tuple[str, ...], index: np.ndarray, arm: int) -> np.ndarray:
    index = index.copy()
    for scale in spec.scales:
        if scale.key in keys and scale.by == spec.arms.name:
            # A ratio has no element for the control arm.
            index[:, keys.index(scale.key)] = arm - (len(spec.arms) - len(scale.typical))
    return index
