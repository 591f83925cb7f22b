"""Take-up and the compliers' effect. Trials are simulated unless they are read from ../shared."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.models.takeup.likelihood import TakeupLikelihood
from tests.trials import assert_mean, assert_moments, households


def encouraged(n=600, compliers=0.5, always=0.1, seed=0):
    """Those who would do well anyway are the keenest. The treatment adds 1."""
    rng = np.random.default_rng(seed)
    treat = np.arange(n) % 2
    ability = rng.normal(size=n)
    took = stats.norm.sf(ability) < always + compliers * treat
    return pd.DataFrame(
        {"treat": treat, "took": took * 1, "y": took + ability + 0.3 * rng.normal(size=n)}
    )


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ treat", encouraged(), takeup="took", seed=1)


def test_declaring_takeup_leaves_the_effect_of_assignment_as_it_was(fit):
    np.testing.assert_array_equal(
        fit.rct.effect(), rct.fit("y ~ treat", encouraged(), seed=1).rct.effect()
    )
    np.testing.assert_allclose(fit.rct.takeup() * fit.rct.complier_effect(), fit.rct.effect())


def test_vitamin_a_saves_three_in_a_thousand_of_the_children_who_take_it(shared_csv):
    counts = shared_csv("vitamin_a")
    children = counts.loc[counts.index.repeat(counts["n"])]
    design = {"treatment": "assigned", "takeup": "received", "seed": 1}
    fit = rct.fit("survived ~ assigned", children, **design)
    row = 1000 * fit.rct.summary().loc["complier effect"]
    assert (row["ols"], row["ols_se"]) == pytest.approx((3.228, 1.159), abs=0.001)
    # The reference is Imbens and Rubin's model of the counts, whose uniform priors pull its mean
    # down by 0.1.
    assert (row["mean"], row["sd"]) == pytest.approx((3.13, 1.17), abs=0.2)
    assert 1000 * fit.rct.complier_effect().quantile([0.05, 0.95]).values == pytest.approx(
        [1.22, 5.07], abs=0.25
    )

    cells = (
        children.groupby(["assigned", "received"])
        .survived.agg(["mean", "std", "size"])
        .reset_index()
    )
    from_cells = (
        rct.fit("mean ~ assigned", cells, n="size", sd="std", **design)
        .rct.summary()
        .loc["complier effect"]
    )
    assert 1000 * from_cells["ols_se"] == pytest.approx(row["ols_se"])


@pytest.mark.parametrize(("sex", "estimate", "hc0"), [(1, 1825.5, 927.9), (0, 1941.8, 560.1)])
def test_jtpa_has_the_reference_two_stage_estimates(shared_csv, sex, estimate, hc0):
    adults = shared_csv("jtpa").query(f"sex == {sex}")
    fit = rct.fit("earnings ~ assignmt", adults, treatment="assignmt", takeup="training", seed=1)
    row = fit.rct.summary().loc["complier effect"]
    assert row["ols"] == pytest.approx(estimate, abs=0.05)
    # Ours is HC2.
    assert row["ols_se"] == pytest.approx(hc0, rel=0.001)
    assert_mean(fit.rct.complier_effect(), estimate)


@pytest.mark.parametrize(
    "priors",
    [
        {"compliers": rct.ElicitedPrior(1, 0, 0.4, 3)},
        {
            "compliers": rct.ElicitedPrior(1, -1, 0.15, 0),
            "takeup": rct.ElicitedPrior(1, 0.7, 0.04, 0),
        },
        {"compliers": rct.ElicitedPrior([0.5, 0.5], [0.2, 1.8], [0.1, 0.1], [0, 0])},
    ],
    ids=["skewed", "both far from the data", "two camps"],
)
def test_priors_on_compliers_and_takeup_give_the_posterior_of_plain_quadrature(priors):
    data = encouraged(200)
    fit = rct.fit("y ~ treat", data, takeup="took", priors=priors, seed=1)
    likelihood = TakeupLikelihood.of(rct.Model("y ~ treat", data, takeup="took")._model.spec, 1)
    share, effect = np.meshgrid(np.linspace(0.001, 1, 500), np.linspace(-3, 4, 700))
    errors = stats.multivariate_t(
        likelihood.value[:2], likelihood.covariance[:2, :2], likelihood.df
    )
    weights = errors.pdf(np.dstack([share * effect, share])) * priors["compliers"].pdf(effect)
    if "takeup" in priors:
        weights *= priors["takeup"].pdf(share)
    assert_moments(fit.rct.complier_effect(), effect, weights)
    assert_moments(fit.rct.takeup(), share, weights)
    assert_moments(fit.rct.effect(), share * effect, weights)


def test_the_joint_covariance_is_that_of_the_arms_own_rows():
    data = encouraged()
    likelihood = TakeupLikelihood.of(rct.Model("y ~ treat", data, takeup="took")._model.spec, 1)
    wanted = sum(arm[["y", "took"]].cov() / len(arm) for _, arm in data.groupby("treat"))
    np.testing.assert_allclose(likelihood.covariance[:2, :2], wanted, rtol=0.01)


def test_with_weak_takeup_the_interval_covers_where_a_ratio_of_draws_does_not():
    ours = []
    ratio = []
    for seed in range(60):
        data = encouraged(200, compliers=0.02, always=0.5, seed=seed)
        # The always-takers do far better anyway, which is the worst case for a ratio. The treatment
        # adds nothing.
        always_takes = encouraged(200, compliers=0, always=0.5, seed=seed)["took"]
        data["y"] = always_takes + np.random.default_rng(seed + 1).normal(0, 0.05, 200)
        fit = rct.fit("y ~ treat", data, takeup="took", seed=seed, chains=2, draws=500)
        ours.append(0.025 < fit.rct.prob_below(0, of="compliers") < 0.975)
        likelihood = TakeupLikelihood.of(rct.Model("y ~ treat", data, takeup="took")._model.spec, 1)
        effect, share = (
            np.random.default_rng(0)
            .multivariate_normal(likelihood.value, likelihood.covariance, 1000)
            .T[:2]
        )
        ratio.append(0.025 < np.mean(effect / share < 0) < 0.975)
    assert np.mean(ours) >= 0.93
    assert np.mean(ours) > np.mean(ratio)
    assert "TAKE-UP IS WEAK" in " ".join(fit.rct.summary().attrs["notes"])


def test_where_everyone_complies_the_compliers_effect_is_the_effect():
    fit = rct.fit(
        "y ~ treat", encouraged().assign(took=lambda data: data.treat), takeup="took", seed=1
    )
    np.testing.assert_allclose(fit.rct.complier_effect(), fit.rct.effect(), rtol=1e-6)


def test_rows_of_unknown_takeup_stay_in_the_effect_of_assignment(fit):
    data = encouraged()
    data["took"] = data["took"].mask(data.index % 5 == 0)
    partial = rct.fit("y ~ treat", data, takeup="took", seed=1)
    np.testing.assert_array_equal(partial.rct.effect(), fit.rct.effect())
    means = data.groupby("treat").took.agg(["mean", "sem"])
    row = partial.rct.summary().loc["take-up"]
    assert row["ols"] == pytest.approx(means["mean"].diff()[1])
    assert row["ols_se"] == pytest.approx(np.hypot(*means["sem"]), rel=0.001)


@pytest.mark.parametrize("coding", [{0: "No", 1: " yes"}, {0: False, 1: True}, {0: "0", 1: "1.0"}])
def test_takeup_may_be_words_booleans_or_text(fit, coding):
    data = encouraged().assign(took=lambda data: data.took.map(coding))
    again = rct.fit("y ~ treat", data, takeup="took", seed=1)
    np.testing.assert_array_equal(again.rct.complier_effect(), fit.rct.complier_effect())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda data: 0, {}, r"is constant: 0 in all 600 rows analysed \(0, 1"),
        (lambda data: data.took.mask(data.index == 7, 2), {}, "has 2.0 in the rows 7"),
        (lambda data: data.took.where(data.treat == 1), {}, "missing in all of the arm 0.*fillna"),
        (lambda data: 1 - data.took, {}, "reverse its coding"),
        (lambda data: data.took, {"likelihood": "model"}, "can't be combined"),
        (
            lambda data: data.took,
            {"priors": {"takeup": rct.ElicitedPrior(1, 60, 5, 0)}},
            "in percent",
        ),
        (
            lambda data: data.took,
            {"priors": dict.fromkeys(["treat", "compliers"], rct.ElicitedPrior(1, 0, 1, 0))},
            "both",
        ),
    ],
)
def test_takeup_that_can_t_be_used_is_refused_with_its_cause(change, options, message):
    with pytest.raises(rct.InputError, match=message):
        rct.Model("y ~ treat", encouraged().assign(took=change), takeup="took", **options)


def test_the_cost_of_offers_and_of_service_come_to_the_programme_s_whole_cost(fit):
    found = fit.rct.cost_benefit(cost=40, value=100, of="compliers", cost_offered=20)
    takeup = fit.rct.takeup()
    net = 100 * fit.rct.effect() - 40 * takeup - 20
    assert found["prob_pass"].item() == pytest.approx((net > 0).mean().item())
    assert found["expected_net_benefit"].item() == pytest.approx(
        (net.mean() / takeup.mean()).item()
    )
    assert found["loss_if_adopted"].item() == pytest.approx(
        (np.maximum(-net, 0).mean() / takeup.mean()).item()
    )
    assert found["break_even"].item() == pytest.approx(((40 + 20 / takeup.mean()) / 100).item())


def test_changing_the_prior_on_compliers_is_fitting_with_it(fit):
    priors = {
        "default": None,
        "sceptic": rct.ElicitedPrior(1, 0, 0.2, 0),
        "right": rct.ElicitedPrior(1, 1, 0.2, 0),
    }
    direct = rct.fit(
        "y ~ treat", encouraged(), takeup="took", priors={"compliers": priors["sceptic"]}, seed=1
    )
    changed = fit.rct.with_prior(priors["sceptic"], of="compliers")
    np.testing.assert_allclose(changed.rct.complier_effect(), direct.rct.complier_effect())
    np.testing.assert_allclose(direct.rct.with_prior(None).rct.effect(), fit.rct.effect())

    found = direct.rct.compare_priors(priors, threshold=0.5, of="compliers")
    assert_mean(direct.rct.complier_effect(), found["mean"].sel(prior="sceptic").item())
    # With strong take-up the estimate is all but normal, and the evidence has a closed form.
    estimate, se = fit.rct.summary().loc["complier effect", ["ols", "ols_se"]]
    evidence = stats.norm.logpdf(estimate, [0, 1], np.hypot(se, 0.2))
    factor = found["bayes_factor"].sel(prior="sceptic") / found["bayes_factor"].sel(prior="right")
    assert np.log(factor.item()) == pytest.approx(evidence[0] - evidence[1], rel=0.35)
    assert_mean(fit.rct.effect(), direct.rct.compare_priors({"default": None})["mean"].item())


def test_sites_of_very_different_takeup_share_one_compliers_effect():
    rng = np.random.default_rng(0)
    data = households(6, 2000).assign(treat=lambda data: data.index % 2)
    data["took"] = data.treat * (rng.random(len(data)) < (1 + data.site) / 7)
    data["y"] = data.site + 2 * data.took + rng.normal(size=len(data))
    fit = rct.fit("y ~ treat + (1 + treat | site)", data, takeup="took", seed=1)
    effect = fit.rct.complier_effect()
    assert abs(effect.mean() - 2) < 3 * effect.std() < 0.3
    assert fit.rct.effect().std() > 3 * effect.std()
    assert fit.rct.complier_effect(of="sites").mean(["chain", "draw"]).values == pytest.approx(
        2, abs=0.25
    )
    assert fit.rct.takeup(of="sites").mean(["chain", "draw"]).values == pytest.approx(
        np.arange(1, 7) / 7, abs=0.05
    )
    assert fit.rct.leave_one_site_out()["elpd"].notnull().all()


def test_the_compliers_risk_ratio_is_that_of_their_own_two_risks():
    rng = np.random.default_rng(0)
    treat = np.arange(20_000) % 2
    complier = rng.random(len(treat)) < 0.5
    risk = np.where(complier, np.where(treat, 0.1, 0.2), 0.6)
    data = pd.DataFrame(
        {"treat": treat, "took": treat * complier, "y": rng.random(len(treat)) < risk}
    )
    ratio = rct.fit("y ~ treat", data, takeup="took", family="bernoulli", seed=1).rct.risk_ratio(
        of="compliers"
    )
    assert abs(ratio.mean() - 0.5) < 3 * ratio.std() < 0.15


def test_unknown_takeup_is_like_that_of_its_own_stratum():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"treat": np.arange(4000) % 2, "town": np.arange(4000) // 2000, "y": rng.normal(size=4000)}
    )
    data["took"] = data.treat * (rng.random(4000) < np.where(data.town, 0.9, 0.2))
    data["took"] = data["took"].mask((data.town == 1) & (rng.random(4000) < 0.8))
    takeup = rct.fit("y ~ treat", data, takeup="took", strata="town", seed=1).rct.takeup()
    assert abs(takeup.mean() - 0.55) < 3 * takeup.std() < 0.06


def test_with_sites_a_prior_in_conflict_leaves_their_takeup_as_it_was_seen():
    data = encouraged(5000).assign(site=np.arange(5000) // 1000)
    fit = rct.fit("y ~ treat + (1 + treat | site)", data, takeup="took", seed=1)
    for of in ("effect", "compliers"):
        takeup = fit.rct.with_prior(rct.ElicitedPrior(1, -1, 0.05, 0), of=of).rct.takeup()
        assert abs(takeup.mean() - fit.rct.takeup().mean()) < fit.rct.takeup().std()


def test_an_arm_without_compliers_is_refused():
    data = encouraged(always=0).assign(treat=lambda data: data.treat.mask(data.index % 4 == 0, 2))
    with pytest.raises(rct.InputError, match="the arm 2, so that arm has no compliers"):
        rct.Model("y ~ treat", data, takeup="took", control=0)


def offered_with_cash(always=0.0, n=1600):
    """Training adds 1 for those who attend, and 2 if they also have cash, which draws
    more of them to it.
    """
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"training": np.arange(n) % 2, "cash": np.arange(n) // 2 % 2, "site": np.arange(n) // 200}
    )
    ability = rng.normal(size=n)
    data["took"] = stats.norm.sf(ability) < always + data.training * (0.4 + 0.3 * data.cash)
    return data.assign(
        y=data.took * (1 + data.cash) + 3 * data.cash + ability + 0.3 * rng.normal(size=n)
    )


@pytest.mark.parametrize(("always", "takeup"), [(0, "took"), (0.1, {"training": "took"})])
def test_a_factor_s_compliers_are_those_of_each_pair_of_arms_that_differ_in_it(
    always, takeup, tmp_path
):
    data = offered_with_cash(always)
    factorial = rct.fit(
        "y ~ cash * training", data, treatment=["cash", "training"], takeup=takeup, seed=1
    )
    rct.save(factorial, tmp_path / "fit.nc")
    loaded = rct.load(tmp_path / "fit.nc")
    summary = loaded.rct.summary()
    for cash, comparison in enumerate(["training - control", "cash+training - cash"]):
        rows = data[data.cash == cash]
        differences = rows.groupby("training")[["y", "took"]].mean().diff().loc[1]
        pair = rct.fit(
            "y ~ training", rows, treatment="training", takeup="took", seed=2
        ).rct.summary()
        found = summary.loc[f"complier effect[{comparison}]"]
        assert found["ols"] == pytest.approx(differences.y / differences.took)
        assert found["ols_se"] == pytest.approx(pair.loc["complier effect", "ols_se"])
        assert found["sd"] == pytest.approx(pair.loc["complier effect", "sd"], rel=0.1)
        assert abs(found["mean"] - (1 + cash)) < 3 * found["sd"]
    product = (loaded.rct.complier_effect() * loaded.rct.takeup()).sel(
        comparison="cash+training - cash"
    )
    np.testing.assert_allclose(product, loaded.rct.contrast("cash+training", "cash"))
    with pytest.raises(rct.NotApplicableError, match="fit the rows of one pair"):
        loaded.rct.prob_best(of="compliers")


def test_a_factor_s_compliers_are_found_in_sites():
    design = {"treatment": ["cash", "training"], "takeup": "took", "seed": 1}
    fit = rct.fit(
        "y ~ cash * training + (1 + cash * training || site)", offered_with_cash(), **design
    )
    effect = fit.rct.complier_effect()
    assert (abs(effect.mean(["chain", "draw"]) - [1, 2]) < 3 * effect.std(["chain", "draw"])).all()
    assert fit.rct.complier_effect(of="sites").shape[2:] == (8, 2)


@pytest.mark.parametrize("arm", [None, 1])
def test_the_compliers_bayes_factor_allows_for_the_control_that_arms_share(arm):
    rng = np.random.default_rng(0)
    treat = np.arange(3000) % 3
    took = (treat > 0) * (rng.random(3000) < 0.9)
    frame = pd.DataFrame({"treat": treat, "took": took, "y": rng.normal(0.2 * took)})
    fit = rct.fit("y ~ treat", frame, control=0, takeup="took", seed=1)
    means = {"hopeful": 0.2, "sceptic": 0.0}
    priors = {name: rct.Prior("Normal", mu=mu, sigma=0.05) for name, mu in means.items()}
    found = fit.rct.compare_priors(priors, of="compliers", arm=arm)["bayes_factor"]

    # Take-up is all but known, so the estimates are jointly normal under each prior.
    arms = frame.groupby("treat")
    mean, variance, share = arms.y.mean(), arms.y.var() / 1000, arms.took.mean()[1:]
    covariance = variance[0] + np.diag(variance[1:] + (0.05 * share) ** 2)
    hopeful, sceptic = (
        stats.multivariate_normal(mu * share, covariance).pdf(mean[1:] - mean[0])
        for mu in means.values()
    )
    assert found.sel(prior="sceptic").item() == pytest.approx(sceptic / hopeful, rel=0.1)


def test_with_full_compliance_a_prior_on_the_control_mean_acts_on_both_bayes_factors_alike():
    treat = np.arange(3000) % 2
    y = np.random.default_rng(0).normal(0.15 * treat)
    frame = pd.DataFrame({"treat": treat, "took": treat, "y": y})
    pinned = {"Intercept": rct.Prior("Normal", mu=0, sigma=0.01)}
    fit = rct.fit("y ~ treat", frame, takeup="took", priors=pinned, seed=1)
    priors = {mu: rct.Prior("Normal", mu=mu, sigma=0.02) for mu in (0.2, 0.0)}
    ours, expected = (
        fit.rct.compare_priors(priors, of=of)["bayes_factor"] for of in ("compliers", "effect")
    )
    np.testing.assert_allclose(ours, expected, rtol=0.2)
