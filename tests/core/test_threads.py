"""Work from several threads leaves the process as it was found, and no thread silences another."""

import sys
import textwrap
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from threadpoolctl import threadpool_info

import bayesrct as rct
from bayesrct.core.process import ignore_warnings
from tests.core.test_process import output, start
from tests.trials import firms, households


def blas_threads():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


@contextmanager
def entered_by_another_thread(context):
    """Yields a call that makes the other thread leave the context."""
    entered = threading.Event()
    may_leave = threading.Event()

    def hold():
        with context():
            entered.set()
            may_leave.wait()

    def leave():
        may_leave.set()
        thread.join()

    thread = threading.Thread(target=hold)
    thread.start()
    entered.wait()
    try:
        yield leave
    finally:
        leave()


def test_threads_that_leave_in_the_order_they_came_restore_the_filters():
    before = list(warnings.filters)
    with entered_by_another_thread(ignore_warnings) as leave, ignore_warnings():
        leave()
    assert warnings.filters == before


def test_threads_that_leave_in_the_order_they_came_restore_blas():
    code = """
        from bayesrct.core.process import single_threaded
        from tests.core.test_threads import *
        before = blas_threads()
        with entered_by_another_thread(single_threaded) as leave, single_threaded():
            assert blas_threads() <= {1}
            leave()
        assert blas_threads() == before
        WORK["sites"]()
        before = blas_threads()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda kind: WORK[kind](), ["sites", "generic"] * 4))
        assert blas_threads() == before
    """
    # In a new process, since this one may have started with a single BLAS thread.
    output(start(textwrap.dedent(code), OPENBLAS_NUM_THREADS="2"))


def test_a_thread_ignores_only_its_own_warnings_and_only_those_it_names():
    with (
        warnings.catch_warnings(record=True, action="always") as shown,
        entered_by_another_thread(ignore_warnings),
    ):
        warnings.warn("beside", rct.ConvergenceWarning, stacklevel=1)
        with ignore_warnings(RuntimeWarning):
            warnings.warn("named", RuntimeWarning, stacklevel=1)
            warnings.warn("other", rct.ConvergenceWarning, stacklevel=1)
    assert [str(warning.message) for warning in shown] == ["beside", "other"]


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


SAMPLING = {"seed": 1, "draws": 50, "chains": 2}
WORK = {
    "fit": lambda: rct.fit(
        "y ~ treat + np.exp(x) + arm + (1|strata)", firms(), **SAMPLING
    ).rct.summary()["mean"],
    "sites": lambda: rct.fit("y ~ treat + (treat|site)", households(3), **SAMPLING).rct.effect(),
    "meta": lambda: rct.meta(
        "estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), **SAMPLING
    ).rct.effect(),
    "forest": lambda: rct.causal_forest("y ~ x + arm", firms(), n_trees=50, seed=1).hte.cate(),
    "generic": lambda: rct.generic_ml(
        "y ~ x", firms(), learners="elastic_net", n_splits=2, seed=1, n_jobs=1
    ).hte.cate(),
}


@pytest.mark.filterwarnings("ignore::bayesrct.ConvergenceWarning")
@pytest.mark.usefixtures("frequent_switches")
@pytest.mark.parametrize("kind", WORK)
def test_fits_from_several_threads_agree_and_leave_the_filters_as_found(kind):
    alone = WORK[kind]()
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        together = [pool.submit(WORK[kind]) for _ in range(8)]
    assert warnings.filters == before
    for future in together:
        assert future.result().values == pytest.approx(alone.values)
