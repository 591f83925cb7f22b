import numpy as np
import pytest
import statsmodels.formula.api as smf

import bayesrct as rct
from bayesrct.estimands.sites.pooling import fully_pooled
from bayesrct.posterior.record import read_model
from bayesrct.posterior.site_likelihood import site_likelihoods
from bayesrct.posterior.tree import read_draws
from tests.trials import assert_mean, households

SCHOOLS = rct.datasets.eight_schools()
RUBIN = "estimate ~ 1 + (1|school)"


@pytest.fixture(scope="module")
def fixed():
    return rct.meta(RUBIN, SCHOOLS, priors={"sd(effect)": 8, "effect": rct.Prior("Flat")}, seed=1)


def test_with_the_site_sd_fixed_the_conventional_and_brute_force_factors_coincide(fixed):
    found = fixed.rct.pooling().sel(parameter="effect")
    assert found["conventional"].values == pytest.approx(SCHOOLS.se**2 / (SCHOOLS.se**2 + 64))
    assert found["brute_force"].values == pytest.approx(found["conventional"].values, abs=1e-8)


def test_the_generalized_factor_is_gelman_and_pardoes(fixed):
    errors = (fixed.rct.site_effects() - fixed.rct.effect()).to_numpy().reshape(-1, 8)
    expected = 1 - errors.mean(axis=0).var(ddof=1) / errors.var(axis=1, ddof=1).mean()
    assert fixed.rct.pooling()["generalized"].item() == pytest.approx(expected, abs=0.02)


def test_i_squared_and_the_prediction_interval_have_their_closed_forms(fixed):
    w, found = SCHOOLS.se**-2, fixed.rct.heterogeneity()
    assert found["i_squared"].values == pytest.approx(
        64 / (64 + 7 * w.sum() / (w.sum() ** 2 - (w**2).sum()))
    )
    w = 1 / (SCHOOLS.se**2 + 64)
    centre, reach = np.average(SCHOOLS.estimate, weights=w), 1.96 * np.sqrt(64 + 1 / w.sum())
    assert_mean(fixed.rct.new_site() < centre - reach, 0.025)
    assert (
        fixed.rct.new_site() > found["new_site"].sel(statistic="upper")
    ).mean() == pytest.approx(0.025)


def test_the_weights_turn_the_sites_estimates_into_the_posterior_mean():
    table = rct.datasets.microcredit_estimates("profit")
    fit = rct.meta("estimate ~ (1|site)", table, priors={"effect": rct.Prior("Flat")}, seed=1)
    assert fit.rct.site_weights().sum() == pytest.approx(1)
    assert_mean(fit.rct.effect(), fit.rct.site_weights().values @ table.estimate)


def test_no_pooling_is_the_reported_table_and_full_pooling_its_weighted_mean(fixed):
    found, w = fixed.rct.compare_pooling(), SCHOOLS.se**-2
    assert found["upper"].sel(pooling="none").values == pytest.approx(
        SCHOOLS.estimate + 1.959964 * SCHOOLS.se
    )
    assert found["average"].sel(pooling="partial") == fixed.rct.effect().mean()
    full = found.sel(pooling="full")
    assert full["mean"].values == pytest.approx(np.average(SCHOOLS.estimate, weights=w), abs=0.3)
    assert full["average_sd"] == pytest.approx(w.sum() ** -0.5, rel=0.05)


def test_conditional_means_agree_with_the_draws_where_clusters_lie_inside_sites():
    fit = rct.fit(
        "y ~ treat + x + (1 + treat + x | site)", households(), cluster="village", seed=1
    ).rct.as_written()
    spec = read_model(fit).spec
    draws = read_draws(fit, spec)
    effects = draws.group_effects[[term.role for term in spec.groups].index("site")]
    gaps = effects - np.concatenate(
        [block.effects for block in site_likelihoods(spec, draws)]
    ).reshape(effects.shape)
    for gap in np.moveaxis(gaps.reshape(4, 1000, -1), -1, 0):
        assert_mean(gap, 0)
    assert gaps.std() < effects.std(axis=(0, 1)).mean() / 2


def test_pooled_ols_can_be_clustered_by_site_and_every_table_has_each_arm():
    data = households().assign(treat=lambda rows: rows.wave)
    fit = rct.fit("y ~ treat + (1 + treat | site)", data, control=0, seed=1)
    ols = smf.ols("y ~ C(treat) + C(site)", data).fit(
        cov_type="cluster", cov_kwds={"groups": data.site, "use_correction": False}
    )
    found = fit.rct.pooled_ols(by_site=True)
    assert found["mean"].values == pytest.approx(ols.params[1:3])
    # With five sites alike in their design, CR2 is the plain clustered variance times 5 / 4.
    assert found["sd"].values == pytest.approx(ols.bse[1:3] * np.sqrt(5 / 4))
    assert fit.rct.site_weights().sum("site").values == pytest.approx([1, 1])
    for table in (
        fit.rct.pooling(),
        fit.rct.heterogeneity(),
        fit.rct.compare_pooling(),
        fit.rct.new_sites(2),
    ):
        assert table["arm"].values.tolist() == [1, 2]


def test_full_pooling_of_a_hurdle_holds_in_both_its_parts():
    data = households().assign(y=lambda rows: rows.y.abs() * (rows.x > 0))
    model = rct.Model("y ~ treat + (1 + treat | site)", data, family="hurdle_lognormal")
    fixed = [
        key
        for key, prior in fully_pooled(model._model).table()["prior"].items()
        if prior == "DiracDelta(c=0)"
    ]
    assert fixed == ["sd(treat|site)", "nonzero(sd(treat|site))"]
