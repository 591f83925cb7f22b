"""Whether a trial that is under way is likely to end in success."""

import numpy as np
import scipy
import xarray as xr
from scipy import special

from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.core.tall import row_blocks
from bayesrct.distributions.arguments import number
from bayesrct.models.specification import DesignSpecification
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.given_effect import reported_draws
from bayesrct.posterior.questions import Needs, question

# Each draw is the truth of one way in which the trial might go on, and is weighed against all.
_MOST_DRAWS = 4096
_AT_ONCE = 16


@question(Needs.WHOLE_FIT)
def predictive_probability(
    fit: Fit, n: int, threshold: float = 0.0, *, certainty: float = 0.975, better: str = "higher"
) -> xr.DataArray:
    """The probability that this trial, carried on to its full size, ends in success.

    Those yet to come are taken to be like those so far, in the same design. The final analysis has
    this fit's priors.

    Parameters
    ----------
    n : int
        The people who will have an outcome at the end, with those of this fit.
    threshold, certainty, better
        A success puts more than the probability `certainty` on the ``"higher"`` or the ``"lower"``
        side of `threshold`, as in `rct.diagnose_design`.

    Returns
    -------
    DataArray, along `arm` if several arms were treated

    References
    ----------
    Spiegelhalter, Freedman and Blackburn (1986), "Monitoring clinical trials: conditional or
    predictive power?".

    Examples
    --------
    >>> so_far = rct.datasets.bosnia_applicants().sample(500, random_state=1)
    >>> fit = rct.fit("business ~ treat", so_far, seed=1)
    >>> bool(0 < fit.rct.predictive_probability(1000) < 1)
    True
    """
    spec = fit.spec
    if not isinstance(spec, DesignSpecification) or spec.site_term is not None:
        raise NotApplicableError(
            "This needs a default fit of one trial. More people would not settle how much sites "
            "differ."
        )
    if better not in ("higher", "lower"):
        raise InputError(f"better={better!r} is not 'higher' or 'lower'.")
    certainty = number(certainty, "certainty", 0.5, 1, strict=True)
    so_far = spec.trial.units_analysed
    if number(n, "n") <= so_far:
        raise InputError(f"n= counts everyone at the end, so it must be above {so_far:,}; got {n}.")

    draws = reported_draws(fit)
    draws = draws[:: -(-len(draws) // _MOST_DRAWS)]
    is_better = np.sign(draws - number(threshold, "threshold")) == (1 if better == "higher" else -1)
    rows = [np.argmax(spec.design.quantity == column) for column in (0, *spec.effects)]
    se = spec.ols.estimates.se * np.sqrt(so_far / (n - so_far))
    of_the_rest = spec.design.correlation[np.ix_(rows, rows)] * np.outer(se, se)
    # Priors on the control mean or on other arms let their later estimates bear on an effect too.
    # Each column here is the sum of the later estimates that best predicts one effect.
    so_far_known = np.cov(draws.T)
    weights = np.linalg.lstsq(so_far_known + of_the_rest, so_far_known)[0]
    # An effect that its prior fixes has no weights.
    weights += 1e-9 * np.eye(len(weights))
    chances = []
    for own, is_own_better in zip(weights.T[1:], is_better.T[1:], strict=True):
        standard = (draws - draws.mean(axis=0)) @ own / np.sqrt(own @ of_the_rest @ own)
        chances.append(np.mean(_final_probabilities(standard, is_own_better) > certainty))
    return fit.label(np.array(chances)).rename("predictive_probability")


def _final_probabilities(truths: np.ndarray, is_better: np.ndarray) -> np.ndarray:
    """That of the better side, after an estimate of each of the `truths` with unit error."""
    even = scipy.stats.qmc.Halton(1, rng=0).random(len(truths)).ravel()
    estimates = np.empty(truths.shape)
    order = truths.argsort()
    estimates[order] = truths[order] + special.ndtri(even)
    half_squares = truths**2 / 2
    found = []
    for block in row_blocks(len(estimates), _AT_ONCE):
        log_weights = np.outer(estimates[block], truths) - half_squares
        log_weights -= log_weights.max(axis=1, keepdims=True)
        # An exponential that underflows takes ten times as long.
        weights = np.exp(log_weights.clip(min=-100))
        found.append(weights @ is_better / weights.sum(axis=1))
    return np.concatenate(found)
