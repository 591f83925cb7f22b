"""`rct.fit` beside plain Bambi with nutpie, at 4 x 1,000 draws.

    python -m benchmarks.fit_speed firms
    python -m benchmarks.fit_speed microcredit [--bambi]    # Bambi takes about 20 minutes
    python -m benchmarks.fit_speed scaling
    python -m benchmarks.fit_speed imports

Every first fit runs in a new process, and its time includes the imports. Leave PYTHONDONTWRITEBYTECODE unset.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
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
    data = pd.DataFrame({"strata": block, "treat": np.arange(rows) % 2, **lags}, copy=False)
    data["y"] = 0.2 * data.treat + 0.3 * sum(lags.values()) + rng.normal(0, 0.4, strata)[block] + rng.normal(size=rows)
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
    return model.fit(draws=1000, chains=4, inference_method="nutpie", random_seed=1, progressbar=False)


def smallest_ess(fit):
    import arviz

    return min(float(values.min()) for values in arviz.ess(fit["posterior"].to_dataset()).data_vars.values())


def measure(package, work):
    """Run in a new process: print each fit's time and smallest bulk ESS, and the peak memory."""
    if work == "firms":
        jobs = [(*simulated(200, 50, 5, seed), SKEWED | {"mu": seed / 20}) for seed in range(6)]
    elif work == "microcredit":
        data = pd.read_csv(MICROCREDIT).dropna(subset=["profit", "treat"])
        jobs = [("profit ~ treat + (1 + treat | site)", data, None)]
    else:
        rows, strata, equal_sizes = json.loads(work)
        jobs = [(*simulated(200, 50, 10, 0), None), (*simulated(rows, strata, 10, 0, equal_sizes), None)]
    seconds, ess = [], []
    for job in jobs:
        start = time.perf_counter()
        fit = {"ours": fit_ours, "bambi": fit_bambi}[package](*job)
        seconds.append(time.perf_counter() - start)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        ess.append(smallest_ess(fit) if work in ("firms", "microcredit") else fit.attrs["min_ess_bulk"])
    print(json.dumps({"seconds": seconds, "ess": ess, "GB": memory}))


def in_new_process(package, work, **environment):
    command = [sys.executable, "-m", "benchmarks.fit_speed", "measure", package, work]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | environment)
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
            print(f"{rows:,} rows, {strata:,} {sizes} strata: {found['seconds'][1]:.1f} s, {found['GB']:.2f} GB")


def imports():
    def seconds(package):
        code = f"import time; start = time.perf_counter(); import {package}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    ours, peer = np.median([[seconds("bayesrct"), seconds("xarray")] for _ in range(11)], axis=0)
    print(f"import bayesrct: {ours:.2f} s; import xarray: {peer:.2f} s; ratio {ours / peer:.2f}")


if __name__ == "__main__":
    {part.__name__: part for part in (firms, microcredit, scaling, imports, measure)}[sys.argv[1]](*sys.argv[2:])
