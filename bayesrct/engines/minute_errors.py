"""Sample a review in which some standard errors are a minute fraction of the others.

Integrating out such a study's effect subtracts two huge numbers, and leaves rounding error. Beside
the SD between studies its error is as good as zero, so the engine is given a larger one that is
still negligible. The study's own effect is then drawn back in to its true error.
"""

from dataclasses import replace

import numpy as np

from bayesrct.distributions.density import fixed_value
from bayesrct.engines.choice import run_engine
from bayesrct.engines.draws import Draws, Settings
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import GroupTerm, Specification

# As a share of the typical SD between studies.
_MIN_ERROR = 1e-4


def run_review(model: BayesianModel, settings: Settings) -> Draws:
    """`run_engine`, for a review of estimates."""
    spec = model.spec.as_review()
    studies = spec.site_term
    # A selection model tests each estimate against its true error, and its engine subtracts no such
    # numbers.
    if studies is None or spec.selection is not None:
        return run_engine(model, settings)
    raised_se = np.maximum(spec.known_sd, _min_errors(model, studies)[spec.row_effects])
    if (raised_se == spec.known_sd).all():
        return run_engine(model, settings)
    draws = run_engine(replace(model, spec=replace(spec, known_sd=raised_se)), settings)
    _draw_back(spec, draws, share=1 - spec.known_sd / raised_se)
    return draws


def _draw_back(spec: Specification, draws: Draws, share: np.ndarray) -> None:
    """Move this `share` of each row's residual into the finest effect that it has: its
    own, or else its study's.
    """
    finest = spec.groups[-1]
    x = spec.matrix()
    z = [spec.matrix(term) for term in spec.groups]
    effects = [own for own in draws.group_effects if own is not None]
    if len(effects) < len(spec.groups):
        return
    for group in np.unique(finest.group.codes[share > 0]):
        rows = np.flatnonzero(finest.group.codes == group)
        residuals = spec.y[rows] - draws.coefficients @ x[rows].T
        for term, own_z, own_effects in zip(spec.groups, z, effects, strict=True):
            residuals -= own_effects[:, :, term.group.codes[rows[0]]] @ own_z[rows].T
        effects[-1][:, :, group] += (residuals * share[rows]) @ np.linalg.pinv(z[-1][rows]).T


def _min_errors(model: BayesianModel, studies: GroupTerm) -> np.ndarray:
    """The smallest standard error that the engine is given, for the control mean and
    for each effect.
    """
    typical = {scale.key: scale.typical[0] for scale in model.spec.scales}
    errors = np.zeros(model.spec.n_estimands)
    for column, sd in zip(studies.columns, studies.sd, strict=True):
        key = sd.keys[0]
        fixed = fixed_value(model.prior(key))
        between_studies = typical[key] if fixed is None else np.squeeze(fixed)
        errors[column.arm] = _MIN_ERROR * between_studies
    return errors
