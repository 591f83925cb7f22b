"""One outcome's own fit, brought to the draws that its effects have in the joint posterior."""

from dataclasses import replace

import numpy as np

from bayesrct.posterior.arrays import flat
from bayesrct.posterior.sampling import DesignFit


def at_effects(fit: DesignFit, effects: np.ndarray, chains: int = 1) -> DesignFit:
    """The fit whose average effects are `effects`, as (draw, treated arm).

    Its draws are put in the order of those. Where that is not enough, as when another outcome's
    prior has moved them, the coefficients and the sites follow by their regression on the effects.
    """
    columns = fit.model.spec.effects
    shape = (chains, len(effects) // chains)
    own = flat(fit.draws.coefficients[..., columns])
    order = own[:, 0].argsort()
    # A thinned posterior has fewer draws than the fit, and takes them evenly.
    count = len(effects)
    chosen = np.empty(count, int)
    chosen[effects[:, 0].argsort()] = order[(2 * np.arange(count) + 1) * len(own) // (2 * count)]

    def taken(values: np.ndarray) -> np.ndarray:
        return values[np.unravel_index(chosen.reshape(shape), values.shape[:2])]

    change = effects - own[chosen]
    centred = own - own.mean(axis=0)

    def moved(values: np.ndarray) -> np.ndarray:
        if not change.any():
            return taken(values)
        table = flat(values).reshape(len(own), -1)
        squares = np.linalg.pinv(centred.T @ centred, hermitian=True)
        slopes = squares @ centred.T @ (table - table.mean(axis=0))
        return taken(values) + (change @ slopes).reshape(*shape, *values.shape[2:])

    draws = fit.draws
    coefficients = moved(draws.coefficients)
    coefficients[..., columns] = effects.reshape(*shape, -1)
    draws = replace(
        draws,
        coefficients=coefficients,
        scales={key: taken(values) for key, values in draws.scales.items()},
        group_effects=[None if one is None else moved(one) for one in draws.group_effects],
        correlations=[None if one is None else taken(one) for one in draws.correlations],
        stats={name: taken(values) for name, values in draws.stats.items()},
        effect_likelihood=None
        if draws.effect_likelihood is None
        else taken(draws.effect_likelihood),
    )
    sites = fit.sites
    if sites is not None:
        sd, slope_sd, slopes, loading = map(
            taken, (sites.sd, sites.slope_sd, sites.slopes, sites.loading)
        )
        sites = replace(sites, sd=sd, slope_sd=slope_sd, slopes=slopes, loading=loading)
    chances = None if fit.chances is None else moved(fit.chances)
    settings = replace(fit.settings, chains=chains, draws=shape[1])
    return replace(fit, draws=draws, sites=sites, chances=chances, settings=settings)
