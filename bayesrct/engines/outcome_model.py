"""Keep the outcome model's own draws of the parameters that the design model replaces.

They are the model as written. Checks of the rows need them, and another prior on the effect leaves them as they are.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.engines.draws import Draws
from bayesrct.engines.tree import SAMPLE, add_parameters, read_draws
from bayesrct.models.specification import Specification

GROUP = "outcome_model"
_DRAWS_FOR_A_NOTE = 1000


def outcome_group(spec: Specification, outcome: Draws, centre: np.ndarray, posterior: xr.Dataset) -> xr.Dataset:
    """The variables that differ from those of `posterior`. `centre` is the coefficients around which sites vary."""
    variables: dict[str, Any] = {}
    add_parameters(spec, outcome, variables, {})
    names = ["coefficient"]
    for at, term in enumerate(spec.groups):
        if term.role == "site":
            names += [f"group_{at}", "cor"]
            variables["centre"] = (variables["coefficient"][0], centre)
    kept = {name: variables[name] for name in (*names, "sd", "centre") if name in variables}
    dims = {dim for dims, _ in kept.values() for dim in dims}
    return xr.Dataset(kept, {dim: posterior[dim].variable for dim in dims})


def read_outcome_draws(tree: xr.DataTree, spec: Specification) -> Draws:
    """The draws of the model of the rows."""
    if spec.design is None:
        return read_draws(tree, spec)
    posterior = tree["posterior"].to_dataset()
    # Through a link, the posterior's own parameters are all those of the model of the rows.
    if GROUP in tree.children:
        posterior = posterior.assign(tree[GROUP].to_dataset().data_vars)
    diverging = tree["sample_stats"]["diverging"].transpose(*SAMPLE).to_numpy()
    return replace(read_draws(xr.DataTree.from_dict({"posterior": posterior}), spec), stats={"diverging": diverging})


def read_centred_draws(tree: xr.DataTree, spec: Specification) -> Draws:
    """The draws reported, with the centre around which the sites vary in place of the population's mean."""
    draws = read_draws(tree, spec)
    if GROUP not in tree.children or spec.site_term is None:
        return draws
    return replace(draws, coefficients=tree[GROUP]["centre"].transpose(*SAMPLE, "term").to_numpy())


def written_effects(tree: xr.DataTree, spec: Specification) -> np.ndarray:
    """Draws of the effects under the model as written, with its default prior, as (draw, treated arm)."""
    draws = read_outcome_draws(tree, spec)
    if GROUP in tree.children:
        return draws.coefficients[..., spec.effects].reshape(-1, len(spec.effects))
    from bayesrct.posterior.prediction import Outcomes, contrasts_of, over_draws

    step = max(draws.coefficients[..., 0].size // _DRAWS_FOR_A_NOTE, 1)
    (means,) = over_draws(spec, draws.take(np.s_[:, ::step]), Outcomes.average)
    return contrasts_of(means)[..., 1:].reshape(-1, len(spec.effects))
