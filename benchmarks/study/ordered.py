"""Composed trials with ordinal and survival outcomes, whose odds and hazards need not be
proportional.

    python -m benchmarks.study.ordered effects [--seed 1] [--designs 15] [--trials 200]
    python -m benchmarks.study.ordered ratios

`effects` judges the effect on the mean score or on mean survival time, with the categories' effects
and the curves. `ratios` judges the odds ratio and the hazard ratio, on the same designs with no
effect, where each is truly one.
"""

import argparse
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

import bayesrct as rct
from bayesrct.core.process import ignore_warnings
from bayesrct.posterior.distributions import distribution_draws, survival_draws
from benchmarks.study.__main__ import overview, run
from benchmarks.study.composed import POPULATION, Composed, draw_lost, draw_units
from benchmarks.study.judging import ESTIMANDS, Trial, _records, judge

CUTPOINTS = {
    "3 levels": [-0.5, 1.0],
    "6 levels": [-2.0, -1.0, 0.0, 1.0, 2.0],
    "11 levels, with a ceiling": np.linspace(-3.5, 1.0, 10),
}
# Each gives the hazard of censoring.
CENSORING = {
    "light": lambda units, site: 0.1,
    "heavy": lambda units, site: 0.7,
    "by arm": lambda units, site: np.where(units.arm > 0, 0.7, 0.1),
    "by stratum and site": lambda units, site: np.where(units.stratum % 2, 0.7, 0.15) * site,
    "by covariate and arm": lambda units, site: (
        0.3 * np.exp(np.where(units.arm > 0, 0.6, -0.3) * np.nan_to_num(units.x).clip(-2, 2))
    ),
}
FEATURES = {
    "ordinal": {"levels": list(CUTPOINTS), "shape": ["proportional", "spread by treatment"]},
    "survival": {
        "censoring": list(CENSORING),
        "times": ["exact", "tied"],
        "shape": ["proportional", "spread by treatment"],
    },
}
# Under "spread by treatment", hazards cross, and odds rise at one end of the scale and fall at the
# other.
SPREAD = 1.8
HORIZON = 1.2
# Tied times go in steps of 0.2, and before the first, survival is certain.
TIMES = {"exact": np.array([0.15, 0.55, 1.15]), "tied": np.array([0.25, 0.55, 1.15])}


@dataclass(frozen=True)
class OrderedTrial(Trial):
    """`shares` has the true share at each level, or past each of `times`, as (arm, point)."""

    shares: np.ndarray | None = None
    times: np.ndarray | None = None

    @property
    def analysed(self):
        return self.data[self.data["y"].notna()]


@dataclass(frozen=True)
class Ordered(Composed):
    @classmethod
    def draw(cls, seed, number):
        """The families take turns, and so do the kinds of levels and of censoring."""
        rng = np.random.default_rng([seed, number, 2])
        traits = Composed.draw(seed, number).traits
        family = list(FEATURES)[number % 2]
        traits |= {
            name: values[rng.integers(len(values))] for name, values in FEATURES[family].items()
        }
        name, values = next(iter(FEATURES[family].items()))
        traits |= {
            name: values[number // 2 % len(values)],
            "outcome": "latent",
            "sites": min(traits["sites"], 8),
        }
        if traits.get("censoring") == "by covariate and arm" and traits["covariate"] == "none":
            # Censoring that goes with the outcome, and with nothing that was recorded, can't be
            # corrected.
            traits["covariate"] = "linear"
        return cls(f"ordered {seed}/{number}", traits, family)

    def without_effect(self):
        """The same design, in which no unit's outcome depends on its arm."""
        unaffected = {"effect": "none", "shape": "proportional", "size goes with": "outcome"}
        return Ordered(self.name, self.traits | unaffected, self.family)

    @property
    def estimands(self):
        return (*ESTIMANDS, categories if self.family == "ordinal" else curves)

    def trial(self, rng):
        sites = [self._site(rng) for _ in range(self.traits["sites"])]
        data = pd.concat(
            [pd.DataFrame(site.columns).assign(site=at) for at, site in enumerate(sites)]
        )
        formula, options = self.call()
        if self.family == "survival":
            formula = formula.replace("y ~", "Surv(y, event) ~")
            options["horizon"] = HORIZON
        population, shares = self._population if len(sites) > 1 else (None, sites[0].shares)
        return OrderedTrial(
            formula=formula,
            data=data,
            options=options,
            effects=np.vstack([site.effects for site in sites]),
            moderator=None if self.traits["moderator"] == "none" else "group",
            population=population,
            shares=shares,
            times=TIMES.get(self.traits.get("times")),
        )

    @cached_property
    def _population(self):
        rng = np.random.default_rng(0)
        means = []
        shares = []
        for _ in range(POPULATION):
            site = self._site(rng)
            subsets = np.array([site.group >= 0, site.group == 0, site.group == 1])
            with np.errstate(invalid="ignore"):
                means.append(subsets @ site.effects / subsets.sum(axis=1, keepdims=True))
            shares.append(site.shares)
        return np.nanmean(means, axis=0), np.mean(shares, axis=0)

    def _site(self, rng):
        traits = self.traits
        units = draw_units(traits, rng)
        rows = np.arange(len(units.arm))
        arms = np.arange(traits["arms"])
        mean = units.level[:, None] + units.effect[:, None] * np.sqrt(arms)
        spread = np.where((arms > 0) & (traits["shape"] != "proportional"), SPREAD, 1.0)
        uniform = rng.random((len(rows), 1))
        if self.family == "ordinal":
            cutpoints = CUTPOINTS[traits["levels"]]
            outcomes = np.searchsorted(cutpoints, mean + spread * special.logit(uniform)) * 1.0
            at_points = outcomes[..., None] == np.arange(len(cutpoints) + 1)
            observed = {"y": outcomes[rows, units.arm]}
        else:
            times = 2 * np.exp(0.7 * mean) * (-np.log(uniform)) ** spread
            hazard = CENSORING[traits["censoring"]](
                units, rng.lognormal(0, 0.5) if traits["sites"] > 1 else 1.0
            )
            ends = np.minimum(rng.exponential(size=len(rows)) / hazard, 3.0)
            if traits["times"] == "tied":
                times = np.ceil(5 * times) / 5
                ends = np.ceil(5 * ends) / 5
            outcomes = np.minimum(times, HORIZON)
            at_points = times[..., None] > TIMES[traits["times"]]
            own = times[rows, units.arm]
            observed = {"y": np.minimum(own, ends), "event": own <= ends}
        seen = ~draw_lost(traits, units, rng)
        observed["y"] = np.where(seen, observed["y"], np.nan)
        effects = outcomes[seen, 1:] - outcomes[seen, :1]
        return _Site(
            units.columns() | observed, effects, units.group[seen], at_points[seen].mean(axis=0)
        )


@dataclass(frozen=True)
class _Site:
    """Its columns; and over the rows analysed, their true effects, their subgroups, and
    each arm's true shares.
    """

    columns: dict
    effects: np.ndarray
    group: np.ndarray
    shares: np.ndarray


def _draws(function, points, fit, spec):
    control_mean = fit["posterior"]["control_mean"].to_numpy().reshape(-1, 1)
    reported = np.hstack([control_mean, fit.rct.effect().to_numpy().reshape(len(control_mean), -1)])
    return function(spec, points, reported, np.random.default_rng(len(spec.y)))


def _by_name(names, truth, draws):
    """`truth` is (arm, point), with a name for each point."""
    unknown = np.full(truth.shape, np.nan)
    return _records(np.tile(names, len(truth)), truth, draws, unknown, unknown)


def categories(trial, fit, spec):
    """The lowest, the middle and the highest level."""
    levels = np.arange(trial.shares.shape[1])
    shown = [0, len(levels) // 2, len(levels) - 1]
    draws = _draws(distribution_draws, levels, fit, spec)[:, 1:]
    truth = trial.shares[1:] - trial.shares[0]
    yield _by_name(["category 1", "category 2", "category 3"], truth[:, shown], draws[..., shown])


def curves(trial, fit, spec):
    draws = _draws(survival_draws, trial.times, fit, spec)
    yield _by_name(["curve 1", "curve 2", "curve 3"], trial.shares, draws)
    names = ["curves' difference 1", "curves' difference 2", "curves' difference 3"]
    yield _by_name(names, trial.shares[1:] - trial.shares[0], draws[:, 1:] - draws[:, :1])


def run_ratios(design, trials, further):
    """As `run`, for the log of the ratio, which needs the family's model."""
    design = design.without_effect()

    def replicate(replications):
        for replication in replications:
            rng = np.random.default_rng([zlib.crc32(design.name.encode()), replication])
            trial = design.trial(rng)
            try:
                with ignore_warnings(rct.ConvergenceWarning):
                    fit = rct.fit(
                        trial.formula,
                        trial.data,
                        seed=replication,
                        draws=300,
                        chains=1,
                        **trial.options,
                    )
            except rct.InputError:
                continue
            ratio = fit.rct.odds_ratio() if design.family == "ordinal" else fit.rct.hazard_ratio()
            truth = np.zeros((design.traits["arms"] - 1, 1))
            yield _by_name([ratio.name], truth, np.log(ratio)).assign(replication=replication)

    records = pd.concat(replicate(range(trials)))
    if further and not judge(records, skewed=False)["passes"].all():
        records = pd.concat([records, *replicate(range(trials, trials + further))])
    table = judge(records, skewed=False)
    print(f"{design.name}: {design}\n{table.round(3).to_string()}\n", flush=True)
    return table


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study.ordered", description=__doc__)
    parser.add_argument("kind", choices=["effects", "ratios"])
    parser.add_argument("--seed", type=int, default=1, help="composes the designs")
    parser.add_argument("--designs", type=int, default=15)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the designs to run")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--further", type=int, default=400)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()

    designs = [
        Ordered.draw(arguments.seed, number)
        for number in arguments.only or range(arguments.designs)
    ]
    judged = delayed(run if arguments.kind == "effects" else run_ratios)
    tables = Parallel(arguments.jobs)(
        judged(design, arguments.trials, arguments.further) for design in designs
    )
    table = pd.concat(
        dict(zip((design.name for design in designs), tables, strict=True)), names=["design"]
    )
    print(overview(table).round(3).to_string())
    print(table[~table["passes"]].round(3).to_string())


if __name__ == "__main__":
    main()
