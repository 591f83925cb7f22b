"""Effects in outcome units from a model with a link, computed within each draw."""

import numpy as np

from bayesrct.distributions.density import fixed_value
from bayesrct.engines.draws import Draws
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.posterior.averages import Estimands
from bayesrct.posterior.prediction import ExpectedOutcomes, contrasts_of, over_draws


def linked_estimands(model: BayesianModel, draws: Draws, rng: np.random.Generator) -> Estimands:
    """The estimands of a Bernoulli, count or hurdle model."""
    spec = model.spec
    if spec.site_term is None:
        (average,) = over_draws(spec, draws, ExpectedOutcomes.average)
        estimands = Estimands(average=contrasts_of(average))
    else:
        average, sites, new_site, site_sd = over_draws(
            spec,
            draws,
            ExpectedOutcomes.average,
            ExpectedOutcomes.sites,
            lambda block: block.new_site(rng),
            ExpectedOutcomes.site_sd,
        )
        estimands = Estimands(
            average=contrasts_of(average),
            sites=contrasts_of(sites),
            site_sd=site_sd,
            new_site=contrasts_of(new_site),
        )
    for arm, at in enumerate(spec.effects, start=1):
        fixed = fixed_value(model.prior(spec.columns[at].name))
        if fixed is not None:
            # Rounding would otherwise scatter a fixed effect to both sides of its value.
            estimands.average[..., arm] = np.squeeze(fixed)
    return estimands
