"""A rule for whom to treat, in the user's columns and units."""

import json
import textwrap
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.core.keywords import checks_keywords, on_public_methods
from bayesrct.core.readable import prints_as_tables
from bayesrct.data.encoder import Coding
from bayesrct.data.frame import as_pandas
from bayesrct.heterogeneity.tables import SIGNIFICANCE, WIDTH, format_table, one_sided_p
from bayesrct.posterior import record

NO_ONE = "no one"
EVERYONE = "everyone"
AT_RANDOM = "at random"
_GAINS_ARE_HELD_OUT = (
    "Gains are net of costs, for each member of the population. They are those of rules chosen on "
    "half the trial and tested on the other half."
)


@dataclass(frozen=True)
class Condition:
    """That the column at this position is among some `levels`, or else above one number
    and at most another.
    """

    column: int
    takes_missing: bool
    levels: list[int] | None = None
    above: float = -np.inf
    at_most: float = np.inf

    def and_also(self, other: "Condition") -> "Condition":
        """One condition from two on the same column."""
        levels = self.levels
        if self.levels is not None and other.levels is not None:
            levels = [level for level in self.levels if level in other.levels]
        return Condition(
            column=self.column,
            takes_missing=self.takes_missing and other.takes_missing,
            levels=levels,
            above=max(self.above, other.above),
            at_most=min(self.at_most, other.at_most),
        )

    def holds(self, values: np.ndarray) -> np.ndarray:
        """Mark the values, as a coding reads them, that meet it."""
        if self.levels is None:
            is_inside = (values > self.above) & (values <= self.at_most)
        else:
            is_inside = np.isin(values, self.levels)
        return np.where(np.isnan(values), self.takes_missing, is_inside)

    def words(self, coding: Coding, trial_values: np.ndarray) -> str:
        """Such as "age is above 41"."""
        seen = np.unique(trial_values[~np.isnan(trial_values)])
        inside = seen[self.holds(seen)]
        if len(inside) == 0:
            return f"{coding.stem} is missing"
        if len(inside) == len(seen) and not self.takes_missing:
            return f"{coding.stem} is not missing"
        if coding.levels is not None:
            text = " or ".join(repr(coding.levels[int(code)]) for code in inside)
        elif len(seen) == 2:
            text = _number_text(_as_written(inside)[0])
        else:
            bounds = {"above": self.above, "at most": self.at_most}
            text = " and ".join(
                f"{word} {_number_text(end)}" for word, end in bounds.items() if np.isfinite(end)
            )
        if self.takes_missing:
            text += " (or missing)"
        return f"{coding.stem} is {text}"


def _number_text(number: float) -> str:
    """In full. Four digits may be a year, and take no comma."""
    return f"{number:,.15g}" if abs(number) >= 10_000 else f"{number:.15g}"


def _percent(share: float) -> str:
    """Only a rule that treats all, or none, is said to treat 100% or 0%."""
    if 0.99 < round(share, 9) < 1:
        return "over 99%"
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"


def _as_written(values: np.ndarray) -> np.ndarray:
    """Undo single precision, in which a Stata file's 0.3 is 0.30000001 and so would not
    be "at most 0.3".
    """
    distinct, positions = np.unique(values, return_inverse=True)
    single = distinct.astype(np.float32)
    if not np.array_equal(single, distinct, equal_nan=True):
        return values
    return np.where(distinct % 1 == 0, distinct, single.astype(str).astype(float))[positions]


@on_public_methods(checks_keywords)
class Policy:
    """A rule for whom to treat, and what it is worth. Print it to read both. `result.hte.policy`
    makes one.

    Parameters
    ----------
    dataset
        The `dataset` of another rule.

    Attributes
    ----------
    dataset
        The rule and its gains, with no unit's data. It is all that `rct.save(rule, path)` writes.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> rule = rct.causal_forest("wealth ~ age + savings", homes, **quick).hte.policy(
    ...     depth=1, cost=2.5
    ... )
    >>> rct.Policy(rule.dataset).sentences
    ['Treat if age is above ...', 'Treat no one else.']
    """

    def __init__(self, dataset: xr.Dataset) -> None:
        if not isinstance(dataset, xr.Dataset) or "clauses" not in dataset.attrs:
            raise InputError(
                "This is not the dataset of a rule. Make a rule with result.hte.policy()."
            )
        self.dataset = dataset

    @classmethod
    def _of(
        cls,
        gains: xr.Dataset,
        *,
        clauses: list[list[Condition]],
        codings: dict[int, Coding],
        sentences: list[str],
        share: float,
    ) -> "Policy":
        """The rule that treats whoever meets every condition of some clause.

        `codings` read the columns named.
        """
        stored_clauses = [[asdict(condition) for condition in clause] for clause in clauses]
        dataset = gains.assign_attrs(
            clauses=json.dumps(stored_clauses),
            codings=json.dumps(record.encode(codings, path="codings", arrays={})),
            sentences=json.dumps(sentences),
            share=share,
        )
        return cls(dataset)

    @property
    def sentences(self) -> list[str]:
        """The rule in words."""
        return json.loads(self.dataset.attrs["sentences"])

    @property
    def share(self) -> float:
        """The share of the population that the rule treats."""
        return float(self.dataset.attrs["share"])

    @property
    @prints_as_tables
    def gains(self) -> xr.Dataset:
        """The held-out net gain for each member of the population, with its error, interval and
        p-value.

        Along `against`, it is set against treating "no one", "everyone", and the same share "at
        random". The last is what the choice of people adds, and is zero if all have the same effect
        and cost.
        """
        return self.dataset.drop_attrs()

    @property
    def value(self) -> float:
        """The held-out net gain over treating no one, for each member of the
        population, treated or not.
        """
        return self.dataset["estimate"].sel(against=NO_ONE).item()

    @property
    def beats_blanket(self) -> bool:
        """Whether it was shown to beat both treating everyone and treating no one, each
        at 5%, one-sided.
        """
        return all(
            one_sided_p(self.gains.sel(against=blanket)) < SIGNIFICANCE
            for blanket in (NO_ONE, EVERYONE)
        )

    def predict(self, data: Any) -> pd.Series:
        """Say whom the rule treats.

        Parameters
        ----------
        data
            A pandas or polars frame with the columns that the rule names. A missing value meets a
            condition only if the rule says so, which it can only for a column that had missing
            values in the trial.

        Returns
        -------
        pandas.Series
            True for each row to treat, under the frame's own index.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> rule = rct.causal_forest("wealth ~ age + savings", homes, **quick).hte.policy(
        ...     depth=1, cost=2.5
        ... )
        >>> rule.predict(pd.DataFrame({"age": [22, 60]})).tolist()
        [False, True]
        """
        frame = as_pandas(data)
        codings = record.decode(self.dataset.attrs["codings"], arrays={})
        values = {
            position: _as_written(coding.read(frame)[:, 0]) for position, coding in codings.items()
        }
        is_treated = np.zeros(len(frame), bool)
        for clause in json.loads(self.dataset.attrs["clauses"]):
            meets_all = np.ones(len(frame), bool)
            for stored in clause:
                condition = Condition(**stored)
                meets_all &= condition.holds(values[condition.column])
            is_treated |= meets_all
        return pd.Series(is_treated, index=frame.index, name="treat")

    def _verdict(self) -> str:
        share = _percent(self.share)
        if self.beats_blanket:
            return (
                f"This rule treats {share} of the population. It beats both treating everyone and "
                "treating no one."
            )
        gains = self.gains["estimate"]
        better = EVERYONE if gains.sel(against=NO_ONE) > gains.sel(against=EVERYONE) else NO_ONE
        return (
            "No rule was shown to beat treating everyone or no one. The one above, which treats "
            f"{share}, fits the trial best, but may fit only its noise. Of those two, treating "
            f"{better} looks better."
        )

    def __repr__(self) -> str:
        rows = {
            f"Gain over treating {name}": self.gains.sel(against=name)
            for name in (NO_ONE, EVERYONE, AT_RANDOM)
        }
        parts = [
            "\n".join(
                textwrap.fill(sentence, WIDTH, subsequent_indent="  ")
                for sentence in self.sentences
            ),
            textwrap.fill(self._verdict(), WIDTH),
            format_table(rows),
            textwrap.fill(_GAINS_ARE_HELD_OUT, WIDTH),
        ]
        return "\n\n".join(parts)
