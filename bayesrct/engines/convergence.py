"""R-hat, bulk ESS and divergences (Vehtari and others 2021), and the warning when they are poor."""

import math
import warnings
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import xarray as xr

from bayesrct.core.errors import PACKAGE_FOLDER, ConvergenceWarning
from bayesrct.core.notes import Note, note
from bayesrct.engines.draws import NODE, Draws

MAX_RHAT = 1.01
MIN_ESS = 400
# Of one variable. With hundreds of sites, checking each one's SD would take longer than sampling
# it.
MAX_ELEMENTS = 20
# Given the SDs, these engines draw the coefficients independently, so those need no check.
_WITH_EXACT_COEFFICIENTS = ("quadrature", "collapsed")
_NOT_CHECKED = ("group_", "nonzero_group_", "negative_group_", "loss_group_", "site_", "new_site_")
# The compliers' draws are made from those of the effect.
_OF_COMPLIERS = ("takeup", "complier_")
DIAGNOSTICS = ("max_r_hat", "min_ess_bulk", "divergences")


def rhat_and_ess(draws: np.ndarray) -> tuple[float, float]:
    """Rank-normalised split R-hat and bulk ESS of a (chain, draw) array; NaN for a fixed value."""
    return _rhat_and_ess(draws.astype(float).tobytes(), chains=len(draws))


# The sampler, the fit's check and its summary all ask of the same draws.
@lru_cache(maxsize=64)
def _rhat_and_ess(values: bytes, *, chains: int) -> tuple[float, float]:
    from arviz_stats.base import array_stats

    draws = np.frombuffer(values).reshape(chains, -1)
    if np.ptp(draws) == 0:
        return np.nan, np.nan
    # Standardised, since ArviZ takes a range below 1e-15 for none.
    draws = (draws - draws.mean()) / draws.std()
    # R-hat needs two chains, so a single one is cut in half.
    halves = draws if chains > 1 else draws[0, : draws.size // 2 * 2].reshape(2, -1)
    return float(array_stats.rhat(halves)), float(array_stats.ess(draws))


def quadrature_nodes(tree: xr.DataTree) -> list[np.ndarray]:
    """The node of each draw, in each stage of a fit by quadrature. A Markov chain has none."""
    stats = tree["sample_stats"].variables if "sample_stats" in tree.children else {}
    return [
        variable.values.ravel() for name, variable in stats.items() if str(name).startswith(NODE)
    ]


def diagnose(
    draws: np.ndarray, nodes: list[np.ndarray], in_order: np.ndarray | None = None
) -> tuple[float, float]:
    """R-hat and the effective number of some of a fit's draws, as (chain, draw).

    Draws by quadrature are in random order, so their R-hat is one. Draws of one node count for less
    than independent ones, as far as they are alike (Chan and Lai 2013). `in_order` has the draws
    sorted, if that is at hand.
    """
    if not nodes:
        return rhat_and_ess(draws)
    in_order = np.sort(draws, axis=None) if in_order is None else in_order
    if not in_order[-1] > in_order[0]:
        return np.nan, np.nan
    # By sides of the median, which no heavy tail can upset.
    side = np.sign(draws.ravel() - in_order[draws.size // 2])
    side -= side.sum() / side.size
    totals = (np.bincount(node, side) for node in nodes)
    design_effect = max(of_nodes @ of_nodes for of_nodes in totals) / (side @ side)
    return 1.0, draws.size / max(design_effect, 1.0)


def record_convergence(tree: xr.DataTree) -> None:
    """Put the worst R-hat and ESS, and the divergences, in the tree's attributes; warn if they are
    poor.
    """
    coefficients = tree.attrs["engine"] not in _WITH_EXACT_COEFFICIENTS
    diagnostics = []
    nodes = quadrature_nodes(tree)
    posterior = tree["posterior"].to_dataset()
    for name in posterior.data_vars:
        if _is_checked(str(name), coefficients=coefficients):
            elements = np.atleast_3d(posterior.variables[name].values).transpose(2, 0, 1)
            step = math.ceil(len(elements) / MAX_ELEMENTS)
            diagnostics += [diagnose(draws, nodes) for draws in elements[::step]]
    _record(tree, diagnostics, int(tree["sample_stats"].variables["diverging"].values.sum()))


def record_worst(tree: xr.DataTree, runs: Sequence[tuple[np.ndarray, Draws]]) -> None:
    """The same for a result of several runs, each with its effects as (chain, draw, effect)."""
    diagnostics = []
    for effects, run in runs:
        nodes = [values.ravel() for name, values in run.stats.items() if name.startswith(NODE)]
        diagnostics += [diagnose(draws, nodes) for draws in np.moveaxis(effects, -1, 0)]
    _record(tree, diagnostics, sum(int(run.stats["diverging"].sum()) for _, run in runs))


def _record(tree: xr.DataTree, diagnostics: list[tuple[float, float]], divergences: int) -> None:
    rhats, sizes = np.transpose(diagnostics)
    tree.attrs.update(
        max_r_hat=float(np.fmax.reduce(rhats)),
        min_ess_bulk=float(np.fmin.reduce(sizes)),
        divergences=divergences,
    )
    message = convergence_failure(tree)
    if message is not None:
        warnings.warn(str(message), ConvergenceWarning, skip_file_prefixes=(PACKAGE_FOLDER,))


def convergence_failure(tree: xr.DataTree) -> Note | None:
    """What is wrong with a fit's sampling, its consequence and the remedy; None if nothing is."""
    rhat = tree.attrs["max_r_hat"]
    ess = tree.attrs["min_ess_bulk"]
    divergences = tree.attrs["divergences"]
    if not (rhat >= MAX_RHAT or ess < MIN_ESS or divergences):
        return None
    return not_converged(
        rhat=rhat, max_rhat=MAX_RHAT, ess=ess, min_ess=MIN_ESS, divergences=divergences
    )


def _is_checked(name: str, *, coefficients: bool) -> bool:
    if name == "coefficient":
        return coefficients
    return not name.startswith(_NOT_CHECKED + _OF_COMPLIERS) and not name.endswith("_site_sd")


@note
def not_converged(
    *, rhat: float, max_rhat: float, ess: float, min_ess: float, divergences: int
) -> str:
    faults = []
    if rhat >= max_rhat:
        faults.append(f"R-hat reaches {rhat:.3f} (wanted: under {max_rhat})")
    if ess < min_ess:
        faults.append(f"bulk ESS falls to {ess:.0f} (wanted: over {min_ess})")
    if divergences:
        faults.append(f"{divergences} transitions diverged")
    return (
        f"THE FIT HAS NOT CONVERGED: {'; '.join(faults)}. Its intervals and probabilities may be "
        "wrong. Fit again with more draws=, or with tighter priors on the SDs."
    )
