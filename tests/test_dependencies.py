"""The package imports only what it declares, and reaches shared state only through `bayesrct.core`."""

import ast
import re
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
    assert [path.name for path in outside_core if unsafe.search(path.read_text(encoding="utf-8"))] == []
