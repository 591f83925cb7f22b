"""The groups' posterior beside stochtree's Bayesian causal forest (BCF), on one thread each.

    STOCHTREE=path/to/python python -m benchmarks.bcf_comparison [--trials 12] [--draws 250]
    STOCHTREE=path/to/python python -m benchmarks.bcf_comparison --times

Both estimate the effects of the same fifths, which the forest's held-out predictions define. BCF is
also judged on its own fifths. It has its default priors, four chains, and an intercept for each
cluster. For `payday.csv` to have a known truth, its arms are shuffled and an effect is added.
`--times` fits that trial as it is, and one simulated trial, with 4 x 1,000 draws.
"""

import argparse
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesrct as rct
from bayesrct.core.process import ignore_warnings
from bayesrct.heterogeneity.inference import cross_fitting_of
from benchmarks.as_run_speed import read
from benchmarks.study.who_gains import simulate

NOT_COVARIATES = ["y", "treat", "cluster", "effect"]


def payday():
    trial = read("payday")
    trial = trial.rename(columns={"outcome_correct_ans_per_second": "y", "before_payday": "treat"})
    return trial.drop(columns=trial.filter(like="outcome_"))


def payday_shuffled(rng, harm):
    """The harm, in SDs, is to the poorer half of the young and the old."""
    trial = payday()
    trial["treat"] = rng.permutation(trial["treat"])
    is_poor = trial["current_income"] < trial["current_income"].median()
    trial["effect"] = -harm * (is_poor & ~trial["age"].between(35, 65))
    return trial.assign(y=trial["y"] / trial["y"].std() + trial["treat"] * trial["effect"])


clustered = partial(simulate, units=1200, clusters=60)
CASES = {
    "clusters, one effect": partial(clustered, moderator="none", spread=0),
    "clusters, a line": partial(clustered, moderator="line", spread=0.3),
    "clusters, a U": partial(clustered, moderator="U", spread=0.3),
    "payday, no effect": partial(payday_shuffled, harm=0.0),
    "payday, some harmed": partial(payday_shuffled, harm=0.5),
}


def by_bcf(trial, chains, draws):
    """Draws of the units' effects, as (unit, draw), and the seconds that they took."""
    arrays = {name: trial[name].to_numpy(float) for name in ("y", "treat")}
    arrays["x"] = trial.drop(columns=NOT_COVARIATES, errors="ignore").to_numpy(float)
    if "cluster" in trial:
        arrays["cluster"] = trial["cluster"].to_numpy()
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/trial.npz"
        np.savez(path, **arrays)
        script = Path(__file__).with_name("bcf_peer.py")
        subprocess.run([os.environ["STOCHTREE"], script, path, str(chains), str(draws)], check=True)
        with np.load(path) as found:
            return found["effects"], found["seconds"].item()


def by_forest(trial):
    """The default forest, its groups' posterior, and the seconds that each took."""
    covariates = " + ".join(trial.columns.difference(NOT_COVARIATES))
    cluster = "cluster" if "cluster" in trial else None
    start = time.process_time()
    with ignore_warnings(UserWarning):
        forest = rct.causal_forest(f"y ~ {covariates}", trial, cluster=cluster, seed=1, n_jobs=1)
    fitted = time.process_time()
    groups = forest.hte.posterior(seed=1)
    return forest, groups, fitted - start, time.process_time() - fitted


def in_fifths(forest, values):
    """The means of (unit, column) values in the forest's held-out fifths."""
    return cross_fitting_of(forest).group_means(values, 5)


def scored(truth, draws):
    """`draws` has a row for each element of the truth."""
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=-1)
    return {
        "rmse": np.mean((draws.mean(axis=-1) - truth) ** 2),
        "coverage": np.mean((lower <= truth) & (truth <= upper)),
        "width": np.mean(upper - lower),
    }


def compare(trial, draws):
    """Each method's squared error, coverage and width, on one trial."""
    forest, groups, *_ = by_forest(trial)
    bcf, _ = by_bcf(trial, 4, draws)
    effect = trial["effect"].to_numpy()
    truth = in_fifths(forest, effect[:, None])[:, 0]
    pooled = groups.rct.site_effects().to_numpy().reshape(-1, 5).T
    raw = forest.hte.gates().isel(group=slice(5))
    own = np.argsort(bcf.mean(axis=1)).reshape(5, -1)
    return {
        ("average", "posterior"): scored(effect.mean(), pooled.mean(axis=0)),
        ("average", "BCF"): scored(effect.mean(), bcf.mean(axis=0)),
        ("fifths", "raw"): {"rmse": np.mean((raw["estimate"].to_numpy() - truth) ** 2)},
        ("fifths", "posterior"): scored(truth, pooled),
        ("fifths", "BCF"): scored(truth, in_fifths(forest, bcf)),
        ("its own fifths", "BCF"): scored(effect[own].mean(axis=1), bcf[own].mean(axis=1)),
        ("units", "forest"): {"rmse": np.mean((forest.hte.cate().to_numpy() - effect) ** 2)},
        ("units", "BCF"): scored(effect, bcf),
    }


def times():
    trials = {"simulated": CASES["clusters, a line"](np.random.default_rng(1)), "payday": payday()}
    by_forest(trials["simulated"])
    for name, trial in trials.items():
        forest, groups, fitting, pooling = by_forest(trial)
        bcf, seconds = by_bcf(trial, 4, 1000)
        _, quickest = by_bcf(trial, 1, 100)
        print(
            f"{name}: forest {fitting:.2f} s, posterior {pooling:.2f} s; BCF {seconds:.1f} s, "
            f"or {quickest:.1f} s for its default 100 draws"
        )
        fifths = in_fifths(forest, bcf)
        fifths = np.vstack([fifths.mean(axis=0), fifths])
        table = groups.rct.summary().iloc[:6][["unpooled", "unpooled_se", "mean", "sd"]]
        print(table.assign(bcf=fifths.mean(axis=1), bcf_sd=fifths.std(axis=1)).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--draws", type=int, default=250, help="in each of BCF's four chains")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--times", action="store_true")
    arguments = parser.parse_args()
    if arguments.times:
        return times()
    for name, make in CASES.items():
        rng = np.random.default_rng(arguments.seed)
        scores = [compare(make(rng), arguments.draws) for _ in range(arguments.trials)]
        table = sum(pd.DataFrame(one).T for one in scores) / len(scores)
        print(f"{name}\n{table.assign(rmse=table['rmse'] ** 0.5).round(3)}\n", flush=True)


if __name__ == "__main__":
    main()
