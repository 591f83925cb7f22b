"""R-hat, bulk ESS and divergences (Vehtari and others 2021), and the warning when they are poor."""

import warnings
from pathlib import Path

import numpy as np
import xarray as xr

from bayesrct.errors import ConvergenceWarning

_MOST_RHAT = 1.01
_LEAST_ESS = 400
# With hundreds of sites, checking each one's SD would take longer than sampling it.
_MOST_ELEMENTS = 20
_NOT_CHECKED = ("group_", "nonzero_group_", "negative_group_", "loss_group_", "site_", "new_site_")


def rhat_and_ess(draws: np.ndarray) -> tuple[float, float]:
    """Rank-normalised split R-hat and bulk ESS of a (chain, draw) array; NaN for a fixed value."""
    from arviz_stats.base import array_stats

    if np.ptp(draws) == 0:
        return np.nan, np.nan
    # Standardised, since ArviZ takes a spread below 1e-15 for none.
    draws = (draws - draws.mean()) / draws.std()
    chains = draws if len(draws) > 1 else draws[0, : draws.size // 2 * 2].reshape(2, -1)
    return float(array_stats.rhat(chains)), float(array_stats.ess(draws))


def record_convergence(tree: xr.DataTree, *, coefficients: bool) -> None:
    """Put the worst R-hat and ESS, and the divergences, in the tree's attributes; warn if they are poor.

    `coefficients` is false where those are exact draws given the parameters that are checked.
    """
    found = []
    for name, variable in tree["posterior"].data_vars.items():
        if not str(name).startswith(_NOT_CHECKED) and not str(name).endswith("_site_sd"):
            if name == "coefficient" and not coefficients:
                continue
            elements = np.moveaxis(np.atleast_3d(variable.to_numpy()), -1, 0)
            found += [rhat_and_ess(draws) for draws in elements[:: -(-len(elements) // _MOST_ELEMENTS)]]
    rhat, ess = np.fmax.reduce(found)[0], np.fmin.reduce(found)[1]
    divergences = int(tree["sample_stats"]["diverging"].sum())
    tree.attrs.update(max_r_hat=float(rhat), min_ess_bulk=float(ess), divergences=divergences)
    if (message := convergence_failure(tree)) is not None:
        warnings.warn(message, ConvergenceWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def convergence_failure(tree: xr.DataTree) -> str | None:
    """What is wrong with a fit's sampling, its consequence and the remedy; None if nothing is."""
    rhat, ess, divergences = (tree.attrs[name] for name in ("max_r_hat", "min_ess_bulk", "divergences"))
    faults = [
        *[f"R-hat reaches {rhat:.3f} (wanted: under {_MOST_RHAT})"] * bool(rhat >= _MOST_RHAT),
        *[f"bulk ESS falls to {ess:.0f} (wanted: over {_LEAST_ESS})"] * bool(ess < _LEAST_ESS),
        *[f"{divergences} transitions diverged"] * bool(divergences),
    ]
    if not faults:
        return None
    return (
        f"THE FIT HAS NOT CONVERGED: {'; '.join(faults)}. Its intervals and probabilities may be wrong. "
        "Fit again with more draws=, or with tighter priors on the SDs."
    )
