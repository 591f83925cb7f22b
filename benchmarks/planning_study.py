"""`diagnose_design` beside published figures, and beside a loop over pyfixest or estimatr.

    python -m benchmarks.planning_study figures
    RSCRIPT=path/to/Rscript python -m benchmarks.planning_study speed

`figures` needs ../shared/data. `speed` times whichever peers are there, on one simulated baseline.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import bayesrct as rct
from benchmarks.as_run_speed import read

diagnose = partial(rct.diagnose_design, seed=1)
TRIALS = 1000
IN_R = """
library(estimatr)
d <- read.csv(commandArgs(TRUE)[1])
cat(system.time(for (i in 1:1000) {
  d$treat <- as.vector(replicate(25, sample(c(0, 0, 1, 1))))[d$village + 1]
  d$z <- d$y + 0.2 * d$treat
  lm_robust(z ~ treat + x, d, fixed_effects = ~stratum, clusters = village, se_type = "stata")
})[["elapsed"]])
"""


def shown(found, name):
    value, error = (found[one].to_numpy().ravel()[-1] for one in (name, f"{name}_mcse"))
    return f"{value:.4f} ({error:.4f})"


def figures():
    for looks in (2, 5):
        keywords = {"n": 1000, "effect": 0.2, "looks": looks, "better": "either", "trials": 20_000}
        print(f"{looks} looks:", shown(diagnose("y ~ treat", **keywords), "false_positive_rate"))
        for boundary in ("pocock", "obrien_fleming"):
            found = diagnose("y ~ treat", boundary=boundary, alpha=0.05, **keywords)
            print(f"  {boundary}: z = {stats.norm.ppf(found['certainty'][-1]):.3f}")

    arms = read("spondylitis_controls")
    earlier = rct.meta(
        "p(r, n) ~ 1 + (1|study)", arms, family="binomial", controls_only=True, seed=1
    )
    trial = pd.DataFrame({"treat": [1] * 24 + [0] * 6, "y": [1] * 14 + [0] * 10 + [1] + [0] * 5})
    for weight in (0, 0.2, None):
        priors = None if weight is None else {"Intercept": earlier.rct.control_prior(weight=weight)}
        analysis = {"family": "bernoulli", "priors": priors}
        small = partial(
            diagnose, "y ~ treat", n=30, shares=0.8, certainty=0.95, trials=4000, **analysis
        )
        found = small(control_mean=0.2586)
        worth = found.get("control_prior_worth", 0)
        print(
            f"weight {weight}: worth {worth:.0f}, smallest effect", shown(found, "smallest_effect")
        )
        for rate in (0.25, 0.5):
            found = small(control_mean=rate, effect=0.1)
            print(f"  false positives at {rate}:", shown(found, "false_positive_rate"))
        fit = rct.fit("y ~ treat", trial, draws=10_000, seed=1, **analysis)
        print(f"  P(better) = {fit.rct.prob_exceeds(0):.4f}")

    pump = {"cluster_size": 258, "icc": 0.05, "strata_icc": 0.4, "r2": 0.1, "cluster_r2": 0.7}
    pump |= {"correlation": 0.4, "multiplicity": "holm", "better": "either"}
    for blocks, size in ((21, 3), (16, 4)):
        formula = "c(a, b, c, d, e) ~ treat + {outcome}_lag"
        found = diagnose(formula, n=258 * blocks * size, strata_size=size, **pump)
        each, one = (shown(found, name) for name in ("smallest_effect", "smallest_effect_any"))
        print(f"PUMP, {blocks} blocks of {size}: one outcome {each}, at least one {one}")


def baseline():
    """2,000 people in 100 villages, in strata of four."""
    rng = np.random.default_rng(1)
    village = np.arange(2000) // 20
    x = rng.normal(size=2000)
    y = 0.5 * x + rng.normal(0, 0.3, 100)[village] + rng.normal(size=2000)
    return pd.DataFrame({"village": village, "stratum": village // 4, "x": x, "y": y})


def by_pyfixest(data, trials=TRIALS):
    import pyfixest as pf

    rng = np.random.default_rng(1)
    for _ in range(trials):
        treat = rng.permuted(np.tile([0, 0, 1, 1], (25, 1)), axis=1).ravel()[data.village]
        trial = data.assign(treat=treat, z=data.y + 0.2 * treat)
        pf.feols("z ~ treat + x | stratum", trial, vcov={"CRV1": "village"}).pvalue()


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def speed():
    data = baseline()
    design = {"cluster": "village", "strata": "stratum", "trials": TRIALS}
    ours = partial(diagnose, "y ~ treat + x", data, effect=0.2, **design)
    binary = data.assign(y=1 * (data.y > 0))
    times = {"first": seconds(ours), "repeat": seconds(ours)}
    times["binary outcome"] = seconds(
        partial(diagnose, "y ~ treat + x", binary, effect=0.1, **design)
    )
    if importlib.util.find_spec("pyfixest"):
        by_pyfixest(data, trials=2)
        times["pyfixest"] = seconds(partial(by_pyfixest, data))
    if "RSCRIPT" in os.environ:
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            data.to_csv(file.name, index=False)
            command = [os.environ["RSCRIPT"], "-e", IN_R, file.name]
            times["estimatr"] = float(subprocess.check_output(command))
    print(pd.Series(times).round(2).to_string())


if __name__ == "__main__":
    {"figures": figures, "speed": speed}[sys.argv[1]]()
