"""The arrays that describe a model to the kernel."""

from typing import Any, NamedTuple

import numpy as np
from numba import float64, int64

from bayesrct.engines.numerics.numba_internals import BlockType

# The columns of `Layout.prior_args`: the bounds, where the sampler starts, the prior's three
# arguments, and the step.
LOWER, UPPER, START, FIRST, SECOND, THIRD, STEP = range(7)
# Of `pair`.
LATER, EARLIER = range(2)
# Of `cell`, `node` and `part`.
CELL_SITE, CELL_SD = range(2)
NODE_SITE, NODE_PARENT, NODE_SD = range(3)
PART_NODE, PART_SD = range(2)
# Of `coefficient`: the value that is added to its prior mean, or -1; and the SD that multiplies its
# prior SD.
ADDED_VALUE, SCALING_SD = range(2)
# Of `effect_prior`.
LOG_WEIGHT, LOCATION, SCALE, SKEW = range(4)


class Layout(NamedTuple):
    """A model as plain arrays, so that one compiled kernel serves all data and priors.

    - A *value* is a scalar parameter. The sampled ones come first.
    - An *SD* is a product of values.
    - A *cell* is the rows of a site that have one residual SD. The cells are in order of site.
    - A *node* is a group with an intercept. Children come before their parents, and a parent of -1
      is none.
    - A *part* is those of a node's own rows that have one residual SD.
    - An *option* picks one component from each prior that is a mixture of normals.

    The model's columns are followed by one more, which holds minus the outcome.
    """

    prior_kind: np.ndarray  # (sampled value,): a `PriorKind`
    prior_args: np.ndarray  # (sampled value, 7)
    fixed: np.ndarray  # (value,): only those after the sampled ones are read
    factors: np.ndarray  # (SD, factor): a value
    pair: np.ndarray  # (partial correlation, 2): its place in the Cholesky factor, row by row
    pair_shape: np.ndarray  # (partial correlation,): the shape of its beta prior
    cell: np.ndarray  # (cell, 2)
    cell_count: np.ndarray  # (cell,): its number of units
    cross: np.ndarray  # (cell, column, column): the cross-products of its rows
    node: np.ndarray  # (node, 3)
    node_copies: np.ndarray  # (node,): how many groups of one pattern it stands for
    # Its variance over its SD's square, which is under 1 for a mean of several groups.
    node_share: np.ndarray  # (node,)
    part: np.ndarray  # (part, 2)
    part_sums: np.ndarray  # (part, column + 1): the sums of its columns, then its number of units
    site_column: np.ndarray  # the columns that vary by site
    site_sd: np.ndarray  # the SD between sites of each of those
    coefficient: np.ndarray  # (coefficient, 2)
    option_mean: np.ndarray  # (option, coefficient): the prior mean
    option_sd: np.ndarray  # (option, coefficient): the prior SD
    option_log_weight: np.ndarray  # (option,)
    # The skew-normals of the last coefficient's prior, if it has them.
    effect_prior: np.ndarray  # (component, 4)

    @property
    def size(self) -> int:
        """The number of the sampler's coordinates: the sampled values, then the partial
        correlations.
        """
        return len(self.prior_kind) + len(self.pair)


# The types that the kernel is compiled for. nutpie gets the layout as this block.
BLOCK = BlockType(
    "Layout",
    prior_kind=int64[::1],
    prior_args=float64[:, ::1],
    fixed=float64[::1],
    factors=int64[:, ::1],
    pair=int64[:, ::1],
    pair_shape=float64[::1],
    cell=int64[:, ::1],
    cell_count=float64[::1],
    cross=float64[:, :, ::1],
    node=int64[:, ::1],
    node_copies=float64[::1],
    node_share=float64[::1],
    part=int64[:, ::1],
    part_sums=float64[:, ::1],
    site_column=int64[::1],
    site_sd=int64[::1],
    coefficient=int64[:, ::1],
    option_mean=float64[:, ::1],
    option_sd=float64[:, ::1],
    option_log_weight=float64[::1],
    effect_prior=float64[:, ::1],
)


def make_layout(**arrays: Any) -> Layout:
    """Build a layout whose arrays have exactly the types that the kernel is compiled for."""
    for name, kind in BLOCK.arrays.items():
        arrays[name] = np.require(arrays[name], dtype=str(kind.dtype), requirements=["C", "W"])
    return Layout(**arrays)
