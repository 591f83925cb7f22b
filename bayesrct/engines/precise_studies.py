"""Studies whose standard error is a minute fraction of the others'.

Integrating out such a study's effect subtracts two huge numbers, and leaves rounding error. Beside the SD between
studies its error is as good as zero, so the engine is given a larger one that is still negligible. The study's own
effect is then drawn back in to its true error.
"""

from dataclasses import replace

import numpy as np

from bayesrct.engines.choice import run_engine
from bayesrct.engines.draws import Draws, Settings
from bayesrct.priors.problem import Problem

# As a share of the typical SD between studies.
LEAST_ERROR = 1e-4


def run_with_precise_studies(problem: Problem, settings: Settings) -> tuple[Draws, str]:
    """`run_engine`, for any model."""
    spec = problem.spec
    term = spec.site_term
    if spec.known_sd is None or term is None:
        return run_engine(problem, settings)
    floors = np.zeros(len(spec.arms))
    for column, sd in zip(term.columns, term.sd, strict=True):
        prior = problem.prior(sd.keys[0])
        typical = next(scale.typical[0] for scale in spec.scales if scale.key == sd.keys[0])
        floors[column.arm] = LEAST_ERROR * (np.squeeze(prior.args["c"]) if prior.name == "DiracDelta" else typical)
    raised = np.maximum(spec.known_sd, floors[spec.arms.codes])
    draws, engine = run_engine(replace(problem, spec=replace(spec, known_sd=raised)), settings)

    (effects,) = draws.group_effects
    assert effects is not None
    x = spec.matrix()
    z = spec.matrix(term)
    for study in np.unique(term.group.codes[raised > spec.known_sd]):
        rows = term.group.codes == study
        residuals = spec.y[rows] - draws.coefficients @ x[rows].T - effects[:, :, study] @ z[rows].T
        excess = residuals * (1 - spec.known_sd[rows] / raised[rows])
        effects[:, :, study] += excess @ np.linalg.pinv(z[rows]).T
    return draws, engine
