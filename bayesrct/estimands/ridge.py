"""The coefficients under a ridge, ranked."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.core.table import Table
from bayesrct.data.column import Column
from bayesrct.distributions.arguments import finite
from bayesrct.engines.draws import Draws
from bayesrct.engines.quadrature.proposal import efficiency, normalised
from bayesrct.estimands.intervals import posterior_interval
from bayesrct.estimands.sites.regression import SiteRegression
from bayesrct.families.base import MAIN
from bayesrct.models.priors.links import in_both_parts, parts_of
from bayesrct.models.specification import DesignSpecification, Specification
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.as_written import written_fit, written_notes
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.linear import is_site_covariate
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.reweighting import LEAST_EFFECTIVE_SHARE
from bayesrct.posterior.sampling import sample
from bayesrct.posterior.site_likelihood import has_site_likelihood, site_likelihoods
from bayesrct.posterior.tree import part_prefix


@question(Needs.WHOLE_FIT)
def ridge_coefficients(fit: Fit, prob: float = 0.95) -> pd.DataFrame:
    """The coefficients under each ridge, per SD of their covariates, from the largest in size down.

    Parameters
    ----------
    prob : float
        The probability of the intervals.

    Returns
    -------
    DataFrame by `parameter` (``"effect"`` or ``"control_mean"``) and `covariate`
        Read a ``rank`` beside its ``sd``: with few sites or a tight scale the means are a small
        part of it, and the order is weak evidence. The means for the sites' covariates are averages
        of conditional means, so that the order is not Monte Carlo noise.

        Outside the Gaussian family they are on the link's scale, from `as_written()`. A hurdle has
        further rows, such as ``"nonzero(effect)"``, for the log odds of a nonzero outcome.

    References
    ----------
    Meager, "Understanding the impact of microcredit expansions", equation 2.5 and Figures 13 and
    14.

    Examples
    --------
    >>> sites = rct.datasets.microcredit_estimates("profit").merge(rct.datasets.microcredit_sites())
    >>> fit = rct.meta("estimate ~ ridge(apr, loan_size, scale=1) + (1|site)", sites, seed=1)
    >>> list(fit.rct.ridge_coefficients().columns)
    ['mean', 'sd', 'lower', 'upper', 'rank']
    """
    shrunk = [at for at, column in enumerate(fit.spec.columns) if column.ridge]
    if not shrunk:
        raise NotApplicableError(
            "This fit has no ridge. Add a term such as treat:ridge(a, b) to its formula."
        )
    notes = []
    if not fit.family.is_linear:
        notes = written_notes(fit)
        fit = written_fit(fit)
    spec = fit.spec
    labels = [
        (_parameter_name(spec, spec.columns[at]), spec.columns[at].covariate) for at in shrunk
    ]
    index = pd.MultiIndex.from_tuples(labels, names=["parameter", "covariate"])

    def describe(variable: str) -> pd.DataFrame:
        coefficients = fit.posterior[variable].isel(term=shrunk)
        return posterior_interval(coefficients, prob).to_dataframe().set_axis(index)

    main = describe("coefficient")
    means = (
        _means_by_design(fit)
        if isinstance(spec, DesignSpecification)
        else _posterior_means(spec, fit.draws)
    )
    main["mean"] = means[shrunk]
    tables = [_ranked(main)]
    for part in parts_of(spec)[:-1]:
        table = _ranked(describe(f"{part_prefix(part.name)}coefficient"))
        names = {name: _in_part(part.name, name) for name in index.unique("parameter")}
        tables.append(table.rename(index=names, level="parameter"))
    table = Table(pd.concat(tables))
    table.attrs["notes"] = [str(note) for note in notes]
    return table


@question(Needs.WHOLE_FIT)
def ridge_path(fit: Fit, scales: ArrayLike) -> pd.DataFrame:
    """The ridge coefficients' posterior means, with every ridge's scale fixed at each value.

    Parameters
    ----------
    scales : list of positive numbers
        The prior SDs of the coefficients, per SD of their covariates.

    Returns
    -------
    DataFrame
        The rows of `ridge_coefficients`, with a column for each scale. An order that holds along
        the path does not rest on the strength of the ridge.

    Examples
    --------
    >>> sites = rct.datasets.microcredit_estimates("profit").merge(rct.datasets.microcredit_sites())
    >>> fit = rct.meta("estimate ~ ridge(apr, loan_size, scale=1) + (1|site)", sites, seed=1)
    >>> path = fit.rct.ridge_path([0.1, 3])
    >>> bool((path[0.1].abs() < path[3].abs()).all())
    True
    """
    values = np.atleast_1d(finite(scales, "scales"))
    if values.ndim > 1 or (values <= 0).any():
        raise InputError(f"scales must be a list of positive numbers, not {scales!r}.")
    order = ridge_coefficients(fit).index
    fit = fit if fit.family.is_linear else written_fit(fit)
    # A scale that the formula fixes would refuse any prior.
    freed = tuple(replace(scale, fixed=None) for scale in fit.spec.scales)
    model = replace(fit.model, spec=replace(fit.spec, scales=freed))
    keys = in_both_parts(model.spec, [scale.key for scale in freed if scale.role == "ridge"])

    def refit(scale: float) -> Fit:
        return Fit(sample(model.with_priors(dict.fromkeys(keys, scale)), fit.settings))

    scales = values.tolist()
    if fit.family.is_linear:
        means = {scale: ridge_coefficients(refit(scale))["mean"] for scale in scales}
    else:
        means = _reweighted_path(refit, scales)
    path = {scale: means[scale].reindex(order) for scale in scales}
    return Table(pd.DataFrame(path).rename_axis(columns="scale"))


def _reweighted_path(refit: Callable[[float], Fit], scales: list[float]) -> dict[float, pd.Series]:
    """The means at each scale, for a model that is slow to sample.

    Draws under a wider ridge serve, with bounded weights, while enough of them count.
    """
    means = {}
    sampled_at = max(scales)
    draws = _ridge_draws(refit(sampled_at))
    for scale in sorted(scales, reverse=True):
        log_weight = (draws.to_numpy() ** 2).sum(axis=1) * (sampled_at**-2 - scale**-2) / 2
        if efficiency(log_weight) < LEAST_EFFECTIVE_SHARE:
            draws, sampled_at = _ridge_draws(refit(scale)), scale
            log_weight = np.zeros(len(draws))
        means[scale] = draws.T @ normalised(log_weight)
    return means


def _ridge_draws(fit: Fit) -> pd.DataFrame:
    """A column for each row of `ridge_coefficients`."""
    spec = fit.spec
    draws = {}
    for part in parts_of(spec):
        coefficients = flat(fit.draws.part(part.name).coefficients)
        for column, own in zip(spec.columns, coefficients.T, strict=True):
            if column.ridge:
                name = _in_part(part.name, _parameter_name(spec, column))
                draws[name, column.covariate] = own
    return pd.DataFrame(draws)


def _parameter_name(spec: Specification, column: Column) -> str:
    """What a coefficient acts on."""
    if not column.arm:
        return "control_mean"
    if len(spec.effects) == 1:
        return "effect"
    return f"effect[{spec.effect_labels[column.arm - 1]}]"


def _in_part(part: str, name: str) -> str:
    return name if part == MAIN else f"{part}({name})"


def _ranked(table: pd.DataFrame) -> pd.DataFrame:
    sizes = table["mean"].abs().groupby("parameter")
    ranks = sizes.rank(method="first", ascending=False).astype(int)
    return table.assign(rank=ranks).sort_values(["parameter", "rank"], ascending=[False, True])


def _means_by_design(fit: Fit) -> np.ndarray:
    """Every coefficient's mean.

    Those of the sites' covariates are averages of conditional means.
    """
    spec = fit.spec
    draws = flat(fit.draws.coefficients)
    means = draws.mean(axis=0)
    found = means.copy()
    for estimand in {
        column.arm
        for column, whole in zip(spec.columns, is_site_covariate(spec), strict=True)
        if whole
    }:
        regression = SiteRegression.of(fit, estimand)
        found[regression.columns] = regression.coefficients.mean(axis=0)[: len(regression.columns)]
    # The regression takes one estimand at a time, so it may only remove what the draws' own noise
    # could be.
    noise = 3 * draws.std(axis=0) / np.sqrt(len(draws))
    return found.clip(means - noise, means + noise)


def _posterior_means(spec: Specification, draws: Draws) -> np.ndarray:
    """Every coefficient's mean.

    A site covariate under a ridge is normal given the rest, with the sites integrated.
    """
    coefficients = flat(draws.coefficients)
    means = coefficients.mean(axis=0)
    term = spec.site_term
    if term is None or spec.sites is None or not has_site_likelihood(spec, draws):
        return means
    # For each arm, the column of the site term by which its mean or effect varies.
    varying = {column.arm: at for at, column in enumerate(term.columns) if not column.covariate}
    is_shrunk = [bool(column.ridge) and column.arm in varying for column in spec.columns]
    chosen = np.flatnonzero(is_site_covariate(spec) & is_shrunk)
    if not len(chosen):
        return means

    columns = [spec.columns[at] for at in chosen]
    x = spec.sites.x[:, chosen]
    acts_on = [varying[column.arm] for column in columns]
    each = np.arange(len(chosen))
    prior_variance = (
        np.column_stack([flat(draws.scales[str(column.ridge)]) for column in columns]) ** 2
    )
    total = np.zeros(len(chosen))
    for block in site_likelihoods(spec, draws):
        score = (block.score.swapaxes(1, 2) @ x)[:, acts_on, each]
        precision = np.diagonal(block.precision, axis1=2, axis2=3)
        curvature = (precision.swapaxes(1, 2) @ x**2)[:, acts_on, each]
        variance = prior_variance[block.at] / (1 + prior_variance[block.at] * curvature)
        conditional_means = variance * (score + curvature * coefficients[block.at, chosen])
        total += conditional_means.sum(axis=0)
    means[chosen] = total / len(coefficients)
    return means
