"""The arrays that describe a model to the compiled kernel, and their passage through nutpie's one data pointer."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


class Law(IntEnum):
    """The priors that NUTS can sample; half and truncated forms differ only in their bounds."""

    FLAT = 0
    SKEW_NORMAL = 1
    STUDENT = 2
    GAMMA = 3
    INVERSE_GAMMA = 4
    LOG_NORMAL = 5
    INVERSE_CHI = 6


class Layout(NamedTuple):
    """A model as plain arrays, so that one compiled kernel serves all data and priors.

    A *value* is a scalar parameter, sampled ones first. An *SD* is a product of values. A *cell* is the rows of a site
    with one residual SD, a *node* is a group with an intercept (children come before parents), and a *part* is a node's
    own rows with one residual SD. An *option* picks one component from each normal-mixture prior.
    """

    law: np.ndarray  # (sampled,)
    args: np.ndarray  # (sampled, 7): lower, upper, start, three arguments of the law, step
    fixed: np.ndarray  # (values,): only those after the sampled ones are read
    factors: np.ndarray  # (SDs, factors): values, or -1
    pair: np.ndarray  # (correlations, 2): row and column in the Cholesky factor, row by row
    pair_shape: np.ndarray  # (correlations,): the shape of each partial correlation's beta prior
    cell: np.ndarray  # (cells, 2): site, SD
    cell_count: np.ndarray
    cross: np.ndarray  # (cells, columns + 1, columns + 1)
    node: np.ndarray  # (nodes, 3): site, parent or -1, SD
    node_copies: np.ndarray  # how many groups of one pattern a node stands for
    node_share: np.ndarray  # its variance is its SD's square times this, which is less for a mean of several groups
    part: np.ndarray  # (parts, 2): node, SD
    part_sums: np.ndarray  # (parts, columns + 2): column sums, then the number of units
    sites: int
    site_column: np.ndarray  # the columns that vary by site
    site_sd: np.ndarray
    coefficient: (
        np.ndarray
    )  # (columns, 2): the value added to its prior mean or -1, the SD that multiplies its prior SD
    option_mean: np.ndarray  # (options, columns)
    option_sd: np.ndarray
    option_log_weight: np.ndarray
    effect_prior: np.ndarray  # (components, 4) for the last column: log weight, location, scale, skew


_WHOLE = {"law": 1, "factors": 2, "pair": 2, "cell": 2, "node": 2, "part": 2, "site_column": 1, "site_sd": 1}
_WHOLE |= {"coefficient": 2}
_REAL = {"args": 2, "cross": 3, "part_sums": 2, "option_mean": 2, "option_sd": 2, "effect_prior": 2}


def _field_type(name: str) -> Any:
    if name == "sites":
        return types.int64
    return types.Array(types.int64 if name in _WHOLE else types.float64, (_WHOLE | _REAL).get(name, 1), "C")


_TYPE = types.NamedTuple([_field_type(name) for name in Layout._fields], Layout)
# Numba holds an array in five words and two for each dimension.
BUFFER_WORDS = 11 * len(Layout._fields)


def make_layout(**fields: Any) -> Layout:
    """Build a layout whose arrays have exactly the types that the kernel is compiled for."""
    return Layout(
        **{
            name: int(value) if name == "sites" else np.require(value, np.int64 if name in _WHOLE else float, "CW")  # type: ignore[arg-type]
            for name, value in fields.items()
        }
    )


def _store(_: Any, layout: Any, address: Any) -> Any:
    """Copy a layout's array headers to memory. They lose their owners, so that threads count no references."""

    def generate(context: Any, builder: Any, __: Any, arguments: Any) -> None:
        value = arguments[0]
        for at, kind in enumerate(_TYPE):
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, builder.extract_value(value, at))
                array.meminfo = cgutils.get_null_value(array.meminfo.type)
                array.parent = cgutils.get_null_value(array.parent.type)
                value = builder.insert_value(value, array._getvalue(), at)
        builder.store(value, builder.inttoptr(arguments[1], value.type.as_pointer()))

    return types.none(_TYPE, address), generate


def _load(_: Any, pointer: Any) -> Any:
    """Read back what `store_layout` wrote."""

    def generate(context: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.load(builder.bitcast(arguments[0], context.get_value_type(_TYPE).as_pointer()))

    return _TYPE(pointer), generate


# Compiled code calls these without their first argument, the typing context.
store_layout: Any = intrinsic(_store)
load_layout: Any = intrinsic(_load)
