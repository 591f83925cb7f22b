"""Size, coverage and power of the heterogeneity tests on simulated trials, beside grf's calibration test.

    python benchmarks/heterogeneity_study.py [--forests 1000] [--generic 150] [--power 100] [--design D] [--no-grf]

To afford many trials, forests have 200 trees, and generic ML has 6 splits of the elastic net and a 20-tree forest.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from grf_peer import run_grf
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits

import bayesrct as rct

EFFECT = 1.0
N_TREES, GRF_TREES = 200, 500
DESIGNS = {
    "no clusters": {},
    "40 clusters": {"cluster": "cluster"},
    "20 pairs of clusters": {"cluster": "cluster", "strata": "pair"},
}


def simulate(design, spread, rng):
    """800 units and 12 covariates. Clusters differ in size, share a fifth of the noise, and fix 3 covariates."""
    n, clustered = 800, design != "no clusters"
    n_clusters = 40 if clustered else n
    cluster = np.repeat(np.arange(n_clusters), 1 + rng.multinomial(n - n_clusters, rng.dirichlet([5] * n_clusters)))
    x = rng.normal(size=(n, 12))
    x[:, 9:] = rng.normal(size=(n_clusters, 3))[cluster]
    noise = np.sqrt(0.8) * rng.normal(size=n) + np.sqrt(0.2) * rng.normal(size=n_clusters)[cluster]
    if "strata" in DESIGNS[design]:
        treat = (cluster % 2 == rng.integers(2, size=20)[cluster // 2]).astype(int)
        noise += 0.5 * rng.normal(size=20)[cluster // 2]
    else:
        treat = rng.permutation(n_clusters)[cluster] % 2
    y = x[:, 1] + 0.3 * x[:, 9] + treat * (EFFECT + spread * np.sign(x[:, 0])) + noise
    columns = {"y": y, "treat": treat, "cluster": cluster, "pair": cluster // 2}
    kept = {name: columns[name] for name in ("y", "treat", *DESIGNS[design].values())}
    return pd.DataFrame(x).add_prefix("x").assign(**kept)


def analyse(method, trial, design, seed):
    options = {**DESIGNS[design], "seed": seed, "n_jobs": 1}
    if method == "causal forest":
        hte = rct.causal_forest("y ~ .", trial, n_trees=N_TREES, **options).hte
    else:
        small_forest = RandomForestRegressor(20, min_samples_leaf=5, max_features=1 / 3)
        hte = rct.generic_ml("y ~ .", trial, learners=["elastic_net", small_forest], n_splits=6, **options).hte
    ate, blp = hte.ate(), hte.blp()
    return {
        "BLP rejects": float(blp.p_value.sel(term="het")) < 0.05,
        "top-bottom rejects": float(hte.gates().p_value.sel(group="top-bottom")) < 0.05,
        "found": hte.found(),
        "ate() covers": bool(ate.lower < EFFECT < ate.upper),
        "BLP's ate covers": bool(blp.lower[0] < EFFECT < blp.upper[0]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forests", type=int, default=1000, help="trials without heterogeneity, for the forest")
    parser.add_argument("--generic", type=int, default=150, help="the same, for generic ML")
    parser.add_argument("--power", type=int, default=100, help="trials with heterogeneity, and all of grf's")
    parser.add_argument("--design", action="append", choices=DESIGNS, help="run only this design; may be repeated")
    parser.add_argument("--no-grf", action="store_true")
    options = parser.parse_args()
    rows = []
    for design in options.design or DESIGNS:
        d = list(DESIGNS).index(design)
        for s, spread in enumerate((0.0, 0.3)):
            counts = (options.power, options.power) if spread else (options.forests, options.generic)
            trials = [
                simulate(design, spread, np.random.default_rng([d, s, k])) for k in range(max(*counts, options.power))
            ]
            case = {"design": design, "SD of effects": spread}
            for method, count in zip(("causal forest", "generic ML"), counts, strict=True):
                results = pd.DataFrame([analyse(method, trial, design, k) for k, trial in enumerate(trials[:count])])
                rows.append({**case, "method": method, "trials": count, **results.mean()})
            if not options.no_grf:
                t = np.array([fit.calibration_t for fit in run_grf(trials[: options.power], GRF_TREES, 1)])
                # grf's own test is one-sided at 5%; "found" is one-sided at 2.5%.
                rejects = {
                    "BLP rejects": np.mean(t > stats.norm.ppf(0.95)),
                    "found": np.mean(t > stats.norm.ppf(0.975)),
                }
                rows.append({**case, "method": "grf calibration", "trials": len(t), **rejects})
            print(*(row for row in rows if case.items() <= row.items()), sep="\n", file=sys.stderr, flush=True)
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".3f").replace("nan", "   "))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
