"""Run the programs in a release's README, manual and vignettes on today's package. Needs the git history.

python -m benchmarks.released_programs [COMMIT]
"""

import contextlib
import io
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt

from tests.trials import firms

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "80957a2"
# In the order in which they use each other's variables.
PAGES = ["fitting", "priors", "decisions", "families", "sites", "saving", "heterogeneity"]
VIGNETTES = ["colombia", "microcredit", "who_gains_most"]


def programs(commit):
    def read(path):
        return subprocess.check_output(["git", "show", f"{commit}:{path}"], cwd=ROOT, text=True)

    for path in ["README.md", *(f"docs/{page}.md" for page in PAGES)]:
        blocks = re.findall(r"^```python\n(.*?)^```", read(path), flags=re.DOTALL | re.MULTILINE)
        yield path, "\n".join(block for block in blocks if "dask" not in block)
    for path in ["examples/quickstart.py", *(f"vignettes/{name}.py" for name in VIGNETTES)]:
        yield path, read(path)


def main(commit=RELEASE):
    matplotlib.use("Agg")
    # The first page speaks of the reader's own firms.
    variables = {"__name__": "__main__", "firms": firms().rename(columns={"y": "profit", "x": "profit_lag"})}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for path, program in programs(commit):
            with contextlib.redirect_stdout(io.StringIO()):
                exec(compile(program, path, "exec"), variables)
            plt.close("all")
            print(f"{path} runs", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
