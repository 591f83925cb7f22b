"""Events among a number of trials, through the logit.

The effect is on the probability of an event.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from bayesrct.core.notes import Note
from bayesrct.families.base import Fitted, Observed, overdispersion_notes
from bayesrct.families.bernoulli import Bernoulli


class Binomial(Bernoulli):
    """A row is `weights` independent trials, of which the share `y` are events."""

    name = "binomial"
    takes_trials = True
    remedy = "Write the outcome as p(events, n) or cbind(events, others)"
    checked = ("mean", "sd", "share of zeros")

    def log_likelihood(self, y: np.ndarray, weights: np.ndarray, fitted: Fitted) -> np.ndarray:
        events = np.round(y * weights)
        others = weights - events
        log_ways = -special.betaln(events + 1, others + 1) - np.log(weights + 1)
        return (
            log_ways
            + events * special.log_expit(fitted.eta)
            + others * special.log_expit(-fitted.eta)
        )

    def replicate(
        self, weights: np.ndarray, fitted: Fitted, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.binomial(weights.astype(int), special.expit(fitted.eta)) / weights

    def notes(self, observed: Observed, fitted: Callable[[], Iterator[Fitted]]) -> list[Note]:
        def moments() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for block in fitted():
                probability = special.expit(block.eta)
                yield (
                    observed.weights * probability,
                    observed.weights * probability * (1 - probability),
                )

        return overdispersion_notes(observed.y * observed.weights, moments(), family="binomial")

    def bambi_response(
        self, name: str, y: np.ndarray, weights: np.ndarray, add: Callable[..., str]
    ) -> str:
        events = add("events", np.round(y * weights).astype(int))
        trials = add("trials", weights.astype(int))
        return f"p({events}, {trials})"

    def bambi_observed(self, y: np.ndarray, weights: np.ndarray, trial_y: np.ndarray) -> np.ndarray:
        """A prediction of events needs only the numbers of trials."""
        return np.nan_to_num(np.column_stack([np.round(y * weights), weights])).astype(int)


FAMILY = Binomial()
