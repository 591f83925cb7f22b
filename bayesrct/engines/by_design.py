"""Sample the design model, and put its parameters in place of the outcome model's."""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.design_based.groups import sum_by
from bayesrct.engines.choice import run_engine
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.estimands import site_loading
from bayesrct.families import get_family
from bayesrct.models.design_model import DesignModel
from bayesrct.models.specification import Specification
from bayesrct.priors.defaults import default_priors
from bayesrct.priors.problem import Problem

_STREAM = 3
_SITE_STREAM = 5
_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True)
class SiteVariation:
    """How the sites vary in the design model, beyond what the formula has parameters for.

    `centre` is the coefficients with the sites' centre for their mean. Each of the columns named in `moderators` has a
    slope that departs from the shared one by `slopes` in each site. `loading` makes those from the standard
    normals of a site: first the ones of the formula's own varying effects, then one for each moderator.
    """

    centre: np.ndarray
    moderators: list[str]
    slopes: np.ndarray
    loading: np.ndarray


def outcome_problem(problem: Problem) -> Problem:
    """The model of the rows. The priors on what the design informs belong to the design model, so here it has none."""
    spec = problem.spec
    assert spec.design is not None
    columns = [column for column, informed in zip(spec.columns, spec.design.informed, strict=True) if informed]
    if not get_family(spec.family).is_linear:
        # The others are on the scale of the link, and so belong here.
        columns = [column for column in columns if column.role in ("intercept", "effect")]
    written = replace(spec, design=None)
    defaults = default_priors(written)
    return Problem(written, problem.priors | {one.name: defaults[one.name] for one in columns if one.name in defaults})


def unsampled_rows(spec: Specification, settings: Settings) -> Draws:
    """A stand-in for a linear model of the rows, where only effects are wanted: its slopes alone, and those fixed."""
    assert spec.design is not None
    shape = (settings.chains, settings.draws)
    return Draws(
        coefficients=np.tile(spec.design.slopes, (*shape, 1)),
        scales={scale.key: np.tile(scale.typical, (*shape, 1)) for scale in spec.scales},
        group_effects=[None] * len(spec.groups),
        correlations=[
            np.tile(np.eye(len(term.columns)), (*shape, 1, 1)) if term.blocks else None for term in spec.groups
        ],
        stats={"diverging": np.zeros(shape, dtype=bool)},
    )


def sample_by_design(problem: Problem, outcome: Draws, settings: Settings) -> tuple[Draws, SiteVariation | None, str]:
    """The draws to report, how any sites vary, and the engine that ran."""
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
    variation = None
    for at, term in enumerate(spec.groups):
        if term.role == "site":
            own = slice(len(term.columns))
            added = slice(len(term.columns), None)
            effects = _site_effects(model, design, coefficients, settings.rng(_SITE_STREAM))
            group_effects[at] = effects[..., own]
            (wider,) = model.problem.spec.groups
            loading = site_loading(wider, design.scales, design.correlations[0])
            moderators = [column.name for column in wider.columns[added]]
            variation = SiteVariation(centre, moderators, effects[..., added], loading[..., added, :])
            correlation = design.correlations[0]
            correlations[at] = None if correlation is None else correlation[..., own, own]
    stats = design.stats | {"diverging": design.stats["diverging"] | outcome.stats["diverging"]}
    draws = Draws(coefficients, scales, group_effects, correlations, outcome.stats | stats, design.effect_likelihood)
    return draws, variation, engine


def _site_effects(model: DesignModel, design: Draws, coefficients: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each site's effects from their normal posterior, given the population's mean and SD."""
    (term,) = model.problem.spec.groups
    rows = model.site_rows
    sites, varying = model.prior_stretch.shape
    z = rows.z * model.prior_stretch[rows.site]
    precision = sum_by(rows.site, (z[:, :, None] * z[:, None, :]).reshape(len(z), -1)).reshape(sites, varying, varying)
    all_loadings = site_loading(term, design.scales, design.correlations[0]).reshape(-1, 1, varying, varying)
    all_coefficients = coefficients.reshape(len(all_loadings), -1)

    effects = np.empty((len(all_loadings), sites, varying))
    step = max(_BLOCK_CELLS // precision.size, 1)
    for start in range(0, len(effects), step):
        block = slice(start, start + step)
        loading = all_loadings[block]
        # An estimate and a prior draw that are both perturbed by their own noise give a draw of the posterior.
        residuals = rows.y[:, None] - rows.x @ all_coefficients[block].T
        residuals += rng.standard_normal(residuals.shape)
        scores = np.stack([sum_by(rows.site, column[:, None] * residuals).T for column in z.T], axis=-1)
        pull = loading.mT @ scores[..., None] + rng.standard_normal((*scores.shape, 1))
        standard = np.linalg.solve(np.eye(varying) + loading.mT @ precision @ loading, pull)
        effects[block] = model.prior_stretch * (loading @ standard)[..., 0]
    return effects.reshape(*coefficients.shape[:2], sites, varying)
