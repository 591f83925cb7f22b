"""The names in a diagnosis of a design, which the rehearsals write and the plots read."""

from typing import Any

import xarray as xr

from bayesrct.core.errors import InputError

MCSE = "_mcse"
WITHOUT_PRIOR = "_without_prior"
BY_CONTROL_MEAN = "_by_control_mean"


def check_diagnosis(diagnosis: Any) -> None:
    """Refuse anything but a result of `diagnose_design`."""
    if not isinstance(diagnosis, xr.Dataset) or "power" + MCSE not in diagnosis:
        raise InputError("Give the result of rct.diagnose_design.")
