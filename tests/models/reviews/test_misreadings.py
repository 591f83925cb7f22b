"""Sheets and questions that could be read in two ways get the right number, or a message."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from tests.reviews import (
    COUNTS,
    OUTCOMES,
    RUBIN,
    error_covariance,
    nested,
    normal,
    published,
    tables,
)

COLUMNS = ["v1", "v2"]
HAZARDS = pd.DataFrame({"study": list("ABC"), "y": [0.86, 0.91, 0.95], "low": [0.74, 0.83, 0.85]})
HAZARDS["high"] = [0.99, 1.0, 1.06]
LIMITS = {"lower": "low", "upper": "high"}


def pairs():
    """Five studies of two outcomes, whose variances are 0.04 and 0.09."""
    sheet = nested(sizes=[2] * 5).sort_values("row").reset_index(drop=True)
    return sheet.assign(
        outcome=["income", "jobs"] * 5, se=[0.2, 0.3] * 5, v1=[0.04, 0.01] * 5, v2=[0.01, 0.09] * 5
    )


def errors(sheet, **options):
    return rct.MetaModel(OUTCOMES, sheet, **options)._model.spec.known_sd


def test_a_dropped_row_does_not_turn_a_covariance_into_a_variance():
    for options in ({}, {"se": "se"}):
        with pytest.raises(rct.InputError, match=r"the study 1 .*keep its row"):
            errors(pairs().drop(index=2), covariance=COLUMNS, **options)
    kept = pairs().eval("y = y.where(row != 2)")
    assert errors(kept, covariance=COLUMNS) == pytest.approx(pairs().se.drop(index=2))
    assert errors(pairs().drop(index=3), covariance=COLUMNS, se="se") == pytest.approx(
        pairs().se.drop(index=3)
    )


def test_a_labelled_matrix_is_not_read_by_position_against_its_labels():
    matrix = pd.DataFrame(error_covariance(pairs(), 0.5))
    sheet = pairs().iloc[::-1]
    with pytest.raises(rct.InputError, match="in another order"):
        errors(sheet, covariance=matrix)
    assert errors(sheet, covariance=matrix.loc[sheet.index, sheet.index]) == pytest.approx(
        [0.3, 0.2] * 5
    )


def test_an_outcome_that_its_moderator_hides_has_no_pooled_estimate():
    sheet = pairs().eval("urban = study > 2").query("outcome == 'income' or not urban")
    fit = rct.meta("y ~ 0 + outcome + urban + (0 + outcome | study)", sheet, rho=0, seed=1)
    table = fit.rct.summary()
    assert table.loc["effect[jobs]", ["ols", "ols_se"]].isna().all()
    assert table.loc["effect[income]", "ols"] == pytest.approx(
        sheet.y[sheet.outcome == "income"].mean()
    )
    assert "report 'jobs' differ too little" in " ".join(table.attrs["notes"])
    assert fit.rct.with_prior(normal(0.1), arm="jobs").rct.effect().sel(arm="jobs").std() < 0.11


def test_the_only_study_of_an_outcome_cannot_be_left_out():
    fit = rct.meta(OUTCOMES, pairs().query("outcome == 'income' or study == 0"), seed=1)
    with pytest.raises(rct.NotApplicableError, match="One study alone reports 'jobs'"):
        fit.rct.leave_one_site_out()


def test_ratios_too_precise_to_lean_are_not_silently_taken_as_differences():
    assert "add ratio=True" in repr(rct.MetaModel(RUBIN, HAZARDS, **LIMITS))
    assert "add ratio=True" not in repr(rct.MetaModel(RUBIN, HAZARDS, ratio=True, **LIMITS))
    assert "add ratio=True" not in repr(
        rct.MetaModel(RUBIN, HAZARDS.set_index("study").sub(1).reset_index(), **LIMITS)
    )


def test_a_log_ratio_is_not_priced_plotted_or_made_a_prior_as_a_difference():
    fit = rct.meta(RUBIN, HAZARDS, ratio="risk", seed=1, **LIMITS)
    with pytest.raises(rct.NotApplicableError, match="log of the risk ratio"):
        fit.rct.cost_benefit(cost=1, value=-100)
    with pytest.raises(rct.NotApplicableError, match="control_mean="):
        fit.rct.new_site_prior()
    for plot in (rct.plots.plot_new_site, rct.plots.plot_update, rct.plots.plot_threshold):
        assert plot(fit).get_xlabel().endswith("(log risk ratio)")
    plt.close("all")


def test_one_table_of_counts_is_its_own_trial():
    fit = rct.meta("p(a, n) ~ 1 + (1|study)", tables().tail(1), seed=1, **COUNTS)
    # Under flat priors each arm's share has a beta posterior.
    assert fit.rct.effect().mean() == pytest.approx(9 / 302 - 16 / 292, abs=0.002)


def test_a_moderator_of_counts_is_told_from_its_slope_on_the_control_arm():
    model = rct.MetaModel("p(a, n) ~ year + (1|study)", tables(), **COUNTS)
    assert "starts with 'treat:'" in repr(model)
    assert "treat:year" in model.priors.index
    assert "starts with" not in repr(rct.MetaModel("p(a, n) ~ 1 + (1|study)", tables(), **COUNTS))


def test_each_selection_weight_can_be_fixed():
    priors = {"selection": rct.Prior("DiracDelta", c=[0.6, 0.2])}
    fit = rct.meta(RUBIN, published(), selection=[0.025, 0.5], priors=priors, seed=1)
    assert np.allclose(fit.rct.selection_weights(), [0.6, 0.2])
