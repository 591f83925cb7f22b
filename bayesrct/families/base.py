"""What every family provides. Each method works on plain arrays."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import Note, note
from bayesrct.data.grouping import Grouping
from bayesrct.distributions.distribution import Distribution
from bayesrct.families.links import IDENTITY, Link

# A default prior, with the rule that chose it.
Default = tuple[Distribution, str]
# The name of the part that has the formula's own coefficients.
MAIN = ""
MASS = "a probability mass"
DENSITY = "a density"


@dataclass(frozen=True)
class Part:
    """One linear predictor of a model. Each has all the formula's terms, with coefficients of its
    own.

    `weights` is the number of units that each row gives to the part's outcome `y`. The outcome's
    mean is the sum, over parts, of `sign` times the part's own mean times the probability of the
    events in `given`: for each earlier part named there, whether its event happens. `bambi_mean`
    and `bambi_sigma` are Bambi's names for its parameters.
    """

    name: str
    family: "Family"
    y: np.ndarray
    weights: np.ndarray
    sign: int = 1
    given: Mapping[str, bool] = field(default_factory=dict)
    bambi_mean: str | None = None
    bambi_sigma: str | None = None


@dataclass(frozen=True)
class Fitted:
    """Arrays (draw, row) of one part's linear predictor and sigma, and the model's other parts by
    name.

    A family with a baseline also has its `steps`, and draws (draw, step) of the `baseline`.
    """

    eta: np.ndarray
    sigma: np.ndarray
    parts: Mapping[str, "Fitted"] = field(default_factory=dict)
    steps: np.ndarray = field(default_factory=lambda: np.empty(0))
    baseline: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Observed:
    """The rows' outcomes, their numbers of units, and their arms."""

    y: np.ndarray
    weights: np.ndarray
    arms: Grouping


class Family:
    """The distribution of an outcome, given its linear predictor."""

    name: ClassVar[str]
    link: ClassVar[Link]
    is_discrete: ClassVar[bool] = False
    has_sigma: ClassVar[bool] = False
    # Whether sigma is the SD of normal noise on the scale of the link, so that it raises the mean.
    sigma_adds_to_mean: ClassVar[bool] = False
    # Bambi's name for the parameter that the formula is for.
    bambi_mean: ClassVar[str] = "mu"
    # Bambi's name for the parameter of spread or shape, which is sigma to the power
    # `bambi_sigma_power`.
    bambi_sigma: ClassVar[str | None] = None
    bambi_sigma_power: ClassVar[float] = 1.0
    takes_offset: ClassVar[bool] = False
    # Whether a row is a number of events among a number of trials. `y` is then their share.
    takes_trials: ClassVar[bool] = False
    # Whether the outcome is `Surv(time, event)`, with a horizon. No unit's own outcome is then
    # known.
    is_censored: ClassVar[bool] = False
    # What the outcome must hold, and what to do with other values.
    support: ClassVar[str] = "numbers"
    remedy: ClassVar[str] = "Correct them, or set them to missing"
    # The scale of the coefficients, and the summary's label for each method of `fit.rct` that gives
    # a ratio.
    scale: ClassVar[str]
    ratios: ClassVar[Mapping[str, str]] = {}
    # Whether the effect splits into extensive and intensive margins, and the model has quantiles of
    # its own.
    has_margins: ClassVar[bool] = False
    # The statistics that a predictive check compares.
    checked: ClassVar[tuple[str, ...]] = (
        "mean",
        "sd",
        "share of zeros",
        "minimum",
        "median",
        "maximum",
    )

    @property
    def is_linear(self) -> bool:
        """Whether coefficients are in outcome units."""
        return self.link is IDENTITY

    # The data

    def outside_support(self, y: np.ndarray) -> np.ndarray:
        """Mark the values that this family can't describe."""
        return np.zeros(len(y), dtype=bool)

    def check(self, name: str, y: np.ndarray) -> None:
        """Refuse an outcome that this family can't describe."""
        outside = self.outside_support(y)
        if outside.any():
            values = [int(value) if value % 1 == 0 else value for value in np.unique(y[outside])]
            raise InputError(
                f"Under family={self.name!r} the outcome {name!r} must hold {self.support}, but "
                f"has {listing(values)} in {outside.sum():,} of its rows. {self.remedy}; or use "
                "family='gaussian'."
            )

    def parts(self, y: np.ndarray, weights: np.ndarray) -> tuple[Part, ...]:
        """The linear predictors, each after those that it depends on. The main one is last."""
        return (Part(name=MAIN, family=self, y=y, weights=weights, bambi_sigma=self.bambi_sigma),)

    def is_signed(self, y: np.ndarray) -> bool:
        """Whether a model of this outcome has a part that counts against the mean, so
        that the mean may be negative.
        """
        return False

    def bounds_mean(self, y: np.ndarray) -> bool:
        """Whether the link is of the outcome's mean, and keeps that between zero and
        its largest.
        """
        return not self.is_linear and not self.is_signed(y)

    # Default priors, for the families with a link. The others' follow the scale of the outcome.

    def link_unit(self, y: np.ndarray) -> tuple[float, str]:
        """The unit of the default priors on the scale of the link, and its name."""
        return 1.0, self.link.unit

    def outcome_per_link(self, y: np.ndarray) -> float:
        """How far the mean of these outcomes moves for a small step on the scale of the
        link, over that step.
        """
        return 1.0 if self.is_linear else float(self.link.slope(np.abs(y).mean(keepdims=True))[0])

    def control_mean_prior(self, y: np.ndarray, arms: np.ndarray) -> Default:
        """The default prior of the control arm's mean, in outcome units."""
        raise NotImplementedError

    def effect_prior(self, y: np.ndarray, arms: np.ndarray) -> Default:
        """The default prior of an average effect, in outcome units."""
        raise NotImplementedError

    def sigma_prior(self, y: np.ndarray) -> Default:
        """The default prior of sigma."""
        raise NotImplementedError

    # Each row's distribution

    def log_likelihood(self, y: np.ndarray, weights: np.ndarray, fitted: Fitted) -> np.ndarray:
        """The log likelihood of each row."""
        raise NotImplementedError

    def replicate(
        self, weights: np.ndarray, fitted: Fitted, rng: np.random.Generator
    ) -> np.ndarray:
        """New outcomes for the same rows."""
        raise NotImplementedError

    def measure(self, y: np.ndarray) -> str:
        """What kind of number the likelihood is. Only fits of one kind can be ranked."""
        return MASS if self.is_discrete else DENSITY

    def notes(self, observed: Observed, fitted: Callable[[], Iterator[Fitted]]) -> list[Note]:
        """What the summary should say of this fit.

        `fitted()` goes through the draws, a block of `Fitted` at a time.
        """
        return []

    # The compiled engine. It merges rows with one predictor and one sigma into their `count` and
    # `total`.

    def kinds(self, y: np.ndarray) -> np.ndarray:
        """As (row, column): what else rows must share to be merged.

        The kernel gets it before any `statistics`.
        """
        return np.empty((len(y), 0))

    def response(self, y: np.ndarray) -> np.ndarray:
        """What is added up into `total`."""
        return y

    def statistics(self, response: np.ndarray, merged_mean: np.ndarray) -> np.ndarray:
        """What else the kernel needs of the rows that share a sigma, given the mean of
        those merged with each.
        """
        return np.empty(0)

    def start(self, count: np.ndarray, total: np.ndarray) -> np.ndarray:
        """A finite linear predictor that comes close to reproducing each merged row."""
        raise NotImplementedError

    @staticmethod
    def kernel(
        eta: np.ndarray,
        count: np.ndarray,
        total: np.ndarray,
        statistics: np.ndarray,
        parameters: np.ndarray,
        score: np.ndarray,
        slopes: np.ndarray,
    ) -> float:
        """The log likelihood of merged rows, up to a constant that depends on the data alone.

        `parameters` are those of the baseline, or else sigma alone. The kernel adds its slopes in
        them to `slopes`, and `score` gets those in eta. It is compiled by numba: write plain loops,
        with `math` and the functions of `elementary`.
        """
        raise NotImplementedError

    # Bambi

    def bambi_family(self, y: np.ndarray) -> Any:
        """Bambi's name for the family, whose default link must be this one; or a `bambi.Family`."""
        return self.name

    def bambi_response(
        self, name: str, y: np.ndarray, weights: np.ndarray, add: Callable[..., str]
    ) -> str:
        """The left side of Bambi's formula.

        `add(name, values)` puts a column in its data, and returns its name.
        """
        return add(name, y)

    def bambi_observed(self, y: np.ndarray, weights: np.ndarray, trial_y: np.ndarray) -> np.ndarray:
        """Other rows' outcomes as Bambi holds its response, in a model of the outcomes
        `trial_y`.
        """
        return y

    def information(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Roughly the precision with which each row measures its linear predictor, to
        shape a sampler's coordinates.
        """
        raise NotImplementedError


def overdispersion_notes(
    counts: np.ndarray, moments: Iterator[tuple[np.ndarray, np.ndarray]], *, family: str
) -> list[Note]:
    """A note if counts vary more than a family allows.

    `moments` has blocks of draws of their means and variances.
    """
    ratios = [
        ((counts - mean) ** 2).sum(axis=1) / variance.sum(axis=1) for mean, variance in moments
    ]
    dispersion = np.concatenate(ratios).mean()
    if dispersion <= 1.2 + 4 / np.sqrt(len(counts)):
        return []
    return [overdispersed(dispersion=float(dispersion), family=family)]


@note
def overdispersed(*, dispersion: float, family: str) -> str:
    remedies = {
        "Poisson": "Fit with family='negativebinomial'.",
        "binomial": "Give each row an identifier, and pass it as cluster=.",
    }
    return (
        f"THE COUNTS ARE OVERDISPERSED: their variance is {dispersion:.1f} times the {family}'s, "
        f"so these intervals are too narrow. {remedies[family]}"
    )
