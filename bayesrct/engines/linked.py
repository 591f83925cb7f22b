"""Effects in outcome units from a model with a link, computed within each draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.engines.draws import Draws
from bayesrct.engines.estimands import Estimands, site_loading
from bayesrct.engines.kernels import hurdle_quantiles, mean_chance
from bayesrct.engines.population import Population
from bayesrct.models.outcome import HURDLE
from bayesrct.models.specification import Specification
from bayesrct.priors.problem import Problem
from bayesrct.progress import progress_bar

_BLOCK_CELLS = 500_000
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
# Takes a function's values at the nodes to its coefficients on the orthonormal Hermite polynomials.
_TO_HERMITE = (
    np.polynomial.hermite_e.hermevander(_NODES, len(_NODES) - 1)
    * (_WEIGHTS / _WEIGHTS.sum())[:, None]
    / np.sqrt(special.factorial(np.arange(len(_NODES))))
)


def linked_estimands(problem: Problem, draws: Draws, rng: np.random.Generator) -> Estimands:
    """The estimands of a Bernoulli, count or hurdle model."""
    spec = problem.spec
    if spec.site_term is None:
        found = [contrasts_of(over_draws(spec, draws, Outcomes.average)[0])]
    else:
        *means, sd = over_draws(
            spec, draws, Outcomes.average, Outcomes.sites, lambda block: block.new_site(rng), Outcomes.site_sd
        )
        average, sites, new_site = map(contrasts_of, means)
        found = [average, sites, sd, new_site]
    for arm, at in enumerate(spec.effects, start=1):
        # Rounding would otherwise scatter a fixed effect to both sides of its value.
        if (prior := problem.prior(spec.columns[at].name)).name == "DiracDelta":
            found[0][..., arm] = np.squeeze(prior.args["c"])
    return Estimands(*found)


def over_draws(spec: Specification, draws: Draws, *questions: Callable[["Outcomes"], np.ndarray]) -> list[np.ndarray]:
    """Each question's answers, from (chain, draw), in memory that does not grow with rows times draws."""
    population = Population.of(spec)
    blocks = (Outcomes.of(population, block) for block in draw_blocks(draws, len(population.rows) * len(spec.arms)))
    answers = zip(*([question(block) for question in questions] for block in blocks), strict=True)
    return [np.concatenate(parts).reshape(*draws.coefficients.shape[:2], *parts[0].shape[1:]) for parts in answers]


def draw_blocks(draws: Draws, width: int) -> Iterator[Draws]:
    """A few draws at a time, chain after chain, with one leading axis. Each will be spread over `width` cells."""
    chains, length = draws.coefficients.shape[:2]
    step = max(_BLOCK_CELLS // width, 1)
    with progress_bar(chains * length, "Outcomes") as bar:
        for chain in range(chains):
            for start in range(0, length, step):
                yield _take(draws, (chain, slice(start, start + step)))
                bar.update(min(step, length - start))


def _take(draws: Draws, index: tuple[int, slice]) -> Draws:
    return Draws(
        draws.coefficients[index],
        {key: values[index] for key, values in draws.scales.items()},
        [None if values is None else values[index] for values in draws.group_effects],
        [None if values is None else values[index] for values in draws.correlations],
        nonzero=None if draws.nonzero is None else _take(draws.nonzero, index),
    )


@dataclass(frozen=True)
class _Latent:
    """One linear predictor as (draw, row, arm), without its sites' effects.

    Those are the columns `z` (row, arm, column) times a site's effects: `own` (draw, row, column) for the row's site,
    or `loading` (draw, column, column) times standard normals for a site of the population.
    """

    eta: np.ndarray
    z: np.ndarray
    own: np.ndarray
    loading: np.ndarray

    @classmethod
    def of(cls, population: Population, draws: Draws) -> "_Latent":
        spec, rows = population.spec, population.rows
        eta = spec.x[rows] @ (draws.coefficients[..., None] * population.mask(spec.columns))
        site = np.zeros((*eta.shape[1:], 0)), np.zeros((*eta.shape[:2], 0)), np.zeros((len(eta), 0, 0))
        for term, effects, correlation in zip(spec.groups, draws.group_effects, draws.correlations, strict=True):
            assert effects is not None
            z, own = population.z(term), effects[:, term.group.codes[rows]]
            if term.role == "site":
                site = z, own, site_loading(term, draws.scales, correlation)
            elif (ratio := population.ratio(term)) is None:
                eta += np.einsum("raq,drq->dra", z, own)
            else:
                stretch = ratio.evaluate(draws.scales)
                eta += np.einsum("raq,drq->dra", z, own / stretch[:, spec.arms.codes[rows], None]) * stretch[:, None]
        return cls(eta, *site)

    def in_population(self) -> tuple[np.ndarray, np.ndarray]:
        """The predictor's mean and variance over the population of sites."""
        return self.eta, ((self.z @ self.loading[:, None]) ** 2).sum(axis=-1)

    def in_own_site(self) -> tuple[np.ndarray, float]:
        return self.eta + np.einsum("raq,drq->dra", self.z, self.own), 0.0

    def in_new_site(self, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        effects = np.einsum("dqk,dk->dq", self.loading, rng.standard_normal(self.loading.shape[:2]))
        return self.eta + np.einsum("raq,dq->dra", self.z, effects), 0.0


@dataclass(frozen=True)
class Outcomes:
    """Some draws of every row's expected outcome in every arm: a `chance` through the logit, times a `size` through
    the log. A Bernoulli model has only the first, and a count only the second. Answers end in an axis of arms.
    """

    population: Population
    chance: _Latent | None
    size: _Latent | None
    log_variance: np.ndarray | float

    @classmethod
    def of(cls, population: Population, draws: Draws) -> "Outcomes":
        """From draws with one leading axis."""
        first = _Latent.of(population, draws)
        if population.spec.family != HURDLE:
            binary = population.spec.family == "bernoulli"
            return cls(population, first if binary else None, None if binary else first, 0.0)
        assert draws.nonzero is not None
        sigma = population.residual().evaluate(draws.scales).reshape(first.eta.shape)
        return cls(population, _Latent.of(population, draws.nonzero), first, sigma**2)

    def average(self) -> np.ndarray:
        """The mean over the trial's units and the population of sites."""
        return self.population.weights @ np.multiply(*self._factors(_Latent.in_population))

    def sites(self) -> np.ndarray:
        """Each site's mean over its own units."""
        return self._by_site(np.multiply(*self._factors(_Latent.in_own_site)))

    def site_predictions(self) -> np.ndarray:
        """Each site's mean as its covariates alone predict it."""
        return self._by_site(np.multiply(*self._factors(_Latent.in_population)))

    def new_site(self, rng: np.random.Generator) -> np.ndarray:
        """The mean of a site drawn afresh, with the trial's units."""
        return self.population.weights @ np.multiply(*self._factors(lambda latent: latent.in_new_site(rng)))

    def site_sd(self) -> np.ndarray:
        """The SD of the control mean, then of each effect, between sites with the trial's units.

        Log-normal moments are closed forms. Those of the chances follow from their Hermite series (Mehler's formula).
        """
        weight, moments = self.population.weights[:, None], np.ones(1)
        if self.size is not None:
            covariance = self._site_covariance(self.size)
            variance = np.einsum("daa->da", covariance)[:, None]
            weight, moments = weight * np.exp(self.size.eta + (variance + self.log_variance) / 2), np.exp(covariance)
        if self.chance is None:
            mean = weight.sum(axis=1)
            moments = moments * mean[:, None] * mean[..., None]
        else:
            covariance = self._site_covariance(self.chance)
            sd = np.sqrt(np.einsum("daa->da", covariance))
            at_nodes = [(weight * special.expit(self.chance.eta + sd[:, None] * node)).sum(axis=1) for node in _NODES]
            series = np.stack(at_nodes, axis=-1) @ _TO_HERMITE
            correlation = covariance / np.maximum(sd[:, None] * sd[..., None], 1e-300)
            powers = correlation[..., None] ** np.arange(len(_NODES))
            mean, moments = series[..., 0], moments * np.einsum("dan,dbn,dabn->dab", series, series, powers)
        covariance = moments - mean[:, None] * mean[..., None]
        contrasts = contrasts_of(np.eye(mean.shape[1]))
        return np.sqrt(np.einsum("dab,ak,bk->dk", covariance, contrasts, contrasts).clip(0))

    def margins(self) -> np.ndarray:
        """A hurdle's extensive and intensive margins, then the change in the chance of a nonzero outcome."""
        chance, size = self._factors(_Latent.in_population)
        change = chance - chance[..., :1]
        parts = change * (size + size[..., :1]) / 2, (size - size[..., :1]) * (chance + chance[..., :1]) / 2, change
        return self.population.weights @ np.stack(parts, axis=1)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Quantiles of a hurdle's outcome, zeros included, over the trial's units and the population of sites."""
        assert self.size is not None
        mass = self.population.weights[:, None] * self._factors(_Latent.in_population)[0]
        mu, variance = self.size.in_population()
        by_arm = np.moveaxis(np.stack([mass, mu, np.sqrt(variance + self.log_variance)]), -1, 0).copy()
        return np.stack([hurdle_quantiles(arm[0], arm[1], arm[2], levels) for arm in by_arm], axis=-1)

    def _factors(self, where: Callable[[_Latent], tuple[np.ndarray, np.ndarray | float]]) -> list[np.ndarray]:
        factors = [np.ones(1), np.ones(1)]
        if self.chance is not None:
            factors[0] = mean_chance(*where(self.chance))
        if self.size is not None:
            eta, variance = where(self.size)
            factors[1] = np.exp(eta + (variance + self.log_variance) / 2)
        return factors

    def _by_site(self, values: np.ndarray) -> np.ndarray:
        term, weights = self.population.spec.site_term, self.population.weights
        assert term is not None
        codes = term.group.codes[self.population.rows]
        order = np.argsort(codes, kind="stable")
        starts = np.searchsorted(codes[order], np.arange(len(term.group)))
        totals = np.add.reduceat((values * weights[:, None])[:, order], starts, axis=1)
        return totals / np.bincount(codes, weights)[:, None]

    def _site_covariance(self, latent: _Latent) -> np.ndarray:
        """Between the arms' predictors, in sites with the trial's average covariates."""
        spec = self.population.spec
        assert spec.sites is not None
        assert spec.site_term is not None
        spread = (spec.sites.average_z * self.population.mask(spec.site_term.columns).T) @ latent.loading
        return spread @ spread.swapaxes(-1, -2)


def contrasts_of(means: np.ndarray) -> np.ndarray:
    """From the arms' means to the control arm's, then each treated arm's effect."""
    return np.concatenate([means[..., :1], means[..., 1:] - means[..., :1]], axis=-1)
