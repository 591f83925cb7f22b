"""The frequentist estimates that a fit is shown beside: the whole trial's, and each site's own."""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.data.frame import Grouping
from bayesrct.design_based.ols import LeastSquares, least_squares
from bayesrct.models.cluster_size import SIZE_TERM
from bayesrct.models.specification import Benchmark, Column, Estimates, assign


@dataclass(frozen=True)
class Sample:
    """The rows analysed, as least squares needs them. `within` is each row's sum of squares around its own mean."""

    y: np.ndarray
    size: np.ndarray
    within: np.ndarray
    arms: Grouping
    columns: tuple[Column, ...]
    x: np.ndarray
    site: Grouping | None
    strata: Grouping | None
    cluster: Grouping | None

    def sd(self, rows: np.ndarray | slice = slice(None)) -> float:
        """The SD of the units' outcomes."""
        y, size = self.y[rows], self.size[rows]
        squares = size @ (y - np.average(y, weights=size)) ** 2 * (np.ptp(y) > 0) + self.within[rows].sum()
        return float(np.sqrt(squares / max(size.sum() - 1, 1)))

    def regress(self, rows: np.ndarray | slice = slice(None), *, covariates: bool = True) -> LeastSquares:
        """Lin's (2013) regression on these rows, with dummies for sites and strata. The effects come first."""
        # Least squares weights units equally as it is, and can't shrink a ridge's many columns.
        plain = [not (c.role == "intercept" or c.ridge or c.term.endswith(SIZE_TERM)) for c in self.columns]
        used = [at for at, c in enumerate(self.columns) if c.role == "effect" or (covariates and plain[at])]
        columns = tuple(self.columns[at] for at in used)
        x, size = self.x[rows][:, used], self.size[rows]
        if not isinstance(rows, slice):
            x = x - np.average(x, axis=0, weights=size) * [column.role != "effect" for column in columns]
            x *= (np.ptp(x, axis=0) > 0) | [column.role == "effect" for column in columns]
        blocks = np.zeros(len(size), int) if self.site is None else self.site.codes[rows]
        if self.strata is not None:
            strata = self.strata.codes[rows]
            blocks = np.where(strata >= 0, blocks.max() + 1 + strata, blocks)
        labels, codes = np.unique(blocks, return_inverse=True)
        return least_squares(
            assign(x, columns, self.arms.codes[rows]),
            self.y[rows],
            size,
            self.within[rows],
            Grouping("block", codes, labels),
            None if self.cluster is None else self.cluster.codes[rows],
        )

    def estimates(self, fit: LeastSquares, rows: np.ndarray | slice = slice(None)) -> Estimates:
        """The control arm's plain mean, then the effects of `fit`."""
        rows = np.arange(len(self.y))[rows]
        control, effects = rows[self.arms.codes[rows] == 0], len(self.arms) - 1
        if not len(control):
            return Estimates(np.full(effects + 1, np.nan), np.full(effects + 1, np.nan))
        clusters = None if self.cluster is None else self.cluster.codes[control]
        mean = least_squares(
            np.ones((len(control), 1)), self.y[control], self.size[control], self.within[control], cluster=clusters
        )
        variance = np.append(mean.covariance[0], np.diag(fit.covariance)[:effects])
        return Estimates(np.append(mean.coefficients, fit.coefficients[:effects]), np.sqrt(variance))

    def benchmark(self, fit: LeastSquares) -> Benchmark:
        """Describe the regression on all rows."""
        dummies = [group.name for group in (self.site, self.strata) if group is not None]
        method = "HC2 errors" if self.cluster is None else f"errors clustered by {self.cluster.name}"
        method += f", {' and '.join(dummies)} dummies" * bool(dummies)
        if self.cluster is not None and self.strata is not None and self._paired(self.cluster, self.strata):
            usual = ", ".join(f"{se:.4g}" for se in self.estimates(fit).se[1:])
            fit = replace(self, cluster=self.strata).regress()
            method = (
                f"{self.strata.name} dummies, errors clustered by {self.strata.name}. With one cluster in each arm of "
                f"a stratum, clustering by {self.cluster.name} ({usual}) halves the variance"
            )
        return Benchmark(self.estimates(fit), fit.df, method)

    def _paired(self, cluster: Grouping, strata: Grouping) -> bool:
        """Whether most strata are matched pairs, whose dummies make their two clusters' residuals mirror images."""
        if (cluster.codes < 0).any() or (strata.codes < 0).any() or len(strata) < 2:
            return False
        return bool(np.mean(np.bincount(cluster.per_group(strata.codes)) <= 2) > 0.5)

    def own_estimates(self, site: Grouping) -> Estimates:
        """Each site analysed alone; without covariates where it is too small for them."""
        found = [
            self.estimates(self.regress(rows, covariates=self.size[rows].sum() >= 5 * len(self.columns)), rows)
            for rows in members(site)
        ]
        return Estimates(np.array([one.value for one in found]), np.array([one.se for one in found]))


def members(group: Grouping) -> list[np.ndarray]:
    """The rows of each group. Every row must have one."""
    order = np.argsort(group.codes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(group.codes))[:-1])
