"""A hurdle's effect, split into the part that moves units off zero and the part that changes nonzero outcomes."""

import numpy as np
import xarray as xr

from bayesrct.design_based.differences import arm_differences
from bayesrct.models.sample import Sample
from bayesrct.models.specification import Specification
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.as_written import written_fit
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.prediction import Outcomes, over_draws
from bayesrct.posterior.questions import Needs, question, require_family
from bayesrct.posterior.tree import SAMPLE

# In the order of `Outcomes.margins`.
_MARGINS = ["extensive", "intensive", "chance"]
_EXTENSIVE = 0
_INTENSIVE = 1
_PROBABILITY = 2


@question(Needs.WHOLE_FIT)
def margins(fit: Fit) -> xr.Dataset:
    """Draws of a hurdle's average effect, split in two parts that sum to it and may have opposite signs.

    Returns
    -------
    Dataset along `chain` and `draw`
        ``extensive``: in outcome units, the part due to units that move to or from zero.
        ``intensive``: the part due to the size of nonzero outcomes. Each margin is valued at the mean of the other
        over the two arms. Treatment changes who is above zero, so this is no causal effect on a fixed set of units.
        ``chance``: the change in the probability of a nonzero outcome, which the prior ``"extensive"`` is on.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("value_2020 ~ treat", firms, family="hurdle_lognormal", seed=1, draws=500)
    >>> parts = fit.rct.margins()
    >>> np.allclose(parts["extensive"] + parts["intensive"], fit.rct.effect())
    True
    """
    require_family(fit, "Splitting the effect into margins", lambda family: family.has_margins)
    (by_arm,) = over_draws(fit.spec, written_fit(fit).draws, Outcomes.margins)
    values = by_arm[..., 1:]
    if fit.spec.weights is not None:
        values = _weighted(fit.spec, values)
    if fit.spec.design is not None:
        values = _summing_to(np.atleast_3d(fit.draws_of("effect")), values)
    return fit.label(values, (*SAMPLE, "margin"), margin=_MARGINS).to_dataset("margin")


def _weighted(spec: Specification, modelled: np.ndarray) -> np.ndarray:
    """The model of the rows has no weights, so its change in probability is moved and scaled to the design's."""
    is_nonzero = spec.y != 0
    change = arm_differences(1.0 * is_nonzero, Sample.of(spec).assignment)
    draws = modelled[:, :, _PROBABILITY]
    standard = (draws - draws.mean(axis=(0, 1))) / draws.std(axis=(0, 1))
    nonzero_mass = np.bincount(spec.arms.codes, spec.mass * is_nonzero)
    nonzero_mean = np.bincount(spec.arms.codes, spec.mass * spec.y) / np.maximum(nonzero_mass, np.finfo(float).tiny)

    weighted = modelled.copy()
    weighted[:, :, _PROBABILITY] = change.value[1:] + change.se[1:] * standard
    weighted[:, :, _EXTENSIVE] = weighted[:, :, _PROBABILITY] * (nonzero_mean[0] + nonzero_mean[1:]) / 2
    return weighted


def _summing_to(effects: np.ndarray, modelled: np.ndarray) -> np.ndarray:
    """The model's margins, as (chain, draw, margin, treated arm), made to add up to the design's draws of the effect.

    Draws are paired by the ranks of their effects. The intensive margin takes up the difference, since it is the one
    that leans on the log-normal.
    """
    paired = flat(modelled).copy()
    for arm, effect in enumerate(flat(effects).T):
        by_size = np.argsort(paired[:, _EXTENSIVE, arm] + paired[:, _INTENSIVE, arm])
        paired[np.argsort(effect), :, arm] = paired[by_size, :, arm]
        paired[:, _INTENSIVE, arm] = effect - paired[:, _EXTENSIVE, arm]
    return paired.reshape(modelled.shape)
