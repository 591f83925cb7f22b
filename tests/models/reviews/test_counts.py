import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from tests.reviews import COUNTS, normal, tables
from tests.trials import assert_moments

FORMULA = "p(a, n) ~ 1 + (1|study)"
NO_VARIATION = {"sd(1|study)": 0, "sd(treat|study)": 0}


def test_zero_cells_enter_by_the_exact_binomial_likelihood():
    sheet = tables().iloc[[0, 3]]
    priors = NO_VARIATION | {"effect": normal(0.1), "control_mean": normal(0.1)}
    fit = rct.meta("p(a, n) ~ 1 + (1||study)", sheet, priors=priors, seed=1, **COUNTS)
    control, treated = np.meshgrid(*[np.arange(0.0002, 0.3, 0.0004)] * 2)
    # No treated person had the event, and 2 of the 70 controls did.
    density = stats.binom.pmf(0, 70, treated) * stats.binom.pmf(2, 70, control)
    density *= stats.norm.pdf(treated - control, 0, 0.1) * stats.norm.pdf(control, 0, 0.1)
    # The control mean's prior is normalised over the values that the effect leaves possible.
    effect = treated - control
    density /= stats.norm.cdf(1 - effect.clip(min=0), 0, 0.1) - stats.norm.cdf(
        (-effect).clip(min=0), 0, 0.1
    )
    assert_moments(fit.rct.effect(), effect, density)


def test_a_row_for_each_study_is_the_trial_with_a_row_for_each_arm():
    sheet = tables()
    by_arm = pd.concat(
        [sheet.assign(treat=0, a=sheet.c, n=sheet.m), sheet.assign(treat=1)]
    ).sort_values(["study", "treat"])
    expected = rct.Model(
        "p(a, n) ~ treat * year + (1 + treat | study)",
        by_arm,
        family="binomial",
        likelihood="model",
    )
    for model in (
        rct.MetaModel("p(a, n) ~ year + (1|study)", sheet, **COUNTS),
        rct.MetaModel("cbind(a, n - a) ~ year + (1|study)", sheet.iloc[::-1], **COUNTS),
        rct.MetaModel("p(a, n) ~ treat * year + (1 + treat | study)", by_arm, family="binomial"),
    ):
        assert model.priors.equals(expected.priors)
        for name in ("y", "x", "counts"):
            assert np.array_equal(
                getattr(model._model.spec, name), getattr(expected._model.spec, name)
            )


def test_a_study_without_events_is_kept_and_is_not_shown_as_exact():
    fit = rct.meta(FORMULA, tables(), seed=1, **COUNTS)
    own = fit.rct.own_estimates().sel(site="D")
    assert [own["mean"], own["sd"]] == pytest.approx([0, np.sqrt(2 * (1 / 32) * (31 / 32) / 32)])
    assert 0.2 < fit.rct.odds_ratio().median() < 1


def test_a_table_left_out_is_scored_by_the_probability_of_its_counts():
    sheet = tables()[:3]
    priors = NO_VARIATION | {
        "effect": normal(1e-6, mu=-0.02),
        "control_mean": normal(1e-6, mu=0.05),
    }
    found = rct.meta(
        "p(a, n) ~ 1 + (1||study)", sheet, priors=priors, seed=1, **COUNTS
    ).rct.leave_one_site_out()
    expected = stats.binom.logpmf(sheet.a, sheet.n, 0.03) + stats.binom.logpmf(
        sheet.c, sheet.m, 0.05
    )
    assert found["elpd"].values == pytest.approx(expected, abs=1e-3)
    assert found["predicted"].values == pytest.approx(-0.02, abs=1e-5)
    treated, control = np.meshgrid(np.arange(41), np.arange(41))
    probability = stats.binom.pmf(treated, 40, 0.03) * stats.binom.pmf(control, 40, 0.05)
    below = (
        probability[treated - control < -2].sum() + probability[treated - control == -2].sum() / 2
    )
    assert found["prob_below"].sel(site="A") == pytest.approx(below, abs=0.005)
