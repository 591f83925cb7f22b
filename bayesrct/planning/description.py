"""Say what a diagnosis assumed, in sentences that can go into a pre-analysis plan."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.decisions.diagnosed import BY_CONTROL_MEAN, WITHOUT_PRIOR
from bayesrct.distributions.arguments import is_prior
from bayesrct.distributions.reading import as_distribution
from bayesrct.planning.price import chosen_size
from bayesrct.planning.stopping import Stopping
from bayesrct.planning.study import Study
from bayesrct.planning.truths import has_prior, is_curve

_SIDES = {1: "above", -1: "below", 0: "on one side of"}


def described(study: Study, effect: Any, found: xr.Dataset) -> dict[str, Any]:
    """The attributes of a diagnosis: plain text and numbers, which a file can hold."""
    design = study.design
    attrs: dict[str, Any] = {
        "units": design.population.description,
        "assignment": _assignment(study),
        "analysis": _analysis(study),
        "success": _success(study, found),
    }
    if len(study.stopping.looks) > 1:
        attrs["looks"] = _looks(study.stopping)
    if effect is not None and not is_curve(effect):
        is_assurance = "; power is averaged over it, and so is assurance" * has_prior(effect)
        attrs["true effect"] = _stated(effect) + is_assurance
    labels = design.protocol.analysed_arms.labels
    if design.attrition.any():
        attrs["attrition"] = f"{_by_arm(labels, design.attrition)}, at random"
    if (design.compliance < 1).any():
        attrs["take-up"] = (
            f"{_by_arm(labels, design.takeup)}. The true effect is on one who takes the treatment"
        )
    notes = list(_notes(study, found))
    attrs |= {"trials": int(study.trials), "seed": study.seed}
    return attrs | ({"notes": " ".join(notes)} if notes else {})


def _assignment(study: Study) -> str:
    protocol = study.design.protocol
    cluster, strata = protocol.keywords["cluster"], protocol.keywords["strata"]
    who = "Units" if cluster in (None, strata) else f"Whole clusters ({cluster})"
    where = "" if strata is None else f" inside strata ({strata})"
    if protocol.rollout:
        (starts,) = protocol.arms.factors.values()
        return f"{who}{where}, to start in period {_by_arm(starts, protocol.arms.shares, '')}"
    arms = protocol.analysed_arms
    return f"{who}{where}: {_by_arm(arms.labels[arms.codes], protocol.arms.shares, each=True)}"


def _analysis(study: Study) -> str:
    protocol = study.design.protocol
    families = dict.fromkeys(outcome.family for outcome in protocol.outcomes)
    keywords = ("weights", "unit", "time", "baseline", "endpoint", "dropout", "horizon")
    stated = [
        f"{name} = {protocol.keywords[name]}"
        for name in keywords
        if protocol.keywords[name] is not None
    ]
    if protocol.keywords["likelihood"] != "design":
        stated.append("the model as written")
    priors = f"priors {_stated(protocol.priors)}" if protocol.priors else "default priors"
    return "; ".join([" ".join(protocol.text.split()), ", ".join(families), *stated, priors])


def _success(study: Study, found: xr.Dataset) -> str:
    rule, stopping = study.rule, study.stopping
    sides = [f"{_SIDES[sign]} {at:g}" for sign, at in zip(rule.sign, rule.threshold, strict=True)]
    if len(set(sides)) > 1:
        outcomes = study.design.protocol.outcomes
        sides = [f"{side} ({one.name})" for side, one in zip(sides, outcomes, strict=True)]
    certainty = special.ndtr(stopping.z)
    if stopping.alpha is not None:
        certainty = np.atleast_1d(chosen_size(found)["certainty"])
    levels = ", ".join(map(_certainty, certainty if np.ptp(certainty) else certainty[:1]))
    text = (
        f"A posterior probability of over {levels}{' in turn' * bool(np.ptp(certainty))} that the "
        f"effect is {', or '.join(dict.fromkeys(sides))}"
    )
    if rule.multiplicity:
        text += f", made stricter for several effects by {rule.multiplicity.title()}'s rule"
    if stopping.alpha is not None:
        text += f". This holds false positives to {100 * stopping.alpha:.3g}%{_at_size(found)}"
    return text


def _certainty(probability: float) -> str:
    """With three digits of the doubt that it allows."""
    digits = 2 - int(np.floor(np.log10(max(100 - 100 * probability, 1e-9))))
    return f"{100 * probability:.{digits}f}".rstrip("0").rstrip(".") + "%"


def _at_size(found: xr.Dataset) -> str:
    return f" with {chosen_size(found)['n'].item():,} people" if "n" in found.dims else ""


def _looks(stopping: Stopping) -> str:
    shares = ", ".join(f"{100 * share:.3g}%" for share in stopping.looks)
    text = f"After {shares} of the people. The trial stops at the first success"
    if stopping.futility.any():
        levels = dict.fromkeys(f"{100 * one:.3g}%" for one in stopping.futility[:-1])
        text += f", or for futility if that probability is under {', then '.join(levels)}"
    return text


def _notes(study: Study, found: xr.Dataset) -> Iterator[str]:
    """What a reader of the figures should not miss."""
    chosen = chosen_size(found)
    rate = chosen.get("false_positive_rate_any", chosen["false_positive_rate"]).item()
    if len(study.stopping.looks) > 1 and study.stopping.alpha is None:
        yield (
            f"Over all looks, {rate:.1%} of trials with no effect succeed. alpha= finds the "
            "certainty that holds that to a given rate."
        )
    if (
        without := chosen.get("false_positive_rate" + WITHOUT_PRIOR)
    ) is not None and not without.dims:
        yield (
            f"With no effect, {rate:.1%} of trials succeed under the priors, and "
            f"{without.item():.1%} without them{_at_size(found)}."
        )
    if (rates := found.get("false_positive_rate" + BY_CONTROL_MEAN)) is not None:
        assumed = study.design.population.responses[0].mean
        worst = rates.to_series().idxmax()
        yield (
            f"That is if the control mean is {assumed:.3g}. If it is {worst:g}, borrowing makes it "
            f"{rates.max().item():.1%}."
        )
    elif "control_prior_worth" in found:
        yield "For what borrowing costs if a control mean has moved, diagnose that outcome alone."
    if "refused" in found:
        yield (
            "In some rehearsals the trial could not be analysed, as when no one had an event or an "
            "arm was lost. Those are `refused`: they count as failures, and not in the bias."
        )
    if any(
        found[name].isnull().any() for name in ("smallest_effect", "required_n") if name in found
    ):
        yield "Where no size or effect is given, power did not cross the target in this range."


def _by_arm(labels: Any, rates: np.ndarray, word: str = "arm ", *, each: bool = False) -> str:
    if word and not each and np.ptp(rates) == 0:
        return f"{100 * rates[0]:.3g}% in each arm"
    pairs = zip(labels, rates, strict=True)
    return ", ".join(f"{word}{label} ({100 * rate:.3g}%)" for label, rate in pairs)


def _stated(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_stated(own)}" for name, own in value.items())
    return str(as_distribution(value)) if is_prior(value) else f"{float(value):g}"
