"""Each unit's own effect, by imputing the outcome that it would have had in the other arm.

That needs the correlation `rho` of its two outcomes, about which data say nothing, and a shape. The normal shape is
that of Imbens and Rubin (2015), chapter 8, and of Iacovone, McKenzie and Meager, equation 5.1.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.design_based.components import Components
from bayesrct.design_based.groups import members, renumber, with_singles
from bayesrct.engines.draws import Draws
from bayesrct.engines.linear_tree import DESIGN_GROUP, effects_tree
from bayesrct.engines.outcome_model import read_outcome_draws
from bayesrct.engines.record import read_problem, read_settings
from bayesrct.engines.tree import read_draws
from bayesrct.errors import InputError, NotApplicableError, listing
from bayesrct.limits import MAX_GROUP_DRAWS
from bayesrct.models.specification import Product
from bayesrct.priors.arguments import curve, is_prior, number
from bayesrct.progress import progress_bar
from bayesrct.results.copula import Imputation, Marginal
from bayesrct.results.prior_comparison import chosen_arms
from bayesrct.results.profiles import require_gaussian
from bayesrct.results.site_likelihood import flat

SHAPES = ("observed", "normal")
_BLOCK_CELLS = 250_000
_STREAM = 20


class UnitEffects:
    """The effect of one arm against the control, for the units of those two arms."""

    def __init__(self, tree: xr.DataTree, arm: object, shape: str) -> None:
        self._whole = tree
        tree = effects_tree(tree)
        self.spec = spec = read_problem(tree).spec
        if shape not in SHAPES:
            raise InputError(f"shape={shape!r} is not one of {listing(SHAPES)}.")
        require_gaussian(spec, "Imputing individual effects")
        if spec.size is not None or spec.known_sd is not None:
            raise NotApplicableError("Individual effects need a fit to data with a row for each unit.")
        if shape == "normal" and tree is not self._whole:
            raise NotApplicableError("shape='normal' needs a Gaussian fit. Leave shape= out.")
        arms = chosen_arms(spec, arm)
        if len(arms) > 1:
            raise InputError(f"Say which arm to set against the control, with arm=: {listing(spec.arms.labels[1:])}.")
        self.arm = arms[0] + 1
        self.rows = np.flatnonzero(np.isin(spec.arms.codes, (0, self.arm)))
        self._shape = shape
        self._settings = read_settings(tree)
        self._reported = read_draws(tree, spec)
        self._outcome_model = read_outcome_draws(tree, spec)
        if any(effects is None for effects in self._outcome_model.group_effects):
            most = MAX_GROUP_DRAWS // sum(len(term.group) for term in spec.groups) // self._settings.chains
            raise NotApplicableError(f"This fit was too large to keep its groups' effects. Fit with draws={most}.")
        self._treated = spec.arms.codes[self.rows] > 0
        terms = [None, *spec.groups]
        self._assigned = [spec.matrix(term)[self.rows] for term in terms]
        self._changes = [(spec.matrix(term, self.arm) - spec.matrix(term, 0))[self.rows] for term in terms]
        self._draw_count = len(flat(self._reported.coefficients))

    def blocks(self, rho: Any) -> Iterator[np.ndarray]:
        """Draws of the effects, as arrays (draw, unit) of a few draws each, chain after chain."""
        rng = self._settings.rng(_STREAM)
        all_rho = _draw_rho(rho, self._draw_count, rng)[:, None]
        blocks = self._normal_blocks(all_rho, rng) if self._shape == "normal" else self._copula_blocks(all_rho, rng)
        with progress_bar(self._draw_count, "Individual effects") as bar:
            for effects in blocks:
                yield effects
                bar.update(len(effects))

    def _slices(self) -> list[slice]:
        step = max(_BLOCK_CELLS // len(self.rows), 1)
        return [slice(start, start + step) for start in range(0, self._draw_count, step)]

    def _predict(self, draws: Draws, matrices: list[np.ndarray], block: slice, *, clusters: bool = True) -> np.ndarray:
        """These columns times some draws of their coefficients and group effects, as (draw, unit)."""
        total = flat(draws.coefficients)[block] @ matrices[0].T
        for term, effects, z in zip(self.spec.groups, draws.group_effects, matrices[1:], strict=True):
            assert effects is not None
            codes = term.group.codes[self.rows]
            for column in np.flatnonzero(z.any(axis=0) & (clusters or term.role != "cluster")):
                total += flat(effects)[block, codes, column] * (z[:, column] * (codes >= 0))
        return total

    def _copula_blocks(self, all_rho: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        fitted = self._fitted()
        imputations = self._imputations(fitted)
        clusters, shared = self._cluster_share(fitted)
        for block in self._slices():
            expected = self._predict(self._reported, self._changes, block)
            noise = rng.standard_normal(expected.shape)
            if shared:
                # A cluster, like a unit, is seen in one arm only, so its level in the other is imputed too.
                levels = rng.standard_normal((len(noise), clusters.max() + 1))
                noise = np.sqrt(shared) * levels[:, clusters] + np.sqrt(1 - shared) * noise
            effects = np.empty(expected.shape)
            for one in imputations:
                effects[:, one.rows] = one.effects(
                    expected[:, one.rows], noise[:, one.rows], all_rho[block], block, rng
                )
            yield effects

    def _fitted(self) -> np.ndarray:
        """Each unit's expected outcome in its own arm, without its cluster's effect."""
        if DESIGN_GROUP not in self._whole.children:
            return self._predict(_posterior_mean(self._outcome_model), self._assigned, slice(1), clusters=False)[0]
        from bayesrct.posterior.prediction import covariate_predictions

        spec = read_problem(self._whole).spec
        predictions = covariate_predictions(spec, read_draws(self._whole, spec), own_site=True)
        return predictions[self.rows, spec.arms.codes[self.rows]].clip(spec.y.min(), spec.y.max())

    def _imputations(self, fitted: np.ndarray) -> list[Imputation]:
        """One for each arm of each site. A site that lacks an arm takes its shape from the arm that it has."""
        y = self.spec.y[self.rows]
        term = self.spec.site_term
        site = np.zeros(len(y), int) if term is None else renumber(term.group.codes[self.rows])
        cells = members(renumber(2 * site + self._treated))
        unit_effects = self._predict(_posterior_mean(self._reported), self._changes, slice(1))[0]
        mean_effects = np.empty((len(cells), self._draw_count))
        for block in self._slices():
            expected = self._predict(self._reported, self._changes, block)
            mean_effects[:, block] = [expected[:, rows].mean(axis=1) for rows in cells]

        least_sd = 1e-3 * float(np.std(y - fitted))
        marginals = {
            (site[rows[0]], self._treated[rows[0]]): Marginal.of(y[rows], fitted[rows], y, least_sd) for rows in cells
        }
        return [
            Imputation.of(
                rows,
                -1.0 if treated else 1.0,
                y[rows],
                fitted[rows],
                own=own,
                other=marginals.get((own_site, ~treated), own),
                unit_effects=unit_effects[rows],
                mean_effects=means,
            )
            for rows, ((own_site, treated), own), means in zip(cells, marginals.items(), mean_effects, strict=True)
        ]

    def _cluster_share(self, fitted: np.ndarray) -> tuple[np.ndarray, float]:
        """Each unit's cluster, and the share of the residual variance that lies between clusters."""
        count = len(self.rows)
        if self.spec.cluster is None:
            return np.arange(count), 0.0
        clusters = renumber(self.spec.cluster.codes[self.rows])
        residuals = self.spec.y[self.rows] - fitted
        parts = Components.of(
            residuals, size=np.ones(count), within=np.zeros(count), units=clusters, levels=self._treated * 1
        )
        return with_singles(clusters), parts.between / (parts.between + parts.inside)

    def _normal_blocks(self, all_rho: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        spec = self.spec
        arms = spec.arms.codes
        sign = np.where(self._treated, 1.0, -1.0)
        residual_sds = self._both_arms(spec.residual, arms, self.rows)
        cluster_sds = {
            at: self._both_arms(term.sd[0], term.group.per_group(arms), slice(None))
            for at, term in enumerate(spec.groups)
            if term.role == "cluster" and term.intercept_only
        }
        for block in self._slices():
            scales = {key: flat(values)[block] for key, values in self._outcome_model.scales.items()}
            residual = spec.y[self.rows] - self._predict(self._outcome_model, self._assigned, block)
            effects = self._predict(self._reported, self._changes, block)
            for at, sds in cluster_sds.items():
                levels = self._outcome_model.group_effects[at]
                assert levels is not None
                codes = spec.groups[at].group.codes[self.rows]
                gap = _gap(flat(levels)[block, :, 0], sds, scales, all_rho[block], rng)
                effects += (codes >= 0) * sign * gap[:, codes]
            yield effects + sign * _gap(residual, residual_sds, scales, all_rho[block], rng)

    def _both_arms(self, sd: Product, arms: np.ndarray, items: np.ndarray | slice) -> tuple[Product, Product]:
        """The SDs of these rows or clusters in their own arm, and in the other."""
        other = sd.index.copy()
        for scale in self.spec.scales:
            if scale.key in sd.keys and scale.by == self.spec.arms.name:
                # A ratio has no element for the control arm.
                skipped = len(self.spec.arms) - len(scale.typical)
                other[:, sd.keys.index(scale.key)] = np.where(arms > 0, 0, self.arm) - skipped
        return Product(sd.keys, sd.index[items]), Product(sd.keys, other[items])


def _posterior_mean(draws: Draws) -> Draws:
    """The mean of the coefficients and group effects, as one draw."""
    effects = [None if one is None else one.mean(axis=(0, 1), keepdims=True) for one in draws.group_effects]
    return Draws(draws.coefficients.mean(axis=(0, 1), keepdims=True), {}, effects, draws.correlations)


def _gap(
    seen: np.ndarray,
    sds: tuple[Product, Product],
    scales: dict[str, np.ndarray],
    rho: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A residual in its own arm, less a draw of what it would have been in the other."""
    own, other = (sd.evaluate(scales) for sd in sds)
    # A cluster SD may be fixed at zero.
    standard = np.divide(seen, own, out=np.zeros_like(seen), where=own > 0)
    return seen - other * (rho * standard + np.sqrt(1 - rho**2) * rng.standard_normal(seen.shape))


def _draw_rho(rho: Any, size: int, rng: np.random.Generator) -> np.ndarray:
    """One correlation for each posterior draw: the number given, or draws of the prior cut to [-1, 1]."""
    if not is_prior(rho):
        return np.full(size, number(rho, "rho", -1, 1))
    prior = curve(rho)
    low, high = prior.cdf([-1, 1])
    if high - low < 0.5:
        raise InputError(
            f"The prior on rho puts {1 - high + low:.0%} of its weight outside [-1, 1], where no correlation lies. "
            "If it was elicited in percent, pass prior.rescale(0.01)."
        )
    return np.clip(prior.ppf(rng.uniform(low, high, size)), -1, 1)
