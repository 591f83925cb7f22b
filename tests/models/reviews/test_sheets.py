import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from tests.reviews import (
    COUNTS,
    NESTED,
    OUTCOMES,
    RUBIN,
    error_covariance,
    nested,
    outcomes,
    published,
    same,
    tables,
)

LIMITS = {"lower": "low", "upper": "high"}


def spec_of(formula, sheet, **options):
    return rct.MetaModel(formula, sheet, **options)._model.spec


def with_limits(level=0.95):
    sheet = published()
    margin = stats.norm.isf((1 - level) / 2) * sheet.se
    return sheet.assign(low=sheet.y - margin, high=sheet.y + margin, v=sheet.se**2)


def ratios():
    sheet = with_limits()
    return sheet.assign(**np.exp(sheet[["y", "low", "high"]]))


@pytest.mark.parametrize(
    ("sheet", "formula", "options"),
    [
        (with_limits(), RUBIN, {"variance": "v"}),
        (with_limits(), RUBIN, LIMITS),
        (with_limits(0.9), RUBIN, LIMITS | {"level": 0.9}),
        (with_limits(0.9), RUBIN, LIMITS | {"level": 90}),
        (ratios(), RUBIN, LIMITS | {"ratio": True}),
        (ratios(), RUBIN, {"ratio": "risk"}),
        (with_limits(), "exp(y) ~ (1|study)", {"variance": "v", "ratio": "odds"}),
    ],
)
def test_each_way_of_reporting_gives_the_same_estimates_and_errors(sheet, formula, options):
    spec = spec_of(formula, sheet, **options)
    assert spec.y == pytest.approx(published().y)
    assert spec.known_sd == pytest.approx(published().se)


def test_hackshaws_printed_ratios_give_the_logs_and_variances_of_metadat(shared_csv):
    sheet = shared_csv("hackshaw1998")
    spec = spec_of("or ~ 1 + (1|study)", sheet, lower="or.lb", upper="or.ub", ratio="odds")
    assert spec.y == pytest.approx(sheet.yi)
    assert spec.known_sd**2 == pytest.approx(sheet.vi, rel=1e-4)


@pytest.mark.parametrize(
    ("sheet", "options", "message"),
    [
        (ratios().round(2), {}, r"not symmetric .* the study \d.*likely ratios.*ratio=True"),
        (ratios().assign(y=published().y), {}, "look like logs, and the limits like ratios"),
        (
            with_limits().eval("y = y + 0.4\nlow = low + 0.4\nhigh = high + 0.4"),
            {"ratio": True},
            "Leave ratio= out",
        ),
        (
            with_limits().eval("y = y * (1 - 2 * (study == 4))"),
            {},
            "for the study 4: .*a lost sign",
        ),
        (with_limits().eval("low = high"), {}, "'high' must hold limits above those in 'low'"),
        (
            with_limits().assign(low=[np.nan] + [-1] * 11),
            {},
            "'low' must hold a limit .* the study 0",
        ),
        (with_limits().eval("y = y - 0.2"), {"ratio": True}, r"above zero \(for logs, write exp"),
    ],
)
def test_limits_that_do_not_suit_their_estimates_are_refused_with_the_rows_and_the_cause(
    sheet, options, message
):
    with pytest.raises(rct.InputError, match=message):
        rct.MetaModel(RUBIN, sheet, **LIMITS, **options)


def test_rounding_is_no_asymmetry_and_a_slight_one_is_noted():
    assert "symmetric" not in repr(rct.MetaModel(RUBIN, with_limits().round(1), **LIMITS))
    leaning = with_limits().eval("high = high + (study == 4) * se")
    assert "not quite symmetric about the estimate for the study 4." in repr(
        rct.MetaModel(RUBIN, leaning, **LIMITS)
    )


def test_each_form_of_covariance_gives_the_same_model():
    sheet = nested().assign(se=lambda rows: rows.groupby("study").se.transform("mean"))
    matrix = error_covariance(sheet, 0.5)
    banded = pd.DataFrame(
        [pd.Series(row[own]) for row, own in zip(matrix, same(sheet), strict=True)]
    ).add_prefix("v")
    sheet = sheet.join(banded).assign(shared=sheet.se**2 / 2)
    # A row without an estimate keeps its place among the columns.
    sheet.loc[sheet.study.eq(3).idxmax(), "y"] = np.nan
    expected = spec_of(NESTED, sheet, rho=0.5)
    for covariance in (
        "shared",
        list(banded.columns),
        matrix,
        pd.DataFrame(matrix),
        matrix.tolist(),
    ):
        spec = spec_of(NESTED, sheet, covariance=covariance)
        assert spec.error_correlation == pytest.approx(expected.error_correlation)
        assert spec.known_sd == pytest.approx(expected.known_sd)


def test_the_word_estimate_needs_no_column_and_may_be_that_of_tied_figures():
    sheet = nested().assign(y=lambda rows: rows.y.round(1))
    expected = rct.meta(NESTED, sheet, seed=1).rct.effect()
    assert rct.meta("y ~ 1 + (1|study/estimate)", sheet, seed=1).rct.effect().equals(expected)
    renamed = sheet.rename(columns={"y": "estimate"})
    assert (
        rct.meta("estimate ~ 1 + (1|study/estimate)", renamed, seed=1).rct.effect().equals(expected)
    )
    with pytest.raises(rct.InputError, match=r"'estimate' \(in the formula\) is not a column"):
        rct.MetaModel("estimate ~ 1 + (1|study/estimate)", sheet)


def test_the_sheet_is_not_changed():
    sheet = nested()
    rct.MetaModel("y ~ x + (1|study/estimate)", sheet)
    assert sheet.equals(nested())


MATRIX = error_covariance(nested(), 0.5)


@pytest.mark.parametrize(
    ("formula", "sheet", "options", "message"),
    [
        (RUBIN, nested(), {}, r"several estimates for 1, .*Write \(1\|study/estimate\)"),
        (NESTED, nested().assign(row=1), {}, "'row' has one label in several rows of the study 1"),
        ("y ~ (1|study/x/row)", nested(), {}, "one group term"),
        (
            "y ~ x + (1|study/row)",
            nested().eval("x = x.where(row != 3)"),
            {},
            "'x' is missing for the study 1 .rows",
        ),
        ("y ~ 0 + x + (1|study/row)", nested(), {}, "needs its intercept"),
        ("y ~ 1", nested(), {"rho": 0.5}, "within studies"),
        (NESTED, nested(), {"rho": 1}, "below 1"),
        (NESTED, nested(), {"rho": -0.5}, "6 estimates can't all"),
        (NESTED, nested(), {"rho": 0.5, "covariance": MATRIX}, "Keep one"),
        (NESTED, nested(), {"covariance": MATRIX[1:, 1:]}, "the data has 16 rows"),
        (NESTED, nested(), {"covariance": MATRIX[::-1, ::-1]}, "links rows of different studies"),
        (
            NESTED,
            nested(),
            {"covariance": 4 * MATRIX, "se": "se"},
            "not the squared standard errors",
        ),
        (
            NESTED,
            nested(),
            {"covariance": error_covariance(nested(), 1)},
            "positive definite matrix for the study 1",
        ),
        (NESTED, nested(), {"covariance": "se"}, "one covariance for each study"),
        (NESTED, nested(), {"covariance": ["se", "x"]}, "names 2 columns, but the study 1"),
        (NESTED, nested(), {"selection": [0.025]}, "one row for each study"),
        (NESTED, nested(), {"control_mean": "x", "control_se": "se"}, "joint model takes one row"),
        (OUTCOMES, outcomes(), {"selection": [0.025]}, "of one outcome"),
        (
            OUTCOMES,
            outcomes().eval("outcome = outcome.where(row != 5)"),
            {},
            "'outcome' is missing for the study 2",
        ),
        (RUBIN, published(), {"se": "se", "variance": "se"}, "se= and variance= both"),
        (RUBIN, published(), {"lower": "x"}, "both lower= and upper="),
        (RUBIN, published(), {"level": 0.9}, "summary.prob=."),
        (RUBIN, published(), {"variance": "x"}, "positive variances"),
        (RUBIN, published(), {"ratio": "OR"}, "'odds', 'risk'"),
        (RUBIN, published(), {"selection": [2.5]}, "between 0 and 1"),
        (RUBIN, published(), {"selection": True}, "between 0 and 1"),
        (RUBIN, published().eval("y = -y"), {"selection": [0.025]}, "alternative='less'"),
        (RUBIN, published(), {"family": "poisson"}, "or 'binomial'"),
        ("p(a, n) ~ (1|study)", tables(), {}, "Add family='binomial'"),
        ("p(a, n) ~ (1|study)", tables(), {"family": "binomial"}, "control_events="),
        ("p(a, n) ~ 1", tables(), COUNTS, "a row for each study"),
        (
            "p(a, n) ~ (1|study)",
            tables(),
            COUNTS | {"selection": [0.025]},
            "selection= is for reported estimates",
        ),
        (
            "p(a, n) ~ (1|study)",
            tables().replace({"a": {0: 0.5}}),
            COUNTS,
            "the study 'A', 'D' are not a two-by-two",
        ),
        ("p(a, n) ~ (1|study)", tables().replace({"c": {15: 300}}), COUNTS, "300 of 290 controls"),
        (
            "p(a, n) ~ (1|study)",
            tables().replace({"B": "A"}),
            COUNTS,
            "several tables of counts for the study 'A'",
        ),
        ("p(a, n) ~ (1|study)", tables().replace({"E": "Total"}), COUNTS, "summary of the others"),
    ],
)
def test_what_cannot_be_fitted_is_refused_before_sampling(formula, sheet, options, message):
    with pytest.raises(rct.InputError, match=message):
        rct.MetaModel(formula, sheet, **options)
