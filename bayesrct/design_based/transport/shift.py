"""How far the effect in another population is from what the formula's moderators predict for it.

The design's regression is fitted under balancing weights, and each arm's predictions are averaged
over the target. That is right if the weights are, or if the regressions are (Dahabreh and others
2020). The same regression without those weights gives the formula's own prediction. Their
difference is the *shift*, which a fit's draws lack.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.design_based.analysis.derived import error_scores
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import sum_by
from bayesrct.design_based.regression.adjustment import Adjustment, Regressors
from bayesrct.design_based.regression.assignment import Assignment
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.design_based.regression.effects import DesignRegression
from bayesrct.design_based.transport.balancing import weighted_sd

# The quantiles at which a restricted cubic spline has five, four or three knots (Harrell 2015).
_KNOTS = ((0.05, 0.275, 0.5, 0.725, 0.95), (0.05, 0.35, 0.65, 0.95), (0.1, 0.5, 0.9))
# People who are unlike anyone in the target keep this much weight, so that no stratum loses an arm.
_LEAST_WEIGHT = 1e-4


@dataclass(frozen=True)
class Continuous:
    """A covariate's values in the `trial`'s rows, and in the `target`'s, which have `shares`."""

    trial: np.ndarray
    target: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True)
class ShiftInTarget:
    """The last axis of each array is the treated arms. A trial without sites is one site.

    Attributes
    ----------
    estimate, predicted
        The target's effect in the trial's sites: doubly robust, and by the formula's moderators.
    slope, covariance, df
        The regression of the first one's error on the second's, and what that leaves.
    site_shares
        How much each site counts in both.
    explained
        The part of each site's effect that is due to covariates which are not moderators.
    """

    estimate: np.ndarray
    predicted: np.ndarray
    slope: np.ndarray
    covariance: np.ndarray
    df: np.ndarray
    site_shares: np.ndarray
    explained: np.ndarray


def estimate_shift(
    sample: Sample, weights: np.ndarray, continuous: list[Continuous]
) -> ShiftInTarget:
    """`weights` make the rows stand for the target."""
    assignment = _reweighted(sample, np.ones(len(weights)))
    mass = sample.mass * weights
    linear = _covariates(sample)
    covariates, means = _with_splines(linear, continuous, mass, Blocks.of(assignment))
    plain = DesignRegression(sample.y, sample.within, assignment, covariates)
    balanced = DesignRegression(sample.y, sample.within, _reweighted(sample, weights), covariates)

    site = _site_codes(sample)
    values = covariates.values
    moderates = covariates.moderator
    # Where every covariate is a moderator, the fit's own hierarchy has already allowed for them.
    explains = moderates | (~linear.moderator).any()
    by_arm = []
    for arm in range(1, len(sample.arms)):
        own = _as_shares(plain.target_weights(arm))
        there = _as_shares(balanced.target_weights(arm))
        site_shares = sum_by(site, there)
        there += _slopes(values, there, site) @ (means - there @ values)

        # Weights of the rows, for each unit by which the columns' means are to move.
        by_all = np.zeros(values.shape)
        by_moderators = np.zeros(values.shape)
        by_all[:, explains] = _slopes(values[:, explains], own, site)
        by_moderators[:, moderates] = _slopes(values[:, moderates], own, site)
        centre = own @ values
        in_site = own / sum_by(site, own).clip(min=1e-300)[site]
        site_gaps = sum_by(site, values - centre, in_site)
        predicted = in_site * site_shares[site] - by_all @ (site_shares @ site_gaps)
        predicted += by_moderators @ (means - centre)

        further_slopes = _value(sample, plain.influence(arm, by_all - by_moderators))
        by_arm.append(
            (
                balanced.influence(arm, there[:, None])[:, 0],
                plain.influence(arm, predicted[:, None])[:, 0],
                site_shares,
                site_gaps @ further_slopes,
            )
        )
    of_target, of_predicted, site_shares, explained = map(
        np.column_stack, zip(*by_arm, strict=True)
    )

    scores, df = _scores(balanced, of_target)
    predicted_scores, _ = _scores(plain, of_predicted)
    parts = max(len(scores), len(predicted_scores))
    scores, predicted_scores = (
        np.pad(one, ((0, parts - len(one)), (0, 0))) for one in (scores, predicted_scores)
    )
    variance = (predicted_scores**2).sum(axis=0)
    cross = (scores * predicted_scores).sum(axis=0)
    slope = np.divide(cross, variance, out=np.ones(len(df)), where=variance > 0)
    left = scores - slope * predicted_scores
    return ShiftInTarget(
        estimate=_value(sample, of_target),
        predicted=_value(sample, of_predicted),
        slope=slope,
        covariance=left.T @ left,
        df=df.clip(min=1),
        site_shares=site_shares,
        explained=explained,
    )


def by_weights_alone(sample: Sample, weights: np.ndarray) -> Estimates:
    """Each treated arm's weighted difference in means, inside strata and sites."""
    none = Regressors.none(len(weights))
    design = DesignRegression(sample.y, sample.within, _reweighted(sample, weights), none)
    return design.estimates(np.hstack([design.average(arm) for arm in range(1, len(sample.arms))]))


def moderation(sample: Sample, values: np.ndarray) -> np.ndarray:
    """The effect's slope on each column given the others, as (column, treated arm)."""
    every = np.ones(values.shape[1], dtype=bool)
    moderators = Regressors(values, np.arange(len(every)), moderator=every, shrunk=~every)
    design = DesignRegression(sample.y, sample.within, sample.assignment, moderators)
    slopes = []
    for arm in range(1, len(sample.arms)):
        rows = _slopes(values, _as_shares(design.target_weights(arm)), _site_codes(sample))
        slopes.append(_value(sample, design.influence(arm, rows)))
    return np.column_stack(slopes)


def _reweighted(sample: Sample, weights: np.ndarray) -> Assignment:
    """The weights act as sampling weights do."""
    assignment = sample.assignment
    return replace(
        assignment,
        stands_for=assignment.stands_for * weights.clip(min=_LEAST_WEIGHT),
        weighted=bool((assignment.size == 1).all()),
    )


def _covariates(sample: Sample) -> Regressors:
    """Each of the units' covariates once, in SDs."""
    moderators = {column.covariate for column in sample.columns if column.role == "moderator"}
    first: dict[str, int] = {}
    for at, column in enumerate(sample.columns):
        if column.covariate and np.ptp(sample.x[:, at]) and not sample.is_of_sites(sample.x[:, at]):
            first.setdefault(column.covariate, at)
    columns = [sample.columns[at] for at in first.values()]
    values = sample.x[:, list(first.values())]
    moderator = np.array([name in moderators for name in first], dtype=bool)
    return Regressors(
        values=values / weighted_sd(values, sample.mass),
        term=np.unique([column.term for column in columns], return_inverse=True)[1],
        moderator=moderator,
        shrunk=np.array([column.ridge is not None for column in columns], dtype=bool) & ~moderator,
    )


def _with_splines(
    linear: Regressors, continuous: list[Continuous], mass: np.ndarray, blocks: Blocks
) -> tuple[Regressors, np.ndarray]:
    """The covariates with as many knots as each arm can afford, and their means in the target.

    Weights that match means leave the shape of a covariate unmatched, which matters wherever the
    effect is not a line in it.
    """
    means = np.average(linear.values, axis=0, weights=mass)
    for levels in _KNOTS:
        terms, term_means = [], []
        for one in continuous:
            knots = np.unique(np.quantile(one.trial, levels, weights=mass, method="inverted_cdf"))
            terms.append(_nonlinear_terms(one.trial, knots))
            term_means.append(one.shares @ _nonlinear_terms(one.target, knots))
        values = np.hstack([linear.values, *terms])
        added = (0, values.shape[1] - len(means))
        if not added[1]:
            break
        sd = weighted_sd(values, blocks.assignment.mass)
        wider = Regressors(
            values=values / sd,
            term=np.pad(linear.term, added, constant_values=linear.term.max(initial=0) + 1),
            moderator=np.pad(linear.moderator, added),
            shrunk=np.pad(linear.shrunk, added),
        )
        if Adjustment.of(wider, blocks).by_arm.sum() > Adjustment.of(linear, blocks).by_arm.sum():
            return wider, np.concatenate([means, *term_means]) / sd
    return linear, means


def _nonlinear_terms(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Of a cubic spline that is a line beyond its outer knots."""
    if len(knots) < 3:
        return np.empty((len(x), 0))
    cubes = (x[:, None] - knots).clip(min=0) ** 3
    differences = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return differences[:, :-1] - differences[:, -1:]


def _slopes(values: np.ndarray, shares: np.ndarray, site: np.ndarray) -> np.ndarray:
    """The rows' weights in the slope on each column, inside sites."""
    site_means = sum_by(site, values, shares) / sum_by(site, shares).clip(min=1e-300)[:, None]
    centred = values - site_means[site]
    weighted = shares[:, None] * centred
    return weighted @ np.linalg.pinv(centred.T @ weighted, rtol=1e-10, hermitian=True)


def _scores(design: DesignRegression, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The independent parts of the estimates' errors, and their degrees of freedom."""
    scores, df = error_scores(design, influence, design.y[:, None], np.sqrt(design.within)[:, None])
    return scores[..., 0], df


def _value(sample: Sample, influence: np.ndarray) -> np.ndarray:
    return (sample.size * sample.y) @ influence


def _as_shares(mass: np.ndarray) -> np.ndarray:
    return mass / mass.sum()


def _site_codes(sample: Sample) -> np.ndarray:
    return np.zeros(len(sample.y), dtype=int) if sample.site is None else sample.site.codes
