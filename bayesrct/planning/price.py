"""What informative priors are worth to a design, and what they cost it."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.core.errors import BayesRCTError
from bayesrct.decisions.diagnosed import BY_CONTROL_MEAN, MCSE, WITHOUT_PRIOR
from bayesrct.distributions.density import frozen
from bayesrct.distributions.worth import worth, worth_of_rate
from bayesrct.families import get_family
from bayesrct.families.links import LOGIT
from bayesrct.planning.analysis import Analyst
from bayesrct.planning.characteristics import average
from bayesrct.planning.rehearsal import analyst_of, rehearse
from bayesrct.planning.study import Study
from bayesrct.planning.truths import true_effects

# A posterior that must be sampled gets no more rehearsals than this at each control mean.
_MOST_SAMPLED = 100


def with_price(study: Study, found: xr.Dataset, effect: Any) -> xr.Dataset:
    """Add the same trials' figures under default priors, and what the user's are worth.

    With a prior on the control mean, add the successes at other true control means.
    """
    design = study.design
    if not design.protocol.priors:
        return found
    plain = replace(study, design=replace(design, protocol=replace(design.protocol, priors={})))
    effect = found["effect"].to_numpy() if "effect" in found.dims else effect
    without = plain.at(found["n"].to_numpy().tolist(), effect)
    for name in ("power", "false_positive_rate"):
        found[name + WITHOUT_PRIOR] = without[name]
        found[name + WITHOUT_PRIOR + MCSE] = without[name + MCSE]

    chosen = chosen_size(found)
    n = chosen["n"].item()
    analyst = analyst_of(design, n, study.rule.threshold)
    found = found.assign(_worth(study, plain, analyst, n))
    if "certainty" in chosen:
        z = np.atleast_1d(special.ndtri(chosen["certainty"].to_numpy()))
        study = replace(study, stopping=replace(study.stopping, z=z, alpha=None))
    one_effect = None if "effect" in found.dims else effect
    return found.merge(_by_control_mean(study, analyst, n, one_effect))


def chosen_size(found: xr.Dataset) -> xr.Dataset:
    """Of several sizes, the first that reaches any target, or else the largest."""
    if "n" not in found.dims:
        return found
    sizes = np.sort(found["n"].to_numpy())
    required = found["required_n"].max().item() if "required_n" in found else np.inf
    return found.sel(n=sizes[min(np.searchsorted(sizes, required), len(sizes) - 1)])


def _worth(study: Study, plain: Study, analyst: Analyst, n: int) -> xr.Dataset:
    """In people of this design, whose clusters and covariates set what each one tells."""
    models = analyst.models
    unit_variance = n * plain.standard_errors(n) ** 2
    of_effects = np.full(unit_variance.shape, np.nan)
    of_controls = np.full(len(models), np.nan)
    for at, model in enumerate(models):
        for arm, key in enumerate(model.spec.effect_keys):
            if model.is_given(key):
                of_effects[at, arm] = _counted(model.prior(key), unit_variance[at, arm])
        if model.is_given(key := model.spec.columns[0].name):
            is_rate = get_family(model.spec.family).link is LOGIT
            control, treated = np.bincount(model.spec.arms.codes)[:2] / len(model.spec.y)
            of_one_control = unit_variance[at, 0] / (1 / control + 1 / treated)
            of_controls[at] = _counted(model.prior(key), None if is_rate else of_one_control)
    figures = {"prior_worth": of_effects, "control_prior_worth": of_controls}
    return study.labelled(
        {name: ((), one) for name, one in figures.items() if not np.isnan(one).all()}
    )


def _counted(prior: Any, unit_variance: float | None) -> float:
    try:
        curve = frozen(prior)
        return worth_of_rate(curve) if unit_variance is None else worth(curve, unit_variance)
    except BayesRCTError:
        # No number of units could fix a value, or rule one out.
        return np.inf


def _by_control_mean(study: Study, analyst: Analyst, n: int, effect: Any) -> xr.Dataset:
    """False positives, and the power for any one `effect`, as the control mean leaves its prior."""
    design, rule = study.design, study.rule
    model, *others = analyst.models
    if others or not model.is_given(key := model.spec.columns[0].name):
        return xr.Dataset()
    (response,) = design.population.responses
    low, median, high = np.ravel(frozen(model.prior(key)).ppf([0.16, 0.5, 0.84]))
    reach = 3 * np.hypot((high - low) / 2, np.nanmax(model.spec.as_trial().ols.estimates.se))
    least, most = np.clip([median - reach, median + reach], *np.add(response.mean, response.limits))
    # About nine round values.
    step = float(f"{(most - least) / 9:.1g}")
    means = (step * np.arange(np.floor(least / step + 1e-6) + 1, most / step - 1e-6)).round(12)

    trials = study.trials if analyst.priors else min(study.trials, _MOST_SAMPLED)
    effects = true_effects(design, effect, rule.threshold, trials, study.seed)
    drifts = np.tile(means - response.mean, len(effects))
    wanted = effects.repeat(len(means), axis=0)
    room = np.subtract.outer(response.limits, drifts)[..., None, None, None]
    possible = wanted.clip(*room)
    rehearsals = rehearse(design, analyst, n, possible, study.seed, study.stopping.looks, drifts)
    success = study.stopping.ends(rule, rehearsals.posteriors.above)[1].any(axis=(2, 3))
    rates = average(success, rehearsals.assignment)
    # A rate of 0.9 has no room for an effect of 0.3.
    rates[:, (possible != wanted).mean(axis=(1, 2, 3)) > 0.5] = np.nan

    found = xr.Dataset(coords={"control_mean": means})
    for name, (rate, error) in zip(
        ("false_positive_rate", "power"), np.split(rates, len(effects), 1), strict=False
    ):
        found[name + BY_CONTROL_MEAN] = ("control_mean", rate)
        found[name + BY_CONTROL_MEAN + MCSE] = ("control_mean", error)
    return found
