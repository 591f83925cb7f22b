"""Choose the engine for a model, put the model into that engine's arrays, and run it.

An engine is imported only when it runs, since loading a sampler takes longer than most fits.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.engines.draws import Draws, Settings, check_draws
from bayesrct.engines.protocol import NoShortcutError
from bayesrct.engines.quadrature.engine import sample_by_quadrature
from bayesrct.engines.quadrature.selection import sample_selection
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.normal_model import NormalModel
from bayesrct.models.priors.links import parts_of
from bayesrct.models.reviews.normal_model import review_as_normal_model
from bayesrct.models.reviews.rotation import Rotation
from bayesrct.models.reviews.selection import WEIGHTS_KEY, log_likelihood
from bayesrct.models.specification import ReviewSpecification, Selection, Specification

# A typical fit by these takes a fraction of a second, so a method can afford a dozen more.
QUICK_ENGINES = ("quadrature", "collapsed", "selection")


def run_design_model(model: NormalModel, settings: Settings) -> Draws:
    """Draws by quadrature; or by PyMC, if that is asked for or alone knows one of the priors."""
    if settings.engine != "bambi":
        with suppress(NoShortcutError):
            return replace(sample_by_quadrature(model, settings), engine="quadrature")
    from bayesrct.engines.bambi.normal_model import sample_with_pymc

    return replace(sample_with_pymc(model, settings), engine="bambi")


def run_engine(model: BayesianModel, settings: Settings) -> Draws:
    """Draws of a review, or of a trial's model as written.

    Each kind has one fast engine. Bambi runs if it is asked for, or if that engine is not exact.
    """
    if settings.engine != "bambi":
        name, run = _fast_engine(model.spec)
        try:
            return replace(run(model, settings), engine=name)
        except NoShortcutError as reason:
            if settings.engine != "auto":
                raise InputError(
                    f"The {name} engine is not exact here, because {reason}. Leave engine= out."
                ) from None
    _check_group_draws(model.spec, settings)
    from bayesrct.engines.bambi.model import sample_bambi

    return replace(sample_bambi(model, settings), engine="bambi")


def _fast_engine(spec: Specification) -> tuple[str, Callable[[BayesianModel, Settings], Draws]]:
    if not isinstance(spec, ReviewSpecification):
        is_linear = get_family(spec.family).is_linear
        return ("collapsed", _collapsed) if is_linear else ("compiled", _compiled)
    if spec.selection is None:
        return "quadrature", _review
    return "selection", partial(_selected_review, spec.selection)


def _review(model: BayesianModel, settings: Settings) -> Draws:
    """Estimates with correlated errors are first rotated into independent ones."""
    spec = model.spec.as_review()
    rotation = None if spec.error_correlation is None else Rotation.of_model(spec)
    draws = sample_by_quadrature(review_as_normal_model(model, rotation), settings)
    for of_estimates in draws.group_effects[1:]:
        if rotation is not None and of_estimates is not None:
            rotation.undo(of_estimates[..., 0])
    return _of_own_terms(spec, draws)


def _selected_review(selection: Selection, model: BayesianModel, settings: Settings) -> Draws:
    """For a model of publication bias."""
    spec = model.spec
    _check_group_draws(spec, settings)
    normal = review_as_normal_model(model)
    (weights,) = (scale.names for scale in spec.scales if scale.key == WEIGHTS_KEY)
    likelihood = partial(log_likelihood, selection, value=normal.y, se=normal.se)
    draws = sample_selection(normal, weights, likelihood, settings)
    draws.scales[WEIGHTS_KEY] = np.concatenate(list(map(draws.scales.pop, weights)), axis=-1)
    return _of_own_terms(spec, draws)


def _of_own_terms(spec: Specification, draws: Draws) -> Draws:
    """A normal model always has sites, and a review of one common effect has none."""
    kept = slice(1 if spec.site_term is None else 0, None)
    return replace(
        draws, group_effects=draws.group_effects[kept], correlations=draws.correlations[kept]
    )


def _collapsed(model: BayesianModel, settings: Settings) -> Draws:
    """For Gaussian trials: the coefficients are integrated out, and only the SDs are sampled."""
    from bayesrct.core.compiling import showing_compilation
    from bayesrct.engines.collapsed.plan import make_plan

    plan = make_plan(model)
    with showing_compilation():
        from bayesrct.engines.collapsed.reduction import reduce
        from bayesrct.engines.collapsed.sampler import sample_collapsed

        return sample_collapsed(reduce(model, plan), settings)


def _compiled(model: BayesianModel, settings: Settings) -> Draws:
    """For trials with a link: one density, compiled once, in coordinates from a Laplace fit."""
    from bayesrct.core.compiling import showing_compilation
    from bayesrct.engines.compiled.plan import check_compiled

    check_compiled(model)
    _check_group_draws(model.spec, settings)
    with showing_compilation():
        from bayesrct.engines.compiled.layout import CompiledLayout
        from bayesrct.engines.compiled.sampler import sample_compiled

        return sample_compiled(CompiledLayout(model), settings)


def _check_group_draws(spec: Specification, settings: Settings) -> None:
    """For an engine that samples every group's effects, and holds them twice."""
    effects_per_part = sum(len(term.group) * len(term.columns) for term in spec.groups)
    check_draws(settings, values_per_draw=2 * len(parts_of(spec)) * effects_per_part)
