"""Decide which features a formula's terms make, so that none repeats the intercept or
another term.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesrct.core.errors import LimitError
from bayesrct.core.limits import MAX_COLUMNS
from bayesrct.data.encoder import Coding, Factor, Feature
from bayesrct.data.terms import Term, term_name

# Below this share of its variance, a feature's own part would be lost in the sums of squares that
# the engines use.
_SMALLEST_OWN_SHARE = 1e-9
# An own part no larger than this many rounding errors is no part at all.
_ROUNDING_ERRORS = 20

# The positions of some codings, each with whether it leaves out a level.
_Block = list[tuple[int, bool]]


def features_of(terms: Sequence[Term], codings: Sequence[Coding]) -> list[Feature]:
    """The features of these terms, main effects first, coded against an intercept that
    is left out.
    """
    terms = sorted(terms, key=len)
    position = {coding.variable: at for at, coding in enumerate(codings)}
    blocks = _blocks([[position[variable] for variable in term] for term in terms], codings)
    choices = [
        (term_name(term), [_factors(codings[at], at, reduced) for at, reduced in block])
        for term, of_term in zip(terms, blocks, strict=True)
        for block in of_term
    ]
    _check_width([(name, math.prod(map(len, factors))) for name, factors in choices])
    features = []
    for name, factors in choices:
        # As in R, the first variable's levels change fastest.
        for backwards in itertools.product(*reversed(factors)):
            product = backwards[::-1]
            label = ":".join(factor.name(codings[factor.coding]) for factor in product)
            features.append(Feature(name=label, term=name, factors=product))
    return features


def _blocks(terms: list[list[int]], codings: Sequence[Coding]) -> list[list[_Block]]:
    """For each term, the products that it adds to those before it."""
    is_category = [coding.levels is not None for coding in codings]
    if not any(len(term) > 1 and is_category[at] for term in terms for at in term):
        return [[[(at, True) for at in term]] for term in terms]

    # Which categories of an interaction keep all their levels depends on the other terms. formulaic
    # works that out from the kinds of the variables alone, so two rows will do.
    import formulaic

    kinds = {
        f"v{at}": pd.Categorical(["a", "b"]) if flag else [0.0, 1.0]
        for at, flag in enumerate(is_category)
    }
    text = " + ".join(":".join(f"v{at}" for at in term) for term in terms)
    structure = formulaic.model_matrix(
        text, pd.DataFrame(kinds), context={}, output="numpy"
    ).model_spec.structure
    return [
        [
            [(int(one.factor.expr[1:]), one.reduced) for one in block.factors]
            for block in encoded.scoped_terms
        ]
        for encoded in structure[1:]
    ]


def _factors(coding: Coding, position: int, reduced: bool) -> list[Factor]:
    if coding.levels is None:
        return [Factor(position, "value", index) for index in range(len(coding.suffixes))]
    if reduced and coding.contrasts is not None:
        factors = [Factor(position, "contrast", index) for index in range(len(coding.suffixes))]
    else:
        factors = [
            Factor(position, "level", index) for index in range(int(reduced), len(coding.levels))
        ]
    if coding.has_missing:
        factors.append(Factor(position, "missing"))
    return factors


def _check_width(widths: list[tuple[str, int]]) -> None:
    total = sum(width for _, width in widths)
    if total > MAX_COLUMNS:
        name, width = max(widths, key=lambda pair: pair[1])
        raise LimitError(
            f"The formula makes {total:,} columns, {width:,} of them from {name!r}; the limit is "
            f"{MAX_COLUMNS:,}. An identifier belongs in (1|group), strata= or cluster=."
        )


def keep_apart(
    features: list[Feature], values: np.ndarray, codings: Sequence[Coding]
) -> list[Feature]:
    """Reduce a feature to its own part, where earlier functions of the same columns explain nearly
    all of it.

    The model stays the same. `values` are the features' own, and are overwritten.
    """
    sources = [
        {name for at in feature.codings for name in codings[at].variable.columns}
        for feature in features
    ]
    is_numeric = [all(factor.kind == "value" for factor in feature.factors) for feature in features]
    features = list(features)
    for position, feature in enumerate(features):
        if not is_numeric[position]:
            continue
        related = [
            at for at in range(position) if is_numeric[at] and sources[at] <= sources[position]
        ]
        related = [at for at in related if np.ptp(values[:, at]) > 0]
        if not related:
            continue
        own = values[:, position] - values[:, position].mean()
        others = values[:, related] - values[:, related].mean(axis=0)
        sds = others.std(axis=0)
        coefficients = np.linalg.lstsq(others / sds, own, rcond=1e-13)[0] / sds
        residual = own - others @ coefficients
        largest_related = np.abs(values[:, related]).max(axis=0)
        sizes = np.abs(values[:, position]).max() + largest_related @ np.abs(coefficients)
        rounding = _ROUNDING_ERRORS * np.finfo(float).eps * sizes
        if not rounding**2 < residual.var() < _SMALLEST_OWN_SHARE * own.var():
            continue
        values[:, position] -= values[:, related] @ coefficients
        constant = float(values[:, position].mean())
        values[:, position] -= constant
        less: list[tuple[float, tuple[Factor, ...]]] = [(constant, ())]
        for at, coefficient in zip(related, coefficients.tolist(), strict=True):
            less.append((coefficient, features[at].factors))
            less += [(-coefficient * inner, factors) for inner, factors in features[at].less]
        features[position] = replace(feature, less=tuple(less))
    return features
