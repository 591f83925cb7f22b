"""The effect in another population, against closed forms and simulated truths."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesrct as rct
from bayesrct.design_based.transport.balancing import entropy_balance

OLDER = pd.DataFrame(
    {"age": stats.norm(0.6, 0.6).ppf(np.arange(0.5, 500) / 500), "region": "north"}
)


def trial(effect=lambda d: d.age, n=2000, noise=0.5):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.normal(size=n), "region": rng.choice(["north", "south"], n)})
    data["treat"] = np.arange(n) % 2
    data["y"] = data.age + data.treat * effect(data) + rng.normal(0, noise, n)
    return data


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ treat + age + region", trial(), seed=1)


def assert_near(draws, truth, most_sd):
    sd = draws.std(["chain", "draw"])
    assert (abs(draws.mean(["chain", "draw"]) - truth) < 3 * sd).all()
    assert (sd < most_sd).all()


def test_balancing_one_dummy_is_post_stratification():
    dummy = np.array([[0.0], [0], [0], [1]])
    weights, _ = entropy_balance(dummy, np.array([0.5]), np.ones(4))
    np.testing.assert_allclose(weights, [2 / 3, 2 / 3, 2 / 3, 2], rtol=1e-6)


def test_by_one_category_the_effect_is_its_groups_effects_in_the_targets_shares():
    data = trial(lambda d: 2.0 * (d.region == "north"))
    cells = data.groupby(["region", "treat"])["y"]
    shares = pd.Series({"north": 0.9, "south": 0.1})
    estimate = shares @ cells.mean().unstack().diff(axis=1)[1]
    se = np.sqrt(shares**2 @ (cells.var() / cells.size()).unstack().sum(axis=1))
    found = rct.fit("y ~ treat + region", data, seed=1).rct.transport({"region": dict(shares)})
    assert found.mean().item() == pytest.approx(estimate, abs=0.1 * se)
    assert found.std().item() == pytest.approx(se, rel=0.05)


def test_the_trials_own_people_get_the_fits_own_draws(fit):
    np.testing.assert_allclose(fit.rct.transport(trial()), fit.rct.effect(), atol=1e-6)


def test_a_curved_effect_reaches_a_target_whose_spread_the_weights_cannot_match():
    curved = rct.fit("y ~ treat + age", trial(lambda d: d.age**2), seed=1)
    truth = (OLDER.age**2).mean()
    assert_near(curved.rct.transport(OLDER), truth, 0.06)
    assert curved.rct.transport_summary(OLDER)["weights_alone"] > truth + 0.3


def test_the_weights_carry_a_product_that_the_regressions_lack():
    data = trial(lambda d: 2 * d.age * (d.region == "north"), n=6000)
    found = rct.fit("y ~ treat + age + region", data, seed=1).rct.transport(
        {"age": 0.7, "region": {"north": 0.9, "south": 0.1}}
    )
    assert_near(found, 2 * 0.7 * 0.9, 0.07)


def test_a_targets_weights_count_as_repeated_rows(fit):
    counts = np.arange(len(OLDER)) % 3
    repeated = fit.rct.transport(OLDER.loc[OLDER.index.repeat(counts)])
    weighted = fit.rct.transport(OLDER.assign(w=10 * counts), weights="w")
    np.testing.assert_allclose(weighted, repeated, atol=1e-6)


def test_published_means_are_matched_as_they_are_and_not_through_the_formulas_transform():
    data = trial(lambda d: np.exp(d.age / 2)).assign(income=lambda d: np.exp(d.age / 2))
    logged = rct.fit("y ~ treat + np.log(income)", data, seed=1)
    found = logged.rct.transport({"income": 1.4})
    assert_near(found, 1.4, 0.05)
    assert found.equals(logged.rct.transport(pd.DataFrame({"income": [1.4]})))


def test_each_arm_is_carried_under_its_strata_and_the_trials_own_weights():
    data = trial(n=3000)
    rng = np.random.default_rng(1)
    chances = np.where(data[["age"]] > 0, [0.2, 0.6, 0.2], [0.6, 0.2, 0.2]).cumsum(axis=1)
    data["treat"] = (rng.random((3000, 1)) > chances).sum(axis=1)
    data["stratum"] = data.age > 0
    data["w"] = np.exp(-data.age / 2)
    data["y"] = 5 * data.stratum + data.treat * data.age + rng.normal(0, 0.5, 3000)
    arms = rct.fit("y ~ treat + age", data, strata="stratum", weights="w", control=0, seed=1)
    assert_near(arms.rct.transport(OLDER), np.array([0.6, 1.2]), 0.06)


def test_copies_of_a_person_in_one_cluster_add_no_precision():
    data = trial(n=400).assign(person=np.arange(400))
    once = rct.fit("y ~ treat + age", data, seed=1).rct.transport(OLDER)
    copies = rct.fit("y ~ treat + age", pd.concat([data] * 4), cluster="person", seed=1)
    assert copies.rct.transport(OLDER).std().item() == pytest.approx(once.std().item(), rel=0.06)


def test_priors_on_the_effect_and_on_a_moderator_reach_the_target():
    data = trial()
    tight = {"treat": rct.Prior("Normal", mu=0.1, sigma=1e-3)}
    plain = rct.fit("y ~ treat * age", data, seed=1)
    moved = rct.fit("y ~ treat * age", data, priors=tight, seed=1)
    target = {"age": 0.5}
    change = moved.rct.transport(target).mean() - plain.rct.transport(target).mean()
    assert change.item() == pytest.approx(0.1 - plain.rct.effect().mean().item(), rel=0.15)
    priors = {"treat:age": rct.Prior("Normal", mu=0.9, sigma=1e-3)}
    flatter = rct.fit("y ~ treat * age", data, priors=priors, seed=1)
    gap = flatter.rct.transport(target).mean() - flatter.rct.effect().mean()
    assert gap.item() == pytest.approx(0.9 * (0.5 - data.age.mean()), abs=0.015)


@pytest.mark.parametrize("site_sd", [0.0, 0.5])
def test_a_new_site_varies_only_by_what_covariates_do_not_explain(site_sd):
    data = trial(n=4000).assign(site=np.arange(4000) // 400)
    data["age"] += np.linspace(-1.5, 1.5, 10)[data.site]
    departure = site_sd * np.array([1, -1, -1, 1, 0, 0, 1, -1, -1, 1])[data.site]
    data["y"] = data.treat * (data.age + departure) + np.random.default_rng(1).normal(0, 0.5, 4000)
    sites = rct.fit("y ~ treat + age + (1 + treat | site)", data, seed=1)
    found = sites.rct.transport(OLDER)
    assert sites.rct.new_site().std() > 1
    assert_near(found, 0.6, 1.5 * site_sd + 0.1)
    assert found.std() > 0.9 * site_sd
    assert sites.rct.transport(OLDER, sites=np.inf).std() < 0.6 * found.std()


def test_a_moderator_of_whole_sites_is_read_from_the_target():
    data = trial(n=2000).assign(site=np.arange(2000) // 200, rain=lambda d: d.site / 10)
    data["y"] += data.treat * 3 * data.rain
    sites = rct.fit("y ~ treat * rain + age + (1 + treat | site)", data, seed=1)
    assert_near(sites.rct.transport(OLDER.assign(rain=0.8)), 0.6 + 2.4, 0.3)
    with pytest.raises(rct.InputError, match=r"'rain' runs from 0 to 0.9"):
        sites.rct.transport(OLDER.assign(rain=2))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (OLDER.assign(age=OLDER.age + 30), "'age' runs from"),
        (OLDER.assign(age=np.resize([0, 0, 0, -9, 9], 500)), "40% of the target lies outside"),
        (OLDER.assign(region="east"), "'region'.*never saw"),
        (OLDER.drop(columns="region"), "'region'.*by="),
        (OLDER.assign(age=OLDER.age.mask(OLDER.index == 3)), "In the target: 'age' is missing"),
        ({"age": 2.9, "region": "north"}, "'age'"),
        ({"age": 0.0}, "no mean of 'region'"),
        ({"age": 0.0, "region": {"north": 30, "south": 70}}, "add up to 1"),
        ({"age": None, "region": "north"}, "must be a number"),
    ],
)
def test_a_target_that_the_trial_cannot_speak_of_is_refused_by_name(fit, target, message):
    with pytest.raises(rct.InputError, match=message):
        fit.rct.transport(target)


def test_means_that_are_possible_alone_but_not_together_are_refused():
    data = trial().assign(old=lambda d: (d.age > 0) * 1)
    with pytest.raises(rct.InputError, match=r"together.*'old'"):
        rct.fit("y ~ treat + age + old", data, seed=1).rct.transport({"age": 1, "old": 0.05})


def test_a_trial_of_women_says_nothing_of_men():
    women = rct.fit("y ~ treat + age + female", trial().assign(female=1), seed=1)
    with pytest.raises(rct.InputError, match=r"'female' is 1 for everyone.*50%"):
        women.rct.transport(OLDER.assign(female=np.arange(500) % 2))


def test_an_unseen_moderator_of_the_stated_strength_moves_the_effect_to_the_threshold(fit):
    # Matched by region alone, age is the unseen moderator.
    seen = fit.rct.transport_summary(OLDER)
    unseen = fit.rct.transport_summary(OLDER, seen["mean"].item(), by="region")
    moves = seen["moves"].sel(covariate="age").item()
    assert unseen["bias_to_reverse"].item() == pytest.approx(moves, abs=0.04)
    np.testing.assert_allclose(seen["weighted"], seen["target"], atol=1e-6)
    assert unseen["effective_size"].item() == pytest.approx((trial().region == "north").sum())


def test_decisions_and_the_next_trials_prior_take_the_draws_also_once_saved(fit, tmp_path):
    rct.save(fit, tmp_path / "fit.nc")
    rct.save(fit.rct.transport(OLDER), tmp_path / "older.nc")
    loaded, older = rct.load(tmp_path / "fit.nc"), rct.load(tmp_path / "older.nc")
    assert loaded.rct.transport(OLDER).equals(older)
    assert loaded.rct.prob_exceeds(0.6, older) == (older > 0.6).mean()
    decision = loaded.rct.cost_benefit(cost=3, value=10, of=older)
    assert decision["expected_net_benefit"].item() == pytest.approx(10 * older.mean().item() - 3)
    assert float(rct.ElicitedPrior.from_draws(older).mean()) == pytest.approx(0.6, abs=0.1)
    with pytest.raises(rct.InputError, match="whole"):
        fit.rct.prob_exceeds(0, of=older.isel(chain=0))


def test_a_report_carries_the_effect_to_the_target_under_each_prior(fit, tmp_path):
    rct.save(fit.rct.transport(OLDER), tmp_path / "older.nc")
    older = rct.load(tmp_path / "older.nc")
    hopeful = rct.Prior("Normal", mu=0.05, sigma=0.02)
    money = {"cost": 0.6, "value": 1}
    page = fit.rct.report(tmp_path / "page.html", **money, of=older, priors={"hope": hopeful})
    text = page.read_text()
    assert "exceeds its cost in the new population" in text
    for view, one in enumerate([fit, fit.rct.with_prior(hopeful)]):
        chance = one.rct.cost_benefit(**money, of=one.rct.transport(OLDER))["prob_pass"].item()
        assert f'"under-{view}-0">{chance:.0%}<' in text
    with pytest.raises(rct.InputError, match="unchanged"):
        fit.rct.report(tmp_path / "page.html", **money, of=older.copy(data=2 * older.values))


def test_the_weights_alone_reproduce_senseweights_figure_for_one_jtpa_site(shared_csv):
    women = shared_csv("jtpa_women")
    names = women.columns.drop(["site", "earnings", "treat"])
    covariates = " + ".join(names)
    one_site = rct.fit(f"earnings ~ treat + {covariates}", women[women.site == "NE"], seed=1)
    table = one_site.rct.transport_summary(women[women.site != "NE"])
    assert round(table["weights_alone"].item()) == 1357
    assert table["weights_alone_se"].item() == pytest.approx(1417.3, rel=0.005)

    # The article prints 1,356.66. Solving the balance equations to the last digit gives 1,356.68.
    own, others = women[women.site == "NE"], women[women.site != "NE"]
    gaps = ((own[names] - others[names].mean()) / own[names].std()).to_numpy()
    tilt = optimize.root(lambda tilt: special.softmax(gaps @ tilt) @ gaps, np.zeros(len(names))).x
    exact = np.polyfit(own.treat, own.earnings, 1, w=np.exp(gaps @ tilt / 2))[0]
    assert table["weights_alone"].item() == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize(
    ("column", "target", "truth"),
    [("age", 0.6, 0.6 + 1), ("region", {"north": 0.9, "south": 0.1}, 1.8)],
)
def test_people_who_lack_a_covariate_do_not_pass_for_the_target_s(column, target, truth):
    data = trial(lambda d: d.age + 2.0 * (d.region == "north"), n=8000)
    data[column] = data[column].mask(data.index % 10 < 3)
    found = rct.fit(f"y ~ treat + {column}", data, seed=1).rct.transport({column: target})
    assert_near(found, truth, most_sd=0.08)


def test_a_column_that_the_model_has_no_term_for_is_not_passed_over():
    data = trial().assign(other=np.random.default_rng(1).normal(size=2000))
    by_lasso = rct.fit("y ~ treat + lasso(age, other)", data, strata="region", seed=1).rct
    with pytest.raises(rct.InputError, match="left out 'other'"):
        by_lasso.transport({"age": 0.5, "other": 0.5})
    with pytest.raises(rct.InputError, match="The strata 'region'"):
        by_lasso.transport({"age": 0.5, "region": "north"})
    assert_near(by_lasso.transport({"age": 0.5, "other": 0.5}, by="age"), 0.5, most_sd=0.05)


def test_whole_sites_that_lack_a_covariate_do_not_pass_for_the_target():
    data = trial(n=8000).assign(site=np.arange(8000) // 400)
    data["age"] = data.age.mask(data.site < 8)
    fit = rct.fit("y ~ treat + age + (1 + treat | site)", data, seed=1)
    assert_near(fit.rct.transport({"age": 0.6}, sites=np.inf), 0.6, most_sd=0.07)


def test_rows_spread_otherwise_over_strata_that_are_no_covariate_are_refused():
    data = trial()
    data.loc[:99, "y"] = np.nan
    found = rct.fit("y ~ treat + age", data, strata="region", seed=1).rct
    target = data[["age", "region"]].assign(w=1.0 * (data.region == "north"))
    for other in ({"target": target[target.w > 0]}, {"target": target, "weights": "w"}):
        with pytest.raises(rct.InputError, match="The strata 'region'"):
            found.transport(**other)
    np.testing.assert_array_equal(found.transport(target), found.transport(target[["age"]]))


def test_a_random_part_of_the_trial_is_not_refused_for_its_strata():
    data = trial().assign(district=np.arange(2000) // 125)
    found = rct.fit("y ~ treat + age", data, strata="district", seed=1).rct
    for seed in range(5):
        target = data[["age", "district"]].sample(100, random_state=seed)
        np.testing.assert_array_equal(found.transport(target), found.transport(target, by="age"))
