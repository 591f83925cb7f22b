"""The average effect, the best linear predictor of the effect from its prediction, and
the verdict on that.
"""

from dataclasses import dataclass

import xarray as xr

from bayesrct.heterogeneity.inference import Tests, held_out_tests, whole_trial
from bayesrct.heterogeneity.tables import ROW, labelled, one_sided_p


def ate(tree: xr.DataTree, *, level: float = 0.95) -> xr.Dataset:
    """See `result.hte.ate`."""
    return whole_trial(tree).ate(level).squeeze(ROW)


def blp(tree: xr.DataTree, *, learner: str | None = None, level: float = 0.95) -> xr.Dataset:
    """See `result.hte.blp`."""
    return labelled(held_out_tests(tree, learner).blp(level), "term", ["ate", "het"])


def found(tree: xr.DataTree, *, learner: str | None = None) -> bool:
    """See `result.hte.found`."""
    return HeterogeneityTest.of(held_out_tests(tree, learner)).is_found


@dataclass(frozen=True)
class HeterogeneityTest:
    """One test gives the verdict, so that it keeps its level: is the slope of the
    effect on its prediction positive?
    """

    slope: xr.Dataset
    significance: float

    @classmethod
    def of(cls, tests: Tests) -> "HeterogeneityTest":
        """From a result's held-out tests."""
        return cls(slope=tests.blp(level=0.95).isel({ROW: 1}), significance=tests.significance)

    @property
    def p_value(self) -> float:
        """The one-sided p-value."""
        return one_sided_p(self.slope)

    @property
    def is_found(self) -> bool:
        """Whether heterogeneity was found."""
        return self.p_value < self.significance
