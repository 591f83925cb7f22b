"""Turn a problem into the kernel's arrays, and the kernel's parameters back into draws."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from bayesrct.engines.compiled import kernel
from bayesrct.engines.compiled.coordinates import Arms, choose_arms
from bayesrct.engines.compiled.priors import Scalars
from bayesrct.engines.draws import Draws
from bayesrct.engines.population import Population, distinct_rows
from bayesrct.families.base import Part
from bayesrct.families.links import LOGIT
from bayesrct.models.specification import GroupTerm, Product, Scale, Specification
from bayesrct.priors.density import arguments
from bayesrct.priors.problem import Problem

# The lists to which each part adds.
_APPENDED = (
    *("copied_place", "copied_scalar", "proxy_place", "proxy_scalar"),
    *("latent_place", "latent_sd", "loading_count", "loading_product", "loading_latent"),
    *("entry_slot", "entry_weight", "entry_product", "entry_latent"),
    *("batch_part", "batch_arm", "batch_sigma", "batch_length", "statistics_length", "statistics"),
    *("observed_row", "observed_cell", "count", "total"),
)


@dataclass(frozen=True)
class Structure:
    """What all parts share: the rows and their cells, and the order of each part's stretch of `linear`.

    That is the arms' levels, the `plain` columns, the `ridge` columns, then the effects of each of `terms`, column
    after column. Coarse terms come first, so that fine ones can be centred on them.
    """

    population: Population
    plain: list[int]
    ridge: list[int]
    terms: list[int]
    cell_start: np.ndarray

    @classmethod
    def of(cls, spec: Specification) -> "Structure":
        """Merge identical rows, and find their cells."""
        population = Population.of(spec)
        covariates = [at for at, column in enumerate(spec.columns) if column.role not in ("intercept", "effect")]
        shared = [population.sigmas[1]]
        for term in spec.groups:
            shared += [term.group.codes[population.rows], term.z[population.rows]]
        changes = np.diff(np.column_stack(shared), axis=0).any(axis=1)
        return cls(
            population=population,
            plain=[at for at in covariates if spec.columns[at].ridge is None],
            ridge=[at for at in covariates if spec.columns[at].ridge is not None],
            terms=sorted(range(len(spec.groups)), key=lambda at: len(spec.groups[at].group)),
            cell_start=np.flatnonzero(np.r_[True, changes, True]),
        )

    @property
    def spec(self) -> Specification:
        """The whole model's."""
        return self.population.spec

    @property
    def columns(self) -> list[int]:
        """The covariates and moderators, in their order in `linear`."""
        return self.plain + self.ridge

    @property
    def first_latent(self) -> int:
        """The position of the first coefficient under a ridge."""
        return len(self.spec.arms) + len(self.plain)

    @property
    def block_sizes(self) -> list[int]:
        """The latents in blocks, no two members of which share a row."""
        groups = [self.spec.groups[at] for at in self.terms]
        return [1] * len(self.ridge) + [len(term.group) for term in groups for _ in term.columns]

    @property
    def width(self) -> int:
        """The length of each part's stretch."""
        return self.first_latent + sum(self.block_sizes)

    @property
    def cell_shape(self) -> tuple[int, int, int]:
        """Arms, slots and cells. The last slot is for sigma."""
        site = self.spec.site_term
        slots = kernel.NOISE_SLOTS + (0 if site is None else len(site.columns)) + 1
        return len(self.spec.arms), slots, len(self.cell_start) - 1

    @property
    def row_cell(self) -> np.ndarray:
        """The cell of each row."""
        return np.repeat(np.arange(len(self.cell_start) - 1), np.diff(self.cell_start))

    def design(self, rows: np.ndarray, arms: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """The matrices that take the levels and coefficients, and the groups' effects, to some rows in given arms."""
        spec = self.spec
        x = self.population.x[rows] * self.population.mask(spec.columns).T[arms]
        dense = np.column_stack([np.eye(len(spec.arms))[arms], x[:, self.columns]])
        values = [np.empty((len(rows), 0))]
        places = [np.empty((len(rows), 0), dtype=int)]
        effects = 0
        for at in self.terms:
            term = spec.groups[at]
            codes = np.maximum(term.group.codes[self.population.rows[rows]], 0)
            values.append(self.population.z(term)[rows, arms])
            places.append(effects + codes[:, None] + len(term.group) * np.arange(len(term.columns)))
            effects += len(term.group) * len(term.columns)
        z = np.hstack(values)
        starts = np.arange(len(rows) + 1) * z.shape[1]
        return dense, sparse.csr_array((z.ravel(), np.hstack(places).ravel(), starts), (len(rows), effects))

    def arrays(self, parts: int) -> dict[str, Any]:
        """The kernel's arrays of rows. A short bundle is filled up with columns of zeros."""
        spec = self.spec
        x = self.population.x
        bundles = []
        for arm in range(len(spec.arms)):
            own = [place for place, at in enumerate(self.columns) if spec.columns[at].arm == arm]
            bundles += [(arm, list(places)) for places in itertools.batched(own, kernel.BUNDLE)]
        values = np.zeros((len(bundles), kernel.BUNDLE, len(x)))
        bundle_place = np.zeros((len(bundles), kernel.BUNDLE), dtype=int)
        for at, (_, places) in enumerate(bundles):
            values[at, : len(places)] = x[:, np.take(self.columns, places)].T
            bundle_place[at, : len(places)] = len(spec.arms) + np.array(places)
        return {
            "cell_start": self.cell_start,
            "row_cell": self.row_cell,
            "weights": self.population.weights,
            "offset": self.population.offset,
            "x": values,
            "bundle_arm": [arm for arm, _ in bundles],
            "bundle_place": bundle_place + self.width * np.arange(parts)[:, None, None],
        }


@dataclass
class PartLayout:
    """One part's scalars, by their use, and its merged observations."""

    part: Part
    problem: Problem
    position: int
    arms: Arms
    scales: dict[str, np.ndarray] = field(default_factory=dict)
    # For each group term, the partial correlation of each pair of columns, the later one first.
    partials: dict[int, dict[tuple[int, int], int]] = field(default_factory=dict)
    observed_row: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))
    observed_arm: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))


class Layout:
    """A problem as the kernel's `arrays`, but for the Laplace fit's."""

    def __init__(self, problem: Problem) -> None:
        self.structure = Structure.of(problem.spec)
        self.scalars = Scalars()
        self.parts: list[PartLayout] = []
        self._lists: dict[str, list[Any]] = defaultdict(list)
        for position, part in enumerate(self.structure.population.parts):
            own = problem.part(part)
            arms = choose_arms(own, part, self.structure.population, self.scalars)
            self.parts.append(PartLayout(part=part, problem=own, position=position, arms=arms))
            self._add_parameters(self.parts[-1])
            self._add_observations(self.parts[-1])
        self.arrays = self._arrays()

    def draws(self, scalar: np.ndarray, linear: np.ndarray, level: np.ndarray) -> dict[str, Draws]:
        """Each part's draws, from those of the kernel's arrays, which start with the axes (chain, draw)."""
        structure = self.structure
        spec = structure.spec
        shape = scalar.shape[:2]
        found = {}
        for own, stretch in zip(self.parts, np.split(linear, len(self.parts), axis=-1), strict=True):
            signed = {key: scalar[..., self.scalars.position(elements)] for key, elements in own.scales.items()}
            levels = level[..., own.position, :]
            start = len(spec.arms) + len(structure.columns)
            coefficients = np.empty((*shape, len(spec.columns)))
            coefficients[..., 0] = levels[..., 0]
            coefficients[..., spec.effects] = levels[..., 1:] - levels[..., :1]
            coefficients[..., structure.columns] = stretch[..., len(spec.arms) : start]
            effects: list[np.ndarray | None] = [None] * len(spec.groups)
            correlations: list[np.ndarray | None] = [None] * len(spec.groups)
            for at in structure.terms:
                term = spec.groups[at]
                stop = start + len(term.columns) * len(term.group)
                effects[at] = stretch[..., start:stop].reshape(*shape, len(term.columns), -1).swapaxes(-1, -2)
                start = stop
                if term.blocks:
                    signs = np.concatenate([np.copysign(1, sd.evaluate(signed, slice(1))) for sd in term.sd], axis=-1)
                    correlation = _correlation(len(term.columns), own.partials[at], scalar)
                    correlations[at] = correlation * signs[..., None] * signs[..., None, :]
            scales = {key: np.abs(values) for key, values in signed.items()}
            found[own.part.name] = Draws(coefficients, scales, effects, correlations)
        return found

    def _append(self, **values: Any) -> None:
        """Lengthen some of the kernel's arrays by the same amount."""
        for name, array in zip(values, np.broadcast_arrays(*values.values()), strict=True):
            self._lists[name].append(array.ravel())

    def _add_parameters(self, own: PartLayout) -> None:
        structure = self.structure
        spec = own.problem.spec
        unit, _ = own.part.family.link_unit(own.part.y)
        information = own.part.family.information(own.part.y, own.part.weights)
        for scale in spec.scales:
            start, knee = _typical_scale(scale, spec, unit, information)
            prior = own.problem.prior(scale.key)
            elements = [
                self.scalars.add(prior, start=start, error=start, element=element, knee=knee)
                for element in range(len(scale.typical))
            ]
            own.scales[scale.key] = np.array(elements)
        places = own.position * structure.width + np.arange(structure.first_latent)
        self._append(proxy_place=places[: len(spec.arms)], proxy_scalar=own.arms.proxies)
        self._append(copied_place=places[len(spec.arms) :])
        for at in structure.plain:
            error = unit / (spec.x[:, at].std() * np.sqrt(spec.weights.sum()))
            self._append(copied_scalar=self.scalars.add(own.problem.prior(spec.columns[at].name), start=0, error=error))
        latents = structure.width - structure.first_latent
        self._append(latent_place=own.position * structure.width + structure.first_latent + np.arange(latents))
        for at in structure.ridge:
            sd = Product.shared(str(spec.columns[at].ridge), 1)
            self._append(latent_sd=self.scalars.products(sd, own.scales), loading_count=0)
        first = own.position * latents + len(structure.ridge)
        for at in structure.terms:
            term = spec.groups[at]
            own.partials[at] = self._partial_correlations(own.problem, term)
            self._add_effects(own, term, own.partials[at], first)
            first += len(term.group) * len(term.columns)
        if own.part.family.sigma_adds_to_mean:
            sigmas, of_row = structure.population.sigmas
            products = self.scalars.products(sigmas, own.scales)[of_row[structure.cell_start[:-1]]]
            self._add_entries(own, slot=structure.cell_shape[1] - 1, weight=1.0, product=products)

    def _partial_correlations(self, problem: Problem, term: GroupTerm) -> dict[tuple[int, int], int]:
        """Under an LKJ prior they are independent (Lewandowski, Kurowicka and Joe 2009)."""
        partials = {}
        for block in term.blocks:
            eta = (arguments(problem.prior(term.cor_key)) or {})["eta"].item()
            for earlier, later in itertools.combinations(range(len(block)), 2):
                prior = self.scalars.priors.add_partial_correlation(eta + (len(block) - 2 - earlier) / 2)
                scalar = self.scalars.sample(start=0, error=0.3, prior=prior, lower=-1, upper=1)
                partials[block[later], block[earlier]] = scalar
        return partials

    def _add_effects(self, own: PartLayout, term: GroupTerm, partials: dict[tuple[int, int], int], first: int) -> None:
        """A term's latents, from the position `first`, and what each adds to the cells in each arm."""
        population = self.structure.population
        cell_rows = self.structure.cell_start[:-1]
        groups = len(term.group)
        codes = term.group.codes[population.rows[cell_rows]]
        z = population.z(term)[cell_rows]
        for column, sd in enumerate(term.sd):
            # The column loads on its own standard normal, and on those of the earlier columns of its block.
            earlier = sorted(other for later, other in partials if later == column)
            loadings = []
            for other in [*earlier, column]:
                factors = tuple((partials[column, one], one != other) for one in earlier if one <= other)
                loadings.append(self.scalars.products(sd, own.scales, factors))
                by_arm = [
                    self.scalars.products(_in_arm(sd, arm), own.scales, factors)[codes]
                    for arm in range(len(population.spec.arms))
                ]
                entries = {"weight": z[..., column], "product": np.transpose(by_arm)}
                latent = first + other * groups + codes[:, None]
                if term.role == "site":
                    self._add_entries(own, slot=kernel.SITE_SLOT, latent=latent, **entries)
                    self._add_entries(own, slot=kernel.NOISE_SLOTS + other, **entries)
                else:
                    self._add_entries(own, slot=kernel.GROUP_SLOT, latent=latent, **entries)
            self._append(latent_sd=loadings[-1], loading_count=len(earlier))
            self._append(
                loading_product=np.transpose(loadings)[:, :-1],
                loading_latent=first + np.array(earlier, dtype=int) * groups + np.arange(groups)[:, None],
            )

    def _add_entries(self, own: PartLayout, *, slot: int, weight: Any, product: np.ndarray, latent: Any = None) -> None:
        """Entries for each (cell, arm). Without a latent they add a loading, times the constant that ends them."""
        structure = self.structure
        arms, slots, cells = structure.cell_shape
        if latent is None:
            latent = len(structure.population.parts) * (structure.width - structure.first_latent)
        place = ((own.position * arms + np.arange(arms)) * slots + slot) * cells + np.arange(cells)[:, None]
        place, weight, product, latent = np.broadcast_arrays(place, weight, product, latent)
        used = weight != 0
        self._append(
            entry_slot=place[used], entry_weight=weight[used], entry_product=product[used], entry_latent=latent[used]
        )

    def _add_observations(self, own: PartLayout) -> None:
        """Merge the rows that have one arm and one linear predictor, in batches by arm and sigma."""
        structure = self.structure
        spec = own.problem.spec
        family = own.part.family
        used = own.part.weights > 0
        rows = structure.population.members[used]
        arms = spec.arms.codes[used]
        weights = own.part.weights[used]
        response = family.response(own.part.y[used])
        sigmas = self.scalars.products(spec.residual, own.scales)[used]
        firsts, batches = distinct_rows(np.column_stack([arms, sigmas]))
        for batch, first in enumerate(firsts):
            inside = batches == batch
            merged, members = np.unique(rows[inside], return_inverse=True)
            count = np.bincount(members, weights[inside])
            total = np.bincount(members, weights[inside] * response[inside])
            statistics = family.statistics(response[inside], (total / count)[members])
            self._append(batch_part=own.position, batch_arm=arms[first], batch_sigma=sigmas[first])
            self._append(batch_length=len(merged), statistics_length=len(statistics))
            self._append(statistics=statistics)
            self._append(observed_row=merged, count=count, total=total)
            if spec.site_term is not None:
                self._append(observed_cell=structure.row_cell[merged])
            own.observed_row = np.r_[own.observed_row, merged]
            own.observed_arm = np.r_[own.observed_arm, np.full(len(merged), arms[first])]

    def _arrays(self) -> dict[str, Any]:
        structure = self.structure
        parts = [own.part for own in self.parts]
        arrays = {name: np.concatenate(self._lists[name] or [np.empty(0, dtype=int)]) for name in _APPENDED}
        arrays["copied_scalar"] = self.scalars.position(arrays["copied_scalar"])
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
            "coordinate": [own.arms.coordinates for own in self.parts],
            "arm_scalar": self.scalars.position([own.arms.scalars for own in self.parts]),
            "arm_prior": [own.arms.priors for own in self.parts],
            "arm_order": [own.arms.order for own in self.parts],
            "is_normalised": [own.arms.is_normalised for own in self.parts],
        }
        arrays |= of_parts | structure.arrays(len(parts)) | self.scalars.arrays()
        order = np.argsort(arrays["entry_product"], kind="stable")
        arrays |= {name: arrays[name][order] for name in ("entry_slot", "entry_weight", "entry_latent")}
        arrays["entry_start"] = np.searchsorted(
            arrays.pop("entry_product")[order], np.arange(len(arrays["factor"]) + 1)
        )
        arrays["state_header"], length = kernel.STATE.header(self._state_shapes(arrays))
        arrays["state_length"] = np.array([length])
        return arrays

    def _state_shapes(self, arrays: dict[str, Any]) -> dict[str, tuple[int, ...]]:
        parts = len(self.parts)
        arms = len(self.structure.spec.arms)
        rows = len(self.structure.population.rows)
        sampled = len(arrays["centre"])
        latents = len(arrays["latent_place"])
        return {
            "unbounded": (sampled,),
            "stretch": (sampled,),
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


def _typical_scale(scale: Scale, spec: Specification, unit: float, information: np.ndarray) -> tuple[float, float]:
    """Where the search for a scale starts, and its knee: the standard error of the latents whose SD it is, or 0."""
    for term in spec.groups:
        for column, sd, z in zip(term.columns, term.sd, spec.matrix(term).T, strict=True):
            if sd.keys[0] == scale.key:
                start = 0.5 * unit / (column.spread or 1.0)
                if term.blocks and len(scale.typical) > 1:
                    # SDs that share a correlation can't change sign one at a time.
                    return start, 0.0
                return start, 1 / np.sqrt(information @ z**2 / len(term.group) + 0.01 / start**2)
    if scale.role == "ridge":
        return 0.1 * unit, 1 / np.sqrt(information.sum())
    return (1.0 if "_ratio(" in scale.key else unit), 0.0


def _in_arm(sd: Product, arm: int) -> Product:
    """The SDs that clusters would have in one arm. Other groups' are the same in all."""
    if not sd.keys[-1].startswith("sd_ratio("):
        return sd
    index = sd.index.copy()
    index[:, -1] = arm - 1
    return Product(sd.keys, index)


def _correlation(size: int, partials: dict[tuple[int, int], int], scalar: np.ndarray) -> np.ndarray:
    """Draws of a correlation matrix, through the Cholesky factor that its partial correlations give."""
    factor = np.tile(np.eye(size), (*scalar.shape[:2], 1, 1))
    for (later, earlier), position in sorted(partials.items()):
        partial = scalar[..., position]
        factor[..., later, earlier] = partial * factor[..., later, later]
        factor[..., later, later] *= np.sqrt(1 - partial**2)
    return factor @ factor.swapaxes(-1, -2)
