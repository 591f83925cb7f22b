"""The Bambi model has the specification's likelihood and priors."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.distributions.modes import masses
from bayesrct.engines.bambi import model as bambi_model
from bayesrct.posterior.rows import FittedRows
from tests.bambi_models import Built, interpret
from tests.trials import assert_mean, firms, households

CELLS = households().groupby(["site", "treat"]).y.agg(["mean", "std", "size"]).reset_index()
STUDIES = pd.DataFrame({"study": list("abcde"), "est": [1, 3, -2, 0.5, 4], "se": [1, 2, 1.5, 0.7, 3]})
STUDIES = STUDIES.assign(base=[5, 9, 7, 3, 8], base_se=0.5)
NAMES = firms().rename(columns={"x": "mu", "y": "sigma", "strata": "a/b c"})
PARTLY_CLUSTERED = households().pipe(lambda frame: frame.assign(village=frame.village.where(frame.site > 0)))
GRID = {
    "strata": lambda: rct.Model("y ~ treat + x + (1|strata)", firms()),
    "arms": lambda: rct.Model("y ~ arm * x", firms(), treatment="arm", control="none", priors={"x": 0.7}),
    "names": lambda: rct.Model("sigma ~ treat + mu + (1|`a/b c`)", NAMES, sigma_by=[]),
    "sites": lambda: rct.Model("y ~ treat + (1 + treat + x | site)", PARTLY_CLUSTERED, cluster="village"),
    "ridge": lambda: rct.Model("y ~ treat + treat:ridge(price, x) + (1 + treat || site) + (1|wave)", households()),
    "cells": lambda: rct.Model("mean ~ treat + (1 + treat | site)", CELLS, n="size", sd="std"),
    "rubin": lambda: rct.MetaModel("est ~ 1 + (1|study)", STUDIES, se="se"),
    "joint": lambda: rct.MetaModel("est ~ 1 + (1|study)", STUDIES, se="se", control_mean="base", control_se="base_se"),
}


@pytest.mark.parametrize("lean", [False, True])
@pytest.mark.parametrize("name", GRID)
def test_bambi_has_the_specification_s_likelihood(name, lean, monkeypatch):
    monkeypatch.setattr(bambi_model, "_MAX_LEVELS", 0 if lean else 24)
    model = GRID[name]()._model
    built, spec = Built(model, lean), model.spec
    (rows,) = FittedRows.blocks(spec, built.draws())
    # Bambi's cells are means, whose density differs from their units' by a constant.
    constant = (np.log(spec.counts) + (spec.counts - 1) * np.log(2 * np.pi)).sum() / 2
    assert built.log_likelihood() == pytest.approx(rows.log_likelihood().sum() + constant, rel=1e-9)


def test_site_effects_have_the_stated_prior_whatever_the_sampler_s_coordinates():
    priors = {"sd(1|site)": 2.0, "sd(treat|site)": 0.5, "sd(x|site)": 1.0, "cor(site)": rct.Prior("LKJ", eta=1.5)}
    built = Built(rct.Model("y ~ treat + x + (1 + treat + x | site)", households(), priors=priors)._model)
    (predictor,) = built.translation.parameters.predictors.values()
    rng = np.random.default_rng(1)
    graph = [*predictor.effects[0], predictor.factors[0]]
    raw = [variable for variable in built.model.free_RVs if variable.name.startswith("raw(")]
    at_point = interpret(built.model.value_vars, [*built.model.replace_rvs_by_values(graph), built.model.logp(raw)])
    gaps = []
    for _ in range(4):
        point = [
            rng.normal(size=value.shape) if variable in raw else value
            for variable, value in zip(built.model.free_RVs, built.point, strict=True)
        ]
        *effects, factor, density = at_point(*point)
        loading = np.array([[2], [0.5], [1]]) * factor
        gaps.append(density - stats.multivariate_normal(cov=loading @ loading.T).logpdf(np.transpose(effects)).sum())
    assert np.ptp(gaps) < 1e-7
    # Under LKJ(eta) in three dimensions, every correlation has the variance 1 / (2 eta + 2).
    factors = pm.draw(predictor.factors[0], 3000, random_seed=1, mode="FAST_COMPILE")
    assert (factors @ factors.swapaxes(1, 2)).var(axis=0)[np.tril_indices(3, -1)] == pytest.approx(0.2, abs=0.02)


@pytest.mark.filterwarnings("ignore")
def test_bambi_s_own_fit_gives_the_conjugate_posterior_under_the_treatment_s_name():
    frame = firms(40).rename(columns={"treat": "grant"})
    priors = {"grant": rct.Prior("Normal", mu=0, tau=4), "sigma": 1.5, "Intercept": rct.Prior("Flat")}
    model = rct.Model("y ~ grant", frame, treatment="grant", sigma_by=[], priors=priors, likelihood="model").to_bambi()
    options = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "progressbar": False}
    draws = model.fit(300, tune=150, chains=2, cores=1, random_seed=1, **options)["posterior"]["grant"]
    precision = 10 / 1.5**2
    mean = frame.groupby("grant").y.mean().diff().iloc[1] * precision / (precision + 4)
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, 1 / (precision + 4))


def test_any_pymc_distribution_and_a_hyperprior_have_their_own_densities():
    hyper = rct.Prior("HalfNormal", sigma=rct.Prior("Weibull", alpha=2, beta=1))
    priors = {"treat": rct.Prior("Logistic", mu=1, s=2), "sd(1|strata)": hyper}
    built = Built(rct.Model("y ~ treat + (1|strata)", firms(), priors=priors)._model)
    variables = [built.model[name] for name in ("coefficient(treat)_offset", "sd(1|strata)", "sd(1|strata)_sigma")]
    effect, sd, scale = built.values(*variables)
    found = interpret(built.model.value_vars, built.model.logp(variables, jacobian=False))(*built.point)
    wanted = (
        stats.logistic(1, 2).logpdf(effect) + stats.halfnorm(0, scale).logpdf(sd) + stats.weibull_min(2).logpdf(scale)
    )
    assert found == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("key", "prior", "message"),
    [
        ("treat", rct.Prior("Normall", mu=0), "Did you mean 'Normal'"),
        ("treat", rct.Prior("Normal", sd=1), "no argument 'sd'. It takes 'mu', 'sigma', 'tau'"),
        ("treat", rct.Prior("Weibull", alpha=1), "beta"),
        ("treat", rct.Prior("Poisson", mu=1), "not a continuous"),
        ("treat", rct.Prior("Logistic", mu=0, s=-1), "s > 0"),
        ("sigma", rct.Prior("Logistic", mu=1, s=1), "can't be negative"),
        ("sigma", rct.Prior("Triangular", lower=-1, c=1, upper=2), "can't be negative"),
    ],
)
def test_a_prior_that_pymc_can_t_honour_is_refused_before_sampling(key, prior, message):
    with pytest.raises(rct.InputError, match=message):
        rct.fit("y ~ treat", firms(), priors={key: prior}, likelihood="model")


def test_bridge_sampling_finds_the_masses_of_distant_modes_in_many_dimensions():
    rng = np.random.default_rng(0)
    wide = stats.norm(0, 1)
    narrow = stats.norm(np.r_[50, np.zeros(299)], np.r_[0.01, np.ones(299)])
    densities = [lambda x: wide.logpdf(x).sum(axis=1), lambda x: narrow.logpdf(x).sum(axis=1) + np.log(3)]
    points = [mode.rvs((4000, 300), rng) for mode in (wide, narrow)]
    assert masses(points, densities) == pytest.approx([0.25, 0.75], abs=0.01)
