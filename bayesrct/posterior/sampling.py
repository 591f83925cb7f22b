"""Sample a model, and return the result."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from bayesrct.core.streams import Stream
from bayesrct.engines.choice import QUICK_ENGINES, run_engine
from bayesrct.engines.convergence import record_convergence
from bayesrct.engines.draws import Draws, Settings, check_draws
from bayesrct.engines.minute_errors import run_review
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import DesignSpecification, ReviewSpecification, Specification
from bayesrct.models.takeup.priors import with_implied_priors
from bayesrct.posterior import site_model
from bayesrct.posterior.averages import Estimands, linear_estimands
from bayesrct.posterior.by_design import sample_one_trial
from bayesrct.posterior.compliers import complier_variables
from bayesrct.posterior.hierarchy import SiteModel, sample_sites
from bayesrct.posterior.margin_priors import MarginPosterior, chance_variables
from bayesrct.posterior.tree import build_tree
from bayesrct.posterior.within_support import within_support


def sample(model: BayesianModel, settings: Settings) -> xr.DataTree:
    """Fit a model under its one likelihood: of the design's estimates if it has them,
    or else of the rows.
    """
    check_draws(settings, values_per_draw=values_per_draw(model.spec))
    if isinstance(model.spec, DesignSpecification):
        tree = DesignFit.of(model, settings).tree()
    else:
        tree = _sample_as_written(model, settings)
    record_convergence(tree)
    return tree


def is_quick_to_refit(tree: xr.DataTree) -> bool:
    """Whether a method can afford to fit this trial a dozen times more."""
    return tree.attrs["engine"] in QUICK_ENGINES


def values_per_draw(spec: Specification) -> int:
    """Roughly: the coefficients, a few SDs and estimands, and three copies of the
    sites' effects.
    """
    site_effects = sum(
        len(term.group) * len(term.columns) for term in spec.groups if term.role == "site"
    )
    return len(spec.columns) + 10 + 3 * site_effects


def _sample_as_written(model: BayesianModel, settings: Settings) -> xr.DataTree:
    run = run_review if isinstance(model.spec, ReviewSpecification) else run_engine
    draws = run(model, settings)
    rng = settings.rng(Stream.NEW_SITE)
    # An ordinal or survival model has no link to the mean, and so has parameters alone.
    estimands = None
    if get_family(model.spec.family).is_linear:
        estimands = linear_estimands(model.spec, draws, rng)
    elif model.spec.recorded is None:
        from bayesrct.posterior.linked import linked_estimands

        estimands = linked_estimands(model, draws, rng)
    return build_tree(model, draws, estimands, settings)


@dataclass(frozen=True)
class DesignFit:
    """The draws of a design model, before they are labelled.

    The engine ran under `on_effects`, whose priors on the effects hold what any on take-up or on a
    hurdle's margins say of them. With the latter, `chances` has the shares of nonzero outcomes.
    """

    model: BayesianModel
    settings: Settings
    on_effects: BayesianModel
    draws: Draws
    sites: SiteModel | None
    chances: np.ndarray | None = None

    @classmethod
    def of(cls, model: BayesianModel, settings: Settings) -> "DesignFit":
        """Sample it."""
        implied = with_implied_priors(model) if model.has_takeup_priors else model
        if model.given_margins():
            margins = MarginPosterior.of(implied, settings, lambda *given: cls.of(*given).estimands)
            near = cls.of(margins.model, settings)
            draws, chances = margins.joined_to(near.draws)
            return replace(near, model=model, draws=draws, chances=chances)
        if model.spec.site_term is None:
            return cls(model, settings, implied, sample_one_trial(implied, settings), None)
        return cls(model, settings, implied, *sample_sites(implied, settings))

    @cached_property
    def _unbounded(self) -> Estimands:
        return linear_estimands(self.model.spec, self.draws, self.settings.rng(Stream.NEW_SITE))

    @cached_property
    def estimands(self) -> Estimands:
        """The control mean and the effects: on average, and in any sites."""
        family = get_family(self.model.spec.family)
        if not family.bounds_mean(self.model.spec.y):
            return self._unbounded
        bounded = within_support(self._unbounded, family.link.largest_mean)
        # With the chances, the averages were drawn inside their bounds.
        return (
            bounded if self.chances is None else replace(bounded, average=self._unbounded.average)
        )

    def tree(self) -> xr.DataTree:
        """The result, whose convergence is yet to be recorded."""
        model, draws = self.model, self.draws
        # The effect's likelihood leaves out that of take-up, and says nothing of draws that were
        # brought within bounds.
        is_bounded = (self.estimands.average[..., 1:] != self._unbounded.average[..., 1:]).any()
        if model.has_takeup_priors or is_bounded:
            draws = replace(draws, effect_likelihood=None)

        tree = build_tree(model, draws, self.estimands, self.settings)
        posterior = tree["posterior"].to_dataset()
        if self.sites is not None:
            tree[site_model.GROUP] = site_model.site_model_group(self.sites, posterior)
        if self.chances is not None:
            posterior = posterior.assign(chance_variables(self.chances, posterior))
            tree["posterior"] = posterior
        if model.spec.as_design().takeup is not None:
            of_compliers = complier_variables(model, posterior["effect"], self.settings)
            tree["posterior"] = posterior.assign(of_compliers)
        return tree
