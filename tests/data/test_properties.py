"""Properties of formulas and of the model's arrays, on generated input."""

import numpy as np
import pandas as pd
import pytest
from formulaic import Formula
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesrct as rct
from bayesrct.data.formula import parse_formula
from bayesrct.engines.collapsed import kernel
from bayesrct.engines.collapsed.plan import make_plan
from bayesrct.engines.collapsed.reduction import reduce
from tests.trials import households

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 5)), columns=list("yabcd")).assign(
    treat=[0, 1] * 15
)
ALGEBRA = st.recursive(
    st.sampled_from("abcd"),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+*:"), inner),
    max_leaves=6,
)


@quick
@given(ALGEBRA)
def test_terms_expand_as_formulaic_expands_them(text):
    ours = {
        frozenset(variable.name for variable in term)
        for term in parse_formula(f"y ~ {text}", FRAME).terms
    }
    assert ours == {frozenset(map(str, term.factors)) for term in Formula(f"0 + {text}")}


@quick
@given(
    st.text(
        st.characters(exclude_characters="`", exclude_categories=["C", "Z"]) | st.just(" "),
        min_size=1,
        max_size=8,
    )
)
def test_any_name_in_backticks_reads_its_own_column(name):
    name = f"n{name}".strip()
    formula = f"y ~ treat + `{name}` + I(`{name}` ** 2)"
    spec = rct.Model(formula, FRAME.rename(columns={"a": name}))._model.spec
    np.testing.assert_allclose(
        spec.x[:, 2:], np.column_stack([v - v.mean() for v in (FRAME.a, FRAME.a**2)])
    )


@settings(quick, max_examples=400)
@given(
    st.lists(
        st.sampled_from(
            [*"ab01+-*/:()|~`.,", " ", "**", "||", "treat", "C(", "log(", "ridge(", "(1|"]
        ),
        max_size=8,
    )
)
def test_any_text_is_a_model_or_a_clear_refusal(tokens):
    try:
        model = rct.Model("y ~ treat + " + "".join(tokens), FRAME)
    except rct.InputError:
        return
    assert "treat" in model.priors.index


def density_profile(data, **options):
    """The log posterior's gradient at a fixed point, which starts from the data's own scale."""
    model = rct.Model(
        "y ~ treat * x + (1 + treat | site)", data, cluster="village", **options
    )._model
    layout = reduce(model, make_plan(model)).layout
    point = np.linspace(-0.5, 0.5, layout.size)
    gradient = np.empty(len(point))
    kernel.log_density(point, layout, gradient)
    return gradient


@settings(quick, max_examples=25)
@given(
    outcome=st.integers(-6, 9),
    shift=st.floats(-1e6, 1e6),
    covariate=st.integers(-6, 9),
    order=st.integers(0, 99),
    arms=st.permutations(["a", "b"]),
    dtype=st.sampled_from([str, float, "Int64", "category", "int32[pyarrow]"]),
)
def test_units_row_order_labels_and_dtypes_leave_the_posterior_alone(
    outcome, shift, covariate, order, arms, dtype
):
    data = households(3, 40)
    changed = data.assign(y=(data.y + shift) * 10.0**outcome, x=(data.x - shift) * 10.0**covariate)
    changed = changed.assign(treat=np.array(arms)[data.treat]).astype(
        {"site": dtype, "village": dtype}
    )
    found = density_profile(changed.sample(frac=1, random_state=order), control=arms[0])
    assert found == pytest.approx(density_profile(data), rel=1e-5, abs=1e-5)
