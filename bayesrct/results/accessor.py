"""`fit.rct`, composed of one class for each kind of question."""

from bayesrct.core.keywords import methods_check_keywords
from bayesrct.results.checks import Checks
from bayesrct.results.decisions import Decisions
from bayesrct.results.families import Families
from bayesrct.results.leave_out import LeaveOut
from bayesrct.results.new_sites import Prediction
from bayesrct.results.pooling import Pooling
from bayesrct.results.ridge import Ridge
from bayesrct.results.subgroups import Subgroups
from bayesrct.results.summary import Summary


@methods_check_keywords
class RCTAccessor(
    Summary,
    Pooling,
    Subgroups,
    Ridge,
    Prediction,
    LeaveOut,
    Decisions,
    Families,
    Checks,
):
    """The questions that a fit answers, as `fit.rct`."""
