"""The engine of selection models.

The studies' true effects are integrated out, which leaves the coefficients, the SD between studies
and a few weights. The independence sampler draws those. Publication depends on the estimate alone,
so a study's true effect is then drawn just as it is without selection.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesrct.core.streams import Stream
from bayesrct.distributions.density import (
    MIXTURES,
    arguments,
    as_mixture,
    fixed_value,
    frozen,
    is_far,
    log_density,
    support,
)
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.modes import Modes
from bayesrct.engines.draws import Draws, Settings, check_group_draws
from bayesrct.engines.mcmc.mixing import Run
from bayesrct.engines.protocol import NoShortcutError
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.reviews.selection import WEIGHTS_KEY, log_likelihood
from bayesrct.models.specification import Selection, selection_of

# Points times studies in one block of work, which then stays in the processor's cache.
_BLOCK = 100_000
_NORMAL_IQR = 1.349


def sample_selection(model: BayesianModel, settings: Settings) -> Draws:
    """Draw from a selection model's posterior, or raise `NoShortcutError`."""
    from bayesrct.engines.selection.curved import sample_curved

    selection = selection_of(model.spec)
    if selection is None:
        raise NoShortcutError("it is no selection model")
    check_group_draws(model.spec, settings)
    density = _Density(model, selection)
    shape = (settings.chains, settings.draws)
    run: Run | None = Run(
        points=np.empty((*shape, 0)), stats={"diverging": np.zeros(shape, dtype=bool)}
    )
    if density.size:
        run = sample_curved(density, density.size, settings)
    if run is None:
        raise NoShortcutError("no mixture of t distributions is near this posterior")
    return density.draws(run.points, run.stats, settings.rng(Stream.SITE_EFFECTS))


@dataclass(frozen=True)
class _Parameters:
    """Their values at some points, along a first axis, and the log of their prior
    density in those coordinates.
    """

    coefficients: np.ndarray
    scales: dict[str, np.ndarray]
    site_sd: np.ndarray
    log_prior: np.ndarray


class _Density:
    """The log posterior at rows of unconstrained points: the logs of the scales, then
    standardised coefficients.
    """

    def __init__(self, model: BayesianModel, selection: Selection) -> None:
        spec = model.spec.as_review()
        if any(column.ridge is not None for column in spec.columns):
            raise NoShortcutError("it has a ridge")
        ols = spec.ols.estimates
        if is_far(model.prior("effect"), ols.value[1], ols.se[1] + spec.y.std()):
            raise NoShortcutError("a prior far from the data may split the posterior")
        self._model = model
        self._selection = selection
        self._se = spec.known_sd
        self._x = spec.matrix()

        priors = [model.prior(column.name) for column in spec.columns]
        fixed = [fixed_value(prior) for prior in priors]
        self._is_free = np.array([value is None for value in fixed])
        self._fixed = np.array([0.0 if value is None else value.item() for value in fixed])
        free = [prior for prior, is_free in zip(priors, self._is_free, strict=True) if is_free]
        self._of_coefficients = [_log_density(prior, lowest=-np.inf) for prior in free]
        self._prior_mean, self._prior_precision = np.reshape(
            [_as_normal(prior) for prior in free], (-1, 2)
        ).T

        sampled = [scale for scale in spec.scales if fixed_value(model.prior(scale.key)) is None]
        self._of_scales = {
            scale.key: _log_density(model.prior(scale.key), lowest=0.0) for scale in sampled
        }
        self.size = len(free) + sum(len(scale.typical) for scale in sampled)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        values = []
        for block in np.array_split(points, len(points) * len(self._se) // _BLOCK + 1):
            # A proposal far in the tails can overflow, and then has no density.
            with np.errstate(all="ignore"):
                found = self._parameters(block)
                mean = found.coefficients @ self._x.T
                weights = found.scales[WEIGHTS_KEY]
                of_studies = log_likelihood(
                    self._selection, weights, mean, found.site_sd, self._model.spec.y, self._se
                )
                values.append(found.log_prior + of_studies.sum(axis=1))
        total = np.concatenate(values)
        return np.where(np.isfinite(total), total, -np.inf)

    def draws(
        self, points: np.ndarray, stats: dict[str, np.ndarray], rng: np.random.Generator
    ) -> Draws:
        """The parameters at points (chain, draw), with each study's effect drawn given them."""
        spec = self._model.spec
        shape = points.shape[:2]
        found = self._parameters(np.concatenate(points))
        effects: list[np.ndarray | None] = []
        if spec.site_term is not None:
            kept = found.site_sd**2 / (found.site_sd**2 + self._se**2)
            residuals = spec.y - found.coefficients @ self._x.T
            normals = rng.standard_normal(residuals.shape)
            drawn = kept * residuals + np.sqrt(kept) * self._se * normals
            effects.append(drawn.reshape(*shape, -1, 1))
        return Draws(
            coefficients=found.coefficients.reshape(*shape, -1),
            scales={key: values.reshape(*shape, -1) for key, values in found.scales.items()},
            group_effects=effects,
            correlations=[None] * len(effects),
            stats=stats,
        )

    def _parameters(self, points: np.ndarray) -> _Parameters:
        spec = self._model.spec
        log_prior = np.zeros(len(points))
        scales = {}
        for scale in spec.scales:
            count = len(scale.typical)
            fixed = fixed_value(self._model.prior(scale.key))
            if fixed is not None:
                scales[scale.key] = np.full((len(points), count), fixed)
                continue
            own, points = np.hsplit(points, [count])
            values, log_slope = _positive(own, is_sd=scale.key != WEIGHTS_KEY)
            scales[scale.key] = scale.typical * values
            log_prior += (self._of_scales[scale.key](scales[scale.key]) + log_slope).sum(axis=1)

        site_sd = (
            np.zeros((len(points), 1))
            if spec.site_term is None
            else scales[spec.site_term.sd[0].keys[0]]
        )
        free, log_jacobian = self._free_coefficients(points, site_sd)
        for of_coefficient, values in zip(self._of_coefficients, free.T, strict=True):
            log_prior += of_coefficient(values)
        coefficients = np.tile(self._fixed, (len(points), 1))
        coefficients[:, self._is_free] = free
        return _Parameters(
            coefficients=coefficients,
            scales=scales,
            site_sd=site_sd,
            log_prior=log_prior + log_jacobian,
        )

    def _free_coefficients(
        self, standard: np.ndarray, site_sd: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Measure the coefficients from their posterior without selection, given the SD between
        studies.

        With few studies they are the less certain the larger that SD is, and this takes out that
        funnel.
        """
        x = self._x[:, self._is_free]
        count = x.shape[1]
        weights = 1 / (site_sd**2 + self._se**2)
        products = (x[:, :, None] * x[:, None, :]).reshape(len(x), count**2)
        data_precision = (weights @ products).reshape(len(weights), count, count)
        precision = data_precision + np.diag(self._prior_precision)
        residuals = self._model.spec.y - self._x @ self._fixed
        score = (weights * residuals) @ x + self._prior_precision * self._prior_mean
        inverse_root = np.linalg.inv(np.linalg.cholesky(precision))
        whitened = inverse_root @ score[..., None] + standard[..., None]
        log_jacobian = np.log(inverse_root.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return (inverse_root.mT @ whitened)[..., 0], log_jacobian


def _positive(points: np.ndarray, *, is_sd: bool) -> tuple[np.ndarray, np.ndarray]:
    """Positive values, and the logs of their derivatives.

    An SD may well be near zero, where a plain log would leave a long flat tail. So that side is
    bent in.
    """
    points = points.clip(-30, 30)
    if not is_sd:
        return np.exp(points), points
    below = np.logaddexp(0, -points)
    log_value = points - below**2
    return np.exp(log_value), log_value + np.log1p(2 * below / (1 + np.exp(points)))


def _log_density(prior: Distribution, *, lowest: float) -> Callable[[np.ndarray], np.ndarray]:
    """A prior's log density up to a constant, if it has one mode and covers all values
    from `lowest` up.
    """
    low, high = support(prior)
    if (
        arguments(prior) is None
        or np.any(low != lowest)
        or np.any(high != np.inf)
        or _has_several_modes(prior)
    ):
        raise NoShortcutError(f"of the prior {prior}")
    return log_density(prior)


def _has_several_modes(prior: Distribution) -> bool:
    mixture = as_mixture(prior) if prior.name in MIXTURES else None
    return mixture is not None and len(Modes.of(mixture).members) > 1


def _as_normal(prior: Distribution) -> tuple[float, float]:
    """The mean and precision of a normal with a prior's quartiles."""
    if prior.name == "Flat":
        return 0.0, 0.0
    lower, median, upper = frozen(prior).ppf([0.25, 0.5, 0.75])
    return median, (_NORMAL_IQR / (upper - lower)) ** 2
