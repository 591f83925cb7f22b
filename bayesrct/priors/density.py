"""Densities of the priors that the collapsed engine knows, in PyMC's parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesrct.errors import InputError, NotApplicableError
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.mixture import Mixture

MIXTURES = ("SkewNormal", "NormalMixture", "SkewNormalMixture")
_REQUIRED = np.nan
# Arguments with PyMC's defaults. Any other distribution, or other arguments such as `tau`, go through Bambi.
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
    "InverseChi": {"nu": _REQUIRED},
    "LogNormal": {"mu": 0.0, "sigma": 1.0},
    "Uniform": {"lower": 0.0, "upper": 1.0},
    "Beta": {"alpha": _REQUIRED, "beta": _REQUIRED},
    "Flat": {},
    "HalfFlat": {},
    "DiracDelta": {"c": _REQUIRED},
    "LKJ": {"eta": 1.0},
}
_POSITIVE = ("sigma", "nu", "beta", "b", "lam", "eta")
_SUPPORT = dict.fromkeys(
    (
        "HalfNormal",
        "HalfStudentT",
        "HalfCauchy",
        "Exponential",
        "Gamma",
        "InverseGamma",
        "InverseChi",
        "LogNormal",
        "HalfFlat",
    ),
    0.0,
)


def arguments(prior: Distribution) -> dict[str, Any] | None:
    """All of a known prior's arguments, checked; None for a prior that only PyMC knows, or one with a hyperprior."""
    defaults = _ARGUMENTS.get(prior.name)
    if defaults is None or set(prior.args) - set(defaults):
        return None
    if any(isinstance(value, Distribution) for value in prior.args.values()):
        return None
    args = {key: np.asarray(value, dtype=float) for key, value in {**defaults, **prior.args}.items()}
    for key, value in args.items():
        if np.isnan(value).any():
            raise InputError(f"The prior {prior} needs its argument {key}.")
        if (key in _POSITIVE or (key == "alpha" and "beta" in args and prior.name != "Cauchy")) and (value <= 0).any():
            raise InputError(f"In the prior {prior}, {key} must be positive.")
    if "lower" in args and (args["lower"] >= args["upper"]).any():
        raise InputError(f"In the prior {prior}, lower must be below upper.")
    if "w" in args and abs(args["w"].sum() - 1) > 1e-6:
        raise InputError(f"In the prior {prior}, the weights w must sum to 1, not to {args['w'].sum():g}.")
    return args


def fixed_value(prior: Distribution) -> np.ndarray | None:
    """The value at which a prior fixes its parameter, if it does."""
    return args["c"] if prior.name == "DiracDelta" and (args := arguments(prior)) else None


def support(prior: Distribution) -> tuple[Any, Any]:
    """The lowest and highest values of a known prior."""
    args = arguments(prior) or {}
    if prior.name == "Beta":
        return 0.0, 1.0
    lowest = args.get("c", args.get("lower", _SUPPORT.get(prior.name, -np.inf)))
    return lowest, args.get("c", args.get("upper", np.inf))


def as_mixture(prior: Distribution) -> Mixture | None:
    """The prior as a mixture of skew-normals, or None if it isn't one.

    Student's t, the Cauchy and the Laplace are scale mixtures of normals (Andrews and Mallows 1974). The trapezoid rule
    on the log variance gives their densities to about six digits, and keeps the second peak that their tails allow.
    """
    args = arguments(prior)
    if args is None:
        return None
    if prior.name in ("Normal", "SkewNormal", "NormalMixture", "SkewNormalMixture"):
        return Mixture(args.get("w", 1.0), args["mu"], args["sigma"], args.get("alpha", 0.0))
    if prior.name in ("StudentT", "Cauchy"):
        nu, mu, sigma = args.values() if prior.name == "StudentT" else (1.0, *args.values())
        step = min(0.6, 1.2 / np.sqrt(nu + 1))
        log_variance = np.arange(-np.log1p(40 / nu + 9 / np.sqrt(nu)), min(40, 120 / np.sqrt(nu + 1)), step)
        log_weight = -nu / 2 * (log_variance + np.exp(-log_variance))
        return Mixture(special.softmax(log_weight), mu, sigma * np.exp(log_variance / 2))
    if prior.name == "Laplace":
        # Its tails come from a narrow band of variances, hence the finer steps there.
        grid = np.arange(-24, 60, 0.5)
        root = np.logaddexp(0, grid / 2)
        weight = np.exp(-(root**2) / 2) * root * special.expit(grid / 2)
        return Mixture(weight, args["mu"], args["b"] * root)
    return None


def frozen(prior: Distribution) -> Any:
    """An object with the prior's `logpdf`, `pdf`, `cdf`, `ppf` and `rvs`."""
    from scipy import stats

    laws: dict[str, Callable[..., Any]] = {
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
    law = laws[prior.name](**args) if args is not None and prior.name in laws else as_mixture(prior)
    if law is None:
        raise NotApplicableError(f"This needs a proper prior with a known density, which {prior} is not.")
    return law


def is_far(prior: Distribution, estimate: float, se: float) -> bool:
    """Whether an estimate lies about four SDs or more from all that a known prior expects."""
    if not se > 0:
        return False
    if (mixture := as_mixture(prior)) is not None:
        predicted = mixture.noisy(se)
        return bool(predicted.logpdf(estimate) < predicted.logpdf(mixture.mu).max() - 8)
    low, high = support(prior)
    if prior.name in ("TruncatedNormal", "Gamma", "LogNormal"):
        low, high = frozen(prior).ppf([1e-4, 1 - 1e-4]) if arguments(prior) else (low, high)
    return not low - 4 * se < estimate < high + 4 * se
