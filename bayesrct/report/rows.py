"""The summary's rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from bayesrct.design_based.estimates import Estimates
from bayesrct.estimands import ratios
from bayesrct.estimands.intervals import estimate_columns
from bayesrct.estimands.margins import margins
from bayesrct.models.priors.links import parts_of
from bayesrct.posterior.averages import sample_shares
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.tree import SAMPLE, part_prefix

# Longer lists of parameters stay in `fit.posterior`.
_MOST_ROWS = 30
# The rows that follow the effect's, by the variable of the posterior that holds them.
_NAMES = {
    "control_mean": "control mean",
    "effect_site_sd": "site SD of effect",
    "control_mean_site_sd": "site SD of control mean",
    "new_site_effect": "new site effect",
    "site_effect": "site effect",
}
_SAMPLE_EFFECT = "sample effect"
_MARGIN_NAMES = {
    "extensive": "extensive margin",
    "intensive": "intensive margin",
    "chance": "change in chance of nonzero",
    "size": "change in mean of nonzero",
}
# A covariate with one of these names must not take that row's place.
_RESERVED = {"effect", "sigma", _SAMPLE_EFFECT, *_NAMES.values()}


@dataclass(frozen=True)
class Row:
    """One quantity: its draws as (chain, draw), and the values of `OLS_COLUMNS`.

    Either may be left blank.
    """

    name: str
    draws: np.ndarray | None
    ols: np.ndarray | None = None


def rows_of(name: str, variable: xr.DataArray) -> list[Row]:
    """A row for each element of some labelled draws, such as `name[cash]`."""
    return [
        Row(_indexed(name, label), draws) for label, draws in _elements(variable.variable, variable)
    ]


def effect_rows(fit: Fit, prob: float) -> list[Row]:
    """Each treated arm's average effect, beside its OLS estimate."""
    rows = rows_of("effect", fit.posterior["effect"])
    by_arm = estimate_columns(fit.spec.ols.estimates, prob).T[1:]
    return [replace(row, ols=ols) for row, ols in zip(rows, by_arm, strict=True)]


def mean_and_site_rows(fit: Fit, prob: float) -> Iterator[Row]:
    """The effect over the sites' own units, the control mean, and how it and the effect
    vary between sites.
    """
    if "sample_effect" in fit.posterior:
        own = fit.sites.own
        shares = sample_shares(fit.spec)
        by_size = Estimates.independent(shares @ own.value, np.sqrt(shares**2 @ own.se**2))
        rows = rows_of(_SAMPLE_EFFECT, fit.posterior["sample_effect"])
        yield from (
            replace(row, ols=ols)
            for row, ols in zip(rows, estimate_columns(by_size, prob).T[1:], strict=True)
        )
    for variable, name in _NAMES.items():
        for label, draws in _short_list(fit, variable):
            yield Row(_indexed(name, label), draws)


def ratio_rows(fit: Fit) -> Iterator[Row]:
    """The ratios that the family offers."""
    if not fit.family.is_signed(fit.spec.y):
        for method, name in fit.family.ratios.items():
            yield from rows_of(name, getattr(ratios, method)(fit))


def margin_rows(fit: Fit) -> Iterator[Row]:
    """A hurdle's margins."""
    if fit.family.has_margins:
        draws = margins(fit)
        for margin, name in _MARGIN_NAMES.items():
            yield from rows_of(name, draws[margin])


def parameter_rows(fit: Fit) -> Iterator[Row]:
    """The covariates' coefficients, the SDs and the correlations: of the main part,
    then of a family's others.
    """
    covariates = {
        column.name for column in fit.spec.columns if column.role in ("covariate", "moderator")
    }
    yield from _main_rows(fit, covariates)
    for part in parts_of(fit.spec)[:-1]:
        prefix = part_prefix(part.name)
        for label, draws in _short_list(fit, f"{prefix}coefficient"):
            if label in covariates:
                yield Row(f"{part.name}({label})", draws)
        for label, draws in _short_list(fit, f"{prefix}sd"):
            yield Row(f"{part.name}({label})", draws)
        for label, draws in _short_list(fit, f"{prefix}sigma"):
            yield Row(f"{part.name}({_indexed('sigma', label)})", draws)


def _main_rows(fit: Fit, covariates: set[str]) -> Iterator[Row]:
    for label, draws in _short_list(fit, "coefficient"):
        if label in covariates:
            yield Row(f"{label} (coefficient)" if label in _RESERVED else label, draws)
    shown_above = _sds_shown_above(fit)
    for variable in ("sd", "sd_ratio", "cor", "sigma", "sigma_ratio"):
        for label, draws in _short_list(fit, variable):
            if variable == "sigma":
                yield Row(_indexed("sigma", label), draws)
            elif label not in shown_above:
                yield Row(label, draws)


def _sds_shown_above(fit: Fit) -> set[str]:
    """In a linear model with plain site slopes, the site term's SDs are those of the
    effect and the control mean.
    """
    term = fit.spec.site_term
    if term is None or not fit.in_outcome_units:
        return set()
    if any(column.role not in ("intercept", "effect") for column in term.columns):
        return set()
    return {sd.keys[0] for sd in term.sd}


def _short_list(fit: Fit, variable: str) -> list[tuple[str, np.ndarray]]:
    """The elements of a variable of the posterior; none if the fit lacks it, or if they
    are too many to print.
    """
    draws = fit.posterior.variables.get(variable)
    if draws is None or math.prod(draws.shape[2:]) > _MOST_ROWS:
        return []
    return list(_elements(draws, fit.posterior))


def _elements(
    variable: xr.Variable, labelled: xr.Dataset | xr.DataArray
) -> Iterator[tuple[str, np.ndarray]]:
    """The label and the draws of each element. A single number has an empty label."""
    if variable.dims[:2] != SAMPLE:
        variable = variable.transpose(*SAMPLE, ...)
    values = variable.values
    labels = [labelled.get_index(dim).astype(str).tolist() for dim in variable.dims[2:]]
    for index in np.ndindex(values.shape[2:]):
        label = ", ".join(along[at] for along, at in zip(labels, index, strict=True))
        yield label, np.ascontiguousarray(values[(..., *index)])


def _indexed(name: str, label: str) -> str:
    return f"{name}[{label}]" if label else name
