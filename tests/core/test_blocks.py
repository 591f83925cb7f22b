"""Work on blocks of draws, in threads."""

import numpy as np
import pytest

from bayesrct.core.blocks import fill_blocks, map_blocks

SHAPE = (2, 25, 40_000)


def numbered_noise(block, rng):
    return np.arange(block.start, block.stop)[:, None] + rng.random((1, SHAPE[2]))


def test_every_draw_is_filled_in_its_place_with_the_same_numbers_on_any_number_of_cores(
    monkeypatch,
):
    found = []
    for cores in (1, 5):
        monkeypatch.setattr("bayesrct.core.blocks.cores", lambda cores=cores: cores)
        found.append(fill_blocks(numbered_noise, SHAPE, np.random.default_rng(1)))
    np.testing.assert_array_equal(*found)
    np.testing.assert_array_equal(np.floor(found[0][..., 0]).ravel(), np.arange(50))
    assert found[0][0, 0, 0] != pytest.approx(found[0][1, 0, 0] % 1)


def test_a_fault_in_one_block_is_raised():
    with pytest.raises(ZeroDivisionError):
        map_blocks(
            lambda block, rng: 1 / block.start, count=50, width=40_000, rng=np.random.default_rng(1)
        )
