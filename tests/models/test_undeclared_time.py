"""A rollout without time= is refused, however it is spelt."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bayesrct as rct


def people(time="period"):
    """A simulated stepped wedge of eight cities, with a row a person."""
    city, period, _ = np.indices((8, 5, 6)).reshape(3, -1)
    y = np.random.default_rng(0).normal(size=len(city))
    return pd.DataFrame({"city": city, time: period, "treat": 1 * (period > city % 4), "y": y})


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ treat", {}),
        ("y ~ treat", {"cluster": "city"}),
        ("y ~ treat", {"strata": "city"}),
        ("y ~ treat", {"strata": "period"}),
        ("y ~ treat + period", {"strata": "city"}),
        ("y ~ treat + C(period)", {}),
        ("y ~ treat + C(period)", {"strata": "city", "cluster": "city"}),
        ("y ~ treat + C(period) + C(city)", {}),
        ("y ~ treat + C(period) + (1|city)", {}),
        ("y ~ treat + (1|period) + (1|city)", {"likelihood": "model"}),
        ("y ~ treat + C(period) + (1 + treat|city)", {}),
        ("y ~ treat + C(period) + (1|city:period)", {}),
    ],
)
def test_every_spelling_of_a_rollout_without_time_is_refused_and_told_of_it(formula, options):
    with pytest.raises(rct.InputError, match=r"time='period'.*cluster='city'"):
        rct.Model(formula, people(), **options)


def test_periods_of_any_name_and_labels_are_found_if_the_formula_has_them():
    data = people("trimestre").assign(
        trimestre=lambda data: data.trimestre.map(dict(enumerate("edcab")))
    )
    with pytest.raises(rct.InputError, match="time='trimestre'"):
        rct.Model("y ~ treat + trimestre + (1|city)", data)


def test_people_randomised_in_each_period_with_a_rising_share_are_no_rollout():
    data = people()
    data["treat"] = 1 * (np.random.default_rng(1).random(len(data)) < 0.2 + 0.15 * data.period)
    assert "240 units" in repr(rct.Model("y ~ treat + (1|city)", data, strata="period"))


def test_unused_columns_of_lists_or_bytes_or_with_one_heading_change_nothing():
    rows = np.arange(60)
    data = pd.DataFrame({"treat": rows % 2, "y": np.sin(rows), "period": rows % 2 + rows // 40})
    lists = pd.Series([[row] for row in rows], dtype=pd.ArrowDtype(pa.list_(pa.int64())))
    odd = data.assign(visits=lists, day=[bytes([200 + row % 3]) for row in rows])
    odd = pd.concat([odd, data[["period"]]], axis=1)
    clean, found = (rct.fit("y ~ treat", one, seed=1).rct.effect() for one in (data, odd))
    assert found.equals(clean)
