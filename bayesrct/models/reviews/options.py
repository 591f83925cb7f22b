"""The keywords of `meta` that say how a review's sheet is read, and which of them go together."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from bayesrct.core.errors import InputError, listing

RATIO_KINDS = ("odds", "risk", "rate", "hazard", "mean")


@dataclass(frozen=True, kw_only=True)
class ReviewOptions:
    """`MetaModel` documents each."""

    se: str | None = None
    variance: str | None = None
    lower: str | None = None
    upper: str | None = None
    level: float = 0.95
    ratio: bool | str = False
    covariance: Any = None
    rho: float | None = None
    selection: Sequence[float] | float | None = None
    alternative: str | None = None
    control_mean: str | None = None
    control_se: str | None = None
    family: str = "gaussian"
    control_events: str | None = None
    control_n: str | None = None
    controls_only: bool = False
    randomised: str | None = None

    def __post_init__(self) -> None:
        self._check_family()
        self._check_errors()
        self._check_values()
        of_effects = self._given("ratio", "selection", "control_mean", "control_events")
        if self.controls_only and of_effects:
            raise InputError(f"{of_effects[0]} is for effects. Leave it out, or controls_only=.")
        if (self.control_mean is None) != (self.control_se is None):
            raise InputError("The joint model needs both control_mean= and control_se=.")
        if self.is_joint and self._given("rho", "selection"):
            raise InputError(
                f"{self._given('rho', 'selection')[0]} is for estimates alone. Leave out "
                "control_mean= and control_se=."
            )
        others = self._given("selection", "control_mean", "controls_only")
        if self.randomised is not None and (others or self.family == "binomial"):
            raise InputError(
                "randomised= is for reported estimates alone, adjusted as their authors adjusted "
                f"them. Leave out {others[0] if others else 'family= and give ratios'}."
            )
        if self.alternative is not None and self.selection is None:
            raise InputError(
                "alternative= is the side of a selection model's p-values. Give selection= too."
            )

    @property
    def is_joint(self) -> bool:
        """Whether control means are modelled beside the effects."""
        return self.control_mean is not None

    @property
    def ratio_name(self) -> str | None:
        """What the estimates are called, if they are ratios."""
        if isinstance(self.ratio, str):
            return f"{self.ratio} ratio"
        return "ratio" if self.ratio else None

    @property
    def confidence(self) -> float:
        """The limits' level as a probability. metafor's users write 95 for 0.95."""
        return self.level / 100 if self.level > 1 else self.level

    @property
    def error_columns(self) -> tuple[str, ...]:
        """The columns that `se=`, `variance=` or the limits name."""
        return tuple(
            name for name in (self.se, self.variance, self.lower, self.upper) if name is not None
        )

    def _given(self, *names: str) -> list[str]:
        """Those of these keywords that the user gave, as they are written in a call."""
        given = []
        for name in names:
            value = getattr(self, name)
            if value is not None and value is not False:
                given.append(f"{name}=")
        return given

    def _check_family(self) -> None:
        if self.family not in ("gaussian", "binomial"):
            raise InputError(
                "rct.meta takes family='gaussian', for estimates, or 'binomial', for counts, and "
                f"not {self.family!r}."
            )
        if self.family == "gaussian":
            if self._given("control_events", "control_n"):
                raise InputError(
                    "control_events= and control_n= are counts. Add family='binomial'."
                )
            return
        of_errors = self._given("se", "variance", "lower", "upper", "covariance", "rho")
        unused = of_errors + self._given("ratio", "selection", "control_mean", "control_se")
        if unused:
            raise InputError(
                f"{unused[0]} is for reported estimates, and family='binomial' is for counts. "
                "Leave one of them out."
            )
        if (self.control_events is None) != (self.control_n is None):
            raise InputError("Give both control_events= and control_n=.")

    def _check_errors(self) -> None:
        if (self.lower is None) != (self.upper is None):
            raise InputError("Confidence limits need both lower= and upper=.")
        sources = self._given("se", "variance", "lower")
        if len(sources) > 1:
            raise InputError(
                f"{sources[0]} and {sources[1]} both give the standard errors. Keep one."
            )
        if self.covariance is not None and self.rho is not None:
            raise InputError(
                "covariance= and rho= both say how a study's errors are correlated. Keep one."
            )

    def _check_values(self) -> None:
        if not (isinstance(self.level, Real) and 0.5 <= self.confidence < 1):
            raise InputError(
                "level= is that of the confidence limits, such as 0.95 or 0.9, and not "
                f"{self.level!r}."
            )
        if self.lower is None and self.confidence != 0.95:
            raise InputError(
                "level= is that of lower= and upper=. For the results' intervals, use "
                "summary(prob=)."
            )
        if self.rho is not None and not (isinstance(self.rho, Real) and -1 < float(self.rho) < 1):
            raise InputError(
                f"rho= is a correlation above -1 and below 1, such as 0.6, and not {self.rho!r}."
            )
        if not isinstance(self.ratio, bool | str) or self.ratio not in (True, False, *RATIO_KINDS):
            raise InputError(
                f"ratio= is True, or the kind of ratio: {listing(RATIO_KINDS)}. It is not "
                f"{self.ratio!r}."
            )
        if self.alternative not in (None, "greater", "less"):
            raise InputError(f"alternative= is 'greater' or 'less', and not {self.alternative!r}.")
