"""The one hierarchy: Rubin's (1981) model, in which a site's effect may also go with the SD of its
outcomes.

    effect of site k = mean + sd * e[k] + slope_sd * (g * score[k] + h * unseen + spread[k] * u[k])

The e, u, g and h are standard normal. `score` is the site's outcome SD, standardised over the K
sites. Without it, quiet sites would set the mean, which is wrong wherever effects are larger in
noisy ones (Chen, "Empirical Bayes when estimation precision predicts parameters"). The term in h
allows for these sites' mean SD not being the population's. The term in u lets noisy sites differ
more. With no slope, or in a review, this is Rubin's model.

`pool` finds its posterior for one quantity by quadrature. The design model gives the same terms to
an engine, for several correlated quantities under any priors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesrct.design_based.random_errors import correlated_normals
from bayesrct.distributions.density import fixed_value, log_density, support
from bayesrct.distributions.distribution import Distribution

# No theory fixes these four. They are a compromise between designs in which effects go with the
# sites' SDs and designs in which they don't, and tests/models/test_hierarchy.py has a case that
# fails without each.
# Let v be the mean squared log of the sites' relative SDs. The prior of slope_sd / sd is
# half-Cauchy, with a median of 1 / (FEW_SITES / K + UNEQUAL_SDS * v²). With few sites, or very
# unequal SDs, a slope costs the mean much precision.
FEW_SITES = 10.0
UNEQUAL_SDS = 0.25
# `unseen` is 1 + v times this, over the root of K. Skewed SDs understate the error of their own
# mean.
UNSEEN_SITES = 0.2
# The variance of the term in u, in a site of average noise, over that of the slope.
NOISY_SITES_SHARE = 0.1

# Of the two shapes of Chung and others (2013), this one leaves fewer sites outside their intervals.
_SD_SHAPE = 3.0
_SD_GRID = np.geomspace(0.004, 8, 24)
# From one ratio of the grid to the next.
_RATIO_STEP = 1.8


def spread_of_effects(estimates: np.ndarray, se: np.ndarray) -> float:
    """The root of the sites' variance in estimates plus their median squared error; 0 if no site
    has an estimate.

    Weights of 1 / (se² + median se²) keep one noisy site from setting the scale.
    """
    known = np.isfinite(estimates) & np.isfinite(se)
    estimates = estimates[known]
    noise = se[known] ** 2
    if not noise.any():
        return float(estimates.std()) if known.any() else 0.0
    typical = np.median(noise[noise > 0])
    weights = 1 / (noise + typical)
    variance = np.average(
        (estimates - np.average(estimates, weights=weights)) ** 2, weights=weights
    )
    count = len(estimates)
    return float(np.sqrt(variance * count / max(count - 1, 1) + typical))


def site_sd_prior(typical: float) -> Distribution:
    """A gamma keeps the SD off zero, where a few sites would often put it (Chung and
    others 2013).
    """
    return Distribution("Gamma", {"alpha": _SD_SHAPE, "beta": _SD_SHAPE / typical})


@dataclass(frozen=True)
class NoiseTerms:
    """What the sites' outcome SDs bring: `columns` for g and h, as (site, 2), and each site's
    `spread`.

    `ratio` is the prior median of slope_sd / sd.
    """

    columns: np.ndarray
    spread: np.ndarray
    ratio: float

    @classmethod
    def of(cls, outcome_sd: np.ndarray) -> "NoiseTerms":
        """The SDs may be in any unit."""
        sites = len(outcome_sd)
        if outcome_sd.std() <= 1e-9 * outcome_sd.mean():
            return cls(np.zeros((sites, 2)), np.zeros(sites), 1.0)
        relative = outcome_sd / np.sqrt(np.mean(outcome_sd**2))
        score = (relative - relative.mean()) / relative.std()
        v = float(np.mean(np.log(relative) ** 2))
        unseen = np.full(sites, (1 + UNSEEN_SITES * v) / np.sqrt(sites))
        ratio = 1 / (FEW_SITES / sites + UNEQUAL_SDS * v**2)
        return cls(np.column_stack([score, unseen]), np.sqrt(NOISY_SITES_SHARE) * relative, ratio)

    def between(self, sd: np.ndarray, slope_sd: np.ndarray) -> np.ndarray:
        """Each site's variance around its own prediction, as (case, site)."""
        return sd[:, None] ** 2 + (slope_sd[:, None] * self.spread) ** 2


@dataclass(frozen=True)
class GivenSds:
    """The regression of the sites' estimates on columns `x`, in each of many cases of the SDs.

    `precision` is each estimate's around its prediction, as (case, site). The coefficients have a
    normal posterior, with a `mean` and a `covariance` for each case.
    """

    x: np.ndarray
    precision: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    log_likelihood: np.ndarray

    @classmethod
    def of(
        cls, estimate: np.ndarray, variance: np.ndarray, x: np.ndarray, prior_sd: np.ndarray
    ) -> "GivenSds":
        """`variance` is (case, site), and infinite without an estimate.

        `prior_sd` is (case, column), or infinite.
        """
        precision = 1 / variance
        products = (x[:, :, None] * x[:, None]).reshape(len(x), -1)
        information = (precision @ products).reshape(len(precision), x.shape[1], -1)
        # In units of the smaller of a coefficient's prior SD and its error, so that either may be
        # zero or huge.
        error = np.diagonal(information, axis1=1, axis2=2).clip(min=1e-200) ** -0.5
        unit = np.minimum(prior_sd, error)
        prior_share = np.divide(unit, prior_sd, out=np.ones(unit.shape), where=prior_sd > error)
        units = unit[:, :, None] * unit[:, None]
        scaled = information * units + (prior_share**2 + 1e-12)[:, None] * np.eye(x.shape[1])
        covariance = np.linalg.inv(scaled) * units
        mean = np.vecdot(covariance, (precision * estimate @ x)[:, None])

        is_flat = np.isinf(prior_sd)
        standard = np.divide(mean, prior_sd, out=np.zeros(mean.shape), where=prior_sd > 0)
        of_prior = (standard**2).sum(axis=1)
        deviance = (precision * (estimate - mean @ x.T) ** 2).sum(axis=1) + of_prior
        deviance += np.log(variance, where=precision > 0, out=np.zeros(variance.shape)).sum(axis=1)
        shares = np.where(is_flat, unit, prior_share)
        deviance += np.linalg.slogdet(scaled)[1] - 2 * np.log(shares).sum(axis=1)
        return cls(
            x=x, precision=precision, mean=mean, covariance=covariance, log_likelihood=-deviance / 2
        )

    @property
    def weights(self) -> np.ndarray:
        """Each estimate's weight in the first coefficient, as (case, site)."""
        return self.covariance[:, 0] @ self.x.T * self.precision


@dataclass(frozen=True)
class SitePriors:
    """Draws of the SD between sites, and of each site's `centre` and `variance` before
    its own estimate is counted.
    """

    sd: np.ndarray
    centre: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Pooled:
    """The posterior of one quantity: a `probability` for each case of `sd` and `slope_sd`, and the
    rest given those.

    `step` is the ratio of each `sd` of the grid to the one before.
    """

    noise: NoiseTerms
    sd: np.ndarray
    slope_sd: np.ndarray
    probability: np.ndarray
    given: GivenSds
    step: float = _SD_GRID[1] / _SD_GRID[0]

    @property
    def means(self) -> np.ndarray:
        """The population's mean is a mixture of normals, with these means."""
        return self.given.mean[:, 0]

    @property
    def errors(self) -> np.ndarray:
        """The SDs of those normals."""
        return np.sqrt(self.given.covariance[:, 0, 0])

    @property
    def weights(self) -> np.ndarray:
        """Each site's estimate's weight in the posterior mean."""
        return self.probability @ self.given.weights

    def variance_of_sum(self, weights: np.ndarray) -> np.ndarray:
        """In each case, the mean square of a weighted sum of the sites' departures from
        the population's mean.
        """
        on_g, on_h = weights @ self.noise.columns
        g_squared = self.given.mean[:, 1] ** 2 + self.given.covariance[:, 1, 1]
        of_slope = on_g**2 * g_squared + on_h**2 * self.slope_sd**2
        return self.noise.between(self.sd, self.slope_sd) @ weights**2 + of_slope

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Of the population's mean."""
        centre = self.probability @ self.means
        sharpest = self.errors.min()
        reach = np.arcsinh((np.ptp(self.means) + 6 * self.errors.max()) / sharpest)
        points = centre + sharpest * np.sinh(np.linspace(-reach, reach, 200))
        below = special.ndtr((points[:, None] - self.means) / self.errors) @ self.probability
        return np.interp(special.ndtri(levels), special.ndtri(below.clip(1e-12, 1 - 1e-12)), points)

    def cases_given(self, mean: np.ndarray) -> np.ndarray:
        """The probability of each case, along a last axis, given each of these values
        of the population's mean.
        """
        standard = (mean[..., None] - self.means) / self.errors
        return special.softmax(np.log(self.probability / self.errors) - standard**2 / 2, axis=-1)

    def site_priors(self, mean: np.ndarray, rng: np.random.Generator) -> SitePriors:
        """Draw the rest of the population, given draws of its mean."""
        below = self.cases_given(mean).cumsum(axis=1)[:, :-1]
        case = (below < rng.random((len(mean), 1))).sum(axis=1)
        covariance = self.given.covariance
        sds = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        correlation = covariance / (sds[:, :, None] * sds[:, None]) + 1e-10 * np.eye(3)
        root = (sds[..., None] * np.linalg.cholesky(correlation))[case]
        normals = rng.standard_normal((len(mean), 3))
        normals[:, 0] = (mean - self.means[case]) / self.errors[case]
        slopes = (self.given.mean[case] + np.vecdot(root, normals[:, None]))[:, 1:]
        # Spread over the cell of the grid, so that the SD has no steps.
        in_cell = self.step ** (rng.random(len(case)) - 0.5)
        variance = self.noise.between(in_cell * self.sd[case], in_cell * self.slope_sd[case])
        sd = np.sqrt(variance.mean(axis=1) + slopes[:, 0] ** 2 * self.noise.columns[:, 0].var())
        return SitePriors(
            sd=sd, centre=mean[:, None] + slopes @ self.noise.columns.T, variance=variance
        )


def draw_means(
    pooled: Sequence[Pooled], correlation: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws of several quantities' means, as (draw, quantity), joined by a normal
    copula of this correlation.
    """
    levels = special.ndtr(correlated_normals(correlation, count, rng))
    return np.column_stack([one.quantiles(own) for one, own in zip(pooled, levels.T, strict=True)])


def pool(
    estimate: np.ndarray,
    variance: np.ndarray,
    outcome_sd: np.ndarray,
    share: np.ndarray | None = None,
) -> Pooled:
    """Pool the sites' estimates of one quantity, under a flat prior on its mean.

    A site with no estimate has an infinite `variance`. An estimate may be of a `share` of the
    site's value, as the effect of assignment is of the compliers' effect.
    """
    share = np.ones(len(estimate)) if share is None else share
    known = np.isfinite(variance) & (share > 0)
    estimate = np.where(known, estimate, 0.0)
    typical = spread_of_effects(
        estimate[known] / share[known], np.sqrt(variance[known]) / share[known]
    )
    noise = NoiseTerms.of(outcome_sd)
    # The slope may be as large as the noisiest site's effect, beside an SD as small as the grid
    # has.
    largest = np.max((np.abs(estimate) + np.sqrt(variance))[known] / share[known]) / (
        typical * _SD_GRID[0]
    )
    ratios = np.exp(np.arange(np.log(noise.ratio / 50), np.log(10 * largest), np.log(_RATIO_STEP)))
    multiple, ratio = (grid.ravel() for grid in np.meshgrid(_SD_GRID, ratios))
    sd = typical * multiple
    slope_sd = sd * ratio

    x = share[:, None] * np.column_stack([np.ones(len(estimate)), noise.columns])
    prior_sd = np.column_stack([np.full(len(sd), np.inf), slope_sd, slope_sd])
    given = GivenSds.of(estimate, variance + share**2 * noise.between(sd, slope_sd), x, prior_sd)
    # The two priors, as densities of the logs.
    of_ratio = np.log(ratio / (noise.ratio**2 + ratio**2))
    log_prior = _SD_SHAPE * (np.log(multiple) - multiple) + of_ratio
    return _likely_cases(noise, sd, slope_sd, given, log_prior)


def pool_under_prior(estimate: np.ndarray, variance: np.ndarray, sd_prior: Distribution) -> Pooled:
    """The same under a user's prior on the site SD. That is on all the variation
    between sites, as in Rubin's model.
    """
    known = np.isfinite(variance)
    estimate = np.where(known, estimate, 0.0)
    typical = spread_of_effects(estimate[known], np.sqrt(variance[known]))
    if (fixed := fixed_value(sd_prior)) is not None:
        sd, step, log_prior = fixed.ravel(), 1.0, np.zeros(1)
    else:
        low, high = map(float, support(sd_prior))
        # Fine enough for a sharp prior, and wide enough for one that is far from the data.
        edges = np.geomspace(
            max(low, min(typical, high) / 1e4), min(high, max(typical, low) * 1e3), 500
        )
        sd, step = np.sqrt(edges[:-1] * edges[1:]), edges[1] / edges[0]
        log_prior = log_density(sd_prior)(sd) + np.log(sd)

    # Sites of equal outcome SDs have no slope on those, whatever its prior.
    noise = NoiseTerms.of(np.ones(len(estimate)))
    x = np.column_stack([np.ones(len(estimate)), noise.columns])
    prior_sd = np.tile([np.inf, typical, typical], (len(sd), 1))
    given = GivenSds.of(estimate, variance + sd[:, None] ** 2, x, prior_sd)
    return replace(_likely_cases(noise, sd, prior_sd[:, 1], given, log_prior), step=step)


def _likely_cases(
    noise: NoiseTerms, sd: np.ndarray, slope_sd: np.ndarray, given: GivenSds, log_prior: np.ndarray
) -> Pooled:
    probability = special.softmax(given.log_likelihood + log_prior)
    kept = probability > 1e-5
    given = GivenSds(
        given.x,
        given.precision[kept],
        given.mean[kept],
        given.covariance[kept],
        given.log_likelihood[kept],
    )
    return Pooled(
        noise, sd[kept], slope_sd[kept], probability[kept] / probability[kept].sum(), given
    )
