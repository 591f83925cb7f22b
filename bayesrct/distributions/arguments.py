"""Check the numbers and priors that users pass."""

import numbers
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesrct.core.errors import InputError, listing
from bayesrct.distributions.density import frozen
from bayesrct.distributions.reading import as_distribution


def finite(values: Any, name: str) -> np.ndarray:
    """Return one or more finite numbers as an array of floats, or refuse."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not array.size or not np.isfinite(array).all():
        raise InputError(
            f"Give {name} as finite numbers, with none missing, not as {reprlib.repr(values)}."
        )
    return array


def number(
    value: Any, name: str, least: float = -np.inf, most: float = np.inf, *, strict: bool = False
) -> float:
    """Return one finite number between the bounds, which `strict` excludes, or refuse."""
    array = finite(value, name)
    if array.size != 1:
        raise InputError(f"Give {name} as one number, not {array.size}.")
    found = float(array.item())
    if strict:
        is_allowed = least < found < most
        lower_rule = f"above {least:g}"
        upper_rule = f"below {most:g}"
    else:
        is_allowed = least <= found <= most
        lower_rule = f"at least {least:g}"
        upper_rule = f"at most {most:g}"
    if not is_allowed:
        rule = f"{lower_rule} and {upper_rule}" if np.isfinite(most) else lower_rule
        raise InputError(f"{name} must be {rule}, not {found:g}.")
    return found


def whole_number(name: str, value: object, *, least: int) -> int:
    """Return an option that counts something, or refuse."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name}= must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def is_prior(value: Any) -> bool:
    """Whether this is an elicited prior or an `rct.Prior`, as against numbers."""
    is_elicited = hasattr(type(value), "distribution")
    is_bambi_prior = hasattr(value, "args") and not hasattr(value, "shape")
    return is_elicited or is_bambi_prior


def curve(prior: Any) -> Any:
    """A user's prior as an object with `logpdf`, `cdf` and `ppf`."""
    return frozen(as_distribution(prior))


def named(priors: Any) -> dict[Any, Any]:
    """Check a dict of priors by name."""
    if not isinstance(priors, Mapping) or not priors:
        raise InputError(
            "Give the priors as a dict by name, such as rct.elicit returns: {'academics': prior, "
            "...}."
        )
    if len({str(name) for name in priors}) < len(priors):
        raise InputError(f"The priors' names must differ as text, but are {listing(priors)}.")
    # The names become a coordinate, which holds scalars of one type.
    have_one_type = len({type(name) for name in priors}) == 1
    if have_one_type and all(np.isscalar(name) for name in priors):
        return dict(priors)
    return {str(name): prior for name, prior in priors.items()}


def money_per_effect(value: Any) -> float:
    """Check `value`, whose sign says which direction of effect is good."""
    money = number(value, "value")
    if money == 0:
        raise InputError("value, the money that one unit of effect is worth, can't be zero.")
    return money
