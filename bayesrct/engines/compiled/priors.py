"""A model's priors, scalars and products of scalars, as the kernel's tables."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesrct.engines.collapsed.layout import Law
from bayesrct.engines.collapsed.plan import sampled_law
from bayesrct.engines.compiled.kernel import LAPLACE, SYMMETRIC_BETA
from bayesrct.engines.peaks import Peaks
from bayesrct.models.specification import Product
from bayesrct.priors.density import MIXTURES, arguments, as_mixture, fixed_value, support
from bayesrct.priors.distribution import Distribution

FLAT = 0
_HALF_SYMMETRIC = ("HalfNormal", "HalfStudentT", "HalfCauchy")


class Priors:
    """The priors, each a mixture of components. `peaks` has those with separate peaks, by their first component."""

    def __init__(self) -> None:
        self.peaks: dict[int, Peaks] = {}
        self._starts = [0]
        self._kinds: list[int] = []
        self._log_weights: list[float] = []
        self._arguments: list[Any] = []
        self._add_one(Law.FLAT, (0, 0, 0))

    def add(self, prior: Distribution, element: int = 0) -> int:
        """Returns the prior's position. Its arguments may have a value for each element of a vector."""
        args = arguments(prior)
        assert args is not None
        if prior.name in MIXTURES and (mixture := as_mixture(prior)) is not None:
            peaks = Peaks.of(mixture)
            if len(peaks.members) > 1:
                self.peaks[len(self._kinds)] = peaks
            self._kinds += [Law.SKEW_NORMAL] * len(mixture.w)
            # The kernel's density of a skewed component lacks its factor of two.
            self._log_weights += list(np.log(mixture.w / mixture.sigma * np.where(mixture.alpha, 2, 1)))
            self._arguments += zip(mixture.mu, mixture.sigma, mixture.alpha, strict=True)
            return self._close()
        if prior.name == "Laplace":
            return self._add_one(LAPLACE, (args["mu"].item(), args["b"].item(), 0))
        if prior.name in ("Flat", "DiracDelta"):
            return FLAT
        law = sampled_law(prior)
        assert law is not None
        kind, (_, _, *values) = law
        return self._add_one(kind, [_element(value, element) for value in values])

    def add_partial_correlation(self, shape: float) -> int:
        """A Beta(shape, shape) prior stretched over -1 to 1."""
        return self._add_one(SYMMETRIC_BETA, (shape, 0, 0))

    def arrays(self) -> dict[str, Any]:
        """The kernel's arrays."""
        return {
            "component_start": self._starts,
            "component_kind": self._kinds,
            "component_log_weight": np.array(self._log_weights),
            "component_arguments": self._arguments,
        }

    def _add_one(self, kind: int, values: Any) -> int:
        self._kinds.append(kind)
        self._log_weights.append(0.0)
        self._arguments.append(values)
        return self._close()

    def _close(self) -> int:
        self._starts.append(len(self._kinds))
        return len(self._starts) - 2


@dataclass(frozen=True)
class Sampled:
    """A sampled scalar: its prior's position and its bounds; where to start, and how far it may be from there.

    An SD with a `knee` may take either sign, as the density is the same for both. Its logarithm would have a long tail
    wherever zero is plausible. The sampler's scale is linear below the knee, and logarithmic above it.
    """

    prior: int
    lower: float
    upper: float
    start: float
    error: float
    knee: float = 0.0

    def unbounded(self) -> tuple[float, float]:
        """The start and its error in the sampler's unbounded form."""
        if self.knee:
            return np.arcsinh(self.start / self.knee), 0.1 * self.start / np.hypot(self.start, self.knee)
        above = self.start - self.lower
        below = self.upper - self.start
        if above == below == np.inf:
            return self.start, self.error
        is_inside = above > 0 and below > 0
        if above < np.inf and below < np.inf:
            return (np.log(above / below) if is_inside else 0.0), 0.1
        return np.log(min(above, below) if is_inside else self.error), 0.1


class Scalars:
    """The scalars and their products. Sampled scalars count up from 0, and constants down from -1."""

    def __init__(self) -> None:
        self.priors = Priors()
        self.sampled: list[Sampled] = []
        self._constants: list[float] = []
        # A product is a list of scalars, each with whether it is complemented.
        self._products: dict[tuple[tuple[int, bool], ...], int] = {}
        self.one = self.constant(1.0)

    def constant(self, value: float) -> int:
        """Add a scalar that is fixed."""
        self._constants.append(value)
        return -len(self._constants)

    def sample(
        self, *, start: float, error: float, prior: int = FLAT, lower: float = -np.inf, upper: float = np.inf
    ) -> int:
        """Add a scalar that the sampler moves."""
        self.sampled.append(Sampled(prior=prior, lower=lower, upper=upper, start=start, error=error))
        return len(self.sampled) - 1

    def add(self, prior: Distribution, *, start: float, error: float, element: int = 0, knee: float = 0) -> int:
        """Add a scalar that has this prior. `knee` is for an SD of latents: the standard error of one of them."""
        if (value := fixed_value(prior)) is not None:
            return self.constant(_element(value, element))
        lower, upper = (_element(end, element) for end in support(prior))
        position = self.priors.add(prior, element)
        knee = knee if prior.name in _HALF_SYMMETRIC else 0.0
        self.sampled.append(Sampled(prior=position, lower=lower, upper=upper, start=start, error=error, knee=knee))
        return len(self.sampled) - 1

    def products(
        self, sd: Product, elements: dict[str, np.ndarray], times: tuple[tuple[int, bool], ...] = ()
    ) -> np.ndarray:
        """The position of each item's SD, multiplied by further factors. `elements` has each scale's scalars."""
        codes = np.zeros(len(sd.index), dtype=int)
        for key, index in zip(sd.keys, sd.index.T, strict=True):
            codes = codes * (len(elements[key]) + 1) + index + 1
        _, first, members = np.unique(codes, return_index=True, return_inverse=True)
        positions = []
        for index in sd.index[first]:
            factors = [(elements[key][at], False) for key, at in zip(sd.keys, index, strict=True) if at >= 0]
            positions.append(self._products.setdefault((*factors, *times), len(self._products)))
        return np.array(positions, dtype=int)[members]

    def position(self, scalars: Any) -> np.ndarray:
        """Where the kernel keeps these scalars, once all have been added."""
        scalars = np.asarray(scalars, dtype=int)
        return np.where(scalars >= 0, scalars, len(self.sampled) - 1 - scalars)

    def arrays(self) -> dict[str, Any]:
        """The kernel's arrays."""
        width = max(map(len, self._products))
        padded = [[*factors, *[(self.one, False)] * (width - len(factors))] for factors in self._products]
        table = np.array(padded, dtype=int).reshape(len(padded), width, 2)
        sampled = self.sampled
        if self.priors.peaks:
            # The peaks' masses are compared, and a run that stayed on one sign would have half of its own.
            sampled = [replace(scalar, knee=0.0) for scalar in sampled]
        centre, error = np.transpose([scalar.unbounded() for scalar in sampled])
        return self.priors.arrays() | {
            "centre": centre,
            "whitening": np.diag(error),
            "lower": [scalar.lower for scalar in self.sampled],
            "upper": [scalar.upper for scalar in self.sampled],
            "knee": [scalar.knee for scalar in sampled],
            "scalar_prior": [scalar.prior for scalar in self.sampled],
            "constants": self._constants,
            "factor": self.position(table[..., 0]),
            "complemented": table[..., 1],
        }


def _element(values: Any, element: int) -> float:
    """One element of a vector, or the single value that serves them all."""
    values = np.ravel(values)
    return float(values[element if len(values) > 1 else 0])
