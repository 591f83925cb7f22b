"""What the docstrings' examples take as given."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesrct as rct

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _examples(doctest_namespace):
    doctest_namespace.update(rct=rct, np=np, pd=pd)
    yield
    plt.close("all")
