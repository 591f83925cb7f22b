"""Take-up, and the effect on those whom assignment moved to take the treatment."""

import xarray as xr

from bayesrct.core.errors import InputError, listing
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.record import needs_one_outcome

_TAKEUP = {"effect": "takeup", "compliers": "takeup", "sites": "site_takeup"}
_COMPLIER_EFFECT = {
    "effect": "complier_effect",
    "compliers": "complier_effect",
    "sites": "site_complier_effect",
    "new_site": "new_site_complier_effect",
    "site_sd": "complier_effect_site_sd",
}


@question(Needs.DRAWS)
def takeup(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the share of compliers: those who take the treatment if it is assigned to them, and
    not otherwise.

    Parameters
    ----------
    of : {"effect", "sites"}
        In the whole trial, or in each site.

    Returns
    -------
    DataArray along `chain` and `draw`
        Take-up in the treated arm less that in the control. With sites it is the mean over the
        trial's own sites.

    References
    ----------
    Angrist, Imbens and Rubin (1996), "Identification of causal effects using instrumental
    variables".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, takeup="take_up", seed=1)
    >>> 0.5 < fit.rct.takeup().mean().item() < 1
    True
    """
    return _of_compliers(fit, _TAKEUP, of)


@question(Needs.DRAWS)
def complier_effect(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the effect of receiving the treatment, among the compliers.

    It assumes that assignment acts only through take-up, and keeps no one from the treatment. If no
    control can get the treatment, it is the effect on those who take it.

    Parameters
    ----------
    of : {"effect", "sites", "new_site", "site_sd"}
        With sites: over all their compliers, in each site, in a new one, or the SD of that effect
        between sites.

    Returns
    -------
    DataArray along `chain` and `draw`
        In outcome units. If take-up is weak the draws have long tails, so read their median and
        interval.
        In a factorial they are along `comparison`: the factor's effect beside each combination of
        the others.

    References
    ----------
    Angrist, Imbens and Rubin (1996), "Identification of causal effects using instrumental
    variables".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, takeup="take_up", seed=1)
    >>> np.allclose(fit.rct.complier_effect() * fit.rct.takeup(), fit.rct.effect())
    True
    """
    return _of_compliers(fit, _COMPLIER_EFFECT, of)


def _of_compliers(fit: Fit, variables: dict[str, str], of: str) -> xr.DataArray:
    if of not in variables:
        raise InputError(f"of={of!r} is not one of {listing(variables)}.")
    if "takeup" not in fit.posterior:
        fit.draws_of("compliers")  # refuses, with the remedy
    if "site" in of:
        fit.require_sites()
        if fit.has_outcomes:
            raise needs_one_outcome(fit.tree)
    return fit.posterior[variables[of]].copy()
