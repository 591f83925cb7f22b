"""Quick versions of benchmarks/calibration.py and benchmarks/study."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.engines.collapsed import reduction as collapsed
from bayesrct.engines.quadrature import engine as quadrature
from benchmarks.calibration import MODELS, rank_p_values
from benchmarks.study.composed import Composed
from benchmarks.study.judging import fit_effects, judge, replicate

TRIALS = 40
PLAIN = {
    "sites": 1,
    "arms": 2,
    "units": 400,
    "treated": 0.5,
    "strata": "none",
    "clusters": 0,
    "attrition": "none",
}
PLAIN |= {"outcome": "normal", "effect": "varying", "covariate": "none", "moderator": "none"}
SLICE = {
    "small strata": {
        "strata": "1 in 2 or in 5",
        "attrition": "by stratum and arm",
        "covariate": "nonlinear",
    },
    "clusters": {
        "clusters": 100,
        "cluster sizes": "5 or 50",
        "size goes with": "effect",
        "moderator": "within clusters",
    },
    "sites": {"sites": 8, "units": 100, "outcome": "skewed"},
    "wrong family": {"family": "poisson", "outcome": "counts", "covariate": "skewed"},
}


def is_calibrated(model):
    return rank_p_values(model, 60).min() > 0.001


@pytest.mark.parametrize("model", MODELS)
def test_true_values_rank_uniformly_among_their_posterior_draws(model):
    assert is_calibrated(model)


@pytest.mark.parametrize("model", MODELS)
def test_the_same_check_fails_an_engine_whose_likelihood_counts_every_row_four_times(
    model, monkeypatch
):
    reduce = collapsed.reduce

    def overconfident(*args):
        reduction = reduce(*args)
        layout = reduction.layout
        counted = {name: 4 * getattr(layout, name) for name in ("cross", "cell_count", "part_sums")}
        return replace(reduction, layout=layout._replace(**counted))

    monkeypatch.setattr(collapsed, "reduce", overconfident)
    rows = quadrature.Rows
    monkeypatch.setattr(
        quadrature, "Rows", lambda small, table: rows(replace(small, se=small.se / 2), table)
    )
    assert not is_calibrated(model)


@pytest.mark.parametrize("name", SLICE)
def test_every_effect_of_a_composed_trial_is_centred_and_covered(name):
    traits = SLICE[name]
    design = Composed(
        name, Composed.draw(0, 0).traits | PLAIN | traits, traits.get("family", "gaussian")
    )
    table = judge(replicate(design, range(TRIALS)), design.skewed)
    assert (table["coverage"] >= stats.binom.ppf(0.001, TRIALS, 0.95) / TRIALS).all()
    # The mean over the sample has the average's bias and a smaller SD. docs/figures.md gives its
    # size under skew.
    assert (table["bias"].drop("sample", errors="ignore").abs() < 3.3 / np.sqrt(TRIALS)).all()
    assert table["width ratio"].median() < 1.2


def test_the_study_fits_the_effects_that_rct_fit_reports():
    trial = Composed("one", Composed.draw(0, 0).traits | PLAIN | SLICE["sites"]).trial(
        np.random.default_rng(0)
    )
    whole = rct.fit(trial.formula, trial.data, **trial.options, seed=1, chains=1)
    np.testing.assert_allclose(
        fit_effects(trial, seed=1)[0].rct.site_effects(), whole.rct.site_effects()
    )


def test_the_study_fails_an_interval_that_is_too_narrow_or_off_centre():
    errors = np.random.default_rng(0).normal(size=1000)
    for shift, sd, passes in [(0, 1, True), (0, 0.8, False), (0.3, 1.2, False)]:
        records = pd.DataFrame(
            {"error": errors + shift, "sd": sd, "covers": abs(errors + shift) < 1.96 * sd}
        )
        records = records.assign(
            estimand="average", replication=range(1000), width=1, **{"design width": 1}
        )
        assert (
            judge(records.assign(**{"design covers": 1}), skewed=False)["passes"].item() == passes
        )
