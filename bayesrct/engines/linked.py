"""Effects in outcome units from a model with a link, computed within each draw."""

import numpy as np

from bayesrct.engines.draws import Draws
from bayesrct.engines.estimands import Estimands
from bayesrct.posterior.prediction import Outcomes, contrasts_of, over_draws
from bayesrct.priors.problem import Problem


def linked_estimands(problem: Problem, draws: Draws, rng: np.random.Generator) -> Estimands:
    """The estimands of a Bernoulli, count or hurdle model."""
    spec = problem.spec
    if spec.site_term is None:
        found = [contrasts_of(over_draws(spec, draws, Outcomes.average)[0])]
    else:
        *means, sd = over_draws(
            spec, draws, Outcomes.average, Outcomes.sites, lambda block: block.new_site(rng), Outcomes.site_sd
        )
        average, sites, new_site = map(contrasts_of, means)
        found = [average, sites, sd, new_site]
    for arm, at in enumerate(spec.effects, start=1):
        # Rounding would otherwise scatter a fixed effect to both sides of its value.
        if (prior := problem.prior(spec.columns[at].name)).name == "DiracDelta":
            found[0][..., arm] = np.squeeze(prior.args["c"])
    return Estimands(*found)
