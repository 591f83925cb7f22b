"""Impute each unit's outcome in the other arm, with its two residuals bivariate normal.

This is the shape of Imbens and Rubin (2015), chapter 8, and of Iacovone, McKenzie and Meager, equation 5.1.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesrct.estimands.individual.units import ComparedUnits
from bayesrct.models.specification import Product
from bayesrct.posterior.arrays import flat


def normal_effects(units: ComparedUnits, rho: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Draws of the units' effects, a block at a time. `rho` is a column with a correlation for each draw."""
    spec = units.spec
    model = units.outcome_model
    sign = np.where(units.treated, 1.0, -1.0)
    residual_sds = _BothArms.of(units, spec.residual, spec.arms.codes, units.rows)
    cluster_sds = {}
    for at, term in enumerate(spec.groups):
        if term.role == "cluster" and term.intercept_only:
            cluster_sds[at] = _BothArms.of(units, term.sd[0], term.group.per_group(spec.arms.codes), slice(None))

    for block in units.blocks():
        scales = {key: flat(values)[block] for key, values in model.scales.items()}
        effects = units.expected_effects(block)
        # A cluster, like a unit, is seen in one arm only, so its level in the other is imputed too.
        for at, sds in cluster_sds.items():
            levels = model.group_effects[at]
            assert levels is not None
            codes = spec.groups[at].group.codes[units.rows]
            difference = sds.seen_less_imputed(flat(levels)[block, :, 0], scales, rho[block], rng)
            effects += (codes >= 0) * sign * difference[:, codes]
        yield effects + sign * residual_sds.seen_less_imputed(units.residuals(block), scales, rho[block], rng)


@dataclass(frozen=True)
class _BothArms:
    """The SDs of some rows or clusters in their own arm, and in the other."""

    own: Product
    other: Product

    @classmethod
    def of(cls, units: ComparedUnits, sd: Product, arms: np.ndarray, items: np.ndarray | slice) -> "_BothArms":
        spec = units.spec
        other_arm = np.where(arms > 0, 0, units.arm)
        other = sd.index.copy()
        for scale in spec.scales:
            if scale.key in sd.keys and scale.by == spec.arms.name:
                # A ratio has no element for the control arm.
                skipped = len(spec.arms) - len(scale.typical)
                other[:, sd.keys.index(scale.key)] = other_arm - skipped
        return cls(own=Product(sd.keys, sd.index[items]), other=Product(sd.keys, other[items]))

    def seen_less_imputed(
        self, seen: np.ndarray, scales: dict[str, np.ndarray], rho: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A residual in its own arm, less a draw of what it would have been in the other."""
        own_sd = self.own.evaluate(scales)
        # A cluster SD may be fixed at zero.
        standard = np.divide(seen, own_sd, out=np.zeros_like(seen), where=own_sd > 0)
        imputed = rho * standard + np.sqrt(1 - rho**2) * rng.standard_normal(seen.shape)
        return seen - self.other.evaluate(scales) * imputed
