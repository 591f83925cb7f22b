"""Priors as PyMC variables whose unbounded values are of order one, whatever the outcome's units."""

import difflib
import inspect
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pymc.logprob.utils import ParameterValueError

from bayesrct.core.errors import InputError, listing
from bayesrct.distributions.density import MIXTURES, arguments, as_mixture, fixed_value
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.mixture import Mixture
from bayesrct.distributions.modes import Modes
from bayesrct.engines.bambi.names import dimension_name, variable_name

# Below this, the normal CDF is continued by its asymptote.
_FAR_TAIL = -30.0


class Standardise(Transform):
    """Let the sampler move `(value - start) / scale`."""

    name = "standardised"
    ndim_supp = 0

    def __init__(self, start: Any, scale: Any) -> None:
        self.start = start
        self.scale = scale

    def forward(self, value: Any, *inputs: Any) -> Any:
        return (value - self.start) / self.scale

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.start + self.scale * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) + np.log(self.scale)


class Variables:
    """Makes variables in the current PyMC model. `modes` has the priors with separate modes, by their weights' name."""

    def __init__(self, prefix: str = "", modes: dict[str, Modes] | None = None) -> None:
        self.prefix = prefix
        self.modes = {} if modes is None else modes

    def name(self, key: str) -> str:
        """A variable's name. Keys hold brackets, so no name is one that Bambi gives to a term."""
        return self.prefix + variable_name(key.replace("%", "%25"))

    @staticmethod
    def scale_key(key: str) -> str:
        """A scale's key, with brackets."""
        return key if "(" in key else f"{key}(residual)"

    def dims(self, key: str, **labels: Any) -> tuple[str, ...]:
        """Name a variable's dimensions, since Bambi drops variables without."""
        coords = {dimension_name(f"{self.name(key)}_{axis}"): values for axis, values in labels.items()}
        pm.modelcontext(None).add_coords(coords)
        return tuple(coords)

    def coefficient(self, key: str, prior: Distribution, start: float, scale: float) -> Any:
        """A number that the data put near `start`, give or take `scale`."""
        value = fixed_value(prior)
        if value is not None:
            return pt.as_tensor(float(np.squeeze(value)), dtype="float64")
        name = self.name(key)
        mixture = as_mixture(prior) if prior.name in MIXTURES else None
        if mixture is not None:
            return self._mixture(name, mixture, start, scale)
        variable = _unnamed_variable(name, prior)
        model = pm.modelcontext(None)
        is_bounded = _default_transform(variable) is not None
        if is_bounded:
            return model.register_rv(variable, name)
        return model.register_rv(variable, name, default_transform=Standardise(start, scale))

    def scale(self, key: str, prior: Distribution, labels: np.ndarray | None) -> Any:
        """A vector of SDs: one, or one for each label."""
        size = None if labels is None else len(labels)
        value = fixed_value(prior)
        if value is not None:
            return pt.as_tensor(np.full(size or 1, value, dtype=float))
        name = self.name(self.scale_key(key))
        if prior.name == "InverseChi":
            half_df = prior.args["nu"] / 2
            return pt.atleast_1d(pm.Gamma(name, alpha=half_df, beta=half_df) ** -0.5)
        variable = _unnamed_variable(name, prior, size)
        if _may_be_negative(variable):
            raise InputError(
                f"The model can't honour {prior} for {key!r}: it can't be negative, so use a prior such as "
                "HalfNormal, or set lower=0."
            )
        dims = None if labels is None else self.dims(key, level=labels)
        return pt.atleast_1d(pm.modelcontext(None).register_rv(variable, name, dims=dims))

    def log_weights(self, name: str, mixture: Mixture) -> Any:
        """A mixture's log weights: as data where it has separate modes, so that each can be sampled alone."""
        modes = Modes.of(mixture)
        if len(modes.members) == 1:
            return pt.as_tensor(np.log(mixture.w))
        self.modes[f"{name}_log_weights"] = modes
        return pm.Data(f"{name}_log_weights", np.log(mixture.w))

    def _mixture(self, name: str, mixture: Mixture, start: float, scale: float) -> Any:
        centre, sd = normal_update(start, scale, prior_mean=mixture.mean(), prior_sd=mixture.std())
        return pm.CustomDist(
            name,
            self.log_weights(name, mixture),
            logp=lambda value, log_weights: mixture_logp(value, mixture, log_weights),
            random=lambda _, rng, size: mixture.rvs(size, rng),
            support_point=lambda *_: pt.as_tensor(centre, dtype="float64"),
            signature="(k)->()",
            default_transform=Standardise(centre, sd),
        )


def normal_update(estimate: Any, error: Any, *, prior_mean: Any, prior_sd: Any) -> tuple[Any, Any]:
    """The posterior mean and SD, from a normal estimate and a normal prior."""
    trust = 1 / (1 + (error / prior_sd) ** 2)
    return trust * estimate + (1 - trust) * prior_mean, error * trust**0.5


def mixture_logp(value: Any, mixture: Mixture, log_weights: Any) -> Any:
    """The log density of a mixture of skew-normals. PyMC's own has no gradient far into the short tail."""
    z = (value[..., None] - mixture.mu) / mixture.sigma
    terms = log_weights - np.log(mixture.sigma * np.sqrt(2 * np.pi)) - z**2 / 2
    if mixture.alpha.any():
        near = pt.maximum(mixture.alpha * z, _FAR_TAIL)
        far = pt.minimum(mixture.alpha * z, _FAR_TAIL)
        terms += pt.log(pt.erfc(-near / np.sqrt(2))) + (_FAR_TAIL**2 - far**2) / 2 - pt.log(far / _FAR_TAIL)
    # Written out: PyTensor's logsumexp calls a C compiler wherever it is evaluated on constants.
    largest = terms.max(axis=-1)
    return largest + pt.log(pt.exp(terms - largest[..., None]).sum(axis=-1))


def _unnamed_variable(name: str, prior: Distribution, size: int | None = None) -> Any:
    """A variable that is not yet in the model, though its hyperpriors are. Refuses a prior that PyMC can't honour."""
    distribution = _pymc_class(prior)
    args = {key: _argument(f"{name}_{key}", value) for key, value in prior.args.items()}
    try:
        variable = distribution.dist(**args, size=size)
    except (TypeError, ValueError) as error:
        raise InputError(f"PyMC can't build the prior {prior}: {error}") from None
    shape = () if size is None else (size,)
    if variable.dtype != "float64" or variable.ndim != len(shape):
        raise InputError(f"The prior {prior} is not a continuous distribution of one number.")
    has_hyperprior = any(isinstance(value, Distribution) for value in prior.args.values())
    if arguments(prior) is None and not has_hyperprior:
        # Only PyMC knows which arguments are valid, and it checks them when it evaluates the density.
        try:
            _evaluate(pm.logp(variable, pt.ones(shape)))
        except ParameterValueError as error:
            raise InputError(f"The prior {prior} breaks PyMC's rule: {error}.") from None
    return variable


def _pymc_class(prior: Distribution) -> Any:
    """PyMC's distribution of the prior's name, if it takes all the prior's arguments: it would ignore any other."""
    distribution: Any = getattr(pm, prior.name, None)
    if prior.name not in pm.distributions.__all__ or not hasattr(distribution, "dist"):
        nearest = difflib.get_close_matches(prior.name, pm.distributions.__all__, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"The prior {prior} names no PyMC distribution.{hint}")
    parameters = inspect.signature(distribution.dist).parameters.values()
    valid = [one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    unknown = [key for key in prior.args if key not in valid]
    if unknown:
        raise InputError(f"The prior {prior} has no argument {listing(unknown)}. It takes {listing(valid)}.")
    return distribution


def _argument(name: str, value: Any) -> Any:
    """An argument of a prior: its numbers, or the variable of its hyperprior."""
    if not isinstance(value, Distribution):
        return np.squeeze(np.asarray(value, dtype=float))
    fixed = fixed_value(value)
    if fixed is not None:
        return fixed
    return pm.modelcontext(None).register_rv(_unnamed_variable(name, value), name)


def _may_be_negative(variable: Any) -> bool:
    transform = _default_transform(variable)
    if transform is None:
        return True
    bounds = transform.backward(pt.as_tensor([[-700.0], [700.0]]), *variable.owner.inputs)
    return bool((_evaluate(bounds) < 0).any())


def _default_transform(variable: Any) -> Any:
    return pm.distributions.transforms._default_transform(variable.owner.op, variable)


def _evaluate(graph: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        return graph.eval(mode="FAST_COMPILE")
