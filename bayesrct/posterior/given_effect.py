"""Draws of the control mean and the effects on columns derived from the rows, given the fit's own
on the outcome.

The design's regression is run on the columns and on the outcome itself, and their errors are
jointly Student's t. So columns that add up to the outcome have draws that add up to the fit's, and
every column follows the user's prior as far as it goes with the effect.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.design_based.analysis.derived import Derived, estimate
from bayesrct.design_based.analysis.design_weights import weights_by_site
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.random_errors import correlated_normals, correlation_of
from bayesrct.distributions.density import fixed_value, frozen
from bayesrct.distributions.distribution import Distribution
from bayesrct.families.baseline import Tabulated
from bayesrct.models.specification import Specification
from bayesrct.posterior.fit import Fit

# With fewer, the draws would have no variance.
_FEWEST_DF = 3.0
# Of Gibbs's sampler over several arms' priors. Their estimates share only the control arm, so it
# mixes in a few.
_SWEEPS = 5
_GRID = np.linspace(0, 1, 202)[1:-1]


@dataclass(frozen=True)
class GivenEffect:
    """The `draws`, and the `mean` of each given the fit's, as (draw, estimand, column).

    The estimands are the control arm, then each treated arm less it. `covariance` is that around
    the mean, flattened.
    """

    draws: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray

    def under_priors(
        self, priors: dict[tuple[int, int], Distribution], rng: np.random.Generator
    ) -> np.ndarray:
        """The draws, with a prior on each of some (estimand, column).

        The rest follow, and the fit's own stay.
        """
        if not priors:
            return self.draws
        draws = self.draws.reshape(len(self.draws), -1)
        chosen = [int(np.ravel_multi_index(at, self.draws.shape[1:])) for at in priors]
        precision = np.linalg.inv(self.covariance[np.ix_(chosen, chosen)])
        mean = self.mean.reshape(draws.shape)[:, chosen]
        values = draws[:, chosen]
        for _ in range(_SWEEPS if len(priors) > 1 else 1):
            for at, prior in enumerate(priors.values()):
                given_others = values[:, at] - (values - mean) @ precision[at] / precision[at, at]
                values[:, at] = _normal_times_prior(
                    given_others, precision[at, at] ** -0.5, prior, rng
                )
        return (draws + (values - draws[:, chosen]) @ precision @ self.covariance[chosen]).reshape(
            self.draws.shape
        )


def reported_draws(fit: Fit, of: str = "effect") -> np.ndarray:
    """The control mean and then each effect, as (draw, estimand)."""
    control_mean = fit.draws_of(of, "control_mean").to_numpy().reshape(-1, 1)
    return np.hstack([control_mean, fit.draws_of(of).to_numpy().reshape(len(control_mean), -1)])


def given_effect(
    spec: Specification,
    table: Tabulated,
    reported: np.ndarray,
    rng: np.random.Generator,
    of: str = "effect",
) -> GivenEffect:
    """One draw for each of those `reported`, which are `of` "effect" or "sample". The
    table ends with the outcome.
    """
    sample = spec.sample
    derived = estimate(sample, table.values)
    weights = derived.shares
    of_population = spec.site_term is not None and of == "effect"
    if of_population:
        design = spec.as_design().design
        weights = np.column_stack(
            [weights_by_site(design, arm, len(weights)) for arm in range(len(spec.arms))]
        )
    average = derived.average(weights)
    centre = average.value.reshape(derived.value.shape[1:])
    unseen = unseen_scores(sample, derived, weights, table)
    noise = average.covariance + unseen.T @ unseen

    # Through the correlations, since a time in seconds would swamp the shares beside it.
    errors = np.sqrt(np.diag(noise)) * correlated_normals(correlation_of(noise), len(reported), rng)
    if not of_population:
        errors *= np.sqrt(
            _variance_ratios(derived.df[:, 1:].sum(axis=0).min(), len(reported), rng)
        )[:, None]
        covariance = noise
    else:
        between, of_sites = _between_sites(
            derived.value - centre, weights, noise, len(reported), rng
        )
        errors += between
        covariance = noise + of_sites

    draws = centre + errors.reshape(len(reported), *centre.shape)
    of_outcome = np.arange(centre.size).reshape(centre.shape)[:, -1]
    slopes = np.linalg.solve(covariance[np.ix_(of_outcome, of_outcome)], covariance[of_outcome])
    draws += ((reported - draws[..., -1]) @ slopes).reshape(draws.shape)

    # Rounding would otherwise scatter what is certain: a level that no one reached, or survival
    # before any event.
    certain = np.ptp(np.vstack([table.values, table.unseen]), axis=0) == 0
    draws[..., certain] = 0.0
    draws[:, 0, certain] = table.values[0, certain]
    mean = centre + ((reported - centre[:, -1]) @ slopes).reshape(draws.shape)
    return GivenEffect(
        draws=draws, mean=mean, covariance=covariance - covariance[:, of_outcome] @ slopes
    )


def unseen_scores(
    sample: Sample, derived: Derived, weights: np.ndarray, table: Tabulated
) -> np.ndarray:
    """What the units that an arm may lack by chance add to the error of a sum of sites,
    as (part, flattened value).
    """
    arms = sample.arms.codes
    sites = 0 if sample.site is None else sample.site.codes
    in_own_arm = weights[sites, arms] * derived.influence[np.arange(len(arms)), arms]
    unit_share = np.bincount(arms, in_own_arm**2)
    means = arm_values(np.einsum("se,sec->ec", weights, derived.value))
    # The control's mean enters its own estimate, and is taken from every other arm's.
    less_control = np.eye(len(means))
    less_control[1:, 0] = -1
    by_arm = (
        np.sqrt(table.unseen_units) * unit_share[:, None, None] * (table.unseen - means[:, None])
    )
    return np.vstack([np.kron(less_control[:, arm], scores) for arm, scores in enumerate(by_arm)])


def arm_values(values: np.ndarray) -> np.ndarray:
    """From (..., estimand, column) to each arm's own mean of each column."""
    return np.concatenate([values[..., :1, :], values[..., :1, :] + values[..., 1:, :]], axis=-2)


def _normal_times_prior(
    means: np.ndarray, sd: float, prior: Distribution, rng: np.random.Generator
) -> np.ndarray:
    """A draw for each mean, on a grid that is fine both where the prior lies and where
    the normals do.
    """
    if (value := fixed_value(prior)) is not None:
        return np.full(len(means), value)
    density = frozen(prior)
    edges = np.append(density.ppf(_GRID), means.min() - 6 * sd + (np.ptp(means) + 12 * sd) * _GRID)
    edges = np.unique(np.append(edges, edges.min() + np.ptp(edges) * _GRID))
    widths = np.diff(edges)
    middles = edges[:-1] + widths / 2
    log_mass = density.logpdf(middles) + np.log(widths) - ((middles - means[:, None]) / sd) ** 2 / 2
    cells = (
        special.softmax(log_mass, axis=1).cumsum(axis=1)[:, :-1] < rng.random((len(means), 1))
    ).sum(axis=1)
    return edges[cells] + widths[cells] * rng.random(len(means))


def _between_sites(
    departures: np.ndarray,
    weights: np.ndarray,
    noise: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draws of the error that comes of having these sites and not others, and its typical
    covariance.

    The sites' departures from their mean show that error and their own noise together. What is left
    once the noise is taken out is unsure where sites are few, so its size is drawn too.
    """
    scores = departures * (weights / np.sqrt(np.maximum(1 - weights, 1e-9)))[..., None]
    total = (scores[..., :-1] ** 2).sum(axis=(0, 2))
    of_noise = np.diag(noise).reshape(scores.shape[1:])[:, :-1].sum(axis=1)
    noise_share = of_noise / np.maximum(total, 1e-300)

    sizes = np.sqrt(
        np.maximum(_variance_ratios(len(scores) - 1, draws, rng)[:, None] - noise_share, 0)
    )
    errors = (
        np.tensordot(rng.standard_normal((draws, len(scores))), scores, axes=1) * sizes[..., None]
    )
    typical = (scores * sizes.mean(axis=0)[:, None]).reshape(len(scores), -1)
    return errors.reshape(draws, -1), typical.T @ typical


def _variance_ratios(df: float, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draws of a variance over its estimate."""
    df = max(df, _FEWEST_DF)
    return df / rng.chisquare(df, draws)
