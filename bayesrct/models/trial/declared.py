"""What the user declares beside the formula, and the record of what that comes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import Note
from bayesrct.data.factorial import Factorial
from bayesrct.data.frame import Grouping, column, label_positions, label_text, read_labels
from bayesrct.data.sequences import Sequences
from bayesrct.data.terms import Formula
from bayesrct.data.waves import Waves

LIKELIHOODS = ("design", "model")
DROPOUT = ("at_random", "jump_to_reference", "copy_reference", "copy_increments")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user declares beside the formula; `Model` documents each."""

    treatment: str | Sequence[str] = "treat"
    control: object = None
    cluster: str | None = None
    strata: str | None = None
    takeup: str | Mapping[str, str] | None = None
    weights: str | None = None
    unit: str | None = None
    time: str | None = None
    baseline: object = None
    endpoint: object = None
    dropout: str | None = None
    sigma_by: Sequence[str] | None = None
    family: str = "gaussian"
    horizon: float | None = None
    n: str | None = None
    sd: str | None = None
    likelihood: str = "design"

    def __post_init__(self) -> None:
        if not isinstance(self.likelihood, str) or self.likelihood not in LIKELIHOODS:
            raise InputError(
                f"likelihood={self.likelihood!r} is not one of {listing(LIKELIHOODS)}."
            )
        if self.dropout is not None and (
            not isinstance(self.dropout, str) or self.dropout not in DROPOUT
        ):
            raise InputError(f"dropout={self.dropout!r} is not one of {listing(DROPOUT)}.")

    @property
    def follows_design(self) -> bool:
        """Whether the data are the design's estimates, and not the rows."""
        return self.likelihood == "design"

    @property
    def factors(self) -> list[str]:
        """The columns of random assignment: several in a factorial."""
        if isinstance(self.treatment, list | tuple) and self.treatment:
            return [name.strip() if isinstance(name, str) else name for name in self.treatment]
        return [self.treatment]  # type: ignore[list-item]

    @property
    def takeup_column(self) -> str | None:
        """The column of treatment received."""
        return next(iter(self.takeup.values())) if isinstance(self.takeup, Mapping) else self.takeup


@dataclass(frozen=True)
class Declared:
    """A trial with one column of arms, called `treatment`, and with any waves laid out.

    `baselines` has the outcome at each earlier wave, by the unit or cluster in `key_columns`, under
    the names that it has in the formula. `missed` marks the rows that stand for a wave which their
    unit missed. With an endpoint, the rows are of that alone, and `every_wave` is the trial without
    it.
    """

    formula: Formula
    frame: pd.DataFrame
    options: Options
    treatment: str
    factorial: Factorial | None = None
    waves: Waves | None = None
    baselines: pd.DataFrame | None = None
    key_columns: tuple[str, ...] = ()
    missed: np.ndarray | None = None
    sequences: Sequences | None = None
    every_wave: "Declared | None" = None
    notes: tuple[Note, ...] = ()

    def derive(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Another frame in the user's columns, with any of the columns made here that it lacks."""
        if self.factorial is not None and self.treatment not in frame.columns:
            frame = with_arms(frame, self.factorial.arms_of(frame, self.treatment))
        if self.baselines is not None and not self.baselines.columns.isin(frame.columns).all():
            frame = with_baselines(frame, self.baselines, self.key_columns)
        return frame


def refuse_combinations(options: Options) -> None:
    """Refuse keywords that lack, or can't go with, one another."""
    if options.time is None and (options.unit is not None or options.baseline is not None):
        raise InputError(
            "unit= and baseline= describe long data, so they need time=, the column of waves."
        )
    if options.time is None and options.endpoint is not None:
        raise InputError(
            "endpoint= names a wave of long data, so it needs time=, the column of waves."
        )
    if options.time is not None and options.unit is None and options.cluster is None:
        raise InputError(
            "time= needs unit=, the column that names who was surveyed, or each row would count "
            "as another person. If other people of the same clusters were surveyed in each wave, "
            "cluster= is enough."
        )
    if isinstance(options.takeup, Mapping) and (
        len(options.takeup) != 1 or set(options.takeup) - set(options.factors)
    ):
        raise InputError(
            f"takeup= takes one of the factors {listing(options.factors)} with its column of "
            f"treatment received, not {options.takeup!r}. For the take-up of several, fit once "
            "for each."
        )
    for keyword in ("takeup", "weights", "endpoint", "dropout"):
        if getattr(options, keyword) is not None and not options.follows_design:
            raise InputError(
                f"{keyword}= can't be combined with likelihood='model': it acts through the "
                "design, which the model as written leaves out. Remove one of them."
            )


def with_arms(frame: pd.DataFrame, arms: Grouping) -> pd.DataFrame:
    return frame.assign(**{arms.name: pd.Categorical.from_codes(arms.codes, pd.Index(arms.labels))})


def read_key(frame: pd.DataFrame, names: tuple[str, ...]) -> Grouping:
    *sites, own = (read_labels(column(frame, name)) for name in names)
    if not sites:
        return own
    site_text, own_text = (
        pd.Series([label_text(label) for label in group.labels], dtype="str")
        .reindex(group.codes)
        .reset_index(drop=True)
        for group in (sites[0], own)
    )
    return read_labels((site_text + ": " + own_text).rename(own.name))


def with_baselines(
    frame: pd.DataFrame, baselines: pd.DataFrame, key_columns: tuple[str, ...]
) -> pd.DataFrame:
    """The frame with the baseline outcomes of its units. One that the trial never saw has none."""
    key = read_key(frame, key_columns)
    by_label = label_positions(key.labels, among=baselines.index.to_numpy())
    positions = np.append(by_label, -1)[key.codes]
    values = baselines.reset_index(drop=True).reindex(positions)
    return frame.assign(**{name: values[name].to_numpy() for name in values.columns})
