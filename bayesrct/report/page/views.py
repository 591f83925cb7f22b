"""The fit under each prior that the reader may choose. The page calls a prior a starting view."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.checks.conflict import conflict_notes
from bayesrct.core.errors import InputError, LimitError, NotApplicableError, listing
from bayesrct.core.notes import Note
from bayesrct.core.progress import progress_bar
from bayesrct.decisions.gains import Gain, gain_of, mean_takeup
from bayesrct.decisions.prior_comparison import prior_of_each
from bayesrct.distributions.arguments import named
from bayesrct.distributions.density import frozen
from bayesrct.engines.convergence import convergence_failure
from bayesrct.estimands.outcomes import outcome as take_outcome
from bayesrct.estimands.transport.draws import with_target_of
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.takeup import COMPLIERS_KEY
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.outcomes.record import pooled_signs
from bayesrct.posterior.outcomes.sampling import sample_outcomes
from bayesrct.posterior.refits import refits_of
from bayesrct.posterior.sampling import sample
from bayesrct.posterior.tree import SAMPLE
from bayesrct.report.page.terms import Terms, Vocabulary

# About five megabytes of page.
MAX_NUMBERS = 1_000_000
_TRIAL_ALONE = "The evidence alone"
_ANALYSTS = "The analyst's view"

type Models = dict[str, BayesianModel]


@dataclass(frozen=True)
class View:
    """The fit under one prior, which is `about` the effect or the compliers.

    The dicts are by outcome. `beliefs` has the prior's density for each treated arm, or None where
    it has none to draw.
    """

    name: str
    about: str
    fits: dict[str, Fit]
    gains: dict[str, Gain]
    beliefs: dict[str, list[Any]]
    is_default: bool
    failure: Note | None
    is_in_conflict: bool

    @property
    def has_failed(self) -> bool:
        """Whether its sampler did not converge."""
        return self.failure is not None

    @property
    def takeup(self) -> xr.DataArray:
        """Draws of the share who take part."""
        return mean_takeup(self.gains.values())


def by_arm(draws: xr.DataArray) -> np.ndarray:
    """Draws as (treated arm, draw)."""
    return draws.transpose(..., *SAMPLE).to_numpy().reshape(draws.sizes.get("arm", 1), -1)


def sample_views(
    fit: Fit, priors: Any, priors_of: str | None, terms: Terms, names: Vocabulary
) -> list[View]:
    """The fit's own prior first, then the others. The default prior is always among them."""
    refits_of(fit, arm=None, of=priors_of or "effect")  # refuses any other `priors_of`
    own = fit.models
    default = {outcome: model.without_beliefs_on_effects() for outcome, model in own.items()}
    offered = []
    for name, prior in _without_experts_names(priors):
        models = dict(own)
        for outcome, one in prior_of_each(fit, prior).items():
            about = priors_of or _about(name, one, terms.of)
            refits = refits_of(fit.with_model(own[outcome]), None, about)
            models[outcome] = default[outcome] if one is None else refits.changed(one)
        offered.append((names.of(name), models))
    for name, wanted in {_TRIAL_ALONE: default, _ANALYSTS: own}.items():
        if not any(_have_same_priors(models, wanted) for _, models in offered):
            offered.insert(0, (name, wanted))
    offered.sort(key=lambda pair: not _have_same_priors(pair[1], own))
    _check_views(fit, [name for name, _ in offered], terms)

    views = []
    with progress_bar(len(offered), "Priors") as bar:
        for name, models in offered:
            refit = fit if _have_same_priors(models, own) else _sample_again(fit, models)
            is_default = _have_same_priors(models, default)
            if is_default and name != _TRIAL_ALONE:
                name = f"{name} (the evidence alone)"
            views.append(_view(name, with_target_of(fit, refit), terms, is_default=is_default))
            bar.update()
    return views


def _have_same_priors(first: Models, second: Models) -> bool:
    return all(first[name].priors == second[name].priors for name in first)


def _sample_again(fit: Fit, models: Models) -> Fit:
    if fit.has_outcomes:
        return Fit(sample_outcomes(models, fit.settings, pooled_signs(fit.tree)))
    return Fit(sample(models[fit.spec.outcome], fit.settings))


def _view(name: str, fit: Fit, terms: Terms, *, is_default: bool) -> View:
    fits = {one: Fit(take_outcome(fit, one)) if fit.has_outcomes else fit for one in terms.values}
    is_of_compliers = any(model.is_given(COMPLIERS_KEY) for model in fit.models.values())
    about = "compliers" if is_of_compliers else "effect"
    return View(
        name=name,
        about=about,
        fits=fits,
        gains={outcome: gain_of(fit, terms.of, terms.discount, outcome) for outcome in fits},
        beliefs={
            outcome: [_belief(own.model, key) for key in refits_of(own, None, about).keys]
            for outcome, own in fits.items()
        },
        is_default=is_default,
        failure=convergence_failure(fit.tree),
        is_in_conflict=any(any(conflict_notes(own)) for own in fits.values()),
    )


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
        parts = prior.values() if isinstance(prior, Mapping) else [prior]
        stones = [one.stones for one in parts if getattr(one, "stones", None) is not None]
        if any(set(map(str, one.expert)) == {str(name)} for one in stones):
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
