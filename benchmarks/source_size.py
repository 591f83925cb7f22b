"""How much source there is, and how much of it a first fit crosses on its way to a summary.

    python benchmarks/source_size.py                      # the package that Python finds
    PYTHONPATH=older python benchmarks/source_size.py     # another checkout of it

A line of code holds part of a statement that is neither a docstring nor an import. The path is
traced in a second fit, so that imports are left out. Its functions are those with a `def`, and its
types are the package's classes of which an instance is passed to one of them or returned.
"""

import argparse
import ast
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import bayesrct as rct

PACKAGE = Path(rct.__file__).parent
FORMULA = "y ~ treat + lag1 + (1|strata)"
# Code has moved between these, so only their total compares across releases.
MIDDLE = ("models/", "engines/", "posterior/", "design_based/", "data/column.py")


def is_code(node):
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_import = isinstance(node, ast.Import | ast.ImportFrom)
    return isinstance(node, ast.stmt) and not is_docstring and not is_import


def count(file):
    text = file.read_text()
    nodes = list(ast.walk(ast.parse(text)))
    others = [node for node in nodes if isinstance(node, ast.stmt) and not is_code(node)]
    skipped = {number for node in others for number in range(node.lineno, node.end_lineno + 1)}
    lines = [line for number, line in enumerate(text.splitlines(), 1) if number not in skipped]
    code = [line for line in lines if line.strip() and not line.strip().startswith("#")]
    asserts = [ast.unparse(node.test) for node in nodes if isinstance(node, ast.Assert)]
    return Counter(
        {
            "files": 1,
            "classes": sum(isinstance(node, ast.ClassDef) for node in nodes),
            "lines of code": len(code),
            "characters": sum(len(line.strip()) for line in code),
            "lines over 100 characters": sum(len(line) > 100 for line in code),
            "statements": sum(map(is_code, nodes)),
            "asserts that something is not None": sum("is not None" in test for test in asserts),
        }
    )


def simulated_trial():
    rng = np.random.default_rng(1)
    rows = np.arange(200)
    frame = pd.DataFrame({"treat": rows % 2, "strata": rows // 20, "lag1": rng.normal(size=200)})
    return frame.assign(y=frame.treat + frame.lag1 + rng.normal(size=200))


def first_fit():
    str(rct.fit(FORMULA, simulated_trial(), seed=1).rct.summary())


def crossed():
    """The functions that the first fit calls, in order, and the types that pass between them."""
    functions, types = {}, set()

    def trace(frame, event, returned):
        code = frame.f_code
        if event not in ("call", "return") or not code.co_filename.startswith(str(PACKAGE)):
            return
        if not code.co_name.startswith("<"):
            functions[Path(code.co_filename).relative_to(PACKAGE), code.co_qualname] = None
        arguments = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]
        types.update(type(value) for value in (*arguments, returned))

    first_fit()
    sys.setprofile(trace)
    first_fit()
    sys.setprofile(None)
    return list(functions), {kind for kind in types if kind.__module__.startswith("bayesrct")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="name the path's functions and types")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    counts = {file.relative_to(PACKAGE): count(file) for file in PACKAGE.rglob("*.py")}
    total = sum(counts.values(), Counter())
    characters = total.pop("characters")
    for name, number in total.items():
        print(f"{name}: {number}")
    print(f"characters in a line of code: {characters / total['lines of code']:.0f}")
    middle = [found for file, found in counts.items() if file.as_posix().startswith(MIDDLE)]
    print(f"statements in {', '.join(MIDDLE)}: {sum(found['statements'] for found in middle)}")

    functions, types = crossed()
    files = dict.fromkeys(file for file, _ in functions)
    print(f"{FORMULA}: {len(files)} files, {len(functions)} functions, {len(types)} types")
    if arguments.list:
        for file in files:
            print(f"{file}:", *(name for where, name in functions if where == file))
        print(*sorted(kind.__name__ for kind in types))


if __name__ == "__main__":
    main()
