"""The encoder makes formulaic's columns, and makes the same of new rows, also after saving."""

import json
from dataclasses import replace
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.posterior import record
from tests.trials import firms, households

SAVED = Path(__file__).parents[1] / "saved"
RNG = np.random.default_rng(1)
DATA = firms().assign(
    z=RNG.uniform(1, 9, 120), g=RNG.choice(list("uv"), 120), year=RNG.integers(2000, 2010, 120)
)
TERMS = [
    "x + arm",
    "arm * g",
    "arm:g",
    "arm:x",
    "g + arm:g + x:z",
    "center(x) + scale(z) + np.log(z):g",
    "poly(z, 3) * g",
    "bs(z, df=5) + cr(x, df=4, constraints='center')",
    "C(arm, contr.sum) * x",
    "C(arm, contr.helmert) + C(year, contr.poly)",
]


def spec(formula, data=DATA):
    return rct.Model(formula, data)._model.spec


def saved_and_loaded(encoder):
    return record.decode(json.dumps(record.encode(encoder, path="encoder", arrays={})), arrays={})


@pytest.mark.parametrize("terms", TERMS)
def test_the_columns_are_those_of_formulaic(terms):
    expected = formulaic.model_matrix(terms, DATA.astype({"arm": object, "g": object}), context={})
    np.testing.assert_allclose(
        spec(f"y ~ treat + {terms}").encoder.encode(DATA), expected.iloc[:, 1:], atol=1e-12
    )


@pytest.mark.parametrize(
    "terms",
    [
        *TERMS,
        "I(z > np.median(z)) + I(x / z) + C(z > 4)",
        "year + I(year**2) + I(year**3)",
        "ridge(x, arm)",
    ],
)
@pytest.mark.parametrize("missing", [False, True])
def test_a_saved_encoder_makes_the_fits_own_columns_from_any_few_rows(terms, missing):
    data = DATA.copy()
    for step, name in enumerate(["x", "z", "arm", "year"] if missing else []):
        data.loc[step::9, name] = None
    found = spec(f"y ~ treat + {terms}", data)
    covariates = [at for at, column in enumerate(found.columns) if column.covariate]
    columns = [found.columns[at] for at in covariates]
    encoder = saved_and_loaded(found.encoder).select(column.covariate for column in columns)
    for rows in ([30, 2, 1, 0, 3], [0], [1], [2], [50]):
        values = encoder.encode(data.iloc[rows, ::-1]) - [column.mean for column in columns]
        values /= [column.sd if column.ridge else 1 for column in columns]
        np.testing.assert_allclose(values, found.x[rows][:, covariates], atol=1e-8)


def test_a_site_covariate_given_on_one_row_of_each_site_is_encoded_on_all():
    data = households()
    sparse = data.assign(price=data.price.mask(data.site.duplicated()))
    encoder = saved_and_loaded(spec("y ~ treat * np.exp(price) + (treat|site)", sparse).encoder)
    np.testing.assert_allclose(encoder.encode(sparse[5::7])[:, 0], np.exp(data.price[5::7]))


def test_a_products_feature_is_the_product_of_its_columns_in_a_new_frame():
    encoder = spec("y ~ treat * x + g + x:g").encoder
    product = encoder.select(feature.name for feature in encoder.features if feature.term == "x:g")
    assert product.columns == ["x", "g"]
    assert product.encode(pd.DataFrame({"x": [3, 4], "g": ["u", "v"]})).tolist() == [[0], [4]]


@pytest.mark.parametrize(
    ("change", "message"), [({"arm": "new"}, "never saw"), ({"arm": None}, "'arm' is missing")]
)
def test_new_rows_that_the_fit_has_no_rule_for_are_refused(change, message):
    with pytest.raises(rct.InputError, match=message):
        spec("y ~ treat + arm").encoder.encode(DATA.assign(**change))


@pytest.mark.parametrize(
    "code",
    [
        "I(open({path!r}, 'w'))",
        "np.save({path!r}, col_0_)",
        "I(col_0_.tofile({path!r}))",
        "I([col_0_.tofile({path!r}) for _ in [1]])",
        "I((lambda: col_0_.tofile({path!r}))())",
        "I(col_0_.__class__)",
        "np.cumsum(col_0_)",
        "scale(col_0_, _state=[])",
    ],
)
def test_a_loaded_encoder_runs_no_code_from_the_file(code, tmp_path):
    encoder = spec("y ~ treat + np.exp(x)").encoder
    (coding,) = encoder.codings
    variable = replace(coding.variable, code=code.format(path=str(tmp_path / "written")))
    loaded = saved_and_loaded(replace(encoder, codings=(replace(coding, variable=variable),)))
    with pytest.raises(rct.InputError):
        loaded.encode(DATA)
    assert not list(tmp_path.iterdir())


def test_new_sites_go_through_transforms_that_remember():
    sites = rct.datasets.microcredit_sites()
    table = rct.datasets.microcredit_estimates("profit")
    formula = (
        "estimate ~ poly(apr, 2) + scale(loan_size) + I(saturation > np.mean(saturation)) + "
        "(1|site)"
    )
    fit = rct.meta(formula, table, site_data=sites, priors={"sd(effect)": 0}, seed=1)
    found = fit.rct.new_sites(sites[2:4])
    np.testing.assert_allclose(found, fit.rct.site_effects().sel(site=found["site"]), atol=1e-8)


def test_a_forest_predicts_one_row_as_it_does_among_many():
    hte = rct.causal_forest(
        "y ~ scale(x) + I(arm == 'cash') + C(z > 4)", DATA, n_trees=50, seed=1
    ).hte
    assert hte.cate(DATA[7:8]).item() == hte.cate(DATA)[7].item()


def test_results_of_the_first_format_predict_new_rows_as_that_release_did():
    # The figures are from bayesrct 0.1.0, by these same calls.
    rows = pd.DataFrame({"x": [-1, 0.5, None], "arm": ["kind", None, "none"]})
    assert rct.load(SAVED / "format_1_forest.nc").hte.cate(rows).values == pytest.approx(
        [1.16169923, 1.17492805, 1.16169923]
    )
    sites = rct.load(SAVED / "format_1_sites.nc").rct.new_sites(
        {"old": [0, 0.8], "x": [2, -1]}, "control_mean"
    )
    assert sites.mean(["chain", "draw"]).values == pytest.approx([-0.17170267, -3.29713587])
