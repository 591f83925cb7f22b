"""The parameters that are not integrated out, as functions of an unbounded point.

A point has the scales, then the coefficients whose priors are no mixture of normals, the scales of
the Student's t errors, and the partial correlations. The point zero is a first guess at them all.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.distributions.density import arguments, fixed_value, log_density, support
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.protocol import NoShortcutError
from bayesrct.models.normal_model import NormalModel

# Of a log or a log odds. No posterior reaches this far from the first guess, and beyond it squares
# overflow.
_FURTHEST = 40.0
# A vague prior can have much of its mass very near zero.
_LOWEST = -300.0
# Under these priors, an SD's posterior often stays high all the way down to zero.
_FLAT_AT_ZERO = ("HalfNormal", "HalfStudentT", "TruncatedNormal", "Exponential", "Uniform")


class Scalar(ABC):
    """One parameter under its prior.

    Its coordinate is zero near `guess`, and has a posterior SD of about `width`.
    """

    width = 1.0

    def __init__(self, prior: Distribution, guess: float, error: float) -> None:
        if arguments(prior) is None:
            raise NoShortcutError(f"of the prior {prior}")
        self._log_density = log_density(prior)
        self._lower, self._upper = (np.asarray(end).item() for end in support(prior))
        self._error = min(error, (self._upper - self._lower) / 4)
        self._guess = float(
            np.clip(guess, self._lower + self._error / 4, self._upper - self._error / 4)
        )

    @abstractmethod
    def at(self, coordinate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and the log of the coordinate's prior density, up to a constant."""


class Linear(Scalar):
    """For a posterior like a normal that is cut at a bound.

    It is linear in its coordinate until close to one.
    """

    def at(self, coordinate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The sinh is nearly straight over the posterior, and still reaches a prior that is far from
        # the data.
        free = self._guess + self._error * 2 * np.sinh(coordinate / 2)
        bend = self._error / 3
        below = np.logaddexp(0, (self._lower - free) / bend)
        above = np.logaddexp(0, (free - self._upper) / bend)
        value = (free + bend * (below - above)).clip(self._lower, self._upper)
        log_slope = np.log(np.cosh(coordinate / 2)) - below - above
        return value, self._log_density(value) + log_slope


class Logarithmic(Scalar):
    """For a scale that may be of any size: on the scale of its log, or of its log odds between two
    bounds.

    The coordinate is a probit, which turns the exponential tails that logs have into normal ones.
    """

    width = 0.45

    def at(self, coordinate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below, above = special.log_ndtr(coordinate), special.log_ndtr(-coordinate)
        log_ratio = (below - above).clip(_LOWEST, _FURTHEST)
        log_slope = np.where(
            log_ratio == below - above, -(coordinate**2) / 2 - below - above, -np.inf
        )
        # The share of the way from the lower bound to the upper at which the guess lies; zero if
        # there is no upper.
        share = (self._guess - self._lower) / (self._upper - self._lower)
        damping = 1 + share * np.expm1(log_ratio)
        value = self._lower + (self._guess - self._lower) * np.exp(log_ratio) / damping
        return value, self._log_density(value) + log_slope + log_ratio - 2 * np.log(damping)


@dataclass(frozen=True)
class Values:
    """The parameters at some nodes, which are along the first axis.

    `error_precision` multiplies the precision of each group of Student's t errors.
    `correlation_root` is the Cholesky factor of the correlation of a site's effects.
    """

    scales: dict[str, np.ndarray]
    coefficients: np.ndarray
    error_precision: np.ndarray
    correlation_root: np.ndarray
    log_prior: np.ndarray

    def take(self, nodes: slice) -> "Values":
        """At some of the nodes."""
        return Values(
            scales={key: values[nodes] for key, values in self.scales.items()},
            coefficients=self.coefficients[nodes],
            error_precision=self.error_precision[nodes],
            correlation_root=self.correlation_root[nodes],
            log_prior=self.log_prior[nodes],
        )


class Parameters:
    """Reads points. `widths` are a first guess at their posterior SDs."""

    def __init__(self, model: NormalModel, coefficients: Sequence[Scalar]) -> None:
        self._sites = model.sites
        self._fixed: dict[str, float] = {}
        self._scales: dict[str, Scalar] = {}
        for key, (prior, typical) in model.scales.items():
            if (value := fixed_value(prior)) is not None:
                self._fixed[key] = value.item()
            elif prior.name in _FLAT_AT_ZERO:
                self._scales[key] = Linear(prior, 0.7 * typical, error=0.4 * typical)
            else:
                self._scales[key] = Logarithmic(prior, typical, error=typical)
        self._scalars = [*self._scales.values(), *coefficients]
        self._half_df = np.array([errors.df / 2 for errors in model.student])
        self._shapes = np.array([partial.shape for partial in model.sites.partials])
        # The last two are the SDs of their priors.
        of_errors = np.sqrt(special.polygamma(1, self._half_df))
        of_partials = np.sqrt(special.polygamma(1, self._shapes) / 2)
        self.widths = np.concatenate(
            [[scalar.width for scalar in self._scalars], of_errors, of_partials]
        )

    def at(self, points: np.ndarray) -> Values:
        """The parameters at each row of `points`."""
        log_prior = np.where((np.abs(points) < _FURTHEST).all(axis=1), 0.0, -np.inf)
        points = points.clip(-_FURTHEST, _FURTHEST)
        scalars, rest = points[:, : len(self._scalars)], points[:, len(self._scalars) :]
        log_precision, partials = rest[:, : len(self._half_df)], rest[:, len(self._half_df) :]

        values = np.empty(scalars.shape)
        for at, scalar in enumerate(self._scalars):
            values[:, at], of_scalar = scalar.at(scalars[:, at])
            log_prior += of_scalar
        scales = dict(zip(self._scales, values.T, strict=False))
        scales |= {key: np.full(len(points), value) for key, value in self._fixed.items()}

        # A normal whose precision is a chi-squared over its df is Student's t.
        precision = np.exp(log_precision)
        log_prior += (log_precision - precision) @ self._half_df
        log_prior -= 2 * np.log(np.cosh(partials)) @ self._shapes
        return Values(
            scales=scales,
            coefficients=values[:, len(self._scales) :],
            error_precision=precision,
            correlation_root=self._correlation_root(partials),
            log_prior=log_prior,
        )

    def _correlation_root(self, coordinates: np.ndarray) -> np.ndarray:
        """Each partial correlation takes a share of the length that its row has left."""
        root = np.tile(np.eye(len(self._sites.sds)), (len(coordinates), 1, 1))
        for partial, coordinate in zip(self._sites.partials, coordinates.T, strict=True):
            left = root[:, partial.later, partial.later]
            root[:, partial.later, partial.earlier] = left * np.tanh(coordinate)
            left /= np.cosh(coordinate)
        return root
