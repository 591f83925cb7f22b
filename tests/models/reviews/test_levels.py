import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesrct as rct
from bayesrct.posterior.record import read_model
from tests.reviews import (
    NESTED,
    OUTCOMES,
    RUBIN,
    error_covariance,
    log_likelihood,
    maximum,
    nested,
    normal,
    outcomes,
    same,
)
from tests.trials import assert_mean, assert_moments, assert_same_posterior

HALF = rct.Prior("HalfNormal", sigma=0.3)


def three_level_posterior(y, errors, same_study, largest_sd):
    """On a grid of the two SDs, under Normal(0, 1) and `HALF`: weights, and the
    estimates' precision matrices.
    """
    grid = (np.arange(40) + 0.5) * largest_sd / 40
    between, within = (values.ravel() for values in np.meshgrid(grid, grid))
    truth = (
        1 + between[:, None, None] ** 2 * same_study + within[:, None, None] ** 2 * np.eye(len(y))
    )
    precision = np.linalg.inv(truth + errors)
    log_weight = (
        np.linalg.slogdet(precision)[1] - precision @ y @ y - (between**2 + within**2) / 0.3**2
    ) / 2
    return between, within, special.softmax(log_weight), truth, precision


def test_the_restricted_likelihood_of_three_levels_peaks_where_metafors_does(shared_csv):
    model = rct.MetaModel(
        "yi ~ 1 + (1|district/school)", shared_csv("konstantopoulos2011"), variance="vi", rho=0
    )
    effects = np.linspace(-0.5, 0.9, 71)

    def over_effects(log_sds):
        return log_likelihood(
            model,
            effects[:, None],
            dict(zip(["sd(effect)", "sd(estimate)"], np.exp(log_sds), strict=True)),
        )

    best = maximum(lambda log_sds: special.logsumexp(over_effects(log_sds)), [-1.0, -1.0])
    weights = special.softmax(over_effects(best))
    effect = weights @ effects
    assert np.exp(2 * best) == pytest.approx([0.0651, 0.0327], abs=5e-5)
    assert [effect, np.sqrt(weights @ (effects - effect) ** 2)] == pytest.approx(
        [0.1847, 0.0846], abs=5e-5
    )


def test_the_likelihood_of_two_outcomes_peaks_where_metafors_does(shared_csv):
    model = rct.MetaModel(
        "yi ~ 0 + outcome + (0 + outcome | trial)",
        shared_csv("berkey1998"),
        covariance=["v1i", "v2i"],
    )

    def at(point, effects):
        scales = {"sd(effect[AL])": np.exp(point[2]), "sd(effect[PD])": np.exp(point[3])}
        return log_likelihood(
            model, effects, scales, [[1, np.tanh(point[4])], [np.tanh(point[4]), 1]]
        )

    best = maximum(lambda point: at(point, point[:2]), [0, 0, -2, -2, 0.0])
    # Given the SDs the log likelihood is quadratic, so differences give its curvature exactly.
    drops = 2 * (at(best, best[:2]) - at(best, best[:2] + np.array([[1, 0], [0, 1], [1, 1]])))
    cross = (drops[2] - drops[0] - drops[1]) / 2
    se = np.sqrt(np.linalg.inv([[drops[0], cross], [cross, drops[1]]]).diagonal())
    assert [*best[:2], *se] == pytest.approx([-0.3379, 0.3448, 0.0798, 0.0495], abs=1e-4)
    assert np.tanh(best[4]) == pytest.approx(0.70, abs=0.005)


@pytest.mark.parametrize("case", ["independent", "correlated", "konstantopoulos2011"])
def test_three_levels_match_quadrature(case, shared_csv):
    sheet = nested()
    if case == "konstantopoulos2011":
        real = shared_csv(case)
        sheet = pd.DataFrame(
            {"study": real.district, "row": real.study, "y": real.yi, "se": np.sqrt(real.vi)}
        )
    rho = 0.7 if case == "correlated" else 0
    priors = {"effect": normal(1), "sd(effect)": HALF, "sd(estimate)": HALF}
    fit = rct.meta(NESTED, sheet, rho=rho, priors=priors, seed=1)
    y = sheet.y.to_numpy()
    between, within, weights, truth, precision = three_level_posterior(
        y, error_covariance(sheet, rho), same(sheet), 1.0
    )
    scores = precision @ y
    mean = weights @ scores.sum(axis=1)
    variance = weights @ (1 - precision.sum(axis=(1, 2)) + (scores.sum(axis=1) - mean) ** 2)

    assert fit.attrs["engine"] == "quadrature"
    assert_mean(fit.rct.effect(), mean)
    assert_mean((fit.rct.effect() - mean) ** 2, variance)
    assert_moments(fit.rct.site_sd(), between, weights)
    assert_moments(fit.posterior["sd"].sel(sd_term="sd(estimate)"), within, weights)
    assert_mean((fit.rct.new_site() - mean) ** 2, variance + weights @ (between**2 + within**2))
    for at, (study, row) in enumerate(zip(sheet.study[:4], sheet.row[:4], strict=True)):
        of_study = scores.sum(axis=1) + between**2 * scores[:, sheet.study == study].sum(axis=1)
        assert_mean(fit.rct.site_effects().sel(site=study), weights @ of_study)
        assert_mean(
            fit.rct.estimate_effects().sel(estimate=f"{study}: {row}"),
            weights @ (truth[:, at] * scores).sum(axis=1),
        )


@pytest.mark.parametrize("factor", [1, 1e6])
def test_several_outcomes_that_some_studies_lack_match_quadrature(factor):
    sheet = outcomes()
    unit = np.where(sheet.outcome == "jobs", factor, 1)
    priors = {"effect[income]": normal(1), "effect[jobs]": normal(factor)}
    priors |= {"sd(effect[income])": 0.2, "sd(effect[jobs])": 0.3 * factor}
    fit = rct.meta(
        OUTCOMES, sheet.assign(y=sheet.y * unit, se=sheet.se * unit), rho=0.6, priors=priors, seed=1
    )

    is_jobs = (sheet.outcome == "jobs").to_numpy()
    sd = np.where(is_jobs, 0.3, 0.2)
    grid = np.linspace(-0.99, 0.99, 100)
    weights, of_jobs, of_lacking = [], [], []
    for cor in grid:
        between = np.outer(sd, sd) * same(sheet) * np.where(same(sheet, "outcome"), 1, cor)
        total = same(sheet, "outcome") + between + error_covariance(sheet, 0.6)
        scores = np.linalg.solve(total, sheet.y)
        weights.append(stats.multivariate_normal.pdf(sheet.y, cov=total) * (1 - cor**2))
        of_jobs.append(scores[is_jobs].sum())
        of_lacking.append(of_jobs[-1] + 0.06 * cor * scores[sheet.study == 0].sum())
    assert_moments(fit.posterior["cor"].squeeze(), grid, np.array(weights))
    assert_mean(fit.rct.effect().sel(arm="jobs") / factor, np.average(of_jobs, weights=weights))
    assert_mean(
        fit.rct.site_effects().sel(site=0, arm="jobs") / factor,
        np.average(of_lacking, weights=weights),
    )


def test_moderators_at_both_levels_with_known_sds_are_generalised_least_squares():
    sheet = nested().assign(year=lambda rows: rows.study**2)
    priors = {"sd(effect)": 0.2, "sd(estimate)": 0.1} | dict.fromkeys(
        ["effect", "x", "year"], rct.Prior("Flat")
    )
    fit = rct.meta("y ~ x + year + (1|study/row)", sheet, rho=0.4, priors=priors, seed=1)
    # Each study counts once in the centre.
    centred = sheet[["x", "year"]] - sheet.groupby("study")[["x", "year"]].mean().mean()
    x = np.column_stack([np.ones(len(sheet)), centred])
    precision = np.linalg.inv(
        error_covariance(sheet, 0.4) + 0.04 * same(sheet) + 0.01 * np.eye(len(sheet))
    )
    covariance = np.linalg.inv(x.T @ precision @ x)
    for at, mean in enumerate(covariance @ x.T @ precision @ sheet.y):
        draws = fit.posterior["coefficient"].sel(term=["effect", "x", "year"][at])
        assert_mean(draws, mean)
        assert_mean((draws - mean) ** 2, covariance[at, at])


def test_each_outcome_has_its_own_slope_however_the_formula_is_written():
    plain = rct.MetaModel("y ~ 0 + outcome + x + (0 + outcome | study)", outcomes()).priors
    assert {"effect[income]:x", "effect[jobs]:x"} <= set(plain.index)
    assert rct.MetaModel("y ~ outcome * x + (outcome | study)", outcomes()).priors.equals(plain)


def test_a_study_typed_twenty_times_does_not_count_as_twenty():
    once = rct.datasets.eight_schools().rename(columns={"estimate": "y", "school": "study"})
    often = pd.concat([once, *[once[:1]] * 19])
    expected = rct.meta(RUBIN, once, seed=1).rct.effect()
    fit = rct.meta("y ~ 1 + (1|study/estimate)", often, seed=1)
    assert abs(fit.rct.effect().mean() - expected.mean()) < 0.25 * expected.std()
    assert fit.rct.effect().std() > 0.9 * expected.std()
    assert fit.rct.site_weights().sel(site="A") < 1 / 8


@pytest.mark.parametrize("rho", [0.0, 0.4, 0.8])
def test_a_large_sheet_gives_the_correlation_that_the_user_did_not(rho):
    spec = rct.MetaModel(NESTED, nested(sizes=[2, 8] * 150, rho=rho))._model.spec
    (note,) = (note for note in spec.notes if note.kind == "chosen_correlation")
    assert note.facts["rho"] == pytest.approx(rho, abs=0.15)


@pytest.mark.parametrize("factor", [1e-6, 1e9])
def test_the_units_of_nested_estimates_do_not_matter(factor):
    sheet = nested()
    fit = rct.meta(NESTED, sheet, seed=1)
    moved = rct.meta(NESTED, sheet.assign(y=sheet.y * factor, se=sheet.se * factor), seed=2)
    assert_same_posterior(fit.rct.new_site(), moved.rct.new_site() / factor)


@pytest.mark.parametrize("rho", [0, 0.5])
def test_an_estimate_whose_error_is_minute_is_fitted_as_known(rho):
    sheet = nested()
    sheet.loc[sheet.row == 3, "se"] = 1e-9
    fit = rct.meta(NESTED, sheet, rho=rho, seed=1)
    precise = fit.rct.estimate_effects().sel(estimate="1: 3")
    assert precise.mean() == pytest.approx(sheet.y[sheet.row == 3].item(), abs=1e-9)
    assert precise.std() == pytest.approx(1e-9, rel=0.5)


@pytest.mark.parametrize("formula", [RUBIN, NESTED])
def test_a_whole_study_of_minute_errors_gives_the_posterior_of_small_ones(formula):
    sheet = nested()
    is_precise = sheet.study == sheet.study[sheet.row == 3].item()
    minute, small = (
        rct.meta(formula, sheet.assign(se=sheet.se.mask(is_precise, se)), rho=0.5, seed=seed)
        for seed, se in enumerate([1e-14, 1e-4])
    )
    assert_same_posterior(minute.rct.effect(), small.rct.effect())
    assert_same_posterior(minute.rct.site_sd(), small.rct.site_sd())


def test_pooling_is_full_at_a_level_whose_sd_is_zero_and_slight_at_one_that_is_wide():
    fit = rct.meta(NESTED, nested(), rho=0, priors={"sd(effect)": 0, "sd(estimate)": 5}, seed=1)
    levels = fit.rct.pooling_by_level()
    assert levels["sd"].values.tolist() == [0, 5]
    assert levels["share"].values.tolist() == [0, 1]
    assert levels["pooling"].sel(level="study") == 1
    assert levels["pooling"].sel(level="estimate") < 0.5


def test_one_estimate_from_each_study_is_rubins_model():
    sheet = nested(sizes=[1] * 6)
    fit = rct.meta(NESTED, sheet, priors={"sd(estimate)": HALF}, seed=1)
    assert fit.rct.site_effects().equals(rct.meta(RUBIN, sheet, seed=1).rct.site_effects())


def test_one_study_with_several_estimates_has_no_sd_between_studies():
    fit = rct.meta("y ~ x + (1|study/row)", nested(sizes=[6]), seed=1)
    assert list(fit.rct.summary().index) == ["effect", "x", "sd(estimate)"]
    assert read_model(fit).spec.error_correlation is not None
