"""Sure signs of damage in a file that has no checksum, as those of format 1 have none.

Most damage leaves no sign.
"""

import re
import struct

import numpy as np
import xarray as xr

# A collection of HDF5's global heap, which holds a file's text: a signature, a version and the size
# in bytes.
_HEAP = re.compile(rb"GCOL\x01\0\0\0(.{8})", re.DOTALL)
# An object in it: an index, a count of references and the size in bytes. Index 0 is the free space
# at the end.
_HEAP_OBJECT = struct.Struct("<HH4xQ")

_CONTINUOUS = re.compile(r"(nonzero_)?(coefficient|sigma|sd|sigma_ratio|sd_ratio|cor|group_\d+)")
_ESTIMANDS = re.compile(r"(new_site_|site_)?(effect|control_mean)(_site_sd)?")
_RUN_OF_ZEROS = 4


def has_broken_heap(file: bytes) -> bool:
    """Whether a heap is cut short, or has free space of no size, on which HDF5 would
    loop for ever.
    """
    for heap in _HEAP.finditer(file):
        position = heap.end()
        end = heap.start() + int.from_bytes(heap[1], "little")
        if end > len(file):
            return True
        while position + _HEAP_OBJECT.size <= end:
            index, _, size = _HEAP_OBJECT.unpack_from(file, position)
            if index == 0 and size == 0:
                return True
            if index == 0:
                break
            position += _HEAP_OBJECT.size + 8 * ((size + 7) // 8)
    return False


def has_zeroed_values(tree: xr.DataTree) -> bool:
    """Whether a result in format 1 holds zeros where its release can't have written them."""
    if "units" in tree.children and "row" in tree["units"].variables:
        return bool(np.count_nonzero(tree["units/row"] == 0) > 1)
    if tree.attrs.get("bayesrct_kind") != "fit":
        return False
    return _has_zeroed_draws(tree) or _has_zeroed_outcomes(tree)


def _has_zeroed_draws(tree: xr.DataTree) -> bool:
    """A continuous quantity is exactly zero in every draw, where a prior fixes it, or
    else in none.
    """
    if "posterior" not in tree.children:
        return False
    # Through a link, an effect can round to zero.
    is_gaussian = tree.attrs.get("family") == "gaussian"
    for name, draws in tree["posterior"].variables.items():
        is_continuous = _CONTINUOUS.fullmatch(str(name)) or (
            is_gaussian and _ESTIMANDS.fullmatch(str(name))
        )
        if is_continuous and {"chain", "draw"} <= set(draws.dims):
            is_zero = draws == 0
            stray_zeros = is_zero & ~is_zero.all(["chain", "draw"])
            if stray_zeros.values.sum() >= _RUN_OF_ZEROS:
                return True
    return False


def _has_zeroed_outcomes(tree: xr.DataTree) -> bool:
    """A trial's outcome is stored twice.

    A meta-analysis, which has known SDs, stores it on two scales.
    """
    if not {"observed_data", "constant_data"} <= set(tree.children):
        return False
    observed = tree["observed_data"].variables.get("outcome")
    design = tree["constant_data"].variables
    modelled = design.get("trial_y")
    if (
        observed is None
        or modelled is None
        or observed.shape != modelled.shape
        or "trial_known_sd" in design
    ):
        return False
    return not np.array_equal(observed.values == 0, modelled.values == 0)
