import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from tests.trials import assert_mean, households

SCHOOLS = rct.datasets.eight_schools()
SITES = rct.datasets.microcredit_sites().assign(
    region=["America", "Asia", "Europe", "Asia", "Africa", "Asia", "Africa"]
)
SAMPLE = ["chain", "draw"]


@pytest.fixture(scope="module")
def schools():
    return rct.meta(
        "estimate ~ (1|school)",
        SCHOOLS,
        priors={"sd(effect)": 8, "effect": rct.Prior("Flat")},
        seed=1,
    )


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    """A saved and loaded fit, in which the covariates explain all that differs between
    the sites.
    """
    formula = (
        "estimate ~ np.log(loan_size) + apr:women + ridge(apr, region, I(saturation**2)) + (1|site)"
    )
    table = rct.datasets.microcredit_estimates("profit")
    fit = rct.meta(formula, table, site_data=SITES, priors={"sd(effect)": 0}, seed=1)
    rct.save(fit, path := tmp_path_factory.mktemp("fits") / "fit.nc")
    return rct.load(path)


def test_two_new_sites_are_independent_draws_from_the_population(schools):
    departures = (schools.rct.new_sites(2) - schools.rct.effect()) / 8
    assert stats.kstest(departures.values.ravel(), "norm").pvalue > 0.001
    assert_mean(departures.prod("site"), 0)
    for old in (schools.rct.site_effects().sel(site="A"), schools.rct.new_site()):
        assert_mean(departures.sel(site=0) * (old - schools.rct.effect()), 0)
    assert schools.rct.new_sites(2).equals(schools.rct.new_sites(2))
    assert not schools.rct.new_sites(2).equals(schools.rct.new_sites(2, seed=5))


def test_a_new_site_is_encoded_as_the_old_ones_were(explained):
    new = SITES.iloc[[4, 0], ::-1].assign(extra="ignored")
    found = explained.rct.new_sites(new)
    assert found["site"].values.tolist() == ["Morocco", "Mexico"]
    assert np.allclose(found, explained.rct.site_effects().sel(site=found["site"]))
    assert np.allclose(explained.rct.new_sites(dict(SITES.iloc[4])), found[..., :1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda new: new.drop(columns="loan_size"),
            r"need the site covariate 'np.log\(loan_size\)'",
        ),
        (
            lambda new: new.assign(apr=np.nan),
            "'apr' is missing or undefined for the new site 'Mexico'",
        ),
        (lambda new: new.assign(loan_size=0), "undefined for the new site 'Mexico'"),
        (lambda new: new.assign(region="Oceania"), "'region' must be one of 'Africa'"),
        (lambda new: {"apr": [20, None]}, "Every covariate is missing for the new site 1"),
        (lambda new: 0, "one new site or more"),
    ],
)
def test_a_new_site_that_cannot_be_encoded_is_refused(explained, change, message):
    with pytest.raises(rct.InputError, match=message):
        explained.rct.new_sites(change(SITES[:1]))


def test_covariates_that_the_model_lacks_are_not_silently_ignored(schools):
    with pytest.raises(rct.InputError, match="depends on none of 'apr'"):
        schools.rct.new_sites({"apr": 20})


def test_a_covariate_of_units_is_the_new_sites_mean_or_else_the_trials():
    data = households()
    fit = rct.fit(
        "y ~ treat * (x + price) + (1 + treat | site)", data, priors={"sd(treat|site)": 0}, seed=1
    )
    means = data.groupby("site")[["x", "price"]].mean()
    assert np.allclose(fit.rct.new_sites(means), fit.rct.site_effects())
    assert np.allclose(fit.rct.new_sites({"price": means.price.mean()}).squeeze(), fit.rct.effect())
    with pytest.raises(rct.InputError, match="a column 'X', but the fit calls it 'x'"):
        fit.rct.new_sites(means.rename(columns={"x": "X"}))
    control = fit.rct.new_sites(means, "control_mean").mean(SAMPLE)
    assert np.abs(control - fit.rct.site_effects("control_mean").mean(SAMPLE)).max() > 0.5


def test_the_new_site_prior_gives_the_next_trial_its_posterior_in_the_pooled_analysis():
    priors = {
        "effect": rct.Prior("Normal", mu=0, sigma=50),
        "sd(effect)": rct.Prior("HalfNormal", sigma=10),
    }
    earlier, together = (
        rct.meta("estimate ~ (1|school)", rows, priors=priors, seed=1)
        for rows in (SCHOOLS[1:], SCHOOLS)
    )
    alone = rct.meta(
        "estimate ~ 1", SCHOOLS[:1], priors={"effect": earlier.rct.new_site_prior()}, seed=2
    ).rct.effect()
    alone, expected = alone.to_numpy(), together.rct.site_effects().sel(site="A").to_numpy()
    assert [alone.mean(), alone.std()] == pytest.approx(
        [expected.mean(), expected.std()], abs=0.08 * expected.std()
    )


def test_the_new_site_serves_planning_and_cost_benefit(schools):
    w = 1 / (SCHOOLS.se**2 + 64)
    law = stats.norm(np.average(SCHOOLS.estimate, weights=w), np.sqrt(64 + 1 / w.sum()))
    prior = schools.rct.new_site_prior()
    assert prior.cdf(law.ppf([0.025, 0.5, 0.9])) == pytest.approx([0.025, 0.5, 0.9], abs=0.015)
    assert schools.rct.cost_benefit(cost=10, value=2, of="new_site")["prob_pass"] == pytest.approx(
        law.sf(5), abs=0.03
    )
    exact = rct.Prior("Normal", mu=law.mean(), sigma=law.std())
    plans = [
        rct.plan(each, 200, outcome_sd=50)["prob_conclusive"].item() for each in (prior, exact)
    ]
    assert plans[0] == pytest.approx(plans[1], abs=0.02)
    with pytest.raises(rct.InputError, match="one site"):
        schools.rct.new_site_prior(pd.DataFrame({"school": ["X", "Y"]}))
