"""Draws of each arm's distribution of an ordinal or survival outcome, which assume no shape.

The design's regression is run on a column for each level or time, and on the outcome itself. Their errors are jointly
Student's t. The columns are drawn given the fit's own draws of the control mean and the effects. So they add up to
those, and follow the user's prior as far as they go with the effect.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.core.errors import LimitError
from bayesrct.core.limits import MAX_CURVE_STEPS, check_cells
from bayesrct.design_based.effects import DesignRegression
from bayesrct.design_based.groups import sum_by, with_singles
from bayesrct.design_based.random_errors import correlated_normals, correlation_of
from bayesrct.design_based.regression import UNIDENTIFIED
from bayesrct.families import get_family
from bayesrct.families.baseline import BaselineFamily, Tabulated
from bayesrct.models.design.design_weights import weights_by_site
from bayesrct.models.design.estimates import Analysis
from bayesrct.models.sample import Sample
from bayesrct.models.specification import Specification

# With fewer, the draws would have no variance.
_FEWEST_DF = 3.0


def survival_draws(
    spec: Specification, times: np.ndarray, reported: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each arm's curve at rising times, as (draw, arm, time)."""
    assert spec.recorded is not None
    check_cells(reported.size * len(times), "The curves' draws", "Ask for fewer times, or fit with fewer draws=.")
    # A curve steps only at an event, and just after zero, where an event that was not seen could have been.
    time, event = spec.recorded.y.T
    step = np.searchsorted(np.sort(time[event == 1]), times, side="right") + (times > 0)
    _, first, position = np.unique(step, return_index=True, return_inverse=True)
    if len(first) * len(spec.arms) > MAX_CURVE_STEPS:
        raise LimitError(
            f"At these times the arms' curves take {len(first) * len(spec.arms):,} steps in all; the limit is "
            f"{MAX_CURVE_STEPS:,}. Ask for at most {MAX_CURVE_STEPS // len(spec.arms):,} times."
        )
    steps = distribution_draws(spec, times[first], reported, rng)
    steps[:, 1:] += steps[:, :1]
    curves = steps.clip(0, 1).take(position, axis=-1)
    # Sorting keeps a curve's area, and never takes it further from a falling one (Chernozhukov and others 2009).
    curves.sort(axis=-1)
    return curves[..., ::-1]


def distribution_draws(
    spec: Specification, points: np.ndarray, reported: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """As (draw, estimand, point), given `reported` (draw, estimand): the control arm, then each treated arm less it."""
    family = get_family(spec.family)
    assert isinstance(family, BaselineFamily)
    assert spec.recorded is not None
    assert spec.design is not None
    check_cells(len(spec.y) * len(spec.arms) * len(points), "The rows' distributions", "Ask for fewer points.")
    sample = Sample.of(spec)
    table = family.tabulate(spec.recorded, sample.randomised(), points)
    analysis = Analysis(sample)
    pairs = zip(analysis.rows, analysis.regressions, strict=True)
    sites = [_SiteTable.of(regression, table.values[rows]) for rows, regression in pairs]
    weights = np.column_stack([weights_by_site(spec.design, arm, len(sites)) for arm in range(len(spec.arms))])

    own_values = np.array([site.value for site in sites])
    estimate = np.einsum("se,sec->ec", weights, own_values)
    noise = _noise_covariance(sites, weights, table, estimate)
    # Through the correlations, since a time in seconds would swamp the shares beside it.
    errors = np.sqrt(np.diag(noise)) * correlated_normals(correlation_of(noise), len(reported), rng)
    if spec.site_term is None:
        errors *= np.sqrt(_variance_ratios(sites[0].df, len(reported), rng))[:, None]
        covariance = noise
    else:
        between, of_sites = _between_sites(own_values - estimate, weights, noise, len(reported), rng)
        errors += between
        covariance = noise + of_sites

    draws = estimate + errors.reshape(len(reported), *estimate.shape)
    of_outcome = np.arange(estimate.size).reshape(estimate.shape)[:, -1]
    slopes = np.linalg.solve(covariance[np.ix_(of_outcome, of_outcome)], covariance[of_outcome])
    draws += ((reported - draws[..., -1]) @ slopes).reshape(draws.shape)

    # Rounding would otherwise scatter what is certain: a level that no one reached, or survival before any event.
    certain = np.ptp(np.vstack([table.values, table.unseen]), axis=0) == 0
    draws[..., certain] = 0.0
    draws[:, 0, certain] = table.values[0, certain]
    return draws[..., :-1]


@dataclass(frozen=True)
class _SiteTable:
    """One site's estimates (estimand, column), which are zero where it lacks the arm.

    The cross-product of `scores` is their flattened covariance. `unit_share` is how much one unit of each arm counts in
    that arm's mean. `df` is the least of the effects'.
    """

    value: np.ndarray
    scores: np.ndarray
    unit_share: np.ndarray
    df: float

    @classmethod
    def of(cls, design: DesignRegression, columns: np.ndarray) -> "_SiteTable":
        regression = design.regression
        arms = design.assignment.arms
        influence = np.nan_to_num(np.hstack([design.average(arm) for arm in range(design.assignment.n_arms)]))
        adjusted, unseen = regression.sandwich.adjust(influence)
        residuals = regression.residuals(columns)
        scores = _scores(adjusted, residuals, regression.clusters)
        if np.abs(unseen).max() > UNIDENTIFIED * np.abs(influence).max():
            of_unseen = _scores(regression.sandwich.standing_in(unseen), residuals, design.assignment.clusters)
            scores = np.concatenate([scores, of_unseen])

        # Where the design adds to the outcome's CR2 variance, as for a dominant cluster, it adds to every column's.
        of_outcome = design.estimates(influence).inflated(design.remaining_shortfall(influence))
        plain_se = np.linalg.norm(scores[..., -1], axis=0)
        widening = np.divide(of_outcome.se, plain_se, out=np.ones(len(plain_se)), where=plain_se > 1e-6 * of_outcome.se)
        scores = (scores * np.fmax(widening, 1)[:, None]).reshape(len(scores), -1)

        on_own_arm = influence[np.arange(len(arms)), arms]
        return cls(
            value=influence.T @ columns,
            scores=scores,
            unit_share=np.bincount(arms, on_own_arm**2, influence.shape[1]),
            df=float(np.nan_to_num(of_outcome.df[1:]).min()),
        )


def _scores(influence: np.ndarray, residuals: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """As (cluster, estimand, column)."""
    codes = with_singles(clusters)
    return np.stack([sum_by(codes, residuals, weights) for weights in influence.T], axis=1)


def _noise_covariance(
    sites: list[_SiteTable], weights: np.ndarray, table: Tabulated, estimate: np.ndarray
) -> np.ndarray:
    """That of the weighted sum of the sites' estimates, with what the units that no arm saw would add."""
    arms, columns = estimate.shape
    pairs = list(zip(sites, weights, strict=True))
    scores = [site.scores * weight.repeat(columns) for site, weight in pairs]
    unit_share = np.sum([weight**2 * site.unit_share for site, weight in pairs], axis=0)

    # The control's mean enters its own estimate, and is taken from every other arm's.
    less_control = np.eye(arms)
    less_control[1:, 0] = -1
    for arm in range(arms):
        mean = estimate[0] + (arm > 0) * estimate[arm]
        unseen = np.sqrt(table.unseen_units) * unit_share[arm] * (table.unseen - mean)
        scores.append(np.kron(less_control[:, arm], unseen))
    stacked = np.vstack(scores)
    return stacked.T @ stacked


def _between_sites(
    departures: np.ndarray, weights: np.ndarray, noise: np.ndarray, draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws of the error that comes of having these sites and not others, and its typical covariance.

    The sites' departures from their mean show that error and their own noise together. What is left once the noise is
    taken out is unsure where sites are few, so its size is drawn too.
    """
    scores = departures * (weights / np.sqrt(np.maximum(1 - weights, 1e-9)))[..., None]
    total = (scores[..., :-1] ** 2).sum(axis=(0, 2))
    of_noise = np.diag(noise).reshape(scores.shape[1:])[:, :-1].sum(axis=1)
    noise_share = of_noise / np.maximum(total, 1e-300)

    sizes = np.sqrt(np.maximum(_variance_ratios(len(scores) - 1, draws, rng)[:, None] - noise_share, 0))
    errors = np.tensordot(rng.standard_normal((draws, len(scores))), scores, axes=1) * sizes[..., None]
    typical = (scores * sizes.mean(axis=0)[:, None]).reshape(len(scores), -1)
    return errors.reshape(draws, -1), typical.T @ typical


def _variance_ratios(df: float, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draws of a variance over its estimate."""
    df = max(df, _FEWEST_DF)
    return df / rng.chisquare(df, draws)
