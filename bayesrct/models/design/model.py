"""The design model: a small Gaussian model whose data are the design-based estimates.

Its coefficients are in outcome units, whatever the family. Without sites each estimate has a Student's t likelihood.
With sites the varying effects follow the hierarchy of `pooling`.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.data.frame import Grouping
from bayesrct.distributions.distribution import Distribution
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.design.pooling import NoiseTerms, relative_sds, site_sd_prior
from bayesrct.models.design.rows import Rows
from bayesrct.models.priors.defaults import PriorInForce
from bayesrct.models.scales import spread_of_effects
from bayesrct.models.specification import Column, GroupTerm, Product, Scale, Specification

# Past this a t likelihood is taken as normal.
MOST_DF = 1000
RATIO_KEY = "ratio(slope on the outcome SD)"
_MOST_CORRELATED = 6


@dataclass(frozen=True)
class DesignModel:
    """A `model` for an engine, of some `columns` of the coefficients and some `varying` columns of the site term.

    The varying columns at `sloped`, among those, go with the sites' outcome SDs. For each, the model has two further
    coefficients, g and h, and one further varying column, u. `units` takes its parameters to outcome units, by key.
    """

    model: BayesianModel
    columns: np.ndarray
    varying: np.ndarray
    sloped: np.ndarray
    units: dict[str, float]

    @classmethod
    def of(cls, model: BayesianModel, rows: Rows, *, with_control_means: bool = True) -> "DesignModel":
        """Under the priors of `model`. Without the control means, it has the effects and the slopes alone."""
        spec = model.spec
        assert spec.design is not None
        term = spec.site_term
        every = (*spec.columns, *(() if term is None else term.columns))
        is_kept = np.array([with_control_means or column.arm > 0 for column in every])
        is_kept[: len(spec.columns)] |= ~spec.design.informed
        # The control means come last in each site, so the rows before them stand alone.
        rows = rows.take(np.append(is_kept, True)[rows.quantity])
        columns, varying = map(np.flatnonzero, np.split(is_kept, [len(spec.columns)]))
        units = _units(model)

        kept = tuple(replace(spec.columns[at], arm=0) for at in columns)
        x = rows.x[:, columns] * [units[column.ridge or column.name] for column in kept]
        rows = replace(rows, x=x, z=rows.z[:, varying])
        groups: tuple[GroupTerm, ...] = ()
        sloped = np.empty(0, int)
        if term is not None:
            rows = rows.in_every_site(len(term.group))
            term = _some_columns(term, varying, rows, units)
            # A prior of the user's is on all the variation between sites, as in Rubin's model.
            sloped = np.flatnonzero([not model.is_given(sd.keys[0]) for sd in term.sd])
            noise = NoiseTerms.of(relative_sds(spec.design, len(term.group)))
            term, slopes, x = _with_noise_terms(term, sloped, noise)
            groups = (term,)
            kept += slopes
            rows = replace(rows, x=np.hstack([rows.x, x]))

        residual, added = _t_errors(rows, every)
        scales = [Scale(key, "sigma", np.ones(1)) for key in added]
        keys = {column.ridge for column in kept} | {sd.keys[0] for term in groups for sd in term.sd}
        scales += [replace(one, typical=one.typical / abs(units[one.key])) for one in spec.scales if one.key in keys]
        if len(sloped):
            scales.append(Scale(RATIO_KEY, "slope", np.array([noise.ratio])))
            added[RATIO_KEY] = PriorInForce(Distribution("HalfCauchy", {"beta": noise.ratio}), "mostly small")
        small = Specification(
            formula=spec.formula,
            family="gaussian",
            outcome="estimate",
            outcome_sd=1.0,
            y=rows.y,
            estimand=np.zeros(len(rows.y), int),
            columns=kept,
            x=rows.x,
            groups=groups,
            scales=tuple(scales),
            residual=residual,
            ols=spec.ols,
            units=spec.units,
            known_sd=np.ones(len(rows.y)),
        )
        keys |= {column.name for column in kept} | {term.cor_key for term in groups if term.blocks}
        priors = {key: prior for key, prior in model.priors.items() if key in keys}
        return cls(BayesianModel(small, priors | added), columns, varying, sloped, units)


def design_keys(spec: Specification) -> set[str]:
    """The keys of the priors that the design model has."""
    keys = {column.ridge or column.name for column in spec.columns}
    if (term := spec.site_term) is not None:
        keys |= {term.cor_key, *(sd.keys[0] for sd in term.sd)}
    return keys


def with_varying_slopes(model: BayesianModel) -> BayesianModel:
    """Let the sites differ in each moderator's slope, as they may where the formula gives them one slope.

    Otherwise a difference of subgroups would be too sure of holding in the population of sites.
    """
    spec = model.spec
    design = spec.design
    term = spec.site_term
    assert design is not None
    if term is None:
        return model
    varying = {column.name for column in term.columns}
    shared = [
        at
        for at, column in enumerate(spec.columns)
        if column.role == "moderator" and column.name not in varying and (design.quantity == at).sum() > 1
    ]
    estimates = design.quantity[:, None] == np.array(shared, int)
    scales = []
    priors = {term.cor_key: PriorInForce(Distribution("LKJ", {"eta": 2.0}), "mildly against extreme correlations")}
    for at, rows in zip(shared, estimates.T, strict=True):
        typical = spread_of_effects(design.value[rows], design.se[rows])
        scales.append(Scale(f"sd({spec.columns[at].name}|{term.group.name})", "effect", np.array([typical])))
        priors[scales[-1].key] = PriorInForce(site_sd_prior(typical), "the SD of the sites' own slopes and errors")
    blocks = term.blocks
    width = len(term.columns) + len(shared)
    if blocks == (tuple(range(len(term.columns))),) and width <= _MOST_CORRELATED:
        # Where one subgroup's effect varies more than another's, the slope goes with the average effect.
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
    """With a link, the user's priors on slopes and SDs are on its scale. They apply by its slope at the mean."""
    spec = model.spec
    per_link = get_family(spec.family).outcome_per_link(spec.y)
    on_link = {key for key in model.priors if model.is_given(key)}
    on_link |= {scale.key for scale in spec.scales if scale.fixed is not None}
    on_link -= {column.name for column in spec.columns if not column.covariate}
    return {key: per_link if key in on_link else 1.0 for key in model.priors}


def _some_columns(term: GroupTerm, varying: np.ndarray, rows: Rows, units: dict[str, float]) -> GroupTerm:
    """The site term of these rows. A row mixes the estimates of several arms, so no column belongs to one."""
    sites = len(term.group)
    keys = [term.sd[at].keys[0] for at in varying]
    blocks = [tuple(np.flatnonzero(np.isin(varying, block)).tolist()) for block in term.blocks]
    return replace(
        term,
        group=Grouping(term.group.name, rows.site, np.arange(sites)),
        columns=tuple(replace(term.columns[at], arm=0) for at in varying),
        z=rows.z * [abs(units[key]) for key in keys],
        sd=tuple(Product.shared(key, sites) for key in keys),
        blocks=tuple(block for block in blocks if len(block) > 1),
    )


def _with_noise_terms(
    term: GroupTerm, sloped: np.ndarray, noise: NoiseTerms
) -> tuple[GroupTerm, tuple[Column, ...], np.ndarray]:
    """The term with a column u for each of `sloped`; and the coefficients g and h of each, with their columns."""
    site = term.group.codes
    z = term.z[:, sloped]
    keys = [term.sd[at].keys[0] for at in sloped]
    slopes = [Column(f"{name}({key})", key, "covariate", ridge=key, ratio=RATIO_KEY) for key in keys for name in "gh"]
    term = replace(
        term,
        columns=(*term.columns, *(Column(f"u({key})", key, "covariate") for key in keys)),
        z=np.hstack([term.z, z * noise.spread[site, None]]),
        sd=(*term.sd, *(Product((key, RATIO_KEY), np.zeros((len(term.group), 2), int)) for key in keys)),
    )
    return term, tuple(slopes), (z[:, :, None] * noise.columns[site, None]).reshape(len(z), -1)


def _t_errors(rows: Rows, columns: tuple[Column, ...]) -> tuple[Product, dict[str, PriorInForce]]:
    """Give each row with few degrees of freedom an SD that makes its error Student's t. The slopes' rows share one."""
    of_slopes = np.array([*(column.role == "covariate" for column in columns), True])[rows.quantity]
    owner = np.where(of_slopes, -1, np.arange(len(rows.y)))
    is_t = rows.df < MOST_DF
    owners = np.unique(owner[is_t])
    has_sd = (owner[:, None] == owners) & is_t[:, None]
    priors = {}
    for one, members in zip(owners, has_sd.T, strict=True):
        prior = Distribution("InverseChi", {"nu": float(np.median(rows.df[members]))})
        priors[f"error({one})"] = PriorInForce(prior, "makes a normal error Student's t")
    return Product(tuple(priors), np.where(has_sd, 0, -1)), priors
