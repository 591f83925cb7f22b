"""A review under a model of publication bias: its weights, and the same review without it."""

import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.models.reviews import selection
from bayesrct.models.specification import selection_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.sampling import sample


@question(Needs.WHOLE_FIT)
def selection_weights(fit: Fit) -> xr.DataArray:
    """Draws of how likely a study is to be published, by its p-value, in a review fitted with
    `selection=`.

    Returns
    -------
    DataArray along `chain`, `draw` and `interval`
        Relative to the most significant results, whose interval is left out. At 0.25, such a study
        is a quarter as likely to be published as a significant one. One is no selection.

    References
    ----------
    Hedges (1992), "Modeling publication selection effects in meta-analysis".

    Examples
    --------
    >>> fit = rct.meta(
    ...     "estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), selection=[0.025], seed=1
    ... )
    >>> fit.rct.selection_weights()["interval"].values.tolist()
    ['p > 0.025']
    """
    _require_selection(fit)
    (scale,) = (scale for scale in fit.spec.scales if scale.key == selection.WEIGHTS_KEY)
    weights = fit.posterior[selection.WEIGHTS_KEY].rename(
        {f"{selection.WEIGHTS_KEY}_term": "interval"}
    )
    return weights.assign_coords(interval=scale.labels).rename("selection_weight")


@question(Needs.WHOLE_FIT)
def without_selection(fit: Fit) -> xr.DataTree:
    """The same review with no adjustment for publication bias, as a new fit with the same priors
    and seed.

    Returns
    -------
    DataTree
        What `rct.meta` gives without `selection=`. The summary shows its effect beside the adjusted
        one.

    Examples
    --------
    >>> fit = rct.meta(
    ...     "estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), selection=[0.025], seed=1
    ... )
    >>> round(fit.rct.without_selection().rct.effect().mean().item())
    8
    """
    _require_selection(fit)
    return sample(selection.without_selection(fit.model), fit.settings)


def _require_selection(fit: Fit) -> None:
    if selection_of(fit.spec) is None:
        raise NotApplicableError(
            "This needs a model of publication bias, from rct.meta(..., selection=[0.025])."
        )
