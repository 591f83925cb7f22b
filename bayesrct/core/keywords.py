"""The keywords of public calls: pass them on, and name one that is misspelt."""

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

from bayesrct.core.errors import InputError
from bayesrct.core.process import one_blas_thread, saved_warning_filters


class KeywordError(InputError, TypeError):
    """A call was given a keyword that it does not have."""


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """The names by which a function's arguments can be given."""
    parameters = inspect.signature(function).parameters.values()
    named = [one for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    return [one.name for one in named if one.name not in ("self", "cls")]


def keywords_for(target: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a call's `arguments`, its `locals()`, that `target` takes by keyword alone.

    Each public call spells out its keywords, for editors. This saves it from listing them again.
    """
    return {name: arguments[name] for name in _keyword_only(target) if name in arguments}


@functools.cache
def _keyword_only(target: Callable[..., Any]) -> tuple[str, ...]:
    parameters = inspect.signature(target).parameters.values()
    return tuple(one.name for one in parameters if one.kind is one.KEYWORD_ONLY)


def refuse_unknown(call: str, given: Iterable[str], known: list[str]) -> None:
    """Refuse the first of the `given` keywords that is not `known`."""
    for keyword in given:
        if keyword in known:
            continue
        nearest = difflib.get_close_matches(keyword.casefold(), known, n=1, cutoff=0.5)
        hint = f" Did you mean {nearest[0]}=?" if nearest else ""
        raise KeywordError(
            f"{call}() has no keyword {keyword}=.{hint} It takes {', '.join(known) or 'none'}."
        )


def checks_keywords[F: Callable[..., Any]](function: F) -> F:
    """Decorate a public function or method, all of whose keywords are explicit.

    It runs on one BLAS thread, and leaves that and the warning filters as it found them.
    """
    known = keywords_of(function)
    call = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        refuse_unknown(call, kwargs, known)
        with saved_warning_filters, one_blas_thread():
            return function(*args, **kwargs)

    # Jedi, which notebooks use, sees through a decorator that keeps the type, and not through a
    # ParamSpec.
    return cast(F, checked)


def on_public_methods[T: type](decorator: Callable[[Any], Any]) -> Callable[[T], T]:
    """Apply a decorator to every public method of a class, inherited ones too."""

    def decorate(cls: T) -> T:
        for name, method in inspect.getmembers_static(cls, inspect.isfunction):
            if not name.startswith("_"):
                setattr(cls, name, decorator(method))
        return cls

    return decorate
