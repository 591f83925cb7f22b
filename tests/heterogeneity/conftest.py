import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import bayesrct as rct


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def simulate():
    """A trial whose effect is 1 + spread x sign(x0).

    Clusters share noise and x3, and are paired.
    """

    def make(n=600, spread=0.0, n_clusters=None, seed=0, p=4):
        rng = np.random.default_rng(seed)
        groups = n_clusters or n
        cluster = np.arange(n) % groups
        x = rng.normal(size=(n, p))
        x[:, 3] = rng.normal(size=groups)[cluster]
        treat = (cluster % 2 == rng.integers(2, size=groups // 2)[cluster // 2]).astype(int)
        noise = 0.9 * rng.normal(size=n) + 0.45 * rng.normal(size=groups)[cluster]
        frame = (
            pd.DataFrame(x)
            .add_prefix("x")
            .assign(y=x[:, 1] + treat * (1 + spread * np.sign(x[:, 0])) + noise)
        )
        return frame.assign(
            treat=treat, **({"cluster": cluster, "pair": cluster // 2} if n_clusters else {})
        )

    return make


@pytest.fixture(scope="session", params=["causal_forest", "generic_ml"])
def method(request):
    """Either method, at a small size."""
    small = {"n_trees": 50} if request.param == "causal_forest" else {"learners": "elastic_net"}
    small["n_splits"] = 4

    def fit(formula, data, **options):
        return getattr(rct, request.param)(
            formula, data, **{"seed": 1, "n_jobs": 1, **small, **options}
        )

    fit.__name__ = request.param
    return fit
