"""Other priors, cost and benefit, and individual effects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesrct.data.units import by_unit
from bayesrct.engines.sampling import sample_again
from bayesrct.limits import check_cells
from bayesrct.priors.arguments import named, number
from bayesrct.results.cost_benefit import cost_benefit
from bayesrct.results.effects import Effects, _thresholds
from bayesrct.results.individual import UnitEffects
from bayesrct.results.prior_comparison import Refits, compare_priors


class Decisions(Effects):
    """The part of `fit.rct` that leads from a fit to a decision."""

    def with_prior(self, prior: Any, *, arm: object = None) -> xr.DataTree:
        """The same trial under another prior on the effect, as a new fit with the same settings and seed.

        `prior` is an elicited prior, an ``rct.Prior``, or None for the default. With several treated arms it goes on
        each, or only on `arm`.
        """
        return sample_again(self._tree, Refits(self._tree, arm).changed(prior))

    def compare_priors(
        self, priors: Mapping[Any, Any], threshold: ArrayLike = 0.0, *, arm: object = None
    ) -> xr.Dataset:
        """What the trial says under each of several priors on the effect, and what it says of them.

        The fit is reweighted where that is reliable, and sampled again where it is not.

        Parameters
        ----------
        priors : dict
            By name: an elicited prior, a proper ``rct.Prior``, or None for the default.
        threshold : number or list
            In outcome units.
        arm : optional
            With several treated arms, the one whose prior changes. Without it all change together, and the result
            has an `arm` dimension.

        Returns
        -------
        Dataset along `prior`
            ``prior_lower``, ``prior_median``, ``prior_upper``: the prior's median and 95% interval.
            ``lower``, ``median``, ``upper``, ``mean``, ``sd``: the posterior's.
            ``prob_exceeds``, ``prob_below``: its probabilities on each side of the threshold.
            ``shift``: how far the data moved the median.
            ``conflict_p``: the prior's chance of so surprising a result (Evans and Moshonov 2006); small is conflict.
            ``bayes_factor``: how well it predicted the result, against the best of these priors. NaN if it is too far
            from the data to be computed, and not surely negligible.
            ``extra_participants``: how many more a trial under the default prior would need for as narrow an
            interval; negative if this prior widened it. ``extra_information`` is that as a share of the trial.
            ``p_value``: the OLS test that the effect equals the prior's median, from ``ols`` and ``ols_se``.
            ``sampled_again``: whether the answer needed a further fit.

        References
        ----------
        Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", Tables 3 and 4.
        """
        return compare_priors(Refits(self._tree, arm), named(priors), _thresholds(threshold))

    def cost_benefit(self, cost: Any, value: float, of: str = "effect") -> xr.Dataset:
        """Whether the programme pays, for a decision maker who is neutral to risk.

        Parameters
        ----------
        cost : number, prior, or array of draws
            In money, for as many units as `value` covers. An uncertain cost is independent of the effect.
        value : float
            Money for each unit of effect. Negative if a lower outcome is the good one.
        of : {"effect", "sites", "new_site"}

        Returns
        -------
        Dataset
            ``prob_pass``: the probability that the benefit exceeds the cost.
            ``break_even``: the effect that just pays the expected cost.
            ``expected_net_benefit``: adopt if it is positive.
            ``loss_if_adopted``, ``loss_if_rejected``: the expected regret of each choice.
            ``value_of_information``: the smaller of those, which is what perfect knowledge would be worth.
        """
        return cost_benefit(self._draws(of), cost, value)

    def individual_effects(self, rho: Any, *, shape: str = "observed", arm: object = None) -> xr.DataArray:
        """Draws of each unit's own effect, `(chain, draw, unit)`, where `unit` is the frame's index.

        Parameters
        ----------
        rho : number or prior
            The correlation of a unit's two potential outcomes, given the covariates and strata. The data say nothing
            of it. A prior is cut to [-1, 1]. At 1, every unit keeps its rank.
        shape : {"observed", "normal"}
            ``"observed"`` takes each arm's own distribution, joined by a Gaussian copula, so an imputed outcome is one
            that the arm really has. ``"normal"`` takes the residuals as bivariate normal.
        arm : optional
            With several treated arms, the one to set against the control. The units are those of the two.

        References
        ----------
        The normal shape is Iacovone, McKenzie and Meager's equation 5.1, with each arm's own SD.
        """
        units, sample_index = UnitEffects(self._tree, arm, shape), self._per_draw()
        remedy = "share_who_gain needs no such array; or thin the fit, as in fit.isel(draw=slice(0, None, 10))."
        check_cells(sample_index.size * len(units.rows), "The individual effects", remedy)
        values, start = np.empty((sample_index.size, len(units.rows))), 0
        for block in units.blocks(rho):
            values[start : start + len(block)] = block
            start += len(block)
        coords = by_unit(units.spec.units.index()[units.rows]).assign(sample_index.coords)
        values = values.reshape(*sample_index.shape, -1)
        return xr.DataArray(values, coords, (*sample_index.dims, "unit"), "individual_effect")

    def share_who_gain(
        self,
        rho: Any,
        threshold: float = 0.0,
        *,
        shape: str = "observed",
        lower_is_better: bool = False,
        arm: object = None,
    ) -> xr.DataArray:
        """Draws of the share of units whose own effect is above `threshold`, or below it if `lower_is_better`.

        It is that of `individual_effects`, in memory that does not grow with draws times units.
        """
        threshold, sign = number(threshold, "threshold"), -1 if lower_is_better else 1
        blocks, sample_index = UnitEffects(self._tree, arm, shape).blocks(rho), self._per_draw()
        shares = np.concatenate([(sign * block > sign * threshold).mean(axis=1) for block in blocks])
        return sample_index.copy(data=shares.reshape(sample_index.shape)).rename("share_who_gain")

    def _per_draw(self) -> xr.DataArray:
        return self.effect().isel(arm=0, drop=True, missing_dims="ignore").transpose("chain", "draw")
