"""`to_bambi()` is the model as written, and Bambi's own tools read the user's frame with it."""

from dataclasses import replace
from functools import cache

import arviz as az
import bambi as bmb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytensor
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

import bayesrct as rct
from bayesrct.core.errors import LimitError
from bayesrct.models.written import written_model
from bayesrct.posterior.averages import linear_estimands
from bayesrct.posterior.rows import FittedRows
from tests.bambi_models import Built, interpret
from tests.trials import (
    assert_mean,
    assert_same_posterior,
    firms,
    households,
    linked_trial,
    unequal_shares,
)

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
INCOMPLETE = SHOPS.assign(
    x=SHOPS.x.where(SHOPS.age % 7 > 0), region=SHOPS.region.where(SHOPS.age % 5 > 0)
)
UNTREATED_EAST = SHOPS.assign(treat=SHOPS.treat * (SHOPS.region != "east"))
TEXT = SHOPS.assign(treat=SHOPS.treat.map({0: "waitlist", 1: "grant"}), x=SHOPS.x.astype(str))
NAMES = SHOPS.rename(columns={"y": "sigma", "x": "mu", "age": "age_offset"})
NAMES = NAMES.rename(columns={"strata": "block, | no.", "treat": "got it"})
SLASHES = SHOPS.rename(columns={"y": "y/n", "age": "km/h", "strata": "block/town"})
HOMES = households()
PARTLY_CLUSTERED = HOMES.assign(village=HOMES.village.where(HOMES.site > 0))
CELLS = HOMES.groupby(["site", "treat"]).y.agg(["mean", "std", "size"]).reset_index()
STUDIES = pd.DataFrame(
    {"study": list("ecabd"), "est": [1, 3, -2, 0.5, 4], "se": [1, 2, 1.5, 0.7, 3]}
)
STUDIES = STUDIES.assign(base=[5, 9, 7, 3, 8], base_se=0.5, covariance=-0.25, x=[1.0, 4, 2, 2, 6])
JOINT = {"control_mean": "base", "control_se": "base_se", "covariance": "covariance"}
COUNTS = linked_trial("poisson").assign(
    days=lambda frame: 1 + frame.wave, n=lambda frame: frame.y + 1 + frame.wave
)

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
    "names": (
        "sigma ~ `got it` * mu + age_offset + (1|`block, | no.`)",
        NAMES,
        {"treatment": "got it"},
    ),
    "slashes": ("`y/n` ~ treat * x + `km/h` + (1|`block/town`)", SLASHES, {}),
    "unequal shares": ("y ~ treat", unequal_shares(), {"strata": "strata"}),
    "underscores": ("y ~ treat + (1 + x | a__b)", SHOPS.assign(a__b=SHOPS.region + " "), {}),
    "weights": ("y ~ treat * x", SHOPS, {"weights": "age"}),
    "a covariate that is a group": ("y ~ treat + wave + (1 + x | wave)", HOMES, {}),
}
FAMILIES = {
    "bernoulli": ("y ~ treat * x + (1|block)", linked_trial("bernoulli"), {"family": "bernoulli"}),
    "binomial": ("p(y, n) ~ treat + x", COUNTS, {"family": "binomial"}),
    "poisson": ("y ~ treat + x + offset(log(days))", COUNTS, {"family": "poisson"}),
    "negativebinomial": ("y ~ treat + (1 + treat | site)", COUNTS, {"family": "negativebinomial"}),
    "hurdle": ("y ~ treat + x", linked_trial("hurdle_lognormal"), {"family": "hurdle_lognormal"}),
    "two tails": ("y ~ treat + x", linked_trial("two tails"), {"family": "hurdle_lognormal"}),
}
DESIGNS = TRIALS | {
    name: (*case[:2], case[2] | {"likelihood": "model"}) for name, case in FAMILIES.items()
}
# Between them: every kind of term, of prior, of name and of likelihood.
KINDS = [
    "missing values",
    "three arms",
    "sites",
    "ridge",
    "cells",
    "names",
    "bernoulli",
    "binomial",
    "poisson",
    "two tails",
]
REVIEWS = {
    "random effects": ("est ~ 1 + (1|study)", {}),
    "a common effect": ("est ~ 1", {}),
    "a joint meta-regression": ("est ~ x + (1|study)", JOINT),
}


@cache
def exported_review(name):
    formula, options = REVIEWS[name]
    model = rct.MetaModel(formula, STUDIES, **options)
    return model, Built.exported(model)


@cache
def exported(name):
    """The frame, the model, and the parameters that its `tree()` holds."""
    formula, frame, options = DESIGNS[name]
    export = Built.exported(rct.Model(formula, frame, **options))
    return frame, export, export.draws(4)


def predicted(model, tree, data=None, name=None, **options):
    """As (draw, row)."""
    found = model.predict(tree, data=data, inplace=False, **options)["posterior"]
    return (
        found[name or model.family.likelihood.parent].stack(sample=("chain", "draw")).T.to_numpy()
    )


def fitted(spec, draws):
    """The package's own linear predictors and sigmas, as (draw, row)."""
    blocks = [rows.fitted for rows in FittedRows.blocks(spec, draws)]
    return np.vstack([one.eta for one in blocks]), np.vstack([one.sigma for one in blocks])


def inverse_link(model):
    return model.family.link[model.family.likelihood.parent].linkinv


@pytest.mark.parametrize("name", DESIGNS)
def test_predictions_on_the_user_s_frame_are_the_fit_s_own(name):
    frame, export, draws = exported(name)
    model, spec, tree = export.bambi, export.spec, export.tree()
    eta, sigma = fitted(spec, draws)
    assert isinstance(model, bmb.Model)
    assert predicted(model, tree) == pytest.approx(inverse_link(model)(eta))
    assert predicted(model, tree, frame) == pytest.approx(inverse_link(model)(eta))
    some = [7, 3, 3]
    assert predicted(model, tree, frame.iloc[some]) == pytest.approx(
        inverse_link(model)(eta[:, some])
    )
    if "sigma" in model.conditional_parameters:
        assert predicted(model, tree, frame, "sigma") == pytest.approx(sigma / np.sqrt(spec.counts))

    treated = replace(
        spec, trial=replace(spec.analysed, arms=replace(spec.arms, codes=np.ones(len(spec.y), int)))
    )
    counterfactual = frame.assign(**{spec.arms.name: spec.arms.labels[1]})
    assert predicted(model, tree, counterfactual) == pytest.approx(
        inverse_link(model)(fitted(treated, draws)[0])
    )


@pytest.mark.parametrize("name", DESIGNS)
def test_predictive_draws_and_the_log_likelihood_are_of_the_user_s_outcome(name):
    frame, export, draws = exported(name)
    model, spec, tree = export.bambi, export.spec, export.tree()
    outcome = model.response_term.alias
    model.predict(tree, kind="response", data=frame, random_seed=1)
    replicated = tree["posterior_predictive"][outcome]
    assert replicated.shape == (*draws.coefficients.shape[:2], len(frame))
    if name in TRIALS:
        errors = (replicated - tree["posterior"]["mu"]) / tree["posterior"]["sigma"]
        assert stats.kstest(errors.to_numpy().ravel(), "norm").pvalue > 1e-4
    if name != "cells":
        model.compute_log_likelihood(tree, data=frame)
        wanted = np.vstack([rows.log_likelihood() for rows in FittedRows.blocks(spec, draws)])
        assert tree["log_likelihood"][outcome].to_numpy().reshape(wanted.shape) == pytest.approx(
            wanted
        )


@pytest.mark.parametrize("name", [name for name in TRIALS if name != "weights"])
def test_interpret_s_average_comparison_is_the_effect(name):
    _, export, draws = exported(name)
    spec = export.spec
    tree = export.tree()
    if spec.site_term is not None:
        # The effect is that of the population of sites, around which these ones vary.
        tree["posterior"]["treat|site"] = 0 * tree["posterior"]["treat|site"]
    found = bmb.interpret.comparisons(export.bambi, tree, spec.arms.name, average_by="all").summary
    wanted = linear_estimands(spec, draws, np.random.default_rng(0)).average[0, :, 1:].mean(axis=0)
    labels = [f"{spec.arms.labels[0]}_vs_{label}" for label in spec.arms.labels[1:]]
    assert found.set_index("value").estimate[labels].to_numpy() == pytest.approx(wanted)


@pytest.mark.parametrize("name", FAMILIES)
def test_through_a_link_interpret_s_comparison_is_the_mean_difference_of_the_fit_s_predictions(
    name,
):
    _, export, draws = exported(name)
    spec = export.spec
    means = []
    for arm in (0, 1):
        in_arm = replace(
            spec,
            trial=replace(spec.analysed, arms=replace(spec.arms, codes=np.full(len(spec.y), arm))),
        )
        means.append(inverse_link(export.bambi)(fitted(in_arm, draws)[0]).mean())
    found = bmb.interpret.comparisons(
        export.bambi, export.tree(), "treat", average_by="all"
    ).summary
    assert found.estimate.item() == pytest.approx(means[1] - means[0])


def test_interpret_knows_a_column_with_a_slash_by_its_term_s_name():
    _, export, _ = exported("slashes")
    tree = export.tree()
    found = bmb.interpret.comparisons(
        export.bambi, tree, {"km%2Fh": [30, 31]}, average_by="all"
    ).summary
    assert found.estimate.item() == pytest.approx(tree["posterior"]["km%2Fh"].mean().item())


@pytest.mark.parametrize("name", KINDS)
def test_interpret_s_grids_and_slopes_work(name):
    _, export, draws = exported(name)
    model, spec, tree = export.bambi, export.spec, export.tree()
    by_arm = bmb.interpret.predictions(model, tree, conditional=spec.arms.name).summary
    assert by_arm[spec.arms.name].tolist() == spec.arms.labels.tolist()
    assert np.isfinite(by_arm.estimate).all()
    names = [column.name for column in spec.columns]
    if "x" in names:
        slope = bmb.interpret.slopes(model, tree, "x", conditional=spec.arms.name).summary.estimate[
            0
        ]
        coefficient = draws.coefficients[..., names.index("x")].mean()
        assert np.isfinite(slope)
        if name in TRIALS and name != "interactions":
            assert slope == pytest.approx(coefficient, rel=1e-6)


@pytest.mark.parametrize("name", KINDS)
def test_the_prior_predictive_has_the_terms_and_the_outcome(name):
    frame, export, _ = exported(name)
    prior = export.bambi.prior_predictive(5, random_seed=1)
    assert prior["prior_predictive"][export.bambi.response_term.alias].shape == (1, 5, len(frame))
    assert {"Intercept", export.spec.arms.name} <= set(prior["prior"].data_vars)
    assert not [name for name in prior["prior"].data_vars if name.endswith("_offset")]


@pytest.mark.parametrize("name", ["sites", "names", "bernoulli", "poisson", "two tails"])
def test_the_plots_of_priors_and_of_predictive_checks_need_no_arguments(name):
    _, export, _ = exported(name)
    # ArviZ's backend "none" does all the work of a plot but the drawing.
    backend = "none"
    panels = (
        export.bambi.plot_priors(draws=30, random_seed=1, backend=backend).viz["plot"].data_vars
    )
    assert export.spec.arms.name in panels
    assert not [name for name in panels if name.endswith(("|site", "|village", "|block"))]
    tree = export.tree()
    export.bambi.predict(tree, kind="response", random_seed=1)
    if name == "bernoulli":
        az.plot_ppc_pava(tree, backend=backend)
    elif name == "poisson":
        az.plot_ppc_rootogram(tree, backend=backend)
    else:
        az.plot_ppc_dist(tree, num_samples=4, backend=backend)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("predictions", (["x", "treat"],)),
        ("comparisons", ("treat", "x")),
        ("slopes", ("x", "treat")),
    ],
)
def test_interpret_s_plots_are_drawn(kind, arguments):
    _, export, _ = exported("bernoulli")
    tree = export.tree()
    figure = plt.figure()
    getattr(bmb.interpret, f"plot_{kind}")(export.bambi, tree, *arguments).on(figure).plot()
    (axes,) = figure.axes
    drawn = [line.get_ydata() for line in axes.lines] or [
        dots.get_offsets()[:, 1] for dots in axes.collections[:1]
    ]
    wanted = getattr(bmb.interpret, kind)(export.bambi, tree, *arguments).summary.estimate
    assert np.sort(np.concatenate(drawn)) == pytest.approx(np.sort(wanted))


@pytest.mark.parametrize("name", ["missing values", "names"])
def test_no_dimension_has_a_comma_at_which_nutpie_would_split_it(name):
    dims = exported(name)[1].model.named_vars_to_dims
    assert not [dim for own in dims.values() for dim in own if "," in dim]


def test_the_draws_carry_the_user_s_names_and_labels():
    posterior = exported("interactions")[1].tree()["posterior"]
    assert {"Intercept", "treat", "age", "region", "x:female", "treat:age", "treat:region"} <= set(
        posterior.data_vars
    )
    assert posterior["treat:region_dim"].values.tolist() == ["north", "south"]
    assert exported("three arms")[1].tree()["posterior"]["arm_dim"].values.tolist() == [
        "cash",
        "kind",
    ]
    assert exported("ridge")[1].tree()["posterior"]["treat:ridge_dim"].values.tolist() == [
        "age",
        "x",
    ]


def test_the_printed_formula_and_priors_make_the_same_model_in_plain_bambi():
    prior = rct.Prior("StudentT", nu=4, mu=1, sigma=2)
    model = rct.Model("y ~ treat * x + (1|strata)", SHOPS, sigma_by=[], priors={"treat": prior})
    export = Built.exported(model)
    ours = export.bambi
    assert ours.formula.main == "y ~ treat + center(x) + treat:center(x) + (1|strata)"
    priors = {name: term.prior for name, term in ours.parameters["mu"].terms.items()}
    assert str(priors["treat"]) == str(prior)
    priors["sigma"] = ours.parameters["sigma"].prior
    plain = bmb.Model(ours.formula.main, SHOPS, priors=priors, center_predictors=False)
    plain.build()
    assert str(plain) == str(ours)
    values = {name: own[0, 0] for name, own in export.values(export.points(1)).items()}
    values |= {"center(x)": values["x"], "treat:center(x)": values["treat:x"]}
    densities = []
    for built in (remove_value_transforms(one.backend.model) for one in (plain, ours)):
        densities.append(
            interpret(built.value_vars, built.logp())(
                *(values[one.name] for one in built.value_vars)
            )
        )
    assert densities[0] == pytest.approx(densities[1])


def test_predictions_for_new_rows_extend_those_of_the_trial_s_rows():
    export = Built.exported(rct.Model("y ~ treat * age + region + I(x**2)", SHOPS))
    new = pd.DataFrame(
        {
            "treat": [1, 0, 1],
            "age": [70, 25, 33],
            "region": ["east", "south", "north"],
            "x": [2, 0, -1],
        }
    )

    def design(rows):
        dummies = [rows.region == label for label in ("north", "south", "east")]
        return np.column_stack(
            [rows.treat, rows.age, rows.treat * rows.age, rows.x**2, *dummies]
        ).astype(float)

    coefficients = np.linalg.lstsq(design(SHOPS), fitted(export.spec, export.draws(4))[0].T)[0]
    assert (
        pytest.approx(design(new) @ coefficients) == predicted(export.bambi, export.tree(), new).T
    )


def test_a_call_that_equals_its_column_in_the_trial_is_still_a_call_in_new_rows():
    export = Built.exported(rct.Model("y ~ treat + np.abs(age)", SHOPS))
    found = predicted(export.bambi, export.tree(), pd.DataFrame({"treat": 0, "age": [-30, 30]}))
    assert found[:, 0] == pytest.approx(found[:, 1])


def test_too_many_rows_by_groups_for_bambi_are_refused(monkeypatch):
    model = rct.Model("y ~ treat + (1|strata)", SHOPS)
    monkeypatch.setattr("bayesrct.core.limits.MAX_CELLS", 120 * 30 - 1)
    with pytest.raises(LimitError, match="rows by strata"):
        model.to_bambi()


def test_a_single_estimate_is_refused():
    with pytest.raises(rct.InputError, match="single estimate"):
        rct.MetaModel("est ~ 1", STUDIES.head(1)).to_bambi()


def test_a_factorial_s_arms_are_read_from_its_factors():
    export = Built.exported(
        rct.Model("y ~ treat * female + x", SHOPS, treatment=["treat", "female"])
    )
    assert predicted(export.bambi, export.tree(), SHOPS) == pytest.approx(
        fitted(export.spec, export.draws(4))[0]
    )


def test_rows_without_an_outcome_are_predicted_where_they_can_be_and_keep_their_places():
    frame = SHOPS.reset_index(drop=True).astype({"treat": float, "strata": float})
    frame.loc[:11, "y"] = np.nan
    frame.loc[4, "x"] = frame.loc[5, "strata"] = frame.loc[20, "treat"] = np.nan
    frame.loc[6, "region"] = "west"
    export = Built.exported(rct.Model("y ~ treat + x + region + (1|strata)", frame))
    draws = export.draws(4)
    found = export.bambi.predict(export.tree(), kind="response", data=frame, inplace=False)
    for values in (found["posterior"]["mu"], found["posterior_predictive"]["y"]):
        assert np.flatnonzero(values.isnull().any(("chain", "draw"))).tolist() == [4, 6, 20]
    analysed = export.spec.trial.kept
    assert found["posterior"]["mu"][0, :, analysed].to_numpy() == pytest.approx(
        fitted(export.spec, draws)[0]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"treat": 2}, "one of the arms 0, 1"),
        ({"region": "west"}, "never saw"),
        ({"x": np.nan}, "'x' is missing"),
    ],
)
def test_a_new_row_that_the_trial_can_t_describe_is_refused(change, message):
    frame, export, _ = exported("covariates")
    with pytest.raises(rct.InputError, match=message):
        export.bambi.predict(export.tree(), data=frame.drop(columns="y").assign(**change))


def test_a_new_site_must_be_asked_for():
    frame, export, draws = exported("sites")
    new = frame.head(3).assign(site=99)
    with pytest.raises(ValueError, match="new groups"):
        predicted(export.bambi, export.tree(), new)
    assert np.isfinite(predicted(export.bambi, export.tree(), new, sample_new_groups=True)).all()
    population = new[["x", "treat"]].assign(x=frame.x.mean(), treat=0)
    found = predicted(export.bambi, export.tree(), population, include_group_specific=False)
    assert found[:, 0] == pytest.approx(draws.coefficients[..., 0].ravel())


def test_the_sites_own_table_need_not_be_joined_again():
    table = HOMES.groupby("site", as_index=False).price.first()
    frame = HOMES.drop(columns="price")
    export = Built.exported(
        rct.Model("y ~ treat * price + (1 + treat | site)", frame, site_data=table)
    )
    draws = export.draws(4)
    assert predicted(export.bambi, export.tree(), frame) == pytest.approx(
        fitted(export.spec, draws)[0]
    )


@pytest.mark.parametrize("name", ["ridge", "sites", "poisson"])
def test_set_priors_changes_that_prior_and_nothing_else(name):
    formula, frame, options = DESIGNS[name]
    key = {"ridge": "treat", "sites": "treat:x", "poisson": "x"}[name]
    prior = bmb.Prior("Normal", mu=0.2, sigma=0.1)
    model = rct.Model(formula, frame, **options)
    changed = model.to_bambi()
    changed.set_priors({key.replace("x", "center(x)"): prior})
    changed.build()
    wanted = Built.exported(rct.Model(formula, frame, **options, priors={key: prior}))
    assert str(changed) == str(wanted.bambi)
    (point,) = wanted.points(1)
    assert Built(model._model, changed).log_density(point) == pytest.approx(
        wanted.log_density(point)
    )


def test_under_a_link_a_prior_set_on_the_treatment_is_on_the_link_s_scale_and_the_control_mean_keeps_its_own():
    formula, frame, options = DESIGNS["bernoulli"]
    model = rct.Model(formula, frame, **options)
    changed = model.to_bambi()
    changed.set_priors({"treat": bmb.Prior("Normal", mu=0.2, sigma=0.1)})
    changed.build()
    built = Built(model._model, changed)
    assert "treat" in [variable.name for variable in built.model.free_RVs]
    tree = built.tree()
    untreated = predicted(changed, tree, frame.assign(treat=0)).mean(axis=1)
    assert untreated == pytest.approx(tree["posterior"]["control_mean(outcome)"][0].values)

    changed = model.to_bambi()
    changed.set_priors({"Intercept": bmb.Prior("Normal", mu=0, sigma=1)})
    with pytest.raises(rct.InputError, match="go together"):
        changed.build()
    changed.set_priors({"treat": bmb.Prior("Normal", mu=0, sigma=1)})
    changed.build()
    assert "control_mean(outcome)" not in changed.backend.model.named_vars


def test_outside_the_gaussian_family_the_model_is_as_written_under_the_user_s_priors():
    frame = unequal_shares().assign(y=lambda frame: frame.y > 1)
    priors = {"treat": rct.Prior("Normal", mu=0.1, sigma=0.05)}
    options = {"strata": "strata", "family": "bernoulli", "priors": priors}
    default, written = (
        rct.Model("y ~ treat", frame, likelihood=one, **options).to_bambi()
        for one in ("design", "model")
    )
    assert str(default) == str(written)


@pytest.mark.parametrize("name", REVIEWS)
def test_a_meta_analysis_has_the_table_s_rows_in_their_order_and_the_fit_s_likelihood(name):
    _, export = exported_review(name)
    tree = export.tree()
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
    assert predicted(export.bambi, tree, STUDIES.iloc[[3, 0, 0]]) == pytest.approx(
        wanted[:, [3, 0, 0]]
    )
    residuals = export.spec.y - fitted(export.spec, export.draws(4))[0]
    wanted = stats.norm.logpdf(residuals, scale=export.spec.known_sd).sum(axis=1)
    assert list(map(export.log_likelihood, export.points(4))) == pytest.approx(wanted)


@pytest.mark.parametrize("name", REVIEWS)
def test_bambi_s_tools_work_on_a_review(name):
    _, export = exported_review(name)
    model = export.bambi
    tree = export.tree()
    new = pd.DataFrame({"study": ["new"], "se": [2.0], "x": [STUDIES.x.mean()]})
    found = predicted(model, tree, new, include_group_specific=False)
    assert found[:, 0] == pytest.approx(tree["posterior"]["effect"].to_numpy().ravel())
    assert np.isfinite(predicted(model, tree, new, sample_new_groups=True)).all()
    assert np.isfinite(bmb.interpret.predictions(model, tree).summary.estimate).all()
    if "x" in tree["posterior"]:
        slope = tree["posterior"]["x"].mean().item()
        assert bmb.interpret.slopes(
            model, tree, "x", average_by="all"
        ).summary.estimate.item() == pytest.approx(slope)
        compared = bmb.interpret.comparisons(
            model, tree, {"x": [1.0, 3.0]}, average_by="all"
        ).summary
        assert compared.estimate.item() == pytest.approx(2 * slope)
    assert (
        "effect" in model.plot_priors(draws=30, random_seed=1, backend="none").viz["plot"].data_vars
    )
    model.predict(tree, kind="response", random_seed=1)
    errors = (tree["posterior_predictive"]["est"] - tree["posterior"]["mu"]) / STUDIES.se.to_numpy()
    assert stats.kstest(errors.to_numpy().ravel(), "norm").pvalue > 1e-4
    az.plot_ppc_dist(tree, num_samples=4, backend="none")


# The posterior


@pytest.mark.parametrize("name", KINDS)
def test_the_density_is_that_of_the_model_that_the_engine_fits(name):
    formula, frame, options = DESIGNS[name]
    export = exported(name)[1]
    engine = Built(written_model(rct.Model(formula, frame, **options)._model))
    (point,) = export.points(1)
    assert export.log_density(point) == pytest.approx(engine.log_density(point), rel=1e-9)


def test_the_effect_s_prior_draws_are_from_the_user_s_prior():
    prior = rct.Prior("NormalMixture", w=[0.5, 0.5], mu=[0, 3], sigma=[0.3, 0.3])
    model = rct.Model("y ~ treat * x", SHOPS, priors={"treat": prior}).to_bambi()
    draws = (
        model.prior_predictive(300, var_names=["treat"], random_seed=1)["prior"]["treat"]
        .to_numpy()
        .ravel()
    )
    assert (
        stats.kstest(draws, lambda x: stats.norm([0, 3], 0.3).cdf(x[:, None]).mean(axis=1)).pvalue
        > 1e-4
    )


@pytest.mark.filterwarnings("ignore")
def test_bambi_s_own_fit_gives_the_conjugate_posterior_and_interpret_reads_it():
    frame = firms(40).rename(columns={"treat": "grant"})
    priors = {"sigma": 1.5, "Intercept": rct.Prior("Flat")}
    model = rct.Model("y ~ grant", frame, treatment="grant", sigma_by=[], priors=priors).to_bambi()
    model.set_priors({"grant": bmb.Prior("Normal", mu=0, tau=4)})
    options = {
        "compile_kwargs": {"mode": "FAST_COMPILE"},
        "progressbar": False,
        "compute_convergence_checks": False,
    }
    fit = model.fit(300, tune=150, chains=2, cores=1, random_seed=1, **options)
    draws = fit["posterior"]["grant"]
    precision = 10 / 1.5**2
    mean = frame.groupby("grant").y.mean().diff().iloc[1] * precision / (precision + 4)
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, 1 / (precision + 4))
    found = bmb.interpret.comparisons(model, fit, "grant", average_by="all").summary
    assert found.estimate.item() == pytest.approx(draws.mean().item())


@pytest.mark.parametrize(
    ("likelihood", "fast_engine"), [("model", "collapsed"), ("design", "quadrature")]
)
def test_the_bambi_engine_has_the_fast_engine_s_effect_under_a_prior_with_two_modes(
    likelihood, fast_engine
):
    priors = {"treat": rct.Prior("NormalMixture", w=[0.4, 0.6], mu=[1, 2], sigma=[0.05, 0.1])}
    model = rct.Model("y ~ treat", firms(), sigma_by=[], priors=priors, likelihood=likelihood)
    with pytensor.config.change_flags(mode="NUMBA"):
        general, fast = (model.fit(seed=1, chains=2, engine=engine) for engine in ("bambi", "auto"))
    assert (general.attrs["engine"], fast.attrs["engine"]) == ("bambi", fast_engine)
    assert 0.1 < fast.rct.prob_exceeds(1.5) < 0.9
    assert_same_posterior(general.rct.effect(), fast.rct.effect())
