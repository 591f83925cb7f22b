"""What the user asks of a report, read and checked: the money, and the words for things."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.data.frame import label_text
from bayesrct.decisions.cost_benefit import cost_benefit, decide_over, read_costs
from bayesrct.decisions.gains import Gain, read_values
from bayesrct.distributions.arguments import money_per_effect, number
from bayesrct.elicitation.questions import read_text
from bayesrct.models.specification import ReviewSpecification, TrialSpecification
from bayesrct.posterior.fit import OF, Fit

_DECIDED_ON = [of for of in OF if of != "sites"]


@dataclass(frozen=True)
class Terms:
    """The keywords of `cost_benefit`.

    `costs` has each treated arm's equally likely costs, and `values` is by outcome.
    """

    costs: list[np.ndarray]
    values: dict[str, float]
    of: str
    cost_offered: float
    discount: float | None

    def stated_cost(self, arm: int) -> float:
        """The figure that the reader sees and changes: the cost, or an uncertain one's
        mean to four digits.
        """
        costs = self.costs[arm]
        return float(costs[0]) if len(costs) == 1 else float(f"{costs.mean():.4g}")

    def decide(self, gains: Mapping[str, Gain]) -> xr.Dataset:
        """`cost_benefit` along `arm` and `outcome`, however many there are.

        One arm is chosen, or not, against doing nothing.
        """
        gains = {name: gain.along_arms() for name, gain in gains.items()}
        return decide_over(gains, self.costs, self.values, self.cost_offered)


@dataclass(frozen=True)
class Vocabulary:
    """The reader's words. Effects on an outcome of yes or no are shown in percentage points."""

    labels: dict[str, str]
    outcome: str
    arms: list[str]
    per: str
    outcome_unit: str
    currency: str
    is_yes_or_no: bool

    @property
    def scale(self) -> float:
        """What an effect is multiplied by, to be shown."""
        return 100.0 if self.is_yes_or_no else 1.0

    def of(self, label: object) -> str:
        """The user's word for a column, site or prior."""
        return self.labels.get(label_text(label), str(label))

    def of_level(self, column: str, level: object) -> str:
        """The same for a column's level, whose key may be `column=level`, since many
        columns have a 0 and a 1.
        """
        return self.labels.get(label_text(f"{column}={level}"), f"{self.of(column)}: {level}")


def read_terms(fit: Fit, cost: Any, value: Any, of: str, cost_offered: Any, discount: Any) -> Terms:
    """Check the money, by putting it to the fit as it stands."""
    if of not in _DECIDED_ON and fit.target is None:
        raise InputError(
            f"A report's of= is one of {listing(_DECIDED_ON)}, not {of!r}. It shows each site "
            "anyway."
        )
    if isinstance(fit.spec, ReviewSpecification) and len(fit.spec.effects) > 1:
        raise NotApplicableError(
            "A report puts a value on one outcome, and this review has several. Fit one alone."
        )
    cost_benefit(fit, cost, value, of, cost_offered=cost_offered, discount=discount)
    costs = read_costs(fit, cost)
    if any(len(own) > 1 and own.mean() <= 0 for own in costs):
        raise InputError(
            "A report's reader scales an uncertain cost up or down, so its mean must be above zero."
        )
    return Terms(
        costs=costs,
        values=read_values(fit, value)
        if fit.has_outcomes
        else {fit.spec.outcome: money_per_effect(value)},
        of=of,
        cost_offered=number(cost_offered, "cost_offered", 0),
        discount=None if discount is None else number(discount, "discount", 0, 1),
    )


def read_names(
    fit: Fit, name: str, labels: Any, per: Any, outcome_unit: Any, currency: Any
) -> Vocabulary:
    """Check the user's words, for the fit of one outcome, which `c(...)` may have renamed."""
    if labels is not None and not isinstance(labels, Mapping):
        raise InputError(f"Give labels as a dict, such as {{{name!r}: 'yearly profit'}}.")
    words = {}
    for key, text in (labels or {}).items():
        words[label_text(key)] = read_text(text, f"labels[{key!r}]", required=True)
    currency = read_text(currency, "currency")
    if currency[-1:].isalpha():
        currency += "\N{NO-BREAK SPACE}"

    spec = fit.spec
    arms = [words.get(label_text(label), str(label)) for label in spec.effect_labels]
    if len(set(arms)) < len(arms):
        raise InputError(f"The arms' labels must differ, but are {listing(arms)}.")
    are_units = (
        isinstance(spec, TrialSpecification) and not spec.is_of_cells and spec.offset is None
    )
    is_yes_or_no = are_units and bool(np.isin(spec.sample.as_observed().y, (0, 1)).all())
    if isinstance(outcome_unit, Mapping):
        outcome_unit = outcome_unit.get(name)
    outcome = name
    if spec.recorded is not None and spec.recorded.horizon is not None:
        outcome = f"time without the event, up to {spec.recorded.horizon:g}"
    return Vocabulary(
        labels=words,
        outcome=words.get(label_text(name), outcome),
        arms=arms,
        per=read_text(per, "per", required=True),
        outcome_unit=read_text(outcome_unit, "outcome_unit")
        or ("case" if is_yes_or_no else "unit"),
        currency=currency,
        is_yes_or_no=is_yes_or_no,
    )
