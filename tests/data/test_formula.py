"""Formulas mean what they mean in R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.data.formula import expand_formula
from bayesrct.data.read_trial import read_trial
from bayesrct.data.terms import term_name
from tests.trials import firms

R_TERMS = pd.read_csv(Path(__file__).parent / "r" / "terms.tsv", sep="\t", keep_default_na=False)
DATA = firms().assign(k=lambda rows: rows.strata % 3, z=np.random.default_rng(1).normal(size=120))


def spec(formula, data=DATA):
    return rct.Model(formula, data)._model.spec


def assert_same_model(first, second):
    np.testing.assert_allclose(first.x, second.x)
    assert [term.group.name for term in first.groups] == [term.group.name for term in second.groups]


@pytest.mark.parametrize("frozen", list(R_TERMS.itertuples()), ids=R_TERMS.formula)
def test_terms_expand_as_in_r_and_in_the_same_order(frozen):
    formula = expand_formula(frozen.formula, dot=list("yabcd"))
    expected = [set(label.split(":")) for label in frozen.terms.split(";") if label]
    assert [{variable.name for variable in term} for term in formula.terms] == expected
    assert formula.has_intercept == frozen.intercept
    assert len(formula.offsets) == frozen.offsets


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("x * z - z:x", "x + z"),
        ("ridge(x, z, k) - x", "ridge(z, k)"),
        ("z + ridge(x) - x", "z"),
        ("treat * ridge(x, z) - x:treat", "ridge(x, z) + treat:ridge(z)"),
        ("x + (1|k) - (1|k)", "x"),
        ("x + C(k) - factor(k)", "x"),
        ("as.factor(k)", "C(k)"),
        ("(1|C(k))", "(1|k)"),
        ("(1|factor(k))", "(1|k)"),
        ("(1|as.factor(k)/arm)", "(1|k) + (1|k:arm)"),
        ("C(k, contr.treatment)", "C(k)"),
        ("C(k, contr.treatment(2))", "C(k, levels=[2, 0, 1])"),
        ("C(k, contr.treatment(3, base=2))", "C(k, levels=[1, 0, 2])"),
        ("C(arm, Treatment(reference='none'))", "factor(arm, levels=c('none', 'cash', 'kind'))"),
        ("relevel(factor(arm), ref='none')", "C(arm, levels=['none', 'cash', 'kind'])"),
        ("(x + z)^2", "x + z + x:z"),
        ("arm + x %in% arm", "arm + x:arm"),
        ("I(arm %in% c('cash', 'kind'))", "I(arm != 'none')"),
        ("I(x^2) + poly(z, 2, raw=TRUE)", "I(x**2) + z + I(z**2)"),
        ("ifelse(x > 0, x, 0)", "np.maximum(x, 0)"),
        ("log (k + 1)", "np.log1p(k)"),
    ],
)
def test_removals_and_r_spellings_give_the_model_that_they_mean(written, meant):
    assert_same_model(spec(f"y ~ treat + {written}"), spec(f"y ~ treat + {meant}"))


def test_group_terms_keep_their_terms_and_their_correlation():
    groups = expand_formula("y ~ treat + (treat * x || site) + (0 + z | a/b) + (-1 + z|c)").groups
    found = [
        (group.by, [term_name(term) for term in group.terms], group.correlated) for group in groups
    ]
    assert found == [
        (("site",), ["1", "treat", "x", "treat:x"], False),
        (("a",), ["z"], True),
        (("a", "b"), ["z"], True),
        (("c",), ["z"], True),
    ]


@pytest.mark.parametrize(
    "label", ["(0, 5]", "a`b", "it's", "x ~ y | z", "50%", "_name0_", "col_0_"]
)
def test_any_label_can_be_quoted_in_a_call(label):
    data = DATA.assign(band=np.where(DATA.x > 0, label, "other"))
    assert_same_model(spec(f'y ~ treat + I(band == "{label}")', data), spec("y ~ treat + I(x > 0)"))


@pytest.mark.parametrize(
    "name", ["class", "in", "lambda", "np", "log", "TRUE", "col_1_", "_name0_", "p"]
)
def test_a_column_may_be_named_as_a_keyword_or_function(name):
    data = DATA.rename(columns={"x": name})
    assert_same_model(
        spec(f"y ~ treat + {name} + I(z / {name})", data), spec("y ~ treat + x + I(z / x)")
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ treat + offset(log(k + 1))", "takes no offset"),
        ("p(k, strata) ~ treat", "one column as its outcome"),
        ("cbind(k, strata) ~ treat", "one column as its outcome"),
        ("y ~ treat + x:offset(k)", "added on its own"),
        ("y ~ treat + I(x > 0 & z < 1)", "each comparison in brackets"),
        ("y ~ treat + (1|np.round(x))", "must be a column"),
        ("y ~ treat + x * (1|k)", "can only be added"),
        ("y ~ treat + x (1|k)", r"'\+' missing"),
        ("y ~ treat + ridge(x, y)", "also on the right"),
        ("y ~ treat + C(k, levels=[0, 1])", "does not list 2"),
        ("y ~ treat + C(arm, contr.treatment('nnoe'))", "reference must be one of"),
        ("y ~ treat + (" + " + ".join(f"I(x + {k})" for k in range(40)) + ")^30", "limit"),
    ],
)
def test_what_a_fit_cannot_honour_is_refused(formula, message):
    with pytest.raises(rct.InputError, match=message):
        rct.Model(formula, DATA)


@pytest.mark.parametrize("outcome", ["p(events, n)", "cbind(events, n - events)"])
def test_the_trial_carries_counts_and_offsets(outcome):
    data = pd.DataFrame(
        {
            "treat": [0, 1, 0, 1],
            "events": [1, 2, 0, None],
            "n": [4, 2, 0, 3],
            "days": [1, 2, 0, None],
        }
    )
    trial = read_trial(
        expand_formula(f"{outcome} ~ treat + offset(log(days)) + offset(n)", data), data
    )
    assert trial.kept.tolist() == [True, True, False, False]
    analysed = trial.analysed
    assert analysed.outcome.tolist() == [1, 2]
    assert analysed.trials.tolist() == [4, 2]
    assert analysed.offset == pytest.approx([4, 2 + np.log(2)])
    with pytest.raises(rct.InputError, match="up to the number of trials"):
        read_trial(expand_formula(f"{outcome} ~ treat", data), data.assign(events=3))


@pytest.mark.parametrize(
    "test", ["s != 'Alive'", "'alve' == s", "s %in% c('Dead', 'lost')", "s %in% c('a', 'b')"]
)
def test_a_comparison_with_a_mistyped_label_is_refused(test):
    trial = pd.DataFrame(
        {"treat": [0, 1] * 30, "s": ["alive", "dead", "lost"] * 20, "t": range(1, 61)}
    )
    with pytest.raises(rct.InputError, match="No row of 's' is"):
        rct.Model(f"Surv(t, {test}) ~ treat", trial, family="survival", horizon=20)
    with pytest.raises(rct.InputError, match="No row of 's' is"):
        rct.Model(f"t ~ treat + I({test})", trial)
    assert "treat" in repr(rct.Model("t ~ treat + I(s %in% c('dead', 'moved'))", trial))
