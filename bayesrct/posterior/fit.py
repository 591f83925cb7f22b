"""A fitted tree, as the questions of `fit.rct` read it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.engines.draws import Draws, Settings
from bayesrct.families import get_family
from bayesrct.families.base import Family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import (
    NO_SITES,
    NO_TAKEUP,
    DesignSpecification,
    Specification,
    TrialSpecification,
)
from bayesrct.models.terms import GroupTerm, Sites
from bayesrct.posterior.labels import in_fit_order, with_draws_aligned
from bayesrct.posterior.outcomes.record import read_models
from bayesrct.posterior.record import (
    GROUP,
    has_outcomes,
    needs_one_outcome,
    read_model,
    read_settings,
)
from bayesrct.posterior.tree import read_draws


@dataclass(frozen=True)
class Stored:
    """A variable of the posterior, with `{}` for the parameter in its name, and what to
    say of a fit that lacks it.
    """

    pattern: str
    if_absent: str


_NO_CONTROL_MEANS = "This fit has no control means. Give rct.meta control_mean= and control_se=."
_NO_UNITS = (
    "Reported estimates don't say how many units each stands for, so there is no average over "
    "units."
)
_COMPLIERS_OF_FACTORIAL = (
    "In a factorial, compliers belong to a pair of arms, and complier_effect() has their draws. "
    "For of='compliers', fit the rows of one pair, with the factor offered as treatment=."
)

# Every value that `of=` takes.
OF = {
    "effect": Stored("{}", if_absent=_NO_CONTROL_MEANS),
    "sample": Stored("sample_{}", if_absent=_NO_UNITS),
    "compliers": Stored("complier_{}", if_absent=NO_TAKEUP),
    "sites": Stored("site_{}", if_absent=NO_SITES),
    "new_site": Stored("new_site_{}", if_absent=NO_SITES),
}
TARGET = "target"
_SITE_SD = Stored("{}_site_sd", if_absent=NO_SITES)

# Every value that `parameter=` takes, with its place along an axis that holds the control mean and
# then each effect.
PARAMETERS = {"effect": slice(1, None), "control_mean": slice(1)}

INFORMED_BY = "informed_by"


class Fit:
    """A tree, with each of its parts read once, when first wanted.

    `target` has the draws that a question was given as `of=`, which it then knows as `TARGET`.
    """

    def __init__(self, tree: xr.DataTree, target: xr.DataArray | None = None) -> None:
        self.tree = tree
        self.target = target

    @classmethod
    def whole(cls, tree: xr.DataTree) -> "Fit":
        """A user's tree, put in the order of the model's arrays.

        One that lacks some sites or arms is refused.
        """
        fit = cls(with_draws_aligned(tree))
        if GROUP not in fit.tree.children:
            raise NotApplicableError(
                "This tree has only a fit's posterior, as arviz.thin leaves it, and the question "
                "needs its data too. Thin the whole fit, as in fit.isel(draw=slice(None, None, 5))."
            )
        fit.tree = in_fit_order(fit.tree, fit.spec)
        return fit

    @cached_property
    def model(self) -> BayesianModel:
        """The specification with its priors."""
        return read_model(self.tree)

    @property
    def spec(self) -> Specification:
        """The model's arrays."""
        return self.model.spec

    @property
    def family(self) -> Family:
        """The outcome's distribution."""
        return get_family(self.spec.family)

    @property
    def in_outcome_units(self) -> bool:
        """Whether the coefficients are in outcome units, as they are but in a model as
        written with a link.
        """
        return isinstance(self.spec, DesignSpecification) or self.family.is_linear

    @cached_property
    def settings(self) -> Settings:
        """The seed, and the numbers of draws and chains that were asked for."""
        return read_settings(self.tree)

    @cached_property
    def posterior(self) -> xr.Dataset:
        """The labelled draws."""
        return self.tree["posterior"].to_dataset()

    @property
    def has_outcomes(self) -> bool:
        """Whether this is a fit of several outcomes, which has no one `model`."""
        return "outcome" in self.posterior.coords

    @property
    def outcomes(self) -> list[str]:
        """The names of those."""
        return np.atleast_1d(self.posterior["outcome"]).tolist()

    def with_arms(self) -> "Fit":
        """For a question that reads only the arms of the model, which all outcomes share."""
        return self.with_model(next(iter(self.models.values())))

    def with_model(self, model: BayesianModel) -> "Fit":
        """These draws, read as those of one of the `models`."""
        fit = Fit(self.tree, self.target)
        fit.model = model
        return fit

    @cached_property
    def models(self) -> dict[str, BayesianModel]:
        """The model of each outcome, however many there are."""
        return (
            read_models(self.tree) if has_outcomes(self.tree) else {self.spec.outcome: self.model}
        )

    @property
    def informed_by(self) -> list[str]:
        """If this outcome was taken out of a fit of several, the others that moved its effect."""
        return json.loads(self.tree.attrs.get(INFORMED_BY, "[]"))

    @cached_property
    def draws(self) -> Draws:
        """The draws of the parameters, as plain arrays."""
        return read_draws(self.tree, self.spec)

    def draws_of(self, of: str = "effect", parameter: str = "effect") -> xr.DataArray:
        """Draws of the effect or the control mean, for one of the values of `OF`."""
        if of == TARGET and self.target is not None:
            return self._of_target(self.target, parameter)
        if of not in OF:
            raise InputError(f"of={of!r} is not one of {listing(OF)}.")
        if (
            of == "sample"
            and "effect_site_sd" not in self.posterior
            and (self.has_outcomes or isinstance(self.spec, TrialSpecification))
        ):
            # Without sites the average effect is that over the trial's own units.
            of = "effect"
        if of == "compliers" and "comparison" in self.posterior.dims:
            raise NotApplicableError(_COMPLIERS_OF_FACTORIAL)
        return self._variable(OF[of], parameter).copy()

    def site_sd(self, parameter: str = "effect") -> xr.DataArray:
        """Draws of the SD between sites of the effect or the control mean."""
        return self._variable(_SITE_SD, parameter).copy()

    def require_sites(self, parameter: str = "effect") -> None:
        """Refuse a fit without sites, or without this parameter."""
        self._variable(_SITE_SD, parameter)

    @property
    def sites(self) -> Sites:
        """The sites' covariates and own estimates."""
        return self.spec.require_sites()[1]

    @property
    def site_term(self) -> GroupTerm:
        """The effects that vary by site."""
        return self.spec.require_sites()[0]

    def chosen_arms(self, arm: object) -> list[int]:
        """Positions among the treated arms: of the one that `arm=` names, or of all."""
        labels = [str(label) for label in self.spec.effect_labels]
        if arm is None:
            return list(range(len(labels)))
        name = str(arm).strip()
        if name not in labels:
            raise InputError(f"arm={arm!r} is not a treated arm; those are {listing(labels)}.")
        return [labels.index(name)]

    def one_arm(self, arm: object) -> int:
        """The position of one treated arm, which must be named if there are several."""
        arms = self.chosen_arms(arm)
        if len(arms) > 1:
            raise InputError(
                f"Say which arm you mean, with arm=: {listing(self.spec.effect_labels)}."
            )
        return arms[0]

    def label(self, values: np.ndarray, dims: Sequence[str] = (), **labels: Any) -> xr.DataArray:
        """Label an array whose axes are `dims` and then the treated arms. A last axis of length one
        is dropped.

        Chains, draws, sites and arms take the fit's own labels. Give those of any other dimension
        by keyword.
        """
        if values.shape[-1] == 1:
            values = values[..., 0]
        else:
            dims = (*dims, "arm")
        coords = {
            dim: labels[dim] if dim in labels else self.posterior[dim].to_numpy() for dim in dims
        }
        return xr.DataArray(values, coords=coords, dims=dims)

    def _of_target(self, draws: xr.DataArray, parameter: str) -> xr.DataArray:
        if parameter != "effect":
            raise NotApplicableError(
                "transport() gives a target's effect, and not its arms' means."
            )
        own = self.posterior["effect"]
        if dict(draws.sizes) == dict(own.sizes):
            ordered = draws.reindex_like(own).transpose(*own.dims).drop_attrs()
            if not ordered.isnull().any():
                return ordered
        raise InputError("Draws in of= must be those of this fit's transport(), whole.")

    def _variable(self, stored: Stored, parameter: str) -> xr.DataArray:
        if parameter not in PARAMETERS:
            raise InputError(f"parameter={parameter!r} is not one of {listing(PARAMETERS)}.")
        if parameter not in self.posterior:
            if self.has_outcomes:
                raise needs_one_outcome(self.tree)
            raise NotApplicableError(_NO_CONTROL_MEANS)
        name = stored.pattern.format(parameter)
        if name not in self.posterior:
            raise NotApplicableError(stored.if_absent)
        return self.posterior[name]
