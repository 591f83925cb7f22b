"""Sheets of stones after a pivot, or with several outcomes."""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.core.errors import InputError

BINS = {"<0": [1, 2, 0, 0], "0 to 5": [5, 5, 1, 1], "5 to 10": [1, 1, 5, 6], "10+": [0, 0, 2, 2]}
SHEET = pd.DataFrame({"Expert": list("abcd"), "Group": list("xxyy"), **BINS})


@pytest.mark.parametrize("index", [["Group", "Expert"], ["Group"], ["Expert"]])
def test_groups_in_the_index_are_not_pooled(index):
    found, wanted = rct.elicit(SHEET.set_index(index)), rct.elicit(SHEET)
    assert {name: prior.cdf(5) for name, prior in found.items()} == {
        name: wanted[name].cdf(5) for name in "xy"
    }


def test_a_sheet_with_several_outcomes_is_refused():
    with pytest.raises(InputError, match="one outcome at a time"):
        rct.elicit(pd.DataFrame({"Name": list("abab"), "Outcome": list("ppqq"), **BINS}))


def test_gaps_in_the_baseline_are_left_out_of_a_change_of_scale():
    prior = rct.ElicitedPrior(1, 10, 5)
    assert prior.percent_to("asinh", [0, 50, np.nan]).cdf(0.05) == prior.percent_to(
        "asinh", [0, 50]
    ).cdf(0.05)
