"""Sample the design model.

With sites, the effects are pooled on their own estimates alone, so that no site's level can move them. The control
means are then drawn given the effects. This is a cut (Plummer 2015), and it makes one joint distribution.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.streams import Stream
from bayesrct.design_based.analysis.whitened import WhitenedRows
from bayesrct.design_based.pooling import NoiseTerms
from bayesrct.engines.choice import run_design_model
from bayesrct.engines.draws import NODE, Draws, Settings
from bayesrct.engines.protocol import Engine
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.design_model import RATIO_KEY, DesignModel, with_varying_slopes
from bayesrct.models.specification import Specification
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.averages import by_arm, site_loading, site_means


@dataclass(frozen=True)
class SiteModel:
    """What the hierarchy has beyond the formula's parameters.

    `sd` and `slope_sd` are those of `pooling`, as (chain, draw, estimand). Each of the columns named in `moderators`
    has a slope that departs from the shared one by `slopes` in each site. `loading` makes those from the standard
    normals of a site: first the ones of the formula's own varying effects, then one for each moderator.
    """

    sd: np.ndarray
    slope_sd: np.ndarray
    moderators: list[str]
    slopes: np.ndarray
    loading: np.ndarray


@dataclass(frozen=True)
class _Stage:
    """Draws of a design model in outcome units, over all columns. Those that it lacks are zero.

    Its `draws` hold the whole of the sites' departures and of their covariance, the part that goes with their outcome
    SDs included. `sd` and `slope_sd` are the hierarchy's own, for each varying column.
    """

    model: DesignModel
    draws: Draws
    sd: np.ndarray
    slope_sd: np.ndarray
    engine: Engine


def sample_by_design(model: BayesianModel, settings: Settings) -> tuple[Draws, SiteModel | None, Engine]:
    """The draws of the formula's parameters, the rest of any hierarchy, and the engine that ran."""
    spec = model.spec.as_design()
    has_sites = spec.site_term is not None
    model = with_varying_slopes(model)
    design = model.spec.as_design().design
    rows = WhitenedRows.of(design)
    first = _sample(model, rows, settings, with_control_means=not has_sites)
    if design.of_slopes is not None and _has_slope_priors(model):
        # A robust variance is that of the residuals, which grow where a prior holds a slope from its estimate.
        slopes = flat(first.draws.coefficients).mean(axis=0)[~design.informed]
        rows = WhitenedRows.of(design, design.of_slopes.inflation(slopes))
        first = _sample(model, rows, settings, with_control_means=not has_sites)
    if not has_sites:
        nothing: list[np.ndarray | None] = [None] * len(spec.groups)
        return replace(first.draws, group_effects=nothing, correlations=nothing), None, first.engine

    own_seed = int(settings.rng(Stream.CONTROL_MEANS).integers(2**31))
    joint = _sample(model, rows, replace(settings, seed=own_seed), with_control_means=True)
    whole = _with_control_means(model.spec, first, joint)
    draws = _of_formula(spec, whole.draws)
    draws = _given_effects(spec, draws, _of_formula(spec, joint.draws))
    return draws, _site_model(spec, model.spec, whole), joint.engine


def _has_slope_priors(model: BayesianModel) -> bool:
    spec = model.spec.as_design()
    keys = {spec.columns[at].ridge or spec.columns[at].name for at in np.flatnonzero(~spec.design.informed)}
    return any(map(model.is_given, keys)) or any(one.key in keys and one.fixed is not None for one in spec.scales)


def _sample(model: BayesianModel, rows: WhitenedRows, settings: Settings, *, with_control_means: bool) -> _Stage:
    spec = model.spec.as_design()
    small = DesignModel.of(model, rows, with_control_means=with_control_means)
    raw, engine = run_design_model(small.model, settings)
    shape = raw.coefficients.shape[:2]
    own, noise_slopes = np.split(raw.coefficients, [len(small.columns)], axis=-1)
    coefficients = np.zeros((*shape, len(spec.columns)))
    coefficients[..., small.columns] = own
    coefficients *= [small.units[column.ridge or column.name] for column in spec.columns]
    scales = {key: abs(small.units[key]) * values for key, values in raw.scales.items() if key in small.units}
    draws = replace(raw, coefficients=coefficients, scales=scales)
    term = spec.site_term
    if term is None:
        return _Stage(small, draws, np.empty(0), np.empty(0), engine)

    varying = small.varying
    sloped = varying[list(small.model.sites.noisy)]
    keys = [sd.keys[0] for sd in term.sd]
    sd, slope_sd, slope = np.zeros((3, *shape, len(keys)))
    sd[..., varying] = np.concatenate([scales[keys[at]] for at in varying], axis=-1)
    slope_sd[..., sloped] = sd[..., sloped] * raw.scales.get(RATIO_KEY, 0.0)
    g_and_h = noise_slopes.reshape(*shape, len(sloped), 2)
    noise = NoiseTerms.of(spec.design.relative_sds(len(term.group)))
    slope[..., sloped] = g_and_h[..., 0] * noise.columns[:, 0].std()

    effects = np.zeros((*shape, len(term.group), len(keys)))
    for place, at in enumerate(varying):
        np.multiply(raw.effects_of(0)[..., place], abs(small.units[keys[at]]), out=effects[..., at])
    for place, at in enumerate(sloped):
        effects[..., at] += g_and_h[..., place, :] @ noise.columns.T

    correlation = np.tile(np.eye(len(keys)), (*shape, 1, 1))
    correlation[..., varying[:, None], varying] = raw.correlation_of(0)
    total = np.sqrt(sd**2 + slope**2 + np.mean(noise.spread**2) * slope_sd**2)
    plain_share = np.divide(sd, total, out=np.ones(sd.shape), where=total > 0)
    slope_share = np.divide(slope, total, out=np.zeros(sd.shape), where=total > 0)
    correlation = correlation * _outer(plain_share) + _outer(slope_share)
    in_block = np.array([np.isin(np.arange(len(keys)), block) for block in term.blocks]).reshape(-1, len(keys))
    correlation = np.where(np.eye(len(keys)), 1.0, correlation * (in_block.T @ in_block))

    scales |= {keys[at]: total[..., [at]] for at in varying}
    draws = replace(draws, scales=scales, group_effects=[effects], correlations=[correlation])
    return _Stage(small, draws, sd, slope_sd, engine)


def _outer(values: np.ndarray) -> np.ndarray:
    return values[..., :, None] * values[..., None, :]


def _with_control_means(spec: Specification, first: _Stage, joint: _Stage) -> _Stage:
    """The first stage's parameters, and the joint model's for the rest."""
    has_column = np.isin(np.arange(len(spec.columns)), first.model.columns)
    has_varying = np.isin(np.arange(first.sd.shape[-1]), first.model.varying)
    effects, joint_effects = first.draws.effects_of(0), joint.draws.effects_of(0)
    correlation, joint_correlation = first.draws.correlation_of(0), joint.draws.correlation_of(0)

    # With the effects first, the later rows of a Cholesky factor describe the control means given the effects.
    order = np.argsort(~has_varying, kind="stable")
    jitter = 1e-12 * np.eye(len(order))
    own, other = (
        np.linalg.cholesky(one[..., order[:, None], order] + jitter) for one in (correlation, joint_correlation)
    )
    root = np.where(has_varying[order, None], own, other)[..., np.argsort(order), :]

    stats = first.draws.stats | {"diverging": first.draws.stats["diverging"] | joint.draws.stats["diverging"]}
    if NODE in joint.draws.stats:
        stats[f"{NODE}_of_control_means"] = joint.draws.stats[NODE]
    draws = replace(
        first.draws,
        coefficients=np.where(has_column, first.draws.coefficients, joint.draws.coefficients),
        scales=joint.draws.scales | first.draws.scales,
        group_effects=[np.where(has_varying, effects, joint_effects)],
        correlations=[root @ root.mT],
        stats=stats,
    )
    sd = np.where(has_varying, first.sd, joint.sd)
    return replace(first, draws=draws, sd=sd, slope_sd=np.where(has_varying, first.slope_sd, joint.slope_sd))


def _of_formula(spec: Specification, draws: Draws) -> Draws:
    """The draws in the places of the formula's own terms, without the moderators that it does not let vary."""
    at = spec.site_position
    own = len(spec.groups[at].columns)
    group_effects: list[np.ndarray | None] = [None] * len(spec.groups)
    correlations = list(group_effects)
    group_effects[at] = draws.effects_of(0)[..., :own].copy()
    correlations[at] = draws.correlation_of(0)[..., :own, :own]
    return replace(draws, group_effects=group_effects, correlations=correlations)


def _given_effects(spec: Specification, draws: Draws, joint: Draws) -> Draws:
    """Move the joint model's control means along their regression on its effects, to the effects of `draws`."""

    def moved(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
        """Both are (chain, draw, item, arm)."""
        centred = flat(found) - flat(found).mean(axis=0)
        squares = np.moveaxis(centred, 0, -1) @ np.moveaxis(centred, 0, 1)
        slopes = np.linalg.pinv(squares[:, 1:, 1:], rtol=1e-14, hermitian=True) @ squares[:, 1:, :1]
        return found[..., 0] + np.einsum("cdia,ia->cdi", (wanted - found)[..., 1:], slopes[..., 0])

    main = [0, *spec.effects]
    coefficients = draws.coefficients.copy()
    coefficients[..., :1] = moved(coefficients[..., None, main], joint.coefficients[..., None, main])
    draws = replace(draws, coefficients=coefficients)
    at = spec.site_position
    effects = draws.group_effects[at]
    if effects is not None and spec.groups[at].columns[0].role == "intercept":
        sites = site_means(spec, draws)
        effects[..., 0] += moved(sites, site_means(spec, joint)) - sites[..., 0]
    return draws


def _site_model(spec: Specification, wider: Specification, whole: _Stage) -> SiteModel:
    """`wider` has the moderators' slopes in its site term."""
    _, sites = spec.require_sites()
    (term,) = wider.groups
    own = len(sites.average_z)
    squares = by_arm(sites.average_z**2, term.columns[:own], spec.n_estimands)
    return SiteModel(
        sd=np.sqrt(whole.sd[..., :own] ** 2 @ squares),
        slope_sd=np.sqrt(whole.slope_sd[..., :own] ** 2 @ squares),
        moderators=[column.name for column in term.columns[own:]],
        slopes=whole.draws.effects_of(0)[..., own:],
        loading=site_loading(term, whole.draws.scales, whole.draws.correlations[0])[..., own:, :],
    )
