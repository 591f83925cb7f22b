"""Simulated rollouts and crossovers, beside two-way fixed effects with CR2 errors, which stand as
the model as written.

They are judged on the design's estimates, whose Student's t is the posterior under the default
prior. Run as a module, this file draws placebo rollouts of a real trial.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

import bayesrct as rct
from bayesrct.design_based.analysis.benchmark import subgroup_estimates
from bayesrct.design_based.analysis.over_time import exposure_estimates
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.regression.least_squares import regress
from bayesrct.design_based.regression.periods import dummies
from benchmarks.study.judging import _of_rival
from benchmarks.study.placebo import DATA

KINDS = [
    "fresh samples",
    "cohorts",
    "wait list",
    "fresh samples",
    "cohorts",
    "crossover",
    "cluster crossover",
]
CLUSTERS = [8, 12, 24, 60, 200]
# The effect in the first period of treatment, the second, and so on.
COURSES = {
    "constant": lambda exposure: 0.4 + 0 * exposure,
    "grows": lambda exposure: 0.25 * exposure,
    "delayed": lambda exposure: 0.6 * (exposure > 1),
}
TRAITS = {
    "steps": [3, 4, 6],
    "course": list(COURSES),
    "trend": [0.0, 0.3],
    "icc": [0.02, 0.1, 0.3],
    "persistence": [1.0, 0.6],
    "sizes": ["equal", "unequal"],
    "strata": ["none", "none", "two", "many"],
    "baseline": [True, True, False],
    "outcome": ["normal", "normal", "binary", "skewed"],
    "missing": [0.0, 0.15],
    "moderator": [False, False, True],
}


@dataclass(frozen=True)
class OverTime:
    name: str
    traits: dict

    @classmethod
    def draw(cls, seed, number):
        rng = np.random.default_rng([seed, number, 26])
        traits = {"kind": KINDS[number % len(KINDS)], "clusters": CLUSTERS[number % len(CLUSTERS)]}
        traits |= {name: values[rng.integers(len(values))] for name, values in TRAITS.items()}
        if traits["kind"] in ("wait list", "crossover"):
            traits |= {
                "clusters": max(traits["clusters"], 24),
                "icc": 0.4 + traits["icc"],
                "sizes": "equal",
            }
        traits["steps"] = min(traits["steps"], traits["clusters"] // 2)
        if "crossover" in traits["kind"]:
            traits |= {"steps": 2, "course": "constant", "strata": "none", "baseline": False}
            traits["periods"] = int(rng.choice([2, 2, 4]))
        return cls(f"over time {seed}/{number}", traits)

    def __str__(self):
        return "; ".join(f"{name}: {value}" for name, value in self.traits.items())

    @property
    def skewed(self):
        return self.traits["outcome"] == "skewed"

    def trial(self, rng):
        """The rows, with each one's `exposure`, and its `scale`: its effect over the course's."""
        traits = self.traits
        count, steps = traits["clusters"], traits["steps"]
        periods = traits.get("periods", steps + traits["baseline"])
        of_people = traits["kind"] in ("wait list", "crossover")
        size = np.exp(0.6 * rng.normal(size=count) * (traits["sizes"] == "unequal"))
        people = (
            np.ones(count, int) if of_people else np.ceil(size * max(4, 160 // count)).astype(int)
        )
        strata = (
            np.arange(count) // {"none": count, "two": count // 2, "many": steps}[traits["strata"]]
        )
        sequence = np.empty(count, int)
        sequence[np.argsort(strata + rng.random(count))] = np.arange(count) % steps

        person = np.arange(people.sum()).repeat(periods)
        cluster = np.arange(count).repeat(people)[person]
        period = np.tile(np.arange(periods), people.sum())
        exposure = np.maximum(period - sequence[cluster] - traits["baseline"] + 1, 0)
        if "crossover" in traits["kind"]:
            exposure = (period + sequence[cluster]) % 2

        lags = np.abs(np.subtract.outer(np.arange(periods), np.arange(periods)))
        shared = rng.multivariate_normal(np.zeros(periods), traits["persistence"] ** lags, count)[
            cluster, period
        ]
        own = rng.normal(size=len(person))
        if traits["kind"] == "cohorts":
            own = (own + rng.normal(size=people.sum())[person]) / np.sqrt(2)
        level = np.sqrt(traits["icc"]) * shared + np.sqrt(1 - traits["icc"]) * own
        level += (
            traits["trend"] * period**1.3
            + 0.3 * np.log(size)[cluster]
            + 0.3 * rng.normal(size=count)[strata[cluster]]
        )
        group = rng.integers(2, size=people.sum())[person]
        # Effects differ between clusters, and go with their sizes.
        scale = (1 + 0.3 * rng.normal(size=count) + 0.4 * np.log(size))[cluster] + traits[
            "moderator"
        ] * (group - 0.5)
        data = pd.DataFrame(
            {"cluster": cluster, "person": person, "period": period, "stratum": strata[cluster]}
        )
        data = data.assign(
            group=group, exposure=exposure, treat=1 * (exposure > 0), level=level, scale=scale
        )
        y = self.outcome(data, exposure)
        return data.assign(y=np.where(rng.random(len(y)) < traits["missing"], np.nan, y))

    def outcome(self, data, exposure):
        """Each row's outcome at this exposure."""
        latent = data["level"] + data["scale"] * COURSES[self.traits["course"]](exposure) * (
            exposure > 0
        )
        return {"normal": latent, "binary": 1.0 * (latent > 0.7), "skewed": np.exp(0.7 * latent)}[
            self.traits["outcome"]
        ]

    def model(self, data):
        kind = self.traits["kind"]
        options = {
            "time": "period",
            "strata": None if self.traits["strata"] == "none" else "stratum",
        }
        if kind in ("cohorts", "wait list", "crossover"):
            options["unit"] = "person"
        if kind not in ("wait list", "crossover"):
            options["cluster"] = "cluster"
        return rct.Model(
            "y ~ treat * C(group)" if self.traits["moderator"] else "y ~ treat", data, **options
        )

    def true_effects(self, data):
        """The rows compared, each one's effect at each exposure, and the share of that
        exposure in its period.
        """
        data = data.dropna(subset="y")
        cell = ["stratum", "period"]
        if "crossover" not in self.traits["kind"]:
            data = data[data.groupby(cell)["treat"].transform("nunique") == 2]
        lengths = np.unique(data["exposure"])[1:]
        effects = np.column_stack(
            [self.outcome(data, length) - self.outcome(data, 0) for length in lengths]
        )
        # A treated cluster stands for all of its stratum's.
        treated = (
            data.drop_duplicates(["cluster", "period"])
            .groupby(cell)["treat"]
            .mean()
            .rename("share")
        )
        weights = data["treat"] / data.join(treated, on=cell)["share"]
        shares = pd.crosstab(
            data["period"], data["exposure"], weights, aggfunc="sum", normalize="index"
        )[lengths]
        return data, effects, shares.loc[data["period"]].to_numpy()


def two_way_fixed_effects(data):
    data = data.dropna(subset="y")
    cluster = data["cluster"].to_numpy()
    x = np.column_stack([data["treat"], dummies(data["period"].to_numpy())])
    return regress(data["y"].to_numpy(), x, np.ones((1, 1)), strata=cluster, clusters=cluster)


def _records(names, truth, found):
    lower, upper = found.interval(0.95)
    columns = {"error": found.value - truth, "sd": found.se, "width": upper - lower}
    columns |= {"covers": (lower <= truth) & (truth <= upper), "design covers": np.nan}
    return pd.DataFrame(columns).assign(estimand=names).dropna(subset="error")


def _of_trial(design, data):
    spec = design.model(data)._model.spec
    rows, effects, shares = design.true_effects(data)
    each_row = (effects * shares).sum(axis=1)
    own = spec.design.quantity == 1
    found = Estimates.independent(spec.design.value[own], spec.design.se[own], spec.design.df[own])
    rival = _of_rival("written", each_row.mean(), *two_way_fixed_effects(data).interval(0.95))
    yield _records("average", each_row.mean(), found).assign(**rival)
    if "crossover" not in design.traits["kind"]:
        lengths, _, found = exposure_estimates(spec.sample)
        truth = (effects * shares).sum(axis=0) / shares.sum(axis=0)
        yield _records([f"exposure {length}" for length in lengths], truth, found)
    if design.traits["moderator"]:
        group = next(one for one in spec.categories if one.name == "group")
        means = pd.Series(each_row).groupby(rows["group"].to_numpy()).mean().to_numpy()
        (found,) = subgroup_estimates(spec.sample, group)
        yield _records(
            ["subgroup 1", "subgroup 2", "difference"], np.append(means, np.diff(means)), found
        )


def replicate(design, replications):
    """The records of these replications, each from its own seed.

    A trial that is refused has none.
    """
    records = []
    for replication in replications:
        data = design.trial(np.random.default_rng([zlib.crc32(design.name.encode()), replication]))
        try:
            records.append(pd.concat(_of_trial(design, data)).assign(replication=replication))
        except rct.InputError:
            continue
    return pd.concat(records)


def hiv_placebos(trials, by_province):
    """The shares of placebo rollouts of the HIV trial's cities that are significant at 5%."""
    counts = pd.read_csv(DATA / "hiv_rollout.csv")
    people = counts.loc[counts.index.repeat(counts["n"])]
    people = people.assign(
        y=1 * (people.groupby(level=0).cumcount() < people["tested"])
    ).reset_index(drop=True)
    blocks = counts.groupby("city")["shandong"].first().to_numpy() * by_province
    options = {"cluster": "city", "time": "period", "strata": "shandong" if by_province else None}
    rng = np.random.default_rng(26)
    found = []
    for trial in range(trials):
        start = np.empty(8, int)
        start[np.argsort(blocks + rng.random(8))] = np.arange(8) % 4 + 1
        placebo = people.assign(treat=1 * (people["period"] >= start[people["city"] - 1]))
        fit = rct.fit("y ~ treat", placebo, **options, seed=trial, chains=1, draws=2000)
        p_value = fit.rct.randomisation_test(draws=999)["p_value"].item()
        found.append([fit.rct.effect().quantile([0.025, 0.975]).prod().item() > 0, p_value <= 0.05])
    return pd.DataFrame(
        found, columns=["interval excludes zero", "randomisation test rejects"]
    ).mean()


if __name__ == "__main__":
    print(
        pd.DataFrame(
            {"freely": hiv_placebos(300, False), "by province": hiv_placebos(300, True)}
        ).round(3)
    )
