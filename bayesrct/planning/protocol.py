"""How a trial will be run and analysed: all that a rehearsal needs to know but its units."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.api.fit import Model
from bayesrct.data.arms import read_arms
from bayesrct.data.factorial import Factorial
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import unused_name
from bayesrct.data.grouping import Grouping
from bayesrct.data.read_trial import read_outcomes
from bayesrct.data.several_outcomes import formulas_by_outcome, has_several_outcomes
from bayesrct.data.terms import PAIRS, Formula
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.families import get_family
from bayesrct.families.baseline import BaselineFamily
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.trial.build import plain_sample
from bayesrct.models.trial.options import Options
from bayesrct.planning.arms import Arms
from bayesrct.planning.rule import by_label


@dataclass(frozen=True)
class Outcome:
    """An outcome as the user's formula has it, and the `columns` that hold its simulated values."""

    name: str
    written: Formula
    family: str
    columns: tuple[str, ...]

    @classmethod
    def of(cls, name: str | None, text: str, family: str, frame: pd.DataFrame | None) -> "Outcome":
        """A call such as `np.log(y)` gets a column of its own, since the effect is on its scale."""
        get_family(family)
        written = expand_formula(text, frame)
        left = written.outcome
        parts = left.members if left.function in PAIRS else (left,)
        taken = pd.DataFrame() if frame is None else frame
        columns = tuple(
            part.name if part.function is None else unused_name(taken, part.name.replace("`", ""))
            for part in parts
        )
        return cls(name or left.name, written, family, columns)

    @property
    def left_side(self) -> str:
        """That of a formula on the simulated columns. `cbind` is simulated as `p`."""
        quoted = ", ".join(f"`{name}`" for name in self.columns)
        if len(self.columns) == 1:
            return quoted
        return f"{'Surv' if get_family(self.family).is_censored else 'p'}({quoted})"

    @cached_property
    def parsed(self) -> Formula:
        """Its formula, on the simulated columns."""
        return expand_formula(f"{self.left_side} ~{self.written.text.partition('~')[2]}")

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """Its values, as (row, part)."""
        family = get_family(self.family)
        if isinstance(family, BaselineFamily):
            return family.read(self.written.outcome, frame).y.reshape(len(frame), -1)
        y, trials = read_outcomes(self.written, frame)
        return y[:, None] if trials is None else np.column_stack([y, trials])


@dataclass(frozen=True)
class Protocol:
    """The arms and the analysis. `keywords` are `fit`'s, but for the priors.

    In a `rollout` the `arms` are the starting periods, and the analysis has two.
    """

    text: str
    outcomes: tuple[Outcome, ...]
    arms: Arms
    keywords: dict[str, Any]
    priors: Mapping[str, Any]
    rollout: bool = False

    @cached_property
    def analysed_arms(self) -> Grouping:
        """Each of `arms` as the analysis numbers and names it: with the control first."""
        if self.rollout:
            return Grouping(self.keywords["treatment"], np.arange(2), np.arange(2))
        # Twice each, since an arm of one row would be taken for a slip.
        frame = pd.DataFrame(self.arms.columns(np.tile(np.arange(len(self.arms)), 2)))
        arms = arms_in(frame, list(self.arms.factors), self.keywords["control"])
        return Grouping(arms.name, arms.codes[: len(self.arms)], arms.labels)

    @cached_property
    def formula(self) -> str:
        """The user's `text`, on the simulated columns."""
        left = self.outcomes[0].left_side
        if has_several_outcomes(self.text):
            named = [f"`{one.name.replace('`', '')}` = {one.left_side}" for one in self.outcomes]
            left = f"c({', '.join(named)})"
        return f"{left} ~{self.text.partition('~')[2]}"

    def models(self, frame: pd.DataFrame) -> tuple[BayesianModel, ...]:
        """What `fit` would sample for each outcome of a simulated trial."""
        return models_of(self.formula, frame, priors=self.priors, **self.keywords)

    def sample(self, outcome: Outcome, frame: pd.DataFrame) -> Sample:
        """The first step of that, for a trial with no waves, factors or lasso."""
        keywords: dict[str, Any] = self.keywords | {"family": outcome.family}
        return plain_sample(outcome.parsed, frame, Options(**keywords))


def read_outcomes_of(formula: str, family: Any, frame: pd.DataFrame | None) -> tuple[Outcome, ...]:
    """The formula's one outcome, or those of `c(...)`."""
    if not has_several_outcomes(formula):
        return (Outcome.of(None, formula, family, frame),)
    formulas = formulas_by_outcome(formula, frame)
    families = by_label(family, list(formulas), "family", "gaussian")
    pairs = zip(formulas.items(), families, strict=True)
    return tuple(Outcome.of(name, text, own, frame) for (name, text), own in pairs)


def models_of(formula: str, frame: pd.DataFrame, **keywords: Any) -> tuple[BayesianModel, ...]:
    """Each outcome's, as `fit` reads them."""
    model = Model(formula, frame, **keywords)
    return tuple(model._outcomes.values() or [model._model])


def arms_in(frame: pd.DataFrame, factors: list[str], control: object) -> Grouping:
    """Each row's arm, as `fit` reads it."""
    if len(factors) == 1:
        return read_arms(frame, factors[0], control)
    return Factorial.of(frame, factors, control).arms_of(frame, "arm")
