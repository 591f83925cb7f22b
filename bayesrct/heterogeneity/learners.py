"""scikit-learn's regressors by name, and the fitting of any regressor inside one split."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNetCV
from sklearn.model_selection import GroupKFold
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bayesrct.core.process import ignore_warnings
from bayesrct.errors import InputError, listing

NAMES = ("elastic_net", "random_forest", "boosting", "neural_network")


def read_learners(learners: Any) -> dict[str, Any]:
    """Label the learners, given as one, as a list or as a dict by label. Each is a name or a regressor."""
    if isinstance(learners, Mapping):
        labelled = {str(label): learner for label, learner in learners.items()}
    else:
        labelled = {}
        for learner in learners if isinstance(learners, list | tuple) else [learners]:
            label = learner if isinstance(learner, str) else type(learner).__name__
            labelled[f"{label}_{len(labelled) + 1}" if label in labelled else label] = learner
    if not labelled:
        raise InputError(f"learners= is empty. Give one or more of {listing(NAMES)}, or a regressor.")
    for learner in labelled.values():
        regressor = hasattr(learner, "fit") and hasattr(learner, "predict") and not isinstance(learner, type)
        if not regressor and not (isinstance(learner, str) and learner in NAMES):
            raise InputError(
                f"{learner!r} is not a learner. Give {listing(NAMES)}, or a regressor with fit and predict, such as "
                "sklearn.linear_model.Ridge()."
            )
    return labelled


def _named(name: str, clusters: np.ndarray) -> Any:
    if name == "random_forest":
        return RandomForestRegressor(100, min_samples_leaf=5, max_features=1 / 3, max_samples=0.5)
    if name == "boosting":
        return HistGradientBoostingRegressor(learning_rate=0.05, max_depth=3, max_bins=63, early_stopping=False)
    if name == "neural_network":
        return make_pipeline(StandardScaler(), MLPRegressor(hidden_layer_sizes=(8,), alpha=50.0, solver="lbfgs"))
    n_folds = min(5, len(np.unique(clusters)))
    if n_folds < 2:
        return DummyRegressor()
    # The penalty is tuned on whole clusters: by row, it would reward learning each cluster's own noise.
    folds = list(GroupKFold(n_folds).split(clusters, groups=clusters))
    return make_pipeline(StandardScaler(), ElasticNetCV(l1_ratio=0.5, alphas=np.geomspace(2, 2e-3, 30), cv=folds))


def fit_and_predict(
    learner: Any, x: np.ndarray, y: np.ndarray, clusters: np.ndarray, new: np.ndarray, seed: int
) -> np.ndarray:
    """Fit a fresh copy of the learner, seeded unless it has its own seed, and predict for `new`."""
    model = _named(learner, clusters) if isinstance(learner, str) else clone(learner, safe=False)
    if hasattr(model, "get_params"):
        unseeded = [
            name for name, value in model.get_params().items() if name.endswith("random_state") and value is None
        ]
        model.set_params(**dict.fromkeys(unseeded, seed))
    # A learner that stops short is a worse proxy, and no threat to the tests.
    with ignore_warnings(ConvergenceWarning):
        model.fit(x, y)
    predictions = np.ravel(model.predict(new))
    if len(predictions) != len(new) or not np.isfinite(predictions).all():
        raise InputError(f"The learner {learner!r} must predict one finite number for each row, and did not.")
    return predictions
