"""`fit.rct`, composed of one class for each kind of question."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import xarray as xr

from bayesrct.core.keywords import methods_check_keywords
from bayesrct.engines.linear_tree import effects_tree
from bayesrct.posterior.labels import in_fit_order, in_order_of, with_draws_aligned
from bayesrct.posterior.panels import within_panels
from bayesrct.results.checks import Checks
from bayesrct.results.decisions import Decisions
from bayesrct.results.effects import Effects
from bayesrct.results.families import Families
from bayesrct.results.leave_out import LeaveOut
from bayesrct.results.new_sites import Prediction
from bayesrct.results.pooling import Pooling
from bayesrct.results.ridge import Ridge
from bayesrct.results.subgroups import Subgroups
from bayesrct.results.summary import Summary

# These only read draws, so they serve any selection of a fit's sites or arms.
_READERS = {name for name in vars(Effects) if not name.startswith("_")} | {"cost_benefit"}
# These ask about effects alone, which are linear in every family unless the model is as written.
_OF_EFFECTS = {name for part in (Subgroups, Prediction, LeaveOut) for name in vars(part)}
_OF_EFFECTS |= {"pooling", "compare_pooling"}


class _Questions(Summary, Pooling, Subgroups, Ridge, Prediction, LeaveOut, Decisions, Families, Checks):
    """The questions, asked of a fit whose labels are in the order of the model's arrays."""


def _by_label(question: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(question)
    def ask(self: "RCTAccessor", *args: Any, **kwargs: Any) -> Any:
        if question.__name__ in _READERS:
            return question(_Questions(with_draws_aligned(self._tree)), *args, **kwargs)
        tree = in_fit_order(self._tree)
        if question.__name__ in _OF_EFFECTS:
            tree = effects_tree(tree)
        answer = question(_Questions(tree), *args, **kwargs)
        if isinstance(answer, xr.DataTree):
            return within_panels(answer)
        # New sites have labels of their own.
        return answer if question.__name__ == "new_sites" else in_order_of(answer, self._tree)

    return ask


def _methods_by_label[T: type](cls: T) -> T:
    for name, question in inspect.getmembers_static(cls, inspect.isfunction):
        if not name.startswith("_"):
            setattr(cls, name, _by_label(question))
    return cls


@methods_check_keywords
@_methods_by_label
class RCTAccessor(_Questions):
    """The questions that a fit answers, as `fit.rct`."""
