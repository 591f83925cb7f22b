"""A Laplace fit, which gives the sampler coordinates in which the posterior is nearly a standard
normal.

Two steps alternate. The likelihood is expanded to second order around the rows' current predictors,
and the latents are eliminated from that, finest first: a sparse Cholesky factor, whose cost is in
proportion to the number of groups.
Then the few scalars take a Newton step. Both steps average over two points, at which every latent
is one SD to either side of its conditional mean. With the latents at their modes, the SDs of small
or nested groups would be far too low.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayesrct.engines.compiled.density import CompiledDensity, compile_likelihood
from bayesrct.engines.compiled.layout import CompiledLayout, PartLayout
from bayesrct.engines.protocol import NoShortcutError

_MAX_ITERATIONS = 30
# The fit ends when a Newton step is under this many posterior SDs.
_CLOSE = 0.3
# Below this size, dense matrices are faster than sparse ones.
_DENSE = 200
# In posterior SDs.
_FAR_FROM_ZERO = 5
_MAX_DRIFTING = 8


def laplace_fit(layout: CompiledLayout, log_weights: np.ndarray | None = None) -> CompiledDensity:
    """The density, whitened, with its mode at the origin.

    `log_weights` replaces those of the priors' components.
    """
    latents = len(layout.arrays["latent_place"])
    fitted = _as_arrays(np.zeros(latents), np.zeros(latents), sparse.csr_array((latents, 1)))
    fitted |= {"drifting": [], "drift": np.empty((0, latents))}
    if log_weights is not None:
        fitted["component_log_weight"] = log_weights
    density = CompiledDensity(layout, fitted)
    expansions = [QuadraticPart.of(layout, own) for own in layout.parts] if latents else []
    origin = np.zeros(density.size)
    if density(origin)[0] == -np.inf:
        raise NoShortcutError("it found no point to start from")
    for iteration in range(_MAX_ITERATIONS):
        if latents:
            expanded = density.replace(
                **_eliminate_all(expansions, density, from_data=iteration == 0)
            )
            if expanded(origin)[0] > -np.inf:
                density = expanded
        if _newton_step(density) < _CLOSE and iteration > 0:
            break
    density.arrays["whitening"][...] = _final_whitening(density.arrays)
    return density.replace(**_drift(density))


@dataclass(frozen=True)
class QuadraticPart:
    """One part's merged observations: their place among all, and the matrices that take
    `linear` to them.
    """

    own: PartLayout
    observations: slice
    dense: np.ndarray
    groups: sparse.csr_array

    @classmethod
    def of(cls, layout: CompiledLayout, own: PartLayout) -> "QuadraticPart":
        """Build the matrices."""
        arrays = layout.arrays
        lengths = np.diff(arrays["batch_start"])
        inside = np.flatnonzero(arrays["batch_part"].repeat(lengths) == own.position)
        observations = slice(inside[0], inside[-1] + 1)
        arms = arrays["batch_arm"].repeat(lengths)[observations]
        dense, groups = layout.structure.design(arrays["observed_row"][observations], arms)
        return cls(own=own, observations=observations, dense=dense, groups=groups)

    def quadratic(
        self, density: CompiledDensity, etas: list[np.ndarray], *, from_data: bool
    ) -> tuple[np.ndarray, Any]:
        """The log likelihood's gradient in the part's segment of `linear`, and its information
        matrix.

        At first the rows are expanded around their own outcomes, as in a GLM: a poor start would
        overshoot.
        """
        sides = [eta[self.observations] for eta in etas]
        eta = np.mean(sides, axis=0)
        if from_data:
            count, total = (density.arrays[name][self.observations] for name in ("count", "total"))
            sides = [self.own.part.family.start(count, total)]
        step = 1e-3
        below = np.mean([self._score(density, side - step) for side in sides], axis=0)
        above = np.mean([self._score(density, side + step) for side in sides], axis=0)
        weights = np.maximum(below - above, 0) / (2 * step)
        score = (below + above) / 2 + weights * (np.mean(sides, axis=0) - eta)
        weighted = self.dense * weights[:, None]
        information: Any = weighted.T @ self.dense
        transposed = self.groups.T
        cross = transposed @ weighted
        of_groups = transposed @ self.groups.multiply(weights[:, None]).tocsr()
        if sum(cross.shape) <= _DENSE or not len(cross):
            information = np.block([[information, cross.T], [cross, of_groups.toarray()]])
        else:
            information = sparse.block_array(
                [[information, cross.T], [cross, of_groups]], format="csr"
            )
        return np.r_[score @ self.dense, transposed @ score], information

    def _score(self, density: CompiledDensity, eta: np.ndarray) -> np.ndarray:
        arrays = density.arrays
        likelihood = compile_likelihood(self.own.part.family)
        score = np.empty(len(eta))
        first = self.observations.start
        for batch in np.flatnonzero(arrays["batch_part"] == self.own.position):
            start, stop = arrays["batch_start"][batch : batch + 2]
            own = slice(start - first, stop - first)
            statistics = arrays["statistics"][slice(*arrays["statistics_start"][batch : batch + 2])]
            merged = (
                eta[own],
                arrays["count"][start:stop],
                arrays["total"][start:stop],
                statistics,
            )
            if len(arrays["baseline"]):
                parameters = density.value["scalar"][slice(*arrays["baseline"])]
            else:
                parameters = density.value["product"][arrays["batch_sigma"][[batch]]]
            likelihood(*merged, parameters, score[own], np.zeros(len(parameters)))
        return score


def _eliminate_all(
    expansions: list[QuadraticPart], density: CompiledDensity, *, from_data: bool
) -> dict[str, Any]:
    """Each latent's likelihood, given what comes before it, with what comes after it
    integrated out.
    """
    structure = density.layout.structure
    arrays = density.arrays
    etas = []
    for point in _sides(density):
        density(point)
        etas.append(density.value["observed_eta"].copy())
    density(np.zeros(density.size))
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
        gradient, matrix = expansion.quadratic(density, etas, from_data=from_data)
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
            gradient = gradient[:start] - coupling.T @ (
                shrinkage * (variance * gradient[start:] - effects)
            )
            if start > structure.first_latent:
                matrix = matrix[:start, :start] - coupling.T @ (
                    coupling * (variance * shrinkage)[:, None]
                )
            stop = start
    informations, pulls, couplings = zip(*reversed(blocks), strict=True)
    return _as_arrays(
        np.concatenate(informations), np.concatenate(pulls), sparse.vstack(couplings, format="csr")
    )


def _shifted(coupling: Any, first: int, columns: int) -> sparse.csr_array:
    """A part's coupling, with its columns numbered as in the whole of `linear`."""
    own = sparse.csr_array(coupling)
    return sparse.csr_array((own.data, own.indices + first, own.indptr), (own.shape[0], columns))


def _as_arrays(
    information: np.ndarray, pull: np.ndarray, coupling: sparse.csr_array
) -> dict[str, Any]:
    return {
        "information": information,
        "pull": pull,
        "coupling_start": coupling.indptr,
        "coupling_place": coupling.indices,
        "coupling": coupling.data,
    }


def _sides(density: CompiledDensity) -> list[np.ndarray]:
    """Two opposite points, with the scalars at their centre.

    Their signs are arbitrary, and the same in every fit.
    """
    latents = len(density.arrays["pull"])
    signs = np.random.default_rng(0).choice([-1.0, 1.0], latents)
    point = np.r_[np.zeros(density.size - latents), signs]
    return [point, -point] if latents else [point]


def _average(
    density: CompiledDensity, sides: list[np.ndarray], scalars: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log density and its gradient, averaged over the sides with the scalars'
    coordinates moved to these.
    """
    total = 0.0
    total_gradient = np.zeros(density.size)
    for side in sides:
        log_density, gradient = density(np.concatenate([scalars, side[len(scalars) :]]))
        if log_density == -np.inf:
            return log_density, np.zeros(density.size)
        total += log_density
        total_gradient += gradient
    return total / len(sides), total_gradient / len(sides)


def _curvature(density: CompiledDensity, sides: list[np.ndarray], at: int) -> np.ndarray:
    """How fast the gradient falls along one scalar's coordinate."""
    move = np.zeros(len(density.arrays["centre"]))
    # Wide differences smooth over the kink that a prior may have at no effect.
    for reach in (0.5, 0.05, 0.005):
        move[at] = reach
        below, gradient_below = _average(density, sides, -move)
        above, gradient_above = _average(density, sides, move)
        if min(below, above) > -np.inf:
            return (gradient_below - gradient_above) / (2 * reach)
    return np.eye(1, density.size, at)[0]


def _newton_step(density: CompiledDensity) -> float:
    """Move the centre uphill, and whiten the scalars by the curvature.

    Returns the full step's length in SDs.
    """
    centre = density.arrays["centre"]
    whitening = density.arrays["whitening"]
    scalars = len(centre)

    sides = _sides(density)
    current, gradient = _average(density, sides, np.zeros(scalars))
    curvature = np.array([_curvature(density, sides, at)[:scalars] for at in range(scalars)])
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    # Where the density is flat or curves upwards, the coordinates widen a little at a time.
    root = vectors / np.sqrt(np.maximum(np.abs(values), 0.02))
    whitened_gradient = gradient[:scalars] @ root
    step = root @ whitened_gradient
    # No step changes an SD, or anything else with a bound, more than a few times over.
    is_bounded = np.isfinite(density.arrays["lower"]) | np.isfinite(density.arrays["upper"])
    step /= np.abs(whitening @ step)[is_bounded].max(initial=1.0)
    for _ in range(30):
        if _average(density, sides, step)[0] > current:
            centre += whitening @ step
            break
        step /= 2
    whitening[...] = whitening @ root
    is_rescaled = values.min() < 0.25 or values.max() > 4
    return np.inf if is_rescaled else float(np.linalg.norm(whitened_gradient))


def _final_whitening(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """The whitening that keeps each coordinate closest to one scalar, since the warm-up
    rescales them one by one.
    """
    sd = np.linalg.norm(arrays["whitening"], axis=1)
    standardised = arrays["whitening"] / sd[:, None]
    correlation = standardised @ standardised.T
    # An SD that may change sign would reverse its correlations with it.
    may_cross = _may_change_sign(arrays)
    correlation[may_cross] = 0
    correlation[:, may_cross] = 0
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    return sd[:, None] * (vectors * np.sqrt(np.maximum(values, 1e-14))) @ vectors.T


def _may_change_sign(arrays: dict[str, np.ndarray]) -> np.ndarray:
    sd = np.linalg.norm(arrays["whitening"], axis=1)
    return (arrays["asinh_scale"] > 0) & (np.abs(arrays["centre"]) < _FAR_FROM_ZERO * sd)


def _drift(density: CompiledDensity) -> dict[str, Any]:
    """How the latents' coordinates follow the scalars that move them most, as an inner
    group's SD moves the outer's.
    """
    scalars = len(density.arrays["centre"])
    sides = _sides(density)
    drift = -np.array([_curvature(density, sides, at)[scalars:] for at in range(scalars)])
    strength = np.sum(drift**2, axis=1) * ~_may_change_sign(density.arrays)
    strongest = np.argsort(-strength)[:_MAX_DRIFTING]
    # The scalars' own curvature is one, so a strength above that is no part of a normal
    # approximation.
    drifting = strongest[(strength[strongest] > 0.05) & (strength[strongest] < 1)]
    return {"drifting": drifting, "drift": drift[drifting]}
