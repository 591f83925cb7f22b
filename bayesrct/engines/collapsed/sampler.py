"""Sample the variance parameters, then everything else exactly."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from bayesrct.engines.collapsed import kernel
from bayesrct.engines.collapsed.independence import MOST_PARAMETERS, sample_independently
from bayesrct.engines.collapsed.layout import BUFFER_WORDS, Layout
from bayesrct.engines.collapsed.patterns import share_patterns
from bayesrct.engines.collapsed.plan import Plan
from bayesrct.engines.collapsed.reduction import reduce
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.nuts import callback_model, log_density, run_nuts, started_at
from bayesrct.limits import MAX_GROUP_DRAWS
from bayesrct.priors.density import is_far
from bayesrct.priors.problem import Problem

# Warm-up length and target acceptance. A run with divergences is repeated with the next, smaller steps.
_ATTEMPTS = ((300, 0.85), (500, 0.95), (1000, 0.99))
# Fewer points times columns than this are not worth starting threads for.
_WORK_FOR_THREADS = 15_000


def sample_collapsed(problem: Problem, plan: Plan, settings: Settings) -> Draws:
    """Draw from the exact posterior of a Gaussian model."""
    spec, shape = problem.spec, (settings.chains, settings.draws)
    reduction = reduce(problem, plan)
    shared = share_patterns(reduction.layout)
    points, stats = _sample_points(problem, shared, reduction.values, settings)
    keep_nodes = len(reduction.layout.node) * shape[0] * shape[1] <= MAX_GROUP_DRAWS
    layout = reduction.layout if keep_nodes else shared
    q = len(layout.site_column)
    sizes = [
        layout.fixed.shape,
        (q, q),
        layout.cross.shape[1:2],
        (layout.sites, q),
        (len(layout.node) * keep_nodes,),
        (2,),
    ]
    out = [np.zeros((*shape, *size)) for size in sizes]

    def draw_chain(chain: int) -> None:
        kernel.draw(points[chain], layout, settings.rng(100 + chain), tuple(array[chain] for array in out))

    with ThreadPoolExecutor() as pool:
        list(pool.map(draw_chain, range(settings.chains)))
    values, chols, thetas, site_effects, node_effects, likelihood = out
    thetas = thetas[..., reduction.position]
    effects: list[np.ndarray | None] = [None] * len(spec.groups)
    correlations: list[np.ndarray | None] = [None] * len(spec.groups)
    if plan.top is not None:
        effects[plan.top] = site_effects
        if spec.groups[plan.top].blocks:
            correlations[plan.top] = chols @ chols.swapaxes(-1, -2)
    crossed = thetas[..., len(spec.columns) :]
    for terms, source in ((plan.nested if keep_nodes else (), node_effects), (plan.crossed, crossed)):
        ends = np.cumsum([len(spec.groups[at].group) for at in terms], dtype=int)
        for at, block in zip(terms, np.split(source, ends, axis=-1), strict=False):
            effects[at] = block[..., None]
    exact = plan.effect is not None and len(spec.effects) == 1 and len(layout.option_mean) == 1
    return Draws(
        coefficients=thetas[..., : len(spec.columns)] + reduction.origin,
        scales={key: values[..., places] for key, places in reduction.values.items()},
        group_effects=effects,
        correlations=correlations,
        stats=stats,
        effect_likelihood=likelihood + np.array([reduction.origin[plan.effect], 0]) if exact else None,
    )


def _sample_points(
    problem: Problem, layout: Layout, places: dict[str, np.ndarray], settings: Settings
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    size, shape = len(layout.law) + len(layout.pair), (settings.chains, settings.draws)
    if size == 0:
        return np.empty((*shape, 0)), {"diverging": np.zeros(shape, dtype=bool)}
    spec = problem.spec
    priors = [problem.prior(spec.columns[at].name) for at in spec.effects]
    may_have_modes = any(map(is_far, priors, spec.ols.estimates.value[1:], spec.ols.estimates.se[1:]))
    if size <= MOST_PARAMETERS and not may_have_modes:
        found = sample_independently(partial(log_densities, layout), size, settings)
        if found is not None:
            return found

    buffer = np.zeros(BUFFER_WORDS, dtype=np.int64)
    kernel.store(layout, buffer)
    model = callback_model(*kernel.callbacks(), buffer, size, layout)
    if not may_have_modes:
        return _run(model, settings)
    from bayesrct.engines.collapsed.modes import find_modes, mix_runs

    modes = find_modes(spec, layout, places)
    runs = [_run(started_at(model, mode), settings) for mode in modes]
    return runs[0] if len(runs) == 1 else mix_runs(modes, runs, log_density(model), settings.rng(2))


def log_densities(layout: Layout, points: np.ndarray) -> np.ndarray:
    """The log density at each row of `points`; minus infinity where there is none."""
    points = np.ascontiguousarray(points)
    values = np.empty(len(points))

    def evaluate(rows: slice) -> None:
        kernel.log_densities(points[rows], layout, values[rows])

    if len(points) * layout.cross.shape[1] < _WORK_FOR_THREADS:
        evaluate(slice(None))
    else:
        step = len(points) // 4 + 1
        with ThreadPoolExecutor() as pool:
            list(pool.map(evaluate, [slice(start, start + step) for start in range(0, len(points), step)]))
    return np.where(np.isfinite(values), values, -np.inf)


def _run(model: Any, settings: Settings) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    for tune, target_accept in _ATTEMPTS:
        variables, stats = run_nuts(model, settings, tune=tune, target_accept=target_accept)
        if not stats["diverging"].any():
            break
    return variables["point"], stats
