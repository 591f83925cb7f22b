"""Check the options that the calls and questions share."""

from collections.abc import Callable
from functools import partial

import numpy as np
from joblib import cpu_count

from bayesrct.core import streams
from bayesrct.distributions.arguments import whole_number


def workers(n_jobs: int) -> int:
    """The number of cores that `n_jobs` asks for: -1 is all of them."""
    if n_jobs == -1:
        return cpu_count()
    return whole_number("n_jobs", n_jobs, least=1)


def named_streams(seed: int | np.random.Generator | None) -> Callable[[str], np.random.Generator]:
    """A function from a stream's name to its random numbers."""
    if seed is None or isinstance(seed, np.random.Generator):
        seed = int(np.random.default_rng(seed).integers(2**63))
    return partial(streams.generator, whole_number("seed", seed, least=0))
