"""Run nutpie's NUTS, with the package's progress bar. The only module that uses nutpie's internals."""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bayesrct.engines.draws import Settings
from bayesrct.progress import progress_bar

# nutpie's names for the statistics that ArviZ reads.
_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "step_size": "step_size",
    "n_steps": "n_steps",
    "depth": "tree_depth",
    "mean_tree_accept": "acceptance_rate",
}


def run_nuts(
    model: Any, settings: Settings, *, tune: int, target_accept: float, adaptation: Any = "diag"
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Sample a compiled model. Returns its variables and the sampler's statistics, as arrays from (chain, draw)."""
    import nutpie

    with progress_bar(settings.chains * (tune + settings.draws), "Sampling") as bar:
        # Not blocking: nutpie would swallow an interrupt and hand back the draws so far as if they were whole.
        sampler = nutpie.sample(
            model,
            draws=settings.draws,
            tune=tune,
            chains=settings.chains,
            seed=int(settings.rng(0).integers(2**63)),
            target_accept=target_accept,
            adaptation=adaptation,
            blocking=False,
            return_raw_trace=True,
            progress_bar=False,
            progress_rate=250,
            progress_callback=None if bar.disable else lambda all_: bar.update(_finished(all_) - bar.n),
        )
        try:
            draws, stats = sampler.wait().get_arrow_trace()
        except BaseException:
            sampler.cancel()
            raise
    variables = {"point": _stack(draws, "point", tune, (model.n_dim,))}
    return variables, {ours: _stack(stats, name, tune, ()) for name, ours in _STATS.items()}


def callback_model(log_density: Any, record: Any, data: np.ndarray, size: int, keep_alive: Any) -> Any:
    """A model for nutpie from two C callbacks and the address of their data. Its one variable is `point`."""
    from nutpie.compile_pymc import CompiledPyMCModel

    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=log_density,
        compiled_expand_func=record,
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
    return replace(model, initial_point_func=lambda seed: np.random.default_rng(seed).uniform(point - 0.1, point + 0.1))


def log_density(model: Any) -> Callable[[np.ndarray], np.ndarray]:
    """A compiled model's log density at rows of unconstrained points; minus infinity where it has none."""

    def evaluate(points: np.ndarray) -> np.ndarray:
        result, value, gradient = np.empty(len(points)), ctypes.c_double(), (ctypes.c_double * model.n_dim)()
        for at, point in enumerate(np.array(points, dtype=float, order="C")):
            failed = model.compiled_logp_func.ctypes(
                model.n_dim, np.ctypeslib.as_ctypes(point), gradient, value, model.user_data.ctypes.data
            )
            result[at] = -np.inf if failed else value.value
        return result

    return evaluate


def function_model(density: Callable[[np.ndarray], tuple[Any, ...]], start: np.ndarray) -> Any:
    """A model for nutpie from a function that returns a log density and its gradient. Its one variable is `point`."""
    from nutpie.compiled_pyfunc import from_pyfunc

    return from_pyfunc(
        len(start),
        lambda: lambda point: density(point)[:2],
        lambda *seeds: lambda point: {"point": point},
        [np.dtype(float)],
        [start.shape],
        ["point"],
        make_initial_point_fn=lambda seed: start + np.random.default_rng(seed).uniform(-0.5, 0.5, len(start)),
    )


def _finished(chains: Any) -> int:
    return sum(chain.finished_draws for chain in chains)


def _stack(batches: Any, name: str, tune: int, shape: tuple[int, ...]) -> np.ndarray:
    import pyarrow as pa

    columns = [pa.record_batch(batch).column(name).slice(tune) for batch in batches]
    flat = [column.flatten() if pa.types.is_nested(column.type) else column for column in columns]
    return np.stack([column.to_numpy(zero_copy_only=False) for column in flat]).reshape(
        len(flat), len(columns[0]), *shape
    )
