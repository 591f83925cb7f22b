"""Sample a problem, and return the result."""

from dataclasses import replace

import xarray as xr

from bayesrct.engines import outcome_model
from bayesrct.engines.by_design import outcome_problem, sample_by_design, unsampled_rows
from bayesrct.engines.choice import run_engine
from bayesrct.engines.convergence import record_convergence
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.estimands import linear_estimands
from bayesrct.engines.linear_tree import DESIGN_GROUP, design_group
from bayesrct.engines.precise_studies import run_with_precise_studies
from bayesrct.engines.record import read_problem, read_settings
from bayesrct.engines.tree import build_tree
from bayesrct.engines.within_support import within_support
from bayesrct.families import get_family
from bayesrct.limits import check_cells
from bayesrct.models.linear_view import linear_problem, needs_rows
from bayesrct.priors.problem import Problem


def sample(problem: Problem, settings: Settings) -> xr.DataTree:
    """Fit a problem: its model of the rows and, if it has one, its design model."""
    spec = problem.spec
    width = len(spec.columns) + sum(
        3 * len(term.group) * len(term.columns) for term in spec.groups if term.role == "site"
    )
    check_cells(settings.chains * settings.draws * (width + 10), "The draws", "Ask for fewer draws= or chains=.")
    if spec.design is None:
        return _as_written(problem, settings)
    outcome, engine = run_engine(outcome_problem(problem), settings)
    return sample_beside(problem, settings, outcome, engine)


def sample_effects(problem: Problem, settings: Settings) -> xr.DataTree:
    """Fit a problem of which only the effects will be read. Where it has a design model, that is all they need."""
    if problem.spec.design is None:
        return _as_written(problem, settings)
    linear = linear_problem(problem)
    return sample_beside(linear, settings, _rows_for_effects(linear, settings), "collapsed")


def sample_again(tree: xr.DataTree, problem: Problem) -> xr.DataTree:
    """Fit the trial of `tree` under the priors of `problem`, with the same settings."""
    settings = read_settings(tree)
    if problem.spec.design is None or outcome_problem(problem).priors != outcome_problem(read_problem(tree)).priors:
        return sample(problem, settings)
    outcome = outcome_model.read_outcome_draws(tree, problem.spec)
    if outcome.coefficients.shape[:2] != (settings.chains, settings.draws):
        return sample(problem, settings)
    return sample_beside(problem, settings, outcome, tree.attrs["engine"])


def sample_beside(problem: Problem, settings: Settings, outcome: Draws, engine: str) -> xr.DataTree:
    """Fit the design model beside these draws of the model of the rows, which `engine` made."""
    linear = linear_problem(problem)
    rows = outcome if linear is problem else replace(_rows_for_effects(linear, settings), stats=outcome.stats)
    draws, variation, own_engine = sample_by_design(linear, rows, settings)
    if own_engine == "bambi":
        engine = own_engine
    estimands = linear_estimands(linear.spec, draws, settings.rng(1))
    tree = build_tree(linear, draws, estimands, settings, engine)
    posterior = tree["posterior"].to_dataset()
    tree[outcome_model.GROUP] = outcome_model.outcome_group(linear.spec, rows, variation, posterior)
    if linear is not problem:
        design = design_group(tree)
        possible = within_support(problem.spec, estimands)
        # The effect's likelihood says nothing of draws that had to be brought back within bounds.
        is_unchanged = (possible.average[..., 1:] == estimands.average[..., 1:]).all()
        likelihood = draws.effect_likelihood if is_unchanged else None
        outcome = replace(outcome, stats=draws.stats, effect_likelihood=likelihood)
        tree = build_tree(problem, outcome, possible, settings, engine)
        tree[DESIGN_GROUP] = design
    record_convergence(tree, coefficients=engine != "collapsed")
    return tree


def _rows_for_effects(linear: Problem, settings: Settings) -> Draws:
    """As much of the linear model of the rows as the effects need."""
    if needs_rows(linear.spec):
        return run_engine(outcome_problem(linear), settings)[0]
    return unsampled_rows(linear.spec, settings)


def _as_written(problem: Problem, settings: Settings) -> xr.DataTree:
    draws, engine = run_with_precise_studies(problem, settings)
    if get_family(problem.spec.family).is_linear:
        estimands = linear_estimands(problem.spec, draws, settings.rng(1))
    else:
        from bayesrct.engines.linked import linked_estimands

        estimands = linked_estimands(problem, draws, settings.rng(1))
    tree = build_tree(problem, draws, estimands, settings, engine)
    record_convergence(tree, coefficients=engine != "collapsed")
    return tree
