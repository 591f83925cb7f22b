"""Rehearse a design at the sizes and effects that a question needs, and label what is found."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.core.errors import InputError, LimitError
from bayesrct.distributions.arguments import finite, number, whole_number
from bayesrct.planning.characteristics import Figures, characteristics
from bayesrct.planning.rehearsal import Rehearsals, analyst_of, rehearse
from bayesrct.planning.rule import Rule
from bayesrct.planning.simulation import PlannedTrial
from bayesrct.planning.stopping import Stopping
from bayesrct.planning.targets import crossings, joined, widened
from bayesrct.planning.truths import is_curve, true_effects

MAX_TRIALS = 100_000
MAX_UNITS = 1_000_000
DEFAULT_TARGET = 0.8
# A standard error is read from so many rehearsals.
_TRIAL_RUN = 50


@dataclass(frozen=True)
class Study:
    """A design, its rule of success, and the number of rehearsals at each size."""

    design: PlannedTrial
    rule: Rule
    stopping: Stopping
    trials: int
    seed: int

    def __post_init__(self) -> None:
        if whole_number("trials", self.trials, least=2) > MAX_TRIALS:
            raise LimitError(f"trials= is {self.trials:,}; the limit is {MAX_TRIALS:,}.")

    def rehearsed(self, n: int, effect: Any) -> Rehearsals:
        """At one size: with no effect to find, and then in each scenario of `effect`."""
        effects = true_effects(self.design, effect, self.rule.threshold, self.trials, self.seed)
        analyst = analyst_of(self.design, n, self.rule.threshold)
        return rehearse(self.design, analyst, n, effects, self.seed, self.stopping.looks)

    def at(self, n: Any, effect: Any) -> xr.Dataset:
        """The operating characteristics at one size, or along a list of them."""
        if np.ndim(n):
            return joined([self.at(one, effect).expand_dims("n") for one in n], "n")
        figures = characteristics(self.rehearsed(n, effect), self.rule, self.stopping)
        found = self.labelled(figures).assign_coords(n=n)
        if is_curve(effect):
            return found.assign_coords(effect=np.asarray(effect, dtype=float))
        return found.isel(effect=0)

    def standard_errors(self, n: int) -> np.ndarray:
        """Roughly, from a few rehearsals: each effect's posterior SD at the end of the trial."""
        few = replace(self, trials=min(self.trials, _TRIAL_RUN)).rehearsed(n, None)
        return np.sqrt(np.nanmean(few.posteriors.sd[-1, 0] ** 2, axis=0))

    def labelled(self, figures: Figures) -> xr.Dataset:
        """As a Dataset, without the dimensions that have one label."""
        protocol = self.design.protocol
        labels: dict[str, Any] = {
            "look": self.stopping.looks,
            "outcome": [outcome.name for outcome in protocol.outcomes],
            "arm": protocol.analysed_arms.labels[1:],
        }
        variables = {
            name: ((*dims, "outcome", "arm")[: values.ndim], values)
            for name, (dims, values) in figures.items()
        }
        found = xr.Dataset(variables, coords=labels)
        return found.isel({dim: 0 for dim in labels if len(labels[dim]) == 1}, drop=True)

    def run(self, effect: Any, n: Any, target: float | None) -> xr.Dataset:
        """Answer the question that these ask. Whichever of the first two is None is found."""
        if n is None and (effect is None or is_curve(effect)):
            raise InputError(
                "Give n=, the people in the trial, or data. To find the size, give one effect=."
            )
        n = None if n is None else self._sizes(n)
        if target is None and effect is not None and n is not None:
            return self.at(n, effect)

        target = DEFAULT_TARGET if target is None else number(target, "target", 0, 1, strict=True)
        if effect is None:
            if np.ndim(n):
                raise InputError("With several sizes, give effect= too: one, or a list to search.")
            found = self._over_effects(n, target)
        elif np.ndim(n) or is_curve(effect):
            found = self.at(n, effect)
        else:
            found = self._over_sizes(effect, n, target)
        if "effect" in found.dims:
            found = found.assign(self._smallest_effects(found, target))
        if "n" in found.dims:
            found = found.assign(crossings(found.sortby("n"), "n", target, "required_n"))
        return found.assign_attrs(target=target)

    def _smallest_effects(self, found: xr.Dataset, target: float) -> xr.Dataset:
        """Where power rises to the target: above the threshold, or else below it."""
        # Where both sides have power, no line is drawn from one to the other.
        gaps = self.rule.threshold[self.rule.sign == 0] / self.design.compliance.mean()
        rising = found.reindex(effect=np.union1d(found["effect"], gaps))
        above, below = (
            xr.Dataset(crossings(curve, "effect", target, "smallest_effect"))
            for curve in (rising, rising.isel(effect=slice(None, None, -1)))
        )
        return above.fillna(below)

    def _sizes(self, n: Any) -> Any:
        if isinstance(n, str):
            raise InputError(
                "Here n= is the number of people in the trial. A rehearsal needs a row for each "
                "unit, and not the cells' means that fit takes."
            )
        sizes = np.atleast_1d(finite(n, "n"))
        if sizes.ndim > 1 or (sizes % 1).any() or len(set(sizes)) < len(sizes):
            raise InputError(
                f"Give n= as a whole number, or a flat list of distinct ones; not {n}."
            )
        if sizes.min() < self._fewest:
            raise InputError(
                f"n= counts the people in all arms, and this design needs {self._fewest:,} or more."
            )
        if sizes.max() > MAX_UNITS:
            raise LimitError(f"n= is {sizes.max():,.0f}; the limit is {MAX_UNITS:,}.")
        return sizes.astype(int).reshape(np.shape(n)).tolist()

    @property
    def _fewest(self) -> int:
        """The people in a trial whose smallest arm has two randomised units."""
        return math.ceil(
            2 * self.design.population.unit_size / self.design.protocol.arms.shares.min()
        )

    def _needed(self, n: int, target: float) -> np.ndarray:
        """Roughly, how far from its threshold each effect must be to reach the target."""
        return self.standard_errors(n) * max(self.stopping.z[-1] + special.ndtri(target), 0.5)

    def _over_effects(self, n: int, target: float) -> xr.Dataset:
        rule = self.rule
        if np.ptp(rule.threshold) or len(set(rule.sign < 0)) > 1:
            raise InputError("These outcomes differ in threshold= or better=, so give effect= too.")
        sign = -1 if rule.sign[0] < 0 else 1
        compliance = self.design.compliance
        start = rule.threshold[0] / compliance.mean()
        needed = self._needed(n, target) / compliance
        limits = [response.limits[sign > 0] for response in self.design.population.responses]
        room = 0.999 * np.min(np.abs(np.subtract(limits, start)))
        steps = np.array([0.25, 0.5, 0.7, 0.85, 1, 1.15, 1.4]) * needed.min()
        if needed.max() > 1.2 * needed.min():
            steps = np.append(steps, np.geomspace(steps[-1], 1.4 * needed.max(), 8))
        # Round effects are easier to read.
        distances = sorted({min(float(f"{step:.2g}"), room) for step in steps})

        def diagnose(own: list[float]) -> xr.Dataset:
            return self.at(n, start + sign * np.array(own))

        def further(distance: float, way: int) -> float | None:
            return None if way > 0 and distance == room else min(distance * 1.5**way, room)

        return widened(diagnose, distances, "effect", target, further)

    def _over_sizes(self, effect: Any, start: int | None, target: float) -> xr.Dataset:
        population = self.design.population
        start = start or population.size
        needed = self._needed(start, target)
        null, true = true_effects(self.design, effect, self.rule.threshold, self.trials, self.seed)
        distance = np.abs(np.median(true - null, axis=0)) * self.design.compliance
        if not distance.any():
            raise InputError("No size gives power to an effect that is at the threshold.")
        guess = start * np.min(needed[distance > 0] / distance[distance > 0]) ** 2
        if guess > MAX_UNITS:
            raise LimitError(
                f"That effect needs about {guess:,.0f} people; the limit is {MAX_UNITS:,}."
            )

        def whole(n: float) -> int:
            return round(math.ceil(max(n, 2 * self._fewest) / population.step) * population.step)

        def further(n: float, way: int) -> int | None:
            following = whole(n * 1.6**way)
            return following if following != n and following <= min(MAX_UNITS, 30 * guess) else None

        sizes: list[float] = sorted({whole(guess * factor) for factor in (0.75, 1, 1.3)})
        return widened(lambda own: self.at(own, effect), sizes, "n", target, further)
