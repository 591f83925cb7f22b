"""The priors whose densities the kernels know, as numbers."""

from enum import IntEnum
from typing import Any, NamedTuple

from bayesrct.distributions.density import arguments
from bayesrct.distributions.distribution import Distribution


class PriorKind(IntEnum):
    """Each has up to three arguments. Half and truncated forms differ only in their bounds."""

    FLAT = 0
    SKEW_NORMAL = 1  # location, scale, skew
    STUDENT = 2  # location, scale, degrees of freedom
    GAMMA = 3  # shape, rate
    INVERSE_GAMMA = 4  # shape, scale
    LOG_NORMAL = 5  # mean and SD of the log
    # Only the compiled engine samples these two, and `log_mixture` there has their densities.
    LAPLACE = 6  # location, scale
    SYMMETRIC_BETA = 7  # shape; it is stretched over -1 to 1


class KernelPrior(NamedTuple):
    """A prior as `log_prior` takes it.

    An argument may have a value for each element of a vector.
    """

    kind: PriorKind
    first: Any = 0
    second: Any = 0
    third: Any = 0


def kernel_prior(prior: Distribution) -> KernelPrior | None:
    """A prior of a scalar that both kernels can sample; None for any other."""
    args = arguments(prior)
    if args is None:
        return None
    match prior.name:
        case "Normal" | "HalfNormal" | "TruncatedNormal" | "SkewNormal":
            return KernelPrior(
                PriorKind.SKEW_NORMAL, args.get("mu", 0), args["sigma"], args.get("alpha", 0)
            )
        case "StudentT" | "HalfStudentT":
            return KernelPrior(PriorKind.STUDENT, args.get("mu", 0), args["sigma"], args["nu"])
        case "Cauchy" | "HalfCauchy":
            return KernelPrior(PriorKind.STUDENT, args.get("alpha", 0), args["beta"], 1)
        case "Gamma":
            return KernelPrior(PriorKind.GAMMA, args["alpha"], args["beta"])
        case "Exponential":
            return KernelPrior(PriorKind.GAMMA, 1, args["lam"])
        case "InverseGamma":
            return KernelPrior(PriorKind.INVERSE_GAMMA, args["alpha"], args["beta"])
        case "LogNormal":
            return KernelPrior(PriorKind.LOG_NORMAL, args["mu"], args["sigma"])
        case "Uniform" | "HalfFlat":
            return KernelPrior(PriorKind.FLAT)
    return None
