"""The arms of a trial that is yet to be run, and each one's share."""

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.limits import MAX_ARMS
from bayesrct.design_based.randomisation.lottery import whole_ratio
from bayesrct.distributions.arguments import finite


@dataclass(frozen=True)
class Arms:
    """Every combination of the levels of some `factors`, of which the first changes fastest.

    A trial that is no factorial has one factor. The arms' probabilities are in this `ratio`.
    """

    factors: dict[str, list[Any]]
    ratio: tuple[int, ...]

    @classmethod
    def of(cls, treatment: Any, arms: Any, shares: Any) -> "Arms":
        """Read the keywords of `rct.assign`."""
        if not isinstance(arms, Mapping):
            names = treatment if isinstance(treatment, list | tuple) else [treatment]
            arms = dict.fromkeys(names, arms)
        if not arms or not all(isinstance(name, str) and name.strip() for name in arms):
            raise InputError(f"Name each column of assignment with text, not {list(arms)!r}.")
        factors = {name.strip(): _levels(levels) for name, levels in arms.items()}
        count = math.prod(map(len, factors.values()))
        if count > MAX_ARMS:
            raise LimitError(f"That makes {count:,} arms; the limit is {MAX_ARMS}.")
        if len(factors) == 1:
            return cls(factors, _ratio(shares, *factors.values()))
        if shares is not None and not isinstance(shares, Mapping):
            return cls(factors, _ratio(shares, list(range(count))))
        if unknown := set(shares or {}) - set(factors):
            raise InputError(
                f"shares= names {listing(unknown)}, but the factors are {listing(factors)}."
            )
        own = [_ratio((shares or {}).get(name), levels) for name, levels in factors.items()]
        crossed = [math.prod(parts) for parts in itertools.product(*reversed(own))]
        return cls(factors, whole_ratio(np.array(crossed, dtype=float)))

    def __len__(self) -> int:
        return len(self.ratio)

    @property
    def shares(self) -> np.ndarray:
        """Each arm's probability."""
        return np.array(self.ratio) / sum(self.ratio)

    def columns(self, arms: np.ndarray) -> dict[str, np.ndarray]:
        """Each factor's levels, for units in these arms."""
        shape = [len(levels) for levels in self.factors.values()]
        codes = np.unravel_index(arms, shape, order="F")
        return {
            name: pd.Series(levels).to_numpy()[own]
            for (name, levels), own in zip(self.factors.items(), codes, strict=True)
        }


def _levels(given: Any) -> list[Any]:
    if given is None:
        return [0, 1]
    if isinstance(given, numbers.Integral):
        given = range(min(int(given), MAX_ARMS + 1))
    # A set has no order, and the order decides what a seed draws.
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise InputError(f"Give the arms as a list of labels, or as their number; not {given!r}.")
    levels = list(given)
    if len(levels) < 2 or len({str(one).strip().casefold() for one in levels}) < len(levels):
        raise InputError(f"A trial needs two or more arms with distinct labels, not {levels!r}.")
    if not all(pd.api.types.is_scalar(one) and pd.notna(one) for one in levels):
        raise InputError(f"Each arm's label must be one word or number, not {levels!r}.")
    return levels


def _ratio(shares: Any, levels: list[Any]) -> tuple[int, ...]:
    if shares is None:
        return (1,) * len(levels)
    if isinstance(shares, Mapping | pd.Series):
        shares = dict(shares)
        if set(shares) != set(levels):
            raise InputError(
                f"shares= names {listing(shares)}, but the arms are {listing(levels)}."
            )
        shares = [shares[level] for level in levels]
    values = finite(shares, "shares")
    if values.ndim == 0 and len(levels) == 2:
        values = np.array([1 - values, values])
    if values.shape != (len(levels),) or values.min() <= 1e-6 * values.max():
        raise InputError(
            f"shares= needs a number above zero for each of the {len(levels)} arms, the control "
            f"first, or the treated share of two arms; not {shares!r}."
        )
    # Rounded thirds, as in [0.33, 0.33, 0.33], are no slip.
    if (values < 1).all() and abs(values.sum() - 1) > 0.005 * len(values):
        raise InputError(
            f"shares= adds up to {values.sum():g}. Give shares that add up to 1, or a ratio such "
            "as [2, 1]."
        )
    return whole_ratio(values)
