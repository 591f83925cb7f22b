"""Conditional mean imputation of dropouts (Wolbers and others 2022), as outcomes for the design's
regression.

Each wave is regressed on the arm, the covariates and the earlier waves, and a missing outcome is
its prediction. Where the arms' slopes are alike and no one comes back after a missed wave, that is
a mixed model for repeated measures.

Imputed values have no noise, so a regression on them would be too sure. Each residual that was seen
is therefore added again, as far as it moves the imputed values. That changes no arm's mean, and
makes the robust variance the delta method's.

A reference-based assumption shifts each imputed value. The shifts are held fixed, which gives the
information-anchored variance (Cro, Carpenter and Kenward 2019).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesrct.design_based.groups import renumber, sum_by
from bayesrct.design_based.regression.adjustment import UNITS_FOR_SHARED_SLOPE, ridge_penalty
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.design_based.regression.least_squares import Regression
from bayesrct.design_based.regression.sandwich import EXACT_FIT

# A penalty this slight acts only on slopes that the units seen say nothing of, and holds those at
# zero.
_SLIGHT_PENALTY = 1e-10


@dataclass(frozen=True)
class Panel:
    """A row for each unit. `y` has a column for each wave, with NaN where it is missing.

    A covariate in `x` may be a `moderator`, or `shrunk`. Each site must have an
    outcome in each of its arms at every wave.
    """

    y: np.ndarray
    x: np.ndarray
    moderator: np.ndarray
    shrunk: np.ndarray
    site: np.ndarray
    blocks: Blocks

    @property
    def arms(self) -> np.ndarray:
        """Each unit's arm."""
        return self.blocks.assignment.arms

    @property
    def n_arms(self) -> int:
        """The number of arms, with the control."""
        return self.blocks.assignment.n_arms


class WaveModel:
    """The regression of one wave on the strata, the sites' arms, the covariates and the
    `earlier` waves.
    """

    def __init__(self, panel: Panel, y: np.ndarray, earlier: np.ndarray) -> None:
        self.panel = panel
        self.seen = seen = ~np.isnan(y)
        self.earlier = earlier
        arms = panel.arms
        of_waves = (0, earlier.shape[1])
        moderator = np.pad(panel.moderator, of_waves)
        shrunk = np.pad(panel.shrunk, of_waves)
        self._by_arm = moderator | ~shrunk
        # The arms' slopes differ as far as the data show that they do, unless the formula says so
        # itself.
        shrunk_by_arm = (shrunk | ~moderator)[self._by_arm]

        # As in the design's regression, too many covariates are shrunk. The earlier waves go last.
        levels = renumber(self._levels(arms)[seen])
        spare = seen.sum() - levels.max() - 1
        if spare < UNITS_FOR_SHARED_SLOPE * np.count_nonzero(~panel.shrunk):
            shrunk |= np.pad(~panel.moderator, of_waves)
        if spare < 2 * np.count_nonzero(~shrunk):
            shrunk |= ~moderator

        x = self._columns(arms, earlier)
        shrunk = np.concatenate([shrunk, np.tile(shrunk_by_arm, panel.n_arms - 1)])
        shrunk = np.pad(shrunk, (0, x.shape[1] - len(shrunk))) & (np.ptp(x[seen], axis=0) > 0)
        weights = panel.blocks.weights()[seen]
        blocks = Blocks.of(panel.blocks.assignment.take(seen))
        penalty = ridge_penalty(
            x[seen], y[seen], shrunk, levels=levels, weights=weights, blocks=blocks
        )
        penalty += _SLIGHT_PENALTY * weights.mean() * (x**2).sum(axis=0) + ~x.any(axis=0)
        self.regression = Regression(x[seen], levels=levels, weights=weights, penalty=penalty)
        self.coefficients = self.regression.coefficients(y[seen])
        self._y = y[seen]
        self._left = y[seen] - x[seen] @ self.coefficients

    def predict(self, arms: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Each unit's mean in these arms, after these earlier outcomes."""
        mass = self.regression.mass
        groups = self._groups(arms)
        own = self._groups(self.panel.arms)[self.seen]
        count = max(groups.max(), own.max()) + 1
        group_mass = np.maximum(np.bincount(own, mass, count), EXACT_FIT)
        means = np.bincount(own, mass * self._left, count) / group_mass
        level = self._place(arms)
        level_means = sum_by(self.regression.levels, self._left, mass) / self.regression.level_mass
        # A stratum in which no one was seen is taken to be like the rest of the site.
        intercepts = np.where(level >= 0, level_means[level], means[groups])
        return self._columns(arms, earlier) @ self.coefficients + intercepts

    def influence(self, weights: np.ndarray) -> np.ndarray:
        """Each outcome's weight in a weighted sum of the units' predictions; zero where
        it is missing.
        """
        regression = self.regression
        arms = self.panel.arms
        level = self._place(arms)
        groups = self._groups(arms)
        own = groups[self.seen]
        unplaced = (
            sum_by(groups, weights * (level < 0))[own]
            * regression.mass
            / sum_by(own, regression.mass)[own]
        )
        placed = np.bincount(level[level >= 0], weights[level >= 0])
        of_levels = placed + sum_by(regression.levels, unplaced)
        contrast = weights @ self._own_columns
        influence = np.zeros(len(weights))
        influence[self.seen] = regression.influence(contrast[None], of_levels[None])[:, 0]
        return influence

    @cached_property
    def slopes(self) -> np.ndarray:
        """On each earlier wave, as (unit, wave)."""
        shared, added = np.split(self.coefficients, [len(self._by_arm)])
        by_arm = np.tile(shared, (self.panel.n_arms, 1))
        count = self._by_arm.sum()
        by_arm[1:, self._by_arm] += added[: count * (len(by_arm) - 1)].reshape(
            len(by_arm) - 1, count
        )
        return by_arm[self.panel.arms, self.panel.x.shape[1] :]

    @cached_property
    def residuals(self) -> np.ndarray:
        """Zero where the outcome is missing."""
        residuals = np.zeros(len(self.seen))
        residuals[self.seen] = self.regression.residuals(self._y)
        return residuals

    @cached_property
    def enlargements(self) -> np.ndarray:
        """The factors that undo, as in HC2, how residuals are drawn in: by the levels alone, and by
        the whole fit.

        They leave as much as a level of all its units would, since the design's regression undoes
        that itself.
        """
        regression = self.regression
        weights = self.panel.blocks.weights()
        levels = self._levels(self.panel.arms)
        left_by_all = 1 - (weights / sum_by(levels, weights)[levels])[self.seen]
        leverages = np.array(
            [regression.weights / regression.level_mass[regression.levels], regression.leverage()]
        )
        factors = np.ones((2, len(weights)))
        factors[:, self.seen] = np.sqrt(left_by_all.clip(0) / np.maximum(1 - leverages, EXACT_FIT))
        return factors

    @cached_property
    def _own_columns(self) -> np.ndarray:
        return self._columns(self.panel.arms, self.earlier)

    def _columns(self, arms: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        panel = self.panel
        shared = np.hstack([panel.x, earlier])
        treated = [(arms == arm)[:, None] for arm in range(1, panel.n_arms)]
        # Strata with a level for each arm need no column for it.
        stepped = ~panel.blocks.own_levels[panel.blocks.assignment.strata]
        sites = (panel.site[:, None] == np.unique(panel.site[stepped])) & stepped[:, None]
        return np.hstack(
            [
                shared,
                *(shared[:, self._by_arm] * one for one in treated),
                *(sites * one for one in treated),
            ]
        )

    def _levels(self, arms: np.ndarray) -> np.ndarray:
        blocks = self.panel.blocks
        strata = blocks.assignment.strata
        return strata * self.panel.n_arms + arms * blocks.own_levels[strata]

    def _place(self, arms: np.ndarray) -> np.ndarray:
        """Each unit's level in the regression, or -1 if no one of that level was seen."""
        known = np.unique(self._levels(self.panel.arms)[self.seen])
        levels = self._levels(arms)
        return np.where(np.isin(levels, known), np.searchsorted(known, levels), -1)

    def _groups(self, arms: np.ndarray) -> np.ndarray:
        return self.panel.site * self.panel.n_arms + arms


def completed_outcomes(panel: Panel, assumption: str) -> np.ndarray:
    """As (unit, wave): outcomes whose means and robust variances are those of imputing
    under the assumption.
    """
    # Centred, so that the slight penalty is slight whatever the outcome's origin.
    centre = np.nanmean(panel.y, axis=0)
    panel = replace(panel, y=panel.y - centre)
    filled = np.empty(panel.y.shape)
    models = []
    for wave, y in enumerate(panel.y.T):
        model = WaveModel(panel, y, filled[:, :wave])
        filled[:, wave] = np.where(model.seen, y, model.predict(panel.arms, filled[:, :wave]))
        models.append(model)
    if assumption != "at_random":
        filled = _from_reference(panel, models, filled, assumption)
    noise = [_noise_of_imputing(panel, models[: wave + 1]) for wave in range(len(models))]
    return centre + filled + np.column_stack(noise)


def _noise_of_imputing(panel: Panel, models: list[WaveModel]) -> np.ndarray:
    """What each unit's residuals add, through the last wave's imputed values, to its
    arm's difference from the rest.
    """
    weights = panel.blocks.weights()
    noise = np.zeros(len(weights))
    for arm in range(panel.n_arms):
        own = panel.arms == arm
        contrast = weights * np.where(own, 1 / weights[own].sum(), -1 / weights[~own].sum())
        # How much the contrast moves with each unit's value at each wave, by the chain rule from
        # the last wave back.
        gradient = np.zeros((len(weights), len(models)))
        gradient[:, -1] = contrast
        # And how much of each wave's residual is in the unit's own last value.
        carried = gradient / contrast[:, None]
        for wave, model in reversed(list(enumerate(models))):
            carried[:, :wave] += carried[:, wave, None] * model.slopes
            of_missing = gradient[:, wave] * ~model.seen
            if of_missing.any():
                influence = model.influence(of_missing)
                gradient[:, :wave] += (of_missing - influence)[:, None] * model.slopes
                for_levels, for_fit = model.enlargements
                added = for_fit * influence / contrast + (for_levels - 1) * carried[:, wave]
                noise[own] += (added * model.residuals)[own]
    groups = renumber(panel.site * panel.n_arms + panel.arms)
    return noise - (sum_by(groups, weights * noise) / sum_by(groups, weights))[groups]


def _from_reference(
    panel: Panel, models: list[WaveModel], at_random: np.ndarray, assumption: str
) -> np.ndarray:
    """Carpenter, Roger and Kenward's (2013) assumptions, for the waves after a treated unit's last
    outcome.

    Each gives the unit a path of means. Its departures from that path carry forward as the control
    arm's do.
    """
    control = np.zeros_like(panel.arms)
    has_left = (
        np.isnan(panel.y)[:, ::-1].cumprod(axis=1)[:, ::-1].astype(bool) & (panel.arms > 0)[:, None]
    )
    reference = _mean_path(models, control)
    gain = (_mean_path(models, panel.arms) - reference) * ~has_left
    if assumption == "copy_reference":
        gain[:] = 0
    if assumption == "copy_increments":
        last_gain = np.pad(gain, ((0, 0), (1, 0)))[np.arange(len(gain)), (~has_left).sum(axis=1)]
        gain += has_left * last_gain[:, None]

    filled = at_random.copy()
    for wave, model in enumerate(models):
        imputed = gain[:, wave] + model.predict(control, (filled - gain)[:, :wave])
        filled[:, wave] = np.where(has_left[:, wave], imputed, filled[:, wave])
    return filled


def _mean_path(models: list[WaveModel], arms: np.ndarray) -> np.ndarray:
    """Each unit's mean at each wave in these arms, given its covariates alone."""
    path = np.empty((len(arms), len(models)))
    for wave, model in enumerate(models):
        path[:, wave] = model.predict(arms, path[:, :wave])
    return path
