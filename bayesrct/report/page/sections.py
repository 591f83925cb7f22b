"""The figures of the sections below the first screen. One that a fit does not have is empty."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.data.grouping import Grouping
from bayesrct.design_based.regression.differences import arm_means
from bayesrct.estimands.compliers import complier_effect, takeup
from bayesrct.estimands.effects import effect, new_site, site_effects
from bayesrct.estimands.over_time import exposure_effects
from bayesrct.estimands.subgroups.means import moderating_categories, subgroup_means
from bayesrct.estimands.waves import analysed_waves, wave_effects
from bayesrct.models.specification import TrialSpecification, trial_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.reweighting import INTERVAL_LEVELS
from bayesrct.posterior.tree import SAMPLE
from bayesrct.report.page.charts import Axis, Chart, Figure, Range
from bayesrct.report.page.privacy import (
    has_large_arms,
    large_groups,
    shown_exposures,
    shown_subgroups,
)
from bayesrct.report.page.terms import Vocabulary
from bayesrct.report.page.views import View, by_arm

# More sites or subgroups than this are too many to list.
MOST_ROWS = 60


@dataclass(frozen=True)
class Sections:
    """Those of one `outcome`. Each list has an item for each treated arm, unless it says otherwise.

    Effects are in the units shown.
    """

    outcome: str
    views: list[View]
    names: Vocabulary

    @property
    def fit(self) -> Fit:
        """The fit as the analyst gave it."""
        return self.views[0].fits[self.outcome]

    def effect_axis(self, break_evens: list[float]) -> Axis:
        """One axis for every view and arm, which reaches to each break-even that is not far off."""
        ends = []
        for view in self.views:
            lower, upper = np.quantile(self._effects(view), [0.025, 0.975], axis=1)
            # A share of the interval, and not a further quantile: under weak take-up the tails are
            # very long.
            ends += [*(lower - 0.25 * (upper - lower)), *(upper + 0.25 * (upper - lower))]
        width = max(ends) - min(ends)
        marks = self.names.scale * np.array(break_evens)
        is_near = (marks > min(ends) - 2 * width) & (marks < max(ends) + 2 * width)
        return Axis.around([*ends, *marks[is_near]])

    def effects(self, view: View, axis: Axis) -> list[dict[str, Any]]:
        """The effect that the decision rests on, under one view."""
        found = []
        for draws in self._effects(view):
            found.append(
                {
                    "range": Range.of_draws("", draws),
                    "rises": np.mean(draws > 0),
                    "path": axis.histogram(draws),
                }
            )
        return found

    def control_mean(self) -> float | None:
        """The mean outcome without the programme, where the fit has one and may show it."""
        if not has_large_arms(self.fit.spec):
            return None
        try:
            return self.names.scale * float(self.fit.draws_of("effect", "control_mean").median())
        except NotApplicableError:
            return None

    def beliefs(self) -> dict[str, Figure]:
        """By what the priors are about: each one before the evidence, if it has a
        density to draw, and after it.
        """
        figures = {}
        for about in dict.fromkeys(view.about for view in self.views if not view.is_default):
            views = [view for view in self.views if view.is_default or view.about == about]
            charts = [Chart(title, []) for title in self._titles]
            for view in views:
                label = view.name if view.is_default else f"{view.name}: after"
                beliefs = view.beliefs[self.outcome]
                after = self._shown(view.fits[self.outcome].draws_of(about))
                for chart, belief, draws in zip(charts, beliefs, after, strict=True):
                    if belief is not None:
                        lower, middle, upper = self.names.scale * belief.ppf(INTERVAL_LEVELS)
                        chart.rows.append(
                            Range(f"{view.name}: before", lower, middle, upper, style="before")
                        )
                    chart.rows.append(Range.of_draws(label, draws))
            figures[about] = Figure(charts)
        return figures

    def takeup(self) -> tuple[list[Range], Figure] | None:
        """The share of compliers in percent, with the effects of the offer and of taking part."""
        try:
            self.fit.draws_of("compliers")  # refuses a factorial, whose compliers are not by arm
            shares = 100 * by_arm(takeup(self.fit))
        except NotApplicableError:
            return None
        draws = [("Being offered it", effect(self.fit)), ("Taking part", complier_effect(self.fit))]
        return [Range.of_draws("", share) for share in shares], Figure(self._charts(draws))

    def took_part(self) -> list[float]:
        """The share of each arm that was seen to take part, the control first.

        Empty if that may not be shown.
        """
        trial = trial_of(self.fit.spec)
        if trial is None or trial.takeup is None or not has_large_arms(self.fit.spec):
            return []
        return arm_means(trial.takeup, trial).tolist()

    def waves(self) -> Figure | None:
        """The effect at each wave that counts, if there are several."""
        try:
            wave = analysed_waves(self.fit).wave
        except NotApplicableError:
            return None
        if len(wave) == 1:
            return None
        effects = wave_effects(self.fit).sel(wave=wave.labels)
        shown = shown_subgroups(self.fit.spec, wave)
        draws = [
            (self.names.of_level(wave.name, wave.labels[at]), effects.isel(wave=at))
            for at in np.flatnonzero(shown)
        ]
        return Figure(self._charts(draws), hidden=int((~shown).sum()))

    def exposures(self) -> Figure | None:
        """A rollout's effect after each number of periods."""
        try:
            effects = exposure_effects(self.fit)
        except NotApplicableError:
            return None
        shown = shown_exposures(self.fit.spec)
        draws = [
            (f"In its period {one['exposure'].item()}", one)
            for one in effects.transpose("exposure", ...)[shown]
        ]
        return Figure(self._charts(draws), hidden=int((~shown).sum()))

    def sites(self) -> Figure | None:
        """The effect in each site, then on average and in a new one."""
        try:
            effects = site_effects(self.fit)
        except NotApplicableError:
            return None
        site = self.fit.site_term.group
        shown = large_groups(self.fit.spec, site) & (len(site) <= MOST_ROWS)
        draws = [
            (self.names.of(site.labels[at]), effects.isel(site=at)) for at in np.flatnonzero(shown)
        ]
        charts = self._charts(draws)
        overall = self._charts(
            [("On average", effect(self.fit)), ("Somewhere new", new_site(self.fit))], style="key"
        )
        for chart, last in zip(charts, overall, strict=True):
            chart.rows.sort(key=lambda row: -row.middle)
            chart.rows.extend(last.rows)
        return Figure(charts, hidden=int((~shown).sum()))

    def subgroups(self) -> list[Figure]:
        """For each column that the formula lets the effect differ by: each subgroup's
        effect, then differences.
        """
        spec = self.fit.spec
        not_subgroups = [None if spec.site_term is None else spec.site_term.group]
        if isinstance(spec, TrialSpecification):
            waves = spec.trial.waves
            not_subgroups += (
                [spec.trial.cluster]
                if waves is None
                else [spec.trial.cluster, waves.wave, waves.unit]
            )
        skipped = {group.name for group in not_subgroups if group is not None}
        return [
            self._subgroups_of(group)
            for name, group in moderating_categories(spec).items()
            if name not in skipped
        ]

    def _subgroups_of(self, group: Grouping) -> Figure:
        title = f"By “{self.names.of(group.name)}”"
        if len(group) > MOST_ROWS:
            return Figure([], title, hidden=len(group))
        fit = self.fit
        effects = fit.label(
            subgroup_means(fit, group)[..., 1:],
            (*SAMPLE, "subgroup"),
            subgroup=np.arange(len(group)),
        )
        shown = np.flatnonzero(shown_subgroups(fit.spec, group))
        draws = [
            (self.names.of_level(group.name, group.labels[at]), effects.isel(subgroup=at))
            for at in shown
        ]
        charts = self._charts(draws)
        differences = [
            (f"“{label}” minus “{draws[0][0]}”", later - draws[0][1]) for label, later in draws[1:]
        ]
        for chart, last in zip(charts, self._charts(differences, style="key"), strict=True):
            chart.rows.extend(last.rows)
        return Figure(charts, title, hidden=len(group) - len(shown))

    @property
    def _titles(self) -> list[str]:
        return self.names.arms if len(self.names.arms) > 1 else [""]

    def _effects(self, view: View) -> np.ndarray:
        return self._shown(view.gains[self.outcome].effect)

    def _shown(self, draws: xr.DataArray) -> np.ndarray:
        return self.names.scale * by_arm(draws)

    def _charts(self, draws: list[tuple[str, xr.DataArray]], style: str = "") -> list[Chart]:
        charts = []
        for arm, title in enumerate(self._titles):
            rows = [
                Range.of_draws(label, self._shown(values)[arm], style) for label, values in draws
            ]
            charts.append(Chart(title, [row for row in rows if np.isfinite(row.middle)]))
        return charts
