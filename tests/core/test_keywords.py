"""A misspelt keyword is named, with the nearest that exists."""

import inspect

import pytest

import bayesrct as rct
from bayesrct.core.keywords import keywords_of
from tests.trials import firms


@pytest.mark.parametrize(
    ("call", "wrong", "right"),
    [
        ("fit", "clusters", "cluster"),
        ("fit", "stratum", "strata"),
        ("fit", "prior", "priors"),
        ("Model", "clusters", "cluster"),
        ("meta", "SE", "se"),
        ("MetaModel", "control_means", "control_mean"),
        ("site_estimates", "sites", "site"),
        ("causal_forest", "num_trees", "n_trees"),
        ("generic_ml", "learner", "learners"),
        ("z_index", "treat", "treatment"),
    ],
)
def test_a_misspelt_keyword_is_named_with_the_nearest(call, wrong, right):
    with pytest.raises(
        rct.InputError, match=rf"^{call}\(\) has no keyword {wrong}=\. Did you mean {right}=\?"
    ):
        getattr(rct, call)("y ~ treat", firms(), **{wrong: "strata"})


def test_keywords_that_are_passed_on_and_those_of_methods_are_checked_too():
    with pytest.raises(
        rct.InputError, match=r"compare_outcomes\(\) has no keyword seeds=. Did you mean seed="
    ):
        rct.compare_outcomes(["y ~ treat"], firms(), {"default": None}, seeds=1)
    model = rct.Model("y ~ treat", firms())
    with pytest.raises(TypeError, match="Did you mean draws="):
        model.fit(draw=10)
    with pytest.raises(rct.InputError, match="Did you mean seed="):
        model.fit(seed=1).rct.new_sites(2, sed=1)


@pytest.mark.parametrize(("call", "model"), [("fit", "Model"), ("meta", "MetaModel")])
def test_the_one_step_call_has_every_keyword_of_its_model_with_the_same_default(call, model):
    model = getattr(rct, model)
    parameters = inspect.signature(getattr(rct, call)).parameters
    assert list(parameters) == keywords_of(model.__init__) + keywords_of(model.fit)
    for name, parameter in inspect.signature(model).parameters.items():
        assert parameters[name].default == parameter.default
