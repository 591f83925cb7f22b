"""Draws of the control mean and the effects on columns derived from the rows, given the fit's own
on the outcome.

The design's regression is run on the columns and on the outcome itself, and their errors are
jointly Student's t. So columns that add up to the outcome have draws that add up to the fit's, and
every column follows the user's prior as far as it goes with the effect.
"""

import numpy as np

from bayesrct.design_based.analysis.derived import Derived, estimate
from bayesrct.design_based.analysis.design_weights import weights_by_site
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import MOST_DF
from bayesrct.design_based.random_errors import correlated_normals, correlation_of
from bayesrct.families.baseline import Tabulated
from bayesrct.models.specification import Specification
from bayesrct.posterior.fit import Fit

# With fewer, the draws would have no variance.
_FEWEST_DF = 3.0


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
) -> np.ndarray:
    """One draw for each of those `reported`, which are `of` "effect" or "sample".

    The result is as (draw, estimand, column): the control arm, then each treated arm less it. The
    table ends with the outcome, or with as many columns as `reported` has along a third axis.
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
    reported = np.atleast_3d(reported)
    last = np.s_[..., -reported.shape[-1] :]
    known = np.arange(centre.size).reshape(centre.shape)[last].ravel()
    slopes = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known])
    draws += ((reported - draws[last]).reshape(len(draws), -1) @ slopes).reshape(draws.shape)

    # Rounding would otherwise scatter what is certain: a level that no one reached, or survival
    # before any event.
    certain = np.ptp(np.vstack([table.values, table.unseen]), axis=0) == 0
    draws[..., certain] = 0.0
    draws[:, 0, certain] = table.values[0, certain]
    return draws


def error_df(spec: Specification) -> float:
    """The degrees of freedom of an average effect's error."""
    if spec.site_term is not None:
        return max(len(spec.site_term.group) - 1, _FEWEST_DF)
    return float(np.clip(spec.ols.estimates.df[1:].min(), _FEWEST_DF, MOST_DF))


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
