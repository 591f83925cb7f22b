"""Each row's distribution under a fit, a few draws at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from bayesrct.engines.draws import Draws
from bayesrct.engines.linked import draw_blocks
from bayesrct.errors import NotApplicableError
from bayesrct.models.outcome import HURDLE
from bayesrct.models.specification import Specification, within_squares


@dataclass(frozen=True)
class Rows:
    """Arrays (draw, row): the linear predictor, `sigma`, and a hurdle's log odds of a nonzero outcome."""

    spec: Specification
    eta: np.ndarray
    sigma: np.ndarray
    nonzero: np.ndarray

    @classmethod
    def blocks(cls, spec: Specification, draws: Draws) -> Iterator["Rows"]:
        """The rows as they were assigned, with their own groups' effects, chain after chain."""
        if any(effects is None for effects in draws.group_effects):
            raise NotApplicableError("This fit was too large to keep its groups' effects. Fit with fewer draws=.")
        matrix = spec.matrix()
        columns = [spec.matrix(term) * (term.group.codes >= 0)[:, None] for term in spec.groups]

        def predictor(part: Draws) -> np.ndarray:
            eta = part.coefficients @ matrix.T
            for term, z, effects in zip(spec.groups, columns, part.group_effects, strict=True):
                assert effects is not None
                eta += np.einsum("drq,rq->dr", effects[:, term.group.codes], z)
            return eta

        for block in draw_blocks(draws, len(spec.y)):
            sigma = spec.residual.evaluate(block.scales) * (1.0 if spec.known_sd is None else spec.known_sd)
            yield cls(spec, predictor(block), sigma, np.empty(0) if block.nonzero is None else predictor(block.nonzero))

    def log_likelihood(self) -> np.ndarray:
        """Of each observed row. A cell's is that of all its units."""
        spec, y, eta, sigma = self.spec, self.spec.y, self.eta, self.sigma
        if spec.family == "bernoulli":
            return special.log_expit((2 * y - 1) * eta)
        if spec.family == "poisson":
            return y * eta - np.exp(eta) - special.gammaln(y + 1)
        if spec.family == "negativebinomial":
            size, odds = sigma**-2.0, eta + 2 * np.log(sigma)
            ways = -special.betaln(y + 1, size) - np.log(y + size)
            return ways + y * special.log_expit(odds) + size * special.log_expit(-odds)
        if spec.family == HURDLE:
            log_y = np.log(np.where(y > 0, y, 1))
            above = special.log_expit(self.nonzero) + stats.norm.logpdf(log_y, eta, sigma) - log_y
            return np.where(y > 0, above, special.log_expit(-self.nonzero))
        squares = spec.weights * (y - eta) ** 2 + within_squares(spec.size, spec.spread)
        return -spec.weights * np.log(np.sqrt(2 * np.pi) * sigma) - squares / (2 * sigma**2)

    def replicate(self, rng: np.random.Generator) -> np.ndarray:
        """New outcomes for the same rows."""
        family, eta, sigma = self.spec.family, self.eta, self.sigma
        if family == "bernoulli":
            return (rng.logistic(eta) > 0) * 1.0
        if family == "poisson":
            return rng.poisson(np.exp(eta)) * 1.0
        if family == "negativebinomial":
            return rng.poisson(rng.gamma(sigma**-2.0, np.exp(eta) * sigma**2)) * 1.0
        if family == HURDLE:
            return (rng.logistic(self.nonzero) > 0) * rng.lognormal(eta, sigma)
        return rng.normal(eta, sigma / np.sqrt(self.spec.weights))


def dispersion(spec: Specification, draws: Draws) -> float:
    """The counts' squared residuals over the Poisson's variance: one if the model holds."""
    means = (np.exp(rows.eta) for rows in Rows.blocks(spec, draws))
    return float(np.concatenate([((spec.y - mean) ** 2).sum(axis=1) / mean.sum(axis=1) for mean in means]).mean())
