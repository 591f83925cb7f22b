"""`.hte`: the questions that a causal forest and generic ML both answer.

The methods only document and delegate.
"""

from bayesrct.core.keywords import checks_keywords, on_public_methods
from bayesrct.core.readable import prints_as_tables
from bayesrct.heterogeneity.accessor.effects import EffectMethods
from bayesrct.heterogeneity.accessor.groups import GroupMethods
from bayesrct.heterogeneity.accessor.targeting import TargetingMethods


@on_public_methods(checks_keywords)
@on_public_methods(prints_as_tables)
class HTEAccessor(EffectMethods, GroupMethods, TargetingMethods):
    """Read a result of `causal_forest` or `generic_ml`.

    Effects are in the outcome's units, and for the population that any sampling weights describe.
    Errors are CR2 by cluster (or by matched pair), with a t reference. With generic ML, the
    learners' predictions are averaged, unless `learner=` picks one; with `recipe="published"`, the
    best learner is used.
    """
