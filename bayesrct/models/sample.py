"""The rows analysed, as the design-based regressions need them."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesrct.data.frame import Grouping
from bayesrct.data.trial import Trial
from bayesrct.design_based.assignment import Assignment
from bayesrct.design_based.blocks import Blocks
from bayesrct.design_based.groups import members
from bayesrct.families.baseline import Randomised
from bayesrct.models.specification import Column, Specification, within_squares


@dataclass(frozen=True)
class Sample:
    """Each row is the mean of `size` units, whose sum of squares around it is `within`, and which have `weights`.

    `x` holds the coefficients' `columns`, and `z` those that vary by site. `trial` has the rows left out too.
    """

    y: np.ndarray
    size: np.ndarray
    weights: np.ndarray
    within: np.ndarray
    arms: Grouping
    columns: tuple[Column, ...]
    x: np.ndarray
    site_columns: tuple[Column, ...]
    z: np.ndarray
    site: Grouping | None
    strata: Grouping | None
    cluster: Grouping | None
    trial: Trial
    offset: np.ndarray | None

    @classmethod
    def of(cls, spec: Specification) -> "Sample":
        """The rows of a model of microdata or of cells."""
        term = spec.site_term
        return cls(
            y=spec.y,
            size=spec.counts,
            weights=np.ones(len(spec.y)) if spec.weights is None else spec.weights,
            within=np.broadcast_to(within_squares(spec.size, spec.cell_sd), len(spec.y)),
            arms=spec.arms,
            columns=spec.columns,
            x=spec.x,
            site_columns=() if term is None else term.columns,
            z=np.empty((len(spec.y), 0)) if term is None else term.z,
            site=None if term is None else term.group,
            strata=spec.strata,
            cluster=spec.cluster,
            trial=spec.trial or _rows_as_trial(spec),
            offset=spec.offset,
        )

    def take(self, rows: np.ndarray) -> "Sample":
        """The rows that are marked, as if no others had been analysed."""
        kept = self.trial.kept.copy()
        kept[kept] = rows
        taken: dict[str, Any] = {}
        for name in (field.name for field in fields(self)):
            values = getattr(self, name)
            if isinstance(values, np.ndarray):
                taken[name] = values[rows]
            elif isinstance(values, Grouping):
                taken[name] = values.take(rows)
        return replace(self, trial=replace(self.trial, kept=kept), **taken)

    def as_observed(self) -> "Sample":
        """The rows whose outcomes were seen, with none imputed."""
        if not self.trial.is_imputed:
            return self
        trial = self.trial.as_observed()
        return replace(self.take(trial.kept[self.trial.kept]), y=trial.outcome[trial.kept], trial=trial)

    def sd(self, rows: np.ndarray | slice = slice(None)) -> float:
        """The SD of the units' outcomes."""
        y = self.y[rows]
        size = self.size[rows]
        squares = self.within[rows].sum()
        if np.ptp(y) > 0:
            squares += size @ (y - np.average(y, weights=size)) ** 2
        return float(np.sqrt(squares / max(size.sum() - 1, 1)))

    def site_rows(self) -> list[np.ndarray]:
        """The rows of each site."""
        assert self.site is not None
        return members(self.site.codes)

    @cached_property
    def assignment(self) -> Assignment:
        """The randomisation of these rows."""
        return Assignment.of(self.trial)

    def randomised(self) -> Randomised:
        """What a family needs to know of the design."""
        # A moderator's column repeats its covariate's, if the formula has that too.
        columns = enumerate((*self.columns, *self.site_columns))
        positions = {column.covariate: at for at, column in columns if column.covariate}
        return Randomised(
            arms=self.arms,
            site=self.site,
            strata=self.assignment.strata,
            weights=Blocks.of(self.assignment).weights(),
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
        whom = "the trial's own units" if self.trial.weights is None else "the population that the weights describe"
        return whom if self.site is None else f'{whom}, in these sites, as for effect(of="sample")'

    def is_of_sites(self, values: np.ndarray) -> bool:
        """Whether a column is constant inside every site."""
        return self.site is not None and not self.site.varies(values).any()


def _rows_as_trial(spec: Specification) -> Trial:
    """A result saved in format 1 has the rows analysed, and not those left out."""
    return Trial(
        outcome=spec.y,
        arms=spec.arms,
        kept=np.ones(len(spec.y), dtype=bool),
        units=spec.units,
        site=None if spec.site_term is None else spec.site_term.group,
        strata=spec.strata,
        cluster=spec.cluster,
        size=spec.size,
    )
