"""The design makes the effect right, whatever the outcome looks like.

All trials here are simulated.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from tests.trials import assert_moments, firms, households

SAMPLE = ("chain", "draw")


def notes(fit):
    return " ".join(fit.rct.summary().attrs["notes"])


def assert_centred(draws, value, se):
    """The posterior has this mean, to a tenth of its SD, and this SD, to 15%."""
    assert draws.mean() == pytest.approx(value, abs=0.1 * se)
    assert draws.std() == pytest.approx(se, rel=0.15)


def small_strata(kinds, count=80, seed=0):
    """Strata of two kinds, given as (units, treated), whose outcomes and effects differ."""
    rng = np.random.default_rng(seed)
    rows = [
        (s, s % 2, unit < kinds[s % 2][1]) for s in range(count) for unit in range(kinds[s % 2][0])
    ]
    data = pd.DataFrame(rows, columns=["stratum", "kind", "treat"]).astype(int)
    return data.assign(
        y=1.5 * data.kind + data.treat * (0.2 + 0.6 * data.kind) + rng.normal(size=len(data))
    )


def blocked_difference(data):
    """The strata's differences in means, weighted by size, and the error from how they differ."""
    means = data.pivot_table("y", "stratum", "treat").dropna()
    weights = data.groupby("stratum")["y"].count()[means.index]
    differences = means[1] - means[0]
    estimate = np.average(differences, weights=weights)
    return estimate, np.linalg.norm(weights * (differences - estimate)) / weights.sum()


@pytest.mark.parametrize(
    "prior",
    [
        rct.ElicitedPrior(1, 0.2, 0.8, 4),
        rct.ElicitedPrior([0.5, 0.5], [0, 2], [0.2, 0.3]),
        rct.ElicitedPrior(1, 9, 1),
    ],
)
def test_the_posterior_is_the_prior_times_the_estimates_t_likelihood(prior):
    data = firms(12)
    welch = stats.ttest_ind(data.y[data.treat == 1], data.y[data.treat == 0])
    estimate = data.groupby("treat")["y"].mean().diff().iloc[1]
    fit = rct.fit(
        "y ~ treat", data, priors={"treat": prior, "Intercept": rct.Prior("Flat")}, seed=1
    )
    se = rct.Model("y ~ treat", data)._model.spec.design.se[0]
    assert se == pytest.approx(estimate / welch.statistic)
    grid = np.linspace(-10, 15, 20001)
    assert_moments(fit.rct.effect(), grid, prior.pdf(grid) * stats.t.pdf(grid, 10, estimate, se))


@pytest.mark.parametrize("kinds", [((4, 1), (4, 2)), ((2, 1), (5, 1))])
@pytest.mark.parametrize("strata", [" + (1|stratum)", " + C(stratum)"])
def test_small_strata_with_unequal_shares_give_the_blocked_difference(kinds, strata):
    data = small_strata(kinds)
    assert_centred(
        rct.fit(f"y ~ treat{strata}", data, seed=1, draws=500).rct.effect(),
        *blocked_difference(data),
    )


def test_attrition_that_differs_by_stratum_and_arm_leaves_the_blocked_difference():
    data = small_strata(((6, 3), (6, 3)))
    lost = (data.kind == data.treat) & (np.random.default_rng(1).random(len(data)) < 0.5)
    data.loc[lost, "y"] = np.nan
    fit = rct.fit("y ~ treat", data, strata="stratum", seed=1)
    assert_centred(fit.rct.effect(), *blocked_difference(data))
    assert "strata that lack an arm" in notes(fit)


def test_a_slope_that_varies_by_cluster_gives_the_interaction_the_error_of_the_clusters_slopes():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"village": np.arange(2400) // 40, "x": np.arange(2400) % 2}).eval(
        "treat = village % 2"
    )
    data["y"] = data.x * rng.normal(0, 1, 60)[data.village] + rng.normal(size=2400)
    slopes = data.pivot_table("y", ["treat", "village"], "x").diff(axis=1)[1].groupby("treat")
    found = rct.fit("y ~ treat * x", data, cluster="village", seed=1).rct.subgroups("x")
    expected = slopes.mean().diff().iloc[1], np.linalg.norm(slopes.sem())
    assert_centred(found["effect"].sel(subgroup="difference"), *expected)


@pytest.mark.parametrize("formula", ["y ~ treat", "y ~ treat + (1 + treat | site)"])
@pytest.mark.parametrize("strata", [None, "pair"])
def test_where_large_clusters_gain_more_the_effect_is_the_average_over_people(formula, strata):
    rng = np.random.default_rng(0)
    size = rng.choice([5, 50], 480)
    cluster = np.arange(480).repeat(size)
    data = pd.DataFrame(
        {"cluster": cluster, "site": cluster // 60, "pair": cluster // 2, "treat": cluster % 2}
    )
    gain = size[cluster] == 50
    data["y"] = data.treat * gain + rng.normal(0, 0.3, 480)[cluster] + rng.normal(size=len(data))
    effect = rct.fit(
        formula, data, cluster="cluster", strata=strata, seed=1, draws=500
    ).rct.effect()
    assert effect.std() < 0.08
    assert effect.mean() == pytest.approx(gain.mean(), abs=3 * effect.std().item())


def test_where_one_subgroup_gains_only_in_large_clusters_both_subgroups_are_unbiased():
    rng = np.random.default_rng(0)
    size = rng.choice([4, 40], 400)
    cluster = np.arange(400).repeat(size)
    data = pd.DataFrame(
        {"cluster": cluster, "stratum": cluster // 4, "x": np.arange(len(cluster)) % 2}
    )
    gain = data.x * (size[cluster] == 40)
    estimates = []
    for _ in range(20):
        treat = rng.permuted(np.tile([0, 0, 1, 1], (100, 1)), axis=1).ravel()[cluster]
        trial = data.assign(treat=treat, y=treat * gain + rng.normal(0, 0.1, len(data)))
        fit = rct.fit("y ~ treat * x", trial, cluster="cluster", strata="stratum", seed=1)
        estimates.append(fit.rct.subgroups("x")["effect"].mean(SAMPLE).values[:2])
    error = np.mean(estimates, axis=0) - gain.groupby(data.x).mean()
    assert (np.abs(error) < 3 * stats.sem(estimates)).all()


def test_skewed_sites_give_a_mean_much_nearer_their_plain_one_than_that_by_precision():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": np.arange(4000) // 100, "treat": np.arange(4000) % 2})
    data["y"] = rng.lognormal(0.5 * data.treat + rng.normal(0, 0.3, 40)[data.site], 1.2)
    own = data.pivot_table("y", "site", "treat").diff(axis=1)[1]
    fit = rct.fit("y ~ treat + (1 + treat | site)", data, sigma_by=[], seed=1)
    variance = data.groupby(["site", "treat"]).y.sem().pow(2).groupby("site").sum()
    by_precision = np.average(own, weights=1 / variance)
    assert own.mean() - by_precision > own.sem()
    assert abs(fit.rct.effect().mean() - own.mean()) < (own.mean() - by_precision) / 3


def test_a_pilot_site_with_no_events_barely_moves_a_rare_outcomes_effect():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": np.arange(6000) // 1000, "treat": np.arange(6000) % 2})
    data["y"] = (rng.random(6000) < 0.05 - 0.02 * data.treat) * 1.0
    pilot = pd.DataFrame({"site": 9, "treat": np.arange(20) % 2, "y": 0.0})
    before, after = (
        rct.fit("y ~ treat + (1 + treat | site)", one, seed=1).rct.effect()
        for one in (data, pd.concat([data, pilot]))
    )
    assert after.mean().item() == pytest.approx(before.mean().item(), abs=0.1 * before.std().item())
    assert before.std() > np.sqrt(data.groupby("treat")["y"].var().sum() / 3000)


def test_a_small_arm_that_missed_the_large_values_borrows_their_variance():
    y = stats.lognorm(1.2).ppf(np.r_[(np.arange(160) + 0.5) / 160, (np.arange(40) + 0.5) / 50])
    fit = rct.fit("y ~ treat", pd.DataFrame({"y": y, "treat": np.arange(200) >= 160}), seed=1)
    effect = fit.rct.summary().loc["effect"]
    assert effect["ols_upper"] < 0 < effect["upper"] + 0.3
    assert effect["sd"] > 1.4 * effect["ols_se"]
    assert "widened" in notes(fit)


def test_the_summary_shows_the_effect_in_each_wave_and_what_the_headline_averages():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(800) // 2, "post": np.arange(800) % 2}).eval(
        "treat = id % 2"
    )
    data["y"] = rng.normal(size=400)[data.id] + 2 * data.treat * data.post + rng.normal(size=800)
    fit = rct.fit("y ~ treat * post + (1|id)", data, seed=1)
    summary = fit.rct.summary()
    for post, difference in data.pivot_table("y", "post", "treat").diff(axis=1)[1].items():
        row = summary.loc[f"effect[post={post}]"]
        assert row["ols"] == pytest.approx(difference)
        assert row["mean"] == pytest.approx(difference, abs=0.1 * row["sd"])
    assert "averages over all rows, with post at 0 (50%), 1 (50%)" in notes(fit)


def test_a_numeric_moderator_with_few_levels_gets_the_design_based_effect_at_each():
    data = households(1, 300).assign(treat=np.arange(300) % 2)
    fit = rct.fit("y ~ treat * wave", data, seed=1)
    found = fit.rct.summary().loc[[f"effect[wave={wave}]" for wave in range(3)], "ols"]
    np.testing.assert_allclose(found, data.pivot_table("y", "wave", "treat").diff(axis=1)[1])
    assert "write C(wave)" in notes(fit)


def test_a_covariate_that_the_treatment_moved_is_named_and_a_baseline_one_is_not():
    data = firms(400).assign(
        later=lambda d: 0.8 * d.treat + np.random.default_rng(1).normal(size=400)
    )
    assert "THE ARMS DIFFER in 'later' far" in notes(rct.fit("y ~ treat + x + later", data, seed=1))
    assert "DIFFER" not in notes(rct.fit("y ~ treat + x", data, seed=1))


def test_the_summary_has_the_users_coefficients_alone_and_says_what_the_design_adjusted():
    data = small_strata(((4, 1), (4, 2)))
    fit = rct.fit("y ~ treat + (1|stratum)", data, seed=1)
    assert fit.posterior["term"].values.tolist() == ["Intercept", "treat"]
    (line,) = [
        note
        for note in fit.rct.summary().attrs["notes"]
        if note.startswith("Effects follow the design")
    ]
    assert "with 25% to 50% treated" in line


def test_a_prior_that_the_effect_makes_no_use_of_is_named():
    fit = rct.fit("y ~ treat", firms(), priors={"sigma": 1})
    assert "priors on 'sigma' act only on the model as written" in notes(fit)


def test_pooled_ols_does_not_depend_on_the_order_of_the_terms():
    terms = ["treat", "x", "(1|block)", "(1|wave)", "(1 + treat | site)"]
    fits = [
        rct.fit(f"y ~ {' + '.join(order)}", households(), seed=1) for order in (terms, terms[::-1])
    ]
    for by_site in (False, True):
        first, second = (fit.rct.pooled_ols(by_site=by_site).to_dataarray() for fit in fits)
        np.testing.assert_allclose(first, second)


def test_many_covariates_under_a_ridge_sharpen_the_effect_and_keep_its_error_honest():
    errors = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(120, 60))).add_prefix("x")
        data["y"] = data.sum(axis=1) / 3 + rng.normal(size=120)
        formula = f"y ~ treat + ridge({', '.join(data.columns[:60])})"
        ols = rct.Model(formula, data.assign(treat=np.arange(120) % 2))._model.spec.ols.estimates
        errors.append((ols.value[1], ols.se[1]))
    estimate, se = np.transpose(errors)
    assert se.mean() < 0.85 * 2 * np.sqrt((60 / 9 + 1) / 120)
    assert stats.chi2.cdf(((estimate / se) ** 2).sum(), 60) < 0.99


def test_a_subgroup_that_lacks_an_arm_has_no_effect_of_its_own():
    data = firms().assign(
        region=lambda d: np.where((d.treat == 1) & (d.x > 1), "east", d.strata % 2)
    )
    found = (
        rct.fit("y ~ treat * C(region)", data, seed=1)
        .rct.subgroups("region")["effect"]
        .mean(SAMPLE)
    )
    assert found.isnull().to_series().to_dict() == {
        "0": False,
        "1": False,
        "east": True,
        "1 - 0": False,
        "east - 0": True,
    }


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ treat + (1 + treat | site) + (1|kind) + (1|other)", {}),
        ("y ~ treat + (1|kind)", {"strata": "site"}),
    ],
)
def test_a_second_factor_with_unequal_shares_joins_the_strata(formula, options):
    rng = np.random.default_rng(0)
    row = np.arange(4000)
    data = pd.DataFrame(
        {"site": row // 800, "kind": row // 4 % 2, "other": rng.integers(10, size=4000)}
    )
    data["treat"] = (row % 4 < 1 + 2 * data.kind) * 1
    data["y"] = 3 * data.kind + data.treat + rng.normal(size=4000)
    ols = rct.Model(formula, data, **options)._model.spec.ols.estimates
    assert ols.value[1] == pytest.approx(1, abs=0.12)


def test_villages_that_each_hold_one_arm_are_the_clusters_though_households_are_declared():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"village": np.arange(2000) // 100, "household": np.arange(2000) // 2})
    data["treat"] = data.village % 2
    data["y"] = rng.normal(size=20)[data.village] + rng.normal(size=2000)
    found = rct.Model(
        "y ~ treat + (1|village)", data, cluster="household"
    )._model.spec.ols.estimates.se[1]
    assert found == pytest.approx(
        np.sqrt(data.groupby(["treat", "village"]).y.mean().groupby("treat").var().sum() / 10)
    )


def test_a_label_that_the_treatment_changed_is_named():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"treat": np.arange(400) % 2, "y": rng.normal(size=400)})
    data["status"] = np.where(rng.random(400) < 0.3 + 0.4 * data.treat, "open", "closed")
    assert "THE ARMS DIFFER in 'status'" in str(
        rct.fit("y ~ treat + status", data, seed=1).rct.summary()
    )


def test_each_site_s_subgroups_follow_its_own_data_though_the_formula_shares_one_slope():
    rng = np.random.default_rng(0)
    row = np.arange(12_000)
    data = pd.DataFrame({"site": row // 400, "treat": row % 2, "group": row // 2 % 2})
    gain = rng.normal(size=30)
    data["y"] = data.treat * data.group * gain[data.site] + rng.normal(size=len(row))
    fit = rct.fit("y ~ treat * group + (1 + treat | site)", data, seed=1)
    found = fit.rct.subgroups("group").sel(subgroup="difference")
    low, high = found["site_effect"].quantile([0.025, 0.975], dim=("chain", "draw")).to_numpy()
    assert ((low < gain) & (gain < high)).mean() >= 0.85
    assert found["site_sd"].mean() == pytest.approx(gain.std(), rel=0.25)
    sd = fit.rct.subgroups("group")["effect"].std(("chain", "draw"))
    assert sd[1] == pytest.approx(gain.std() / np.sqrt(30), rel=0.2)
    assert sd[0] < sd[1] / 2
    shuffled = fit.isel(site=rng.permutation(30)).rct.subgroups("group").sel(subgroup="difference")
    assert shuffled["site_effect"].sortby("site").equals(found["site_effect"])


@pytest.mark.parametrize(
    ("each", "moderators"), [(20, "ridge(a, b, c, d, e, f, g, h, i)"), (4, "a")]
)
def test_more_moderators_than_a_site_can_afford_cost_the_average_effect_little(each, moderators):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(240, 9)), columns=list("abcdefghi"))
    data = data.assign(treat=np.arange(240) % 2, site=np.arange(240) // each)
    data["y"] = data.treat + rng.normal(size=240)
    plain = rct.fit(f"y ~ treat + {moderators} + (1 + treat | site)", data, seed=1).rct.effect()
    effect = rct.fit(f"y ~ treat * {moderators} + (1 + treat | site)", data, seed=1).rct.effect()
    assert effect.mean() == pytest.approx(float(plain.mean()), abs=0.05)
    assert effect.std() == pytest.approx(float(plain.std()), rel=0.15)


def test_a_subgroup_whose_baseline_differs_between_kinds_of_small_strata_is_not_read_as_a_moderator():
    rng = np.random.default_rng(0)
    row = np.arange(8000)
    data = pd.DataFrame(
        {"block": row // 4, "kind": row // 4 % 2, "group": rng.integers(2, size=8000)}
    )
    data["treat"] = (row % 4 < 1 + 2 * data.kind) * 1
    data["y"] = 3 * data.group * data.kind + rng.normal(size=8000)
    found = (
        rct.fit("y ~ treat * group", data, strata="block", seed=1)
        .rct.subgroups("group")
        .sel(subgroup="difference")
    )
    assert abs(found["effect"].mean()) < 0.2


def test_strata_that_lost_their_one_treated_unit_count_through_others_of_their_kind():
    rng = np.random.default_rng(0)
    row = np.arange(8000)
    data = pd.DataFrame({"block": row // 4, "kind": row // 4 % 2})
    data["treat"] = (row % 4 < 1 + data.kind) * 1
    data["y"] = np.where(
        rng.random(8000) < 0.3, np.nan, 4 * data.treat * data.kind + rng.normal(0, 0.1, 8000)
    )
    ols = rct.Model("y ~ treat", data, strata="block")._model.spec.ols.estimates
    assert ols.value[1] == pytest.approx(4 * data.dropna().kind.mean(), abs=0.02)
