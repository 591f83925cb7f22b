"""Mark a function of a `Fit` as a question of `fit.rct`, and refuse the fits that a question does
not suit.

`api/accessor.py` lists the questions, and imports all their files. So import matplotlib and other
slow libraries inside the functions that use them.
"""

import inspect
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.families import all_families
from bayesrct.families.base import Family
from bayesrct.models.specification import TrialSpecification, ratio_of
from bayesrct.posterior.fit import TARGET, Fit
from bayesrct.posterior.labels import in_fit_order, in_order_of, with_draws_aligned
from bayesrct.posterior.panels import within_panels
from bayesrct.posterior.record import has_outcomes


class Needs(Enum):
    """What a question is given, of a tree that the user may have thinned, reordered or
    selected from.
    """

    # The tree as it stands. The question reads labelled draws alone, so it serves any selection of
    # sites or arms.
    DRAWS = auto()
    # Every site, arm and parameter, in the order of the model's arrays.
    WHOLE_FIT = auto()
    # The same, for a question that reads only draws and the arms, and so serves several outcomes.
    ARMS = auto()


def question[F: Callable[..., Any]](
    needs: Needs, *, keeps_order: bool = False, of_outcomes: Callable[..., Any] | None = None
) -> Callable[[F], F]:
    """Make `def name(fit: Fit, ...)` the method `fit.rct.name(...)`. It stays a plain function for
    other code to call.

    `keeps_order` is for an answer whose sites are not the fit's own, and so must not be put in
    their order. `of_outcomes` takes the same arguments, and answers for a fit of several outcomes.
    Without it such a fit is refused as soon as its model is read.
    """

    def mark(function: F) -> F:
        def ask(tree: xr.DataTree, /, *args: Any, **kwargs: Any) -> Any:
            """The answer for a user's tree, with sites and arms in the order they have there."""
            if of_outcomes is not None and has_outcomes(tree):
                return of_outcomes(Fit(with_draws_aligned(tree)), *args, **kwargs)
            if needs is Needs.ARMS and has_outcomes(tree):
                spec = Fit(tree).with_arms().spec
                fit = Fit(in_fit_order(with_draws_aligned(tree), spec, ["arm"])).with_arms()
            else:
                fit = Fit(with_draws_aligned(tree)) if needs is Needs.DRAWS else Fit.whole(tree)
            call = inspect.signature(function).bind(fit, *args, **kwargs)
            if isinstance(call.arguments.get("of"), xr.DataArray):
                fit.target, call.arguments["of"] = call.arguments["of"], TARGET
            answer = function(*call.args, **call.kwargs)
            if needs is Needs.DRAWS:
                return answer
            if isinstance(answer, xr.DataTree):
                return within_panels(answer)
            return answer if keeps_order else in_order_of(answer, tree)

        vars(function)["ask"] = ask
        return function

    return mark


def require_family(fit: Fit, what: str, offers: Callable[[Family], bool]) -> None:
    """Refuse a fit whose family does not offer `what`, and name those that do."""
    if offers(fit.family):
        return
    wanted = " or ".join(repr(name) for name, family in all_families().items() if offers(family))
    instead = " or ".join(f"{method}()" for method in fit.family.ratios) or "effect()"
    if ratio_of(fit.spec) is not None:
        instead = "ratio()"
    raise NotApplicableError(
        f"{what} needs a fit with family={wanted}, and this one is {fit.family.name}. "
        f"Fit again with that family, or use {instead}."
    )


def require_linear(fit: Fit, what: str) -> None:
    """Refuse a question that is answered by adding up coefficients, where those are on
    a link's scale.
    """
    if not fit.in_outcome_units:
        raise NotApplicableError(
            f"{what} needs coefficients in outcome units, and this {fit.family.name} fit is the "
            "model as written. Fit again without likelihood='model'."
        )


def require_own_outcomes(fit: Fit, what: str) -> None:
    """Refuse a question about more than means, where each unit's outcome is only a stand-in."""
    if isinstance(fit.spec, TrialSpecification) and fit.spec.trial.is_imputed:
        raise NotApplicableError(
            f"{what} needs each unit's own outcome, and dropout hides some. Use effect()."
        )
    if fit.family.is_censored:
        raise NotApplicableError(
            f"{what} needs each unit's own outcome, and censoring hides some. Use effect() or "
            "survival_curves()."
        )
