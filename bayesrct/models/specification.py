"""The model as arrays, which every result carries: that of a trial, or that of a review.

Row `i` has the linear predictor `matrix()[i] @ coefficients`, plus each group term's columns times
its group's effects. Covariates and moderators are centred, so the intercept is the control arm's
mean and each treatment coefficient is an average effect (on the scale of the link, outside the
Gaussian family).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.notes import Note
from bayesrct.data.column import Column, assign
from bayesrct.data.encoder import Encoder
from bayesrct.data.grouping import Grouping
from bayesrct.data.trial import Trial
from bayesrct.data.units import Units
from bayesrct.design_based.analysis.results import Benchmark, DesignEstimates
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import Estimates
from bayesrct.families.baseline import Recorded
from bayesrct.models.terms import GroupTerm, Product, Scale, Sites

NO_TAKEUP = "This fit has no compliers. Give rct.fit the column of treatment received, as takeup=."
NO_SITES = (
    "This fit has no sites, or only one, so it says nothing of how effects vary between them. "
    "Sites are a term such as (1 + treat | site)."
)


@dataclass(frozen=True)
class Takeup:
    """What the randomisation says of the compliers, whose treatment is in `column`.

    `joint` has the estimates of `takeup.estimates.joint_estimates`. `two_stage` has take-up and the
    two-stage least squares estimate, for each treated arm. No effect can be larger than the
    outcome's range, `largest_effect`.
    """

    column: str
    joint: Estimates
    two_stage: Estimates
    largest_effect: float


@dataclass(frozen=True)
class Selection:
    """The one-sided p-values at which a study's probability of publication changes;
    `sign` is their favoured side.
    """

    steps: np.ndarray
    sign: int


@dataclass(frozen=True, kw_only=True)
class Specification(ABC):
    """A regression of the rows `y` on the `columns` of `x` and on the `groups`, without its priors.

    A Gaussian row's SD is `residual`, over the root of its `precision`. `outcome_sd` is the scale
    of the default priors, and `ols` stands beside the posterior.

    `encoder` makes the covariates' columns from any frame. `categories` are the covariates with
    labels or with two values, which can mark subgroups. `transformed` has the columns of numbers
    inside the formula's calls, as they were given.

    An ordinal or survival outcome is `recorded`. `y` is then each row's score, or its pseudo-value.
    """

    formula: str
    family: str
    outcome: str
    outcome_sd: float
    y: np.ndarray
    columns: tuple[Column, ...]
    x: np.ndarray
    groups: tuple[GroupTerm, ...]
    scales: tuple[Scale, ...]
    residual: Product
    ols: Benchmark
    sites: Sites | None = None
    recorded: Recorded | None = None
    notes: tuple[Note, ...] = ()
    encoder: Encoder = field(default_factory=Encoder)
    categories: tuple[Grouping, ...] = ()
    transformed: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    @abstractmethod
    def effect_labels(self) -> np.ndarray:
        """What tells the effects apart."""

    @property
    @abstractmethod
    def row_effects(self) -> np.ndarray:
        """The effect whose columns count in each row, numbered from 1; 0 in a row of none."""

    def as_trial(self, what: str = "This", advice: str = "") -> "TrialSpecification":
        """The same, for `what` needs a trial's rows. A review is refused, with any `advice`."""
        if not isinstance(self, TrialSpecification):
            refusal = f"{what} needs a trial's own rows, and the fit is of reported estimates."
            raise NotApplicableError(f"{refusal} {advice}".strip())
        return self

    def as_design(self) -> "DesignSpecification":
        """The same, for what needs the design's estimates. Any other model is refused."""
        if not isinstance(self, DesignSpecification):
            raise NotApplicableError("This needs a trial that was fitted with likelihood='design'.")
        return self

    def as_review(self) -> "ReviewSpecification":
        """The same, for what needs reported estimates. A trial is refused."""
        if not isinstance(self, ReviewSpecification):
            raise NotApplicableError("This needs a review of reported estimates, from rct.meta.")
        return self

    @property
    def arms(self) -> Grouping:
        """The arm of each row, with the control first. A review is refused."""
        return self.as_trial().analysed.arms

    @cached_property
    def sample(self) -> Sample:
        """The rows, for any further design-based estimate. A review is refused."""
        term = self.site_term
        return Sample(
            trial=self.as_trial().trial,
            y=self.y,
            within=self.within,
            columns=self.columns,
            x=self.x,
            site_columns=() if term is None else term.columns,
            z=np.empty((len(self.y), 0)) if term is None else term.z,
        )

    @property
    def modelled(self) -> np.ndarray:
        """The outcomes that the family's model describes."""
        return self.y if self.recorded is None else self.recorded.y

    @property
    def offset(self) -> np.ndarray | None:
        """What the formula adds to each row's linear predictor."""
        return None

    @property
    def is_of_cells(self) -> bool:
        """Whether each row is the mean of several units."""
        return False

    @property
    def counts(self) -> np.ndarray:
        """How many units each row stands for."""
        return np.ones(len(self.y))

    @property
    def within(self) -> np.ndarray:
        """The sum of squares of each row's units around its `y`."""
        return np.zeros(len(self.y))

    @property
    def precision(self) -> np.ndarray:
        """The part of a Gaussian row's precision that is known."""
        return self.counts

    @property
    def mass(self) -> np.ndarray:
        """How much each row counts in an average: its units, times their weight."""
        return self.counts

    @property
    def n_estimands(self) -> int:
        """The length of an axis that holds the control mean, then each effect."""
        return 1 + len(self.effects)

    @property
    def effects(self) -> list[int]:
        """The position of each treated arm's coefficient."""
        return [at for at, column in enumerate(self.columns) if column.role == "effect"]

    @property
    def effect_keys(self) -> list[str]:
        """The key of each effect's prior."""
        return [self.columns[at].name for at in self.effects]

    @property
    def has_moderators(self) -> bool:
        """Whether the formula lets the effect depend on a covariate, in all sites or in each."""
        varying = () if self.site_term is None else self.site_term.columns
        return any(column.role == "moderator" for column in (*self.columns, *varying))

    @property
    def site_term(self) -> GroupTerm | None:
        """The group term with a treatment slope."""
        return next((term for term in self.groups if term.role == "site"), None)

    @property
    def site_position(self) -> int:
        """The place of that term among the group terms, where there is one."""
        return [term.role for term in self.groups].index("site")

    @property
    def sd_inside_sites(self) -> float:
        """The SD of units' outcomes, without any differences between the sites' levels."""
        if self.site_term is None:
            return self.outcome_sd
        site = self.site_term.group
        residuals = self.y - site.means(self.y[:, None], self.counts)[site.codes, 0]
        squares = self.counts @ residuals**2 + self.within.sum()
        return float(np.sqrt(squares / self.counts.sum())) or self.outcome_sd

    def require_sites(self) -> tuple[GroupTerm, Sites]:
        """The site term and the sites' own figures, for what needs sites. Refused without them."""
        if self.site_term is None or self.sites is None:
            raise NotApplicableError(NO_SITES)
        return self.site_term, self.sites

    def require_recorded(self) -> Recorded:
        """The ratings or survival times as they were recorded. Any other outcome is refused."""
        if self.recorded is None:
            raise NotApplicableError("This needs an ordinal or a survival outcome.")
        return self.recorded

    def as_reported(self, y: np.ndarray) -> np.ndarray:
        """Values of the rows, along the last axis, in the form in which the user gave `y`."""
        return y

    def matrix(self, term: GroupTerm | None = None, arm: int | None = None) -> np.ndarray:
        """The design matrix of the coefficients, or of a group term: as assigned, or
        with every row in `arm`.
        """
        values, columns = (self.x, self.columns) if term is None else (term.z, term.columns)
        return assign(
            values, columns, self.row_effects if arm is None else np.full(len(self.y), arm)
        )


@dataclass(frozen=True, kw_only=True)
class TrialSpecification(Specification):
    """The rows are those of `trial` that were analysed. By itself this is the model as written."""

    trial: Trial

    @property
    def analysed(self) -> Trial:
        """The trial of these rows alone: their strata, clusters, weights and so on."""
        return self.trial.analysed

    @property
    def effect_labels(self) -> np.ndarray:
        return self.arms.labels[1:]

    @property
    def row_effects(self) -> np.ndarray:
        return self.arms.codes

    @property
    def offset(self) -> np.ndarray | None:
        return self.analysed.offset

    @property
    def is_of_cells(self) -> bool:
        return self.trial.size is not None

    @property
    def counts(self) -> np.ndarray:
        return self.analysed.counts

    @property
    def within(self) -> np.ndarray:
        return self.analysed.within

    @property
    def mass(self) -> np.ndarray:
        return self.counts * self.analysed.analysis_weights


@dataclass(frozen=True, kw_only=True)
class DesignSpecification(TrialSpecification):
    """A trial as it is fitted by default: the likelihood is of the `design`'s estimates."""

    design: DesignEstimates
    takeup: Takeup | None = None

    @classmethod
    def of(
        cls, written: TrialSpecification, design: DesignEstimates, takeup: Takeup | None
    ) -> "DesignSpecification":
        """The same regression, under the likelihood of these estimates."""
        return cls(**_of_trial(written), design=design, takeup=takeup)

    def require_takeup(self) -> Takeup:
        """What is known of the compliers. Refused without `takeup=`."""
        if self.takeup is None:
            raise NotApplicableError(NO_TAKEUP)
        return self.takeup

    def as_written(self) -> TrialSpecification:
        """The same regression, under the likelihood of its rows."""
        return TrialSpecification(**_of_trial(self))


@dataclass(frozen=True, kw_only=True)
class ReviewSpecification(Specification):
    """The rows are reported estimates, labelled by `units`, with the standard errors `known_sd`.

    `estimand` says what each estimates: 0 for the control mean, then a number for each effect.
    `error_correlation` has each row's correlation with each row of its study, padded with zeros.
    The effects may be those on several outcomes, `outcome_labels`, and the logs of what `ratio`
    names.
    """

    units: Units
    estimand: np.ndarray
    known_sd: np.ndarray
    error_correlation: np.ndarray | None = None
    outcome_labels: np.ndarray | None = None
    ratio: str | None = None
    selection: Selection | None = None

    @property
    def effect_labels(self) -> np.ndarray:
        return np.array(self.effect_keys) if self.outcome_labels is None else self.outcome_labels

    @property
    def row_effects(self) -> np.ndarray:
        return self.estimand

    @property
    def precision(self) -> np.ndarray:
        return 1 / self.known_sd**2

    @property
    def study_codes(self) -> np.ndarray:
        """Each row's study. One with correlated errors and no term for studies has only one."""
        return np.zeros(len(self.y), int) if self.site_term is None else self.site_term.group.codes

    def as_reported(self, y: np.ndarray) -> np.ndarray:
        """Put back the part of each estimate that its control mean explains, in the joint model."""
        means = np.flatnonzero(self.estimand == 0)
        # The estimates come first, in the studies' order.
        estimates = self.study_codes[means]
        reported = y.copy()
        reported[..., estimates] -= self.x[estimates, 0] * y[..., means]
        return reported


def trial_of(spec: Specification) -> Trial | None:
    """Every randomised row, if this is a trial."""
    return spec.trial if isinstance(spec, TrialSpecification) else None


def has_correlated_errors(spec: Specification) -> bool:
    """Whether this is a review in which the errors of a study's estimates go together."""
    return isinstance(spec, ReviewSpecification) and spec.error_correlation is not None


def design_of(spec: Specification) -> DesignEstimates | None:
    """The design's estimates, if they are this model's data."""
    return spec.design if isinstance(spec, DesignSpecification) else None


def design_keys(spec: Specification) -> set[str]:
    """The keys of the priors that the design model has."""
    keys = {column.ridge or column.name for column in spec.columns}
    if (term := spec.site_term) is not None:
        keys |= {term.cor_key, *(sd.keys[0] for sd in term.sd)}
    return keys


def takeup_of(spec: Specification) -> Takeup | None:
    """What is known of the compliers, if this is a trial with `takeup=`."""
    return spec.takeup if isinstance(spec, DesignSpecification) else None


def selection_of(spec: Specification) -> Selection | None:
    """The steps in the probability of publication, if this is a review with `selection=`."""
    return spec.selection if isinstance(spec, ReviewSpecification) else None


def ratio_of(spec: Specification) -> str | None:
    """The ratio whose log is the effect, if this is a review with `ratio=`."""
    return spec.ratio if isinstance(spec, ReviewSpecification) else None


def _of_trial(spec: TrialSpecification) -> dict[str, Any]:
    return {one.name: getattr(spec, one.name) for one in fields(TrialSpecification)}
