"""The table that a paper would report."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesrct.engines.convergence import convergence_failure, rhat_and_ess
from bayesrct.engines.linear_tree import effects_tree
from bayesrct.engines.tree import SAMPLE, part_prefix
from bayesrct.errors import listing
from bayesrct.families import get_family
from bayesrct.models.linear_view import linear_problem
from bayesrct.priors.conflict import conflict_notes
from bayesrct.priors.families import parts_of
from bayesrct.priors.problem import Problem
from bayesrct.results.design_notes import design_notes, imbalance_notes
from bayesrct.results.families import Families
from bayesrct.results.intervals import OLS_COLUMNS, tails
from bayesrct.results.levels import effects_by_level, level_notes
from bayesrct.table import Table

# Longer lists of parameters stay in `fit.posterior`.
_MOST_ROWS = 30
_NAMES = {
    "effect": "effect",
    "control_mean": "control mean",
    "effect_site_sd": "site SD of effect",
    "control_mean_site_sd": "site SD of control mean",
    "new_site_effect": "new site effect",
    "site_effect": "site effect",
}


class Summary(Families):
    """The part of `fit.rct` that summarises a fit."""

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The posterior mean, SD and central interval of each main quantity, with R-hat and bulk ESS.

        Beside each effect stand the design-based OLS estimate, its robust or clustered error, and its interval. The
        notes, printed beneath and kept in ``.attrs["notes"]``, give the rows left out by arm, what was adjusted, and
        whether the sampler converged.
        """
        effects = self.effect().sizes.get("arm", 1)
        problem = self._problem
        ends = tails(prob)
        levels = effects_by_level(effects_tree(self._tree), prob)
        quantities = list(_quantities(self._tree["posterior"].to_dataset(), problem, self._family_quantities()))
        quantities[effects:effects] = [(level.name, level.draws) for level in levels]
        rows = {name: _describe(draws, ends) for name, draws in quantities}
        table = Table.from_dict(rows, orient="index", columns=["mean", "sd", "lower", "upper", "r_hat", "ess_bulk"])

        ols = problem.spec.ols
        estimate = ols.estimates.value[1:]
        se = ols.estimates.se[1:]
        margin = special.stdtrit(ols.df, ends[1]) * se
        beside = np.vstack([np.c_[estimate, se, estimate - margin, estimate + margin], *(one.ols for one in levels)])
        for at, name in enumerate(OLS_COLUMNS):
            table.insert(4 + at, name, pd.Series(beside[:, at], table.index[: len(beside)]))
        table["ess_bulk"] = table["ess_bulk"].round()
        table["divergences"] = self._tree.attrs["divergences"]
        table.attrs = {"notes": self._notes(problem, prob), "left_out": problem.spec.left_out}
        return table

    def _notes(self, problem: Problem, prob: float) -> list[str]:
        spec, attrs = problem.spec, self._tree.attrs
        failure = convergence_failure(self._tree)
        notes = [failure] if failure else []
        notes.append(f"{spec.formula}: {spec.family}, {attrs['engine']} engine; {100 * prob:g}% intervals.")
        notes.append(f"OLS: {spec.ols.method}.")
        if spec.left_out:
            counts = [f"{arm}: {count:,}" for arm, count in spec.left_out.items()]
            lost = (
                f"Left out for a missing outcome, by {spec.arms.name} ({', '.join(counts[:-1])}), or with {counts[-1]}."
            )
            notes.append(
                f"{spec.weights.sum():,.0f} units. {lost if any(spec.left_out.values()) else 'None left out.'}"
            )
        notes += [*design_notes(self._tree, problem), *level_notes(spec), *imbalance_notes(spec)]
        notes += [
            *spec.notes,
            *_site_notes(problem),
            *self._family_notes(),
            *conflict_notes(problem),
        ]
        worst = f"largest R-hat {attrs['max_r_hat']:.3f}, smallest bulk ESS {attrs['min_ess_bulk']:,.0f}"
        return [*notes, f"Sampling: {worst}, {attrs['divergences']} divergences."]


def _describe(draws: np.ndarray | None, ends: tuple[float, float]) -> list[float]:
    if draws is None or np.isnan(draws).all():
        return [np.nan] * 6
    return [draws.mean(), draws.std(ddof=1), *np.quantile(draws, ends), *rhat_and_ess(draws)]


def _quantities(
    posterior: xr.Dataset, problem: Problem, derived: dict[str, xr.DataArray]
) -> Iterator[tuple[str, np.ndarray | None]]:
    for variable, name in _NAMES.items():
        if variable in posterior:
            elements = list(_elements(posterior[variable]))
            for label, draws in elements if len(elements) <= _MOST_ROWS or variable == "effect" else []:
                yield f"{name}[{label}]" if label else name, draws
    for name, quantity in derived.items():
        yield from ((f"{name}[{label}]" if label else name, draws) for label, draws in _elements(quantity))
    shown = {column.name for column in problem.spec.columns if column.role in ("covariate", "moderator")}
    # In a linear model with plain site slopes, these SDs are the rows above.
    term = problem.spec.site_term
    plain = (
        get_family(problem.spec.family).is_linear
        and term
        and all(c.role in ("intercept", "effect") for c in term.columns)
    )
    repeated = {product.keys[0] for product in term.sd} if plain and term else set()
    for variable in ("coefficient", "sd", "sd_ratio", "cor", "sigma", "sigma_ratio"):
        elements = list(_elements(posterior[variable])) if variable in posterior else []
        for label, draws in elements if len(elements) <= _MOST_ROWS else []:
            if variable == "sigma":
                yield f"sigma[{label}]" if label else "sigma", draws
            elif label in shown if variable == "coefficient" else label not in repeated:
                yield f"{label} (coefficient)" if label in (*_NAMES.values(), "sigma") else label, draws
    for part in parts_of(problem.spec)[:-1]:
        for kind in ("coefficient", "sd", "sigma"):
            variable = part_prefix(part.name) + kind
            elements = list(_elements(posterior[variable])) if variable in posterior else []
            for label, draws in elements if len(elements) <= _MOST_ROWS else []:
                if kind == "sigma":
                    yield f"{part.name}(sigma[{label}])" if label else f"{part.name}(sigma)", draws
                elif label in shown or kind == "sd":
                    yield f"{part.name}({label})", draws


def _elements(variable: xr.DataArray) -> Iterator[tuple[str, np.ndarray]]:
    variable = variable.transpose(*SAMPLE, ...)
    values, labels = variable.to_numpy(), [variable.get_index(dim).astype(str) for dim in variable.dims[2:]]
    for index in np.ndindex(values.shape[2:]):
        yield ", ".join(along[at] for along, at in zip(labels, index, strict=True)), values[(..., *index)]


def _site_notes(problem: Problem) -> list[str]:
    spec, term = problem.spec, problem.spec.site_term
    if term is None or spec.sites is None:
        return []
    keys = [product.keys[0] for column, product in zip(term.columns, term.sd, strict=True) if column.arm]
    priors = [f"{key}: {problem.prior(key)}" for key in keys]
    if spec.design is not None and (linear := linear_problem(problem)) is not problem:
        priors = [f"the site SD of {key[3:].split('|')[0]}, in outcome units: {linear.prior(key)}" for key in keys]
    notes = [f"{len(term.group):,} sites. Prior on {', '.join(priors)}."]
    lacking = np.isnan(spec.sites.own.value[:, 1:]).any(axis=1)
    if (~lacking).sum() <= 3:
        notes.append("With so few sites, the heterogeneity between them rests on its prior more than on the data.")
    if lacking.any():
        notes.append(
            f"No estimate of its own for the site {listing(term.group.labels[lacking])}, which lacks an arm: its "
            "effect is a prediction from the other sites."
        )
    return notes
