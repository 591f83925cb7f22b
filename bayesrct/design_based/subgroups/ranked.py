"""The hierarchy of `pooling.py`, for groups of one trial that were ranked by predicted effect.

    effect of group k = mean + overlap[k] @ differences
                        + sd * (cos(angle) * trend[k] + sin(angle) * e[k])

The `trend` rises along the groups with an SD of one, and may bend, as where only the top group
gains. The e are standard normal. The angle is uniform from 0 to pi, so the data say how much of the
SD follows the ranking, and in which direction. `differences` are those of any named subgroups,
which reach a group as far as it holds their members. Where ties in the ranking make groups share
their units, they share the term in brackets too.

The groups' estimates are correlated. Along the right axes they are independent at every SD, and
there the regression is that of the sites' `pool`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy import linalg, special

from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.pooling import GivenSds
from bayesrct.design_based.random_errors import symmetric_root, systematic_sample
from bayesrct.design_based.subgroups.under_priors import draw_under_priors
from bayesrct.distributions.density import fixed_value, log_density, support
from bayesrct.distributions.distribution import Distribution

# Equally likely values of b in the trend exp(b z) / b, where z is a group's normal score. At the
# ends one group of five stands almost alone. With the straight trend alone, that group would be
# shrunk too far, and the pooled effects would have more error than the groups' own estimates.
_BENDS = (-2.0, -1.0, 0.0, 1.0, 2.0)
_ANGLE_NODES = 8
# Ordered groups have many cases at each SD, and the angles fill the gaps between the SDs.
_SD_NODES = 400
_ORDERED_SD_NODES = 128


def as_normal(estimates: Estimates) -> Estimates:
    """Widen the errors, so that normal 95% intervals match the t intervals."""
    widening = special.stdtrit(estimates.df, 0.975) / special.ndtri(0.975)
    return replace(estimates.inflated(widening**2), df=np.full(len(widening), np.inf))


def spread_of_groups(effects: np.ndarray, se: np.ndarray) -> float:
    """The scale of the SD's default prior. Unlike sites, the groups all count equally."""
    return float(np.sqrt(effects.var(ddof=1) + np.mean(se**2)))


@dataclass(frozen=True)
class PooledGroups:
    """The posterior of the groups' effects and then of any differences, as a mixture of normals.

    Each case has a probability in `weights`, and an SD between groups. In it the quantities are
    their `means`, plus their `roots` times standard normals.
    """

    between_sd: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray

    @property
    def sds(self) -> np.ndarray:
        """Each quantity's SD in each case."""
        return np.linalg.norm(self.roots, axis=-1)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each quantity's posterior mean and SD."""
        mean = self.weights @ self.means
        return mean, np.sqrt(self.weights @ (self.sds**2 + (self.means - mean) ** 2))

    def exceeds(self, threshold: float) -> np.ndarray:
        """Each quantity's probability of lying above the threshold."""
        return self.weights @ special.ndtr((self.means - threshold) / self.sds)

    def quantile(self, share: float) -> np.ndarray:
        """Each quantity's posterior quantile."""
        mean, sd = self.moments()
        sds = self.sds

        def miss(z: float, at: int) -> float:
            standard = (mean[at] + z * sd[at] - self.means[:, at]) / sds[:, at]
            return self.weights @ special.ndtr(standard) - share

        z = [scipy.optimize.brentq(miss, -1e3, 1e3, args=(at,)) for at in range(len(mean))]
        return mean + sd * z

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws, as (draw, quantity)."""
        case = rng.permutation(systematic_sample(self.weights, count, rng))
        normals = rng.standard_normal((count, 1, self.roots.shape[-1]))
        return self.means[case] + np.vecdot(self.roots[case], normals)

    def benchmarked(self, contrast: np.ndarray, estimates: Estimates) -> "PooledGroups":
        """Leave one contrast as it was estimated, and pool only the errors independent of its own.

        Pooling alone would weight the average towards quiet groups, and those that gain most are
        often the noisiest (compare Wang, Fuller and Qu 2008). With equal errors nothing changes.
        """
        covariances = estimates.covariance @ contrast
        variance = contrast @ covariances
        slopes = covariances / variance
        means = self.means + np.outer((estimates.value - self.means) @ contrast, slopes)
        others = self.roots - slopes[:, None] * (contrast @ self.roots)[:, None]
        own = np.broadcast_to(np.sqrt(variance) * slopes, self.means.shape)
        return replace(self, means=means, roots=np.dstack([others, own]))

    def under_priors(
        self,
        contrasts: np.ndarray,
        priors: Sequence[Distribution],
        count: int,
        rng: np.random.Generator,
    ) -> "PooledGroups":
        """Replace the flat priors of some contrasts of the quantities, one in each row.

        Each of the `count` new cases is an old one, given a draw of those contrasts.
        """
        centre = self.means @ contrasts.T
        loading = contrasts @ self.roots
        covariance = loading @ loading.mT
        case, values = draw_under_priors(self.weights, centre, covariance, priors, count, rng)

        slopes = np.linalg.solve(covariance[case], loading[case] @ self.roots[case].mT).mT
        return PooledGroups(
            between_sd=self.between_sd[case],
            weights=np.full(count, 1 / count),
            means=self.means[case] + np.matvec(slopes, values - centre[case]),
            roots=self.roots[case] - slopes @ loading[case],
        )


def pool_groups(
    estimates: Estimates,
    sd_prior: Distribution,
    *,
    ordered: bool = True,
    overlap: np.ndarray | None = None,
    ties: np.ndarray | None = None,
) -> PooledGroups:
    """Pool normal estimates of the groups, under flat priors on the mean and the differences.

    With `overlap`, as (group, difference), the estimates of those differences follow the groups'.
    Groups that are not `ordered` are exchangeable. `ties` has the share of units that each two
    groups have in common.
    """
    n_estimates = len(estimates.value)
    overlap = np.empty((n_estimates, 0)) if overlap is None else overlap
    n_groups, n_differences = overlap.shape
    is_group = np.arange(n_estimates) < n_groups
    x = np.column_stack([is_group, np.vstack([overlap, np.eye(n_differences)])])

    n_nodes = _ORDERED_SD_NODES if ordered else _SD_NODES
    sd, log_prior = _nodes_of_sd(
        estimates.value[is_group], estimates.se[is_group], sd_prior, n_nodes
    )
    along, across = _shapes(n_groups) if ordered else (np.zeros((1, n_groups)), np.ones(1))
    node, shape = np.indices((len(sd), len(across))).reshape(2, -1)
    sd = sd[node]

    # Along these axes the errors are independent, and so are the e. Arrays are (case, axis).
    of_groups = np.diag(is_group * 1.0) if ties is None else np.pad(ties, (0, n_differences))
    typical_variance = np.mean(estimates.se**2)
    total = estimates.covariance + typical_variance * of_groups
    basis = linalg.orth(total, rcond=1e-10)
    of_e, axes = linalg.eigh(basis.T @ of_groups @ basis, basis.T @ total @ basis)
    axes = basis @ axes
    noise = (1 - typical_variance * of_e).clip(0)
    between = (sd * across[shape])[:, None] ** 2 * of_e.clip(0)
    y = estimates.value @ axes
    off_trend = y - sd[:, None] * (along @ symmetric_root(of_groups)[is_group] @ axes)[shape]
    x = axes.T @ x
    flat = np.full((len(sd), x.shape[1]), np.inf)
    given = GivenSds.of(off_trend, noise + between, x, prior_sd=flat)

    shrinkage = noise * given.precision
    given_coefficients = np.sqrt(shrinkage * between)[..., None] * np.eye(len(noise))
    from_coefficients = shrinkage[..., None] * x @ np.linalg.cholesky(given.covariance)
    back = axes.T @ total
    return PooledGroups(
        between_sd=sd,
        weights=special.softmax(given.log_likelihood + log_prior[node]),
        means=(y - shrinkage * (off_trend - given.mean @ x.T)) @ back,
        roots=back.T @ np.concatenate([given_coefficients, from_coefficients], axis=-1),
    )


def _shapes(n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """For each bend and angle: the trend times the cosine, as (shape, group), and the sine."""
    z = special.ndtri((np.arange(n_groups) + 0.5) / n_groups)
    z /= z.std()
    trends = z * special.exprel(np.outer(_BENDS, z))
    trends = (trends - trends.mean(axis=1, keepdims=True)) / trends.std(axis=1, keepdims=True)
    angles = (np.arange(_ANGLE_NODES) + 0.5) / _ANGLE_NODES * np.pi
    return np.kron(np.cos(angles)[:, None], trends), np.sin(angles).repeat(len(_BENDS))


def _nodes_of_sd(
    effects: np.ndarray, se: np.ndarray, prior: Distribution, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Values of the SD, and the log of each one's prior mass. A prior is cut off at zero."""
    if (fixed := fixed_value(prior)) is not None:
        return fixed.ravel(), np.zeros(1)
    error = float(np.sqrt(np.mean(se**2)))
    low, high = np.clip(support(prior), 0, None)
    scale = _scale_of(prior, low, high, error)

    # Even steps in asinh(sd / error) resolve both the errors' scale and the prior's, however far
    # apart they are.
    unit = min(error, scale)
    reach = min(6 * scale + 2 * np.ptp(effects), high - low)
    steps = (np.arange(count) + 0.5) / count * np.arcsinh(reach / unit)
    sd = low + unit * np.sinh(steps)
    return sd, log_density(prior)(sd) + np.log(np.cosh(steps))


def _scale_of(prior: Distribution, low: float, high: float, error: float) -> float:
    """How far above `low` about two thirds of the prior lie. The prior may be improper."""
    if prior.name == "HalfNormal":
        return float(np.squeeze(prior.args.get("sigma", 1.0)))
    above = np.geomspace(1e-12, 1, 2000) * min(1e4 * error, high - low)
    mass = special.softmax(log_density(prior)(low + above) + np.log(above))
    return float(above[np.searchsorted(mass.cumsum(), 2 / 3)])
