"""Speed across sites: a repeat Rubin fit beside Bambi with nutpie, growth from 50 to 500 sites, and
the vignette.

    python benchmarks/sites_speed.py [rubin] [growth] [vignette]

Every fit has 4 x 1,000 draws. Bambi fits the same model with the same priors, written as a user
would: the known standard errors are an offset on log sigma. Its time is the median of three fits
after the first, as is bayesrct's.
"""

import logging
import os
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesrct as rct


def repeat(work, times=3):
    """The median wall time of `work(seed)` after a first call, and its last result."""
    found = []
    for seed in range(times + 1):
        start = time.perf_counter()
        result = work(seed)
        found.append(time.perf_counter() - start)
    return statistics.median(found[1:]), result


def rubin():
    import arviz as az
    import bambi as bmb

    for noise in (DeprecationWarning, FutureWarning, UserWarning):
        warnings.simplefilter("ignore", noise)
    logging.disable(logging.ERROR)
    schools = rct.datasets.eight_schools().assign(log_se=lambda rows: np.log(rows.se))
    mean, spread = rct.Prior("Normal", mu=0, sigma=100), rct.Prior("HalfStudentT", nu=3, sigma=15)

    def ours(seed):
        return rct.meta(
            "estimate ~ 1 + (1|school)",
            schools,
            priors={"effect": mean, "sd(effect)": spread},
            seed=seed,
        )

    def theirs(seed):
        priors = {"Intercept": mean, "1|school": rct.Prior("Normal", mu=0, sigma=spread)}
        priors["sigma"] = {"Intercept": rct.Prior("Normal", mu=0, sigma=1e-6)}
        formula = bmb.Formula("estimate ~ 1 + (1|school)", "sigma ~ 1 + offset(log_se)")
        model = bmb.Model(formula, schools, priors=priors)
        return model.fit(
            draws=1000, chains=4, inference_method="nutpie", random_seed=seed, progressbar=False
        )

    (fast, fit), (slow, peer) = repeat(ours), repeat(theirs)
    for name, seconds, tree, names in (
        ("bayesrct", fast, fit, ["effect", "effect_site_sd"]),
        ("Bambi with nutpie", slow, peer, ["Intercept", "1|school_sigma"]),
    ):
        effect, sd = (tree.posterior[one] for one in names)
        ess, divergences = (
            min(az.ess(effect.values), az.ess(sd.values)),
            int(tree.sample_stats["diverging"].sum()),
        )
        print(
            f"{name}: {seconds:.3f} s; effect {effect.mean():.2f}, site SD {sd.mean():.2f}; "
            f"smallest bulk ESS {ess:,.0f}, {divergences} divergences"
        )
    print(f"A repeat Rubin fit is {slow / fast:.0f} times as fast")


def simulated_sites(count):
    rng = np.random.default_rng(count)
    site = np.repeat(np.arange(count), 100)
    data = pd.DataFrame({"site": site, "treat": np.arange(len(site)) % 2})
    level, effect, scale = (
        rng.normal(0, 2, count),
        rng.normal(1, 0.3, count),
        rng.uniform(1, 3, count),
    )
    return data.assign(y=level[site] + effect[site] * data.treat + rng.normal(0, scale[site]))


def growth():
    times = {}
    for count in (50, 150, 500):
        data = simulated_sites(count)
        table = rct.site_estimates("y ~ treat", data)
        seconds, fit = repeat(
            lambda seed, rows=data: rct.fit("y ~ treat + (1 + treat | site)", rows, seed=seed), 1
        )
        times[count] = {
            "rct.meta": repeat(
                lambda seed, rows=table: rct.meta("estimate ~ (1|site)", rows, seed=seed)
            )[0],
            "rct.fit": seconds,
            "rct.fit, per 1,000 of its smallest ESS": 1000 * seconds / fit.attrs["min_ess_bulk"],
        }
    times = pd.DataFrame(times)
    print("Seconds by number of simulated sites, of 100 units each; linear growth is a ratio of 10")
    print(times.assign(ratio=times[500] / times[50]).round(2))


def vignette():
    script, start = Path(__file__).parents[1] / "vignettes" / "microcredit.py", time.perf_counter()
    subprocess.run(
        [sys.executable, script],
        check=True,
        capture_output=True,
        env=os.environ | {"MPLBACKEND": "Agg"},
    )
    print(f"The microcredit vignette, imports included: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rubin, growth, vignette)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
