"""Find the simplest mixture whose CDF passes through given points."""

from collections.abc import Iterator

import numpy as np
import scipy
from scipy import special

from bayesrct.distributions.mixture import Mixture
from bayesrct.elicitation.targets import CdfTarget

_MAX_NORMALS = 5
_MAX_SKEW = 12.0
_MAX_LOGIT = 8
# A component whose SD is this share of a bin's width fills the bin: its central 96.7% is that wide.
_SHARPEST = 0.235
_RESTARTS = 12
# An error under this many tolerances is a fit. It is just short of one, so that a fit survives a
# change of units.
_FITS = 0.9999
# Past this many tolerances, an error costs this much more.
_PENALTY_FROM = 0.95
_PENALTY = 20


def fit_mixture(target: CdfTarget, *, skewed: bool = True) -> Mixture:
    """Try a normal, a skew-normal if it may be `skewed`, then two to five normals.

    Return the first that fits, or else the closest.
    """
    _, mean, variance = _pool(_slices(target))
    sd = np.sqrt(variance)
    standard = _standardised(target, mean, sd)
    best = Mixture(w=1, mu=0, sigma=1)
    for candidate in _candidates(standard):
        if candidate.alpha.any() and not skewed:
            continue
        error = standard.largest_error(candidate)
        if error < _FITS:
            best = candidate
            break
        if error < standard.largest_error(best):
            best = candidate
    order = np.argsort(best.mu)
    return Mixture(
        w=best.w[order],
        mu=mean + sd * best.mu[order],
        sigma=sd * best.sigma[order],
        alpha=best.alpha[order],
    )


def _standardised(target: CdfTarget, mean: float, sd: float) -> CdfTarget:
    """The target in SDs from its mean.

    It is rounded, so that the optimiser sees the same numbers in any units.
    """
    return CdfTarget(
        x=np.round((target.x - mean) / sd, 8),
        p=np.round(target.p, 10),
        tolerance=target.tolerance,
        guide_x=np.round((target.guide_x - mean) / sd, 8),
        guide_p=np.round(target.guide_p, 10),
        narrowest=round(target.narrowest / sd, 8),
    )


def _candidates(target: CdfTarget) -> Iterator[Mixture]:
    """The best fit of each family to a standardised target, simplest first, and then
    fits from random starts.
    """
    normals = _best_fit(target, starts=[Mixture(w=1, mu=0, sigma=1)])
    yield normals

    left_skewed = Mixture(w=1, mu=1, sigma=1.4, alpha=-2.5)
    right_skewed = Mixture(w=1, mu=-1, sigma=1.4, alpha=2.5)
    yield _best_fit(target, starts=[left_skewed, right_skewed])

    slices = _slices(target)
    for count in range(2, _MAX_NORMALS + 1):
        worst_point = target.x[np.argmax(target.errors(normals))]
        one_more = Mixture(
            w=[*normals.w, 0.1], mu=[*normals.mu, worst_point], sigma=[*normals.sigma, 0.3]
        )
        concentric = Mixture(w=1, mu=0, sigma=np.geomspace(0.4, 2, count))
        normals = _best_fit(target, starts=[_merged(slices, count), one_more, concentric])
        yield normals

    rng = np.random.default_rng(0)
    mass, mean, _ = slices.T
    for _ in range(_RESTARTS):
        centres = rng.choice(mean, size=_MAX_NORMALS, p=mass / mass.sum())
        sds = rng.uniform(0.05, 0.6, size=_MAX_NORMALS)
        yield _best_fit(target, starts=[Mixture(w=1, mu=centres, sigma=sds)])


def _slices(target: CdfTarget) -> np.ndarray:
    """A row of mass, mean and variance for each occupied interval between neighbouring points."""
    x, position = np.unique(np.r_[target.x, target.guide_x], return_index=True)
    p = np.r_[target.p, target.guide_p][position]
    mass = np.diff(p)
    mean = (x[1:] + x[:-1]) / 2
    variance = np.diff(x) ** 2 / 12
    return np.column_stack([mass, mean, variance])[mass > 1e-9]


def _pool(slices: np.ndarray) -> np.ndarray:
    """Join slices, along the last axis but one, into one with the same moments."""
    mass, mean, variance = np.moveaxis(slices, -1, 0)
    total_mass = mass.sum(axis=-1)
    pooled_mean = (mass * mean).sum(axis=-1) / total_mass
    mean_square = variance + (mean - pooled_mean[..., None]) ** 2
    pooled_variance = (mass * mean_square).sum(axis=-1) / total_mass
    return np.stack([total_mass, pooled_mean, pooled_variance], axis=-1)


def _merged(slices: np.ndarray, count: int) -> Mixture:
    """Join the neighbours that lose least by it (Runnalls 2007), until `count` are left."""

    def entropy(rows: np.ndarray) -> np.ndarray:
        mass, _, variance = rows.T
        return mass * np.log(variance)

    while len(slices) > count:
        joined = _pool(np.stack([slices[:-1], slices[1:]], axis=1))
        loss = entropy(joined) - entropy(slices[:-1]) - entropy(slices[1:])
        first = np.argmin(loss)
        slices = np.vstack([slices[:first], joined[first], slices[first + 2 :]])
    mass, mean, variance = slices.T
    return Mixture(w=mass, mu=mean, sigma=np.sqrt(variance))


def _best_fit(target: CdfTarget, starts: list[Mixture]) -> Mixture:
    """Of the fits from these starts, the smoothest that meets the tolerance, or else
    the closest.
    """

    def rank(fit: tuple[Mixture, float]) -> tuple[float, float]:
        mixture, cost = fit
        return max(target.largest_error(mixture), _FITS), cost

    fits = [_LeastSquares(target, start).solve() for start in starts]
    mixture, _ = min(fits, key=rank)
    return mixture


class _LeastSquares:
    """Weighted least squares on the CDF, with a steep extra cost for a point near or outside its
    tolerance.

    The parameters are the components' log weights, locations, log scales and skews, in that order.
    The first log weight stays where it starts, and so do the skews of normals. `theta` is the rest.
    """

    def __init__(self, target: CdfTarget, start: Mixture) -> None:
        self.n_points = len(target.x)
        self.x = np.r_[target.x, target.guide_x]
        self.p = np.r_[target.p, target.guide_p]
        # The guide counts most in the tails, where a little mass far away would decide a conflict
        # with the data.
        guide_weight = 2.5 / np.sqrt(target.guide_p * (1 - target.guide_p) + 1e-4)
        self.weight = np.r_[1 / target.tolerance, guide_weight]

        count = len(start.w)
        span = np.ptp(self.x)
        smallest_sd = _SHARPEST * target.narrowest
        self.lowest = np.repeat(
            [-_MAX_LOGIT, self.x.min() - span, np.log(smallest_sd), -_MAX_SKEW], count
        )
        self.highest = np.repeat(
            [_MAX_LOGIT, self.x.max() + span, np.log(4 * span), _MAX_SKEW], count
        )
        parameters = np.r_[np.log(start.w), start.mu, np.log(start.sigma), start.alpha]
        self.start = np.clip(parameters, self.lowest + 1e-3, self.highest - 1e-3)
        self.is_skewed = bool(start.alpha.any())
        self.free = slice(1, 4 * count if self.is_skewed else 3 * count)

    def solve(self) -> tuple[Mixture, float]:
        """The fitted mixture, and its cost."""
        found = scipy.optimize.least_squares(
            self._residuals,
            self.start[self.free],
            jac=self._jacobian,
            bounds=(self.lowest[self.free], self.highest[self.free]),
            ftol=1e-5,
            max_nfev=80,
        )
        return Mixture(*self._components(found.x)), found.cost

    def _components(self, theta: np.ndarray) -> tuple[np.ndarray, ...]:
        parameters = self.start.copy()
        parameters[self.free] = theta
        logit, mu, log_sigma, alpha = parameters.reshape(4, -1)
        w = np.exp(logit) / np.exp(logit).sum()
        return w, mu, np.exp(log_sigma), alpha

    def _component_cdfs(self, z: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        if self.is_skewed:
            return special.ndtr(z) - 2 * special.owens_t(z, alpha)
        return special.ndtr(z)

    def _residuals(self, theta: np.ndarray) -> np.ndarray:
        w, mu, sigma, alpha = self._components(theta)
        z = (self.x[:, None] - mu) / sigma
        errors = (self._component_cdfs(z, alpha) @ w - self.p) * self.weight
        point_errors = errors[: self.n_points]
        excess = point_errors - np.clip(point_errors, -_PENALTY_FROM, _PENALTY_FROM)
        return np.concatenate([errors, _PENALTY * excess])

    def _jacobian(self, theta: np.ndarray) -> np.ndarray:
        w, mu, sigma, alpha = self._components(theta)
        z = (self.x[:, None] - mu) / sigma
        cdfs = self._component_cdfs(z, alpha)
        cdf = cdfs @ w
        density = w * np.exp(-(z**2) / 2) * np.sqrt(2 / np.pi) * special.ndtr(alpha * z)
        by_logit = w * (cdfs - cdf[:, None])
        by_mu = -density / sigma
        by_log_sigma = -density * z
        by_alpha = -w * np.exp(-(z**2) * (1 + alpha**2) / 2) / (np.pi * (1 + alpha**2))
        slopes = (
            np.hstack([by_logit, by_mu, by_log_sigma, by_alpha])[:, self.free]
            * self.weight[:, None]
        )

        point_errors = ((cdf - self.p) * self.weight)[: self.n_points]
        is_penalised = np.abs(point_errors) > _PENALTY_FROM
        return np.vstack([slopes, _PENALTY * slopes[: self.n_points] * is_penalised[:, None]])
