"""The names by which programs know terms, arms and parameters, as the words that a
table or a plot shows.
"""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from bayesrct.core.errors import InputError

Labels = Mapping[Any, str]

# Such as "region[north]" and "effect[cash+loan[large]]".
WITH_LEVEL = re.compile(r"([^\[]+)\[(.*)\]", re.DOTALL)
_NAME = r"[^\W\d][\w.]*"
_FACTOR = rf"{_NAME}(?:\[[^\[\]]*\])?"
_CROSSED_ARM = re.compile(rf"{_FACTOR}(?:\+{_FACTOR})*")
_SUBGROUP = re.compile(rf"({_NAME}) ?= ?(.+)", re.DOTALL)
_GROUP_PARAMETER = re.compile(r"(sd|cor)\((.+)\|(.+)\)")
_SD_RATIO = re.compile(r"(sigma|sd)_ratio\((.+)\)")
# A colon with no space after it, outside any brackets.
_INTERACTION = re.compile(r":(?![\s\d])(?![^\[(]*[\])])")
_TIMES = " \N{MULTIPLICATION SIGN} "


def read_labels(labels: Labels | None) -> dict[Any, str]:
    """Check a dict of labels.

    Stata gives a blank one to a variable that has none, and those are left out.
    """
    if labels is None:
        return {}
    if not isinstance(labels, Mapping | pd.Series):
        raise InputError(
            f"Give labels= as a dict by name, such as {{'re78': 'Earnings'}}, not {labels!r}."
        )
    return {
        name: str(label)
        for name, label in labels.items()
        if not pd.isna(label) and str(label).strip()
    }


def term_words(name: Hashable, labels: Labels) -> str:
    """A covariate, a level of one, or an interaction: "treat:region[north]" is "treat x
    region: north".
    """
    if name in labels:
        return labels[name]
    text = str(name)
    factors = _INTERACTION.split(text)
    if len(factors) > 1 and all(factors):
        return _TIMES.join(term_words(factor, labels) for factor in factors)
    if "+" in text and _CROSSED_ARM.fullmatch(text):
        return arm_words(text, labels)
    if parts := WITH_LEVEL.fullmatch(text):
        stem, level = parts.groups()
        return f"{labels.get(stem, stem)}: {arm_words(level, labels)}"
    return text


def arm_words(name: Hashable, labels: Labels) -> str:
    """An arm or a subgroup: "cash+loan[large], female=1" is "cash and loan = large, female = 1"."""
    if name in labels:
        return labels[name]
    return ", ".join(_one_condition(part, labels) for part in str(name).split(", "))


def quantity_words(name: Hashable, labels: Labels) -> str:
    """A row of a fit's summary: "effect[cash]" is "Effect: cash". A covariate's row is
    read as a term.
    """
    if name in labels:
        return labels[name]
    text = str(name)
    parts = WITH_LEVEL.fullmatch(text)
    stem, level = (text, "") if parts is None else parts.groups()
    heading = _heading(stem, labels)
    if heading is None:
        return term_words(text, labels)
    if not level:
        return heading
    # An arm of "sigma[1]" may be labelled by its number.
    of_level = {str(key): label for key, label in labels.items()}
    if stem == "interaction":
        return (
            f"{heading}: "
            f"{_TIMES.join(arm_words(factor, of_level) for factor in _INTERACTION.split(level))}"
        )
    if stem.startswith("site ") and not stem.startswith("site SD") and ", " not in level:
        # A site's name is the user's own, whatever it holds.
        return f"{heading}: {of_level.get(level, level)}"
    return f"{heading}: {arm_words(level, of_level)}"


def _heading(stem: str, labels: Labels) -> str | None:
    """The words for one of the package's own quantities, or None for any other name."""
    if stem in labels:
        return labels[stem]
    if stem == "sigma":
        return "Residual SD"
    if parts := _SD_RATIO.fullmatch(stem):
        kind = "Residual SD" if parts[1] == "sigma" else "SD"
        return f"{kind} ratio by {term_words(parts[2], labels)}"
    if parts := _GROUP_PARAMETER.fullmatch(stem):
        kind = "SD" if parts[1] == "sd" else "Correlation"
        terms = [
            "intercept" if term == "1" else term_words(term, labels)
            for term in parts[2].split(", ")
        ]
        return f"{kind} of {' and '.join(terms)} across {term_words(parts[3], labels)}"
    if stem in ("effect", "interaction") or re.match(r"[a-z][\w-]* ", stem):
        return stem[0].upper() + stem[1:]
    return None


def _one_condition(text: str, labels: Labels) -> str:
    if text in labels:
        return labels[text]
    if parts := _SUBGROUP.fullmatch(text):
        return f"{labels.get(parts[1], parts[1])} = {parts[2]}"
    if not _CROSSED_ARM.fullmatch(text):
        return text
    words = []
    for factor in re.findall(_FACTOR, text):
        parts = WITH_LEVEL.fullmatch(factor)
        if parts is None or factor in labels:
            words.append(labels.get(factor, factor))
        else:
            words.append(f"{labels.get(parts[1], parts[1])} = {labels.get(parts[2], parts[2])}")
    return " and ".join(words)
