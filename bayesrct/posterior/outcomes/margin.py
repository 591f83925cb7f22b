"""One outcome's own fit, brought to the draws that its effects have in the joint posterior."""

from dataclasses import replace

import numpy as np

from bayesrct.posterior.arrays import predicted_change
from bayesrct.posterior.sampling import DesignFit


def at_effects(fit: DesignFit, effects: np.ndarray, chains: int = 1) -> DesignFit:
    """The fit whose average effects are `effects`, as (draw, treated arm).

    Its draws are put in the order of those. Where that is not enough, as when another outcome's
    prior has moved them, the coefficients and the sites follow by their regression on the effects.
    """
    draws = fit.draws
    columns = fit.model.spec.effects
    own = draws.coefficients[..., columns]
    order = own[..., 0].argsort(axis=None)
    # A thinned posterior has fewer draws than the fit, and takes them evenly.
    count = len(effects)
    chosen = np.empty(count, int)
    chosen[effects[:, 0].argsort()] = order[(2 * np.arange(count) + 1) * len(order) // (2 * count)]
    index = np.unravel_index(chosen.reshape(chains, -1), own.shape[:2])
    wanted = effects.reshape(chains, -1, len(columns))
    steps = wanted - own[index]

    def moved(values: np.ndarray) -> np.ndarray:
        if not steps.any():
            return values[index]
        return values[index] + predicted_change(values, own, steps)

    coefficients = moved(draws.coefficients)
    coefficients[..., columns] = wanted
    draws = replace(
        draws,
        coefficients=coefficients,
        scales={key: values[index] for key, values in draws.scales.items()},
        group_effects=[None if one is None else moved(one) for one in draws.group_effects],
        correlations=[None if one is None else one[index] for one in draws.correlations],
        stats={name: values[index] for name, values in draws.stats.items()},
        effect_likelihood=None
        if draws.effect_likelihood is None
        else draws.effect_likelihood[index],
    )
    sites = fit.sites
    if sites is not None:
        sites = replace(
            sites,
            sd=sites.sd[index],
            slope_sd=sites.slope_sd[index],
            slopes=sites.slopes[index],
            loading=sites.loading[index],
        )
    chances = None if fit.chances is None else moved(fit.chances)
    settings = replace(fit.settings, chains=chains, draws=count // chains)
    return replace(fit, draws=draws, sites=sites, chances=chances, settings=settings)
