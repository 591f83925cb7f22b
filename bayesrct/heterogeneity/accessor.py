"""`.hte`: the questions that a causal forest and generic ML both answer."""

import xarray as xr

from bayesrct.core.methods import as_method
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.questions.blp import ate, blp, found
from bayesrct.heterogeneity.questions.clan import clan, trade_off
from bayesrct.heterogeneity.questions.compare_gains import compare_gains
from bayesrct.heterogeneity.questions.fitting import importance, learners, screened
from bayesrct.heterogeneity.questions.gates import gates
from bayesrct.heterogeneity.questions.plotting import (
    plot_clan,
    plot_gates,
    plot_importance,
    plot_targeting,
)
from bayesrct.heterogeneity.questions.policy import policy
from bayesrct.heterogeneity.questions.pooled_gates import pooled_gates
from bayesrct.heterogeneity.questions.posterior import posterior
from bayesrct.heterogeneity.questions.predictions import cate, predict
from bayesrct.heterogeneity.questions.projection import projection
from bayesrct.heterogeneity.questions.rate import rate
from bayesrct.heterogeneity.questions.summary import summary
from bayesrct.heterogeneity.questions.targeting import targeting


class HTEAccessor:
    """Read a result of `causal_forest` or `generic_ml`.

    Effects are in the outcome's units, and for the population that any sampling weights describe.
    Errors are CR2 by cluster (or by matched pair), with a t reference. With generic ML, the
    learners' predictions are averaged, unless `learner=` picks one; with `recipe="published"`, the
    best learner is used.
    """

    def __init__(self, tree: xr.DataTree) -> None:
        self._result = tree

    @property
    def _tree(self) -> xr.DataTree:
        """Checked when it is asked something, since xarray hides an error raised any sooner."""
        return result.checked(self._result)

    # Do effects differ, and what is each unit's?
    summary = as_method(summary)
    found = as_method(found)
    ate = as_method(ate)
    blp = as_method(blp)
    cate = as_method(cate)
    predict = as_method(predict)
    projection = as_method(projection)
    importance = as_method(importance)
    plot_importance = as_method(plot_importance)
    screened = as_method(screened)
    learners = as_method(learners)

    # How much do effects differ, and who gains most?
    gates = as_method(gates)
    plot_gates = as_method(plot_gates)
    posterior = as_method(posterior)
    pooled_gates = as_method(pooled_gates)
    clan = as_method(clan)
    compare_gains = as_method(compare_gains)
    trade_off = as_method(trade_off)
    plot_clan = as_method(plot_clan)

    # Whom should the programme go to, and what is choosing worth?
    targeting = as_method(targeting)
    plot_targeting = as_method(plot_targeting)
    rate = as_method(rate)
    policy = as_method(policy)
