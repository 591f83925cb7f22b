"""A review with observational studies: their bias, and what they are worth."""

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.core.errors import NotApplicableError
from bayesrct.distributions.density import fixed_value, frozen
from bayesrct.models.reviews.observational import BIAS_KEY, bias_position
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.linear import loading_at
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE


@question(Needs.WHOLE_FIT)
def observational_bias(fit: Fit) -> xr.Dataset:
    """Draws of how observational studies differ from trials, in a review with ``randomised=``.

    Returns
    -------
    Dataset along `chain` and `draw`
        ``bias``: how much more the average observational study finds than a trial would.
        ``extra_sd``: the SD of their scatter beyond the trials'; zero where they scatter less.
        ``trials_worth``: how many more trials, as precise as these are on average, would say as
        much of the effect as all of them do. A shared bias does not average out, so it is limited
        by the width of the prior on ``"bias"``. It is NaN in a review with no trial.

    References
    ----------
    Welton, Ades, Carlin, Altman and Sterne (2009), "Models for potentially biased evidence in
    meta-analysis using empirically based priors".

    Examples
    --------
    >>> made_up = pd.DataFrame({"study": list("ABCDEF"), "y": [0.1, 0.2, 0.3, 0.6, 0.7, 0.8]})
    >>> made_up = made_up.assign(se=0.1, trial=[1, 1, 1, 0, 0, 0])
    >>> fit = rct.meta("y ~ 1 + (1|study)", made_up, randomised="trial", seed=1)
    >>> found = fit.rct.observational_bias().median()
    >>> round(found["bias"].item(), 1), round(found["trials_worth"].item(), 1)
    (0.5, 0.0)
    """
    at = bias_position(fit.spec)
    if at is None:
        raise NotApplicableError(
            "This needs a review with observational studies. Give rct.meta the column that tells "
            "them from trials, as randomised=."
        )
    is_observational = fit.sites.x[:, at] > 0.5
    between = variance_of_studies(fit)
    precision = 1 / (between + fit.sites.own.se[:, 1] ** 2)
    of_all = 1 / (sd_of_bias_prior(fit) ** 2 + 1 / precision[..., is_observational].sum(axis=-1))
    of_a_trial = np.nan if is_observational.all() else precision[..., ~is_observational].mean(-1)
    extra = between[..., is_observational.argmax()] - fit.site_sd().to_numpy() ** 2
    draws = {
        "bias": fit.draws.coefficients[..., at],
        "extra_sd": np.sqrt(extra.clip(min=0)),
        "trials_worth": of_all / of_a_trial,
    }
    return xr.Dataset({name: fit.label(one[..., None], SAMPLE) for name, one in draws.items()})


def variance_of_studies(fit: Fit) -> np.ndarray:
    """Draws of each study's variance around the mean of its kind, as (chain, draw, study)."""
    is_observational = fit.sites.z[:, 1].astype(int)
    kinds = np.zeros((2, 2))
    kinds[is_observational] = fit.sites.z
    of_kinds = (loading_at(fit.spec, fit.draws, kinds)[..., 1, :] ** 2).sum(axis=-1)
    return of_kinds[..., is_observational]


def sd_of_bias_prior(fit: Fit) -> float:
    """Half the width of its central 68%, which a prior with long tails has too."""
    prior = fit.model.prior(BIAS_KEY)
    if fixed_value(prior) is not None:
        return 0.0
    try:
        return float(np.ptp(frozen(prior).ppf(special.ndtr([-1, 1]))) / 2)
    except NotApplicableError:
        # As a flat prior has no quantiles.
        return np.inf
