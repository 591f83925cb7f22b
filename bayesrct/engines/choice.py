"""Choose the engine for a problem, and run it."""

from bayesrct.engines.collapsed.plan import NoShortcutError, make_plan
from bayesrct.engines.draws import Draws, Settings
from bayesrct.errors import InputError
from bayesrct.priors.problem import Problem


def run_engine(problem: Problem, settings: Settings) -> tuple[Draws, str]:
    """Draws, and the name of their engine: the collapsed one wherever that is exact, and Bambi otherwise."""
    try:
        plan = None if settings.engine == "bambi" else make_plan(problem)
    except NoShortcutError as reason:
        if settings.engine == "collapsed":
            raise InputError(f"The collapsed engine is not exact here, because {reason}. Leave engine= out.") from None
        plan = None
    # Each engine is imported when it runs: loading one takes longer than most fits.
    if plan is None:
        from bayesrct.engines.general.sampler import sample_bambi

        return sample_bambi(problem, settings), "bambi"
    from bayesrct.engines.collapsed.sampler import sample_collapsed

    return sample_collapsed(problem, plan, settings), "collapsed"
