"""Refuse a prior that only PyMC knows, if PyMC would fail on it or read it otherwise
than it was meant.
"""

import difflib
import inspect
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.utils import ParameterValueError

from bayesrct.core.errors import InputError, listing
from bayesrct.distributions.density import arguments
from bayesrct.distributions.distribution import Distribution


def check_prior(key: str, prior: Distribution, *, of_scale: bool) -> None:
    """Raise `InputError` for a prior that can't go on the parameter of this key."""
    if arguments(prior) is not None:
        return
    with pm.Model(model=None) as model:
        variable = _variable("prior", prior)
    if variable.dtype != "float64" or variable.ndim > of_scale:
        raise InputError(f"The prior {prior} is not a continuous distribution of one number.")
    if len(model.free_RVs) == 1:
        # Only PyMC knows which arguments are valid, and it checks them when it evaluates the
        # density.
        try:
            _evaluate(pm.logp(variable, pt.ones(variable.type.shape)))
        except ParameterValueError as error:
            raise InputError(f"The prior {prior} breaks PyMC's rule: {error}.") from None
    if of_scale and _may_be_negative(variable, model.rvs_to_transforms[variable]):
        raise InputError(
            f"The model can't honour {prior} for {key!r}: it can't be negative, so use a prior "
            "such as HalfNormal, or set lower=0."
        )


def _variable(name: str, prior: Distribution) -> Any:
    distribution = _pymc_class(prior)
    args = {
        key: _variable(f"{name}_{key}", value)
        if isinstance(value, Distribution)
        else np.squeeze(value)
        for key, value in prior.args.items()
    }
    try:
        return distribution(name, **args)
    except (TypeError, ValueError) as error:
        raise InputError(f"PyMC can't build the prior {prior}: {error}") from None


def _pymc_class(prior: Distribution) -> Any:
    """PyMC's distribution of the prior's name, if it takes all the prior's arguments:
    it would ignore any other.
    """
    distribution: Any = getattr(pm, prior.name, None)
    if prior.name not in pm.distributions.__all__ or not hasattr(distribution, "dist"):
        nearest = difflib.get_close_matches(prior.name, pm.distributions.__all__, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"The prior {prior} names no PyMC distribution.{hint}")
    parameters = inspect.signature(distribution.dist).parameters.values()
    valid = [
        one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)
    ]
    unknown = [key for key in prior.args if key not in valid]
    if unknown:
        raise InputError(
            f"The prior {prior} has no argument {listing(unknown)}. It takes {listing(valid)}."
        )
    return distribution


def _may_be_negative(variable: Any, transform: Any) -> bool:
    if transform is None:
        return True
    bounds = transform.backward(pt.as_tensor([[-700.0], [700.0]]), *variable.owner.inputs)
    return bool((_evaluate(bounds) < 0).any())


def _evaluate(graph: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        return graph.eval(mode="FAST_COMPILE")
