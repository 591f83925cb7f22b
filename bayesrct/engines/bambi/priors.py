"""The package's priors as `bambi.Prior`s.

A prior that PyMC has by name is Bambi's plain one. Each of the others has a `dist`, the function
that Bambi calls to make the term's variable from the prior's arguments. Bambi refuses a prior as an
argument of a common term's, and would give it no dimension, so there it stands in a list.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

# Before PyMC, whose import would leave a log handler behind.
from bayesrct.distributions.quiet_bambi import Prior

# isort: split
import pymc as pm
import pytensor.tensor as pt

from bayesrct.core.errors import InputError
from bayesrct.distributions.density import MIXTURES, arguments, fixed_value
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.mixture import Mixture
from bayesrct.engines.bambi.names import HIDDEN
from bayesrct.models.terms import Product

# Below this, the normal CDF is continued by its asymptote.
_FAR_TAIL = -30.0


def as_prior(prior: Distribution) -> Prior:
    """The prior of one number."""
    value = fixed_value(prior)
    if value is not None:
        return Prior("Fixed", dist=_fixed, value=value)
    if prior.name in MIXTURES and (known := arguments(prior)) is not None:
        return Prior(prior.name, dist=_mixture, **known)
    args = {
        key: as_prior(one) if isinstance(one, Distribution) else np.array(one)
        for key, one in prior.args.items()
    }
    # Bambi would try to rewrite any prior with a hyperprior as a non-centred normal.
    return Prior(prior.name, noncentered=False if _has_hyperprior(args) else None, **args)


def is_plain(prior: Prior) -> bool:
    """Whether it is one of PyMC's distributions, with numbers for arguments."""
    return prior.dist is None and not _has_hyperprior(prior.args)


def of_columns(priors: Sequence[Distribution]) -> Prior:
    """The prior of a common term, from those of its columns."""
    first, *others = each = [as_prior(prior) for prior in priors]
    if all(prior == priors[0] for prior in priors) and not _has_hyperprior(first.args):
        return first
    form = (first.name, first.args.keys())
    if all(is_plain(one) and (one.name, one.args.keys()) == form for one in each):
        return Prior(
            first.name, **{key: np.array([one.args[key] for one in each]) for key in first.args}
        )

    def build(name: str, priors: list[Prior], dims: Any = None) -> Any:
        columns = [variable(f"{name}_{at}", prior) for at, prior in enumerate(priors)]
        return pm.Deterministic(name, pt.stack(columns) if dims else columns[0], dims=dims)

    return Prior("ByColumn", dist=build, priors=[first, *others])


def ridge(key: str, sd: Prior) -> Prior:
    """Normal slopes that share the SD of this name."""

    def build(name: str, sigma: list[Prior], dims: Any = None) -> Any:
        standard = pm.Normal(name + HIDDEN, dims=dims)
        return pm.Deterministic(name, variable(key, sigma[0]) * standard, dims=dims)

    return Prior("Ridge", dist=build, sigma=[sd])


def log_of(key: str, prior: Prior, labels: np.ndarray | None, power: float) -> Prior:
    """The log of a power of the scale of this name, since Bambi's terms for sigma add
    up on the log scale.
    """

    def build(name: str, of: list[Prior], times: float = 1.0, dims: Any = None) -> Any:
        logs = times * pt.log(vector(key, of[0], labels))
        return pm.Deterministic(name, logs if dims else logs[0], dims=dims)

    return Prior("Log", dist=build, of=[prior], **({} if power == 1 else {"times": power}))


def product_of(
    sd: Product, priors: Mapping[str, Prior], labels: Sequence[np.ndarray | None]
) -> Prior:
    """The hyperprior of groups whose SD differs by site or by arm.

    `priors` has its factors' by their names.
    """

    def build(name: str, dims: Any = None, **factors: list[Prior]) -> Any:
        scales = [
            vector(key, prior, own)
            for (key, (prior,)), own in zip(factors.items(), labels, strict=True)
        ]
        return evaluate(sd, dict(zip(sd.keys, scales, strict=True)))

    return Prior("Product", dist=build, **{key: [prior] for key, prior in priors.items()})


def partly_centred(sd: Prior, precision: np.ndarray) -> Prior:
    """Normal effects of groups that are measured well, where Bambi's non-centred ones
    would sample slowly.
    """

    def build(name: str, mu: Any, sigma: Any, dims: Any) -> Any:
        return _effects(name, dims, mean=mu, sd=sigma, precision=precision)

    return Prior("Normal", dist=build, noncentered=False, mu=0, sigma=sd)


def correlated(
    sd: Prior, precision: np.ndarray, earlier: Sequence[str], eta: float, shapes: Sequence[float]
) -> Prior:
    """Normal effects of groups that go with those of `earlier` terms, which Bambi would take as
    independent.

    The correlations have an LKJ prior, by way of partial correlations whose beta priors have these
    `shapes`.
    """

    def build(name: str, sigma: Any, dims: Any, **_: Any) -> Any:
        model = pm.modelcontext(None)
        if not all(other + HIDDEN in model for other in earlier):
            raise InputError(
                f"{name!r} goes with {earlier}, so keep their priors non-centred normals, or set "
                "its own."
            )
        model.add_coord(f"{name}_cor_dim", earlier)
        pm.Beta(f"{name}_partial{HIDDEN}", alpha=shapes, beta=shapes, dims=f"{name}_cor_dim")
        row = _cholesky_row(name, len(earlier))
        correlations = [
            row[: at + 1] @ _cholesky_row(other, at) for at, other in enumerate(earlier)
        ]
        pm.Deterministic(f"{name}_cor", pt.stack(correlations), dims=f"{name}_cor_dim")
        inherited = sum(row[at] * model[other + HIDDEN] for at, other in enumerate(earlier))
        return _effects(name, dims, mean=sigma * inherited, sd=sigma * row[-1], precision=precision)

    return Prior(
        "CorrelatedNormal",
        dist=build,
        noncentered=False,
        sigma=sd,
        given=list(earlier),
        cor=f"LKJ({eta:g})",
    )


def baseline(
    make: Callable[[Any], Any], parts: Mapping[str, Prior], labels: np.ndarray | None
) -> Prior:
    """The hazards or cutpoints that a family makes from a scale.

    Cutpoints hold the intercept, the second part.
    """

    def build(name: str, dims: str | None = None, **parts: list[Prior]) -> Any:
        (key, (of_scale,)), *intercept = parts.items()
        value = make(vector(key, of_scale, labels))
        for key, (prior,) in intercept:
            value = value - variable(key, prior)
        if dims is None:
            # Bambi drops the draws of a vector whose dimension has no name.
            dims = f"{name}_dim"
            pm.modelcontext(None).add_coord(dims, np.arange(value.type.shape[0]))
        return pm.Deterministic(name, value, dims=dims)

    return Prior("Baseline", dist=build, **{key: [prior] for key, prior in parts.items()})


def variable(name: str, prior: Prior, dims: Any = None) -> Any:
    """Add a prior's variable to the current model, as Bambi does for a term's."""
    args = {
        key: variable(f"{name}_{key}", one) if isinstance(one, Prior) else one
        for key, one in prior.args.items()
    }
    return (prior.dist or getattr(pm, prior.name))(name, **args, dims=dims)


def vector(name: str, prior: Prior, labels: Any) -> Any:
    """Add a variable to the current model, and return it as a vector: of one number, or
    one for each label.
    """
    if labels is None:
        return variable(name, prior)[None]
    pm.modelcontext(None).add_coord(f"{name}_dim", labels)
    return variable(name, prior, dims=[f"{name}_dim"])


def evaluate(product: Product, scales: Mapping[str, Any]) -> Any:
    """As `Product.evaluate`, for PyMC's variables."""
    result = pt.ones(len(product.index))
    for key, index in zip(product.keys, product.index.T, strict=True):
        # The index -1 skips a scale.
        result = result * pt.concatenate([scales[key], [1.0]])[index]
    return result


def mixture_logp(value: Any, mixture: Mixture) -> Any:
    """The log density of a mixture of skew-normals.

    PyMC's own has no gradient far into the short tail.
    """
    z = (value[..., None] - mixture.mu) / mixture.sigma
    terms = np.log(mixture.w / (mixture.sigma * np.sqrt(2 * np.pi))) - z**2 / 2
    if mixture.alpha.any():
        near = pt.maximum(mixture.alpha * z, _FAR_TAIL)
        far = pt.minimum(mixture.alpha * z, _FAR_TAIL)
        terms += (
            pt.log(pt.erfc(-near / np.sqrt(2)))
            + (_FAR_TAIL**2 - far**2) / 2
            - pt.log(far / _FAR_TAIL)
        )
    # Written out: PyTensor's logsumexp calls a C compiler wherever it is evaluated on constants.
    largest = terms.max(axis=-1)
    return largest + pt.log(pt.exp(terms - largest[..., None]).sum(axis=-1))


def _has_hyperprior(args: Mapping[str, Any]) -> bool:
    return any(isinstance(value, Prior) for value in args.values())


def _fixed(name: str, value: np.ndarray, dims: Any = None) -> Any:
    shape = [len(pm.modelcontext(None).coords[dim]) for dim in dims or ()]
    return pm.Deterministic(name, pt.as_tensor(np.full(shape, value)), dims=dims)


def _mixture(
    name: str, mu: Any, sigma: Any, w: Any = 1.0, alpha: Any = 0.0, dims: Any = None
) -> Any:
    mixture = Mixture(w, mu, sigma, alpha)
    return pm.CustomDist(
        name,
        logp=lambda value: mixture_logp(value, mixture),
        random=lambda rng, size: mixture.rvs(size, rng),
        support_point=lambda rv, size: pt.full_like(rv, mixture.mean()),
        dims=dims or None,
    )


def _effects(name: str, dims: Any, *, mean: Any, sd: Any, precision: np.ndarray) -> Any:
    """Normal effects, in coordinates that are non-centred where a group's data say little, and
    centred where much.

    The sampler moves the standard normal times `width`, which is its prior SD over its posterior
    SD.
    """
    width = pt.sqrt(1 + precision * sd**2)
    centre = mean * precision * sd / width
    moved = pm.Normal(f"{name}_moved{HIDDEN}", mu=centre, sigma=width, dims=dims)
    standard = pm.Deterministic(name + HIDDEN, (moved - centre) / width, dims=dims)
    return pm.Deterministic(name, mean + sd * standard, dims=dims)


def _cholesky_row(name: str, place: int) -> Any:
    """A term's row of its correlations' Cholesky factor.

    Each partial correlation takes a share of the length left.
    """
    unit_partial = pm.modelcontext(None).named_vars.get(f"{name}_partial{HIDDEN}")
    if unit_partial is None:
        return np.eye(place + 1)[place]
    partial = 2 * unit_partial - 1
    left = pt.exp(pt.log1p(-(partial**2)).cumsum() / 2)
    return pt.concatenate([partial, [1.0]]) * pt.concatenate([[1.0], left])
