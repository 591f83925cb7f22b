"""How much each site counts in the mean over sites, and how far it may lie from that mean.

Weights from a site's own variance bias the mean wherever that variance rises with the estimate, as it does for skewed
and rare outcomes and for effects in proportion to a site's scale. These weights use the variance that a site of its
size and design would have if all outcomes were spread alike.
"""

import numpy as np

from bayesrct.models.specification import DesignEstimates, Specification

# A site whose outcomes barely vary still differs from the others: by this much, beside 1 for a site of average noise.
QUIET_SITE_VARIANCE = 0.3


def site_weights(design: DesignEstimates, arm: int) -> np.ndarray:
    """The weight of each estimate's site in the mean effect of an arm; for arm 0, in the control mean.

    Those of the sites that estimate it sum to one.
    """
    rows = design.quantity == arm
    variance = design.design_variance[rows]
    precision = 1 / (variance + _variance_between(design.value[rows], variance))
    return np.bincount(design.site[rows], precision / precision.sum(), design.site.max() + 1)[design.site]


def weights_by_site(design: DesignEstimates, arm: int, sites: int) -> np.ndarray:
    """The same, with one weight for each site; zero for a site that lacks the arm."""
    rows = design.quantity == arm
    return np.bincount(design.site[rows], site_weights(design, arm)[rows], sites)


def site_stretch(spec: Specification) -> np.ndarray:
    """Each site's multiple of the site SD, as (site, varying column). Their squares average one.

    Effects are larger where outcomes are, so noisy sites differ more. With one SD for all, the quiet sites would set
    it, and the noisy ones would be shrunk too far.
    """
    design = spec.design
    term = spec.site_term
    assert design is not None
    assert term is not None
    effects = np.isin(design.quantity, spec.effects)
    sites = design.site[effects]
    counts = np.bincount(sites, minlength=len(term.group))
    noise = np.bincount(sites, (design.se**2 / design.design_variance)[effects], len(term.group))
    stretch = stretch_of(np.divide(noise, counts, out=np.ones(len(counts)), where=counts > 0))
    acts_on_effects = np.array([column.arm > 0 for column in term.columns])
    return np.where(acts_on_effects, stretch[:, None], 1.0)


def stretch_of(noise: np.ndarray) -> np.ndarray:
    """The multiples for sites, along the last axis, whose variances are these multiples of a pooled one."""
    variance = QUIET_SITE_VARIANCE + noise
    return np.sqrt(variance / variance.mean(axis=-1, keepdims=True))


def _variance_between(values: np.ndarray, variance: np.ndarray) -> float:
    """DerSimonian and Laird's (1986) estimate."""
    if len(values) < 2:
        return 0.0
    precision = 1 / variance
    scatter = precision @ (values - np.average(values, weights=precision)) ** 2
    scale = precision.sum() - precision @ precision / precision.sum()
    return max((scatter - (len(values) - 1)) / scale, 0.0)
