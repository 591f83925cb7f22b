"""How much the sites borrow from each other: equations 2.8 to 2.10 of Meager (2019)."""

import numpy as np
import xarray as xr

from bayesrct.engines.estimands import by_arm
from bayesrct.engines.tree import SAMPLE
from bayesrct.results.effects import PARAMETERS, Effects


class Pooling(Effects):
    """The part of `fit.rct` on pooling."""

    def pooling(self) -> xr.Dataset:
        """Pooling factors, from 0 (each site stands alone) to 1 (the sites are as one), for effects and control means.

        - `conventional`: a site's sampling variance as a share of that plus the variance between sites (2.8).
        - `brute_force`: how far a site's estimate moved from its own towards the population's mean (2.9).
        - `generalized`: Gelman and Pardoe's factor for all sites together (2.10).

        With site covariates, the population's mean is the one that they predict. A site with no estimate of its own is
        fully pooled.
        """
        self.site_sd()  # refuses a fit without sites
        names = [name for name in PARAMETERS if name in self._tree["posterior"]]
        found = xr.concat([self._factors(name) for name in names], "parameter", data_vars="all")
        return found.assign_coords(parameter=names)

    def _own(self, parameter: str) -> tuple[xr.DataArray, xr.DataArray]:
        """Each site's own estimate and standard error."""
        sites = self._problem.spec.sites
        assert sites is not None
        template = self.site_effects(parameter).isel(chain=0, draw=0, drop=True)
        arms = slice(1, None) if parameter == "effect" else slice(1)
        estimate, se = (template.copy(data=v[:, arms].reshape(template.shape)) for v in (sites.own.value, sites.own.se))
        return estimate, se

    def _site_predictions(self, parameter: str) -> xr.DataArray:
        """Draws of each site's effect or control mean as its covariates alone predict it."""
        spec, sites = self._problem.spec, self.site_effects(parameter)
        assert spec.sites is not None
        if spec.family != "gaussian":
            return self._draws("effect", parameter).broadcast_like(sites)
        arms = slice(1, None) if parameter == "effect" else slice(1)
        weights = by_arm(spec.sites.x, spec.columns, len(spec.arms))[..., arms]
        values = np.tensordot(self._tree["posterior"]["coefficient"].to_numpy(), weights, axes=(2, 1))
        return sites.copy(data=values.reshape(sites.shape))

    def _factors(self, parameter: str) -> xr.Dataset:
        sites, predicted = self.site_effects(parameter), self._site_predictions(parameter)
        estimate, se = self._own(parameter)
        conventional = se**2 / (se**2 + (self.site_sd(parameter) ** 2).mean(SAMPLE))
        brute_force = ((sites.mean(SAMPLE) - estimate) / (predicted.mean(SAMPLE) - estimate)).clip(0, 1)
        errors = sites - predicted
        generalized = 1 - errors.mean(SAMPLE).var("site") / errors.var("site").mean(SAMPLE)
        factors = {"conventional": conventional, "brute_force": brute_force, "generalized": generalized}
        return xr.Dataset(factors).fillna(1.0)
