"""Sample the design model of several sites.

The effects are pooled on their own estimates alone, so that no site's level can move them. The
control means are then drawn given the effects. This is a cut (Plummer 2015), and it makes one joint
distribution.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.streams import Stream
from bayesrct.design_based.analysis.whitened import WhitenedRows
from bayesrct.design_based.pooling import NoiseTerms
from bayesrct.engines.draws import NODE, Draws, Settings
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.design_model import RATIO_KEY, DesignModel, with_varying_slopes
from bayesrct.models.specification import DesignSpecification, Specification
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.averages import by_arm, loading_of_sites, site_means
from bayesrct.posterior.by_design import DesignDraws, sample_estimates, sample_rows

_DRAWS_AT_ONCE = 100


@dataclass(frozen=True)
class SiteModel:
    """What the hierarchy has beyond the formula's parameters.

    `sd` and `slope_sd` are those of `pooling`, as (chain, draw, estimand). Each of the columns
    named in `moderators` has a slope that departs from the shared one by `slopes` in each site.
    `loading` makes those from the standard normals of a site: first the ones of the formula's own
    varying effects, then one for each moderator.
    """

    sd: np.ndarray
    slope_sd: np.ndarray
    moderators: list[str]
    slopes: np.ndarray
    loading: np.ndarray


@dataclass(frozen=True)
class _Stage:
    """Draws of a design model in outcome units, over all columns. Those that it lacks are zero.

    Its `draws` hold the whole of the sites' departures and of their covariance, the part that goes
    with their outcome SDs included. `sd` and `slope_sd` are the hierarchy's own, for each varying
    column.
    """

    model: DesignModel
    rows: WhitenedRows
    draws: Draws
    sd: np.ndarray
    slope_sd: np.ndarray


def sample_sites(model: BayesianModel, settings: Settings) -> tuple[Draws, SiteModel]:
    """The draws of the formula's parameters, and the rest of the hierarchy."""
    spec = model.spec
    model = with_varying_slopes(model)
    wider = model.spec.as_design()
    first = _with_departures(wider, sample_estimates(model, settings, with_control_means=False))
    own_seed = int(settings.rng(Stream.CONTROL_MEANS).integers(2**31))
    settings = replace(settings, seed=own_seed)
    joint = _with_departures(
        wider, sample_rows(model, first.rows, settings, with_control_means=True)
    )
    whole = _with_control_means(wider, first, joint)
    draws = _of_formula(spec, whole.draws)
    draws = _given_effects(spec, draws, _of_formula(spec, joint.draws))
    return draws, _site_model(spec, wider, whole)


def _with_departures(spec: DesignSpecification, found: DesignDraws) -> _Stage:
    """Add to the sites' own effects the part that goes with their outcome SDs."""
    term, _ = spec.require_sites()
    small, raw, scales = found.model, found.raw, found.draws.scales
    shape = raw.coefficients.shape[:2]
    varying = small.varying
    sloped = varying[list(small.model.sites.noisy)]
    keys = [sd.keys[0] for sd in term.sd]
    sd, slope_sd, slope = np.zeros((3, *shape, len(keys)))
    sd[..., varying] = np.concatenate([scales[keys[at]] for at in varying], axis=-1)
    slope_sd[..., sloped] = sd[..., sloped] * raw.scales.get(RATIO_KEY, 0.0)
    g_and_h = raw.coefficients[..., len(small.columns) :].reshape(*shape, len(sloped), 2)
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
    in_block = np.array([np.isin(np.arange(len(keys)), block) for block in term.blocks]).reshape(
        -1, len(keys)
    )
    correlation = np.where(np.eye(len(keys)), 1.0, correlation * (in_block.T @ in_block))

    scales = scales | {keys[at]: total[..., [at]] for at in varying}
    draws = replace(found.draws, scales=scales, group_effects=[effects], correlations=[correlation])
    return _Stage(small, found.rows, draws, sd, slope_sd)


def _outer(values: np.ndarray) -> np.ndarray:
    return values[..., :, None] * values[..., None, :]


def _with_control_means(spec: Specification, first: _Stage, joint: _Stage) -> _Stage:
    """The first stage's parameters, and the joint model's for the rest."""
    has_column = np.isin(np.arange(len(spec.columns)), first.model.columns)
    has_varying = np.isin(np.arange(first.sd.shape[-1]), first.model.varying)
    effects, joint_effects = first.draws.effects_of(0), joint.draws.effects_of(0)
    correlation, joint_correlation = first.draws.correlation_of(0), joint.draws.correlation_of(0)

    # With the effects first, the later rows of a Cholesky factor describe the control means given
    # the effects.
    order = np.argsort(~has_varying, kind="stable")
    jitter = 1e-12 * np.eye(len(order))
    own, other = (
        np.linalg.cholesky(one[..., order[:, None], order] + jitter)
        for one in (correlation, joint_correlation)
    )
    root = np.where(has_varying[order, None], own, other)[..., np.argsort(order), :]

    stats = first.draws.stats | {
        "diverging": first.draws.stats["diverging"] | joint.draws.stats["diverging"]
    }
    if NODE in joint.draws.stats:
        stats[f"{NODE}_of_control_means"] = joint.draws.stats[NODE]
    draws = replace(
        first.draws,
        coefficients=np.where(has_column, first.draws.coefficients, joint.draws.coefficients),
        scales=joint.draws.scales | first.draws.scales,
        group_effects=[np.where(has_varying, effects, joint_effects)],
        correlations=[root @ root.mT],
        stats=stats,
        engine=joint.draws.engine,
    )
    sd = np.where(has_varying, first.sd, joint.sd)
    return replace(
        first, draws=draws, sd=sd, slope_sd=np.where(has_varying, first.slope_sd, joint.slope_sd)
    )


def _of_formula(spec: Specification, draws: Draws) -> Draws:
    """The draws in the places of the formula's own terms, without the moderators that
    it does not let vary.
    """
    at = spec.site_position
    own = len(spec.groups[at].columns)
    group_effects: list[np.ndarray | None] = [None] * len(spec.groups)
    correlations = list(group_effects)
    group_effects[at] = np.ascontiguousarray(draws.effects_of(0)[..., :own])
    correlations[at] = draws.correlation_of(0)[..., :own, :own]
    return replace(draws, group_effects=group_effects, correlations=correlations)


def _given_effects(spec: Specification, draws: Draws, joint: Draws) -> Draws:
    """Move the joint model's control means along their regression on its effects, to
    the effects of `draws`.
    """

    def moved(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
        """Both are (chain, draw, item, arm)."""
        mean = flat(found).mean(axis=0)
        squares = np.zeros((*mean.shape, mean.shape[-1]))
        # A few draws at a time stay in the processor's cache.
        for start in range(0, len(flat(found)), _DRAWS_AT_ONCE):
            centred = flat(found)[start : start + _DRAWS_AT_ONCE] - mean
            by_item = np.moveaxis(centred, 0, -1).copy()
            squares += by_item @ by_item.mT
        slopes = np.linalg.pinv(squares[:, 1:, 1:], rtol=1e-14, hermitian=True) @ squares[:, 1:, :1]
        change = wanted[..., 1:] - found[..., 1:]
        return found[..., 0] + np.einsum("cdia,ia->cdi", change, slopes[..., 0])

    main = [0, *spec.effects]
    coefficients = draws.coefficients.copy()
    coefficients[..., :1] = moved(
        coefficients[..., None, main], joint.coefficients[..., None, main]
    )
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
        loading=loading_of_sites(wider, whole.draws)[..., own:, :],
    )
