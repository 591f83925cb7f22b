"""Calibration of the Gaussian models on simulated trials.

    python -m benchmarks.calibration ranks [REPLICATIONS]
    python -m benchmarks.calibration coverage [REPLICATIONS] [PART OF A SCENARIO'S NAME]

`ranks` is simulation-based calibration (Talts and others 2018): parameters drawn from fixed priors must rank uniformly
among their posterior draws. `coverage` counts how often the default 95% interval holds the true average effect, beside
the OLS interval of the summary.
"""

import sys
import warnings
import zlib
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

import bayesrct as rct
from bayesrct.priors.distribution import Distribution

NORMAL = Distribution("Normal", {"mu": 0, "sigma": 1})
HALF_NORMAL = Distribution("HalfNormal", {"sigma": 1})
LOG_NORMAL = Distribution("LogNormal", {"mu": 0, "sigma": 0.5})
PEAKS = Distribution("NormalMixture", {"w": [0.3, 0.7], "mu": [-0.5, 0.8], "sigma": [0.2, 0.3]})
KEPT, THINNING = 99, 5


def sampling(rng, draws):
    return {"seed": int(rng.integers(2**31)), "chains": 1, "draws": draws}


def single_trial(rng):
    peak = rng.choice(2, p=PEAKS.args["w"])
    effect = rng.normal(PEAKS.args["mu"][peak], PEAKS.args["sigma"][peak])
    (intercept, slope), sd, sigma = rng.normal(size=2), abs(rng.normal()), rng.lognormal(0, 0.5, 2)
    data = pd.DataFrame({"treat": np.arange(48) % 2, "strata": np.arange(48) // 4, "x": np.sin(np.arange(48))})
    data["y"] = intercept + effect * data.treat + slope * (data.x - data.x.mean())
    data["y"] += rng.normal(0, sd, 12)[data.strata] + rng.normal(0, sigma[data.treat])
    priors = {"Intercept": NORMAL, "treat": PEAKS, "x": NORMAL, "sd(1|strata)": HALF_NORMAL, "sigma": LOG_NORMAL}
    draws = rct.fit("y ~ treat + x + (1|strata)", data, priors=priors, **sampling(rng, KEPT * THINNING)).posterior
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
    priors = {"Intercept": NORMAL, "treat": NORMAL, "sd(1|site)": HALF_NORMAL, "sd(treat|site)": HALF_NORMAL}
    priors |= {"sigma": LOG_NORMAL, "sigma_ratio(treat)": LOG_NORMAL, "cor(site)": Distribution("LKJ", {"eta": 2})}
    data = pd.DataFrame({"y": y, "treat": treat, "site": site})
    fit = rct.fit("y ~ treat + (1 + treat | site)", data, priors=priors, **sampling(rng, KEPT * THINNING))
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
    fit = rct.meta("estimate ~ 1 + (1|study)", data, se="se", priors=priors, **sampling(rng, KEPT * THINNING))
    return site_quantities(fit, rng, effect, sd, studies[0])


def site_quantities(fit, rng, effect, sd, first):
    return {
        "effect": (effect, fit.rct.effect()),
        "site SD": (sd, fit.rct.site_sd()),
        "a site's effect": (first, fit.rct.site_effects().isel(site=0)),
        "new site": (rng.normal(effect, sd), fit.rct.new_site()),
    }


def zero_heavy(rng, size):
    """Half zeros, and otherwise log-normal."""
    return (rng.random(size) < 0.5) * rng.lognormal(0, 1.2, size)


def assigned(rng, n, share):
    return rng.permutation(np.arange(n) < round(n * share))


def skewed(rng, share, gain):
    treat = assigned(rng, 200, share)
    y = zero_heavy(rng, 200) * (1 + gain * treat)
    return "y ~ treat", {"y": y, "treat": treat}, {}, gain * 0.5 * np.exp(1.2**2 / 2)


def unequal_variances(rng, share):
    treat = assigned(rng, 100, share)
    return "y ~ treat", {"y": treat + rng.normal(size=100) * (1 + 2 * treat), "treat": treat}, {}, 1


def unequal_shares(rng):
    strata = np.repeat(np.arange(30), 10 + np.arange(30) % 7)
    rich = strata < 10
    treat = np.concatenate([assigned(rng, n, 0.7 if k < 10 else 0.2) for k, n in enumerate(np.bincount(strata))])
    y = 2 * rich + rng.normal(0, 0.5, 30)[strata] + treat * (1 + 2 * rich) + rng.normal(size=len(treat))
    return "y ~ treat", {"y": y, "treat": treat, "strata": strata}, {"strata": "strata"}, 1 + 2 * rich.mean()


def matched_pairs(rng):
    pair, treat = np.arange(60) // 2, np.arange(60) % 2
    level = rng.normal(0, 2, 30)[pair]
    y = level + treat * (1 + 0.3 * level) + rng.normal(size=60)
    return "y ~ treat", {"y": y, "treat": treat, "pair": pair}, {"strata": "pair"}, 1


def clusters(rng, count, share=0.5, gain_by_size=0.0):
    sizes = np.ceil(rng.lognormal(2.7, 0.8, count)).astype(int)
    cluster = np.repeat(np.arange(count), sizes)
    treat = assigned(rng, count, share)[cluster]
    gain = 0.5 + rng.normal(0, 0.4, count) + gain_by_size * np.log(sizes)
    y = rng.normal(0, 0.4, count)[cluster] + treat * gain[cluster] + rng.normal(size=len(cluster))
    truth = 0.5 + gain_by_size * np.log(sizes)[cluster].mean()
    return "y ~ treat", {"y": y, "treat": treat, "village": cluster}, {"cluster": "village"}, truth


def sites(rng, count, sd):
    sizes = rng.integers(60, 300, count)
    site = np.repeat(np.arange(count), sizes)
    treat = np.concatenate([assigned(rng, n, 0.5) for n in sizes])
    y = rng.normal(size=count)[site] + treat * rng.normal(0.3, sd, count)[site]
    y += rng.normal(size=len(site)) * rng.lognormal(0, 0.4, count)[site]
    return "y ~ treat + (1 + treat | site)", {"y": y, "treat": treat, "site": site}, {}, 0.3


def small_skewed_sites(rng):
    site = np.repeat(np.arange(30), 40)
    treat = np.concatenate([assigned(rng, 40, 0.2) for _ in range(30)])
    y = zero_heavy(rng, len(site)) * rng.lognormal(0, 0.5, 30)[site]
    return "y ~ treat + (1 + treat | site)", {"y": y, "treat": treat, "site": site}, {}, 0


MODELS = {"single trial": single_trial, "joint site model": joint_sites, "Rubin's model": rubin}
SCENARIOS = {
    "skewed, half zeros, half treated": partial(skewed, share=0.5, gain=0.5),
    "skewed, half zeros, a fifth treated": partial(skewed, share=0.2, gain=0),
    "a fifth treated, with three times the SD": partial(unequal_variances, share=0.2),
    "strata treated at 20% and 70%": unequal_shares,
    "30 matched pairs": matched_pairs,
    "20 unequal clusters": partial(clusters, count=20),
    "40 unequal clusters": partial(clusters, count=40),
    "40 unequal clusters, a quarter treated": partial(clusters, count=40, share=0.25),
    "40 unequal clusters, larger ones gain more": partial(clusters, count=40, gain_by_size=0.4),
    "40 unequal clusters, larger ones gain far more": partial(clusters, count=40, gain_by_size=0.8),
    "3 sites": partial(sites, count=3, sd=0.3),
    "3 sites, far apart": partial(sites, count=3, sd=1.5),
    "7 sites": partial(sites, count=7, sd=0.3),
    "30 sites": partial(sites, count=30, sd=0.3),
    "30 small skewed sites, a fifth treated": small_skewed_sites,
}


def replicate(function, name, replications, jobs):
    def run(replication):
        # One short chain is enough for a rank or an interval, but not for the convergence check.
        with warnings.catch_warnings(action="ignore", category=rct.ConvergenceWarning):
            return function(np.random.default_rng([zlib.crc32(name.encode()), replication]))

    return pd.DataFrame(Parallel(jobs)(delayed(run)(replication) for replication in range(replications)))


def rank_p_values(name, replications, jobs=1):
    """Each quantity's p-value for uniform ranks, by a chi-squared test on ten bins."""

    def ranks(rng):
        return {key: (np.ravel(draws)[::THINNING] < true).sum() for key, (true, draws) in MODELS[name](rng).items()}

    found = replicate(ranks, name, replications, jobs)
    return found.apply(lambda column: stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue)


def coverage(name, replications, jobs=1):
    """Coverage and mean width beside those of OLS, and the bias in SDs of the estimate."""

    def interval(rng):
        formula, data, options, truth = SCENARIOS[name](rng)
        effect = rct.fit(formula, pd.DataFrame(data), **options, **sampling(rng, 2000)).rct.summary().loc["effect"]
        return {
            "coverage": effect["lower"] < truth < effect["upper"],
            "OLS coverage": effect["ols_lower"] < truth < effect["ols_upper"],
            "width": effect["upper"] - effect["lower"],
            "OLS width": effect["ols_upper"] - effect["ols_lower"],
            "bias": effect["mean"] - truth,
        }

    found = replicate(interval, name, replications, jobs)
    return found.assign(bias=found["bias"] / found["bias"].std()).mean()


def main(study, replications="1000", only=""):
    if study == "ranks":
        for name in MODELS:
            print(name, rank_p_values(name, int(replications), jobs=-1).round(3).to_dict(), flush=True)
    else:
        for name in filter(lambda name: only in name, SCENARIOS):
            print(name, coverage(name, int(replications), jobs=-1).round(3).to_dict(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
