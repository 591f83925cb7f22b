"""Posterior predictive checks, and the comparison of fits by leave-one-out cross-validation."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.keywords import checks_keywords
from bayesrct.engines.outcome_model import read_outcome_draws
from bayesrct.engines.record import read_problem, read_settings
from bayesrct.engines.tree import SAMPLE
from bayesrct.errors import InputError, NotApplicableError
from bayesrct.families import get_family
from bayesrct.families.base import MASS
from bayesrct.limits import check_cells
from bayesrct.models.specification import Specification
from bayesrct.models.studies import as_reported
from bayesrct.results.effects import Effects
from bayesrct.table import Table

if TYPE_CHECKING:
    from bayesrct.results.rows import Rows

_STATISTICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda y: y.mean(axis=-1),
    "sd": lambda y: y.std(axis=-1),
    "share of zeros": lambda y: (y == 0).mean(axis=-1),
    "minimum": lambda y: y.min(axis=-1),
    "median": lambda y: np.median(y, axis=-1),
    "maximum": lambda y: y.max(axis=-1),
}


class Checks(Effects):
    """The part of `fit.rct` that sets a fit against its own data."""

    def predictive_check(self) -> pd.DataFrame:
        """Statistics of the outcome in each arm, beside those of trials replicated from the fit.

        `observed` should lie between `lower` and `upper`, the replications' 95% interval. `p_value` is the share of
        replications above it, ties counting half; near 0 or 1, the model misses that feature (Gelman, Meng and Stern
        1996). Replications keep the trial's own strata, clusters and sites. No array of draws by rows is built.
        The statistics are over the data's rows: with summaries, those are cells' means or reported estimates.
        """
        spec, rng = self._problem.spec, read_settings(self._tree).rng(30)
        names = list(get_family(spec.family).checked)
        arms = np.unique(spec.arms.codes)

        def describe(y: np.ndarray) -> np.ndarray:
            y = as_reported(spec, y)
            by_arm = [y[..., spec.arms.codes == arm] for arm in arms]
            return np.stack([_STATISTICS[name](values) for name in names for values in by_arm], axis=-1)

        observed, replicated = describe(spec.y), np.vstack([describe(rows.replicate(rng)) for rows in self._rows()])
        lower, median, upper = np.quantile(replicated, [0.025, 0.5, 0.975], axis=0)
        p_value = (1 + np.sign(replicated - observed).mean(axis=0)) / 2
        labels = spec.arms.labels if spec.known_sd is None else np.array(["control mean", "estimate"])
        return Table(
            {"observed": observed, "replicated": median, "lower": lower, "upper": upper, "p_value": p_value},
            pd.MultiIndex.from_product([names, labels[arms]], names=["statistic", "arm"]),
        )

    def with_predictive(self) -> xr.DataTree:
        """A copy of the fit with the group ``posterior_predictive``, for ArviZ's ``plot_ppc_*`` functions."""
        spec, rng = self._problem.spec, read_settings(self._tree).rng(30)
        tree = self._with_group("posterior_predictive", lambda rows: as_reported(spec, rows.replicate(rng)))
        family = get_family(spec.family)
        if family.measure(spec.y) == MASS and not family.takes_trials:
            # ArviZ tells counts from measurements by their type.
            for group in ("observed_data", "posterior_predictive"):
                tree[group] = tree[group].to_dataset().astype(int)
        return tree

    def with_log_likelihood(self) -> xr.DataTree:
        """A copy of the fit with the group ``log_likelihood``, row by row, for ArviZ's ``loo``.

        To rank fits use `rct.compare_fits`, which refuses those whose likelihoods are not on one scale.
        """
        return self._with_group("log_likelihood", lambda rows: rows.log_likelihood())

    def _rows(self) -> Iterator["Rows"]:
        from bayesrct.results.rows import Rows

        spec = self._problem.spec
        return Rows.blocks(spec, read_outcome_draws(self._tree, spec))

    def _with_group(self, group: str, read: Callable[["Rows"], np.ndarray]) -> xr.DataTree:
        effect, rows = self.effect(), len(self._problem.spec.y)
        shape = (*(effect.sizes[dim] for dim in SAMPLE), rows)
        remedy = "Thin the fit first, as in fit.isel(draw=slice(0, None, 10))."
        check_cells(shape[0] * shape[1] * rows, f"The {group.replace('_', ' ')}", remedy)
        values, start = np.empty((shape[0] * shape[1], rows)), 0
        for block in map(read, self._rows()):
            values[start : start + len(block)] = block
            start += len(block)
        tree = self._tree.copy()
        tree[group] = xr.Dataset({"outcome": ((*SAMPLE, "row"), values.reshape(shape))}, {d: effect[d] for d in SAMPLE})
        return tree


@checks_keywords
def compare_fits(fits: Mapping[Any, xr.DataTree]) -> pd.DataFrame:
    """Rank fits of the same outcome by how well each predicts a row from the others: ArviZ's ``compare``.

    The method is Pareto-smoothed leave-one-out cross-validation (Vehtari, Gelman and Gabry 2017). A difference in
    ``elpd`` under 4, or under two standard errors, is little evidence. A density can't be set against a probability
    mass, since it changes with the outcome's units, so such a pair is refused.
    """
    import arviz_stats

    if not isinstance(fits, Mapping) or len(fits) < 2 or not all(isinstance(fit, xr.DataTree) for fit in fits.values()):
        raise InputError("Give two fits or more in a dict by name, such as {'poisson': fit, 'negbin': other}.")
    (first, spec), *others = ((name, read_problem(fit).spec) for name, fit in fits.items())
    for name, other in others:
        if not np.array_equal(spec.y, other.y) or not np.array_equal(spec.weights, other.weights):
            raise InputError(
                f"The fits {first!r} and {name!r} are not of the same outcome in the same rows, so their likelihoods "
                "can't be compared. Fit both to the same column, untransformed."
            )
        if _measure(spec) != _measure(other):
            raise NotApplicableError(
                f"The likelihood of {first!r} is {_measure(spec)}, and that of {name!r} is {_measure(other)}. A "
                "density changes with the outcome's units and a probability does not, so their ranking would mean "
                "nothing. Compare their predictive_check() instead."
            )
    scores = {name: arviz_stats.loo(fit.rct.with_log_likelihood(), pointwise=True) for name, fit in fits.items()}
    return Table(arviz_stats.compare(scores))


def _measure(spec: Specification) -> str:
    return get_family(spec.family).measure(spec.y)
