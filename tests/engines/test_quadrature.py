"""The quadrature engine draws from the posterior of the design model and of reviews."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.design_based.analysis.whitened import WhitenedRows
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.choice import run_design_model
from bayesrct.engines.draws import Settings
from bayesrct.engines.quadrature import nodes
from bayesrct.engines.quadrature.engine import sample_by_quadrature
from bayesrct.engines.quadrature.proposal import Bell, Proposal
from bayesrct.engines.quadrature.tempering import temper
from bayesrct.models.design_model import DesignModel
from bayesrct.models.normal_model import NormalModel, SiteEffects, StudentErrors
from tests.trials import households

TWO_PEAKS = rct.ElicitedPrior([0.6, 0.4], [-1, 1.5], [0.4, 0.5], [-2, 3])
LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


def prior(name, **args):
    return Distribution(name, args)


def assert_quantiles(draws, expected, effective):
    """Each share of draws below an expected quantile is within 4.5 Monte Carlo errors."""
    below = (np.ravel(draws)[:, None] < expected).mean(axis=0)
    assert (np.abs(below - LEVELS) < 4.5 * np.sqrt(LEVELS * (1 - LEVELS) / effective)).all(), below


def quantiles(grid, density):
    return np.interp(LEVELS, (density.cumsum() - density / 2) / density.sum(), grid)


def assert_same_draws(first, second, effective):
    for name, variable in first.posterior.data_vars.items():
        ours, theirs = (
            one.to_numpy().reshape(4000, -1).T for one in (variable, second.posterior[name])
        )
        for own, other in zip(ours, theirs, strict=True):
            assert_quantiles(own, np.quantile(other, LEVELS), effective)


def regression(y, x, priors, student=()):
    y = np.array(y, float)
    return NormalModel(
        y,
        np.ones(len(y)),
        np.array(x, float),
        tuple(priors),
        {},
        SiteEffects.absent(len(y)),
        student,
    )


@pytest.mark.parametrize(
    ("given", "density", "df"),
    [
        (prior("Flat"), np.ones_like, 3),
        (TWO_PEAKS.distribution, TWO_PEAKS.pdf, 5),
        (prior("Cauchy", alpha=-4, beta=0.1), stats.cauchy(-4, 0.1).pdf, 30),
        (prior("Laplace", mu=2, b=0.3), stats.laplace(2, 0.3).pdf, 30),
        (prior("Uniform", lower=1, upper=2), stats.uniform(1, 1).pdf, 8),
        (
            prior("TruncatedNormal", mu=1, sigma=2, upper=0),
            stats.truncnorm(-np.inf, -0.5, 1, 2).pdf,
            8,
        ),
        (prior("Gamma", alpha=400, beta=20), stats.gamma(400, scale=1 / 20).pdf, 200),
        (prior("LogNormal", mu=0, sigma=1), stats.lognorm(1).pdf, 8),
        (prior("Beta", alpha=2, beta=5), stats.beta(2, 5).pdf, 8),
        (prior("InverseGamma", alpha=3, beta=2), stats.invgamma(3, scale=2).pdf, 8),
        # The prior holds or the data do, with about equal probability and a deep valley between.
        (prior("Normal", mu=30, sigma=2.45), stats.norm(30, 2.45).pdf, 40),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_one_effect_s_posterior_is_its_prior_times_student_s_t(given, density, df):
    model = regression([0.3], [[1]], [given], (StudentErrors(np.array([0]), df),))
    grid = np.arange(-60, 60, 0.001) + 0.0005
    expected = quantiles(grid, density(grid) * stats.t(df, 0.3).pdf(grid))
    assert_quantiles(
        sample_by_quadrature(model, Settings(1, draws=5000)).coefficients, expected, 8000
    )


def test_two_correlated_effects_under_two_peaked_priors_have_their_joint_posterior():
    model = regression([0.3, 0.2], [[1, 0], [2, -2]], [TWO_PEAKS.distribution] * 2)
    grid = np.linspace(-4, 5, 901)
    first, second = np.meshgrid(grid, grid, indexing="ij")
    density = np.outer(TWO_PEAKS.pdf(grid), TWO_PEAKS.pdf(grid))
    density *= stats.norm.pdf(0.3, first) * stats.norm.pdf(0.2, 2 * first - 2 * second)
    draws = sample_by_quadrature(model, Settings(1, draws=5000)).coefficients
    assert_quantiles(draws[..., 0], quantiles(grid, density.sum(axis=1)), 8000)
    assert_quantiles(draws[..., 1], quantiles(grid, density.sum(axis=0)), 8000)


@pytest.mark.parametrize(
    "estimates",
    [[7, 5], [30, 20], [13] * 5, [70, *[7] * 4], [*[15] * 5, -70, *[15] * 5]],
    ids=["near", "far", "two modes", "one overruled", "one overruled among many"],
)
def test_arms_whose_heavy_tailed_priors_the_data_may_overrule_have_their_joint_posterior(estimates):
    # Each arm's mean has an error of one. Given the control's, the effects are independent.
    arms = len(estimates)
    x = np.column_stack([np.ones(arms + 1), np.eye(arms + 1)[:, 1:]])
    sceptic = prior("StudentT", nu=4, mu=0, sigma=0.3)
    model = regression([0, *estimates], x, [prior("Flat"), *[sceptic] * arms])
    control = np.arange(-6, 20, 0.05)
    effect = np.arange(-100, 90, 0.05)
    density = stats.norm.pdf(control)
    for estimate in estimates:
        likelihood = stats.norm.pdf(estimate - control[:, None] - effect)
        density *= likelihood @ stats.t.pdf(effect, 4, scale=0.3)
    draws = sample_by_quadrature(model, Settings(1)).coefficients
    assert_quantiles(draws[..., 0], quantiles(control, density), 1600)


def test_quadrature_and_pymc_draw_from_one_posterior_of_the_design_model():
    """With sites, slopes under a ridge and a skewed prior. Both stages of a fit have this form."""
    priors = {"treat": rct.ElicitedPrior(1, 0, 1, 3)}
    model = rct.Model(
        "y ~ treat + ridge(x, wave) + (treat | site)", households(6, 40), priors=priors
    )._model
    small = DesignModel.of(model, WhitenedRows.of(model.spec.design)).model
    fast, general = (
        run_design_model(small, Settings(1, chains=2, engine=name)) for name in ("auto", "bambi")
    )
    assert (fast.engine, general.engine) == ("quadrature", "bambi")

    def columns(draws):
        parts = [
            draws.coefficients,
            *draws.scales.values(),
            draws.group_effects[0],
            draws.correlations[0][..., 0, 1],
        ]
        return np.moveaxis(
            np.concatenate([part.reshape(2, 1000, -1) for part in parts], axis=-1), -1, 0
        )

    for ours, theirs in zip(columns(fast), columns(general), strict=True):
        assert_quantiles(ours, np.quantile(theirs, LEVELS), effective=400)


def test_tempering_keeps_the_long_tails_of_twenty_scales():
    def density(points):
        """Of the logs of chi-squares with one degree of freedom."""
        return ((points - np.exp(points)) / 2).sum(axis=1), np.empty((len(points), 0))

    start = Proposal([Bell(np.full(20, -1.0), 1.5 * np.eye(20))])
    points = temper(density, start, 4000, np.random.default_rng(1)).points
    assert (np.exp(points) < stats.chi2.ppf(0.025, 1)).mean() == pytest.approx(0.025, rel=0.12)


def test_tempering_reaches_the_posterior_that_weighting_does(monkeypatch):
    model = rct.Model("y ~ treat + (treat | site)", households(6, 40))
    weighted = model.fit(seed=1)
    # A proposal that is never fitted, and never thought good enough.
    monkeypatch.setattr(nodes, "_MOST_ROUNDS", 0)
    monkeypatch.setattr(nodes, "_LEAST_EFFICIENCY", 1)
    assert_same_draws(model.fit(seed=2), weighted, 1000)


def test_the_effective_sample_size_is_no_more_than_repeated_fits_show():
    model = rct.MetaModel("estimate ~ 1 + (1|school)", rct.datasets.eight_schools())
    fits = [model.fit(seed=seed, draws=250) for seed in range(40)]
    sds = np.array([fit.rct.site_sd().to_numpy().ravel() for fit in fits])
    shown = 0.25 / (sds < np.median(sds)).mean(axis=1).var()
    assert 400 < np.mean([fit.attrs["min_ess_bulk"] for fit in fits]) < shown


def test_sites_whose_levels_differ_by_a_million_errors_keep_their_own_means():
    data = households(5, 60)
    data = data.assign(y=data.y + 1e6 * pd.factorize(data.site)[0])
    fit = rct.fit("y ~ treat + (treat | site)", data, seed=1)
    own = data[data.treat == 0].groupby("site").y
    drawn = fit.posterior["site_control_mean"].mean(["chain", "draw"])
    assert (np.abs(drawn.to_numpy() - own.mean()) < 3 * own.sem()).all()


def test_many_effects_under_bounded_priors_keep_the_mass_near_their_bound():
    count = 20
    estimate = 1.7
    model = regression(np.full(count, estimate), np.eye(count), [prior("HalfFlat")] * count)
    draws = sample_by_quadrature(model, Settings(1)).coefficients
    assert_quantiles(
        draws, stats.truncnorm(-estimate, np.inf, estimate).ppf(LEVELS), effective=1000 * count
    )


def test_many_sds_keep_their_mass_near_zero():
    """Each outcome has studies of its own, so its SD's posterior is one integral."""
    outcomes, studies = 8, 30
    y = 1.3 * stats.norm.ppf((np.arange(studies) + 0.5) / studies)
    sheet = pd.DataFrame(
        {"y": np.tile(y, outcomes), "se": 1.0, "study": np.arange(outcomes * studies)}
    )
    sheet["outcome"] = np.repeat(list("abcdefgh"), studies)
    priors = {f"sd(effect[{label}])": prior("HalfNormal", sigma=1) for label in "abcdefgh"}
    fit = rct.meta("y ~ 0 + outcome + (0 + outcome || study)", sheet, priors=priors, seed=1)
    sd = np.arange(0.0005, 4, 0.001)
    density = (
        stats.norm.pdf(sd)
        * (1 + sd**2) ** (-(studies - 1) / 2)
        * np.exp(-(y @ y) / (2 * (1 + sd**2)))
    )
    assert_quantiles(fit.posterior["sd"], quantiles(sd, density), effective=1000 * outcomes)


@pytest.mark.parametrize("seed", range(3))
def test_where_either_of_two_sds_could_explain_the_data_each_gets_its_mass(seed):
    study = np.repeat(np.arange(8), 2)
    y = np.resize([0.95, 1.05, 1.02], 16)
    priors = {
        "effect": rct.Prior("Normal", mu=0, sigma=0.02),
        "sd(effect)": rct.Prior("HalfNormal", sigma=0.08),
        "sd(estimate)": rct.Prior("HalfCauchy", beta=0.02),
    }
    sheet = pd.DataFrame({"study": study, "y": y, "se": 0.1})
    fit = rct.meta("y ~ 1 + (1|study/estimate)", sheet, rho=0, priors=priors, seed=seed)

    between, within = np.meshgrid(np.geomspace(1e-4, 1, 120), np.geomspace(1e-5, 10, 150))
    covariance = 0.02**2 + np.multiply.outer(0.1**2 + within**2, np.eye(16))
    covariance += np.multiply.outer(between**2, study[:, None] == study)
    log_mass = -(np.linalg.slogdet(covariance)[1] + np.linalg.solve(covariance, y) @ y) / 2
    log_mass += stats.halfnorm.logpdf(between, scale=0.08) + np.log(between)
    log_mass += stats.halfcauchy.logpdf(within, scale=0.02) + np.log(within)
    expected = np.average(within < 0.2, weights=np.exp(log_mass - log_mass.max()))
    assert 0.03 < expected < 0.3
    found = (fit.posterior["sd"].sel(sd_term="sd(estimate)") < 0.2).mean().item()
    assert found == pytest.approx(expected, abs=4.5 * np.sqrt(expected * (1 - expected) / 2000))
