"""Choose the engine for a model, and run it.

An engine imports its sampler only when it runs, since loading one takes longer than most fits.
"""

from contextlib import suppress
from dataclasses import replace

from bayesrct.core.errors import InputError
from bayesrct.engines.collapsed.plan import make_plan
from bayesrct.engines.compiled.plan import check_compiled
from bayesrct.engines.draws import Draws, Settings, check_group_draws
from bayesrct.engines.protocol import NoShortcutError
from bayesrct.engines.quadrature.engine import sample_by_quadrature, sample_review
from bayesrct.engines.selection.engine import sample_selection
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.normal_model import NormalModel


def _collapsed(model: BayesianModel, settings: Settings) -> Draws:
    """For Gaussian models: the coefficients are integrated out, and only the SDs are sampled."""
    plan = make_plan(model)
    from bayesrct.core.compiling import showing_compilation

    with showing_compilation():
        from bayesrct.engines.collapsed.sampler import sample_collapsed

        return sample_collapsed(model, plan, settings)


def _compiled(model: BayesianModel, settings: Settings) -> Draws:
    """For models with a link: one density, compiled once, in coordinates from a Laplace fit."""
    check_compiled(model)
    check_group_draws(model.spec, settings)
    from bayesrct.core.compiling import showing_compilation

    with showing_compilation():
        from bayesrct.engines.compiled.sampler import sample_compiled

        return sample_compiled(model, settings)


def _bambi(model: BayesianModel, settings: Settings) -> Draws:
    """For any model as written: its Bambi model's own `fit`."""
    check_group_draws(model.spec, settings)
    from bayesrct.engines.bambi.model import sample_bambi

    return sample_bambi(model, settings)


# From the quickest to the most general, which can sample any model. Each draws from the posterior,
# or raises `NoShortcutError` before any sampling.
_ENGINES = {
    "quadrature": sample_review,
    "collapsed": _collapsed,
    "selection": sample_selection,
    "compiled": _compiled,
    "bambi": _bambi,
}
# A typical fit by these takes a fraction of a second, so a method can afford a dozen more.
QUICK_ENGINES = ("quadrature", "collapsed", "selection")


def run_engine(model: BayesianModel, settings: Settings) -> Draws:
    """Draws by the engine asked for, or else by the quickest that is exact for the model."""
    names = list(_ENGINES) if settings.engine == "auto" else [settings.engine]
    if names == ["compiled"] and get_family(model.spec.family).is_linear:
        # A fit of another family may hold a Gaussian model too.
        names = ["collapsed"]
    for name in names:
        try:
            return replace(_ENGINES[name](model, settings), engine=name)
        except NoShortcutError as error:
            reason = str(error)
    raise InputError(f"The {name} engine is not exact here, because {reason}. Leave engine= out.")


def run_design_model(model: NormalModel, settings: Settings) -> Draws:
    """Draws by quadrature; or by PyMC, if that is asked for or alone knows one of the priors."""
    if settings.engine != "bambi":
        with suppress(NoShortcutError):
            return replace(sample_by_quadrature(model, settings), engine="quadrature")
    from bayesrct.engines.bambi.normal_model import sample_with_pymc

    return replace(sample_with_pymc(model, settings), engine="bambi")
