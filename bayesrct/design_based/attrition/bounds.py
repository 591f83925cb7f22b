"""Lee's (2009) bounds on the effect among the units who would have an outcome in either arm.

If assignment moves everyone's response the same way, the arm that responds more holds those units
and some others. What the covariates and sites predict of the others is known, and the design's
regression adjusts for it. Their residuals are at worst the arm's highest, or its lowest, and
trimming each end gives a bound.

If a share k is kept below the point q, the trimmed mean of the residuals r is the mean of
`q + min(r - q, 0) / k`, and does not change with q to first order. So each bound is the design's
estimate of a known column, which is the outcome itself when nothing is trimmed. The error of k is
added from the design's regression of who was seen.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from bayesrct.data.column import assign
from bayesrct.data.trial import Trial
from bayesrct.design_based.analysis.benchmark import with_moderators
from bayesrct.design_based.analysis.derived import estimate
from bayesrct.design_based.analysis.exposure import at_common_exposure
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.groups import members, renumber, sum_by
from bayesrct.design_based.regression.adjustment import ridge_penalty
from bayesrct.design_based.regression.assignment import Assignment, by_stratum_and_arm
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.design_based.regression.differences import arm_differences
from bayesrct.design_based.regression.least_squares import Regression
from bayesrct.design_based.regression.sandwich import EXACT_FIT

# The tail of fewer outcomes than this is too short, and its bound too narrow. Smaller groups are
# trimmed together.
LEAST_IN_GROUP = 20


@dataclass(frozen=True)
class Bounds:
    """The two bounds and their standard errors, the `estimate` with no trimming, and
    the share that was `trimmed`.
    """

    value: np.ndarray
    se: np.ndarray
    df: float
    estimate: float
    trimmed: float

    def interval(self, prob: float) -> tuple[float, float]:
        """Imbens and Manski's (2004) interval, which covers the effect wherever between
        the bounds it lies.
        """
        if not self.df > 0:
            return np.nan, np.nan
        width = max(self.value[1] - self.value[0], 0) / max(self.se.max(), np.finfo(float).tiny)

        def shortfall(critical: float) -> float:
            return (
                special.stdtr(self.df, critical + width) - special.stdtr(self.df, -critical) - prob
            )

        critical = scipy.optimize.brentq(
            shortfall, -10, special.stdtrit(self.df, (1 + prob) / 2) + 1
        )
        return self.value[0] - critical * self.se[0], self.value[1] + critical * self.se[1]


def lee_bounds(sample: Sample, groups: np.ndarray) -> list[Bounds]:
    """For each treated arm. `groups` has a code for every randomised row, the lost too.

    Each group is trimmed in each wave by its own share, in whichever arm responds more there.
    """
    sample = at_common_exposure(sample)
    everyone = sample.trial.of_all_randomised()
    seen = sample.trial.kept[everyone.kept]
    assignment = Assignment.of(everyone)
    waves = (
        np.zeros(len(seen), int)
        if everyone.waves is None
        else everyone.waves.wave.codes[everyone.kept]
    )
    groups = _large_enough(
        groups, waves * assignment.n_arms + assignment.arms, seen * assignment.size
    )
    rows = _SeenOutcomes(
        everyone=Blocks.of(assignment),
        seen=seen,
        cells=renumber(groups * (waves.max() + 1) + waves),
        analysed=sample.blocks,
        residuals=_Residuals.of(sample),
    )
    # The arms are compared inside the groups, since each is trimmed apart.
    sample = with_moderators(sample, 1.0 * (groups[seen, None] == np.arange(1, groups.max() + 1)))
    return [_bounds_of_arm(sample, rows, arm) for arm in range(1, assignment.n_arms)]


@dataclass(frozen=True)
class _Residuals:
    """Each row's units have these `values` in these `shares`, as (row, kind).

    A row of binomial trials has two kinds of unit, those with an event and those without. Any other
    has one.
    """

    values: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, sample: Sample) -> "_Residuals":
        """From the sites and the formula's terms.

        Strata are left in, since a small one would fit its own outcomes.
        """
        blocks = sample.blocks
        x = assign(sample.x, sample.columns, sample.arms.codes)
        sites = np.zeros(len(x), int) if sample.site is None else sample.site.codes
        shrunk = np.array([column.ridge is not None for column in sample.columns])
        penalty = ridge_penalty(
            x, sample.y, shrunk, levels=sites, weights=blocks.weights(), blocks=blocks
        )
        regression = Regression(
            x, levels=sites, weights=blocks.weights(), size=sample.size, penalty=penalty
        )
        # Fitting more than the arms' means draws the residuals in, which is undone as in HC2.
        of_arm = regression.weights / sum_by(sample.arms.codes, regression.mass)[sample.arms.codes]
        scale = np.sqrt((1 - of_arm) / np.maximum(1 - regression.leverage(), EXACT_FIT))
        residuals = (scale * regression.residuals(sample.y))[:, None]
        if sample.trial.trials is None or _rows_are_clusters(sample.trial.analysed):
            return cls(residuals, np.ones(residuals.shape))
        events = sample.y[:, None]
        return cls(residuals - events + [0, 1], np.hstack([1 - events, events]))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Each row's mean of values (row, kind, bound)."""
        return np.einsum("rk,rkb->rb", self.shares, values)


@dataclass(frozen=True)
class _SeenOutcomes:
    """`seen` and `cells` run along `everyone` who was randomised, and `residuals` along
    those `analysed`.
    """

    everyone: Blocks
    seen: np.ndarray
    cells: np.ndarray
    analysed: Blocks
    residuals: _Residuals


@dataclass(frozen=True)
class _Trimming:
    """What trimming adds to each unit's outcome, as (row analysed, kind, bound), and the share that
    was `trimmed`.

    The arms' difference in `of_response`, as (row randomised, bound), is the error that the
    estimated shares add.
    """

    change: np.ndarray
    of_response: np.ndarray
    trimmed: float

    @classmethod
    def of(cls, rows: _SeenOutcomes, arm: int) -> "_Trimming":
        mass = _compared_mass(rows.everyone, arm)
        is_treated = 1 * (rows.everyone.assignment.arms == arm)
        analysed_mass = _compared_mass(rows.analysed, arm)
        position = np.cumsum(rows.seen) - 1
        change = np.zeros((*rows.residuals.values.shape, 2))
        of_response = np.zeros((len(mass), 2))
        responders = np.zeros(2)
        for cell in members(rows.cells):
            by_arm = np.bincount(is_treated[cell], mass[cell] * rows.seen[cell], 2)
            if not by_arm.all():
                continue
            response = by_arm / np.bincount(is_treated[cell], mass[cell])
            responders += mass[cell].sum() * np.sort(response)
            in_cell = position[cell[rows.seen[cell]]]
            fuller = in_cell[rows.analysed.assignment.arms[in_cell] == arm * response.argmax()]
            weights = analysed_mass[fuller, None] * rows.residuals.shares[fuller]
            if not weights.any():
                continue
            # Trimming the control's top raises the effect.
            ends = np.array([1, -1] if response.argmax() else [-1, 1])
            change[fuller], slope = _trim(
                rows.residuals.values[fuller], weights, response.min() / response.max(), ends
            )
            relative_size = (analysed_mass[in_cell].sum() / analysed_mass.sum()) / (
                mass[cell].sum() / mass.sum()
            )
            of_response[cell] = np.outer(
                rows.seen[cell] / response[is_treated[cell]] - 1, relative_size * slope
            )
        return cls(change, of_response, trimmed=float(1 - responders[0] / responders[1]))


def _trim(
    values: np.ndarray, weights: np.ndarray, kept: float, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What each value gains when the share `kept` is left, and the trimmed mean less the point of
    trimming.

    Both end in an axis of `ends`: 1 trims the top, and -1 the bottom.
    """
    signed = values[..., None] * ends
    point = np.quantile(
        signed.reshape(-1, 2), kept, axis=0, weights=weights.ravel(), method="inverted_cdf"
    )
    below = np.minimum(signed - point, 0) / kept
    mean_below = np.average(below.reshape(-1, 2), axis=0, weights=weights.ravel())
    return ends * (point + below - signed), ends * mean_below


def _bounds_of_arm(sample: Sample, rows: _SeenOutcomes, arm: int) -> Bounds:
    trimming = _Trimming.of(rows, arm)
    change = np.pad(trimming.change, ((0, 0), (0, 0), (0, 1)))
    columns = sample.y[:, None] + rows.residuals.mean(change)
    derived = estimate(sample, columns, loading=1 + change[:, -1] - change[:, 0])
    found = derived.average(derived.shares)
    value, se, df = (values.reshape(-1, 3)[arm] for values in (found.value, found.se, found.df))

    of_response = [
        arm_differences(column, rows.everyone.assignment).se[arm]
        for column in trimming.of_response.T
    ]
    added = np.nan_to_num(of_response)
    variance = se[:2] ** 2 + added**2 + 2 * _correlation(rows, trimming, arm) * se[:2] * added
    return Bounds(
        value=value[:2], se=np.sqrt(variance), df=df[2], estimate=value[2], trimmed=trimming.trimmed
    )


def _correlation(rows: _SeenOutcomes, trimming: _Trimming, arm: int) -> np.ndarray:
    """Of each bound's two errors, as where the clusters that respond less have lower
    outcomes too.
    """
    assignment = rows.everyone.assignment
    mass = _compared_mass(rows.analysed, arm)
    trimmed = rows.residuals.values[..., None] + trimming.change
    outcomes = rows.residuals.mean(trimmed)
    variance_in_row = rows.residuals.mean((trimmed - outcomes[:, None]) ** 2)
    cells = renumber(rows.cells * assignment.n_arms + assignment.arms)[rows.seen]
    outcomes -= (
        sum_by(cells, outcomes, mass)[cells]
        / np.maximum(sum_by(cells, mass), EXACT_FIT)[cells, None]
    )
    of_outcomes = np.zeros(trimming.of_response.shape)
    of_outcomes[rows.seen] = mass[:, None] * outcomes

    # A row that is in no cluster is as many independent units as it has people.
    is_separate = assignment.clusters < 0
    per_unit = np.where(is_separate, assignment.size, 1.0) ** -0.5
    units = assignment.randomised_units()
    first = sum_by(units, of_outcomes, per_unit)
    second = sum_by(units, trimming.of_response, per_unit * _compared_mass(rows.everyone, arm))
    inside_rows = (mass * (per_unit * is_separate)[rows.seen]) ** 2 @ variance_in_row
    norms = np.sqrt((first**2).sum(axis=0) + inside_rows) * np.linalg.norm(second, axis=0)
    return np.divide((first * second).sum(axis=0), norms, out=np.zeros(2), where=norms > 0)


def _compared_mass(blocks: Blocks, arm: int) -> np.ndarray:
    """How much each row counts in its arm's mean; zero if it has no part in this arm's effect."""
    assignment = blocks.assignment
    return (
        blocks.weights() * assignment.size * blocks.holds(arm) * np.isin(assignment.arms, (0, arm))
    )


def _rows_are_clusters(rows: Trial) -> bool:
    """Whether each row is all that a cluster gave in its wave, so that its trials were
    seen or lost together.
    """
    if rows.cluster is None or (rows.cluster.codes < 0).any():
        return False
    waves = 0 if rows.waves is None else rows.waves.wave.codes
    return len(np.unique(waves * len(rows.cluster) + rows.cluster.codes)) == len(rows.kept)


def _large_enough(groups: np.ndarray, kinds: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Codes in which the groups with few outcomes of some kind are one, joined to the
    smallest other if still few.
    """
    groups = renumber(groups + 1)
    counts = by_stratum_and_arm(groups, kinds, outcomes, kinds.max() + 1)
    fewest = counts.min(axis=1)
    is_small = fewest < LEAST_IN_GROUP
    if (
        is_small.any()
        and not is_small.all()
        and counts[is_small].sum(axis=0).min() < LEAST_IN_GROUP
    ):
        is_small |= fewest == fewest[~is_small].min()
    return renumber(np.where(is_small[groups], 0, groups + 1))
