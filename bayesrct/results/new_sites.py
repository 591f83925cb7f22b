"""Sites that were not in the trial, and the prior that they give the next one."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesrct.data.frame import as_frame, column
from bayesrct.engines.record import read_settings
from bayesrct.engines.tree import SAMPLE, read_draws
from bayesrct.errors import InputError, listing
from bayesrct.families import get_family
from bayesrct.limits import check_cells
from bayesrct.models.specification import Specification
from bayesrct.priors.elicited import ElicitedPrior
from bayesrct.results.effects import Effects
from bayesrct.results.pooling import arms_of
from bayesrct.results.profiles import NewSites, expected, one_arm, spread

# Equally likely values of a new site's standard normal, which leave its tails less to chance than draws would.
_NORMALS = special.ndtri((np.arange(100) + 0.5) / 100)


class Prediction(Effects):
    """The part of `fit.rct` that predicts other sites."""

    def new_sites(self, sites: Any, parameter: str = "effect", *, seed: int | None = None) -> xr.DataArray:
        """Draws `(chain, draw, site)` of the effect (or ``"control_mean"``) in sites that were not in the trial.

        Within each draw, the sites of one call are independent draws from the population. They share its uncertainty.

        Parameters
        ----------
        sites : int, DataFrame or dict
            A number of sites with the trial's average covariates, or a table with a row for each. It needs every
            covariate of the sites that the answer depends on, in the original units. A covariate of units is given as
            the site's mean, or left at the trial's. Labels come from the sites' column, or else the index.
        seed : int, optional
            By default the fit's, so that a call can be repeated.
        """
        settings = read_settings(self._tree)
        rng = (settings if seed is None else replace(settings, seed=seed)).rng(30)
        mean, scatter, labels = self._predict(sites, parameter, rng)
        normals = rng.standard_normal((*mean.shape[:3], scatter.shape[-1], 1))
        values, template = mean + (scatter @ normals)[..., 0], self.new_site(parameter)
        dims = (*SAMPLE, "site", *template.dims[2:])
        coords = {**template.coords, "site": labels}
        return xr.DataArray(values.reshape(*mean.shape[:3], *template.shape[2:]), coords, dims, template.name)

    def new_site_prior(self, covariates: Any = None, *, arm: object = None) -> ElicitedPrior:
        """The distribution of a new site's effect, as a prior for its trial: pass it in `priors=`, or to `rct.plan`.

        This is the meta-analytic-predictive prior of Neuenschwander and others (2010), matched by a mixture. It holds
        only if the new site is exchangeable with the old; `rct.robust` hedges against that.

        Parameters
        ----------
        covariates : dict or DataFrame, optional
            The one new site's, as for `new_sites`. By default it has the trial's average covariates.
        arm : optional
            With several treated arms, the one whose effect is wanted.
        """
        draws, spec = self.new_site(), self._problem.spec
        at = one_arm(spec, arm)
        if covariates is None and not get_family(spec.family).is_linear:
            return ElicitedPrior.from_draws(np.atleast_3d(draws)[..., at])
        rng = read_settings(self._tree).rng(30)
        mean, scatter, labels = self._predict(1 if covariates is None else covariates, "effect", rng)
        if len(labels) > 1:
            raise InputError(f"A prior is for one site, but the covariates have {len(labels):,} rows. Pick one.")
        return ElicitedPrior.from_draws(mean[..., at] + np.linalg.norm(scatter[..., at, :], axis=-1) * _NORMALS)

    def _predict(
        self, sites: Any, parameter: str, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draws of the new sites' means and of what their standard normals add, and their labels.

        Through a link those don't add up, so the sites are drawn here, and nothing is left to add.
        """
        size, spec = self.new_site(parameter).size, self._problem.spec
        term, wanted = spec.site_term, arms_of(parameter)
        assert term is not None
        counted = isinstance(sites, numbers.Integral)
        frame = _read_sites(sites, term.group.name)
        check_cells(2 * size * len(frame) * (len(term.columns) + 2), "The new sites' draws", "Ask for fewer at a time.")
        is_linear = get_family(spec.family).is_linear
        # Through a link, the effect depends on the control arm's covariates too.
        arms = range(len(spec.arms))[wanted if is_linear else slice(None)]
        table = NewSites(spec, frame)
        x = table.encode(spec.columns, [] if counted else arms, centred=True, by_unit=not is_linear)
        z = table.encode(term.columns, [] if counted else arms, centred=False, by_unit=not is_linear)
        given = frame.columns.drop(term.group.name, errors="ignore")
        _refuse_misspelt(spec, given)
        if not table.used and given.size:
            raise InputError(
                f"In this fit the {parameter.replace('_', ' ')} depends on none of {listing(given)}. Add them to the "
                "formula, or give just the number of new sites."
            )
        draws = read_draws(self._tree, spec)
        labels = frame.index.to_flat_index().to_numpy()
        if is_linear:
            return expected(spec, draws, x)[..., wanted], spread(spec, draws, z)[..., wanted, :], labels
        from bayesrct.posterior.profiles import predict_site

        drawn = np.stack([predict_site(spec, draws, *one, rng) for one in zip(x, z, strict=True)], axis=2)
        return drawn[..., wanted], np.zeros((*drawn[..., wanted].shape, 1)), labels


def _refuse_misspelt(spec: Specification, given: pd.Index) -> None:
    """Other columns are ignored, so a covariate of units under another spelling would stay at the trial's mean."""
    known = {*spec.encoder.columns, *spec.encoder.names}
    absent = {_folded(name): name for name in sorted(known - set(given))}
    for name in given.difference(list(known)):
        if (wanted := absent.get(_folded(name))) is not None:
            raise InputError(f"The new sites have a column {name!r}, but the fit calls it {wanted!r}. Rename it.")


def _folded(name: str) -> str:
    return "".join(name.replace("_", " ").replace(".", " ").split()).casefold()


def _read_sites(sites: Any, name: str) -> pd.DataFrame:
    """A row for each new site, under its label."""
    if isinstance(sites, numbers.Integral):
        if sites < 1:
            raise InputError(f"Ask for one new site or more, not {sites}.")
        return pd.DataFrame(index=pd.RangeIndex(int(sites)))
    if isinstance(sites, Mapping | pd.Series):
        values = dict(sites)
        if len({np.size(value) for value in values.values() if np.ndim(value)}) > 1:
            raise InputError("The new sites' covariates have different lengths. Give a value for each site.")
        sites = pd.DataFrame(values if any(map(np.ndim, values.values())) else [values])
        # `as_frame` would drop such a site as a spreadsheet's empty row.
        if values and (blank := sites.isna().all(axis=1)).any():
            raise InputError(f"Every covariate is missing for the new site {listing(sites.index[blank])}.")
    frame = as_frame(sites)
    return frame.set_axis(pd.Index(column(frame, name))) if name in frame.columns else frame
