"""The trial's units as they would be in each arm: what an average effect averages over."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesrct.data.column import Column
from bayesrct.design_based.groups import distinct_rows
from bayesrct.families.base import Part
from bayesrct.models.priors.links import parts_of
from bayesrct.models.specification import Specification
from bayesrct.models.terms import GroupTerm, Product


@dataclass(frozen=True)
class UnitsInEachArm:
    """One of each set of rows that the model can't tell apart but for their arm, with its share of
    the units.

    `members` gives each row of the trial its position in `rows`. Rows that share their groups are
    neighbours.
    """

    spec: Specification
    rows: np.ndarray
    weights: np.ndarray
    members: np.ndarray

    @classmethod
    def of(cls, spec: Specification) -> "UnitsInEachArm":
        """Find the distinct rows."""
        columns = []
        for term in spec.groups:
            columns += [term.group.codes, term.z]
        columns += [index_in_arm(spec, spec.residual.keys, spec.residual.index, arm=0), spec.x]
        if spec.offset is not None:
            columns.append(spec.offset)
        rows, members = distinct_rows(np.column_stack(columns))
        weights = np.bincount(members, spec.counts)
        sites = None if spec.site_term is None else spec.site_term.group
        if sites is not None and any(not sites.varies(x).any() for x in _covariates(spec)):
            # The mean is over sites, as in a Gaussian fit: a large site's covariates count no more
            # than a small one's.
            weights /= np.bincount(sites.codes, spec.counts)[sites.codes[rows]]
        return cls(spec=spec, rows=rows, weights=weights / weights.sum(), members=members)

    @property
    def offset(self) -> np.ndarray:
        """What each row adds to its linear predictor."""
        return np.zeros(len(self.rows)) if self.spec.offset is None else self.spec.offset[self.rows]

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """The model's linear predictors."""
        return parts_of(self.spec)

    @cached_property
    def x(self) -> np.ndarray:
        """The rows' columns, whatever their arm."""
        return self.spec.x[self.rows]

    @cached_property
    def group_matrices(self) -> list[list[sparse.csr_array]]:
        """For each group term and arm, the matrix that takes the effects, group after
        group, to the rows.
        """
        matrices = []
        for term in self.spec.groups:
            z = self.z(term)
            codes = term.group.codes[self.rows]
            matrices.append(
                [
                    group_matrix(z[:, arm], codes, len(term.group))
                    for arm in range(len(self.spec.arms))
                ]
            )
        return matrices

    @cached_property
    def site_weights(self) -> sparse.csr_array:
        """The matrix that averages the rows of each site."""
        term, _ = self.spec.require_sites()
        codes = term.group.codes[self.rows]
        shares = self.weights / np.bincount(codes, self.weights)[codes]
        return sparse.csr_array((shares, (codes, np.arange(len(codes)))))

    @cached_property
    def sigmas(self) -> tuple[Product, np.ndarray]:
        """The distinct residual SDs, and which one each row has in each arm."""
        sigmas, members = self.residual().distinct
        return sigmas, members.reshape(len(self.rows), -1)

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
        keys = self.spec.residual.keys
        index = self.spec.residual.index[self.rows]
        by_arm = [index_in_arm(self.spec, keys, index, arm) for arm in range(len(self.spec.arms))]
        return Product(keys, np.stack(by_arm, axis=1).reshape(len(index) * len(by_arm), len(keys)))

    def ratio(self, term: GroupTerm) -> Product | None:
        """How each arm scales the SD of a term's clusters.

        A cluster would keep its rank in another arm.
        """
        key = term.sd[0].keys[-1]
        if not key.startswith("sd_ratio("):
            return None
        # The control arm has no ratio, and so the index -1.
        return Product((key,), np.arange(len(self.spec.arms))[:, None] - 1)


def group_matrix(z: np.ndarray, codes: np.ndarray, groups: int) -> sparse.csr_array:
    """The matrix that takes a term's effects, group after group, to rows with these
    columns and groups.
    """
    rows, columns = np.nonzero(z * (codes >= 0)[:, None])
    places = codes[rows] * z.shape[1] + columns
    return sparse.csr_array((z[rows, columns], (rows, places)), shape=(len(z), groups * z.shape[1]))


def guess_means(part: Part, arms: np.ndarray) -> np.ndarray:
    """Each arm's observed mean of one part, kept off the ends where an arm's outcome is
    constant.
    """
    totals = np.bincount(arms, part.y * part.weights)
    # The mean of a tail counts the units outside it as zeros.
    units = np.bincount(arms) if part.given else np.bincount(arms, part.weights)
    overall = min(totals.sum() / units.sum(), 0.999 * part.family.link.largest_mean)
    return (totals + overall / 2) / (units + 0.5)


def guess_levels(part: Part, means: np.ndarray) -> np.ndarray:
    """Roughly each arm's level on the scale of the link, where the arms have these
    means and there is no offset.
    """
    family = part.family
    if family.sigma_adds_to_mean:
        return np.full(len(means), family.response(part.y[part.weights > 0]).mean())
    return family.link.apply(means)


def _covariates(spec: Specification) -> list[np.ndarray]:
    return [
        x
        for x, column in zip(spec.x.T, spec.columns, strict=True)
        if column.role in ("covariate", "moderator")
    ]


def index_in_arm(
    spec: Specification, keys: tuple[str, ...], index: np.ndarray, arm: int | np.ndarray
) -> np.ndarray:
    """A product's index, as it would be if every item were in this arm, or each in its
    own of these.
    """
    index = index.copy()
    for scale in spec.scales:
        if scale.key in keys and scale.by == spec.arms.name:
            # A ratio has no element for the control arm.
            index[:, keys.index(scale.key)] = arm - (len(spec.arms) - len(scale.typical))
    return index
