"""When a trial is analysed, what stops it, and the certainty that holds its false positives."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from scipy import special

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.distributions.arguments import finite, number
from bayesrct.planning.rule import Rule

MAX_LOOKS = 20
# The power of the share enrolled with which each boundary's z falls.
BOUNDARIES = {"pocock": 0.0, "obrien_fleming": 0.5}
# A threshold is read from the rehearsals that pass it by chance, and needs so many of them.
_FEWEST_FALSE_POSITIVES = 10


@dataclass(frozen=True)
class Stopping:
    """Each array has a value for each look, and `looks` are the shares of the people enrolled.

    `z` is the normal quantile of the certainty that a success needs. With `alpha`, it is yet to be
    scaled to that rate of false positives.
    """

    looks: np.ndarray
    z: np.ndarray
    futility: np.ndarray
    alpha: float | None

    @classmethod
    def of(
        cls, *, looks: Any, certainty: Any, boundary: Any, futility: Any, alpha: Any
    ) -> "Stopping":
        """Read the keywords of `diagnose_design`."""
        looks = _read_looks(looks)
        if not isinstance(boundary, str) or boundary not in BOUNDARIES:
            raise InputError(f"boundary={boundary!r} is not one of {listing(BOUNDARIES)}.")
        if len(looks) == 1 and (futility is not None or BOUNDARIES[boundary]):
            raise InputError("futility= and boundary= are for interim analyses. Give looks= too.")
        if np.ndim(certainty) and BOUNDARIES[boundary]:
            raise InputError("A certainty for each look is itself a boundary. Remove boundary=.")
        z = special.ndtri(_by_look(certainty, len(looks), "certainty", least=0.5))
        stops = np.zeros(len(looks))
        if futility is not None:
            stops[:-1] = _by_look(futility, len(looks) - 1, "futility", least=0)
        alpha = None if alpha is None else number(alpha, "alpha", 0, 0.5, strict=True)
        return cls(looks, z / looks ** BOUNDARIES[boundary], stops, alpha)

    def ends(self, rule: Rule, above: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The look at which each trial ends, and whether each of its effects is then a success.

        It stops as soon as any effect is a success, or all are futile. `above` starts with the axis
        of the looks, and ends with those of the outcomes and the treated arms.
        """
        success = np.array([rule.succeeds(*look) for look in zip(above, self.z, strict=True)])
        best = rule.evidence(above).max(axis=(-2, -1))
        # A look that could not be analysed has NaN, and stops nothing.
        stops = success.any(axis=(-2, -1)) | (self.futility > best.T).T
        stops[-1] = True
        look = stops.argmax(axis=0)
        return look, at_look(success, look)

    def calibrated(self, rule: Rule, above: np.ndarray, errors: int = 0) -> "Stopping":
        """Scaled so that `alpha` of these trials, which have no effect to find, succeed.

        `errors` moves that share by so many of its Monte Carlo errors. Stops for futility are left
        out, so the rate holds even if a committee overrules one.
        """
        if self.alpha is None:
            return self
        trials = above.shape[1]
        if trials * self.alpha < _FEWEST_FALSE_POSITIVES:
            least = np.ceil(_FEWEST_FALSE_POSITIVES / self.alpha)
            raise InputError(f"alpha={self.alpha:g} needs trials={least:.0f} or more.")
        rate = self.alpha + errors * np.sqrt(self.alpha * (1 - self.alpha) / trials)

        def excess(factor: float) -> float:
            scaled = replace(self, z=factor * self.z, futility=0 * self.futility)
            false_positives = scaled.ends(rule, above)[1].any(axis=(-2, -1)).sum()
            # The half puts the root where the count passes the most that is allowed.
            return float(false_positives - np.floor(rate * trials) - 0.5)

        most = 8 / self.z[-1]
        if excess(0) < 0 or excess(most) > 0:
            raise InputError(
                f"No certainty above 50% gives false positives of alpha={self.alpha:g}. The prior "
                "outweighs a trial of this size."
            )
        # Just on the strict side of that step.
        factor = scipy.optimize.bisect(excess, 0, most, xtol=1e-6) + 2e-6
        return replace(self, z=factor * self.z, alpha=None)


def at_look(values: np.ndarray, look: np.ndarray) -> np.ndarray:
    """Each trial's values at its own look, of those whose first axis is that of the looks."""
    return np.take_along_axis(values, look[None, ..., None, None], axis=0)[0]


def _read_looks(given: Any) -> np.ndarray:
    if given is None:
        return np.ones(1)
    count = int(given) if isinstance(given, numbers.Integral) else np.size(given)
    if count > MAX_LOOKS:
        raise LimitError(f"looks= gives {count:,} analyses; the limit is {MAX_LOOKS}.")
    if isinstance(given, numbers.Integral):
        given = np.arange(1, count + 1) / max(count, 1)
    shares = np.atleast_1d(finite(given, "looks"))
    if shares.ndim > 1 or shares[-1] > 1 or (np.diff(shares, prepend=0) <= 0).any():
        raise InputError(
            "Give looks= as the number of analyses, the last included, or as the rising shares of "
            f"the people at which they fall, such as [0.5, 0.75, 1]; not {given!r}."
        )
    return np.union1d(shares, 1.0)


def _by_look(given: Any, count: int, name: str, least: float) -> np.ndarray:
    values = finite(given, name)
    if values.shape not in ((), (count,)):
        raise InputError(f"{name}= takes one probability, or {count}: one for each of its looks.")
    return np.array([number(one, name, least, 1, strict=True) for one in np.resize(values, count)])
