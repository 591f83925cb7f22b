"""Choose the engine for a problem, and run it."""

from bayesrct.core.compiling import showing_compilation
from bayesrct.engines.collapsed.plan import NoShortcutError, make_plan
from bayesrct.engines.compiled.plan import check_compiled
from bayesrct.engines.draws import Draws, Settings
from bayesrct.errors import InputError
from bayesrct.families import get_family
from bayesrct.limits import check_cells
from bayesrct.priors.families import parts_of
from bayesrct.priors.problem import Problem

# Each engine is imported when it runs: loading one takes longer than most fits.


def run_engine(problem: Problem, settings: Settings) -> tuple[Draws, str]:
    """Draws, and the name of their engine: a fast one wherever that is exact, and Bambi otherwise."""
    wanted = settings.engine
    if wanted == "compiled" and get_family(problem.spec.family).is_linear:
        # A fit of another family may hold a Gaussian model too.
        wanted = "collapsed"
    for name, shortcut in {"collapsed": _collapsed, "compiled": _compiled}.items():
        if wanted not in (name, "auto"):
            continue
        try:
            with showing_compilation():
                return shortcut(problem, settings), name
        except NoShortcutError as reason:
            if wanted == name:
                raise InputError(f"The {name} engine is not exact here, because {reason}. Leave engine= out.") from None
    _check_size(problem, settings)
    from bayesrct.engines.general.sampler import sample_bambi

    return sample_bambi(problem, settings), "bambi"


def _collapsed(problem: Problem, settings: Settings) -> Draws:
    plan = make_plan(problem)
    from bayesrct.engines.collapsed.sampler import sample_collapsed

    return sample_collapsed(problem, plan, settings)


def _compiled(problem: Problem, settings: Settings) -> Draws:
    check_compiled(problem)
    _check_size(problem, settings)
    from bayesrct.engines.compiled.sampler import sample_compiled

    return sample_compiled(problem, settings)


def _check_size(problem: Problem, settings: Settings) -> None:
    """These engines sample every group's effects, and hold them twice."""
    spec = problem.spec
    effects = len(parts_of(spec)) * sum(len(term.group) * len(term.columns) for term in spec.groups)
    check_cells(2 * settings.chains * settings.draws * effects, "The draws", "Ask for fewer draws= or chains=.")
