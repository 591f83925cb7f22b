"""The posterior of a hurdle's shares and means under priors on its margins, and steps on it."""

import numpy as np
from scipy import special

from bayesrct.design_based.random_errors import rank_correlation
from bayesrct.distributions.density import fixed_value, frozen
from bayesrct.distributions.mixture import Mixture
from bayesrct.engines.quadrature.proposal import Bell, Proposal
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.links import EXTENSIVE
from bayesrct.models.priors.margins import INTENSIVE, margin_keys
from bayesrct.posterior.given_effect import error_df

_LEVELS = (0.025, 0.5, 0.975)
_SWEEPS = 20


class MarginDensity:
    """The posterior of the chances and the means, in the parameters that have the priors.

    The chances come first. Then come the means; but an arm with a prior on its intensive margin
    has that in place of its effect, and the control then has its size in place of its mean.
    """

    def __init__(self, model: BayesianModel, unmoved: np.ndarray) -> None:
        spec = model.spec
        intensive = margin_keys(spec, INTENSIVE)
        self._by_size = np.array([model.is_given(key) for key in intensive])
        self._is_signed = bool((spec.y < 0).any())
        self._likelihood = _SplitStudent(unmoved, error_df(spec))

        second = np.where(self._by_size, intensive, spec.effect_keys).tolist()
        keys = [None, *margin_keys(spec, EXTENSIVE), None, *second]
        self._priors = {}
        self.is_free = np.ones(len(keys), bool)
        unmoved = self._parameters_of(unmoved)
        self._centre, self._width = centre_and_width(unmoved)
        self._estimate = self._centre.copy()
        self._covariance = rank_correlation(unmoved) * np.outer(self._width, self._width)
        precision = np.linalg.inv(self._covariance)
        # Twice as wide as the likelihood, since a prior pulls the mode towards itself.
        self._of_data = [
            Mixture(1, *own) for own in zip(self._centre, 2 * self._width, strict=True)
        ]
        for at, key in enumerate(keys):
            if key is None:
                continue
            if (value := fixed_value(model.prior(key))) is not None:
                self._centre[at], self.is_free[at] = value, False
                continue
            # The first guess is the product of two normals.
            prior = self._priors[at] = frozen(model.prior(key))
            lower, median, upper = prior.ppf(_LEVELS)
            trust = 1 / (1 + ((upper - lower) / 4 / self._width[at]) ** 2)
            guess = trust * median + (1 - trust) * self._centre[at]
            self._centre[at] = np.clip(guess, *prior.ppf([1e-9, 1 - 1e-9]))
            self._width[at] = np.sqrt(trust) * (upper - lower) / 4
            precision[at, at] += (4 / (upper - lower)) ** 2
        # Each parameter's row is a step in it, with which the others go by their regression.
        self._steps = np.eye(len(keys))
        for at in np.flatnonzero(self.is_free).tolist():
            others = np.flatnonzero(self.is_free & (np.arange(len(keys)) != at))
            among_others = precision[np.ix_(others, others)]
            self._steps[at, others] = -np.linalg.solve(among_others, precision[others, at])

    def parameters(self, points: np.ndarray) -> np.ndarray:
        """From standardised values of those that are free."""
        values = np.tile(self._centre, (len(points), 1))
        values[:, self.is_free] += points * self._width[self.is_free]
        return values

    def chances_and_means(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances, second = np.split(parameters, 2, axis=1)
        if not self._by_size.any():
            return chances, second
        share, chance = chances[:, :1], chances[:, 1:]
        size, change = second[:, :1], second[:, 1:]
        effects = np.where(self._by_size, chance * size + change * (share + chance), change)
        return chances, np.hstack([share * size, effects])

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density, as `find_nodes` wants it."""
        return self._log_posterior(self.parameters(points)), points[:, :0]

    def towards_data(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Metropolis steps that propose a whole point: from the likelihood, or like these points.

        Arms that share a control may have to leave their priors' spikes together.
        """
        free, count = self.is_free, len(points)
        root = np.linalg.cholesky(self._covariance[np.ix_(free, free)]) / self._width[free, None]
        of_data = Bell(((self._estimate - self._centre) / self._width)[free], root)
        proposal = Proposal([of_data, Bell.fitted(points, np.zeros(count))], [0.5, 0.5])
        current = self.at(points)[0] - proposal.log_density(points)
        for _ in range(_SWEEPS):
            proposed = proposal.draw(self.at, count + 2, rng).take(rng.permutation(count))
            is_accepted = proposed.log_weight > current - rng.standard_exponential(count)
            points = np.where(is_accepted[:, None], proposed.points, points)
            current = np.where(is_accepted, proposed.log_weight, current)
        return points

    def between_modes(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Metropolis steps that propose each parameter from its prior or from its likelihood.

        Nodes can miss a mode: a small one where experts disagree, or that where the data overrule
        a narrow prior with heavy tails.
        """
        count = len(parameters)
        current = self._log_posterior(parameters)
        for at in np.flatnonzero(self.is_free).tolist() * _SWEEPS:
            of_data = self._of_data[at]
            prior = self._priors.get(at, of_data)
            old = parameters[:, at]
            new = np.where(rng.random(count) < 0.5, prior.rvs(count, rng), of_data.rvs(count, rng))
            proposed = parameters + np.outer(new - old, self._steps[at])
            found = self._log_posterior(proposed)
            there, back = (
                np.logaddexp(prior.logpdf(one), of_data.logpdf(one)) for one in (new, old)
            )
            is_accepted = found - there > current - back - rng.standard_exponential(count)
            parameters = np.where(is_accepted[:, None], proposed, parameters)
            current = np.where(is_accepted, found, current)
        return parameters

    def _log_posterior(self, parameters: np.ndarray) -> np.ndarray:
        log_priors = [prior.logpdf(parameters[:, at]) for at, prior in self._priors.items()]
        return self._log_likelihood(parameters) + sum(log_priors)

    def _log_likelihood(self, parameters: np.ndarray) -> np.ndarray:
        chances, means = self.chances_and_means(parameters)
        log_density = self._likelihood.logpdf(np.hstack([chances, means]))
        if self._by_size.any():
            # The Jacobian leaves the control's prior on its mean, as it is in every other fit.
            log_density += np.log(np.abs(chances[:, 0]))

        shares = _of_arms(chances)
        is_possible = (shares > 0) & (shares < 1) & (self._is_signed | (_of_arms(means) > 0))
        return np.where(is_possible.all(axis=1), log_density, -np.inf)

    def _parameters_of(self, draws: np.ndarray) -> np.ndarray:
        if not self._by_size.any():
            return draws
        chances, means = np.split(draws, 2, axis=1)
        sizes = _of_arms(means) / _of_arms(chances)
        changes = np.where(self._by_size, sizes[:, 1:] - sizes[:, :1], means[:, 1:])
        return np.hstack([chances, sizes[:, :1], changes])


class _SplitStudent:
    """The multivariate split t (Geweke 1989) with the medians, 95% intervals and rank correlations
    of some draws.

    Each side of a median has its own scale, since a few sites can skew the average effect.
    """

    def __init__(self, draws: np.ndarray, df: float) -> None:
        lower, self._median, upper = np.quantile(draws, _LEVELS, axis=0)
        self._below = (self._median - lower) / special.stdtrit(df, _LEVELS[-1])
        self._above = (upper - self._median) / special.stdtrit(df, _LEVELS[-1])
        self._precision = np.linalg.inv(rank_correlation(draws))
        self._df = df

    def logpdf(self, values: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        scale = np.where(values < self._median, self._below, self._above)
        standard = (values - self._median) / scale
        distance = np.sum(standard @ self._precision * standard, axis=1)
        log_kernel = -(self._df + values.shape[1]) / 2 * np.log1p(distance / self._df)
        return log_kernel - np.log(scale).sum(axis=1)


def centre_and_width(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median, and an SD that heavy tails can't upset."""
    lower, median, upper = np.quantile(draws, special.ndtr([-1, 0, 1]), axis=0)
    return median, (upper - lower) / 2


def _of_arms(estimands: np.ndarray) -> np.ndarray:
    return np.hstack([estimands[:, :1], estimands[:, :1] + estimands[:, 1:]])
