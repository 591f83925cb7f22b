import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import bayesrct as rct

DESIGN = {"cluster": "cluster", "strata": "pair"}
# Both methods read the data through one function, so one of them tests the reading.
by_forest = pytest.mark.parametrize("method", ["causal_forest"], indirect=True)


@pytest.fixture(scope="module")
def trial(simulate):
    return simulate(400, spread=1.0, n_clusters=20)


@pytest.fixture(scope="module")
def clean(trial, method):
    return method("y ~ .", trial, **DESIGN).hte


SAME = {
    "shuffled": lambda d: d.sample(frac=1, random_state=0),
    "text identifiers": lambda d: d.assign(
        cluster="v" + d.cluster.astype(str), pair=(-d.pair).astype("category")
    ),
    "reordered columns": lambda d: d.iloc[:, ::-1],
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "duplicated index": lambda d: d.set_axis([0] * len(d)),
    "constant and duplicated covariates": lambda d: d.assign(one=1, again=2 * d.x0, label="a"),
    "awkward names": lambda d: d.rename(
        columns={"x0": "Sales Amount", "x1": "año", "x2": "unit", "x3": "a/b"}
    ),
    "empty rows": lambda d: d.reindex(range(-2, len(d))),
}


@by_forest
@pytest.mark.parametrize("change", SAME)
def test_data_as_users_keep_it_gives_the_same_result(trial, method, clean, change):
    hte = method("y ~ .", SAME[change](trial), **DESIGN).hte
    xr.testing.assert_allclose(hte.gates(), clean.gates())
    np.testing.assert_allclose(hte.cate().to_series().sort_index(kind="stable"), clean.cate())


def test_equal_rows_leave_no_trace_of_labels_or_row_order(trial, method):
    coarse = trial.assign(y=trial.y > 1, x0=trial.x0 > 0, p=np.where(trial.x1 > 0, 0.45, 0.55))
    changed = SAME["shuffled"](SAME["text identifiers"](coarse))
    for design in (DESIGN, {"propensity": "p"}):
        xr.testing.assert_allclose(
            *(method("y ~ x0", data, **design).hte.gates() for data in (coarse, changed))
        )


@by_forest
def test_renaming_a_covariates_levels_changes_no_number(trial, method):
    codes = np.digitize(trial.x2, [-1, 0.5])
    first, second = (
        method("y ~ x0 + z", trial.assign(z=np.array(list(names))[codes]))
        for names in ("abc", "zyx")
    )
    xr.testing.assert_allclose(first.hte.gates(), second.hte.gates())


@pytest.mark.parametrize(("times", "plus"), [(1e-6, 0), (1e9, 0), (1, 1e9)])
def test_effects_scale_with_the_outcome(trial, method, clean, times, plus):
    hte = method("y ~ .", trial.assign(y=trial.y * times + plus), **DESIGN).hte
    np.testing.assert_allclose(hte.gates().estimate / times, clean.gates().estimate, atol=1e-3)
    np.testing.assert_allclose(hte.blp().p_value, clean.blp().p_value, rtol=0.01)
    np.testing.assert_allclose(
        hte.pooled_gates(times).prob_exceeds, clean.pooled_gates(1).prob_exceeds, atol=1e-3
    )


def test_one_of_several_arms_is_set_against_the_control(trial, method, clean):
    labelled = trial.assign(treat=np.where(trial.treat, "cash", "none"))
    three = pd.concat(
        [labelled, labelled.assign(treat="goods", cluster=trial.cluster + 100)], ignore_index=True
    )
    with pytest.raises(rct.InputError, match=r"'cash', 'goods'.*treated="):
        method("y ~ .", three, control="none", **DESIGN)
    xr.testing.assert_allclose(
        method("y ~ .", three, control="none", treated="cash", **DESIGN).hte.ate(), clean.ate()
    )


@by_forest
def test_what_was_left_out_screened_or_filled_in_is_reported(trial, method):
    rows = np.arange(len(trial))
    data = trial.assign(
        y=trial.y.mask(rows < 3),
        x2=trial.x2.mask(rows % 9 == 0),
        rare=rows == 9,
        copy=-trial.x0,
        sparse=trial.x1.where(rows % 4 == 0),
        name=[f"person {row}" if row % 5 else None for row in rows],
        pair=trial.pair.mask(trial.cluster == 19, 99),
    )
    before = data.copy()
    hte = method("y ~ .", data, **DESIGN).hte
    pd.testing.assert_frame_equal(data, before)
    assert hte.screened().to_dict() == {
        "rare": "near-constant",
        "sparse": "missing in 75% of rows",
        "name": "every level is rare",
        "copy": "collinear with x0",
    }
    assert hte.cate().unit.values.tolist() == rows[3:].tolist()
    for words in (
        "missing outcome",
        "40 units are in strata of one arm",
        "screened out",
        "flagged: x2",
    ):
        assert words in hte.summary()


@pytest.mark.parametrize(
    ("formula", "columns", "options", "message"),
    [
        ("y ~ treat + x0", {}, {}, "'treat' is the treatment"),
        (
            "y ~ .",
            {"got": lambda d: d.treat.map({0: "no", 1: "yes"}).mask(d.x0 > 1)},
            {},
            "'got' is the treatment",
        ),
        (
            "y ~ .",
            {"took": lambda d: d.treat * (d.x0 > 0)},
            {},
            "'took' is the same for every control",
        ),
        (
            "y ~ .",
            {"dose": lambda d: d.x0.abs().where(d.treat == 1)},
            {},
            "'dose' is missing for every control",
        ),
        (
            "y ~ .",
            {"level": lambda d: np.exp(d.y).mask(d.x0 > 1)},
            DESIGN,
            "'level' .* outcome in another form",
        ),
        ("y ~ x0", {"y": 2.0}, {}, "in every row"),
        ("y ~ x0", {"x0": np.inf}, {}, "infinite"),
        (
            "y ~ x0",
            {"x0": lambda d: d.x0.astype(str).str.replace(".", ",")},
            {},
            "should hold numbers",
        ),
        ("y ~ 1", {}, {}, "No covariate"),
        ("y ~ x0 * x1", {}, {}, r"I\(a \* b\)"),
        ("y ~ np.cumsum(x0)", {}, {}, "row by row"),
        ("y ~ poly(x0, 2)", {}, {}, "several columns"),
        ("y ~ x0 + (1|pair)", {}, {}, "strata="),
        ("y ~ x0", {}, {"cluster": "pair"}, "varies inside"),
        (
            "y ~ x0",
            {"sex": lambda d: d.x0 > 0},
            {"cluster": "cluster", "strata": "sex"},
            "lies in several strata",
        ),
        (
            "y ~ x0",
            {"cluster": lambda d: d.cluster.mask(d.index == 0)},
            DESIGN,
            "'cluster' is missing in 1 rows",
        ),
        ("y ~ x0", {}, {"strata": "cluster"}, "Only 0 treated units"),
        ("y ~ x0", {}, {"propensity": 1}, "strictly between"),
        ("y ~ x0", {}, {"propensity": 0.1}, "share of 0.50"),
        (
            "y ~ x0",
            {"p": lambda d: 0.5 + d.x0 / 99},
            {"propensity": "p", **DESIGN},
            "not a fitted one",
        ),
        ("y ~ x0", {"w": lambda d: d.x1}, {"weights": "w"}, "negative in the rows"),
        ("y ~ x0", {}, {"n_splits": 1}, "n_splits="),
        ("y ~ x0", {}, {"n_jobs": 0}, "n_jobs="),
    ],
)
def test_bad_input_is_refused_with_its_cause(trial, method, formula, columns, options, message):
    with pytest.raises(rct.InputError, match=message):
        method(formula, trial.assign(**columns), **options)


@by_forest
def test_strata_may_number_their_own_clusters_or_have_none(simulate, method):
    trial = simulate(400, spread=1.0, n_clusters=40).assign(site=lambda d: d.cluster // 10)
    is_alone = trial.site == 3
    as_kept = trial.assign(cluster=(trial.cluster % 10).mask(is_alone))
    by_hand = trial.assign(cluster=trial.cluster.mask(is_alone, 100 + np.arange(len(trial))))
    first, second = (
        method("y ~ x0 + x1", data, cluster="cluster", strata="site").hte
        for data in (as_kept, by_hand)
    )
    xr.testing.assert_allclose(first.gates(), second.gates())
    summary = " ".join(first.summary().split())
    assert "400 units, 300 of them in 30 clusters" in summary
    assert "100 units are in strata with no cluster labels" in summary


def test_work_past_the_limit_is_refused_at_once(trial):
    with pytest.raises(rct.InputError, match="Lower n_trees="):
        rct.causal_forest("y ~ .", trial, n_trees=10**8, **DESIGN)
    with pytest.raises(rct.InputError, match="Lower n_splits="):
        rct.generic_ml("y ~ .", trial, n_splits=10**7, **DESIGN)


def test_the_smallest_trial_allowed_gives_finite_tables(simulate, method):
    hte = method("y ~ .", simulate(200, n_clusters=10), **DESIGN).hte
    assert np.isfinite(hte.ate().to_dataarray()).all()
    assert np.isfinite(hte.gates().to_dataarray()).all()
    assert hte.cate().notnull().all()
