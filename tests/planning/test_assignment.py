"""`assign` gives every unit its probability, and the same draw to the same seed."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct

PEOPLE = pd.DataFrame(
    {
        "id": np.arange(101, 124),
        "region": ["north"] * 7 + ["south"] * 11 + ["east"] * 5,
        "village": np.arange(23) // 2 + 100 * np.repeat([0, 1, 2], [7, 11, 5]),
        "income": (np.arange(23) * 37 % 23).astype(float),
    }
)
REGISTERED = [
    ({"unit": "id"}, "01100101011101011100000"),
    ({"unit": "id", "strata": "region", "arms": 3, "shares": [2, 1, 1]}, "01022000211020021000210"),
    ({"cluster": "village", "strata": "region"}, "00001111110000110000110"),
    ({"unit": "id", "match": "income"}, "00101100100111011001001"),
    ({}, "01100101011101011100000"),
]


def drawn(data, **keywords):
    assigned = rct.assign(data, seed=2027, **keywords)
    return "".join(map(str, assigned.sort_values("id")["treat"]))


@pytest.mark.parametrize(("keywords", "registered"), REGISTERED)
def test_a_registered_seed_draws_what_it_drew_however_the_sheet_is_kept(keywords, registered):
    # People register their seeds. No release may change these.
    assert drawn(PEOPLE, **keywords) == registered
    untidy = PEOPLE.sample(frac=1, random_state=1).reset_index(drop=True).iloc[:, ::-1]
    untidy = untidy.assign(region=" " + untidy.region.str.upper(), id=untidy.id.astype(float))
    assert drawn(untidy, **keywords) == registered


def test_units_left_over_in_a_stratum_keep_their_probability_and_counts_are_within_one():
    shares = np.array([0.5, 0.3, 0.2])
    keywords = {"arms": 3, "shares": shares, "strata": "region", "unit": "id"}
    draws = np.array([rct.assign(PEOPLE, seed=at, **keywords)["treat"] for at in range(600)])
    is_arm = draws[..., None] == np.arange(3)
    z = (is_arm.mean(axis=0) - shares) / np.sqrt(shares * (1 - shares) / len(draws))
    assert np.abs(z).max() < stats.norm.isf(0.001 / z.size)
    for rows in [*(PEOPLE.region == one for one in set(PEOPLE.region)), PEOPLE.id > 0]:
        assert np.abs(is_arm[:, rows].sum(axis=1) - rows.sum() * shares).max() < 1


def test_a_cluster_has_one_arm_and_the_frame_is_not_changed():
    before = PEOPLE.copy()
    assigned = rct.assign(PEOPLE, cluster="village", arms=["none", "cash"], seed=1)
    assert assigned.groupby("village")["treat"].nunique().max() == 1
    assert set(assigned["treat"]) == {"none", "cash"}
    pd.testing.assert_frame_equal(PEOPLE, before)


def test_quadruples_on_one_covariate_are_its_neighbours_with_two_of_each_arm():
    assigned = rct.assign(PEOPLE[PEOPLE.income < 20], match="income", match_size=4, seed=1)
    blocks = assigned.groupby("block")
    assert (blocks["income"].agg(np.ptp) == 3).all()
    assert (blocks["treat"].sum() == 2).all()


def test_a_factorial_fills_its_cells_in_the_product_of_the_factors_shares():
    units = pd.DataFrame({"id": range(80)})
    assigned = rct.assign(units, arms={"cash": 2, "advice": 2}, shares={"cash": 0.25}, seed=1)
    assert pd.crosstab(assigned.cash, assigned.advice).to_numpy().tolist() == [[30, 30], [10, 10]]


def test_a_rollout_starts_each_cluster_once_and_fit_reads_it():
    rows = pd.DataFrame({"clinic": np.arange(96) // 8, "month": np.arange(96) % 4})
    assigned = rct.assign(rows, cluster="clinic", rollout=[1, 2, 3], time="month", seed=1)
    assert assigned.groupby("clinic")["start"].first().value_counts().tolist() == [4, 4, 4]
    assert (assigned.treat == (assigned.month >= assigned.start)).all()
    assigned["y"] = np.random.default_rng(0).normal(5 * assigned.treat)
    fit = rct.fit("y ~ treat", assigned, cluster="clinic", time="month", seed=1)
    assert fit.rct.effect().mean() == pytest.approx(5, abs=1.5)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"cluster": "region", "strata": "village"}, "several strata"),
        ({"strata": "id"}, "Every stratum has one"),
        ({"shares": [0.5, 0.2]}, "adds up to 0.7"),
        ({"arms": {"a", "b"}}, "list of labels"),
        ({"match_size": 4}, "needs match="),
        ({"strata": "region", "treatment": "region"}, "would replace"),
    ],
)
def test_an_assignment_that_cannot_be_drawn_is_refused(keywords, message):
    with pytest.raises(rct.InputError, match=message):
        rct.assign(PEOPLE, **keywords)
