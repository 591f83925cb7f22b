"""Quadrature for a review whose estimates were selected for publication.

The studies' true effects are integrated out, which leaves the coefficients, the SD between studies
and a few weights at the nodes. Publication depends on the estimate alone, so a study's true effect
is then drawn just as it is without selection.
"""

from collections.abc import Callable

import numpy as np

from bayesrct.core.streams import Stream
from bayesrct.distributions.density import (
    MIXTURES,
    arguments,
    as_mixture,
    fixed_value,
    log_density,
    support,
)
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.modes import Modes
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.protocol import NoShortcutError
from bayesrct.engines.quadrature.mixtures import normal_in_place_of
from bayesrct.engines.quadrature.nodes import draw_points
from bayesrct.engines.quadrature.parameters import Parameters
from bayesrct.models.normal_model import NormalModel, ProductOfScales

# From each node's weights, means and SD between studies, to each study's log likelihood there.
SelectedLikelihood = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
# Points times studies in one block of work, which then stays in the processor's cache.
_BLOCK = 100_000


def sample_selection(
    model: NormalModel, weights: list[str], likelihood: SelectedLikelihood, settings: Settings
) -> Draws:
    """Draw from the posterior, or raise `NoShortcutError`.

    `weights` names the model's scales that are relative probabilities of publication.
    """
    density = _SelectedPosterior(model, weights, likelihood)
    points, stats = draw_points(density, density.widths, settings)
    scales, coefficients, _ = density.parameters(np.concatenate(points))
    shape = points.shape[:2]

    between = density.site_sd(scales) ** 2
    kept = between / (between + model.se**2)
    normals = settings.rng(Stream.SITE_EFFECTS).standard_normal(kept.shape)
    effects = kept * (model.y - coefficients @ model.x.T) + np.sqrt(kept) * model.se * normals
    return Draws(
        coefficients=coefficients.reshape(*shape, -1),
        scales={key: values.reshape(*shape, 1) for key, values in scales.items()},
        group_effects=[effects.reshape(*shape, -1, 1)],
        correlations=[None],
        stats=stats,
    )


class _SelectedPosterior:
    """The log posterior at rows of unbounded points: the scales, then standardised coefficients."""

    def __init__(
        self, model: NormalModel, weights: list[str], likelihood: SelectedLikelihood
    ) -> None:
        self._model = model
        self._weights = weights
        self._likelihood = likelihood
        priors = list(map(_with_one_mode, model.priors))
        count = len(priors)
        estimates, _ = model.rough_fit(np.zeros(count), np.full(count, np.inf))
        fixed = [fixed_value(prior) for prior in priors]
        self._is_free = np.array([value is None for value in fixed])
        self._fixed = np.array([0.0 if value is None else value.item() for value in fixed])
        free = [prior for prior, value in zip(priors, fixed, strict=True) if value is None]
        self._log_priors = list(map(log_density, free))
        self._mixtures = list(map(as_mixture, free))
        self._estimates = estimates[self._is_free]
        self._scales = Parameters(model, coefficients=())
        self.widths = np.append(self._scales.widths, np.ones(len(free)))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        values = []
        for block in np.array_split(points, len(points) * len(self._model.y) // _BLOCK + 1):
            # A node far in the tails can overflow, and then has no density.
            with np.errstate(all="ignore"):
                scales, coefficients, log_prior = self.parameters(block)
                weights = np.column_stack([scales[key] for key in self._weights])
                mean = coefficients @ self._model.x.T
                of_studies = self._likelihood(weights, mean, self.site_sd(scales))
                values.append(log_prior + of_studies.sum(axis=1))
        total = np.concatenate(values)
        return np.where(np.isfinite(total), total, -np.inf)

    def site_sd(self, scales: dict[str, np.ndarray]) -> np.ndarray:
        """As a column. It is zero under one common effect."""
        keys = self._model.sites.sds
        return (scales[keys[0]] if keys else 0 * scales[self._weights[0]])[:, None]

    def parameters(
        self, points: np.ndarray
    ) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """The scales and the coefficients at some points, and those points' log prior density."""
        of_scales, standard = np.hsplit(points, [len(self._scales.widths)])
        values = self._scales.at(of_scales)
        free, log_jacobian = self._free_coefficients(standard, self.site_sd(values.scales))
        log_prior = values.log_prior + log_jacobian
        for density, column in zip(self._log_priors, free.T, strict=True):
            log_prior += density(column)
        coefficients = np.tile(self._fixed, (len(points), 1))
        coefficients[:, self._is_free] = free
        return values.scales, coefficients, log_prior

    def _free_coefficients(
        self, standard: np.ndarray, site_sd: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Measure the coefficients from their posterior without selection, given the SD between
        studies.

        With few studies they are the less certain the larger that SD is, and this takes out that
        funnel.
        """
        x = self._model.x[:, self._is_free]
        count = x.shape[1]
        weights = 1 / (site_sd**2 + self._model.se**2)
        products = (x[:, :, None] * x[:, None, :]).reshape(len(x), count**2)
        precision = (weights @ products).reshape(len(weights), count, count)
        residuals = self._model.y - self._model.x @ self._fixed
        score = (weights * residuals) @ x
        for at, prior in enumerate(self._mixtures):
            if prior is not None:
                se = precision[:, at, at] ** -0.5
                of_prior = normal_in_place_of(prior, np.full(len(se), self._estimates[at]), se)
                precision[:, at, at] += of_prior.precision
                score[:, at] += of_prior.score
        inverse_root = np.linalg.inv(np.linalg.cholesky(precision))
        whitened = inverse_root @ score[..., None] + standard[..., None]
        log_jacobian = np.log(inverse_root.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return (inverse_root.mT @ whitened)[..., 0], log_jacobian


def _with_one_mode(prior: Distribution | ProductOfScales) -> Distribution:
    """A coefficient's prior, if it is a fixed value or has one mode and no bounds."""
    if not isinstance(prior, Distribution):
        raise NoShortcutError("it has a ridge")
    if fixed_value(prior) is not None:
        return prior
    mixture = as_mixture(prior) if prior.name in MIXTURES else None
    has_modes = mixture is not None and len(Modes.of(mixture).members) > 1
    if arguments(prior) is None or has_modes or np.isfinite(support(prior)).any():
        raise NoShortcutError(f"of the prior {prior}")
    return prior
