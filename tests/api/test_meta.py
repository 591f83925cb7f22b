import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bayesrct as rct
from tests.trials import assert_mean, assert_moments, assert_same_posterior, households

RUBIN = "estimate ~ 1 + (1|school)"
JOINT = {"control_mean": "control_mean", "control_se": "control_se"}


@pytest.fixture
def schools():
    return rct.datasets.eight_schools()


def normal(sigma, mu=0):
    return rct.Prior("Normal", mu=mu, sigma=sigma)


def test_rubins_model_matches_quadrature(schools):
    priors = {"effect": normal(20), "sd(effect)": rct.Prior("HalfCauchy", beta=5)}
    fit = rct.meta(RUBIN, schools, priors=priors, seed=1, draws=2000)
    effect, sd = np.meshgrid(np.linspace(-30, 45, 301), np.arange(0.05, 150, 0.1))
    total = np.hypot(sd[..., None], schools.se.to_numpy())
    weights = stats.norm.pdf(schools.estimate.to_numpy(), effect[..., None], total).prod(axis=-1)
    weights *= stats.norm.pdf(effect, 0, 20) * stats.halfcauchy.pdf(sd, scale=5)
    assert_moments(fit.rct.effect(), effect, weights)
    assert_moments(fit.rct.site_sd(), sd, weights)
    assert_mean(
        fit.rct.site_effects().sel(site="A"),
        np.average((28 * sd**2 + effect * 225) / (sd**2 + 225), weights=weights),
    )
    assert_mean(fit.rct.new_site() < 0, np.average(stats.norm.cdf(0, effect, sd), weights=weights))


@pytest.mark.parametrize("case", ["schools", "rubin", "joint"])
def test_default_priors_give_no_divergences_and_a_large_ess(case, schools):
    seven = rct.datasets.microcredit_estimates("profit")
    formula, data = (RUBIN, schools) if case == "schools" else ("estimate ~ 1 + (1|site)", seven)
    fit = rct.meta(formula, data, seed=1, **(JOINT if case == "joint" else {}))
    assert fit.attrs["engine"] == "quadrature"
    assert fit.attrs["divergences"] == 0
    assert fit.attrs["min_ess_bulk"] > 1000


def test_the_joint_model_with_correlated_errors_matches_quadrature():
    table = pd.DataFrame(
        {"site": list("abcd"), "control_mean": [3.0, 9, 5, 12], "estimate": [1.0, -1, 4, 2]}
    )
    table = table.assign(
        control_se=[1.0, 2, 1.5, 1], se=[1.5, 2.5, 2, 2], covariance=[-1.0, -4, -2.25, 0.5]
    )
    priors = {
        "effect": normal(5),
        "control_mean": normal(10),
        "sd(effect)": 2,
        "sd(control_mean)": 3,
    }
    priors["cor"] = rct.Prior("LKJ", eta=2)
    fit = rct.meta(
        "estimate ~ (1|site)",
        table,
        covariance="covariance",
        priors=priors,
        seed=1,
        draws=2000,
        **JOINT,
    )
    y, grid = (
        table[["control_mean", "estimate"]].to_numpy().ravel(),
        np.linspace(-0.995, 0.995, 200),
    )
    shared, weights, means = np.kron(np.ones((4, 4)), np.diag([100.0, 25])), [], []
    for cor in grid:
        truth = shared + np.kron(np.eye(4), [[9, 6 * cor], [6 * cor, 4]])
        total = truth.copy()
        for k, row in table.iterrows():
            total[2 * k : 2 * k + 2, 2 * k : 2 * k + 2] += [
                [row.control_se**2, row.covariance],
                [row.covariance, row.se**2],
            ]
        weights.append(stats.multivariate_normal.pdf(y, cov=total) * (1 - cor**2))
        means.append(np.r_[shared[:2], truth] @ np.linalg.solve(total, y))
    means = np.average(means, axis=0, weights=weights)
    assert_moments(fit.posterior["cor"].squeeze(), grid, np.array(weights))
    assert_mean(fit.posterior["control_mean"], means[0])
    assert_mean(fit.rct.effect(), means[1])
    assert_mean(fit.rct.site_effects("control_mean").sel(site="b"), means[4])
    assert_mean(fit.rct.site_effects().sel(site="b"), means[5])


def test_meta_regression_with_a_known_site_sd_is_generalised_least_squares(schools):
    schools["hours"] = [30.0, 12, 8, 15, 10, 9, 25, 14]
    priors = {"sd(effect)": 4, "effect": rct.Prior("Flat"), "hours": rct.Prior("Flat")}
    fit = rct.meta("estimate ~ hours + (1|school)", schools, priors=priors, seed=1)
    expected = smf.wls("estimate ~ center(hours)", schools, weights=1 / (schools.se**2 + 16)).fit()
    slope = fit.posterior["coefficient"].sel(term="hours")
    assert_mean(fit.rct.effect(), expected.params.iloc[0])
    assert_mean(slope, expected.params.iloc[1])
    assert_mean((slope - slope.mean()) ** 2, expected.normalized_cov_params.iloc[1, 1])


@pytest.mark.parametrize("formula", [RUBIN, "estimate ~ 1"])
def test_one_study_is_the_conjugate_update_and_reports_no_heterogeneity(formula, schools):
    fit = rct.meta(formula, schools[:1], priors={"effect": normal(20, 3), "sd(effect)": 5}, seed=1)
    assert_mean(fit.rct.effect(), (28 * 400 + 3 * 225) / 625)
    assert_mean((fit.rct.effect() - 19) ** 2, 144)
    assert list(fit.rct.summary().index) == ["effect"]
    with pytest.raises(rct.BayesRCTError, match="only one"):
        fit.rct.new_site()


def test_two_studies_say_that_heterogeneity_rests_on_its_prior(schools):
    assert "rests on its prior" in " ".join(
        rct.meta(RUBIN, schools[:2], seed=1).rct.summary().attrs["notes"]
    )


def test_without_a_study_term_the_estimates_are_weighted_by_their_precisions(schools):
    fit = rct.meta("estimate ~ 1", schools, priors={"effect": rct.Prior("Flat")}, seed=1)
    expected = np.average(schools.estimate, weights=schools.se**-2)
    assert_mean(fit.rct.effect(), expected)
    assert fit.rct.summary().loc["effect", ["ols", "ols_se"]].tolist() == pytest.approx(
        [expected, 4.07192], 1e-5
    )


@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e9, 0), (1, 1e9)])
def test_the_units_of_the_estimates_do_not_matter(factor, shift, schools):
    fit = rct.meta(RUBIN, schools, seed=1)
    moved = rct.meta(
        RUBIN,
        schools.assign(estimate=schools.estimate * factor + shift, se=schools.se * factor),
        seed=2,
    )
    assert_same_posterior(fit.rct.effect(), (moved.rct.effect() - shift) / factor)
    assert_same_posterior(fit.rct.site_sd(), moved.rct.site_sd() / factor)


def test_an_untidy_table_gives_the_same_draws(schools):
    expected = rct.meta(RUBIN, schools, seed=1).rct.site_effects()
    untidy = (
        schools.assign(school=schools.school + " ", se=schools.se.astype(str))
        .iloc[::-1]
        .set_axis([0] * 8)
    )
    untidy = pd.concat([untidy, pd.DataFrame({"school": [None]})]).rename(columns={"se": " se"})
    for data in (untidy, pl.from_pandas(schools)):
        assert rct.meta(RUBIN, data, seed=1).rct.site_effects().equals(expected)


def test_gaps_in_estimates_and_control_means_are_left_out_by_name():
    table = rct.datasets.microcredit_estimates("profit")
    table.loc[0, ["estimate", "se"]] = table.loc[1, ["control_mean", "control_se"]] = np.nan
    fit = pickle.loads(
        pickle.dumps(
            rct.meta("estimate ~ (1||site)", table, covariance="covariance", seed=1, **JOINT)
        )
    )
    notes = " ".join(fit.rct.summary().attrs["notes"])
    assert "missing estimate: 1 of the rows ('Bosnia')" in notes
    assert "no control mean for 'Ethiopia'" in notes
    assert fit.rct.site_effects().sizes["site"] == 6
    assert "cor" not in fit.posterior
    assert fit.rct.site_effects("control_mean").sel(site="Ethiopia").std() > 100


@pytest.mark.parametrize(
    ("change", "formula", "options", "message"),
    [
        ({"se": 0.0}, RUBIN, {}, "'se'.*0.0 for the school 'C'"),
        ({"se": -1.0}, RUBIN, {}, "'se'.*-1.0 for the school 'C'"),
        ({"se": np.nan}, RUBIN, {}, "'se'.*nan for the school 'C'"),
        ({"x": np.nan}, "estimate ~ x + (1|school)", {}, "'x' is missing for 'C'"),
        ({"school": "A"}, RUBIN, {}, "several estimates for 'A'"),
        ({"school": "Total (95% CI)"}, RUBIN, {}, "summary of the others"),
        ({"school": "RE Model"}, RUBIN, {}, "summary of the others"),
        ({"school": "Random effects  model"}, RUBIN, {}, "summary of the others"),
        ({"school": "Weighted mean"}, RUBIN, {}, "summary of the others"),
        ({"school": "Overall"}, "estimate ~ 1", {}, "'Overall' of 'school' looks like a summary"),
        (
            {},
            "estimate ~ 1",
            {"control_mean": "x", "control_se": "se"},
            "would share one control mean",
        ),
        ({"school": None}, RUBIN, {}, "'school' is missing in the rows 2"),
        ({}, "estimate ~ x + (1 + x|school)", {}, "one group term"),
        ({}, RUBIN, {"se": "SE"}, "Did you mean 'se'"),
        ({}, RUBIN, {"control_mean": "x"}, "both control_mean= and control_se="),
        (
            {"x": 999.0},
            RUBIN,
            {"control_mean": "x", "control_se": "se", "covariance": "x"},
            "999.0 for the school 'C'",
        ),
        ({}, RUBIN, {"priors": {"sd(efect)": 1}}, r"did you mean 'sd\(effect\)'"),
    ],
)
def test_bad_tables_are_refused_by_name(change, formula, options, message, schools):
    schools["x"] = np.arange(8.0)
    for name, value in change.items():
        schools.loc[2, name] = value
    with pytest.raises(rct.InputError, match=message):
        rct.MetaModel(formula, schools, **options)


def test_a_model_shows_its_priors_under_the_documented_keys():
    table = rct.datasets.microcredit_estimates("profit")
    model = rct.MetaModel("estimate ~ n + (1|site)", table, **JOINT)
    assert set(model.priors.index) == {
        "effect",
        "sd(effect)",
        "control_mean",
        "sd(control_mean)",
        "cor",
        "n",
    }
    assert "Reported estimates: 7" in repr(model)


@pytest.mark.parametrize("cluster", [None, "village"])
def test_site_estimates_are_each_sites_own_regression(cluster):
    data = households(sites=3)
    data["village"] = data.village.where(data.site > 0)
    table = rct.site_estimates("y ~ treat", data, cluster=cluster).set_index("site")
    for site, rows in data.groupby("site"):
        # With clusters of one size, CR2 is HC2 on their means.
        units = rows.groupby("village").mean() if cluster and site else rows
        ols = smf.ols("y ~ treat", units).fit(cov_type="HC2")
        found = table.loc[site]
        assert [found.control_mean, found.estimate, found.se, found.n] == pytest.approx(
            [*ols.params, ols.bse.treat, 60]
        )
        assert found.covariance == pytest.approx(ols.cov_params().iloc[0, 1])


def test_site_estimates_adjust_for_covariates_and_list_several_arms():
    data = households(sites=3).assign(
        arm=lambda rows: np.array(["none", "cash", "kind"])[rows.wave]
    )
    table = rct.site_estimates("y ~ arm + x", data, treatment="arm", control="none").set_index(
        ["site", "arm"]
    )
    ols = smf.ols("y ~ C(arm, Treatment('none')) * center(x)", data[data.site == 1]).fit(
        cov_type="HC2"
    )
    assert table.loc[(1, "kind"), ["estimate", "se"]].tolist() == pytest.approx(
        [ols.params.iloc[2], ols.bse.iloc[2]]
    )
    assert "covariance" not in table


def test_a_study_listed_under_two_names_is_pointed_out(schools):
    twice = pd.concat([schools, schools[:1].assign(school="A (2)")])
    assert "several rows ('A', 'A (2)')" in repr(rct.MetaModel(RUBIN, twice))
    assert "several rows" not in repr(rct.MetaModel(RUBIN, schools))


def test_a_site_table_that_spells_one_site_differently_says_so():
    table, sites = rct.datasets.microcredit_estimates("profit"), rct.datasets.microcredit_sites()
    with pytest.raises(rct.InputError, match="lists the site 'india', but the data has 'India'"):
        rct.MetaModel(
            "estimate ~ apr + (1|site)", table, site_data=sites.replace({"India": "india"})
        )


def test_the_joint_model_is_checked_against_the_estimates_as_reported():
    table = rct.datasets.microcredit_estimates("profit").sort_values("site", ignore_index=True)
    table.loc[1, ["control_mean", "control_se"]] = np.nan
    fit = rct.meta("estimate ~ (1|site)", table, covariance="covariance", seed=1, **JOINT)
    observed = fit.rct.predictive_check().loc["mean", "observed"]
    assert observed.to_dict() == pytest.approx(
        {"control mean": table.control_mean.mean(), "estimate": table.estimate.mean()}
    )
    full = fit.rct.with_predictive()
    assert np.allclose(full["observed_data"]["outcome"][:7], table.estimate)
    errors = (
        full["posterior_predictive"]["outcome"][..., :7].to_numpy() - fit.rct.site_effects()
    ) / [*table.se]
    assert stats.kstest(errors.to_numpy().ravel(), "norm").statistic < 0.015


@pytest.mark.parametrize("joint", [{}, {"control_mean": "mean", "control_se": "se"}])
def test_a_study_whose_error_is_a_billionth_of_the_others_is_fitted_as_known(joint):
    schools = rct.datasets.eight_schools().astype({"se": float}).assign(mean=np.arange(8.0) * 20)
    schools.loc[schools.index[0], "se"] = 1e-8
    priors = {
        "effect": rct.Prior("Normal", mu=0, sigma=20),
        "sd(effect)": rct.Prior("HalfNormal", sigma=20),
    }
    fit = rct.meta("estimate ~ 1 + (1||school)", schools, priors=priors, seed=1, **joint)
    assert fit.attrs["divergences"] == 0
    precise = fit.rct.site_effects().sel(site=schools["school"].iloc[0])
    assert precise.mean() == pytest.approx(schools["estimate"].iloc[0], abs=1e-9)
    assert precise.std() == pytest.approx(1e-8, rel=0.05)

    effect, sd = np.meshgrid(np.linspace(-40, 60, 2001), np.linspace(0.05, 100, 1000))
    density = stats.norm.pdf(effect, 0, 20) * stats.norm.pdf(sd, 0, 20)
    for estimate, se in zip(schools["estimate"], schools["se"], strict=True):
        density *= stats.norm.pdf(estimate, effect, np.hypot(sd, se))
    assert_moments(fit.rct.effect(), effect, density)
