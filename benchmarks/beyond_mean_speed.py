"""Time 19 quantile effects of the seven microcredit trials, beside a cluster bootstrap of the
sites' own quantiles.

    python -m benchmarks.beyond_mean_speed microcredit.csv

The fit has 4 x 1,000 draws, and each time is the median of three calls after the first. The
bootstrap is what a user would write with numpy: it pools nothing, and its time for 4,000 draws is
scaled up from 100.
"""

import sys

import numpy as np
import pandas as pd

import bayesrct as rct
from benchmarks.sites_speed import repeat

QUANTILES = np.arange(1, 20) / 20


def bootstrap(households, outcome, draws, seed):
    rng = np.random.default_rng(seed)
    for _, arm in households.groupby(["site", "treat"]):
        clusters = pd.factorize(arm["cluster"].fillna(arm.index.to_series()))[0]
        for _ in range(draws):
            weights = rng.exponential(size=clusters.max() + 1)[clusters]
            np.quantile(arm[outcome], QUANTILES, weights=weights, method="inverted_cdf")


def time_outcome(households, outcome):
    households = households.dropna(subset=["treat", outcome])
    formula = f"{outcome} ~ treat + (1 + treat | site)"
    seconds, fit = repeat(lambda seed: rct.fit(formula, households, cluster="cluster", seed=seed))
    times = {"the fit": seconds}
    for of in ("effect", "sites", "new_site"):
        times[f"quantile_effects, of={of}"] = repeat(
            lambda _, of=of: fit.rct.quantile_effects(QUANTILES, of)
        )[0]
    times["quantile_summary"] = repeat(lambda _: fit.rct.quantile_summary(QUANTILES))[0]
    times["cluster bootstrap"] = (
        40 * repeat(lambda seed: bootstrap(households, outcome, 100, seed), times=1)[0]
    )
    return times


if __name__ == "__main__":
    data = pd.read_csv(sys.argv[1])
    print(
        pd.DataFrame(
            {outcome: time_outcome(data, outcome) for outcome in ("profit", "consumption")}
        ).round(2)
    )
