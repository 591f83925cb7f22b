"""The models of several outcomes of one trial, each on its own rows and in its own family."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.site_table import with_site_data
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import Specification, TrialSpecification
from bayesrct.models.trial.build import specify
from bayesrct.models.trial.options import Options


@contextmanager
def naming(outcome: object) -> Iterator[None]:
    """Say which outcome an error is about."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"For the outcome {outcome!r}: {error}") from None


def specify_outcomes(
    formulas: Mapping[Any, str],
    frame: pd.DataFrame,
    keywords: Mapping[str, Any],
    site_data: Any = None,
) -> dict[Any, TrialSpecification]:
    """Every outcome is specified before any is sampled, so a fault in the last costs no time.

    `keywords` are those of `Options`, but the family may be a dict by outcome, and the horizon is
    for the survival times among them.
    """
    family = keywords["family"]
    families = dict.fromkeys(formulas, "gaussian" if isinstance(family, Mapping) else family)
    if isinstance(family, Mapping):
        families |= _of_known_outcomes(family, formulas, "family")
    censored = [name for name, own in families.items() if get_family(own).is_censored]
    specs = {}
    for name, formula in formulas.items():
        # With no survival time at all it is refused, as in a fit.
        horizon = keywords["horizon"] if name in censored or not censored else None
        own = {"family": families[name], "horizon": horizon}
        with naming(name):
            options = Options(**{**keywords, **own})
            specs[name] = specify(formula, with_site_data(formula, frame, site_data), options)
    return specs


def under_effect_prior(spec: Specification, prior: Any) -> BayesianModel:
    """The model with this prior on every treated arm's effect. None is the default."""
    return BayesianModel.of(spec, None if prior is None else dict.fromkeys(spec.effect_keys, prior))


def joint_models(
    formulas: Mapping[str, str],
    frame: pd.DataFrame,
    keywords: Mapping[str, Any],
    priors: Mapping[str, Any] | None,
    site_data: Any,
) -> dict[str, BayesianModel]:
    """Of outcomes that are to have one posterior.

    An outcome's entry of `priors` is a prior on its effect, or a dict as for a fit of it alone.
    """
    if keywords["likelihood"] == "model":
        raise InputError(
            "Several outcomes are joined through the design's estimates, so c(...) can't be "
            "combined with likelihood='model'. Fit each outcome alone for its model as written."
        )
    priors = _of_known_outcomes({} if priors is None else priors, formulas, "priors")
    models = {}
    for name, spec in specify_outcomes(formulas, frame, keywords, site_data).items():
        own = priors.get(name)
        with naming(name):
            _refuse_summaries(spec)
            is_by_key = isinstance(own, Mapping)
            models[name] = (
                BayesianModel.of(spec, own) if is_by_key else under_effect_prior(spec, own)
            )
    return models


def _of_known_outcomes(given: Any, outcomes: Collection[Any], keyword: str) -> dict[Any, Any]:
    example = f"{keyword}={{{next(iter(outcomes))!r}: ...}}"
    if not isinstance(given, Mapping):
        raise InputError(f"With several outcomes, {keyword}= is a dict by outcome: {example}.")
    for name in given:
        if name not in outcomes:
            nearest = difflib.get_close_matches(str(name), list(map(str, outcomes)), n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(
                f"With several outcomes, {keyword}= is by outcome, as in {example}, and {name!r} "
                f"is not one of {listing(outcomes)}.{hint}"
            )
    return dict(given)


def _refuse_summaries(spec: TrialSpecification) -> None:
    sample = spec.sample
    if np.any(sample.size[sample.assignment.clusters < 0] > 1):
        raise InputError(
            "Its rows are summaries of several units, which don't say how those units' outcomes "
            "go together. Use a row for each unit, or fit each outcome alone."
        )
