import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesrct as rct
from tests.answers import answers, results
from tests.test_process import output, start
from tests.trials import firms, households

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ treat + x + (1|strata)", firms(), seed=1)


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("y ~ treat", firms().assign(treat=lambda d: d.treat == 1), {"sigma_by": []}),
        ("y ~ arm * x", firms().set_index(["strata", "arm"], drop=False), {"treatment": "arm", "control": "none"}),
        (
            "y ~ treat + (treat|site)",
            households().assign(site=lambda d: "año/" + d.site.astype(str)),
            {"cluster": "village"},
        ),
        ("y ~ treat + (treat|site)", households().assign(site=lambda d: pd.to_datetime(d.site, unit="D")), {}),
    ],
)
def test_a_fit_comes_back_whole(formula, data, options, tmp_path):
    fit = rct.fit(formula, data, seed=1, **options)
    rct.save(fit, tmp_path / "fit.nc")
    loaded = rct.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(loaded, fit)
    assert repr(loaded.rct.summary()) == repr(fit.rct.summary())


def test_datasets_and_arrays_come_back_as_they_were(fit, tmp_path):
    for result in (fit.rct.prob_exceeds([0, 1]), fit.rct.effect().rename(None), fit["posterior"].to_dataset()):
        rct.save(result, tmp_path / "result.nc")
        xr.testing.assert_identical(rct.load(tmp_path / "result.nc"), result)


@pytest.mark.parametrize(
    "index",
    [
        pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["village", "house"]),
        pd.Index([3, 1, 2, 2], dtype="Int64"),
        pd.CategoricalIndex(list("abca")),
        pd.date_range("2020", periods=4),
        pd.date_range("2020", periods=4, tz="Africa/Accra"),
    ],
)
def test_a_table_by_unit_keeps_the_frame_s_labels(index, tmp_path):
    forest = results()["forest"]()
    table = forest.hte.predict(firms(4).set_index(index))
    rct.save(table, tmp_path / "table.nc")
    loaded = rct.load(tmp_path / "table.nc")
    assert list(map(str, loaded.get_index("unit"))) == list(map(str, index))
    np.testing.assert_array_equal(loaded.estimate, table.estimate)


def test_a_failed_write_leaves_the_old_file_whole_and_nothing_else(fit, tmp_path):
    rct.save(fit, path := tmp_path / "fit.nc")
    before, broken = path.read_bytes(), fit.copy()
    broken["posterior"].attrs["note"] = object()
    with pytest.raises(TypeError):
        rct.save(broken, path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_truncated_foreign_and_newer_files_get_a_clear_error(fit, tmp_path):
    rct.save(fit, path := tmp_path / "fit.nc")
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], whole[:-1], b"", b"y,treat\n1,0\n"):
        path.write_bytes(content)
        with pytest.raises(rct.InputError, match="not a whole NetCDF file"):
            rct.load(path)
    for attrs, message in (({}, "did not write it"), ({"bayesrct_format": 99}, "newer bayesrct")):
        xr.Dataset(attrs=attrs).to_netcdf(path, engine="h5netcdf")
        with pytest.raises(rct.InputError, match=message):
            rct.load(path)


@pytest.mark.filterwarnings("ignore::bayesrct.ConvergenceWarning")
def test_loaded_results_give_the_same_answers_in_a_new_process_that_has_no_formula_parser(tmp_path):
    expected = {}
    for kind in ("sites", "trial", "meta", "forest", "generic"):
        rct.save(result := results()[kind](), tmp_path / f"{kind}.nc")
        expected[kind] = answers(result)
    code = f"""
import json, pathlib, sys, warnings
import bayesrct as rct
loaded = {{path.stem: rct.load(path) for path in pathlib.Path({str(tmp_path)!r}).glob("*.nc")}}
assert not {{"formulae", "formulaic"}} & set(sys.modules)
from tests.answers import answers
warnings.simplefilter("ignore", rct.ConvergenceWarning)
print(json.dumps({{kind: answers(result) for kind, result in loaded.items()}}))
"""
    assert json.loads(output(start(code))) == expected


@pytest.mark.filterwarnings("ignore::bayesrct.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["sites", "hurdle", "forest", "generic"])
def test_a_file_of_the_first_format_opens_and_answers_as_it_did(kind):
    result = rct.load(SAVED / f"format_1_{kind}.nc")
    then = json.loads((SAVED / "format_1.json").read_text())[kind]
    # Sampling a hurdle again would compile it, which tests/results/test_families.py already does.
    found = answers(result, skip=("with_prior", "compare_priors") if kind == "hurdle" else ())
    assert {name for name, answer in found.items() if not str(answer).startswith("refused")} >= set(then["answered"])
    figures = result.rct.summary()["mean"] if "posterior" in result else result.hte.gates().estimate
    np.testing.assert_allclose(figures, then["figures"], rtol=1e-8)
