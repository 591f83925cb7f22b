"""A default fit with its summary, beside Bambi with nutpie and beside pyfixest, as ratios in one
run.

    python -m benchmarks.default_speed                     # every row
    python -m benchmarks.default_speed bernoulli sites     # some rows; --help lists them
    python -m benchmarks.default_speed --alone             # without Bambi, the slow part

A first fit runs in a new process with empty compilers' caches, and its time includes the imports. A
repeat is the median of later fits. Each fit has 4 x 1,000 draws. Needs ../shared/data; the rows of
shapes are simulated. Leave PYTHONDONTWRITEBYTECODE unset.
"""

import argparse
import gc
import importlib.util
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
FLOOR = "import formulaic, pandas, scipy.special, xarray"
ADULTS = "sex + age + married + hsorged + black + hispanic + wkless13"


def read(name):
    import pandas as pd

    return pd.read_csv(DATA / f"{name}.csv")


def trial(name):
    """A real trial for one family: the data, the formula, our keywords, and Bambi's
    formulas and family.
    """
    import numpy as np

    if name == "large":
        formula = f"y ~ treat + {ADULTS} + (1|site)"
        data = read("jtpa").eval("y = earnings / 1000\ntreat = assignmt")
        return data, formula, {"strata": "site"}, [formula], "gaussian"
    if name == "ordinal":
        data = read("strep_tb").eval("treat = (arm != 'Control') * 1")
        data["y"] = data.rad_num.astype("category").cat.as_ordered()
        return data, "rad_num ~ treat", {"family": name}, ["y ~ treat"], "cumulative"
    if name == "survival":
        data = (
            read("colon").query("etype == 2").eval("treat = (rx != 'Obs') * 1\nyears = time / 365")
        )
        data["seen"] = np.where(data.status == 1, "none", "right")
        options = {"family": name, "horizon": 5}
        return (
            data,
            "Surv(years, status) ~ treat + node4",
            options,
            ["censored(years, seen) ~ treat + node4"],
            "weibull",
        )

    data = read("ghana").dropna(subset=["profit_final", "profit_lag"])
    profit = data.profit_final
    counts = (profit / 50).round()
    outcomes = {
        "bernoulli": (profit > profit.median()) * 1,
        "poisson": counts,
        "negativebinomial": counts,
    }
    lag = np.log1p(data.profit_lag)
    data = data.assign(y=outcomes.get(name, profit), lag=(lag - lag.mean()) / lag.std())
    formula = "y ~ treat + lag + (1|strata)"
    # As in bayesrct, a hurdle's zeros have a regression of their own.
    of_zeros = ["psi ~ treat + lag + (1|strata)"] * (name == "hurdle_lognormal")
    return data, formula, {"family": name, "strata": "strata"}, [formula, *of_zeros], name


def review(name):
    """The sheet, and the group terms for bayesrct and for Bambi."""
    import numpy as np
    import pandas as pd

    if name == "rubin":
        # The eight schools of Rubin (1981), in units of 50 points.
        sheet = (
            pd.DataFrame(
                {"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18]}
            )
            / 50
        )
        return sheet.assign(study=range(8), log_se=np.log(sheet.se)), "(1|study)", "(1|study)"
    rng = np.random.default_rng(1)
    study = np.sort(
        np.append(np.arange(200), rng.choice(200, 800, p=rng.dirichlet(np.full(200, 1.5))))
    )
    se = rng.uniform(0.05, 0.3, 200)[study] * rng.lognormal(0, 0.2, 1000)
    y = rng.normal(0.2 + rng.normal(0, 0.2, 200)[study] + rng.normal(0, 0.1, 1000), se)
    sheet = pd.DataFrame(
        {"study": study, "row": range(1000), "y": y, "se": se, "log_se": np.log(se)}
    )
    return sheet, "(1|study/row)", "(1|study) + (1|row)"


def simulated(rows, *, strata=50, covariates=1, arms=2):
    """A stratified trial, and the names of its covariates."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    lags = {f"lag{at}": rng.normal(size=rows) for at in range(covariates)}
    block = np.arange(rows) * strata // rows
    treat = np.arange(rows) % arms
    effect = rng.normal(0.2, 0.1, strata)[block] * (treat > 0)
    y = (
        effect
        + 0.3 * sum(lags.values())
        + rng.normal(0, 0.4, strata)[block]
        + rng.normal(size=rows)
    )
    return pd.DataFrame({"block": block, "treat": treat, **lags, "y": y}, copy=False), " + ".join(
        lags
    )


def shape(name):
    """The formula, data and keywords of a trial that is large in one way."""
    if name == "sites":
        return "y ~ treat + (1 + treat | block)", simulated(50_000, strata=500)[0], {}
    if name == "waves":
        data = simulated(30_000, strata=1000)[0].eval("wave = index % 30\ntreat = block % 2")
        return "y ~ treat", data, {"unit": "block", "time": "wave"}
    sizes = {
        "million": {"rows": 1_000_000, "strata": 5000, "covariates": 10},
        "covariates": {"rows": 2000, "covariates": 200},
        "arms": {"rows": 6000, "arms": 30},
    }
    data, lags = simulated(**sizes[name])
    return f"y ~ treat + {lags} + (1|block)", data, {"control": 0}


def question(name):
    """A call on Ghana's firms; or, for `compare_outcomes` and the large rows, on the
    microcredit households.
    """
    import bayesrct as rct

    households = read("microcredit").dropna(subset=["treat", "profit"])
    if name == "compare_outcomes":
        formulas = [
            f"{one} ~ treat + (1 + treat | site)" for one in ("profit", "revenues", "expenditures")
        ]
        priors = {"default": None, "sceptic": rct.Prior("Normal", mu=0, sigma=5)}
        return partial(
            rct.compare_outcomes, formulas, households, priors, cluster="cluster", seed=1
        )
    if name.endswith("_large"):
        fit = rct.fit(
            "profit ~ treat * prior_business + (1 + treat | site)",
            households,
            cluster="cluster",
            seed=1,
        )
    else:
        fit = rct.fit(
            "profit_final ~ treat * female + ridge(profit_lag)",
            read("ghana"),
            strata="strata",
            seed=1,
        )
    argument = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100] if name == "ridge_path" else 0.5
    return partial(getattr(fit.rct, name.removesuffix("_large")), argument)


def ours(name, **more):
    """The work of one row, as a call."""
    import bayesrct as rct

    if name in QUESTIONS:
        return question(name)
    if name in REVIEWS:
        sheet, terms, _ = review(name)
        return lambda: rct.meta(
            f"y ~ 1 + {terms}", sheet, seed=1, **({"rho": 0} if "/" in terms else {})
        ).rct.summary()
    if name in SHAPES:
        formula, data, options = shape(name)
    else:
        data, formula, options, *_ = trial(name)
    return lambda: rct.fit(formula, data, seed=1, **options, **more).rct.summary()


def bambi(name):
    import arviz
    import bambi as bmb

    priors = None
    if name in REVIEWS:
        data, _, terms = review(name)
        formulas, family = [f"y ~ 1 + {terms}", "sigma ~ 1 + offset(log_se)"], "gaussian"
        priors = {"sigma": {"Intercept": bmb.Prior("Normal", mu=0, sigma=1e-6)}}
    else:
        data, _, _, formulas, family = trial(name)

    def work():
        model = bmb.Model(bmb.Formula(*formulas), data, family=family, priors=priors)
        fit = model.fit(
            draws=1000, chains=4, inference_method="nutpie", random_seed=1, progressbar=False
        )
        return arviz.summary(fit, var_names=["Intercept" if name in REVIEWS else "treat"])

    return work


def pyfixest(name):
    import pyfixest as pf

    formula, data, _ = shape(name)
    return lambda: pf.feols(formula.replace("+ (1|block)", "| block"), data, vcov="hetero").tidy()


TRIALS = (
    "gaussian",
    "bernoulli",
    "poisson",
    "negativebinomial",
    "hurdle_lognormal",
    "ordinal",
    "survival",
    "large",
)
REVIEWS = ("rubin", "nested")
SHAPES = ("sites", "million", "covariates", "arms", "waves")
QUESTIONS = ("individual_effects", "share_who_gain", "ridge_path", "compare_outcomes")
QUESTIONS += ("individual_effects_large", "share_who_gain_large")
SIDES = {
    "ours": ours,
    "as written": partial(ours, likelihood="model"),
    "bambi": bambi,
    "pyfixest": pyfixest,
}


def measure(side, name, repeats):
    """Run in a new process: print the seconds of the first call and of a repeat, and
    the peak memory.
    """
    start = time.perf_counter()
    work = SIDES[side](name)
    seconds = []
    for _ in range(1 + repeats):
        work()
        seconds.append(time.perf_counter() - start)
        # A tree's nodes refer to each other, so the last result would add to the next one's memory.
        gc.collect()
        start = time.perf_counter()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps({"first": seconds[0], "repeat": statistics.median(seconds[1:]), "GB": memory}))


def in_new_process(side, name, repeats, *, cold=False):
    code = f"from benchmarks.default_speed import measure; measure({side!r}, {name!r}, {repeats})"
    with tempfile.TemporaryDirectory() as cache:
        caches = (
            {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"} if cold else {}
        )
        done = subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | caches
        )
    if done.returncode:
        print(f"{name}, {side}, failed: {done.stderr.strip().splitlines()[-1]}")
        return dict.fromkeys(("first", "repeat", "GB"), float("nan"))
    return json.loads(done.stdout.splitlines()[-1])


def compared(label, own, peer, which):
    against = (
        ""
        if peer is None
        else f"; peer {peer[which]:.2f} s; {peer[which] / own[which]:.1f} times its speed"
    )
    print(f"{label}: {own[which]:.3f} s{against}", flush=True)


def row(name, *, alone):
    if name in SHAPES or name in QUESTIONS:
        own = in_new_process("ours", name, 1 if name.endswith("_large") else 3)
        has_peer = name == "million" and importlib.util.find_spec("pyfixest") is not None
        peer = in_new_process("pyfixest", name, 3) if has_peer else None
        compared(f"{name}, repeat, in {own['GB']:.2f} GB", own, peer, "repeat")
        return
    own = in_new_process("ours", name, 9, cold=True)
    peer = None if alone else in_new_process("bambi", name, 1, cold=True)
    compared(f"{name}, first on a machine", own, peer, "first")
    compared(f"{name}, repeat", own, peer, "repeat")
    if name in TRIALS and name not in ("ordinal", "survival", "large"):
        compared(
            f"{name}, repeat with likelihood='model'",
            in_new_process("as written", name, 3),
            peer,
            "repeat",
        )


def main():
    names = (*TRIALS, *REVIEWS, *SHAPES, *QUESTIONS)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", choices=names)
    parser.add_argument("--alone", action="store_true")
    options = parser.parse_args()
    code = f"import time; start = time.perf_counter(); {FLOOR}; print(time.perf_counter() - start)"
    floor = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(2))
    print(f"{FLOOR}: {floor:.2f} s. The peer is Bambi with nutpie, or for a million rows pyfixest.")
    for name in options.rows or names:
        row(name, alone=options.alone)


if __name__ == "__main__":
    main()
