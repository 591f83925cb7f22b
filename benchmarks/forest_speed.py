"""The wall-clock times of `heterogeneity`, on two threads: the forest beside grf, the policy tree,
and generic ML.

    python -m benchmarks.forest_speed [--effects 3] [--rows 5315] [--morocco PATH] [--growth]

"Same work" is what grf's `causal_forest` does given the propensity: a 500-tree centring forest,
2,000 honest trees on all 50 covariates, and out-of-bag effects. "Whole call" adds reading the data,
the pilot, the 100 splits, and the average effect, BLP, GATES and CLAN. `--growth` times the whole
call again with ten times the rows.
"""

import argparse
import multiprocessing
import resource
import sys
import time

import numpy as np
import pandas as pd
from scipy import special

import bayesrct as rct
from bayesrct.heterogeneity.tree_search import best_tree
from bayesrct.heterogeneity.trees import Grower, find_edges, to_bins
from benchmarks.grf_peer import run_grf

COVARIATES = 50
TREES = 2000
THREADS = 2
EFFECTS = {
    "smooth steps": lambda x: (1 + special.expit(4 * x[:, 0])) * (1 + special.expit(4 * x[:, 1])),
    "jump and kink": lambda x: 1.0 * (x[:, 0] > 0.5) + 0.5 * np.maximum(x[:, 1], 0) * (x[:, 2] > 0),
    "dense linear": lambda x: x[:, :15] @ np.linspace(0.3, 0.05, 15),
}


def simulate(effect, n, seed):
    rng = np.random.default_rng(seed)
    x, treat = rng.normal(size=(n, COVARIATES)), rng.integers(2, size=n)
    truth = EFFECTS[effect](x)
    y = x[:, 2] + np.maximum(x[:, 3], 0) + (treat - 0.5) * truth + rng.normal(size=n)
    return pd.DataFrame(x).add_prefix("x").assign(y=y, treat=treat), truth


def same_work(trial):
    x, y, units = trial.filter(like="x").to_numpy(), trial["y"].to_numpy(), np.arange(len(trial))
    bins, grower, rng = to_bins(x, find_edges(x)), Grower(THREADS), np.random.default_rng(1)
    centring = grower.grow(bins, units, y, n_trees=TREES // 4, rng=rng)
    y = y - grower.means(centring.trees, bins, units, centring.in_bag)
    grown = grower.grow(bins, units, y, n_trees=TREES, rng=rng, w=trial["treat"].to_numpy() - 0.5)
    return grower.effects(grown.trees, bins, units, grown.in_bag)[0]


def whole_call(trial):
    hte = rct.causal_forest(
        "y ~ .", trial, propensity=0.5, n_trees=TREES, seed=1, n_jobs=THREADS
    ).hte
    hte.ate(), hte.blp(), hte.gates(), hte.clan()
    return hte.cate().values


def timed(work, *arguments, **keywords):
    """The wall and CPU seconds of a call, and its result."""
    wall = time.perf_counter()
    cpu = time.process_time()
    result = work(*arguments, **keywords)
    return time.perf_counter() - wall, time.process_time() - cpu, result


def beside_grf(n_effects, n_rows):
    rows = []
    for seed, effect in enumerate(list(EFFECTS)[:n_effects]):
        trial, truth = simulate(effect, n_rows, seed)
        (grf,) = run_grf([trial], n_trees=TREES, threads=THREADS)
        runs = {
            "grf": (grf.wall, grf.cpu, grf.cate),
            "same work": timed(same_work, trial),
            "whole call": timed(whole_call, trial),
        }
        for name, (wall, cpu, cate) in runs.items():
            ratios = {"grf's wall / this": grf.wall / wall, "grf's CPU / this": grf.cpu / cpu}
            rmse = np.sqrt(np.mean((cate - truth) ** 2))
            rows.append(
                {
                    "effect": effect,
                    "work": name,
                    "wall s": wall,
                    "CPU s": cpu,
                    **ratios,
                    "RMSE": rmse,
                }
            )
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".3f"), end="\n\n", flush=True)


def policy_tree(n_rows):
    trial, _ = simulate("jump and kink", n_rows, 0)
    codes = np.ascontiguousarray(trial.filter(like="x").rank().to_numpy(np.uint32).T - 1)
    everyone = np.ones(n_rows, bool)
    wall, cpu, _ = timed(
        best_tree, codes, trial["y"].to_numpy(), rows=everyone, depth=2, threads=THREADS
    )
    print(
        f"The exact tree of depth 2, {n_rows:,} rows by {COVARIATES} covariates: {wall:.2f} s, "
        f"{cpu:.2f} CPU s"
    )
    hte = rct.causal_forest("y ~ .", trial, n_trees=50, seed=1, n_jobs=THREADS).hte
    wall, cpu, _ = timed(hte.policy, cost=0.5, n_jobs=THREADS)
    print(f"policy(), which adds 100 held-out trees: {wall:.2f} s, {cpu:.2f} CPU s")


def generic_on_morocco(path):
    def call():
        options = {
            "cluster": "village",
            "strata": "pair",
            "n_splits": 100,
            "seed": 1,
            "n_jobs": THREADS,
        }
        hte = rct.generic_ml("loans ~ .", pd.read_csv(path), **options).hte
        return hte.learners(), hte.blp(), hte.gates(), hte.clan()

    first, again = (timed(call)[0] for _ in range(2))
    print(
        f"Generic ML on Morocco, 100 splits and all tables: {first:.2f} s with its workers' "
        f"start, then {again:.2f} s"
    )


def at_size(n_rows):
    whole_call(simulate("smooth steps", 200, 0)[0])
    wall, cpu, _ = timed(whole_call, simulate("smooth steps", n_rows, 0)[0])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )
    return {"rows": n_rows, "wall s": wall, "CPU s": cpu, "peak GB": peak}


def growth(n_rows):
    # A fresh process for each size, so that the peak memory is that size's own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = pd.DataFrame([pool.apply(at_size, [size]) for size in (n_rows, 10 * n_rows)])
    print(sizes.to_markdown(index=False, floatfmt=(".0f", ".2f", ".2f", ".2f")))
    ratios = sizes.iloc[1] / sizes.iloc[0]
    n_log_n = 10 * np.log(10 * n_rows) / np.log(n_rows)
    print(
        f"Growth: {ratios['wall s']:.1f} in wall time, {ratios['CPU s']:.1f} in CPU; n log n "
        f"gives {n_log_n:.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--effects", type=int, default=len(EFFECTS), help="how many to set beside grf"
    )
    parser.add_argument("--rows", type=int, default=5315)
    parser.add_argument("--morocco", help="the path of morocco.csv")
    parser.add_argument("--growth", action="store_true")
    arguments = parser.parse_args()

    # Compile, or load the compiled code.
    small, _ = simulate("smooth steps", 200, 0)
    rct.causal_forest("y ~ x0 + x1", small, n_trees=50, n_splits=2, seed=1).hte.policy()
    beside_grf(arguments.effects, arguments.rows)
    policy_tree(arguments.rows)
    if arguments.morocco:
        generic_on_morocco(arguments.morocco)
    if arguments.growth:
        growth(arguments.rows)


if __name__ == "__main__":
    main()
