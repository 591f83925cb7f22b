"""Read the arguments of a question on quantiles, and refuse a fit that has none."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.design_based.quantiles.pooled import Arms
from bayesrct.design_based.quantiles.trial import TrialQuantiles
from bayesrct.distributions.arguments import finite
from bayesrct.estimands.further_draws import draws_to_make, label_draws
from bayesrct.families import get_family
from bayesrct.models.specification import Specification, TrialSpecification
from bayesrct.posterior.fit import Fit

DEFAULT_LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)
_OF = ("effect", "sites", "new_site")


@dataclass(frozen=True)
class Levels:
    """The quantiles as they were `given`, and the distinct ones in rising order, at
    which the draws are made.
    """

    given: np.ndarray
    rising: np.ndarray

    @classmethod
    def read(cls, q: ArrayLike) -> "Levels":
        """Check them."""
        given = finite(q, "the quantiles")
        if given.ndim > 1 or not ((given > 0) & (given < 1)).all():
            raise InputError(
                f"The quantiles must lie strictly between 0 and 1, such as [0.5, 0.9], not {q!r}."
            )
        # So that the 0.15000000000000002 of a range can be selected as 0.15.
        given = given.round(12)
        return cls(given=given, rising=np.unique(given))

    def label(self, fit: Fit, draws: np.ndarray) -> xr.DataArray:
        """Label (draw, rising level, any sites, treated arm), in the order given."""
        dims = ("quantile", "site")[: draws.ndim - 2]
        labelled = label_draws(fit, draws, *dims, labels={"quantile": self.rising})
        return labelled.sel(quantile=self.given)


def quantiles_of_trial(fit: Fit, levels: Levels) -> TrialQuantiles:
    """The fit's quantiles, from its seed."""
    _require_quantiles(fit.spec)
    return TrialQuantiles(
        fit.spec.sample, levels.rising, count=draws_to_make(fit), seed=fit.settings.seed or 0
    )


def draw_arms(fit: Fit, levels: Levels, of: str) -> Arms:
    """Draws of the control's and the treated arms' quantiles, for a value of `of=`."""
    if of not in _OF:
        raise InputError(f"For quantiles, of={of!r} is not one of {listing(_OF)}.")
    if of != "effect":
        fit.require_sites()
    quantiles = quantiles_of_trial(fit, levels)
    if of == "sites":
        return quantiles.each_site()[0]
    return quantiles.average() if of == "effect" else quantiles.new_site()


def _require_quantiles(spec: Specification) -> None:
    if not isinstance(spec, TrialSpecification):
        fault = (
            "this fit is of reported estimates. Pool the studies' own quantile effects with "
            "rct.meta, one at a time"
        )
    elif spec.trial.trials is not None:
        fault = (
            "this fit is of counts of events among trials. Use effect(), which is on the "
            "probability"
        )
    elif spec.is_of_cells:
        fault = "this fit is of cells' means and SDs, which don't show them. Fit the microdata"
    elif spec.offset is not None:
        fault = (
            "counts over different exposures can't be ranked. Fit the rate itself, with no offset()"
        )
    elif get_family(spec.family).is_censored:
        fault = "censoring hides some. Use survival_curves()"
    elif spec.trial.is_imputed:
        fault = (
            "only the means of the lost were imputed. Fit the endpoint's own rows, without "
            "endpoint= and dropout="
        )
    elif len(np.unique(spec.y)) <= 2:
        fault = (
            f"{spec.outcome!r} has only two values. Use effect(), which says all that there is to "
            "say of it"
        )
    else:
        return
    raise NotApplicableError(f"Quantiles need each unit's own amount of the outcome, and {fault}.")
