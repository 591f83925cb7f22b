"""Rank fits by cross-validation: over rows, or over sites."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.checks.leave_out import cross_validate, require_sites_to_leave_out
from bayesrct.checks.row_scores import row_scores
from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.readable import prints_as_tables
from bayesrct.core.table import Table
from bayesrct.models.specification import ReviewSpecification
from bayesrct.posterior.as_written import written_notes
from bayesrct.posterior.fit import Fit


@checks_keywords
def compare_fits(fits: Mapping[Any, xr.DataTree]) -> pd.DataFrame:
    """Rank fits of the same outcome by how well each predicts a row from the others.

    The method is Pareto-smoothed leave-one-out cross-validation. A density can't be set against a
    probability mass, since it changes with the outcome's units, so such a pair is refused. A
    default fit is scored by its model as written, under all of its priors.

    Parameters
    ----------
    fits : dict
        Two fits or more to the same rows, by name.

    Returns
    -------
    DataFrame, best first
        That of ArviZ's ``compare``. A difference in ``elpd`` under 4, or under two standard errors,
        is little evidence.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), "Practical Bayesian model evaluation using leave-one-out
    cross-validation and WAIC".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> plain = rct.fit("exports_2020 ~ treat", firms, seed=1, draws=500)
    >>> lagged = rct.fit("exports_2020 ~ treat + exports_lag1", firms, seed=1, draws=500)
    >>> list(rct.compare_fits({"plain": plain, "lagged": lagged}).index)
    ['lagged', 'plain']
    """
    import arviz_stats

    by_name = _read_fits(fits, example="{'poisson': fit, 'negbin': other}")
    (first_name, first), *others = by_name.items()
    for name, other in others:
        same_outcome = np.array_equal(first.spec.modelled, other.spec.modelled)
        if not same_outcome or not np.array_equal(first.spec.counts, other.spec.counts):
            raise InputError(
                f"The fits {first_name!r} and {name!r} are not of the same outcome in the same "
                "rows, so their likelihoods can't be compared. Fit both to the same column, "
                "untransformed."
            )
        if _measure(first) != _measure(other):
            raise NotApplicableError(
                f"The likelihood of {first_name!r} is {_measure(first)}, and that of {name!r} is "
                f"{_measure(other)}. A density changes with the outcome's units and a probability "
                "does not, so their ranking would mean nothing. Compare their predictive_check() "
                "instead."
            )
    scores = {name: row_scores(fit) for name, fit in by_name.items()}
    # Only a row's differences between fits count. An outlier's own density would round to zero, and
    # void the weights.
    best = np.max([score.elpd_i for score in scores.values()], axis=0)
    relative = {name: replace(score, elpd_i=score.elpd_i - best) for name, score in scores.items()}
    table = Table(arviz_stats.compare(relative))
    table.attrs["notes"] = [str(note) for note in written_notes(*by_name.values())]
    return table


@checks_keywords
@prints_as_tables
def compare_site_models(fits: Mapping[Any, xr.DataTree]) -> xr.Dataset:
    """Rank models of the same sites by how well each predicts a site from the others.

    Parameters
    ----------
    fits : dict
        Two fits or more, by name. Every one is scored on the first one's own estimates and standard
        errors, so put first the one that respects the design. See `fit.rct.leave_one_site_out`.

    Returns
    -------
    Dataset along `model`, best first
        ``elpd``: the log predictive density, summed over sites. ``elpd_diff``: its distance below
        the best.
        ``se_diff``: the standard error of that, which with few sites is itself rough. A difference
        under 4, or under two standard errors, is little evidence. ``site_elpd``: each site's part.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), "Practical Bayesian model evaluation using leave-one-out
    cross-validation and WAIC".

    Examples
    --------
    Three schools can't tell a small site SD from a larger one.

    >>> schools = rct.datasets.eight_schools().head(3)
    >>> formula = "estimate ~ 1 + (1|school)"
    >>> fits = {sd: rct.meta(formula, schools, priors={"sd(effect)": sd}, seed=1) for sd in (1, 10)}
    >>> rct.compare_site_models(fits)["elpd_diff"].min().item() > -4
    True
    """
    by_name = _read_fits(fits, example="{'plain': fit, 'ridge': other}")
    (first_name, first), *others = by_name.items()
    require_sites_to_leave_out(first)
    for name, other in others:
        require_sites_to_leave_out(other)
        if not _same_evidence(first, other):
            raise InputError(
                f"The fits {first_name!r} and {name!r} are not of the same sites, arms and "
                "outcome, so their predictions can't be compared. Fit both to the same rows."
            )

    scores = [cross_validate(fit, first.sites.own)["elpd"] for fit in by_name.values()]
    site_elpd = xr.concat(scores, "model", join="override").assign_coords(model=list(by_name))
    if "arm" in site_elpd.dims:
        site_elpd = site_elpd.sum("arm", min_count=1)
    site_elpd = site_elpd.sortby(-site_elpd.sum("site"))
    differences = site_elpd - site_elpd.isel(model=0, drop=True)
    return xr.Dataset(
        {
            "elpd": site_elpd.sum("site"),
            "elpd_diff": differences.sum("site"),
            "se_diff": (differences.count("site") * differences.var("site", ddof=1)) ** 0.5,
            "site_elpd": site_elpd,
        }
    )


def _read_fits(fits: Mapping[Any, xr.DataTree], example: str) -> dict[Any, Fit]:
    if (
        not isinstance(fits, Mapping)
        or len(fits) < 2
        or not all(isinstance(fit, xr.DataTree) for fit in fits.values())
    ):
        raise InputError(f"Give two fits or more in a dict by name, such as {example}.")
    return {name: Fit.whole(tree) for name, tree in fits.items()}


def _measure(fit: Fit) -> str:
    return fit.family.measure(fit.spec.y)


def _same_evidence(first: Fit, second: Fit) -> bool:
    if not np.array_equal(first.site_term.group.labels, second.site_term.group.labels):
        return False
    if first.spec.n_estimands != second.spec.n_estimands:
        return False
    effects = [fit.sites.own.value[:, 1:] for fit in (first, second)]
    tolerance = 1e-6 * np.nanmin(first.sites.own.se)
    if np.allclose(effects[0], effects[1], rtol=1e-6, atol=tolerance, equal_nan=True):
        return True
    if isinstance(first.spec, ReviewSpecification) or isinstance(second.spec, ReviewSpecification):
        # Moderators change how a study's several estimates are averaged.
        return np.array_equal(first.spec.y, second.spec.y)
    # Covariates change the estimates of microdata, but not the arms' totals.
    totals = [
        np.bincount(spec.arms.codes, spec.counts * spec.y) for spec in (first.spec, second.spec)
    ]
    return np.allclose(totals[0], totals[1], rtol=1e-8, atol=1e-8 * first.spec.outcome_sd)
