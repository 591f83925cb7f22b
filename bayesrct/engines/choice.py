"""Choose the engine for a model, and run it."""

from contextlib import suppress

from bayesrct.core.errors import InputError
from bayesrct.engines.bambi.engine import BambiEngine
from bayesrct.engines.collapsed.engine import CollapsedEngine
from bayesrct.engines.compiled.engine import CompiledEngine
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.protocol import Engine, NoShortcutError
from bayesrct.engines.quadrature.engine import QuadratureEngine, sample_by_quadrature
from bayesrct.engines.selection.engine import SelectionEngine
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.normal_model import NormalModel

# From the quickest to the most general, which can sample any model.
_ENGINES: tuple[Engine, ...] = (
    QuadratureEngine(),
    CollapsedEngine(),
    SelectionEngine(),
    CompiledEngine(),
    BambiEngine(),
)


def run_engine(model: BayesianModel, settings: Settings) -> tuple[Draws, Engine]:
    """Draws, and their engine: the one asked for, or else the quickest that is exact for the model."""
    if settings.engine == "auto":
        return _run_quickest(model, settings)
    engine = engine_named(settings.engine)
    if isinstance(engine, CompiledEngine) and get_family(model.spec.family).is_linear:
        # A fit of another family may hold a Gaussian model too.
        engine = engine_named(CollapsedEngine.name)
    try:
        return engine.sample(model, settings), engine
    except NoShortcutError as reason:
        raise InputError(f"The {engine.name} engine is not exact here, because {reason}. Leave engine= out.") from None


def run_design_model(model: NormalModel, settings: Settings) -> tuple[Draws, Engine]:
    """Draws by quadrature; or by PyMC, if that is asked for or alone knows one of the priors."""
    if settings.engine != BambiEngine.name:
        with suppress(NoShortcutError):
            return sample_by_quadrature(model, settings), QuadratureEngine()
    from bayesrct.engines.bambi.normal_model import sample_with_pymc

    return sample_with_pymc(model, settings), BambiEngine()


def engine_named(name: str) -> Engine:
    """The engine of a name that `engine=` takes, or that a fit records."""
    return next(engine for engine in _ENGINES if engine.name == name)


def _run_quickest(model: BayesianModel, settings: Settings) -> tuple[Draws, Engine]:
    *shortcuts, general = _ENGINES
    for engine in shortcuts:
        with suppress(NoShortcutError):
            return engine.sample(model, settings), engine
    return general.sample(model, settings), general
