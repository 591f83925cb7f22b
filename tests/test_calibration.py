"""A quick version of benchmarks/calibration.py."""

import pytest
from scipy import stats

from benchmarks.calibration import MODELS, coverage, rank_p_values


@pytest.mark.parametrize("model", MODELS)
def test_true_values_rank_uniformly_among_their_posterior_draws(model):
    assert rank_p_values(model, 60).min() > 0.001


@pytest.mark.parametrize(
    "scenario", ["a fifth treated, with three times the SD", "strata treated at 20% and 70%", "20 unequal clusters"]
)
def test_the_default_interval_covers_the_effect(scenario):
    assert coverage(scenario, 40)["coverage"] >= stats.binom.ppf(0.001, 40, 0.95) / 40
