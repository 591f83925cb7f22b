"""How well the other studies predict one study's two-by-two table."""

import numpy as np
import scipy
from scipy import special

from bayesrct.models.specification import DesignSpecification, Specification
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.averages import loading_of_sites
from bayesrct.posterior.fit import Fit

# A large study's counts are likely under few of the new studies that are drawn, so each draw makes
# many.
_STUDIES_PER_DRAW = 25


def is_of_tables(spec: Specification) -> bool:
    """Whether this is the binomial model as written, of sites that each have one row
    for each of two arms.
    """
    term = spec.site_term
    if (
        spec.family != "binomial"
        or isinstance(spec, DesignSpecification)
        or term is None
        or len(spec.groups) > 1
    ):
        return False
    cells = np.bincount(term.group.codes * 2 + spec.arms.codes, minlength=2 * len(term.group))
    return len(spec.arms) == 2 and spec.offset is None and bool((cells == 1).all())


def score_table(whole: Fit, rest: Fit, site: int) -> dict[str, np.ndarray]:
    """The `elpd` of a site's counts, the `predicted` difference in its shares, and the
    `prob_below` its own.
    """
    spec = whole.spec
    term = whole.site_term
    rows = np.flatnonzero(term.group.codes == site)
    rows = rows[np.argsort(spec.arms.codes[rows])]
    size = spec.counts[rows].round().astype(int)
    events = (spec.y[rows] * size).round()

    rng = whole.settings.rng("held-out counts")
    loading = spec.matrix(term)[rows] @ flat(loading_of_sites(rest.spec, rest.draws))
    normals = rng.standard_normal((len(loading), loading.shape[-1], _STUDIES_PER_DRAW))
    average = flat(rest.draws.coefficients) @ spec.matrix()[rows].T
    log_odds = average[..., None] + loading @ normals
    probability = special.expit(log_odds.mT.reshape(-1, 2))

    log_probability = scipy.stats.binom.logpmf(events, size, probability).sum(axis=1)
    # In whole numbers, so that ties are exact. They count half.
    excess = (rng.binomial(size, probability) - events) @ [-size[1], size[0]]
    return {
        "elpd": special.logsumexp(log_probability, b=1 / len(probability), keepdims=True),
        "predicted": np.diff(probability.mean(axis=0)),
        "prob_below": (1 - np.sign(excess).mean(keepdims=True)) / 2,
    }
