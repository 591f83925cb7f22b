"""Find the smallest effect, or the smallest trial, whose power reaches a target.

Each is read off a simulated curve. The probit of power is nearly a straight line in the effect, and
in the root of the size.
"""

from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.decisions.diagnosed import MCSE

_POWERS = {"power": "", "power_any": "_any", "power_all": "_all"}
_MOST_ROUNDS = 8


def widened(
    diagnose: Callable[[list[float]], xr.Dataset],
    points: list[float],
    dim: str,
    target: float,
    further: Callable[[float, int], float | None],
) -> xr.Dataset:
    """Diagnose at some points, and at `further` ones until every curve crosses the target.

    The points run from low power to high. `further` goes one step from a point, down (-1) or up
    (1), and gives None where there is no room.
    """
    found = diagnose(points)
    for _ in range(_MOST_ROUNDS):
        powers = found[[name for name in _POWERS if name in found]].to_dataarray()
        # An outcome or arm with no effect never gains power, however large the trial.
        can_gain = found["power"] > found["false_positive_rate"] + 4 * found["power" + MCSE]
        is_short = found["power"].isel({dim: -1}) < target
        if (powers.isel({dim: 0}) >= target).any() and (at := further(points[0], -1)) is not None:
            points, parts = [at, *points], [diagnose([at]), found]
        elif (is_short & can_gain.any(dim)).any() and (at := further(points[-1], 1)) is not None:
            points, parts = [*points, at], [found, diagnose([at])]
        else:
            break
        found = joined(parts, dim)
    return found


def joined(parts: list[xr.Dataset], dim: str) -> xr.Dataset:
    """Diagnoses along one dimension. What does not vary along it is kept from the first."""
    if any("refused" in part for part in parts):
        zeros = ("refused", "refused" + MCSE)
        parts = [
            part if "refused" in part else part.assign(dict.fromkeys(zeros, 0 * part["expected_n"]))
            for part in parts
        ]
    return xr.concat(parts, dim, data_vars="minimal", coords="minimal", compat="override")


def crossings(found: xr.Dataset, dim: str, target: float, name: str) -> dict[str, xr.DataArray]:
    """Where each curve of power first reaches the target, and that point's Monte Carlo error.

    NaN for a curve that does not cross it.
    """
    x = found[dim].to_numpy().astype(float)
    variables = {}
    for power, suffix in _POWERS.items():
        if power in found:
            variables[name + suffix], variables[name + suffix + MCSE] = xr.apply_ufunc(
                lambda p, error: _crossing(np.sqrt(x) if dim == "n" else x, p, error, target),
                found[power],
                found[power + MCSE],
                input_core_dims=[[dim], [dim]],
                output_core_dims=[[], []],
                vectorize=True,
            )
            if dim == "n":
                root = variables[name + suffix]
                variables[name + suffix] = np.ceil(root**2)
                variables[name + suffix + MCSE] *= 2 * root
    return variables


def _crossing(
    x: np.ndarray, power: np.ndarray, error: np.ndarray, target: float
) -> tuple[float, float]:
    """`x` runs from low power to high."""
    rises = np.flatnonzero((power[:-1] < target) & (power[1:] >= target))
    if not len(rises):
        return np.nan, np.nan
    ends = slice(rises[0], rises[0] + 2)
    low, high = special.ndtri(power[ends].clip(1e-4, 1 - 1e-4))
    goal = special.ndtri(target)
    share = (goal - low) / (high - low)
    first, second = x[ends]
    # The error of the power there, over the curve's slope.
    probit_errors = error[ends] / np.exp(-(np.array([low, high]) ** 2) / 2) * np.sqrt(2 * np.pi)
    error_of_goal = np.interp(share, [0, 1], probit_errors)
    return first + share * (second - first), error_of_goal * abs(second - first) / (high - low)
