"""Each row's linear predictor `eta` in each arm, and the SD of the noise over which the arm's mean
averages.

`eta` is the offset, plus the columns times their coefficients, plus the effects of the row's strata
and clusters. It lacks the arm's level and the site's effect. Sites stand for a population, so their
effects count as normal noise.
"""

import math
from typing import Any

import numpy as np

from bayesrct.engines.compiled.kernel.blocks import (
    GROUP_SLOT,
    NOISE_SLOTS,
)
from bayesrct.engines.compiled.kernel.steps import step

# From this many rows to a cell, a loop for each cell is faster than a look-up for each row.
_LARGE_CELLS = 8


@step
def set_cells(model: Any, value: Any) -> None:
    slots = value.cell.flat
    standard = value.standard
    entry_slot = model.entry_slot
    entry_weight = model.entry_weight
    entry_latent = model.entry_latent
    for at in range(value.cell.size):
        slots[at] = 0.0
    for at in range(len(value.product)):
        product = value.product[at]
        for entry in range(model.entry_start[at], model.entry_start[at + 1]):
            slots[entry_slot[entry]] += (
                entry_weight[entry] * product * standard[entry_latent[entry]]
            )


@step
def pull_cells(model: Any, value: Any, slope: Any) -> None:
    slots = slope.cell.flat
    standard = value.standard
    standard_slope = slope.standard
    entry_slot = model.entry_slot
    entry_weight = model.entry_weight
    entry_latent = model.entry_latent
    # The last latent is the constant one, which needs no slope.
    constant = len(standard) - 1
    for at in range(len(value.product)):
        product = value.product[at]
        total = 0.0
        for entry in range(model.entry_start[at], model.entry_start[at + 1]):
            weighted = entry_weight[entry] * slots[entry_slot[entry]]
            latent = entry_latent[entry]
            total += weighted * standard[latent]
            if latent != constant:
                standard_slope[latent] += weighted * product
        slope.product[at] += total


@step
def add_to_rows(model: Any, of_cells: np.ndarray, of_rows: np.ndarray) -> None:
    """Add each cell's value to its rows."""
    cell_start = model.cell_start
    row_cell = model.row_cell
    if len(of_rows) < _LARGE_CELLS * len(of_cells):
        for row in range(len(of_rows)):
            of_rows[row] += of_cells[row_cell[row]]
        return
    for cell in range(len(of_cells)):
        shared = of_cells[cell]
        for row in range(cell_start[cell], cell_start[cell + 1]):
            of_rows[row] += shared


@step
def add_to_cells(model: Any, of_rows: np.ndarray, of_cells: np.ndarray) -> None:
    """Add each row's value to its cell."""
    cell_start = model.cell_start
    row_cell = model.row_cell
    if len(of_rows) < _LARGE_CELLS * len(of_cells):
        for row in range(len(of_rows)):
            of_cells[row_cell[row]] += of_rows[row]
        return
    for cell in range(len(of_cells)):
        total = 0.0
        for row in range(cell_start[cell], cell_start[cell + 1]):
            total += of_rows[row]
        of_cells[cell] += total


@step
def add_columns(model: Any, value: Any, part: int, arm: int) -> None:
    """Add one arm's own columns to its rows."""
    eta = value.eta[part, arm]
    for bundle in range(len(model.bundle_arm)):
        if model.bundle_arm[bundle] == arm:
            x = model.x[bundle]
            first = value.linear[model.bundle_place[part, bundle, 0]]
            second = value.linear[model.bundle_place[part, bundle, 1]]
            third = value.linear[model.bundle_place[part, bundle, 2]]
            fourth = value.linear[model.bundle_place[part, bundle, 3]]
            for row in range(len(eta)):
                eta[row] += (
                    first * x[0, row] + second * x[1, row] + third * x[2, row] + fourth * x[3, row]
                )


@step
def pull_columns(model: Any, slope: Any, part: int, arm: int) -> None:
    eta_slope = slope.eta[part, arm]
    for bundle in range(len(model.bundle_arm)):
        if model.bundle_arm[bundle] == arm:
            x = model.x[bundle]
            first = second = third = fourth = 0.0
            for row in range(len(eta_slope)):
                first += eta_slope[row] * x[0, row]
                second += eta_slope[row] * x[1, row]
                third += eta_slope[row] * x[2, row]
                fourth += eta_slope[row] * x[3, row]
            slope.linear[model.bundle_place[part, bundle, 0]] += first
            slope.linear[model.bundle_place[part, bundle, 1]] += second
            slope.linear[model.bundle_place[part, bundle, 2]] += third
            slope.linear[model.bundle_place[part, bundle, 3]] += fourth


@step
def set_eta(model: Any, value: Any, part: int) -> None:
    """The control arm's rows first hold what all arms share, so that arm comes last."""
    shared = value.eta[part, 0]
    offset = model.offset
    for row in range(len(shared)):
        shared[row] = offset[row]
    add_columns(model, value, part, 0)
    for arm in range(value.eta.shape[1] - 1, -1, -1):
        eta = value.eta[part, arm]
        if arm > 0:
            for row in range(len(eta)):
                eta[row] = shared[row]
            add_columns(model, value, part, arm)
        add_to_rows(model, value.cell[part, arm, GROUP_SLOT], eta)


@step
def pull_eta(model: Any, slope: Any, part: int) -> None:
    shared = slope.eta[part, 0]
    for arm in range(slope.eta.shape[1]):
        eta_slope = slope.eta[part, arm]
        add_to_cells(model, eta_slope, slope.cell[part, arm, GROUP_SLOT])
        if arm > 0:
            pull_columns(model, slope, part, arm)
            for row in range(len(shared)):
                shared[row] += eta_slope[row]
    pull_columns(model, slope, part, 0)


@step
def set_noise(model: Any, value: Any, part: int, arm: int) -> float:
    """The SD of each row's noise, in arrays that every part and arm reuses. Returns the largest."""
    if not model.is_noisy[part]:
        return 0.0
    slots = value.cell[part, arm]
    cell_sd = value.cell_sd
    noise_sd = value.noise_sd
    largest = 0.0
    for cell in range(len(cell_sd)):
        variance = 0.0
        for slot in range(NOISE_SLOTS, len(slots)):
            variance += slots[slot, cell] * slots[slot, cell]
        cell_sd[cell] = math.sqrt(variance)
        largest = variance if variance > largest else largest
    for row in range(len(noise_sd)):
        noise_sd[row] = 0.0
    add_to_rows(model, cell_sd, noise_sd)
    return math.sqrt(largest)


@step
def pull_noise(model: Any, value: Any, slope: Any, part: int, arm: int) -> None:
    """Leaves the slopes of the SDs at zero for their next use."""
    slots = value.cell[part, arm]
    slot_slopes = slope.cell[part, arm]
    cell_sd = value.cell_sd
    cell_slope = slope.cell_sd
    row_slope = slope.noise_sd
    add_to_cells(model, row_slope, cell_slope)
    for slot in range(NOISE_SLOTS, len(slots)):
        for cell in range(len(cell_sd)):
            slot_slopes[slot, cell] += (
                cell_slope[cell] * slots[slot, cell] / (cell_sd[cell] + 1e-300)
            )
    for cell in range(len(cell_slope)):
        cell_slope[cell] = 0.0
    for row in range(len(row_slope)):
        row_slope[row] = 0.0
