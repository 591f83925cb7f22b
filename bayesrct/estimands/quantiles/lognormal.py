"""A hurdle's quantiles, from its log-normal shape."""

import numpy as np

from bayesrct.posterior.arrays import flat
from bayesrct.posterior.as_written import written_fit
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.prediction import over_draws


def lognormal_effects(fit: Fit, levels: np.ndarray) -> np.ndarray:
    """Draws of the quantile effects, as (draw, level, treated arm)."""
    (by_arm,) = over_draws(fit.spec, written_fit(fit).draws, lambda outcomes: outcomes.quantiles(levels))
    control = flat(by_arm)[..., :1]
    treated = flat(by_arm)[..., 1:]
    return treated - control
