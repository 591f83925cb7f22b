"""Sample the design model, and put its parameters in place of the outcome model's."""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.streams import Stream
from bayesrct.design_based.groups import sum_by
from bayesrct.engines.choice import run_engine
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.protocol import Engine
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.design.model import DesignModel
from bayesrct.models.specification import Specification
from bayesrct.posterior.averages import site_loading

# The sites' effects are drawn in blocks of draws, whose matrices hold about this many numbers.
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


def unsampled_rows(spec: Specification, settings: Settings) -> Draws:
    """A stand-in for a linear model of the rows, where only effects are wanted: its slopes alone, and those fixed."""
    assert spec.design is not None
    shape = (settings.chains, settings.draws)

    def in_every_draw(values: np.ndarray) -> np.ndarray:
        return np.tile(values, shape + (1,) * values.ndim)

    return Draws(
        coefficients=in_every_draw(spec.design.slopes),
        scales={scale.key: in_every_draw(scale.typical) for scale in spec.scales},
        group_effects=[None] * len(spec.groups),
        correlations=[in_every_draw(np.eye(len(term.columns))) if term.blocks else None for term in spec.groups],
        stats={"diverging": np.zeros(shape, dtype=bool)},
    )


def sample_by_design(
    model: BayesianModel, outcome: Draws, settings: Settings
) -> tuple[Draws, SiteVariation | None, Engine]:
    """The draws to report, how any sites vary, and the engine that ran."""
    design_model = DesignModel.of(model)
    own_seed = int(settings.rng(Stream.DESIGN_MODEL).integers(2**31))
    design, engine = run_engine(design_model.model, replace(settings, seed=own_seed))

    coefficients = outcome.coefficients.copy()
    coefficients[..., design_model.informed] = design.coefficients[..., : len(design_model.informed)]

    group_effects = list(outcome.group_effects)
    correlations = list(outcome.correlations)
    variation = None
    for at, term in enumerate(model.spec.groups):
        if term.role != "site":
            continue
        # The design model's sites vary in the formula's own columns, and then in the moderators.
        own = len(term.columns)
        effects = _site_effects(design_model, design, coefficients, settings.rng(Stream.SITE_EFFECTS))
        group_effects[at] = effects[..., :own]
        correlation = design.correlations[0]
        correlations[at] = None if correlation is None else correlation[..., :own, :own]
        variation = _site_variation(design_model, design, coefficients, effects, first_moderator=own)

    stats = outcome.stats | design.stats
    stats["diverging"] = outcome.stats["diverging"] | design.stats["diverging"]
    draws = Draws(
        coefficients=coefficients,
        scales={key: design.scales.get(key, values) for key, values in outcome.scales.items()},
        group_effects=group_effects,
        correlations=correlations,
        stats=stats,
        effect_likelihood=design.effect_likelihood,
    )
    return draws, variation, engine


def _site_variation(
    model: DesignModel, design: Draws, coefficients: np.ndarray, effects: np.ndarray, first_moderator: int
) -> SiteVariation:
    (term,) = model.model.spec.groups
    centre = coefficients.copy()
    centre[..., model.averaged] = design.coefficients[..., len(model.informed) :]
    loading = site_loading(term, design.scales, design.correlations[0])
    return SiteVariation(
        centre=centre,
        moderators=[column.name for column in term.columns[first_moderator:]],
        slopes=effects[..., first_moderator:],
        loading=loading[..., first_moderator:, :],
    )


def _site_effects(model: DesignModel, design: Draws, coefficients: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each site's effects from their normal posterior, given the population's mean and SD.

    The effects are `L @ u` for a loading L and standard normal u. With a site's whitened columns Z and residuals r,
    u has the precision `I + L'Z'ZL`, and that times its mean is `L'Z'r`.
    """
    (term,) = model.model.spec.groups
    rows = model.site_rows
    sites, varying = model.prior_stretch.shape
    z = rows.z * model.prior_stretch[rows.site]
    outer_products = z[:, :, None] * z[:, None, :]
    precision = sum_by(rows.site, outer_products.reshape(len(z), -1)).reshape(sites, varying, varying)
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
