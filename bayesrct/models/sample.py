"""The rows analysed, as the design-based regressions need them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesrct.data.frame import Grouping
from bayesrct.data.trial import Trial
from bayesrct.design_based.blocks import Assignment
from bayesrct.design_based.groups import members, renumber, sum_by
from bayesrct.models.specification import Column, Specification, within_squares


@dataclass(frozen=True)
class Sample:
    """Each row is the mean of `size` units, whose sum of squares around it is `within`.

    `x` holds the coefficients' `columns`, and `z` those that vary by site. `trial` has the rows left out too.
    """

    y: np.ndarray
    size: np.ndarray
    within: np.ndarray
    arms: Grouping
    columns: tuple[Column, ...]
    x: np.ndarray
    site_columns: tuple[Column, ...]
    z: np.ndarray
    site: Grouping | None
    strata: Grouping | None
    cluster: Grouping | None
    trial: Trial | None
    offset: np.ndarray | None

    @classmethod
    def of(cls, spec: Specification) -> "Sample":
        """The rows of a model of microdata or of cells."""
        term = spec.site_term
        return cls(
            y=spec.y,
            size=spec.weights,
            within=np.broadcast_to(within_squares(spec.size, spec.spread), len(spec.y)),
            arms=spec.arms,
            columns=spec.columns,
            x=spec.x,
            site_columns=() if term is None else term.columns,
            z=np.empty((len(spec.y), 0)) if term is None else term.z,
            site=None if term is None else term.group,
            strata=spec.strata,
            cluster=spec.cluster,
            trial=spec.trial,
            offset=spec.offset,
        )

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
        """The randomisation of all rows, in which a site without strata is one stratum."""
        rows = len(self.y)
        strata = np.zeros(rows, int) if self.site is None else self.site.codes
        if self.strata is not None:
            strata = np.where(self.strata.codes >= 0, strata.max() + 1 + self.strata.codes, strata)
        clusters = np.full(rows, -1) if self.cluster is None else self.cluster.codes
        return Assignment(
            arms=self.arms.codes,
            n_arms=len(self.arms),
            strata=renumber(strata),
            clusters=clusters,
            size=self.size,
            response=self._response(),
            correlated=self.trial is not None and self.trial.trials is not None,
            stands_for=self._stands_for(),
        )

    def _stands_for(self) -> np.ndarray | float:
        """Let the strata that kept every arm stand for those that were assigned alike and lost one.

        A stratum with one treated unit loses that arm more often than one with two, so its kind would count too little.
        """
        trial = self.trial
        if trial is None or trial.strata is None or trial.cluster is not None or trial.kept.all():
            return 1.0
        strata = trial.strata.codes + 1
        in_arm = trial.arms.codes[:, None] == np.arange(len(trial.arms))
        assigned = sum_by(strata, 1.0 * in_arm)
        seen = sum_by(strata, 1.0 * in_arm * trial.kept[:, None])
        own = strata[trial.kept]
        is_whole = ((seen > 0) == (assigned > 0)).all(axis=1)[own]
        kinds = np.unique(assigned, axis=0, return_inverse=True)[1].ravel()[own]
        if self.site is not None:
            kinds = renumber(kinds * len(self.site) + self.site.codes)
        whole_units = np.bincount(kinds, self.size * is_whole)[kinds]
        return np.divide(np.bincount(kinds, self.size)[kinds], whole_units, out=np.ones(len(own)), where=is_whole)

    def _response(self) -> np.ndarray:
        trial = self.trial
        if trial is None or trial.strata is None or trial.cluster is None or trial.kept.all():
            return np.ones(len(self.y))
        size = np.ones(len(trial.kept)) if trial.size is None else np.nan_to_num(trial.size)
        # A cluster that is wholly lost already shows in the count of clusters.
        assigned = size * (trial.arms.codes >= 0) * np.isin(trial.cluster.codes, trial.cluster.codes[trial.kept])
        strata = trial.strata.codes + 1
        cells = strata * (len(trial.arms) + 1) + trial.arms.codes + 1

        def share_seen(groups: np.ndarray) -> np.ndarray:
            own = groups[trial.kept]
            return np.bincount(own, self.size)[own] / np.bincount(groups, assigned)[own]

        return share_seen(strata) / share_seen(cells)

    def is_of_sites(self, values: np.ndarray) -> bool:
        """Whether a column is constant inside every site."""
        return self.site is not None and not self.site.varies(values).any()
