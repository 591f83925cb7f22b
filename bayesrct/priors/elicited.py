"""A prior that came from outside the trial: from experts' stones, published quantiles or another fit's draws."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from scipy.interpolate import PchipInterpolator

from bayesrct.errors import InputError, NotApplicableError
from bayesrct.priors.arguments import finite, number
from bayesrct.priors.fitting import Target, fit_mixture
from bayesrct.priors.mixture import Mixture
from bayesrct.priors.stones import TOLERANCE, Stones

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Where a whole distribution is matched: closely spaced in the tails, which decide a conflict with the data.
LEVELS = np.round(special.ndtr(np.linspace(-2.6, 2.6, 27)), 4)


class ElicitedPrior(Mixture):
    """A skew-normal or a mixture, to pass in `priors=`. Made by `rct.elicit` or by one of the `from_` methods.

    Attributes
    ----------
    stones : Stones or None
        The stones that it was fitted to.
    elicited : pandas.Series or None
        The CDF that it was fitted to, by bin edge or quantile.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", section 3.
    """

    stones: Stones | None = None
    elicited: pd.Series | None = None

    @classmethod
    def from_stones(cls, stones: Stones, name: str) -> Self:
        """Fit checked stones. `rct.elicit` reads them from a sheet."""
        prior = cls._fitted(stones.target(), name)
        prior.stones = stones
        return prior

    @classmethod
    def from_quantiles(cls, quantiles: Mapping[float, float]) -> Self:
        """The simplest prior with these quantiles, such as `{0.025: -1.0, 0.5: 1.5, 0.975: 9.6}`.

        Two quantiles give a normal, and three a skew-normal unless they are too lopsided for one.
        """
        if not hasattr(quantiles, "items"):
            raise InputError("Give quantiles as a dict of probability: value, such as {0.025: -1, 0.975: 9.6}.")
        pairs = finite(list(quantiles.items()), "quantiles").reshape(-1, 2)
        p, x = pairs[np.argsort(pairs[:, 0])].T
        if len(p) < 2 or p[0] <= 0 or p[-1] >= 1 or (np.diff(x) <= 0).any():
            raise InputError(
                "A prior needs two or more quantiles, keyed by probabilities strictly between 0 and 1 (0.975, not "
                f"97.5), whose values rise with the probability. Got {dict(quantiles)}."
            )
        return cls._through(x, p, 0.002 if len(p) <= 5 else 0.01)

    @classmethod
    def from_draws(cls, draws: ArrayLike) -> Self:
        """The simplest prior that matches draws, of any shape, to within their Monte Carlo error."""
        values = finite(draws, "draws").ravel()
        levels = LEVELS[np.minimum(LEVELS, 1 - LEVELS) * len(values) >= 2]
        if len(values) < 50 or (np.diff(np.quantile(values, levels)) <= 0).any():
            raise InputError(
                f"A prior needs 50 or more draws of a continuous quantity; these are {len(values):,} draws with "
                f"{len(np.unique(values)):,} distinct values."
            )
        return cls._through(np.quantile(values, levels), levels, np.clip(2 / np.sqrt(len(values)), 0.01, 0.04))

    @classmethod
    def from_literature(cls, effect: float, effect_sd: float, slope: float, slope_se: float) -> Self:
        """A normal prior for an outcome that the treatment moves through an intermediate one (section 3.5).

        Parameters
        ----------
        effect, effect_sd : float
            The effect on the intermediate outcome that earlier studies suggest, and its SD.
        slope, slope_se : float
            The baseline regression of the final outcome on the intermediate one, and its standard error.

        Returns
        -------
        The normal with the exact mean and variance of the product of the two, taken as independent.
        """
        effect, effect_sd = number(effect, "effect"), number(effect_sd, "effect_sd", least=0)
        slope, slope_se = number(slope, "slope"), number(slope_se, "slope_se", least=0)
        return cls(1, effect * slope, np.linalg.norm([effect * slope_se, slope * effect_sd, effect_sd * slope_se]))

    @classmethod
    def _through(cls, x: np.ndarray, p: np.ndarray, closeness: float) -> Self:
        # The guide is a straight line on normal probability paper, wherever the quantiles allow one.
        z = special.ndtri(p)
        between = (z[:-1, None] + np.diff(z)[:, None] * ([0.25, 0.5, 0.75] if len(z) < 10 else [0.5])).ravel()
        slope = np.diff(x) / np.diff(z)
        guide_x = np.r_[x[0] - slope[0], PchipInterpolator(z, x)(between), x[-1] + slope[-1]]
        guide_p = special.ndtr(np.r_[z[0] - 1, between, z[-1] + 1])
        target = Target(x, p, closeness * np.sqrt(p * (1 - p)), guide_x, guide_p, slope.min())
        return cls._fitted(target, "the quantiles")

    @classmethod
    def _fitted(cls, target: Target, name: str) -> Self:
        found = fit_mixture(target)
        prior = cls(found.w, found.mu, found.sigma, found.alpha)
        prior.elicited = pd.Series(target.p, index=target.x)
        if not prior.fits:
            warnings.warn(
                f"The prior for {name}: {prior._verdict()} Look at its .plot().",
                skip_file_prefixes=(str(Path(__file__).parents[1]),),
            )
        return prior

    @property
    def max_error(self) -> float:
        """The largest gap between the fitted and the elicited CDF; zero for a prior that was not fitted."""
        if self.elicited is None:
            return 0.0
        return float(np.abs(self.cdf(self.elicited.index) - self.elicited.to_numpy()).max())

    @property
    def fits(self) -> bool:
        """Whether the fitted CDF is within 0.02 of the elicited one at every bin edge."""
        return self.max_error <= TOLERANCE

    @cached_property
    def experts(self) -> dict[Any, "ElicitedPrior"]:
        """Each expert's own prior, by name."""
        if self.stones is None:
            raise NotApplicableError("This prior was not fitted to stones, so it has no experts.")
        names = pd.unique(self.stones.expert).tolist()
        return {name: self.from_stones(self.stones.of(name), f"expert {name!r}") for name in names}

    def quantiles(self, levels: ArrayLike | None = None) -> pd.DataFrame:
        """The fitted quantiles beside the elicited ones, which are interpolated in a bin and blank in an open one."""
        if levels is None:
            given = self.elicited if self.stones is None else None
            levels = given if given is not None and len(given) < 10 else [0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975]
        q = np.atleast_1d(finite(levels, "levels"))
        table = pd.DataFrame({"fitted": self.ppf(q)}, index=pd.Index(q, name="quantile"))
        if self.elicited is not None:
            x, p = self.elicited.index.to_numpy(), self.elicited.to_numpy()
            # Read from both sides, so that a level on a flat stretch gives the stretch's middle.
            sides = [np.interp(q + nudge, p, x) for nudge in (-1e-12, 1e-12)]
            known = (q >= p[0] - 1e-12) & (q <= p[-1] + 1e-12)
            table.insert(0, "elicited", np.where(known, np.mean(sides, axis=0), np.nan))
        return table

    def rescale(self, factor: float, shift: float = 0.0) -> "ElicitedPrior":
        """The same beliefs about `factor * effect + shift`, exactly. `rescale(0.01)` turns points into fractions."""
        factor, shift = number(factor, "factor"), number(shift, "shift")
        if factor == 0:
            raise InputError("A prior can't be rescaled by a factor of zero.")
        prior = ElicitedPrior(self.w, factor * self.mu + shift, abs(factor) * self.sigma, np.sign(factor) * self.alpha)
        if self.elicited is not None:
            p = self.elicited.to_numpy()
            prior.elicited = pd.Series(p if factor > 0 else 1 - p, factor * self.elicited.index + shift).sort_index()
        if (old := self.stones) is not None:
            edges = (factor * old.lower + shift, factor * old.upper + shift)
            prior.stones = old.moved(*edges, abs(factor) * old.spare_width)
        return prior

    def percent_to(
        self, scale: Literal["fraction", "log", "asinh"], baseline: ArrayLike | None = None
    ) -> "ElicitedPrior":
        """Turn beliefs stated in percent (10 for 10%) into beliefs about the effect on the outcome as it is modelled.

        Parameters
        ----------
        scale : {"fraction", "log", "asinh"}
            "fraction" reads percentage points. The others read a percent change of the untransformed outcome, and
            fit the prior again on the transformed bin edges or quantiles.
        baseline : number or array
            For "asinh", the untransformed outcome without treatment: each unit's, or a typical one. A percent change
            leaves zeros where they are, so the effect on the inverse hyperbolic sine depends on it.
        """
        if scale not in ("fraction", "log", "asinh"):
            raise InputError(f"scale must be 'fraction', 'log' or 'asinh', not {scale!r}.")
        if (baseline is None) == (scale == "asinh"):
            raise InputError("Give baseline=, the untransformed outcome without treatment, for 'asinh' and only then.")
        if scale == "fraction":
            return self.rescale(0.01)
        convert = _log_change if baseline is None else _asinh_change(baseline)
        impossible = f"This prior has weight on falls of more than 100%, which have no meaning on the {scale} scale."
        if (old := self.stones) is not None:
            lower, upper = convert(old.lower), convert(old.upper)
            if (old.upper <= -100).any() or (np.isinf(lower) & np.isinf(upper)).any():
                raise InputError(f"{impossible} Check the stones in the lowest bin.")
            width = float(np.ptp(convert(np.array([0, old.spare_width]))))
            return self.from_stones(old.moved(lower, upper, width), f"the {scale} scale")
        x, p = (self.ppf(LEVELS), LEVELS) if self.elicited is None else (self.elicited.index, self.elicited.to_numpy())
        if x[0] <= -100:
            raise InputError(f"{impossible} If it is a robust prior, change the scale first and make it robust after.")
        return self.from_quantiles(dict(zip(p, convert(np.asarray(x)), strict=True)))

    def to_bambi(self) -> Any:
        """The same distribution as a `bambi.Prior`."""
        from bayesrct.priors.bambi_priors import to_bambi

        return to_bambi(self.distribution)

    def plot(self, ax: "Axes | None" = None, *, cumulative: bool = False, experts: bool = False) -> "Axes":
        """Draw the stones with their fit; see `rct.plots.plot_stones`."""
        from bayesrct.plots.priors import plot_stones

        return plot_stones(self, ax=ax, cumulative=cumulative, experts=experts)

    def __repr__(self) -> str:
        table = self.quantiles().T.to_string(float_format="{:.3g}".format, na_rep="open")
        return "\n".join(filter(None, [f"ElicitedPrior: {self.distribution}", self._verdict(), table]))

    def _verdict(self) -> str:
        if self.elicited is None:
            return ""
        if self.fits:
            return f"The fitted CDF is within {self.max_error:.3f} of the elicited one."
        return f"Five normals can't fit to within {TOLERANCE}: the closest misses the CDF by {self.max_error:.3f}."


def matching_mixture(law: Any) -> Mixture:
    """A mixture as it is, and for any other distribution the one that matches its quantiles."""
    if isinstance(law, Mixture):
        return law
    levels = dict(zip(LEVELS, law.ppf(LEVELS), strict=True))
    return ElicitedPrior.from_quantiles(levels)


def _log_change(percent: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log1p(np.maximum(percent / 100, -1))


def _asinh_change(baseline: ArrayLike) -> Callable[[np.ndarray], np.ndarray]:
    values = finite(pd.Series(np.ravel(baseline)).dropna(), "baseline")
    if (values < 0).any() or not values.any():
        raise InputError("A percent change needs a baseline that is never negative, and not always zero.")
    positive = values[values > 0]

    def convert(percent: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(percent, return_inverse=True)
        changes = [(np.arcsinh(positive * (1 + each / 100)) - np.arcsinh(positive)).sum() for each in distinct]
        return np.array(changes)[which] / len(values)

    return convert
