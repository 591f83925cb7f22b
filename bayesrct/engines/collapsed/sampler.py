"""Sample the SDs and correlations, and then everything else exactly."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from bayesrct.core.limits import MAX_GROUP_DRAWS
from bayesrct.core.streams import Stream
from bayesrct.engines.collapsed.density import MarginalDensity
from bayesrct.engines.collapsed.kernel.draws import Drawn, draw
from bayesrct.engines.collapsed.layout import CELL_SITE, Layout
from bayesrct.engines.collapsed.modes import find_modes
from bayesrct.engines.collapsed.patterns import share_patterns
from bayesrct.engines.collapsed.reduction import Reduction
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.mcmc.mixing import Run, mix_regions
from bayesrct.engines.mcmc.nuts import Attempt
from bayesrct.engines.mcmc.runs import sample_points
from bayesrct.engines.protocol import NoShortcutError
from bayesrct.engines.quadrature.nodes import draw_points

# With more parameters, NUTS is the quicker.
_MOST_FOR_QUADRATURE = 12
# A first guess at each coordinate's posterior SD.
_WIDTH = 0.3
# A run with divergences is repeated with the next.
_ATTEMPTS = (Attempt(tune=300, target_accept=0.85), Attempt(500, 0.95), Attempt(1000, 0.99))


def sample_collapsed(reduction: Reduction, settings: Settings) -> Draws:
    """Draw from the exact posterior of a Gaussian model."""
    merged = share_patterns(reduction.layout)
    run = _sample_parameters(merged, reduction.escapes, settings)
    return draws_at(run, reduction, merged, settings)


def draws_at(run: Run, reduction: Reduction, merged: Layout, settings: Settings) -> Draws:
    """All the parameters at a run's points.

    Where the nodes are too many to keep, the `merged` layout is enough.
    """
    plan, groups = reduction.plan, reduction.groups
    columns = len(reduction.origin)
    keeps_nodes = len(reduction.layout.node) * settings.chains * settings.draws <= MAX_GROUP_DRAWS
    layout = reduction.layout if keeps_nodes else merged
    drawn = _draw_given(run.points, layout, settings, keeps_nodes=keeps_nodes)
    theta = drawn.theta[..., reduction.position]

    effects = _split_by_term(groups, plan.crossed, theta[..., columns:])
    if keeps_nodes:
        effects |= _split_by_term(groups, plan.nested, drawn.node_effects)
    correlations = {}
    if plan.sloped is not None:
        effects[plan.sloped] = drawn.site_effects
        if len(layout.pair):
            correlations[plan.sloped] = drawn.cholesky @ drawn.cholesky.mT

    effect_likelihood = None
    if plan.effect is not None and reduction.has_one_effect and len(layout.option_mean) == 1:
        effect_likelihood = drawn.effect_likelihood + np.array([reduction.origin[plan.effect], 0])
    return Draws(
        coefficients=theta[..., :columns] + reduction.origin,
        scales={key: drawn.value[..., places] for key, places in reduction.values.items()},
        group_effects=[effects.get(at) for at in range(len(groups))],
        correlations=[correlations.get(at) for at in range(len(groups))],
        stats=run.stats,
        effect_likelihood=effect_likelihood,
    )


def _draw_given(
    points: np.ndarray, layout: Layout, settings: Settings, *, keeps_nodes: bool
) -> Drawn:
    """Draw all that was integrated out at each of the points (chain, draw, coordinate),
    a chain to a thread.
    """
    shape = points.shape[:2]
    varying = len(layout.site_column)
    drawn = Drawn(
        value=np.zeros((*shape, len(layout.fixed))),
        cholesky=np.zeros((*shape, varying, varying)),
        theta=np.zeros((*shape, layout.cross.shape[1])),
        site_effects=np.zeros((*shape, layout.cell[-1, CELL_SITE] + 1, varying)),
        node_effects=np.zeros((*shape, len(layout.node) if keeps_nodes else 0)),
        effect_likelihood=np.zeros((*shape, 2)),
    )

    def draw_chain(chain: int) -> None:
        rng = settings.rng(Stream.CONDITIONAL_DRAWS + chain)
        draw(points[chain], layout, rng, Drawn(*(array[chain] for array in drawn)))

    with ThreadPoolExecutor() as pool:
        list(pool.map(draw_chain, range(len(points))))
    return drawn


def _sample_parameters(layout: Layout, escapes: list[np.ndarray], settings: Settings) -> Run:
    """Sample what can't be integrated out, in the quickest way that is safe."""
    density = MarginalDensity(layout)
    if escapes and layout.size:
        modes = find_modes(layout, escapes)
        runs = [
            sample_points(MarginalDensity(layout, start=mode), settings, _ATTEMPTS)
            for mode in modes
        ]
        return (
            runs[0] if len(runs) == 1 else mix_regions(runs, modes, density.log_density, settings)
        )
    if layout.size <= _MOST_FOR_QUADRATURE:
        with suppress(NoShortcutError):
            return Run(*draw_points(density.log_density, np.full(layout.size, _WIDTH), settings))
    return sample_points(density, settings, _ATTEMPTS)


def _split_by_term(
    groups: list[int], terms: tuple[int, ...], intercepts: np.ndarray
) -> dict[int, np.ndarray]:
    """Each term's effects (chain, draw, group, 1), from the intercepts of these terms
    side by side.
    """
    ends = np.cumsum([groups[at] for at in terms], dtype=int)
    return dict(zip(terms, np.split(intercepts[..., None], ends, axis=-2), strict=False))
