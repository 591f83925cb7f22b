"""Refuse covariates that are consequences of the assignment.

With one, the effect would not be the average effect.
"""

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.core.tall import row_blocks
from bayesrct.data.trial import Trial
from bayesrct.models.columns import ColumnSet

_BEYOND_CHANCE = 1e-6
_LEAST_ROWS = 5


def _varies(values: np.ndarray, rows: np.ndarray) -> bool:
    first = values[rows.argmax()]
    return any((rows[block] & (values[block] != first)).any() for block in row_blocks(len(rows)))


def refuse_own_interactions(common: ColumnSet) -> None:
    """With a ready-made `treat * x` column, the treatment's coefficient would be the
    effect at x = 0.
    """
    arms = common.arms
    is_control = arms.codes == 0
    pairs = zip(common.columns, common.values, strict=True)
    covariates = [
        (column, values) for column, values in pairs if column.role == "covariate" and column.sd
    ]
    for column, values in covariates:
        seen = common.covariates.seen(column.covariate)
        control = seen & is_control
        if column.ridge or not control.any() or _varies(values, control):
            continue
        as_given = values[seen] + column.mean
        for arm in range(1, len(arms)):
            for other, other_values in covariates:
                product = ((other_values + other.mean) * (arms.codes == arm))[seen]
                is_product = np.allclose(as_given, product, rtol=1e-6, atol=1e-9 * column.sd)
                varies = _varies(other_values, control)
                if is_product and varies and np.count_nonzero(product.round(9)) >= _LEAST_ROWS:
                    raise InputError(
                        f"The covariate {column.name!r} is the treatment times {other.name!r}. "
                        f"Write it as {arms.name}:{other.term}, so that the effect reported is "
                        "the average effect."
                    )


def refuse_covariates_of_treated(common: ColumnSet, size: np.ndarray, trial: Trial) -> None:
    """With a covariate that only the treated have, such as take-up, the effect would be
    that at zero take-up.
    """
    is_control = common.arms.codes == 0
    cluster = trial.cluster
    randomised = size
    if cluster is not None:
        rows_in_cluster = np.bincount(cluster.codes + 1)[cluster.codes + 1]
        randomised = np.where(cluster.codes >= 0, 1 / rows_in_cluster, size)
    treated_share = 1 - randomised @ is_control / randomised.sum()
    for column, values in zip(common.columns, common.values, strict=True):
        if column.role != "covariate" or column.name != column.term:
            continue
        seen = common.covariates.seen(column.covariate)
        control = seen & is_control
        if not control.any() or _varies(values, control):
            continue
        differs = seen & (values != values[control.argmax()])
        # Where a cluster's arm changes over time, a column that changes inside it has a chance in
        # every row.
        by_row = (
            trial.sequences is not None and cluster is not None and cluster.varies(values).any()
        )
        all_treated_by_chance = treated_share ** ((size if by_row else randomised) @ differs)
        if all_treated_by_chance < _BEYOND_CHANCE and _varies(values, seen & ~is_control):
            raise InputError(
                f"The covariate {column.name!r} is the same for every control unit and varies "
                "only among the treated, so it is not a baseline covariate, and the effect would "
                "be that at the controls' value. Remove it. If it is the treatment received, pass "
                "it as takeup=; if it marks a second arm, give the arms as one column, with "
                "control=."
            )
