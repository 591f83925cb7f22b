"""The model as arrays, which both engines sample and every result carries.

Row `i` has the linear predictor `matrix()[i] @ coefficients`, plus each group term's columns times its group's effects.
Covariates and moderators are centred, so the intercept is the control arm's mean and each treatment coefficient is an
average effect (on the scale of the link, outside the Gaussian family).
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from bayesrct.data.encoder import Encoder
from bayesrct.data.frame import Grouping
from bayesrct.data.trial import Trial
from bayesrct.data.units import Units

ColumnRole = Literal["intercept", "effect", "covariate", "moderator"]
GroupRole = Literal["site", "strata", "cluster", "other"]
ScaleRole = Literal["sigma", "ratio", "strata", "cluster", "control_mean", "effect", "slope", "ridge"]


@dataclass(frozen=True)
class Column:
    """One coefficient, or one column of a group term.

    A column with `arm` above 0 counts only in that arm. `centre` and `spread` are the mean and SD of the covariate
    as the user gave it. A column under a ridge is also divided by `spread`, and `ridge` is the key of its prior SD.
    `covariate` is its name without the arm or the ridge, which is its feature's name in the encoder. `inflation` is
    its SD over that of the part which the other covariates, or its arm's other moderators, don't explain.
    """

    name: str
    term: str
    role: ColumnRole
    arm: int = 0
    centre: float = 0.0
    spread: float = 1.0
    ridge: str | None = None
    covariate: str = ""
    inflation: float = 1.0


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

    def evaluate(self, scales: dict[str, np.ndarray], items: slice | np.ndarray = slice(None)) -> np.ndarray:
        """The SDs of these items, along the last axis, from draws of the scales whose last axis is their elements."""
        result = np.ones(len(self.index[items]))
        for key, index in zip(self.keys, self.index[items].T, strict=True):
            result = result * np.where(index >= 0, scales[key][..., index], 1.0)
        return result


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
class Estimates:
    """Frequentist estimates and standard errors, along a last axis of arms: the control mean, then each effect.

    Without degrees of freedom `df`, the errors are taken as known.
    """

    value: np.ndarray
    se: np.ndarray
    df: np.ndarray | None = None


@dataclass(frozen=True)
class Sites:
    """Each site's mean of the columns of `x` and of the site term's `z`, and its own estimates (NaN where it has none).

    `average_z` is the mean of `z` at which a new site is predicted.
    """

    x: np.ndarray
    z: np.ndarray
    average_z: np.ndarray
    own: Estimates


@dataclass(frozen=True)
class Benchmark:
    """The design-based OLS estimates, with each effect's degrees of freedom and a name for the method."""

    estimates: Estimates
    df: float | np.ndarray
    method: str


@dataclass(frozen=True)
class DesignEstimates:
    """What the randomisation says of the coefficients marked as `informed`: a row for each estimate of each `site`.

    A trial without sites is site 0. A row estimates the coefficient `quantity`, counting the site term's columns after
    the model's own. Its mean is its row of `x` times the coefficients, plus its row of `z` times its site's effects.
    `correlation` is with each row of the same site, and is padded with zeros. `design_variance` is the variance that it
    would have if outcomes were spread alike in all arms and sites. The other columns' `slopes` were taken out first.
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


@dataclass(frozen=True)
class Specification:
    """Everything about a model but its priors, over the rows analysed.

    With `size` and `spread`, row `i` is the mean of `size[i]` units whose SD is `spread[i]`. A Gaussian row's residual
    SD is `residual`, times `known_sd` where that is given. `outcome_sd` is the scale of the default priors.
    `categories` are the covariates with labels or with two values, which can mark subgroups. `strata` and `cluster` are
    those of the randomisation. Without `design`, the effects are those of the model as written.

    `trial` has every randomised row, those that were not analysed too. It is None for reported estimates, and in a
    file of format 1. `encoder` makes the covariates' columns from any frame.
    """

    formula: str
    family: str
    outcome: str
    outcome_sd: float
    y: np.ndarray
    arms: Grouping
    columns: tuple[Column, ...]
    x: np.ndarray
    groups: tuple[GroupTerm, ...]
    scales: tuple[Scale, ...]
    residual: Product
    ols: Benchmark
    units: Units
    left_out: dict[str, int]
    notes: tuple[str, ...] = ()
    sites: Sites | None = None
    size: np.ndarray | None = None
    spread: np.ndarray | None = None
    known_sd: np.ndarray | None = None
    categories: tuple[Grouping, ...] = ()
    offset: np.ndarray | None = None
    strata: Grouping | None = None
    cluster: Grouping | None = None
    design: DesignEstimates | None = None
    trial: Trial | None = None
    encoder: Encoder = field(default_factory=Encoder)

    @property
    def weights(self) -> np.ndarray:
        """How many units each row stands for."""
        return np.ones(len(self.y)) if self.size is None else self.size

    @property
    def effects(self) -> list[int]:
        """The position of each treated arm's coefficient."""
        return [at for at, column in enumerate(self.columns) if column.role == "effect"]

    @property
    def site_term(self) -> GroupTerm | None:
        """The group term with a treatment slope."""
        return next((term for term in self.groups if term.role == "site"), None)

    def matrix(self, term: GroupTerm | None = None, arm: int | None = None) -> np.ndarray:
        """The design matrix of the coefficients, or of a group term: as assigned, or with every row in `arm`."""
        values, columns = (self.x, self.columns) if term is None else (term.z, term.columns)
        return assign(values, columns, self.arms.codes if arm is None else np.full(len(self.y), arm))


def assign(values: np.ndarray, columns: tuple[Column, ...], arms: np.ndarray) -> np.ndarray:
    """Zero each arm's columns in the rows of the other arms."""
    owner = np.array([column.arm for column in columns])
    return values * ((owner == 0) | (owner == arms[:, None]))


def within_squares(size: np.ndarray | None, spread: np.ndarray | None) -> np.ndarray | float:
    """Each cell's sum of squares around its own mean."""
    return 0.0 if size is None or spread is None else (size - 1) * spread**2
