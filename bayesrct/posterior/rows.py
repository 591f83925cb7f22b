"""Each row's distribution under a fit, a few draws at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.errors import NotApplicableError
from bayesrct.design_based.groups import distinct_rows
from bayesrct.engines.draws import Draws
from bayesrct.families import get_family
from bayesrct.families.base import Fitted, Part
from bayesrct.families.baseline import BaselineFamily
from bayesrct.models.priors.links import parts_of
from bayesrct.models.reviews.rotation import draw_errors
from bayesrct.models.specification import ReviewSpecification, Specification, has_correlated_errors
from bayesrct.posterior.prediction import draw_blocks
from bayesrct.posterior.predictor import Predictor


@dataclass(frozen=True)
class FittedRows:
    """Some draws of the linear predictors and sigmas of some `rows`."""

    spec: Specification
    fitted: Fitted
    rows: np.ndarray | slice

    @classmethod
    def blocks(cls, spec: Specification, draws: Draws) -> Iterator["FittedRows"]:
        """Under all the draws in turn, chain after chain."""
        return map(RowsUnder(spec, draws).of_block, draw_blocks(draws, len(spec.y)))

    def log_likelihood(self) -> np.ndarray:
        """Of each observed row. A cell's is that of all its units."""
        spec = self.spec
        if has_correlated_errors(spec):
            raise NotApplicableError(
                "A study's estimates have correlated errors, so no row has a likelihood of its "
                "own. Leave out whole studies, with leave_one_site_out() or "
                "rct.compare_site_models."
            )
        family = get_family(spec.family)
        rows = self.rows
        log_likelihood = family.log_likelihood(spec.modelled[rows], spec.counts[rows], self.fitted)
        if family.is_linear and spec.within.any():
            log_likelihood -= spec.within[rows] / (2 * self.fitted.sigma**2)
        return log_likelihood

    def replicate(self, rng: np.random.Generator) -> np.ndarray:
        """New outcomes for the same rows."""
        if has_correlated_errors(self.spec):
            errors = draw_errors(self.spec.as_review(), len(self.fitted.eta), rng)
            return self.fitted.eta + errors[:, self.rows]
        return get_family(self.spec.family).replicate(self.spec.counts[self.rows], self.fitted, rng)


class RowsUnder:
    """The rows as they were assigned, with their own groups' effects, under a fit's `draws`."""

    def __init__(
        self, spec: Specification, draws: Draws, rows: np.ndarray | slice = slice(None)
    ) -> None:
        if any(effects is None for effects in draws.group_effects):
            raise NotApplicableError(
                "This fit was too large to keep its groups' effects. Fit with fewer draws=."
            )
        self.spec = spec
        self.draws = draws
        self._parts = parts_of(spec)
        self._rows = rows
        self._predictor = Predictor.of(spec, spec.matrix, rows)
        self._residual = replace(spec.residual, index=spec.residual.index[rows])

    def distinct(self) -> tuple["RowsUnder", np.ndarray]:
        """The rows that differ in their likelihood, and which of those each row is."""
        spec, rows = self.spec, self._rows
        known = [spec.modelled, spec.counts, spec.within, spec.precision]
        known += [] if spec.offset is None else [spec.offset]
        table = np.column_stack(
            [self._predictor.members, self._residual.index, *(own[rows] for own in known)]
        )
        first, members = distinct_rows(table)
        return RowsUnder(spec, self.draws, np.arange(len(spec.y))[rows][first]), members

    def at(self, positions: slice) -> FittedRows:
        """Under some of the draws, counted chain after chain."""
        return self.of_block(self.draws.block(positions))

    def of_block(self, block: Draws) -> FittedRows:
        """Under draws with one leading axis."""
        *others, main = self._parts
        parts = {part.name: self._fitted(part, block) for part in others}
        return FittedRows(self.spec, replace(self._fitted(main, block), parts=parts), self._rows)

    def _fitted(self, part: Part, block: Draws) -> Fitted:
        spec = self.spec
        own = block.part(part.name)
        eta = self._predictor.at(own)
        if spec.offset is not None:
            eta += spec.offset[self._rows]
        sigma = self._residual.evaluate(own.scales) if part.family.has_sigma else np.ones(1)
        if isinstance(spec, ReviewSpecification):
            sigma = sigma * spec.known_sd[self._rows]
        if not isinstance(part.family, BaselineFamily):
            return Fitted(eta=eta, sigma=sigma)
        baseline = part.family.baseline(part.y, own.scales[part.family.baseline_key])
        return Fitted(eta=eta, sigma=sigma, steps=part.family.steps(part.y), baseline=baseline)
