"""Speed of a three-level review, 1,000 simulated estimates from 200 studies, beside Bambi with
nutpie.

    python -m benchmarks.review_speed [studies]

Every fit has 4 x 1,000 draws. Bambi fits the same model with the same priors, written as a user
would: the known standard errors are an offset on log sigma. It has no formula for correlated
errors, so both are compared at rho=0, and bayesrct is also timed at its default, which estimates
the correlation. Each time is the median after a first fit.
"""

import logging
import sys
import warnings

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd

import bayesrct as rct
from benchmarks.sites_speed import repeat

MEAN = rct.Prior("Normal", mu=0, sigma=3)
SD = rct.Prior("HalfStudentT", nu=3, sigma=0.3)


def simulated_review(studies):
    """Five estimates a study on average, and one at least."""
    rng = np.random.default_rng(1)
    others = rng.choice(studies, 4 * studies, p=rng.dirichlet(np.full(studies, 1.5)))
    study = np.sort(np.append(np.arange(studies), others))
    se = rng.uniform(0.05, 0.3, studies)[study] * rng.lognormal(0, 0.2, len(study))
    true = 0.2 + rng.normal(0, 0.2, studies)[study] + rng.normal(0, 0.1, len(study))
    sheet = {
        "study": study,
        "row": np.arange(len(study)),
        "y": rng.normal(true, se),
        "se": se,
        "log_se": np.log(se),
    }
    return pd.DataFrame(sheet)


def ours(sheet, seed, rho):
    priors = {"effect": MEAN, "sd(effect)": SD, "sd(estimate)": SD}
    fit = rct.meta("y ~ 1 + (1|study/row)", sheet, rho=rho, priors=priors, seed=seed)
    return fit, [
        fit.rct.effect(),
        fit.rct.site_sd(),
        fit.posterior["sd"].sel(sd_term="sd(estimate)"),
    ]


def theirs(sheet, seed):
    varying = rct.Prior("Normal", mu=0, sigma=SD)
    priors = {"Intercept": MEAN, "1|study": varying, "1|row": varying}
    priors["sigma"] = {"Intercept": rct.Prior("Normal", mu=0, sigma=1e-6)}
    formula = bmb.Formula("y ~ 1 + (1|study) + (1|row)", "sigma ~ 1 + offset(log_se)")
    model = bmb.Model(formula, sheet, priors=priors)
    fit = model.fit(
        draws=1000, chains=4, inference_method="nutpie", random_seed=seed, progressbar=False
    )
    return fit, [fit.posterior[name] for name in ("Intercept", "1|study_sigma", "1|row_sigma")]


def timed(name, work, times):
    seconds, (fit, parameters) = repeat(work, times)
    effect, study_sd, estimate_sd = (float(draws.mean()) for draws in parameters)
    ess = min(az.ess(draws.to_numpy()) for draws in parameters)
    print(
        f"{name}: {seconds:.2f} s; effect {effect:.3f}, study SD {study_sd:.3f}, estimate SD "
        f"{estimate_sd:.3f}; smallest bulk ESS {ess:,.0f}, "
        f"{int(fit.sample_stats['diverging'].sum())} divergences"
    )
    return seconds


def main(studies=200):
    for noise in (DeprecationWarning, FutureWarning, UserWarning):
        warnings.simplefilter("ignore", noise)
    logging.disable(logging.ERROR)
    sheet = simulated_review(int(studies))
    print(f"{len(sheet):,} estimates from {studies} studies")
    timed("bayesrct, default rho", lambda seed: ours(sheet, seed, rho=None), times=5)
    fast = timed("bayesrct, rho=0", lambda seed: ours(sheet, seed, rho=0), times=5)
    slow = timed("Bambi with nutpie", lambda seed: theirs(sheet, seed), times=2)
    print(f"bayesrct is {slow / fast:.0f} times as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])
