"""`.rct` of `result.hte.posterior()`: the questions that a forest's groups answer."""

import json
from typing import Any

import pandas as pd
import xarray as xr

from bayesrct.api.accessor import RCTAccessor, _method
from bayesrct.core.errors import NotApplicableError
from bayesrct.core.table import Table
from bayesrct.distributions.arguments import money_per_effect, number
from bayesrct.estimands.intervals import posterior_interval
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE


@question(Needs.DRAWS)
def summary(fit: Fit, prob: float = 0.95) -> pd.DataFrame:
    """The average effect, each group's, and how much they differ.

    Parameters
    ----------
    prob : float
        The probability of the intervals.

    Returns
    -------
    DataFrame
        The posterior's ``mean``, ``sd``, ``lower`` and ``upper``, and ``prob_positive``. Beside
        them are the held-out estimates, as ``unpooled`` and ``unpooled_se``.
    """
    posterior = fit.posterior
    effects = _of_all_groups(fit)
    rows = {"effect": posterior["effect"]}
    rows |= {f"group effect[{label}]": effects.sel(site=label) for label in effects["site"].values}
    for key in posterior.indexes.get("subgroup", []):
        rows[f"difference[{key}]"] = posterior["difference"].sel(subgroup=key)
    rows["SD between groups"] = posterior["effect_site_sd"]
    draws = xr.DataArray([row.values for row in rows.values()], dims=("quantity", *SAMPLE))
    draws = draws.assign_coords(quantity=list(rows))

    figures = posterior_interval(draws, prob)
    figures["prob_positive"] = (draws[:-1] > 0).mean(SAMPLE)
    table = Table(figures.assign(fit.tree["observed_data"].data_vars).to_pandas().rename_axis(None))
    table.attrs["notes"] = json.loads(fit.tree.attrs["notes"])
    return table


@question(Needs.DRAWS)
def share_worth_treating(fit: Fit, cost: float = 0.0, value: float = 1.0) -> xr.DataArray:
    """Draws of the share of units that are in groups whose benefit exceeds the cost.

    Parameters
    ----------
    cost, value : float
        The cost of treating a unit, and the money for each unit of effect, as in `cost_benefit`.

    Returns
    -------
    DataArray along `chain` and `draw`
        It moves in steps of one group. To choose the groups, treat those whose
        ``expected_net_benefit`` is positive in ``cost_benefit(cost, value, of="sites")``.
    """
    pays = money_per_effect(value) * _of_all_groups(fit) > number(cost, "cost")
    return pays.mean("site").rename("share_worth_treating")


def _of_all_groups(fit: Fit) -> xr.DataArray:
    """Draws of every group's effect. A fit that has lost some groups is refused."""
    effects = fit.draws_of("sites")
    if effects["site"].size != fit.tree.attrs.get("n_groups"):
        raise NotApplicableError(
            "This needs all the groups. Ask the whole result of hte.posterior(), and select from "
            "its answer."
        )
    return effects


class GroupsAccessor:
    """The questions that ``result.hte.posterior()`` answers, as `.rct`. Each group is a site."""

    def __init__(self, tree: xr.DataTree) -> None:
        self._tree = tree

    summary = _method(summary)
    share_worth_treating = _method(share_worth_treating)
    effect = RCTAccessor.effect
    site_effects = RCTAccessor.site_effects
    site_sd = RCTAccessor.site_sd
    prob_exceeds = RCTAccessor.prob_exceeds
    prob_below = RCTAccessor.prob_below
    cost_benefit = RCTAccessor.cost_benefit

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(RCTAccessor, name):
            raise AttributeError(f"The posterior of a forest's groups has no method {name!r}.")

        def refuse(*args: Any, **kwargs: Any) -> None:
            offered = ", ".join(one for one in vars(GroupsAccessor) if not one.startswith("_"))
            raise NotApplicableError(
                f"{name}() needs a result of rct.fit or rct.meta. A forest's groups answer "
                f"{offered}. For other priors, call result.hte.posterior(priors=) again."
            )

        return refuse
