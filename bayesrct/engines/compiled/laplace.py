"""A Laplace fit, which gives the sampler coordinates in which the posterior is nearly a standard normal.

Two steps alternate. The likelihood is expanded to second order around the rows' current predictors, and the latents are
eliminated from that, finest first: a sparse Cholesky factor, whose cost is in proportion to the number of groups.
Then the few scalars take a Newton step on the density with the latents at their conditional modes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayesrct.engines.collapsed.plan import NoShortcutError
from bayesrct.engines.compiled.density import Density, compile_likelihood
from bayesrct.engines.compiled.layout import Layout, PartLayout

_MOST_ROUNDS = 30
# The fit ends when a Newton step is under this many posterior SDs.
_CLOSE = 0.3
# Below this size, dense matrices are faster than sparse ones.
_DENSE = 200


def laplace_fit(layout: Layout, log_weights: np.ndarray | None = None) -> Density:
    """The density, whitened, with its mode at the origin. `log_weights` replaces those of the priors' components."""
    latents = len(layout.arrays["latent_place"])
    fitted = {name: layout.arrays[name] for name in ("centre", "whitening", "component_log_weight")}
    if log_weights is not None:
        fitted["component_log_weight"] = log_weights
    density = Density(layout, fitted | _as_arrays(np.zeros(latents), np.zeros(latents), sparse.csr_array((latents, 1))))
    expansions = [Expansion.of(layout, own) for own in layout.parts] if latents else []
    origin = np.zeros(density.size)
    for round_ in range(_MOST_ROUNDS):
        if density(origin)[0] == -np.inf:
            raise NoShortcutError("it found no point to start from")
        if latents:
            fitted = {name: density.arrays[name] for name in fitted}
            expanded = Density(layout, fitted | _eliminate_all(expansions, density, from_data=round_ == 0))
            if expanded(origin)[0] > -np.inf:
                density = expanded
        if _newton_step(density) < _CLOSE and round_ > 0:
            break
    density.arrays["whitening"][...] = _nearest_to_axes(density.arrays["whitening"])
    return density


@dataclass(frozen=True)
class Expansion:
    """One part's merged observations: their place among all, and the matrices that take `linear` to them."""

    own: PartLayout
    observations: slice
    dense: np.ndarray
    groups: sparse.csr_array

    @classmethod
    def of(cls, layout: Layout, own: PartLayout) -> "Expansion":
        """Build the matrices."""
        start = sum(len(earlier.observed_row) for earlier in layout.parts[: own.position])
        dense, groups = layout.structure.design(own.observed_row, own.observed_arm)
        return cls(own=own, observations=slice(start, start + len(dense)), dense=dense, groups=groups)

    def quadratic(self, density: Density, *, from_data: bool) -> tuple[np.ndarray, Any]:
        """The log likelihood's gradient in the part's stretch of `linear`, and its information matrix.

        At first the rows are expanded around their own outcomes, as in a GLM: a poor start would overshoot.
        """
        eta = density.value["observed_eta"][self.observations]
        around = eta
        if from_data:
            count, total = (density.arrays[name][self.observations] for name in ("count", "total"))
            around = self.own.part.family.start(count, total)
        step = 1e-3
        below = self._score(density, around - step)
        above = self._score(density, around + step)
        weights = np.maximum(below - above, 0) / (2 * step)
        score = (below + above) / 2 + weights * (around - eta)
        weighted = self.dense * weights[:, None]
        information: Any = weighted.T @ self.dense
        transposed = self.groups.T
        cross = transposed @ weighted
        of_groups = transposed @ self.groups.multiply(weights[:, None]).tocsr()
        if sum(cross.shape) <= _DENSE or not len(cross):
            information = np.block([[information, cross.T], [cross, of_groups.toarray()]])
        else:
            information = sparse.block_array([[information, cross.T], [cross, of_groups]], format="csr")
        return np.r_[score @ self.dense, transposed @ score], information

    def _score(self, density: Density, eta: np.ndarray) -> np.ndarray:
        arrays = density.arrays
        likelihood = compile_likelihood(self.own.part.family.kernel)
        score = np.empty(len(eta))
        first = self.observations.start
        for batch in np.flatnonzero(arrays["batch_part"] == self.own.position):
            start, stop = arrays["batch_start"][batch : batch + 2]
            own = slice(start - first, stop - first)
            statistics = arrays["statistics"][slice(*arrays["statistics_start"][batch : batch + 2])]
            sigma = density.value["product"][arrays["batch_sigma"][batch]]
            likelihood(
                eta[own], arrays["count"][start:stop], arrays["total"][start:stop], statistics, sigma, score[own]
            )
        return score


def _eliminate_all(expansions: list[Expansion], density: Density, *, from_data: bool) -> dict[str, Any]:
    """Each latent's likelihood, given what comes before it, with what comes after it integrated out."""
    structure = density.layout.structure
    arrays = density.arrays
    squares = density.value["product"] ** 2
    owners = np.repeat(np.arange(len(arrays["pull"])), np.diff(arrays["loading_start"]))
    # The prior's correlations are left out of this approximation.
    variances = np.zeros(len(density.value["linear"]))
    inherited = np.bincount(owners, squares[arrays["loading_product"]], len(arrays["pull"]))
    variances[arrays["latent_place"]] = squares[arrays["latent_sd"]] + inherited
    blocks = []
    for expansion in reversed(expansions):
        first = expansion.own.position * structure.width
        linear = density.value["linear"][first : first + structure.width]
        gradient, matrix = expansion.quadratic(density, from_data=from_data)
        stop = structure.width
        for size in reversed(structure.block_sizes):
            start = stop - size
            if sparse.issparse(matrix) and (stop <= _DENSE or size == 1):
                matrix = matrix.toarray()
            information = np.maximum(matrix.diagonal()[start:], 0)
            coupling = matrix[start:, :start]
            effects = linear[start:stop]
            pull = gradient[start:] + information * effects + coupling @ linear[:start]
            blocks.append((information, pull, _shifted(coupling, first, len(variances))))
            variance = variances[first + start : first + stop]
            shrinkage = 1 / (1 + information * variance)
            gradient = gradient[:start] - coupling.T @ (shrinkage * (variance * gradient[start:] - effects))
            if start > structure.first_latent:
                matrix = matrix[:start, :start] - coupling.T @ (coupling * (variance * shrinkage)[:, None])
            stop = start
    informations, pulls, couplings = zip(*reversed(blocks), strict=True)
    return _as_arrays(np.concatenate(informations), np.concatenate(pulls), sparse.vstack(couplings, format="csr"))


def _shifted(coupling: Any, first: int, columns: int) -> sparse.csr_array:
    """A part's coupling, with its columns numbered as in the whole of `linear`."""
    own = sparse.csr_array(coupling)
    return sparse.csr_array((own.data, own.indices + first, own.indptr), (own.shape[0], columns))


def _as_arrays(information: np.ndarray, pull: np.ndarray, coupling: sparse.csr_array) -> dict[str, Any]:
    return {
        "information": information,
        "pull": pull,
        "coupling_start": coupling.indptr,
        "coupling_place": coupling.indices,
        "coupling": coupling.data,
    }


def _newton_step(density: Density) -> float:
    """Move the centre uphill, and whiten the scalars by the curvature. Returns the full step's length in SDs."""
    centre = density.arrays["centre"]
    whitening = density.arrays["whitening"]
    scalars = len(centre)

    def at(scalar_point: np.ndarray) -> tuple[float, np.ndarray]:
        point = np.zeros(density.size)
        point[:scalars] = scalar_point
        log_density, gradient = density(point)
        return log_density, gradient[:scalars]

    current, gradient = at(np.zeros(scalars))
    curvature = np.eye(scalars)
    for row, direction in zip(curvature, np.eye(scalars), strict=True):
        # Wide differences smooth over the kink that a prior may have at no effect.
        for reach in (0.5, 0.05, 0.005):
            below, gradient_below = at(-reach * direction)
            above, gradient_above = at(reach * direction)
            if min(below, above) > -np.inf:
                row[...] = (gradient_below - gradient_above) / (2 * reach)
                break
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    # Where the density is flat or curves upwards, the coordinates widen a little at a time.
    root = vectors / np.sqrt(np.maximum(np.abs(values), 0.02))
    whitened_gradient = gradient @ root
    step = root @ whitened_gradient
    # No step changes an SD, or anything else with a bound, more than a few times over.
    is_bounded = np.isfinite(density.arrays["lower"]) | np.isfinite(density.arrays["upper"])
    step /= np.abs(whitening @ step)[is_bounded].max(initial=1.0)
    for _ in range(30):
        if at(step)[0] > current:
            centre += whitening @ step
            break
        step /= 2
    whitening[...] = whitening @ root
    is_rescaled = values.min() < 0.25 or values.max() > 4
    return np.inf if is_rescaled else float(np.linalg.norm(whitened_gradient))


def _nearest_to_axes(whitening: np.ndarray) -> np.ndarray:
    """The whitening of the same covariance that keeps each coordinate closest to one scalar.

    The sampler's warm-up rescales coordinates one by one, and so can widen the one of a skewed SD.
    """
    sd = np.linalg.norm(whitening, axis=1, keepdims=True)
    vectors, values, _ = np.linalg.svd(whitening / sd)
    return sd * (vectors * values) @ vectors.T
