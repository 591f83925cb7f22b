import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesrct as rct
from bayesrct.core.errors import InputError
from bayesrct.datasets.colombia import simulate_colombia

FIRMS = simulate_colombia().firms
FORMULAS = {
    name: f"{name}_2020 ~ treat + {name}_lag1 + (1|strata)" for name in ("products", "exports")
}
PRIORS = {
    "products": {"firms": rct.ElicitedPrior(1, 1, 1), "default": None},
    "exports": {"default": None, "academics": rct.ElicitedPrior(1, 0.06, 0.05)},
}


def test_the_table_holds_each_outcomes_own_comparison():
    thresholds = {"exports": -0.05, "products": -0.5}
    table = rct.compare_outcomes(FORMULAS, FIRMS, PRIORS, thresholds, seed=1, sigma_by=[])[
        "prob_exceeds"
    ].to_pandas()
    assert (list(table.index), list(table.columns)) == (
        ["products", "exports"],
        ["firms", "default", "academics"],
    )
    assert table.isna().to_numpy().tolist() == [[False, False, True], [True, False, False]]
    for outcome, priors in PRIORS.items():
        for name, prior in priors.items():
            fit = rct.fit(
                FORMULAS[outcome],
                FIRMS,
                priors={"treat": prior} if prior else {},
                seed=2,
                sigma_by=[],
            )
            assert table.loc[outcome, name] == pytest.approx(
                fit.rct.prob_exceeds(thresholds[outcome]).item(), abs=0.03
            )


def test_a_list_of_formulas_is_named_by_outcome_and_may_share_its_priors():
    table = rct.compare_outcomes(list(FORMULAS.values()), FIRMS, {"default": None}, seed=1)
    assert list(table["outcome"].to_numpy()) == ["products_2020", "exports_2020"]


def test_an_outcome_without_priors_or_a_threshold_is_named():
    with pytest.raises(InputError, match="priors has no entry for the outcome 'exports'"):
        rct.compare_outcomes(FORMULAS, FIRMS, {"products": PRIORS["products"]})
    with pytest.raises(InputError, match="threshold has no entry for the outcome 'products'"):
        rct.compare_outcomes(FORMULAS, FIRMS, PRIORS, {"exports": 0})


def test_the_index_averages_z_scores_by_the_control_arm():
    columns = {
        "treat": [0, 0, 0, 1, None, 1],
        "sales": [1, 2, 3, 5, None, 4],
        "debt": [10, 30, 20, 0, None, None],
    }
    data, expected = pd.DataFrame(columns, index=list("aabcde")), [0, -0.5, 0.5, 2.5, np.nan, 2]
    index = rct.z_index(data, ["sales", "debt"], flip=["debt"])
    pd.testing.assert_series_equal(index, pd.Series(expected, data.index, name="z_index"))
    np.testing.assert_allclose(
        rct.z_index(pl.DataFrame(columns), ["sales", "debt"], flip="debt"), expected
    )
    with pytest.raises(InputError, match="'debt' does not vary"):
        rct.z_index(data.assign(debt=0), ["sales", "debt"])
