"""Sample a problem, and return the result."""

import xarray as xr

from bayesrct.engines import outcome_model
from bayesrct.engines.by_design import outcome_problem, sample_by_design
from bayesrct.engines.choice import run_engine
from bayesrct.engines.convergence import record_convergence
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.estimands import linear_estimands
from bayesrct.engines.precise_studies import run_with_precise_studies
from bayesrct.engines.record import read_problem, read_settings
from bayesrct.engines.tree import build_tree
from bayesrct.limits import check_cells
from bayesrct.priors.problem import Problem


def sample(problem: Problem, settings: Settings) -> xr.DataTree:
    """Fit a problem: its model of the rows and, if it has one, its design model."""
    spec = problem.spec
    width = len(spec.columns) + sum(
        3 * len(term.group) * len(term.columns) for term in spec.groups if term.role == "site"
    )
    check_cells(settings.chains * settings.draws * (width + 10), "The draws", "Ask for fewer draws= or chains=.")
    if spec.design is not None:
        outcome, engine = run_engine(outcome_problem(problem), settings)
        return sample_effects(problem, settings, outcome, engine)
    draws, engine = run_with_precise_studies(problem, settings)
    if spec.family == "gaussian":
        estimands = linear_estimands(spec, draws, settings.rng(1))
    else:
        from bayesrct.engines.linked import linked_estimands

        estimands = linked_estimands(problem, draws, settings.rng(1))
    tree = build_tree(problem, draws, estimands, settings, engine)
    record_convergence(tree, coefficients=engine != "collapsed")
    return tree


def sample_effects(problem: Problem, settings: Settings, outcome: Draws, engine: str) -> xr.DataTree:
    """Fit the design model beside these draws of the model of the rows, which `engine` made."""
    spec = problem.spec
    draws, centre, own_engine = sample_by_design(problem, outcome, settings)
    engine = "bambi" if own_engine == "bambi" else engine
    tree = build_tree(problem, draws, linear_estimands(spec, draws, settings.rng(1)), settings, engine)
    tree[outcome_model.GROUP] = outcome_model.outcome_group(spec, outcome, centre, tree["posterior"].to_dataset())
    record_convergence(tree, coefficients=engine != "collapsed")
    return tree


def sample_again(tree: xr.DataTree, problem: Problem) -> xr.DataTree:
    """Fit the trial of `tree` under the priors of `problem`, with the same settings."""
    settings = read_settings(tree)
    if problem.spec.design is None or outcome_problem(problem).priors != outcome_problem(read_problem(tree)).priors:
        return sample(problem, settings)
    outcome = outcome_model.read_outcome_draws(tree, problem.spec)
    if outcome.coefficients.shape[:2] != (settings.chains, settings.draws):
        return sample(problem, settings)
    return sample_effects(problem, settings, outcome, tree.attrs["engine"])
