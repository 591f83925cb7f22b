"""Reviews whose estimates have correlated errors. The engines are given rotated rows, whose errors are independent."""

from dataclasses import replace

from bayesrct.engines.choice import run_engine
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.protocol import Engine
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.reviews.estimate_level import has_estimate_level
from bayesrct.models.reviews.rotation import Rotation, with_independent_errors


def run_with_correlated_errors(model: BayesianModel, settings: Settings) -> tuple[Draws, Engine]:
    """`run_engine`, for any model."""
    spec = model.spec
    if spec.error_correlation is None:
        return run_engine(model, settings)
    rotation = Rotation.of_model(spec)
    draws, engine = run_engine(replace(model, spec=with_independent_errors(spec, rotation)), settings)
    if not has_estimate_level(spec):
        return draws, engine
    *of_studies, rotated = draws.group_effects
    if rotated is None:
        return draws, engine
    # The rotation is orthogonal, so its transpose undoes it.
    of_estimates = rotated.reshape(-1, len(spec.y)) @ rotation.matrix
    return replace(draws, group_effects=[*of_studies, of_estimates.reshape(rotated.shape)]), engine
