"""`winsorize(y, 0.99)`: pull the values beyond a quantile back to it."""

from dataclasses import dataclass

import numpy as np

from bayesrct.core.errors import InputError

WINSORIZE = "winsorize"


@dataclass(frozen=True)
class Cuts:
    """The values at which each end is cut, or None, and how many of the rows that set
    them lay `below` and `above`.
    """

    lower: float | None
    upper: float | None
    below: int
    above: int

    @classmethod
    def of(cls, values: np.ndarray, quantiles: list[object], named: dict[str, object]) -> "Cuts":
        """At the quantiles given by position, as `upper` alone or `lower, upper`, or by
        those names.
        """
        shares = _read_quantiles(quantiles, named)
        known = values[~np.isnan(values)]
        if not len(known):
            raise InputError("There is no value to winsorise.")
        cuts = {end: float(np.quantile(known, share)) for end, share in shares.items()}
        if (known % 1 == 0).all():
            # A count must stay a count, so a cut between two whole numbers moves out to the next.
            outwards = {"lower": np.floor, "upper": np.ceil}
            cuts = {end: float(outwards[end](round(cut, 6))) for end, cut in cuts.items()}
        return cls(
            lower=cuts.get("lower"),
            upper=cuts.get("upper"),
            below=int(np.count_nonzero(known < cuts.get("lower", -np.inf))),
            above=int(np.count_nonzero(known > cuts.get("upper", np.inf))),
        )

    def apply(self, values: np.ndarray) -> np.ndarray:
        """The values of any rows, winsorised at these cuts."""
        return np.clip(values, self.lower, self.upper)


def _read_quantiles(quantiles: list[object], named: dict[str, object]) -> dict[str, float]:
    usage = (
        "Write winsorize(y, 0.99) to cut the top 1%, winsorize(y, 0.01, 0.99) to cut both ends, or "
        "winsorize(y, lower=0.01) for the bottom alone."
    )
    ends = ("upper",) if len(quantiles) == 1 else ("lower", "upper")
    given = dict(zip(ends, quantiles, strict=False)) | named
    if not given or len(given) != len(quantiles) + len(named) or set(given) - {"lower", "upper"}:
        raise InputError(usage)
    shares = {}
    for end, share in given.items():
        least, most = (0.5, 1) if end == "upper" else (0, 0.5)
        if not isinstance(share, int | float) or not least <= share <= most or share == 0.5:
            raise InputError(
                f"The {end} quantile must be a number between {least} and {most}. {usage}"
            )
        shares[end] = float(share)
    return shares
