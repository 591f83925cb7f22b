"""Priors as Bambi and PyMC know them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrct.priors.distribution import Distribution

if TYPE_CHECKING:
    import bambi


def to_bambi(prior: Distribution) -> "bambi.Prior":
    """The same distribution as a `bambi.Prior`."""
    from bayesrct.priors.quiet_bambi import Prior

    args = {key: to_bambi(value) if isinstance(value, Distribution) else value for key, value in prior.args.items()}
    return Prior(prior.name, dist=_skew_normal_mixture if prior.name == "SkewNormalMixture" else None, **args)


def _skew_normal_mixture(name: str, w: Any, mu: Any, sigma: Any, alpha: Any, **kwargs: Any) -> Any:
    import pymc as pm

    return pm.Mixture(name, np.asarray(w), pm.SkewNormal.dist(mu=mu, sigma=sigma, alpha=alpha), **kwargs)
