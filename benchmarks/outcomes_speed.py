"""Time sixteen outcomes in one fit, beside sixteen fits, on simulated trials of 5,000 rows."""

import time
from functools import partial

import numpy as np
import pandas as pd

import bayesrct as rct

OUTCOMES = [f"y{at}" for at in range(16)]
DESIGNS = {
    "no covariates": ("treat", {}),
    "own lags, 20 strata": ("treat + {outcome}_lag", {"strata": "stratum"}),
    "own lags, 100 clusters": ("treat + {outcome}_lag", {"cluster": "village"}),
}


def trial(is_clustered, rows=5000):
    rng = np.random.default_rng(0)
    village = np.arange(rows) // 50
    treat = village % 2 if is_clustered else rng.integers(2, size=rows)
    columns = {"treat": treat, "village": village, "stratum": village % 20}
    shared = rng.normal(size=rows)
    for name in OUTCOMES:
        columns[f"{name}_lag"] = rng.normal(size=rows)
        columns[name] = 0.1 * treat + columns[f"{name}_lag"] + shared + rng.normal(size=rows)
    return pd.DataFrame(columns)


def together(right, data, keywords):
    return rct.fit(f"c({', '.join(OUTCOMES)}) ~ {right}", data, seed=1, **keywords)


def apart(right, data, keywords):
    formulas = [f"{name} ~ {right.format(outcome=name)}" for name in OUTCOMES]
    return [rct.fit(formula, data, seed=1, **keywords) for formula in formulas]


def seconds(call, repeats=5):
    """The least processor time of some calls."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def main():
    rows = {}
    for name, (right, keywords) in DESIGNS.items():
        arguments = (right, trial("cluster" in keywords), keywords)
        rows[name] = {way.__name__: seconds(partial(way, *arguments)) for way in (together, apart)}
    table = pd.DataFrame(rows).T
    print(table.assign(ratio=table["together"] / table["apart"]).round(3).to_string())


if __name__ == "__main__":
    main()
