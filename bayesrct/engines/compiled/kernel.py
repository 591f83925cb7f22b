"""The log density of any model with a link, and its gradient. Data and priors are arrays, so it is compiled once.

The sampler's point becomes, in turn:

1. *scalars*: coefficients, SDs, partial correlations and the arms' levels, through the whitening and their bounds;
2. *products* of scalars: every SD, and every loading of correlated effects;
3. *latents*: the effects of groups and the coefficients under a ridge, whose priors are normal;
4. each *cell's* effects in each arm, where a cell is the rows that share all their groups;
5. each row's linear predictor in each arm, and the arms' means, on which users' priors are;
6. the likelihood, by the family's own kernel.

`value` holds these, and `slope` the derivative of the log density in each. Every `set_` step has a `pull_` step, which
passes the slopes of its results back to its inputs. The steps share this one file, since numba's cache does not notice
changes in another. Keep to plain loops: array expressions take many times as long to compile.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import float64, int64, types, uint32

import bayesrct.engines.compiled.elementary  # noqa: F401
from bayesrct.core.compiling import compiled
from bayesrct.engines.collapsed.laws import log_ndtr, log_prior
from bayesrct.engines.collapsed.layout import Law
from bayesrct.engines.compiled.memory import BlockType, caller
from bayesrct.families.elementary import exp, log

# Kinds of prior, beside those of `Law`. The last is an LKJ prior's on one partial correlation.
LAPLACE = -1
SYMMETRIC_BETA = -2
# What the sampler moves for an arm: its level on the scale of the link, its mean, or its effect.
BY_LEVEL = 0
BY_MEAN = 1
BY_EFFECT = 2
# The slots of a cell: the effects of strata and clusters, that of its own site, then its loadings on independent
# normal noise, over which the arms' means average.
GROUP_SLOT = 0
SITE_SLOT = 1
NOISE_SLOTS = 2
# Columns are multiplied this many at a time.
BUNDLE = 4
# From this many rows to a cell, a loop for each cell is faster than a look-up for each row.
_LARGE_CELLS = 8

Numbers = float64[::1]
# Unsigned, which spares each look-up the test for a negative index.
Indices = uint32[::1]

MODEL = BlockType(
    "Model",
    # The addresses of each part's likelihood and then of `evaluate`; how to lay out `value` and `slope`.
    functions=int64[::1],
    state_header=int64[::1],
    state_length=int64[::1],
    # Prior p is the mixture of the components from `component_start[p]`, each with a log weight and three arguments.
    component_start=Indices,
    component_kind=int64[::1],
    component_log_weight=Numbers,
    component_arguments=float64[:, ::1],
    # Scalars: the sampled ones, then the constants.
    centre=Numbers,
    whitening=float64[:, ::1],
    lower=Numbers,
    upper=Numbers,
    # Where positive, the scalar is a signed SD: this times the hyperbolic sine of what the sampler moves.
    knee=Numbers,
    scalar_prior=Indices,
    constants=Numbers,
    # Products (product, factor). A complemented factor is the root of one less the scalar's square.
    factor=uint32[:, ::1],
    complemented=uint32[:, ::1],
    # `linear` holds each part's levels, coefficients and group effects. Plain coefficients copy a scalar. The
    # levels there serve only to centre the latents, and copy the unbounded form of one that is close to them.
    copied_place=Indices,
    copied_scalar=Indices,
    proxy_place=Indices,
    proxy_scalar=Indices,
    # Latents: where each goes in `linear`, its own SD, and its loadings on earlier latents.
    latent_place=Indices,
    latent_sd=Indices,
    loading_start=Indices,
    loading_product=Indices,
    loading_latent=Indices,
    # A latent's likelihood is near exp(-information * u^2 / 2 + (pull - coupling @ linear) * u).
    information=Numbers,
    pull=Numbers,
    coupling_start=Indices,
    coupling_place=Indices,
    coupling=Numbers,
    # A few of the scalars' coordinates also move the latents', by `drift` (coordinate, latent).
    drifting=Indices,
    drift=float64[:, ::1],
    # Each entry adds its weight, times a product, times a standardised latent, to a slot of a cell.
    # Those of product p start at `entry_start[p]`.
    entry_start=Indices,
    entry_slot=Indices,
    entry_weight=Numbers,
    entry_latent=Indices,
    # Rows, cell after cell. `x` is (bundle, column, row); a bundle counts in one arm, or in all if that is 0.
    cell_start=Indices,
    row_cell=Indices,
    weights=Numbers,
    offset=Numbers,
    x=float64[:, :, ::1],
    bundle_arm=Indices,
    bundle_place=uint32[:, :, ::1],
    # Parts. `given[part, other]` is 1 or -1 if the part's mean needs the other's event to happen or not to, else 0.
    # `less` is the part whose mean is taken from this one's, or else a further row of zeros.
    is_logit=Indices,
    is_noisy=Indices,
    given=float64[:, ::1],
    less=Indices,
    # Arms (part, arm): what the sampler moves, its scalar, and the prior of the control mean or of the effect.
    coordinate=uint32[:, ::1],
    arm_scalar=uint32[:, ::1],
    arm_prior=uint32[:, ::1],
    arm_order=uint32[:, ::1],
    is_normalised=uint32[:, ::1],
    # Observations, in batches that share a part, an arm and a sigma.
    batch_part=Indices,
    batch_arm=Indices,
    batch_sigma=Indices,
    batch_start=Indices,
    statistics_start=Indices,
    statistics=Numbers,
    observed_row=Indices,
    # Empty without sites.
    observed_cell=Indices,
    count=Numbers,
    total=Numbers,
)
STATE = BlockType(
    "State",
    # Each sampled scalar's unbounded form, and its derivative in that.
    unbounded=Numbers,
    stretch=Numbers,
    scalar=Numbers,
    product=Numbers,
    standard=Numbers,
    distance=Numbers,
    width=Numbers,
    surprise=Numbers,
    linear=Numbers,
    cell=float64[:, :, :, ::1],
    level=float64[:, ::1],
    mean=float64[:, ::1],
    # Under the logit, the mean's derivative in the level; under the log, the sum of `rows`.
    rise=float64[:, ::1],
    # (part, arm, row). `eta` lacks the level and the site. `rows` is the probability, or a multiple of the size.
    eta=float64[:, :, ::1],
    rows=float64[:, :, ::1],
    noise_sd=Numbers,
    cell_sd=Numbers,
    observed_eta=Numbers,
)
LIKELIHOOD = types.UniTuple(float64, 2)(Numbers, Numbers, Numbers, Numbers, float64, Numbers)
_EVALUATE = float64(Numbers, Numbers, int64[::1], int64[::1])

# Nothing here allocates memory, so numba's counting of references is switched off.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}, "nogil": True, "_nrt": False}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
step = numba.njit(**_NO_WRAPPERS, **OPTIONS)
_as_model = MODEL.reader()
_as_state = STATE.reader()
_call_likelihood = caller(LIKELIHOOD)
_call_evaluate = caller(_EVALUATE)


# Priors


@step
def log_mixture(model: Any, prior: int, x: float) -> tuple[float, float]:
    """A prior's log density, up to a constant, and its derivative."""
    largest = -np.inf
    total = 0.0
    total_slope = 0.0
    for at in range(model.component_start[prior], model.component_start[prior + 1]):
        kind = model.component_kind[at]
        arguments = model.component_arguments
        if kind == LAPLACE:
            z = (x - arguments[at, 0]) / arguments[at, 1]
            density = -abs(z)
            slope = -math.copysign(1.0, z) / arguments[at, 1]
        elif kind == SYMMETRIC_BETA:
            density = (arguments[at, 0] - 1) * math.log(1 - x * x)
            slope = -2 * (arguments[at, 0] - 1) * x / (1 - x * x)
        else:
            density, slope = log_prior(kind, x, arguments[at, 0], arguments[at, 1], arguments[at, 2])
        density += model.component_log_weight[at]
        if density > largest:
            rescale = math.exp(largest - density)
            total *= rescale
            total_slope *= rescale
            largest = density
        weight = math.exp(density - largest)
        total += weight
        total_slope += weight * slope
    return largest + math.log(total), total_slope / total


@step
def log_mass(model: Any, prior: int, lower: float, upper: float) -> tuple[float, float, float]:
    """The log of a prior's mass between two ends, up to a constant, and its derivative in each.

    The prior is flat, exponential, normal or log-normal.
    """
    at = model.component_start[prior]
    kind = model.component_kind[at]
    location = model.component_arguments[at, 0]
    scale = model.component_arguments[at, 1]
    if kind == Law.FLAT:
        return math.log(upper - lower), -1 / (upper - lower), 1 / (upper - lower)
    if kind == Law.GAMMA:
        inside = -math.expm1(-scale * (upper - lower))
        return math.log(inside) - scale * lower, -scale / inside, scale * (1 - inside) / inside
    low = (lower - location) / scale
    high = (upper - location) / scale
    low_slope = 1 / scale
    high_slope = 1 / scale
    if kind == Law.LOG_NORMAL:
        low = (math.log(lower + 1e-300) - location) / scale
        high = (math.log(upper) - location) / scale
        low_slope = 1 / (scale * lower) if lower > 0 else 0.0
        high_slope /= upper
    # Work in the lower tail, where the normal's mass keeps its digits.
    larger = log_ndtr(-low if low > 0 else high)
    smaller = log_ndtr(-high if low > 0 else low)
    mass = larger + math.log1p(-math.exp(smaller - larger))
    root = math.sqrt(2 * math.pi)
    low_slope *= -math.exp(-low * low / 2 - mass) / root
    high_slope *= math.exp(-high * high / 2 - mass) / root
    return mass, low_slope, high_slope


@step
def log_prior_of_means(model: Any, value: Any, slope: Any, part: int) -> float:
    """The prior of the effects, and that of the control mean, normalised over what they leave possible."""
    mean = value.mean
    mean_slope = slope.mean
    less = model.less[part]
    control = mean[part, 0]
    total = 0.0
    lowest = 0
    highest = 0
    for position in range(1, mean.shape[1]):
        arm = int(model.arm_order[part, position])
        prior = model.arm_prior[part, arm]
        density, effect_slope = log_mixture(model, prior, mean[part, arm] - control)
        total += density
        mean_slope[part, arm] += effect_slope
        mean_slope[part, 0] -= effect_slope
        if model.is_normalised[part, arm]:
            mass, lower_slope, upper_slope = log_mass(
                model, prior, mean[part, highest] - control - 1, mean[part, lowest] - control + 1
            )
            total -= mass
            mean_slope[part, highest] -= lower_slope
            mean_slope[part, lowest] -= upper_slope
            mean_slope[part, 0] += lower_slope + upper_slope
        if mean[part, arm] + mean[less, arm] < mean[part, lowest] + mean[less, lowest]:
            lowest = arm
        if mean[part, arm] > mean[part, highest]:
            highest = arm
    prior = model.arm_prior[part, 0]
    density, control_slope = log_mixture(model, prior, control)
    lower = control - mean[part, lowest] - mean[less, lowest]
    upper = control + 1 - mean[part, highest] if model.is_logit[part] else np.inf
    mass, lower_slope, upper_slope = log_mass(model, prior, lower, upper)
    mean_slope[part, 0] += control_slope - lower_slope - upper_slope
    mean_slope[part, lowest] += lower_slope
    mean_slope[less, lowest] += lower_slope
    mean_slope[part, highest] += upper_slope
    return total + density - mass


# Scalars and their products


@step
def set_scalars(model: Any, value: Any, slope: Any, point: np.ndarray) -> float:
    """Returns their log prior, with the Jacobian of their bounds."""
    whitening = model.whitening
    sampled = len(whitening)
    total = 0.0
    for at in range(sampled):
        x = model.centre[at]
        for other in range(sampled):
            x += whitening[at, other] * point[other]
        value.unbounded[at] = x
        lower = model.lower[at]
        upper = model.upper[at]
        stretch = 1.0
        if model.knee[at] > 0:
            stretch = model.knee[at] * math.cosh(x)
            x = model.knee[at] * math.sinh(x)
            slope.unbounded[at] = x / stretch
        elif lower > -np.inf and upper < np.inf:
            share = 1 / (1 + math.exp(-x))
            x = lower + (upper - lower) * share
            stretch = (upper - lower) * share * (1 - share)
            slope.unbounded[at] = 1 - 2 * share
        elif lower > -np.inf or upper < np.inf:
            stretch = math.exp(x) if lower > -np.inf else -math.exp(x)
            x = stretch + (lower if lower > -np.inf else upper)
            slope.unbounded[at] = 1.0
        density, slope.scalar[at] = log_mixture(model, model.scalar_prior[at], x)
        total += density + math.log(abs(stretch))
        value.scalar[at] = x
        value.stretch[at] = stretch
    for at in range(len(model.constants)):
        value.scalar[sampled + at] = model.constants[at]
    for at in range(len(model.factor)):
        value.product[at] = product_without(model, value, at, -1)
    return total


@step
def product_without(model: Any, value: Any, at: int, left_out: int) -> float:
    """A product with one factor replaced by its derivative, or the whole product if that is -1."""
    product = 1.0
    for position in range(model.factor.shape[1]):
        x = value.scalar[model.factor[at, position]]
        if model.complemented[at, position]:
            root = math.sqrt(1 - x * x)
            product *= -x / root if position == left_out else root
        elif position != left_out:
            product *= x
    return product


@step
def pull_scalars(model: Any, value: Any, slope: Any, gradient: np.ndarray) -> None:
    for at in range(len(model.factor)):
        for position in range(model.factor.shape[1]):
            slope.scalar[model.factor[at, position]] += slope.product[at] * product_without(model, value, at, position)
    whitening = model.whitening
    for at in range(len(whitening)):
        unbounded = slope.unbounded[at] + slope.scalar[at] * value.stretch[at]
        for other in range(len(whitening)):
            gradient[other] += whitening[at, other] * unbounded


# Latents


@step
def set_latents(model: Any, value: Any, point: np.ndarray) -> float:
    """Returns their log prior, with the Jacobian.

    The sampler moves each latent's distance from its approximate posterior mean, given its SD and all that comes before
    it, in posterior SDs (Tan 2021). Those distances are nearly independent standard normals, whether groups are large
    or small, so there is no funnel. The approximation shapes the coordinates, and never the posterior.
    """
    linear = value.linear
    standard = value.standard
    product = value.product
    distance = value.distance
    width = value.width
    surprise = value.surprise
    information = model.information
    latent_sd = model.latent_sd
    latent_place = model.latent_place
    loading_start = model.loading_start
    coupling_start = model.coupling_start
    coupling_place = model.coupling_place
    coupling = model.coupling
    pull = model.pull
    latents = len(distance)
    for at in range(len(model.copied_place)):
        linear[model.copied_place[at]] = value.scalar[model.copied_scalar[at]]
    for at in range(len(model.proxy_place)):
        linear[model.proxy_place[at]] = value.unbounded[model.proxy_scalar[at]]
    own_point = point[len(model.whitening) :]
    for at in range(latents):
        width[at] = product[latent_sd[at]]
    log_volume = 0.0
    for at in range(latents):
        distance[at] = own_point[at]
        width[at] = 1 / math.sqrt(1 + information[at] * width[at] * width[at])
        log_volume += log(width[at])
    for scalar in range(len(model.drifting)):
        drift = model.drift[scalar]
        moved = point[model.drifting[scalar]]
        for at in range(latents):
            distance[at] += drift[at] * moved
    squares = 0.0
    for at in range(latents):
        inherited = 0.0
        for entry in range(loading_start[at], loading_start[at + 1]):
            inherited += product[model.loading_product[entry]] * standard[model.loading_latent[entry]]
        unexplained = pull[at] - information[at] * inherited
        for entry in range(coupling_start[at], coupling_start[at + 1]):
            unexplained -= coupling[entry] * linear[coupling_place[entry]]
        sd = product[latent_sd[at]]
        z = width[at] * (sd * width[at] * unexplained + distance[at])
        standard[at] = z
        surprise[at] = unexplained
        linear[latent_place[at]] = inherited + sd * z
        squares += z * z
    standard[latents] = 1.0
    return log_volume - squares / 2


@step
def pull_latents(model: Any, value: Any, slope: Any, gradient: np.ndarray) -> None:
    standard = value.standard
    product = value.product
    distance = value.distance
    width = value.width
    surprise = value.surprise
    linear_slope = slope.linear
    standard_slope = slope.standard
    product_slope = slope.product
    information = model.information
    latent_sd = model.latent_sd
    latent_place = model.latent_place
    loading_start = model.loading_start
    coupling_start = model.coupling_start
    coupling_place = model.coupling_place
    coupling = model.coupling
    own_gradient = gradient[len(model.whitening) :]
    for at in range(len(distance) - 1, -1, -1):
        sd = product[latent_sd[at]]
        shrinkage = width[at] * width[at]
        by_effect = linear_slope[latent_place[at]]
        by_standard = standard_slope[at] + by_effect * sd - standard[at]
        by_log_width = 1 + by_standard * (2 * sd * shrinkage * surprise[at] + width[at] * distance[at])
        through_width = (by_standard * surprise[at] - by_log_width * information[at] * sd) * shrinkage
        by_sd = by_effect * standard[at] + through_width
        by_surprise = by_standard * sd * shrinkage
        by_inherited = by_effect - information[at] * by_surprise
        own_gradient[at] = by_standard * width[at]
        product_slope[latent_sd[at]] += by_sd
        for entry in range(coupling_start[at], coupling_start[at + 1]):
            linear_slope[coupling_place[entry]] -= coupling[entry] * by_surprise
        for entry in range(loading_start[at], loading_start[at + 1]):
            product_slope[model.loading_product[entry]] += by_inherited * standard[model.loading_latent[entry]]
            standard_slope[model.loading_latent[entry]] += by_inherited * product[model.loading_product[entry]]
    for at in range(len(model.copied_place)):
        slope.scalar[model.copied_scalar[at]] += linear_slope[model.copied_place[at]]
    for at in range(len(model.proxy_place)):
        slope.unbounded[model.proxy_scalar[at]] += linear_slope[model.proxy_place[at]]
    for scalar in range(len(model.drifting)):
        drift = model.drift[scalar]
        total = 0.0
        for at in range(len(drift)):
            total += drift[at] * own_gradient[at]
        gradient[model.drifting[scalar]] += total


# Cells and rows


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
            slots[entry_slot[entry]] += entry_weight[entry] * product * standard[entry_latent[entry]]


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
def spread(model: Any, of_cells: np.ndarray, of_rows: np.ndarray) -> None:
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
def collect(model: Any, of_rows: np.ndarray, of_cells: np.ndarray) -> None:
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
                eta[row] += first * x[0, row] + second * x[1, row] + third * x[2, row] + fourth * x[3, row]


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
        spread(model, value.cell[part, arm, GROUP_SLOT], eta)


@step
def pull_eta(model: Any, slope: Any, part: int) -> None:
    shared = slope.eta[part, 0]
    for arm in range(slope.eta.shape[1]):
        eta_slope = slope.eta[part, arm]
        collect(model, eta_slope, slope.cell[part, arm, GROUP_SLOT])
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
    spread(model, cell_sd, noise_sd)
    return math.sqrt(largest)


@step
def pull_noise(model: Any, value: Any, slope: Any, part: int, arm: int) -> None:
    """Leaves the slopes of the SDs at zero for their next use."""
    slots = value.cell[part, arm]
    slot_slopes = slope.cell[part, arm]
    cell_sd = value.cell_sd
    cell_slope = slope.cell_sd
    row_slope = slope.noise_sd
    collect(model, row_slope, cell_slope)
    for slot in range(NOISE_SLOTS, len(slots)):
        for cell in range(len(cell_sd)):
            slot_slopes[slot, cell] += cell_slope[cell] * slots[slot, cell] / (cell_sd[cell] + 1e-300)
    for cell in range(len(cell_slope)):
        cell_slope[cell] = 0.0
    for row in range(len(row_slope)):
        row_slope[row] = 0.0


# The arms' means


@step
def quadrature(largest_sd: float) -> tuple[int, float]:
    """The nodes on each side of zero, and their spacing, at which the trapezoid rule is good to about seven digits."""
    spacing = 1 / math.sqrt(1.1 + 0.9 * (largest_sd * largest_sd if largest_sd < 20 else 400.0))
    return int(6.4 / spacing), spacing


@step
def set_chances(model: Any, value: Any, part: int, arm: int, largest_sd: float) -> float:
    """Each row's probability at the arm's level, averaged over its noise. Returns their mean."""
    eta = value.eta[part, arm]
    chance = value.rows[part, arm]
    weights = model.weights
    noise_sd = value.noise_sd
    level = value.level[part, arm]
    mean = 0.0
    rise = 0.0
    if largest_sd == 0:
        for row in range(len(eta)):
            p = 1 / (1 + exp(-level - eta[row]))
            chance[row] = p
            mean += weights[row] * p
            rise += weights[row] * p * (1 - p)
    else:
        nodes, spacing = quadrature(largest_sd)
        for node in range(-nodes, nodes + 1):
            z = node * spacing
            mass = spacing * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
            is_first = node == -nodes
            for row in range(len(eta)):
                p = 1 / (1 + exp(-level - eta[row] - z * noise_sd[row]))
                chance[row] = mass * p + (0.0 if is_first else chance[row])
                mean += mass * weights[row] * p
                rise += mass * weights[row] * p * (1 - p)
    value.rise[part, arm] = rise
    return mean


@step
def pull_chances(model: Any, value: Any, slope: Any, part: int, arm: int, by_mean: float, by_rise: float) -> None:
    """Pass back the slopes of the rows' probabilities, which it clears, and the given ones of their mean and rise."""
    eta = value.eta[part, arm]
    chance = value.rows[part, arm]
    eta_slope = slope.eta[part, arm]
    chance_slope = slope.rows[part, arm]
    weights = model.weights
    noise_sd = value.noise_sd
    sd_slope = slope.noise_sd
    level = value.level[part, arm]
    largest_sd = set_noise(model, value, part, arm)
    level_slope = 0.0
    if largest_sd == 0:
        for row in range(len(eta)):
            p = chance[row]
            change = p * (1 - p) * (chance_slope[row] + weights[row] * (by_mean + by_rise * (1 - 2 * p)))
            eta_slope[row] += change
            level_slope += change
    else:
        nodes, spacing = quadrature(largest_sd)
        for node in range(-nodes, nodes + 1):
            z = node * spacing
            mass = spacing * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
            for row in range(len(eta)):
                p = 1 / (1 + exp(-level - eta[row] - z * noise_sd[row]))
                change = mass * p * (1 - p) * (chance_slope[row] + weights[row] * (by_mean + by_rise * (1 - 2 * p)))
                eta_slope[row] += change
                sd_slope[row] += change * z
                level_slope += change
        pull_noise(model, value, slope, part, arm)
    slope.level[part, arm] += level_slope
    if model.coordinate[part, arm] != BY_LEVEL:
        for row in range(len(eta)):
            chance_slope[row] = 0.0


@step
def set_logit_mean(model: Any, value: Any, part: int, arm: int, wanted: float) -> float:
    """The mean at the arm's level; or, if it is solved, set the level by Newton's steps inside a bracket."""
    largest_sd = set_noise(model, value, part, arm)
    is_solved = model.coordinate[part, arm] != BY_LEVEL
    wanted_log_odds = math.log(wanted / (1 - wanted))
    level = wanted_log_odds if is_solved else value.level[part, arm]
    low = -700.0
    high = 700.0
    for _ in range(100):
        value.level[part, arm] = level
        mean = set_chances(model, value, part, arm, largest_sd)
        miss = math.log(mean / (1 - mean)) - wanted_log_odds
        if not is_solved or abs(miss) < 1e-9:
            return mean
        if miss < 0:
            low = level
        else:
            high = level
        level -= miss * mean * (1 - mean) / value.rise[part, arm]
        if not low < level < high:
            level = (low + high) / 2
    return np.nan


@step
def set_log_mean(model: Any, value: Any, part: int, arm: int, wanted: float) -> float:
    """The mean at the arm's level; or, if it is solved, set the level."""
    eta = value.eta[part, arm]
    size = value.rows[part, arm]
    weights = model.weights
    noise_sd = value.noise_sd
    largest_sd = set_noise(model, value, part, arm)
    # An arm of zeros keeps its prior on sigma, whose tail would overflow. The shift cancels.
    shift = largest_sd * largest_sd / 2
    for row in range(len(eta)):
        sd = noise_sd[row] if largest_sd > 0 else 0.0
        size[row] = weights[row] * exp(eta[row] + sd * sd / 2 - shift)
    for other in range(part):
        sign = model.given[part, other]
        chance = value.rows[other, arm]
        if sign != 0:
            for row in range(len(eta)):
                size[row] *= (1 - sign) / 2 + sign * chance[row]
    total = 0.0
    for row in range(len(eta)):
        total += size[row]
    value.rise[part, arm] = total
    if model.coordinate[part, arm] == BY_LEVEL:
        return math.exp(value.level[part, arm] + shift) * total
    value.level[part, arm] = math.log(wanted / total) - shift
    return wanted


@step
def pull_log_mean(model: Any, value: Any, slope: Any, part: int, arm: int, by_log_mean: float) -> None:
    size = value.rows[part, arm]
    eta_slope = slope.eta[part, arm]
    noise_sd = value.noise_sd
    sd_slope = slope.noise_sd
    by_size = by_log_mean / value.rise[part, arm]
    slope.level[part, arm] += by_log_mean
    for row in range(len(size)):
        eta_slope[row] += by_size * size[row]
    for other in range(part):
        sign = model.given[part, other]
        chance = value.rows[other, arm]
        chance_slope = slope.rows[other, arm]
        if sign != 0:
            for row in range(len(size)):
                factor = (1 - sign) / 2 + sign * chance[row]
                chance_slope[row] += by_size * sign * size[row] / (factor if factor > 0 else 1.0)
    if set_noise(model, value, part, arm) > 0:
        for row in range(len(size)):
            sd_slope[row] = by_size * size[row] * noise_sd[row]
        pull_noise(model, value, slope, part, arm)


@step
def set_mean(model: Any, value: Any, part: int, arm: int) -> float:
    """Returns the log Jacobian of the mean, on which the prior is, in the level, if that is what the sampler moves."""
    coordinate = model.coordinate[part, arm]
    loss = value.mean[model.less[part], arm]
    wanted = value.scalar[model.arm_scalar[part, arm]]
    if coordinate == BY_EFFECT:
        wanted += value.mean[part, 0] + loss
    if model.is_logit[part]:
        if coordinate != BY_LEVEL and not 0 < wanted < 1:
            return -np.inf
        mean = set_logit_mean(model, value, part, arm, wanted)
        jacobian = value.rise[part, arm]
    else:
        mean = set_log_mean(model, value, part, arm, wanted)
        jacobian = mean
    value.mean[part, arm] = mean - loss
    return math.log(jacobian) if coordinate == BY_LEVEL else 0.0


@step
def pull_mean(model: Any, value: Any, slope: Any, part: int, arm: int) -> None:
    """A solved level passes its slope on by the implicit function theorem."""
    coordinate = model.coordinate[part, arm]
    less = model.less[part]
    by_mean = slope.mean[part, arm]
    mean = value.mean[part, arm] + value.mean[less, arm]
    rise = value.rise[part, arm]
    slope.mean[less, arm] -= by_mean
    if coordinate == BY_LEVEL:
        if model.is_logit[part]:
            pull_chances(model, value, slope, part, arm, by_mean, 1 / rise)
        else:
            pull_log_mean(model, value, slope, part, arm, by_mean * mean + 1)
        by_scalar = slope.level[part, arm]
    elif model.is_logit[part]:
        pull_chances(model, value, slope, part, arm, 0.0, 0.0)
        by_scalar = by_mean + slope.level[part, arm] / rise
        pull_chances(model, value, slope, part, arm, -slope.level[part, arm] / rise, 0.0)
    else:
        by_scalar = by_mean + slope.level[part, arm] / mean
        pull_log_mean(model, value, slope, part, arm, -slope.level[part, arm])
    slope.scalar[model.arm_scalar[part, arm]] += by_scalar
    if coordinate == BY_EFFECT:
        slope.mean[part, 0] += by_scalar
        slope.mean[less, arm] += by_scalar


# The likelihood


@step
def log_likelihood(model: Any, value: Any, slope: Any, batch: int) -> float:
    """That of one batch of observations. It passes its own slopes back."""
    part = model.batch_part[batch]
    arm = model.batch_arm[batch]
    start = model.batch_start[batch]
    stop = model.batch_start[batch + 1]
    rows = model.observed_row[start:stop]
    cells = model.observed_cell[start:stop]
    observed_eta = value.observed_eta[start:stop]
    score = slope.observed_eta[start:stop]
    eta = value.eta[part, arm]
    level = value.level[part, arm]
    for at in range(len(rows)):
        observed_eta[at] = level + eta[rows[at]]
    site = value.cell[part, arm, SITE_SLOT]
    for at in range(len(cells)):
        observed_eta[at] += site[cells[at]]
    statistics = model.statistics[model.statistics_start[batch] : model.statistics_start[batch + 1]]
    sigma = value.product[model.batch_sigma[batch]]
    arguments = (observed_eta, model.count[start:stop], model.total[start:stop], statistics, sigma, score)
    total, sigma_slope = _call_likelihood(model.functions[part], arguments)
    slope.product[model.batch_sigma[batch]] += sigma_slope
    eta_slope = slope.eta[part, arm]
    level_slope = 0.0
    for at in range(len(rows)):
        eta_slope[rows[at]] += score[at]
        level_slope += score[at]
    slope.level[part, arm] += level_slope
    site_slope = slope.cell[part, arm, SITE_SLOT]
    for at in range(len(cells)):
        site_slope[cells[at]] += score[at]
    return total


@compiled(numba.njit, _EVALUATE, **OPTIONS)
def evaluate(point: np.ndarray, gradient: np.ndarray, words: np.ndarray, work: np.ndarray) -> float:
    """The log density of the model in `words`, up to a constant. `work` gets the blocks `value` and `slope`.

    With an empty `gradient`, it stops once it has the parameters.
    """
    model = _as_model(words)
    length = model.state_length[0]
    slope_words = work[length:]
    for at in range(length):
        slope_words[at] = 0
    for at in range(len(model.state_header)):
        work[at] = model.state_header[at]
        slope_words[at] = model.state_header[at]
    value = _as_state(work)
    slope = _as_state(slope_words)
    parts, arms = value.level.shape

    total = set_scalars(model, value, slope, point)
    total += set_latents(model, value, point)
    has_parameters = True
    for arm in range(arms):
        value.mean[parts, arm] = 0.0
        for part in range(parts):
            value.level[part, arm] = value.scalar[model.arm_scalar[part, arm]]
            has_parameters &= model.coordinate[part, arm] == BY_LEVEL
    if has_parameters and len(gradient) == 0:
        return np.nan
    set_cells(model, value)
    for part in range(parts):
        set_eta(model, value, part)
        for arm in range(arms):
            total += set_mean(model, value, part, arm)
        total += log_prior_of_means(model, value, slope, part)
    if len(gradient) == 0:
        return np.nan
    for batch in range(len(model.batch_part)):
        total += log_likelihood(model, value, slope, batch)

    for part in range(parts - 1, -1, -1):
        for arm in range(arms - 1, -1, -1):
            pull_mean(model, value, slope, part, arm)
        pull_eta(model, slope, part)
    pull_cells(model, value, slope)
    for at in range(len(gradient)):
        gradient[at] = 0.0
    pull_latents(model, value, slope, gradient)
    pull_scalars(model, value, slope, gradient)
    checksum = total
    for at in range(len(gradient)):
        checksum += gradient[at]
    return total if math.isfinite(checksum) else -np.inf


_POINTER = types.CPointer(float64)


@compiled(numba.cfunc, int64(types.uint64, _POINTER, _POINTER, _POINTER, types.CPointer(int64)))
def log_density_callback(size: Any, point: Any, gradient: Any, log_density: Any, address: Any) -> int:
    """`evaluate` as nutpie calls it, from several threads. A positive code makes it treat the step as divergent."""
    words = numba.carray(address, 1)
    model = _as_model(words)
    work = np.empty(2 * model.state_length[0], np.int64)
    arguments = (numba.carray(point, size), numba.carray(gradient, size), words, work)
    log_density[0] = _call_evaluate(model.functions[len(model.is_logit)], arguments)
    return 0 if log_density[0] > -np.inf else 3


@compiled(numba.cfunc, int64(types.uint64, types.uint64, _POINTER, _POINTER, types.voidptr))
def record_callback(size: Any, recorded: Any, point: Any, out: Any, address: Any) -> int:
    """Have nutpie record each point as it is."""
    for at in range(size):
        out[at] = point[at]
    return 0
