import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.posterior.record import read_model
from tests.trials import firms


def skewed():
    frame = firms(200)
    return frame.assign(y=np.sinh(frame.y), x=np.exp(frame.x))


def spec_of(formula, frame, **design):
    return rct.Model(formula, frame, **design)._model.spec


@pytest.mark.parametrize(
    ("call", "lower", "upper"),
    [
        ("winsorize(y, 0.95)", 0, 0.95),
        ("winsorise(y, 0.05, 0.9)", 0.05, 0.9),
        ("winsorize(y, lower=0.1)", 0.1, 1),
        ("winsorize(y, upper=0.9, lower=0.1)", 0.1, 0.9),
    ],
)
def test_all_arms_are_cut_at_the_same_quantiles(call, lower, upper):
    frame = skewed()
    expected = frame.y.clip(*frame.y.quantile([lower, upper]))
    np.testing.assert_allclose(spec_of(f"{call} ~ treat", frame).y, expected)


def test_only_the_rows_analysed_set_the_cut():
    frame = skewed().assign(w=1.0)
    others = pd.DataFrame(
        {"y": [1e6, 1e6, np.nan] * 9, "treat": [np.nan, 1, 1] * 9, "w": [1, 0, 1] * 9}
    )
    spec = spec_of(
        "winsorize(y, 0.95) ~ treat", pd.concat([frame, others], ignore_index=True), weights="w"
    )
    assert spec.y.max() == pytest.approx(frame.y.quantile(0.95))


def test_a_winsorised_count_is_still_a_count():
    frame = firms(200).assign(y=np.arange(200) ** 2 // 100)
    spec = spec_of("winsorize(y, 0.99) ~ treat", frame, family="poisson")
    assert spec.y.max() == np.ceil(frame.y.quantile(0.99))


def test_a_saved_fit_names_the_cut_and_applies_a_covariates_to_new_rows(tmp_path):
    frame = skewed()
    rct.save(
        rct.fit("asinh(winsorize(y, 0.99)) ~ treat + winsorize(x, 0.9)", frame, seed=1),
        tmp_path / "fit.nc",
    )
    fit = rct.load(tmp_path / "fit.nc")
    notes = " ".join(fit.rct.summary().attrs["notes"])
    assert "The effect is on the winsorised outcome" in notes
    assert f"above {frame.y.quantile(0.99):.7g} are lowered to it (2 of them)" in notes
    encoded = read_model(fit).spec.encoder.encode(pd.DataFrame({"x": [0.5, 1e6]}))
    np.testing.assert_allclose(encoded[:, 0], [0.5, frame.x.quantile(0.9)])


@pytest.mark.parametrize(
    "arguments", ["", ", 0.01", ", 99", ", 0.99, 0.01", ", 0.99, upper=0.9", ", p=0.9", ", x"]
)
def test_a_quantile_that_could_mean_something_else_is_refused(arguments):
    with pytest.raises(rct.InputError, match=r"winsorize\(y, 0.01, 0.99\) to cut both ends"):
        rct.Model(f"winsorize(y{arguments}) ~ treat", skewed())


def test_the_means_of_cells_are_not_winsorised():
    with pytest.raises(rct.InputError, match="each unit's own outcome"):
        rct.Model("winsorize(y, 0.9) ~ treat", skewed().assign(n=5, s=1.0), n="n", sd="s")
