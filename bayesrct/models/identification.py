"""Which of a model's columns the rows can tell apart, and what follows for the others."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesrct.core.errors import InputError, listing
from bayesrct.core.tall import summed
from bayesrct.data.column import Column, assign
from bayesrct.data.covariates import Covariates
from bayesrct.data.grouping import Grouping
from bayesrct.design_based.matrices import cross_product
from bayesrct.design_based.regression.rank import independent_in

# Of columns that repeat each other, the one that comes later here is dropped.
_PRECEDENCE = {"intercept": 0, "covariate": 1, "effect": 2, "moderator": 3}


class Uncompared(NamedTuple):
    """The `rows` in subgroups of some `terms` that lack the control or an `arm`, which
    is given by its label.
    """

    terms: list[str]
    arm: object
    rows: np.ndarray


class Identification:
    """Marks the `columns` to `keep`.

    Where a subgroup lacks an arm, its moderators' `values` are changed in place.
    """

    def __init__(
        self, columns: list[Column], values: np.ndarray, arms: Grouping, covariates: Covariates
    ) -> None:
        self.columns = list(columns)
        self.uncompared: list[Uncompared] = []
        self._values = values
        self._arms = arms
        self._covariates = covariates

        def gram(values: np.ndarray, arms: np.ndarray, weights: np.ndarray) -> np.ndarray:
            matrix = assign(values, tuple(columns), arms)
            return cross_product(matrix, matrix, weights)

        self._gram = summed(gram, values, arms.codes, covariates.weights)
        free = [at for at, column in enumerate(columns) if not column.ridge]
        free.sort(key=lambda at: _PRECEDENCE[columns[at].role])
        self.keep = np.diag(self._gram) > 0
        self.keep[free] = independent_in(self._gram[np.ix_(free, free)])

        self._refuse_copies()
        if not self.keep.all():
            for arm in range(len(arms)):
                self._refuse_crowded_sites(arm)
            for arm in range(1, len(arms)):
                self._centre_on_comparable(arm)
        for arm in range(len(arms)):
            self._measure_inflation(arm)

    def _refuse_copies(self) -> None:
        """A covariate that gives away the arm leaves the effect to the priors."""
        gram = self._gram
        covariates = [
            at
            for at, column in enumerate(self.columns)
            if column.role == "covariate" and self.keep[at]
        ]
        for at, column in enumerate(self.columns):
            if column.role != "effect":
                continue
            variance = gram[at, at] * (1 - gram[at, at] / gram[0, 0])
            explained = gram[at, covariates] ** 2 / (np.diag(gram)[covariates] * variance)
            if not self.keep[at] or (explained > 1 - 1e-9).any():
                culprit = self.columns[covariates[int(explained.argmax())]].term
                raise InputError(
                    f"The covariate {culprit!r}, alone or with the others, copies the treatment "
                    f"{column.name!r}, so the effect can't be told from it. Remove it; if it "
                    "names the unit of randomisation, pass it as cluster=."
                )

    def _refuse_crowded_sites(self, arm: int) -> None:
        """With more covariates than the sites can tell apart, those dropped would be
        just the last ones written.
        """
        site = self._covariates.site
        if site is None or len(site) < 2:
            return
        of_sites = []
        for at, column in enumerate(self.columns):
            is_free_slope = (
                column.arm == arm and column.covariate and column.sd and not column.ridge
            )
            if is_free_slope and not site.varies(self._values[:, at]).any():
                of_sites.append(at)
        dummies = [
            self.columns[at].term
            for at in of_sites
            if self.columns[at].name != self.columns[at].term
        ]
        # A dummy for each site is meant to absorb the rest.
        has_site_dummies = arm == 0 and any(
            dummies.count(term) == len(site) - 1 for term in dummies
        )
        kept = self.keep[of_sites]
        if has_site_dummies or kept.all() or kept.sum() < len(site) - 1:
            return
        correlation = np.corrcoef(site.per_group(self._values[:, of_sites]).T)
        repeats_one_kept = np.abs(correlation)[kept].max(axis=0) > 1 - 1e-9
        if len(site) == 2 or not repeats_one_kept.all():
            raise InputError(
                f"{len(site):,} sites can't tell apart {len(of_sites):,} covariates of the sites "
                f"({listing(self.columns[at].covariate for at in of_sites)}). Put them inside "
                "ridge(...), which shrinks them together, or use fewer."
            )

    def _centre_on_comparable(self, arm: int) -> None:
        """Give a subgroup that lacks an arm the others' average effect, and not that of
        whichever label sorts first.
        """
        is_free = np.array([not column.ridge for column in self.columns])
        is_own = is_free & [column.arm == arm for column in self.columns]
        dropped = np.flatnonzero(is_own & ~self.keep)
        if not len(dropped):
            return
        kept = np.flatnonzero(is_free & self.keep)
        breaks = self._breaks_relations(dropped, kept, is_own[kept])
        is_known = ~breaks.any(axis=1)
        if is_known.all() or not is_known.any():
            return

        terms = sorted({self.columns[at].term for at in dropped[breaks.any(axis=0)]})
        for at in kept[is_own[kept]]:
            column = self.columns[at]
            if column.role == "moderator":
                values = self._values[:, at]
                shift = float(
                    np.average(values[is_known], weights=self._centring_weights(values)[is_known])
                )
                self._values[:, at] = (values - shift) * (is_known | (column.term not in terms))
                self.columns[at] = replace(column, mean=column.mean + shift)
        self.uncompared.append(Uncompared(terms, self._arms.labels.tolist()[arm], ~is_known))

    def _breaks_relations(
        self, dropped: np.ndarray, kept: np.ndarray, is_own: np.ndarray
    ) -> np.ndarray:
        """Each dropped column is a combination of kept ones.

        A row that breaks that relation has no known effect.
        """
        norms = np.sqrt(np.diag(self._gram)[kept])[:, None]
        among_kept = self._gram[np.ix_(kept, kept)] / norms / norms.T
        with_dropped = self._gram[np.ix_(kept, dropped)] / norms
        combination = np.linalg.solve(among_kept, with_dropped) / norms
        values = self._values[:, dropped]
        error = values - self._values[:, kept[is_own]] @ combination[is_own]
        return np.abs(error) > 1e-4 * np.abs(values).max(axis=0)

    def _centring_weights(self, values: np.ndarray) -> np.ndarray:
        """A covariate of the sites is centred over sites, and any other over units."""
        site = self._covariates.site
        weights = self._covariates.weights
        if site is None or site.varies(values).any():
            return weights
        return weights / np.bincount(site.codes, weights)[site.codes]

    def _measure_inflation(self, arm: int) -> None:
        """Record how nearly collinear each covariate is with the others, or each of an
        arm's moderators.
        """
        gram = self._gram
        own = [
            at
            for at, one in enumerate(self.columns)
            if self.keep[at] and one.arm == arm and not one.ridge
        ]
        constant = next(at for at in own if not self.columns[at].covariate)
        features = {feature.name: feature for feature in self._covariates.encoder.features}
        slopes = [at for at in own if self.columns[at].covariate in features]
        if len(slopes) < 2:
            return
        totals = gram[constant, slopes]
        centred = gram[np.ix_(slopes, slopes)] - np.outer(totals, totals) / gram[constant, constant]
        sds = np.sqrt(np.diag(centred))
        correlation = centred / np.outer(sds, sds)
        variance_inflation = np.diag(np.linalg.inv(correlation)).copy()

        # The levels of one category always overlap, and that makes no coefficient large.
        levels: dict[str, list[int]] = {}
        for position, at in enumerate(slopes):
            feature = features[self.columns[at].covariate]
            if all(factor.kind != "value" for factor in feature.factors):
                levels.setdefault(feature.term, []).append(position)
        for block in levels.values():
            variance_inflation[block] /= np.diag(np.linalg.inv(correlation[np.ix_(block, block)]))
        for at, ratio in zip(slopes, variance_inflation, strict=True):
            self.columns[at] = replace(self.columns[at], inflation=float(np.sqrt(max(ratio, 1.0))))
