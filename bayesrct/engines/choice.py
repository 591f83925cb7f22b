"""Choose the engine for a model, and run it.

An engine imports its sampler only when it runs, since loading one takes longer than most fits.
"""

from contextlib import suppress

from bayesrct.core.errors import InputError
from bayesrct.engines.collapsed.plan import make_plan
from bayesrct.engines.compiled.plan import check_compiled
from bayesrct.engines.draws import Draws, Settings, check_group_draws
from bayesrct.engines.protocol import Engine, NoShortcutError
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


_QUADRATURE = Engine("quadrature", sample_review, has_exact_coefficients=True, is_quick=True)
_COLLAPSED = Engine("collapsed", _collapsed, has_exact_coefficients=True, is_quick=True)
_SELECTION = Engine("selection", sample_selection, has_exact_coefficients=False, is_quick=True)
_COMPILED = Engine("compiled", _compiled, has_exact_coefficients=False, is_quick=False)
_BAMBI = Engine("bambi", _bambi, has_exact_coefficients=False, is_quick=False)
# From the quickest to the most general, which can sample any model.
_ENGINES = (_QUADRATURE, _COLLAPSED, _SELECTION, _COMPILED, _BAMBI)


def run_engine(model: BayesianModel, settings: Settings) -> tuple[Draws, Engine]:
    """Draws, and their engine: the one asked for, or else the quickest that is exact
    for the model.
    """
    if settings.engine == "auto":
        return _run_quickest(model, settings)
    engine = engine_named(settings.engine)
    if engine is _COMPILED and get_family(model.spec.family).is_linear:
        # A fit of another family may hold a Gaussian model too.
        engine = _COLLAPSED
    try:
        return engine.sample(model, settings), engine
    except NoShortcutError as reason:
        raise InputError(
            f"The {engine.name} engine is not exact here, because {reason}. Leave engine= out."
        ) from None


def run_design_model(model: NormalModel, settings: Settings) -> tuple[Draws, Engine]:
    """Draws by quadrature; or by PyMC, if that is asked for or alone knows one of the priors."""
    if settings.engine != _BAMBI.name:
        with suppress(NoShortcutError):
            return sample_by_quadrature(model, settings), _QUADRATURE
    from bayesrct.engines.bambi.normal_model import sample_with_pymc

    return sample_with_pymc(model, settings), _BAMBI


def engine_named(name: str) -> Engine:
    """The engine of a name that `engine=` takes, or that a fit records."""
    return next(engine for engine in _ENGINES if engine.name == name)


def _run_quickest(model: BayesianModel, settings: Settings) -> tuple[Draws, Engine]:
    *shortcuts, general = _ENGINES
    for engine in shortcuts:
        with suppress(NoShortcutError):
            return engine.sample(model, settings), engine
    return general.sample(model, settings), general
