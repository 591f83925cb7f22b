"""Integrals and roots through the logit and log links, which have no closed form."""

import math

import numba
import numpy as np

from bayesrct.core.compiling import compiled

# Exponents are clipped so that the product of two stays finite.
_FAR = 300.0
# Where all rows share a variance, their integrals are interpolated in a table of this many steps on each side of zero.
_STEPS, _STEP = 320, 0.125


@compiled(error_model="numpy", fastmath={"reassoc", "arcp"})
def _logistic_normal(odds_against: float, variance: float) -> tuple[float, float, float]:
    """The mean of `expit(eta + noise)` for normal noise, and its slopes in eta and in the variance.

    The trapezoid rule, with steps that shrink as the noise grows, is good to about seven digits.
    """
    p = 1 / (1 + odds_against)
    slope = p * p * odds_against
    mean, curve, total = p, slope * (1 - 2 * p), 1.0
    if variance > 0:
        variance = min(variance, 400.0)
        step = 1 / math.sqrt(1.1 + 0.9 * variance)
        factor, fall = math.exp(step * math.sqrt(variance)), math.exp(-step * step / 2)
        shrink, weight, up, down = fall * fall, 1.0, odds_against, odds_against
        while weight > 1e-11:
            weight, fall, up, down = weight * fall, fall * shrink, min(up * factor, 1e150), down / factor
            for odds in (up, down):
                p = 1 / (1 + odds)
                mean += weight * p
                slope += weight * p * p * odds
                curve += weight * p * p * odds * (1 - 2 * p)
            total += 2 * weight
    return mean / total, slope / total, curve / total / 2


@compiled(error_model="numpy")
def _odds_against(eta: float) -> float:
    return math.exp(-min(max(eta, -_FAR), _FAR))


@compiled(numba.vectorize)
def mean_chance(eta: float, variance: float) -> float:
    """The mean of `expit(eta + noise)`, for normal noise of this variance."""
    return _logistic_normal(_odds_against(eta), variance)[0]


@compiled(error_model="numpy", inline="always")
def _interpolated(table: np.ndarray, eta: float, variance: float) -> tuple[float, float, float]:
    """`_logistic_normal` to six digits, by cubic Hermite interpolation. The table's NaN rows are filled as needed."""
    place = eta / _STEP + _STEPS
    at = int(place)
    for knot in range(at, at + 2):
        if np.isnan(table[knot, 0]):
            table[knot, 0], table[knot, 1], table[knot, 2] = _logistic_normal(
                _odds_against((knot - _STEPS) * _STEP), variance
            )
    t, rise = place - at, (table[at + 1, 0] - table[at, 0]) / _STEP
    left, right = table[at, 1], table[at + 1, 1]
    square, cube = 3 * rise - 2 * left - right, left + right - 2 * rise
    mean = table[at, 0] + _STEP * t * (left + t * (square + t * cube))
    return mean, left + t * (2 * square + 3 * t * cube), (1 - t) * table[at, 2] + t * table[at + 1, 2]


@compiled(error_model="numpy")
def solve_logit(
    eta: np.ndarray, variance: np.ndarray, weights: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Shift each column of `eta` (row, arm) until its rows' weighted mean chance is that arm's target.

    Returns the shifts, then each row's chance with its slopes in eta and in the variance. The mean rises with the
    shift, so Newton's steps on its logit are kept inside a bracket.
    """
    rows, arms = eta.shape
    shift, odds = np.empty(arms), np.empty(rows)
    chance, slope, curve = np.empty((rows, arms)), np.empty((rows, arms)), np.empty((rows, arms))
    for arm in range(arms):
        wanted = math.log(target[arm] / (1 - target[arm]))
        low, high, guess = -_FAR, _FAR, wanted
        shared = rows > 40 and variance[0, arm] > 0
        for row in range(rows):
            odds[row] = _odds_against(eta[row, arm])
            shared = shared and variance[row, arm] == variance[0, arm]
        table = np.full((2 * _STEPS + 1 if shared else 0, 3), np.nan)
        for _ in range(100):
            shift[arm], scale, mean, rise = guess, _odds_against(guess), 0.0, 0.0
            for row in range(rows):
                if shared and abs(eta[row, arm] + guess) < _STEP * (_STEPS - 1):
                    p, first, second = _interpolated(table, eta[row, arm] + guess, variance[row, arm])
                else:
                    p, first, second = _logistic_normal(odds[row] * scale, variance[row, arm])
                chance[row, arm], slope[row, arm], curve[row, arm] = p, first, second
                mean += weights[row] * p
                rise += weights[row] * first
            miss = math.log(mean / max(1 - mean, 1e-300)) - wanted
            step = miss * mean * (1 - mean) / rise
            if not abs(miss) > 1e-5:
                # One more step leaves an error of its square, and needs no further pass to check it.
                shift[arm] -= step
                for row in range(rows):
                    chance[row, arm] -= step * slope[row, arm]
                break
            low, high = (low, guess) if miss > 0 else (guess, high)
            guess -= min(max(step, -10.0), 10.0)
            if not low < guess < high:
                guess = (low + high) / 2
    return shift, chance, slope, curve


@compiled(error_model="numpy")
def hurdle_quantiles(mass: np.ndarray, mu: np.ndarray, sd: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Quantiles (draw, level) of log-normals (draw, row) with these masses, and the rest of the mass at zero."""
    result = np.zeros((len(mass), len(levels)))
    for draw in range(len(mass)):
        nonzero = mass[draw].sum()
        x = (mass[draw] * mu[draw]).sum() / nonzero
        for at, level in enumerate(levels):
            if 1 - level >= nonzero:
                continue
            low, high = (mu[draw] - 9 * sd[draw]).min(), (mu[draw] + 9 * sd[draw]).max()
            for _ in range(100):
                above, density = 0.0, 0.0
                for row in range(mass.shape[1]):
                    z = (x - mu[draw, row]) / sd[draw, row]
                    above += mass[draw, row] * math.erfc(z / math.sqrt(2)) / 2
                    density += mass[draw, row] * math.exp(-z * z / 2) / sd[draw, row]
                step = (above - 1 + level) * math.sqrt(2 * math.pi) / density
                low, high = (x, high) if step > 0 else (low, x)
                x = x + step if low <= x + step <= high else (low + high) / 2
                if abs(step) < 1e-5:
                    break
            result[draw, at] = math.exp(x)
    return result
