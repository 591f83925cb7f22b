"""Find the simplest mixture whose CDF passes through given points."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from bayesrct.priors.mixture import Mixture

MOST_NORMALS = 5
_MOST_SKEW = 12.0
# A component this sharp fills a bin: its central 96.7% is the bin's width.
_SHARPEST = 0.235
_RESTARTS = 12


@dataclass(frozen=True)
class Target:
    """The CDF should be within `tolerance` of `p` at each `x`, and is drawn gently to `guide_p` at `guide_x`.

    The guide settles what the points leave open: the shape inside a bin, and beyond the last edge.
    """

    x: np.ndarray
    p: np.ndarray
    tolerance: np.ndarray
    guide_x: np.ndarray
    guide_p: np.ndarray
    narrowest: float

    def miss(self, mixture: Mixture) -> float:
        """The largest gap, in tolerances."""
        return float(np.max(np.abs(mixture.cdf(self.x) - self.p) / self.tolerance))


def fit_mixture(target: Target) -> Mixture:
    """Try a normal, a skew-normal, then two to five normals. Return the first that fits, or else the closest."""
    _, mean, variance = _pool(_slices(target))
    sd = np.sqrt(variance)
    # Rounded, so that the optimiser sees the very same numbers whatever the units.
    x, guide_x = (np.round((values - mean) / sd, 8) for values in (target.x, target.guide_x))
    p, guide_p = np.round(target.p, 10), np.round(target.guide_p, 10)
    standard = Target(x, p, target.tolerance, guide_x, guide_p, round(target.narrowest / sd, 8))
    best = Mixture(1, 0, 1)
    for candidate in _candidates(standard):
        if standard.miss(candidate) < max(standard.miss(best), 0.9999):
            best = candidate
        if standard.miss(candidate) < 0.9999:
            break
    order = np.argsort(best.mu)
    return Mixture(best.w[order], mean + sd * best.mu[order], sd * best.sigma[order], best.alpha[order])


def _candidates(target: Target) -> Iterator[Mixture]:
    last = _best(target, [Mixture(1, 0, 1)])
    yield last
    yield _best(target, [Mixture(1, -side, 1.4, 2.5 * side) for side in (-1, 1)])
    slices = _slices(target)
    for k in range(2, MOST_NORMALS + 1):
        worst = target.x[np.argmax(np.abs(last.cdf(target.x) - target.p) / target.tolerance)]
        grown = Mixture([*last.w, 0.1], [*last.mu, worst], [*last.sigma, 0.3])
        nested = Mixture(np.ones(k), 0, np.geomspace(0.4, 2, k))
        last = _best(target, [_merged(slices, k), grown, nested])
        yield last
    rng = np.random.default_rng(0)
    for _ in range(_RESTARTS):
        centres = rng.choice(slices[:, 1], MOST_NORMALS, p=slices[:, 0] / slices[:, 0].sum())
        yield _best(target, [Mixture(1, centres, rng.uniform(0.05, 0.6, MOST_NORMALS))])


def _slices(target: Target) -> np.ndarray:
    """The mass, mean and variance of each occupied stretch between neighbouring points."""
    x, first = np.unique(np.r_[target.x, target.guide_x], return_index=True)
    mass = np.diff(np.r_[target.p, target.guide_p][first])
    return np.c_[mass, (x[1:] + x[:-1]) / 2, np.diff(x) ** 2 / 12][mass > 1e-9]


def _pool(slices: np.ndarray) -> np.ndarray:
    """Join slices, along the last axis but one, into one with the same moments."""
    mass, mean, variance = np.moveaxis(slices, -1, 0)
    total = mass.sum(axis=-1)
    centre = (mass * mean).sum(axis=-1) / total
    return np.stack([total, centre, (mass * (variance + (mean - centre[..., None]) ** 2)).sum(axis=-1) / total], -1)


def _merged(slices: np.ndarray, k: int) -> Mixture:
    """Join the neighbours that lose least by it (Runnalls 2007), until `k` are left."""
    while len(slices) > k:
        joined = _pool(np.stack([slices[:-1], slices[1:]], axis=1))
        own = slices[:, 0] * np.log(slices[:, 2])
        i = np.argmin(joined[:, 0] * np.log(joined[:, 2]) - own[:-1] - own[1:])
        slices = np.vstack([slices[:i], joined[i], slices[i + 2 :]])
    return Mixture(slices[:, 0], slices[:, 1], np.sqrt(slices[:, 2]))


def _best(target: Target, starts: list[Mixture]) -> Mixture:
    """Of the fits from these starts, the smoothest that meets the tolerance, or else the closest."""
    fits = [_polish(target, start) for start in starts]
    return min(fits, key=lambda fit: (max(target.miss(fit[0]), 0.9999), fit[1]))[0]


def _polish(target: Target, start: Mixture) -> tuple[Mixture, float]:
    """Least squares on the CDF, with a steep extra cost for a point outside its tolerance."""
    k, n, skewed = len(start.w), len(target.x), bool(start.alpha.any())
    x, p = np.r_[target.x, target.guide_x], np.r_[target.p, target.guide_p]
    # The guide counts most in the tails, where a little mass far away would decide a conflict with the data.
    weight = np.r_[1 / target.tolerance, 2.5 / np.sqrt(target.guide_p * (1 - target.guide_p) + 1e-4)]
    reach = np.ptp(x)
    low = np.repeat([-8, x.min() - reach, np.log(_SHARPEST * target.narrowest), -_MOST_SKEW], k)
    high = np.repeat([8, x.max() + reach, np.log(4 * reach), _MOST_SKEW], k)
    full = np.clip(np.r_[np.log(start.w), start.mu, np.log(start.sigma), start.alpha], low + 1e-3, high - 1e-3)
    free = slice(1, (4 if skewed else 3) * k)

    def unpack(theta: np.ndarray) -> tuple[np.ndarray, ...]:
        full[free] = theta
        logit, mu, log_sigma, alpha = full.reshape(4, k)
        return np.exp(logit) / np.exp(logit).sum(), mu, np.exp(log_sigma), alpha

    def evaluate(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        w, mu, sigma, alpha = unpack(theta)
        z = (x[:, None] - mu) / sigma
        each = special.ndtr(z) - 2 * special.owens_t(z, alpha) if skewed else special.ndtr(z)
        density = w * np.exp(-(z**2) / 2) * np.sqrt(2 / np.pi) * special.ndtr(alpha * z)
        by_skew = -w * np.exp(-(z**2) * (1 + alpha**2) / 2) / (np.pi * (1 + alpha**2))
        slopes = np.hstack([w * (each - (each @ w)[:, None]), -density / sigma, -density * z, by_skew])
        gap, slopes = (each @ w - p) * weight, slopes[:, free] * weight[:, None]
        beyond = gap[:n] - np.clip(gap[:n], -0.95, 0.95)
        return np.concatenate([gap, 20 * beyond]), np.vstack([slopes, 20 * slopes[:n] * (beyond != 0)[:, None]])

    found = optimize.least_squares(
        lambda theta: evaluate(theta)[0],
        full[free].copy(),
        lambda theta: evaluate(theta)[1],
        bounds=(low[free], high[free]),
        ftol=1e-5,
        max_nfev=80,
    )
    return Mixture(*unpack(found.x)), found.cost
