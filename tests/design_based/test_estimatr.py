"""The design-based columns against R's estimatr. estimatr.R wrote the frozen results, and holds each call."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.design_based.regression import regress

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
        ("pairs_of_clusters", "y ~ by_school_pair", {"cluster": "school", "strata": "school_pair"}, True),
        ("as_written", "y ~ by_school + x", {"cluster": "school", "strata": "district", "adjust_shares": False}, True),
    ],
)
def test_the_ols_column_is_estimatrs(name, formula, design, same_df):
    # Where the degrees of freedom differ, estimatr counts units or takes Welch's, and ours are Satterthwaite's.
    ols = rct.Model(formula, PEOPLE, treatment=formula.split()[2], **design)._problem.spec.ols
    expected = estimatr(name).iloc[: len(ols.df)]
    np.testing.assert_allclose(ols.estimates.value[1:], expected["estimate"], rtol=1e-7)
    np.testing.assert_allclose(ols.estimates.se[1:], expected["std.error"], rtol=1e-7)
    if same_df:
        np.testing.assert_allclose(ols.df, expected["df"], rtol=1e-7)


def test_the_ols_columns_of_subgroups_are_estimatrs():
    fit = rct.fit("y ~ by_village * old", PEOPLE, treatment="by_village", cluster="village", seed=1)
    found = fit.rct.subgroup_summary("old").loc["effect"].loc[["0", "difference"]]
    expected = estimatr("subgroups").loc[["by_village", "by_village:old"]]
    np.testing.assert_allclose(found["ols"], expected["estimate"], rtol=1e-7)
    np.testing.assert_allclose(found["ols_se"], expected["std.error"], rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "arm", "strata", "clusters"),
    [("weighted", "by_school", "district", "school"), ("weighted_people", "simple", "four", "person")],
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
