"""A review of ratios, which is fitted as logs, read back as ratios or as differences."""

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.distributions.arguments import number
from bayesrct.models.specification import ratio_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question


@question(Needs.WHOLE_FIT)
def ratio(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the ratio, in a review that was fitted with `ratio=`.

    Parameters
    ----------
    of : {"effect", "sites", "new_site"}
        Whose ratio: the average, each study's, or a new study's.

    Returns
    -------
    DataArray along `chain` and `draw`
        The exponential of the effect; one is no effect. The average is that of the logs, so it is
        the median study's ratio. ``(fit.rct.ratio() > 1.2).mean()`` is the probability of a ratio
        above 1.2.

    Examples
    --------
    >>> made_up = pd.DataFrame({"study": list("ABC"), "odds": [1.5, 1.2, 1.6], "se": 0.15})
    >>> fit = rct.meta("odds ~ 1 + (1|study)", made_up, ratio="odds", seed=1)
    >>> round(fit.rct.ratio().median().item(), 1)
    1.4
    """
    if ratio_of(fit.spec) is None:
        instead = " or ".join(f"{method}()" for method in fit.family.ratios) or "effect()"
        raise NotApplicableError(
            f"ratio() needs a review of ratios, from rct.meta(..., ratio=True). Use {instead}."
        )
    return xr.apply_ufunc(np.exp, fit.draws_of(of)).rename("ratio")


def as_differences(fit: Fit, log_ratios: np.ndarray, control_mean: float) -> np.ndarray:
    """The differences in means that these log ratios make, from a control arm with this mean."""
    name = ratio_of(fit.spec)
    if name is None:
        raise InputError(
            "control_mean= turns a ratio into a difference, and this fit's effect is one already."
        )
    if name == "ratio":
        raise InputError(
            "An odds ratio and a risk ratio imply different differences in risk. Say which this "
            "is: fit again with ratio='odds', 'risk', 'rate' or 'mean'."
        )
    if name == "hazard ratio":
        raise NotApplicableError(
            "A hazard ratio implies no single difference in means, so it gives rct.fit no prior."
        )
    is_probability = name in ("odds ratio", "risk ratio")
    highest = 1.0 if is_probability else np.inf
    control = number(control_mean, "control_mean", 0, highest, strict=True)
    if name == "odds ratio":
        return special.expit(special.logit(control) + log_ratios) - control
    treated = control * np.exp(log_ratios)
    return treated[treated <= highest] - control
