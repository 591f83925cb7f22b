"""Choose controls by post-double selection (Belloni, Chernozhukov and Hansen 2014).

One lasso finds the candidates that predict the outcome, and one for each treated arm finds those
that predict assignment. The penalty is the plug-in one, with loadings that allow for clusters
(Belloni, Chernozhukov, Hansen and Kozbur 2016). It uses no random numbers.
"""

import numpy as np
from scipy import special

from bayesrct.design_based.groups import renumber, sum_by, with_singles
from bayesrct.design_based.regression.assignment import Assignment
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.design_based.regression.least_squares import COLLINEAR, Regression

# The papers' constants: the penalty exceeds the noise by this factor, except with a probability of
# 0.1 / log(n).
_MARGIN = 1.1
_FALSE_SELECTIONS = 0.1
_MOST_ROUNDS = 15
# The first loadings come from the residuals on this many of the candidates, those most correlated
# with the target.
_FIRST_GUESS = 5


def double_selection(
    y: np.ndarray, candidates: np.ndarray, forced: np.ndarray, assignment: Assignment
) -> np.ndarray:
    """Mark the columns of `candidates` to control for.

    The strata and the `forced` columns are never penalised.
    """
    regression = Regression(
        forced, levels=assignment.strata, weights=assignment.stands_for, size=assignment.size
    )
    root_mass = np.sqrt(regression.mass)[:, None]
    targets = np.column_stack([y, assignment.arms[:, None] == np.arange(1, assignment.n_arms)])
    own_targets, has_own_target = _own_parts(targets, regression, root_mass)
    own_candidates, has_own_part = _own_parts(candidates, regression, root_mass)
    clusters = renumber(with_singles(Blocks.of(assignment).error_clusters()))

    chosen = np.zeros(candidates.shape[1], dtype=bool)
    if has_own_part.any() and has_own_target.any():
        for target in own_targets.T:
            chosen[has_own_part] |= _select(target, own_candidates, clusters)
    return chosen


def _own_parts(
    values: np.ndarray, regression: Regression, root_mass: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What the regression leaves of each column, weighted and of length one, and which
    columns have such a part.
    """
    residuals = root_mass * regression.residuals(values)
    lengths = np.linalg.norm(residuals, axis=0)
    has_own_part = lengths > COLLINEAR * np.linalg.norm(root_mass * (values - values[0]), axis=0)
    return residuals[:, has_own_part] / lengths[has_own_part], has_own_part


def _select(target: np.ndarray, x: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """One lasso. Its loadings depend on the residuals, so it is run until it chooses
    the same columns again.
    """
    from sklearn.linear_model import Lasso

    n_rows, n_columns = x.shape
    n_clusters = max(clusters.max() + 1, 2)
    multiple = -_MARGIN * special.ndtri(_FALSE_SELECTIONS / np.log(n_clusters) / (2 * n_columns))
    chosen = np.zeros(n_columns, dtype=bool)
    chosen[np.argsort(-np.abs(target @ x))[: min(_FIRST_GUESS, n_clusters // 10)]] = True
    for _ in range(_MOST_ROUNDS):
        residuals = target - x[:, chosen] @ np.linalg.lstsq(x[:, chosen], target)[0]
        clustered = np.linalg.norm(sum_by(clusters, x, residuals), axis=0)
        # A rare dummy fits its own rows, and its robust loading would then be near zero.
        loadings = np.maximum(clustered, max(residuals.std(), 1e-4 / np.sqrt(n_rows)))
        lasso = Lasso(
            alpha=multiple / n_rows,
            fit_intercept=False,
            max_iter=100_000,
            precompute=n_rows > n_columns,
        )
        found = lasso.fit(x / loadings, target).coef_ != 0
        if (found == chosen).all():
            break
        chosen = found
    return chosen
