"""Sample the design model, and put its parameters in place of the outcome model's."""

from dataclasses import replace

import numpy as np

from bayesrct.engines.choice import run_engine
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.estimands import site_loading
from bayesrct.models.design_model import DesignModel
from bayesrct.priors.defaults import default_priors
from bayesrct.priors.problem import Problem

_STREAM = 3
_BLOCK_CELLS = 2_000_000


def outcome_problem(problem: Problem) -> Problem:
    """The model of the rows. The priors on what the design informs belong to the design model, so here it has none."""
    spec = problem.spec
    assert spec.design is not None
    defaults = default_priors(spec)
    names = [column.name for column, informed in zip(spec.columns, spec.design.informed, strict=True) if informed]
    return Problem(spec, problem.priors | {name: defaults[name] for name in names if name in defaults})


def sample_by_design(problem: Problem, outcome: Draws, settings: Settings) -> tuple[Draws, np.ndarray, str]:
    """The draws to report, the same coefficients with the sites' centre for their mean, and the engine that ran."""
    spec = problem.spec
    model = DesignModel.of(problem)
    own_seed = int(settings.rng(_STREAM).integers(2**31))
    design, engine = run_engine(model.problem, replace(settings, seed=own_seed))

    coefficients = outcome.coefficients.copy()
    coefficients[..., model.informed] = design.coefficients[..., : len(model.informed)]
    centre = coefficients.copy()
    centre[..., model.averaged] = design.coefficients[..., len(model.informed) :]
    scales = {key: design.scales.get(key, values) for key, values in outcome.scales.items()}

    group_effects = list(outcome.group_effects)
    correlations = list(outcome.correlations)
    for at, term in enumerate(spec.groups):
        if term.role == "site":
            own = slice(len(term.columns))
            group_effects[at] = _site_effects(model, design, centre - coefficients)[..., own]
            correlation = design.correlations[0]
            correlations[at] = None if correlation is None else correlation[..., own, own]
    stats = design.stats | {"diverging": design.stats["diverging"] | outcome.stats["diverging"]}
    draws = Draws(coefficients, scales, group_effects, correlations, outcome.stats | stats, design.effect_likelihood)
    return draws, centre, engine


def _site_effects(model: DesignModel, design: Draws, gap: np.ndarray) -> np.ndarray:
    """The sites' effects around the population's mean, from those around their centre, which lies `gap` above it.

    Given its estimates a site's effects are normal, with a mean that is linear in the population's.
    """
    (term,) = model.problem.spec.groups
    around_centre = design.group_effects[0]
    assert around_centre is not None
    rows = model.site_rows
    sites = rows.site.max() + 1
    varying = rows.z.shape[1]
    precision = np.zeros((sites, varying, varying))
    np.add.at(precision, rows.site, rows.z[:, :, None] * rows.z[:, None, :])
    pull = np.zeros((sites, varying, len(model.averaged)))
    np.add.at(pull, rows.site, rows.z[:, :, None] * rows.x[:, None, model.averaged])

    loading = site_loading(term, design.scales, design.correlations[0])
    covariance = (loading @ loading.mT).reshape(-1, 1, varying, varying)
    gap = gap[..., model.averaged].reshape(len(covariance), 1, -1, 1)
    shift = np.empty((len(covariance), sites, varying))
    step = max(_BLOCK_CELLS // precision.size, 1)
    for start in range(0, len(covariance), step):
        block = slice(start, start + step)
        inflation = np.eye(varying) + covariance[block] @ precision
        shift[block] = np.linalg.solve(inflation, covariance[block] @ (pull @ gap[block]))[..., 0]
    return around_centre[:, :, :sites] + shift.reshape(*around_centre.shape[:2], sites, varying)
