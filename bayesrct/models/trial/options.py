"""What the user declares beside the formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from bayesrct.core.errors import InputError, listing
from bayesrct.families import all_families, get_family
from bayesrct.families.baseline import BaselineFamily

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
        _refuse_for_family(self)
        _refuse_combinations(self)

    @property
    def follows_design(self) -> bool:
        """Whether the data are the design's estimates, and not the rows."""
        return self.likelihood == "design"

    @property
    def needs_layout(self) -> bool:
        """Whether waves, a factorial or imputed dropouts change the rows before they are read."""
        return self.time is not None or len(self.factors) > 1 or self.dropout is not None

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


def _refuse_combinations(options: Options) -> None:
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


def _refuse_for_family(options: Options) -> None:
    """Refuse the keywords that a family can't honour."""
    family, horizon = options.family, options.horizon
    own = get_family(family)
    summaries = [name for name in (options.n, options.sd) if name is not None]
    if summaries and (len(summaries) == 1 or not own.is_linear):
        raise InputError("Cell summaries need both n= and sd=, and the Gaussian family.")
    if horizon is not None and not own.is_censored:
        raise InputError(
            f"horizon= is for family={censored_families()}, and this is {family!r}. Remove it."
        )
    is_time = (
        isinstance(horizon, Real) and not isinstance(horizon, bool) and 0 < float(horizon) < np.inf
    )
    if horizon is not None and not is_time:
        raise InputError(
            f"horizon= must be one number above zero, in the units of the times, not {horizon!r}."
        )
    if own.is_censored and options.time is not None:
        raise InputError(
            f"time= names the waves of long data, and family={family!r} has one row for each "
            "unit. Remove time=, and give the column of times in Surv(time, event)."
        )
    if isinstance(own, BaselineFamily) and not options.follows_design:
        raise InputError(
            f"family={family!r} can't be combined with likelihood='model': its effect comes from "
            "the design alone. Leave likelihood= out, and read the model as written from "
            "fit.rct.as_written()."
        )


def censored_families() -> str:
    return listing(name for name, family in all_families().items() if family.is_censored)
