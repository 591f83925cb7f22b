"""Run nutpie's NUTS, with the package's progress bar.

The only module that uses nutpie's internals.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from bayesrct.core.compiling import compiled
from bayesrct.core.progress import progress_bar
from bayesrct.core.streams import Stream
from bayesrct.engines.draws import Settings

# What a density's callback returns, in place of 0, to have nutpie treat the step as divergent.
DIVERGENT = 3
_DOUBLES = types.CPointer(types.float64)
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


def run_nuts(
    model: Any, settings: Settings, *, tune: int, **options: Any
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Sample a compiled model, with any further `options` of nutpie's.

    Returns its points and the sampler's statistics, as arrays from (chain, draw).
    """
    import nutpie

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
            **options,
        )
        try:
            draws, stats = sampler.wait().get_arrow_trace()
        except BaseException:
            sampler.cancel()
            raise
    points = _stack(draws, "point", tune, (model.n_dim,))
    return points, {ours: _stack(stats, name, tune, ()) for name, ours in STATS.items()}


def density_signature(data_type: Any) -> Any:
    """Of a density's C callback, which takes the size, the point, places for the
    gradient and the value, and data.
    """
    return types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, data_type)


def callback_model(log_density: Any, *, data: np.ndarray, size: int, keep_alive: Any) -> Any:
    """A model for nutpie from a density's C callback, which gets the address of `data`."""
    from nutpie.compile_pymc import CompiledPyMCModel

    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=log_density,
        compiled_expand_func=_recorder(),
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(-0.5, 0.5, size),
        shared_data={"arrays": keep_alive},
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


def started_at(model: Any, point: np.ndarray) -> Any:
    """The same model, with its chains starting close to this point."""
    return replace(
        model,
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(
            point - 0.1, point + 0.1
        ),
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
