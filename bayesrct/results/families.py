"""Ratios, a hurdle's margins and its quantile effects."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesrct.core.process import ignore_warnings
from bayesrct.engines.record import read_settings
from bayesrct.engines.tree import SAMPLE, read_draws
from bayesrct.errors import ConvergenceWarning, InputError, NotApplicableError
from bayesrct.families import all_families, get_family
from bayesrct.families.base import Family, Fitted, Observed
from bayesrct.priors.arguments import finite
from bayesrct.priors.defaults import default_priors
from bayesrct.priors.families import chance_keys, impossible_mass
from bayesrct.priors.problem import USERS_RULE, Problem
from bayesrct.results.effects import Effects

if TYPE_CHECKING:
    from bayesrct.posterior.prediction import Outcomes


class Families(Effects):
    """The part of `fit.rct` for binary, count and hurdle outcomes."""

    def risk_ratio(self, of: str = "effect") -> xr.DataArray:
        """Draws of the probability under treatment over that under control, in a Bernoulli or binomial fit.

        `of` is ``"effect"``, ``"sites"`` or ``"new_site"``.
        """
        treated, control = self._means(of, "A risk ratio", "risk_ratio")
        return (treated / control).rename("risk_ratio")

    def odds_ratio(self, of: str = "effect") -> xr.DataArray:
        """Draws of the odds ratio of the arms' average probabilities, in a Bernoulli or binomial fit.

        This is the marginal odds ratio. With covariates or groups it is nearer to one than the exponential of the
        treatment's coefficient, which holds those fixed.
        """
        treated, control = self._means(of, "An odds ratio", "odds_ratio")
        return (treated / (1 - treated) * (1 - control) / control).rename("odds_ratio")

    def rate_ratio(self, of: str = "effect") -> xr.DataArray:
        """Draws of the mean under treatment over that under control, in a count or hurdle fit."""
        treated, control = self._means(of, "A rate ratio", "rate_ratio")
        if self._family.is_signed(self._problem.spec.y):
            raise NotApplicableError("A ratio says nothing of means that may be negative. Use effect().")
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
        self._require("Splitting the effect into margins", lambda family: family.has_margins)
        effects = self._ask(lambda outcomes: outcomes.margins())
        if self._problem.spec.design is not None:
            effects = _summing_to(self.effect().to_numpy(), effects)
        found = self._by_arm(effects[..., 1:], margin=["extensive", "intensive", "chance"])
        return found.to_dataset("margin")

    def quantile_effects(self, quantiles: ArrayLike = (0.1, 0.25, 0.5, 0.75, 0.9)) -> xr.DataArray:
        """Draws of each quantile of a hurdle's outcome under treatment, less the same quantile under control.

        The distributions are over the trial's units, zeros included, so the effect is exactly zero at a quantile that
        lies in both arms' spikes. They compare distributions, and say nothing of any one unit's gain.
        """
        self._require("A quantile effect", lambda family: family.has_margins)
        levels = finite(quantiles, "quantiles")
        if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise InputError(f"quantiles must lie strictly between 0 and 1, such as [0.5, 0.9], not {quantiles!r}.")
        values = self._ask(lambda outcomes: outcomes.quantiles(np.atleast_1d(levels)))
        if self._problem.spec.design is not None:
            values[..., 1:] *= np.where(values[..., 1:] > 0, self._stretch_by_prior()[:, :, None], 1.0)
        found = self._by_arm(values[..., 1:] - values[..., :1], quantile=np.atleast_1d(levels))
        return (found if levels.ndim else found.squeeze("quantile")).rename("quantile_effect")

    def _stretch_by_prior(self) -> np.ndarray:
        """The factor on each treated arm's gains that moves its mean as far as the user's prior moves the effect."""
        from bayesrct.engines.sampling import sample_effects

        problem = self._problem
        spec = problem.spec
        defaults = default_priors(spec)
        own = {spec.columns[at].name: defaults[spec.columns[at].name] for at in spec.effects}
        effect = np.atleast_3d(self.effect().to_numpy())
        if all(problem.priors[key].rule != USERS_RULE for key in own):
            return np.ones(effect.shape)
        with ignore_warnings(ConvergenceWarning):
            vague = sample_effects(Problem(spec, problem.priors | own), read_settings(self._tree))
        without = np.atleast_3d(vague["posterior"]["effect"].to_numpy())
        means = self._ask(lambda outcomes: outcomes.average())
        pull = np.empty(effect.shape)
        for arm in range(effect.shape[-1]):
            modelled = means[..., arm + 1] - means[..., 0]
            ranks = (modelled.argsort(axis=None).argsort().reshape(modelled.shape) + 0.5) / modelled.size
            pull[..., arm] = np.quantile(effect[..., arm], ranks) - np.quantile(without[..., arm], ranks)
        losses = spec.arms.means(np.maximum(-spec.y, 0)[:, None], spec.weights)[1:, 0]
        return np.maximum(1 + pull / (means[..., 1:] + losses), 0)

    def impossible_mass(self) -> xr.DataArray:
        """The share of the prior that was cut off because it would change a probability by one or more.

        It is that of the effect in a Bernoulli fit, and of ``"extensive"`` in a hurdle. Any effect on a mean is
        possible for some control mean, so nothing is cut from those priors.
        """
        problem, template = self._problem, self.effect().isel(chain=0, draw=0, drop=True)
        masses = [impossible_mass(problem.prior(key)) for key in chance_keys(problem.spec)] or np.zeros(template.size)
        return template.copy(data=np.reshape(masses, template.shape)).rename("impossible_mass")

    @property
    def _family(self) -> Family:
        return get_family(self._tree.attrs["family"])

    def _require(self, what: str, offers: Callable[[Family], bool]) -> None:
        self.effect()  # refuses a tree that is no fit
        if not offers(self._family):
            wanted = " or ".join(repr(name) for name, family in all_families().items() if offers(family))
            instead = " or ".join(f"{method}()" for method in self._family.ratios) or "effect()"
            raise NotApplicableError(
                f"{what} needs a fit with family={wanted}, and this one is {self._family.name}. "
                f"Fit again with that family, or use {instead}."
            )

    def _means(self, of: str, what: str, ratio: str) -> tuple[xr.DataArray, xr.DataArray]:
        self._require(what, lambda family: ratio in family.ratios)
        control = self._draws(of, "control_mean")
        effect = self._draws(of)
        if of != "new_site" or self._problem.spec.design is None:
            return effect + control, control
        means = self._new_site_through_link()
        return effect.copy(data=means[..., 1:].reshape(effect.shape)), control.copy(data=means[..., 0])

    def _new_site_through_link(self) -> np.ndarray:
        """Draws of a new site's mean in each arm, which departs from the reported one as the family's sites do.

        A ratio needs this: where sites' control means differ manyfold, their effects are not normal in outcome units.
        """
        from bayesrct.posterior.prediction import Outcomes, over_draws

        spec = self._problem.spec
        rng = read_settings(self._tree).rng(1)
        draws = read_draws(self._tree, spec)
        average, new_site = over_draws(spec, draws, Outcomes.average, lambda block: block.new_site(rng))
        control = self._draws("effect", "control_mean").to_numpy()[..., None]
        reported = np.concatenate([control, control + np.atleast_3d(self.effect().to_numpy())], axis=-1)
        link = self._family.link
        return link.inverse(link.apply(new_site) - link.apply(average) + link.apply(reported))

    def _ask(self, question: Callable[["Outcomes"], np.ndarray]) -> np.ndarray:
        from bayesrct.posterior.prediction import over_draws

        spec = self._problem.spec
        return over_draws(spec, read_draws(self._tree, spec), question)[0]

    def _by_arm(self, values: np.ndarray, **labels: Any) -> xr.DataArray:
        """Label (chain, draw, `labels`, treated arm), without the last where it is one."""
        effect = self.effect()
        found = xr.DataArray(values, {**effect.coords, **labels}, (*SAMPLE, *labels, "arm"))
        return found if "arm" in effect.dims else found.squeeze("arm", drop=True)

    def _family_quantities(self) -> dict[str, xr.DataArray]:
        """What the summary shows after the effect and the control mean."""
        family = self._family
        quantities = {}
        if not family.is_signed(self._problem.spec.y):
            quantities = {label: getattr(self, method)() for method, label in family.ratios.items()}
        if family.has_margins:
            margins = self.margins()
            quantities["extensive margin"] = margins["extensive"]
            quantities["intensive margin"] = margins["intensive"]
            quantities["change in chance of nonzero"] = margins["chance"]
        return quantities

    def _family_notes(self) -> list[str]:
        family = self._family
        if family.is_linear:
            return []
        problem = self._problem
        spec = problem.spec
        notes = [f"Effects and means are in outcome units; covariates' coefficients and sd(...) are on {family.scale}."]
        for key in chance_keys(spec):
            if problem.priors[key].rule == USERS_RULE and (mass := impossible_mass(problem.prior(key))) >= 0.0005:
                notes.append(f"{mass:.1%} of the prior on {key} is on impossible effects, beyond -1 or 1: cut off.")

        def fitted() -> Iterator[Fitted]:
            from bayesrct.results.rows import Rows

            return (rows.fitted for rows in Rows.blocks(spec, read_draws(self._tree, spec)))

        if spec.design is not None and not family.has_margins:
            # The others' notes are on intervals that rest on the family's shape, which the design's do not.
            return notes
        return notes + family.notes(Observed(y=spec.y, weights=spec.weights, arms=spec.arms), fitted)


def _summing_to(effect: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """The model's margins, as (chain, draw, margin, arm), made to add up to the design's draws of the effect.

    Draws are paired by the ranks of their effects. The intensive margin takes up the difference, since it is the one
    that leans on the log-normal.
    """
    paired = margins.reshape(-1, *margins.shape[2:]).copy()
    for arm, own in enumerate(effect.reshape(len(paired), -1).T, start=1):
        by_size = np.argsort(paired[:, 0, arm] + paired[:, 1, arm])
        paired[np.argsort(own), :, arm] = paired[by_size, :, arm]
        paired[:, 1, arm] = own - paired[:, 0, arm]
    return paired.reshape(margins.shape)
