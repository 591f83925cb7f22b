"""The effect along a continuous covariate."""

import difflib
from numbers import Integral

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.core.limits import check_cells
from bayesrct.core.notes import note
from bayesrct.core.table import Table
from bayesrct.design_based.subgroups.local_effects import LocalEffects
from bayesrct.design_based.subgroups.splines import (
    MIDDLE,
    MOST_KNOTS,
    Spline,
    default_knots,
    site_bases,
)
from bayesrct.distributions.arguments import finite
from bayesrct.estimands.bands import band_probability, intervals_and_band
from bayesrct.estimands.further_draws import draws_to_make, has_own_prior, label_draws, under_prior
from bayesrct.estimands.intervals import check_prob
from bayesrct.models.specification import Specification, design_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question

_DEFAULT_POINTS = 25


@question(Needs.WHOLE_FIT)
def effect_curve(
    fit: Fit, along: str, at: ArrayLike | None = None, *, df: int | None = None
) -> xr.DataArray:
    """Draws of the average effect among the units that have each value of a continuous covariate.

    The curve is a cubic spline, fitted by the design's regression. It need not be a line, whatever
    the formula says of that covariate. A prior that moves the average effect moves the curve too:
    most where the data say least or, with sites, all of it alike.

    Parameters
    ----------
    along : str
        A column of numbers that the formula uses. A unit with it missing is left out.
    at : number or list, optional
        Its values at which to give the effect. By default, 25 from its 5th to its 95th percentile.
    df : int, optional
        The spline's degrees of freedom: 2 is a line. By default they grow with the trial, from 4
        with 50 units in an arm to 8 with 1,000. More follow sharper bends, with wider intervals.

    Returns
    -------
    DataArray along `chain`, `draw` and the covariate
        In outcome units. With sites it is the mean over their population. Units that differ in this
        covariate differ in others too, so the curve says who gains, and not why.

    Examples
    --------
    >>> trial = pd.DataFrame({"treat": np.arange(800) % 2, "age": np.linspace(20, 60, 800)})
    >>> trial["y"] = trial.treat * (trial.age - 40) ** 2 / 100 + np.random.default_rng(1).normal(
    ...     0, 0.5, 800
    ... )
    >>> curve = rct.fit("y ~ treat + age", trial, seed=1).rct.effect_curve("age", at=[30, 50, 57])
    >>> curve.mean(["chain", "draw"]).round().to_numpy().tolist()
    [1.0, 1.0, 3.0]
    """
    spec = fit.spec
    name = str(along).strip()
    x = read_covariate(spec, name)
    seen = x[~np.isnan(x)]
    points = _read_points(at, seen, name)
    sample = spec.sample
    knots = default_knots(sample, x) if df is None else _read_df(df)
    count = draws_to_make(fit)
    cells = len(spec.effects) * max(4 * knots * len(x), count * points.size)
    check_cells(cells, "The work on this curve", "Use a smaller df=, or fewer values in at=.")

    spline = Spline.of(seen, knots)
    moderators = np.column_stack([site_bases(sample, x, knots), np.isnan(x)])
    basis = spline.basis(x)
    own = slice(basis.shape[1])
    if len(seen) < len(x) and _needs_other_units(fit, np.isnan(x)):
        basis = np.column_stack([basis, np.isnan(x)])
    effects = LocalEffects(sample, design_of(spec), basis=basis, moderators=moderators)
    if not effects.identified[:, own].all():
        raise InputError(
            f"Some arm has too few different values of {name!r} for a curve with "
            f"{len(spline.knots)} degrees of freedom. Give a smaller df=, use subgroups, or for "
            "a covariate with a long tail, draw the curve along its log."
        )
    coefficients = effects.draws(count, fit.settings.rng("effect curve"))
    values = (
        under_prior(fit, coefficients, effects)[..., own] @ spline.basis(np.atleast_1d(points)).T
    )

    curve = label_draws(fit, np.moveaxis(values, 1, -1), "at", labels={"at": np.atleast_1d(points)})
    dim = f"{name} value" if name in ("chain", "draw", "arm") else name
    curve = curve.rename({"at": dim}).rename("effect").assign_attrs(df=len(spline.knots))
    return curve if points.ndim else curve.squeeze(dim)


@question(Needs.WHOLE_FIT)
def effect_curve_summary(
    fit: Fit, along: str, at: ArrayLike | None = None, prob: float = 0.95, *, df: int | None = None
) -> pd.DataFrame:
    """`effect_curve` as a table, with an interval at each value and a band that holds for all of
    them at once.

    Parameters
    ----------
    along, at, df
        As for `effect_curve`.
    prob : float
        The probability of each interval, and of the whole band.

    Returns
    -------
    DataFrame by the covariate's values
        `mean`, `median`, `sd`, `lower`, `upper`, `band_lower` and `band_upper`. If no level line
        fits inside the band, the effect differs along the covariate.

    References
    ----------
    Besag, Green, Higdon and Mengersen (1995), "Bayesian computation and stochastic systems", for
    the band.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, seed=1)
    >>> table = fit.rct.effect_curve_summary("products_lag1", at=[0, 2, 4])
    >>> bool((table["band_upper"] >= table["upper"]).all())
    True
    """
    check_prob(prob)
    curve = curve_along_points(fit, along, at, df)
    table = Table(intervals_and_band(curve, str(curve.dims[2]), prob).to_dataframe())
    notes = [
        band_probability(prob=prob, points="values"),
        curve_is_spline(column=str(along).strip(), df=curve.attrs["df"]),
    ]
    table.attrs["notes"] = [str(note) for note in notes]
    return table


def curve_along_points(fit: Fit, along: str, at: ArrayLike | None, df: int | None) -> xr.DataArray:
    """The draws of `effect_curve`, along the covariate even where it has only one value."""
    return effect_curve(fit, along, None if at is None else np.atleast_1d(finite(at, "at=")), df=df)


def read_covariate(spec: Specification, name: str) -> np.ndarray:
    """A covariate of numbers in the user's units, with NaN where it was missing."""
    spec = spec.as_trial("A curve", "Use the covariate as a moderator.")
    if spec.offset is not None:
        raise NotApplicableError(
            "With an offset(), the effect at each value would mix the rate with the exposure. Use "
            "subgroups, each of which keeps its own exposure; or fit the rate itself."
        )
    usable = dict(spec.transformed)
    codings = {coding.name: coding for coding in spec.encoder.codings if coding.levels is None}
    for column, values in zip(spec.columns, spec.x.T, strict=True):
        if column.covariate in codings and column.covariate not in usable:
            coding = codings[column.covariate]
            values = values * (column.sd if column.ridge else 1.0) + column.mean
            is_at_fill = np.isclose(values, coding.fill[0], rtol=0, atol=1e-11 * column.sd)
            is_filled = coding.has_missing & is_at_fill
            usable[column.covariate] = np.where(is_filled, np.nan, values)
    if name in usable:
        return usable[name]
    if any(group.name == name for group in spec.categories):
        raise InputError(
            f"{name!r} has labels, and a curve needs numbers. Use subgroups({name!r})."
        )
    nearest = difflib.get_close_matches(name, list(usable), n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Add {name} to the formula."
    raise InputError(f"{name!r} is not among this fit's numeric covariates. {hint}")


def _needs_other_units(fit: Fit, is_missing: np.ndarray) -> bool:
    """Whether a curve over sites needs the units that lack its covariate.

    A prior is on the average of all units. And one site alone can't show how sites differ.
    """
    site = fit.spec.sample.site
    return site is not None and (has_own_prior(fit) or not np.ptp(site.codes[~is_missing]))


def _read_points(at: ArrayLike | None, seen: np.ndarray, name: str) -> np.ndarray:
    if at is None:
        lowest, highest = np.quantile(seen, MIDDLE)
        distinct = np.unique(seen)
        if len(distinct) <= _DEFAULT_POINTS or lowest == highest:
            return np.unique(
                np.quantile(distinct, np.linspace(0, 1, _DEFAULT_POINTS), method="nearest")
            )
        return np.linspace(lowest, highest, _DEFAULT_POINTS)
    points = finite(at, "at=")
    slack = 1e-9 * np.ptp(seen)
    if points.ndim > 1 or points.min() < seen.min() - slack or points.max() > seen.max() + slack:
        raise InputError(
            f"at= must be values of {name!r} from {seen.min():g} to {seen.max():g}, as in the "
            f"trial, not {at!r}. The trial says nothing of the effect beyond them."
        )
    return points


def _read_df(df: int) -> int:
    if not isinstance(df, Integral) or not 2 <= df <= MOST_KNOTS:
        raise InputError(
            f"df= must be a whole number from 2, for a line, to {MOST_KNOTS}, not {df!r}."
        )
    return int(df)


@note
def curve_is_spline(*, column: str, df: int) -> str:
    return (
        f"The curve is a spline in {column} with {df} degrees of freedom, which smooths over any "
        "sudden step. Units that differ in it differ in other ways too, so it need not be the "
        "cause of a larger effect."
    )
