"""Through a link, the prior on the treatment is exactly the prior on the average effect."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import vectorize_graph
from scipy import integrate, special, stats

import bayesrct as rct
from bayesrct.engines.bambi.links import SolveLogit
from bayesrct.engines.numerics.link_integrals import mean_probability, solve_logit
from bayesrct.models.population import UnitsInEachArm
from bayesrct.models.priors.links import log_possible
from bayesrct.posterior.linked import linked_estimands
from bayesrct.posterior.prediction import ExpectedOutcomes, covariate_predictions, over_draws
from bayesrct.posterior.rows import FittedRows
from tests.bambi_models import Built, interpret
from tests.trials import linked_model, linked_trial

FAMILIES = ("bernoulli", "poisson", "negativebinomial", "hurdle_lognormal")
PRIORS = {
    "skewed": rct.ElicitedPrior(1, -0.05, 0.2, 4),
    "two modes": rct.ElicitedPrior([0.35, 0.65], [-0.3, 0.25], [0.04, 0.06]),
}


def distance(built, prior, names, *axes):
    """The Kolmogorov distance from `prior` of the first variable, under the prior on a
    grid of the sampler's points.
    """
    model = built.model
    variables = [model[name] for name in names]
    graph = [model.logp(variables), *model.replace_rvs_by_values(variables[:1])]
    points = {model.rvs_to_values[variable]: pt.vector() for variable in variables}
    grid = [axis.ravel() for axis in np.meshgrid(*axes)]
    density, effect = interpret(list(points.values()), vectorize_graph(graph, points))(*grid)
    order = np.argsort(effect)
    return np.abs(np.cumsum(special.softmax(density[order])) - prior.cdf(effect[order])).max()


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("family", FAMILIES)
def test_without_the_likelihood_the_effect_has_the_elicited_prior(family, prior):
    prior = PRIORS[prior].rescale(1 if family == "bernoulli" else 5)
    model = rct.Model(
        "y ~ treat",
        linked_trial(family),
        family=family,
        priors={"treat": prior},
        likelihood="model",
    )
    # A count's effect moves in standard errors.
    reach = np.linspace(-2.5, 2.5, 1201) if family == "bernoulli" else np.linspace(-60, 60, 2001)
    names = ["average_effect(treat)", "control_mean(outcome)"]
    assert distance(Built(model._model), prior, names, reach, np.linspace(-10, 10, 51)) < 0.01


@pytest.mark.parametrize("family", ["bernoulli", "hurdle_lognormal"])
def test_bambi_s_prior_predictive_draws_have_the_elicited_prior_too(family):
    prior = PRIORS["two modes"]
    model = rct.Model(
        "y ~ treat", linked_trial(family), family=family, priors={"treat": prior}
    ).to_bambi()
    variables = [
        model.backend.model[name] for name in ("control_mean(outcome)", "average_effect(treat)")
    ]
    base, effect = pm.draw(variables, 300, random_seed=0, mode="FAST_COMPILE")
    assert stats.kstest(effect, prior.cdf).pvalue > 1e-3
    assert (base + effect > 0).all()


@pytest.mark.parametrize("family", [*FAMILIES, "two tails"])
def test_the_coefficients_imply_the_effects_that_have_the_prior_with_sites_clusters_and_three_arms(
    family,
):
    options = {"treatment": "arm", "control": "none", "cluster": "village"}
    model = linked_model("y ~ arm * x + (1 + arm + x | site)", family, **options)
    built, spec = Built(model), model.spec
    draws, rng = built.draws(), np.random.default_rng(0)
    names = [f"average_effect({spec.columns[at].name})" for at in spec.effects]
    found = linked_estimands(model, draws, rng)
    assert found.average[0, 0, 1:] == pytest.approx(
        np.ravel([*map(built.values(built.points(1)).get, names)])
    )
    (rows,) = FittedRows.blocks(spec, draws)
    assert built.log_likelihood(*built.points(1)) == pytest.approx(rows.log_likelihood().sum())


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "hurdle_lognormal", "two tails"])
def test_new_sites_scatter_around_the_average_effect_by_the_site_sd(family):
    priors = {"sd(1|site)": 0.4, "sd(treat|site)": 0.3}
    if family == "two tails":
        priors |= {f"loss({key})": value for key, value in priors.items()}
    model = linked_model("y ~ treat * x + (1 + treat | site)", family, priors=priors)
    draws, rng = Built(model).draws(), np.random.default_rng(0)
    found = linked_estimands(model, draws, rng)
    (means,) = over_draws(
        model.spec, draws, lambda block: np.stack([block.new_site(rng) for _ in range(5000)], 1)
    )
    sites = np.column_stack([means[0, 0, :, 0], np.diff(means[0, 0])])
    assert (
        np.abs(sites.mean(axis=0) - found.average[0, 0]) < 4 * sites.std(axis=0) / np.sqrt(5000)
    ).all()
    assert sites.std(axis=0) == pytest.approx(found.site_sd[0, 0], rel=0.08)


def test_a_site_s_control_mean_and_effect_average_its_own_rows():
    model = rct.Model(
        "y ~ treat + x + (1 + treat | site)", frame := linked_trial("poisson"), family="poisson"
    )._model
    draws = Built(model).draws()
    (level, effect, slope), own = draws.coefficients[0, 0], draws.group_effects[0][0, 0]
    control = (
        np.exp(level + own[frame.site, 0] + slope * (frame.x - frame.x.mean()))
        .groupby(frame.site)
        .mean()
    )
    wanted = np.column_stack([control, control * np.expm1(effect + own[:, 1])])
    assert linked_estimands(model, draws, np.random.default_rng(0)).sites[0, 0] == pytest.approx(
        wanted
    )


def test_a_hurdle_s_quantiles_and_margins_match_a_simulation_of_its_units():
    frame = linked_trial("hurdle_lognormal")
    model = rct.Model("y ~ treat + x", frame, family="hurdle_lognormal")._model
    draws, levels, rng = Built(model).draws(), np.array([0.02, 0.7, 0.9]), np.random.default_rng(0)
    quantiles, margins, means = over_draws(
        model.spec,
        draws,
        lambda block: block.quantiles(levels),
        ExpectedOutcomes.margins,
        ExpectedOutcomes.average,
    )
    x, shares = rng.choice(frame.x - frame.x.mean(), 1_000_000), []
    for arm in (0, 1):
        size, odds = (
            part.coefficients[0, 0] @ [x * 0 + 1, x * 0 + arm, x]
            for part in (draws, draws.part("nonzero"))
        )
        y = (rng.random(len(x)) < special.expit(odds)) * rng.lognormal(
            size, draws.scales["sigma"][0, 0, arm]
        )
        assert quantiles[0, 0, 0, arm] == 0
        assert (y[:, None] <= quantiles[0, 0, 1:, arm]).mean(axis=0) == pytest.approx(
            levels[1:], abs=0.002
        )
        assert means[0, 0, arm] == pytest.approx(y.mean(), rel=0.02)
        shares.append((y > 0).mean())
    assert margins[0, 0, :2, 1].sum() == pytest.approx(np.diff(means[0, 0]).item())
    assert margins[0, 0, 2, 1] == pytest.approx(shares[1] - shares[0], abs=0.003)


def test_with_two_tails_quantiles_means_and_margins_match_replicated_trials():
    model = linked_model("y ~ treat + x", "two tails")
    spec = model.spec
    draws = Built(model).draws()
    levels = np.array([0.01, 0.97, 0.99])
    quantiles, margins, means = over_draws(
        spec,
        draws,
        lambda block: block.quantiles(levels),
        ExpectedOutcomes.margins,
        ExpectedOutcomes.average,
    )
    rng = np.random.default_rng(0)
    for arm in (0, 1):
        all_in_arm = replace(spec.arms, codes=np.full(len(spec.y), arm))
        residual = replace(spec.residual, index=all_in_arm.codes[:, None])
        (rows,) = FittedRows.blocks(
            replace(spec, trial=replace(spec.analysed, arms=all_in_arm), residual=residual), draws
        )
        y = np.concatenate([rows.replicate(rng)[0] for _ in range(4000)])
        assert np.sign(quantiles[0, 0, :, arm]).tolist() == [-1, 1, 1]
        assert (y[:, None] <= quantiles[0, 0, :, arm]).mean(axis=0) == pytest.approx(
            levels, abs=0.0015
        )
        assert abs(means[0, 0, arm] - y.mean()) < 4 * y.std() / np.sqrt(len(y))
    assert margins[0, 0, :2, 1].sum() == pytest.approx(np.diff(means[0, 0]).item())


def test_predictions_from_covariates_average_over_the_clusters_of_each_arm():
    frame = linked_trial("bernoulli")
    model = linked_model("y ~ treat + x", "bernoulli", cluster="village")
    draws = Built(model).draws()
    level, effect, slope = draws.coefficients[0, 0]
    sd = draws.scales["sd(1|village)"].item() * np.array(
        [1, draws.scales["sd_ratio(1|village)"].item()]
    )
    eta = level + np.array([0, effect]) + slope * (frame.x - frame.x.mean()).to_numpy()[:, None]
    wanted, _ = integrate.quad_vec(
        lambda z: special.expit(eta + sd * z) * stats.norm.pdf(z), -10, 10
    )
    assert covariate_predictions(model.spec, draws)[0] == pytest.approx(wanted, rel=1e-5)


def test_another_arm_s_default_prior_does_not_tilt_an_elicited_one():
    options = {"treatment": "arm", "control": "none", "priors": {"arm[kind]": PRIORS["two modes"]}}
    model = rct.Model("y ~ arm", linked_trial("bernoulli"), family="bernoulli", **options)._model
    names = ["average_effect(arm[kind])", "average_effect(arm[cash])", "control_mean(outcome)"]
    axes = np.linspace(-1.1, 1.1, 600), np.linspace(-7, 7, 30), np.linspace(-8, 8, 17)
    assert distance(Built(model), PRIORS["two modes"], names, *axes) < 0.01
    priors = [model.prior("arm[cash]"), model.prior("arm[kind]")]
    wanted = np.diff(stats.norm(0, 0.5).cdf([-0.7, 1]))
    assert np.exp(log_possible(priors, np.array([[0.1], [0.3]]))) == pytest.approx(wanted)


@pytest.mark.parametrize("sd", [0, 0.1, 1, 6])
def test_the_logistic_normal_mean_matches_quadrature(sd):
    for eta in (-6, -0.7, 2):
        wanted = integrate.quad(
            lambda z, eta=eta: special.expit(eta + sd * z) * stats.norm.pdf(z), -12, 12
        )[0]
        assert mean_probability(eta, sd**2) == pytest.approx(wanted, rel=1e-5)


def test_the_solved_shift_hits_extreme_targets_and_has_the_right_gradient():
    rng, weights = np.random.default_rng(0), np.full(6, 1 / 6)
    eta, variance, target = (
        rng.normal(size=(6, 2)),
        rng.uniform(0.2, 2, (6, 2)),
        np.array([0.3, 0.8]),
    )
    for hard in (np.array([1e-9, 1 - 1e-6]), np.array([0.5, 0.34])):
        shift = solve_logit(30 * eta, variance, weights, hard)[0]
        assert weights @ mean_probability(30 * eta + shift, variance) == pytest.approx(
            hard, rel=1e-7
        )
    many, even = rng.normal(0, 2, (500, 2)), np.full((500, 2), 1.5)
    shift, probability, slope, _ = solve_logit(many, even, np.full(500, 1 / 500), target)
    assert probability == pytest.approx(mean_probability(many + shift, even), rel=1e-5)
    assert slope == pytest.approx(
        (mean_probability(many + shift + 1e-4, even) - probability) / 1e-4, rel=0.01, abs=1e-3
    )
    inputs = pt.matrix(), pt.matrix(), pt.vector()
    shift, probability = SolveLogit()(inputs[0], inputs[1], weights, inputs[2])[:2]
    cost = shift @ [1.0, -2.0] + (probability * rng.normal(size=(6, 2))).sum()
    function, point = interpret(inputs, [cost, *pt.grad(cost, inputs)]), (eta, variance, target)
    steps = [1e-4 * rng.normal(size=value.shape) for value in point]
    up, down = (
        function(*(value + s * step for value, step in zip(point, steps, strict=True)))[0]
        for s in (1, -1)
    )
    slopes = function(*point)[1:]
    assert (up - down) / 2 == pytest.approx(sum(map(np.vdot, slopes, steps)), rel=1e-4)


@pytest.mark.parametrize(
    ("family", "values", "message"),
    [
        ("bernoulli", [0, 1, 2, -2], "only 0 and 1, but has -2, 2 in 2 of"),
        ("poisson", [0, 1.5, 2, 3], r"whole numbers from zero up, but has 1\.5 in"),
        ("negativebinomial", [0, -1, 2, 3], "but has -1 in"),
        ("hurdle_lognormal", [0, -2, 2, 3], r"one value below zero \(-2, in 1 of"),
        ("hurdle_lognormal", [0, -1, -2, -3], "no value above zero"),
        ("hurdle_lognormal", [0, 5, 5, 0], "family='bernoulli'"),
        (
            "binomial",
            [0, 0.5, 1, 1],
            r"has 0\.5 in 1 of its rows. Write the outcome as p\(events, n\)",
        ),
        ("logit", [0, 1, 1, 0], "not one of 'bernoulli', "),
    ],
)
def test_an_outcome_outside_its_family_is_refused_with_its_values(family, values, message):
    with pytest.raises(rct.InputError, match=message):
        rct.Model("y ~ treat", pd.DataFrame({"y": values, "treat": [0, 1, 0, 1]}), family=family)


@pytest.mark.parametrize(
    ("family", "priors", "message"),
    [
        ("bernoulli", {"treat": rct.Prior("Normal", mu=10, sigma=1)}, "rescale"),
        (
            "bernoulli",
            {"Intercept": rct.Prior("Normal", mu=0, sigma=1.5)},
            "not on the scale of the link",
        ),
        (
            "bernoulli",
            {"Intercept": rct.Prior("Uniform", lower=0.2, upper=0.6)},
            "every value from 0 to 1",
        ),
        ("poisson", {"treat": rct.Prior("Flat")}, "a proper one"),
        ("poisson", {"extensive": 0.1}, "not a parameter"),
        ("hurdle_lognormal", {"extensive": 1.0}, "can't change by one"),
        ("hurdle_lognormal", {"nonzero(sd(1|block))": rct.Prior("Normal")}, "can't be negative"),
    ],
)
def test_a_prior_that_a_family_can_t_honour_is_refused(family, priors, message):
    with pytest.raises(rct.InputError, match=message):
        rct.Model("y ~ treat + (1|block)", linked_trial(family), family=family, priors=priors)


@pytest.mark.parametrize("term", ["treat * price", "treat + treat:ridge(price)"])
def test_the_average_is_at_the_mean_of_the_sites_covariates_whatever_their_sizes(term):
    frame = linked_trial("bernoulli")
    frame = pd.concat([frame, *[frame[frame.site == 0]] * 5], ignore_index=True)
    population = UnitsInEachArm.of(
        rct.Model(f"y ~ {term} + (treat | site)", frame, family="bernoulli")._model.spec
    )
    assert population.weights @ frame.price[population.rows] == pytest.approx(
        frame.groupby("site").price.mean().mean()
    )
