"""A review without the model: each study's own estimates, and all of them fully pooled."""

import numpy as np

from bayesrct.design_based.analysis.results import Benchmark
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import members_by_size
from bayesrct.models.reviews.rotation import Rotation
from bayesrct.models.reviews.table import Review
from bayesrct.models.reviews.within_studies import Within


def own_estimates(review: Review, within: Within) -> tuple[Estimates, np.ndarray]:
    """Each study's estimate of each effect, after an unknown control mean; and each row's weight in
    its study's.

    Several estimates of one effect are averaged by generalised least squares. They differ by their
    errors and by the SD within studies, so twenty of them are not twenty times as precise as one.
    """
    estimand = review.estimand
    shape = (len(review.study), estimand.max() + 1)
    own = Estimates.independent(np.full(shape, np.nan), np.full(shape, np.nan))
    weights = np.ones(len(estimand))
    if not review.rows.has_several:
        own.value[review.study.codes, estimand] = review.value
        own.covariance[review.study.codes, estimand, estimand] = review.se**2
        return own, weights

    # The studies with one number of estimates are averaged together.
    for rows in members_by_size(review.study.codes):
        studies = review.study.codes[rows[:, 0]]
        count = rows.shape[1]
        se = review.se[rows]
        identity = np.eye(count)
        correlation = identity if within.correlation is None else within.correlation[rows, :count]
        covariance = correlation * se[..., None] * se[:, None] + within.sd**2 * identity
        is_of = estimand[rows][:, None] == np.arange(shape[1])[:, None]
        of_same_effect = estimand[rows][..., None] == estimand[rows][:, None]
        precision = np.linalg.solve(covariance * of_same_effect, np.ones(count))
        totals = np.where(is_of.any(axis=2), np.matvec(is_of, precision), np.nan)
        averages = is_of * precision[:, None] / totals[..., None]
        own.value[studies] = np.matvec(averages, review.value[rows])
        own.covariance[studies] = np.where(
            np.isnan(totals[..., None] * totals[:, None]),
            own.covariance[studies],
            averages @ covariance @ averages.mT,
        )
        weights[rows] = np.nansum(averages, axis=1)
    return own, weights


def is_identified(review: Review, design: np.ndarray) -> np.ndarray:
    """Whether the rows can tell each effect from its moderators. `design` starts with a column for
    each effect.

    Moderators are centred over all studies, and those that report one outcome may all lie to one
    side.
    """
    scaled = design / np.linalg.norm(design, axis=0)
    projection = np.linalg.pinv(scaled, rtol=1e-10) @ scaled
    return np.isclose(projection.diagonal()[: review.estimand.max()], 1)


def full_pooling(review: Review, within: Within, design: np.ndarray, own: Estimates) -> Benchmark:
    """Least squares weighted by the known precisions, beside the plain mean of any control means.

    `design` starts with a column for each effect.
    """
    rotation = Rotation.of(review.study.codes, review.se, within.correlation, orthogonal=False)
    weighted = rotation.matrix @ design / rotation.sd[:, None]
    norms = np.linalg.norm(weighted, axis=0)
    influence = (np.linalg.pinv(weighted / norms) / norms[:, None])[: review.estimand.max()]
    influence[~is_identified(review, design)] = np.nan
    effects = influence @ (rotation.matrix @ review.value / rotation.sd)

    has_mean = ~np.isnan(own.value[:, 0])
    mean = mean_se = np.nan
    if has_mean.any():
        mean = own.value[has_mean, 0].mean()
        mean_se = np.linalg.norm(own.se[has_mean, 0]) / has_mean.sum()
    pooled = Estimates.independent(
        np.append(mean, effects), np.append(mean_se, np.linalg.norm(influence, axis=1))
    )
    return Benchmark(
        estimates=pooled,
        method="the reported estimates weighted by their precisions, which is full pooling",
    )
