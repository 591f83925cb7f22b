"""The order of rows, columns, terms and labels changes no answer."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesrct as rct
from tests.trials import assert_same_posterior

quick = settings(derandomize=True, database=None, deadline=None, max_examples=10)
TERMS = [
    "treat",
    "x",
    "region",
    "treat:region",
    "np.log(age)",
    "I(age > 40)",
    "x:region",
    "year",
    "I(year**2)",
]
SHUFFLES = st.integers(0, 10**6)


def trial():
    rng = np.random.default_rng(0)
    rows = np.arange(480)
    data = pd.DataFrame(
        {"site": rows // 120, "block": rows // 24, "village": rows // 4, "treat": rows // 4 % 2}
    )
    data["x"] = rng.normal(size=480)
    data["age"] = np.where(rows % 11 == 0, np.nan, rng.uniform(18, 70, 480))
    data["region"] = rng.integers(3, size=480)
    data["year"] = rng.integers(2000, 2010, 480)
    data["y"] = (data.x + data.treat * data.region + rng.normal(size=480)).mask(rows % 37 == 0)
    return data.assign(region=np.array(list("abc"))[data.region])


def shuffled(data, seed):
    """Other orders of the rows and columns, and labels that sort in another order."""
    rng = np.random.default_rng(seed)
    relabelled = {}
    for name in ("site", "block", "village", "region"):
        codes, labels = pd.factorize(data[name])
        relabelled[name] = [f"{name} {label}" for label in rng.permutation(len(labels))[codes]]
    return data.assign(**relabelled).iloc[
        rng.permutation(len(data)), rng.permutation(data.shape[1])
    ]


def answers(spec):
    """The design's estimates and errors, and the formula's least-squares fit of each unit."""
    matrix = spec.matrix()
    basis = np.linalg.qr(matrix / np.abs(matrix).max(axis=0))[0]
    fitted = pd.Series(basis @ (basis.T @ spec.y), spec.analysed.units.index()).sort_index()
    return np.concatenate([spec.ols.estimates.value, spec.ols.estimates.se, fitted])


@pytest.mark.parametrize(
    ("groups", "options"),
    [
        ([], {}),
        (["(1|block)"], {"cluster": "village"}),
        (["(treat|site)"], {}),
        ([], {"likelihood": "model"}),
    ],
)
@quick
@given(terms=st.permutations(TERMS), seed=SHUFFLES)
def test_order_changes_no_estimate_of_a_trial(groups, options, terms, seed):
    written = [":".join(term.split(":")[:: 1 if seed % 2 else -1]) for term in terms]
    first = rct.Model("y ~ " + " + ".join(TERMS + groups), trial(), **options)._model.spec
    second = rct.Model(
        "y ~ " + " + ".join(groups + written), shuffled(trial(), seed), **options
    )._model.spec
    assert second.trial.left_out() == first.trial.left_out()
    np.testing.assert_allclose(answers(second), answers(first), rtol=1e-5, atol=1e-6)


@quick
@given(terms=st.permutations(TERMS), seed=SHUFFLES)
def test_order_changes_no_default_prior(terms, seed):
    data = trial().sample(frac=1, random_state=seed)
    first = rct.Model("y ~ " + " + ".join(TERMS), trial()).priors
    second = rct.Model("y ~ " + " + ".join(terms), data).priors
    pd.testing.assert_frame_equal(second.sort_index(), first.sort_index())


def test_order_changes_no_posterior():
    first = rct.fit("y ~ " + " + ".join(TERMS), trial(), strata="block", seed=1)
    second = rct.fit("y ~ " + " + ".join(TERMS[::-1]), shuffled(trial(), 1), strata="block", seed=2)
    assert_same_posterior(first.rct.effect(), second.rct.effect())
    assert_same_posterior(
        *(fit.posterior["coefficient"].sel(term="I(year ** 2)") for fit in (first, second))
    )


@settings(quick, max_examples=4)
@given(terms=st.permutations(["x", "region", "np.log(age)", "year"]), seed=SHUFFLES)
def test_order_changes_no_prediction_of_a_forest(terms, seed):
    options = {"cluster": "village", "strata": "block", "n_trees": 50, "seed": 1, "n_jobs": 1}
    first = rct.causal_forest("y ~ x + region + np.log(age) + year", trial(), **options)
    second = rct.causal_forest("y ~ " + " + ".join(terms), shuffled(trial(), seed), **options)
    xr.testing.assert_allclose(second.hte.cate().sortby("unit"), first.hte.cate())


@quick
@given(terms=st.permutations(["apr", "women", "np.log(loan_size)", "(1|site)"]), seed=SHUFFLES)
def test_order_changes_no_meta_analysis(terms, seed):
    table = rct.datasets.microcredit_estimates("profit").merge(
        rct.datasets.microcredit_sites(), on="site"
    )
    first = rct.MetaModel("estimate ~ apr + women + np.log(loan_size) + (1|site)", table)
    second = rct.MetaModel(
        "estimate ~ " + " + ".join(terms), table.sample(frac=1, random_state=seed).iloc[:, ::-1]
    )
    pd.testing.assert_frame_equal(second.priors.sort_index(), first.priors.sort_index())
    estimates = [model._model.spec.ols.estimates.value[1] for model in (first, second)]
    assert estimates[1] == pytest.approx(estimates[0])
