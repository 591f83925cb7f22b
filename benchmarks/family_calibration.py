"""Simulation-based calibration (Talts and others 2018) of the binary, count and hurdle families.

    python benchmarks/family_calibration.py [--replications 100] [--family bernoulli]
        [--engine bambi] [--prior-only]

Parameters are drawn from fixed priors and data from the model, by NumPy and SciPy code that shares
nothing with the engine. If the engine samples the stated posterior, the rank of each true value
among its draws is uniform.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import bayesrct as rct
from bayesrct.engines.bambi.inputs import Inputs
from bayesrct.engines.bambi.model import WrittenModel
from bayesrct.engines.bambi.sampler import PyMCModel, sample
from bayesrct.engines.choice import run_engine
from bayesrct.engines.draws import Settings
from bayesrct.posterior.linked import linked_estimands

FAMILIES = ("bernoulli", "poisson", "negativebinomial", "hurdle_lognormal")
ROWS, STRATA, KEPT, THIN, BINS = 60, 10, 99, 4, 10
DESIGN = pd.DataFrame({"treat": np.arange(ROWS) % 2, "strata": np.arange(ROWS) // (ROWS // STRATA)})
DESIGN["x"] = stats.zscore(np.random.default_rng(0).normal(size=ROWS))
FORMULA = "y ~ treat + x + (1|strata)"
ELICITED = {
    "skewed": rct.ElicitedPrior(1, -0.05, 0.2, 4),
    "bimodal": rct.ElicitedPrior([0.35, 0.65], [-0.3, 0.25], [0.04, 0.06]),
}
ARM = DESIGN.treat.to_numpy()

SLOPE = rct.Prior("Normal", mu=0, sigma=0.5), stats.norm(0, 0.5)
SD = rct.Prior("HalfNormal", sigma=0.5), stats.halfnorm(0, 0.5)
SIGMA = rct.Prior("LogNormal", mu=-0.5, sigma=0.3), stats.lognorm(0.3, scale=np.exp(-0.5))
# Wide enough that the baseline's prior is often cut by the effect.
CHANGE = rct.Prior("SkewNormal", mu=-0.1, sigma=0.35, alpha=3), stats.skewnorm(3, -0.1, 0.35)
PROBABILITY = rct.Prior("Normal", mu=0.5, sigma=0.2), stats.norm(0.5, 0.2)
EFFECT = rct.Prior("SkewNormal", mu=1, sigma=2.5, alpha=-3), stats.skewnorm(-3, 1, 2.5)
MEAN = rct.Prior("LogNormal", mu=1.3, sigma=0.5), stats.lognorm(0.5, scale=np.exp(1.3))


def priors(family):
    probability = {"treat": CHANGE, "Intercept": PROBABILITY, "x": SLOPE, "sd(1|strata)": SD}
    found = (
        probability if family == "bernoulli" else probability | {"treat": EFFECT, "Intercept": MEAN}
    )
    if family in FAMILIES[2:]:
        found["sigma"] = SIGMA
    if family == "hurdle_lognormal":
        found |= {
            "extensive" if key == "treat" else f"nonzero({key})": pair
            for key, pair in probability.items()
        }
    return {key: prior for key, (prior, _) in found.items()}


def draw_part(rng, effect_prior, mean_prior, top):
    """The effect, the control mean given the effect, the slope, the strata's SD, and
    the rest of the predictor.
    """
    while not abs(effect := effect_prior[1].rvs(random_state=rng)) < top:
        pass
    mean = mean_prior[1].ppf(
        rng.uniform(*mean_prior[1].cdf([max(0, -effect), top - max(0, effect)]))
    )
    slope, sd = SLOPE[1].rvs(random_state=rng), SD[1].rvs(random_state=rng)
    rest = slope * DESIGN.x.to_numpy() + rng.normal(0, sd, STRATA)[DESIGN.strata]
    return (
        {"effect": effect, "control mean": mean, "slope": slope, "strata SD": sd},
        [mean, mean + effect],
        rest,
    )


def simulate(family, rng):
    """True values and an outcome."""
    if family in ("bernoulli", "hurdle_lognormal"):
        truth, means, rest = draw_part(rng, CHANGE, PROBABILITY, 1)
        levels = [
            optimize.brentq(lambda a, m: special.expit(a + rest).mean() - m, -40, 40, (m,))
            for m in means
        ]
        probability = special.expit(np.array(levels) + rest[:, None])
        nonzero = rng.random(ROWS) < probability[np.arange(ROWS), ARM]
        if family == "bernoulli":
            return truth, nonzero * 1.0
    truth, means, rest = draw_part(rng, EFFECT, MEAN, np.inf)
    if family == "poisson":
        return truth, rng.poisson(np.take(means, ARM) * np.exp(rest) / np.exp(rest).mean())
    sigma = SIGMA[1].rvs(2, random_state=rng)
    truth["sigma"] = sigma[0]
    if family == "negativebinomial":
        mixing = rng.gamma(sigma[ARM] ** -2, sigma[ARM] ** 2)
        return truth, rng.poisson(mixing * np.take(means, ARM) * np.exp(rest) / np.exp(rest).mean())
    levels = np.log(means / (probability * np.exp(rest[:, None] + sigma**2 / 2)).mean(axis=0))
    return truth, nonzero * rng.lognormal(levels[ARM] + rest, sigma[ARM])


def placeholder(family):
    return DESIGN.assign(y=np.arange(ROWS) // 2 % (2 if family == "bernoulli" else 6))


def ranks(family, replications, engine):
    """A row for each replication: the ranks, from 0 to `KEPT`, and the divergences."""
    rng = np.random.default_rng(FAMILIES.index(family))
    rows = []
    while len(rows) < replications:
        truth, y = simulate(family, rng)
        try:
            written = rct.Model(
                FORMULA,
                DESIGN.assign(y=y),
                family=family,
                priors=priors(family),
                likelihood="model",
            )
        except rct.InputError:
            # An outcome that never varies is refused. Choosing trials by their data leaves the
            # ranks uniform.
            continue
        model = written._model
        draws = run_engine(model, Settings(len(rows), draws=KEPT * THIN, chains=1, engine=engine))
        average = linked_estimands(model, draws, rng).average
        found = {
            "effect": average[..., 1],
            "control mean": average[..., 0],
            "slope": draws.coefficients[..., 2],
        }
        found |= {"strata SD": draws.scales["sd(1|strata)"][..., 0]}
        if "sigma" in truth:
            found["sigma"] = draws.scales["sigma"][..., 0]
        below = {name: (values[0, ::THIN] < truth[name]).sum() for name, values in found.items()}
        rows.append(below | {"divergences": draws.stats["diverging"].sum()})
    return pd.DataFrame(rows)


def uniformity(rank):
    """The p-value of a chi-squared test of the ranks, in ten bins."""
    return stats.chisquare(np.bincount(rank * BINS // (KEPT + 1), minlength=BINS)).pvalue


def prior_distance(family, prior):
    """The Kolmogorov distance from a prior of the effect that NUTS samples with the
    likelihood switched off.
    """
    model = rct.Model(
        FORMULA, placeholder(family), family=family, priors={"treat": prior}, likelihood="model"
    )._model

    def without_likelihood(priors):
        written = WrittenModel(model.with_priors(priors), Inputs(model.spec))
        written.backend.model.observed_RVs.clear()
        return PyMCModel(
            written.backend.model,
            partial(written.fit, inference_method="nutpie"),
            written.read_draws,
        )

    draws = sample({"treat": model.prior("treat")}, without_likelihood, Settings(0, draws=5000))
    # Recomputed from the coefficients, not read from the parameter that has the prior.
    effect = linked_estimands(model, draws, np.random.default_rng(0)).average[..., 1]
    return stats.kstest(effect.ravel(), prior.cdf).statistic


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--family", choices=FAMILIES, nargs="*", default=FAMILIES)
    parser.add_argument("--engine", choices=["compiled", "bambi"], default="compiled")
    parser.add_argument(
        "--prior-only", action="store_true", help="sample elicited priors without the likelihood"
    )
    options = parser.parse_args()
    for family in options.family:
        if options.prior_only:
            for name, prior in ELICITED.items():
                distance = prior_distance(
                    family, prior if family == "bernoulli" else prior.rescale(10)
                )
                print(f"{family}, {name} prior: Kolmogorov distance {distance:.4f}", flush=True)
            continue
        table = ranks(family, options.replications, options.engine)
        divergences = table.pop("divergences")
        tests = ", ".join(f"{name} {uniformity(rank):.2f}" for name, rank in table.items())
        print(
            f"{family}: {len(table)} replications, {(divergences > 0).sum()} with divergences; "
            f"the 90% interval held the effect in {table.effect.between(5, KEPT - 5).mean():.0%}; "
            f"p-values of uniform ranks: {tests}",
            flush=True,
        )
