"""A review with several estimates from a study: their true effects, and how much each
level varies and pools.
"""

import numpy as np
import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.estimands.intervals import posterior_interval
from bayesrct.models.reviews.estimate_level import ESTIMATE_SD_KEY, has_estimate_level
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE


@question(Needs.WHOLE_FIT)
def estimate_effects(fit: Fit) -> xr.DataArray:
    """Draws of the true effect behind each estimate, in a review with ``(1|study/estimate)``.

    Returns
    -------
    DataArray along `chain`, `draw` and `estimate`
        Labelled ``"study: estimate"``; a sheet with no column for the second has its rows counted
        from 1. Each is at its row's own moderators, and is pulled towards its study's effect, as
        that is towards the average.

    Examples
    --------
    >>> made_up = pd.DataFrame({"study": list("AABBC"), "y": [0.1, 0.3, 0.5, 0.6, 0.2], "se": 0.1})
    >>> fit = rct.meta("y ~ 1 + (1|study/estimate)", made_up, seed=1)
    >>> fit.rct.estimate_effects()["estimate"].values.tolist()
    ['A: 1', 'A: 2', 'B: 3', 'B: 4', 'C: 5']
    """
    spec = fit.spec
    effects = _effects_by_level(fit)
    values = fit.draws.coefficients @ spec.matrix().T
    for term, own in zip(spec.groups, effects, strict=True):
        for at, z in enumerate(spec.matrix(term).T):
            values += own[:, :, term.group.codes, at] * z
    labels = spec.groups[-1].group.labels
    return fit.label(values[..., None], (*SAMPLE, "estimate"), estimate=labels).rename(
        "estimate_effect"
    )


@question(Needs.WHOLE_FIT)
def pooling_by_level(fit: Fit, prob: float = 0.95) -> xr.Dataset:
    """How much true effects differ between studies and within them, and how much each level is
    pooled.

    Parameters
    ----------
    prob : float
        The probability of the SDs' intervals.

    Returns
    -------
    Dataset along `level`, which is ``"study"`` and ``"estimate"``
        ``sd``, ``lower``, ``upper``: the posterior mean and interval of the level's SD, beyond the
        moderators.
        ``share``: its part of the variance of true effects. ``pooling``: from 0, where each stands
        on its own data, to 1, where the data can't tell them from the level above.

    References
    ----------
    Gelman and Pardoe (2006), "Bayesian measures of explained variance and pooling in multilevel
    (hierarchical) models".

    Examples
    --------
    These studies differ, and each one's estimates agree.

    >>> made_up = pd.DataFrame(
    ...     {"study": list("AABBCC"), "y": [0.1, 0.1, 0.9, 0.9, 0.5, 0.5], "se": 0.1}
    ... )
    >>> fit = rct.meta("y ~ 1 + (1|study/estimate)", made_up, seed=1)
    >>> fit.rct.pooling_by_level()["share"].idxmax().item()
    'study'
    """
    fit.require_sites()
    of_studies, of_estimates = _effects_by_level(fit)
    spec = fit.spec
    study_sd = fit.site_sd()
    estimate_sd = fit.label(fit.draws.scales[ESTIMATE_SD_KEY], SAMPLE)
    both = xr.concat(xr.broadcast(study_sd, estimate_sd), "level")
    sd = both.assign_coords(level=["study", "estimate"])

    pooling = []
    for arm in range(len(spec.effects)):
        own_rows = spec.row_effects == arm + 1
        pooling.append([_pooling(of_studies[..., arm]), _pooling(of_estimates[:, :, own_rows, 0])])
    interval = posterior_interval(sd, prob)
    return xr.Dataset(
        {
            "sd": interval["mean"],
            "lower": interval["lower"],
            "upper": interval["upper"],
            "share": (sd**2 / (sd**2).sum("level")).mean(SAMPLE),
            "pooling": fit.label(np.transpose(pooling), ["level"], level=sd["level"].to_numpy()),
        }
    )


def _effects_by_level(fit: Fit) -> list[np.ndarray]:
    if not has_estimate_level(fit.spec):
        raise NotApplicableError(
            "This needs a review with several estimates from a study, and (1|study/estimate) in "
            "its formula."
        )
    effects = [own for own in fit.draws.group_effects if own is not None]
    if len(effects) < len(fit.spec.groups):
        raise NotApplicableError(
            "This fit was too large to keep each estimate's effect. Fit with fewer draws=."
        )
    return effects


def _pooling(departures: np.ndarray) -> float:
    """Of effects (chain, draw, group) that are measured from the level above.

    With an SD of zero it is full.
    """
    draws = flat(departures)
    variance = draws.var(axis=1).mean()
    return 1.0 if variance == 0 else float(np.clip(1 - draws.mean(axis=0).var() / variance, 0, 1))
