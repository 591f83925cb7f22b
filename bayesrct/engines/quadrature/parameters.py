"""The parameters that are not integrated out, as functions of an unbounded point.

A point has the scales, then the coefficients whose priors are no mixture of normals, the scales of the Student's t
errors, and the partial correlations. The point zero is a first guess at them all.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.distributions.density import arguments, fixed_value, log_density, support
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.protocol import NoShortcutError
from bayesrct.models.normal_model import NormalModel

# Of a log or a log odds. No posterior reaches this far from the first guess, and beyond it squares overflow.
_FURTHEST = 40.0
# A first guess at the posterior SD of the log of a scale.
_WIDTH_OF_SCALE = 0.7


class Scalar:
    """One parameter, near `guess`, give or take `error`. Its coordinate is linear, a log or a log odds."""

    def __init__(self, prior: Distribution, guess: float, error: float) -> None:
        if arguments(prior) is None:
            raise NoShortcutError(f"of the prior {prior}")
        self._log_density = log_density(prior)
        self._lower, self._upper = (np.asarray(end).item() for end in support(prior))
        margin = min(error, self._upper - self._lower) / 4
        self._guess = float(np.clip(guess, self._lower + margin, self._upper - margin))
        self._error = error
        _, log_slope = self._value(np.zeros(1))
        self.width = min(error / np.exp(log_slope.item()), 1.0)

    def at(self, coordinate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and the log of the coordinate's prior density."""
        value, log_slope = self._value(coordinate)
        return value, self._log_density(value) + log_slope

    def _value(self, coordinate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and the logs of their derivatives."""
        above, below = self._guess - self._lower, self._upper - self._guess
        if np.isinf(above) and np.isinf(below):
            return self._guess + self._error * coordinate, np.full(len(coordinate), np.log(self._error))
        if np.isinf(below):
            return self._lower + above * np.exp(coordinate), np.log(above) + coordinate
        if np.isinf(above):
            return self._upper - below * np.exp(coordinate), np.log(below) + coordinate
        odds = coordinate + np.log(above / below)
        log_slope = np.log(above + below) + special.log_expit(odds) + special.log_expit(-odds)
        return self._lower + (above + below) * special.expit(odds), log_slope


@dataclass(frozen=True)
class Values:
    """The parameters at some nodes, which are along the first axis.

    `error_precision` multiplies the precision of each group of Student's t errors. `correlation_root` is the Cholesky
    factor of the correlation of a site's effects.
    """

    scales: dict[str, np.ndarray]
    coefficients: np.ndarray
    error_precision: np.ndarray
    correlation_root: np.ndarray
    log_prior: np.ndarray


class Parameters:
    """Reads points. `widths` are a first guess at their posterior SDs."""

    def __init__(self, model: NormalModel, coefficients: list[Scalar]) -> None:
        self._sites = model.sites
        self._fixed: dict[str, float] = {}
        self._scales: dict[str, Scalar] = {}
        for key, (prior, typical) in model.scales.items():
            if (value := fixed_value(prior)) is not None:
                self._fixed[key] = value.item()
            else:
                self._scales[key] = Scalar(prior, typical, _WIDTH_OF_SCALE * typical)
        self._scalars = [*self._scales.values(), *coefficients]
        self._half_df = np.array([errors.df / 2 for errors in model.student])
        self._shapes = np.array([partial.shape for partial in model.sites.partials])
        # The last two are the SDs of their priors.
        of_errors = np.sqrt(special.polygamma(1, self._half_df))
        of_partials = np.sqrt(special.polygamma(1, self._shapes) / 2)
        self.widths = np.concatenate([[scalar.width for scalar in self._scalars], of_errors, of_partials])

    def at(self, points: np.ndarray) -> Values:
        """The parameters at each row of `points`."""
        log_prior = np.where((np.abs(points) < _FURTHEST).all(axis=1), 0.0, -np.inf)
        points = points.clip(-_FURTHEST, _FURTHEST)
        scalars, log_precision, partials = np.hsplit(points, np.cumsum([len(self._scalars), len(self._half_df)]))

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
