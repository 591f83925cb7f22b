"""The design's regression, on any columns derived from the rows.

A bound, a margin, a ratio and a curve each make their own columns, and leave the strata, clusters,
weights, waves and covariates to `estimate`. Every column gets the same weights as the outcome does.
So columns that add up to the outcome have estimates that add up to its own.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.data.column import assign
from bayesrct.design_based.analysis.estimation import Analysis, shared_slopes
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import sum_by, with_singles
from bayesrct.design_based.regression.effects import DesignRegression
from bayesrct.design_based.regression.least_squares import UNIDENTIFIED


@dataclass(frozen=True)
class Derived:
    """Each site's estimates of some columns. A trial without sites is one site.

    An *estimand* is the control mean, or a treated arm's effect. A site has zeros for one that it
    can't estimate.

    Attributes
    ----------
    value
        As (site, estimand, column).
    scores
        For each site, the independent parts of its error, as (part, estimand, column). Their
        cross-product is its covariance.
    df, mass
        As (site, estimand): the degrees of freedom, and the weighted count of the units that it
        averages over.
    influence
        Each row's weight in its own site's estimates, as (row, estimand).
    """

    value: np.ndarray
    scores: tuple[np.ndarray, ...]
    df: np.ndarray
    mass: np.ndarray
    influence: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        """Each site's share of the trial's own units, or of the population that their
        weights describe.
        """
        return self.mass / np.where(self.mass.any(axis=0), self.mass.sum(axis=0), np.nan)

    def average(self, weights: np.ndarray) -> Estimates:
        """The sum of these very sites under weights (site, estimand), flattened.

        Its df are Satterthwaite's.
        """
        value = np.einsum("se,sec->ec", weights, self.value)
        # A site with one unit in an arm shows no error of its own. As for a pair, its distance from
        # the mean stands in.
        distances = (self.value - value) * (self.df == 0)[..., None]
        scores = [
            np.concatenate([own, distance[None]]) * weight[:, None]
            for own, distance, weight in zip(self.scores, distances, weights, strict=True)
        ]
        stacked = np.concatenate(scores).reshape(-1, self.value[0].size)
        variances = np.array([(own**2).sum(axis=0) for own in scores])
        # Where nothing varies, the sites count by their weights.
        variances = np.where(variances.any(axis=0), variances, weights[..., None] ** 2)
        noise = (variances**2 / np.maximum(self.df[..., None], 1)).sum(axis=0)
        df = variances.sum(axis=0) ** 2 / noise
        return Estimates(value=value.ravel(), covariance=stacked.T @ stacked, df=df.ravel())


def estimate(sample: Sample, outcomes: np.ndarray, *, loading: np.ndarray | float = 1.0) -> Derived:
    """Estimate each column of `outcomes`, which has a row for each row analysed.

    Inside a row of several units, each column is its `loading` times the outcome, plus a constant.
    """
    analysis = Analysis(sample)
    sample = analysis.sample
    spread = np.broadcast_to(np.sqrt(sample.within)[:, None] * loading, outcomes.shape)
    # The slopes that the sites share are taken out first, and put back at each site's own
    # covariates.
    slopes = shared_slopes(sample, analysis.unshared, outcomes)[0]
    if slopes.any():
        outcomes = outcomes - assign(sample.x, sample.columns, sample.arms.codes) @ slopes
    owner = np.eye(len(sample.arms))[[column.arm for column in sample.columns]]

    estimands = range(len(sample.arms))
    influence = np.zeros((len(outcomes), len(estimands)))
    sites = []
    for rows, design, borrows in zip(
        analysis.rows, analysis.regressions, analysis.borrows, strict=True
    ):
        own = np.nan_to_num(np.hstack([design.average(arm) for arm in estimands]))
        mass = np.array([design.target_weights(arm).sum() for arm in estimands])
        value = (own.T * sample.size[rows]) @ outcomes[rows]
        value += (
            (owner * (mass > 0)).T
            * np.average(sample.x[rows], axis=0, weights=sample.mass[rows])
            @ slopes
        )
        scores, df = error_scores(design, own, outcomes[rows], spread[rows])
        sites.append((value, scores * np.sqrt(analysis.overfit if borrows else 1.0), df, mass))
        influence[rows] = own
    values, by_site, dfs, masses = zip(*sites, strict=True)
    return Derived(
        value=np.array(values),
        scores=by_site,
        df=np.array(dfs),
        mass=np.array(masses),
        influence=influence,
    )


def error_scores(
    design: DesignRegression, influence: np.ndarray, outcomes: np.ndarray, spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One site's CR2 scores, and each estimand's degrees of freedom.

    `spread` is the root of each row's sum of squares around its own mean, with the sign of its
    loading.
    """
    regression = design.regression
    adjusted, unseen = regression.sandwich.adjust(influence)
    # The fit's own outcome goes last.
    residuals = regression.residuals(np.column_stack([outcomes, design.y]))
    spread = np.column_stack([spread, np.sqrt(design.within)])
    scores = _scores(adjusted, residuals, spread, regression.clusters, regression.size)
    if np.abs(unseen).max() > UNIDENTIFIED * np.abs(influence).max():
        standing_in = regression.sandwich.standing_in(unseen)
        of_unseen = _scores(
            standing_in, residuals, spread, design.assignment.clusters, regression.size
        )
        scores = np.concatenate([scores, of_unseen])

    # Where the design adds to the outcome's CR2 variance, as for a dominant cluster, it adds to
    # every column's.
    of_outcome = design.estimates(influence).inflated(design.remaining_shortfall(influence))
    plain_se = np.linalg.norm(scores[..., -1], axis=0)
    widening = np.divide(
        of_outcome.se, plain_se, out=np.ones(len(plain_se)), where=plain_se > 1e-6 * of_outcome.se
    )
    return scores[..., :-1] * np.fmax(widening, 1)[:, None], np.nan_to_num(of_outcome.df)


def _scores(
    influence: np.ndarray,
    residuals: np.ndarray,
    spread: np.ndarray,
    clusters: np.ndarray,
    size: np.ndarray,
) -> np.ndarray:
    """Independent parts of the error, as (part, estimand, column): the clusters, then
    the spread inside rows.
    """
    is_separate = clusters < 0
    counts = np.where(is_separate, np.sqrt(size), size)
    codes = with_singles(clusters)
    of_clusters = np.stack(
        [sum_by(codes, residuals, counts * weights) for weights in influence.T], axis=1
    )
    rows = is_separate & spread.any(axis=1)
    return np.concatenate([of_clusters, influence[rows, :, None] * spread[rows, None, :]])
