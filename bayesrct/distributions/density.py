"""Densities of the priors that the fast engines know, in PyMC's parameters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.mixture import Mixture

MIXTURES = ("SkewNormal", "NormalMixture", "SkewNormalMixture")
_REQUIRED = np.nan
# Arguments with PyMC's defaults. Any other distribution, or other arguments such as `tau`, go
# through Bambi.
_ARGUMENTS: dict[str, dict[str, float]] = {
    "Normal": {"mu": 0.0, "sigma": 1.0},
    "SkewNormal": {"mu": 0.0, "sigma": 1.0, "alpha": 1.0},
    "NormalMixture": dict.fromkeys(("w", "mu", "sigma"), _REQUIRED),
    "SkewNormalMixture": dict.fromkeys(("w", "mu", "sigma", "alpha"), _REQUIRED),
    "TruncatedNormal": {"mu": 0.0, "sigma": 1.0, "lower": -np.inf, "upper": np.inf},
    "HalfNormal": {"sigma": 1.0},
    "StudentT": {"nu": _REQUIRED, "mu": 0.0, "sigma": 1.0},
    "HalfStudentT": {"nu": _REQUIRED, "sigma": 1.0},
    "Cauchy": {"alpha": _REQUIRED, "beta": _REQUIRED},
    "HalfCauchy": {"beta": _REQUIRED},
    "Laplace": {"mu": _REQUIRED, "b": _REQUIRED},
    "Exponential": {"lam": 1.0},
    "Gamma": {"alpha": _REQUIRED, "beta": _REQUIRED},
    "InverseGamma": {"alpha": _REQUIRED, "beta": 1.0},
    "LogNormal": {"mu": 0.0, "sigma": 1.0},
    "Uniform": {"lower": 0.0, "upper": 1.0},
    "Beta": {"alpha": _REQUIRED, "beta": _REQUIRED},
    "Flat": {},
    "HalfFlat": {},
    "DiracDelta": {"c": _REQUIRED},
    "LKJ": {"eta": 1.0},
}
_POSITIVE_ARGUMENTS = ("sigma", "nu", "beta", "b", "lam", "eta")
# Elsewhere `alpha` is a skew or a location, and may have either sign.
_ALPHA_IS_A_SHAPE = ("Gamma", "InverseGamma", "Beta")
_NEVER_NEGATIVE = (
    "HalfNormal",
    "HalfStudentT",
    "HalfCauchy",
    "Exponential",
    "Gamma",
    "InverseGamma",
    "LogNormal",
    "HalfFlat",
)
_FAR_SDS = 4


def arguments(prior: Distribution) -> dict[str, Any] | None:
    """All of a known prior's arguments, checked; None for a prior that only PyMC knows,
    or one with a hyperprior.
    """
    defaults = _ARGUMENTS.get(prior.name)
    if defaults is None or set(prior.args) - set(defaults):
        return None
    if any(isinstance(value, Distribution) for value in prior.args.values()):
        return None
    args = {key: np.asarray(value, dtype=float) for key, value in (defaults | prior.args).items()}
    _check_arguments(prior, args)
    return args


def _check_arguments(prior: Distribution, args: dict[str, np.ndarray]) -> None:
    for key, value in args.items():
        if np.isnan(value).any():
            raise InputError(f"The prior {prior} needs its argument {key}.")
        is_shape = key == "alpha" and prior.name in _ALPHA_IS_A_SHAPE
        if (key in _POSITIVE_ARGUMENTS or is_shape) and (value <= 0).any():
            raise InputError(f"In the prior {prior}, {key} must be positive.")
    if "lower" in args and (args["lower"] >= args["upper"]).any():
        raise InputError(f"In the prior {prior}, lower must be below upper.")
    if "w" in args and abs(args["w"].sum() - 1) > 1e-6:
        raise InputError(
            f"In the prior {prior}, the weights w must sum to 1, not to {args['w'].sum():g}."
        )


def fixed_value(prior: Distribution) -> np.ndarray | None:
    """The value at which a prior fixes its parameter, if it does."""
    if prior.name != "DiracDelta":
        return None
    args = arguments(prior)
    return None if args is None else args["c"]


def support(prior: Distribution) -> tuple[Any, Any]:
    """The lowest and highest values of a known prior."""
    args = arguments(prior) or {}
    if prior.name == "Beta":
        return 0.0, 1.0
    if prior.name in _NEVER_NEGATIVE:
        return 0.0, np.inf
    if "c" in args:
        return args["c"], args["c"]
    return args.get("lower", -np.inf), args.get("upper", np.inf)


def as_mixture(prior: Distribution) -> Mixture | None:
    """The prior as a mixture of skew-normals, or None if it isn't one.

    Student's t, the Cauchy and the Laplace are scale mixtures of normals (Andrews and Mallows
    1974). The trapezoid rule on the log variance gives their densities to about six digits, and
    keeps the second mode that their tails allow.
    """
    args = arguments(prior)
    if args is None:
        return None
    if prior.name == "Normal" or prior.name in MIXTURES:
        return Mixture(
            w=args.get("w", 1.0), mu=args["mu"], sigma=args["sigma"], alpha=args.get("alpha", 0.0)
        )
    if prior.name == "StudentT":
        return _student_t_mixture(df=args["nu"], location=args["mu"], scale=args["sigma"])
    if prior.name == "Cauchy":
        return _student_t_mixture(df=1.0, location=args["alpha"], scale=args["beta"])
    if prior.name == "Laplace":
        return _laplace_mixture(location=args["mu"], scale=args["b"])
    return None


def _student_t_mixture(df: float, location: float, scale: float) -> Mixture:
    """Normals whose variance is inverse gamma, with shape and scale df / 2, on an even
    grid of its log.
    """
    lowest = -np.log1p(40 / df + 9 / np.sqrt(df))
    highest = min(40, 120 / np.sqrt(df + 1))
    step = min(0.6, 1.2 / np.sqrt(df + 1))
    log_variance = np.arange(lowest, highest, step)
    log_weight = -df / 2 * (log_variance + np.exp(-log_variance))
    return Mixture(
        w=special.softmax(log_weight), mu=location, sigma=scale * np.exp(log_variance / 2)
    )


def _laplace_mixture(location: float, scale: float) -> Mixture:
    """Normals whose SD is Rayleigh.

    The tails come from a narrow band of SDs, so the grid of SDs is even there.
    """
    grid = np.arange(-24, 60, 0.5)
    sd = np.logaddexp(0, grid / 2)
    rayleigh = np.exp(-(sd**2) / 2) * sd
    jacobian = special.expit(grid / 2)
    return Mixture(w=rayleigh * jacobian, mu=location, sigma=scale * sd)


def frozen(prior: Distribution) -> Any:
    """An object with the prior's `logpdf`, `pdf`, `cdf`, `ppf` and `rvs`."""
    from scipy import stats

    in_scipy: dict[str, Callable[..., Any]] = {
        "TruncatedNormal": lambda mu, sigma, lower, upper: stats.truncnorm(
            (lower - mu) / sigma, (upper - mu) / sigma, mu, sigma
        ),
        "HalfNormal": lambda sigma: stats.halfnorm(scale=sigma),
        "StudentT": lambda nu, mu, sigma: stats.t(nu, mu, sigma),
        "Cauchy": lambda alpha, beta: stats.cauchy(alpha, beta),
        "HalfCauchy": lambda beta: stats.halfcauchy(scale=beta),
        "Laplace": lambda mu, b: stats.laplace(mu, b),
        "Exponential": lambda lam: stats.expon(scale=1 / lam),
        "Gamma": lambda alpha, beta: stats.gamma(alpha, scale=1 / beta),
        "InverseGamma": lambda alpha, beta: stats.invgamma(alpha, scale=beta),
        "LogNormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
        "Beta": lambda alpha, beta: stats.beta(alpha, beta),
        "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    }
    args = arguments(prior)
    if args is not None and prior.name in in_scipy:
        return in_scipy[prior.name](**args)
    mixture = as_mixture(prior)
    if mixture is None:
        raise NotApplicableError(
            f"This needs a proper prior with a known density, which {prior} is not."
        )
    return mixture


def log_density(prior: Distribution) -> Callable[[np.ndarray], np.ndarray]:
    """A known prior's log density inside its support, up to a constant. It may be flat."""
    # Written out, since SciPy's distributions take longer to make than a fit does.
    kernels: dict[str, Callable[..., np.ndarray]] = {
        "Flat": np.zeros_like,
        "HalfFlat": np.zeros_like,
        "Uniform": lambda x, lower, upper: np.zeros_like(x),
        "TruncatedNormal": lambda x, mu, sigma, lower, upper: -(((x - mu) / sigma) ** 2) / 2,
        "HalfNormal": lambda x, sigma: -((x / sigma) ** 2) / 2,
        "HalfStudentT": lambda x, nu, sigma: -(nu + 1) / 2 * np.log1p((x / sigma) ** 2 / nu),
        "HalfCauchy": lambda x, beta: -np.log1p((x / beta) ** 2),
        "Exponential": lambda x, lam: -lam * x,
        "Gamma": lambda x, alpha, beta: special.xlogy(alpha - 1, x) - beta * x,
        "InverseGamma": lambda x, alpha, beta: -(alpha + 1) * np.log(x) - beta / x,
        "LogNormal": lambda x, mu, sigma: -(((np.log(x) - mu) / sigma) ** 2) / 2 - np.log(x),
        "Beta": lambda x, alpha, beta: special.xlogy(alpha - 1, x) + special.xlog1py(beta - 1, -x),
    }
    args = arguments(prior)
    if args is not None and prior.name in kernels:
        return partial(kernels[prior.name], **args)
    return frozen(prior).logpdf


def is_far(prior: Distribution, estimate: float, se: float) -> bool:
    """Whether an estimate lies about four SDs or more from all that a known prior expects."""
    if not se > 0:
        return False
    mixture = as_mixture(prior)
    if mixture is not None:
        predicted = mixture.noisy(se)
        highest_log_density = predicted.logpdf(mixture.mu).max()
        return bool(predicted.logpdf(estimate) < highest_log_density - _FAR_SDS**2 / 2)
    if prior.name in ("TruncatedNormal", "Gamma", "LogNormal") and arguments(prior):
        low, high = frozen(prior).ppf([1e-4, 1 - 1e-4])
    else:
        low, high = support(prior)
    return not low - _FAR_SDS * se < estimate < high + _FAR_SDS * se
