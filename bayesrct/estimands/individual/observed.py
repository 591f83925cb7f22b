"""Impute each unit's outcome in the other arm in that arm's observed shape, site by site.

`copula` has the method.
"""

import numpy as np

from bayesrct.core.blocks import Work
from bayesrct.design_based.groups import members, renumber, sum_by, with_singles
from bayesrct.design_based.random_errors import normal_scores
from bayesrct.design_based.regression.components import Components
from bayesrct.estimands.individual.copula import Cell, Imputation, Marginal
from bayesrct.estimands.individual.units import ComparedUnits

# A cell of one unit fits itself.
_MOST_LEVERAGE = 0.9
# With fewer in an arm, its distribution's noise would pass for differences between units' effects.
_FEWEST_FOR_OWN_SHAPE = 100
_TINY = 1e-300


def observed_effects(units: ComparedUnits, rho: np.ndarray) -> Work[np.ndarray]:
    """The work of drawing the units' effects.

    `rho` is a column with a correlation for each draw.
    """
    site, codes = _sites_and_cells(units)
    fitted, leverages = _left_out(units, codes)
    clusters, icc = _clusters(units, fitted)
    cluster_count = clusters.max() + 1
    imputations = [
        Imputation(cell, y=units.y, fitted=fitted, clusters=clusters)
        for cell in _cells(units, fitted, site, codes)
    ]

    def draw(block: slice, rng: np.random.Generator) -> np.ndarray:
        effects = units.expected_effects(block)
        # A cluster, like a unit, is seen in one arm only, so its level in the other is imputed too.
        levels = rng.standard_normal((len(effects), cluster_count))
        for imputation, leverage in zip(imputations, leverages, strict=True):
            # What is unknown of a unit's expected outcome is the same in both arms.
            correlation = leverage + (1 - leverage) * rho[block, 0]
            imputation.impute(
                effects, draws=block, rho=correlation, levels=levels, icc=icc, rng=rng
            )
        return effects

    return draw


def _sites_and_cells(units: ComparedUnits) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's site, and its arm inside that. The small sites count as one."""
    term = units.spec.site_term
    site = np.zeros(len(units.y), int) if term is None else renumber(term.group.codes[units.rows])
    cells = 2 * site + units.treated
    is_small = np.bincount(site, np.bincount(cells)[cells] < _FEWEST_FOR_OWN_SHAPE) > 0
    site = renumber(np.where(is_small[site], 0, site + 1))
    return site, renumber(2 * site + units.treated)


def _left_out(units: ComparedUnits, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's expected outcome from the other units', and each cell's mean leverage.

    A small stratum's effect has absorbed part of its own units' residuals.
    """
    fitted, variance = units.fitted()
    residuals = units.y - fitted
    unknown = sum_by(cells, variance)
    leverage = unknown / np.maximum(unknown + sum_by(cells, residuals**2), _TINY)
    leverage = leverage.clip(max=_MOST_LEVERAGE)
    # Ties hide part of the latent outcomes' correlation.
    _, scores = normal_scores(np.unique(units.y, return_inverse=True)[1], np.ones(len(cells)))
    latent = leverage / max(np.mean(scores**2), _TINY)
    return units.y - residuals / (1 - leverage[cells]), latent.clip(max=_MOST_LEVERAGE)


def _cells(
    units: ComparedUnits, fitted: np.ndarray, site: np.ndarray, codes: np.ndarray
) -> list[Cell]:
    """One for each arm of each site.

    A site that lacks an arm takes its shape from the arm that it has.
    """
    y = units.y
    weights = units.mass
    cells = members(codes)
    unit_effects = units.mean_expected_effects()
    mean_effects = units.expected_effects_of(codes).T

    least_sd = 1e-3 * float(np.std(y - fitted))
    keys = [(int(site[rows[0]]), bool(units.treated[rows[0]])) for rows in cells]
    marginals = {}
    for key, rows in zip(keys, cells, strict=True):
        marginals[key] = Marginal.of(
            y[rows], fitted[rows], weights[rows], others=y, least_sd=least_sd
        )

    found = []
    for (own_site, is_treated), rows, means in zip(keys, cells, mean_effects, strict=True):
        own = marginals[own_site, is_treated]
        other = marginals.get((own_site, not is_treated), own)
        sign = -1.0 if is_treated else 1.0
        # The other arm is shifted in each draw so that the imputed effects have that draw's mean,
        # whatever the prior.
        wanted = np.average(y[rows], weights=weights[rows]) + sign * means
        shifts = other.shift_for(fitted[rows] + sign * unit_effects[rows], weights[rows], wanted)
        shifts += sign * (np.average(unit_effects[rows], weights=weights[rows]) - means)
        found.append(Cell(rows=rows, own=own, other=other, shifts=shifts, sign=sign))
    return found


def _clusters(units: ComparedUnits, fitted: np.ndarray) -> tuple[np.ndarray, float]:
    """Each unit's cluster, and the share of the residual variance that lies between clusters."""
    count = len(units.rows)
    cluster = units.spec.analysed.cluster
    if cluster is None:
        return np.zeros(count, int), 0.0
    clusters = renumber(cluster.codes[units.rows])
    variances = Components.of(
        units.y - fitted,
        size=np.ones(count),
        within=np.zeros(count),
        units=clusters,
        levels=units.treated.astype(int),
    )
    return with_singles(clusters), variances.between / (variances.between + variances.inside)
