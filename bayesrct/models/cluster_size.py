"""Clusters of unequal size.

A cluster's random intercept gives it less weight than its units have, so the effect drifts towards the mean over
clusters. That is a bias wherever large clusters gain more or less than small ones. A cluster's precision weight is
n / (a + b n), so with n as a covariate in each arm the residuals also sum to zero over units, and the bias goes.
"""

import numpy as np

from bayesrct.data.covariates import Matrix
from bayesrct.data.trial import Trial

SIZE_TERM = "cluster size"
# The prior SD of its slopes, in outcome SDs. Half of it leaves a bias that costs coverage, and with 20 clusters a vague
# one widens the interval by 70%.
SIZE_PRIOR = 0.4
# Below this coefficient of variation the two means can't differ by much.
_LEAST_VARIATION = 0.2
# With fewer clusters in an arm, a slope in size would leave nothing to estimate their SD from.
_LEAST_CLUSTERS = 5


def size_column(trial: Trial, size: np.ndarray) -> tuple[Matrix, str] | None:
    """Each kept row's cluster size, as assigned, and a note; None where no adjustment is called for or possible.

    `size` is the number of units in every row of the frame. With sites, the average is over sites, and none is made.
    """
    cluster, kept = trial.cluster, trial.kept
    if cluster is None or trial.site is not None:
        return None
    assigned = (cluster.codes >= 0) & (trial.arms.codes >= 0)
    rows = np.bincount(cluster.codes[assigned], size[assigned])[cluster.codes[kept]]
    analysed = cluster.take(kept)
    sizes, arms = analysed.per_group(rows), analysed.per_group(trial.arms.codes[kept])
    if sizes.std() < _LEAST_VARIATION * sizes.mean() or np.bincount(arms).min() < _LEAST_CLUSTERS:
        return None
    note = (
        f"Clusters hold {sizes.min():,.0f} to {sizes.max():,.0f} units, so the model adjusts for their size and its "
        "interaction with the treatment: the effect is the average over units."
    )
    return Matrix(rows[:, None], [SIZE_TERM], [SIZE_TERM]), note
