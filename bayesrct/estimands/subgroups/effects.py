"""The effect in each subgroup of a column, and the differences between subgroups."""

import difflib
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import InputError, listing
from bayesrct.core.limits import check_cells
from bayesrct.core.notes import Note, note
from bayesrct.core.table import Table
from bayesrct.data.grouping import Grouping
from bayesrct.estimands.intervals import OLS_COLUMNS, posterior_interval
from bayesrct.estimands.subgroups.by_site import subgroups_by_site
from bayesrct.estimands.subgroups.crossed import crossed_subgroups
from bayesrct.estimands.subgroups.means import (
    moderating_categories,
    subgroup_means,
    subgroup_ols,
    with_differences,
)
from bayesrct.models.reviews.estimate_level import ESTIMATE_SD_KEY, has_estimate_level
from bayesrct.models.specification import ReviewSpecification, Specification, TrialSpecification
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE

_ROW_NAMES = {"effect": "effect", "site_sd": "site SD of effect", "new_site": "new site effect"}


@question(Needs.WHOLE_FIT)
def subgroups(fit: Fit, by: str | Sequence[str], prob: float = 0.95) -> xr.Dataset:
    """Draws of the effect in each subgroup of a column, or in each combination of several.

    For one column, the formula must let the effect differ, as ``treat * by`` does. For each
    subgroup to vary between sites in its own way, as in Meager's equation 2.4, add
    ``(0 + by + treat:by | site)`` to ``(1 + treat | site)``. That model assumes that the second
    subgroup's site SD is the larger; the manual shows one that does not. Each subgroup is at its
    own mean of the other covariates, and a unit with `by` missing is in none.

    Several columns need only be in the formula. Each combination is estimated from its own units,
    and drawn towards what the others predict for it, in such a way that its interval still covers
    if it is unlike them. A prior on the average effect moves them all alike; priors on moderators
    don't act on them.

    Parameters
    ----------
    by : str or list of str
        A column with labels or two values, or several.
    prob : float
        The probability of the design-based intervals.

    Returns
    -------
    Dataset along `subgroup`
        The labels as text, then ``"difference"``: the second less the first. With more than two,
        ``"b - a"`` for each against the first. For several columns, labels such as
        ``"female = 1, region = north"`` with a coordinate for each column, and no differences.
        ``effect``: the average effect; NaN for a subgroup that lacks the arm or the control.
        ``ols``, ``ols_se``, ``ols_lower``, ``ols_upper``: its design-based estimate and interval.
        ``site_effect``, ``site_sd``, ``new_site``: with sites, as for the whole trial.
        ``observed``: with sites, whether each has both arms in the subgroup. Where not, its
        ``site_effect`` is a prediction from its other subgroups and the other sites.
        A fit with a link and ``likelihood="model"`` has none of the variables by site.

    References
    ----------
    Meager, "Understanding the impact of microcredit expansions", equation 2.4.
    Yu and Hoff (2018), "Adaptive multigroup confidence intervals with constant coverage".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat * exports_lag1", firms, seed=1)
    >>> fit.rct.subgroups("exports_lag1")["subgroup"].to_numpy().tolist()
    ['0', '1', 'difference']
    >>> fit = rct.fit("products_2020 ~ treat + exports_lag1 + exports_lag2", firms, seed=1)
    >>> fit.rct.subgroups(["exports_lag1", "exports_lag2"])["subgroup"][0].item()
    'exports_lag1 = 0, exports_lag2 = 0'
    """
    names = column_names(by)
    if len(names) > 1:
        return crossed_subgroups(fit, names, prob)
    return _of_one_column(fit, names[0], prob)


def _of_one_column(fit: Fit, name: str, prob: float) -> xr.Dataset:
    spec = fit.spec
    group = _find(spec, name)
    _require_zero_level(spec, group)
    labels = _labels(group)

    def labelled(values: np.ndarray, *dims: str) -> xr.DataArray:
        return fit.label(values[..., 1:], dims, subgroup=labels)

    average = with_differences(subgroup_means(fit, group), axis=2)
    variables = {"effect": labelled(average, *SAMPLE, "subgroup")}
    if isinstance(spec, TrialSpecification):
        for name, values in zip(OLS_COLUMNS, subgroup_ols(spec, group, prob), strict=True):
            variables[name] = fit.label(values, ["subgroup"], subgroup=labels)
    if spec.site_term is not None and fit.in_outcome_units:
        cells = 6 * fit.posterior["effect"].size * len(spec.site_term.group) * len(group)
        check_cells(cells, "The sites' subgroups", "Use fewer draws.")
        by_site = subgroups_by_site(fit, group)
        variables["site_sd"] = labelled(by_site.site_sd, *SAMPLE, "subgroup")
        new_site = average + by_site.new_site_departure
        if has_estimate_level(spec):
            shape = new_site[:, :, : len(group)].shape
            normals = fit.settings.rng("new estimates").standard_normal(shape)
            new_site += with_differences(
                fit.draws.scales[ESTIMATE_SD_KEY][..., None] * normals, axis=2
            )
        variables["new_site"] = labelled(new_site, *SAMPLE, "subgroup")
        variables["site_effect"] = labelled(by_site.effects, *SAMPLE, "subgroup", "site")
        variables["observed"] = labelled(by_site.observed, "subgroup", "site")
    return xr.Dataset(variables)


@question(Needs.WHOLE_FIT)
def subgroup_summary(fit: Fit, by: str | Sequence[str], prob: float = 0.95) -> pd.DataFrame:
    """The means, SDs and intervals of `subgroups`, as a table.

    Parameters
    ----------
    by : str or list of str
        A column with labels or two values, which the formula interacts with the treatment; or
        several covariates.
    prob : float
        The probability of the intervals.

    Returns
    -------
    DataFrame by `quantity` and subgroup
        Each subgroup's effect beside its OLS estimate and, with sites, its site SD and a new site's
        effect. To judge whether subgroups differ, read the row of their difference, and not whether
        their intervals overlap.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat * exports_lag1", firms, seed=1)
    >>> list(fit.rct.subgroup_summary("exports_lag1").loc["effect"].index)
    ['0', '1', 'difference']
    """
    draws = subgroups(fit, by, prob).reset_coords(drop=True)
    blocks = {}
    for variable, name in _ROW_NAMES.items():
        if variable in draws:
            blocks[name] = posterior_interval(draws[variable], prob).to_dataframe()
    if "ols" in draws:
        blocks["effect"] = blocks["effect"].join(draws[list(OLS_COLUMNS)].to_dataframe())
    heading = "subgroup" if is_crossed(draws) else column_names(by)[0]
    table = Table(pd.concat(blocks, names=["quantity"]).rename_axis(index={"subgroup": heading}))
    notes = [subgroups_shrunk()] if is_crossed(draws) else []
    if "observed" in draws:
        notes += _unobserved_notes(draws, heading)
    table.attrs["notes"] = [str(note) for note in notes]
    return table


def column_names(by: str | Sequence[str]) -> list[str]:
    """The distinct names in `by=`."""
    names = [str(name).strip() for name in np.ravel(by).tolist()]
    if not names:
        raise InputError("Give by= as the name of a column, or a list of them.")
    return list(dict.fromkeys(names))


def is_crossed(answer: xr.Dataset) -> bool:
    """Whether an answer of `subgroups` is for several columns."""
    return "crossed" in answer.attrs


def without_differences(answer: xr.Dataset) -> xr.Dataset:
    """The part of an answer of `subgroups` that is about the subgroups themselves."""
    if is_crossed(answer):
        return answer
    count = (answer.sizes["subgroup"] + 1) // 2
    return answer.isel(subgroup=slice(count))


def _labels(group: Grouping) -> list[str]:
    labels = [str(label) for label in group.labels]
    if len(labels) == 2:
        return [*labels, "difference"]
    return labels + [f"{label} - {labels[0]}" for label in labels[1:]]


def _unobserved_notes(answer: xr.Dataset, by: str) -> list[Note]:
    observed = without_differences(answer)["observed"]
    if "arm" in observed.dims:
        observed = observed.all("arm")
    notes = []
    for row in observed:
        sites = answer["site"][~row].to_numpy().tolist()
        if sites:
            notes.append(
                subgroup_not_compared(column=by, subgroup=row["subgroup"].item(), sites=sites)
            )
    return notes


def _find(spec: Specification, by: str) -> Grouping:
    usable = moderating_categories(spec)
    name = str(by).strip()
    if name in usable:
        return usable[name]
    nearest = difflib.get_close_matches(str(by), list(usable), n=1)
    term = f"C({by})" if isinstance(spec, ReviewSpecification) else f"{spec.arms.name} * C({by})"
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Write {term} in the formula."
    raise InputError(
        f"This fit has no effects by subgroups of {by!r}, which must have labels or two values. "
        f"{hint}"
    )


def _require_zero_level(spec: Specification, group: Grouping) -> None:
    """Refuse codes such as 1 and 2 in a block of their own, which then moves both
    subgroups, one twice as far.
    """
    term = spec.site_term
    if term is None:
        return
    plain = {at for at, column in enumerate(term.columns) if not column.covariate}
    for at, column in enumerate(term.columns):
        is_tied_to_plain = any(at in block and plain.intersection(block) for block in term.blocks)
        values = term.z[group.codes >= 0, at]
        if (
            column.covariate == group.name
            and not is_tied_to_plain
            and values.min() * values.max() > 0
        ):
            raise InputError(
                f"{group.name!r} is coded {listing(group.labels)}, so its own block of site "
                "effects acts on both subgroups, and their site SDs and intervals would be "
                "distorted. Code it as 0 and 1, or as text, and fit again."
            )


@note
def subgroups_shrunk() -> str:
    return (
        "Each subgroup is shrunk towards what the others predict for it. The OLS columns use its "
        "own data alone."
    )


@note
def subgroup_not_compared(*, column: str, subgroup: str, sites: list[object]) -> str:
    return f"The arms can't be compared for {column} = {subgroup} in the site {listing(sites)}."
