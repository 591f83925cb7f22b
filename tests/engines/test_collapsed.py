"""The collapsed engine against dense linear algebra, finite differences and quadrature."""

import numba
import numpy as np
import pytest
from scipy import special, stats

import bayesrct as rct
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.collapsed import kernel
from bayesrct.engines.collapsed.density import MarginalDensity
from bayesrct.engines.collapsed.kernel import parameters
from bayesrct.engines.collapsed.patterns import share_patterns
from bayesrct.engines.collapsed.plan import make_plan
from bayesrct.engines.collapsed.reduction import reduce
from tests.trials import assert_mean, assert_moments, firms, households


def panel():
    """People in villages, some of whom are seen once and some twice."""
    data = households(1, 400).assign(
        person=np.arange(400) // 2, wave=np.arange(400) % 2, village=np.arange(400) // 40
    )
    return data.assign(treat=data.village % 2).drop(np.arange(0, 400, 7))


TWO_MODES = Distribution("NormalMixture", {"w": [0.4, 0.6], "mu": [-0.5, 2.5], "sigma": [0.2, 0.3]})
SKEW = Distribution("SkewNormal", {"mu": 1.5, "sigma": 1.0, "alpha": 5.0})
ARMS = {"treatment": "arm", "control": "none"}
MODELS = {
    "plain": ("y ~ treat + x", firms, {}),
    "strata": ("y ~ treat * x + (1|strata)", firms, {}),
    "skewed prior": ("y ~ treat + (1|strata)", firms, {"priors": {"treat": SKEW}}),
    "two modes on two arms": (
        "y ~ arm + x + (1|strata)",
        firms,
        {**ARMS, "priors": {"arm": TWO_MODES}},
    ),
    "skew on two arms": (
        "y ~ arm + ridge(x)",
        firms,
        {**ARMS, "priors": {"arm": SKEW, "Intercept": TWO_MODES}},
    ),
    "sampled coefficients": (
        "y ~ treat + x + (1|strata)",
        firms,
        {
            "priors": {
                "treat": Distribution("Uniform", {"lower": 0, "upper": 3}),
                "x": Distribution("TruncatedNormal", {"upper": 2}),
                "Intercept": Distribution("StudentT", {"nu": 3}),
                "sd(1|strata)": Distribution("Gamma", {"alpha": 2, "beta": 1}),
            }
        },
    ),
    "sites": ("y ~ treat + x + (1 + treat | site)", households, {}),
    "independent sites": ("y ~ treat + treat:ridge(price) + (1 + treat || site)", households, {}),
    "four slopes": ("y ~ treat * x + (1 + treat * x | site)", households, {}),
    "two blocks": ("y ~ treat * x + (1 + treat | site) + (0 + x + treat:x | site)", households, {}),
    "nested": (
        "y ~ treat + x + (1 + treat | site)",
        households,
        {"cluster": "village", "strata": "block"},
    ),
    "waves": ("y ~ treat * wave + (1|person)", panel, {"cluster": "village"}),
    "crossed": ("y ~ treat + (1|block) + (1|wave)", households, {}),
}


def model_of(name):
    formula, data, options = MODELS[name]
    return rct.Model(formula, data(), **options)._model


def density(layout, point):
    gradient = np.empty(len(point))
    value = kernel.log_density(point, layout, gradient)
    assert MarginalDensity(layout).log_density(point[None])[0] == pytest.approx(value, rel=1e-12)
    return value, gradient


@numba.njit
def constrain(point, layout):
    return parameters.constrain(point, layout, point.copy())


def some_point(layout, seed=0):
    return np.random.default_rng(seed).normal(0, 0.5, layout.size)


@pytest.mark.parametrize("name", MODELS)
def test_gradient_matches_finite_differences(name):
    model = model_of(name)
    layout = share_patterns(reduce(model, make_plan(model)).layout)
    point = some_point(layout)
    steps = 1e-5 * np.eye(len(point))
    numeric = [
        (density(layout, point + step)[0] - density(layout, point - step)[0]) / 2e-5
        for step in steps
    ]
    np.testing.assert_allclose(density(layout, point)[1], numeric, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["strata", "waves"])
def test_groups_of_one_pattern_share_work_without_changing_the_density(name):
    model = model_of(name)
    full = reduce(model, make_plan(model)).layout
    shared, point = share_patterns(full), some_point(full)
    assert len(shared.node) < len(full.node) / 2
    for ours, theirs in zip(density(shared, point), density(full, point), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10)


@pytest.mark.parametrize(
    "name", ["strata", "sites", "four slopes", "two blocks", "nested", "crossed"]
)
def test_marginal_likelihood_matches_a_dense_multivariate_normal(name):
    model = model_of(name)
    spec, reduction = model.spec, reduce(model, make_plan(model))
    x, priors = spec.matrix(), [model.prior(column.name).args for column in spec.columns]
    differences = []
    for seed in range(3):
        point = some_point(reduction.layout, seed)
        log_prior, value, _, _, chol = constrain(point, reduction.layout)
        scales = {key: value[places] for key, places in reduction.values.items()}
        covariance = (
            np.diag(spec.residual.evaluate(scales) ** 2)
            + x * [p["sigma"] ** 2 for p in priors] @ x.T
        )
        for term in spec.groups:
            codes = term.group.codes
            z = (
                spec.matrix(term)
                * np.column_stack([product.evaluate(scales) for product in term.sd])[codes]
            )
            z = z @ chol if term.blocks else z
            covariance += z @ z.T * (codes[:, None] == codes)
        dense = stats.multivariate_normal(x @ [p["mu"] for p in priors], covariance).logpdf(spec.y)
        differences.append(density(reduction.layout, point)[0] - log_prior - dense)
    np.testing.assert_allclose(differences, differences[0], atol=1e-6)


@pytest.mark.parametrize(
    ("prior", "log_density"),
    [
        (Distribution("Normal", {"mu": 0, "sigma": 0.5}), stats.norm(0, 0.5).logpdf),
        (Distribution("Normal", {"mu": 8, "sigma": 0.5}), stats.norm(8, 0.5).logpdf),
        (SKEW, stats.skewnorm(5, 1.5).logpdf),
        (
            TWO_MODES,
            lambda t: np.log(
                0.4 * stats.norm.pdf(t, -0.5, 0.2) + 0.6 * stats.norm.pdf(t, 2.5, 0.3) + 1e-300
            ),
        ),
        (Distribution("Cauchy", {"alpha": -0.5, "beta": 0.1}), stats.cauchy(-0.5, 0.1).logpdf),
        (Distribution("Laplace", {"mu": 0, "b": 0.3}), stats.laplace(0, 0.3).logpdf),
        (Distribution("Uniform", {"lower": 0, "upper": 1}), stats.uniform(0, 1).logpdf),
        (Distribution("Gamma", {"alpha": 3, "beta": 2}), stats.gamma(3, scale=0.5).logpdf),
        (Distribution("Flat", {}), np.zeros_like),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_two_arm_posterior_matches_quadrature(prior, log_density):
    data = firms(24)
    priors = {
        "treat": prior,
        "Intercept": Distribution("Flat", {}),
        "sigma": Distribution("HalfNormal", {"sigma": 3}),
    }
    fit = rct.fit("y ~ treat", data, priors=priors, sigma_by=[], likelihood="model", seed=1)
    effect, sigma = np.meshgrid(np.arange(-5, 12, 0.005) + 0.0025, np.linspace(0.3, 9, 300))
    squares = len(data) * (
        data.y.var(ddof=0) - 2 * effect * data.y.cov(data.treat, ddof=0) + effect**2 / 4
    )
    log_posterior = (
        log_density(effect)
        - (len(data) - 1) * np.log(sigma)
        - squares / sigma**2 / 2
        - sigma**2 / 18
    )
    weights = special.softmax(log_posterior)
    assert fit.attrs["engine"] == "collapsed"
    assert_moments(fit.rct.effect(), effect, weights)
    assert_moments(fit.posterior["sigma"], sigma, weights)
    assert_mean(
        fit.rct.effect() > effect.flat[weights.argmax()] + 0.0025,
        weights[effect > effect.flat[weights.argmax()]].sum(),
    )


def test_strata_posterior_matches_quadrature_over_both_sds():
    data = firms(32)
    priors = {
        "treat": Distribution("Normal", {}),
        "Intercept": Distribution("Normal", {}),
        "sigma": Distribution("LogNormal", {}),
    }
    priors["sd(1|strata)"] = Distribution("HalfCauchy", {"beta": 1})
    fit = rct.fit(
        "y ~ treat + (1|strata)", data, priors=priors, sigma_by=[], likelihood="model", seed=1
    )
    sigma, sd = (
        grid.ravel() for grid in np.meshgrid(np.linspace(0.6, 3, 60), np.arange(0.025, 6, 0.05))
    )
    y, treat, strata = (data[name].to_numpy() for name in ("y", "treat", "strata"))
    covariance = np.multiply.outer(sigma**2, np.eye(32)) + np.multiply.outer(
        sd**2, strata[:, None] == strata
    )
    covariance += 1 + np.outer(treat, treat)
    pull = np.linalg.solve(covariance, y)
    log_prior = stats.lognorm(1).logpdf(sigma) + stats.halfcauchy.logpdf(sd)
    weights = special.softmax(log_prior - (pull @ y + np.linalg.slogdet(covariance)[1]) / 2)
    assert_moments(fit.posterior["sd"][..., 0], sd, weights)
    assert_mean(fit.rct.effect(), weights @ (pull @ treat))
    assert_mean(fit.posterior["group_0"][..., 3, 0], weights @ (sd**2 * (pull @ (strata == 3))))


def test_bimodal_priors_on_two_arms_get_the_right_mass_on_each_pair_of_modes():
    data = firms(12)
    fit = rct.fit(
        "y ~ arm",
        data,
        **ARMS,
        priors={"arm": TWO_MODES, "sigma": 4, "Intercept": 0},
        sigma_by=[],
        likelihood="model",
        seed=1,
    )
    for arm in ("cash", "kind"):
        evidence = [0.4, 0.6] * stats.norm.pdf(
            data.y[data.arm == arm].mean(), [-0.5, 2.5], np.hypot([0.2, 0.3], 2)
        )
        assert_mean(fit.rct.effect().sel(arm=arm) > 1, evidence[1] / evidence.sum())


def test_nested_effects_are_drawn_from_their_exact_conditional():
    data = households(3, 40)
    formula, options = (
        "y ~ treat + x + (1 + treat || site)",
        {"cluster": "village", "strata": "block"},
    )
    options["likelihood"] = "model"
    scales = rct.Model(formula, data, **options)._model.spec.scales
    model = rct.Model(
        formula, data, priors=dict.fromkeys([scale.key for scale in scales], 1.0), **options
    )
    spec, fit = model._model.spec, model.fit(seed=1)
    blocks = [
        np.eye(len(t.group))[t.group.codes][:, :, None] * spec.matrix(t)[:, None]
        for t in spec.groups
    ]
    x = np.column_stack([spec.matrix(), *(block.reshape(len(data), -1) for block in blocks)])
    prior = [model._model.prior(column.name).args for column in spec.columns]
    mean, sd = (
        np.pad([p[key] for p in prior], (0, x.shape[1] - 3), constant_values=key == "sigma")
        for key in ("mu", "sigma")
    )
    covariance = np.linalg.inv(x.T @ x + np.diag(sd**-2))
    names = ["coefficient", "group_0", "group_1", "group_2"]
    draws = np.column_stack([fit.posterior[name].to_numpy().reshape(4000, -1) for name in names])
    white = np.linalg.solve(
        np.linalg.cholesky(covariance), (draws - covariance @ (x.T @ spec.y + mean / sd**2)).T
    )
    assert np.abs(white.mean(axis=1)).max() < 4.5 / np.sqrt(4000)
    assert np.abs(np.cov(white) - np.eye(len(white))).max() < 4.5 * np.sqrt(2 / 4000)


def test_correlations_follow_the_lkj_prior_where_the_data_say_nothing():
    priors = {"sigma": 1e6, "cor(site)": Distribution("LKJ", {"eta": 3})}
    fit = rct.fit(
        "y ~ treat + x + (1 + treat + x | site)",
        households(),
        priors=priors,
        sigma_by=[],
        likelihood="model",
        seed=1,
    )
    for draws in fit.posterior["cor"].transpose("cor_term", ...):
        assert_mean(draws**2, 1 / (2 * 3 + 3 - 1))


def test_a_seed_fixes_the_draws():
    first, again, other = (
        rct.fit("y ~ treat + (1|strata)", firms(), seed=seed).rct.effect() for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)


def test_forcing_the_collapsed_engine_where_it_is_not_exact_is_refused():
    priors = {"treat": Distribution("Weibull", {"alpha": 1, "beta": 1})}
    with pytest.raises(rct.InputError, match=r"not exact here.*Weibull"):
        rct.fit("y ~ treat", firms(), priors=priors, likelihood="model", engine="collapsed")


def test_a_fit_that_has_not_converged_says_so_at_once_and_in_its_summary():
    with pytest.warns(rct.ConvergenceWarning, match="NOT CONVERGED.*ESS"):
        fit = rct.fit("y ~ treat", firms(), draws=20, seed=1)
    assert "NOT CONVERGED" in repr(fit.rct.summary())
