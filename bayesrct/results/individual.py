"""Each unit's own effect, by imputing the outcome that it would have had in the other arm.

The two potential outcomes are bivariate normal around the regression, with a correlation `rho` about which data say
nothing (Imbens and Rubin 2015, chapter 8; Iacovone, McKenzie and Meager, equation 5.1).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.engines.record import read_problem, read_settings
from bayesrct.engines.tree import read_draws
from bayesrct.errors import InputError, NotApplicableError, listing
from bayesrct.limits import MAX_GROUP_DRAWS
from bayesrct.models.specification import Product
from bayesrct.priors.arguments import curve, is_prior, number
from bayesrct.progress import progress_bar
from bayesrct.results.prior_comparison import chosen_arms

_BLOCK_CELLS = 500_000


class UnitEffects:
    """The effect of one arm against the control, for the units of those two arms."""

    def __init__(self, tree: xr.DataTree, arm: object) -> None:
        self.spec = spec = read_problem(tree).spec
        if spec.family != "gaussian" or spec.size is not None or spec.known_sd is not None:
            raise NotApplicableError("Individual effects need a Gaussian fit to data with a row for each unit.")
        arms = chosen_arms(spec, arm)
        if len(arms) > 1:
            raise InputError(f"Say which arm to set against the control, with arm=: {listing(spec.arms.labels[1:])}.")
        self.arm = arms[0] + 1
        self.rows = np.flatnonzero(np.isin(spec.arms.codes, (0, self.arm)))
        self._settings, self._draws = read_settings(tree), read_draws(tree, spec)
        if any(effects is None for effects in self._draws.group_effects):
            most = MAX_GROUP_DRAWS // sum(len(term.group) for term in spec.groups) // self._settings.chains
            raise NotApplicableError(f"This fit was too large to keep its groups' effects. Fit with draws={most}.")

    def blocks(self, rho: Any) -> Iterator[np.ndarray]:
        """Draws of the effects, as arrays (draw, unit) of a few draws each, chain after chain."""
        spec, rows, rng = self.spec, self.rows, self._settings.rng(20)
        coefficients = _flat(self._draws.coefficients)
        all_rho = _draw_rho(rho, len(coefficients), rng)[:, None]
        arms = spec.arms.codes
        sign = np.where(arms[rows] > 0, 1.0, -1.0)
        terms = [None, *spec.groups]
        assigned = [spec.matrix(term)[rows] for term in terms]
        changes = [(spec.matrix(term, self.arm) - spec.matrix(term, 0))[rows] for term in terms]
        group_effects = [_flat(effects) for effects in self._draws.group_effects if effects is not None]
        all_scales = {key: _flat(values) for key, values in self._draws.scales.items()}
        residual_sds = self._both_arms(spec.residual, arms, rows)
        # A cluster, like a unit, is seen in one arm only, so its level in the other is imputed too.
        cluster_sds = {
            at: self._both_arms(term.sd[0], term.group.per_group(arms), slice(None))
            for at, term in enumerate(spec.groups)
            if term.role == "cluster" and term.intercept_only
        }
        step = max(_BLOCK_CELLS // len(rows), 1)
        with progress_bar(len(coefficients), "Individual effects") as bar:
            for start in range(0, len(coefficients), step):
                block = slice(start, start + step)
                scales = {key: values[block] for key, values in all_scales.items()}
                residual = spec.y[rows] - coefficients[block] @ assigned[0].T
                effect = coefficients[block] @ changes[0].T
                for at, term in enumerate(spec.groups):
                    varying, codes = group_effects[at][block], term.group.codes[rows]
                    inside = codes >= 0
                    for column in range(len(term.columns)):
                        own = varying[:, codes, column]
                        residual -= own * (inside * assigned[at + 1][:, column])
                        if term.columns[column].arm:
                            effect += own * (inside * changes[at + 1][:, column])
                    if at in cluster_sds:
                        gap = _gap(varying[..., 0], cluster_sds[at], scales, all_rho[block], rng)
                        effect += inside * sign * gap[:, codes]
                yield effect + sign * _gap(residual, residual_sds, scales, all_rho[block], rng)
                bar.update(len(effect))

    def _both_arms(self, sd: Product, arms: np.ndarray, items: np.ndarray | slice) -> tuple[Product, Product]:
        """The SDs of these rows or clusters in their own arm, and in the other."""
        other = sd.index.copy()
        for scale in self.spec.scales:
            if scale.key in sd.keys and scale.by == self.spec.arms.name:
                # A ratio has no element for the control arm.
                skipped = len(self.spec.arms) - len(scale.typical)
                other[:, sd.keys.index(scale.key)] = np.where(arms > 0, 0, self.arm) - skipped
        return Product(sd.keys, sd.index[items]), Product(sd.keys, other[items])


def _flat(draws: np.ndarray) -> np.ndarray:
    return draws.reshape(-1, *draws.shape[2:])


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
