"""The quantiles of every arm of a trial: in the trial or its population of sites, in
each site, and in a new one.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.core.limits import check_cells
from bayesrct.core.streams import generator
from bayesrct.design_based.analysis.estimation import Analysis, smallest_arm
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.quantiles.arms import (
    FEWEST_UNITS,
    Comparison,
    Support,
    compare_quantiles,
)
from bayesrct.design_based.quantiles.pooled import Arms, PooledQuantiles
from bayesrct.design_based.regression.assignment import by_stratum_and_arm
from bayesrct.design_based.subgroups.local_effects import without_moderators


class TrialQuantiles:
    """`count` draws at rising `levels`. Each answer has the control's, then the treated arms',
    along a last axis.

    The control has quantiles for each treated arm, since strata that lack an arm are left out of
    its comparison.
    """

    def __init__(self, sample: Sample, levels: np.ndarray, *, count: int, seed: int) -> None:
        self.levels = levels
        self.count = count
        self.seed = seed
        self.sample = _with_periods_balanced(sample)
        self._check_size()
        self.analysis = Analysis(without_moderators(self.sample))
        self.by_arm = self._compare()

    def average(self) -> Arms:
        """In the trial, or averaged over the population of sites, as (draw, level, treated arm)."""
        if self.sample.site is None:
            return _stack([sites[0].quantiles() for sites in self.by_arm])
        return _stack([pooled.average() for pooled in self._pooled])

    def new_site(self) -> Arms:
        """In a site drawn afresh, as (draw, level, treated arm)."""
        rng = self._rng("new site")
        return _stack([pooled.new_site(rng) for pooled in self._pooled])

    def each_site(self) -> tuple[Arms, np.ndarray]:
        """As (draw, level, site, treated arm), with the pooling factors.

        A site with no comparison is as a new one.
        """
        rng = self._rng("sites")
        sites = range(len(self.analysis.rows))
        factors = np.ones((len(self.levels), len(sites), len(self.by_arm)))
        by_arm = []
        for arm, (compared, pooled) in enumerate(zip(self.by_arm, self._pooled, strict=True)):
            comparisons, own_factors = pooled.each_site(rng)
            factors[:, list(compared), arm] = own_factors.T
            shrunk = dict(zip(compared, comparisons, strict=True))
            by_site = [
                shrunk[site].quantiles() if site in shrunk else pooled.new_site(rng)
                for site in sites
            ]
            by_arm.append(_stack(by_site))
        return _stack(by_arm), factors

    def site_sd(self) -> np.ndarray:
        """The SD of the effect between sites, as (draw, level, treated arm)."""
        return np.stack([pooled.sd for pooled in self._pooled], axis=-1)

    @cached_property
    def _pooled(self) -> list[PooledQuantiles]:
        rng = self._rng("population")
        return [
            PooledQuantiles.of(list(compared.values()), self.levels, rng)
            for compared in self.by_arm
        ]

    def _compare(self) -> list[dict[int, Comparison]]:
        """For each treated arm, its comparison with the control in each site that has one."""
        y = self.sample.y
        support = Support.of(y)
        rng = self._rng("ranks")
        by_arm: list[dict[int, Comparison]] = [{} for _ in self.sample.arms.labels[1:]]
        for site, (rows, regression) in enumerate(
            zip(self.analysis.rows, self.analysis.regressions, strict=True)
        ):
            found = compare_quantiles(
                y[rows], regression, self.levels, support=support, count=self.count, rng=rng
            )
            for arm, comparison in found.items():
                by_arm[arm - 1][site] = comparison
        lacking = [
            label
            for label, sites in zip(self.sample.arms.labels[1:], by_arm, strict=True)
            if not sites
        ]
        if lacking:
            raise NotApplicableError(
                f"Quantiles need {FEWEST_UNITS} randomised units or more in each arm of the "
                f"trial, or of a site, and the arm {listing(lacking)} or its control has fewer. "
                "Use effect(). If the sites are blocks of one trial, declare them with strata=."
            )
        return by_arm

    def _check_size(self) -> None:
        sample = self.sample
        sites = 1 if sample.site is None else len(sample.site)
        columns = len(self.levels) * len(sample.arms)
        cells = columns * max(len(sample.y), 4 * self.count * sites, 4 * columns)
        check_cells(cells, "The work on these quantiles", "Ask for fewer of them at a time.")

        units = smallest_arm(sample, sample.size)
        beyond = (units * np.minimum(self.levels, 1 - self.levels)).round(6)
        if (beyond < 1).any():
            where = "" if sample.site is None else " of a typical site"
            raise InputError(
                f"The smallest arm{where} has {units:,.0f} units, so none is expected beyond the "
                f"quantile {listing(self.levels[beyond < 1])}, and only an assumed shape could "
                f"say where that lies. Ask for quantiles between 1/{units:.0f} and 1 - "
                f"1/{units:.0f}."
            )

    def _rng(self, use: str) -> np.random.Generator:
        return generator(self.seed, f"quantiles: {use}")


def _with_periods_balanced(sample: Sample) -> Sample:
    """Weight a crossover's rows so that every arm has the same mix of periods.

    Where one order is commoner, a trend would otherwise pass for an effect. A dummy for the period
    takes it out of a mean, but not out of a quantile. A rollout has such weights already.
    """
    sequences = sample.trial.analysed.sequences
    if sequences is None or sequences.is_rollout:
        return sample
    arms = sample.arms.codes
    period = sequences.period
    weights = sample.blocks.weights()
    mass = by_stratum_and_arm(period, arms, weights, len(sample.arms))
    has_every_arm = (mass > 0).all(axis=1)[period]
    if not has_every_arm.any():
        raise NotApplicableError(
            "A crossover's quantiles are compared inside the periods that hold every arm, and "
            "this one has none. Use effect()."
        )
    if not has_every_arm.all():
        return _with_periods_balanced(sample.take(has_every_arm))
    balancing = np.ones(len(sample.trial.kept))
    balancing[sample.trial.kept] = (
        mass.mean(axis=1)[sequences.period] / mass[sequences.period, arms]
    )
    return replace(sample, trial=replace(sample.trial, follow_up=balancing))


def _stack(parts: list[Arms]) -> Arms:
    control, treated = zip(*parts, strict=True)
    return np.stack(control, axis=-1), np.stack(treated, axis=-1)
