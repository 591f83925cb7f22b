"""Impute each unit's outcome in the other arm, with its two residuals bivariate normal.

This is the shape of Imbens and Rubin (2015), chapter 8, and of Iacovone, McKenzie and Meager,
equation 5.1.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.core.blocks import Work
from bayesrct.core.streams import many_normals
from bayesrct.estimands.individual.units import ComparedUnits
from bayesrct.models.population import index_in_arm
from bayesrct.models.terms import Product


def normal_effects(units: ComparedUnits, rho: np.ndarray) -> Work[np.ndarray]:
    """The work of drawing the units' effects.

    `rho` is a column with a correlation for each draw.
    """
    spec = units.spec
    sign = np.where(units.treated, 1.0, -1.0)
    residual_sds = _BothArms.of(units, spec.residual, spec.arms.codes, units.rows)
    cluster_sds = {}
    for at, term in enumerate(spec.groups):
        if term.role == "cluster" and term.intercept_only:
            cluster_sds[at] = _BothArms.of(
                units, term.sd[0], term.group.per_group(spec.arms.codes), slice(None)
            )

    def draw(block: slice, rng: np.random.Generator) -> np.ndarray:
        drawn = units.outcome_model.block(block)
        effects = units.expected_effects(block)
        # A cluster, like a unit, is seen in one arm only, so its level in the other is imputed too.
        for at, sds in cluster_sds.items():
            levels = drawn.effects_of(at)
            codes = spec.groups[at].group.codes[units.rows]
            difference = sds.seen_less_imputed(levels[..., 0], drawn.scales, rho[block], rng)
            effects += (codes >= 0) * sign * difference.take(codes, axis=1)
        return effects + sign * residual_sds.seen_less_imputed(
            units.residuals(block), drawn.scales, rho[block], rng
        )

    return draw


@dataclass(frozen=True)
class _BothArms:
    """The SDs of some rows or clusters in their own arm, and in the other."""

    own: Product
    other: Product

    @classmethod
    def of(
        cls, units: ComparedUnits, sd: Product, arms: np.ndarray, items: np.ndarray | slice
    ) -> "_BothArms":
        other_arm = np.where(arms > 0, 0, units.arm)
        other = index_in_arm(units.spec, sd.keys, sd.index, other_arm)
        return cls(own=Product(sd.keys, sd.index[items]), other=Product(sd.keys, other[items]))

    def seen_less_imputed(
        self,
        seen: np.ndarray,
        scales: dict[str, np.ndarray],
        rho: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """A residual in its own arm, less a draw of what it would have been in the other."""
        own_sd = self.own.evaluate(scales)
        # A cluster SD may be fixed at zero.
        standard = np.divide(seen, own_sd, out=np.zeros_like(seen), where=own_sd > 0)
        imputed = rho * standard + np.sqrt(1 - rho**2) * many_normals(seen.shape, rng)
        return seen - self.other.evaluate(scales) * imputed
