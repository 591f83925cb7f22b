"""Split the trial in two again and again, and predict each half's effects from the other."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from joblib import Parallel, delayed, parallel_config

from bayesrct.core.limits import check_cells
from bayesrct.core.process import single_threaded
from bayesrct.core.progress import progress_bar
from bayesrct.design_based.groups import renumber
from bayesrct.distributions.arguments import whole_number
from bayesrct.heterogeneity.design import Design
from bayesrct.heterogeneity.scores import Scores
from bayesrct.heterogeneity.trees import find_edges, to_bins

# The name of the splits' stream of random numbers. Another name would change every seed's result.
SPLITS = "halvings"
_BINS = 32


@dataclass(frozen=True)
class Features:
    """What a learner sees of some rows: their features as numbers and in bins, their
    weights and their clusters.
    """

    x: np.ndarray
    bins: np.ndarray
    weights: np.ndarray
    cluster: np.ndarray

    def take(self, rows: np.ndarray) -> "Features":
        """The same for some of them."""
        return Features(
            x=self.x[rows],
            bins=self.bins[rows],
            weights=self.weights[rows],
            cluster=renumber(self.cluster[rows]),
        )


# From the training rows, their standardised target, the rows to predict for and a seed, to those
# rows' predictions.
Learner = Callable[[Features, np.ndarray, Features, int], np.ndarray]


@dataclass(frozen=True)
class Training:
    """Every row with its `target`, a score or an outcome.

    Rows of no weight are only predicted for.
    """

    rows: Features
    target: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, scores: Scores) -> "Training":
        """From the features and the scores."""
        rows = Features(
            x=x,
            bins=to_bins(x, find_edges(x, n_bins=_BINS)),
            weights=scores.weights / scores.weights.mean(),
            cluster=scores.design.cluster,
        )
        return cls(rows=rows, target=scores.values())

    def of_outcomes(self, y: np.ndarray, *, in_arm: np.ndarray) -> "Training":
        """The training that learns one arm's outcomes, and still predicts for every row."""
        return Training(rows=replace(self.rows, weights=self.rows.weights * in_arm), target=y)

    def predict(
        self, learners: list[Learner], splits: list[tuple[np.ndarray, int]], *, n_jobs: int
    ) -> np.ndarray:
        """`predict_halves` for every repetition, as (learner, repetition, unit)."""
        tasks = (delayed(_on_one_thread)(self, learners, fold, seed) for fold, seed in splits)
        predictions = []
        with progress_bar(len(splits), "Testing on halves") as bar:
            for of_repetition in Parallel(n_jobs, return_as="generator")(tasks):
                predictions.append(of_repetition)
                bar.update()
        return np.stack(predictions, axis=1)

    def predict_halves(self, learners: list[Learner], fold: np.ndarray, seed: int) -> np.ndarray:
        """As (learner, unit), how far each unit's target is predicted to lie from the
        average, by the other half.
        """
        predictions = np.empty((len(learners), len(fold)), np.float32)
        for half in (0, 1):
            is_new = fold == half
            is_known = ~is_new & (self.rows.weights > 0)
            known = self.rows.take(is_known)
            new = self.rows.take(is_new)
            mean = np.average(self.target[is_known], weights=known.weights)
            target = self.target[is_known] - mean
            sd = target.std() or 1.0
            for at, learner in enumerate(learners):
                predictions[at, is_new] = sd * learner(known, target / sd, new, seed + half)
        return predictions


def _on_one_thread(
    training: Training, learners: list[Learner], fold: np.ndarray, seed: int
) -> np.ndarray:
    # The repetitions are what runs in parallel. With one thread each, sums add up in one order.
    # Left to Dask's backend, a learner's own loops would send every tree to the scheduler as a
    # task.
    with single_threaded(), parallel_config(backend="sequential"):
        return training.predict_halves(learners, fold, seed)


def draw_splits(
    design: Design, *, n_splits: int, n_learners: int, rng: np.random.Generator
) -> list[tuple[np.ndarray, int]]:
    """For each repetition, each unit's half and the learners' seed.

    A repetition gives two splits, since each half takes its turn to be tested.
    """
    n_repetitions = (whole_number("n_splits", n_splits, least=2) + 1) // 2
    cells = n_learners * n_repetitions * len(design.treated)
    check_cells(cells, "The splits' predictions", "Lower n_splits=, or use fewer learners.")
    return [(design.split(2, rng), int(rng.integers(2**30))) for _ in range(n_repetitions)]


def stored_splits(
    splits: list[tuple[np.ndarray, int]], *, labels: list[str], **predictions: np.ndarray
) -> xr.Dataset:
    """The group `splits`.

    The predictions are (learner, repetition, unit): `proxy` of effects, and any `baseline`.
    """
    folds = np.array([fold for fold, _ in splits])
    dims = ("learner", "repetition", "unit")
    stored = {name: (dims, values.astype(np.float32)) for name, values in predictions.items()}
    return xr.Dataset({"fold": (dims[1:], folds), **stored}, coords={"learner": labels})
