import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.engines.draws import Settings
from bayesrct.posterior.record import read_model
from bayesrct.posterior.sampling import sample
from bayesrct.posterior.without_site import without_site
from tests.trials import assert_same_posterior, households

KNOWN = {"sd(effect)": 1.0, "effect": rct.Prior("Flat")}


def studies(count, slope=0.0):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"study": range(count), "se": rng.uniform(0.5, 2, count), "x": rng.normal(size=count)}
    )
    return table.assign(estimate=2 + slope * table.x + rng.normal(0, np.hypot(1, table.se)))


@pytest.mark.parametrize("count", [5, 40])
def test_refits_and_importance_sampling_both_match_the_closed_form(count):
    table = studies(count)
    fit = rct.meta("estimate ~ (1|study)", table, priors=KNOWN, seed=1)
    found, w = fit.rct.leave_one_site_out(), 1 / (table.se**2 + 1)
    rest, spread = (
        ((w * table.estimate).sum() - w * table.estimate) / (w.sum() - w),
        w.sum() ** -0.5,
    )
    law = stats.norm(rest, np.sqrt(1 / w + 1 / (w.sum() - w)))
    assert found["refitted"].values.tolist() == [count == 5] * count
    assert found["elpd"].values == pytest.approx(law.logpdf(table.estimate), abs=0.06)
    assert found["prob_below"].values == pytest.approx(law.cdf(table.estimate), abs=0.02)
    influence = (np.average(table.estimate, weights=w) - rest) / spread
    assert found["influence"].values == pytest.approx(influence, abs=0.1)


def test_importance_sampling_agrees_with_a_refit_where_the_site_sd_is_learnt():
    table = studies(35).assign(mean=lambda rows: rows.x * 3, mean_se=0.4, covariance=-0.16)
    priors = {name: rct.Prior("Normal", mu=0, sigma=10) for name in ("effect", "control_mean")}
    priors |= {f"sd({name})": rct.Prior("HalfNormal", sigma=3) for name in priors}
    options = {
        "control_mean": "mean",
        "control_se": "mean_se",
        "covariance": "covariance",
        "priors": priors,
        "seed": 1,
    }
    found = rct.meta("estimate ~ (1|study)", table, **options).rct.leave_one_site_out()
    site = int(np.abs(found["influence"]).where(~found["refitted"]).argmax("site"))
    rest = rct.meta("estimate ~ (1|study)", table.drop(site), **options).rct
    for name, draws in (("effect_without", rest.effect()), ("site_sd_without", rest.site_sd())):
        assert abs(found[name][site] - draws.mean()) < 0.15 * draws.std()


@pytest.mark.parametrize("site", [0, 1])
def test_leaving_out_a_site_of_microdata_is_fitting_the_other_rows(site):
    data = households(sites=4).assign(village=lambda rows: rows.village.where(rows.site == 1))
    priors = {name: rct.Prior("Normal", mu=0, sigma=5) for name in ("Intercept", "treat")}
    priors |= {name: rct.Prior("HalfNormal", sigma=2) for name in ("sd(1|site)", "sd(treat|site)")}
    priors["sigma"] = rct.Prior("HalfFlat")
    cluster = {
        "cluster": "village",
        "priors": priors | {"sd(1|village)": rct.Prior("HalfNormal", sigma=1)},
    }
    formula = "y ~ treat + (1 + treat | site)"
    model = read_model(rct.Model(formula, data, **cluster).fit(seed=1))
    expected = rct.fit(
        formula, data[data.site != site], seed=2, **({"priors": priors} if site else cluster)
    )
    found = sample(without_site(model, site), Settings(3))
    written = [one.rct.as_written().posterior for one in (found, expected)]
    assert written[0]["sigma_level"].equals(written[1]["sigma_level"])
    assert_same_posterior(found.rct.effect(), expected.rct.effect())
    assert_same_posterior(
        found.rct.site_effects().sel(site=3), expected.rct.site_effects().sel(site=3)
    )


def test_the_comparison_prefers_the_covariate_that_made_the_effects():
    table = studies(40, slope=3)
    formulas = {"plain": "estimate ~ (1|study)", "slope": "estimate ~ x + (1|study)"}
    fits = {name: rct.meta(formula, table, seed=1) for name, formula in formulas.items()}
    found = rct.compare_site_models(fits)
    assert found["model"].values.tolist() == ["slope", "plain"]
    assert found["elpd_diff"][0] == 0
    assert found["elpd_diff"][1] < -2 * found["se_diff"][1] < 0
    doubled = rct.meta("estimate ~ (1|study)", table.assign(estimate=2 * table.estimate), seed=1)
    with pytest.raises(rct.InputError, match="not of the same sites"):
        rct.compare_site_models(fits | {"doubled": doubled})


def test_a_site_with_no_estimate_has_influence_but_no_score():
    data = households(sites=3)
    fit = rct.fit(
        "y ~ treat + (1 + treat | site)", data[(data.site > 0) | (data.treat == 0)], seed=1
    )
    found = fit.rct.leave_one_site_out()
    assert np.isnan(found["elpd"]).values.tolist() == [True, False, False]
    assert np.isfinite(found["influence"]).all()
