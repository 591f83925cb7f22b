import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayesrct as rct
from bayesrct.core.errors import InputError
from bayesrct.elicitation.elicited import ElicitedPrior

EVEN = stats.norm.ppf((np.arange(8000) + 0.5) / 8000)
EFFECT = xr.DataArray((2 + 1.5 * EVEN).reshape(4, -1), dims=("chain", "draw"))


def cost_benefit(effect, cost, value):
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"effect": effect})}).rct.cost_benefit(cost, value)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("cost", "cost_sd"), [(250, 0), (ElicitedPrior(1, 250, 80), 80), (250 + 80 * EVEN, 80)])
def test_a_normal_effect_matches_the_closed_forms(sign, cost, cost_sd):
    mean, sd = 200 - 250, np.hypot(150, cost_sd)
    gain = sd * stats.norm.pdf(mean / sd) + mean * stats.norm.cdf(mean / sd)
    expected = {
        "prob_pass": stats.norm.cdf(mean / sd),
        "break_even": sign * 2.5,
        "expected_net_benefit": mean,
        "loss_if_adopted": gain - mean,
        "loss_if_rejected": gain,
        "value_of_information": gain,
    }
    assert cost_benefit(sign * EFFECT, cost, sign * 100).to_pandas().to_dict() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("cost", "value"), [([1, 2, 3], 1), (np.nan, 1), ("$5", 1), (1, 0), (1, None)])
def test_unclear_money_is_refused(cost, value):
    with pytest.raises(InputError, match=r"cost|value"):
        cost_benefit(EFFECT, cost, value)


def test_a_fit_answers_for_its_effect_each_site_and_a_new_one():
    fit = rct.meta("estimate ~ 1 + (1|study)", rct.datasets.eight_schools().rename(columns={"school": "study"}), seed=1)
    for of in ("effect", "sites", "new_site"):
        found = fit.rct.cost_benefit(cost=500, value=100, of=of)
        np.testing.assert_allclose(found["prob_pass"], fit.rct.prob_exceeds(5, of=of))
