import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, stats

import bayesrct as rct
from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.elicitation.elicited import ElicitedPrior
from tests.trials import households

EVEN = stats.norm.ppf((np.arange(8000) + 0.5) / 8000)
EFFECT = xr.DataArray((2 + 1.5 * EVEN).reshape(4, -1), dims=("chain", "draw"))


def cost_benefit(effect, cost, value):
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"effect": effect})}).rct.cost_benefit(
        cost, value
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("cost", "cost_sd"), [(250, 0), (ElicitedPrior(1, 250, 80), 80), (250 + 80 * EVEN, 80)]
)
def test_a_normal_effect_matches_the_closed_forms(sign, cost, cost_sd):
    mean, sd = 200 - 250, np.hypot(150, cost_sd)
    gain = sd * stats.norm.pdf(mean / sd) + mean * stats.norm.cdf(mean / sd)
    expected = {
        "prob_pass": stats.norm.cdf(mean / sd),
        "break_even": sign * 2.5,
        "expected_net_benefit": mean,
        "loss_if_adopted": gain - mean,
        "loss_if_rejected": gain,
        "value_of_information": gain,
    }
    assert cost_benefit(sign * EFFECT, cost, sign * 100).to_pandas().to_dict() == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize(
    ("cost", "value"), [([1, 2, 3], 1), (np.nan, 1), ("$5", 1), (1, 0), (1, None)]
)
def test_unclear_money_is_refused(cost, value):
    with pytest.raises(InputError, match=r"cost|value"):
        cost_benefit(EFFECT, cost, value)


def test_a_fit_answers_for_its_effect_each_site_and_a_new_one():
    fit = rct.meta(
        "estimate ~ 1 + (1|study)",
        rct.datasets.eight_schools().rename(columns={"school": "study"}),
        seed=1,
    )
    for of in ("effect", "sites", "new_site"):
        found = fit.rct.cost_benefit(cost=500, value=100, of=of)
        np.testing.assert_allclose(found["prob_pass"], fit.rct.prob_exceeds(5, of=of))


def two_arms():
    """Independent normal effects. The first gains more, and the second is the surer to pay."""
    surer = np.random.default_rng(1).permutation(1.5 + 0.3 * EVEN).reshape(4, -1)
    return xr.concat(
        [EFFECT, EFFECT.copy(data=surer)], pd.Index(["cash", "kind"], name="arm")
    ).transpose(..., "arm")


@pytest.mark.parametrize("cost_sd", [0, 80])
def test_the_best_arm_has_the_largest_expected_gain_and_its_chance_matches_quadrature(cost_sd):
    costs = {
        arm: ElicitedPrior(1, mean, cost_sd) if cost_sd else mean
        for arm, mean in {"kind": 90, "cash": 120}.items()
    }
    found = cost_benefit(two_arms(), costs, 100)
    cash, kind = stats.norm(80, np.hypot(150, cost_sd)), stats.norm(60, np.hypot(30, cost_sd))

    def chance(one, other):
        return integrate.quad(lambda net: one.pdf(net) * other.cdf(net), 0, 2000)[0]

    assert found["prob_pass"].idxmax() == "kind"
    assert found["adopt"].to_numpy().tolist() == [True, False]
    # Three Monte Carlo errors of 8,000 draws.
    assert found["prob_best"].to_numpy() == pytest.approx(
        [chance(cash, kind), chance(kind, cash)], abs=0.017
    )


def test_no_arm_is_adopted_where_doing_nothing_gains_most():
    found = cost_benefit(two_arms(), 250, 100)
    assert not found["adopt"].any()
    assert 1 - found["prob_best"].sum() == pytest.approx(
        stats.norm.cdf(50 / 150) * stats.norm.cdf(100 / 30), abs=0.002
    )
    assert found.to_pandas().shape == (2, 8)


def test_one_uncertain_cost_for_all_arms_cannot_change_which_is_better():
    found = cost_benefit(two_arms(), ElicitedPrior(1, -5000, 500), 100)
    assert found["prob_best"].sel(arm="cash") == (two_arms().idxmax("arm") == "cash").mean()


@pytest.fixture(scope="module")
def sites_over_time():
    """Effects that differ by site, and grow by 1 a year."""
    people = households(6).drop(columns="wave").reset_index(names="id")
    rng = np.random.default_rng(0)
    years = [
        people.assign(year=year, y=people.y + year * people.treat + rng.normal(size=360))
        for year in (1, 2, 3)
    ]
    return pd.concat(years, ignore_index=True)


def test_a_new_sites_benefit_is_discounted_wave_by_wave(sites_over_time, tmp_path):
    fit = rct.fit("y ~ treat + (1 + treat | site)", sites_over_time, unit="id", time="year", seed=1)
    by_wave = fit.rct.wave_effects() + fit.rct.new_site() - fit.rct.effect()
    benefit = (10 * by_wave / 1.5 ** (by_wave["wave"] - 1)).sum("wave")
    money = {"cost": 40, "value": 10, "of": "new_site", "discount": 0.5}
    found = fit.rct.cost_benefit(**money)
    assert found["expected_net_benefit"].item() == pytest.approx(benefit.mean().item() - 40)
    assert found["prob_pass"].item() == pytest.approx((benefit > 40).mean().item())
    assert f">{found['prob_pass']:.0%}<" in fit.rct.report(tmp_path / "r.html", **money).read_text(
        encoding="utf-8"
    )


def test_a_new_site_with_a_course_of_its_own_is_not_given_the_average_one(sites_over_time):
    fit = rct.fit(
        "y ~ treat + (1 + treat + treat:year | site)",
        sites_over_time,
        unit="id",
        time="year",
        seed=1,
    )
    with pytest.raises(NotApplicableError, match="Keep 'year' out of the sites' term"):
        fit.rct.cost_benefit(40, 10, "new_site", discount=0.5)
