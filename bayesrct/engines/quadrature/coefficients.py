"""The coefficients given the scales: integrate them out, or draw them.

Those with normal priors are jointly normal. One whose prior is a mixture of skew-normals has a
normal of the same mean and SD in its place, and is then drawn under its true prior, given those
that follow it. That is exact for one such coefficient. With more, each node holds a draw of all but
the first, and its weight makes up for the normals.

The data can overrule a prior with heavy tails, but not its normal. So each node makes a second
draw, with flat priors in place of the normals, which keeps the weights bounded (Hesterberg 1995).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesrct.core import stacks
from bayesrct.distributions.density import as_mixture, fixed_value
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.mixture import Mixture
from bayesrct.engines.quadrature.mixtures import Updated, normal_log_density, overruled
from bayesrct.engines.quadrature.parameters import Linear, Values
from bayesrct.engines.quadrature.rows import Likelihood
from bayesrct.models.normal_model import NormalModel

# The diagonal grows by this share, so that rounding can't make a precision singular.
_JITTER = 1e-13
# Stands for an SD of zero.
_LEAST_SD = 1e-140
# A normal this many times wider is flat, to rounding.
_FLAT = 1e9
# From this many coefficients, LAPACK solves for each node quicker than NumPy does for all at once.
_MANY = 40


class Coefficients:
    """Sorts the coefficients by their priors, and measures each from a rough estimate, its
    `origin`.

    The `table` has the columns that are integrated out: those with normal priors, and then the
    `mixtures`. The effect lies where these meet. The `sampled` columns follow, and lastly the
    outcome. Fixed coefficients have no column.
    """

    def __init__(self, model: NormalModel) -> None:
        count = len(model.priors)
        mean, sd = np.zeros(count), np.full(count, np.inf)
        fixed, ridges, mixtures, sampled = {}, {}, {}, {}
        for at, prior in enumerate(model.priors):
            if not isinstance(prior, Distribution):
                ridges[at] = prior
                sd[at] = np.prod([model.scales[key].typical for key in prior])
            elif (value := fixed_value(prior)) is not None:
                fixed[at] = mean[at] = value.item()
                sd[at] = _LEAST_SD
            elif (mixture := as_mixture(prior)) is not None:
                mean[at], sd[at] = mixture.mean(), mixture.std()
                if prior.name != "Normal":
                    mixtures[at] = mixture
            elif prior.name != "Flat":
                sampled[at] = prior

        self.origin, errors = model.rough_fit(mean, sd.clip(min=_LEAST_SD))
        self.origin[list(ridges)] = 0
        self.origin[list(fixed)] = list(fixed.values())
        self.sampled = [Linear(prior, self.origin[at], errors[at]) for at, prior in sampled.items()]

        normal = [at for at in range(count) if not (at in fixed or at in mixtures or at in sampled)]
        integrated = sorted(normal, key=lambda at: at == model.effect)
        integrated += sorted(mixtures, key=lambda at: at != model.effect)
        self._order = np.array([*integrated, *sampled], dtype=int)
        self.table = np.column_stack([model.x[:, self._order], model.y - model.x @ self.origin])

        self.first_mixture = len(normal)
        self.mixtures = [
            _shifted(mixtures[at], -self.origin[at]) for at in integrated[len(normal) :]
        ]
        self.held = max(len(mixtures) - 1, 0)
        flat = overruled(model, mixtures, mean, sd.clip(min=_LEAST_SD)) if self.held else []
        self._widths = np.array([_FLAT if at in flat else 1.0 for at in integrated[len(normal) :]])
        self.integrates_effect = model.effect in integrated and np.isfinite(sd[model.effect])
        self.effect = integrated.index(model.effect) if model.effect in integrated else None
        self.effect_origin = 0.0 if model.effect is None else self.origin[model.effect]
        self.prior_mean = np.where(np.isfinite(sd), mean - self.origin, 0)[integrated]
        self.prior_sd = np.where(np.isfinite(sd), sd, _FLAT * errors)[integrated]
        self._ridges = {integrated.index(at): keys for at, keys in ridges.items()}

    def integrate(
        self, values: Values, likelihood: Likelihood, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each node's log evidence under the true priors, and its draw of those that it holds."""
        near = self.given(values, likelihood)
        if not self.held:
            return self._draw_held([near], rng)
        flat = self.given(values, likelihood, is_flat=True)
        log_weight, held = self._draw_held([near, flat], rng)
        log_weight_of_other, other = self._draw_held([flat, near], rng)
        total = np.logaddexp(log_weight, log_weight_of_other)
        keeps_first = rng.random(len(total)) < np.exp(log_weight - total)
        return total, np.where(keeps_first[:, None], held, other)

    def _draw_held(
        self, proposals: list["GivenScales"], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A draw under the first of the `proposals`, and its weight under the sum of them all."""
        log_weight = np.array([one.log_evidence for one in proposals])
        nodes = log_weight.shape[1]
        held = np.empty((nodes, self.held))
        for place, mixture in reversed(list(enumerate(self.mixtures))):
            at = self.first_mixture + place
            estimate, se = np.stack([one.likelihood(at, held[:, place:]) for one in proposals], 1)
            variance = np.array([one.prior_sd[:, at] for one in proposals]) ** 2 + se**2
            under_normal = normal_log_density(estimate - self.prior_mean[at], variance)
            updated = Updated(mixture, estimate.ravel(), se.ravel())
            log_weight += updated.log_evidence.reshape(-1, nodes) - under_normal
            if place:
                held[:, place - 1] = updated.draw(rng, slice(nodes))
        return -np.logaddexp.reduce(-log_weight), held

    def given(
        self, values: Values, likelihood: Likelihood, *, is_flat: bool = False
    ) -> "GivenScales":
        """The posterior of the integrated coefficients at some nodes.

        A flat prior takes the place of each mixture that is overruled, or with `is_flat` of all.
        """
        nodes, count = len(values.log_prior), len(self.prior_sd)
        sd = np.tile(self.prior_sd, (nodes, 1))
        sd[:, self.first_mixture :] *= _FLAT if is_flat else self._widths
        for at, keys in self._ridges.items():
            sd[:, at] = math.prod(values.scales[key] for key in keys)
        sd = np.maximum(sd, _LEAST_SD)

        known = np.column_stack(
            [self.origin[self._order[count:]] - values.coefficients, np.ones(nodes)]
        )
        with_outcome = np.matvec(likelihood.cross[:, :, count:], known)
        score = with_outcome[:, :count]
        deviance = np.vecdot(with_outcome[:, count:], known) + likelihood.log_determinant
        information = np.einsum("nii->ni", likelihood.cross)[:, :count] * (1 + _JITTER)

        # With the score as a last row, the factorisation also solves for it.
        system = np.empty((nodes, count + 1, count + 1))
        system[:, :count, :count] = likelihood.cross[:, :count, :count]
        system[:, count, :count] = score + self.prior_mean / sd**2
        system[:, :, count] = 1e300
        np.einsum("nii->ni", system)[:, :count] = information + sd**-2.0
        root = _cholesky(system)
        root, solved = root[:, :count, :count], root[:, count, :count]

        deviance += (
            (self.prior_mean / sd) ** 2 - solved**2 + 2 * np.log(np.einsum("nii->ni", root) * sd)
        ).sum(axis=1)
        return GivenScales(
            self, sd, root, solved, information, score, known, log_evidence=-deviance / 2
        )

    def of_contrast(self, contrast: np.ndarray) -> np.ndarray:
        """Draws of all the model's coefficients, from those of the table's contrast."""
        coefficients = np.tile(self.origin, (len(contrast), 1))
        coefficients[:, self._order] -= contrast[:, :-1]
        return coefficients


@dataclass(frozen=True)
class GivenScales:
    """At each node, the integrated coefficients have the precision `root @ root.T`, and
    `root.T @ mean` is `solved`.

    The rows alone give them the `score`, and a precision whose diagonal is `information`. `known`
    is the rest of the table's contrast.
    """

    coefficients: Coefficients
    prior_sd: np.ndarray
    root: np.ndarray
    solved: np.ndarray
    information: np.ndarray
    score: np.ndarray
    known: np.ndarray
    log_evidence: np.ndarray

    def draw(
        self, held: np.ndarray, node: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A draw of the table's contrast at each `node`, and the mean and SD of the
        effect's likelihood there.
        """
        own = self.coefficients
        normal = own.first_mixture
        drawn = np.empty((len(node), len(own.prior_sd)))
        if own.mixtures:
            updated = Updated(own.mixtures[0], *self.likelihood(normal, held))
            drawn[:, normal] = updated.draw(rng, node)
            drawn[:, normal + 1 :] = held[node]

        target = self.solved[node, :normal] + rng.standard_normal((len(node), normal))
        target -= np.vecmat(drawn[:, normal:], self.root[:, normal:, :normal][node])
        drawn[:, :normal] = _solve_transposed(self.root[:, :normal, :normal], node, target)

        likelihood = np.full((len(node), 2), np.nan)
        if own.effect is not None:
            estimate, likelihood[:, 1] = self.likelihood(
                own.effect, drawn[:, own.effect + 1 :], node
            )
            likelihood[:, 0] = own.effect_origin + estimate
        return np.hstack([-drawn, self.known[node]]), likelihood

    def likelihood(
        self, at: int, later: np.ndarray, node: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and SD of one coefficient's likelihood, given the `later` ones, with
        the earlier integrated out.
        """
        row = self.root[:, at, :at]
        precision = self.information[:, at] - np.vecdot(row, row)
        precision = precision.clip(min=1e-12 / self.prior_sd[:, at] ** 2)[node]
        score = (self.score[:, at] - np.vecdot(row, self.solved[:, :at]))[node]
        score = score - self.root[node, at, at] * np.vecdot(self.root[node, at + 1 :, at], later)
        return score / precision, precision**-0.5


def _shifted(mixture: Mixture, shift: float) -> Mixture:
    return Mixture(mixture.w, mixture.mu + shift, mixture.sigma, mixture.alpha)


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    """The lower factors; NaN for a matrix that rounding has left without one."""
    if matrices.shape[1] <= stacks.FEW:
        root = stacks.cholesky(matrices.transpose(1, 2, 0)).transpose(2, 0, 1)
        root[(np.einsum("nii->ni", root) == 0).any(axis=1)] = np.nan
        return root
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full(matrices.shape, np.nan)
        return np.concatenate([_cholesky(half) for half in np.array_split(matrices, 2)])


def _solve_transposed(root: np.ndarray, node: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solve `root[node].T @ x = target` for each draw.

    The draws are in the order of their nodes.
    """
    count = target.shape[1]
    if count >= _MANY:
        by_node = np.split(target, np.flatnonzero(np.diff(node)) + 1)
        solved = [
            linalg.blas.dtrsm(1.0, own.T, rows.T).T for own, rows in zip(root, by_node, strict=True)
        ]
        return np.concatenate(solved)
    x = np.empty(target.shape)
    for at in reversed(range(count)):
        column = root[:, at:, at].take(node, axis=0)
        known = np.einsum("di,di->d", column[:, 1:], x[:, at + 1 :])
        x[:, at] = (target[:, at] - known) / column[:, 0]
    return x
