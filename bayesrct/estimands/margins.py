"""A hurdle's effect, split into the part that moves units off zero and the part that
changes nonzero outcomes.
"""

import numpy as np
import xarray as xr

from bayesrct.families.baseline import Tabulated
from bayesrct.families.hurdle import NONZERO
from bayesrct.models.priors.links import part_key
from bayesrct.models.specification import DesignSpecification
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.given_effect import arm_values, given_effect, reported_draws
from bayesrct.posterior.prediction import Outcomes, over_draws
from bayesrct.posterior.questions import Needs, question, require_family
from bayesrct.posterior.tree import SAMPLE
from bayesrct.posterior.within_support import possible_means

# In the order of `Outcomes.margins`.
_MARGINS = ["extensive", "intensive", "chance"]


@question(Needs.WHOLE_FIT)
def margins(fit: Fit) -> xr.Dataset:
    """Draws of a hurdle's average effect, split in two parts that sum to it and may have opposite
    signs.

    They obey the design as `effect` does, and assume no shape. With ``likelihood="model"`` they
    rest on that shape.

    Returns
    -------
    Dataset along `chain` and `draw`
        ``extensive``: in outcome units, the part due to units that move to or from zero.
        ``intensive``: the part due to the size of nonzero outcomes. Each margin is valued at the
        mean of the other over the two arms. Treatment changes who is above zero, so this is no
        causal effect on a fixed set of units.
        ``chance``: the change in the probability of a nonzero outcome, which the prior
        ``"extensive"`` is on.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("value_2020 ~ treat", firms, family="hurdle_lognormal", seed=1, draws=500)
    >>> parts = fit.rct.margins()
    >>> np.allclose(parts["extensive"] + parts["intensive"], fit.rct.effect())
    True
    """
    require_family(fit, "Splitting the effect into margins", lambda family: family.has_margins)
    if not isinstance(fit.spec, DesignSpecification):
        values = over_draws(fit.spec, fit.draws, Outcomes.margins)[0][..., 1:]
    else:
        values = _by_design(fit)
    return fit.label(values, (*SAMPLE, "margin"), margin=_MARGINS).to_dataset("margin")


def _by_design(fit: Fit) -> np.ndarray:
    """As (chain, draw, margin, treated arm), from the design's regression of whether an
    outcome is nonzero.
    """
    spec = fit.spec
    rng = fit.settings.rng("margins")
    is_nonzero = spec.y != 0
    unseen = np.array([[0, 0], [1, spec.y[is_nonzero].mean()]])
    table = Tabulated(values=np.column_stack([is_nonzero, spec.y]), unseen=unseen, unseen_units=0.5)
    priors = {}
    for arm, effect_key in enumerate(spec.effect_keys, start=1):
        if fit.model.is_given(key := part_key(spec, NONZERO, effect_key)):
            priors[arm, 0] = fit.model.prior(key)
    draws = given_effect(spec, table, reported_draws(fit), rng).under_priors(priors, rng)

    draws = draws.reshape(fit.posterior.sizes["chain"], -1, *draws.shape[1:])
    draws[..., 0] = possible_means(draws[..., 0], largest=1.0)
    probability, mean = np.moveaxis(arm_values(draws), -1, 0)
    size = mean / probability
    chance, effect = np.moveaxis(draws[..., 1:, :], -1, 0)
    extensive = chance * (size[..., :1] + size[..., 1:]) / 2
    return np.stack([extensive, effect - extensive, chance], axis=2)
