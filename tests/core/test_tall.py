"""Work on tall tables, a block at a time and on all cores, against the same work done whole."""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.core import tall

DESIGNS = {
    "strata of unequal shares": ("y ~ treat * a + b + C(kind)", {"strata": "stratum"}),
    "clusters": ("y ~ treat + a + b", {"cluster": "village"}),
    "weights": ("y ~ treat + a + ridge(b, c)", {"weights": "weight"}),
    "sites": ("y ~ treat + a + b + (1 + treat | half)", {}),
    "a link": ("count ~ treat + a + b", {"family": "poisson"}),
}


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    village = rng.integers(0, 900, 20_000)
    data = pd.DataFrame(rng.normal(size=(len(village), 3)), columns=["a", "b", "c"])
    data["village"], data["stratum"], data["half"] = village, village % 7, village % 2
    data["treat"] = (rng.random(900) < 0.3 + np.arange(900) % 7 / 20)[village] * 1
    data["kind"] = rng.integers(0, 3, len(data))
    data["weight"] = rng.uniform(1, 3, len(data))
    # An imbalance, so that the summary has its p-value.
    data["b"] += 0.2 * data.treat
    data["y"] = rng.normal(1e4 + data.treat * (1 + data.a) + data.b)
    data["count"] = rng.poisson(np.exp(data.a / 2))
    return data


@pytest.mark.parametrize("design", DESIGNS)
def test_a_fit_in_blocks_is_the_fit_of_the_whole_table(design, trial, monkeypatch):
    formula, options = DESIGNS[design]
    summaries = []
    for cells in (10**12, 1):
        monkeypatch.setattr(tall, "_BLOCK_CELLS", cells)
        summaries.append(rct.fit(formula, trial, seed=1, draws=200, **options).rct.summary())
    whole, in_blocks = summaries
    pd.testing.assert_frame_equal(in_blocks, whole, rtol=1e-6)
    assert in_blocks.attrs == whole.attrs


def test_the_number_of_cores_changes_no_digit_of_a_sum(monkeypatch):
    table = np.random.default_rng(0).normal(size=(300_000, 5))
    sums = []
    for cores in (1, 2, 3, 16):
        monkeypatch.setattr(tall, "cores", lambda cores=cores: cores)
        sums.append(tall.summed(lambda rows: np.dot(rows.T, rows), table))
    assert all(np.array_equal(one, sums[0]) for one in sums)
    np.testing.assert_allclose(sums[0], table.T @ table)


def test_a_third_value_is_found_in_any_row():
    table = np.tile([[0.0], [1.0], [np.nan]], (3000, 3))
    table[0, 0] = table[-1, 1] = 5
    assert tall.has_two_values(table).tolist() == [False, False, True]
