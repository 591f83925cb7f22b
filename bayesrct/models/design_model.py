"""The design model: a small Gaussian model whose data are the design-based estimates.

Its coefficients are in outcome units, whatever the family. Without sites each estimate has a
Student's t likelihood. With sites the varying effects follow the hierarchy of `pooling`.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.data.column import Column
from bayesrct.design_based.analysis.whitened import WhitenedRows
from bayesrct.design_based.estimates import MOST_DF
from bayesrct.design_based.pooling import NoiseTerms, site_sd_prior, spread_of_effects
from bayesrct.distributions.distribution import Distribution
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.normal_model import NormalModel, ScalePrior, SiteEffects, StudentErrors
from bayesrct.models.priors.defaults import PriorInForce
from bayesrct.models.priors.links import MILD_CORRELATIONS
from bayesrct.models.terms import GroupTerm, Product, Scale

RATIO_KEY = "ratio(slope on the outcome SD)"
_MOST_CORRELATED = 6


@dataclass(frozen=True)
class DesignModel:
    """The regression of the estimates that an engine samples, and how to read its draws.

    `model` is that regression. `columns` has the places in `spec.columns` of its coefficients, and
    `varying` the places in the site term of those that differ by site. `units` takes its parameters
    to outcome units, by key.

    With sites, a varying effect may go with the sites' outcome SDs. It then has two further
    coefficients after the formula's: g and h of `design_based/pooling.py`.
    """

    model: NormalModel
    columns: np.ndarray
    varying: np.ndarray
    units: dict[str, float]

    @classmethod
    def of(
        cls, model: BayesianModel, rows: WhitenedRows, *, with_control_means: bool = True
    ) -> "DesignModel":
        """Under the priors of `model`.

        Without the control means, it has the effects and the slopes alone.
        """
        spec = model.spec.as_design()
        term = spec.site_term
        every = (*spec.columns, *(() if term is None else term.columns))
        is_kept = np.array([with_control_means or column.arm > 0 for column in every])
        is_kept[: len(spec.columns)] |= ~spec.design.informed
        # The control means come last in each site, so the rows before them stand alone.
        rows = rows.take(np.append(is_kept, True)[rows.quantity])
        columns, varying = map(np.flatnonzero, np.split(is_kept, [len(spec.columns)]))
        units = _units(model)

        kept = [spec.columns[at] for at in columns]
        keys = {column.ridge for column in kept}
        sites = SiteEffects.absent(len(rows.y))
        if term is not None:
            keys |= {term.sd[at].keys[0] for at in varying}
            sites = _site_effects(model, term, varying, rows, units)
        typical = {scale.key: scale.typical.item() for scale in spec.scales if scale.key in keys}
        scales = {
            key: ScalePrior(model.prior(key), size / abs(units[key]))
            for key, size in typical.items()
        }
        effects = [at for at, column in enumerate(kept) if column.role == "effect"]
        small = NormalModel(
            y=rows.y,
            se=np.ones(len(rows.y)),
            x=rows.x[:, columns] * [units[column.ridge or column.name] for column in kept],
            priors=tuple(map(model.prior_of_column, kept)),
            scales=scales,
            sites=sites,
            student=_student_errors(rows, every),
            effect=effects[0] if len(effects) == 1 else None,
        )
        if term is not None:
            # A prior of the user's is on all the variation between sites, as in Rubin's model.
            noisy = [at for at, key in enumerate(small.sites.sds) if not model.is_given(key)]
            noise = NoiseTerms.of(spec.design.relative_sds(len(term.group)))
            small = _with_noise_terms(small, noisy, noise)
        return cls(small, columns, varying, units)


def with_varying_slopes(model: BayesianModel) -> BayesianModel:
    """Let the sites differ in each moderator's slope, as they may where the formula gives them one
    slope.

    Otherwise a difference of subgroups would be too sure of holding in the population of sites.
    """
    spec = model.spec.as_design()
    design = spec.design
    term = spec.site_term
    if term is None:
        return model
    varying = {column.name for column in term.columns}
    shared = [
        at
        for at, column in enumerate(spec.columns)
        if column.role == "moderator"
        and column.name not in varying
        and (design.quantity == at).sum() > 1
    ]
    estimates = design.quantity[:, None] == np.array(shared, int)
    scales = []
    priors = {term.cor_key: PriorInForce(*MILD_CORRELATIONS)}
    for at, rows in zip(shared, estimates.T, strict=True):
        typical = spread_of_effects(design.value[rows], design.se[rows])
        scales.append(
            Scale(f"sd({spec.columns[at].name}|{term.group.name})", "effect", np.array([typical]))
        )
        priors[scales[-1].key] = PriorInForce(
            site_sd_prior(typical), "the SD of the sites' own slopes and errors"
        )
    blocks = term.blocks
    width = len(term.columns) + len(shared)
    if blocks == (tuple(range(len(term.columns))),) and width <= _MOST_CORRELATED:
        # Where one subgroup's effect varies more than another's, the slope goes with the average
        # effect.
        blocks = (tuple(range(width)),)
    term = replace(
        term,
        blocks=blocks,
        columns=(*term.columns, *(spec.columns[at] for at in shared)),
        sd=(*term.sd, *(Product.shared(scale.key, len(term.group)) for scale in scales)),
    )
    design = replace(design, z=np.hstack([design.z, estimates]))
    spec = replace(spec, groups=(term,), scales=(*spec.scales, *scales), design=design)
    return BayesianModel(spec, priors | model.priors)


def _units(model: BayesianModel) -> dict[str, float]:
    """With a link, the user's priors on slopes and SDs are on its scale.

    They apply by its slope at the mean.
    """
    spec = model.spec
    per_link = get_family(spec.family).outcome_per_link(spec.y)
    on_link = {key for key in model.priors if model.is_given(key)}
    on_link |= {scale.key for scale in spec.scales if scale.fixed is not None}
    on_link -= {column.name for column in spec.columns if not column.covariate}
    return {key: per_link if key in on_link else 1.0 for key in model.priors}


def _site_effects(
    model: BayesianModel,
    term: GroupTerm,
    varying: np.ndarray,
    rows: WhitenedRows,
    units: dict[str, float],
) -> SiteEffects:
    """Of some of the site term's columns."""
    keys = tuple(term.sd[at].keys[0] for at in varying)
    blocks = tuple(tuple(np.flatnonzero(np.isin(varying, block)).tolist()) for block in term.blocks)
    return SiteEffects(
        site=rows.site,
        count=len(term.group),
        z=rows.z[:, varying] * [abs(units[key]) for key in keys],
        sds=keys,
        partials=model.partial_correlations(replace(term, blocks=blocks)),
    )


def _with_noise_terms(model: NormalModel, noisy: list[int], noise: NoiseTerms) -> NormalModel:
    """Give each of the `noisy` varying columns the terms in g, h and u of `pooling`."""
    if not noisy:
        return model
    sites = model.sites
    g_and_h = sites.z[:, noisy, None] * noise.columns[sites.site, None]
    ratio = ScalePrior(Distribution("HalfCauchy", {"beta": noise.ratio}), noise.ratio)
    return replace(
        model,
        x=np.hstack([model.x, g_and_h.reshape(len(model.x), -1)]),
        priors=(*model.priors, *((sites.sds[at], RATIO_KEY) for at in noisy for _ in "gh")),
        scales=model.scales | {RATIO_KEY: ratio},
        sites=replace(sites, noisy=tuple(noisy), ratio=RATIO_KEY, spread=noise.spread),
    )


def _student_errors(rows: WhitenedRows, columns: tuple[Column, ...]) -> tuple[StudentErrors, ...]:
    """Each row with few degrees of freedom has a Student's t error. The slopes' rows share one."""
    of_slopes = np.array([*(column.role == "covariate" for column in columns), True])[rows.quantity]
    owner = np.where(of_slopes, -1, np.arange(len(rows.y)))
    is_t = rows.df < MOST_DF
    groups = [np.flatnonzero(is_t & (owner == one)) for one in np.unique(owner[is_t])]
    return tuple(StudentErrors(group, float(np.median(rows.df[group]))) for group in groups)
