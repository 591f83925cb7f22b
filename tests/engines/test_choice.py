"""What the layers above may know of the engine that ran."""

from pathlib import Path

import pytest

import bayesrct as rct
from bayesrct.engines.choice import _ENGINES
from bayesrct.engines.draws import ENGINES
from bayesrct.posterior.sampling import is_quick_to_refit
from tests.trials import linked_trial

SAVED = Path(__file__).resolve().parents[1] / "saved"


@pytest.mark.parametrize("name", ENGINES[1:])
def test_every_name_that_a_user_may_give_is_an_engine(name):
    assert name in _ENGINES


def test_a_default_fit_is_quick_to_refit_and_a_model_as_written_with_a_link_is_not():
    fit = rct.fit("y ~ treat", linked_trial("bernoulli"), family="bernoulli", seed=1)
    assert is_quick_to_refit(fit)
    assert not is_quick_to_refit(fit.rct.as_written())


def test_a_fit_from_a_format_1_file_says_whether_it_is_quick_to_refit():
    trees = [rct.load(path) for path in sorted(SAVED.glob("format_1*.nc"))]
    fits = [tree for tree in trees if "engine" in getattr(tree, "attrs", {})]
    assert {(fit.attrs["engine"], is_quick_to_refit(fit)) for fit in fits} == {
        ("collapsed", True),
        ("bambi", False),
    }
