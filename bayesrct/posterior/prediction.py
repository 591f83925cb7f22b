"""Each row's expected outcome in each arm, in any family.

Every estimand is an average of these over some rows.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np
from scipy import sparse, special

from bayesrct.core.progress import progress_bar
from bayesrct.engines.draws import Draws
from bayesrct.families.base import Part
from bayesrct.families.baseline import BaselineFamily
from bayesrct.families.hurdle import NONZERO
from bayesrct.families.links import LOG, LOGIT
from bayesrct.models.population import UnitsInEachArm
from bayesrct.models.specification import Specification
from bayesrct.models.terms import GroupTerm
from bayesrct.posterior.averages import loading_of_sites

# Where a row is predicted: on average over the population of sites, in its own site, or in a new
# one, which is given as each part's effects (column, draw).
Site = Literal["population", "own"] | Mapping[str, np.ndarray]

_BLOCK_CELLS = 500_000
_DRAWS_FOR_A_MEAN = 200
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
# Takes a function's values at the nodes to its coefficients on the orthonormal Hermite polynomials.
_TO_HERMITE = (
    np.polynomial.hermite_e.hermevander(_NODES, len(_NODES) - 1)
    * (_WEIGHTS / _WEIGHTS.sum())[:, None]
    / np.sqrt(special.factorial(np.arange(len(_NODES))))
)


def covariate_predictions(spec: Specification, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and variance of each analysed row's expected outcome in each arm, from
    its covariates, stratum and site, as (row, arm).

    The effects of clusters are averaged over their distribution.
    """
    rows = UnitsInEachArm.of(spec)
    thinned = few_draws(draws)
    total, squares = np.zeros((2, len(rows.rows), len(spec.arms)))
    for block in draw_blocks(thinned, width=total.size):
        outcomes = ExpectedOutcomes(rows=rows, draws=block, own_clusters=False)
        for arm in range(len(spec.arms)):
            predicted = outcomes.predict(arm, site="own")
            total[:, arm] += predicted.sum(axis=1)
            squares[:, arm] += np.vecdot(predicted, predicted)
    count = math.prod(thinned.coefficients.shape[:2])
    mean = total / count
    return mean[rows.members], (squares / count - mean**2).clip(min=0)[rows.members]


def few_draws(draws: Draws) -> Draws:
    """Enough for a posterior mean that serves as a covariate."""
    step = max(math.prod(draws.coefficients.shape[:2]) // _DRAWS_FOR_A_MEAN, 1)
    return draws.take(np.s_[:, ::step])


def over_draws(
    rows: Specification | UnitsInEachArm,
    draws: Draws,
    *questions: Callable[["ExpectedOutcomes"], np.ndarray],
) -> list[np.ndarray]:
    """Each question's answers, from (chain, draw), in memory that does not grow with
    rows times draws.
    """
    population = rows if isinstance(rows, UnitsInEachArm) else UnitsInEachArm.of(rows)
    answers: list[list[np.ndarray]] = [[] for _ in questions]
    for block in draw_blocks(draws, width=len(population.rows) * len(population.spec.arms)):
        outcomes = ExpectedOutcomes(rows=population, draws=block)
        for found, question in zip(answers, questions, strict=True):
            found.append(question(outcomes))
    sample_shape = draws.coefficients.shape[:2]
    return [np.concatenate(found).reshape(*sample_shape, *found[0].shape[1:]) for found in answers]


def draw_blocks(draws: Draws, width: int) -> Iterator[Draws]:
    """A few draws at a time, chain after chain, with one leading axis.

    Each draw will fill `width` cells.
    """
    chains, length = draws.coefficients.shape[:2]
    step = max(_BLOCK_CELLS // width, 1)
    with progress_bar(chains * length, "Outcomes") as bar:
        for chain in range(chains):
            for start in range(0, length, step):
                yield draws.take(np.s_[chain, start : start + step])
                bar.update(min(step, length - start))


def contrasts_of(means: np.ndarray) -> np.ndarray:
    """From the arms' means to the control arm's, then each treated arm's effect."""
    return np.concatenate([means[..., :1], means[..., 1:] - means[..., :1]], axis=-1)


@dataclass(frozen=True)
class ExpectedOutcomes:
    """What some draws, with one leading axis, expect of some rows.

    `predict` and the private methods give arrays (row, draw). The estimands run from draws to a
    last axis of arms.
    Rows keep the effects of their strata. They keep their clusters' too if `own_clusters` is true,
    and otherwise average over them.
    """

    rows: UnitsInEachArm
    draws: Draws
    own_clusters: bool = True
    _known: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)

    def predict(self, arm: int, site: Site = "population") -> np.ndarray:
        """Each row's expected outcome, were it in this arm."""
        return self._combine(self._part_means(arm, site))

    def average(self) -> np.ndarray:
        """The mean over the rows' units and the population of sites."""
        return self.means(self.rows.weights)

    def means(
        self, weights: np.ndarray | sparse.csr_array, site: Site = "population"
    ) -> np.ndarray:
        """Averages of the predictions, under one set of weights on the rows or a matrix
        (set, row) of them.
        """
        return np.stack([(weights @ self.predict(arm, site)).T for arm in self._arms], axis=-1)

    def sites(self) -> np.ndarray:
        """Each site's mean over its own units."""
        return self.means(self.rows.site_weights, site="own")

    def site_predictions(self) -> np.ndarray:
        """Each site's mean as its covariates alone predict it."""
        return self.means(self.rows.site_weights)

    def new_site(self, rng: np.random.Generator) -> np.ndarray:
        """The mean of a site drawn afresh, with the rows' units."""
        effects = {}
        for part in self._parts:
            loading = self._site_loading(part)
            effects[part.name] = np.einsum(
                "dqk,dk->qd", loading, rng.standard_normal(loading.shape[:2])
            )
        return self.means(self.rows.weights, site=effects)

    def site_sd(self) -> np.ndarray:
        """The SD of the control mean, then of each effect, between sites with the rows' units.

        Log-normal moments are closed forms. Those of probabilities follow from Hermite series
        (Mehler's formula).
        """
        covariances = {part.name: self._site_covariance(part) for part in self._parts}
        variances = {
            name: np.einsum("daa->ad", covariance) for name, covariance in covariances.items()
        }
        logit_parts = [part for part in self._parts if part.family.link is LOGIT]
        summands = [part for part in self._parts if part.sign]
        series = {
            part.name: np.stack(
                [self._hermite_series(part, arm, variances) for arm in self._arms], axis=1
            )
            for part in summands
        }
        # A family has at most two logit parts, and the series an axis for each.
        powers = [np.ones((*covariances[summands[0].name].shape, 1))] * 2
        for at, part in enumerate(logit_parts):
            sd = np.sqrt(variances[part.name].T)
            correlation = covariances[part.name] / np.maximum(sd[:, None] * sd[..., None], 1e-300)
            powers[at] = correlation[..., None] ** np.arange(len(_NODES))
        second_moment = np.zeros(powers[0].shape[:3])
        for one in summands:
            for other in summands:
                product = np.einsum(
                    "damn,dbmn,dabm,dabn->dab", series[one.name], series[other.name], *powers
                )
                if one is other and one.family.link is LOG:
                    product *= np.exp(covariances[one.name])
                second_moment += product
        mean = np.sum([terms[..., 0, 0] for terms in series.values()], axis=0)
        covariance = second_moment - mean[:, None] * mean[..., None]
        contrasts = contrasts_of(np.eye(len(self._arms)))
        return np.sqrt(np.einsum("dab,ak,bk->dk", covariance, contrasts, contrasts).clip(0))

    def margins(self) -> np.ndarray:
        """A hurdle's extensive and intensive margins, then the changes in the
        probability of a nonzero outcome and in its mean.
        """
        probabilities = []
        sizes = []
        for arm in self._arms:
            means = self._part_means(arm, "population")
            probabilities.append(means[NONZERO])
            sizes.append(self._combine(means | {NONZERO: np.ones(1)}))
        by_arm = []
        for probability, size in zip(probabilities, sizes, strict=True):
            change = probability - probabilities[0]
            extensive = change * (size + sizes[0]) / 2
            intensive = (size - sizes[0]) * (probability + probabilities[0]) / 2
            margins = (extensive, intensive, change, size - sizes[0])
            by_arm.append([self.rows.weights @ margin for margin in margins])
        return np.transpose(by_arm)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Quantiles of a hurdle's outcome, zeros included, over the rows' units and the
        population of sites.
        """
        from bayesrct.engines.numerics.link_integrals import hurdle_quantiles

        found = np.zeros((len(self.draws.coefficients), len(levels), len(self._arms)))
        for arm in self._arms:
            means = self._part_means(arm, "population")
            for part in self._parts:
                if not part.sign:
                    continue
                mass = _given(self.rows.weights[:, None], part.given, means)
                eta, variance = self._distribution(part, arm, "population")
                by_draw = [
                    np.ascontiguousarray(values.T) for values in (mass, eta, np.sqrt(variance))
                ]
                # A low quantile of the outcome is a high one of the losses.
                found[..., arm] += part.sign * hurdle_quantiles(
                    *by_draw, levels if part.sign > 0 else 1 - levels
                )
        return found

    @property
    def _arms(self) -> range:
        return range(len(self.rows.spec.arms))

    @property
    def _parts(self) -> tuple[Part, ...]:
        return self.rows.parts

    def _keeps(self, term: GroupTerm) -> bool:
        return term.role != "site" and (self.own_clusters or term.role != "cluster")

    def _combine(self, means: Mapping[str, np.ndarray]) -> np.ndarray:
        """The expected outcome, from each part's own mean."""
        *others, main = self._parts
        expected = _given(means[main.name], main.given, means)
        for part in others:
            if part.sign:
                expected = expected + part.sign * _given(means[part.name], part.given, means)
        return expected

    def _part_means(self, arm: int, site: Site) -> dict[str, np.ndarray]:
        means = {}
        for part in self._parts:
            eta, variance = self._distribution(part, arm, site)
            if part.family.link is LOGIT:
                means[part.name] = _mean_probability(eta, variance)
            elif part.family.link is LOG:
                means[part.name] = np.exp(eta + variance / 2)
            elif isinstance(part.family, BaselineFamily):
                parameters = self.draws.scales[part.family.baseline_key]
                means[part.name] = part.family.mean(
                    part.y, parameters, eta, partial(_mean_probability, variance=variance)
                )
            else:
                means[part.name] = eta
        return means

    def _distribution(self, part: Part, arm: int, site: Site) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of a part's linear predictor, over all that is not held
        at its own value.
        """
        draws = self.draws.part(part.name)
        eta = self._eta(part, arm)
        variance = self._residual_variance(part, arm)
        for at, term in enumerate(self.rows.spec.groups):
            if term.role != "site":
                if not self._keeps(term):
                    variance = variance + self._group_variance(draws, at, arm)
            elif not isinstance(site, str):
                eta = eta + self.rows.z(term)[:, arm] @ site[part.name]
            elif site == "own":
                eta = eta + self._group_effects(draws, at, arm)
            else:
                variance = variance + self._group_variance(draws, at, arm)
        return eta, variance

    def _eta(self, part: Part, arm: int) -> np.ndarray:
        """A part's linear predictor, without the effects of sites."""
        if (part.name, arm) not in self._known:
            spec = self.rows.spec
            draws = self.draws.part(part.name)
            eta = self.rows.x @ (draws.coefficients * self.rows.mask(spec.columns)[:, arm]).T
            if spec.offset is not None:
                eta += self.rows.offset[:, None]
            for at, term in enumerate(spec.groups):
                if self._keeps(term):
                    eta += self._group_effects(draws, at, arm)
            self._known[part.name, arm] = eta
        return self._known[part.name, arm]

    def _group_effects(self, draws: Draws, at: int, arm: int) -> np.ndarray:
        """What the effects of its own group in one term add to each row."""
        effects = draws.effects_of(at)
        scaled = effects * self._sd_ratio(draws, at, arm)[..., None]
        return self.rows.group_matrices[at][arm] @ scaled.reshape(len(effects), -1).T

    def _group_variance(self, draws: Draws, at: int, arm: int) -> np.ndarray:
        """The variance that one term would add to each row, were its group drawn afresh."""
        term = self.rows.spec.groups[at]
        z = self.rows.z(term)[:, arm]
        codes = term.group.codes[self.rows.rows]
        ratio = self._sd_ratio(draws, at, arm)
        sds = [
            z[:, [j]] * (sd.evaluate(draws.scales) * ratio).T[codes] for j, sd in enumerate(term.sd)
        ]
        variance = np.sum(np.square(sds), axis=0)
        correlation = draws.correlations[at]
        if correlation is not None:
            for j, k in zip(*np.tril_indices(len(sds), -1), strict=True):
                variance += 2 * correlation[:, j, k] * sds[j] * sds[k]
        return variance.clip(0)

    def _sd_ratio(self, draws: Draws, at: int, arm: int) -> np.ndarray:
        """How much larger each cluster's effect would be in this arm than it is in its
        own, as (draw, group).
        """
        spec = self.rows.spec
        term = spec.groups[at]
        ratio = self.rows.ratio(term)
        if ratio is None:
            return np.ones((len(draws.coefficients), 1))
        by_arm = ratio.evaluate(draws.scales)
        own_arm = term.sd[0].index[:, -1] + 1
        return by_arm[:, [arm]] / by_arm[:, own_arm]

    def _residual_variance(self, part: Part, arm: int) -> np.ndarray:
        if not part.family.sigma_adds_to_mean:
            return np.zeros(1)
        sigmas, of_row = self.rows.sigmas
        return (sigmas.evaluate(self.draws.part(part.name).scales).T ** 2)[of_row[:, arm]]

    def _site_loading(self, part: Part) -> np.ndarray:
        return loading_of_sites(self.rows.spec, self.draws.part(part.name))

    def _site_covariance(self, part: Part) -> np.ndarray:
        """Between the arms' predictors, in sites with the trial's average covariates."""
        term, sites = self.rows.spec.require_sites()
        loading = (sites.average_z * self.rows.mask(term.columns).T) @ self._site_loading(part)
        return loading @ loading.swapaxes(-1, -2)

    def _hermite_series(
        self, part: Part, arm: int, variances: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """What a part adds to a site's mean, as a series (draw, order, order) in that
        site's effects on the logits.
        """
        eta = self._eta(part, arm)
        size = part.sign * self.rows.weights[:, None] * np.ones(eta.shape[1])
        events = dict(part.given)
        if part.family.link is LOGIT:
            events[part.name] = True
        else:
            size *= np.exp(
                eta + (variances[part.name][arm] + self._residual_variance(part, arm)) / 2
            )
        at_nodes = [np.ones((*size.T.shape, 1))] * 2
        to_series = [np.ones((1, 1))] * 2
        logit_parts = [one for one in self._parts if one.name in events]
        for at, logit in enumerate(logit_parts):
            noise = np.sqrt(variances[logit.name][arm])[:, None, None] * _NODES
            log_odds = self._eta(logit, arm).T[..., None] + noise
            at_nodes[at] = _mean_probability(
                log_odds if events[logit.name] else -log_odds, np.zeros(1)
            )
            to_series[at] = _TO_HERMITE
        totals = at_nodes[0].swapaxes(1, 2) @ (size.T[..., None] * at_nodes[1])
        return to_series[0].T @ totals @ to_series[1]


def _given(
    values: np.ndarray, events: Mapping[str, bool], probabilities: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Values times the probability that each of these events happens, or does not."""
    for name, happens in events.items():
        values = values * (probabilities[name] if happens else 1 - probabilities[name])
    return values


def _mean_probability(eta: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The mean of `expit(eta + noise)`, for normal noise."""
    if variance.any():
        from bayesrct.engines.numerics.link_integrals import mean_probability

        return mean_probability(eta, variance)
    # Several times as fast as SciPy's expit.
    odds_against = np.negative(eta)
    with np.errstate(over="ignore"):
        np.exp(odds_against, out=odds_against)
    odds_against += 1
    return np.reciprocal(odds_against, out=odds_against)
