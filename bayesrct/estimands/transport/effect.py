"""The questions about another population."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.core.notes import note
from bayesrct.design_based.transport.balancing import effective_size, weighted_sd
from bayesrct.design_based.transport.shift import by_weights_alone, moderation
from bayesrct.distributions.arguments import number
from bayesrct.estimands.intervals import check_prob, posterior_interval
from bayesrct.estimands.transport.draws import Transport
from bayesrct.estimands.transport.target import Target, read_target
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE


@question(Needs.WHOLE_FIT)
def transport(
    fit: Fit,
    target: Any,
    *,
    weights: str | None = None,
    by: str | Sequence[str] | None = None,
    sites: float = 1,
) -> xr.DataArray:
    """Draws of the average effect in another population, by the formula's covariates.

    The trial is weighted to have the target's means, and each arm's regression predicts the
    target's outcomes. The answer is right if either is, so long as the target differs in no other
    cause of the effect's size. The covariates need not be interacted with the treatment.

    Parameters
    ----------
    target : DataFrame, dict or Series
        A row for each of the population's people, or for each kind of them. It needs no outcome.
        Or their means alone, such as ``{"age": 41, "region": {"north": 0.3, "south": 0.7}}``; a
        frame of one row is read so too. A target that lies outside the trial's people is refused.
    weights : str, optional
        The target's column of survey weights or counts.
    by : str or list of str, optional
        The covariates to match on, where the target lacks some of the formula's.
    sites : number
        In a trial with sites, the number of new ones over which the target is spread evenly. Each
        differs from the trial's by what covariates don't explain. ``np.inf`` leaves that out.

    Returns
    -------
    DataArray along `chain` and `draw`, and `arm` if several arms were treated
        Pass it as ``of=`` to `prob_exceeds`, `cost_benefit` or `report`.
        ``rct.ElicitedPrior.from_draws`` makes it the prior of a trial there.

    References
    ----------
    Hainmueller (2012), "Entropy balancing for causal effects". Dahabreh and others (2020),
    "Extending inferences from a randomized trial to a new target population".

    Examples
    --------
    In this simulated trial the effect is a tenth of a person's age.

    >>> rng = np.random.default_rng(1)
    >>> trial = pd.DataFrame({"treat": np.arange(2000) % 2, "age": rng.uniform(20, 60, 2000)})
    >>> trial["y"] = trial.treat * trial.age / 10 + rng.normal(0, 1, 2000)
    >>> fit = rct.fit("y ~ treat + age", trial, seed=1)
    >>> older = fit.rct.transport({"age": 50})
    >>> round(fit.rct.effect().mean().item()), round(older.mean().item())
    (4, 5)
    >>> fit.rct.prob_exceeds(4.5, of=older).item()
    1.0
    """
    return _transported(fit, target, weights, by, sites)[1]


@question(Needs.WHOLE_FIT)
def transport_summary(
    fit: Fit,
    target: Any,
    threshold: float = 0.0,
    prob: float = 0.95,
    *,
    weights: str | None = None,
    by: str | Sequence[str] | None = None,
    sites: float = 1,
) -> xr.Dataset:
    """`transport` as a table, with the balance, and what it would take to change the decision.

    Parameters
    ----------
    target, weights, by, sites
        As for `transport`.
    threshold : number
        The effect at which the decision changes, such as `cost_benefit`'s ``break_even``.
    prob : float
        The probability of the interval.

    Returns
    -------
    Dataset
        ``mean``, ``sd``, ``lower``, ``upper``, ``prob_exceeds``: of the target's effect.
        ``weights_alone``, ``weights_alone_se``: the weighted difference in means.
        ``effective_size``: the number of equally weighted people that the weighted trial is worth.
        ``bias_to_reverse``: the threshold less the mean. An unseen moderator changes the decision
        if its ``difference`` times its ``moderation`` comes to this.
        ``moderation_to_reverse``: the moderation that it needs, if the populations differ in it as
        much as in any covariate. ``times_strongest``: the bias over the largest of ``moves``.

        Along `covariate`:
        ``trial``, ``weighted``, ``target``: the means. ``outside``: the share of the target beyond
        the trial's range. ``difference``: the target's mean less the trial's, in the trial's SDs.
        ``moderation``: the effect's slope per SD, given the others. ``moves``: their product.

    References
    ----------
    Nguyen, Ebnesajjad, Cole and Stuart (2017), "Sensitivity analysis for an unobserved moderator in
    RCT-to-target-population generalization of treatment effects".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + exports_lag1", firms, seed=1)
    >>> table = fit.rct.transport_summary({"exports_lag1": 0.8})
    >>> round(table["weighted"].item(), 3)
    0.8
    >>> table["effective_size"].item() < len(firms)
    True
    """
    check_prob(prob)
    threshold = number(threshold, "threshold")
    found, draws = _transported(fit, target, weights, by, sites)
    spec = fit.spec
    rows = spec.sample
    alone = by_weights_alone(rows, found.weights)

    in_trial = np.average(found.values, axis=0, weights=spec.mass)
    sd = weighted_sd(found.values, spec.mass)
    balance = {
        "trial": in_trial,
        "weighted": np.average(found.values, axis=0, weights=spec.mass * found.weights),
        "target": found.means,
        "outside": found.outside,
        "difference": ((found.means - in_trial) / sd).round(12),
    }
    table = posterior_interval(draws.drop_attrs(), prob)
    table["prob_exceeds"] = (draws.drop_attrs() > threshold).mean(SAMPLE)
    table["weights_alone"] = fit.label(alone.value)
    table["weights_alone_se"] = fit.label(alone.se)
    table["effective_size"] = effective_size(rows.weights * found.weights, rows.size)
    table["bias_to_reverse"] = bias = threshold - table["mean"]
    notes = [unseen_moderator(threshold=threshold)]
    if found.names:
        table = table.assign({name: ("covariate", values) for name, values in balance.items()})
        slopes = moderation(rows, (found.values - in_trial) / sd)
        table["moderation"] = fit.label(slopes, ["covariate"], covariate=found.names)
        table["moves"] = table["difference"] * table["moderation"]
        table["moderation_to_reverse"] = abs(bias) / abs(table["difference"]).max()
        table["times_strongest"] = abs(bias) / abs(table["moves"]).max("covariate")
    if spec.site_term is not None and np.isfinite(sites):
        notes.append(target_in_new_sites(sites=sites))
    return table.assign_attrs(notes=[str(one) for one in notes])


def _transported(
    fit: Fit, target: Any, weights: str | None, by: str | Sequence[str] | None, sites: float
) -> tuple[Target, xr.DataArray]:
    for_reviews = "Make the covariates moderators, and give their values to new_sites()."
    spec = fit.spec.as_trial("Weighting", for_reviews).as_design()
    if spec.offset is not None:
        raise NotApplicableError(
            "With an offset(), the target's effect would depend on its exposure. Fit the rate "
            "itself, with the exposure as weights=."
        )
    if not (isinstance(sites, Real) and float(sites) >= 1):
        raise InputError(f"sites= is a number of new sites, 1 or more, and not {sites!r}.")
    if sites != 1:
        spec.require_sites()
    found = read_target(spec, target, weights, by)
    return found, Transport.of(spec, found, float(sites)).draws(fit)


@note
def unseen_moderator(*, threshold: float) -> str:
    return (
        "The target is taken to differ from the trial only in these covariates. An unseen "
        f"moderator would bring the mean to the threshold of {threshold:g} if its 'difference' "
        "times its 'moderation' were 'bias_to_reverse'. That is 'times_strongest' times the most "
        "that any covariate 'moves' the effect."
    )


@note
def target_in_new_sites(*, sites: float) -> str:
    where = "one new site" if sites == 1 else f"{sites:g} new sites"
    return (
        f"The target is {where}, so its interval includes the variation between sites that "
        "covariates don't explain."
    )
