import dataclasses
import gc
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesrct as rct
from bayesrct.posterior import record, schema
from tests.answers import answers, results
from tests.core.test_process import output, start
from tests.saved import write_format_2
from tests.saved.write_format_1 import RESULTS, questions, released_summary
from tests.trials import firms, households

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ treat + x + (1|strata)", firms(), seed=1)


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("y ~ treat", firms().assign(treat=lambda d: d.treat == 1), {"sigma_by": []}),
        (
            "y ~ arm * x",
            firms().set_index(["strata", "arm"], drop=False),
            {"treatment": "arm", "control": "none"},
        ),
        (
            "y ~ treat + (treat|site)",
            households().assign(site=lambda d: "año/" + d.site.astype(str)),
            {"cluster": "village"},
        ),
        (
            "y ~ treat + (treat|site)",
            households().assign(site=lambda d: pd.to_datetime(d.site, unit="D")),
            {},
        ),
    ],
)
def test_a_fit_comes_back_whole(formula, data, options, tmp_path):
    fit = rct.fit(formula, data, seed=1, **options)
    rct.save(fit, tmp_path / "fit.nc")
    loaded = rct.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(loaded, fit)
    assert repr(loaded.rct.summary()) == repr(fit.rct.summary())


def test_datasets_and_arrays_come_back_as_they_were(fit, tmp_path):
    for result in (
        fit.rct.prob_exceeds([0, 1]),
        fit.rct.effect().rename(None),
        fit["posterior"].to_dataset(),
    ):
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
    # Sampling a hurdle again would compile it, which tests/families/test_families.py already does.
    found = answers(result, skip=("with_prior", "compare_priors") if kind == "hurdle" else ())
    assert {name for name, answer in found.items() if not str(answer).startswith("refused")} >= set(
        then["answered"]
    )
    figures = (
        released_summary(result)["mean"] if "posterior" in result else result.hte.gates().estimate
    )
    np.testing.assert_allclose(figures, then["figures"], rtol=1e-8)


@pytest.mark.parametrize("name", RESULTS)
def test_the_first_format_gives_its_frozen_answers_before_and_after_saving_again(name, tmp_path):
    path = SAVED / f"format_1_{name}.nc"
    then = json.loads(path.with_suffix(".json").read_text())
    result = rct.load(path)
    now = questions(result)
    for question, answer in then.items():
        found = np.ravel(now[question]).tolist()
        if isinstance(answer[0], str):
            assert found == answer, question
        else:
            np.testing.assert_allclose(found, answer, rtol=1e-8, err_msg=question)
    rct.save(result, tmp_path / "again.nc")
    xr.testing.assert_identical(rct.load(tmp_path / "again.nc"), result)


@pytest.mark.parametrize(
    "name", ["sites", "hurdle", "unequal_shares", "unequal_clusters", "joint_meta", "cells"]
)
def test_the_migration_loses_no_array_and_no_prior(name):
    path = SAVED / f"format_1_{name}.nc"
    stored = xr.load_datatree(path, engine="h5netcdf")["constant_data"]
    model = record.read_model(rct.load(path))
    rewritten = [array.values.tolist() for array in record.write_model(model).data_vars.values()]
    if "meta" in name:
        # A review has no arms.
        stored = stored.to_dataset().drop_vars("trial_arms_labels")
    for array in stored.data_vars.values():
        values = array.values
        if array.name.endswith(("_estimates_se", "_own_se")):
            values = np.where(np.eye(values.shape[-1]), values[..., None] ** 2, 0)
        assert str(values.tolist()) in map(str, rewritten), array.name
    priors = json.loads(stored.attrs["problem"])["fields"]["priors"]["dict"]
    assert list(model.priors) == list(priors)
    for key, prior in priors.items():
        assert model.prior(key).args == prior["fields"]["distribution"]["fields"]["args"]["dict"]


@pytest.mark.parametrize(
    "entry", [schema.SETTINGS, *schema.RECORDS.values()], ids=lambda entry: entry.dataclass.__name__
)
def test_the_schema_lists_every_field_once(entry):
    fields = [field.name for field in dataclasses.fields(entry.dataclass) if field.init]
    assert sorted(entry.attributes.values()) == sorted(fields)


def with_stored_model(fit, change):
    edited = fit.copy(deep=True)
    model = json.loads(edited["constant_data"].attrs["model"])
    change(model)
    edited["constant_data"].attrs["model"] = json.dumps(model)
    return edited


def test_a_record_that_lacks_an_optional_field_gets_its_default(fit):
    older = with_stored_model(fit, lambda model: model["trial"].pop("notes"))
    assert record.read_model(older).spec.notes == ()


@pytest.mark.parametrize("addition", [{"frailty": 1}, {"notes": {"@record": "frailty"}}])
def test_a_field_or_record_from_a_newer_release_is_never_ignored(fit, addition):
    newer = with_stored_model(fit, lambda model: model["trial"].update(addition))
    with pytest.raises(rct.InputError, match="'frailty', from a newer bayesrct"):
        record.read_model(newer)


def zeroed(content, start, length):
    block = content[start : start + length]
    return content[:start] + bytes(len(block)) + content[start + length :]


# h5netcdf complains as it discards a file that it could not open.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("length", [1, 64, 4096])
def test_a_file_with_a_zeroed_block_anywhere_is_refused(fit, length, tmp_path):
    path = tmp_path / "result.nc"
    for result in (fit, fit.rct.prob_exceeds([0, 1])):
        rct.save(result, path)
        whole = path.read_bytes()
        throughout = np.linspace(0, len(whole) - 1, 150).astype(int)
        around_the_checksum = len(whole) - np.array([2, 65, 70, 82, 83])
        for offset in [*throughout, *around_the_checksum]:
            content = zeroed(whole, offset, length)
            if content != whole:
                path.write_bytes(content)
                with pytest.raises(rct.InputError, match="damaged"):
                    rct.load(path)
    gc.collect()


def test_xarray_opens_a_saved_file_and_a_copy_that_it_changed_is_refused(fit, tmp_path):
    rct.save(fit, tmp_path / "fit.nc")
    opened = xr.load_datatree(tmp_path / "fit.nc")
    xr.testing.assert_identical(opened["posterior"], fit["posterior"])
    opened.attrs["family"] = "bernoulli"
    opened.to_netcdf(tmp_path / "copy.nc", engine="h5netcdf")
    with pytest.raises(rct.InputError, match="changed"):
        rct.load(tmp_path / "copy.nc")


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("unequal_shares", "posterior/effect"),
        ("unequal_shares", "posterior/coefficient"),
        ("unequal_shares", "observed_data/outcome"),
        ("hurdle", "posterior/nonzero_coefficient"),
        ("forest", "units/row"),
    ],
)
def test_zeroed_draws_and_outcomes_are_found_in_the_first_format(name, variable, tmp_path):
    path = SAVED / f"format_1_{name}.nc"
    whole = path.read_bytes()
    start = whole.index(rct.load(path)[variable].values.tobytes())
    (tmp_path / "damaged.nc").write_bytes(zeroed(whole, start + 100, 128))
    with pytest.raises(rct.InputError, match="damaged"):
        rct.load(tmp_path / "damaged.nc")


@pytest.mark.parametrize("start", [1024, 2048])
def test_zeroed_text_in_the_first_format_is_refused_and_does_not_hang(start, tmp_path):
    whole = (SAVED / "format_1_hurdle.nc").read_bytes()
    (tmp_path / "damaged.nc").write_bytes(zeroed(whole, start, 512))
    with pytest.raises(rct.InputError, match="damaged"):
        rct.load(tmp_path / "damaged.nc")


@pytest.mark.filterwarnings("ignore::bayesrct.ConvergenceWarning")
@pytest.mark.parametrize("name", write_format_2.RESULTS)
def test_the_second_format_opens_with_its_stored_draws_and_answers_every_question(name, tmp_path):
    path = SAVED / f"format_2_{name}.nc"
    result = rct.load(path)
    now = write_format_2.questions(result)
    for question, answer in json.loads(path.with_suffix(".json").read_text()).items():
        np.testing.assert_allclose(
            np.ravel(now[question]).astype(float), answer, rtol=1e-8, err_msg=question
        )
    for group, stored in xr.load_datatree(path, engine="h5netcdf").children.items():
        if "draw" in stored.dims and group != "design_model":
            assert all(
                result[group].variables[key].identical(values)
                for key, values in stored.variables.items()
            )
    found = answers(result)
    assert not any(
        str(found[question]).startswith("refused")
        for question in ("summary", "with_prior", "effect")
    )
    rct.save(result, tmp_path / "again.nc")
    xr.testing.assert_identical(rct.load(tmp_path / "again.nc"), result)


def test_an_old_fit_with_sites_gains_the_average_over_its_units():
    fit = rct.load(SAVED / "format_2_sites.nc")
    np.testing.assert_allclose(fit.rct.effect(of="sample"), fit.rct.site_effects().mean("site"))
