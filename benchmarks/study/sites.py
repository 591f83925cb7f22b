"""Simulated trials in several sites, of the kinds that defeat a weighting by precision
or a weighting by size.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.study.judging import LEAST_COVERAGE, Trial

FORMULA = "y ~ treat + (1 + treat | site)"
# The sizes and outcome SDs of the microcredit trials.
PROFITS = {
    "n": [16560, 961, 1195, 6863, 5498, 1113, 3113],
    "sd": [378, 3, 343, 490, 423, 1040, 221],
}
DURABLES = {"n": [961, 1195, 6863, 5498], "sd": [7, 2974, 93, 84]}


@dataclass(frozen=True)
class Sites:
    """One design. Where effects are `in_proportion` to log-normal SDs, a few unseen
    sites hold much of the mean.
    """

    name: str
    trial: Callable[[np.random.Generator], Trial]
    skewed: bool = False
    in_proportion: bool = False

    @property
    def least_coverage(self):
        return 0.85 if self.in_proportion else LEAST_COVERAGE

    def __str__(self):
        return "sites"


def _cells(rng, n, sd, effects, population):
    """Normal outcomes, as the mean and SD of each arm of each site."""
    half = np.repeat(np.round(np.asarray(n) / 2), 2)
    sd = np.repeat(sd, 2)
    treat = np.tile([0, 1], len(effects))
    effect = np.repeat(effects, 2)
    data = pd.DataFrame({"site": np.arange(len(effects)).repeat(2), "treat": treat, "n": half})
    data["y"] = rng.normal(sd / 2 + treat * effect, sd / np.sqrt(half))
    data["sd"] = sd * np.sqrt(rng.chisquare(half - 1) / (half - 1))
    return Trial(
        FORMULA, data, {"n": "n", "sd": "sd"}, effect[:, None], population=np.array([[population]])
    )


def normal_sites(mean, between, sizes):
    """Meager's model: the effects owe nothing to the sites' SDs."""

    def trial(rng):
        drawn = sizes(rng)
        return _cells(
            rng, **drawn, effects=rng.normal(mean, between, len(drawn["n"])), population=mean
        )

    return trial


def proportional_sites(count):
    def trial(rng):
        sizes = _log_normal_sizes(count, rng)
        effects = sizes["sd"] * rng.normal(0.1, 0.03, count)
        return _cells(rng, **sizes, effects=effects, population=0.1 * 200 * np.exp(0.5))

    return trial


def _log_normal_sizes(count, rng, spread=1.0):
    return {
        "n": rng.lognormal(np.log(2500), 0.7, count),
        "sd": rng.lognormal(np.log(200), spread, count),
    }


def log_normal_outcomes(count, spread):
    """Sites of 60 people, whose outcomes the treatment raises by a third.

    Their scales differ by `spread`.
    """

    def trial(rng):
        site = np.arange(count).repeat(60)
        treat = np.tile([0, 1], 30 * count)
        control = rng.lognormal(0, 1, len(site)) * rng.lognormal(0, spread, count)[site]
        data = pd.DataFrame({"site": site, "treat": treat, "y": control * (1 + treat / 3)})
        population = np.exp(0.5 + spread**2 / 2) / 3
        return Trial(FORMULA, data, {}, control[:, None] / 3, population=np.array([[population]]))

    return trial


def standardised_outcomes(rng):
    """An index, with a control mean of zero and an SD of one in each of 20 sites."""
    site = np.arange(20).repeat(200)
    treat = np.tile([0, 1], 2000)
    effect = rng.normal(0.2, 0.15, 20)[site]
    y = pd.Series(rng.normal(size=len(site)) + treat * effect)
    controls = y.where(treat == 0).groupby(site)
    sd = controls.transform("std").to_numpy()
    data = pd.DataFrame({"site": site, "treat": treat, "y": (y - controls.transform("mean")) / sd})
    return Trial(FORMULA, data, {}, (effect / sd)[:, None], population=np.array([[0.2]]))


def sites_lacking_arms(rng):
    """Each of 18 sites has two of three arms, so a third of them have no control.

    Their levels differ widely.
    """
    site = np.arange(18).repeat(200)
    pairs = np.array([[0, 1], [0, 2], [1, 2]])[site % 3]
    treat = pairs[np.arange(len(site)), np.arange(len(site)) % 2]
    effects = (rng.normal([0.3, 0.6], 0.12, (18, 2)) + rng.normal(0, 0.12, (18, 1)))[site]
    received = np.pad(effects, ((0, 0), (1, 0)))[np.arange(len(site)), treat]
    y = rng.normal(0, 1, 18)[site] + received + rng.normal(size=len(site))
    data = pd.DataFrame({"site": site, "treat": treat, "y": y})
    return Trial(FORMULA, data, {"control": 0}, effects, population=np.array([[0.3, 0.6]]))


SITES = [
    Sites("7 like the microcredit profits", normal_sites(7, 9, lambda rng: PROFITS)),
    Sites("4 like the microcredit durables", normal_sites(2, 3, lambda rng: DURABLES)),
    Sites(
        "5 precise and 1 noisy",
        normal_sites(0.5, 0.05, lambda rng: {"n": [1100] * 6, "sd": [1] * 5 + [50]}),
    ),
    Sites(
        "10 whose SDs differ a thousandfold",
        normal_sites(1, 0.5, lambda rng: {"n": [1000] * 10, "sd": np.geomspace(1, 1000, 10)}),
    ),
    Sites("20 alike", normal_sites(0.2, 0.1, lambda rng: {"n": [200] * 20, "sd": [1] * 20})),
    Sites(
        "30 with effects unrelated to their SDs",
        normal_sites(7, 9, lambda rng: _log_normal_sizes(30, rng)),
    ),
    Sites("7 with effects in proportion", proportional_sites(7), in_proportion=True),
    Sites("30 with effects in proportion", proportional_sites(30), in_proportion=True),
    Sites("100 alike, of log-normal outcomes", log_normal_outcomes(100, spread=0), skewed=True),
    Sites(
        "60 of log-normal outcomes, in proportion",
        log_normal_outcomes(60, 0.7),
        skewed=True,
        in_proportion=True,
    ),
    Sites("20 with a standardised index", standardised_outcomes),
    Sites("18 that each lack an arm", sites_lacking_arms),
]
