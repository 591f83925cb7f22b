"""The Bambi model has the specification's likelihood and priors."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.distributions.modes import masses
from bayesrct.posterior.rows import FittedRows
from tests.bambi_models import Built
from tests.trials import firms, households

CELLS = households().groupby(["site", "treat"]).y.agg(["mean", "std", "size"]).reset_index()
STUDIES = pd.DataFrame(
    {"study": list("abcde"), "est": [1, 3, -2, 0.5, 4], "se": [1, 2, 1.5, 0.7, 3]}
)
STUDIES = STUDIES.assign(base=[5, 9, 7, 3, 8], base_se=0.5)
NAMES = firms().rename(columns={"x": "mu", "y": "sigma", "strata": "a/b c"})
PARTLY_CLUSTERED = households().pipe(
    lambda frame: frame.assign(village=frame.village.where(frame.site > 0))
)
GRID = {
    "strata": lambda: rct.Model("y ~ treat + x + (1|strata)", firms()),
    "arms": lambda: rct.Model(
        "y ~ arm * x", firms(), treatment="arm", control="none", priors={"x": 0.7}
    ),
    "names": lambda: rct.Model("sigma ~ treat + mu + (1|`a/b c`)", NAMES, sigma_by=[]),
    "sites": lambda: rct.Model(
        "y ~ treat + (1 + treat + x | site)", PARTLY_CLUSTERED, cluster="village"
    ),
    "ridge": lambda: rct.Model(
        "y ~ treat + treat:ridge(price, x) + (1 + treat || site) + (1|wave)", households()
    ),
    "a fixed ridge": lambda: rct.Model(
        "y ~ treat + ridge(price, x, scale=0.5)", households(), priors={"sigma": 2}
    ),
    "cells": lambda: rct.Model("mean ~ treat + (1 + treat | site)", CELLS, n="size", sd="std"),
    "rubin": lambda: rct.MetaModel("est ~ 1 + (1|study)", STUDIES, se="se"),
    "joint": lambda: rct.MetaModel(
        "est ~ 1 + (1|study)", STUDIES, se="se", control_mean="base", control_se="base_se"
    ),
}


@pytest.mark.parametrize("name", GRID)
def test_bambi_has_the_specification_s_scales_and_likelihood(name):
    model = GRID[name]()._model
    built, spec = Built(model), model.spec
    draws = built.draws()
    assert {key: values.shape for key, values in draws.scales.items()} == {
        scale.key: (1, 1, len(scale.typical)) for scale in spec.scales
    }
    (rows,) = FittedRows.blocks(spec, draws)
    # Bambi's cells are means, whose density differs from their units' by a constant.
    constant = (np.log(spec.counts) + (spec.counts - 1) * np.log(2 * np.pi)).sum() / 2
    assert built.log_likelihood(*built.points(1)) == pytest.approx(
        rows.log_likelihood().sum() + constant, rel=1e-9
    )


def test_site_effects_have_a_multivariate_normal_prior_with_lkj_correlations():
    priors = {
        "sd(1|site)": 2.0,
        "sd(treat|site)": 0.5,
        "sd(x|site)": 1.0,
        "cor(site)": rct.Prior("LKJ", eta=1.5),
    }
    built = Built(
        rct.Model("y ~ treat + x + (1 + treat + x | site)", households(), priors=priors)._model
    )
    variables = [
        one
        for one in built.model.unobserved_RVs
        if "|" in one.name or one.name in ("Intercept", "treat", "x")
    ]
    found = pm.draw(variables, 2000, random_seed=1, mode="FAST_COMPILE")
    values = {one.name: own[None] for one, own in zip(variables, found, strict=True)}
    draws = built.bambi.read_draws(
        values | dict.fromkeys(["sigma_site", "sigma_treat"], np.zeros((1, 2000)))
    )
    correlations = draws.correlations[0][0]
    # Under LKJ(eta) in three dimensions, every correlation has the variance 1 / (2 eta + 2).
    assert correlations.var(axis=0)[np.tril_indices(3, -1)] == pytest.approx(0.2, abs=0.02)
    loadings = np.array([[2], [0.5], [1]]) * np.linalg.cholesky(correlations)
    standard = np.linalg.solve(loadings, draws.group_effects[0][0].mT).mT
    assert standard == pytest.approx(
        np.stack([values[f"{name}|site_offset"][0] for name in ("1", "treat", "x")], -1)
    )
    assert stats.kstest(standard.ravel(), "norm").pvalue > 1e-3


def test_any_pymc_distribution_and_a_hyperprior_have_their_own_densities():
    hyper = rct.Prior("HalfNormal", sigma=rct.Prior("Weibull", alpha=2, beta=1))
    priors = {"treat": rct.Prior("Logistic", mu=1, s=2), "sd(1|strata)": hyper}
    priors["x"] = rct.Prior("Normal", mu=0, sigma=rct.Prior("Exponential", lam=3))
    built = Built(rct.Model("y ~ treat + x + (1|strata)", firms(), priors=priors)._model)
    names = ("treat", "1|strata_sigma", "1|strata_sigma_sigma", "x_0", "x_0_sigma")
    points = built.points(1)
    effect, sd, scale, slope, of_slope = map(built.values(points).get, names)
    found = built.function(built.model.logp([built.model[name] for name in names], jacobian=False))(
        *points
    )
    wanted = (
        stats.logistic(1, 2).logpdf(effect)
        + stats.halfnorm(0, scale).logpdf(sd)
        + stats.weibull_min(2).logpdf(scale)
    )
    wanted += stats.norm(0, of_slope).logpdf(slope) + stats.expon(0, 1 / 3).logpdf(of_slope)
    assert found == pytest.approx(wanted.item())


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
    densities = [
        lambda x: wide.logpdf(x).sum(axis=1),
        lambda x: narrow.logpdf(x).sum(axis=1) + np.log(3),
    ]
    points = [mode.rvs((4000, 300), rng) for mode in (wide, narrow)]
    assert masses(points, densities) == pytest.approx([0.25, 0.75], abs=0.01)
