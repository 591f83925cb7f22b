"""`fit.rct`, composed of one class for each kind of question."""

from bayesrct.results.pooling import Pooling
from bayesrct.results.summary import Summary


class RCTAccessor(
    Summary,
    Pooling,
):
    """The questions that a fit answers, as `fit.rct`."""
