"""The rows analysed, as the design-based regressions need them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesrct.data.column import Column
from bayesrct.data.grouping import Grouping
from bayesrct.data.trial import Trial
from bayesrct.design_based.groups import members
from bayesrct.design_based.regression.assignment import Assignment
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.families.baseline import Randomised


@dataclass(frozen=True)
class Sample:
    """The rows of `trial` that were analysed, with an outcome `y` and the formula's columns.

    Each row is the mean of `size` units, whose sum of squares around it is `within`. `x` holds the
    coefficients' `columns`, and `z` those that vary by site.
    """

    trial: Trial
    y: np.ndarray
    within: np.ndarray
    columns: tuple[Column, ...]
    x: np.ndarray
    site_columns: tuple[Column, ...]
    z: np.ndarray

    @property
    def arms(self) -> Grouping:
        return self.trial.analysed.arms

    @property
    def site(self) -> Grouping | None:
        return self.trial.analysed.site

    @property
    def strata(self) -> Grouping | None:
        return self.trial.analysed.strata

    @property
    def cluster(self) -> Grouping | None:
        return self.trial.analysed.cluster

    @cached_property
    def size(self) -> np.ndarray:
        return self.trial.analysed.counts

    @cached_property
    def weights(self) -> np.ndarray:
        return self.trial.analysed.analysis_weights

    def take(self, rows: np.ndarray) -> "Sample":
        """The rows that are marked, as if no others had been analysed."""
        trial = self.trial.take(rows)
        return replace(
            self,
            trial=trial,
            y=self.y[rows],
            within=self.within[rows],
            x=self.x[rows],
            z=self.z[rows],
        )

    def as_observed(self) -> "Sample":
        """The rows whose outcomes were seen, with none imputed."""
        if not self.trial.is_imputed:
            return self
        trial = self.trial.as_observed()
        return replace(
            self.take(trial.kept[self.trial.kept]), y=trial.outcome[trial.kept], trial=trial
        )

    @cached_property
    def sd(self) -> float:
        """The SD of the units' outcomes."""
        return self.sd_of(slice(None))

    def sd_of(self, rows: np.ndarray | slice) -> float:
        """The same in some rows."""
        y = self.y[rows]
        size = self.size[rows]
        squares = self.within[rows].sum()
        if np.ptp(y) > 0:
            squares += size @ (y - np.average(y, weights=size)) ** 2
        return float(np.sqrt(squares / max(size.sum() - 1, 1)))

    def site_rows(self) -> list[np.ndarray]:
        """The rows of each site. A trial without sites is one."""
        return [np.arange(len(self.y))] if self.site is None else members(self.site.codes)

    @cached_property
    def assignment(self) -> Assignment:
        """The randomisation of these rows."""
        return Assignment.of(self.trial)

    @cached_property
    def blocks(self) -> Blocks:
        """The form that each stratum takes in a regression."""
        return Blocks.of(self.assignment)

    def randomised(self) -> Randomised:
        """What a family needs to know of the design."""
        # A moderator's column repeats its covariate's, if the formula has that too.
        columns = enumerate((*self.columns, *self.site_columns))
        positions = {column.covariate: at for at, column in columns if column.covariate}
        return Randomised(
            arms=self.arms,
            site=self.site,
            strata=self.assignment.strata,
            weights=self.blocks.weights(),
            covariates=self.x_and_z[:, list(positions.values())],
        )

    @cached_property
    def x_and_z(self) -> np.ndarray:
        """The coefficients' columns, then those that vary by site."""
        return np.hstack([self.x, self.z]) if self.site_columns else self.x

    @property
    def mass(self) -> np.ndarray:
        """How much each row counts in an average."""
        return self.size * self.weights

    @property
    def population(self) -> str:
        """Whom an average over these rows describes."""
        whom = (
            "the trial's own units"
            if self.trial.weights is None
            else "the population that the weights describe"
        )
        return whom if self.site is None else f'{whom}, in these sites, as for effect(of="sample")'

    def is_of_sites(self, values: np.ndarray) -> bool:
        """Whether a column is constant inside every site."""
        return self.site is not None and not self.site.varies(values).any()
