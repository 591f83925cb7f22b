"""`to_bambi()` has the fit's posterior, and Bambi's own tools read the user's frame with it."""

from dataclasses import replace
from functools import cache

import arviz as az
import bambi as bmb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytensor
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.engines.bambi.model import Translation
from bayesrct.engines.draws import Draws
from bayesrct.models.written import written_model
from bayesrct.posterior.rows import FittedRows
from bayesrct.posterior.tree import read_draws
from tests.bambi_models import Exported, interpret
from tests.trials import assert_same_posterior, firms, households, linked_trial, unequal_shares

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _without_compiling():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield
    plt.close("all")


def shops():
    frame = firms().set_axis(np.arange(120)[::-1])
    rng = np.random.default_rng(1)
    frame["region"] = rng.choice(["north", "south", "east"], len(frame))
    frame["age"] = rng.integers(20, 60, len(frame))
    frame["female"] = rng.random(len(frame)) < 0.5
    frame["y"] += frame.age / 10 + frame.treat * (frame.region == "north")
    return frame


SHOPS = shops()
INCOMPLETE = SHOPS.assign(x=SHOPS.x.where(SHOPS.age % 7 > 0), region=SHOPS.region.where(SHOPS.age % 5 > 0))
UNTREATED_EAST = SHOPS.assign(treat=SHOPS.treat * (SHOPS.region != "east"))
TEXT = SHOPS.assign(treat=SHOPS.treat.map({0: "waitlist", 1: "grant"}), x=SHOPS.x.astype(str))
NAMES = SHOPS.rename(columns={"y": "sigma", "x": "mu", "age": "age_offset"})
NAMES = NAMES.rename(columns={"strata": "block, | no.", "treat": "got it"})
SLASHES = SHOPS.rename(columns={"y": "y/n", "age": "km/h", "strata": "block/town"})
HOMES = households()
PARTLY_CLUSTERED = HOMES.assign(village=HOMES.village.where(HOMES.site > 0))
CELLS = HOMES.groupby(["site", "treat"]).y.agg(["mean", "std", "size"]).reset_index()
STUDIES = pd.DataFrame({"study": list("ecabd"), "est": [1, 3, -2, 0.5, 4], "se": [1, 2, 1.5, 0.7, 3]})
STUDIES = STUDIES.assign(base=[5, 9, 7, 3, 8], base_se=0.5, covariance=-0.25, x=[1.0, 4, 2, 2, 6])
JOINT = {"control_mean": "base", "control_se": "base_se", "covariance": "covariance"}
COUNTS = linked_trial("poisson").assign(days=lambda frame: 1 + frame.wave, n=lambda frame: frame.y + 1 + frame.wave)

TRIALS = {
    "plain": ("y ~ treat", SHOPS, {}),
    "covariates": ("y ~ treat + x + region + np.log(age) + female", SHOPS, {}),
    "missing values": ("y ~ treat + poly(x, 2) + C(region) + scale(age)", INCOMPLETE, {}),
    "interactions": ("y ~ treat * (age + region) + x:female", SHOPS, {}),
    "a subgroup with one arm": ("y ~ treat * region + x", UNTREATED_EAST, {}),
    "text": ("y ~ treat + x", TEXT, {"control": "waitlist"}),
    "three arms": ("y ~ arm * x", SHOPS, {"treatment": "arm", "control": "none"}),
    "booleans": ("y ~ treat * female + x", SHOPS.assign(treat=SHOPS.treat == 1), {}),
    "strata": ("y ~ treat + x + (1|strata)", SHOPS, {"sigma_by": []}),
    "clusters": ("y ~ treat + x", HOMES.assign(village=HOMES.index // 5), {"cluster": "village"}),
    "sites": ("y ~ treat * x + (1 + treat | site)", PARTLY_CLUSTERED, {"cluster": "village"}),
    "ridge": ("y ~ treat + ridge(x, region) + treat:ridge(age, x)", SHOPS, {}),
    "cells": ("mean ~ treat + (1 + treat | site)", CELLS, {"n": "size", "sd": "std"}),
    "names": ("sigma ~ `got it` * mu + age_offset + (1|`block, | no.`)", NAMES, {"treatment": "got it"}),
    "slashes": ("`y/n` ~ treat * x + `km/h` + (1|`block/town`)", SLASHES, {}),
    "unequal shares": ("y ~ treat", unequal_shares(), {"strata": "strata"}),
}
FAMILIES = {
    "bernoulli": ("y ~ treat * x + (1|block)", linked_trial("bernoulli"), {"family": "bernoulli"}),
    "binomial": ("p(y, n) ~ treat + x", COUNTS, {"family": "binomial"}),
    "poisson": ("y ~ treat + x + offset(log(days))", COUNTS, {"family": "poisson"}),
    "negativebinomial": ("y ~ treat + (1 + treat | site)", COUNTS, {"family": "negativebinomial"}),
    "hurdle": ("y ~ treat + x", linked_trial("hurdle_lognormal"), {"family": "hurdle_lognormal"}),
    "two tails": ("y ~ treat + x", linked_trial("two tails"), {"family": "hurdle_lognormal"}),
}
DESIGNS = TRIALS | {name: (*case[:2], case[2] | {"likelihood": "model"}) for name, case in FAMILIES.items()}
REVIEWS = {
    "random effects": ("est ~ 1 + (1|study)", {}),
    "a common effect": ("est ~ 1", {}),
    "a joint meta-regression": ("est ~ x + (1|study)", JOINT),
}


@cache
def exported_review(name):
    formula, options = REVIEWS[name]
    model = rct.MetaModel(formula, STUDIES, **options)
    export = Exported(model)
    return model, export, export.random_draws()


@cache
def exported(name):
    """The frame, the model, and a few draws: the fit's own for a Gaussian trial, with their effects."""
    formula, frame, options = DESIGNS[name]
    model = rct.Model(formula, frame, **options)
    export = Exported(model)
    if name in FAMILIES:
        return frame, export, export.random_draws(), None
    fit = model.fit(seed=1, chains=2).rct.as_written()
    return frame, export, read_draws(fit).take(np.s_[:, :5]), fit.rct.effect().isel(draw=slice(5))


def predicted(model, tree, data=None, name=None, **options):
    """As (draw, row)."""
    found = model.predict(tree, data=data, inplace=False, **options)["posterior"]
    return found[name or model.family.likelihood.parent].stack(sample=("chain", "draw")).T.to_numpy()


def fitted(spec, draws):
    """The package's own linear predictors and sigmas, as (draw, row)."""
    blocks = [rows.fitted for rows in FittedRows.blocks(spec, draws)]
    return np.vstack([one.eta for one in blocks]), np.vstack([one.sigma for one in blocks])


def inverse_link(model):
    return model.family.link[model.family.likelihood.parent].linkinv


@pytest.mark.parametrize("name", DESIGNS)
def test_predictions_on_the_user_s_frame_are_the_fit_s_own(name):
    frame, export, draws, _ = exported(name)
    model, spec, tree = export.bambi, export.spec, export.tree(draws)
    eta, sigma = fitted(spec, draws)
    assert isinstance(model, bmb.Model)
    assert predicted(model, tree) == pytest.approx(inverse_link(model)(eta))
    assert predicted(model, tree, frame) == pytest.approx(inverse_link(model)(eta))
    some = [7, 3, 3]
    assert predicted(model, tree, frame.iloc[some]) == pytest.approx(inverse_link(model)(eta[:, some]))
    if "sigma" in model.parameters:
        assert predicted(model, tree, frame, "sigma") == pytest.approx(sigma / np.sqrt(spec.counts))

    treated = replace(spec, assigned=replace(spec.arms, codes=np.ones(len(spec.y), int)))
    counterfactual = frame.assign(**{spec.arms.name: spec.arms.labels[1]})
    assert predicted(model, tree, counterfactual) == pytest.approx(inverse_link(model)(fitted(treated, draws)[0]))


@pytest.mark.parametrize("name", DESIGNS)
def test_predictive_draws_and_the_log_likelihood_are_of_the_user_s_outcome(name):
    frame, export, draws, _ = exported(name)
    model, spec, tree = export.bambi, export.spec, export.tree(draws)
    outcome = model.response_term.name
    model.predict(tree, kind="response", data=frame, random_seed=1)
    replicated = tree["posterior_predictive"][outcome]
    assert replicated.shape == (*draws.coefficients.shape[:2], len(frame))
    if name in TRIALS:
        errors = (replicated - tree["posterior"]["mu"]) / tree["posterior"]["sigma"]
        assert stats.kstest(errors.to_numpy().ravel(), "norm").pvalue > 1e-4
    if name != "cells":
        model.compute_log_likelihood(tree, data=frame)
        wanted = np.vstack([rows.log_likelihood() for rows in FittedRows.blocks(spec, draws)])
        assert tree["log_likelihood"][outcome].to_numpy().reshape(wanted.shape) == pytest.approx(wanted)


@pytest.mark.parametrize("name", TRIALS)
def test_interpret_s_average_comparison_is_the_effect(name):
    _, export, draws, effect = exported(name)
    spec = export.spec
    if spec.site_term is not None:
        # The effect is that of the population of sites, around which these ones vary.
        effects = [
            0 * own if term.role == "site" else own for term, own in zip(spec.groups, draws.group_effects, strict=True)
        ]
        draws = replace(draws, group_effects=effects)
    found = bmb.interpret.comparisons(export.bambi, export.tree(draws), spec.arms.name, average_by="all").summary
    wanted = np.atleast_1d(effect.mean(("chain", "draw")))
    labels = [f"{spec.arms.labels[0]}_vs_{label}" for label in spec.arms.labels[1:]]
    assert found.set_index("value").estimate[labels].to_numpy() == pytest.approx(wanted)


@pytest.mark.parametrize("name", FAMILIES)
def test_through_a_link_interpret_s_comparison_is_the_mean_difference_of_the_fit_s_predictions(name):
    _, export, draws, _ = exported(name)
    spec = export.spec
    means = []
    for arm in (0, 1):
        in_arm = replace(spec, assigned=replace(spec.arms, codes=np.full(len(spec.y), arm)))
        means.append(inverse_link(export.bambi)(fitted(in_arm, draws)[0]).mean())
    found = bmb.interpret.comparisons(export.bambi, export.tree(draws), "treat", average_by="all").summary
    assert found.estimate.item() == pytest.approx(means[1] - means[0])


def test_interpret_knows_a_column_with_a_slash_by_its_term_s_name():
    _, export, draws, _ = exported("slashes")
    tree = export.tree(draws)
    found = bmb.interpret.comparisons(export.bambi, tree, {"km%2Fh": [30, 31]}, average_by="all").summary
    assert found.estimate.item() == pytest.approx(tree["posterior"]["km%2Fh"].mean().item())


@pytest.mark.parametrize("name", DESIGNS)
def test_interpret_s_grids_and_slopes_work(name):
    _, export, draws, _ = exported(name)
    model, spec, tree = export.bambi, export.spec, export.tree(draws)
    by_arm = bmb.interpret.predictions(model, tree, conditional=spec.arms.name).summary
    assert by_arm[spec.arms.name].tolist() == spec.arms.labels.tolist()
    assert np.isfinite(by_arm.estimate).all()
    names = [column.name for column in spec.columns]
    if "x" in names:
        slope = bmb.interpret.slopes(model, tree, "x", conditional=spec.arms.name).summary.estimate[0]
        coefficient = draws.coefficients[..., names.index("x")].mean()
        assert np.isfinite(slope)
        if name in TRIALS and name != "interactions":
            assert slope == pytest.approx(coefficient, rel=1e-6)


@pytest.mark.parametrize("name", DESIGNS)
def test_the_prior_predictive_has_the_terms_and_the_outcome(name):
    frame, export, _, _ = exported(name)
    prior = export.bambi.prior_predictive(5, random_seed=1)
    assert prior["prior_predictive"][export.bambi.response_term.name].shape == (1, 5, len(frame))
    assert {"Intercept", export.spec.arms.name} <= set(prior["prior"].data_vars)
    assert not [name for name in prior["prior"].data_vars if "raw(" in name or "_model_" in name]


@pytest.mark.parametrize("name", DESIGNS)
def test_the_plots_of_priors_and_of_predictive_checks_need_no_arguments(name):
    _, export, draws, _ = exported(name)
    # ArviZ's backend "none" does all the work of a plot but the drawing.
    backend = "matplotlib" if name == "sites" else "none"
    panels = export.bambi.plot_priors(draws=30, random_seed=1, backend=backend).viz["plot"].data_vars
    assert export.spec.arms.name in panels
    assert not [name for name in panels if name.endswith(("|site", "|village", "|block"))]
    tree = export.tree(draws)
    export.bambi.predict(tree, kind="response", random_seed=1)
    if name == "bernoulli":
        az.plot_ppc_pava(tree, backend=backend)
    elif name in ("binomial", "poisson", "negativebinomial"):
        az.plot_ppc_rootogram(tree, backend=backend)
    else:
        az.plot_ppc_dist(tree, num_samples=4, backend=backend)


@pytest.mark.parametrize("name", ["sites", "three arms", "bernoulli"])
def test_interpret_s_plots_are_drawn(name):
    _, export, draws, _ = exported(name)
    tree = export.tree(draws)
    treatment = export.spec.arms.name
    bmb.interpret.plot_predictions(export.bambi, tree, ["x", treatment]).plot()
    bmb.interpret.plot_comparisons(export.bambi, tree, treatment, "x").plot()
    bmb.interpret.plot_slopes(export.bambi, tree, "x", treatment).plot()


@pytest.mark.parametrize("name", ["missing values", "names"])
def test_no_dimension_has_a_comma_at_which_nutpie_would_split_it(name):
    dims = exported(name)[1].pymc.named_vars_to_dims
    assert not [dim for own in dims.values() for dim in own if "," in dim]


def test_terms_carry_the_user_s_names_and_labels():
    model = rct.Model("y ~ treat * (x + region) + np.log(age) + (1|strata)", SHOPS).to_bambi()
    terms = model.parameters["mu"].terms
    assert set(terms) == {"Intercept", "treat", "x", "region", "np.log(age)", "treat:x", "treat:region", "1|strata"}
    assert terms["treat:region"].levels == ["north", "south"]
    assert "treat ~ Normal(" in str(model)
    assert exported("three arms")[1].bambi.parameters["mu"].terms["arm"].levels == ["cash", "kind"]


def test_predictions_for_new_rows_are_those_of_least_squares():
    model = rct.Model("y ~ treat * age + region + I(x**2)", SHOPS, sigma_by=[], likelihood="model")
    export = Exported(model)
    draws = read_draws(model.fit(seed=1), export.spec)
    mean = Draws(draws.coefficients.mean(axis=(0, 1), keepdims=True), {"sigma": np.ones((1, 1, 1))}, [], [])
    new = pd.DataFrame({"treat": [1, 0, 1], "age": [70, 25, 33], "region": ["east", "south", "north"], "x": [2, 0, -1]})

    def design(rows):
        dummies = [rows.region == label for label in ("north", "south", "east")]
        return np.column_stack([rows.treat, rows.age, rows.treat * rows.age, rows.x**2, *dummies]).astype(float)

    coefficients, squares = np.linalg.lstsq(design(SHOPS), SHOPS.y)[:2]
    variance = np.diag(design(new) @ np.linalg.inv(design(SHOPS).T @ design(SHOPS)) @ design(new).T) * squares / 113
    error = predicted(export.bambi, export.tree(mean), new)[0] - design(new) @ coefficients
    assert (np.abs(error) < 0.1 * np.sqrt(variance)).all()


def test_rows_without_an_outcome_are_predicted_where_they_can_be_and_keep_their_places():
    frame = SHOPS.reset_index(drop=True).astype({"treat": float, "strata": float})
    frame.loc[:11, "y"] = np.nan
    frame.loc[4, "x"] = frame.loc[5, "strata"] = frame.loc[20, "treat"] = np.nan
    frame.loc[6, "region"] = "west"
    export = Exported(rct.Model("y ~ treat + x + region + (1|strata)", frame))
    draws = export.random_draws()
    found = export.bambi.predict(export.tree(draws), kind="response", data=frame, inplace=False)
    for values in (found["posterior"]["mu"], found["posterior_predictive"]["y"]):
        assert np.flatnonzero(values.isnull().any(("chain", "draw"))).tolist() == [4, 6, 20]
    analysed = export.spec.trial.kept
    assert found["posterior"]["mu"][0, :, analysed].to_numpy() == pytest.approx(fitted(export.spec, draws)[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"treat": 2}, "one of the arms 0, 1"), ({"region": "west"}, "never saw"), ({"x": np.nan}, "'x' is missing")],
)
def test_a_new_row_that_the_trial_can_t_describe_is_refused(change, message):
    frame, export, draws, _ = exported("covariates")
    with pytest.raises(rct.InputError, match=message):
        export.bambi.predict(export.tree(draws), data=frame.drop(columns="y").assign(**change))


def test_a_new_site_must_be_asked_for():
    frame, export, draws, _ = exported("sites")
    new = frame.head(3).assign(site=99)
    with pytest.raises(ValueError, match="new groups"):
        predicted(export.bambi, export.tree(draws), new)
    assert np.isfinite(predicted(export.bambi, export.tree(draws), new, sample_new_groups=True)).all()
    population = new[["x", "treat"]].assign(x=frame.x.mean(), treat=0)
    found = predicted(export.bambi, export.tree(draws), population, include_group_specific=False)
    assert found[:, 0] == pytest.approx(draws.coefficients[..., 0].ravel())


def test_the_sites_own_table_need_not_be_joined_again():
    table = HOMES.groupby("site", as_index=False).price.first()
    frame = HOMES.drop(columns="price")
    export = Exported(rct.Model("y ~ treat * price + (1 + treat | site)", frame, site_data=table))
    draws = export.random_draws()
    assert predicted(export.bambi, export.tree(draws), frame) == pytest.approx(fitted(export.spec, draws)[0])


def test_priors_can_t_be_changed_behind_the_model_s_back():
    with pytest.raises(rct.NotApplicableError, match="Give the priors to"):
        exported("plain")[1].bambi.set_priors({"treat": bmb.Prior("Normal", mu=0, sigma=1)})


def test_outside_the_gaussian_family_the_model_is_as_written_under_the_user_s_priors():
    frame = unequal_shares().assign(y=lambda frame: frame.y > 1)
    priors = {"treat": rct.Prior("Normal", mu=0.1, sigma=0.05)}
    options = {"strata": "strata", "family": "bernoulli", "priors": priors}
    default, written = (
        rct.Model("y ~ treat", frame, likelihood=one, **options).to_bambi() for one in ("design", "model")
    )
    assert str(default) == str(written)


@pytest.mark.parametrize("name", REVIEWS)
def test_a_meta_analysis_has_the_table_s_rows_in_their_order_and_the_fit_s_density(name):
    model, export, draws = exported_review(name)
    tree = export.tree(draws)
    posterior = tree["posterior"].to_dataset().isel(chain=0)
    wanted = posterior["effect"].to_numpy()[:, None] + np.zeros(len(STUDIES))
    if "x" in posterior:
        wanted += np.outer(posterior["x"], STUDIES.x - STUDIES.x.mean())
    if "1|study" in posterior:
        wanted += posterior["1|study"].sel(study__factor_dim=STUDIES.study.to_numpy()).to_numpy()
    assert tree["observed_data"]["est"].to_numpy().tolist() == STUDIES.est.tolist()
    for data in (None, STUDIES):
        assert predicted(export.bambi, tree, data) == pytest.approx(wanted)
        assert predicted(export.bambi, tree, data, "sigma")[0] == pytest.approx(STUDIES.se)
    assert predicted(export.bambi, tree, STUDIES.iloc[[3, 0, 0]]) == pytest.approx(wanted[:, [3, 0, 0]])
    (point,) = export.points(1)
    assert log_density(export.pymc, point) == pytest.approx(log_density(written(model._model), point))


@pytest.mark.parametrize("name", REVIEWS)
def test_bambi_s_tools_work_on_a_review(name):
    _, export, draws = exported_review(name)
    model = export.bambi
    tree = export.tree(draws)
    new = pd.DataFrame({"study": ["new"], "se": [2.0], "x": [STUDIES.x.mean()]})
    found = predicted(model, tree, new, include_group_specific=False)
    assert found[:, 0] == pytest.approx(tree["posterior"]["effect"].to_numpy().ravel())
    assert np.isfinite(predicted(model, tree, new, sample_new_groups=True)).all()
    assert np.isfinite(bmb.interpret.predictions(model, tree).summary.estimate).all()
    if "x" in tree["posterior"]:
        slope = tree["posterior"]["x"].mean().item()
        assert bmb.interpret.slopes(model, tree, "x", average_by="all").summary.estimate.item() == pytest.approx(slope)
        compared = bmb.interpret.comparisons(model, tree, {"x": [1.0, 3.0]}, average_by="all").summary
        assert compared.estimate.item() == pytest.approx(2 * slope)
    assert "effect" in model.plot_priors(draws=30, random_seed=1, backend="none").viz["plot"].data_vars
    model.predict(tree, kind="response", random_seed=1)
    errors = (tree["posterior_predictive"]["est"] - tree["posterior"]["mu"]) / STUDIES.se.to_numpy()
    assert stats.kstest(errors.to_numpy().ravel(), "norm").pvalue > 1e-4
    az.plot_ppc_dist(tree, num_samples=4, backend="none")


# The posterior


def written(model):
    return Translation(model, lean=True).parameters.model


def log_density(model, point):
    return interpret(model.value_vars, model.logp())(*point)


@pytest.mark.parametrize("name", ["three arms", "ridge", "sites", "cells", "unequal shares"])
def test_the_density_is_that_of_the_model_as_written(name):
    formula, frame, options = TRIALS[name]
    model = rct.Model(formula, frame, **options)._model
    export = exported(name)[1]
    (point,) = export.points(1)
    assert log_density(export.pymc, point) == pytest.approx(log_density(written(written_model(model)), point), rel=1e-9)


def test_the_effect_s_prior_draws_are_from_the_user_s_prior():
    prior = rct.Prior("NormalMixture", w=[0.5, 0.5], mu=[0, 3], sigma=[0.3, 0.3])
    model = rct.Model("y ~ treat * x", SHOPS, priors={"treat": prior}).to_bambi()
    draws = model.prior_predictive(300, var_names=["treat"], random_seed=1)["prior"]["treat"].to_numpy().ravel()
    assert stats.kstest(draws, lambda x: stats.norm([0, 3], 0.3).cdf(x[:, None]).mean(axis=1)).pvalue > 1e-4


def unequal_clusters():
    """Large villages gain more."""
    rng = np.random.default_rng(0)
    size = np.tile([2, 2, 14, 14], 8)
    village = np.repeat(np.arange(32), size)
    y = village % 2 * size[village] / 4 + rng.normal(size=32)[village] / 2 + rng.normal(size=len(village))
    return pd.DataFrame({"village": village, "treat": village % 2, "y": y})


@pytest.mark.filterwarnings("ignore")
def test_bambi_s_own_fit_has_the_effect_of_the_model_as_written_where_the_design_has_another():
    frame = unequal_clusters()
    options = {"cluster": "village", "priors": {"treat": rct.Prior("Normal", mu=4, sigma=0.4)}}
    model = rct.Model("y ~ treat", frame, **options)
    effect = model.fit(seed=1, chains=2).rct.effect()
    as_written = rct.fit("y ~ treat", frame, likelihood="model", seed=1, **options).rct.effect()
    assert abs(as_written.mean() - effect.mean()) > effect.std() / 2
    bambi_model = model.to_bambi()
    with pytensor.config.change_flags(mode="NUMBA"):
        draws = bambi_model.fit(
            tune=500, chains=2, cores=1, random_seed=1, inference_method="nutpie", progressbar=False
        )
    assert_same_posterior(draws["posterior"]["treat"], as_written)
    found = bmb.interpret.comparisons(bambi_model, draws, "treat", average_by="all").summary
    assert found.estimate.item() == pytest.approx(draws["posterior"]["treat"].mean().item())


def test_the_bambi_engine_has_the_fast_engine_s_effect_under_default_settings_and_a_prior_with_two_modes():
    priors = {"treat": rct.Prior("NormalMixture", w=[0.4, 0.6], mu=[2.5, 3.5], sigma=[0.05, 0.1])}
    model = rct.Model("y ~ treat", unequal_shares(), strata="strata", priors=priors)
    general, fast = (model.fit(seed=1, chains=2, engine=engine) for engine in ("bambi", "auto"))
    assert (general.attrs["engine"], fast.attrs["engine"]) == ("bambi", "quadrature")
    assert 0.1 < fast.rct.prob_exceeds(3) < 0.9
    assert_same_posterior(general.rct.effect(), fast.rct.effect())
