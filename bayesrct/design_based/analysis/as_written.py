"""Least squares on the formula as it is written, with dummies for sites and strata, as
papers print it.
"""

from dataclasses import replace

import numpy as np

from bayesrct.data.column import assign
from bayesrct.data.grouping import Grouping
from bayesrct.design_based.analysis.exposure import at_common_exposure
from bayesrct.design_based.analysis.results import Benchmark
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import renumber
from bayesrct.design_based.matrices import columns_at
from bayesrct.design_based.regression.assignment import Assignment
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.design_based.regression.least_squares import Regression

# A site with fewer units than this for each column is analysed without its covariates.
UNITS_FOR_COLUMN = 5


def written_regression(sample: Sample) -> Regression:
    """The regression on all rows. Its first coefficients are the effects."""
    return _regression(
        sample.assignment, _matrix(sample, slice(None), covariates=True), sample.weights
    )


def residual_squares(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Each row's part in that regression's residual sum of squares, and in its degrees of
    freedom.
    """
    regression = written_regression(sample)
    squares = sample.size * regression.residuals(sample.y) ** 2 + sample.within
    return squares, sample.size * (1 - regression.leverage())


def written_benchmark(sample: Sample, regression: Regression) -> Benchmark:
    """The estimates of `written_regression`, with HC2 or CR2 errors."""
    value, se, df = _estimates(sample, np.arange(len(sample.y)), regression)
    method = [
        "least squares on the formula",
        describe_errors(sample, sample.blocks.lone & (sample.cluster is not None)),
    ]
    dummies = [group.name for group in (sample.site, sample.strata) if group is not None]
    if dummies:
        method.append(f"{' and '.join(dummies)} dummies")
    return Benchmark(Estimates.independent(value, se, df), ", ".join(method))


def written_contrasts(sample: Sample, contrasts: np.ndarray) -> Estimates:
    """Of each row of `contrasts` times the treated arms' effects."""
    sample = at_common_exposure(sample)
    regression = written_regression(sample)
    contrasts = np.pad(
        contrasts, ((0, 0), (0, regression.level_means.shape[1] - contrasts.shape[1]))
    )
    influence = regression.influence(contrasts)
    return regression.estimates(
        sample.y, influence, within=sample.within, units=sample.assignment.clusters
    )


def clustered_by_site(sample: Sample, site: Grouping) -> Benchmark:
    """The same estimates, with errors clustered by site."""
    # Dummies that lie inside the clusters can be taken out first, which leaves CR2 as it is.
    strata = Regression(
        np.empty((len(sample.y), 0)),
        levels=sample.assignment.strata,
        weights=sample.weights,
        size=sample.size,
    )
    x = strata.residuals(_matrix(sample, slice(None), covariates=True))
    regression = Regression(
        x,
        levels=site.codes,
        weights=sample.weights,
        size=sample.size,
        clusters=site.codes,
    )
    demeaned = replace(sample, y=strata.residuals(sample.y))
    value, se, df = _estimates(demeaned, np.arange(len(sample.y)), regression)
    return Benchmark(Estimates.independent(value, se, df), f"CR2 errors clustered by {site.name}")


def written_site_estimates(sample: Sample) -> Estimates:
    """Each site analysed alone."""
    assignment = sample.assignment
    found = []
    for rows in sample.site_rows():
        covariates = sample.size[rows].sum() >= UNITS_FOR_COLUMN * len(sample.columns)
        regression = _regression(
            assignment.take(rows),
            _matrix(sample, rows, covariates=covariates),
            sample.weights[rows],
        )
        found.append(_estimates(sample, rows, regression))
    return Estimates.independent(*np.stack(found, axis=1))


def describe_errors(sample: Sample, by_stratum: np.ndarray) -> str:
    """Name the errors. `by_stratum` marks the strata that are one cluster of errors each."""
    usual = (
        "HC2 errors" if sample.cluster is None else f"CR2 errors clustered by {sample.cluster.name}"
    )
    if sample.strata is None or not by_stratum.any():
        return usual
    if by_stratum.all():
        return f"CR2 errors clustered by {sample.strata.name}"
    return (
        f"{usual}, or clustered by {sample.strata.name} where a stratum has one unit or cluster "
        "in an arm"
    )


def _matrix(sample: Sample, rows: np.ndarray | slice, *, covariates: bool) -> np.ndarray:
    """The effects' columns, then the covariates centred on these rows.

    Least squares can't shrink a ridge's.
    """
    used = [at for at, column in enumerate(sample.columns) if column.role == "effect"]
    effects = len(used)
    if covariates:
        used += [
            at for at, column in enumerate(sample.columns) if column.covariate and not column.ridge
        ]
    x = columns_at(sample.x[rows], used)
    if not isinstance(rows, slice):
        values = x[:, effects:]
        centred = values - np.average(values, axis=0, weights=sample.size[rows])
        x = np.hstack([x[:, :effects], centred * (np.ptp(values, axis=0) > 0)])
    return assign(x, tuple(sample.columns[at] for at in used), sample.arms.codes[rows])


def _regression(assignment: Assignment, x: np.ndarray, weights: np.ndarray) -> Regression:
    clusters = Blocks.of(assignment).error_clusters() if assignment.clustered else None
    return Regression(
        x,
        levels=assignment.strata,
        weights=weights,
        size=assignment.size,
        clusters=clusters,
        overwrite=True,
    )


def _estimates(sample: Sample, rows: np.ndarray, regression: Regression) -> np.ndarray:
    """Rows of values, errors and degrees of freedom: for the control arm's plain mean,
    then for the effects.
    """
    treated = len(sample.arms) - 1
    units = None if sample.cluster is None else renumber(sample.cluster.codes[rows])
    influence = regression.influence(np.eye(treated, regression.level_means.shape[1]))
    effects = regression.estimates(
        sample.y[rows], influence, within=sample.within[rows], units=units
    )

    found = np.full((3, 1 + treated), np.nan)
    found[:, 1:] = effects.value, effects.se, effects.df
    is_control = sample.arms.codes[rows] == 0
    if is_control.any():
        control = rows[is_control]
        clusters = None if units is None else units[is_control]
        constant = Regression(
            np.empty((len(control), 0)),
            weights=sample.weights[control],
            size=sample.size[control],
            clusters=clusters,
        )
        influence = constant.influence(np.empty((1, 0)), of_levels=np.ones((1, 1)))
        mean = constant.estimates(sample.y[control], influence, within=sample.within[control])
        found[:, :1] = mean.value, mean.se, mean.df
    return found
