"""Impute each unit's outcome in the other arm in that arm's observed shape, site by site. `copula` has the method."""

from collections.abc import Iterator

import numpy as np

from bayesrct.design_based.components import Components
from bayesrct.design_based.groups import members, renumber, with_singles
from bayesrct.estimands.individual.copula import Imputation, Marginal
from bayesrct.estimands.individual.units import ComparedUnits


def observed_effects(units: ComparedUnits, rho: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Draws of the units' effects, a block at a time. `rho` is a column with a correlation for each draw."""
    fitted = units.fitted()
    imputations = _imputations(units, fitted)
    clusters, icc = _clusters(units, fitted)
    for block in units.blocks():
        expected = units.expected_effects(block)
        noise = rng.standard_normal(expected.shape)
        if icc:
            # A cluster, like a unit, is seen in one arm only, so its level in the other is imputed too.
            levels = rng.standard_normal((len(noise), clusters.max() + 1))
            noise = np.sqrt(icc) * levels[:, clusters] + np.sqrt(1 - icc) * noise
        effects = np.empty(expected.shape)
        for imputation in imputations:
            rows = imputation.rows
            effects[:, rows] = imputation.effects(expected[:, rows], noise[:, rows], rho[block], block, rng)
        yield effects


def _imputations(units: ComparedUnits, fitted: np.ndarray) -> list[Imputation]:
    """One for each arm of each site. A site that lacks an arm takes its shape from the arm that it has."""
    y = units.y
    weights = units.spec.mass[units.rows]
    term = units.spec.site_term
    site = np.zeros(len(y), int) if term is None else renumber(term.group.codes[units.rows])
    cells = members(renumber(2 * site + units.treated))
    unit_effects = units.mean_expected_effects()
    mean_effects = np.empty((len(cells), units.draw_count))
    for block in units.blocks():
        expected = units.expected_effects(block)
        mean_effects[:, block] = [np.average(expected[:, rows], axis=1, weights=weights[rows]) for rows in cells]

    least_sd = 1e-3 * float(np.std(y - fitted))
    keys = [(int(site[rows[0]]), bool(units.treated[rows[0]])) for rows in cells]
    marginals = {}
    for key, rows in zip(keys, cells, strict=True):
        marginals[key] = Marginal.of(y[rows], fitted[rows], weights[rows], others=y, least_sd=least_sd)

    imputations = []
    for (own_site, is_treated), rows, means in zip(keys, cells, mean_effects, strict=True):
        own = marginals[own_site, is_treated]
        imputation = Imputation.of(
            rows=rows,
            sign=-1.0 if is_treated else 1.0,
            y=y[rows],
            fitted=fitted[rows],
            weights=weights[rows],
            own=own,
            other=marginals.get((own_site, not is_treated), own),
            unit_effects=unit_effects[rows],
            mean_effects=means,
        )
        imputations.append(imputation)
    return imputations


def _clusters(units: ComparedUnits, fitted: np.ndarray) -> tuple[np.ndarray, float]:
    """Each unit's cluster, and the share of the residual variance that lies between clusters."""
    count = len(units.rows)
    if units.spec.cluster is None:
        return np.arange(count), 0.0
    clusters = renumber(units.spec.cluster.codes[units.rows])
    variances = Components.of(
        units.y - fitted, size=np.ones(count), within=np.zeros(count), units=clusters, levels=units.treated.astype(int)
    )
    return with_singles(clusters), variances.between / (variances.between + variances.inside)
