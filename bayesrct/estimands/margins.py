"""A hurdle's effect, split into the part that moves units off zero and the part that
changes nonzero outcomes.
"""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayesrct.core.notes import Note, note
from bayesrct.design_based.random_errors import ranks_of
from bayesrct.distributions.density import fixed_value, frozen
from bayesrct.models.priors.margins import INTENSIVE, margin_keys
from bayesrct.models.specification import DesignSpecification
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.given_effect import arm_values, reported_draws
from bayesrct.posterior.margin_priors import CHANCE, chance_draws
from bayesrct.posterior.prediction import ExpectedOutcomes, over_draws
from bayesrct.posterior.questions import Needs, question, require_family
from bayesrct.posterior.sampling import sample
from bayesrct.posterior.tree import SAMPLE

# In the order of `Outcomes.margins`.
_MARGINS = ["extensive", "intensive", "chance", "size"]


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
        ``size``: the change in the mean of nonzero outcomes, which the prior ``"intensive"`` is on.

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
        values = over_draws(fit.spec, fit.draws, ExpectedOutcomes.margins)[0][..., 1:]
    else:
        values = _by_design(fit)
    return fit.label(values, (*SAMPLE, "margin"), margin=_MARGINS).to_dataset("margin")


def _by_design(fit: Fit) -> np.ndarray:
    """As (chain, draw, margin, treated arm), from the design's regression of whether an
    outcome is nonzero.
    """
    means = reported_draws(fit)
    chances = chance_draws(fit)
    if fit.model.given_margins() and CHANCE not in fit.posterior:
        # A file of format 1 or 2 has the prior, and no draws under it. New ones join it by rank.
        refit = Fit(sample(fit.model, fit.settings))
        order = reported_draws(refit)[:, 1].argsort()
        chances = chance_draws(refit)[order[(ranks_of(means[:, 1]) * len(order)).astype(int)]]
    draws = np.stack([chances, means], axis=-1)
    draws = draws.reshape(fit.posterior.sizes["chain"], -1, *draws.shape[1:])
    probability, mean = np.moveaxis(arm_values(draws), -1, 0)
    size = mean / probability
    chance, effect = np.moveaxis(draws[..., 1:, :], -1, 0)
    extensive = chance * (size[..., :1] + size[..., 1:]) / 2
    return np.stack([extensive, effect - extensive, chance, size[..., 1:] - size[..., :1]], axis=2)


def margin_notes(fit: Fit) -> Iterator[Note]:
    """The prior on each effect that those on its margins imply."""
    for effect, key in zip(fit.spec.effect_keys, margin_keys(fit.spec, INTENSIVE), strict=False):
        prior = fit.model.prior(effect)
        if fit.model.is_given(key) and fixed_value(prior) is None:
            lower, median, upper = frozen(prior).ppf([0.025, 0.5, 0.975]).tolist()
            yield implied_by_margins(key=effect, lower=lower, median=median, upper=upper)


@note
def implied_by_margins(*, key: str, lower: float, median: float, upper: float) -> str:
    return (
        f"The priors on the margins imply one on {key}, with a median of {median:.3g} (95%: "
        f"{lower:.3g} to {upper:.3g})."
    )
