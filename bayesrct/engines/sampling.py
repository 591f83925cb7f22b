"""Choose an engine, sample, and return the result."""

import xarray as xr

from bayesrct.engines.choice import run_engine
from bayesrct.engines.convergence import record_convergence
from bayesrct.engines.draws import Settings
from bayesrct.engines.estimands import linear_estimands
from bayesrct.engines.tree import build_tree
from bayesrct.limits import check_cells
from bayesrct.priors.problem import Problem


def sample(problem: Problem, settings: Settings) -> xr.DataTree:
    """Fit a problem with the collapsed engine wherever that is exact, and with Bambi otherwise."""
    spec = problem.spec
    width = len(spec.columns) + sum(
        3 * len(term.group) * len(term.columns) for term in spec.groups if term.role == "site"
    )
    check_cells(settings.chains * settings.draws * (width + 10), "The draws", "Ask for fewer draws= or chains=.")
    draws, engine = run_engine(problem, settings)
    if spec.family == "gaussian":
        estimands = linear_estimands(spec, draws, settings.rng(1))
    else:
        from bayesrct.engines.linked import linked_estimands

        estimands = linked_estimands(problem, draws, settings.rng(1))
    tree = build_tree(problem, draws, estimands, settings, engine)
    record_convergence(tree, coefficients=engine != "collapsed")
    return tree
