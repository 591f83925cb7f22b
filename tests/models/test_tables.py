"""A table of counts, or of cells' summaries, has the answers of its people."""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct

CELLS = pd.DataFrame({"treat": [0, 1], "m": [20.0, 24.0], "sd": [10.0, 12.0], "n": [200, 200]})
CELLS["total"] = CELLS.m * CELLS.n


def as_table(people, by):
    """The lost have rows of their own, with a size and no outcome."""
    groups = people.assign(lost=people.y.isna()).groupby([*by, "lost"]).y
    table = groups.agg(m="mean", sd="std", n="size").reset_index()
    return table.assign(events=(table.m * table.n).round())


@pytest.mark.parametrize("outcome", ["I(m * 100)", "I(m / 12)", "log(m)", "scale(m)"])
def test_cells_whose_means_alone_would_be_transformed_are_refused(outcome):
    with pytest.raises(rct.InputError, match="same units"):
        rct.Model(f"{outcome} ~ treat", CELLS, n="n", sd="sd")


@pytest.mark.parametrize(
    "outcome", ["I(m)", "I(100 - m)", "I(-1 * m)", "I(-(m - 1e-5))", "center(m)", "I(total / n)"]
)
def test_a_sign_or_a_constant_leaves_the_error_of_cells(outcome):
    summary = rct.fit(f"{outcome} ~ treat", CELLS, n="n", sd="sd", seed=1).rct.summary()
    assert summary.loc["effect", "ols_se"] == pytest.approx(np.hypot(10, 12) / 200**0.5)


def schools():
    return rct.datasets.eight_schools().eval("ratio = exp(estimate / 50)\nse = se / 50")


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("I(estimate / 50)", {}),
        ("I(100 * estimate / se)", {}),
        ("np.multiply(estimate, 100)", {}),
        ("I(ratio ** 10)", {"ratio": True}),
        ("np.exp(10 * ratio)", {"ratio": True}),
        ("I(100 * estimate - 100 * 0.05)", {}),
        ("round(estimate * 100, 1)", {}),
        ("standardize(estimate)", {}),
        ("sqrt(ratio)", {"ratio": True}),
        ("I(ratio + 1)", {"ratio": True}),
    ],
)
def test_a_review_refuses_to_rescale_its_estimates_without_their_errors(outcome, options):
    with pytest.raises(rct.InputError, match="same units"):
        rct.MetaModel(f"{outcome} ~ 1 + (1|school)", schools(), **options)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [("I(-1 * np.log(ratio))", {}), ("log(1 / ratio)", {}), ("I(1 / ratio)", {"ratio": True})],
)
def test_a_review_may_turn_its_estimates_round(outcome, options):
    summary = rct.meta(f"{outcome} ~ 1 + (1|school)", schools(), seed=1, **options).rct.summary()
    assert summary.loc["effect", "ols"] == pytest.approx(-7.7 / 50, abs=0.001)


def test_a_small_table_of_many_people_has_their_curve():
    rng = np.random.default_rng(1)
    people = pd.DataFrame({"treat": np.arange(20_000) % 2, "age": rng.integers(4, 13, 20_000) * 5})
    effect = 0.3 * ((people.age - 40) / 20) ** 2
    people["y"] = 1.0 * (rng.random(20_000) < 0.3 + people.treat * effect)
    table = as_table(people, ["treat", "age"])
    fit = rct.fit("p(events, n) ~ treat + age", table, family="binomial", seed=1)
    curve = fit.rct.effect_curve("age", at=[20, 40, 60]).mean(["chain", "draw"])
    means = people.groupby(["treat", "age"]).y.mean()
    np.testing.assert_allclose(curve, (means[1] - means[0])[[20, 40, 60]], atol=0.002)


def test_a_table_shows_that_the_arms_lose_different_people_as_clearly_as_its_people_do():
    rng = np.random.default_rng(1)
    people = pd.DataFrame({"treat": np.arange(2000) % 2, "old": rng.integers(2, size=2000)})
    is_lost = rng.random(2000) < np.where(people.treat == people.old, 0.15, 0.25)
    people["y"] = np.where(is_lost, np.nan, rng.integers(2, size=2000))
    table = as_table(people, ["treat", "old"])
    of_table = rct.fit("p(events, n) ~ treat + old", table, family="binomial", seed=1)
    expected = rct.fit("y ~ treat + old", people, seed=1).rct.attrition()["selection_p_value"]
    assert expected < 1e-4
    np.testing.assert_allclose(of_table.rct.attrition()["selection_p_value"], expected)


def test_cells_of_small_strata_that_lost_an_arm_have_the_estimate_of_their_people():
    rng = np.random.default_rng(1)
    treated = np.repeat([1, 3], 40)
    rows = [(block, int(at < own)) for block, own in enumerate(treated) for at in range(own + 3)]
    people = pd.DataFrame(rows, columns=["block", "treat"])
    y = rng.normal(2 * people.treat * (people.block < 40), 0.5)
    people["y"] = np.where(rng.random(len(y)) < 0.35, np.nan, y)
    cells = as_table(people, ["block", "treat"])
    found = rct.fit("m ~ treat", cells, strata="block", n="n", sd="sd", seed=1).rct.summary()
    expected = rct.fit("y ~ treat", people, strata="block", seed=1).rct.summary()
    np.testing.assert_allclose(*(one.loc["effect", ["ols", "ols_se"]] for one in (found, expected)))


@pytest.mark.parametrize("of_counts", [True, False])
def test_a_lost_row_of_unknown_size_is_not_counted_as_no_one(of_counts, tmp_path):
    table = pd.DataFrame({"treat": [0, 1, 0, 1], "n": [100, 100, np.nan, 30], "sd": 10})
    table["y"] = [40, 60, np.nan, np.nan]
    if of_counts:
        fit = rct.fit("p(y, n) ~ treat", table, family="binomial", seed=1)
    else:
        fit = rct.fit("y ~ treat", table, n="n", sd="sd", seed=1)
    rct.save(fit, tmp_path / "fit.nc")
    fit = rct.load(tmp_path / "fit.nc")
    assert any("Attrition is unknown" in note for note in fit.rct.summary().attrs["notes"])
    for question in (fit.rct.attrition, fit.rct.tipping_point):
        with pytest.raises(rct.NotApplicableError, match="the rows 2 have none"):
            question()
    fit.rct.report(tmp_path / "report.html", cost=0.1, value=1)
    assert (tmp_path / "report.html").exists()
