"""Intervals for each point of a curve, and a band that holds at all its points at once."""

import numpy as np
import xarray as xr

from bayesrct.core.notes import note
from bayesrct.estimands.intervals import tails
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.tree import SAMPLE


def intervals_and_band(draws: xr.DataArray, along: str, prob: float) -> xr.Dataset:
    """The `mean`, `median`, `sd`, `lower` and `upper` of each point, and `band_lower` and
    `band_upper`.

    Each site and arm has a band of its own.
    """
    draws = draws.transpose(*SAMPLE, ..., along)
    values = flat(draws.to_numpy())
    lower, upper = np.quantile(values, tails(prob), axis=0)
    band_lower, band_upper = simultaneous_band(values, prob)
    columns = {
        "mean": values.mean(axis=0),
        "median": np.median(values, axis=0),
        "sd": values.std(axis=0, ddof=1),
        "lower": lower,
        "upper": upper,
        "band_lower": np.minimum(band_lower, lower),
        "band_upper": np.maximum(band_upper, upper),
    }
    template = draws.isel(chain=0, draw=0, drop=True)
    return xr.Dataset({name: template.copy(data=column) for name, column in columns.items()})


def simultaneous_band(draws: np.ndarray, prob: float) -> tuple[np.ndarray, np.ndarray]:
    """The envelope of the share `prob` of the curves (draw, ..., point) that are least extreme.

    A curve is as extreme as its rank at its most extreme point (Besag, Green, Higdon and Mengersen
    1995). Ranks suit draws that are skewed, or exactly zero.
    """
    from scipy import stats

    from_below = stats.rankdata(draws, method="max", axis=0)
    from_above = stats.rankdata(-draws, method="max", axis=0)
    depth = np.minimum(from_below, from_above).min(axis=-1, keepdims=True)
    inside = depth >= np.quantile(depth, 1 - prob, axis=0, method="lower")
    lower = draws.min(axis=0, where=inside, initial=np.inf)
    upper = draws.max(axis=0, where=inside, initial=-np.inf)
    return lower, upper


@note
def band_probability(*, prob: float, points: str) -> str:
    return (
        f"The {100 * prob:g}% intervals are pointwise. The band is simultaneous over all these "
        f"{points}."
    )
