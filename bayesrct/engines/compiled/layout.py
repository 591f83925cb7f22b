"""Turn a model into the kernel's arrays, and the kernel's parameters back into draws."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesrct.design_based.groups import distinct_rows
from bayesrct.engines.compiled.coordinates import choose_arms
from bayesrct.engines.compiled.kernel import blocks
from bayesrct.engines.compiled.priors import Scalars
from bayesrct.engines.compiled.structure import Structure
from bayesrct.engines.draws import Draws
from bayesrct.engines.numerics.prior_kinds import KernelPrior, PriorKind
from bayesrct.families.base import Part
from bayesrct.families.baseline import BaselineFamily
from bayesrct.families.links import LOGIT
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.population import index_in_arm
from bayesrct.models.specification import Specification
from bayesrct.models.terms import GroupTerm, Product, Scale

# The lists to which each part adds. The first become arrays (part, arm).
_OF_ARMS = ("coordinate", "arm_scalar", "arm_prior", "arm_order", "is_normalised")
_APPENDED = (
    *_OF_ARMS,
    *("copied_place", "copied_scalar", "proxy_place", "proxy_scalar"),
    *("latent_place", "latent_sd", "loading_count", "loading_product", "loading_latent"),
    *("entry_slot", "entry_weight", "entry_product", "entry_latent"),
    *("batch_part", "batch_arm", "batch_sigma", "batch_length", "statistics_length", "statistics"),
    *("observed_row", "observed_cell", "count", "total"),
)


@dataclass
class PartLayout:
    """One part's scalars, by their use."""

    part: Part
    model: BayesianModel
    position: int
    scales: dict[str, np.ndarray] = field(default_factory=dict)
    # For each group term, the partial correlation of each pair of columns, the later one first.
    partials: dict[int, dict[tuple[int, int], int]] = field(default_factory=dict)


class CompiledLayout:
    """A model as the kernel's `arrays`, but for the Laplace fit's."""

    def __init__(self, model: BayesianModel) -> None:
        self.structure = Structure.of(model.spec)
        self.scalars = Scalars()
        self.parts: list[PartLayout] = []
        self._lists: dict[str, list[Any]] = defaultdict(list)
        for position, part in enumerate(self.structure.population.parts):
            own = PartLayout(part, model.part(part), position)
            self.parts.append(own)
            self._append(**choose_arms(own.model, part, self.structure.population, self.scalars))
            self._add_scales(own)
            self._add_plain_coefficients(own)
            self._add_latents(own)
            if part.family.sigma_adds_to_mean:
                self._add_sigma_as_noise(own)
            self._add_observations(own)
        self.arrays = self._arrays()

    def draws(self, scalar: np.ndarray, linear: np.ndarray, level: np.ndarray) -> dict[str, Draws]:
        """Each part's draws, from those of the kernel's arrays, which start with the
        axes (chain, draw).
        """
        structure = self.structure
        spec = structure.spec
        shape = scalar.shape[:2]
        found = {}
        for own, segment in zip(
            self.parts, np.split(linear, len(self.parts), axis=-1), strict=True
        ):
            signed = {
                key: scalar[..., self.scalars.position(elements)]
                for key, elements in own.scales.items()
            }
            levels = level[..., own.position, :]
            start = len(spec.arms) + len(structure.columns)
            coefficients = np.empty((*shape, len(spec.columns)))
            coefficients[..., 0] = levels[..., 0]
            coefficients[..., spec.effects] = levels[..., 1:] - levels[..., :1]
            coefficients[..., structure.columns] = segment[..., len(spec.arms) : start]
            effects: list[np.ndarray | None] = [None] * len(spec.groups)
            correlations: list[np.ndarray | None] = [None] * len(spec.groups)
            for at in structure.terms:
                term = spec.groups[at]
                stop = start + len(term.columns) * len(term.group)
                effects[at] = (
                    segment[..., start:stop].reshape(*shape, len(term.columns), -1).swapaxes(-1, -2)
                )
                start = stop
                if term.blocks:
                    # An SD that is negative reverses its correlations.
                    signs = np.concatenate(
                        [np.copysign(1, sd.evaluate(signed, slice(1))) for sd in term.sd], axis=-1
                    )
                    correlation = _correlation(len(term.columns), own.partials[at], scalar)
                    correlations[at] = correlation * signs[..., None] * signs[..., None, :]
            scales = {key: np.abs(values) for key, values in signed.items()}
            found[own.part.name] = Draws(
                coefficients, scales, group_effects=effects, correlations=correlations
            )
        return found

    def _append(self, **values: Any) -> None:
        """Lengthen some of the kernel's arrays by the same amount."""
        for name, array in zip(values, np.broadcast_arrays(*values.values()), strict=True):
            self._lists[name].append(array.ravel())

    def _add_scales(self, own: PartLayout) -> None:
        spec = own.model.spec
        unit, _ = own.part.family.link_unit(own.part.y)
        information = own.part.family.information(own.part.y, own.part.weights)
        for scale in spec.scales:
            start, asinh_scale = _typical_scale(scale, spec, unit, information)
            starts = (
                scale.typical if scale.role == "baseline" else np.full(len(scale.typical), start)
            )
            prior = own.model.prior(scale.key)
            elements = [
                self.scalars.add(
                    prior, start=start, error=start, element=element, asinh_scale=asinh_scale
                )
                for element, start in enumerate(starts)
            ]
            own.scales[scale.key] = np.array(elements)

    def _add_plain_coefficients(self, own: PartLayout) -> None:
        """The start of the part's segment of `linear`: the arms' levels, and the
        coefficients under no ridge.
        """
        structure = self.structure
        spec = own.model.spec
        unit, _ = own.part.family.link_unit(own.part.y)
        places = own.position * structure.width + np.arange(structure.first_latent)
        self._append(proxy_place=places[: len(spec.arms)])
        self._append(copied_place=places[len(spec.arms) :])
        for at in structure.plain:
            error = unit / (spec.x[:, at].std() * np.sqrt(spec.counts.sum()))
            self._append(
                copied_scalar=self.scalars.add(
                    own.model.prior(spec.columns[at].name), start=0, error=error
                )
            )

    def _add_latents(self, own: PartLayout) -> None:
        """The rest of that segment: the coefficients under a ridge, and the groups' effects."""
        structure = self.structure
        spec = own.model.spec
        latents = structure.width - structure.first_latent
        self._append(
            latent_place=own.position * structure.width
            + structure.first_latent
            + np.arange(latents)
        )
        for at in structure.ridge:
            sd = Product.shared(str(spec.columns[at].ridge), 1)
            self._append(latent_sd=self.scalars.products(sd, own.scales), loading_count=0)
        first = own.position * latents + len(structure.ridge)
        for at in structure.terms:
            term = spec.groups[at]
            own.partials[at] = self._partial_correlations(own.model, term)
            self._add_effects(own, term, own.partials[at], first)
            first += len(term.group) * len(term.columns)

    def _add_sigma_as_noise(self, own: PartLayout) -> None:
        """Put each cell's sigma in its last slot."""
        structure = self.structure
        _, slots, _ = structure.cell_shape
        sigmas, of_row = structure.population.sigmas
        of_cell = of_row[structure.cell_start[:-1]]
        products = self.scalars.products(sigmas, own.scales)[of_cell]
        self._add_entries(own, slot=slots - 1, weight=1.0, product=products)

    def _partial_correlations(
        self, model: BayesianModel, term: GroupTerm
    ) -> dict[tuple[int, int], int]:
        """Add a scalar for each."""
        scalars = {}
        for partial in model.partial_correlations(term):
            prior = self.scalars.priors.add_one(
                KernelPrior(PriorKind.SYMMETRIC_BETA, partial.shape)
            )
            scalar = self.scalars.sample(start=0, error=0.3, prior=prior, lower=-1, upper=1)
            scalars[partial.later, partial.earlier] = scalar
        return scalars

    def _add_effects(
        self, own: PartLayout, term: GroupTerm, partials: dict[tuple[int, int], int], first: int
    ) -> None:
        """A term's latents, from the position `first`, and what each adds to the cells
        in each arm.
        """
        population = self.structure.population
        cell_rows = self.structure.cell_start[:-1]
        groups = len(term.group)
        codes = term.group.codes[population.rows[cell_rows]]
        z = population.z(term)[cell_rows]
        for column, sd in enumerate(term.sd):
            # Clusters would have other SDs in other arms.
            in_arms = [
                Product(sd.keys, index_in_arm(population.spec, sd.keys, sd.index, arm))
                for arm in range(len(population.spec.arms))
            ]
            # The column loads on its own standard normal, and on those of the earlier columns of
            # its block.
            earlier = sorted(other for later, other in partials if later == column)
            loadings = []
            for other in [*earlier, column]:
                factors = tuple(
                    (partials[column, one], one != other) for one in earlier if one <= other
                )
                loadings.append(self.scalars.products(sd, own.scales, factors))
                by_arm = [self.scalars.products(one, own.scales, factors)[codes] for one in in_arms]
                entries = {"weight": z[..., column], "product": np.transpose(by_arm)}
                latent = first + other * groups + codes[:, None]
                if term.role == "site":
                    self._add_entries(own, slot=blocks.SITE_SLOT, latent=latent, **entries)
                    self._add_entries(own, slot=blocks.NOISE_SLOTS + other, **entries)
                else:
                    self._add_entries(own, slot=blocks.GROUP_SLOT, latent=latent, **entries)
            self._append(latent_sd=loadings[-1], loading_count=len(earlier))
            self._append(
                loading_product=np.transpose(loadings)[:, :-1],
                loading_latent=first
                + np.array(earlier, dtype=int) * groups
                + np.arange(groups)[:, None],
            )

    def _add_entries(
        self, own: PartLayout, *, slot: int, weight: Any, product: np.ndarray, latent: Any = None
    ) -> None:
        """Entries for each (cell, arm).

        Without a latent they add a loading, times the constant that ends them.
        """
        structure = self.structure
        arms, slots, cells = structure.cell_shape
        if latent is None:
            latent = len(structure.population.parts) * (structure.width - structure.first_latent)
        first_cell = ((own.position * arms + np.arange(arms)) * slots + slot) * cells
        place = first_cell + np.arange(cells)[:, None]
        place, weight, product, latent = np.broadcast_arrays(place, weight, product, latent)
        used = weight != 0
        self._append(
            entry_slot=place[used],
            entry_weight=weight[used],
            entry_product=product[used],
            entry_latent=latent[used],
        )

    def _add_observations(self, own: PartLayout) -> None:
        """Merge the rows that have one arm and one linear predictor, in batches by arm,
        sigma and kind.
        """
        structure = self.structure
        spec = own.model.spec
        family = own.part.family
        used = own.part.weights > 0
        rows = structure.population.members[used]
        arms = spec.arms.codes[used]
        weights = own.part.weights[used]
        response = family.response(own.part.y[used])
        sigmas = self.scalars.products(spec.residual, own.scales)[used]
        kinds = family.kinds(own.part.y[used])
        firsts, batches = distinct_rows(np.column_stack([arms, sigmas, kinds]))
        for batch, first in enumerate(firsts):
            inside = batches == batch
            merged, members = np.unique(rows[inside], return_inverse=True)
            count = np.bincount(members, weights[inside])
            total = np.bincount(members, weights[inside] * response[inside])
            statistics = np.append(
                kinds[first], family.statistics(response[inside], (total / count)[members])
            )
            self._append(batch_part=own.position, batch_arm=arms[first], batch_sigma=sigmas[first])
            self._append(batch_length=len(merged), statistics_length=len(statistics))
            self._append(statistics=statistics)
            self._append(observed_row=merged, count=count, total=total)
            if spec.site_term is not None:
                self._append(observed_cell=structure.row_cell[merged])

    def _arrays(self) -> dict[str, Any]:
        structure = self.structure
        parts = [own.part for own in self.parts]
        arrays = {
            name: np.concatenate(self._lists[name] or [np.empty(0, dtype=int)])
            for name in _APPENDED
        }
        arrays["copied_scalar"] = self.scalars.position(arrays["copied_scalar"])
        arrays["arm_scalar"] = self.scalars.position(arrays["arm_scalar"])
        arrays |= {name: arrays[name].reshape(len(parts), -1) for name in _OF_ARMS}
        arrays["loading_start"] = np.r_[0, arrays.pop("loading_count").cumsum()]
        arrays["batch_start"] = np.r_[0, arrays.pop("batch_length").cumsum()]
        arrays["statistics_start"] = np.r_[0, arrays.pop("statistics_length").cumsum()]
        signs = {True: 1.0, False: -1.0, None: 0.0}
        loss = next((at for at, part in enumerate(parts) if part.sign < 0), len(parts))
        has_sites = structure.spec.site_term is not None
        of_parts: dict[str, Any] = {
            "is_logit": [part.family.link is LOGIT for part in parts],
            "is_noisy": [has_sites or part.family.sigma_adds_to_mean for part in parts],
            "given": [[signs[part.given.get(other.name)] for other in parts] for part in parts],
            "less": [loss if part.sign > 0 else len(parts) for part in parts],
        }
        arrays |= of_parts | structure.arrays(len(parts)) | self.scalars.arrays()
        arrays["baseline"] = self._baseline_range()
        # The kernel takes the entries product by product.
        order = np.argsort(arrays["entry_product"], kind="stable")
        arrays |= {
            name: arrays[name][order] for name in ("entry_slot", "entry_weight", "entry_latent")
        }
        arrays["entry_start"] = np.searchsorted(
            arrays.pop("entry_product")[order], np.arange(len(arrays["factor"]) + 1)
        )
        arrays["state_header"], length = blocks.STATE.header(self._state_shapes(arrays))
        arrays["state_length"] = np.array([length])
        return arrays

    def _baseline_range(self) -> np.ndarray:
        main = self.parts[-1]
        if not isinstance(main.part.family, BaselineFamily):
            return np.empty(0, dtype=int)
        positions = self.scalars.position(main.scales[main.part.family.baseline_key])
        return np.array([positions[0], positions[-1] + 1])

    def _state_shapes(self, arrays: dict[str, Any]) -> dict[str, tuple[int, ...]]:
        parts = len(self.parts)
        arms = len(self.structure.spec.arms)
        rows = len(self.structure.population.rows)
        sampled = len(arrays["centre"])
        latents = len(arrays["latent_place"])
        return {
            "unbounded": (sampled,),
            "jacobian": (sampled,),
            "scalar": (sampled + len(arrays["constants"]),),
            "product": (len(arrays["factor"]),),
            "standard": (latents + 1,),
            "distance": (latents,),
            "width": (latents,),
            "surprise": (latents,),
            "linear": (parts * self.structure.width,),
            "cell": (parts, *self.structure.cell_shape),
            "level": (parts, arms),
            "mean": (parts + 1, arms),
            "rise": (parts, arms),
            "eta": (parts, arms, rows),
            "rows": (parts, arms, rows),
            "noise_sd": (rows,),
            "cell_sd": (self.structure.cell_shape[-1],),
            "observed_eta": (len(arrays["count"]),),
        }


def _typical_scale(
    scale: Scale, spec: Specification, unit: float, information: np.ndarray
) -> tuple[float, float]:
    """Where a scale's search starts, and its asinh scale: the error of its latents, or 0."""
    for term in spec.groups:
        for column, sd, z in zip(term.columns, term.sd, spec.matrix(term).T, strict=True):
            if sd.keys[0] == scale.key:
                start = 0.5 * unit / (column.sd or 1.0)
                if term.blocks and len(scale.typical) > 1:
                    # SDs that share a correlation can't change sign one at a time.
                    return start, 0.0
                return start, 1 / np.sqrt(information @ z**2 / len(term.group) + 0.01 / start**2)
    if scale.role == "ridge":
        return 0.1 * unit, 1 / np.sqrt(information.sum())
    return (1.0 if "_ratio(" in scale.key else unit), 0.0


def _correlation(size: int, partials: dict[tuple[int, int], int], scalar: np.ndarray) -> np.ndarray:
    """Draws of a correlation matrix, through the Cholesky factor that its partial
    correlations give.
    """
    factor = np.tile(np.eye(size), (*scalar.shape[:2], 1, 1))
    for (later, earlier), position in sorted(partials.items()):
        partial = scalar[..., position]
        factor[..., later, earlier] = partial * factor[..., later, later]
        factor[..., later, later] *= np.sqrt(1 - partial**2)
    return factor @ factor.swapaxes(-1, -2)
