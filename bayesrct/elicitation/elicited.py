"""A prior that came from outside the trial: from experts' stones, published quantiles
or another fit's draws.
"""

import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesrct.core.errors import PACKAGE_FOLDER, InputError, NotApplicableError
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.table import Table
from bayesrct.distributions.arguments import finite, number
from bayesrct.distributions.bambi_priors import to_bambi
from bayesrct.distributions.mixture import Mixture
from bayesrct.elicitation import scales, targets
from bayesrct.elicitation.about import read_about
from bayesrct.elicitation.fitting import fit_mixture
from bayesrct.elicitation.stones import Stones
from bayesrct.elicitation.targets import LEVELS, TOLERANCE, CdfTarget

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_USUAL_LEVELS = [0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975]


class ElicitedPrior(Mixture):
    """A skew-normal or a mixture, to pass in `priors=`.

    `rct.elicit` and the `from_` methods fit one. Call the class itself to restate a prior that you
    registered.

    Parameters
    ----------
    w, mu, sigma, alpha : numbers, or lists with one value for each component
        Weight, location, scale and skew, as in PyMC. A skew of zero, the default, gives a normal.
    about : {"effect", "compliers", "sd(effect)", "difference"}, optional
        Whether the belief is about the offer, taking part, how much effects differ, or a subgroup's
        difference. A prior that says so is never put on another of those, and passes it on to those
        made from it. `rct.elicit` takes it from the questionnaire.

    Attributes
    ----------
    stones : Stones or None
        The stones that it was fitted to.
    elicited : pandas.Series or None
        The CDF that it was fitted to, by bin edge or quantile.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", section 3.

    Examples
    --------
    >>> prior = rct.ElicitedPrior(w=[0.6, 0.4], mu=[0, 1], sigma=[0.2, 0.5])
    >>> print(prior.sf(0).round(2))  # the probability that the effect is positive
    0.69
    """

    stones: Stones | None = None
    elicited: pd.Series | None = None
    about: str | None = None

    def __init__(
        self,
        w: ArrayLike,
        mu: ArrayLike,
        sigma: ArrayLike,
        alpha: ArrayLike = 0.0,
        *,
        about: str | None = None,
    ) -> None:
        super().__init__(w, mu, sigma, alpha)
        self.about = read_about(about)

    @classmethod
    def from_stones(cls, stones: Stones, name: str, about: str | None = None) -> Self:
        """Fit stones that are already checked. To read and check a sheet, use `rct.elicit`.

        Parameters
        ----------
        stones : Stones
            Another prior's `stones`, or a part of them.
        name : str
            What a warning of a poor fit calls them.
        about : str, optional
            What the experts were asked about.

        Examples
        --------
        >>> pooled = rct.elicit(
        ...     pd.DataFrame({"expert": ["A", "B"], "<0": [3, 8], "0 to 5": [17, 12]})
        ... )["all"]
        >>> rct.ElicitedPrior.from_stones(pooled.stones.of("B"), name="expert B").fits
        True
        """
        prior = cls._fitted(targets.target_of_stones(stones), name)
        prior.stones = stones
        prior.about = read_about(about)
        return prior

    @classmethod
    @checks_keywords
    def from_quantiles(cls, quantiles: Mapping[float, float]) -> Self:
        """The simplest prior with these quantiles, such as those that a paper prints.

        Parameters
        ----------
        quantiles : dict
            Two or more values, by probability.

        Returns
        -------
        ElicitedPrior
            Two quantiles give a normal, and three a skew-normal unless they are too lopsided for
            one.

        Examples
        --------
        >>> prior = rct.ElicitedPrior.from_quantiles({0.025: -1.0, 0.975: 9.6})
        >>> round(prior.mean(), 1), round(prior.std(), 1)
        (4.3, 2.7)
        """
        return cls._fitted(targets.target_of_quantiles(quantiles), "the quantiles")

    @classmethod
    @checks_keywords
    def from_draws(cls, draws: ArrayLike) -> Self:
        """The simplest prior that matches draws, such as another fit's, to within their Monte Carlo
        error.

        Parameters
        ----------
        draws : array
            Fifty or more draws of one continuous quantity, in any shape.

        Examples
        --------
        >>> draws = np.random.default_rng(1).normal(5, 2, size=4000)
        >>> prior = rct.ElicitedPrior.from_draws(draws)
        >>> round(prior.mean()), round(prior.std())
        (5, 2)
        """
        return cls._fitted(targets.target_of_draws(draws), "the quantiles")

    @classmethod
    @checks_keywords
    def from_literature(
        cls, effect: float, effect_sd: float, slope: float, slope_se: float
    ) -> Self:
        """A normal prior for an outcome that the treatment moves through an intermediate one.

        Parameters
        ----------
        effect, effect_sd : float
            The effect on the intermediate outcome that earlier studies suggest, and its SD.
        slope, slope_se : float
            The baseline regression of the final outcome on the intermediate one, and its standard
            error.

        Returns
        -------
        ElicitedPrior
            The normal with the exact mean and variance of the product of the two, taken as
            independent.

        References
        ----------
        Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", section
        3.5.

        Examples
        --------
        >>> print(rct.ElicitedPrior.from_literature(0.10, 0.03, slope=13, slope_se=4).distribution)
        Normal(mu=1.3, sigma=0.5714)
        """
        effect = number(effect, "effect")
        effect_sd = number(effect_sd, "effect_sd", least=0)
        slope = number(slope, "slope")
        slope_se = number(slope_se, "slope_se", least=0)
        sd = np.linalg.norm([effect * slope_se, slope * effect_sd, effect_sd * slope_se])
        return cls(w=1, mu=effect * slope, sigma=sd)

    @classmethod
    def _fitted(cls, target: CdfTarget, name: str) -> Self:
        mixture = fit_mixture(target)
        prior = cls(w=mixture.w, mu=mixture.mu, sigma=mixture.sigma, alpha=mixture.alpha)
        prior.elicited = pd.Series(target.p, index=target.x)
        if not prior.fits:
            message = f"The prior for {name}: {prior._verdict()} Look at its .plot()."
            warnings.warn(message, skip_file_prefixes=(PACKAGE_FOLDER,))
        return prior

    @property
    def max_error(self) -> float:
        """The largest distance between the fitted and the elicited CDF; zero for a prior that was
        not fitted.

        Examples
        --------
        >>> round(rct.ElicitedPrior.from_quantiles({0.025: -1.0, 0.975: 9.6}).max_error, 3)
        0.0
        """
        if self.elicited is None:
            return 0.0
        errors = self.cdf(self.elicited.index) - self.elicited.to_numpy()
        return float(np.abs(errors).max())

    @property
    def fits(self) -> bool:
        """Whether the fitted CDF is within 0.02 of the elicited one at every bin edge.

        Examples
        --------
        >>> rct.elicit(pd.DataFrame({"<0": [3], "0 to 5": [14], "5+": [3]}))["all"].fits
        True
        """
        return self.max_error <= TOLERANCE

    @cached_property
    def experts(self) -> dict[Any, "ElicitedPrior"]:
        """Each expert's own prior, by name.

        Examples
        --------
        >>> sheet = pd.DataFrame(
        ...     {"expert": ["A", "B"], "<0": [3, 8], "0 to 5": [14, 10], "5+": [3, 2]}
        ... )
        >>> experts = rct.elicit(sheet)["all"].experts
        >>> print(experts["B"].cdf(0).round(1))
        0.4
        """
        if self.stones is None:
            raise NotApplicableError("This prior was not fitted to stones, so it has no experts.")
        names = pd.unique(self.stones.expert).tolist()
        return {
            name: self.from_stones(self.stones.of(name), f"expert {name!r}", self.about)
            for name in names
        }

    @checks_keywords
    def quantiles(self, levels: ArrayLike | None = None) -> pd.DataFrame:
        """The fitted quantiles beside the elicited ones.

        Parameters
        ----------
        levels : list of float, optional
            Probabilities. By default, those that the prior was given, or seven from 0.025 to 0.975.

        Returns
        -------
        DataFrame
            `fitted`, and for a fitted prior `elicited`, which is interpolated in a bin and missing
            in an open one.

        Examples
        --------
        >>> prior = rct.elicit(pd.DataFrame({"<0": [3], "0 to 5": [14], "5+": [3]}))["all"]
        >>> prior.quantiles([0.5]).round(1)
                  elicited  fitted
        quantile
        0.5            2.5     2.5
        """
        if levels is None:
            levels = self._default_levels()
        levels = np.atleast_1d(finite(levels, "levels"))
        table = Table({"fitted": self.ppf(levels)}, index=pd.Index(levels, name="quantile"))
        if self.elicited is not None:
            table.insert(0, "elicited", _interpolated_quantiles(self.elicited, levels))
        return table

    def _default_levels(self) -> ArrayLike:
        if self.stones is None and self.elicited is not None and len(self.elicited) < 10:
            return self.elicited.to_numpy()
        return _USUAL_LEVELS

    @checks_keywords
    def rescale(self, factor: float, shift: float = 0.0) -> "ElicitedPrior":
        """The same beliefs in other units, exactly.

        Parameters
        ----------
        factor, shift : float
            The new prior is on `factor * effect + shift`. A negative factor turns a reduction into
            a change.

        Examples
        --------
        >>> in_thousands = rct.ElicitedPrior(w=1, mu=2, sigma=0.5)
        >>> print(in_thousands.rescale(1000).distribution)
        Normal(mu=2000, sigma=500)
        """
        factor = number(factor, "factor")
        shift = number(shift, "shift")
        if factor == 0:
            raise InputError("A prior can't be rescaled by a factor of zero.")
        prior = ElicitedPrior(
            w=self.w,
            mu=factor * self.mu + shift,
            sigma=abs(factor) * self.sigma,
            alpha=np.sign(factor) * self.alpha,
        )
        if self.elicited is not None:
            share_below = self.elicited if factor > 0 else 1 - self.elicited
            prior.elicited = share_below.set_axis(factor * self.elicited.index + shift).sort_index()
        if self.stones is not None:
            prior.stones = self.stones.moved(
                lower=factor * self.stones.lower + shift,
                upper=factor * self.stones.upper + shift,
                usual_width=abs(factor) * self.stones.usual_width,
            )
        prior.about = self.about
        return prior

    @checks_keywords
    def percent_to(
        self, scale: Literal["fraction", "log", "asinh"], baseline: ArrayLike | None = None
    ) -> "ElicitedPrior":
        """Turn beliefs stated in percent (10 for 10%) into beliefs about the effect on the outcome
        as it is modelled.

        Parameters
        ----------
        scale : {"fraction", "log", "asinh"}
            "fraction" reads percentage points. The others read a percent change of the
            untransformed outcome, and fit the prior again on the transformed bin edges or
            quantiles.
        baseline : number or array
            For "asinh", the untransformed outcome without treatment: each unit's, or a typical one.
            A percent change leaves zeros where they are, so the effect on the inverse hyperbolic
            sine depends on it.

        Examples
        --------
        >>> percent = rct.ElicitedPrior.from_quantiles({0.1: 0, 0.9: 50})
        >>> print(percent.percent_to("log").ppf(0.9).round(2))  # log(1.5)
        0.41
        """
        if scale not in ("fraction", "log", "asinh"):
            raise InputError(f"scale must be 'fraction', 'log' or 'asinh', not {scale!r}.")
        if (baseline is None) == (scale == "asinh"):
            raise InputError(
                "Give baseline=, the untransformed outcome without treatment, for 'asinh' and "
                "only then."
            )
        if scale == "fraction":
            return self.rescale(0.01)
        convert = scales.log_change if baseline is None else scales.asinh_change(baseline)
        if self.stones is not None:
            stones = scales.converted_stones(self.stones, convert, scale)
            return self.from_stones(stones, f"the {scale} scale", self.about)
        cdf = pd.Series(LEVELS, index=self.ppf(LEVELS)) if self.elicited is None else self.elicited
        prior = self.from_quantiles(scales.converted_quantiles(cdf, convert, scale))
        prior.about = self.about
        return prior

    def to_bambi(self) -> Any:
        """The same distribution as a `bambi.Prior`, for a model that you build in Bambi yourself.

        Examples
        --------
        >>> rct.ElicitedPrior(w=1, mu=2, sigma=0.5).to_bambi().name
        'Normal'
        """
        return to_bambi(self.distribution)

    @checks_keywords
    def plot(
        self, ax: "Axes | None" = None, *, cumulative: bool = False, experts: bool = False
    ) -> "Axes":
        """Draw the pooled stones and the prior fitted to them.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.
        cumulative : bool
            Show the CDFs, on which the fit is judged.
        experts : bool
            Add each expert's own prior.

        Returns
        -------
        Axes
            A bar's area is its share of the stones. An open bin is hatched, and drawn twice as wide
            as its neighbour.

        Examples
        --------
        >>> prior = rct.elicit(pd.DataFrame({"<0": [3], "0 to 5": [14], "5+": [3]}))["all"]
        >>> ax = prior.plot(cumulative=True)
        """
        # Imported here, so that a fit that draws nothing never waits for matplotlib.
        from bayesrct.elicitation.drawing import draw_prior

        own_priors = list(self.experts.values()) if experts else []
        return draw_prior(
            self,
            stones=self.stones,
            elicited=self.elicited,
            experts=own_priors,
            cumulative=cumulative,
            ax=ax,
        )

    def __repr__(self) -> str:
        lines = [f"ElicitedPrior: {self.distribution}"]
        if self.elicited is not None:
            lines.append(self._verdict())
        lines.append(self.quantiles().T.to_string(float_format="{:.3g}".format, na_rep="open"))
        return "\n".join(lines)

    def _verdict(self) -> str:
        if self.fits:
            return f"The fitted CDF is within {self.max_error:.3f} of the elicited one."
        return (
            f"Five normals can't fit to within {TOLERANCE}: the closest misses the CDF by "
            f"{self.max_error:.3f}."
        )


def of_an_sd(prior: ElicitedPrior) -> ElicitedPrior:
    """A belief about an SD, ready to be cut off at zero. An open lowest bin starts there."""
    stones = prior.stones
    if prior.cdf(0) > 0.5 if stones is None else (stones.upper <= 0).any():
        raise InputError(
            "This prior is put on an SD, but expects values below zero. Ask how much effects "
            "differ in bins that start at 0."
        )
    if stones is None or (stones.lower >= 0).all():
        return prior
    from_zero = stones.moved(stones.lower.clip(0), stones.upper, stones.usual_width)
    return prior.from_stones(from_zero, "the SD", prior.about)


def matching_mixture(distribution: Any) -> Mixture:
    """A mixture as it is, and for any other distribution the one that matches its quantiles."""
    if isinstance(distribution, Mixture):
        return distribution
    quantiles = dict(zip(LEVELS, distribution.ppf(LEVELS), strict=True))
    return ElicitedPrior.from_quantiles(quantiles)


def _interpolated_quantiles(cdf: pd.Series, levels: np.ndarray) -> np.ndarray:
    """The quantiles of a CDF that is known at some points and straight between them;
    missing beyond them.
    """
    x = cdf.index.to_numpy()
    p = cdf.to_numpy()
    # Read from both sides, so that a level on a flat stretch gives the stretch's middle.
    nudge = 1e-12
    middle = (np.interp(levels - nudge, p, x) + np.interp(levels + nudge, p, x)) / 2
    is_known = (levels >= p[0] - nudge) & (levels <= p[-1] + nudge)
    return np.where(is_known, middle, np.nan)
