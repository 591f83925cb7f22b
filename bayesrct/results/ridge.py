"""The coefficients under a ridge, ranked: equation 2.5 and Figures 13 and 14 of Meager's working paper."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesrct.engines.draws import Draws
from bayesrct.engines.outcome_model import read_centred_draws
from bayesrct.engines.record import read_settings
from bayesrct.engines.sampling import sample
from bayesrct.engines.tree import part_prefix
from bayesrct.errors import InputError, NotApplicableError
from bayesrct.models.specification import Specification
from bayesrct.priors.arguments import finite
from bayesrct.priors.families import in_both_parts, parts_of
from bayesrct.results.effects import Effects
from bayesrct.results.intervals import posterior_interval
from bayesrct.results.profiles import of_sites
from bayesrct.results.site_likelihood import flat, has_site_likelihood, site_likelihoods
from bayesrct.table import Table


class Ridge(Effects):
    """The part of `fit.rct` on `ridge(...)` terms."""

    def ridge_coefficients(self, prob: float = 0.95) -> pd.DataFrame:
        """The coefficients under each ridge, per SD of their covariates, from the largest in size down.

        Rows are by `parameter` (``"effect"`` or ``"control_mean"``) and `covariate`. Read a `rank` beside its `sd`:
        with few sites or a tight scale the means are a small part of it, and the order is weak evidence. The means
        for the sites' covariates are averages of conditional means, so that the order is not Monte Carlo noise.

        Outside the Gaussian family they are on the link's scale. A hurdle has further rows, such as
        ``"nonzero(effect)"``, for the log odds of a nonzero outcome.
        """
        self.effect()  # refuses a tree that is no fit
        spec = self._problem.spec
        at = [at for at, column in enumerate(spec.columns) if column.ridge]
        if not at:
            raise NotApplicableError("This fit has no ridge. Add a term such as treat:ridge(a, b) to its formula.")
        means = _posterior_means(spec, read_centred_draws(self._tree, spec))[at]
        tables = [self._ranked(spec, at, "coefficient", prob, means)]
        for part in parts_of(spec)[:-1]:
            table = self._ranked(spec, at, f"{part_prefix(part.name)}coefficient", prob)
            tables.append(table.rename(index=f"{part.name}({{}})".format, level="parameter"))
        return Table(pd.concat(tables))

    def _ranked(
        self, spec: Specification, at: list[int], variable: str, prob: float, means: np.ndarray | None = None
    ) -> pd.DataFrame:
        coefficients = self._tree["posterior"].to_dataset()[variable]
        table = posterior_interval(coefficients.isel(term=at), prob).to_dataframe()
        if means is not None:
            table["mean"] = means
        labels = []
        for column in (spec.columns[k] for k in at):
            effect = "effect" if len(spec.arms) == 2 else f"effect[{spec.arms.labels[column.arm]}]"
            labels.append((effect if column.arm else "control_mean", column.covariate))
        table.index = pd.MultiIndex.from_tuples(labels, names=["parameter", "covariate"])
        table["rank"] = table["mean"].abs().groupby("parameter").rank(method="first", ascending=False).astype(int)
        return table.sort_values(["parameter", "rank"], ascending=[False, True])

    def ridge_path(self, scales: ArrayLike) -> pd.DataFrame:
        """The ridge coefficients' posterior means, with a column for each of `scales`.

        The model is fitted again with every ridge's scale fixed at each value. Rows are in this fit's order.
        """
        values = np.atleast_1d(finite(scales, "scales"))
        if values.ndim > 1 or not values.size or (values <= 0).any():
            raise InputError(f"scales must be a list of positive numbers, not {scales!r}.")
        order, problem, path = self.ridge_coefficients().index, self._problem, {}
        spec = replace(problem.spec, scales=tuple(replace(scale, fixed=None) for scale in problem.spec.scales))
        keys = in_both_parts(spec, [scale.key for scale in spec.scales if scale.role == "ridge"])
        for value in values.tolist():
            priors = dict.fromkeys(keys, value)
            fit: xr.DataTree = sample(replace(problem, spec=spec).with_priors(priors), read_settings(self._tree))
            path[value] = Ridge(fit).ridge_coefficients()["mean"].reindex(order)
        return Table(pd.DataFrame(path).rename_axis(columns="scale"))


def _posterior_means(spec: Specification, draws: Draws) -> np.ndarray:
    """Every coefficient's mean. A site covariate under a ridge is normal given the rest, with the sites integrated."""
    coefficients, term = flat(draws.coefficients), spec.site_term
    means = coefficients.mean(axis=0)
    if term is None or spec.sites is None or not has_site_likelihood(spec, draws):
        return means
    varying = {column.arm: k for k, column in enumerate(term.columns) if not column.covariate}
    at = np.flatnonzero(of_sites(spec) & [bool(column.ridge) and column.arm in varying for column in spec.columns])
    if not len(at):
        return means
    x, acts_on = spec.sites.x[:, at], [varying[spec.columns[k].arm] for k in at]
    prior = np.column_stack([flat(draws.scales[str(spec.columns[k].ridge)]) for k in at]) ** 2
    each, means[at] = np.arange(len(at)), 0
    for block in site_likelihoods(spec, draws):
        score = (block.score.swapaxes(1, 2) @ x)[:, acts_on, each]
        curvature = (np.diagonal(block.precision, axis1=2, axis2=3).swapaxes(1, 2) @ x**2)[:, acts_on, each]
        variance = prior[block.at] / (1 + prior[block.at] * curvature)
        means[at] += (variance * (score + curvature * coefficients[block.at, at])).sum(axis=0) / len(coefficients)
    return means
