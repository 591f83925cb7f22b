"""Impute each unit's outcome in the other arm in that arm's observed shape, site by site.

`copula` has the method.
"""

import numpy as np

from bayesrct.core.blocks import Work
from bayesrct.design_based.groups import members, renumber, sum_by, with_singles
from bayesrct.design_based.random_errors import latent_correlation, normal_scores
from bayesrct.design_based.regression.components import Components
from bayesrct.estimands.individual.copula import Cell, Imputation, Marginal
from bayesrct.estimands.individual.units import ComparedUnits

# A cell of one unit fits itself.
_MOST_LEVERAGE = 0.9
# With fewer in an arm, its distribution's noise would pass for differences between units' effects.
_FEWEST_FOR_OWN_SHAPE = 100
# Small sites share their shapes only with those whose SDs are within this factor.
_ALIKE_SDS = 1.5
_TINY = 1e-300


def observed_effects(units: ComparedUnits, rho: np.ndarray) -> Work[np.ndarray]:
    """The work of drawing the units' effects.

    `rho` is a column with a correlation for each draw.
    """
    site = _sites(units)
    codes = renumber(2 * site + units.treated)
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


def _sites(units: ComparedUnits) -> np.ndarray:
    """Each unit's site. Small sites with like SDs count as one."""
    if (term := units.spec.site_term) is None:
        return np.zeros(len(units.y), int)
    site, count = term.group.codes[units.rows], len(term.group)
    cells = 2 * site + units.treated
    is_small = np.bincount(site, np.bincount(cells)[cells] < _FEWEST_FOR_OWN_SHAPE, count) > 0
    if not is_small.any():
        return renumber(site)
    sds = units.site_sds(count)
    band = np.rint(np.log(sds / np.median(sds)) / np.log(_ALIKE_SDS)).astype(int)
    merged = np.where(is_small, count + band - band.min(), np.arange(count))
    return renumber(merged[site])


def _left_out(units: ComparedUnits, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's expected outcome from the other units', and each cell's mean leverage.

    A small stratum's effect has absorbed part of its own units' residuals.
    """
    y = units.y
    fitted, variance = units.fitted()
    residuals = y - fitted
    unknown = sum_by(cells, variance)
    leverage = unknown / np.maximum(unknown + sum_by(cells, residuals**2), _TINY)
    leverage = leverage.clip(max=_MOST_LEVERAGE)
    latent = _despite_ties(leverage, y).clip(max=_MOST_LEVERAGE)
    return y - residuals / (1 - leverage[cells]), latent


def _despite_ties(correlation: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The polychoric correlation: ties hide part of that of the latent outcomes."""
    percentile = 100 * np.searchsorted(np.sort(y), y) // len(y)
    cuts, scores = normal_scores(renumber(percentile), np.ones(len(y)))
    return latent_correlation(correlation, cuts[1:-1], np.diff(np.unique(scores)), scores.var())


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

    trial_sd = float(np.std(y - fitted))
    keys = [(int(site[rows[0]]), bool(units.treated[rows[0]])) for rows in cells]
    marginals = {}
    for key, rows in zip(keys, cells, strict=True):
        marginals[key] = Marginal.of(
            y[rows], fitted[rows], weights[rows], others=y, trial_sd=trial_sd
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
