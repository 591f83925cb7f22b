"""How far a trial can afford to adjust for its covariates. Every choice here is consistent; they
differ in precision.

Lin's (2013) regression gives each arm its own slopes. A small arm can't afford them, so the arms
then share slopes. With too many covariates even for that, and for those under a ridge, the slopes
are shrunk.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.core.tall import has_two_values, rowwise
from bayesrct.design_based.groups import constant_inside, sum_by
from bayesrct.design_based.matrices import cross_product
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.design_based.regression.least_squares import Regression, qr_triangle
from bayesrct.design_based.regression.rank import independent_columns

UNITS_FOR_ARM_SLOPE = 10
UNITS_FOR_SHARED_SLOPE = 5
# A dummy gets a slope in each arm only if each arm has this many units on both sides of it.
UNITS_FOR_ARM_DUMMY = 3
# With fewer, the bias that such a slope takes out is small beside the error.
_UNITS_FOR_SLOPE_BY_SHARE = 40


@dataclass(frozen=True)
class Regressors:
    """Baseline columns. The columns of one `term` are treated alike, so no choice turns on a
    reference category.

    A `moderator` has a slope in each arm whatever it costs. A `shrunk` column is under a ridge.
    """

    values: np.ndarray
    term: np.ndarray
    moderator: np.ndarray
    shrunk: np.ndarray

    @classmethod
    def none(cls, rows: int) -> "Regressors":
        """No columns."""
        return cls(
            np.empty((rows, 0)),
            term=np.empty(0, int),
            moderator=np.empty(0, bool),
            shrunk=np.empty(0, bool),
        )

    def take(self, rows: np.ndarray | slice) -> "Regressors":
        """The same columns for some rows."""
        return Regressors(self.values[rows], self.term, self.moderator, self.shrunk)

    def moderators(self) -> "Regressors":
        """The moderators alone."""
        kept = self.moderator
        return Regressors(self.values[:, kept], self.term[kept], kept[kept], self.shrunk[kept])


@dataclass(frozen=True)
class Adjustment:
    """The centred columns that a regression uses, which of them have a slope in each
    arm, and which are shrunk.
    """

    values: np.ndarray
    by_arm: np.ndarray
    shrunk: np.ndarray

    @classmethod
    def of(cls, covariates: Regressors, blocks: Blocks) -> "Adjustment":
        """Choose from the numbers of units alone, never from the outcomes."""
        covariates = _with_slopes_by_share(covariates, blocks)
        covariates = _with_treated_share(covariates, blocks)
        covariates, is_control = _with_controls(covariates, blocks.assignment.controls)
        if not len(covariates.term):
            return cls(covariates.values, by_arm=is_control, shrunk=is_control)
        size = blocks.assignment.size
        mean = cross_product(size[:, None], covariates.values) / size.sum()
        centred = rowwise(lambda rows: rows - mean, covariates.values)
        whole_trial = np.zeros(len(size), int)
        varies = ~constant_inside(whole_trial, covariates.values)
        used = varies & (covariates.moderator | ~_left_to_strata(covariates, blocks))
        # Moderators come first, then the design's controls, so that a covariate which repeats one
        # is dropped.
        plain = np.flatnonzero(used & ~covariates.shrunk)
        plain = plain[np.lexsort((~is_control[plain], ~covariates.moderator[plain]))]
        used[plain] = independent_columns(qr_triangle(centred)[:, plain])

        moderator = covariates.moderator[used]
        shrunk = covariates.shrunk[used]
        values = centred if used.all() else centred[:, used]
        optional = ~moderator & ~shrunk & ~is_control[used]
        own_slopes = optional & _well_supported(covariates, blocks)[used]
        room = _Room.of(values, blocks)
        if not room.affords(moderator | optional, UNITS_FOR_SHARED_SLOPE, in_each_arm=False):
            return cls(values, by_arm=moderator, shrunk=optional | shrunk)
        if not room.affords(moderator | own_slopes, UNITS_FOR_ARM_SLOPE, in_each_arm=True):
            return cls(values, by_arm=moderator, shrunk=shrunk)
        return cls(values, by_arm=moderator | own_slopes, shrunk=shrunk)


@dataclass(frozen=True)
class _Room:
    """The people and the randomised units that each arm has left once its levels are fitted."""

    people: np.ndarray
    randomised: np.ndarray
    of_clusters: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, blocks: Blocks) -> "_Room":
        assignment = blocks.assignment
        people = sum_by(assignment.arms, assignment.size)
        randomised = assignment.counts_by_arm()
        levels = blocks.level_table.max() + 1 - np.count_nonzero(people)
        of_clusters = np.zeros(values.shape[1], dtype=bool)
        if assignment.clustered:
            of_clusters = constant_inside(assignment.clusters, values)
        people = people[people > 0]
        randomised = randomised[randomised > 0]
        return cls(
            people * (1 - levels / people.sum()),
            randomised * (1 - levels / randomised.sum()),
            of_clusters,
        )

    def affords(self, columns: np.ndarray, units_for_each: int, *, in_each_arm: bool) -> bool:
        people = self.people.min() if in_each_arm else self.people.sum()
        randomised = self.randomised.min() if in_each_arm else self.randomised.sum()
        enough_people = people.round(6) >= units_for_each * columns.sum()
        enough_clusters = randomised.round(6) >= units_for_each * (columns & self.of_clusters).sum()
        return bool(enough_people and enough_clusters)


def _with_controls(
    covariates: Regressors, controls: np.ndarray | None
) -> tuple[Regressors, np.ndarray]:
    """Add the design's own columns, and mark them."""
    is_control = np.zeros(len(covariates.term), dtype=bool)
    if controls is None:
        return covariates, is_control
    added = (0, controls.shape[1])
    covariates = Regressors(
        values=np.hstack([covariates.values, controls]),
        term=np.pad(covariates.term, added, constant_values=covariates.term.max(initial=0) + 1),
        moderator=np.pad(covariates.moderator, added),
        shrunk=np.pad(covariates.shrunk, added),
    )
    return covariates, np.pad(is_control, added, constant_values=True)


def _with_treated_share(covariates: Regressors, blocks: Blocks) -> Regressors:
    """Adjust for the treated share of the strata that share a level.

    A weighted mean of a few clusters leans towards their plain mean, and so each arm towards the
    strata that favour it. Where those strata's outcomes differ too, the lean would be read as an
    effect.
    """
    assignment = blocks.assignment
    treated = 1 - blocks.shares[:, 0]
    shares_level = blocks.lone & (blocks.shares > 0).all(axis=1)
    if not assignment.has_unequal_units or len(np.unique(treated[shares_level].round(9))) < 2:
        return covariates
    return Regressors(
        values=np.column_stack([covariates.values, (treated * shares_level)[assignment.strata]]),
        term=np.append(covariates.term, covariates.term.max(initial=0) + 1),
        moderator=np.append(covariates.moderator, False),
        shrunk=np.append(covariates.shrunk, False),
    )


def _with_slopes_by_share(covariates: Regressors, blocks: Blocks) -> Regressors:
    """Let the moderators' slopes differ between small strata of different treated shares.

    A dummy takes more from the arm that has fewer units in its stratum. So each arm's slope would
    lean to other strata, and their difference would be read as moderation.
    """
    assignment = blocks.assignment
    treated = 1 - blocks.shares[assignment.strata, 0]
    has_dummy = ~blocks.own_levels[assignment.strata] & (treated > 0) & (treated < 1)
    if (
        assignment.has_unequal_units
        or not covariates.moderator.any()
        or len(np.unique(treated[has_dummy])) < 2
    ):
        return covariates
    moderators = covariates.moderators()
    centred = moderators.values - np.average(moderators.values, axis=0, weights=assignment.size)
    slopes = independent_columns(centred).sum()
    if assignment.size[has_dummy].sum() < _UNITS_FOR_SLOPE_BY_SHARE * slopes:
        return covariates
    share = has_dummy * (treated - np.average(treated, weights=assignment.size * has_dummy))
    added = centred.shape[1]
    return Regressors(
        values=np.hstack([covariates.values, share[:, None] * centred]),
        term=np.append(covariates.term, covariates.term.max() + 1 + moderators.term),
        moderator=np.pad(covariates.moderator, (0, added)),
        shrunk=np.pad(covariates.shrunk, (0, added)),
    )


def _left_to_strata(covariates: Regressors, blocks: Blocks) -> np.ndarray:
    """Mark the columns that only tell strata apart, where the strata's own form already
    does all that it should.
    """
    strata = blocks.assignment.strata
    of_strata = constant_inside(strata, covariates.values)
    if not blocks.assignment.has_unequal_units or blocks.own_levels.all():
        return of_strata
    # Strata that share a level can use a covariate of theirs, but not a dummy for each.
    columns_of_term = np.bincount(covariates.term, of_strata)[covariates.term]
    return of_strata & (columns_of_term >= max(strata.max(), 2))


def _well_supported(covariates: Regressors, blocks: Blocks) -> np.ndarray:
    """Mark the columns of terms that vary enough inside every arm to have a slope there."""
    assignment = blocks.assignment
    has_more_values = ~has_two_values(covariates.values)
    if has_more_values.all():
        return has_more_values
    lowest, highest = covariates.values.min(axis=0), covariates.values.max(axis=0)
    is_lowest, is_highest = covariates.values == lowest, covariates.values == highest
    randomised = assignment.randomised()
    has_arm = np.bincount(assignment.arms) > 0
    supported = np.ones(len(covariates.term), dtype=bool)
    for term in set(covariates.term.tolist()) - set(covariates.term[has_more_values].tolist()):
        columns = covariates.term == term
        # The term is dummies, and the rows with none of them are its reference category.
        categories = [*is_highest.T[columns & (lowest < highest)], is_lowest.T[columns].all(axis=0)]
        counts = np.array([np.bincount(assignment.arms, randomised * one) for one in categories])
        fewest = counts[counts.any(axis=1)][:, has_arm].min()
        supported[columns] = fewest.round(6) >= UNITS_FOR_ARM_DUMMY
    return supported


def ridge_penalty(
    x: np.ndarray,
    y: np.ndarray,
    shrunk: np.ndarray,
    *,
    levels: np.ndarray,
    weights: np.ndarray,
    blocks: Blocks,
) -> np.ndarray:
    """`penalty_by_likelihood`, for the rows of these blocks."""
    size = blocks.assignment.size
    n_randomised = blocks.assignment.randomised().sum()
    return penalty_by_likelihood(
        x, y, shrunk, levels=levels, weights=weights, size=size, n_randomised=n_randomised
    )


def penalty_by_likelihood(
    x: np.ndarray,
    y: np.ndarray,
    shrunk: np.ndarray,
    *,
    levels: np.ndarray,
    weights: np.ndarray,
    size: np.ndarray,
    n_randomised: float,
) -> np.ndarray:
    """A penalty for each column: none where it is not `shrunk`, and otherwise that of the
    restricted likelihood.

    The shrunk columns may use up no more degrees of freedom than plain ones could have.
    """
    if not shrunk.any():
        return np.zeros(len(shrunk))
    plain = Regression(x[:, ~shrunk], levels=levels, weights=weights, size=size)
    root_mass = np.sqrt(plain.mass)
    norms = np.linalg.norm(root_mass[:, None] * x[:, shrunk], axis=0)
    columns = root_mass[:, None] * plain.residuals(x[:, shrunk]) / norms
    outcome = root_mass * plain.residuals(y)
    directions, lengths, _ = np.linalg.svd(columns, full_matrices=False)

    candidates = np.geomspace(1e4, 1e-5, 64)[:, None]
    fitted_share = lengths**2 / (lengths**2 + candidates)
    unexplained = outcome @ outcome - fitted_share @ (directions.T @ outcome) ** 2
    spent = len(plain.level_mass) + plain.basis.shape[1]
    log_determinant = np.log1p(-fitted_share).sum(axis=1)
    deviance = (len(y) - spent) * np.log(np.maximum(unexplained, 1e-300)) - log_determinant
    room = max(n_randomised - spent, 0) / UNITS_FOR_SHARED_SLOPE
    deviance[1:][fitted_share[1:].sum(axis=1) > room] = np.inf

    penalty = np.zeros(len(shrunk))
    penalty[shrunk] = candidates[deviance.argmin()] * norms**2
    return penalty
