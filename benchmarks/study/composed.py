"""Simulated trials, composed at random from the ways in which real ones differ.

To add a dimension, give it a line in `DIMENSIONS` and a step in `draw_units` or `_site`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.study.judging import Trial

# Each is the control's and each treated arm's count in the two kinds of stratum.
STRATA = {
    "pairs": ((1, 1), (1, 1)),
    "fours": ((2, 2), (2, 2)),
    "1 or 2 in 4": ((3, 1), (2, 2)),
    "1 in 2 or in 5": ((1, 1), (4, 1)),
    "tens, unequal": ((8, 2), (3, 7)),
}
# Each turns a latent mean and a standard normal into the outcome.
OUTCOMES = {
    "normal": lambda mean, noise: mean + noise,
    "skewed": lambda mean, noise: np.exp(mean / 2 + noise),
    "heavy-tailed": lambda mean, noise: mean + special.stdtrit(3, special.ndtr(noise)) / 1.5,
    "zero-heavy": lambda mean, noise: np.expm1(np.maximum(mean / 2 + noise, 0)),
    "bounded": lambda mean, noise: np.round(10 * special.expit(1 + mean + 1.5 * noise)),
    "rare": lambda mean, noise: (mean / 2 + noise > 1.9) * 1.0,
    "binary": lambda mean, noise: (mean + 0.3 * mean**2 + noise > 0.5) * 1.0,
    "counts": lambda mean, noise: np.floor(np.exp(mean / 2 + noise)),
}
# The outcomes that each family can be fitted to. None of them is drawn from it.
FAMILIES = {
    "bernoulli": ["rare", "binary"],
    "poisson": ["bounded", "counts"],
    "negativebinomial": ["bounded", "counts"],
    "hurdle_lognormal": ["zero-heavy", "bounded", "normal"],
}
# A value that is repeated is drawn more often.
DIMENSIONS = {
    "sites": [1, 1, 1, 1, 1, 1, 1, 3, 8, 25],
    "units": [80, 200, 200, 600, 2000],
    "arms": [2, 2, 3],
    "treated": [0.5, 0.5, 0.2],
    "strata": ["none", "none", "none", "halves, unequal", *STRATA],
    "clusters": [0, 0, 0, 16, 40, 100],
    "cluster sizes": ["equal", "log-normal", "5 or 50"],
    "size goes with": ["nothing", "outcome", "effect"],
    "outcome": ["normal", "skewed", "heavy-tailed", "zero-heavy", "bounded", "rare"],
    "effect": ["none", "constant", "varying", "varying"],
    "covariate": ["none", "linear", "nonlinear", "skewed", "partly missing"],
    "attrition": ["none", "none", "by covariate", "by stratum and arm"],
    "moderator": ["none", "none", "within clusters", "between clusters"],
}
# The population's mean effect is taken from this many sites.
POPULATION = 4000


@dataclass(frozen=True)
class Composed:
    """One design, which draws its own trials.

    `family` is that of the fit, whatever made the outcome.
    """

    name: str
    traits: dict
    family: str = "gaussian"

    @classmethod
    def draw(cls, seed, number, *, with_link=False):
        """The design of this number under this seed.

        Those `with_link` take the other families in turn.
        """
        rng = np.random.default_rng([seed, number])
        traits = {name: values[rng.integers(len(values))] for name, values in DIMENSIONS.items()}
        family = "gaussian"
        if with_link:
            family = list(FAMILIES)[number % len(FAMILIES)]
            traits["outcome"] = str(rng.choice(FAMILIES[family]))
        if traits["sites"] > 1:
            # Sites are smaller than whole trials.
            traits["units"] = min(traits["units"], 200)
            traits["clusters"] = min(traits["clusters"], 16)
        if traits["outcome"] == "rare":
            # With fewer, an arm would often have no events at all.
            traits["units"] = max(traits["units"], 600 if traits["sites"] == 1 else 200)
        return cls(f"{seed}/{number}", traits, family)

    @property
    def skewed(self):
        return self.traits["outcome"] in ("skewed", "zero-heavy", "rare", "counts")

    def __str__(self):
        unused = ["treated"] if self.traits["strata"] != "none" else []
        unused += (
            ["units"]
            if self.traits["clusters"]
            else ["clusters", "cluster sizes", "size goes with"]
        )
        shown = [f"{name}: {value}" for name, value in self.traits.items() if name not in unused]
        return "; ".join([self.family, *shown])

    def call(self, treatment="treat"):
        """The formula and the keywords of the fit."""
        traits = self.traits
        terms = [treatment if traits["moderator"] == "none" else f"{treatment} * group"]
        options = {"family": self.family}
        if traits["covariate"] != "none":
            terms.append("x")
        if traits["sites"] > 1:
            terms.append(f"(1 + {treatment} | site)")
        if traits["strata"] != "none":
            options["strata"] = "stratum"
        if traits["clusters"]:
            options["cluster"] = "cluster"
        if traits["arms"] > 2:
            options["control"] = 0
        return f"y ~ {' + '.join(terms)}", options

    def trial(self, rng):
        """A trial of this design, with the call that fits it."""
        traits = self.traits
        data = pd.concat(
            [pd.DataFrame(_site(traits, rng)).assign(site=site) for site in range(traits["sites"])]
        )
        formula, options = self.call()
        effects = data.filter(like="effect_")[data["y"].notna()]
        return Trial(
            formula=formula,
            data=data,
            options=options,
            effects=effects.to_numpy(),
            moderator=None if traits["moderator"] == "none" else "group",
            population=self._population if traits["sites"] > 1 else None,
        )

    @cached_property
    def _population(self):
        """Each arm's mean effect over all possible sites: overall, then in each subgroup."""
        rng = np.random.default_rng(0)
        means = []
        for _ in range(POPULATION):
            site = _site(self.traits, rng)
            effects = np.column_stack(
                [site[f"effect_{arm}"] for arm in range(1, self.traits["arms"])]
            )
            seen = ~np.isnan(site["y"])
            subsets = np.array([seen, seen & (site["group"] == 0), seen & (site["group"] == 1)])
            with np.errstate(invalid="ignore"):
                means.append(subsets @ effects / subsets.sum(axis=1, keepdims=True))
        return np.nanmean(means, axis=0)


@dataclass(frozen=True)
class Units:
    """One site's units, with the latent `level` and `effect` from which their outcomes are made."""

    arm: np.ndarray
    stratum: np.ndarray
    cluster: np.ndarray
    x: np.ndarray
    signal: np.ndarray
    group: np.ndarray
    level: np.ndarray
    effect: np.ndarray

    def columns(self):
        return {
            "treat": self.arm,
            "stratum": self.stratum,
            "cluster": self.cluster,
            "x": self.x,
            "group": self.group,
        }


def draw_units(traits, rng):
    """Of one site, or of a whole trial."""
    many_sites = traits["sites"] > 1
    wanted = traits["clusters"] or traits["units"]
    if many_sites and not traits["clusters"]:
        wanted = round(wanted * rng.uniform(0.4, 1.6))
    stratum, arm = _assign(traits, wanted)
    sizes = _cluster_sizes(traits, len(arm), rng)
    cluster = np.arange(len(arm)).repeat(sizes)
    rows = len(cluster)

    def by_cluster(sd):
        return rng.normal(0, sd * bool(traits["clusters"]), len(arm))[cluster]

    stratum = stratum[cluster]
    arm = arm[cluster]
    kind = stratum % 2 - 0.5
    log_size = (np.log(sizes) - np.log(sizes).mean())[cluster]
    group = rng.random(rows) < 0.4
    if traits["moderator"] == "between clusters":
        group = (rng.random(len(sizes)) < 0.5)[cluster]
    x, signal = _covariate(traits["covariate"], rng.normal(size=rows) + by_cluster(0.3), rng)

    level = signal + by_cluster(0.4) + group * (0.3 + by_cluster(0.5))
    if traits["strata"] != "none":
        level += kind + rng.normal(0, 0.5, stratum.max() + 1)[stratum]
    effect = np.full(rows, 0.0 if traits["effect"] == "none" else 0.4)
    if traits["effect"] == "varying":
        effect += (
            0.3 * signal + 0.5 * kind + 0.3 * group + by_cluster(0.25) + rng.normal(0, 0.3, rows)
        )
        effect += many_sites * rng.normal(0, 0.3)
    level += 0.4 * log_size * (traits["size goes with"] == "outcome")
    effect += 0.4 * log_size * (traits["size goes with"] == "effect")
    level += many_sites * rng.normal(0, 0.5)
    return Units(arm, stratum, cluster, x, signal, group * 1, level, effect)


def site_scale(traits, rng):
    """Sites differ in the scale of an outcome that has units."""
    has_units = traits["outcome"] in ("normal", "heavy-tailed", "skewed", "zero-heavy")
    return rng.lognormal(0, 0.4) if traits["sites"] > 1 and has_units else 1.0


def draw_lost(traits, units, rng):
    """Mark the units that attrition takes."""
    probability = {
        "none": 0.0,
        "by covariate": special.expit(-1.5 + units.signal),
        "by stratum and arm": np.where((units.stratum % 2 == 1) == (units.arm > 0), 0.3, 0.05),
    }[traits["attrition"]]
    return rng.random(len(units.arm)) < probability


def _site(traits, rng):
    """The columns of one site, or of a whole trial, with every unit's true effects."""
    units = draw_units(traits, rng)
    rows = len(units.arm)
    noise = rng.normal(size=rows)
    outcome = OUTCOMES[traits["outcome"]]
    potential = [
        outcome(units.level + units.effect * np.sqrt(one), noise) for one in range(traits["arms"])
    ]
    potential = np.column_stack(potential) * site_scale(traits, rng)
    y = np.where(draw_lost(traits, units, rng), np.nan, potential[np.arange(rows), units.arm])
    effects = {
        f"effect_{one}": potential[:, one] - potential[:, 0] for one in range(1, traits["arms"])
    }
    return {"y": y, **units.columns(), **effects}


def _assign(traits, wanted):
    """Each randomised unit's stratum and arm. Odd and even strata are of different kinds."""
    treated_arms = traits["arms"] - 1
    if traits["strata"] in STRATA:
        kinds = [
            [control, *[treated] * treated_arms] for control, treated in STRATA[traits["strata"]]
        ]
        counts = kinds * max(round(wanted / np.sum(kinds)), 1)
    else:
        shares = [traits["treated"]] if traits["strata"] == "none" else [0.2, 0.6]
        each = wanted / len(shares)
        counts = [
            [
                round(each * (1 - share)),
                *[max(round(each * share / treated_arms), 3)] * treated_arms,
            ]
            for share in shares
        ]
    counts = np.array(counts)
    stratum = np.arange(len(counts)).repeat(counts.sum(axis=1))
    # Units are drawn independently of their place, so laying the arms out in order is a
    # randomisation.
    return stratum, np.tile(np.arange(traits["arms"]), len(counts)).repeat(counts.ravel())


def _cluster_sizes(traits, count, rng):
    if not traits["clusters"]:
        return np.ones(count, int)
    if traits["cluster sizes"] == "log-normal":
        return np.ceil(rng.lognormal(2.5, 0.7, count)).astype(int)
    return rng.choice([5, 50] if traits["cluster sizes"] == "5 or 50" else [15], count)


def _covariate(kind, normal, rng):
    """The covariate as it is recorded, and what it adds to the latent outcome."""
    if kind == "nonlinear":
        return normal, 0.4 * normal + 0.3 * (normal**2 - 1).clip(max=4)
    if kind == "skewed":
        return np.exp(normal), 0.7 * normal
    if kind == "partly missing":
        return np.where(
            rng.random(len(normal)) < special.expit(normal - 1.5), np.nan, normal
        ), 0.7 * normal
    return normal, 0.7 * normal
