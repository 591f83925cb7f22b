"""What labels say of their own order.

The alphabet says nothing: it puts an endline before a midline.
"""

import re

import numpy as np
import pandas as pd

# A minus sign stands alone, as in "week -2". The hyphen of "wave-2" is none.
_NUMBER = r"(?:(?<![\w-])-)?\d+(?:\.\d+)?"
_YEAR = r"(?:19|20)\d\d"
# Scales whose true order is also the alphabet's.
_ALPHABETICAL_SCALES = (
    {"no", "yes"},
    {"false", "true"},
    {"bad", "fair", "good", "very good"},
    {"mild", "moderate", "severe", "very severe"},
    {"i", "ii", "iii", "iv", "v"},
)


def is_merely_alphabetical(values: pd.Series) -> bool:
    """Whether a Categorical has the order that Stata's `encode`, R's `ordered` and
    pandas give when told of none.
    """
    labels = values.cat.categories.tolist()
    if len(labels) < 2 or not all(isinstance(label, str) for label in labels):
        return False
    words = {label.strip().casefold() for label in labels}
    if any(words <= scale for scale in _ALPHABETICAL_SCALES):
        return False
    return labels in (sorted(labels), sorted(labels, key=str.casefold))


def numbers_in(labels: np.ndarray) -> np.ndarray | None:
    """The number that orders each label, if they differ in one alone, as "month 3" and "month 12"
    do.

    Labels that differ in a year and in one more number, as "Q4 2019" and "Q1 2020" do, get their
    ranks.
    """
    shapes = {re.sub(_NUMBER, "0", label.casefold()).removesuffix("s") for label in labels}
    if len(shapes) > 1:
        return None
    found = pd.DataFrame([re.findall(_NUMBER, label) for label in labels])
    varying = found.loc[:, found.nunique() > 1]
    years = [at for at in varying if varying[at].str.fullmatch(_YEAR).all()]
    if varying.shape[1] == 1:
        numbers = varying.to_numpy(dtype=float)[:, 0]
    elif varying.shape[1] == 2 and len(years) == 1:
        year_first = [*years, *varying.columns.drop(years)]
        numbers = varying.astype(float).groupby(year_first).ngroup().to_numpy(dtype=float)
    else:
        return None
    return numbers if len(set(numbers)) == len(labels) else None


def numbering(labels: np.ndarray) -> np.ndarray | None:
    """The numbers with which labels start, if they count the labels, as in "1 Poor", "2
    Fair" and "3 Good".
    """
    numbers = (
        pd.Series(labels)
        .str.extract(rf"^\W*?({_NUMBER})")[0]
        .to_numpy(dtype=float, na_value=np.nan)
    )
    return numbers if (np.diff(np.sort(numbers)) == 1).all() else None
