"""The model as arrays, which both engines sample and every result carries.

Row `i` has the linear predictor `matrix()[i] @ coefficients`, plus each group term's columns times its group's effects.
Covariates and moderators are centred, so the intercept is the control arm's mean and each treatment coefficient is an
average effect (on the scale of the link, outside the Gaussian family).
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.notes import Note
from bayesrct.data.encoder import Encoder
from bayesrct.data.frame import Grouping
from bayesrct.data.trial import Trial
from bayesrct.data.units import Units
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import distinct_rows
from bayesrct.families.baseline import Recorded

ColumnRole = Literal["intercept", "effect", "covariate", "moderator"]
GroupRole = Literal["site", "strata", "cluster", "other"]
ScaleRole = Literal["sigma", "ratio", "strata", "cluster", "control_mean", "effect", "slope", "ridge", "baseline"]


@dataclass(frozen=True)
class Column:
    """One coefficient, or one column of a group term.

    A column with `arm` above 0 counts only in that arm. `mean` and `sd` are the mean and SD of the covariate
    as the user gave it. A column under a ridge is also divided by `sd`, and `ridge` is the key of its prior SD.
    `covariate` is its name without the arm or the ridge, which is its feature's name in the encoder. `inflation` is
    its SD over that of the part which the other covariates, or its arm's other moderators, don't explain. `ratio` is
    the key of a scale that multiplies the ridge's.
    """

    name: str
    term: str
    role: ColumnRole
    arm: int = 0
    mean: float = 0.0
    sd: float = 1.0
    ridge: str | None = None
    covariate: str = ""
    inflation: float = 1.0
    ratio: str | None = None

    @property
    def prior_sd(self) -> "Product":
        """Of a column under a ridge."""
        keys = tuple(key for key in (self.ridge, self.ratio) if key is not None)
        return Product(keys, np.zeros((1, len(keys)), dtype=int))


@dataclass(frozen=True)
class Scale:
    """A positive parameter: one number, or one for each of `labels`, which are levels of the column `by`.

    `typical` is its size in these data, for default priors and starting points. `fixed` is a value from the formula.
    """

    key: str
    role: ScaleRole
    typical: np.ndarray
    by: str | None = None
    labels: np.ndarray | None = None
    fixed: float | None = None


@dataclass(frozen=True)
class Product:
    """An SD for each row or group: item `i` multiplies element `index[i, k]` of the scale `keys[k]`; -1 skips one."""

    keys: tuple[str, ...]
    index: np.ndarray

    @classmethod
    def shared(cls, key: str, items: int) -> "Product":
        """The same SD for every item."""
        return cls((key,), np.zeros((items, 1), dtype=int))

    @classmethod
    def empty(cls, items: int) -> "Product":
        """An SD of one, for a family that has none or rows whose SDs are known."""
        return cls((), np.empty((items, 0), dtype=int))

    @cached_property
    def distinct(self) -> tuple["Product", np.ndarray]:
        """The distinct ones among the items' SDs, and which of these each item has."""
        first, members = distinct_rows(np.column_stack([np.zeros(len(self.index)), self.index]))
        return Product(self.keys, self.index[first]), members

    def evaluate(self, scales: dict[str, np.ndarray], items: slice | np.ndarray | None = None) -> np.ndarray:
        """The SDs of all items or some, along the last axis, from draws of the scales with their elements last."""
        chosen = self if items is None else Product(self.keys, self.index[items])
        # Many items share a few SDs, so each is multiplied out once.
        distinct, members = chosen.distinct
        result = np.ones(len(distinct.index))
        for key, index in zip(self.keys, distinct.index.T, strict=True):
            result = result * np.where(index >= 0, scales[key][..., index], 1.0)
        return result.take(members, axis=-1)


@dataclass(frozen=True)
class GroupTerm:
    """All the varying effects of one grouping factor. Rows whose group code is -1 have none.

    `sd` has one entry for each column, with the groups as its items. Each of `blocks` lists columns whose effects are
    correlated, under the prior `cor_key`.
    """

    group: Grouping
    role: GroupRole
    columns: tuple[Column, ...]
    z: np.ndarray
    sd: tuple[Product, ...]
    blocks: tuple[tuple[int, ...], ...] = ()
    cor_key: str = ""

    @property
    def intercept_only(self) -> bool:
        """Whether this is a plain `(1|group)`."""
        return len(self.columns) == 1 and self.columns[0].role == "intercept" and bool((self.z == 1).all())


@dataclass(frozen=True)
class Sites:
    """Each site's mean of the columns of `x` and of the site term's `z`, and its own estimates (NaN where it has none).

    `own` runs along the control mean, then each effect. A new site is predicted at `average_z`.
    """

    x: np.ndarray
    z: np.ndarray
    average_z: np.ndarray
    own: Estimates


@dataclass(frozen=True)
class Benchmark:
    """The design-based estimates of the control mean and then of each effect, with a name for the method."""

    estimates: Estimates
    method: str


@dataclass(frozen=True)
class SlopeEstimates:
    """What the rows say of the other coefficients: each `value` is its row of `x` times them, plus an error of SD one.

    Each of the design's estimates is off by its row of `imbalance` times those coefficients, and its error holds its
    row of `loading` times these errors. `squares` is the cross-product of the outcome and those columns, over the
    residuals' sum of squares.
    """

    value: np.ndarray
    x: np.ndarray
    df: float
    imbalance: np.ndarray
    loading: np.ndarray
    squares: np.ndarray

    def inflation(self, slopes: np.ndarray) -> float:
        """How many times larger the residuals' variance is at these slopes than at their estimates."""
        contrast = np.append(1, -slopes)
        return max(float(contrast @ self.squares @ contrast), 1.0)


@dataclass(frozen=True)
class DesignEstimates:
    """What the randomisation says of the coefficients marked as `informed`: a row for each estimate of each `site`.

    A trial without sites is site 0. A row estimates the coefficient `quantity`, counting the site term's columns after
    the model's own. Its mean is its row of `x` times the coefficients, plus its row of `z` times its site's effects.
    `correlation` is with each row of the same site, and is padded with zeros. `design_variance` is the variance that it
    would have if outcomes were spread alike in all arms and sites. The other columns' `slopes` were taken out first.
    With a `basis`, `df` is that of each of its rows times the estimates.

    A site with no control compares its arms with its first one. Its quantities are negative: `~q` in place of `q`.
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


@dataclass(frozen=True)
class Takeup:
    """What the randomisation says of the compliers, whose treatment is in `column`.

    `joint` has the estimates of `takeup.estimates.joint_estimates`. `two_stage` has take-up and the two-stage least
    squares estimate, for each treated arm. No effect can be larger than the outcome's range, `largest_effect`.
    """

    column: str
    joint: Estimates
    two_stage: Estimates
    largest_effect: float


@dataclass(frozen=True)
class Selection:
    """The one-sided p-values at which a study's probability of publication changes; `sign` is their favoured side."""

    steps: np.ndarray
    sign: int


@dataclass(frozen=True)
class Specification:
    """Everything about a model but its priors, over the rows analysed.

    The rows are of one of two kinds. A trial's are units, each `assigned` to an arm; with `size` and `cell_sd`, row `i`
    is the mean of `size[i]` units whose SD is `cell_sd[i]`. Or they are estimates with the errors `known_sd`, and
    `estimand` says what each estimates: 0 for the control mean, then a number for each effect.

    In a review, `error_correlation` has each row's correlation with each row of its study, padded with zeros. Its
    effects may be those on several outcomes, `outcome_labels`, and the logs of what `ratio` names.

    `weights` are for averages, and never enter the likelihood of the rows. They are sampling weights, times those that
    make up for missed waves.

    A Gaussian row's SD is `residual`, times any `known_sd`. `outcome_sd` is the scale of the default priors.
    `categories` are the covariates with labels or with two values, which can mark subgroups. `strata` and `cluster` are
    those of the randomisation. Without `design`, the effects are those of the model as written.

    `trial` has every randomised row, those that were not analysed too. It is None for reported estimates, and in a
    file of format 1. `encoder` makes the covariates' columns from any frame. `transformed` has the columns of numbers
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
    units: Units
    assigned: Grouping | None = None
    estimand: np.ndarray | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    sites: Sites | None = None
    size: np.ndarray | None = None
    cell_sd: np.ndarray | None = None
    weights: np.ndarray | None = None
    known_sd: np.ndarray | None = None
    categories: tuple[Grouping, ...] = ()
    transformed: dict[str, np.ndarray] = field(default_factory=dict)
    offset: np.ndarray | None = None
    strata: Grouping | None = None
    cluster: Grouping | None = None
    design: DesignEstimates | None = None
    takeup: Takeup | None = None
    trial: Trial | None = None
    encoder: Encoder = field(default_factory=Encoder)
    error_correlation: np.ndarray | None = None
    outcome_labels: np.ndarray | None = None
    ratio: str | None = None
    selection: Selection | None = None
    recorded: Recorded | None = None

    @property
    def modelled(self) -> np.ndarray:
        """The outcomes that the family's model describes."""
        return self.y if self.recorded is None else self.recorded.y

    @property
    def is_of_estimates(self) -> bool:
        """Whether the rows are estimates, and not a trial's units."""
        return self.assigned is None

    @property
    def arms(self) -> Grouping:
        """The arm of each row, with the control first."""
        if self.assigned is None:
            raise NotApplicableError("This needs a trial's own rows, and the fit is of reported estimates.")
        return self.assigned

    @property
    def n_estimands(self) -> int:
        """The length of an axis that holds the control mean, then each effect."""
        return 1 + len(self.effects)

    @property
    def effect_labels(self) -> np.ndarray:
        """What tells the effects apart: in a trial, the treated arms."""
        if self.outcome_labels is not None:
            return self.outcome_labels
        if self.is_of_estimates:
            return np.array([self.columns[at].name for at in self.effects])
        return self.arms.labels[1:]

    @property
    def row_effects(self) -> np.ndarray:
        """The effect whose columns count in each row, numbered from 1; 0 in a row of none."""
        return self.arms.codes if self.estimand is None else self.estimand

    @property
    def counts(self) -> np.ndarray:
        """How many units each row stands for."""
        return np.ones(len(self.y)) if self.size is None else self.size

    @property
    def mass(self) -> np.ndarray:
        """How much each row counts in an average: its units, times their weight."""
        return self.counts if self.weights is None else self.counts * self.weights

    @property
    def effects(self) -> list[int]:
        """The position of each treated arm's coefficient."""
        return [at for at, column in enumerate(self.columns) if column.role == "effect"]

    @property
    def effect_keys(self) -> list[str]:
        """The key of each effect's prior."""
        return [self.columns[at].name for at in self.effects]

    @property
    def site_term(self) -> GroupTerm | None:
        """The group term with a treatment slope."""
        return next((term for term in self.groups if term.role == "site"), None)

    def matrix(self, term: GroupTerm | None = None, arm: int | None = None) -> np.ndarray:
        """The design matrix of the coefficients, or of a group term: as assigned, or with every row in `arm`."""
        values, columns = (self.x, self.columns) if term is None else (term.z, term.columns)
        return assign(values, columns, self.row_effects if arm is None else np.full(len(self.y), arm))


def assign(values: np.ndarray, columns: tuple[Column, ...], arms: np.ndarray) -> np.ndarray:
    """Zero each arm's columns in the rows of the other arms."""
    assigned = values.astype(float)
    for at, column in enumerate(columns):
        if column.arm:
            assigned[:, at] *= arms == column.arm
    return assigned


def within_squares(size: np.ndarray | None, cell_sd: np.ndarray | None) -> np.ndarray | float:
    """Each cell's sum of squares around its own mean."""
    return 0.0 if size is None or cell_sd is None else (size - 1) * cell_sd**2
