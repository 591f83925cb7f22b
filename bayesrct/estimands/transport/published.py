"""Read a population of which only the means are known, as from a census table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.encoder import MISSING_LEVEL
from bayesrct.data.frame import label_positions, read_numbers
from bayesrct.data.grouping import Grouping
from bayesrct.estimands.curves import read_covariate
from bayesrct.models.specification import Specification

# Published shares are rounded.
_ROUNDING = 0.02


def published_means(
    spec: Specification, features: dict[str, np.ndarray], published: dict[str, Any]
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """The trial's values of each column that can be matched, and its mean in the target.

    A mean says nothing of a square, a log or a product. So the user's own columns are matched, and
    any of the `features` that has a figure under its own name.
    """
    values: dict[str, np.ndarray] = {}
    means: dict[str, float] = {}
    categories = {group.name: group for group in spec.categories}
    for name in features.keys() & published.keys() - set(spec.encoder.columns):
        values[name], means[name] = features[name], _number(name, published[name])

    for name in spec.encoder.select(features).columns:
        if name not in published:
            if name not in spec.encoder.sources(features.keys() - means.keys()):
                continue
            raise InputError(
                f"The target has no mean of {name!r}; it has {listing(published)}. Add it, or "
                "name the covariates to match on in by=."
            )
        group = categories.get(name)
        is_number = group is None or (group.labels.dtype.kind in "biuf" and len(group) == 2)
        if group is not None and (isinstance(published[name], Mapping) or not is_number):
            found = _of_category(group, published[name])
        else:
            found = _of_number(spec, name, group, _number(name, published[name]))
        for label, (own, mean) in found.items():
            lacking = f"{name} {MISSING_LEVEL}"
            # People who lack a value are like the rest of the trial, and so can't stand in.
            fill = mean if lacking in published else np.nanmean(own)
            values[label], means[label] = np.nan_to_num(own, nan=fill), mean
            if np.isnan(own).any() and lacking not in means:
                values[lacking], means[lacking] = 1.0 * np.isnan(own), 0.0

    # A moderator of whole sites can't be matched by weights, so it needs a figure of its own.
    for name, own in features.items():
        if name not in means and spec.sample.is_of_sites(own):
            raise InputError(f"The target needs its value of {name!r}, under that name.")
    return dict(sorted(values.items())), means


def _of_number(
    spec: Specification, name: str, group: Grouping | None, mean: float
) -> dict[str, tuple[np.ndarray, float]]:
    """A published mean is of the people who have a value, and so is the trial's."""
    if group is None:
        values = read_covariate(spec, name)
    else:
        values = np.append(group.labels.astype(float), np.nan)[group.codes]
    return {name: (values, mean)}


def _of_category(group: Grouping, given: Any) -> dict[str, tuple[np.ndarray, float]]:
    """Shares by label, or the one label that everyone has."""
    given = given if isinstance(given, Mapping) else {given: 1.0}
    places = label_positions([str(label).strip() for label in given], among=group.labels)
    numbers = np.array([_number(group.name, share) for share in given.values()])
    if (places < 0).any() or (numbers < 0).any() or abs(numbers.sum() - 1) > _ROUNDING:
        raise InputError(
            f"Give the target's {group.name!r} as a dict of shares that add up to 1, by the "
            f"trial's labels: {listing(group.labels)}. It has {dict(given)}."
        )
    shares = np.bincount(places, numbers / numbers.sum(), len(group))
    return {
        f"{group.name}[{label}]": (np.where(group.codes < 0, np.nan, group.codes == at), share)
        for at, (label, share) in enumerate(zip(group.labels, shares.tolist(), strict=True))
    }


def _number(name: str, value: Any) -> float:
    number = (
        np.nan if isinstance(value, Mapping) else read_numbers(pd.Series([value], name=name))[0]
    )
    if np.isnan(number):
        raise InputError(f"The target's mean of {name!r} must be a number, not {value!r}.")
    return float(number)
