"""What counts as a success, and what the decision that follows a trial is worth."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesrct.core.errors import InputError, listing
from bayesrct.distributions.arguments import number

_SIGNS = {"higher": 1, "lower": -1, "either": 0}
MULTIPLICITY = (None, "holm", "bonferroni")


@dataclass(frozen=True)
class Rule:
    """When a trial succeeds, and what its decision is worth. Each array has a value by outcome.

    `sign` is 1 where a higher outcome is better, -1 where a lower one is, and 0 where an effect in
    either direction counts. `cost` is by treated arm.
    """

    threshold: np.ndarray
    sign: np.ndarray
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
        multiplicity: str | None,
        value: Any,
        cost: Any,
        cost_per_unit: float,
    ) -> "Rule":
        """Read the keywords of `diagnose_design`."""
        if multiplicity not in MULTIPLICITY:
            raise InputError(f"multiplicity={multiplicity!r} is not None, 'holm' or 'bonferroni'.")
        if value is None and (np.any(cost) or cost_per_unit):
            raise InputError("A cost needs value=, the money that one unit of effect is worth.")
        if value is not None and len(outcomes) > 1 and not isinstance(value, Mapping):
            raise InputError(f"Give value= as a dict by outcome, such as {{{outcomes[0]!r}: 1}}.")
        if any(one is None or np.ndim(one) for one in by_label(cost, arms, "cost", None)):
            raise InputError(
                f"cost= needs one number, or one for each of the arms {listing(arms)}."
            )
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
            multiplicity=multiplicity,
            value=None if value is None else worth,
            cost=_numbers(cost, arms, "cost"),
            cost_per_unit=number(cost_per_unit, "cost_per_unit", 0),
        )

    def evidence(self, above: np.ndarray) -> np.ndarray:
        """The probability of the better side of the threshold; NaN where the fit was refused."""
        sign = self.sign[:, None]
        either = np.maximum(above, 1 - above)
        return np.where(sign == 0, either, np.where(sign > 0, above, 1 - above))

    def succeeds(self, above: np.ndarray, z: float) -> np.ndarray:
        """Whether each effect is a success, at the certainty whose normal quantile is `z`.

        The last axes are the outcomes and the treated arms.
        """
        doubt = (1 - self.evidence(above)).reshape(*above.shape[:-2], -1)
        count = doubt.shape[-1]
        allowed = special.ndtr(-z)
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
