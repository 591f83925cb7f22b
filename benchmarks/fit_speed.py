"""`rct.fit` beside plain Bambi with nutpie, at 4 x 1,000 draws.

    python -m benchmarks.fit_speed firms
    python -m benchmarks.fit_speed microcredit [--bambi]    # Bambi takes about 20 minutes
    python -m benchmarks.fit_speed scaling
    python -m benchmarks.fit_speed shapes
    python -m benchmarks.fit_speed imports

Every first fit runs in a new process, and its time includes the imports. Leave
PYTHONDONTWRITEBYTECODE unset.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

MICROCREDIT = Path(__file__).resolve().parents[2] / "shared" / "data" / "microcredit.csv"
SKEWED = {"mu": 0.0, "sigma": 0.4, "alpha": 3.0}


def simulated(rows, strata, covariates, seed, equal_sizes=True):
    """The formula and data of a stratified trial."""
    rng = np.random.default_rng(seed)
    block = np.sort(np.arange(rows) % strata if equal_sizes else rng.integers(strata, size=rows))
    lags = {f"lag{k}": rng.normal(size=rows) for k in range(1, covariates + 1)}
    treat = np.arange(rows) % 2
    y = (
        0.2 * treat
        + 0.3 * sum(lags.values())
        + rng.normal(0, 0.4, strata)[block]
        + rng.normal(size=rows)
    )
    data = pd.DataFrame({"strata": block, "treat": treat, **lags, "y": y}, copy=False)
    return f"y ~ treat + {' + '.join(lags)} + (1|strata)", data


def fit_ours(formula, data, prior):
    import bayesrct as rct

    priors = {"treat": rct.Prior("SkewNormal", **prior)} if prior else {}
    return rct.fit(formula, data, priors=priors, seed=1)


def fit_bambi(formula, data, prior):
    import bambi

    priors = {"treat": bambi.Prior("SkewNormal", **prior)} if prior else None
    if "site" in formula:
        formula = bambi.Formula(formula, "sigma ~ 0 + site")
    model = bambi.Model(formula, data, priors=priors)
    return model.fit(
        draws=1000, chains=4, inference_method="nutpie", random_seed=1, progressbar=False
    )


def smallest_ess(fit):
    import arviz

    return min(
        float(values.min())
        for values in arviz.ess(fit["posterior"].to_dataset()).data_vars.values()
    )


def measure(package, work):
    """Run in a new process: print each fit's time and smallest bulk ESS, and the peak memory."""
    if work == "firms":
        jobs = [(*simulated(200, 50, 5, seed), SKEWED | {"mu": seed / 20}) for seed in range(6)]
    elif work == "microcredit":
        data = pd.read_csv(MICROCREDIT).dropna(subset=["profit", "treat"])
        jobs = [("profit ~ treat + (1 + treat | site)", data, None)]
    else:
        rows, strata, equal_sizes = json.loads(work)
        jobs = [
            (*simulated(200, 50, 10, 0), None),
            (*simulated(rows, strata, 10, 0, equal_sizes), None),
        ]
    seconds, ess = [], []
    for job in jobs:
        start = time.perf_counter()
        fit = {"ours": fit_ours, "bambi": fit_bambi}[package](*job)
        seconds.append(time.perf_counter() - start)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        ess.append(
            smallest_ess(fit) if work in ("firms", "microcredit") else fit.attrs["min_ess_bulk"]
        )
    print(json.dumps({"seconds": seconds, "ess": ess, "GB": memory}))


def in_new_process(package, work, **environment):
    command = [sys.executable, "-m", "benchmarks.fit_speed", "measure", package, work]
    done = subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ | environment
    )
    return json.loads(done.stdout.splitlines()[-1])


def firms():
    found = {}
    for package in ("ours", "bambi"):
        with tempfile.TemporaryDirectory() as cache:
            caches = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            cold, *warm = (in_new_process(package, "firms", **caches) for _ in range(4))
        found[package] = {
            "first fit, cold cache (s)": cold["seconds"][0],
            "first fit, warm cache (s)": np.median([run["seconds"][0] for run in warm]),
            "later fits (s)": np.median([run["seconds"][1:] for run in warm]),
            "smallest ESS, median over fits": np.median(cold["ess"]),
        }
    print(pd.DataFrame(found).eval("ratio = bambi / ours").round(2))


def microcredit(*flags):
    in_new_process("ours", "microcredit")
    for package in ["ours"] * 3 + ["bambi"] * ("--bambi" in flags):
        print(package, in_new_process(package, "microcredit"), flush=True)


def scaling():
    for equal_sizes in (True, False):
        for rows, strata in ((100_000, 500), (1_000_000, 5_000)):
            found = in_new_process("ours", json.dumps([rows, strata, equal_sizes]))
            sizes = "equal" if equal_sizes else "unequal"
            print(
                f"{rows:,} rows, {strata:,} {sizes} strata: {found['seconds'][1]:.1f} s, "
                f"{found['GB']:.2f} GB"
            )


def two_waves(people=5000, clusters=150):
    rng = np.random.default_rng(0)
    person = np.arange(2 * people) // 2
    village = rng.integers(clusters, size=people)[person]
    data = pd.DataFrame(
        {"id": person, "village": village, "treat": village % 2, "post": np.arange(2 * people) % 2}
    )
    levels = rng.normal(0, 0.4, clusters)[village] + rng.normal(size=people)[person]
    return data.assign(y=levels + 0.3 * data.treat * data.post + rng.normal(size=len(data)))


def shapes():
    """Repeat fits of trials that are wide or deep, and the cost of further priors."""
    import bayesrct as rct

    def seconds(call):
        times = []
        for _ in range(3):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return np.median(times)

    waves = two_waves()
    found = seconds(lambda: rct.fit("y ~ treat * post + (1|id)", waves, cluster="village", seed=1))
    print(f"Two waves of 5,000 people in 150 clusters: {found:.2f} s")
    for covariates in (20, 200):
        trial = simulated(2000, 50, covariates, 0)
        print(
            f"2,000 rows, 50 strata, {covariates} covariates: "
            f"{seconds(partial(fit_ours, *trial, None)):.2f} s"
        )

    formula, data = simulated(2000, 50, 5, 0)
    priors = {mean: rct.ElicitedPrior(1, mean, 0.1, 2) for mean in (-0.1, 0, 0.05, 0.1, 0.3)}
    outcomes = {
        "bernoulli": data.y > 0,
        "negativebinomial": np.floor(np.exp(data.y)),
        "hurdle_lognormal": data.y.clip(0),
    }
    for family, y in outcomes.items():
        fit = partial(
            rct.fit, formula, data.assign(y=y), family=family, priors={"treat": priors[0]}, seed=1
        )
        one = seconds(fit)
        five = seconds(lambda fit=fit: fit().rct.compare_priors(priors))
        print(f"{family}: one prior {one:.2f} s, five {five:.2f} s, ratio {five / one:.2f}")


def imports():
    def seconds(package):
        code = (
            f"import time; start = time.perf_counter(); import {package}; "
            "print(time.perf_counter() - start)"
        )
        return float(subprocess.check_output([sys.executable, "-c", code]))

    ours, peer = np.median([[seconds("bayesrct"), seconds("xarray")] for _ in range(11)], axis=0)
    print(f"import bayesrct: {ours:.2f} s; import xarray: {peer:.2f} s; ratio {ours / peer:.2f}")


if __name__ == "__main__":
    {part.__name__: part for part in (firms, microcredit, scaling, shapes, imports, measure)}[
        sys.argv[1]
    ](*sys.argv[2:])
