"""Carry a fit's draws to a target: what its moderators predict there, plus the design's shift."""

import json
from dataclasses import asdict, dataclass, replace

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.design_based.random_errors import student_errors
from bayesrct.design_based.transport.shift import ShiftInTarget, estimate_shift
from bayesrct.estimands.transport.target import Target
from bayesrct.models.specification import Specification
from bayesrct.models.trial.frequentist import outcome_range
from bayesrct.posterior.averages import by_arm, site_means
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.linear import expected, is_site_covariate, loading_at
from bayesrct.posterior.sampling import sample
from bayesrct.posterior.site_model import read_site_slopes
from bayesrct.posterior.tree import SAMPLE

_RECORD = "transport"


@dataclass(frozen=True)
class Transport:
    """All that the data say of a target, whatever the priors.

    `x` and `z` are its means of the model's columns, and it spans this many new `sites`.
    """

    x: np.ndarray
    z: np.ndarray
    sites: float
    shift: ShiftInTarget

    @classmethod
    def of(cls, spec: Specification, target: Target, sites: float) -> "Transport":
        """Estimate the shift."""
        rows = spec.sample
        mass = spec.mass * target.weights
        x = np.average(rows.x, axis=0, weights=mass)
        z = np.average(rows.z, axis=0, weights=mass)
        for at in np.flatnonzero(is_site_covariate(spec)):
            one = spec.columns[at]
            gap = target.of_sites.get(one.covariate, one.mean) - one.mean
            x[at] = gap / one.sd if one.ridge else gap
        return cls(x, z, sites, estimate_shift(rows, target.weights, target.continuous))

    def draws(self, fit: Fit) -> xr.DataArray:
        """Under the priors of `fit`. They keep this record, for a report under other priors."""
        shift = self.shift
        rng = fit.settings.rng("transport")
        shape = tuple(fit.posterior.sizes[dim] for dim in SAMPLE)
        if fit.spec.site_term is None:
            predicted = in_these_sites = expected(fit.spec, fit.draws, self.x)[..., 1:]
        else:
            pooled = _without_explained(fit, shift.explained)
            predicted = expected(pooled.spec, pooled.draws, self.x)[..., 1:]
            in_these_sites = predicted + self._departure_of_own_sites(pooled)
            predicted += self._departure_of_new_site(pooled, rng) / np.sqrt(self.sites)

        # A draw fixes the error of the design's prediction, and with it part of the shift's.
        known_error = (shift.slope - 1) * (in_these_sites - shift.predicted)
        other_error = student_errors(shift.covariance, shift.df, shape[0] * shape[1], rng)
        values = predicted + (shift.estimate - shift.predicted)
        values += known_error + other_error.reshape(*shape, -1)
        largest = outcome_range(fit.spec.sample)
        record = json.dumps(asdict(self), default=np.ndarray.tolist)
        labelled = fit.label(values.clip(-largest, largest), SAMPLE)
        return labelled.rename("target_effect").assign_attrs({_RECORD: record})

    def _departure_of_own_sites(self, fit: Fit) -> np.ndarray:
        """The trial's sites' mean distance from their predictions, as they count in the shift."""
        departures = site_means(fit.spec, fit.draws) - expected(fit.spec, fit.draws, fit.sites.x)
        return np.einsum("cdsa,sa->cda", departures[..., 1:], self.shift.site_shares)

    def _departure_of_new_site(self, fit: Fit, rng: np.random.Generator) -> np.ndarray:
        """Draws of a new site's distance from its prediction, in its level and in its slopes."""
        spec = fit.spec
        loading = loading_at(spec, fit.draws, self.z[None])[:, :, 0]
        if (site_slopes := read_site_slopes(fit.tree, spec)) is not None:
            positions, _, slope_loading = site_slopes
            columns = tuple(spec.columns[at] for at in positions)
            gaps = by_arm(self.x[positions], columns, spec.n_estimands)
            loading = np.pad(loading, [(0, 0)] * 3 + [(0, len(positions))])
            loading += np.einsum("cdqk,qa->cdak", slope_loading, gaps)
        normals = rng.standard_normal((*loading.shape[:2], loading.shape[-1], 1))
        return (loading @ normals)[..., 1:, 0]


def with_target_of(fit: Fit, refit: Fit) -> Fit:
    """`refit`, with the target that `fit` was given as `of=`, if it was given one."""
    if fit.target is None:
        return refit
    return Fit(refit.tree, target=_record_of(fit, fit.target).draws(refit))


def _record_of(fit: Fit, draws: xr.DataArray) -> Transport:
    """The record behind draws of this fit's `transport`. Any other draws are refused."""
    if _RECORD in draws.attrs:
        record = json.loads(draws.attrs[_RECORD])
        shift = ShiftInTarget(
            **{name: np.array(values) for name, values in record["shift"].items()}
        )
        found = Transport(np.array(record["x"]), np.array(record["z"]), record["sites"], shift)
        sites = 1 if fit.spec.site_term is None else len(fit.spec.site_term.group)
        sizes = (len(fit.spec.columns), sites, len(fit.spec.effects))
        if (len(found.x), *shift.explained.shape) == sizes:
            again = found.draws(fit)
            tolerance = 1e-6 * again.std().item()
            if again.shape == draws.shape and np.allclose(again, draws, 0, tolerance):
                return found
    raise InputError(
        "A report carries the effect to the target again under each prior, so its of= must be what "
        "this fit's transport() returned, unchanged."
    )


def _without_explained(fit: Fit, explained: np.ndarray) -> Fit:
    """The same hierarchy under the same priors, once the sites' estimates have lost the part that
    their people's covariates explain.
    """
    if not explained.any():
        return fit
    spec = fit.spec.as_design()
    design, own = spec.design, fit.sites.own
    of_rows = (design.x[:, spec.effects] * explained[design.site]).sum(axis=1)
    own = replace(own, value=own.value - np.pad(explained, ((0, 0), (1, 0))))
    spec = replace(
        spec,
        design=replace(design, value=design.value - of_rows),
        sites=replace(fit.sites, own=own),
    )
    keys = [sd.keys[0] for sd in fit.site_term.sd if not fit.model.is_given(sd.keys[0])]
    tree = sample(replace(fit.model, spec=spec).with_defaults(keys), fit.settings)
    return Fit(tree.isel({dim: slice(fit.posterior.sizes[dim]) for dim in SAMPLE}))
