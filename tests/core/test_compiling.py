"""Compiled code is kept on disk, and never outlives its sources."""

import subprocess
import sys

CALLER = """
from bayesrct.core.compiling import compiled
from callee import FACTOR

@compiled(sources=({path!r},))
def scaled(x):
    return FACTOR * x
"""


def test_a_function_is_compiled_again_when_a_file_that_it_uses_changes_and_only_then(tmp_path):
    callee = tmp_path / "callee.py"
    (tmp_path / "caller.py").write_text(CALLER.format(path=str(callee)))
    code = f"import sys; sys.path.append({str(tmp_path)!r})\n"
    code += "from caller import scaled; print(scaled(1), len(scaled.stats.cache_hits))"
    printed = []
    for factor in (2, 2, 3):
        callee.write_text(f"FACTOR = {factor}")
        printed.append(
            subprocess.run(
                [sys.executable, "-B", "-c", code], capture_output=True, text=True
            ).stdout
        )
    assert printed == ["2 0\n", "2 1\n", "3 0\n"]
