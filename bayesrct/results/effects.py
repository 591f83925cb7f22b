"""The effect, in the trial, in each site and in a new one."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesrct.engines.record import read_problem
from bayesrct.engines.tree import SAMPLE
from bayesrct.errors import InputError, NotApplicableError, listing
from bayesrct.priors.problem import Problem

_OF = {"effect": "{}", "sites": "site_{}", "new_site": "new_site_{}"}
PARAMETERS = ("effect", "control_mean")


class Effects:
    """The part of `fit.rct` that reads draws. It keeps no state but the tree."""

    def __init__(self, tree: xr.DataTree) -> None:
        self._tree = tree

    @property
    def _problem(self) -> Problem:
        return read_problem(self._tree)

    def effect(self) -> xr.DataArray:
        """Draws of the average effect, in outcome units, with an `arm` dimension if several arms were treated.

        Without sites it is the mean over the trial's units. With sites it is the mean over the population of sites,
        at the trial's covariates.
        """
        return self._draws("effect")

    def site_effects(self, parameter: str = "effect") -> xr.DataArray:
        """Draws of each site's average effect (or ``"control_mean"``), at that site's own covariates."""
        return self._draws("sites", parameter)

    def site_sd(self, parameter: str = "effect") -> xr.DataArray:
        """Draws of the SD of the effect (or ``"control_mean"``) between sites with the same covariates."""
        return self._variable("{}_site_sd", parameter)

    def new_site(self, parameter: str = "effect") -> xr.DataArray:
        """Draws of the effect (or ``"control_mean"``) in a site drawn afresh from the population of sites."""
        return self._draws("new_site", parameter)

    def prob_exceeds(self, threshold: ArrayLike = 0.0, of: str = "effect") -> xr.DataArray:
        """The posterior probability of an effect above `threshold`, a number or a list, in outcome units.

        `of` is ``"effect"``, ``"sites"`` or ``"new_site"``.
        """
        return (self._draws(of) > _thresholds(threshold)).mean(SAMPLE).rename("prob_exceeds")

    def prob_below(self, threshold: ArrayLike = 0.0, of: str = "effect") -> xr.DataArray:
        """The posterior probability of an effect below `threshold`; otherwise like `prob_exceeds`."""
        return (self._draws(of) < _thresholds(threshold)).mean(SAMPLE).rename("prob_below")

    def _draws(self, of: str, parameter: str = "effect") -> xr.DataArray:
        if of not in _OF:
            raise InputError(f"of={of!r} is not one of {listing(_OF)}.")
        return self._variable(_OF[of], parameter)

    def _variable(self, pattern: str, parameter: str) -> xr.DataArray:
        if parameter not in PARAMETERS:
            raise InputError(f"parameter={parameter!r} is not one of {listing(PARAMETERS)}.")
        posterior = self._tree["posterior"].to_dataset()
        if parameter not in posterior:
            raise NotApplicableError("This fit has no control means. Give rct.meta control_mean= and control_se=.")
        if pattern.format(parameter) not in posterior:
            raise NotApplicableError(
                "This fit has no sites, or only one, so it says nothing of how effects vary between them. "
                "Sites are a term such as (1 + treat | site)."
            )
        return posterior[pattern.format(parameter)].copy()


def _thresholds(threshold: Any) -> xr.DataArray:
    try:
        values = np.asarray(threshold, dtype=float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.ndim > 1 or np.isnan(values).any():
        raise InputError(f"The threshold must be a number or a list of numbers, not {threshold!r}.")
    return xr.DataArray(values, dims=["threshold"][: values.ndim], coords={"threshold": values})
