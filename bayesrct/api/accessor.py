"""`fit.rct`: a method for each function that is marked `@question`."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

import xarray as xr

from bayesrct import checks, decisions, estimands, report
from bayesrct.core.keywords import checks_keywords
from bayesrct.posterior.questions import Question


def _find_questions() -> Iterator[Question]:
    for package in (estimands, checks, decisions, report):
        for entry in pkgutil.walk_packages(package.__path__, prefix=f"{package.__name__}."):
            module = importlib.import_module(entry.name)
            for _, function in inspect.getmembers(module, inspect.isfunction):
                if hasattr(function, "question") and function.__module__ == module.__name__:
                    yield function.question


def _as_method(question: Question) -> Callable[..., Any]:
    """A method with the question's name, docstring and signature, but with `self` in place of `fit`."""

    @functools.wraps(question.function)
    def method(self: "RCTAccessor", *args: Any, **kwargs: Any) -> Any:
        return question.ask(self._tree, *args, **kwargs)

    signature = inspect.signature(question.function)
    fit, *others = signature.parameters.values()
    own = fit.replace(name="self", annotation=fit.empty)
    vars(method)["__signature__"] = signature.replace(parameters=[own, *others])
    return checks_keywords(method)


def _with_questions[T: type](cls: T) -> T:
    for question in _find_questions():
        name = question.function.__name__
        if hasattr(cls, name):
            raise TypeError(f"Two questions are named {name}. Rename the one in {question.function.__module__}.")
        setattr(cls, name, _as_method(question))
    return cls


@_with_questions
class RCTAccessor:
    """The questions that a fit answers, as `fit.rct`. Start with ``fit.rct.summary()``."""

    def __init__(self, tree: xr.DataTree) -> None:
        self._tree = tree
