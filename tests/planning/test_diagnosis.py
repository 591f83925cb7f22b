"""Rehearsals against closed forms, published figures, and `rct.fit` itself."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesrct as rct
from bayesrct.planning import analysis
from tests.trials import firms

HOPEFUL = rct.ElicitedPrior(w=[0.6, 0.4], mu=[0, 0.6], sigma=0.15)


def diagnose(formula="y ~ treat", data=None, **keywords):
    return rct.diagnose_design(formula, data, seed=1, **keywords)


def assert_near(found, name, expected):
    """Within four Monte Carlo errors."""
    assert (np.abs(found[name] - expected) <= 4 * found[name + "_mcse"]).all(), found[name].values


def t_power(effect, se, df):
    return stats.nct.sf(stats.t.isf(0.025, df), df, np.divide(effect, se))


@pytest.mark.parametrize(
    ("keywords", "se", "df"),
    [
        ({"n": 128}, np.sqrt(4 / 128), 126),
        ({"n": 600, "cluster_size": 20, "icc": 0.1}, np.sqrt(4 * (1 + 19 * 0.1) / 600), 28),
    ],
    ids=["plain", "clustered"],
)
def test_power_is_that_of_the_noncentral_t(keywords, se, df):
    effects = [0.2, 0.35, 0.5]
    found = diagnose(effect=effects, trials=4000, **keywords)
    assert_near(found, "power", t_power(effects, se, df))
    assert_near(found, "false_positive_rate", 0.025)
    assert_near(found, "coverage", 0.95)
    assert_near(found, "bias", 0)


def test_the_size_and_the_smallest_effect_are_the_textbooks():
    z = stats.norm.isf(0.025) + stats.norm.ppf(0.8)
    assert_near(diagnose("y ~ treat + x", effect=0.2, r2=0.5), "required_n", 2 * (z / 0.2) ** 2)
    assert_near(diagnose(n=800, outcome_sd=10), "smallest_effect", 10 * z * np.sqrt(4 / 800))


def test_attrition_and_take_up_cost_the_power_that_they_should():
    found = diagnose(n=800, effect=0.3, attrition=0.25, takeup=0.6)
    # Partial take-up adds a little to the treated arm's variance.
    se = np.sqrt((2 + 0.3**2 * 0.6 * 0.4) / 300)
    assert_near(found, "power", t_power(0.3 * 0.6, se, 598))


def test_assurance_and_the_value_of_the_trial_are_those_of_plan():
    found = diagnose(n=400, effect=HOPEFUL, priors={"treat": HOPEFUL}, value=100, trials=4000)
    exact = rct.plan(HOPEFUL, 400, outcome_sd=1, certainty=0.975, value=100).squeeze()
    assert_near(found, "power", exact["prob_pass"].item())
    assert_near(
        found, "expected_net_benefit", 100 * HOPEFUL.mean() + exact["value_of_trial"].item()
    )


def test_a_normal_prior_has_its_closed_form_price_and_worth():
    found = diagnose(n=400, effect=0.2, priors={"treat": rct.Prior("Normal", mu=0.3, sigma=0.1)})
    # The prior and the trial have one precision, so the posterior mean is half their sum.
    needed = 2 * 1.96 * 0.1 / np.sqrt(2) - 0.3
    assert_near(found, "false_positive_rate", stats.norm.sf(needed / 0.1))
    assert_near(found, "false_positive_rate_without_prior", 0.025)
    assert found["prior_worth"] == pytest.approx(400, rel=0.05)


@pytest.mark.parametrize(
    ("looks", "uncorrected", "pocock", "obrien_fleming"),
    [(2, 0.083, 2.178, 1.977), (5, 0.142, 2.413, 2.040)],
)
def test_repeated_looks_have_their_known_rates_and_boundaries(
    looks, uncorrected, pocock, obrien_fleming
):
    keywords = {"n": 500, "effect": 0.2, "looks": looks, "better": "either", "trials": 4000}
    assert_near(diagnose(**keywords), "false_positive_rate", uncorrected)
    for boundary, z in {"pocock": pocock, "obrien_fleming": obrien_fleming}.items():
        found = diagnose(boundary=boundary, alpha=0.05, **keywords)
        assert_near(found.isel(look=-1), "certainty", stats.norm.cdf(z))


def test_a_stop_for_futility_at_even_odds_ends_half_the_null_trials_half_way():
    found = diagnose(n=400, effect=0.2, looks=2, futility=0.5)
    assert_near(found, "expected_n_if_no_effect", 400 - 200 * (0.5 + 0.025))


def test_power_for_at_least_one_outcome_is_a_normal_orthant():
    found = diagnose("c(a, b) ~ treat", n=1000, effect=0.12, correlation=0.6, trials=2000)
    miss = 1.96 - 0.12 / np.sqrt(4 / 1000)
    errors = stats.multivariate_normal(cov=[[1, 0.6], [0.6, 1]])
    assert_near(found, "power_any", 1 - errors.cdf([miss, miss]))


def test_borrowed_controls_have_the_power_found_by_fitting_every_possible_trial():
    priors = {"Intercept": rct.ElicitedPrior(w=[0.8, 0.2], mu=[0.25, 0.5], sigma=[0.08, 0.25])}
    shared = {"family": "bernoulli", "priors": priors}
    found = diagnose(n=12, control_mean=0.3, effect=0.4, certainty=0.9, trials=2000, **shared)
    power = 0
    for control, treated in itertools.product(range(7), repeat=2):
        if 0 < control + treated < 12:
            y = 1 * (np.arange(12) % 6 < np.repeat([control, treated], 6))
            fit = rct.fit(
                "y ~ treat", pd.DataFrame({"y": y, "treat": np.arange(12) // 6}), seed=1, **shared
            )
            chance = stats.binom.pmf([control, treated], 6, [0.3, 0.7]).prod()
            power += chance * (fit.rct.prob_exceeds(0).item() > 0.9)
    assert_near(found, "power", power)
    assert found["false_positive_rate_by_control_mean"].max() > 2 * found["false_positive_rate"]


BASELINE = firms(160).drop(columns="treat").assign(village=np.arange(160) // 4)


@pytest.mark.parametrize(
    ("formula", "data", "keywords"),
    [
        ("y ~ treat + x", None, {"cluster_size": 8, "icc": 0.1, "r2": 0.3, "strata_size": 4}),
        ("y ~ treat + x", None, {"family": "bernoulli", "control_mean": 0.3, "r2": 0.3}),
        ("y ~ treat + x", BASELINE, {"cluster": "village", "priors": {"treat": HOPEFUL}}),
        ("y ~ treat", BASELINE, {"arms": 3, "shares": [2, 1, 1], "attrition": 0.2, "takeup": 0.7}),
        ("y ~ treat", BASELINE, {"match": "x", "priors": {"Intercept": HOPEFUL}}),
    ],
)
def test_a_rehearsal_has_the_posterior_that_fit_gives_that_simulated_trial(
    monkeypatch, formula, data, keywords
):
    seen = []
    analyse = analysis.Analyst.analyse

    def recorded(self, trials, effects, drifts, fraction):
        found = analyse(self, trials, effects, drifts, fraction)
        seen.append((self.protocol, trials.frame(trials.outcomes(effects[-1]), 0), found[:, -1, 0]))
        return found

    monkeypatch.setattr(analysis.Analyst, "analyse", recorded)
    diagnose(formula, data, n=160, effect=0.2, trials=80, **keywords)
    protocol, frame, (mean, sd, above, _) = seen[0]
    fit = rct.fit(formula, frame, priors=protocol.priors, draws=25_000, seed=1, **protocol.keywords)
    draws = fit.rct.effect().to_numpy().reshape(100_000, -1)
    assert (np.abs(draws.mean(axis=0) - mean) < 0.015 * sd).all()
    assert draws.std(axis=0) == pytest.approx(sd.ravel(), rel=0.015)
    assert (draws > 0).mean(axis=0) == pytest.approx(above.ravel(), abs=0.007)


def test_a_pilots_own_effect_is_taken_out_and_its_skewed_outcome_keeps_its_error_rate():
    rng = np.random.default_rng(0)
    pilot = pd.DataFrame({"treat": np.arange(600) % 2})
    pilot["y"] = rng.lognormal(size=600) + 5 * pilot.treat
    found = diagnose(data=pilot, effect=0.4, trials=2000)
    sd = (pilot.y - 5 * pilot.treat).std()
    assert_near(found, "power", t_power(0.4, sd * np.sqrt(4 / 600), 598))
    assert found["false_positive_rate"] < 0.025 + 3 * found["false_positive_rate_mcse"]


def test_the_table_states_the_figures_and_the_design_and_survives_a_file(tmp_path):
    found = diagnose(n=[200, 400], effect=0.3, looks=2, alpha=0.025, attrition=0.1)
    found.to_netcdf(tmp_path / "design.nc")
    table = rct.design_table(xr.load_dataset(tmp_path / "design.nc").sel(n=400))
    assert table.loc["Power", "Value"] == f"{found['power'].sel(n=400).item():.1%}"
    assert {"People: 400.", "Attrition: 10% in each arm, at random."} < set(table.attrs["notes"])
    assert r"\%" in table.to_latex()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "Give n="),
        ({"n": 100, "cluster_size": 10}, "both cluster_size="),
        ({"n": 100, "r2": 0.5}, "it has none"),
        ({"n": 100, "effect": 5, "family": "bernoulli", "control_mean": 0.3}, "five points"),
        ({"data": BASELINE, "icc": 0.1}, "takes the place of data"),
        ({"n": 100, "looks": [0.7, 0.3]}, "rising shares"),
        ({"n": 10**7, "effect": 0.1}, "the limit is"),
    ],
)
def test_a_design_that_cannot_be_rehearsed_is_refused(keywords, message):
    with pytest.raises(rct.BayesRCTError, match=message):
        diagnose(**keywords)


def clustered_rates(family, *, mean, icc, size, clusters, rng):
    """Outcomes (cluster, unit) of this mean and intracluster correlation."""
    if family == "poisson":
        shape = mean * (1 - icc) / icc
        return rng.poisson(rng.gamma(shape, mean / shape, (clusters, 1)), (clusters, size))
    rates = rng.beta(mean * (1 / icc - 1), (1 - mean) * (1 / icc - 1), (clusters, 1))
    return rng.binomial(1, rates, (clusters, size))


@pytest.mark.parametrize("given", ["assumed", "rows", "counts", "events of villages"])
def test_a_treated_arm_s_clusters_are_no_more_alike_than_the_controls(given):
    family = "poisson" if given == "counts" else "bernoulli"
    shape = {"mean": 0.1, "icc": 0.1, "size": 50, "clusters": 200}
    y = clustered_rates(family, **shape, rng=np.random.default_rng(0))
    run = {"effect": 0.1, "trials": 20, "family": family}
    mean, icc = y.mean(), (50 * y.mean(axis=1).var(ddof=1) / y.var() - 1) / 49
    if given == "assumed":
        found = diagnose(n=y.size, control_mean=mean, icc=icc, cluster_size=50, **run)
    elif given == "events of villages":
        villages = pd.DataFrame({"events": y.sum(axis=1), "n": 50, "village": range(200)})
        run["family"] = "binomial"
        found = diagnose("p(events, n) ~ treat", villages, cluster="village", **run)
    else:
        rows = pd.DataFrame({"y": y.ravel(), "village": np.arange(y.size) // 50})
        found = diagnose(data=rows, cluster="village", **run)
    growth = (mean + 0.1) / mean * (1 if family == "poisson" else (0.9 - mean) / (1 - mean))
    between, within = y.var() * icc, y.var() * (1 - icc) / 50
    same_icc = (between + within) * (1 + growth)
    rates_in_proportion = between * (1 + (1 + 0.1 / mean) ** 2) + within * (1 + growth)
    variance = 100 * found["posterior_sd"].item() ** 2
    assert 0.9 * same_icc < variance < rates_in_proportion
    assert abs(found["bias"].item()) < 4 * found["bias_mcse"].item()


@pytest.mark.parametrize("keyword", ["takeup", "attrition"])
def test_a_list_of_rates_follows_the_order_of_the_arms(keyword):
    design = {"n": 300, "arms": ["none", "goods", "cash"], "effect": 0.5, "trials": 50}
    listed = diagnose(**design, **{keyword: [0, 0.9, 0.4]})
    named = diagnose(**design, **{keyword: {"goods": 0.9, "cash": 0.4}})
    xr.testing.assert_equal(listed, named)


def test_an_arm_without_a_cost_is_refused():
    with pytest.raises(rct.InputError, match="each of the arms"):
        diagnose(n=300, arms=["none", "goods", "cash"], effect=0.3, value=10, cost={"cash": 5})


@pytest.mark.parametrize(
    ("keywords", "smallest"),
    [
        ({"better": "either", "effect": np.linspace(-0.5, 0.5, 11), "target": 0.8}, 0.281),
        ({"better": "lower", "effect": np.linspace(-0.5, 0.5, 11), "target": 0.8}, -0.281),
        ({"threshold": -0.6, "takeup": 0.6, "outcome_sd": 2}, (0.57 - 0.6) / 0.6),
    ],
)
def test_the_smallest_effect_is_read_on_one_side_of_the_threshold(keywords, smallest):
    assert_near(diagnose(n=400, **keywords), "smallest_effect", smallest)


def test_copies_of_a_small_baseline_do_not_carry_its_overfit_to_unequal_arms():
    rng = np.random.default_rng(0)
    variances = []
    for _ in range(12):
        baseline = pd.DataFrame(rng.normal(size=(40, 13)), columns=[*"abcdefghijkl", "y"])
        formula = f"y ~ treat + {' + '.join('abcdefghijkl')}"
        found = diagnose(formula, baseline, n=800, shares=0.6, effect=0.2, trials=2)
        variances.append(found["posterior_sd"].item() ** 2)
    assert np.mean(variances) == pytest.approx(1 / (800 * 0.24), rel=0.2)


def test_exact_copies_of_a_baseline_too_small_for_its_covariates_are_refused():
    rng = np.random.default_rng(0)
    baseline = pd.DataFrame(rng.normal(size=(40, 8)), columns=[*"abcdefgh"])
    baseline["y"] = rng.integers(0, 2, 40)
    with pytest.raises(rct.InputError, match="too few to show what 8 covariates"):
        diagnose(f"y ~ treat + {' + '.join('abcdefgh')}", baseline, n=800, effect=0.1)


def test_a_count_that_trends_has_the_effect_asked_for_at_its_endpoint():
    data = pd.DataFrame({"id": np.arange(2000) // 4, "wave": np.arange(2000) % 4})
    data["y"] = np.random.default_rng(0).poisson(np.exp(data.wave - 2))
    waves = {"unit": "id", "time": "wave", "baseline": 0, "endpoint": 3, "family": "poisson"}
    assert_near(diagnose(data=data, effect=0.8, trials=30, **waves), "bias", 0)


def test_each_outcome_s_smallest_effect_is_on_its_own_better_side():
    found = diagnose(
        "c(a, b) ~ treat",
        n=400,
        correlation=0,
        better={"a": "higher", "b": "lower"},
        effect=np.linspace(-0.5, 0.5, 11),
        target=0.8,
    )
    for outcome, smallest in (("a", 0.281), ("b", -0.281)):
        assert_near(found.sel(outcome=outcome), "smallest_effect", smallest)


def test_no_smallest_effect_is_read_off_a_line_across_a_two_sided_threshold():
    found = diagnose(n=400, better="either", effect=[-0.5, -0.3, -0.2, 0.4], target=0.8)
    assert_near(found, "smallest_effect", -0.281)


def test_covariates_of_clusters_are_counted_against_the_baseline_s_clusters():
    rng = np.random.default_rng(0)
    village = np.arange(1000) // 50
    baseline = pd.DataFrame(rng.normal(size=(20, 3))[village], columns=[*"abc"])
    baseline = baseline.assign(village=village, y=rng.integers(0, 2, 1000))
    with pytest.raises(rct.InputError, match="20 clusters are too few to show what 3 covariates"):
        diagnose("y ~ treat + a + b + c", baseline, cluster="village", n=10_000, effect=0.1)
    baseline["y"] = rng.normal(size=1000)
    with pytest.raises(rct.InputError, match="have 20 units or clusters to assign"):
        diagnose("y ~ treat", baseline, cluster="village", arms=11, n=10_000, effect=0.1)


@pytest.mark.parametrize(
    ("keyword", "given"),
    [
        ("attrition", {"cash": 0.8, "goods": 0.0, "none": 0.0}),
        ("takeup", {"cash": 0.2, "goods": 0.9, "none": 0.0}),
        ("shares", {"cash": 3, "goods": 1, "none": 1}),
        ("effect", {"goods": 0.1, "cash": 0.5}),
    ],
)
def test_a_series_is_read_by_its_labels(keyword, given):
    design = {"n": 900, "arms": ["none", "goods", "cash"], "effect": 0.3, "trials": 20}
    found, wanted = (diagnose(**design | {keyword: one}) for one in (pd.Series(given), given))
    assert found.equals(wanted)


def test_a_pilot_s_control_stays_the_control_wherever_arms_lists_it():
    arms = ["cash", "goods", "none"]
    pilot = pd.DataFrame({"treat": arms * 100, "y": np.random.default_rng(0).normal(size=300)})
    found = diagnose("y ~ treat", pilot, control="none", arms=arms, effect=0.3, trials=4)
    assert found["arm"].to_numpy().tolist() == ["cash", "goods"]


def test_numbered_arms_have_the_control_first_whatever_the_pilot_calls_its_own():
    pilot = pd.DataFrame({"treat": [1, 2] * 100, "y": np.random.default_rng(0).normal(size=200)})
    found = diagnose("y ~ treat", pilot, control=1, arms=3, effect=0.3, trials=4)
    assert found["arm"].to_numpy().tolist() == [1, 2]
