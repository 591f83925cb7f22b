"""Generic ML's learners: those that it has by name, and any regressor with `fit` and `predict`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNetCV
from sklearn.model_selection import PredefinedSplit
from sklearn.neural_network import MLPRegressor
from sklearn.utils.validation import has_fit_parameter

from bayesrct.core.errors import InputError, listing
from bayesrct.core.process import ignore_warnings
from bayesrct.heterogeneity.score_forest import random_forest
from bayesrct.heterogeneity.training import Features, Learner
from bayesrct.heterogeneity.trees import Grower

_LASSO_SHARE = 0.5
_TUNING_FOLDS = 4
_OUTCOME_TREES = 100
# As shares of the least penalty that would leave no covariate. A faint prediction still ranks
# units; a constant can't.
_PENALTIES = np.geomspace(0.8, 0.02, 10)


def _elastic_net(known: Features, target: np.ndarray, new: Features, seed: int) -> np.ndarray:
    x, new_x = _standardised(known, new)
    leaves_none = np.abs((known.weights * target) @ x).max() / known.weights.sum() / _LASSO_SHARE
    if leaves_none == 0:
        return np.zeros(len(new_x))
    # The penalty is tuned on whole clusters: by row, it would reward learning each cluster's own
    # noise.
    fold_of_cluster = (
        np.random.default_rng(seed).permutation(known.cluster.max() + 1) % _TUNING_FOLDS
    )
    folds = PredefinedSplit(fold_of_cluster[known.cluster])
    model = ElasticNetCV(l1_ratio=_LASSO_SHARE, alphas=leaves_none * _PENALTIES, cv=folds, tol=1e-3)
    return _fit_and_predict(model, x, target, new_x, weights=known.weights, seed=seed)


def _boosting(known: Features, target: np.ndarray, new: Features, seed: int) -> np.ndarray:
    model = HistGradientBoostingRegressor(
        learning_rate=0.05, max_iter=40, max_depth=2, early_stopping=False
    )
    return _fit_and_predict(model, known.bins, target, new.bins, weights=known.weights, seed=seed)


def _neural_network(known: Features, target: np.ndarray, new: Features, seed: int) -> np.ndarray:
    x, new_x = _standardised(known, new)
    model = MLPRegressor(hidden_layer_sizes=(8,), alpha=50.0, solver="lbfgs")
    return _fit_and_predict(model, x, target, new_x, weights=known.weights, seed=seed)


def _regression_forest(known: Features, target: np.ndarray, new: Features, seed: int) -> np.ndarray:
    grower = Grower(threads=1)
    rng = np.random.default_rng(seed)
    grown = grower.grow(
        known.bins,
        np.arange(len(target)),
        target,
        n_trees=_OUTCOME_TREES,
        rng=rng,
        weights=known.weights,
    )
    return grower.means(grown.trees, new.bins)


def _users_own(
    regressor: Any, known: Features, target: np.ndarray, new: Features, seed: int
) -> np.ndarray:
    return _fit_and_predict(
        clone(regressor, safe=False), known.x, target, new.x, weights=known.weights, seed=seed
    )


OF_SCORES: dict[str, Learner] = {
    "elastic_net": _elastic_net,
    "random_forest": random_forest,
    "boosting": _boosting,
    "neural_network": _neural_network,
}
# The scores' forest stops after a few splits, since scores are mostly noise. Outcomes need a full
# one.
OF_OUTCOMES: dict[str, Learner] = OF_SCORES | {"random_forest": _regression_forest}


def read_learners(learners: Any, named: dict[str, Learner]) -> dict[str, Learner]:
    """The learners by label.

    They are given as one, as a list or as a dict, and each is a name or a regressor.
    """
    labelled = _labelled(learners)
    if not labelled:
        raise InputError(
            f"learners= is empty. Give one or more of {listing(named)}, or a regressor."
        )
    return {label: _read_learner(learner, named) for label, learner in labelled.items()}


def _read_learner(learner: Any, named: dict[str, Learner]) -> Learner:
    if isinstance(learner, str) and learner in named:
        return named[learner]
    if hasattr(learner, "fit") and hasattr(learner, "predict") and not isinstance(learner, type):
        return partial(_users_own, learner)
    raise InputError(
        f"{learner!r} is not a learner. Give {listing(named)}, or a regressor with fit and "
        "predict, such as sklearn.linear_model.Ridge()."
    )


def _labelled(learners: Any) -> dict[str, Any]:
    if isinstance(learners, Mapping):
        return {str(label): learner for label, learner in learners.items()}
    if not isinstance(learners, list | tuple):
        learners = [learners]
    labelled = {}
    for position, learner in enumerate(learners, 1):
        label = learner if isinstance(learner, str) else type(learner).__name__
        if label in labelled:
            label = f"{label}_{position}"
        labelled[label] = learner
    return labelled


def _standardised(known: Features, new: Features) -> tuple[np.ndarray, np.ndarray]:
    """Both sets of features in SDs of the known rows.

    New values are kept inside the range that was learnt from.
    """
    lowest = known.x.min(axis=0)
    highest = known.x.max(axis=0)
    mean = known.x.mean(axis=0)
    sd = np.where(highest > lowest, known.x.std(axis=0), np.inf)
    return (known.x - mean) / sd, (new.x.clip(lowest, highest) - mean) / sd


def _fit_and_predict(
    model: Any, x: np.ndarray, y: np.ndarray, new_x: np.ndarray, *, weights: np.ndarray, seed: int
) -> np.ndarray:
    """Fit the model, seeded unless it has its own seed, and predict for the new rows."""
    if hasattr(model, "get_params"):
        for name, value in model.get_params().items():
            if name.endswith("random_state") and value is None:
                model.set_params(**{name: seed})
    # A learner that takes no weights, or stops short, is a worse proxy, and no threat to the tests.
    with ignore_warnings(ConvergenceWarning):
        if np.ptp(weights) > 0 and has_fit_parameter(model, "sample_weight"):
            model.fit(x, y, sample_weight=weights)
        else:
            model.fit(x, y)
    predictions = np.ravel(model.predict(new_x))
    if len(predictions) != len(new_x) or not np.isfinite(predictions).all():
        raise InputError(
            f"The learner {model!r} must predict one finite number for each row, and did not."
        )
    return predictions
