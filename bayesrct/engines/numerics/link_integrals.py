"""Integrals and roots through the logit and log links, which have no closed form."""

import math

import numba
import numpy as np

from bayesrct.core.compiling import compiled

# Exponents are clipped so that the product of two stays finite.
_MAX_EXPONENT = 300.0
# Where all rows share a variance, their integrals are interpolated in a table of this many steps on
# each side of zero.
_STEPS = 320
_STEP = 0.125
_MIN_ROWS_FOR_TABLE = 40
# The table's columns, which are what `_logistic_normal` returns.
_MEAN, _ETA_SLOPE, _VARIANCE_SLOPE = range(3)
_MAX_ITERATIONS = 100


@compiled(error_model="numpy", fastmath={"reassoc", "arcp"})
def _logistic_normal(odds_against: float, variance: float) -> tuple[float, float, float]:
    """The mean of `expit(eta + noise)` for normal noise, and its slopes in eta and in the variance.

    The trapezoid rule, with steps that shrink as the noise grows, is good to about seven digits. It
    walks out from zero both ways, and finds each node's odds and weight by multiplying the last,
    with no call of `exp`. The slope in the variance is half the second derivative in eta.
    """
    p = 1 / (1 + odds_against)
    mean = p
    slope = p * p * odds_against
    curvature = slope * (1 - 2 * p)
    total_weight = 1.0
    if variance > 0:
        variance = min(variance, 400.0)
        step = 1 / math.sqrt(1.1 + 0.9 * variance)
        odds_ratio = math.exp(step * math.sqrt(variance))
        weight_ratio = math.exp(-step * step / 2)
        steepening = weight_ratio * weight_ratio
        weight = 1.0
        odds_above = odds_against
        odds_below = odds_against
        while weight > 1e-11:
            weight *= weight_ratio
            weight_ratio *= steepening
            odds_above = min(odds_above * odds_ratio, 1e150)
            odds_below /= odds_ratio
            for odds in (odds_above, odds_below):
                p = 1 / (1 + odds)
                mean += weight * p
                slope += weight * p * p * odds
                curvature += weight * p * p * odds * (1 - 2 * p)
            total_weight += 2 * weight
    return mean / total_weight, slope / total_weight, curvature / total_weight / 2


@compiled(error_model="numpy")
def _odds_against(eta: float) -> float:
    return math.exp(-min(max(eta, -_MAX_EXPONENT), _MAX_EXPONENT))


@compiled(numba.vectorize)
def mean_probability(eta: float, variance: float) -> float:
    """The mean of `expit(eta + noise)`, for normal noise of this variance."""
    return _logistic_normal(_odds_against(eta), variance)[_MEAN]


@compiled(error_model="numpy", inline="always")
def _interpolated(table: np.ndarray, eta: float, variance: float) -> tuple[float, float, float]:
    """`_logistic_normal` to six digits, by cubic Hermite interpolation.

    The table's NaN rows are filled as needed.
    """
    place = eta / _STEP + _STEPS
    at = int(place)
    for knot in range(at, at + 2):
        if np.isnan(table[knot, _MEAN]):
            exact = _logistic_normal(_odds_against((knot - _STEPS) * _STEP), variance)
            table[knot, _MEAN], table[knot, _ETA_SLOPE], table[knot, _VARIANCE_SLOPE] = exact

    # The cubic in t has the table's means and slopes at both ends of the step.
    t = place - at
    secant = (table[at + 1, _MEAN] - table[at, _MEAN]) / _STEP
    left = table[at, _ETA_SLOPE]
    right = table[at + 1, _ETA_SLOPE]
    square = 3 * secant - 2 * left - right
    cube = left + right - 2 * secant
    mean = table[at, _MEAN] + _STEP * t * (left + t * (square + t * cube))
    eta_slope = left + t * (2 * square + 3 * t * cube)
    variance_slope = (1 - t) * table[at, _VARIANCE_SLOPE] + t * table[at + 1, _VARIANCE_SLOPE]
    return mean, eta_slope, variance_slope


@compiled(error_model="numpy")
def solve_logit(
    eta: np.ndarray, variance: np.ndarray, weights: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Shift each column of `eta` (row, arm) until its rows' weighted mean probability is that arm's
    target.

    Returns the shifts, then each row's probability with its slopes in eta and in the variance. The
    mean rises with the shift, so Newton's steps on its logit are kept inside a bracket.
    """
    rows, arms = eta.shape
    shift = np.empty(arms)
    odds = np.empty(rows)
    probability = np.empty((rows, arms))
    eta_slope = np.empty((rows, arms))
    variance_slope = np.empty((rows, arms))
    for arm in range(arms):
        has_table = rows > _MIN_ROWS_FOR_TABLE and variance[0, arm] > 0
        for row in range(rows):
            odds[row] = _odds_against(eta[row, arm])
            has_table = has_table and variance[row, arm] == variance[0, arm]
        table = np.full((2 * _STEPS + 1 if has_table else 0, 3), np.nan)

        wanted = math.log(target[arm] / (1 - target[arm]))
        guess = wanted
        low = -_MAX_EXPONENT
        high = _MAX_EXPONENT
        for _ in range(_MAX_ITERATIONS):
            shift[arm] = guess
            odds_ratio = _odds_against(guess)
            mean = 0.0
            mean_slope = 0.0
            for row in range(rows):
                shifted = eta[row, arm] + guess
                if has_table and abs(shifted) < _STEP * (_STEPS - 1):
                    integrals = _interpolated(table, shifted, variance[row, arm])
                else:
                    integrals = _logistic_normal(odds[row] * odds_ratio, variance[row, arm])
                probability[row, arm], eta_slope[row, arm], variance_slope[row, arm] = integrals
                mean += weights[row] * integrals[_MEAN]
                mean_slope += weights[row] * integrals[_ETA_SLOPE]

            miss = math.log(mean / max(1 - mean, 1e-300)) - wanted
            step = miss * mean * (1 - mean) / mean_slope
            if not abs(miss) > 1e-5:
                # One more step leaves an error of its square, and needs no further pass to check
                # it.
                shift[arm] -= step
                for row in range(rows):
                    probability[row, arm] -= step * eta_slope[row, arm]
                break
            if miss > 0:
                high = guess
            else:
                low = guess
            guess -= min(max(step, -10.0), 10.0)
            if not low < guess < high:
                guess = (low + high) / 2
    return shift, probability, eta_slope, variance_slope


@compiled(error_model="numpy")
def hurdle_quantiles(
    mass: np.ndarray, mu: np.ndarray, sd: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Quantiles (draw, level) of log-normals (draw, row) with these masses, and the
    rest of the mass at zero.
    """
    quantiles = np.zeros((len(mass), len(levels)))
    for draw in range(len(mass)):
        nonzero = mass[draw].sum()
        # The search for each quantile starts from the last, and the first from the mean.
        log_quantile = (mass[draw] * mu[draw]).sum() / nonzero
        for at, level in enumerate(levels):
            if 1 - level < nonzero:
                log_quantile = _normal_mixture_quantile(
                    mass[draw], mu[draw], sd[draw], level, log_quantile
                )
                quantiles[draw, at] = math.exp(log_quantile)
    return quantiles


@compiled(error_model="numpy")
def _normal_mixture_quantile(
    mass: np.ndarray, mu: np.ndarray, sd: np.ndarray, level: float, x: float
) -> float:
    """The point above which normals with these masses have `1 - level`, by Newton's
    steps from `x` inside a bracket.
    """
    low = (mu - 9 * sd).min()
    high = (mu + 9 * sd).max()
    for _ in range(_MAX_ITERATIONS):
        above = 0.0
        density = 0.0
        for row in range(len(mass)):
            z = (x - mu[row]) / sd[row]
            above += mass[row] * math.erfc(z / math.sqrt(2)) / 2
            density += mass[row] * math.exp(-z * z / 2) / sd[row]
        step = (above - 1 + level) * math.sqrt(2 * math.pi) / density
        if step > 0:
            low = x
        else:
            high = x
        x = x + step if low <= x + step <= high else (low + high) / 2
        if abs(step) < 1e-5:
            break
    return x
