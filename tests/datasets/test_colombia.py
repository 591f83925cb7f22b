import numpy as np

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
        errors.append(firms.groupby("treat")["exports_2020"].mean().diff()[1] - effects["exports_2020"])
    assert effects["exports_2020"] < -0.2
    assert abs(np.mean(errors)) < 3 * np.std(errors) / np.sqrt(20)
