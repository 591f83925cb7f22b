"""The compiled engine samples the posterior of the Bambi model, in coordinates of its own."""

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesrct as rct
from bayesrct.engines.compiled.laplace import laplace_fit
from bayesrct.engines.compiled.layout import CompiledLayout
from bayesrct.families import elementary
from bayesrct.models.priors.links import parts_of
from bayesrct.models.written import written_model
from bayesrct.posterior.prediction import covariate_predictions
from tests.bambi_models import Built, differences, log_volume
from tests.trials import (
    assert_moments,
    assert_same_posterior,
    firms,
    linked_model,
    linked_trial,
    posterior_mode,
)

THREE_ARMS = {"treatment": "arm", "control": "none"}
TWO_MODES = rct.ElicitedPrior([0.35, 0.65], [-0.1, 0.15], [0.2, 0.3], [0, 3])
SITES = "y ~ arm * x + (1 + arm | site)"
# Between them: every family and kind of term, each prior that the kernel knows, and each coordinate
# of an arm.
MODELS = {
    "bernoulli, sites, clusters, three arms": (
        "bernoulli",
        SITES,
        THREE_ARMS | {"cluster": "village"},
    ),
    "bernoulli, a fixed and a bounded effect": (
        "bernoulli",
        "y ~ arm + x + (1 + arm || site)",
        THREE_ARMS
        | {
            "priors": {
                "arm[cash]": 0.1,
                "arm[kind]": rct.Prior("Uniform", lower=-0.2, upper=0.3),
                "Intercept": rct.Prior("Normal", mu=0.5, sigma=0.3),
            }
        },
    ),
    "bernoulli, a mixture on the control mean": (
        "bernoulli",
        "y ~ treat",
        {"priors": {"Intercept": rct.ElicitedPrior([0.8, 0.2], [0.2, 0.7], [0.05, 0.2])}},
    ),
    "poisson, strata, ridge, a mixture": (
        "poisson",
        "y ~ treat + ridge(x, price) + treat:ridge(wave) + (1|block)",
        {
            "priors": {
                "treat": TWO_MODES.rescale(10),
                "Intercept": rct.Prior("LogNormal", mu=1, sigma=1),
            }
        },
    ),
    "negative binomial, crossed groups, a narrow prior": (
        "negativebinomial",
        "y ~ treat + x + (1 + x | block) + (1|wave)",
        {"priors": {"treat": rct.Prior("StudentT", nu=4, mu=0.2, sigma=0.05), "sd(1|wave)": 0.3}},
    ),
    "hurdle, sites, elicited margins": (
        "hurdle_lognormal",
        "y ~ treat + x + (1 + treat | site)",
        {
            "sigma_by": ["site", "treat"],
            "priors": {
                "extensive": TWO_MODES.rescale(0.1),
                "x": rct.Prior("Gamma", alpha=2, beta=3),
            },
        },
    ),
    "poisson, correlated strata inside sites": (
        "poisson",
        "y ~ treat + x + (1 + treat | site) + (1 + x | block)",
        {},
    ),
    "binomial, strata": ("binomial", "p(y, I(y + wave + 1)) ~ treat + x + (1|block)", {}),
    "negative binomial, an offset": (
        "negativebinomial",
        "y ~ treat + offset(log(wave + 1)) + (1|block)",
        {},
    ),
    "two tails, sites": ("two tails", "y ~ treat + (1 + treat || site)", {}),
    "two tails, a fixed effect": (
        "two tails",
        "y ~ arm + x",
        THREE_ARMS | {"priors": {"arm[cash]": 0.3}},
    ),
    "ordinal, sites, clusters, three arms": ("ordinal", SITES, THREE_ARMS | {"cluster": "village"}),
    "survival, strata": ("survival", "Surv(y, wave > 0) ~ treat + x + (1|block)", {"horizon": 1}),
}


def model_of(name):
    kind, formula, options = MODELS[name]
    if kind in ("ordinal", "survival"):
        return written_model(rct.Model(formula, linked_trial(kind), family=kind, **options)._model)
    return linked_model(formula, kind, **options)


def as_vector(parts):
    """Every parameter of one draw, with the scales on the log scale."""
    arrays = []
    for _, draws in sorted(parts.items()):
        arrays += [
            draws.coefficients,
            *map(np.log, draws.scales.values()),
            *draws.group_effects,
            *draws.correlations,
        ]
    return np.concatenate([array.ravel() for array in arrays if array is not None])


def with_signs(density, signs):
    """A point near the mode at which the signed SDs take these signs in turn."""
    arrays = density.arrays
    is_signed = arrays["asinh_scale"] > 0
    wanted = arrays["centre"].copy()
    wanted[is_signed] = np.resize(signs, is_signed.sum()) * (np.abs(wanted[is_signed]) + 0.2)
    point = np.zeros(density.size)
    point[: len(wanted)] = np.linalg.solve(arrays["whitening"], wanted - arrays["centre"])
    return point


@pytest.mark.parametrize("name", MODELS)
def test_the_density_of_the_parameters_is_that_of_the_bambi_model(name):
    model = model_of(name)
    density = laplace_fit(CompiledLayout(model))
    built = Built(model)

    def theirs(point):
        draws = built.bambi.read_draws(built.values([point]))
        return as_vector({part.name: draws.part(part.name) for part in parts_of(model.spec)})

    def ours(point):
        return as_vector(density.unpack(density.quantities(point[None])[None]))

    log_ratios = []
    rng = np.random.default_rng(0)
    # The engine's SDs may have either sign. The second point is sought with every other one
    # negative.
    for signs in ([1, 1], [-1, 1]):
        point = built.start + rng.uniform(-0.4, 0.4, len(built.start))
        wanted = theirs(point)
        found = optimize.least_squares(
            lambda x, wanted=wanted: ours(x) - wanted, with_signs(density, signs), gtol=1e-12
        )
        assert np.abs(found.fun).max() < 1e-5
        our_density = density(found.x)[0] - log_volume(ours, found.x)
        their_density = built.log_density(point) - log_volume(theirs, point)
        log_ratios.append(our_density - their_density)
    assert log_ratios[0] == pytest.approx(log_ratios[1], abs=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_is_that_of_the_density(name):
    density = laplace_fit(CompiledLayout(model_of(name)))
    point = np.random.default_rng(0).normal(0, 0.3, density.size)
    assert density(point)[1] == pytest.approx(differences(lambda x: density(x)[0], point), abs=1e-5)


def test_the_compiled_elementary_functions_match_scipy_s():
    @numba.njit
    def compiled(x):
        return elementary.exp(x - 700), elementary.log(x), elementary.digamma(x)

    x = np.r_[np.geomspace(1e-6, 1400, 2000), np.linspace(690, 710, 500)]
    exp, log, digamma = np.transpose([compiled(value) for value in x])
    np.testing.assert_allclose(exp, np.exp(x - 700), rtol=1e-15)
    np.testing.assert_allclose(log, np.log(x), rtol=1e-15)
    np.testing.assert_allclose(digamma, special.digamma(x), rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (rct.Prior("Uniform", lower=0, upper=1), stats.uniform(0, 1)),
        (rct.Prior("Normal", mu=-1, sigma=0.01), stats.norm(-1, 0.01)),
        (rct.ElicitedPrior([0.2, 0.8], [0, 1], [0.02, 2]),) * 2,
    ],
)
def test_a_poisson_effect_matches_quadrature_under_a_bounded_a_narrow_and_a_spiked_prior(
    prior, distribution
):
    frame = pd.DataFrame({"y": [1, 3, 2, 0, 4, 2, 5, 1, 3, 4], "treat": np.repeat([0, 1], 5)})
    priors = {"treat": prior, "Intercept": rct.Prior("Exponential", lam=0.5)}
    fit = rct.fit(
        "y ~ treat",
        frame,
        family="poisson",
        priors=priors,
        likelihood="model",
        engine="compiled",
        seed=1,
    )
    effect = distribution.ppf((np.arange(4000) + 0.5) / 4000)[:, None]
    lowest = (np.arange(600) + 0.5) / 60
    control = lowest + np.maximum(-effect, 0)
    weight = (
        stats.poisson.pmf(10, 5 * control)
        * stats.poisson.pmf(15, 5 * (control + effect))
        * np.exp(-lowest / 2)
    )
    assert_moments(fit.rct.effect(), effect + 0 * control, weight)
    assert_moments(fit["posterior"]["control_mean"], control, weight)


def test_the_mode_s_predictions_are_those_of_the_maximum_likelihood_fit_in_a_large_trial():
    import statsmodels.formula.api as smf

    frame = firms(4000)
    frame["y"] = (frame.y > 0) * 1
    model = rct.Model("y ~ treat * x", frame, family="bernoulli", likelihood="model")._model
    mode = posterior_mode(model)
    logit = smf.logit("y ~ treat * x", frame).fit(disp=False)
    wanted = np.column_stack([logit.predict(frame.assign(treat=arm)) for arm in (0, 1)])
    assert covariate_predictions(model.spec, mode)[0] == pytest.approx(wanted, abs=0.003)


@pytest.mark.parametrize(
    ("kind", "priors", "reason"),
    [
        ("bernoulli", {"Intercept": rct.Prior("Beta", alpha=2, beta=2)}, "of the prior Beta"),
        ("poisson", {"x": rct.Prior("Gumbel", mu=0, beta=1)}, "of the prior Gumbel"),
    ],
)
def test_the_compiled_engine_says_what_it_can_t_do(kind, priors, reason):
    frame = firms().assign(y=lambda rows: rows.y > 0)
    with pytest.raises(
        rct.InputError, match=f"compiled engine is not exact here, because {reason}"
    ):
        rct.fit(
            "y ~ treat + x",
            frame,
            family=kind,
            priors=priors,
            likelihood="model",
            engine="compiled",
        )


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_a_hurdle_s_effect_scales_with_the_outcome_whatever_the_covariate_s_unit(unit):
    frame = firms(400).assign(y=lambda rows: (rows.y > 0) * np.exp(rows.y / 2))
    options = {"family": "hurdle_lognormal", "likelihood": "model", "engine": "compiled"}
    plain = rct.fit("y ~ treat + x", frame, seed=1, **options)
    scaled = rct.fit(
        "y ~ treat + x", frame.assign(y=frame.y * unit, x=frame.x * unit), seed=2, **options
    )
    assert_same_posterior(scaled.rct.effect() / unit, plain.rct.effect())
