"""Join a table of the sites' covariates to the rows of those sites."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import as_frame, column, label_positions, read_labels


def groups_by(formula: str, name: str) -> bool:
    """Whether the formula has a term `(... | name)`."""
    return any(group.by == (name,) for group in expand_formula(formula).groups)


def with_site_data(formula: str, data: Any, site_data: Any) -> pd.DataFrame:
    """The data, with the columns of `site_data` if that is given.

    Sites are named in a column of it, or its index.
    """
    frame = as_frame(data)
    if site_data is None:
        return frame
    table = as_frame(site_data)
    parsed = expand_formula(
        formula, pd.DataFrame(columns=frame.columns.union(table.columns, sort=False).unique())
    )
    factors = [
        name for name in frame.columns if any(group.by == (name,) for group in parsed.groups)
    ]
    key = next(
        (name for name in factors if name in table.columns or name == table.index.name), None
    )
    if key is None and len(factors) == 1 and not pd.api.types.is_numeric_dtype(table.index):
        key = factors[0]
    if key is None:
        raise InputError(
            "site_data= needs a column named like the formula's sites "
            f"({listing(factors) or 'it has none'}), but its columns are "
            f"{listing(table.columns)}. Rename the one that names the sites."
        )
    listed = read_labels(
        column(table, key) if key in table.columns else table.index.to_series(name=key)
    )
    counts = np.bincount(listed.codes + 1, minlength=len(listed) + 1)[1:]
    if (counts > 1).any():
        raise InputError(
            f"site_data= has several rows for the {key} {listing(listed.labels[counts > 1])}. "
            "Keep one."
        )
    for name in table.columns.intersection(frame.columns).drop(key, errors="ignore"):
        if name in parsed.columns:
            raise InputError(
                f"Column {name!r} is both in the data and in site_data=. Drop it from one of them."
            )
    site = read_labels(column(frame, key))
    found = label_positions(site.labels, among=listed.labels)
    ours = site.labels[found < 0]
    theirs = np.delete(listed.labels, found[found >= 0])
    if (found < 0).all() or _folded(ours) & _folded(theirs):
        raise InputError(
            f"site_data= lists the {key} {listing(theirs)}, but the data has {listing(ours)}. "
            "Use the same labels in both."
        )
    # A site that is not listed gets missing values, which are refused by name if it has rows to
    # analyse.
    row_of_label = np.append(listed.per_group(np.arange(len(table))), -1)
    rows = np.append(row_of_label[found], -1)[site.codes]
    added = table.loc[:, ~table.columns.isin(frame.columns)].reset_index(drop=True).reindex(rows)
    return pd.concat([frame, added.set_axis(frame.index)], axis=1)


def _folded(labels: np.ndarray) -> set[str]:
    return {"".join(filter(str.isalnum, str(label).casefold())) for label in labels}
