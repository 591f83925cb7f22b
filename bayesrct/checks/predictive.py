"""Trials replicated from a fit, and the likelihood of each of its rows."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.blocks import Work, fill_blocks, map_blocks
from bayesrct.core.errors import NotApplicableError
from bayesrct.core.limits import check_cells
from bayesrct.core.streams import Stream
from bayesrct.core.table import Table
from bayesrct.families.base import MASS
from bayesrct.models.specification import ReviewSpecification, Specification, selection_of
from bayesrct.posterior.as_written import written_fit, written_notes
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.rows import RowsUnder
from bayesrct.posterior.tree import SAMPLE

# Each takes the outcomes in rising order.
_STATISTICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda y: y.mean(axis=-1),
    "sd": lambda y: y.std(axis=-1),
    "share of zeros": lambda y: (y == 0).mean(axis=-1),
    "minimum": lambda y: y[..., 0],
    "median": lambda y: (y[..., (y.shape[-1] - 1) // 2] + y[..., y.shape[-1] // 2]) / 2,
    "maximum": lambda y: y[..., -1],
}


@question(Needs.WHOLE_FIT)
def predictive_check(fit: Fit) -> pd.DataFrame:
    """Statistics of the outcome in each arm, beside those of trials replicated from `as_written()`.

    Replications keep the trial's own strata, clusters and sites. No array of draws by rows is
    built. The statistics are over the data's rows: with summaries, those are cells' means or
    reported estimates.

    Returns
    -------
    DataFrame by `statistic` and `arm`
        ``observed`` should lie between ``lower`` and ``upper``, the replications' 95% interval,
        whose median is ``replicated``. ``p_value`` is the share of replications above it, ties
        counting half; near 0 or 1, the model misses that feature.

    References
    ----------
    Gelman, Meng and Stern (1996), "Posterior predictive assessment of model fitness via realized
    discrepancies".

    Examples
    --------
    A Gaussian model of counts misses their zeros.

    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, seed=1)
    >>> fit.rct.predictive_check().loc["share of zeros", "p_value"].tolist()
    [0.0, 0.0]
    """
    notes = written_notes(fit)
    fit = written_fit(fit)
    spec = fit.spec
    names = list(fit.family.checked)
    arms = np.unique(spec.row_effects)
    rows_of_arms = [np.flatnonzero(spec.row_effects == arm) for arm in arms]
    replicate = _replications(fit)

    def describe(y: np.ndarray) -> np.ndarray:
        by_arm = [np.sort(y.take(rows, axis=-1)) for rows in rows_of_arms]
        return np.stack([_STATISTICS[name](values) for name in names for values in by_arm], axis=-1)

    def describe_replications(block: slice, rng: np.random.Generator) -> np.ndarray:
        return describe(replicate(block, rng))

    observed = describe(spec.as_reported(spec.y))
    draws = math.prod(fit.posterior.sizes[dim] for dim in SAMPLE)
    rng = fit.settings.rng(Stream.PREDICTION)
    replicated = np.vstack(
        map_blocks(describe_replications, count=draws, width=len(spec.y), rng=rng)
    )
    lower, median, upper = np.quantile(replicated, [0.025, 0.5, 0.975], axis=0)
    p_value = (1 + np.sign(replicated - observed).mean(axis=0)) / 2
    labels = _labels_of_rows(spec)
    table = Table(
        {
            "observed": observed,
            "replicated": median,
            "lower": lower,
            "upper": upper,
            "p_value": p_value,
        },
        index=pd.MultiIndex.from_product([names, labels[arms]], names=["statistic", "arm"]),
    )
    table.attrs["notes"] = [str(note) for note in notes]
    return table


@question(Needs.WHOLE_FIT)
def as_written(fit: Fit) -> xr.DataTree:
    """The fit of the model as written, under all of this fit's priors and with its seed.

    It is the model of ``likelihood="model"``, and is sampled when first asked for. It has what the
    design's estimates say nothing of: `sigma`, the effects of strata and clusters, and coefficients
    on the scale of a link. Predictive checks and cross-validation use it. Its effects are right
    only if its shape is.

    Returns
    -------
    DataTree
        A fit of its own, which answers the questions of `fit.rct`. For an ordinal or survival
        outcome it holds the model's parameters alone.

    Examples
    --------
    >>> fit = rct.fit("products_2020 ~ treat", rct.datasets.simulate_colombia().firms, seed=1)
    >>> "sigma" in fit.posterior, "sigma" in fit.rct.as_written().posterior
    (False, True)
    """
    return written_fit(fit).tree.copy()


@question(Needs.WHOLE_FIT)
def with_predictive(fit: Fit) -> xr.DataTree:
    """`as_written()` with a replication of the trial for each draw, for ArviZ's ``plot_ppc_*``
    functions.

    Returns
    -------
    DataTree
        Its group ``posterior_predictive`` has ``outcome`` along `chain`, `draw` and `row`.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> fit.rct.with_predictive()["posterior_predictive"]["outcome"].shape
    (4, 1000, 8)
    """
    fit = written_fit(fit)
    # ArviZ tells counts from measurements by their type.
    is_count = fit.family.measure(fit.spec.y) == MASS and not fit.family.takes_trials
    dtype = int if is_count else float
    tree = _with_group(fit, "posterior_predictive", _replications(fit), dtype=dtype)
    tree["observed_data"] = tree["observed_data"].to_dataset().astype(dtype)
    return tree


@question(Needs.WHOLE_FIT)
def with_log_likelihood(fit: Fit) -> xr.DataTree:
    """`as_written()` with the log likelihood of each row, for ArviZ's ``loo``.

    To rank fits use `rct.compare_fits`, which refuses those whose likelihoods are not on one scale.

    Returns
    -------
    DataTree
        Its group ``log_likelihood`` has ``outcome`` along `chain`, `draw` and `row`.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> fit.rct.with_log_likelihood()["log_likelihood"]["outcome"].shape
    (4, 1000, 8)
    """
    return with_log_likelihood_of(written_fit(fit), slice(None))


def with_log_likelihood_of(fit: Fit, rows: np.ndarray | slice) -> xr.DataTree:
    """The tree of a model as written, cut to some rows, with their log likelihood."""
    distinct, members = rows_under(fit, rows).distinct()

    def of_block(block: slice, _: np.random.Generator) -> np.ndarray:
        return distinct.at(block).log_likelihood().take(members, axis=1)

    return _with_group(fit, "log_likelihood", of_block, rows)


def _labels_of_rows(spec: Specification) -> np.ndarray:
    """A name for each value of `row_effects`."""
    if not isinstance(spec, ReviewSpecification):
        return spec.arms.labels
    estimates = ["estimate"] if spec.outcome_labels is None else spec.outcome_labels.tolist()
    return np.array(["control mean", *estimates], dtype=object)


def rows_under(fit: Fit, rows: np.ndarray | slice = slice(None)) -> RowsUnder:
    """Some rows of a model as written, if each has a distribution of its own."""
    if selection_of(fit.spec) is not None:
        raise NotApplicableError(
            "Under selection an estimate's likelihood is not that of its own effect alone. Check "
            "the model with leave_one_site_out() and rct.plots.plot_funnel, and rank models with "
            "rct.compare_site_models."
        )
    return RowsUnder(fit.spec, fit.draws, rows)


def _replications(fit: Fit) -> Work[np.ndarray]:
    """The work of drawing new outcomes for the same rows, as (draw, row)."""
    rows = rows_under(fit)
    return lambda block, rng: rows.spec.as_reported(rows.at(block).replicate(rng))


def _with_group(
    fit: Fit,
    group: str,
    work: Work[np.ndarray],
    rows: np.ndarray | slice = slice(None),
    dtype: type = float,
) -> xr.DataTree:
    coords = {dim: fit.posterior[dim].to_numpy() for dim in SAMPLE}
    shape = (len(coords["chain"]), len(coords["draw"]), len(fit.spec.y[rows]))
    remedy = "Thin the fit first, as in fit.isel(draw=slice(0, None, 10))."
    check_cells(math.prod(shape), f"The {group.replace('_', ' ')}", remedy)
    values = fill_blocks(work, shape, fit.settings.rng(Stream.PREDICTION), dtype)
    tree = fit.tree.isel(row=rows)
    tree[group] = xr.Dataset({"outcome": ((*SAMPLE, "row"), values)}, coords)
    return tree
