import numpy as np
import pytest

import bayesrct as rct
from bayesrct.datasets.colombia import simulate_colombia


def test_the_simulated_trial_has_the_papers_design():
    firms, stones, _ = simulate_colombia()
    assert (len(firms), firms["strata"].nunique()) == (200, 54)
    assert (firms.groupby("strata")["treat"].mean() == 0.5).all()
    assert 0.3 < (firms["value_lag5"] == 0).mean() < 0.6
    assert stones["group"].nunique() == 3
    assert (stones.groupby(["outcome", "expert"])["stones"].sum() == 20).all()


def test_the_stated_effects_are_what_differences_in_means_estimate():
    errors = []
    for seed in range(20):
        firms, _, effects = simulate_colombia(seed, effect=-1)
        errors.append(
            firms.groupby("treat")["exports_2020"].mean().diff()[1] - effects["exports_2020"]
        )
    assert effects["exports_2020"] < -0.2
    assert abs(np.mean(errors)) < 3 * np.std(errors) / np.sqrt(20)


def test_the_stratifying_covariates_are_not_shrunk_with_the_strata():
    firms = rct.datasets.simulate_colombia().firms
    assert (firms.groupby("strata")[["firm_size", "outlier"]].nunique() == 1).all(axis=None)
    firms["y"] = firms.exports_2020 + 5 * firms.outlier
    formula = "y ~ treat + firm_size + exported_before + export_practices + outlier + (1|strata)"
    fit = rct.fit(formula, firms, likelihood="model", sigma_by=[], seed=1)
    assert fit.rct.summary().loc["outlier", "mean"] == pytest.approx(5, abs=0.3)


def test_the_graduation_trials_secondary_outcomes_leave_the_rest_as_it_was():
    plain = rct.datasets.simulate_graduation(400, 8, seed=1)
    more = rct.datasets.simulate_graduation(400, 8, secondary_outcomes=True, seed=1)
    assert more.drop(columns=["later_savings", "later_business_income"]).equals(plain)
