"""Every function marked as a question is a method of `fit.rct`, which looks like one
written by hand.
"""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesrct as rct
from bayesrct.api.accessor import RCTAccessor
from bayesrct.api.groups import GroupsAccessor
from bayesrct.core.keywords import keywords_of
from tests.trials import firms

QUESTIONS = [name for name in dir(RCTAccessor) if not name.startswith("_")]
FIRST_USE = """
import sys
import xarray as xr
import bayesrct

tree = xr.DataTree.from_dict({"posterior": xr.Dataset({"effect": (("chain", "draw"), [[1.0, 2.0]])})})
print(tree.rct.effect().sum().item(), sorted({"matplotlib", "pymc", "bambi", "sklearn"} & set(sys.modules)))
"""


def test_first_use_loads_no_plotting_or_modelling_library():
    run = subprocess.run(
        [sys.executable, "-c", FIRST_USE], capture_output=True, text=True, check=True
    )
    assert run.stdout.strip() == "3.0 []"


def test_the_source_of_the_accessor_lists_every_question():
    # A forest's groups have an accessor of their own.
    paths = set(Path(rct.__file__).parent.rglob("*.py")) - {Path(inspect.getfile(GroupsAccessor))}
    sources = [path.read_text(encoding="utf-8") for path in paths]
    marked = re.findall(r"^@question\(.*\)\ndef (\w+)", "\n".join(sources), flags=re.MULTILINE)
    listed = re.findall(
        r"^    (\w+) = _method\(\1\)", inspect.getsource(RCTAccessor), flags=re.MULTILINE
    )
    assert sorted(listed) == sorted(marked) == QUESTIONS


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
    curves = [
        getattr(rct.plots, plot)(one, arm="cash").lines[-1].get_xydata() for one in (fit, reordered)
    ]
    plt.close("all")
    np.testing.assert_allclose(*curves)
