"""Simulated trials as they are really run: a composed design, with take-up, weights, waves or
crossed factors on top.

Each design has one feature for certain, in turn, and each of the others with a probability of a
third.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special, stats

from bayesrct.design_based.analysis.benchmark import contrast_estimates
from bayesrct.models.specification import takeup_of
from benchmarks.study.composed import (
    FAMILIES,
    OUTCOMES,
    POPULATION,
    Composed,
    draw_lost,
    draw_units,
    site_scale,
)
from benchmarks.study.judging import _records

# The shares of always-takers and of compliers. Who they are goes with the outcome's noise.
TAKEUP = {
    "one-sided": (0.0, 0.6),
    "two-sided": (0.15, 0.4),
    "weak": (0.15, 0.08),
    "all but none": (0.15, 0.02),
}
FEATURES = {
    "take-up": list(TAKEUP),
    "weights": ["go with the effect", "by subgroup"],
    "waves": [2, 3],
    "factorial": ["together", "by cluster and person"],
    "bounds": ["the control loses those who would do best"],
}
CONFOUNDING = 0.7
WAVE_EFFECTS = [1.0, 0.5, 1.5]
# The weights of a, b and a + b in the two main effects and the interaction.
FACTOR_CONTRASTS = np.array([[0.5, -0.5, 0.5], [-0.5, 0.5, 0.5], [-1, -1, 1]])


@dataclass(frozen=True)
class RunTrial:
    """A call of `rct.fit`, with the true value of each estimand by name, and with
    sites, each site's.
    """

    formula: str
    data: pd.DataFrame
    options: dict
    truth: dict
    by_site: list
    has_bounds: bool


@dataclass(frozen=True)
class AsRun(Composed):
    @classmethod
    def draw(cls, seed, number):
        rng = np.random.default_rng([seed, number, 1])
        traits = Composed.draw(seed, number).traits
        certain = list(FEATURES)[number % len(FEATURES)]
        for name, values in FEATURES.items():
            is_on = name == certain or (name != "bounds" and rng.random() < 1 / 3)
            traits[name] = values[rng.integers(len(values))] if is_on else None
        if certain == "take-up":
            traits["take-up"] = list(TAKEUP)[number // len(FEATURES) % len(TAKEUP)]
        if certain == "bounds":
            traits |= {
                "sites": 1,
                "arms": 2,
                "attrition": "none",
                "take-up": None,
                "factorial": None,
                "waves": None,
            }
            traits["outcome"] = str(rng.choice(["normal", "skewed", "heavy-tailed"]))
        if traits["take-up"] and traits["factorial"]:
            traits["factorial" if certain == "take-up" else "take-up"] = None
        if traits["factorial"]:
            traits |= {
                "arms": 4,
                "treated": 0.75,
                "clusters": traits["clusters"] and max(traits["clusters"], 40),
            }
        if traits["factorial"] == "by cluster and person":
            traits |= {"arms": 2, "treated": 0.5, "clusters": traits["clusters"] or 40}
        traits["sites"] = min(traits["sites"], 8)
        fitting = [family for family, outcomes in FAMILIES.items() if traits["outcome"] in outcomes]
        family = str(rng.choice(fitting)) if fitting and rng.random() < 0.5 else "gaussian"
        return cls(f"as run {seed}/{number}", traits, family)

    def __str__(self):
        return "; ".join(
            part for part in super().__str__().split("; ") if not part.endswith(": None")
        )

    @property
    def estimands(self):
        return (effects, compliers, waves, factors, bounds)

    def trial(self, rng):
        traits = self.traits
        sites = [_site(traits, rng) for _ in range(traits["sites"])]
        data = pd.concat(
            [pd.DataFrame(columns).assign(site=at) for at, (columns, _) in enumerate(sites)]
        )
        data["id"] += 10**6 * data["site"]
        formula, options = self.call("a * b" if traits["factorial"] else "treat")
        if traits["factorial"]:
            options |= {"treatment": ["a", "b"], "control": 0}
        if traits["take-up"]:
            options["takeup"] = "received"
        if traits["weights"]:
            options["weights"] = "weight"
        if traits["waves"]:
            options |= {"unit": "id", "time": "wave", "baseline": 0}
        by_site = [truth for _, truth in sites]
        truth = self._population if len(sites) > 1 else by_site[0]
        return RunTrial(formula, data, options, truth, by_site, has_bounds=bool(traits["bounds"]))

    @cached_property
    def _population(self):
        rng = np.random.default_rng(0)
        truths = [_site(self.traits, rng)[1] for _ in range(POPULATION)]
        return {name: np.nanmean([truth[name] for truth in truths], axis=0) for name in truths[0]}


def _site(traits, rng):
    """One site's columns, and its true values over the units that it followed up."""
    units = draw_units(traits, rng)
    rows = len(units.arm)
    arm = units.arm
    if traits["factorial"] == "by cluster and person":
        arm = arm + 2 * _inside_clusters(units.cluster, rng)
    arms = 4 if traits["factorial"] else traits["arms"]
    lasting = rng.normal(size=rows)
    weight, effect = _weights(traits, units, rng)
    always, complier = _compliance(traits, lasting, rng)
    received = always[:, None] | (complier[:, None] & (np.arange(arms) > 0))
    doses = np.sqrt(np.maximum(np.arange(arms), 1)) * received

    later = traits["waves"] or 1
    noise = lasting[:, None].repeat(1 + later, axis=1)
    if traits["waves"]:
        noise = np.sqrt(0.6) * noise + np.sqrt(0.4) * rng.normal(size=noise.shape)
    by_wave = np.array([0.0, *WAVE_EFFECTS[:later]])
    latent = units.level[:, None, None] + effect[:, None, None] * by_wave[:, None] * doses[:, None]
    potential = OUTCOMES[traits["outcome"]](latent, noise[..., None]) * site_scale(traits, rng)
    y = potential[np.arange(rows), :, arm]

    followed = ~draw_lost(traits, units, rng)
    y[~followed, 1:] = np.nan
    if traits["bounds"]:
        followed = potential[:, 1, 1] < np.quantile(potential[:, 1, 1], 0.85)
        y[~followed & (arm == 0), 1] = np.nan
    # The treated who do badly drop out, and the controls who do well.
    for wave in range(2, 1 + later):
        rank = special.ndtri((stats.rankdata(np.nan_to_num(y[:, wave - 1])) - 0.5) / rows)
        leaves = rng.random(rows) < special.expit(-1.7 + np.where(arm > 0, -0.8, 0.8) * rank)
        y[leaves, wave:] = np.nan

    gains = potential[:, 1:, 1:] - potential[:, 1:, :1]
    mass = weight * followed
    truth = {
        "waves": np.average(gains, axis=0, weights=mass),
        "take-up": np.average(complier, weights=mass),
        "effect": np.average(gains.mean(axis=1), axis=0, weights=mass),
    }
    with np.errstate(invalid="ignore"):
        in_groups = np.array([mass * (units.group == group) for group in (0, 1)])
        truth["subgroups"] = in_groups @ gains.mean(axis=1) / in_groups.sum(axis=1, keepdims=True)
    columns = units.columns() | {
        "a": arm % 2,
        "b": arm // 2,
        "id": np.arange(rows),
        "weight": weight,
    }
    columns["received"] = received[np.arange(rows), arm] * 1
    if not traits["waves"]:
        return columns | {"y": y[:, 1]}, truth
    columns = {name: values.repeat(1 + later) for name, values in columns.items()}
    return columns | {"wave": np.tile(np.arange(1 + later), rows), "y": y.ravel()}, truth


def _inside_clusters(cluster, rng):
    """Half of each cluster, but never more than eight, so that the share goes with its size."""
    order = pd.Series(rng.random(len(cluster))).groupby(cluster).rank().to_numpy()
    size = np.bincount(cluster)
    return order <= np.minimum((size + rng.integers(2, size=len(size))) // 2, 8)[cluster]


def _weights(traits, units, rng):
    """The sampling weights, and the latent effects, which go with them."""
    rows = len(units.arm)
    if traits["weights"] == "go with the effect":
        normal = rng.normal(size=rows)
        return np.exp(0.6 * normal), units.effect + 0.4 * normal
    if traits["weights"] == "by subgroup":
        undersampled = rng.random(rows) < 0.25
        return 1.0 + 3 * undersampled, units.effect + 0.8 * undersampled
    return np.ones(rows), units.effect


def _compliance(traits, noise, rng):
    """Mark the always-takers and the compliers."""
    always, compliers = TAKEUP.get(traits["take-up"], (0.0, 1.0))
    reluctance = special.ndtr(
        -CONFOUNDING * noise + np.sqrt(1 - CONFOUNDING**2) * rng.normal(size=len(noise))
    )
    if traits["sites"] > 1 and traits["take-up"]:
        compliers *= rng.uniform(0.5, 1.5)
    return reluctance < always, (always <= reluctance) & (reluctance <= always + compliers)


def _beside(name, truth, draws, estimates, at):
    lower, upper = estimates.interval(0.95)
    return _records(name, truth, draws, lower[at], upper[at])


def _without_interval(name, truth, draws):
    unknown = np.full(np.shape(truth), np.nan)
    return _records(name, truth, draws, unknown, unknown)


def effects(trial, fit, spec):
    if trial.has_bounds:
        return
    yield _beside("effect", trial.truth["effect"], fit.rct.effect(), spec.ols.estimates, np.s_[1:])
    if spec.site_term is not None:
        own = [truth["effect"] for truth in trial.by_site]
        yield _beside("site", own, fit.rct.site_effects(), spec.sites.own, np.s_[:, 1:])
    if "group" in trial.formula:
        found = fit.rct.subgroups("group").isel(subgroup=[0, 1])
        yield _records(
            "subgroup",
            trial.truth["subgroups"],
            found["effect"],
            found["ols_lower"],
            found["ols_upper"],
        )


def compliers(trial, fit, spec):
    if takeup_of(spec) is None or trial.truth["take-up"] == 0:
        return
    two_stage = spec.takeup.two_stage
    takeup = np.full(len(spec.effects), trial.truth["take-up"])
    yield _beside(
        "compliers",
        trial.truth["effect"] / takeup,
        fit.rct.complier_effect(),
        two_stage,
        np.s_[:, 1],
    )
    if spec.site_term is None:
        yield _beside("take-up", takeup, fit.rct.takeup(), two_stage, np.s_[:, 0])
        return
    own = [truth["effect"] / (truth["take-up"] or np.nan) for truth in trial.by_site]
    yield _without_interval("compliers of a site", own, fit.rct.complier_effect(of="sites"))


def waves(trial, fit, spec):
    if "time" not in trial.options:
        return
    truth = trial.truth["waves"]
    found = fit.rct.subgroups("wave").isel(subgroup=slice(len(truth)))
    yield _records("wave", truth, fit.rct.wave_effects(), found["ols_lower"], found["ols_upper"])
    yield _without_interval(
        "last wave less first",
        truth[-1] - truth[0],
        fit.rct.wave_differences().isel(waves=len(truth) - 2),
    )


def factors(trial, fit, spec):
    if "treatment" not in trial.options:
        return
    truth = FACTOR_CONTRASTS @ trial.truth["effect"]
    ols = contrast_estimates(spec.sample, FACTOR_CONTRASTS)
    yield _beside(
        ["main effect 1", "main effect 2", "interaction"],
        truth,
        fit.rct.factor_effects(),
        ols,
        np.s_[:],
    )
    yield _without_interval(
        "contrast", trial.truth["effect"][0] - trial.truth["effect"][1], fit.rct.contrast("a", "b")
    )


def bounds(trial, fit, spec):
    """Those lost are the very top, so the effect among the rest is the lower bound itself."""
    if not trial.has_bounds:
        return
    found = fit.rct.bounds()
    truth = trial.truth["effect"][0]
    width = float(found["upper"] - found["lower"])
    record = {
        "error": float(found["lower_bound"]) - truth,
        "sd": float(found["lower_bound_se"]),
        "covers": bool(found["lower"] <= truth <= found["upper"]),
        "width": width,
        "design covers": np.nan,
        "design width": np.nan,
    }
    yield pd.DataFrame([record]).assign(estimand="Lee's bounds")
