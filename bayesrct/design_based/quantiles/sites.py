"""One site's quantile effects, in the form in which they are added up over sites and
shrunk towards each other.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesrct.design_based.quantiles.arms import Comparison, SortedOutcomes
from bayesrct.design_based.random_errors import ranks_of

# How many standard errors out an arm's outcomes are read: for its error, and for its bias, which an
# outlier upsets.
_REACH_FOR_ERROR = 1.6
_REACH_FOR_BIAS = 1.0
# One dominant cluster can make a rank's correction or error larger than this, in logits. The
# outcomes that far away say nothing of the curve near the quantile.
_MOST_LOGITS = 1.5
# A site's scale at a level is measured over ranks within this multiple of level x (1 - level).
_WINDOW = 0.5


@dataclass(frozen=True)
class OwnQuantiles:
    """One site alone. The arrays run along levels, after any axis of draws.

    Attributes
    ----------
    estimate, errors
        The effect as it enters the mean over sites, and draws of its error.
    scale
        How fast its outcomes rise with their rank. An effect over this is a shift in rank.
    movable
        The share of its draws that differ from the middle one. It is zero inside a spike, which
        hides any shift.
    gap
        Draws of the error of the treated arm's rank less that of the control's.
    """

    comparison: Comparison
    control: np.ndarray
    effect: np.ndarray
    estimate: np.ndarray
    errors: np.ndarray
    scale: np.ndarray
    movable: np.ndarray
    gap: np.ndarray

    @classmethod
    def of(cls, comparison: Comparison, levels: np.ndarray) -> "OwnQuantiles":
        """Summarise a site's draws."""
        control, treated = comparison.quantiles()
        effect = treated - control
        gap = comparison.treated_ranks - comparison.control_ranks
        gap = gap - gap.mean(axis=0)
        window = np.hypot(_WINDOW * levels * (1 - levels), gap.std(axis=0) / 2)
        rises = [
            arm.at(levels + window) - arm.at(levels - window)
            for arm in (comparison.control, comparison.treated)
        ]
        df = comparison.df
        control_estimate, control_errors = unbiased_quantiles(
            comparison.control, comparison.control_ranks, levels, df
        )
        treated_estimate, treated_errors = unbiased_quantiles(
            comparison.treated, comparison.treated_ranks, levels, df
        )
        return cls(
            comparison=comparison,
            control=control,
            effect=effect,
            estimate=treated_estimate - control_estimate,
            errors=treated_errors - control_errors,
            scale=np.mean(rises, axis=0) / (2 * window),
            movable=(effect != np.quantile(effect, 0.5, axis=0, method="nearest")).mean(axis=0),
            gap=gap,
        )

    @cached_property
    def gap_sd(self) -> np.ndarray:
        """The SD of `gap`, which is above zero so as to be divided by."""
        return np.maximum(self.gap.std(axis=0), 1e-12)

    def gap_at(self, effects: np.ndarray) -> np.ndarray:
        """The gap at which this site would show each of these effects, (draw, level):
        that of the same rank.
        """
        gaps = np.empty(effects.shape)
        for level, ordered in enumerate(np.sort(self.gap, axis=0).T):
            values, counts = np.unique(self.effect[:, level], return_counts=True)
            middles = (counts.cumsum() - counts / 2).astype(int)
            gaps[:, level] = np.interp(effects[:, level], values, ordered[middles])
        return gaps

    def moved(self, change: np.ndarray) -> Comparison:
        """The comparison with `change` added to each draw's gap.

        The arm whose rank is less certain moves more.
        """
        comparison = self.comparison
        treated_part = (comparison.treated_ranks * self.gap).mean(axis=0) / self.gap_sd**2
        return replace(
            comparison,
            treated_ranks=comparison.treated_ranks + treated_part * change,
            control_ranks=comparison.control_ranks - (1 - treated_part) * change,
        )


def unbiased_quantiles(
    outcomes: SortedOutcomes, ranks: np.ndarray, levels: np.ndarray, df: float
) -> tuple[np.ndarray, np.ndarray]:
    """An arm's quantiles without the bias of a small sample's, and normal draws of their errors.

    That bias would not fall as sites are added up. A sample's quantile lies at a true rank whose
    logit is right on average, so the bias is half the variance of that logit, times how much the
    outcomes bend along it.
    """
    lower, middle, upper = np.quantile(ranks, special.stdtr(df, [-1, 0, 1]), axis=0)
    to_logits = 1 / (levels * (1 - levels))
    shift = ((middle - levels) * to_logits).clip(-_MOST_LOGITS, _MOST_LOGITS)
    centre = special.logit(levels) + shift
    se = ((upper - lower) / 2 * to_logits).clip(max=_MOST_LOGITS)

    value, _, bend = _parabola(outcomes, centre, se, _REACH_FOR_BIAS)
    _, slope, _ = _parabola(outcomes, centre, se, _REACH_FOR_ERROR)
    # The target is the quantile of all the site's units, of which this arm is a part.
    estimate = value - (1 - outcomes.share) * bend
    return estimate, slope * special.ndtri(ranks_of(ranks))


def _parabola(
    outcomes: SortedOutcomes, centre: np.ndarray, se: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outcomes' value, slope and bend, in standard errors of the rank's logit
    around each `centre`.
    """
    scores = np.linspace(-reach, reach, 33)
    read = outcomes.smoothly_at(special.expit(centre + se * scores[:, None]))
    # Taking the median out first leaves a spike's value exact.
    median = read[len(read) // 2]
    value, slope, bend = np.polynomial.polynomial.polyfit(scores, read - median, deg=2)
    return median + value, slope, bend
