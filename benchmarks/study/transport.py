"""Simulated trials whose effects are carried to another population.

The target's people are older, and more of them are women. Where its ages are also less or more
spread out, weights that match means are wrong. Where the effect is no line in age, linear
regressions are. The rivals are the weights alone, and those regressions alone.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrct.design_based.transport.shift import by_weights_alone
from bayesrct.estimands.transport.target import read_target
from benchmarks.study.judging import Trial, _of_rival, _records

EFFECTS = {
    "none": lambda people: 0.3 + 0 * people["age"],
    "a line": lambda people: 0.3 + 0.5 * people["age"] - 0.4 * people["woman"],
    "a parabola": lambda people: 0.4 * people["age"] ** 2,
    "a step": lambda people: 1.0 * (people["age"] > 0.5),
    "a product": lambda people: 0.8 * people["age"] * people["woman"],
}
ASSIGNMENTS = ("simple", "strata", "pairs", "clusters", "three arms", "survey weights", "sites")
TARGETS = ("shifted", "narrower", "wider", "weighted", "means")
SITES = 12
TARGET_SIZE = 2000


@dataclass(frozen=True)
class WithTarget(Trial):
    """With the arguments of `transport`, and the target's true `effects`."""

    target: object = None
    target_weights: str | None = None


def people(count, rng, older=0.0, spread=1.0, women=0.5):
    return pd.DataFrame(
        {
            "age": rng.normal(older, spread, count),
            "woman": (rng.random(count) < women) * 1,
            "income": rng.lognormal(0, 0.5, count),
        }
    )


def target_effects(trial, fit, spec):
    truth = trial.effects
    names = ["average"] if len(truth) == 1 else [f"arm {arm + 1}" for arm in range(len(truth))]
    draws = fit.rct.transport(trial.target, weights=trial.target_weights)
    target = read_target(spec, trial.target, trial.target_weights, by=None)
    alone = by_weights_alone(spec.sample, target.weights)
    records = _records(names, truth, draws, *alone.interval(0.95))
    if spec.site_term is not None:
        # The simple way to allow for the sites is to leave the covariates out of it.
        new_site = fit.rct.new_site().to_numpy()
        rival = (*np.quantile(new_site, [0.025, 0.975]), new_site.mean())
    else:
        rival = _by_regressions(spec, target)
    yield records.assign(**_of_rival("written", truth, *rival))


def _by_regressions(spec, target):
    """Each arm's least squares at the target's means, with errors clustered as the trial was."""
    cluster = spec.analysed.cluster
    codes = np.arange(len(spec.y)) if cluster is None else cluster.codes
    x = np.column_stack([np.ones(len(spec.y)), target.values - target.means])
    means, variances = [], []
    for arm in range(len(spec.arms)):
        rows = spec.arms.codes == arm
        influence = np.linalg.pinv(x[rows])
        coefficients = influence @ spec.y[rows]
        scores = np.bincount(codes[rows], influence[0] * (spec.y[rows] - x[rows] @ coefficients))
        means.append(coefficients[0])
        variances.append(scores @ scores)
    estimate = np.array(means[1:]) - means[0]
    margin = 1.96 * np.sqrt(np.array(variances[1:]) + variances[0])
    return estimate - margin, estimate + margin


@dataclass(frozen=True)
class Transported:
    name: str
    traits: dict
    skewed = False
    estimands = (target_effects,)

    @classmethod
    def draw(cls, seed, number):
        """Effects and assignments take turns, so that any 35 designs have every pair."""
        rng = np.random.default_rng([seed, number])
        effect = list(EFFECTS)[number % len(EFFECTS)]
        assignment = ASSIGNMENTS[number % len(ASSIGNMENTS)]
        traits = {
            "effect": effect,
            "assignment": assignment,
            "people": int(rng.choice([600, 2400])),
            "target": str(rng.choice(TARGETS)),
            "moderators in the formula": bool(rng.integers(2)),
        }
        if assignment == "sites":
            traits["site SD"] = float(rng.choice([0.0, 0.2]))
            traits["moderators in the formula"] = False
        # Neither weights nor regressions could be right for these.
        is_curved = effect not in ("none", "a line")
        if traits["target"] == "means" and is_curved and assignment == "sites":
            traits["target"] = "shifted"
        if effect == "a product" and traits["target"] in ("narrower", "wider"):
            traits["target"] = "shifted"
        return cls(name=f"transport {seed}.{number}", traits=traits)

    def __str__(self):
        return "; ".join(f"{trait}: {value}" for trait, value in self.traits.items())

    def trial(self, rng):
        traits = self.traits
        count = traits["people"]
        effect_of = EFFECTS[traits["effect"]]
        data = people(count, rng)
        options, terms, level, departure = _ASSIGN[traits["assignment"]](data, traits, rng)
        # The second treated arm has half the effect.
        doses = np.array([0, 1, 0.5])[: data["treat"].max() + 1]
        effect = doses[data["treat"]] * (effect_of(data) + departure)
        noise = rng.normal(0, 1 + 0.3 * data["woman"])
        data["y"] = level + 0.7 * data["age"] + 0.3 * data["income"] + effect + noise

        target, weights, shares = _target(traits["target"], rng)
        truth = shares @ effect_of(target) + rng.normal(0, traits.get("site SD", 0))
        sign = "*" if traits["moderators in the formula"] else "+"
        return WithTarget(
            formula=f"y ~ treat {sign} (age + woman) + income{terms}",
            data=data,
            options=options,
            effects=doses[1:] * truth,
            target=target.mean() if traits["target"] == "means" else target,
            target_weights=weights,
        )


def _target(kind, rng):
    """The target's people, the name of their weights, and their shares."""
    if kind == "weighted":
        target = people(TARGET_SIZE, rng, women=0.7)
        target["w"] = np.exp(0.5 * target["age"])
        return target, "w", target["w"] / target["w"].sum()
    spread = {"narrower": 0.6, "wider": 1.2}.get(kind, 1.0)
    target = people(TARGET_SIZE, rng, older=0.5, spread=spread, women=0.7)
    return target, None, np.full(TARGET_SIZE, 1 / TARGET_SIZE)


# Each assigns the arms, and returns `fit`'s keywords, further terms, the people's levels, and their
# sites' departures from the effect.
def _simple(data, traits, rng, arms=2):
    data["treat"] = rng.permutation(len(data)) % arms
    return {"control": 0}, "", 0.0, 0.0


def _strata(data, traits, rng):
    """The older are likelier to be treated."""
    data["stratum"] = pd.qcut(data["age"] + rng.normal(size=len(data)), 4, labels=False)
    rank = pd.Series(rng.random(len(data))).groupby(data["stratum"]).rank(pct=True)
    data["treat"] = (rank <= 0.25 + data["stratum"] / 6) * 1
    return {"strata": "stratum"}, "", 0.5 * data["stratum"], 0.0


def _pairs(data, traits, rng):
    data["pair"] = np.arange(len(data)) // 2
    data["treat"] = (np.arange(len(data)) + rng.integers(2, size=len(data))[data["pair"]]) % 2
    return {"strata": "pair"}, "", rng.normal(0, 0.5, len(data))[data["pair"]], 0.0


def _clusters(data, traits, rng):
    """Villages differ in size, and in their people's ages."""
    data["village"] = village = rng.choice(60, len(data), p=rng.dirichlet(np.full(60, 5)))
    data["age"] = 0.8 * data["age"] + rng.normal(0, 0.6, 60)[village]
    data["treat"] = rng.permutation(60)[village] % 2
    return {"cluster": "village"}, "", rng.normal(0, 0.4, 60)[village], 0.0


def _survey_weights(data, traits, rng):
    data["w"] = np.exp(-0.3 * data["age"] + rng.normal(0, 0.3, len(data)))
    return {"weights": "w"}, *_simple(data, traits, rng)[1:]


def _sites(data, traits, rng):
    """Sites differ in size, and in their people's ages."""
    data["site"] = site = rng.choice(SITES, len(data), p=rng.dirichlet(np.full(SITES, 10)))
    data["age"] = 0.8 * data["age"] + rng.normal(0, 0.6, SITES)[site]
    data["treat"] = pd.Series(rng.random(len(data))).groupby(site).rank().astype(int) % 2
    departure = rng.normal(0, traits["site SD"], SITES)[site]
    return {}, " + (1 + treat | site)", rng.normal(0, 0.5, SITES)[site], departure


_ASSIGN = {
    "simple": _simple,
    "strata": _strata,
    "pairs": _pairs,
    "clusters": _clusters,
    "three arms": lambda *given: _simple(*given, arms=3),
    "survey weights": _survey_weights,
    "sites": _sites,
}
