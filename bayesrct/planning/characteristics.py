"""Judge each rehearsal, and average the verdicts into a design's operating characteristics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrct.core.errors import InputError, listing
from bayesrct.design_based.groups import sum_by
from bayesrct.distributions.arguments import number
from bayesrct.planning.rehearsal import Rehearsals
from bayesrct.posterior.integrated import Posteriors

_SIGNS = {"higher": 1, "lower": -1, "either": 0}
MULTIPLICITY = (None, "holm", "bonferroni")
MCSE = "_mcse"
# The interval whose coverage is reported, as in a fit's summary.
INTERVAL = 0.95


@dataclass(frozen=True)
class Rule:
    """When a trial succeeds, and what its decision is worth. Each array has a value by outcome.

    `sign` is 1 where a higher outcome is better, -1 where a lower one is, and 0 where an effect in
    either direction counts. `cost` is by treated arm.
    """

    threshold: np.ndarray
    sign: np.ndarray
    certainty: float
    multiplicity: str | None
    value: np.ndarray | None
    cost: np.ndarray
    cost_per_unit: float

    @classmethod
    def of(
        cls,
        outcomes: list[str],
        arms: list[Any],
        *,
        threshold: Any,
        better: Any,
        certainty: float,
        multiplicity: str | None,
        value: Any,
        cost: Any,
        cost_per_unit: float,
    ) -> "Rule":
        """Read the keywords of `diagnose_design`."""
        if multiplicity not in MULTIPLICITY:
            raise InputError(f"multiplicity={multiplicity!r} is not None, 'holm' or 'bonferroni'.")
        if value is None and (cost or cost_per_unit):
            raise InputError("A cost needs value=, the money that one unit of effect is worth.")
        if value is not None and len(outcomes) > 1 and not isinstance(value, Mapping):
            raise InputError(f"Give value= as a dict by outcome, such as {{{outcomes[0]!r}: 1}}.")
        worth = _numbers(value or 0, outcomes, "value")
        directions = [
            ("lower" if money < 0 else "higher") if own is None else own
            for own, money in zip(by_label(better, outcomes, "better", None), worth, strict=True)
        ]
        if not all(isinstance(own, str) and own in _SIGNS for own in directions):
            raise InputError(f"better={better!r} is not one of {listing(_SIGNS)}.")
        return cls(
            threshold=_numbers(threshold, outcomes, "threshold"),
            sign=np.array([_SIGNS[own] for own in directions]),
            certainty=number(certainty, "certainty", 0.5, 1, strict=True),
            multiplicity=multiplicity,
            value=None if value is None else worth,
            cost=_numbers(cost, arms, "cost"),
            cost_per_unit=number(cost_per_unit, "cost_per_unit", 0),
        )

    def evidence(self, above: np.ndarray) -> np.ndarray:
        """The probability of the better side of the threshold; zero where the fit was refused."""
        sign = self.sign[:, None]
        either = np.maximum(above, 1 - above)
        return np.nan_to_num(np.where(sign == 0, either, np.where(sign > 0, above, 1 - above)))

    def succeeds(self, above: np.ndarray) -> np.ndarray:
        """Whether each effect is a success. The last axes are the outcomes and the treated arms."""
        doubt = (1 - self.evidence(above)).reshape(*above.shape[:-2], -1)
        count = doubt.shape[-1]
        allowed = 1 - self.certainty
        if self.multiplicity != "holm":
            passes = doubt < allowed / (count if self.multiplicity else 1)
            return passes.reshape(above.shape)
        order = np.argsort(doubt, axis=-1)
        in_turn = np.take_along_axis(doubt, order, -1) < allowed / np.arange(count, 0, -1)
        in_turn = np.logical_and.accumulate(in_turn, axis=-1)
        return np.take_along_axis(in_turn, np.argsort(order, axis=-1), -1).reshape(above.shape)

    def net_benefit(self, mean: np.ndarray, truth: np.ndarray, enrolled: np.ndarray) -> np.ndarray:
        """What is truly gained by adopting the arm of the largest expected gain, if any has one."""
        assert self.value is not None
        expected = np.nan_to_num(self.value @ mean - self.cost, nan=-np.inf)
        best = expected.argmax(axis=-1)[..., None]
        gain = np.take_along_axis(self.value @ truth - self.cost, best, -1)[..., 0]
        return gain * (expected.max(axis=-1) > 0) - self.cost_per_unit * enrolled


@dataclass(frozen=True)
class Verdicts:
    """How each rehearsal ended. Every array starts with the axes (scenario, rehearsal)."""

    posteriors: Posteriors
    success: np.ndarray
    enrolled: np.ndarray

    @classmethod
    def at_last_look(cls, rehearsals: Rehearsals, rule: Rule) -> "Verdicts":
        """Of trials that run to their end."""
        last = Posteriors(*(field[-1] for field in rehearsals.posteriors))
        enrolled = np.broadcast_to(rehearsals.enrolled[-1], last.mean.shape[:2])
        return cls(last, rule.succeeds(last.above), enrolled)


def characteristics(
    rehearsals: Rehearsals, verdicts: Verdicts, rule: Rule
) -> dict[str, np.ndarray]:
    """Each figure and its Monte Carlo error, by scenario. Scenario 0 has no effect to find.

    Those of single effects go on with the axes of the outcomes and the treated arms.
    """
    posteriors = verdicts.posteriors
    covers = np.abs(posteriors.below_truth - 0.5) < INTERVAL / 2
    of_trials = {
        "power": verdicts.success,
        "bias": posteriors.mean - rehearsals.truth,
        "coverage": np.where(np.isnan(posteriors.mean), np.nan, covers),
        "posterior_sd": posteriors.sd,
        "expected_n": verdicts.enrolled,
    }
    if verdicts.success[0, 0].size > 1:
        of_trials["power_any"] = verdicts.success.any(axis=(2, 3))
        of_trials["power_all"] = verdicts.success.all(axis=(2, 3))
    if rule.value is not None:
        of_trials["expected_net_benefit"] = rule.net_benefit(
            posteriors.mean, rehearsals.truth, verdicts.enrolled
        )
    if (is_refused := np.isnan(posteriors.mean).any(axis=(2, 3))).any():
        of_trials["refused"] = is_refused
    found = {}
    for name, values in of_trials.items():
        found[name], found[name + MCSE] = average(values, rehearsals.assignment)
    return found


def average(values: np.ndarray, assignment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean along axis 1 of the values that are known, and its Monte Carlo error.

    Rehearsals that share an assignment are a cluster. They are never taken to be better than
    independent ones.
    """
    values = np.moveaxis(values, 1, 0).astype(float)
    count = (~np.isnan(values)).sum(axis=0)
    with np.errstate(invalid="ignore"):
        mean = np.nansum(values, axis=0) / count
        errors = np.nan_to_num(values - mean).reshape(len(values), -1)
        variances = [
            (own**2).sum(axis=0) * len(own) / (len(own) - 1)
            for own in (errors, sum_by(assignment, errors))
        ]
        return mean, np.sqrt(np.max(variances, axis=0)).reshape(mean.shape) / count


def by_label(given: Any, labels: list[Any], name: str, default: Any) -> list[Any]:
    """A keyword's value for each label: one for all, or a dict that may leave some out."""
    if not isinstance(given, Mapping):
        return [given] * len(labels)
    named = {str(label).strip(): value for label, value in given.items()}
    if unknown := set(named) - set(map(str, labels)):
        raise InputError(f"{name}= names {listing(sorted(unknown))}, and takes {listing(labels)}.")
    return [named.get(str(label), default) for label in labels]


def _numbers(given: Any, labels: list[Any], name: str) -> np.ndarray:
    return np.array([number(own, name) for own in by_label(given, labels, name, 0)])
