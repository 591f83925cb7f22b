"""The package imports only what it declares, and reaches shared state only through
`bayesrct.core`.
"""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
SOURCES = sorted((ROOT / "bayesrct").rglob("*.py"))
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
REQUIREMENTS = [Requirement(line) for line in PROJECT["dependencies"]]


def imported_modules():
    found = set()
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                found.add(node.module)
    return {name.partition(".")[0] for name in found} - sys.stdlib_module_names - {"bayesrct"}


def test_every_imported_package_is_declared():
    declared = {canonicalize_name(requirement.name) for requirement in REQUIREMENTS}
    providers = packages_distributions()
    for module in imported_modules():
        assert declared & set(map(canonicalize_name, providers[module])), module


def test_every_dependency_has_a_floor():
    for requirement in REQUIREMENTS:
        assert any(bound.operator == ">=" for bound in requirement.specifier), requirement


def test_only_core_changes_warning_filters_or_thread_counts_or_asks_for_numba_s_cache():
    unsafe = re.compile(r"catch_warnings|simplefilter|filterwarnings|threadpool_limits|cache=True")
    outside_core = [path for path in SOURCES if path.parent.name != "core"]
    assert [
        path.name for path in outside_core if unsafe.search(path.read_text(encoding="utf-8"))
    ] == []


def test_default_fits_and_their_summaries_load_no_compiler_sampler_or_plotting_library():
    program = """
import sys
import numpy as np
import pandas as pd
import xarray as xr
import bayesrct as rct

if xr.__version__.startswith("2026.1."):
    # That release looks for sparse arrays by importing their package, which loads numba.
    sys.modules["sparse"] = None
row = np.arange(240)
data = pd.DataFrame({"treat": row % 2, "site": row // 60, "x": np.sin(row), "y": row % 5, "took": row % 4 // 3})
two_peaks = rct.ElicitedPrior([1, 1], [-1, 1], 0.5)
fits = [
    rct.fit("y ~ treat + x + (1|site)", data, priors={"treat": two_peaks}),
    rct.fit("y ~ treat + x + (treat|site)", data, takeup="took"),
    rct.fit("y ~ treat + x", data.assign(y=data.y > 2), family="bernoulli"),
    rct.fit("Surv(y, took) ~ treat", data.assign(y=data.y + 1, took=row % 3 > 0), family="survival", horizon=4),
    *(rct.fit("y ~ treat + x", data, family=one) for one in ("negativebinomial", "hurdle_lognormal", "ordinal")),
    rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools()),
]
for fit in fits:
    repr(fit.rct.summary())
print(*{name.partition(".")[0] for name in sys.modules})
"""
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True, cwd=ROOT
    )
    slow = {
        "numba",
        "nutpie",
        "pymc",
        "pytensor",
        "bambi",
        "arviz",
        "arviz_stats",
        "matplotlib",
        "sklearn",
    }
    assert slow & set(loaded.stdout.split()) == set()
