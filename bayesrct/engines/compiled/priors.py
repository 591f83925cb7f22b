"""A model's priors, scalars and products of scalars, as the kernel's tables."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesrct.distributions.density import MIXTURES, as_mixture, fixed_value, support
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.mixture import Mixture
from bayesrct.distributions.modes import Modes, spike_and_tails
from bayesrct.engines.numerics.prior_kinds import KernelPrior, PriorKind, kernel_prior
from bayesrct.engines.numerics.scalars import ScalarTable

# The position of the flat prior.
FLAT = 0
_HALF_SYMMETRIC = ("HalfNormal", "HalfStudentT", "HalfCauchy")


class Priors:
    """The priors, each a mixture of components.

    `modes` has those with separate modes, by their first component.
    """

    def __init__(self) -> None:
        self.modes: dict[int, Modes] = {}
        self._starts = [0]
        self._kinds: list[int] = []
        self._log_weights: list[float] = []
        self._arguments: list[Any] = []
        self.add_one(KernelPrior(PriorKind.FLAT))

    def add(self, prior: Distribution, element: int = 0, error: float = 0.0) -> int:
        """Returns the prior's position.

        Its arguments may have a value for each element of a vector. A coefficient has an `error`.
        """
        if prior.name in ("Flat", "DiracDelta"):
            return FLAT
        if prior.name in MIXTURES:
            mixture = as_mixture(prior)
            assert mixture is not None
            return self._add_mixture(mixture, Modes.of(mixture))
        if (spiked := spike_and_tails(prior, error)) is not None:
            return self._add_mixture(*spiked)
        if prior.name == "Laplace":
            return self.add_one(KernelPrior(PriorKind.LAPLACE, prior.args["mu"], prior.args["b"]))
        known = kernel_prior(prior)
        assert known is not None
        return self.add_one(known, element)

    def add_normalised(self, prior: Distribution) -> int:
        """A prior that is divided by some of its own mass, and so can't be sampled mode by mode."""
        first = len(self._kinds)
        position = self.add(prior)
        self.modes.pop(first, None)
        return position

    def arrays(self) -> dict[str, Any]:
        """The kernel's arrays."""
        return {
            "component_start": self._starts,
            "component_kind": self._kinds,
            "component_log_weight": np.array(self._log_weights),
            "component_arguments": self._arguments,
        }

    def add_one(self, prior: KernelPrior, element: int = 0) -> int:
        """A prior of one component."""
        self._kinds.append(prior.kind)
        self._log_weights.append(0.0)
        self._arguments.append(
            [_element(values, element) for values in (prior.first, prior.second, prior.third)]
        )
        return self._close()

    def _add_mixture(self, mixture: Mixture, modes: Modes) -> int:
        if len(modes.members) > 1:
            self.modes[len(self._kinds)] = modes
        self._kinds += [PriorKind.SKEW_NORMAL] * len(mixture.w)
        # The kernel's density of a skewed component lacks its factor of two.
        self._log_weights += list(np.log(mixture.w / mixture.sigma * np.where(mixture.alpha, 2, 1)))
        self._arguments += zip(mixture.mu, mixture.sigma, mixture.alpha, strict=True)
        return self._close()

    def _close(self) -> int:
        self._starts.append(len(self._kinds))
        return len(self._starts) - 2


@dataclass(frozen=True)
class SampledScalar:
    """A sampled scalar: its prior's position and its bounds; where to start, and how far it may be
    from there.

    An SD with an `asinh_scale` may take either sign, as the density is the same for both. Its
    logarithm would have a long tail wherever zero is plausible. The sampler moves its inverse
    hyperbolic sine, which is linear below that scale and logarithmic above it.
    """

    prior: int
    lower: float
    upper: float
    start: float
    error: float
    asinh_scale: float = 0.0

    def unbounded(self) -> tuple[float, float]:
        """The start and its error in the sampler's unbounded form."""
        if self.asinh_scale:
            step = 0.1 * self.start / np.hypot(self.start, self.asinh_scale)
            return np.arcsinh(self.start / self.asinh_scale), step
        above = self.start - self.lower
        below = self.upper - self.start
        if above == below == np.inf:
            return self.start, self.error
        is_inside = above > 0 and below > 0
        if above < np.inf and below < np.inf:
            log_odds = np.log(above / below) if is_inside else 0.0
            return log_odds, 0.1
        distance = min(above, below) if is_inside else self.error
        return np.log(distance), 0.1


class Scalars(ScalarTable[SampledScalar]):
    """The scalars and their products, with their priors."""

    def __init__(self) -> None:
        super().__init__()
        self.priors = Priors()

    def sample(
        self,
        *,
        start: float,
        error: float,
        prior: int = FLAT,
        lower: float = -np.inf,
        upper: float = np.inf,
        asinh_scale: float = 0.0,
    ) -> int:
        """Add a scalar that the sampler moves."""
        self.sampled.append(SampledScalar(prior, lower, upper, start, error, asinh_scale))
        return len(self.sampled) - 1

    def add(
        self,
        prior: Distribution,
        *,
        start: float,
        error: float,
        element: int = 0,
        asinh_scale: float = 0,
    ) -> int:
        """Add a scalar with this prior. For an SD of latents, `asinh_scale` is their error."""
        value = fixed_value(prior)
        if value is not None:
            return self.constant(_element(value, element))
        lower, upper = (_element(end, element) for end in support(prior))
        return self.sample(
            start=start,
            error=error,
            prior=self.priors.add(prior, element, error),
            lower=lower,
            upper=upper,
            asinh_scale=asinh_scale if prior.name in _HALF_SYMMETRIC else 0.0,
        )

    def arrays(self) -> dict[str, Any]:
        """The kernel's arrays."""
        factor, complemented = self.factors()
        sampled = self.sampled
        if self.priors.modes:
            # The modes' masses are compared, and a run that stayed on one sign would have half of
            # its own.
            sampled = [replace(scalar, asinh_scale=0.0) for scalar in sampled]
        centre, error = np.transpose([scalar.unbounded() for scalar in sampled])
        return self.priors.arrays() | {
            "centre": centre,
            "whitening": np.diag(error),
            "lower": [scalar.lower for scalar in self.sampled],
            "upper": [scalar.upper for scalar in self.sampled],
            "asinh_scale": [scalar.asinh_scale for scalar in sampled],
            "scalar_prior": [scalar.prior for scalar in self.sampled],
            "constants": self.constants,
            "factor": factor,
            "complemented": complemented,
        }


def _element(values: Any, element: int) -> float:
    """One element of a vector, or the single value that serves them all."""
    values = np.ravel(values)
    return float(values[element if len(values) > 1 else 0])
