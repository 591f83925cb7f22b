"""The Colombian paper's workload, 16 outcomes x 5 priors on 200 simulated firms, beside Bambi with nutpie.

    python benchmarks/prior_workload.py [BAMBI_FITS]

Both sides fit the paper's model (five lags, strata effects, one residual SD) with 4 x 1,000 draws. bayesrct's time is
for all 80 posteriors, and includes loading its kernel. Bambi's is scaled from a few fits: the first, plus 79 times the
median of the rest. Imports and the fitting of priors to stones, which both sides need, are left out.
"""

import logging
import sys
import time
import warnings

import bambi as bmb
import numpy as np
import nutpie  # noqa: F401

import bayesrct as rct

PLAIN = ["exports", "products", "countries", "product_countries", "innovation"]
SKEWED = ["value", "productivity"]


def workload():
    firms, stones, _ = rct.datasets.simulate_colombia()
    priors = {name: rct.elicit(stones[stones["outcome"] == name]) for name in PLAIN + SKEWED}
    for name in SKEWED:
        baseline = firms[f"{name}_lag1"]
        priors[name] = {group: prior.percent_to("asinh", baseline) for group, prior in priors[name].items()}
    firms = firms.assign(**np.arcsinh(firms.filter(regex="^(value|productivity)_")))
    for period in ["2019", "2020", *(f"lag{lag}" for lag in range(1, 6))]:
        firms[f"index_{period}"] = rct.z_index(firms, [f"{name}_{period}" for name in PLAIN + SKEWED])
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
    start = time.perf_counter()
    table = rct.compare_outcomes(formulas, firms, priors, sigma_by=[], seed=1)
    ours = time.perf_counter() - start
    print(f"bayesrct: {table['mean'].size} posteriors in {ours:.1f} s; {table['sampled_again'].sum():d} sampled again")

    times = []
    for at, outcome in enumerate(list(formulas)[::3][:bambi_fits]):
        name, prior = list(priors[outcome].items())[at % 4]
        start = time.perf_counter()
        model = bmb.Model(formulas[outcome], firms, priors={"treat": prior.to_bambi()})
        result = model.fit(draws=1000, chains=4, inference_method="nutpie", random_seed=1, progressbar=False)
        times.append(time.perf_counter() - start)
        draws, own = result["posterior"]["treat"], table.sel(outcome=outcome, prior=name)
        print(
            f"Bambi, {outcome}, {name}: {times[-1]:.1f} s; effect {draws.mean():.3f} (SD {draws.std():.3f}), "
            f"against bayesrct's {own['mean']:.3f} (SD {own['sd']:.3f})"
        )
    theirs = times[0] + (table["mean"].size - 1) * np.median(times[1:])
    print(f"Bambi, scaled from {len(times)} fits: {theirs:.0f} s. Ratio: {theirs / ours:.0f}")


if __name__ == "__main__":
    main(max(int(sys.argv[1]), 2) if len(sys.argv) > 1 else 5)
