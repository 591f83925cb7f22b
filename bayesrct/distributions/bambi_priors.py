"""Priors as Bambi and PyMC know them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrct.distributions.distribution import Distribution

if TYPE_CHECKING:
    import bambi


def to_bambi(prior: Distribution) -> "bambi.Prior":
    """The same distribution as a `bambi.Prior`."""
    from bayesrct.distributions.quiet_bambi import Prior

    args = {}
    for key, value in prior.args.items():
        args[key] = to_bambi(value) if isinstance(value, Distribution) else value
    if prior.name == "SkewNormalMixture":
        return Prior(prior.name, dist=_skew_normal_mixture, **args)
    return Prior(prior.name, **args)


def _skew_normal_mixture(name: str, w: Any, mu: Any, sigma: Any, alpha: Any, **kwargs: Any) -> Any:
    import pymc as pm

    components = pm.SkewNormal.dist(mu=mu, sigma=sigma, alpha=alpha)
    return pm.Mixture(name, np.asarray(w), components, **kwargs)
