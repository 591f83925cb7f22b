"""What works on Rubin's model works on every kind of review."""

import functools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import special, stats

import bayesrct as rct
from tests import reviews
from tests.bambi_models import Built
from tests.reviews import COUNTS, NESTED, RUBIN, error_covariance, normal, selected_density
from tests.trials import assert_mean

RATIOS = reviews.nested().eval(
    "low = exp(y - 1.959964 * se)\nhigh = exp(y + 1.959964 * se)\ny = exp(y)"
)
KINDS = {
    "nested": ("y ~ x + (1|study/estimate)", reviews.nested(), {"rho": 0.6}),
    "outcomes": ("y ~ 0 + outcome + x + (0 + outcome | study)", reviews.outcomes(), {"rho": 0.6}),
    "nested outcomes": (
        "y ~ (0 + outcome | study/row)",
        reviews.nested()
        .eval("outcome = x > 0")
        .replace({"outcome": {True: "jobs", False: "income"}}),
        {"rho": 0.6},
    ),
    "ratios": (NESTED, RATIOS, {"lower": "low", "upper": "high", "ratio": "odds", "rho": 0.6}),
    "selection": ("y ~ x + (1|study)", reviews.published(count=6), {"selection": [0.025]}),
    "counts": ("p(a, n) ~ 1 + (1|study)", reviews.tables()[1:], COUNTS),
}


# Between them these have every part of a review that a trial lacks.
RICHEST = ("nested outcomes", "ratios", "selection")


def model_of(kind, **more):
    formula, sheet, options = KINDS[kind]
    return rct.MetaModel(formula, sheet, **options, **more)


@functools.cache
def fit_of(kind):
    return model_of(kind).fit(seed=1)


def arm_of(kind):
    return "jobs" if "outcomes" in kind else None


def one(kind, answer):
    return answer.sel(arm="jobs") if "outcomes" in kind else answer


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("kind", RICHEST)
def test_a_saved_review_gives_the_same_answers_and_can_be_sampled_again(kind, tmp_path):
    fit = fit_of(kind)
    rct.save(fit, tmp_path / "review.nc")
    loaded = rct.load(tmp_path / "review.nc")
    assert loaded.rct.summary().equals(fit.rct.summary())
    changed = loaded.rct.with_prior(normal(0.02), arm=arm_of(kind))
    expected = model_of(
        kind, priors={"effect[jobs]" if arm_of(kind) else "effect": normal(0.02)}
    ).fit(seed=1)
    assert changed.rct.effect().equals(expected.rct.effect())


@pytest.mark.parametrize("kind", [*RICHEST, "counts"])
def test_the_next_trials_prior_is_the_distribution_of_a_new_study(kind):
    fit = fit_of(kind)
    prior = fit.rct.new_site_prior(arm=arm_of(kind), control_mean=0.5 if kind == "ratios" else None)
    for draws in (fit.rct.new_site(), fit.rct.new_sites(1)):
        quantiles = np.quantile(one(kind, draws), [0.1, 0.5, 0.9])
        if kind == "ratios":
            # From even odds, the treated arm's odds are the odds ratio.
            quantiles = 1 / (1 + np.exp(-quantiles)) - 0.5
        assert prior.cdf(quantiles) == pytest.approx([0.1, 0.5, 0.9], abs=0.03)


@pytest.mark.parametrize("kind", [*RICHEST, "counts"])
def test_the_forest_has_a_row_for_each_study_and_the_funnel_a_point_for_each_estimate(kind):
    sheet = KINDS[kind][1]
    forest = rct.plots.plot_sites(fit_of(kind), arm=arm_of(kind))
    assert len(forest.get_yticklabels()) == sheet.study.nunique() + 2
    points = rct.plots.plot_funnel(fit_of(kind), arm=arm_of(kind)).lines[0]
    shown = sheet[sheet.outcome == "jobs"] if arm_of(kind) else sheet
    assert len(points.get_xdata()) == len(shown)
    if "se" in sheet:
        assert sorted(points.get_ydata()) == pytest.approx(sorted(shown.se))


@pytest.mark.parametrize("kind", RICHEST)
def test_leaving_a_study_out_is_fitting_without_its_rows(kind):
    formula, sheet, options = KINDS[kind]
    formula = formula.replace(" x +", " 1 +").replace("outcome + 1 +", "outcome +")
    model = rct.MetaModel(formula, sheet, **options)
    study = sheet.study.max()
    found = model.fit(seed=1).rct.leave_one_site_out().sel(site=study)
    priors = {key: prior.distribution for key, prior in model._model.priors.items()}
    rest = rct.meta(
        formula, sheet[sheet.study != study], priors=priors, seed=2, **options
    ).rct.effect()
    assert (
        abs(found["effect_without"] - rest.mean(["chain", "draw"]))
        < 0.12 * rest.std(["chain", "draw"])
    ).all()
    assert np.isfinite(one(kind, found["elpd"]))


@pytest.mark.parametrize("sheet", [reviews.nested(sizes=[1, 5] * 16), reviews.published(count=32)])
def test_reweighting_many_studies_agrees_with_fitting_again(sheet):
    formula, options = (NESTED, {"rho": 0.5}) if "row" in sheet else (RUBIN, {"selection": [0.025]})
    priors = {"effect": normal(1), "sd(effect)": rct.Prior("HalfNormal", sigma=0.3)}
    found = rct.meta(formula, sheet, priors=priors, seed=1, **options).rct.leave_one_site_out()
    study = abs(found["influence"]).where(~found["refitted"]).idxmax().item()
    rest = rct.meta(
        formula, sheet[sheet.study != study], priors=priors, seed=2, **options
    ).rct.effect()
    assert abs(found["influence"].sel(site=study)) > 0.2
    assert abs(found["effect_without"].sel(site=study) - rest.mean()) < 0.1 * rest.std()


@pytest.mark.parametrize("kind", ["outcomes", "nested outcomes", "ratios", "selection"])
def test_the_bambi_model_has_the_reviews_likelihood_and_predicts_the_users_rows(kind):
    sheet = KINDS[kind][1]
    y = np.log(sheet.y) if kind == "ratios" else sheet.y
    exported = Built.exported(model_of(kind))
    draws = exported.draws(2)
    tree = exported.tree(2)
    mean = exported.bambi.predict(tree, data=sheet, inplace=False)["posterior"]["mu"][0].to_numpy()
    if kind == "selection":
        population = draws.coefficients[0] @ exported.spec.matrix().T
        sd, weight = draws.scales["sd(effect)"][0], draws.scales["selection"][0]
        y, se = y.to_numpy(), sheet.se.to_numpy()
        reweighted = selected_density(y, se, population, sd, weight) / stats.norm.pdf(
            y, population, np.hypot(sd, se)
        )
        expected = (stats.norm.logpdf(y, mean, se) + np.log(reweighted)).sum(axis=1)
    else:
        expected = stats.multivariate_normal(y, error_covariance(sheet, 0.6)).logpdf(mean)
    found = list(map(exported.log_likelihood, exported.points(2)))
    assert np.diff(found) == pytest.approx(np.diff(expected), rel=1e-5)


def test_ratios_are_fitted_as_logs_and_reported_as_ratios():
    fit = fit_of("ratios")
    logs = rct.meta(NESTED, reviews.nested(), rho=0.6, seed=1)
    assert np.log(fit.rct.ratio("sites")).values == pytest.approx(
        logs.rct.site_effects().values, abs=1e-4
    )
    table = fit.rct.summary()
    ends = ["lower", "upper", "ols"]
    assert table.loc["odds ratio", ends].tolist() == pytest.approx(
        np.exp(table.loc["effect", ends]).tolist(), rel=1e-5
    )
    assert "scale of the log odds ratio" in " ".join(table.attrs["notes"])
    for ax in (rct.plots.plot_sites(fit), rct.plots.plot_funnel(fit)):
        assert ax.get_xlabel().startswith("Odds ratio")
        assert [float(label.get_text()) for label in ax.get_xticklabels()] == pytest.approx(
            np.exp(ax.get_xticks())
        )
    with pytest.raises(rct.BayesRCTError, match=r"use ratio\(\)"):
        fit.rct.odds_ratio()


def test_an_odds_ratio_becomes_a_prior_on_the_next_trials_difference_in_risk():
    fit = fit_of("ratios")
    differences = special.expit(special.logit(0.3) + fit.rct.new_site()) - 0.3
    prior = fit.rct.new_site_prior(control_mean=0.3)
    assert prior.cdf(np.quantile(differences, [0.1, 0.5, 0.9])) == pytest.approx(
        [0.1, 0.5, 0.9], abs=0.03
    )
    with pytest.raises(rct.InputError, match="control_mean"):
        fit.rct.new_site_prior(control_mean=30)
    with pytest.raises(rct.InputError, match="is one already"):
        fit_of("nested").rct.new_site_prior(control_mean=0.3)


def test_replicated_estimates_have_their_errors_correlation():
    fit = fit_of("nested")
    sheet = reviews.nested().sort_values("study", kind="stable")
    errors = (
        fit.rct.with_predictive()["posterior_predictive"]["outcome"].values
        - fit.rct.estimate_effects().values
    )
    standard = errors / sheet.se.to_numpy()
    assert_mean(standard[..., 1] * standard[..., 2], 0.6)
    assert_mean(standard[..., 0] * standard[..., 1], 0)
    assert list(fit_of("outcomes").rct.predictive_check().index.unique("arm")) == ["income", "jobs"]


@pytest.mark.parametrize(
    ("kind", "question"),
    [
        ("nested", "with_log_likelihood"),
        ("selection", "with_log_likelihood"),
        ("selection", "predictive_check"),
    ],
)
def test_checks_that_take_rows_as_independent_draws_are_refused(kind, question):
    with pytest.raises(rct.BayesRCTError, match="leave_one_site_out"):
        getattr(fit_of(kind).rct, question)()
