"""Results of a few figures print whole, and stay Datasets."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesrct as rct
from bayesrct.core.table import format_number
from tests.trials import firms

SITES = [f"<site {number}>" for number in range(12)]


@pytest.fixture(scope="module", params=[2, 3], ids=["two arms", "three arms"])
def fit(request):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"site": np.repeat(SITES, 60), "treat": np.arange(720) % request.param})
    data["y"] = (data.treat + rng.normal(size=720)).mask(rng.random(720) < 0.1)
    return rct.fit("y ~ treat + (1 + treat || site)", data, control=0, seed=1)


@pytest.mark.parametrize("question", ["pooling", "attrition", "bounds"])
def test_every_figure_is_printed_with_a_note(fit, question):
    result = getattr(fit.rct, question)()
    words = repr(result).split()
    for name, values in result.data_vars.items():
        assert name in words
        assert {
            format_number(value) for value in values.to_numpy().ravel() if np.isfinite(value)
        } <= set(words)
    assert result.attrs["notes"][0] in " ".join(words)
    assert "xarray" not in repr(result)


@pytest.mark.parametrize("question", ["pooling", "attrition", "bounds"])
def test_a_printed_result_is_a_dataset_that_can_be_saved(fit, question, tmp_path):
    result = getattr(fit.rct, question)()
    assert isinstance(result, xr.Dataset)
    rct.save(result, tmp_path / "result.nc")
    assert rct.load(tmp_path / "result.nc").equals(result)


def test_a_selection_prints_as_a_table_and_labels_stay_text_in_a_notebook(fit):
    effects = fit.rct.pooling().sel(parameter="effect")
    assert all(site in repr(effects) for site in SITES)
    assert "&lt;site 0&gt;" in effects._repr_html_()
    assert "<site 0>" not in effects._repr_html_()


def test_a_result_joined_with_draws_is_abridged(fit):
    assert len(repr(fit.rct.pooling() * fit.rct.site_effects()).splitlines()) < 30


def test_no_dataset_of_figures_prints_as_xarray_s(fit, tmp_path):
    prior = rct.ElicitedPrior(1, 0.5, 1)
    rct.save(fit.rct.heterogeneity(), tmp_path / "result.nc")
    forest = rct.causal_forest("y ~ x", firms(80).drop(columns="strata"), n_trees=50, seed=1)
    for result in [
        fit.rct.compare_pooling(),
        rct.load(tmp_path / "result.nc"),
        rct.plan(prior, n=[100, 200], outcome_sd=1),
        rct.check_realised({"experts": prior}, realised=0.8),
        forest.hte.gates(),
    ]:
        assert "xarray" not in repr(result) + result._repr_html_()
        assert set(result.data_vars) <= set(repr(result).split())


def test_a_long_table_says_that_it_is_cut_short():
    plan = rct.plan(rct.ElicitedPrior(1, 0.5, 1), n=[100], outcome_sd=1).isel(n=[0] * 130)
    assert "the first 120 of 130 rows" in repr(plan)
