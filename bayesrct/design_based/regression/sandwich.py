"""Bell and McCaffrey's (2002) CR2 correction, and its Satterthwaite degrees of freedom.

If the errors are independent and alike, the residuals have the covariance (I - H)(I - H)', for the
hat matrix H. CR2 undoes that shrinkage in each cluster. With one unit to a cluster it is HC2.

Here (I - H)(I - H)' = I - U V' - V U', where U and V have a column for each regressor and a last
one for the absorbed levels, which counts only between rows of the same level. So nothing of the
size of the rows squared is ever formed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesrct.core.tall import rowwise
from bayesrct.design_based.groups import ClustersAndPeople, members_by_size, sum_by, sums_by_each
from bayesrct.design_based.matrices import cross_product

# A residual whose variance is less than this share of its error's has been fitted exactly.
EXACT_FIT = 1e-9
# Past this the t distribution is as good as normal, and the costly cross terms of its degrees of
# freedom are left out.
MANY_DF = 2000
_ROUNDING = np.finfo(float).eps ** 1.5


class _Shrinkage(NamedTuple):
    """The residuals of some clusters' `rows` have these `variances` along these `directions`, and
    none along `constant`.
    """

    rows: np.ndarray
    root_size: np.ndarray
    constant: np.ndarray
    variances: np.ndarray
    directions: np.ndarray


@dataclass(frozen=True)
class Sandwich:
    """U and V for each row's units, from a regression's orthonormal `basis` and its levels.

    A row stands for `size` units; where its cluster is -1, each is its own cluster.
    """

    basis: np.ndarray
    leverage: np.ndarray
    levels: np.ndarray
    level_mass: np.ndarray
    weights: np.ndarray
    size: np.ndarray
    clusters: np.ndarray
    is_shrunk: bool

    @cached_property
    def u(self) -> np.ndarray:
        """With W the weights, H = U U' W. A large trial without clusters never needs all of U."""
        return rowwise(self._rows_of_u, self.basis, self.levels)

    @cached_property
    def v(self) -> np.ndarray:
        """V = W U - U (U' W W U) / 2."""
        if self._is_projection:
            return self.weights[0] / 2 * self.u
        half_product = self._half_product()

        def of_rows(u: np.ndarray, levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return weights[:, None] * u - half_product(u, levels)

        return rowwise(of_rows, self.u, self.levels, self.weights)

    @cached_property
    def residual_variance(self) -> np.ndarray:
        """The variance of each unit's residual, as a share of its error's."""
        if self._is_projection:
            return np.maximum(1 - self.leverage, 0)
        half_product = self._half_product()

        def of_rows(basis: np.ndarray, levels: np.ndarray, leverage: np.ndarray) -> np.ndarray:
            u = self._rows_of_u(basis, levels)
            of_fit = 2 * np.einsum("ij,ij->i", u, half_product(u, levels))
            return np.maximum(1 - 2 * leverage + of_fit, 0)

        return rowwise(of_rows, self.basis, self.levels, self.leverage)

    @property
    def _is_projection(self) -> bool:
        return self.weights.min() == self.weights.max() and not self.is_shrunk

    def _rows_of_u(self, basis: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return np.column_stack([basis, 1 / np.sqrt(self.level_mass[levels])])

    def _half_product(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """What takes rows of U, with their levels, to those of U (U' W W U) / 2."""
        squares = self.size * self.weights**2
        among_regressors = cross_product(self.basis, self.basis, squares) / 2
        among_regressors = np.column_stack([among_regressors, np.zeros(len(among_regressors))])
        of_level = sum_by(self.levels, squares) / (2 * np.sqrt(self.level_mass))
        with_level = np.column_stack([sum_by(self.levels, self.basis, squares), of_level])
        with_level /= self.level_mass[:, None]
        return lambda u, levels: u[:, :-1] @ among_regressors + with_level.take(levels, axis=0)

    def adjust(self, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The influence to multiply residuals by, and the part of it that falls where
        residuals are always zero.
        """
        adjusted, unseen = np.empty(influence.shape), np.zeros(influence.shape)
        if self.clusters.min() < 0:
            adjusted = influence * rowwise(_inverse_root, self.residual_variance)[:, None]
            fits_itself = self.residual_variance <= EXACT_FIT
            unseen[fits_itself] = influence[fits_itself]
        for rows, root_size, constant, variances, directions in self._shrinkage:
            whole = influence[rows]
            whole *= root_size
            own = _without(constant, whole)
            along = directions.mT @ own
            corrected = directions @ ((_inverse_root(variances) - 1) * along)
            corrected += own
            adjusted[rows] = np.divide(corrected, root_size, out=corrected)
            is_exact = variances <= EXACT_FIT
            if is_exact.any() or constant.any():
                unseen[rows] = (whole - own + directions @ (is_exact * along)) / root_size
        return adjusted, unseen

    @cached_property
    def _shrinkage(self) -> list[_Shrinkage]:
        """For the clusters of each length."""
        if self.clusters.max() < 0:
            return []
        level_rows = np.bincount(self.levels)
        found = []
        for rows in members_by_size(self.clusters):
            root_size = np.sqrt(self.size[rows])[..., None]
            # A cluster that is a whole level has no residual along its constant, whatever the
            # weights.
            is_level = level_rows[self.levels[rows[:, :1, None]]] == rows.shape[1]
            constant = is_level * root_size / np.linalg.norm(root_size, axis=1, keepdims=True)
            u = _without(constant, root_size * self.u[rows])
            v = _without(constant, root_size * self.v[rows])
            variances, directions = _shrunk_directions(u, v)
            found.append(_Shrinkage(rows, root_size, constant, variances[..., None], directions))
        return found

    def standing_in(self, unseen: np.ndarray) -> np.ndarray:
        """The influence on residuals that stands in for the `unseen` part of an influence.

        What a pair's two units share leaves no residual. It is taken to vary as their difference
        does.
        """
        return unseen / np.sqrt(np.maximum(self.residual_variance, EXACT_FIT))[:, None]

    def degrees_of_freedom(self, adjusted: np.ndarray) -> np.ndarray:
        """tr(P)^2 / tr(P^2) for each contrast, where P is the covariance of the
        clusters' scores; 0 if that is nil.
        """
        units = ClustersAndPeople(self.clusters, self.size)
        clustered = units.is_cluster
        copies = units.copies
        levels = units.own(self.levels)
        squares = units.total(adjusted**2)
        df = np.zeros(adjusted.shape[1])
        if units.codes is not None:
            weights = units.people[:, None] * adjusted
            totals_of_u = sums_by_each(units.codes, self.u, weights)
            totals_of_v = sums_by_each(units.codes, self.v, weights)
        for at, own in enumerate(squares.T):
            if clustered.any():
                u, v = next(totals_of_u), next(totals_of_v)
                fitted = 2 * np.einsum("ij,ij->i", u, v)
            else:
                fitted = own * (1 - self.residual_variance)
            seen = own - fitted
            trace = copies @ seen
            if trace <= EXACT_FIT * (copies @ own):
                continue
            df[at] = trace**2 / (copies @ seen**2)
            if df[at] > MANY_DF:
                continue
            # Among many arms, a contrast of two has no influence on the rest, but for rounding.
            used = own > _ROUNDING * own.max()
            if clustered.any():
                u = u[used]
                v = v[used]
            else:
                u = adjusted[used, at, None] * self.u[used]
                v = adjusted[used, at, None] * self.v[used]
            root_copies = np.sqrt(copies[used])[:, None]
            shrinkage = _squared_norm(root_copies * u, root_copies * v, levels[used])
            df[at] = trace**2 / (copies @ (own * (own - 2 * fitted)) + shrinkage)
        return df


def _without(direction: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values - direction * (direction.mT @ values) if direction.any() else values


def _inverse_root(variance: np.ndarray) -> np.ndarray:
    return (variance > EXACT_FIT) / np.sqrt(np.maximum(variance, EXACT_FIT))


def _shrunk_directions(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of each cluster's I - U V' - V U'. Any that are
    left out equal one.
    """
    rows, columns = u.shape[1:]
    if rows <= 2 * columns:
        half = u @ v.mT
        variances, directions = np.linalg.eigh(np.eye(rows) - half - half.mT)
        return variances, directions
    span, both = np.linalg.qr(np.concatenate([u, v], axis=-1))
    variances, directions = _shrunk_directions(both[..., :columns], both[..., columns:])
    return variances, span @ directions


def _squared_norm(u: np.ndarray, v: np.ndarray, levels: np.ndarray) -> float:
    """The sum of the squares of U V' + V U', for a row of U and V from each cluster."""
    u_regressors = u[:, :-1]
    v_regressors = v[:, :-1]
    cross = u_regressors.T @ v_regressors
    products = (u_regressors.T @ u_regressors) * (v_regressors.T @ v_regressors)
    regressors = products.sum() + (cross * cross.T).sum()

    # The levels' column meets the others, and itself, only inside each level.
    uu, uv, vu, vv = (sum_by(levels, one, last[:, -1]) for last in (u, v) for one in (u, v))
    with_levels = (uu * vv + uv * vu).sum(axis=0)
    return float(2 * (regressors + 2 * with_levels[:-1].sum() + with_levels[-1]))
