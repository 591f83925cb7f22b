"""Each row's distribution under a fit, a few draws at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.errors import NotApplicableError
from bayesrct.engines.draws import Draws
from bayesrct.families import get_family
from bayesrct.families.base import Fitted, Part
from bayesrct.families.baseline import BaselineFamily
from bayesrct.models.priors.links import parts_of
from bayesrct.models.reviews.rotation import draw_errors
from bayesrct.models.specification import Specification, within_squares
from bayesrct.posterior.prediction import draw_blocks


@dataclass(frozen=True)
class Rows:
    """Some draws of the rows' linear predictors and sigmas."""

    spec: Specification
    fitted: Fitted

    @classmethod
    def blocks(cls, spec: Specification, draws: Draws) -> Iterator["Rows"]:
        """The rows as they were assigned, with their own groups' effects, chain after chain."""
        if any(effects is None for effects in draws.group_effects):
            raise NotApplicableError("This fit was too large to keep its groups' effects. Fit with fewer draws=.")
        matrix = spec.matrix()
        columns = [spec.matrix(term) * (term.group.codes >= 0)[:, None] for term in spec.groups]
        known_sd = 1.0 if spec.known_sd is None else spec.known_sd

        def fitted(part: Part, block: Draws) -> Fitted:
            own = block.part(part.name)
            eta = own.coefficients @ matrix.T
            if spec.offset is not None:
                eta += spec.offset
            for term, z, effects in zip(spec.groups, columns, own.group_effects, strict=True):
                assert effects is not None
                eta += np.einsum("drq,rq->dr", effects[:, term.group.codes], z)
            sigma = spec.residual.evaluate(own.scales) * known_sd if part.family.has_sigma else np.ones(1)
            if not isinstance(part.family, BaselineFamily):
                return Fitted(eta=eta, sigma=sigma)
            baseline = part.family.baseline(part.y, own.scales[part.family.baseline_key])
            return Fitted(eta=eta, sigma=sigma, steps=part.family.steps(part.y), baseline=baseline)

        *others, main = parts_of(spec)
        for block in draw_blocks(draws, len(spec.y)):
            parts = {part.name: fitted(part, block) for part in others}
            yield cls(spec, replace(fitted(main, block), parts=parts))

    def log_likelihood(self) -> np.ndarray:
        """Of each observed row. A cell's is that of all its units."""
        spec = self.spec
        if spec.error_correlation is not None:
            raise NotApplicableError(
                "A study's estimates have correlated errors, so no row has a likelihood of its own. Leave out whole "
                "studies, with leave_one_site_out() or rct.compare_site_models."
            )
        family = get_family(spec.family)
        log_likelihood = family.log_likelihood(spec.modelled, spec.counts, self.fitted)
        if family.is_linear:
            log_likelihood -= within_squares(spec.size, spec.cell_sd) / (2 * self.fitted.sigma**2)
        return log_likelihood

    def replicate(self, rng: np.random.Generator) -> np.ndarray:
        """New outcomes for the same rows."""
        if self.spec.error_correlation is not None:
            return self.fitted.eta + draw_errors(self.spec, len(self.fitted.eta), rng)
        return get_family(self.spec.family).replicate(self.spec.counts, self.fitted, rng)
