"""Make a function of a result into a method of an accessor, such as `fit.rct`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate

from bayesrct.core.keywords import checks_keywords
from bayesrct.core.readable import prints_as_tables


def as_method[**P, R](
    function: Callable[Concatenate[Any, P], R], ask: Callable[..., R] | None = None
) -> Callable[Concatenate[Any, P], R]:
    """A public method with the function's name, docstring and signature, but with `self` first.

    It hands the accessor's `_tree` to `ask`, which by default is the function itself.
    """

    @functools.wraps(function)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> R:
        return (ask or function)(self._tree, *args, **kwargs)

    signature = inspect.signature(function)
    first, *others = signature.parameters.values()
    own = first.replace(name="self", annotation=first.empty)
    vars(method)["__signature__"] = signature.replace(parameters=[own, *others])
    return checks_keywords(prints_as_tables(method))
