"""A regression of estimates, in plain arrays: the form of every design model and every review.

    y[i] = x[i] @ coefficients + z[i] @ effects[site[i]] + error[i]

Given a few scale parameters, the sites' effects and the errors are normal.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesrct.distributions.distribution import Distribution

# The keys of some scales, whose product is an SD.
ProductOfScales = tuple[str, ...]


class ScalePrior(NamedTuple):
    """The prior of a positive parameter, and its `typical` size in these data."""

    distribution: Distribution
    typical: float


class StudentErrors(NamedTuple):
    """Some `rows` whose errors have one multivariate Student's t distribution.

    They have no sites' effects.
    """

    rows: np.ndarray
    df: float


class PartialCorrelation(NamedTuple):
    """Between two columns of a block of varying effects.

    Its prior is Beta(shape, shape), stretched over -1 to 1.
    """

    block: int
    later: int
    earlier: int
    shape: float


def partial_correlations(
    blocks: tuple[tuple[int, ...], ...], eta: float
) -> tuple[PartialCorrelation, ...]:
    """An LKJ prior on each block, as independent priors on partial correlations
    (Lewandowski and others 2009).
    """
    partials = []
    for block, columns in enumerate(blocks):
        for earlier, later in itertools.combinations(range(len(columns)), 2):
            shape = eta + (len(columns) - 2 - earlier) / 2
            partials.append(
                PartialCorrelation(
                    block, later=columns[later], earlier=columns[earlier], shape=shape
                )
            )
    return tuple(partials)


@dataclass(frozen=True)
class SiteEffects:
    """The effects of the columns `z` in each of `count` sites. Each column's SD is the scale named
    in `sds`.

    Each column of `noisy` has a further, independent effect in each site. Its SD is the column's
    own, times the scale `ratio`, times the site's `spread`.
    """

    site: np.ndarray
    count: int
    z: np.ndarray
    sds: tuple[str, ...] = ()
    partials: tuple[PartialCorrelation, ...] = ()
    noisy: tuple[int, ...] = ()
    ratio: str = ""
    spread: np.ndarray | None = None

    @classmethod
    def absent(cls, rows: int) -> "SiteEffects":
        """One site, in which nothing varies."""
        return cls(site=np.zeros(rows, int), count=1, z=np.empty((rows, 0)))


@dataclass(frozen=True)
class NormalModel:
    """The estimates `y`, with independent errors of scale `se`.

    Each column of `x` has an entry in `priors`: a distribution, or the scales that give the SD of a
    normal around zero. With `row_sd`, each row also has a true effect of its own, whose SD is that
    scale. `effect` is the column of the treatment's effect, if there is just one.

    Its draws have two terms of group effects: the sites', and then any of the rows'.
    """

    y: np.ndarray
    se: np.ndarray
    x: np.ndarray
    priors: tuple[Distribution | ProductOfScales, ...]
    scales: dict[str, ScalePrior]
    sites: SiteEffects
    student: tuple[StudentErrors, ...] = ()
    row_sd: str | None = None
    effect: int | None = None

    def rough_fit(
        self, prior_mean: np.ndarray, prior_sd: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and their rough errors under these normal priors, with each
        scale at its typical size.
        """
        typical = np.array([self.scales[key].typical for key in self.sites.sds])
        sd = np.sqrt(self.se**2 + self.sites.z**2 @ typical**2)
        x = np.vstack([self.x / sd[:, None], np.diag(1 / prior_sd)])
        y = np.append(self.y / sd, prior_mean / prior_sd)
        lengths = np.linalg.norm(x, axis=0)
        errors = 1 / np.where(lengths > 0, lengths, 1.0)
        x = x * errors
        information = x.T @ x + 1e-12 * np.eye(len(errors))
        standard = np.zeros(len(errors))
        # Twice, since the rounding of a mean of 1e9 swamps the other coefficients the first time.
        for _ in range(2):
            standard += np.linalg.solve(information, x.T @ (y - x @ standard))
        return standard * errors, errors
