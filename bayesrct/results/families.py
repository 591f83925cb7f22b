"""Ratios, a hurdle's margins and its quantile effects."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesrct.engines.tree import SAMPLE, read_draws
from bayesrct.errors import InputError, NotApplicableError, listing
from bayesrct.models.outcome import HURDLE
from bayesrct.priors.arguments import finite
from bayesrct.priors.families import chance_keys, impossible_mass
from bayesrct.priors.problem import USERS_RULE
from bayesrct.results.effects import Effects

if TYPE_CHECKING:
    from bayesrct.engines.linked import Outcomes

_COUNTS = ("poisson", "negativebinomial")
_FEW_NONZERO = 5


class Families(Effects):
    """The part of `fit.rct` for binary, count and hurdle outcomes."""

    def risk_ratio(self, of: str = "effect") -> xr.DataArray:
        """Draws of the probability under treatment over that under control, in a Bernoulli fit.

        `of` is ``"effect"``, ``"sites"`` or ``"new_site"``.
        """
        treated, control = self._means(of, "A risk ratio", ("bernoulli",))
        return (treated / control).rename("risk_ratio")

    def odds_ratio(self, of: str = "effect") -> xr.DataArray:
        """Draws of the odds ratio of the arms' average probabilities, in a Bernoulli fit.

        This is the marginal odds ratio. With covariates or groups it is nearer to one than the exponential of the
        treatment's coefficient, which holds those fixed.
        """
        treated, control = self._means(of, "An odds ratio", ("bernoulli",))
        return (treated / (1 - treated) * (1 - control) / control).rename("odds_ratio")

    def rate_ratio(self, of: str = "effect") -> xr.DataArray:
        """Draws of the mean under treatment over that under control, in a count or hurdle fit."""
        treated, control = self._means(of, "A rate ratio", (*_COUNTS, HURDLE))
        return (treated / control).rename("rate_ratio")

    def margins(self) -> xr.Dataset:
        """Draws of a hurdle's average effect, split in two parts that sum to it and may have opposite signs.

        Returns
        -------
        Dataset
            ``extensive``: in outcome units, the part due to units that move to or from zero.
            ``intensive``: the part due to the size of nonzero outcomes. Each margin is valued at the mean of the other
            over the two arms. Treatment changes who is above zero, so this is no causal effect on a fixed set of units.
            ``chance``: the change in the probability of a nonzero outcome, which the prior ``"extensive"`` is on.
        """
        self._require("Splitting the effect into margins", (HURDLE,))
        effects = self._ask(lambda outcomes: outcomes.margins())
        found = self._by_arm(effects[..., 1:], margin=["extensive", "intensive", "chance"])
        return found.to_dataset("margin")

    def quantile_effects(self, quantiles: ArrayLike = (0.1, 0.25, 0.5, 0.75, 0.9)) -> xr.DataArray:
        """Draws of each quantile of a hurdle's outcome under treatment, less the same quantile under control.

        The distributions are over the trial's units, zeros included, so the effect is exactly zero at a quantile that
        lies in both arms' spikes. They compare distributions, and say nothing of any one unit's gain.
        """
        self._require("A quantile effect", (HURDLE,))
        levels = finite(quantiles, "quantiles")
        if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise InputError(f"quantiles must lie strictly between 0 and 1, such as [0.5, 0.9], not {quantiles!r}.")
        values = self._ask(lambda outcomes: outcomes.quantiles(np.atleast_1d(levels)))
        found = self._by_arm(values[..., 1:] - values[..., :1], quantile=np.atleast_1d(levels))
        return (found if levels.ndim else found.squeeze("quantile")).rename("quantile_effect")

    def impossible_mass(self) -> xr.DataArray:
        """The share of the prior that was cut off because it would change a probability by one or more.

        It is that of the effect in a Bernoulli fit, and of ``"extensive"`` in a hurdle. Any effect on a mean is
        possible for some control mean, so nothing is cut from those priors.
        """
        problem, template = self._problem, self.effect().isel(chain=0, draw=0, drop=True)
        masses = [impossible_mass(problem.prior(key)) for key in chance_keys(problem.spec)] or np.zeros(template.size)
        return template.copy(data=np.reshape(masses, template.shape)).rename("impossible_mass")

    def _require(self, what: str, families: tuple[str, ...]) -> None:
        self.effect()  # refuses a tree that is no fit
        if (family := self._tree.attrs["family"]) not in families:
            instead = {"bernoulli": "risk_ratio() or odds_ratio()", "gaussian": "effect()"}.get(family, "rate_ratio()")
            raise NotApplicableError(
                f"{what} needs a fit with family={' or '.join(map(repr, families))}, and this one is {family}. "
                f"Fit again with that family, or use {instead}."
            )

    def _means(self, of: str, what: str, families: tuple[str, ...]) -> tuple[xr.DataArray, xr.DataArray]:
        self._require(what, families)
        control = self._draws(of, "control_mean")
        return self._draws(of) + control, control

    def _ask(self, question: Callable[["Outcomes"], np.ndarray]) -> np.ndarray:
        from bayesrct.engines.linked import over_draws

        spec = self._problem.spec
        return over_draws(spec, read_draws(self._tree, spec), question)[0]

    def _by_arm(self, values: np.ndarray, **labels: Any) -> xr.DataArray:
        """Label (chain, draw, `labels`, treated arm), without the last where it is one."""
        effect = self.effect()
        found = xr.DataArray(values, {**effect.coords, **labels}, (*SAMPLE, *labels, "arm"))
        return found if "arm" in effect.dims else found.squeeze("arm", drop=True)

    def _family_quantities(self) -> dict[str, xr.DataArray]:
        """What the summary shows after the effect and the control mean."""
        family = self._tree.attrs["family"]
        if family == "bernoulli":
            return {"risk ratio": self.risk_ratio(), "odds ratio": self.odds_ratio()}
        if family != HURDLE:
            return {"rate ratio": self.rate_ratio()} if family in _COUNTS else {}
        margins = self.margins()
        return {
            "ratio of means": self.rate_ratio(),
            "extensive margin": margins["extensive"],
            "intensive margin": margins["intensive"],
            "change in chance of nonzero": margins["chance"],
        }

    def _family_notes(self) -> list[str]:
        problem = self._problem
        spec = problem.spec
        if spec.family == "gaussian":
            return []
        scale = {"bernoulli": "log odds", HURDLE: "the log of nonzero outcomes"}.get(spec.family, "the log of the mean")
        notes = [f"Effects and means are in outcome units; covariates' coefficients and sd(...) are on {scale}."]
        for key in chance_keys(spec):
            if problem.priors[key].rule == USERS_RULE and (mass := impossible_mass(problem.prior(key))) >= 0.0005:
                notes.append(f"{mass:.1%} of the prior on {key} is on impossible effects, beyond -1 or 1: cut off.")
        if spec.family == HURDLE and (few := np.bincount(spec.arms.codes, spec.y > 0) < _FEW_NONZERO).any():
            notes.append(
                f"Fewer than {_FEW_NONZERO} outcomes are above zero in the arm {listing(spec.arms.labels[few])}, so "
                "their size rests on the priors, and so do the ratio of means and the split into margins."
            )
        if spec.family == "poisson":
            from bayesrct.results.rows import dispersion

            if (excess := dispersion(spec, read_draws(self._tree, spec))) > 1.2 + 4 / np.sqrt(len(spec.y)):
                notes.append(
                    f"THE COUNTS ARE OVERDISPERSED: their variance is {excess:.1f} times the Poisson's, so these "
                    "intervals are too narrow. Fit with family='negativebinomial'."
                )
        return notes
