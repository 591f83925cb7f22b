"""What the analysis of a trial finds, as a fit keeps it."""

from dataclasses import dataclass

import numpy as np

from bayesrct.design_based.estimates import Estimates


@dataclass(frozen=True)
class Benchmark:
    """The design-based estimates of the control mean and then of each effect, with a
    name for the method.
    """

    estimates: Estimates
    method: str


@dataclass(frozen=True)
class SlopeEstimates:
    """What the rows say of the other coefficients: each `value` is its row of `x` times them, plus
    an error of SD one.

    Each of the design's estimates is off by its row of `unadjusted` times those coefficients: the
    covariates' imbalance that its regression leaves, which is zero if it adjusts in full. Its error
    holds its row of `loading` times these errors, so `-loading @ x` is the imbalance that was taken
    out. `squares` is the cross-product of the outcome and those columns, over the residuals' sum of
    squares.
    """

    value: np.ndarray
    x: np.ndarray
    df: float
    unadjusted: np.ndarray
    loading: np.ndarray
    squares: np.ndarray

    def inflation(self, slopes: np.ndarray) -> float:
        """How many times larger the residuals' variance is at these slopes than at
        their estimates.
        """
        contrast = np.append(1, -slopes)
        return max(float(contrast @ self.squares @ contrast), 1.0)


@dataclass(frozen=True)
class DesignEstimates:
    """What the randomisation says of the coefficients marked as `informed`: a row for each estimate
    of each `site`.

    A trial without sites is site 0. A row estimates the coefficient `quantity`, counting the site
    term's columns after the model's own. Its mean is its row of `x` times the coefficients, plus
    its row of `z` times its site's effects. `correlation` is with each row of the same site, and is
    padded with zeros. `design_variance` is the variance that it would have if outcomes were spread
    alike in all arms and sites. With sites, the other columns' `slopes` were taken out first.
    With a `basis`, `df` is that of each of its rows times the estimates.

    A site with no control compares its arms with its first one. Its quantities are negative: `~q`
    in place of `q`.
    """

    informed: np.ndarray
    slopes: np.ndarray
    site: np.ndarray
    quantity: np.ndarray
    value: np.ndarray
    se: np.ndarray
    correlation: np.ndarray
    df: np.ndarray
    design_variance: np.ndarray
    x: np.ndarray
    z: np.ndarray
    basis: np.ndarray | None = None
    of_slopes: SlopeEstimates | None = None

    @property
    def columns(self) -> np.ndarray:
        """Each row's quantity, whichever arm its site compares with."""
        return np.where(self.quantity < 0, ~self.quantity, self.quantity)

    def relative_sds(self, sites: int) -> np.ndarray:
        """Each site's SD of outcomes, over the one that pools the sites; 1 for a site
        with no estimate.
        """
        is_used = ~np.isin(self.quantity, (0, ~0)) | (np.bincount(self.site)[self.site] == 1)
        site = self.site[is_used]
        counts = np.bincount(site, minlength=sites)
        noise = np.bincount(site, (self.se**2 / self.design_variance)[is_used], sites)
        return np.sqrt(np.divide(noise, counts, out=np.ones(sites), where=counts > 0))
