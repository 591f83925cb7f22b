"""The kernel's arrays: those of the `MODEL`, and those of the `STATE` that it computes
at a point.
"""

from numba import float64, int64, uint32

from bayesrct.engines.numerics.numba_internals import BlockType

# What the sampler moves for an arm: its level on the scale of the link, its mean, or its effect.
BY_LEVEL = 0
BY_MEAN = 1
BY_EFFECT = 2
# The slots of a cell: the effects of strata and clusters, that of its own site, then its loadings
# on independent normal noise, over which the arms' means average.
GROUP_SLOT = 0
SITE_SLOT = 1
NOISE_SLOTS = 2
# Columns are multiplied this many at a time.
BUNDLE = 4

Numbers = float64[::1]
# Unsigned, which spares each look-up the test for a negative index.
Indices = uint32[::1]

MODEL = BlockType(
    "Model",
    # The addresses of each part's likelihood and then of `evaluate`; how to lay out `value` and
    # `slope`.
    functions=int64[::1],
    state_header=int64[::1],
    state_length=int64[::1],
    # Prior p is the mixture of the components from `component_start[p]`, each with a log weight and
    # three arguments.
    component_start=Indices,
    component_kind=int64[::1],
    component_log_weight=Numbers,
    component_arguments=float64[:, ::1],
    # Scalars: the sampled ones, then the constants.
    centre=Numbers,
    whitening=float64[:, ::1],
    lower=Numbers,
    upper=Numbers,
    # Where positive, the scalar is a signed SD: this times the hyperbolic sine of what the sampler
    # moves.
    asinh_scale=Numbers,
    scalar_prior=Indices,
    constants=Numbers,
    # Products (product, factor). A complemented factor is the root of one less the scalar's square.
    factor=uint32[:, ::1],
    complemented=uint32[:, ::1],
    # `linear` holds each part's levels, coefficients and group effects. Plain coefficients copy a
    # scalar. The levels there serve only to centre the latents, and copy the unbounded form of one
    # that is close to them.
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
    # Rows, cell after cell. `x` is (bundle, column, row); a bundle counts in one arm, or in all if
    # that is 0.
    cell_start=Indices,
    row_cell=Indices,
    weights=Numbers,
    offset=Numbers,
    x=float64[:, :, ::1],
    bundle_arm=Indices,
    bundle_place=uint32[:, :, ::1],
    # Parts. `given[part, other]` is 1 or -1 if the part's mean needs the other's event to happen or
    # not to, else 0. `less` is the part whose mean is taken from this one's, or else a further row
    # of zeros.
    is_logit=Indices,
    is_noisy=Indices,
    given=float64[:, ::1],
    less=Indices,
    # Arms (part, arm): what the sampler moves, its scalar, and the prior of the control mean or of
    # the effect.
    coordinate=uint32[:, ::1],
    arm_scalar=uint32[:, ::1],
    arm_prior=uint32[:, ::1],
    arm_order=uint32[:, ::1],
    is_normalised=uint32[:, ::1],
    # The first of the scalars of a family's baseline, and the one after their last; empty if it has
    # none.
    baseline=Indices,
    # Observations, in batches that share a part, an arm, a sigma and a kind.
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
    jacobian=Numbers,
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
    # (part, arm, row). `eta` lacks the level and the site. `rows` is the probability, or a multiple
    # of the size.
    eta=float64[:, :, ::1],
    rows=float64[:, :, ::1],
    noise_sd=Numbers,
    cell_sd=Numbers,
    observed_eta=Numbers,
)
