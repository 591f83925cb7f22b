"""Studies of the forest and generic ML on simulated trials.

    python -m benchmarks.heterogeneity_study power [--seed 1] [--scale 1] [--peer FILE]
    python -m benchmarks.heterogeneity_study seeds [--seed 1]
    python -m benchmarks.heterogeneity_study rules [--seed 1]

`power` sets our tests beside grf's on the same trials, all one-sided at 5%. grf is slow, so its
statistics are kept in FILE if that is given, and read from it the next time. `seeds` refits one
trial under many seeds. `rules` compares the tree of `policy` with the best rule. Size and coverage
are in `benchmarks.study.heterogeneity`.
"""

import argparse
import itertools
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats
from threadpoolctl import threadpool_limits

import bayesrct as rct
from bayesrct.heterogeneity.tables import one_sided_p
from benchmarks.grf_peer import run_grf

# Each has its number of covariates, and a shape that is scaled to the wanted SD of effects.
EFFECTS = {
    "none": (10, lambda x: np.zeros(len(x))),
    "smooth": (10, lambda x: (1 + special.expit(3 * x[:, 0])) * (1 + special.expit(3 * x[:, 1]))),
    "step": (10, lambda x: 1.0 * (x[:, 0] > 0.3)),
    "sparse": (20, lambda x: 1.0 * (x[:, 0] > 1)),
}
# By rows: the trials of each kind with heterogeneity, those without, and grf's trees.
SIZES = {500: (50, 120, 500), 2000: (20, 20, 400), 10_000: (6, 0, 300)}
CLUSTERS = 50
# Someone who knew the shape of the effect would see it at about this many standard errors, at every
# size.
SIGNAL = 4.0
GRF_TESTS = {"grf calibration": "calibration_t", "grf AUTOC": "autoc_t", "grf QINI": "qini_t"}


def simulate(effect, n_rows, is_clustered, rng):
    """Clusters differ in size, share a tenth of the noise, and fix the last three covariates."""
    n_covariates, shape = EFFECTS[effect]
    x = rng.normal(size=(n_rows, n_covariates))
    noise = rng.normal(size=n_rows)
    treat = rng.permutation(n_rows) % 2
    columns = {}
    if is_clustered:
        sizes = 1 + rng.multinomial(n_rows - CLUSTERS, rng.dirichlet([5] * CLUSTERS))
        cluster = columns["cluster"] = np.repeat(np.arange(CLUSTERS), sizes)
        x[:, -3:] = rng.normal(size=(CLUSTERS, 3))[cluster]
        noise = np.sqrt(0.9) * noise + np.sqrt(0.1) * rng.normal(size=CLUSTERS)[cluster]
        treat = rng.permutation(CLUSTERS)[cluster] % 2
    departure = shape(x) - shape(x).mean()
    effects = 0.5 + departure / (departure.std() or 1) * SIGNAL * 2 / np.sqrt(n_rows)
    y = 0.5 * x[:, 2] + np.maximum(x[:, 3], 0) + treat * effects + noise
    return pd.DataFrame(x).add_prefix("x").assign(y=y, treat=treat, **columns)


def our_p_values(trial, seed):
    """The tests hardly depend on the final forest, so it is small.

    Generic ML has 30 splits, to afford many trials.
    """
    options = {"cluster": "cluster" if "cluster" in trial else None, "seed": seed, "n_jobs": 1}
    results = {
        "forest": rct.causal_forest("y ~ .", trial, n_trees=50, **options),
        "generic": rct.generic_ml("y ~ .", trial, n_splits=30, **options),
    }
    p_values = {}
    for name, result in results.items():
        p_values[f"{name} found"] = one_sided_p(result.hte.blp().sel(term="het"))
        p_values[f"{name} rate"] = result.hte.rate().p_value.item()
    return p_values


def power(arguments):
    kept = pd.DataFrame(columns=["case"])
    if arguments.peer and arguments.peer.exists():
        kept = pd.read_csv(arguments.peer)
    tables = []
    for n_rows, effect, is_clustered in itertools.product(SIZES, EFFECTS, (False, True)):
        with_effect, without, grf_trees = SIZES[n_rows]
        n_trials = round(arguments.scale * (without if effect == "none" else with_effect))
        if n_trials == 0:
            continue
        case = f"{arguments.seed} {n_rows} {effect} {is_clustered} {n_trials}"
        rng = np.random.default_rng(zlib.crc32(case.encode()))
        trials = [simulate(effect, n_rows, is_clustered, rng) for _ in range(n_trials)]
        if case not in set(kept["case"]):
            fits = pd.DataFrame(run_grf(trials, n_trees=grf_trees, threads=1, rate=True))
            theirs = pd.DataFrame(
                {test: stats.norm.sf(fits[name]) for test, name in GRF_TESTS.items()}
            )
            kept = pd.concat([kept, theirs.assign(case=case)], ignore_index=True)
            if arguments.peer:
                kept.to_csv(arguments.peer, index=False)
        ours = pd.DataFrame([our_p_values(trial, seed) for seed, trial in enumerate(trials)])
        theirs = kept.loc[kept["case"] == case, list(GRF_TESTS)].reset_index(drop=True)
        tables.append(ours.join(theirs).assign(rows=n_rows, effect=effect, clusters=is_clustered))
    report_power(pd.concat(tables).set_index(["rows", "effect", "clusters"]))


def report_power(p_values):
    def show(title, rejects, by):
        rates = rejects.groupby(by, sort=False).mean()
        rates.insert(0, "trials", rejects.groupby(by, sort=False).size())
        print(f"{title}\n{rates.round(3).to_markdown()}\n")

    is_null = p_values.index.get_level_values("effect") == "none"
    rejects = p_values < 0.05
    show("Size", rejects[is_null], "clusters")
    for by in (["rows", "clusters"], ["effect", "clusters"]):
        show("Power", rejects[~is_null], by)
    for clusters, own in rejects[~is_null].groupby("clusters"):
        best = own[list(GRF_TESTS)].mean().idxmax()
        lead = own.drop(columns=list(GRF_TESTS)).astype(float).sub(own[best].astype(float), axis=0)
        print(f"Clusters: {clusters}. Power less that of {best}, grf's best, in {len(own)} trials")
        print(lead.agg(["mean", "sem"]).round(3).to_markdown(), end="\n\n")
    print("Power in all")
    print(rejects[~is_null].agg(["mean", "sem"]).round(3).to_markdown())


def estimates_of(hte):
    """Every table's estimates and errors, by table and row."""
    curve = hte.targeting(cost=0.5, shares=[0.1, 0.3, 0.5, 0.9])
    tables = {
        "ate": hte.ate().expand_dims("row"),
        "blp": hte.blp(),
        "gates": hte.gates(),
        "clan": hte.clan(),
        "rate": hte.rate().expand_dims("row"),
        "targeting": curve.rename(gain="estimate"),
        "advantage": curve.drop_vars("se").rename(advantage="estimate", advantage_se="se"),
        "policy": hte.policy(cost=0.5, n_jobs=1).gains,
        "projection": hte.projection(),
    }
    return pd.concat(
        {name: table[["estimate", "se"]].to_pandas() for name, table in tables.items()}
    )


def seeds(arguments, n_seeds=12):
    """1,000 rows, 10 covariates and a modest linear moderator, with every option at its default."""
    rng = np.random.default_rng(arguments.seed)
    x = rng.normal(size=(1000, 10))
    treat = rng.permutation(1000) % 2
    y = x[:, 1] + treat * (0.5 + 0.2 * x[:, 0]) + rng.normal(size=1000)
    trial = pd.DataFrame(x).add_prefix("x").assign(y=y, treat=treat)
    moves = {}
    for method in (rct.causal_forest, rct.generic_ml):
        fits = []
        p_values = []
        for seed in range(n_seeds):
            hte = method("y ~ .", trial, seed=seed, n_jobs=1).hte
            table = estimates_of(hte)
            if method is rct.causal_forest:
                table = pd.concat(
                    [table, pd.concat({"predict": hte.predict()[["estimate", "se"]].to_pandas()})]
                )
            fits.append(table)
            p_values.append(one_sided_p(hte.blp().sel(term="het")))
        by_row = pd.concat(fits).groupby(level=[0, 1], sort=False)
        in_errors = by_row["estimate"].std() / by_row["se"].mean()
        moves[method.__name__] = in_errors.groupby(level=0, sort=False).agg(["median", "max"])
        print(
            f"{method.__name__}: the verdict's p runs from {min(p_values):.4f} to "
            f"{max(p_values):.4f};",
            end=" ",
        )
        print(f"top less bottom moves by {in_errors['gates', 'top-bottom']:.2f}")
    print(f"The SD over {n_seeds} seeds in standard errors, over each table's rows")
    print(pd.concat(moves, axis=1).round(2).to_markdown())


def rules(arguments, n_trials=20, n_rows=4000):
    """The best rule is a tree of depth two, among ten covariates.

    Treatment gains or loses `size` SDs of the noise.
    """

    def draw(n_rows, size, rng):
        x = pd.DataFrame(rng.normal(size=(n_rows, 10))).add_prefix("x")
        gains = np.where(x["x0"] > 0.2, x["x1"] > -0.5, x["x2"] > 0.8)
        return x, np.where(gains, size, -size)

    rows = []
    for size, number in itertools.product((0.5, 0.3), range(n_trials)):
        rng = np.random.default_rng([arguments.seed, number])
        x, effects = draw(n_rows, size, rng)
        treat = rng.permutation(n_rows) % 2
        trial = x.assign(y=x["x3"] + treat * effects + rng.normal(size=n_rows), treat=treat)
        rule = rct.causal_forest(
            "y ~ .", trial, n_trees=50, n_splits=20, seed=number, n_jobs=1
        ).hte.policy(n_jobs=1)
        people, effects = draw(100_000, size, rng)
        gain = np.mean(rule.predict(people) * effects)
        best = effects.clip(0).mean()
        rows.append(
            {
                "size": size,
                "share of the best gain": gain / best,
                "reported over true": rule.value / gain,
            }
        )
    print(pd.DataFrame(rows).groupby("size").agg(["mean", "sem", "min"]).round(3).to_markdown())


def main():
    studies = {"power": power, "seeds": seeds, "rules": rules}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies the numbers of trials of `power`"
    )
    parser.add_argument("--peer", type=Path, help="a CSV file that keeps grf's p-values")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        studies[arguments.study](arguments)


if __name__ == "__main__":
    main()
