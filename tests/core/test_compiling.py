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


def test_an_older_version_s_cache_does_no_harm_when_a_class_has_been_renamed(tmp_path):
    module = """
from collections import namedtuple
from bayesrct.core.compiling import compiled
{name} = namedtuple("{name}", "x")
@compiled()
def first(pair):
    return pair.x
result = first({name}(7))
"""
    code = f"import sys; sys.path.append({str(tmp_path)!r}); import kernel; print(kernel.result)"
    for name in ("Older", "Newer"):
        (tmp_path / "kernel.py").write_text(module.format(name=name))
        done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
        assert done.stdout == "7\n", done.stderr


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
