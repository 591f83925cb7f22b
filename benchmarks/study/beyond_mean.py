"""Composed trials for quantile effects, crossed subgroups and the effect along a covariate.

Their outcomes have spikes, ties and heavy tails, and their effects are neither additive nor linear.
The formula says nothing of how the effect differs by `region` or `age`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from bayesrct.estimands.bands import intervals_and_band
from benchmarks.study.composed import (
    OUTCOMES,
    POPULATION,
    Composed,
    draw_lost,
    draw_units,
    site_scale,
)
from benchmarks.study.judging import _records

QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
# The values of a standard normal from which `age` is made, at which its curve is judged.
AGES = np.array([-1.2, -0.6, 0.0, 0.6, 1.2])
SHAPES = OUTCOMES | {"profit": lambda mean, noise: _profit(mean / 2 + noise)}
# What each combination of `group` and three regions adds to the latent effect.
PATTERNS = {
    "alike": [[0, 0, 0], [0, 0, 0]],
    "additive": [[-0.3, 0, 0.3], [0, 0.3, 0.6]],
    "one unlike the rest": [[0, 0, 0], [0, 0, 1.0]],
    "crossed": [[0.5, 0, -0.5], [-0.5, 0, 0.5]],
}
BENDS = {
    "level": lambda z: 0 * z,
    "line": lambda z: 0.3 * z,
    "hump": lambda z: 0.8 * np.exp(-(z**2) / 2),
    "threshold": lambda z: 0.8 * special.expit(2 * z),
}
FEATURES = {
    "outcome": [
        "normal",
        "skewed",
        "heavy-tailed",
        "zero-heavy",
        "bounded",
        "counts",
        "profit",
        "profit",
        "binary",
    ],
    "pattern": list(PATTERNS),
    "bend": list(BENDS),
    "age": ["normal", "normal", "skewed", "of clusters"],
    "weights": [False, False, True],
}


@dataclass(frozen=True)
class BeyondTrial:
    """A call of `rct.fit`, with true values by name: the trial's or population's, each
    site's and a new site's.
    """

    formula: str
    data: pd.DataFrame
    options: dict
    ages: np.ndarray
    truth: dict
    by_site: list
    new_site: dict | None


@dataclass(frozen=True)
class BeyondMean(Composed):
    @classmethod
    def draw(cls, seed, number):
        rng = np.random.default_rng([seed, number, 2])
        traits = Composed.draw(seed, number).traits
        traits |= {name: values[rng.integers(len(values))] for name, values in FEATURES.items()}
        # With fewer, an arm would have no unit beyond its last decile, and none in some of the six
        # subgroups.
        traits["units"] = max(traits["units"], 200)
        return cls(f"beyond the mean {seed}/{number}", traits)

    @property
    def skewed(self):
        return super().skewed or self.traits["outcome"] == "profit"

    @property
    def estimands(self):
        return (
            (crossed, curve) if self.traits["outcome"] == "binary" else (quantiles, crossed, curve)
        )

    def trial(self, rng):
        traits = self.traits
        sites = [_site(traits, rng) for _ in range(traits["sites"])]
        data = pd.concat(
            [pd.DataFrame(columns).assign(site=at) for at, (columns, _) in enumerate(sites)]
        )
        formula, options = self.call()
        if traits["weights"]:
            options["weights"] = "weight"
        by_site = [truth for _, truth in sites]
        return BeyondTrial(
            formula=f"{formula} + group + C(region) + age",
            data=data,
            options=options,
            ages=_recorded(traits, AGES),
            truth=self._population if len(sites) > 1 else by_site[0],
            by_site=by_site,
            new_site=_site(traits, rng)[1] if len(sites) > 1 else None,
        )

    @cached_property
    def _population(self):
        rng = np.random.default_rng(0)
        truths = [_site(self.traits, rng)[1] for _ in range(POPULATION)]
        return {name: np.nanmean([truth[name] for truth in truths], axis=0) for name in truths[0]}


def _profit(latent):
    """A spike at zero, with long tails of losses and of gains."""
    return np.sign(latent) * np.expm1(1.2 * np.maximum(np.abs(latent) - 0.5, 0))


def _recorded(traits, z):
    return np.exp(z / 2) if traits["age"] == "skewed" else z


def _site(traits, rng):
    """One site's columns, and its true effects over the units that it followed up, with
    treated arms last.
    """
    units = draw_units(traits, rng)
    rows = len(units.arm)
    region = rng.integers(3, size=rows)
    z = rng.normal(size=rows)
    if traits["age"] == "of clusters":
        z = z[units.cluster]
    noise = rng.normal(size=rows)
    scale = site_scale(traits, rng)
    of_cell = np.array(PATTERNS[traits["pattern"]])[units.group, region]
    doses = np.sqrt(np.arange(traits["arms"]))

    def potential(z):
        level = units.level + 0.2 * region + 0.2 * z
        effect = units.effect + of_cell + BENDS[traits["bend"]](z)
        return scale * SHAPES[traits["outcome"]](
            level[:, None] + effect[:, None] * doses, noise[:, None]
        )

    outcomes = potential(z)
    weight = (
        np.exp(0.7 * units.effect + rng.normal(0, 0.4, rows))
        if traits["weights"]
        else np.ones(rows)
    )
    followed = ~draw_lost(traits, units, rng)
    counted = weight * followed

    def mean_effect(outcomes, weights):
        with np.errstate(invalid="ignore"):
            return weights @ (outcomes[:, 1:] - outcomes[:, :1]) / weights.sum()

    by_arm = np.quantile(outcomes, QUANTILES, axis=0, weights=counted, method="inverted_cdf")
    truth = {
        "quantiles": by_arm[:, 1:] - by_arm[:, :1],
        "cells": np.array(
            [mean_effect(outcomes, counted * (3 * units.group + region == at)) for at in range(6)]
        ),
        # Age is independent of all else, so those of one age stand for all the units, had they been
        # of that age.
        "curve": np.array([mean_effect(potential(one), counted) for one in AGES]),
    }
    y = np.where(followed, outcomes[np.arange(rows), units.arm], np.nan)
    return {
        "y": y,
        **units.columns(),
        "region": region,
        "age": _recorded(traits, z),
        "weight": weight,
    }, truth


def _judged(names, truth, draws):
    """Records with no design-based interval beside them.

    Inside a spike the SD is zero, and so is any bias.
    """
    truth = np.asarray(truth)
    unknown = np.full(truth.shape, np.nan)
    records = _records(np.repeat(names, truth.size // len(names)), truth, draws, unknown, unknown)
    return records.assign(sd=records["sd"].clip(lower=1e-12))


def _by_median(names, truth, draws):
    """The same for quantiles, whose estimate is the posterior median: their draws are
    skewed, or partly zero.
    """
    medians = draws.median(["chain", "draw"]).to_numpy()
    return _judged(names, truth, draws).assign(error=medians.ravel() - truth.ravel())


def _band(name, truth, draws, along):
    found = intervals_and_band(draws, along, 0.95).transpose(along, ...)
    lower = found["band_lower"].to_numpy().reshape(truth.shape)
    upper = found["band_upper"].to_numpy().reshape(truth.shape)
    covers = ((lower <= truth) & (truth <= upper)).all(axis=0)
    return pd.DataFrame({"estimand": name, "covers": covers, "error": 0.0, "sd": 1.0})


def quantiles(trial, fit, spec):
    draws = fit.rct.quantile_effects(QUANTILES)
    yield _by_median(
        [f"quantile {at + 1}" for at in range(len(QUANTILES))], trial.truth["quantiles"], draws
    )
    yield _band("band of quantiles", trial.truth["quantiles"], draws, "quantile")
    if trial.new_site is not None:
        by_site = np.stack([site["quantiles"] for site in trial.by_site], axis=1)
        names = [f"quantile of a site {at + 1}" for at in range(len(QUANTILES))]
        yield _by_median(names, by_site, fit.rct.quantile_effects(QUANTILES, of="sites"))
        draws = fit.rct.quantile_effects(QUANTILES, of="new_site")
        yield _judged(["quantile of a new site"], trial.new_site["quantiles"], draws)


def crossed(trial, fit, spec):
    found = fit.rct.subgroups(["group", "region"])
    if found.sizes["subgroup"] < 6:
        return
    truth = trial.truth["cells"]
    # Shrinking pulls an unusual subgroup, so each one and a difference are held to coverage alone,
    # and all of them together to the bar on bias.
    names = np.repeat([f"crossed subgroup {at + 1}" for at in range(6)], truth.shape[1])
    each = _records(names, truth, found["effect"], found["ols_lower"], found["ols_upper"])
    yield each.assign(error=0.0)
    yield each.assign(estimand="crossed subgroups")
    draws = found["effect"].to_numpy()
    yield _judged(
        ["crossed difference"], truth[5] - truth[0], draws[:, :, 5] - draws[:, :, 0]
    ).assign(error=0.0)
    if trial.new_site is not None:
        by_site = np.stack([site["cells"] for site in trial.by_site], axis=1)
        yield _judged(["crossed subgroup of a site"], by_site, found["site_effect"])


def curve(trial, fit, spec):
    age = trial.data["age"][trial.data["y"].notna()]
    if not age.min() < trial.ages[0] < trial.ages[-1] < age.max():
        return
    draws = fit.rct.effect_curve("age", at=trial.ages)
    yield _judged([f"curve {at + 1}" for at in range(len(AGES))], trial.truth["curve"], draws)
    yield _band("band of the curve", trial.truth["curve"], draws, "age")
