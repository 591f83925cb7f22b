"""Check the numbers and priors that users pass."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesrct.errors import InputError, listing
from bayesrct.priors.density import frozen
from bayesrct.priors.reading import as_distribution


def finite(values: Any, name: str) -> np.ndarray:
    """Return one or more finite numbers as an array of floats, or refuse."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not array.size or not np.isfinite(array).all():
        raise InputError(f"Give {name} as finite numbers, with none missing, not as {reprlib.repr(values)}.")
    return array


def number(value: Any, name: str, least: float = -np.inf, most: float = np.inf, *, strict: bool = False) -> float:
    """Return one finite number between the bounds, which `strict` excludes, or refuse."""
    array = finite(value, name)
    if array.size != 1:
        raise InputError(f"Give {name} as one number, not {array.size}.")
    found = float(array.item())
    if not (least < found < most if strict else least <= found <= most):
        low = f"{'above' if strict else 'at least'} {least:g}"
        high = f" and {'below' if strict else 'at most'} {most:g}" if np.isfinite(most) else ""
        raise InputError(f"{name} must be {low}{high}, not {found:g}.")
    return found


def is_prior(value: Any) -> bool:
    """Whether this is an elicited prior or an `rct.Prior`, as against numbers."""
    return hasattr(type(value), "distribution") or (hasattr(value, "args") and not hasattr(value, "shape"))


def curve(prior: Any) -> Any:
    """A user's prior as an object with `logpdf`, `cdf` and `ppf`."""
    return frozen(as_distribution(prior))


def named(priors: Any) -> dict[Any, Any]:
    """Check a dict of priors by name."""
    if not isinstance(priors, Mapping) or not priors:
        raise InputError("Give the priors as a dict by name, such as rct.elicit returns: {'academics': prior, ...}.")
    if len({str(name) for name in priors}) < len(priors):
        raise InputError(f"The priors' names must differ as text, but are {listing(priors)}.")
    alike = len({type(name) for name in priors}) == 1 and all(np.isscalar(name) for name in priors)
    return dict(priors) if alike else {str(name): prior for name, prior in priors.items()}
