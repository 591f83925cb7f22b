"""The repeat fit of ordinal and survival outcomes, beside the nearest Bambi models with nutpie.

    python -m benchmarks.ordered_speed [--draws 1000] [--data FOLDER]

Each model is fitted once, so that its compiled code is in the caches, and then timed with another
seed. For bayesrct that is all of `rct.fit` and the ratio; for Bambi, `Model` and `Model.fit`. Both
draw four chains.

Bambi has the cumulative logit. It has no piecewise hazard, so that is its Poisson model of a row
for each patient and piece of time. Its Weibull model, which has no flexible baseline, is timed too.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesrct as rct
from bayesrct.distributions.quiet_bambi import bambi
from benchmarks.family_speed import diagnostics

PIECES = 10


def ours(formula, data, *, seed, draws, ratio, **options):
    fit = rct.fit(formula, data, seed=seed, draws=draws, **options)
    getattr(fit.rct, ratio)()
    return fit


def theirs(formula, data, *, seed, draws, **options):
    model = bambi.Model(formula, data, **options)
    return model.fit(
        draws=draws,
        tune=draws,
        chains=4,
        inference_method="nutpie",
        random_seed=seed,
        progressbar=False,
    )


def by_piece(deaths):
    """A row for each piece of time that a patient lived into."""
    inner = deaths.query("status == 1")["years"].quantile(np.arange(1, PIECES) / PIECES).to_numpy()
    pieces = pd.DataFrame(
        {"piece": range(PIECES), "start": np.append(0, inner), "end": np.append(inner, np.inf)}
    )
    rows = deaths.merge(pieces, how="cross").query("years > start")
    return rows.assign(
        died=rows["status"] * (rows["years"] <= rows["end"]),
        log_exposure=np.log(np.minimum(rows["years"], rows["end"]) - rows["start"]),
    )


def comparisons(folder):
    """For each trial, our fit and then Bambi's."""
    strep = pd.read_csv(folder / "strep_tb.csv")
    strep["level"] = pd.Categorical(strep["rad_num"], ordered=True)
    deaths = pd.read_csv(folder / "colon.csv").query("etype == 2")
    deaths = deaths.assign(
        years=deaths["time"] / 365.25, censoring=np.where(deaths["status"], "none", "right")
    )
    ordinal = {"treatment": "arm", "control": "Control", "family": "ordinal", "ratio": "odds_ratio"}
    survival = {
        "treatment": "rx",
        "control": "Obs",
        "family": "survival",
        "horizon": 5,
        "ratio": "hazard_ratio",
    }
    piecewise = "died ~ rx + node4 + C(piece) + offset(log_exposure)"
    return {
        "strep_tb": {
            "bayesrct": partial(ours, "level ~ arm + gender", strep, **ordinal),
            "Bambi, cumulative": partial(
                theirs, "level ~ arm + gender", strep, family="cumulative"
            ),
        },
        "colon": {
            "bayesrct": partial(ours, "Surv(years, status) ~ rx + node4", deaths, **survival),
            "Bambi, piecewise": partial(theirs, piecewise, by_piece(deaths), family="poisson"),
            "Bambi, Weibull": partial(
                theirs, "censored(years, censoring) ~ rx + node4", deaths, family="weibull"
            ),
        },
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument(
        "--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for trial, fits in comparisons(options.data).items():
        seconds = {}
        for name, fit in fits.items():
            fit(seed=1, draws=options.draws)
            start = time.perf_counter()
            start_cpu = time.process_time()
            result = fit(seed=2, draws=options.draws)
            seconds[name] = time.perf_counter() - start
            cpu = time.process_time() - start_cpu
            print(
                f"{trial}, {name}: {seconds[name]:.2f} s ({cpu:.2f} CPU s), "
                f"{seconds[name] / seconds['bayesrct']:.1f} times ours; smallest ESS "
                f"{diagnostics(result)['ess']:,.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
