"""The units that a rehearsal enrols, with the outcomes that they would have untreated."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrct.planning.responses import Response
from bayesrct.planning.scheme import Scheme


@dataclass(frozen=True)
class Enrolled:
    """The rows of one trial, before it is assigned.

    `untreated` has each outcome in several trials of these rows, as (trial, row, part), and
    `latent` any scores (trial, row) that break its ties. The rows count by their `weights`.
    `person` numbers the people, who may have several rows, and `is_later` marks the rows that come
    after any baseline wave.
    """

    frame: pd.DataFrame
    scheme: Scheme
    untreated: list[np.ndarray]
    latent: list[np.ndarray | None]
    weights: np.ndarray
    person: np.ndarray
    is_later: np.ndarray


class Population(ABC):
    """Where a trial's units come from.

    Attributes
    ----------
    responses
        How each outcome responds to the treatment.
    redraws_outcomes
        Whether the same rows, under the same assignment, can be given new outcomes.
    size, step, unit_size
        Numbers of people: one to start a search from, that in which they are enrolled, and that in
        a randomised unit.
    description
        A sentence for the result.
    """

    responses: list[Response]
    redraws_outcomes: bool
    size: int
    step: float
    unit_size: float
    description: str

    def copied_share(self, n: int) -> float:
        """The share of `n` people who are exact copies of others, outcomes and all."""
        return 0.0

    @abstractmethod
    def enrol(self, n: int, trials: int, rng: np.random.Generator) -> Enrolled:
        """About `n` people in whole clusters, with their outcomes in so many trials."""
