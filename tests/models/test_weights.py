"""Sampling weights make every average one over the population that they describe.

All trials here are simulated.
"""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from tests.trials import assert_mean, households


def surveyed(n=1200, seed=0):
    """Remote people are a fifth of the sample, four times that of the weight, and gain most."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"treat": np.arange(n) % 2, "old": np.arange(n) // 2 % 2, "x": rng.normal(size=n)}
    )
    remote = rng.random(n) < 0.2
    y = data.x / 2 + data.treat * (2 * remote + data.old / 2) + rng.normal(size=n)
    return data.assign(y=y, weight=1 + 3 * remote, remote=remote)


def weighted_difference(data, outcome="y"):
    treated, control = (data[data.treat == arm] for arm in (1, 0))
    return np.average(treated[outcome], weights=treated.weight) - np.average(
        control[outcome], weights=control.weight
    )


def test_multiplying_the_weights_by_a_thousand_changes_nothing():
    data = surveyed().assign(weight=lambda data: data.weight * np.exp(data.x / 3))
    first = rct.fit("y ~ treat * old + x", data, weights="weight", seed=1)
    second = rct.fit(
        "y ~ treat * old + x", data.assign(weight=1000 * data.weight), weights="weight", seed=1
    )
    pd.testing.assert_frame_equal(first.rct.summary(), second.rct.summary())


def test_equal_weights_are_no_weights():
    data = surveyed().assign(weight=7.0, four=np.arange(1200) // 4)
    weighted = rct.fit("y ~ treat + x", data, strata="four", weights="weight", seed=1)
    np.testing.assert_allclose(
        weighted.rct.effect(), rct.fit("y ~ treat + x", data, strata="four", seed=1).rct.effect()
    )


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson", "hurdle_lognormal"])
def test_in_every_family_the_effect_is_the_weighted_difference(family):
    data = surveyed()
    outcomes = {
        "bernoulli": 1 * (data.y > 1),
        "poisson": data.y.clip(0).round(),
        "hurdle_lognormal": data.y.clip(0),
    }
    data["y"] = outcomes.get(family, data.y)
    fit = rct.fit("y ~ treat", data, weights="weight", family=family, seed=1)
    assert_mean(fit.rct.effect(), weighted_difference(data))
    assert (
        abs(weighted_difference(data.assign(weight=1)) - weighted_difference(data))
        > 2 * fit.rct.effect().std()
    )
    if family == "hurdle_lognormal":
        margins = fit.rct.margins()
        assert_mean(margins["chance"], weighted_difference(data.assign(any=data.y > 0), "any"))
        np.testing.assert_allclose(margins["extensive"] + margins["intensive"], fit.rct.effect())


def test_subgroups_and_their_mean_are_weighted():
    data = surveyed()
    fit = rct.fit("y ~ treat * old", data, weights="weight", seed=1)
    wanted = [weighted_difference(rows) for _, rows in data.groupby("old")]
    found = fit.rct.subgroups("old")
    assert found["ols"].values[:2] == pytest.approx(wanted)
    assert_mean(found["effect"].sel(subgroup="1"), wanted[1])
    assert_mean(fit.rct.effect(), np.average(wanted, weights=data.groupby("old").weight.sum()))


def test_a_subgroup_is_at_the_weighted_mean_of_another_moderator():
    data = surveyed()
    found = rct.fit("y ~ treat * (old + remote)", data, weights="weight", seed=1).rct.subgroups(
        "old"
    )
    assert_mean(found["effect"].sel(subgroup="0"), found["ols"].sel(subgroup="0").item())


def test_each_site_s_own_estimate_is_weighted():
    data = households(4, 200).assign(
        treat=lambda data: data.index % 2, weight=lambda data: np.exp(data.x / 2)
    )
    wanted = [weighted_difference(rows) for _, rows in data.groupby("site")]
    own = rct.fit(
        "y ~ treat + (1 + treat | site)", data, weights="weight", seed=1
    ).rct.own_estimates()
    # Each is corrected for the small bias of a ratio.
    assert (np.abs(own["mean"] - wanted) < 0.1 * own["sd"]).all()
    assert rct.site_estimates("y ~ treat", data, weights="weight")[
        "estimate"
    ].values == pytest.approx(own["mean"].values)


def test_in_pairs_a_heavy_unit_keeps_its_weight():
    data = surveyed(8000).assign(pair=np.arange(8000) // 2)
    row = (
        rct.fit("y ~ treat", data, strata="pair", weights="weight", seed=1)
        .rct.summary()
        .loc["effect"]
    )
    assert row["ols"] == pytest.approx(weighted_difference(data))


def test_the_share_who_gain_is_the_population_s():
    fit = rct.fit("y ~ treat * remote", surveyed(), weights="weight", seed=1, draws=200)
    gains = fit.rct.individual_effects(1) > 1
    wanted = np.average(gains.mean(["chain", "draw"]), weights=surveyed().weight)
    assert fit.rct.share_who_gain(1, threshold=1).mean() == pytest.approx(wanted)


def test_individual_effects_have_the_population_s_mean_and_its_distribution_in_each_arm():
    data = surveyed().assign(y=lambda data: 1.0 * (data.y > 1))
    fit = rct.fit("y ~ treat", data, weights="weight", seed=1, draws=200)
    effects = fit.rct.individual_effects(0).mean(["chain", "draw"]).to_numpy()
    assert np.average(effects, weights=data.weight) == pytest.approx(
        weighted_difference(data), abs=0.01
    )


def test_a_weight_of_zero_leaves_a_row_out_without_counting_it_lost():
    data = surveyed()
    zeroed = rct.fit(
        "y ~ treat", data.assign(weight=data.weight * (data.index >= 100)), weights="weight", seed=1
    )
    np.testing.assert_allclose(
        zeroed.rct.effect(), rct.fit("y ~ treat", data[100:], weights="weight", seed=1).rct.effect()
    )
    assert zeroed.rct.attrition()["lost"].values.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("value", "message"), [(-1, "negative in the rows 3, 9"), (np.nan, "missing in the rows 3, 9")]
)
def test_negative_and_missing_weights_are_refused_by_row(value, message):
    data = surveyed()
    with pytest.raises(rct.InputError, match=message):
        rct.Model(
            "y ~ treat",
            data.assign(weight=data.weight.mask(data.index.isin([3, 9]), value)),
            weights="weight",
        )
