"""Sample the SDs and correlations, and then everything else exactly."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bayesrct.core.limits import MAX_GROUP_DRAWS
from bayesrct.core.streams import Stream
from bayesrct.distributions.density import is_far
from bayesrct.engines.collapsed.density import MarginalDensity
from bayesrct.engines.collapsed.independence import MAX_PARAMETERS, sample_independently
from bayesrct.engines.collapsed.kernel.draws import Drawn, draw
from bayesrct.engines.collapsed.layout import Layout
from bayesrct.engines.collapsed.modes import find_modes
from bayesrct.engines.collapsed.patterns import share_patterns
from bayesrct.engines.collapsed.plan import Plan
from bayesrct.engines.collapsed.reduction import Reduction, reduce
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.mcmc.mixing import Run, mix_regions
from bayesrct.engines.mcmc.runs import Attempt, Tuning, sample_points
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import Specification

_TUNING = Tuning(
    attempts=[
        Attempt(tune=300, target_accept=0.85),
        Attempt(tune=500, target_accept=0.95),
        Attempt(tune=1000, target_accept=0.99),
    ]
)


def sample_collapsed(model: BayesianModel, plan: Plan, settings: Settings) -> Draws:
    """Draw from the exact posterior of a Gaussian model."""
    reduction = reduce(model, plan)
    merged = share_patterns(reduction.layout)
    run = _sample_parameters(model, merged, reduction.values, settings)
    return draws_at(run, model, plan, reduction, merged, settings)


def draws_at(
    run: Run,
    model: BayesianModel,
    plan: Plan,
    reduction: Reduction,
    merged: Layout,
    settings: Settings,
) -> Draws:
    """All the parameters at a run's points.

    Where the nodes are too many to keep, the `merged` layout is enough.
    """
    spec = model.spec
    keeps_nodes = len(reduction.layout.node) * settings.chains * settings.draws <= MAX_GROUP_DRAWS
    layout = reduction.layout if keeps_nodes else merged
    drawn = _draw_given(run.points, layout, settings, keeps_nodes=keeps_nodes)
    theta = drawn.theta[..., reduction.position]

    effects = _split_by_term(spec, plan.crossed, theta[..., len(spec.columns) :])
    if keeps_nodes:
        effects |= _split_by_term(spec, plan.nested, drawn.node_effects)
    correlations = {}
    if plan.sloped is not None:
        effects[plan.sloped] = drawn.site_effects
        if spec.groups[plan.sloped].blocks:
            correlations[plan.sloped] = drawn.cholesky @ drawn.cholesky.mT

    effect_likelihood = None
    if plan.effect is not None and len(spec.effects) == 1 and len(layout.option_mean) == 1:
        effect_likelihood = drawn.effect_likelihood + np.array([reduction.origin[plan.effect], 0])
    return Draws(
        coefficients=theta[..., : len(spec.columns)] + reduction.origin,
        scales={key: drawn.value[..., places] for key, places in reduction.values.items()},
        group_effects=[effects.get(at) for at in range(len(spec.groups))],
        correlations=[correlations.get(at) for at in range(len(spec.groups))],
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
        site_effects=np.zeros((*shape, layout.sites, varying)),
        node_effects=np.zeros((*shape, len(layout.node) if keeps_nodes else 0)),
        effect_likelihood=np.zeros((*shape, 2)),
    )

    def draw_chain(chain: int) -> None:
        rng = settings.rng(Stream.CONDITIONAL_DRAWS + chain)
        draw(points[chain], layout, rng, Drawn(*(array[chain] for array in drawn)))

    with ThreadPoolExecutor() as pool:
        list(pool.map(draw_chain, range(len(points))))
    return drawn


def _sample_parameters(
    model: BayesianModel, layout: Layout, places: dict[str, np.ndarray], settings: Settings
) -> Run:
    """Sample what can't be integrated out, in the quickest way that is safe."""
    shape = (settings.chains, settings.draws)
    if layout.size == 0:
        return Run(points=np.empty((*shape, 0)), stats={"diverging": np.zeros(shape, dtype=bool)})
    density = MarginalDensity(layout)
    if _has_far_prior(model):
        modes = find_modes(model.spec, layout, places)
        runs = [
            sample_points(MarginalDensity(layout, start=mode), settings, _TUNING) for mode in modes
        ]
        return (
            runs[0] if len(runs) == 1 else mix_regions(runs, modes, density.log_density, settings)
        )
    if layout.size <= MAX_PARAMETERS:
        run = sample_independently(density.log_density, layout.size, settings)
        if run is not None:
            return run
    return sample_points(density, settings, _TUNING)


def _has_far_prior(model: BayesianModel) -> bool:
    """Whether the prior of some effect is so far from its estimate that the posterior
    may have separate modes.
    """
    spec = model.spec
    estimates = spec.ols.estimates
    priors = [model.prior(spec.columns[at].name) for at in spec.effects]
    return any(map(is_far, priors, estimates.value[1:], estimates.se[1:]))


def _split_by_term(
    spec: Specification, terms: tuple[int, ...], intercepts: np.ndarray
) -> dict[int, np.ndarray]:
    """Each term's effects (chain, draw, group, 1), from the intercepts of these terms
    side by side.
    """
    effects = {}
    start = 0
    for at in terms:
        stop = start + len(spec.groups[at].group)
        effects[at] = intercepts[..., start:stop, None]
        start = stop
    return effects
