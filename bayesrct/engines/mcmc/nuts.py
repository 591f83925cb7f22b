"""Run nutpie's NUTS, with the package's progress bar.

The only module that uses nutpie's internals.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from bayesrct.core.compiling import compiled
from bayesrct.core.progress import progress_bar
from bayesrct.core.streams import Stream
from bayesrct.engines.draws import Settings
from bayesrct.engines.mcmc.mixing import Run

# What a density's callback returns, in place of 0, to have nutpie treat the step as divergent.
DIVERGENT = 3
_DOUBLES = types.CPointer(types.float64)
# That callback takes the size, the point, places for the gradient and the value, and its data.
DENSITY_SIGNATURE = types.int64(
    types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.CPointer(types.int64)
)
# nutpie's names for the statistics that ArviZ reads.
STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "step_size": "step_size",
    "n_steps": "n_steps",
    "depth": "tree_depth",
    "mean_tree_accept": "acceptance_rate",
}
FULL_DEPTH = 10


class Attempt(NamedTuple):
    """The length of the warm-up, and the acceptance rate to which it tunes the step size.

    A trajectory may double `depth` times.
    """

    tune: int
    target_accept: float
    depth: int = FULL_DEPTH


def run_nuts(model: Any, settings: Settings, attempt: Attempt) -> Run:
    """Sample a compiled model."""
    import nutpie

    tune = attempt.tune
    with progress_bar(settings.chains * (tune + settings.draws), "Sampling") as bar:

        def show_progress(chains: Any) -> None:
            bar.update(sum(chain.finished_draws for chain in chains) - bar.n)

        # Not blocking: nutpie would swallow an interrupt and hand back the draws so far as if they
        # were whole.
        sampler = nutpie.sample(
            model,
            draws=settings.draws,
            tune=tune,
            chains=settings.chains,
            seed=int(settings.rng(Stream.NUTS).integers(2**63)),
            blocking=False,
            return_raw_trace=True,
            progress_bar=False,
            progress_rate=250,
            progress_callback=None if bar.disable else show_progress,
            target_accept=attempt.target_accept,
            maxdepth=attempt.depth,
            adaptation="diag",
        )
        try:
            draws, stats = sampler.wait().get_arrow_trace()
        except BaseException:
            sampler.cancel()
            raise
    points = _stack(draws, "point", tune, (model.n_dim,))
    return Run(points, {ours: _stack(stats, name, tune, ()) for name, ours in STATS.items()})


def callback_model(log_density: Any, data: np.ndarray, start: np.ndarray, reach: float) -> Any:
    """A model for nutpie from a density's C callback, which gets the address of `data`.

    Its chains start within `reach` of the point `start`.
    """
    from nutpie.compile_pymc import CompiledPyMCModel

    size = len(start)
    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=log_density,
        compiled_expand_func=_recorder(),
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(
            start - reach, start + reach
        ),
        shared_data={},
        shared_var_keys={},
        user_data=data,
        n_expanded=size,
        shape_info=(["point"], [slice(0, size)], [(size,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=size,
        _shapes={"point": (size,)},
        _coords={},
    )


@cache
def _recorder() -> Any:
    """The C callback by which nutpie turns a point into a draw.

    It is compiled when first needed.
    """
    signature = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)
    return compiled(numba.cfunc, signature)(_record)


def _record(size: Any, recorded_size: Any, point: Any, recorded: Any, data: Any) -> int:
    for at in range(size):
        recorded[at] = point[at]
    return 0


def _stack(batches: Any, name: str, tune: int, shape: tuple[int, ...]) -> np.ndarray:
    """One column of each chain's Arrow batch, without the warm-up, as an array (chain,
    draw, *shape).
    """
    import pyarrow as pa

    chains = []
    for batch in batches:
        column = pa.record_batch(batch).column(name).slice(tune)
        values = column.flatten() if pa.types.is_nested(column.type) else column
        chains.append(values.to_numpy(zero_copy_only=False).reshape(len(column), *shape))
    return np.stack(chains)
