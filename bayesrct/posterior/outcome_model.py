"""Keep the outcome model's own draws of the parameters that the design model replaces.

They are the model as written. Checks of the rows need them, and another prior on the effect leaves them as they are.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.engines.draws import Draws
from bayesrct.models.specification import Specification
from bayesrct.posterior.by_design import SiteVariation
from bayesrct.posterior.tree import SAMPLE, add_parameters, read_draws

GROUP = "outcome_model"
OF_SITES = ["centre", "site_slope", "site_slope_loading"]
_DRAWS_FOR_A_NOTE = 1000


def outcome_group(
    spec: Specification, outcome: Draws, variation: SiteVariation | None, posterior: xr.Dataset
) -> xr.Dataset:
    """The variables that differ from those of `posterior`, and those of the sites' `variation`."""
    variables: dict[str, Any] = {}
    add_parameters(spec, outcome, variables, {})
    names = ["coefficient", "sd"]
    for at, term in enumerate(spec.groups):
        if term.role == "site":
            names += [f"group_{at}", "cor"]
    kept = {name: variables[name] for name in names if name in variables}
    coords: dict[Any, Any] = {dim: posterior[dim].variable for dims, _ in kept.values() for dim in dims}
    if variation is not None:
        kept["centre"] = (variables["coefficient"][0], variation.centre)
    if variation is not None and variation.moderators:
        kept["site_slope"] = ((*SAMPLE, "site", "moderator"), variation.slopes)
        kept["site_slope_loading"] = ((*SAMPLE, "moderator", "normal"), variation.loading)
        coords |= {"site": posterior["site"].variable, "moderator": variation.moderators}
        coords["normal"] = np.arange(variation.loading.shape[-1])
    return xr.Dataset(kept, coords)


def read_site_slopes(tree: xr.DataTree, spec: Specification) -> tuple[list[int], np.ndarray, np.ndarray] | None:
    """The positions of the `SiteVariation`'s moderators, then draws of its slopes and of their loading."""
    if GROUP not in tree.children or "site_slope" not in tree[GROUP]:
        return None
    group = tree[GROUP].to_dataset()
    names = [column.name for column in spec.columns]
    return (
        [names.index(name) for name in group["moderator"].to_numpy()],
        group["site_slope"].transpose(*SAMPLE, "site", "moderator").to_numpy(),
        group["site_slope_loading"].transpose(*SAMPLE, "moderator", "normal").to_numpy(),
    )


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
