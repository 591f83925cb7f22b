"""Say what a diagnosis assumed, and lay it out as a table for a pre-analysis plan."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.distributions.arguments import is_prior
from bayesrct.distributions.reading import as_distribution
from bayesrct.planning.study import Study
from bayesrct.planning.truths import has_prior, is_curve

_SIDES = {1: "above", -1: "below", 0: "on one side of"}


def described(study: Study, formula: str, effect: Any, found: xr.Dataset) -> dict[str, Any]:
    """The attributes of a diagnosis: plain text and numbers, which a file can hold."""
    design = study.design
    attrs: dict[str, Any] = {
        "units": design.population.description,
        "assignment": _assignment(study),
        "analysis": _analysis(study, formula),
        "success": _success(study),
    }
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
    notes = []
    if "refused" in found:
        notes.append(
            "In some rehearsals the trial could not be analysed, as when no one had an event or an "
            "arm was lost. Those are `refused`: they count as failures, and not in the bias."
        )
    if any(
        found[name].isnull().any() for name in ("smallest_effect", "required_n") if name in found
    ):
        notes.append(
            "Where no size or effect is given, power did not cross the target in this range."
        )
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


def _analysis(study: Study, formula: str) -> str:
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
    return "; ".join([" ".join(formula.split()), ", ".join(families), *stated, priors])


def _success(study: Study) -> str:
    rule = study.rule
    sides = [f"{_SIDES[sign]} {at:g}" for sign, at in zip(rule.sign, rule.threshold, strict=True)]
    if len(set(sides)) > 1:
        outcomes = study.design.protocol.outcomes
        sides = [f"{side} ({one.name})" for side, one in zip(sides, outcomes, strict=True)]
    text = (
        f"A posterior probability of over {100 * rule.certainty:.4g}% that the effect is "
        f"{', or '.join(dict.fromkeys(sides))}"
    )
    if rule.multiplicity:
        text += f", made stricter for several effects by {rule.multiplicity.title()}'s rule"
    return text


def _by_arm(labels: Any, rates: np.ndarray, word: str = "arm ", *, each: bool = False) -> str:
    if word and not each and np.ptp(rates) == 0:
        return f"{100 * rates[0]:.3g}% in each arm"
    pairs = zip(labels, rates, strict=True)
    return ", ".join(f"{word}{label} ({100 * rate:.3g}%)" for label, rate in pairs)


def _stated(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_stated(own)}" for name, own in value.items())
    return str(as_distribution(value)) if is_prior(value) else f"{float(value):g}"
