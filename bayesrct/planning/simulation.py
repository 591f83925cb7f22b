"""Run trials on paper: enrol, assign, lose people, and give the treatment to those who take it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesrct.design_based.groups import per_group
from bayesrct.design_based.randomisation.lottery import draw_arms
from bayesrct.planning.assignment import has_started
from bayesrct.planning.latent import in_own_ranks
from bayesrct.planning.population import Population
from bayesrct.planning.protocol import Protocol
from bayesrct.planning.responses import Shift


@dataclass(frozen=True)
class PlannedTrial:
    """A trial that can be rehearsed.

    `attrition` and `takeup` have a rate for each arm, in the order of the analysis.
    """

    protocol: Protocol
    population: Population
    attrition: np.ndarray
    takeup: np.ndarray

    @property
    def compliance(self) -> np.ndarray:
        """The share of each treated arm whom its assignment gets treated."""
        return self.takeup[1:] - self.takeup[0]

    @property
    def is_shifted(self) -> bool:
        """Whether an effect only moves its arm's outcomes, all by the same amount."""
        is_additive = all(isinstance(one, Shift) for one in self.population.responses)
        return is_additive and bool((self.compliance == 1).all())


@dataclass(frozen=True)
class Trials:
    """Simulated trials that share their units, their assignment and their losses.

    Attributes
    ----------
    rows
        The covariates and the assignment.
    arms, person
        Each row's arm as the analysis numbers it, and whose it is.
    arrival
        When each row was enrolled: the share of the people who came before its block.
    untreated
        Each outcome as (trial, row, part). It is missing for the lost.
    latent, weights
        As in `Enrolled`.
    took
        As (trial, row): whether the row received the treatment.
    """

    design: PlannedTrial
    rows: pd.DataFrame
    arms: np.ndarray
    person: np.ndarray
    arrival: np.ndarray
    untreated: list[np.ndarray]
    latent: list[np.ndarray | None]
    weights: np.ndarray
    took: np.ndarray
    seed: int

    def __len__(self) -> int:
        return len(self.took)

    def first(self, fraction: float) -> np.ndarray:
        """Mark the rows of the first `fraction` of the people enrolled."""
        return self.arrival < fraction - 1e-9

    def people_in_first(self, fraction: float) -> int:
        """How many they are."""
        return int(np.count_nonzero(np.bincount(self.person[self.first(fraction)])))

    def outcomes(self, effects: np.ndarray, drift: float = 0.0) -> list[np.ndarray]:
        """Each outcome as (trial, row, part), given the `effects` as (trial, outcome, treated arm).

        Any effects get the same random numbers, so that a curve is smooth. In the control arm,
        those who get the treatment get the first treated arm's. `drift` moves every arm's mean.
        """
        given = np.maximum(self.arms - 1, 0)
        found = []
        for at, response in enumerate(self.design.population.responses):
            y = self.untreated[at].copy()
            if isinstance(response, Shift):
                y[..., 0] += drift + self.took * effects[:, at, given]
            else:
                changes = drift + np.pad(effects[:, at], [(0, 0), (1, 0)])
                received = self.took * (given + 1)
                for trial, arm in zip(*np.nonzero(changes), strict=True):
                    rows = received[trial] == arm
                    rng = np.random.default_rng([self.seed, trial, at, arm])
                    y[trial, rows] = self._treated(at, trial, rows, changes[trial, arm], rng)
            found.append(y)
        return found

    def _treated(
        self, at: int, trial: int, rows: np.ndarray, effect: float, rng: np.random.Generator
    ) -> np.ndarray:
        response, y = self.design.population.responses[at], self.untreated[at][trial]
        if (order := self._orders[at]) is None:
            return response.treated(y[rows], effect, rng)
        counted = ~np.isnan(y[:, 0]) & (self.weights > 0)
        moved = response.treated(y, effect, rng)[:, 0]
        return in_own_ranks(moved, order[trial][counted[order[trial]]], self.weights)[rows, None]

    @cached_property
    def _orders(self) -> list[np.ndarray | None]:
        return [None if scores is None else np.argsort(scores) for scores in self.latent]

    def frame(self, outcomes: list[np.ndarray], trial: int) -> pd.DataFrame:
        """One trial's data, as its analyst would get them."""
        protocol = self.design.protocol
        columns: dict[str, np.ndarray] = {}
        for outcome, y in zip(protocol.outcomes, outcomes, strict=True):
            columns |= dict(zip(outcome.columns, y[trial].T, strict=True))
        if (name := protocol.keywords["takeup"]) is not None:
            columns[name] = 1 * self.took[trial]
        return self.rows.assign(**columns)


def simulate(design: PlannedTrial, n: int, trials: int, rng: np.random.Generator) -> Trials:
    """Some trials of about `n` people, under one assignment."""
    protocol = design.protocol
    enrolled = design.population.enrol(n, trials, rng)
    scheme, person = enrolled.scheme, enrolled.person
    drawn = draw_arms(scheme.blocks, protocol.arms.ratio, rng)
    columns = protocol.arms.columns(drawn[scheme.unit])
    if protocol.rollout:
        arms = has_started(enrolled.frame, protocol.keywords["time"], *columns.values())
        columns = {protocol.keywords["treatment"]: arms}
    else:
        arms = protocol.analysed_arms.codes[drawn[scheme.unit]]

    people = person.max() + 1
    is_lost = (rng.random(people)[person] < design.attrition[arms]) & enrolled.is_later
    takeup = design.takeup[arms] * enrolled.is_later
    chance = (
        0.5 if np.isin(design.takeup, (0, 1)).all() else rng.random((trials, people))[:, person]
    )
    return Trials(
        design=design,
        rows=enrolled.frame.assign(**columns),
        arms=arms,
        person=person,
        arrival=_arrival(scheme.blocks, drawn, per_group(person, scheme.unit), rng)[scheme.unit],
        untreated=[np.where(is_lost[:, None], np.nan, y) for y in enrolled.untreated],
        latent=enrolled.latent,
        weights=enrolled.weights,
        took=np.broadcast_to(chance < takeup, (trials, len(person))),
        seed=int(rng.integers(2**31)),
    )


def _arrival(
    blocks: np.ndarray, arms: np.ndarray, unit_of_person: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each randomised unit, the share of the people enrolled before it.

    As with permuted blocks, the arms of each stratum fill at one pace, and a pair arrives together.
    """
    cell = blocks * (arms.max() + 1) + arms
    order = np.argsort(cell + rng.random(len(cell)))
    counts = np.bincount(cell)
    place = per_group(order, np.arange(len(cell))) - (counts.cumsum() - counts)[cell]
    times = (place + rng.random(blocks.max() + 1)[blocks]) / counts[cell]
    in_order = np.argsort(times)
    # A search is far quicker for values that are in order.
    earlier = np.searchsorted(np.sort(times[unit_of_person]), times[in_order])
    return per_group(in_order, earlier) / len(unit_of_person)
