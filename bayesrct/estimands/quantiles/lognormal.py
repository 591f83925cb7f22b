"""A hurdle's quantiles, from its log-normal shape."""

import numpy as np

from bayesrct.estimands.further_draws import pull_of_prior
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.prediction import Outcomes, over_draws


def lognormal_effects(fit: Fit, levels: np.ndarray) -> np.ndarray:
    """Draws of the quantile effects, as (draw, level, treated arm)."""
    (by_arm,) = over_draws(fit.spec, fit.draws, lambda outcomes: outcomes.quantiles(levels))
    control = flat(by_arm)[..., :1]
    treated = flat(by_arm)[..., 1:]
    if fit.spec.design is not None:
        treated = treated * np.where(treated > 0, _stretch_by_prior(fit)[:, None], 1.0)
    return treated - control


def _stretch_by_prior(fit: Fit) -> np.ndarray:
    """The factor on each treated arm's gains that moves its mean as far as the user's prior moves the effect."""
    spec = fit.spec
    means = flat(over_draws(spec, fit.draws, Outcomes.average)[0])
    pull = pull_of_prior(fit, means[:, 1:] - means[:, :1])
    mean_losses = spec.arms.means(np.maximum(-spec.y, 0)[:, None], spec.counts)[1:, 0]
    mean_gains = means[:, 1:] + mean_losses
    return np.maximum(1 + pull / mean_gains, 0)
