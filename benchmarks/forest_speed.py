"""The causal forest beside grf: time and error on three simulated effects, then growth with ten times the rows.

    python benchmarks/forest_speed.py

"Same work" is what grf's `causal_forest` does given the propensity: a 500-tree centring forest, 2,000 honest trees on
all 50 covariates, and out-of-bag effects. "Whole call" adds reading the data, the pilot, the five held-out forests, and
the average effect, BLP, GATES and CLAN.
"""

import multiprocessing
import resource
import sys
import time

import numpy as np
import pandas as pd
from grf_peer import run_grf
from scipy import special

import bayesrct as rct
from bayesrct.heterogeneity.trees import Grower, find_edges, to_bins

ROWS, COVARIATES, TREES, THREADS = 5315, 50, 2000, 2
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
    y = y - grower.means_out_of_bag(grower.grow(bins, units, y, TREES // 4, rng), bins, units)
    grown = grower.grow(bins, units, y, TREES, rng, trial["treat"].to_numpy() - 0.5)
    return grower.effects(grown.trees, bins, units, grown.in_bag)[0]


def whole_call(trial):
    hte = rct.causal_forest("y ~ .", trial, propensity=0.5, n_trees=TREES, seed=1, n_jobs=THREADS).hte
    hte.ate(), hte.blp(), hte.gates(), hte.clan()
    return hte.cate().values


def timed(work, trial):
    wall, cpu = time.perf_counter(), time.process_time()
    cate = work(trial)
    return time.perf_counter() - wall, time.process_time() - cpu, cate


def growth(n):
    whole_call(simulate("smooth steps", 200, 0)[0])
    wall, cpu, _ = timed(whole_call, simulate("smooth steps", n, 0)[0])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return {"rows": n, "wall s": wall, "CPU s": cpu, "peak GB": peak}


def main():
    whole_call(simulate("smooth steps", 200, 0)[0])  # compile, or load the compiled code
    rows = []
    for seed, effect in enumerate(EFFECTS):
        trial, truth = simulate(effect, ROWS, seed)
        grf = run_grf([trial], TREES, THREADS)[0]
        runs = {
            "grf": (grf.wall, grf.cpu, grf.cate),
            "same work": timed(same_work, trial),
            "whole call": timed(whole_call, trial),
        }
        for name, (wall, cpu, cate) in runs.items():
            ratios = {"grf's wall / this": grf.wall / wall, "grf's CPU / this": grf.cpu / cpu}
            rmse = np.sqrt(np.mean((cate - truth) ** 2))
            rows.append({"effect": effect, "work": name, "wall s": wall, "CPU s": cpu, **ratios, "RMSE": rmse})
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".3f"), end="\n\n", flush=True)

    # A fresh process for each size, so that the peak memory is that size's own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = pd.DataFrame([pool.apply(growth, [n]) for n in (ROWS, 10 * ROWS)])
    print(sizes.to_markdown(index=False, floatfmt=(".0f", ".2f", ".2f", ".2f")))
    wall, cpu = (sizes[name][1] / sizes[name][0] for name in ("wall s", "CPU s"))
    print(
        f"Growth: {wall:.1f} in wall time, {cpu:.1f} in CPU; n log n gives {10 * np.log(10 * ROWS) / np.log(ROWS):.1f}"
    )


if __name__ == "__main__":
    main()
