"""What the package does to the process that uses it. Each test starts new ones."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FIT = (
    "import bayesrct as rct; from tests.trials import *\nfit = rct.fit('y ~ treat + (1|strata)', "
    "firms(), seed=1)\n"
)


def start(code, cwd=ROOT, **environment):
    command = [sys.executable, "-c", code]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=cwd, env=os.environ | environment, text=True, **pipes)


def output(process):
    text = process.communicate()[0]
    assert process.returncode == 0, text
    return text


def test_importing_loads_no_heavy_library_and_a_fit_changes_no_global_state_and_prints_nothing():
    code = """
        import logging, os, sys, warnings
        import numpy as np, pandas as pd, xarray as xr
        def state():
            handlers = [list(logging.getLogger(name).handlers) for name in ("", "pymc", "bambi")]
            return handlers, np.geterr(), np.random.get_state()[1].tolist(), dict(xr.get_options())
        before, filters, environment = state(), list(warnings.filters), dict(os.environ)
        import bayesrct as rct
        assert not {"bambi", "pymc", "numba", "arviz", "matplotlib", "sklearn", "scipy.stats"} & set(sys.modules)
        assert (state(), warnings.filters, dict(os.environ)) == (before, filters, environment)
        from tests.trials import firms
        rct.fit("y ~ treat + np.exp(x)", firms(), priors={"treat": rct.Prior("Normal", mu=0, sigma=1)}).rct.summary()
        assert state() == before
    """
    assert output(start(textwrap.dedent(code))) == ""


def test_an_interrupted_fit_raises_and_leaves_the_next_one_working():
    code = """
        import os, signal, threading
        threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            rct.fit("y ~ treat + (treat | site)", households(40), cluster="village", draws=50_000)
        except KeyboardInterrupt:
            again = rct.fit("y ~ treat + (1|strata)", firms(), seed=1)
            print("interrupted", again.rct.effect().equals(fit.rct.effect()))
    """
    assert output(start(FIT + textwrap.dedent(code))) == "interrupted True\n"


def test_two_processes_share_a_cold_cache_from_an_install_that_they_cannot_write_to(tmp_path):
    shutil.copytree(
        ROOT / "bayesrct", tmp_path / "bayesrct", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file in the cache folder's place stops root too, which permissions would not.
    for init in tmp_path.glob("bayesrct/**/__init__.py"):
        (init.parent / "__pycache__").touch()
    # Every kernel is cached in one way, and this one is quick to compile.
    code = (
        "from bayesrct.engines.numerics.link_integrals import mean_probability; "
        "print(mean_probability(1.0, 2.0))"
    )
    cache = {
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "HOME": str(tmp_path),
        "NUMBA_CACHE_DIR": "",
    }
    pair = [start(code, tmp_path, **cache) for _ in range(2)]
    means = [output(process).splitlines()[-1] for process in pair]
    assert list(tmp_path.glob("**/numba/**/link_integrals.mean_probability*"))
    assert means == [output(start(code, tmp_path, **cache)).strip()] * 2


def test_compiled_code_priors_and_plots_work_with_no_folder_for_any_cache(tmp_path):
    # Nothing can be made under a file, even by root.
    home = tmp_path / "home"
    home.touch()
    code = """
        import os
        from numba.core import caching
        # As if every package were installed read-only.
        locators = caching.CacheImpl._locator_classes
        (beside_the_source,) = [one for one in locators if one.__name__.endswith("InTreeCacheLocator")]
        locators.remove(beside_the_source)
        import bayesrct as rct
        import bayesrct.engines.collapsed.kernel, bayesrct.heterogeneity.kernels
        from bayesrct.engines.numerics.link_integrals import mean_probability
        assert abs(mean_probability(0.0, 1.0) - 0.5) < 1e-7
        rct.plots.plot_realised({"experts": rct.Prior("Normal", mu=0, sigma=1)}, 0.5).figure.draw_without_rendering()
        assert not os.environ.get("PYTENSOR_FLAGS")
    """
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"], str(home))
    unset = dict.fromkeys(["NUMBA_CACHE_DIR", "MPLCONFIGDIR", "PYTENSOR_FLAGS"], "")
    output(start(textwrap.dedent(code), TMPDIR=str(tmp_path), **folders, **unset))
    assert list(tmp_path.iterdir()) == [home]


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_input_past_the_limits_is_refused_under_a_memory_cap():
    code = """
        import resource
        big = firms(200_000).assign(id=lambda d: "firm " + d.index.astype(str), **{f"x{k}": 1.0 for k in range(30)})
        large = rct.fit("y ~ treat", big, seed=1)
        used = int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) * 1024
        resource.setrlimit(resource.RLIMIT_DATA, (used + 2**29,) * 2)
        for work in (
            lambda: rct.fit("y ~ treat + id", big),
            lambda: rct.fit("y ~ treat + C(strata)", big),
            lambda: rct.fit("y ~ treat + ridge(id)", big),
            lambda: rct.fit("y ~ treat + poly(x, 5000)", big),
            lambda: rct.fit("y ~ treat + bs(x, df=5000)", big),
            lambda: rct.fit("y ~ treat + C(np.round(x, 6))", big),
            lambda: rct.fit("y ~ treat * " + " * ".join(f"x{k}" for k in range(30)), big),
            lambda: rct.fit("y ~ id", big, treatment="id", control="firm 0"),
            lambda: rct.fit("y ~ treat", firms(), draws=10**9),
            lambda: large.rct.individual_effects(0.5),
        ):
            try:
                work()
                print("not refused")
            except rct.LimitError as error:
                assert "limit" in str(error)
    """
    assert output(start(FIT + textwrap.dedent(code))) == ""
