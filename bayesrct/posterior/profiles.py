"""Effects for some of a trial's units, or for a site with chosen covariates, in any family.

Each is an average of `Outcomes.predict`. Results run from (chain, draw) to a last axis with the
control arm's mean, then each treated arm's effect.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesrct.engines.draws import Draws
from bayesrct.models.population import UnitsInEachArm
from bayesrct.models.specification import Specification
from bayesrct.posterior.prediction import contrasts_of, over_draws


def subgroup_effects(spec: Specification, draws: Draws, codes: np.ndarray) -> np.ndarray:
    """The averages over each subgroup's units, as (chain, draw, subgroup, arm).

    `codes` numbers each analysed row's subgroup from 0, and is -1 for a row in none.
    """
    rows = UnitsInEachArm.of(spec)
    # Each row's part of the weight of the rows that are merged with it.
    shares = spec.counts * (rows.weights / np.bincount(rows.members, spec.counts))[rows.members]
    inside = codes >= 0
    shares = shares[inside] / np.bincount(codes[inside], shares[inside])[codes[inside]]
    places = (codes[inside], rows.members[inside])
    weights = sparse.csr_array((shares, places), shape=(codes.max() + 1, len(rows.rows)))
    (means,) = over_draws(rows, draws, lambda outcomes: outcomes.means(weights))
    return contrasts_of(means)


def predict_site(
    spec: Specification, draws: Draws, x: np.ndarray, z: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A site drawn afresh, with the trial's units but these values of `spec.x` and of the site
    term's `z`.

    Where a value is NaN, each unit keeps its own. Through a link that is not the same as giving
    them all the mean.
    """
    term, sites = spec.require_sites()
    changed_term = replace(term, z=np.where(np.isnan(z), term.z, z))
    changed = replace(
        spec,
        x=np.where(np.isnan(x), spec.x, x),
        groups=tuple(changed_term if other is term else other for other in spec.groups),
        sites=replace(sites, average_z=np.where(np.isnan(z), sites.average_z, z)),
    )
    rows = replace(UnitsInEachArm.of(spec), spec=changed)
    (drawn,) = over_draws(rows, draws, lambda block: block.new_site(rng))
    return contrasts_of(drawn)
