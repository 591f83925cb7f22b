"""Every function marked as a question is a method of `fit.rct`, which looks like one written by hand."""

import inspect
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesrct as rct
from bayesrct.api.accessor import RCTAccessor
from bayesrct.core.keywords import keywords_of
from tests.trials import firms

QUESTIONS = [name for name in dir(RCTAccessor) if not name.startswith("_")]
NEW_FILE = '''
from bayesrct.posterior.questions import Needs, question

@question(Needs.DRAWS)
def doubled(fit, of="effect"):
    """Twice the effect."""
    return 2 * fit.draws_of(of)
'''
FIRST_USE = """
import inspect, sys
import xarray as xr
from bayesrct import estimands

estimands.__path__.append(sys.argv[1])
tree = xr.DataTree.from_dict({"posterior": xr.Dataset({"effect": (("chain", "draw"), [[1.0, 2.0]])})})
print(tree.rct.doubled().sum().item(), inspect.signature(tree.rct.doubled), tree.rct.doubled.__doc__)
print(sorted({"matplotlib", "pymc", "bambi", "sklearn"} & set(sys.modules)))
"""


def test_one_new_file_adds_a_question_and_first_use_loads_no_plotting_or_modelling_library(tmp_path):
    (tmp_path / "doubled.py").write_text(NEW_FILE)
    run = subprocess.run([sys.executable, "-c", FIRST_USE, tmp_path], capture_output=True, text=True, check=True)
    assert run.stdout.splitlines() == ["6.0 (of='effect') Twice the effect.", "[]"]


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_question_documents_each_keyword_and_has_an_example(name):
    method = getattr(RCTAccessor, name)
    assert next(iter(inspect.signature(method).parameters)) == "self"
    assert "Returns\n" in method.__doc__
    assert ">>> " in method.__doc__
    for keyword in keywords_of(method):
        assert keyword in method.__doc__


def test_compare_outcomes_takes_every_keyword_of_fit():
    assert set(keywords_of(rct.fit)) - set(keywords_of(rct.compare_outcomes)) == {"formula"}


@pytest.mark.parametrize("plot", ["plot_update", "plot_threshold"])
def test_a_plot_of_priors_draws_the_arm_named_however_the_arms_are_ordered(plot):
    fit = rct.fit("y ~ arm", firms(), treatment="arm", control="none", seed=1)
    reordered = fit.isel(arm=[1, 0])
    curves = [getattr(rct.plots, plot)(one, arm="cash").lines[-1].get_xydata() for one in (fit, reordered)]
    plt.close("all")
    np.testing.assert_allclose(*curves)
