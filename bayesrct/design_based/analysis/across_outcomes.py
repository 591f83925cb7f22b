"""How the errors of the design's estimates go together across the outcomes of one trial.

Each estimate's error is a sum of independent scores, one for each cluster: the CR2 influence times
the residuals. Two estimates' covariance is the product of their scores, over the clusters that have
both, so each outcome keeps its own rows and its own covariates. This is the sandwich of stacked
estimating equations (Pipper, Ritz and Bisgaard 2012).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesrct.data.grouping import Grouping
from bayesrct.design_based.analysis.curvature import curvature
from bayesrct.design_based.analysis.estimation import Analysis
from bayesrct.design_based.analysis.exposure import at_common_exposure
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.groups import members, per_group, sum_by, with_singles
from bayesrct.design_based.random_errors import correlation_of
from bayesrct.design_based.regression.least_squares import UNIDENTIFIED
from bayesrct.design_based.regression.variance import pool_correlations


@dataclass(frozen=True)
class ErrorParts:
    """Each row's part in the errors of one outcome's effects, as (row analysed, treated arm).

    `unseen` stands in for the part that leaves no residual. `by_stratum` marks the rows whose
    errors are clustered by stratum, as those of a pair are. Where a stratum has one dummy for all
    its arms, `in_total` is what the row would add if it were clustered so; elsewhere it is NaN.
    """

    sample: Sample
    seen: np.ndarray
    unseen: np.ndarray
    by_stratum: np.ndarray
    in_total: np.ndarray

    @classmethod
    def of(cls, sample: Sample, family: str) -> "ErrorParts":
        """From the regression that gave the design model its data."""
        sample = at_common_exposure(sample)
        analysis = Analysis(sample, curvature(sample, family))
        treated = range(1, len(sample.arms))
        seen, unseen = np.zeros((2, len(sample.y), len(treated)))
        by_stratum = np.zeros(len(sample.y), dtype=bool)
        in_total = np.full(seen.shape, np.nan)
        units = np.arange(len(sample.y))
        if sample.cluster is not None:
            units = with_singles(sample.cluster.codes)
        for rows, design in zip(analysis.rows, analysis.regressions, strict=True):
            regression = design.regression
            influence = np.nan_to_num(np.hstack([design.average(arm) for arm in treated]))
            adjusted, left = regression.sandwich.adjust(influence)
            residuals = (regression.size * regression.residuals(design.y))[:, None]
            seen[rows] = adjusted * residuals
            if np.abs(left).max() > UNIDENTIFIED * np.abs(influence).max():
                unseen[rows] = regression.sandwich.standing_in(left) * residuals
            by_stratum[rows] = _varies_in(with_singles(regression.clusters), units[rows])
            has_dummy = _varies_in(regression.levels, sample.arms.codes[rows])
            in_total[rows] = np.where(has_dummy[:, None], influence * residuals, np.nan)
        return cls(sample, seen, unseen, by_stratum, in_total)

    def clustered_in(self, rows: np.ndarray) -> "ErrorParts":
        """With the strata of these rows as clusters too, where they have a dummy."""
        rows = rows & ~self.by_stratum & ~np.isnan(self.in_total[:, 0])
        seen = np.where(rows[:, None], self.in_total, self.seen)
        return replace(self, seen=seen, by_stratum=self.by_stratum | rows)


def _varies_in(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, whether its group holds more than one value."""
    return (np.bincount(groups, values != per_group(groups, values)[groups]) > 0)[groups]


def error_correlations(outcomes: Sequence[ErrorParts], sites: pd.Index | None) -> np.ndarray:
    """As (site, effect, effect), where the effects run by outcome and then by treated arm.

    A trial without `sites` is one site.
    """
    samples = [one.sample for one in outcomes]
    units = _common_codes(samples, [sample.cluster for sample in samples])
    count = max(codes.max() for codes in units) + 1
    site = np.zeros(count, int)
    if sites is not None:
        for sample, codes in zip(samples, units, strict=True):
            assert sample.site is not None
            site[codes] = sites.get_indexer(pd.Index(sample.site.labels))[sample.site.codes]

    def totals(values: list[np.ndarray], groups: list[np.ndarray], count: int) -> np.ndarray:
        """As (group, effect)."""
        pairs = zip(values, groups, strict=True)
        return np.array([np.bincount(codes, one, count) for own, codes in pairs for one in own.T]).T

    has_lone_units = any(one.by_stratum.any() for one in outcomes)
    if has_lone_units:
        # A dummy mixes a small stratum's residuals, each outcome's over its own rows. So units'
        # products lose part of the covariance, where the stratum's totals keep it.
        strata = _common_codes(samples, [sample.strata or sample.site for sample in samples])
        pairs = list(zip(outcomes, strata, strict=True))
        small = np.concatenate([codes[one.by_stratum] for one, codes in pairs])
        outcomes = [one.clustered_in(np.isin(codes, small)) for one, codes in pairs]

    # Each set of independent scores, with its sign and the site of each score.
    parts = [(1, totals([one.seen for one in outcomes], units, count), site)]
    if any(one.unseen.any() for one in outcomes):
        parts.append((1, totals([one.unseen for one in outcomes], units, count), site))
    if has_lone_units:
        # Where both outcomes are clustered by stratum, its total takes the place of its units'.
        lone = [one.seen * one.by_stratum[:, None] for one in outcomes]
        site_of_stratum = per_group(np.concatenate(strata), site[np.concatenate(units)])
        parts.append((-1, totals(lone, units, count), site))
        parts.append((1, totals(lone, strata, len(site_of_stratum)), site_of_stratum))

    effects = parts[0][1].shape[1]
    covariances = np.zeros((1 if sites is None else len(sites), effects, effects))
    for sign, scores, site_of_score in parts:
        by_site = [scores] if sites is None else [scores[rows] for rows in members(site_of_score)]
        covariances[: len(by_site)] += [sign * (own.T @ own) for own in by_site]
    if sites is None:
        return nearest_correlation(correlation_of(covariances[0]))[None]
    has_score = parts[0][1].any(axis=1)
    return _pooled(covariances, df=sum_by(site, 1.0 * has_score) - len(samples[0].arms))


def _common_codes(samples: Sequence[Sample], groups: Sequence[Grouping | None]) -> list[np.ndarray]:
    """Codes that mean the same group in every sample. A row in no group has a code of its own."""
    named = [group.labels for group in groups if group is not None]
    labels = pd.Index(np.concatenate(named) if named else []).unique()
    found = []
    for sample, group in zip(samples, groups, strict=True):
        codes = len(labels) + np.flatnonzero(sample.trial.kept)
        if group is not None:
            common = np.append(labels.get_indexer(pd.Index(group.labels)), -1)
            codes = np.where(group.codes >= 0, common[group.codes], codes)
        found.append(codes)
    return found


def _pooled(covariances: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The sites' correlations, shrunk together as those of one outcome's estimates are.

    A site that can't measure one has the mean of those that can.
    """
    own = np.array([correlation_of(one) for one in covariances])
    varies = np.diagonal(covariances, axis1=1, axis2=2) > 0
    measured = varies[:, :, None] & varies[:, None]
    mean = (own * measured).sum(axis=0) / np.maximum(measured.sum(axis=0), 1)
    own = np.where(measured, own, mean)
    # Outcomes that are copies of each other leave nothing to shrink.
    with np.errstate(invalid="ignore"):
        pooled = pool_correlations(own, df, np.zeros(len(df)))
    return np.array([nearest_correlation(one) for one in np.where(np.isnan(pooled), own, pooled)])


def nearest_correlation(pairs: np.ndarray) -> np.ndarray:
    """Correlations found pair by pair may not fit together. This drops any negative variance."""
    variances, directions = np.linalg.eigh(pairs)
    return correlation_of(directions * variances.clip(0) @ directions.T)
