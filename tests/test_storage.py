import pandas as pd
import pytest
import xarray as xr

import bayesrct as rct
from tests.trials import firms, households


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
    for attrs, message in (({}, "did not write it"), ({"bayesrct_format": 2}, "newer bayesrct")):
        xr.Dataset(attrs=attrs).to_netcdf(path, engine="h5netcdf")
        with pytest.raises(rct.InputError, match=message):
            rct.load(path)
