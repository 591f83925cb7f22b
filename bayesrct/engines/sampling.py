"""Choose an engine, sample, and return the result."""

import xarray as xr

from bayesrct.engines.collapsed.plan import NoShortcutError, make_plan
from bayesrct.engines.convergence import record_convergence
from bayesrct.engines.draws import Settings
from bayesrct.engines.estimands import linear_estimands
from bayesrct.engines.tree import build_tree
from bayesrct.errors import InputError
from bayesrct.limits import check_cells
from bayesrct.priors.problem import Problem


def sample(problem: Problem, settings: Settings) -> xr.DataTree:
    """Fit a problem with the collapsed engine wherever that is exact, and with Bambi otherwise."""
    spec = problem.spec
    width = len(spec.columns) + sum(
        3 * len(term.group) * len(term.columns) for term in spec.groups if term.role == "site"
    )
    check_cells(settings.chains * settings.draws * (width + 10), "The draws", "Ask for fewer draws= or chains=.")
    try:
        plan = None if settings.engine == "bambi" else make_plan(problem)
    except NoShortcutError as reason:
        if settings.engine == "collapsed":
            raise InputError(f"The collapsed engine is not exact here, because {reason}. Leave engine= out.") from None
        plan = None
    # Each engine is imported when it runs: loading one takes longer than most fits.
    if plan is None:
        from bayesrct.engines.general.sampler import sample_bambi

        draws = sample_bambi(problem, settings)
    else:
        from bayesrct.engines.collapsed.sampler import sample_collapsed

        draws = sample_collapsed(problem, plan, settings)
    if spec.family == "gaussian":
        estimands = linear_estimands(spec, draws, settings.rng(1))
    else:
        from bayesrct.engines.linked import linked_estimands

        estimands = linked_estimands(problem, draws, settings.rng(1))
    tree = build_tree(problem, draws, estimands, settings, "bambi" if plan is None else "collapsed")
    record_convergence(tree, coefficients=plan is None)
    return tree
