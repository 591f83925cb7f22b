"""How the treatment changes the whole distribution of an ordinal or a survival outcome."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesrct.core.errors import InputError
from bayesrct.distributions.arguments import finite
from bayesrct.families.baseline import BaselineFamily
from bayesrct.posterior.distributions import distribution_draws, survival_draws
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.given_effect import reported_draws
from bayesrct.posterior.questions import Needs, question, require_family
from bayesrct.posterior.tree import SAMPLE

_TIMES = 101


@question(Needs.WHOLE_FIT)
def category_effects(fit: Fit) -> xr.DataArray:
    """Draws of the effect on the share of units at each level of an ordinal outcome.

    They assume no shape, such as proportional odds, and obey the design as `effect` does.

    Returns
    -------
    DataArray along `chain`, `draw` and `category`, and `arm` if several arms were treated
        At 0.1, ten more units in a hundred are at that level under treatment. In every draw they
        sum to zero, and their sum times the scores is the effect. A level that no one reached has
        none. For the effect on the share at or below each level, take ``.cumsum("category")``.

    Examples
    --------
    >>> levels = ["poor", "fair", "good"]
    >>> health = pd.Categorical.from_codes(
    ...     [0, 0, 1, 2] * 100 + [0, 1, 2, 2] * 100, levels, ordered=True
    ... )
    >>> made_up = pd.DataFrame({"treat": [0] * 400 + [1] * 400, "health": health})
    >>> effects = rct.fit(
    ...     "health ~ treat", made_up, family="ordinal", seed=1
    ... ).rct.category_effects()
    >>> round(effects.sel(category="good").mean().item(), 2)
    0.25
    """
    require_family(
        fit,
        "An effect by category",
        lambda family: isinstance(family, BaselineFamily) and not family.is_censored,
    )
    recorded = fit.spec.require_recorded()
    assert recorded.scores is not None
    draws = distribution_draws(
        fit.spec, recorded.scores, reported_draws(fit), fit.settings.rng("category effects")
    )
    effects = draws[:, 1:]
    by_chain = _by_chain(fit, effects)
    labelled = fit.label(by_chain, (*SAMPLE, "category"), category=recorded.labels)
    return labelled.rename("category_effect")


@question(Needs.WHOLE_FIT)
def survival_curves(fit: Fit, times: ArrayLike | None = None) -> xr.DataArray:
    """Draws of each arm's probability of having had no event yet, up to the horizon.

    They assume no shape, so they may cross. In a simple trial they are centred on the Kaplan-Meier
    curves; otherwise they obey the design and use the covariates, as `effect` does.

    Parameters
    ----------
    times : number or list, optional
        From zero to the horizon. By default, 101 evenly spaced times.

    Returns
    -------
    DataArray along `chain`, `draw`, `time` and `arm`, the control first
        Each draw falls from one towards zero. The area between two arms' curves is that draw of the
        effect, but for the coarseness of the times. One curve less another is the effect on
        survival at each time.

    References
    ----------
    Kaplan and Meier (1958), "Nonparametric estimation from incomplete observations". Andersen and
    Pohar Perme (2010), "Pseudo-observations in survival analysis".

    Examples
    --------
    >>> made_up = pd.DataFrame({"treat": [0, 1] * 400, "years": [1, 2, 2, 3, 3, 5, 5, 5] * 100})
    >>> made_up["died"] = made_up["years"] < 5
    >>> fit = rct.fit("Surv(years, died) ~ treat", made_up, family="survival", horizon=4, seed=1)
    >>> fit.rct.survival_curves(3).mean(["chain", "draw"]).round(2).values.tolist()
    [0.25, 0.5]
    """
    require_family(fit, "A survival curve", lambda family: family.is_censored)
    horizon = fit.spec.require_recorded().end
    wanted = np.linspace(0, horizon, _TIMES) if times is None else finite(times, "times")
    if wanted.ndim > 1 or not wanted.size or wanted.min() < 0 or wanted.max() > horizon:
        raise InputError(
            f"times must lie between 0 and the horizon, {horizon:g}, not {times!r}. For later "
            "ones, fit again with a later horizon=."
        )
    rising, position = np.unique(wanted, return_inverse=True)
    draws = survival_draws(
        fit.spec, rising, reported_draws(fit), fit.settings.rng("survival curves")
    )
    values = _by_chain(fit, draws[..., position.ravel()])
    curves = fit.label(values, (*SAMPLE, "time"), time=wanted.ravel(), arm=fit.spec.arms.labels)
    return (curves if wanted.ndim else curves.squeeze("time")).rename("survival")


def _by_chain(fit: Fit, draws: np.ndarray) -> np.ndarray:
    """From (draw, arm, point) to (chain, draw, point, arm)."""
    return draws.reshape(fit.posterior.sizes["chain"], -1, *draws.shape[1:]).mT
