"""`fit.rct`, composed of one class for each kind of question."""

from bayesrct.results.decisions import Decisions
from bayesrct.results.pooling import Pooling
from bayesrct.results.summary import Summary


class RCTAccessor(
    Summary,
    Pooling,
    Decisions,
):
    """The questions that a fit answers, as `fit.rct`."""
