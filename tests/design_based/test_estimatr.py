"""The design-based columns against R's estimatr. estimatr.R wrote the frozen results,
and holds each call.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.design_based.regression.least_squares import regress

FROZEN = json.loads((Path(__file__).parent / "estimatr.json").read_text())
PEOPLE = pd.DataFrame(FROZEN["people"])


def estimatr(name):
    return pd.DataFrame(FROZEN["results"][name]["table"]).set_index("term")


@pytest.mark.parametrize(
    ("name", "formula", "design", "same_df"),
    [
        ("difference", "y ~ simple", {}, True),
        ("difference_hc2", "y ~ simple", {}, False),
        ("lin", "y ~ simple + x + old", {}, True),
        ("lin_three_arms", "y ~ three + x", {"control": 0}, True),
        ("blocked", "y ~ blocked", {"strata": "block"}, False),
        ("pairs", "y ~ paired", {"strata": "pair"}, True),
        ("fours", "y ~ in_fours", {"strata": "four"}, True),
        ("clusters", "y ~ by_village", {"cluster": "village"}, True),
        ("lin_clusters", "y ~ by_village + x", {"cluster": "village"}, True),
        ("blocked_clusters", "y ~ by_school", {"cluster": "school", "strata": "district"}, False),
        (
            "pairs_of_clusters",
            "y ~ by_school_pair",
            {"cluster": "school", "strata": "school_pair"},
            True,
        ),
        (
            "as_written",
            "y ~ by_school + x",
            {"cluster": "school", "strata": "district", "likelihood": "model"},
            True,
        ),
    ],
)
def test_the_ols_column_is_estimatrs(name, formula, design, same_df):
    # Where the degrees of freedom differ, estimatr counts units or takes Welch's, and ours are
    # Satterthwaite's.
    ols = rct.Model(formula, PEOPLE, treatment=formula.split()[2], **design)._model.spec.ols
    expected = estimatr(name).iloc[: len(ols.estimates.df[1:])]
    np.testing.assert_allclose(ols.estimates.value[1:], expected["estimate"], rtol=1e-7)
    np.testing.assert_allclose(ols.estimates.se[1:], expected["std.error"], rtol=1e-7)
    if same_df:
        np.testing.assert_allclose(ols.estimates.df[1:], expected["df"], rtol=1e-7)


def test_the_ols_columns_of_subgroups_are_estimatrs():
    fit = rct.fit("y ~ by_village * old", PEOPLE, treatment="by_village", cluster="village", seed=1)
    found = fit.rct.subgroup_summary("old").loc["effect"].loc[["0", "difference"]]
    expected = estimatr("subgroups").loc[["by_village", "by_village:old"]]
    np.testing.assert_allclose(found["ols"], expected["estimate"], rtol=1e-7)
    np.testing.assert_allclose(found["ols_se"], expected["std.error"], rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "arm", "strata", "clusters"),
    [
        ("weighted", "by_school", "district", "school"),
        ("weighted_people", "simple", "four", "person"),
    ],
)
def test_weighted_errors_and_their_degrees_of_freedom_are_estimatrs(name, arm, strata, clusters):
    found = regress(
        PEOPLE["y"].to_numpy(),
        PEOPLE[[arm, "x"]].to_numpy(),
        np.eye(2),
        weights=PEOPLE["weight"].to_numpy(),
        strata=PEOPLE[strata].to_numpy(),
        clusters=PEOPLE[clusters].to_numpy(),
    )
    np.testing.assert_allclose(np.c_[found.value, found.se, found.df], estimatr(name), rtol=1e-7)


def assert_row(row, expected):
    np.testing.assert_allclose(
        row[["ols", "ols_se"]].astype(float), expected[["estimate", "std.error"]], rtol=1e-7
    )
    margin = stats.t.ppf(0.975, expected["df"]) * expected["std.error"]
    np.testing.assert_allclose(row["ols_upper"] - row["ols"], margin, rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "formula", "design", "row"),
    [
        ("sampling_weights", "y ~ simple", {"weights": "weight"}, "effect"),
        ("lin_weights", "y ~ simple + x + old", {"weights": "weight"}, "effect"),
        (
            "weighted_clusters",
            "y ~ by_village",
            {"weights": "weight", "cluster": "village"},
            "effect",
        ),
        ("first_stage", "y ~ simple", {"takeup": "took"}, "take-up"),
        ("two_stage", "y ~ simple", {"takeup": "took"}, "complier effect"),
        ("two_stage_lin", "y ~ simple + x", {"takeup": "took"}, "complier effect"),
        (
            "two_stage_clusters",
            "y ~ by_village",
            {"takeup": "village_took", "cluster": "village"},
            "complier effect",
        ),
        (
            "two_stage_weights",
            "y ~ by_village",
            {"takeup": "village_took", "cluster": "village", "weights": "weight"},
            "complier effect",
        ),
    ],
)
def test_weighted_and_two_stage_columns_are_estimatrs(name, formula, design, row):
    summary = rct.fit(formula, PEOPLE, treatment=formula.split()[2], seed=1, **design).rct.summary()
    assert_row(summary.loc[row], estimatr(name).iloc[0])


def test_a_factorial_s_main_effects_and_interaction_are_estimatrs():
    summary = rct.fit(
        "y ~ simple * second", PEOPLE, treatment=["simple", "second"], seed=1
    ).rct.summary()
    rows = ["main effect[simple]", "main effect[second]", "interaction[simple:second]"]
    for row, (_, expected) in zip(rows, estimatr("factorial").iterrows(), strict=True):
        assert_row(summary.loc[row], expected)


def test_the_difference_in_attrition_is_estimatrs():
    people = PEOPLE.assign(y=PEOPLE["y"].mask(PEOPLE["lost"] == 1))
    found = rct.fit(
        "y ~ by_village", people, treatment="by_village", cluster="village", seed=1
    ).rct.attrition()
    expected = estimatr("attrition").iloc[0]
    assert found["difference"].item() == pytest.approx(expected["estimate"])
    assert found["se"].item() == pytest.approx(expected["std.error"])
