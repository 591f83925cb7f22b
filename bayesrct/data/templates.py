"""Turn one formula with `{outcome}` in it into a formula for each outcome, and for an index of several."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.data.calls import split_sum
from bayesrct.data.covariates import fit_coding, read_outcome
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import unused_name
from bayesrct.data.terms import COUNT_PAIRS, POOLS

PLACEHOLDER = "{outcome}"
# A name in backticks, or else a word with the placeholder in it.
_NAME = re.compile(r"`[^`]*`|[\w.]*\{outcome\}[\w.]*")


def formula_for(outcome: str, template: str, frame: pd.DataFrame) -> str:
    """The template's formula for one outcome. Without a left side, the outcome is a column or a call on one."""
    if not isinstance(template, str):
        raise InputError(f"Give the formula as text, such as 'treat + {PLACEHOLDER}_lag'; got {template!r}.")
    left, tilde, right = template.partition("~")
    if not tilde:
        right = template
    name = outcome.strip()
    if tilde and left.strip():
        left = _filled(left, name)
    elif name in frame.columns or "(" not in name:
        left = _quoted(name)
    else:
        left = name
        name = expand_formula(f"{left} ~ 1", frame).outcome.columns[0]
    return f"{left.strip()} ~ {_filled(right, name).strip()}"


def index_formula(
    name: str,
    formulas: Sequence[str],
    frame: pd.DataFrame,
    combine: Callable[[list[pd.Series]], pd.Series],
    *,
    is_control: np.ndarray,
) -> tuple[str, pd.DataFrame]:
    """The formula of an index of these formulas' outcomes, and the frame with the columns that it needs.

    Where each outcome has a number of its own in the same place, as with a lag, the index has the index of those.
    Any other term of any outcome is kept, as are numbers that have no z-score because no control differs in them.
    """
    outcomes = [expand_formula(formula, frame).outcome for formula in formulas]
    if any(outcome.function in COUNT_PAIRS for outcome in outcomes):
        raise InputError(f"The index {name!r} can't hold a pair of counts. Give the share, as I(events / n).")
    stem = unused_name(frame, "index")
    added = {stem: combine([pd.Series(read_outcome(one, frame), name=one.name) for one in outcomes])}
    sums = [split_sum(formula.partition("~")[2]) for formula in formulas]
    terms = [part for part in sums[0] if all(part in parts for parts in sums)]
    own_terms = [[part for part in parts if part not in terms] for parts in sums]
    if len({len(parts) for parts in own_terms}) > 1:
        terms += [part for parts in own_terms for part in parts]
    else:
        for parts in zip(*own_terms, strict=True):
            numbers = _own_numbers(parts, frame)
            if numbers is None or any(values[is_control].nunique() < 2 for values in numbers):
                terms += parts
                continue
            column = unused_name(frame, f"{stem}_covariate_{len(added)}")
            added[column] = combine(numbers)
            terms.append(column)
    extended = frame.assign(**{column: values.to_numpy() for column, values in added.items()})
    return f"{stem} ~ {' + '.join(dict.fromkeys(terms))}", extended


def _own_numbers(parts: Sequence[str], frame: pd.DataFrame) -> list[pd.Series] | None:
    """The values of each outcome's term, if the terms all differ and each is one column of numbers."""
    if len(set(parts)) < len(parts):
        return None
    numbers = []
    for part in parts:
        formula = expand_formula(f"I(0) ~ {part}", frame)
        if formula.groups or [len(term) for term in formula.terms] != [1] or formula.terms[0][0].function in POOLS:
            return None
        coding, observed, _ = fit_coding(formula.terms[0][0], frame)
        if coding.levels is not None or observed.shape[1] > 1:
            return None
        numbers.append(pd.Series(observed[:, 0], name=part))
    return numbers


def _filled(text: str, outcome: str) -> str:
    def fill(match: re.Match[str]) -> str:
        name = match[0].replace(PLACEHOLDER, outcome)
        return name if match[0].startswith("`") else _quoted(name)

    return _NAME.sub(fill, text)


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"
