"""What the layers above may know of the engine that ran."""

from pathlib import Path

import pytest

import bayesrct as rct
from bayesrct.posterior.sampling import is_quick_to_refit
from tests.trials import assert_same_posterior, firms, linked_trial

SAVED = Path(__file__).resolve().parents[1] / "saved"


@pytest.mark.parametrize("name", ["collapsed", "compiled"])
def test_either_fast_engine_s_name_runs_the_one_that_suits_the_model(name):
    options = {"engine": name, "seed": 1, "likelihood": "model"}
    trial = linked_trial("bernoulli")
    review = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), engine=name)
    assert review.attrs["engine"] == "quadrature"
    assert rct.fit("y ~ treat", trial, **options).attrs["engine"] == "collapsed"
    assert rct.fit("y ~ treat", trial, family="bernoulli", **options).attrs["engine"] == "compiled"


def test_a_default_fit_is_quick_to_refit_and_a_model_as_written_with_a_link_is_not():
    fit = rct.fit("y ~ treat", linked_trial("bernoulli"), family="bernoulli", seed=1)
    assert is_quick_to_refit(fit)
    assert not is_quick_to_refit(fit.rct.as_written())


def test_a_fit_from_a_format_1_file_says_whether_it_is_quick_to_refit():
    trees = [rct.load(path) for path in sorted(SAVED.glob("format_1*.nc"))]
    fits = [tree for tree in trees if "engine" in getattr(tree, "attrs", {})]
    assert {(fit.attrs["engine"], is_quick_to_refit(fit)) for fit in fits} == {
        ("collapsed", True),
        ("bambi", False),
    }


def test_half_an_orbit_draws_the_posterior_that_whole_trajectories_do(monkeypatch):
    trial = firms(400).assign(y=lambda rows: (rows.y > rows.y.median()) * 1)
    model = rct.Model("y ~ treat + x + (1|strata)", trial, family="bernoulli", likelihood="model")
    cut = model.fit(seed=1)
    # A short run is never cut off.
    monkeypatch.setattr("bayesrct.engines.compiled.sampler.FULL_RUN", 10_000)
    whole = model.fit(seed=2)
    assert cut.sample_stats["n_steps"].max() == 7 < whole.sample_stats["n_steps"].max()
    assert_same_posterior(cut.rct.effect(), whole.rct.effect())
    assert_same_posterior(cut.posterior["sd"].squeeze(), whole.posterior["sd"].squeeze())
