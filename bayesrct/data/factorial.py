"""Cross the factors of a factorial trial into one column of arms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.limits import MAX_ARMS
from bayesrct.data.arms import arm_positions, read_arms
from bayesrct.data.frame import column, read_labels, unused_name
from bayesrct.data.grouping import Grouping
from bayesrct.data.terms import Formula, Term, Variable

CONTROL = "control"


@dataclass(frozen=True)
class Factorial:
    """Each of `factors` has the arms as its rows: `factors[k].codes[arm]` is that arm's level, and
    0 is the control's.

    The arms are every combination of levels. Arm 0 is the pure control, and the first factor
    changes fastest.
    `offered` names the factor whose take-up is known, if one's is.
    """

    factors: tuple[Grouping, ...]
    offered: str | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, names: Sequence[str], control: object) -> "Factorial":
        """Read the factors' levels.

        `control` is one label for all factors, or a list or dict with one for each.
        """
        controls = controls_by_factor(names, control)
        read = [read_arms(frame, name, controls[name]) for name in names]
        shape = [len(factor) for factor in read]
        if np.prod(shape) > MAX_ARMS:
            raise LimitError(
                f"The factors {listing(names)} make {np.prod(shape):,} arms; the limit is "
                f"{MAX_ARMS}."
            )
        levels = np.unravel_index(np.arange(np.prod(shape)), shape, order="F")
        return cls(
            tuple(replace(factor, codes=codes) for factor, codes in zip(read, levels, strict=True))
        )

    @property
    def arm_labels(self) -> np.ndarray:
        """Such as "control", "cash", "training" and "cash+training"."""
        labels = []
        for arm in range(len(self.factors[0].codes)):
            given = [
                level_name(factor, factor.codes[arm])
                for factor in self.factors
                if factor.codes[arm] > 0
            ]
            labels.append("+".join(given) or CONTROL)
        return np.array(labels)

    def contrasts(self) -> pd.DataFrame:
        """The weights of the treated arms' effects in each main effect, and then in each
        interaction.

        A main effect is the mean over the other factors' levels. An interaction is a difference of
        differences.
        """
        rows = {}
        arms = range(1, len(self.arm_labels))
        for arm in sorted(
            arms, key=lambda arm: sum(factor.codes[arm] > 0 for factor in self.factors)
        ):
            weights = np.ones(len(self.arm_labels))
            names = []
            for factor in self.factors:
                level = factor.codes[arm]
                if level == 0:
                    weights /= len(factor)
                else:
                    weights *= 1.0 * (factor.codes == level) - (factor.codes == 0)
                    names.append(level_name(factor, level))
            rows[":".join(names)] = weights[1:]
        return pd.DataFrame.from_dict(rows, orient="index", columns=self.arm_labels[1:].tolist())

    def without_offer(self) -> dict[int, int]:
        """For each arm that has the factor `offered`, the arm that differs only in lacking it."""
        levels = [factor.codes * (factor.name != self.offered) for factor in self.factors]
        without = np.ravel_multi_index(levels, [len(factor) for factor in self.factors], order="F")
        return {arm: other for arm, other in enumerate(without.tolist()) if other != arm}

    def arms_of(self, frame: pd.DataFrame, name: str) -> Grouping:
        """Each row's arm. A row that lacks any factor has no assignment."""
        assigned = np.ones(len(frame), dtype=bool)
        for factor in self.factors:
            assigned &= read_labels(column(frame, factor.name, "treatment=")).codes >= 0
        levels = [
            arm_positions(column(frame, factor.name)[assigned], factor) for factor in self.factors
        ]
        codes = np.full(len(frame), -1)
        codes[assigned] = np.ravel_multi_index(
            levels, [len(factor) for factor in self.factors], order="F"
        )
        return Grouping(name, codes, self.arm_labels)

    def check(self, arms: Grouping) -> None:
        """Refuse factors that were not fully crossed."""
        if len(set(arms.labels)) < len(arms):
            raise InputError(
                f"The arms would be called {listing(arms.labels)}. Rename a factor, so that they "
                "differ."
            )
        empty = np.bincount(arms.codes + 1, minlength=len(arms) + 1)[1:] == 0
        if empty.any():
            raise InputError(
                f"No row has the combination {listing(arms.labels[empty])}, so the factors were "
                "not fully crossed. Give the arms as one column, with control=, and compare them "
                "with fit.rct.contrast."
            )

    def in_formula(self, formula: Formula, arms: str) -> Formula:
        """Put the column of `arms` in place of the factors.

        Every interaction of theirs is then in the model.
        """
        names = {factor.name for factor in self.factors}
        absent = names - formula.columns
        if absent:
            example = " * ".join(factor.name for factor in self.factors)
            raise InputError(
                f"The formula lacks the factor {listing(sorted(absent))}. Write 'y ~ {example} + "
                "...'."
            )

        def with_arms(terms: tuple[Term, ...]) -> tuple[Term, ...]:
            replaced = [_with_arms(term, names, arms) for term in terms]
            return tuple(sorted(dict.fromkeys(replaced), key=len))

        groups = tuple(replace(group, terms=with_arms(group.terms)) for group in formula.groups)
        return replace(formula, terms=with_arms(formula.terms), groups=groups)


def arms_column(frame: pd.DataFrame) -> str:
    """The name under which a factorial's arms join the frame."""
    return unused_name(frame, "arm")


def level_name(factor: Grouping, level: int) -> str:
    """A factor's name, with the level if it has several beside its control."""
    return factor.name if len(factor) == 2 else f"{factor.name}[{factor.labels[level]}]"


def controls_by_factor(names: Sequence[str], control: object) -> dict[str, object]:
    """Read `control=`: one label for all the factors, or a list or dict of them."""
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError(
            f"Give treatment= as a column, or as a list of distinct columns; not {list(names)!r}."
        )
    if isinstance(control, Mapping):
        if unknown := set(control) - set(names):
            raise InputError(
                f"control= names {listing(sorted(unknown))}, but the factors are {listing(names)}."
            )
        return {name: control.get(name) for name in names}
    if isinstance(control, list | tuple):
        if len(control) != len(names):
            raise InputError(f"control= needs one label for each of the factors {listing(names)}.")
        return dict(zip(names, control, strict=True))
    return dict.fromkeys(names, control)


def _with_arms(term: Term, factors: set[str], arms: str) -> Term:
    others = []
    for variable in term:
        if factors.isdisjoint(variable.columns):
            others.append(variable)
        elif not variable.is_column:
            raise InputError(
                f"A factor is inside {variable.name!r}. Write interactions with ':' or '*'."
            )
    if len(others) == len(term):
        return term
    return (Variable.of_column(arms), *others)
