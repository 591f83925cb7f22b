"""One decision over several outcomes, against normal closed forms and fits of the sum."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from tests.posterior.test_outcomes import people, sites


@pytest.fixture(scope="module")
def trial():
    frame = people()
    return frame.assign(a=frame["a"] - frame["a_lag"], b=frame["b"] - frame["b_lag"])


@pytest.fixture(scope="module")
def fit(trial):
    return rct.fit("c(a, b) ~ treat", trial, seed=1, draws=5000)


@pytest.fixture(scope="module")
def normal(trial):
    """The differences in means, and Neyman's covariance."""
    control, treated = (arm for _, arm in trial[["a", "b"]].groupby(trial["treat"]))
    covariance = control.cov() / len(control) + treated.cov() / len(treated)
    return (treated.mean() - control.mean()).to_numpy(), covariance.to_numpy()


def expected_loss(mean, sd):
    """That of the better choice, for a normal net benefit."""
    z = np.abs(mean) / sd
    return sd * (stats.norm.pdf(z) - z * stats.norm.sf(z))


def test_the_combined_benefit_has_the_normal_closed_form(fit, normal):
    mean, covariance = normal
    values = np.array([3.0, -2.0])
    sd = np.sqrt(values @ covariance @ values)
    cost = values @ mean - sd
    found = fit.rct.cost_benefit(cost, {"b": -2, "a": 3})
    assert found["prob_pass"].item() == pytest.approx(stats.norm.cdf(1), abs=0.015)
    assert found["value_of_information"].item() == pytest.approx(expected_loss(sd, sd), rel=0.1)
    np.testing.assert_allclose(found["benefit"].sel(outcome=["a", "b"]), values * mean, atol=0.01)
    just_pays = 3 * found["break_even"].sel(outcome="a") + found["benefit"].sel(outcome="b")
    assert just_pays.item() == pytest.approx(cost)


def test_a_value_on_one_outcome_gives_that_outcomes_own_decision(fit):
    own = fit.rct.outcome("b").rct.cost_benefit(0.1, 2)
    found = fit.rct.cost_benefit(0.1, {"a": 0, "b": 2}).sel(outcome="b")
    for name in own:
        assert found[name].item() == pytest.approx(own[name].item())


def test_the_probability_of_all_thresholds_is_a_normal_orthant(fit, normal):
    mean, covariance = normal
    thresholds = {"b": mean[1], "a": mean[0]}
    correlation = covariance[0, 1] / np.sqrt(np.diag(covariance).prod())
    expected = 0.25 + np.arcsin(correlation) / (2 * np.pi)
    assert fit.rct.prob_exceeds(thresholds).item() == pytest.approx(expected, abs=0.015)
    assert fit.rct.prob_below(thresholds).item() == pytest.approx(expected, abs=0.015)


def test_the_acceptability_curve_and_the_value_of_information_have_their_closed_forms(fit, normal):
    mean, covariance = normal
    prices = np.array([0, 0.5, 1, 3])
    weights = np.column_stack([-np.ones(4), prices])
    net, sd = weights @ mean - 0.02, np.sqrt(np.vecdot(weights @ covariance, weights))
    found = fit.rct.cost_effectiveness("a", "b", prices, extra_cost=0.02)
    np.testing.assert_allclose(found["prob_cost_effective"], stats.norm.cdf(net / sd), atol=0.015)
    np.testing.assert_allclose(found["value_of_information"], expected_loss(net, sd), atol=0.002)
    np.testing.assert_allclose(found["net_benefit_upper"], net + 1.96 * sd, atol=0.015)
    averted = fit.rct.cost_effectiveness("a", "b", prices, lower_is_better=True)
    assert averted["incremental_effect"] == -found["incremental_effect"]


def test_the_frontier_of_several_arms_leaves_out_those_that_are_dominated():
    # As (cost, effect). A mix of its neighbours beats "extended".
    arms = {"none": (0, 0), "low": (10, 2), "extended": (40, 3), "high": (50, 4), "worse": (60, 1)}
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"treat": np.resize(list(arms), 500)})
    frame[["c", "e"]] = np.array(frame["treat"].map(arms).tolist()) + rng.normal(0, 0.05, (500, 2))
    fit = rct.fit("c(c, e) ~ treat", frame, control="none", seed=1)
    found = fit.rct.cost_effectiveness("c", "e", [2, 10, 40]).sel(arm=list(arms)[1:])
    np.testing.assert_allclose(found["best_from"], [5, np.nan, 20, np.nan], rtol=0.02)
    assert found["adopt"].to_numpy().tolist() == [[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0]]
    np.testing.assert_allclose(found["prob_best"], found["adopt"])
    assert len(rct.plots.plot_acceptability(found).lines) == 6
    assert fit.rct.prob_best().sel(outcome="e").idxmax() == "high"
    gap = fit.sel(arm=list(arms)[:0:-1]).rct.contrast("high", "low").mean(["chain", "draw"])
    np.testing.assert_allclose(gap, [40, 2], rtol=0.02)


def test_benefits_over_waves_add_up_as_the_outcomes_do(trial):
    rows = trial.index
    frame = trial.assign(person=rows // 3, wave=rows % 3, treat=rows // 3 % 2)
    frame["a"] += 0.2 * frame["treat"] * frame["wave"]
    frame["total"] = frame["a"] + 2 * frame["b"]
    design = {"unit": "person", "time": "wave", "seed": 1}
    own = rct.fit("total ~ treat", frame, **design).rct.cost_benefit(0.5, 1, discount=0.2)
    joint = rct.fit("c(a, b) ~ treat", frame, **design)
    found = joint.rct.cost_benefit(0.5, {"a": 1, "b": 2}, discount=0.2)
    for name in ("prob_pass", "expected_net_benefit"):
        assert found[name].item() == pytest.approx(own[name].item(), abs=0.03)


def test_a_site_that_lacks_an_outcome_has_no_answer_that_needs_it():
    frame = sites(5, 0.5).assign(b=lambda d: d["b"].mask(d["site"] == 2))
    fit = rct.fit("c(a, b) ~ treat + (1 + treat | site)", frame, seed=1, draws=200)
    both = {"a": 1, "b": 1}
    for found in (
        fit.rct.prob_exceeds(both, "sites"),
        fit.rct.cost_benefit(0, both, "sites")["prob_pass"],
        fit.rct.cost_effectiveness("a", "b", 1, of="sites")["prob_cost_effective"].squeeze(),
    ):
        assert found.isnull().to_numpy().tolist() == [False, False, True, False, False]


def test_with_prior_gives_the_fit_under_priors_by_outcome(trial):
    priors = {"a": rct.Prior("Normal", mu=0, sigma=0.05)}
    plain, wanted = (rct.fit("c(a, b) ~ treat", trial, priors=one, seed=1) for one in ({}, priors))
    assert plain.rct.with_prior(priors).rct.effect().equals(wanted.rct.effect())
    assert wanted.rct.with_prior(None).rct.effect().equals(plain.rct.effect())


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.rct.cost_benefit(1, 2), "dict by outcome"),
        (lambda fit: fit.rct.cost_benefit(1, {"z": 2}), "not one of the outcomes"),
        (lambda fit: fit.rct.cost_benefit(1, {"a": 0}), "can't be zero"),
        (lambda fit: fit.rct.cost_benefit(1, {"a": np.nan}), "finite"),
        (lambda fit: fit.rct.prob_exceeds({}), "dict by outcome"),
        (lambda fit: fit.rct.outcome("a").rct.prob_exceeds({"a": 0}), "give a number"),
        (lambda fit: fit.rct.outcome("a").rct.cost_effectiveness("a", "b"), "in one fit"),
        (lambda fit: fit.rct.cost_effectiveness("a", "a"), "two different"),
        (lambda fit: fit.rct.cost_effectiveness("a", "b", -1), "lower_is_better"),
        (lambda fit: fit.rct.with_prior(rct.Prior("Normal", mu=0, sigma=1)), "dict by outcome"),
    ],
)
def test_a_figure_that_fits_no_outcome_is_refused(fit, ask, message):
    with pytest.raises(rct.BayesRCTError, match=message):
        ask(fit)
