"""A column of a design matrix, and the arm in whose rows it counts."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayesrct.core.tall import rowwise

ColumnRole = Literal["intercept", "effect", "covariate", "moderator"]


@dataclass(frozen=True)
class Column:
    """One coefficient, or one column of a group term.

    A column with `arm` above 0 counts only in that arm. `mean` and `sd` are the mean and SD of the
    covariate as the user gave it. A column under a ridge is also divided by `sd`, and `ridge` is
    the key of its prior SD. `covariate` is its name without the arm or the ridge, which is its
    feature's name in the encoder. `inflation` is its SD over that of the part which the other
    covariates, or its arm's other moderators, don't explain.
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


def assign(values: np.ndarray, columns: tuple[Column, ...], arms: np.ndarray) -> np.ndarray:
    """Zero each arm's columns in the rows of the other arms."""

    def of_rows(values: np.ndarray, arms: np.ndarray) -> np.ndarray:
        assigned = values.astype(float)
        for at, column in enumerate(columns):
            if column.arm:
                assigned[:, at] *= arms == column.arm
        return assigned

    return rowwise(of_rows, values, arms)
