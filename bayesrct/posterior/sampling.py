"""Sample a model, and return the result."""

from dataclasses import replace

import xarray as xr

from bayesrct.core.streams import Stream
from bayesrct.engines.choice import engine_named, most_general, run_engine
from bayesrct.engines.convergence import record_convergence
from bayesrct.engines.draws import Draws, Settings, check_draws
from bayesrct.engines.precise_studies import run_with_precise_studies
from bayesrct.engines.protocol import Engine
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.design.linear_view import linear_model, needs_rows
from bayesrct.models.design.rows_model import model_of_rows
from bayesrct.models.specification import Specification
from bayesrct.models.takeup.priors import has_takeup_priors, with_implied_priors
from bayesrct.posterior import outcome_model
from bayesrct.posterior.averages import linear_estimands
from bayesrct.posterior.by_design import sample_by_design, unsampled_rows
from bayesrct.posterior.compliers import complier_variables
from bayesrct.posterior.linear_tree import DESIGN_GROUP, design_group
from bayesrct.posterior.record import read_model, read_settings
from bayesrct.posterior.tree import build_tree
from bayesrct.posterior.within_support import within_support


def sample(model: BayesianModel, settings: Settings) -> xr.DataTree:
    """Fit a model: its model of the rows and, if it has one, its design model."""
    check_draws(settings, values_per_draw=_values_per_draw(model.spec))
    if model.spec.design is None:
        return _sample_as_written(model, settings)
    outcome, engine = run_engine(model_of_rows(model), settings)
    return _sample_beside(model, settings, outcome, outcome_engine=engine)


def sample_effects(model: BayesianModel, settings: Settings) -> xr.DataTree:
    """Fit a model of which only the effects will be read. Where it has a design model, that is all they need."""
    if model.spec.design is None:
        return _sample_as_written(model, settings)
    linear = linear_model(model)
    return _sample_beside(linear, settings, _rows_for_effects(linear, settings))


def sample_again(tree: xr.DataTree, model: BayesianModel) -> xr.DataTree:
    """Fit the trial of `tree` under the priors of `model`, with the same settings.

    Where only the design model's priors differ, the draws of the model of the rows are used again.
    """
    settings = read_settings(tree)
    if model.spec.design is None or model_of_rows(model).priors != model_of_rows(read_model(tree)).priors:
        return sample(model, settings)
    outcome = outcome_model.read_outcome_draws(tree, model.spec)
    has_all_draws = outcome.coefficients.shape[:2] == (settings.chains, settings.draws)
    if not has_all_draws:
        return sample(model, settings)
    return _sample_beside(model, settings, outcome, outcome_engine=_engine_of(tree))


def is_quick_to_refit(tree: xr.DataTree) -> bool:
    """Whether a method can afford to fit this trial a dozen times more."""
    return _engine_of(tree).is_quick


def _engine_of(tree: xr.DataTree) -> Engine:
    return engine_named(tree.attrs["engine"])


def _values_per_draw(spec: Specification) -> int:
    """Roughly: the coefficients, a few SDs and estimands, and three copies of the sites' effects."""
    site_effects = sum(len(term.group) * len(term.columns) for term in spec.groups if term.role == "site")
    return len(spec.columns) + 10 + 3 * site_effects


def _sample_as_written(model: BayesianModel, settings: Settings) -> xr.DataTree:
    draws, engine = run_with_precise_studies(model, settings)
    rng = settings.rng(Stream.NEW_SITE)
    if get_family(model.spec.family).is_linear:
        estimands = linear_estimands(model.spec, draws, rng)
    else:
        from bayesrct.posterior.linked import linked_estimands

        estimands = linked_estimands(model, draws, rng)
    tree = build_tree(model, draws, estimands, settings, engine.name)
    record_convergence(tree, coefficients=not engine.has_exact_coefficients)
    return tree


def _sample_beside(
    model: BayesianModel, settings: Settings, outcome: Draws, outcome_engine: Engine | None = None
) -> xr.DataTree:
    """Fit the design model beside these draws of the model of the rows."""
    linear = linear_model(model)
    has_link = linear is not model
    rows = outcome
    if has_link:
        rows = replace(_rows_for_effects(linear, settings), stats=outcome.stats)
    draws, variation, engine = sample_by_design(with_implied_priors(linear), rows, settings)
    if has_takeup_priors(model):
        # Another prior on the effect can't be applied to this likelihood alone, without that of take-up.
        draws = replace(draws, effect_likelihood=None)
    if outcome_engine is not None:
        engine = most_general(engine, outcome_engine)

    estimands = linear_estimands(linear.spec, draws, settings.rng(Stream.NEW_SITE))
    tree = build_tree(linear, draws, estimands, settings, engine.name)
    posterior = tree["posterior"].to_dataset()
    tree[outcome_model.GROUP] = outcome_model.outcome_group(linear.spec, rows, variation, posterior)
    if has_link:
        # The fit shows the family's own parameters, with the design's estimands. The linear fit becomes a group of it.
        design = design_group(tree)
        possible = within_support(model.spec, estimands)
        # The effect's likelihood says nothing of draws that had to be brought back within bounds.
        is_unchanged = (possible.average[..., 1:] == estimands.average[..., 1:]).all()
        likelihood = draws.effect_likelihood if is_unchanged else None
        outcome = replace(outcome, stats=draws.stats, effect_likelihood=likelihood)
        tree = build_tree(model, outcome, possible, settings, engine.name)
        tree[DESIGN_GROUP] = design
    record_convergence(tree, coefficients=not engine.has_exact_coefficients)
    if model.spec.takeup is not None:
        posterior = tree["posterior"].to_dataset()
        tree["posterior"] = posterior.assign(complier_variables(model, posterior["effect"], settings))
    return tree


def _rows_for_effects(linear: BayesianModel, settings: Settings) -> Draws:
    """As much of the linear model of the rows as the effects need."""
    if not needs_rows(linear.spec):
        return unsampled_rows(linear.spec, settings)
    draws, _ = run_engine(model_of_rows(linear), settings)
    return draws
