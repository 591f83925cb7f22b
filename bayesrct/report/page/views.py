"""The fit under each prior that the reader may choose. The page calls a prior a starting view."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.checks.conflict import conflict_notes
from bayesrct.core.errors import InputError, LimitError, NotApplicableError, listing
from bayesrct.core.progress import progress_bar
from bayesrct.decisions.gains import Gain, gain_of
from bayesrct.distributions.arguments import named
from bayesrct.distributions.density import frozen
from bayesrct.engines.convergence import convergence_failure
from bayesrct.estimands.transport.draws import with_target_of
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.takeup import COMPLIERS_KEY
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.refits import refits_of
from bayesrct.posterior.sampling import sample
from bayesrct.posterior.tree import SAMPLE
from bayesrct.report.page.terms import Terms, Vocabulary

# About five megabytes of page.
MAX_NUMBERS = 1_000_000
_TRIAL_ALONE = "The evidence alone"
_ANALYSTS = "The analyst's view"


@dataclass(frozen=True)
class View:
    """The fit under one prior, which is `about` the effect or the compliers.

    `beliefs` has the prior's density for each treated arm, or None where it has none to draw.
    """

    name: str
    about: str
    fit: Fit
    gain: Gain
    beliefs: list[Any]
    is_default: bool
    has_failed: bool
    is_in_conflict: bool


def by_arm(draws: xr.DataArray) -> np.ndarray:
    """Draws as (treated arm, draw)."""
    return draws.transpose(..., *SAMPLE).to_numpy().reshape(draws.sizes.get("arm", 1), -1)


def sample_views(
    fit: Fit, priors: Any, priors_of: str | None, terms: Terms, names: Vocabulary
) -> list[View]:
    """The fit's own prior first, then the others. The default prior is always among them."""
    refits_of(fit, arm=None, of=priors_of or "effect")  # refuses any other `priors_of`
    default = fit.model.without_beliefs_on_effects()
    models = []
    for name, prior in _without_experts_names(priors):
        about = priors_of or _about(name, prior, terms.of)
        models.append(
            (
                names.of(name),
                default if prior is None else refits_of(fit, None, about).changed(prior),
            )
        )
    if not any(model.priors == default.priors for _, model in models):
        models.insert(0, (_TRIAL_ALONE, default))
    if not any(model.priors == fit.model.priors for _, model in models):
        models.insert(0, (_ANALYSTS, fit.model))
    models.sort(key=lambda pair: pair[1].priors != fit.model.priors)
    _check_views(fit, [name for name, _ in models], terms)

    views = []
    with progress_bar(len(models), "Priors") as bar:
        for name, model in models:
            refit = fit if model.priors == fit.model.priors else Fit(sample(model, fit.settings))
            is_default = model.priors == default.priors
            about = "compliers" if model.is_given(COMPLIERS_KEY) else "effect"
            view = View(
                name=f"{name} (the evidence alone)"
                if is_default and name != _TRIAL_ALONE
                else name,
                about=about,
                fit=refit,
                gain=gain_of(with_target_of(fit, refit), terms.of, terms.discount),
                beliefs=[_belief(model, key) for key in refits_of(fit, None, about).keys],
                is_default=is_default,
                has_failed=convergence_failure(refit.tree) is not None,
                is_in_conflict=any(conflict_notes(refit)),
            )
            views.append(view)
            bar.update()
    return views


def _about(name: str, prior: Any, of: str) -> str:
    """What a prior says it is about.

    One that the user wrote is about what the decision rests on.
    """
    about = getattr(prior, "about", None)
    if about is not None or of != "compliers":
        return about or "effect"
    if getattr(prior, "stones", None) is not None:
        raise InputError(
            f"The stones of the prior {name!r} don't say what the experts were asked about. Pass "
            "priors_of='effect' if it was the offer, or priors_of='compliers' if it was taking "
            "part."
        )
    return "compliers"


def _without_experts_names(priors: Any) -> list[tuple[str, Any]]:
    """The user's priors by name.

    One that is named for its only expert, as in `prior.experts`, gets a number.
    """
    if priors is None:
        return []
    pairs = []
    experts = 0
    for name, prior in named(priors).items():
        stones = getattr(prior, "stones", None)
        if stones is not None and set(map(str, stones.expert)) == {str(name)}:
            experts += 1
            name = f"Expert {experts}"
        pairs.append((str(name), prior))
    return pairs


def _check_views(fit: Fit, names: list[str], terms: Terms) -> None:
    if len(set(names)) < len(names):
        raise InputError(
            f"The report's priors would be named {listing(names)}. Rename the one that is repeated."
        )
    variables = 2 if terms.of == "compliers" else 1
    numbers = len(names) * variables * fit.posterior["effect"].size + sum(map(len, terms.costs))
    if numbers > MAX_NUMBERS:
        raise LimitError(
            f"The report would hold {numbers:,} draws; the limit is {MAX_NUMBERS:,}. Use fewer "
            "priors, or fewer draws of the fit or of the cost."
        )


def _belief(model: BayesianModel, key: str) -> Any:
    if not model.is_given(key):
        return None
    try:
        return frozen(model.prior(key))
    except NotApplicableError:
        return None
