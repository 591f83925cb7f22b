"""Simulation-based calibration of the design model, and of the Gaussian models as written (Talts
and others 2018).

    python -m benchmarks.calibration [REPLICATIONS]

Parameters drawn from fixed priors must rank uniformly among their posterior draws.
`benchmarks.study` has the coverage of the default intervals.
"""

import sys
import warnings
import zlib

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

import bayesrct as rct
from bayesrct.distributions.distribution import Distribution
from bayesrct.models.priors.defaults import PriorInForce

NORMAL = Distribution("Normal", {"mu": 0, "sigma": 1})
HALF_NORMAL = Distribution("HalfNormal", {"sigma": 1})
LOG_NORMAL = Distribution("LogNormal", {"mu": 0, "sigma": 0.5})
TWO_MODES = Distribution("NormalMixture", {"w": [0.3, 0.7], "mu": [-0.5, 0.8], "sigma": [0.2, 0.3]})
KEPT, THINNING = 99, 5


def sampling(rng, draws):
    return {"seed": int(rng.integers(2**31)), "chains": 1, "draws": draws}


def single_trial(rng):
    mode = rng.choice(2, p=TWO_MODES.args["w"])
    effect = rng.normal(TWO_MODES.args["mu"][mode], TWO_MODES.args["sigma"][mode])
    (intercept, slope), sd, sigma = rng.normal(size=2), abs(rng.normal()), rng.lognormal(0, 0.5, 2)
    data = pd.DataFrame(
        {"treat": np.arange(48) % 2, "strata": np.arange(48) // 4, "x": np.sin(np.arange(48))}
    )
    data["y"] = intercept + effect * data.treat + slope * (data.x - data.x.mean())
    data["y"] += rng.normal(0, sd, 12)[data.strata] + rng.normal(0, sigma[data.treat])
    priors = {
        "Intercept": NORMAL,
        "treat": TWO_MODES,
        "x": NORMAL,
        "sd(1|strata)": HALF_NORMAL,
        "sigma": LOG_NORMAL,
    }
    draws = rct.fit(
        "y ~ treat + x + (1|strata)",
        data,
        priors=priors,
        likelihood="model",
        **sampling(rng, KEPT * THINNING),
    ).posterior
    return {
        "effect": (effect, draws["effect"]),
        "control mean": (intercept, draws["control_mean"]),
        "strata SD": (sd, draws["sd"]),
        "treated sigma": (sigma[1], draws["sigma"][..., 1]),
    }


def joint_sites(rng):
    means, sd, cor = rng.normal(size=2), abs(rng.normal(size=2)), 2 * rng.beta(2, 2) - 1
    sites = rng.multivariate_normal(means, np.outer(sd, sd) * [[1, cor], [cor, 1]], 6)
    sigma, ratio = rng.lognormal(0, 0.5, 6), rng.lognormal(0, 0.5)
    site, treat = np.arange(120) // 20, np.arange(120) % 2
    y = sites[site, 0] + sites[site, 1] * treat + rng.normal(0, sigma[site] * ratio**treat)
    priors = {
        "Intercept": NORMAL,
        "treat": NORMAL,
        "sd(1|site)": HALF_NORMAL,
        "sd(treat|site)": HALF_NORMAL,
    }
    priors |= {
        "sigma": LOG_NORMAL,
        "sigma_ratio(treat)": LOG_NORMAL,
        "cor(site)": Distribution("LKJ", {"eta": 2}),
    }
    data = pd.DataFrame({"y": y, "treat": treat, "site": site})
    fit = rct.fit(
        "y ~ treat + (1 + treat | site)",
        data,
        priors=priors,
        likelihood="model",
        **sampling(rng, KEPT * THINNING),
    )
    return {
        **site_quantities(fit, rng, means[1], sd[1], sites[0, 1]),
        "correlation": (cor, fit.posterior["cor"]),
        "sigma ratio": (ratio, fit.posterior["sigma_ratio"]),
    }


def rubin(rng):
    effect, sd, se = rng.normal(), abs(rng.normal()), np.linspace(0.2, 1.5, 7)
    studies = rng.normal(effect, sd, 7)
    data = pd.DataFrame({"estimate": rng.normal(studies, se), "se": se, "study": range(7)})
    priors = {"effect": NORMAL, "sd(effect)": HALF_NORMAL}
    fit = rct.meta(
        "estimate ~ 1 + (1|study)", data, se="se", priors=priors, **sampling(rng, KEPT * THINNING)
    )
    return site_quantities(fit, rng, effect, sd, studies[0])


def site_quantities(fit, rng, effect, sd, first):
    return {
        "effect": (effect, fit.rct.effect()),
        "site SD": (sd, fit.rct.site_sd()),
        "a site's effect": (first, fit.rct.site_effects().isel(site=0)),
        "new site": (rng.normal(effect, sd), fit.rct.new_site()),
    }


def trial_by_design(rng):
    """The covariate is out of balance, so that its prior acts on the effect.

    The arms' variances differ.
    """
    mode = rng.choice(2, p=TWO_MODES.args["w"])
    effect = rng.normal(TWO_MODES.args["mu"][mode], TWO_MODES.args["sigma"][mode])
    intercept, slope = rng.normal(size=2) * [1, 0.2]
    treat = np.arange(200) % 2
    data = pd.DataFrame({"treat": treat, "x": np.sin(np.arange(200)) + treat / 2})
    data["y"] = (
        intercept + effect * treat + slope * (data.x - data.x.mean()) + rng.normal(0, 2 + treat)
    )
    priors = {
        "Intercept": NORMAL,
        "treat": TWO_MODES,
        "x": Distribution("Normal", {"mu": 0, "sigma": 0.2}),
    }
    draws = rct.fit(
        "y ~ treat + x", data, priors=priors, **sampling(rng, KEPT * THINNING)
    ).posterior
    return {
        "effect": (effect, draws["effect"]),
        "control mean": (intercept, draws["control_mean"]),
        "slope": (slope, draws["coefficient"].sel(term="x")),
    }


def sites_by_design(rng):
    """The default hierarchy, with fixed scales in place of those that its priors take
    from the data.
    """
    outcome_sd = np.geomspace(3, 30, 7)
    relative = outcome_sd / np.sqrt(np.mean(outcome_sd**2))
    effect, control_mean, g, h = rng.normal(size=4)
    sd = rng.gamma(2, 1 / 4)
    v = np.mean(np.log(relative) ** 2)
    slope_sd = sd * abs(rng.standard_cauchy()) / (10 / 7 + v**2 / 4)
    of_noise = (
        g * stats.zscore(outcome_sd)
        + h * (1 + v / 5) / np.sqrt(7)
        + np.sqrt(0.1) * relative * rng.normal(size=7)
    )
    effects = rng.normal(effect, sd, 7) + slope_sd * of_noise
    control_means = rng.normal(control_mean, abs(rng.normal()), 7)

    site, treat = np.arange(14) // 2, np.arange(14) % 2
    cells = pd.DataFrame({"site": site, "treat": treat, "n": 1000})
    cells["y"] = rng.normal(
        control_means[site] + treat * effects[site], outcome_sd[site] / np.sqrt(1000)
    )
    cells["sd"] = outcome_sd[site] * np.sqrt(rng.chisquare(999, 14) / 999)
    priors = {"Intercept": NORMAL, "treat": NORMAL, "sd(1|site)": HALF_NORMAL}
    model = rct.Model("y ~ treat + (1 + treat | site)", cells, n="n", sd="sd", priors=priors)
    # A prior that a user gives to this SD would leave out the sites' outcome SDs.
    model._model.priors["sd(treat|site)"] = PriorInForce(
        Distribution("Gamma", {"alpha": 2, "beta": 4}), "fixed"
    )
    fit = model.fit(**sampling(rng, KEPT * THINNING))
    return {
        **site_quantities(
            fit, rng, effect, np.sqrt(sd**2 + slope_sd**2 * (g**2 + 0.1)), effects[0]
        ),
        "the noisiest site's effect": (effects[-1], fit.rct.site_effects().isel(site=-1)),
        "a site's control mean": (
            control_means[3],
            fit.rct.site_effects("control_mean").isel(site=3),
        ),
    }


MODELS = {
    "default, single trial": trial_by_design,
    "default, sites": sites_by_design,
    "single trial": single_trial,
    "joint site model": joint_sites,
    "Rubin's model": rubin,
}


def replicate(function, name, replications, jobs):
    def run(replication):
        # One short chain is enough for a rank or an interval, but not for the convergence check.
        with warnings.catch_warnings(action="ignore", category=rct.ConvergenceWarning):
            return function(np.random.default_rng([zlib.crc32(name.encode()), replication]))

    return pd.DataFrame(
        Parallel(jobs)(delayed(run)(replication) for replication in range(replications))
    )


def rank_p_values(name, replications, jobs=1):
    """Each quantity's p-value for uniform ranks, by a chi-squared test on ten bins."""

    def ranks(rng):
        return {
            key: (np.ravel(draws)[::THINNING] < true).sum()
            for key, (true, draws) in MODELS[name](rng).items()
        }

    found = replicate(ranks, name, replications, jobs)
    return found.apply(
        lambda column: stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue
    )


def main(replications="1000"):
    for name in MODELS:
        print(name, rank_p_values(name, int(replications), jobs=-1).round(3).to_dict(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
