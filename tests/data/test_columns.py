"""Columns as users keep them are read as they were meant, or refused with the cause."""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.posterior import record
from tests.trials import firms

ROWS = np.arange(240)


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    return firms(240).assign(
        age=rng.integers(18, 70, 240), region=rng.choice(list("abc"), 240), block=ROWS // 30
    )


def spec(formula, data, **options):
    return rct.Model(formula, data, **options)._model.spec


def raw_columns(found):
    """The covariates as they were before centring, by name."""
    columns = zip(found.columns, found.x.T, strict=True)
    return pd.DataFrame(
        {one.name: values + one.mean for one, values in columns if one.role == "covariate"}
    )


def from_stata(data, folder, labels, **options):
    data.to_stata(folder / "trial.dta", value_labels=labels, write_index=False)
    return pd.read_stata(folder / "trial.dta", **options)


@pytest.mark.parametrize("years", [3, 20])
@pytest.mark.parametrize("prefix", ["", "treat:"])
def test_default_priors_keep_the_square_of_a_year(data, years, prefix):
    data["year"] = 2000 + ROWS // 2 % years
    square = (data.year - data.year.mean()) ** 2
    data["y"] = data.x + square * (data.treat if prefix else 1)
    terms = "treat * (year + I(year**2))" if prefix else "treat + year + I(year**2)"
    found = (
        rct.fit(f"y ~ {terms}", data, seed=1)
        .posterior["coefficient"]
        .sel(term=f"{prefix}I(year ** 2)")
    )
    by_arm = [np.polyfit(rows.year - 2000, rows.y, 2)[0] for _, rows in data.groupby("treat")]
    least_squares = by_arm[1] - by_arm[0] if prefix else np.mean(by_arm)
    assert abs(found.mean() - least_squares) < 0.3 * found.std() < 0.15


@pytest.mark.parametrize("years", [6, 30])
@pytest.mark.parametrize("terms", ["year + I(year**2) + I(year**3)", "poly(year, 3, raw=True)"])
def test_a_cubic_in_years_is_kept_and_fitted(data, years, terms):
    data["year"] = 2000 + ROWS // 2 % years
    data["y"] = data.x + (data.year - data.year.mean()) ** 3
    fit = rct.fit(f"y ~ treat + {terms}", data, seed=1)
    cubic = fit.posterior["coefficient"].isel(term=-1)
    assert "constant or collinear" not in repr(fit.rct.summary())
    assert abs(cubic.mean() - np.polyfit(data.year - 2000, data.y, 3)[0]) < 0.3 * cubic.std() < 0.02
    assert fit.attrs["divergences"] == 0


def test_default_priors_keep_the_difference_of_two_columns_and_each_regions_own_trend(data):
    data["net"] = 1e4 * data.age + data.x
    data["year"] = 2000 + ROWS // 2 % 5
    data["y"] = (
        2 * data.x
        + (data.region == "b") * (data.year - 2002)
        + np.random.default_rng(2).normal(size=240)
    )
    found = rct.fit("y ~ treat + age + net + region * year", data, seed=1).rct.summary()["mean"]
    assert found["net"] == pytest.approx(2, abs=0.2)
    assert found["region[b]:year"] == pytest.approx(1, abs=0.3)


def test_a_power_that_the_values_cannot_tell_apart_is_left_out(data):
    found = spec(
        "y ~ treat + year + I(year**2) + I(year**3)", data.assign(year=2000 + ROWS // 2 % 3)
    )
    assert list(raw_columns(found)) == ["year", "I(year ** 2)"]


@pytest.mark.parametrize(
    ("call", "source", "compute"),
    [
        ("I(age >= 40)", "age", lambda rows: rows.age >= 40),
        ("I(region == 'c')", "region", lambda rows: rows.region == "c"),
        ("I(region != 'c')", "region", lambda rows: rows.region != "c"),
        ("np.where(age > 50, 1, 0)", "age", lambda rows: rows.age > 50),
        ("np.digitize(age, [30, 50])", "age", lambda rows: (rows.age >= 30) * 1 + (rows.age >= 50)),
        ("np.fmax(age, 30)", "age", lambda rows: rows.age.clip(30)),
        ("np.log(age)", "age", lambda rows: np.log(rows.age)),
        ("scale(age)", "age", lambda rows: (rows.age - rows.age.mean()) / rows.age.std()),
        ("I(age > np.median(age))", "age", lambda rows: rows.age > rows.age.median()),
    ],
)
def test_missing_stays_missing_through_a_call(data, call, source, compute):
    missing = ROWS % 7 == 0
    data[source] = data[source].mask(missing)
    data["ready"] = compute(data).astype(float).mask(missing)
    found = spec(f"y ~ treat + {call}", data)
    np.testing.assert_allclose(found.x, spec("y ~ treat + ready", data).x, atol=1e-12)
    assert found.columns[-1].name == f"{source} (missing)"


@pytest.mark.parametrize(
    "call",
    [
        "C(region, levels=['c', 'b', 'a'])",
        "C(region == 'c')",
        "np.where(region == 'c', 'yes', 'no')",
    ],
)
def test_missing_is_a_level_of_its_own_in_a_call_that_makes_categories(data, call):
    missing = ROWS % 7 == 0
    columns = raw_columns(
        spec(f"y ~ treat + {call}", data.assign(region=data.region.mask(missing)))
    ).round(9)
    assert columns.columns[-1].endswith("[(missing)]")
    assert (columns.iloc[:, -1] == missing).all()
    assert (columns.iloc[missing, :-1] == 0).all(axis=None)


def test_a_call_that_asks_for_missing_values_gets_them(data):
    data["age"] = data.age.mask(ROWS % 7 == 0)
    columns = raw_columns(spec("y ~ treat + np.where(np.isnan(age), 0, age) + is.na(age)", data))
    np.testing.assert_allclose(
        columns, np.column_stack([data.age.fillna(0), data.age.isna()]), atol=1e-9
    )


def test_a_value_that_a_call_makes_missing_or_undefined_joins_no_group(data):
    coded = data.assign(age=data.age.mask(ROWS % 7 == 0, -99))
    expected = spec("y ~ treat + I(age >= 40)", data.assign(age=data.age.mask(ROWS % 7 == 0))).x
    np.testing.assert_allclose(
        spec("y ~ treat + I(np.where(age < 0, np.nan, age) >= 40)", coded).x, expected
    )
    with pytest.raises(rct.InputError, match="undefined in 35 rows"):
        rct.Model("y ~ treat + I(np.log(age) > 3)", coded)


@pytest.mark.parametrize("slip", ["a.", "\uff41"])
def test_a_label_with_a_stray_full_stop_or_wide_letters_is_no_new_level(data, slip):
    with pytest.raises(rct.InputError, match="spells one label in several ways"):
        rct.Model("y ~ treat + region", data.assign(region=data.region.mask(ROWS == 0, slip)))


@pytest.mark.parametrize("keyword", ["strata", "cluster"])
def test_an_empty_group_column_is_refused_by_name(data, keyword):
    with pytest.raises(rct.InputError, match="'g' is missing in 240 rows"):
        rct.Model("y ~ treat", data.assign(g=np.nan), **{keyword: "g"})


def test_an_outcome_made_by_a_call_is_missing_where_its_column_is(data):
    assert spec("I(y > 0) ~ treat", data.assign(y=data.y.mask(ROWS < 3))).trial.left_out() == {
        "0": 2,
        "1": 1,
        "no assignment": 0,
    }


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_a_call_sees_text_of_digits_as_text_and_as_numbers_where_it_needs_them(data, dtype):
    data["code"] = pd.Series(np.array(["01", "02", "2", "10"])[ROWS // 2 % 4]).astype(dtype)
    columns = raw_columns(spec("y ~ treat + I(code == '02') + I(code == 2) + np.log(code)", data))
    numbers = data.code.astype(int)
    np.testing.assert_allclose(
        columns, np.column_stack([data.code == "02", numbers == 2, np.log(numbers)]), atol=1e-9
    )


def test_a_call_compares_ordered_categories_in_their_own_order(data):
    data["school"] = pd.Categorical.from_codes(
        ROWS % 3, ["none", "primary", "college"], ordered=True
    )
    np.testing.assert_allclose(
        raw_columns(spec("y ~ treat + I(school >= 'primary')", data)).squeeze(),
        ROWS % 3 > 0,
        atol=1e-9,
    )


@pytest.mark.parametrize("n_refused", [0, 5])
@pytest.mark.parametrize("method", ["Model", "causal_forest"])
def test_a_stata_number_with_labels_on_some_codes_never_becomes_dummies(
    data, tmp_path, n_refused, method
):
    data.loc[n_refused > ROWS, "age"] = -99
    labelled = from_stata(data, tmp_path, {"age": {-99: "Refused"}})
    with pytest.raises(rct.InputError, match=r"'age'.*Stata.*convert_categoricals=False"):
        getattr(rct, method)("y ~ treat + age" if method == "Model" else "y ~ age", labelled)


def test_statas_own_missing_values_are_missing(data, tmp_path):
    data = data.assign(
        x=data.x.mask(ROWS % 7 == 0),
        y=data.y.mask(ROWS < 3),
        k=(data.block % 3).mask(ROWS % 9 == 0),
    )
    formula = "y ~ treat + x + C(k) + np.exp(x)"
    expected = spec(formula, data).x
    np.testing.assert_allclose(
        spec(formula, from_stata(data, tmp_path, {}, convert_missing=True)).x, expected
    )
    np.testing.assert_allclose(
        spec(formula, data.fillna({"x": 2.0**1023, "y": 2.0**127})).x, expected
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: days.dt.date,
        lambda days: days.astype(object),
        lambda days: days.astype("date32[pyarrow]"),
    ],
)
def test_dates_of_any_type_are_read_as_datetime64_is(data, convert):
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.block, "D")
    other = data.assign(day=convert(data.day))
    for term in ("day", "np.log(day)"):
        with pytest.raises(rct.InputError, match="'day' holds dates"):
            rct.Model(f"y ~ treat + {term}", other)
    pd.testing.assert_frame_equal(
        *(raw_columns(spec("y ~ treat + C(day)", rows)) for rows in (data, other))
    )


@pytest.mark.parametrize("mark", [".", " . ", ".a", "NA", "n/a", "-", "#N/A"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ treat", {"strata": "g"}),
        ("y ~ treat", {"cluster": "g"}),
        ("y ~ treat + (treat|g)", {}),
    ],
)
def test_a_mark_in_a_group_column_is_a_missing_value(data, mark, formula, options):
    groups = data.block * 2 + data.treat if "cluster" in options else data.block
    data["g"] = groups.astype(str).mask(ROWS < 4, mark)
    with pytest.raises(rct.InputError, match="'g' is missing in 4 rows"):
        rct.Model(formula, data, **options)
    assert (
        len(spec(formula, data.assign(y=data.y.mask(ROWS < 4)), **options).groups[0].group)
        == groups.nunique()
    )


def test_namibia_is_a_site(data):
    data["country"] = np.array(["KE", "NA", "UG", "GH"])[data.block % 4]
    assert "NA" in spec("y ~ treat + (treat|country)", data).groups[0].group.labels


@pytest.mark.parametrize("spell", [lambda k: k, str, float])
def test_an_id_typed_with_and_without_a_decimal_is_one_group(data, spell):
    data["id"] = [f"{block}.0" if row % 3 else spell(block) for row, block in enumerate(data.block)]
    assert (
        spec("y ~ treat", data, strata="id").groups[0].group.codes.tolist() == data.block.tolist()
    )


def test_ids_that_may_or_may_not_be_one_are_named_and_decimal_ids_stay_apart(data):
    with pytest.raises(rct.InputError, match="'03', '3'"):
        rct.Model("y ~ treat", data.assign(id=["03", "03", "3", "4"] * 60), strata="id")
    assert (
        len(
            spec("y ~ treat", data.assign(id=["1.1", "1.1", "1.10", "1.10"] * 60), strata="id")
            .groups[0]
            .group
        )
        == 2
    )


@pytest.mark.parametrize(("slip", "n_rows"), [("csah", 1), ("csah", 3), ("cash.", 2), ("money", 1)])
def test_a_mistyped_arm_is_refused_by_name(data, slip, n_rows):
    data.loc[n_rows > ROWS, "arm"] = slip
    with pytest.raises(rct.InputError, match=f"'{slip}'"):
        rct.Model("y ~ arm", data, treatment="arm", control="none")
    with pytest.raises(rct.InputError, match=f"'{slip}'"):
        rct.causal_forest("y ~ x", data, treatment="arm", control="none", treated="cash")


def test_a_small_arm_with_a_name_of_its_own_is_fitted(data):
    data["arm"] = np.where(ROWS < 5, "T2", np.where(data.treat, "T1", "C"))
    assert len(spec("y ~ arm", data, treatment="arm", control="C").arms) == 3


@pytest.mark.parametrize(
    "limits", [("lower", "upper"), ("se_low", "se_high"), ("se1", "se2"), ("lse", "use")]
)
def test_a_confidence_limit_is_never_suggested_as_the_standard_error(limits):
    schools = rct.datasets.eight_schools()
    table = schools.drop(columns="se")
    table[limits[0]] = schools.estimate - 1.96 * schools.se
    table[limits[1]] = schools.estimate + 1.96 * schools.se
    with pytest.raises(
        rct.InputError, match=r"not a column of the data. Name confidence limits with lower="
    ):
        rct.MetaModel("estimate ~ (1|school)", table)
    with pytest.raises(rct.InputError, match=r"Did you mean 'Std. Err.'"):
        rct.MetaModel("estimate ~ (1|school)", table.assign(**{"Std. Err.": schools.se}))


def test_a_saved_result_holds_every_randomised_row(data, tmp_path):
    data = data.assign(y=data.y.mask(ROWS < 35)).set_axis([f"firm {row}" for row in ROWS])
    rct.save(rct.fit("y ~ treat", data, strata="block", seed=1), tmp_path / "fit.nc")
    rct.save(
        rct.causal_forest("y ~ x", data, strata="block", n_trees=50, seed=1), tmp_path / "forest.nc"
    )
    stored = rct.load(tmp_path / "forest.nc")["trial"]
    of_forest = record.decode(stored.attrs["trial"], arrays=stored.variables)
    for trial in (record.read_model(rct.load(tmp_path / "fit.nc")).spec.trial, of_forest):
        np.testing.assert_array_equal(trial.outcome, data.y)
        np.testing.assert_array_equal(trial.kept, ROWS >= 35)
        np.testing.assert_array_equal(trial.arms.codes, data.treat)
        np.testing.assert_array_equal(trial.strata.codes, data.block)
        assert trial.units.index().tolist() == data.index.tolist()
