"""Turn what a user gives as a prior into a checked `Distribution`, without changing
what it means.
"""

import numbers
from typing import Any

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.distributions.distribution import Distribution


def as_distribution(prior: Any) -> Distribution:
    """Read an `rct.Prior`, an elicited prior, or a number, which fixes the parameter."""
    prior = getattr(prior, "distribution", prior)
    if isinstance(prior, Distribution):
        return prior
    if isinstance(prior, numbers.Real) and not isinstance(prior, bool):
        return Distribution("DiracDelta", {"c": _argument("DiracDelta", "c", prior)})
    if not _is_bambi_prior(prior):
        raise InputError(
            "A prior must be an rct.Prior, an elicited prior or a number, not "
            f"{type(prior).__name__}.{_hint(prior)}"
        )
    if prior.dist is not None and prior.name != "SkewNormalMixture":
        raise InputError(
            f"The prior {prior.name!r} is built by a function, which a fit can't keep. Name a "
            "PyMC distribution."
        )
    args = {key: _argument(prior.name, key, value) for key, value in prior.args.items()}
    return Distribution(prior.name, args)


def _hint(given: Any) -> str:
    if hasattr(given, "shape"):
        return (
            " Fit one to draws with rct.ElicitedPrior.from_draws, or use fit.rct.new_site_prior()."
        )
    if isinstance(given, dict):
        return " rct.elicit returns one prior for each group: pick one."
    return ""


def _is_bambi_prior(value: Any) -> bool:
    # By its attributes, since importing Bambi takes longer than a fit.
    return all(hasattr(value, name) for name in ("name", "args", "dist"))


def _argument(name: str, key: str, value: Any) -> Any:
    if _is_bambi_prior(value):
        return as_distribution(value)
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    is_bound = key in ("lower", "upper")
    is_allowed = ~np.isnan(array) if is_bound else np.isfinite(array)
    if array.ndim > 1 or not is_allowed.all():
        raise InputError(
            f"In the prior {name!r}, {key} must be a finite number or a list of them, not "
            f"{value!r}."
        )
    return array.tolist()
