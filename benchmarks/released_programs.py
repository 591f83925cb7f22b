"""Run the programs in each release's README, manual, examples and vignettes on today's package.
Needs the git history.

python -m benchmarks.released_programs [COMMIT ...]

A program is changed only by `UPGRADE_STEPS`, each of which is in the changelog.
"""

import contextlib
import copy
import io
import re
import subprocess
import sys
import tarfile
import tempfile
import traceback
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesrct as rct
from tests.trials import firms

ROOT = Path(__file__).resolve().parents[1]
RELEASES = {"80957a2": "0.1.0", "ecd03f6": "0.2.0"}
UPGRADE_STEPS = {
    "adjust_shares=False": 'likelihood="model"',
    '"adjust_shares": False': '"likelihood": "model"',
    # The Colombia vignette puts a prior about the offer on the compliers, to show the mistake.
    'priors["academics"], of="compliers"': 'about_compliers(priors["academics"]), of="compliers"',
}
# The pages of 0.1.0 use each other's variables, in this order.
FIRST_PAGES = [
    f"docs/{page}.md" for page in ["fitting", "priors", "decisions", "families", "sites", "saving"]
]
# Dask is no dependency, and this page's program is a file for the package's own source.
NOT_RUN = re.compile(r"from dask|@question")
BLOCK = re.compile(
    r"^```(?:python|\{code-cell\} ipython3)\n(?::tags:.*?\n)?(.*?)^```", re.DOTALL | re.MULTILINE
)


def about_compliers(prior):
    overruled = copy.copy(prior)
    overruled.about = "compliers"
    return overruled


def readers_own():
    """Simulated stand-ins for what the pages take the reader to have."""
    own = firms().rename(columns={"y": "profit", "x": "profit_lag"})
    own.to_stata("trial.dta")
    rng = np.random.default_rng(1)
    survey = own.assign(
        income=own["profit"],
        female=rng.integers(2, size=len(own)),
        village=own["treat"] * 20 + rng.integers(20, size=len(own)),
        weight=rng.uniform(1, 3, len(own)),
    )
    questions = [
        {"outcome": "ingreso", "text": "¿Cuánto cambiará el ingreso?", "edges": [-10, 0, 10, 20]}
    ]
    return {"firms": own, "survey": survey, "preguntas": questions}


def programs(release):
    """Each program's path in a release's folder, and its text after the upgrade steps."""
    found = [*release.glob("README.md"), *release.glob("docs/**/*.md")]
    pages = sorted(path.relative_to(release).as_posix() for path in found)
    scripts = sorted(
        f"{name}/{path.name}"
        for name in ("examples", "vignettes")
        for path in release.glob(f"{name}/*.py")
    )
    for path in dict.fromkeys([*FIRST_PAGES, *pages, *scripts]):
        text = (release / path).read_text(encoding="utf-8")
        if path in pages:
            text = "\n".join(block for block in BLOCK.findall(text) if not NOT_RUN.search(block))
        for old, new in UPGRADE_STEPS.items():
            text = text.replace(old, new)
        if text:
            yield path, text


def failures(commit, folder):
    """Run a release's programs, each in its own folder, and yield the paths of those that fail."""
    archive = subprocess.check_output(
        ["git", "archive", commit, "README.md", "docs", "examples", "vignettes"], cwd=ROOT
    )
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    variables = {}
    for path, program in programs(folder):
        with contextlib.chdir((folder / path).parent):
            if not variables or RELEASES.get(commit) != "0.1.0":
                variables = {
                    "__name__": "__main__",
                    "rct": rct,
                    "pd": pd,
                    "about_compliers": about_compliers,
                }
                variables |= readers_own()
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    exec(compile(program, f"{commit}:{path}", "exec"), variables)
            except Exception:
                print(f"{commit} {path} FAILS\n{traceback.format_exc()}", flush=True)
                yield path
            else:
                print(f"{commit} {path} runs", flush=True)
        plt.close("all")


def main(commits):
    matplotlib.use("Agg")
    failed = []
    for commit in commits:
        with tempfile.TemporaryDirectory() as folder:
            failed += failures(commit, Path(folder))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or RELEASES))
