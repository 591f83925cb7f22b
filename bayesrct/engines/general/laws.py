"""Priors as PyMC variables whose unconstrained values are of order one, whatever the outcome's units."""

import difflib
import inspect
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pymc.logprob.utils import ParameterValueError

from bayesrct.engines.peaks import Peaks
from bayesrct.errors import InputError, listing
from bayesrct.priors.density import MIXTURES, arguments, as_mixture, fixed_value
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.mixture import Mixture

# Bambi leaves a variable whose name ends so out of its draws and plots. It marks the sampler's own coordinates.
HIDDEN = "_offset"


class Standardise(Transform):
    """Let the sampler move `(value - start) / scale`."""

    name = "standardised"
    ndim_supp = 0

    def __init__(self, start: Any, scale: Any) -> None:
        self.start, self.scale = start, scale

    def forward(self, value: Any, *inputs: Any) -> Any:
        return (value - self.start) / self.scale

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.start + self.scale * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) + np.log(self.scale)


class Laws:
    """Makes the variables of one PyMC model, and remembers which have priors with separate peaks."""

    def __init__(self, prefix: str = "", peaks: dict[str, Peaks] | None = None) -> None:
        self.prefix, self.peaks = prefix, {} if peaks is None else peaks

    def name(self, key: str) -> str:
        """A variable's name. Keys hold brackets, so no name is one that Bambi gives to a term."""
        return self.prefix + key.replace("%", "%25").replace("/", "%2F").replace("::", "%3A:")

    @staticmethod
    def scale_key(key: str) -> str:
        """A scale's key, with brackets."""
        return key if "(" in key else f"{key}(residual)"

    def dims(self, key: str, **labels: Any) -> tuple[str, ...]:
        """Name a variable's dimensions, since Bambi drops variables without."""
        coords = {dimension(f"{self.name(key)}_{axis}"): values for axis, values in labels.items()}
        pm.modelcontext(None).add_coords(coords)
        return tuple(coords)

    def coefficient(self, key: str, prior: Distribution, start: float, scale: float) -> Any:
        """A number that the data put near `start`, give or take `scale`."""
        if (value := fixed_value(prior)) is not None:
            return pt.as_tensor(float(np.squeeze(value)), dtype="float64")
        name = self.name(key)
        if prior.name in MIXTURES and (mixture := as_mixture(prior)) is not None:
            start, scale = combine(start, scale, mixture.mean(), mixture.std())
            return pm.CustomDist(
                name,
                self.log_weights(name, mixture),
                logp=lambda value, log_weights: mixture_logp(value, mixture, log_weights),
                random=lambda _, rng, size: mixture.rvs(size, rng),
                support_point=lambda *_: pt.as_tensor(start, dtype="float64"),
                signature="(k)->()",
                default_transform=Standardise(start, scale),
            )
        law = self._checked(name, prior, None)
        model = pm.modelcontext(None)
        if _default_transform(law) is not None:
            return model.register_rv(law, name)
        return model.register_rv(law, name, default_transform=Standardise(start, scale))

    def scale(self, key: str, prior: Distribution, labels: np.ndarray | None) -> Any:
        """A vector of SDs: one, or one for each label."""
        size = 1 if labels is None else len(labels)
        if (value := fixed_value(prior)) is not None:
            return pt.as_tensor(np.full(size, value, dtype=float))
        name = self.name(self.scale_key(key))
        if prior.name == "InverseChi":
            return pt.atleast_1d(pm.Gamma(name, prior.args["nu"] / 2, prior.args["nu"] / 2) ** -0.5)
        law = self._checked(name, prior, None if labels is None else size)
        transform = _default_transform(law)
        ends = None if transform is None else transform.backward(pt.as_tensor([[-700.0], [700.0]]), *law.owner.inputs)
        if ends is None or (_evaluate(ends) < 0).any():
            raise InputError(
                f"The model can't honour {prior} for {key!r}: an SD can't be negative, so use a prior such as "
                "HalfNormal, or set lower=0."
            )
        dims = None if labels is None else self.dims(key, level=labels)
        return pt.atleast_1d(pm.modelcontext(None).register_rv(law, name, dims=dims))

    def log_weights(self, name: str, mixture: Mixture) -> Any:
        """A mixture's log weights: as data where it has separate peaks, so that each can be sampled alone."""
        peaks = Peaks.of(mixture)
        if len(peaks.members) == 1:
            return pt.as_tensor(np.log(mixture.w))
        self.peaks[f"{name}_log_weights"] = peaks
        return pm.Data(f"{name}_log_weights", np.log(mixture.w))

    def _checked(self, name: str, prior: Distribution, size: int | None) -> Any:
        """The unnamed variable, after its hyperpriors."""
        kind = getattr(pm, prior.name, None)
        if prior.name not in pm.distributions.__all__ or not hasattr(kind, "dist"):
            nearest = difflib.get_close_matches(prior.name, pm.distributions.__all__, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"The prior {prior} names no PyMC distribution.{hint}")
        # PyMC would ignore an argument that it doesn't know.
        named = inspect.signature(kind.dist).parameters.values()  # type: ignore[union-attr]
        valid = [one.name for one in named if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        if unknown := [key for key in prior.args if key not in valid]:
            raise InputError(f"The prior {prior} has no argument {listing(unknown)}. It takes {listing(valid)}.")
        args = {
            key: self._hyperprior(f"{name}_{key}", value) if isinstance(value, Distribution) else _squeezed(value)
            for key, value in prior.args.items()
        }
        try:
            law = kind.dist(**args, size=size)  # type: ignore[union-attr]
        except (TypeError, ValueError) as error:
            raise InputError(f"PyMC can't build the prior {prior}: {error}") from None
        if law.dtype != "float64" or law.ndim != (size is not None):
            raise InputError(f"The prior {prior} is not a continuous distribution of one number.")
        if arguments(prior) is None and not any(isinstance(value, Distribution) for value in prior.args.values()):
            try:
                _evaluate(pm.logp(law, pt.ones(() if size is None else size)))
            except ParameterValueError as error:
                raise InputError(f"The prior {prior} breaks PyMC's rule: {error}.") from None
        return law

    def _hyperprior(self, name: str, prior: Distribution) -> Any:
        if (value := fixed_value(prior)) is not None:
            return value
        return pm.modelcontext(None).register_rv(self._checked(name, prior, None), name)


def dimension(name: str) -> str:
    """A name that survives nutpie, which joins a variable's dimensions with commas and splits them again."""
    return name.replace(",", ";")


def combine(start: Any, scale: Any, mean: Any, sd: Any) -> tuple[Any, Any]:
    """The normal posterior's mean and SD, from the data's guess and a prior's."""
    trust = 1 / (1 + (scale / sd) ** 2)
    return trust * start + (1 - trust) * mean, scale * trust**0.5


def mixture_logp(value: Any, mixture: Mixture, log_weights: Any) -> Any:
    """The log density of a mixture of skew-normals. PyMC's own has no gradient far into the short tail."""
    z = (value[..., None] - mixture.mu) / mixture.sigma
    terms = log_weights - np.log(mixture.sigma * np.sqrt(2 * np.pi)) - z**2 / 2
    if mixture.alpha.any():
        near, far = pt.maximum(mixture.alpha * z, -30.0), pt.minimum(mixture.alpha * z, -30.0)
        terms += pt.log(pt.erfc(-near / np.sqrt(2))) + (900 - far**2) / 2 - pt.log(far / -30)
    # Written out: PyTensor's logsumexp calls a C compiler wherever it is evaluated on constants.
    top = terms.max(axis=-1)
    return top + pt.log(pt.exp(terms - top[..., None]).sum(axis=-1))


def _squeezed(value: Any) -> np.ndarray:
    return np.squeeze(np.asarray(value, dtype=float))


def _default_transform(law: Any) -> Any:
    return pm.distributions.transforms._default_transform(law.owner.op, law)


def _evaluate(graph: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        return graph.eval(mode="FAST_COMPILE")
