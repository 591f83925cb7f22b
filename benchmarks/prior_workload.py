"""The Colombian paper's workload, 16 outcomes x 5 priors on 200 simulated firms, beside Bambi with
nutpie.

    python benchmarks/prior_workload.py [BAMBI_FITS]

It then times the randomisation test, on the Bogota vendors and on JTPA's 11,204 people, from
../shared/data.

Both sides fit the paper's model (five lags, strata effects, one residual SD) with 4 x 1,000 draws.
bayesrct's time is for `effects_table`: all 80 posteriors, and Romano-Wolf p-values from 10,000
redraws. It includes loading its kernel. Bambi's is scaled from a few fits: the first, plus 79 times
the median of the rest. Imports and the fitting of priors to stones, which both sides need, are left
out.
"""

import logging
import sys
import time
import warnings
from pathlib import Path

import bambi as bmb
import numpy as np
import nutpie  # noqa: F401
import pandas as pd

import bayesrct as rct

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
PLAIN = ["exports", "products", "countries", "product_countries", "innovation"]
SKEWED = ["value", "productivity"]


def workload():
    firms, stones, _ = rct.datasets.simulate_colombia()
    priors = {name: rct.elicit(stones[stones["outcome"] == name]) for name in PLAIN + SKEWED}
    for name in SKEWED:
        baseline = firms[f"{name}_lag1"]
        priors[name] = {
            group: prior.percent_to("asinh", baseline) for group, prior in priors[name].items()
        }
    firms = firms.assign(**np.arcsinh(firms.filter(regex="^(value|productivity)_")))
    for period in ["2019", "2020", *(f"lag{lag}" for lag in range(1, 6))]:
        firms[f"index_{period}"] = rct.z_index(
            firms, [f"{name}_{period}" for name in PLAIN + SKEWED]
        )
    priors["index"] = {group: prior.rescale(2) for group, prior in priors["exports"].items()}
    formulas, by_outcome = {}, {}
    for name, groups in priors.items():
        sd = firms[f"{name}_lag1"].std()
        literature = rct.ElicitedPrior.from_literature(0.1, 0.03, 2 * sd, 0.5 * sd)
        lags = " + ".join(f"{name}_lag{lag}" for lag in range(1, 6))
        for outcome in (f"{name}_2019", f"{name}_2020"):
            formulas[outcome] = f"{outcome} ~ treat + {lags} + (1|strata)"
            by_outcome[outcome] = groups | {"literature": literature, "default": None}
    return firms, formulas, by_outcome


def main(bambi_fits):
    for noise in (DeprecationWarning, FutureWarning):
        warnings.simplefilter("ignore", noise)
    logging.disable(logging.WARNING)
    firms, formulas, priors = workload()
    effects_table = rct.effects_table
    start = time.perf_counter()
    table = effects_table(list(formulas), formulas, firms, priors=priors, sigma_by=[], seed=1)
    ours = time.perf_counter() - start
    posteriors = table.filter(like="posterior_mean").count().sum()
    print(f"bayesrct: {posteriors} posteriors in {ours:.2f} s")

    times = []
    for at, outcome in enumerate(list(formulas)[::3][:bambi_fits]):
        name, prior = list(priors[outcome].items())[at % 4]
        start = time.perf_counter()
        model = bmb.Model(formulas[outcome], firms, priors={"treat": prior.to_bambi()})
        result = model.fit(
            draws=1000, chains=4, inference_method="nutpie", random_seed=1, progressbar=False
        )
        times.append(time.perf_counter() - start)
        draws = result["posterior"]["treat"]
        lower, upper = np.quantile(draws, [0.025, 0.975])
        own = table.loc[
            outcome, [f"{column}[{name}]" for column in ("posterior_mean", "lower", "upper")]
        ]
        print(
            (
                f"Bambi, {outcome}, {name}: {times[-1]:.1f} s; effect {draws.mean():.3f} "
                f"[{lower:.3f}, {upper:.3f}], against bayesrct's {{:.3f}} [{{:.3f}}, {{:.3f}}]"
            ).format(*own)
        )
    theirs = times[0] + (posteriors - 1) * np.median(times[1:])
    print(f"Bambi, scaled from {len(times)} fits: {theirs:.0f} s. Ratio: {theirs / ours:.0f}")


def time_randomisation_tests():
    vendors = "dayscorab ~ b_treat + b_dayscorab + miss_b_dayscorab + round2 + round3"
    trials = {
        "bogota_vendors": (
            vendors,
            {"treatment": "b_treat", "cluster": "b_block", "strata": "b_pair"},
        ),
        "jtpa": ("earnings ~ assignmt + sex", {"treatment": "assignmt"}),
    }
    for name, (formula, design) in trials.items():
        fit = rct.fit(formula, pd.read_csv(DATA / f"{name}.csv"), seed=1, **design)
        start = time.perf_counter()
        p_value = fit.rct.randomisation_test(10_000)["p_value"].item()
        print(
            f"{name}: p = {p_value:.4f} from 10,000 redraws in {time.perf_counter() - start:.2f} s"
        )


if __name__ == "__main__":
    main(max(int(sys.argv[1]), 2) if len(sys.argv) > 1 else 5)
    time_randomisation_tests()
