"""Sample the design model with PyMC, as a check on the quadrature, and for priors that
only PyMC knows.
"""

# Before the others, which import PyMC: this one does so without leaving a log handler behind.
import bayesrct.distributions.quiet_bambi  # noqa: F401

# isort: split
import math
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrct.design_based.groups import members
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.bambi.prior_checks import check_prior
from bayesrct.engines.bambi.priors import as_prior, variable
from bayesrct.engines.bambi.sampler import PyMCModel, sample
from bayesrct.engines.bambi.units import in_units
from bayesrct.engines.draws import Draws, Settings
from bayesrct.models.normal_model import NormalModel, SiteEffects


def sample_with_pymc(model: NormalModel, settings: Settings) -> Draws:
    """Draw from the posterior of a model whose rows have no effects of their own.

    Nothing is integrated out.
    """
    for key, scale in model.scales.items():
        check_prior(key, scale.distribution, of_scale=True)
    priors = {at: prior for at, prior in enumerate(model.priors) if isinstance(prior, Distribution)}
    for prior in priors.values():
        check_prior("a coefficient", prior, of_scale=False)
    return sample(priors, partial(_build, model), settings)


def _build(model: NormalModel, priors: dict[int, Distribution]) -> PyMCModel:
    """Under these priors of the coefficients that have their own."""
    with pm.Model() as built:
        scales = {
            key: variable(f"scale({at})", as_prior(prior.distribution))
            for at, (key, prior) in enumerate(model.scales.items())
        }
        coefficients = _coefficients(model, scales, priors)
        residuals = model.y - pt.dot(model.x, coefficients)
        outputs = [coefficients, *(scale[None] for scale in scales.values())]
        if model.sites.sds:
            root = _correlation_root(model.sites)
            effects = _site_effects(model, scales, root, residuals)
            residuals -= (effects[model.sites.site] * model.sites.z).sum(axis=1)
            outputs += [effects.ravel(), (root @ root.T).ravel()]
        pm.Potential("likelihood(estimates)", _log_likelihood(model, residuals / model.se))
        pm.Deterministic("parameters", pt.concatenate(outputs))
    *_, errors = _rough_fit(model)
    built = in_units(built, {f"coefficient({at})": errors[at] for at in priors})
    fit = partial(pm.sample, model=built, nuts_sampler="nutpie")
    return PyMCModel(built, fit, read=lambda values: _read(model, values["parameters"]))


def _ridges(model: NormalModel) -> dict[int, tuple[str, ...]]:
    return {
        at: prior for at, prior in enumerate(model.priors) if not isinstance(prior, Distribution)
    }


def _rough_fit(model: NormalModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients' typical prior SDs under their ridges, and with those their
    rough values and errors.
    """
    prior_sd = np.full(len(model.priors), np.inf)
    for at, keys in _ridges(model).items():
        prior_sd[at] = math.prod(model.scales[key].typical for key in keys)
    return prior_sd, *model.rough_fit(np.zeros(len(prior_sd)), prior_sd)


def _coefficients(model: NormalModel, scales: dict[str, Any], own: dict[int, Distribution]) -> Any:
    """Each under its own prior, or as a standard normal times its scales."""
    ridges = _ridges(model)
    prior_sd, start, errors = _rough_fit(model)
    coefficients = pt.zeros(len(start))
    values = [variable(f"coefficient({at})", as_prior(prior)) for at, prior in own.items()]
    coefficients = coefficients[list(own)].set(pt.stack(values))
    if not ridges:
        return coefficients
    shrunk = list(ridges)
    sd = pt.stack([math.prod(scales[key] for key in keys) for keys in ridges.values()])
    information = (errors[shrunk] ** -2.0 - prior_sd[shrunk] ** -2.0).clip(min=0)
    standard = _near_posterior("ridge", sd, information, score=start[shrunk] / errors[shrunk] ** 2)
    pm.Potential("prior(ridge)", -(standard**2).sum() / 2)
    return coefficients[shrunk].set(sd * standard)


def _near_posterior(name: str, sd: Any, information: np.ndarray, score: Any) -> Any:
    """Values in units of their prior `sd`.

    The sampler moves them from a rough posterior, which leaves no funnel.
    """
    precision = 1 + sd**2 * information
    pm.Potential(f"jacobian({name})", -pt.log(precision).sum() / 2)
    standard = pm.Flat(f"standard({name})", shape=information.shape)
    return sd * score / precision + standard / pt.sqrt(precision)


def _correlation_root(sites: SiteEffects) -> Any:
    """The Cholesky factor.

    Each partial correlation takes a share of the length that its row has left.
    """
    identity = np.eye(len(sites.sds))
    if not sites.partials:
        return pt.as_tensor(identity)
    _, rows, columns, shape = map(np.array, zip(*sites.partials, strict=True))
    partial = 2 * pm.Beta("partial(correlation)", alpha=shape, beta=shape) - 1
    log_left = pt.zeros(identity.shape)[rows, columns].set(pt.log1p(-(partial**2)) / 2)
    left_before = pt.exp(log_left.cumsum(axis=1) - log_left)
    return pt.as_tensor(identity)[rows, columns].set(partial) * left_before


def _site_effects(model: NormalModel, scales: dict[str, Any], root: Any, residuals: Any) -> Any:
    """As (site, column)."""
    sites = model.sites
    shape = (sites.count, len(sites.sds))
    sd = pt.stack([scales[key] for key in sites.sds])
    of_noise = pt.zeros(shape)
    if sites.spread is not None and sites.noisy:
        noisy = list(sites.noisy)
        standard = pm.Normal("noisy(sites)", shape=(sites.count, len(noisy)))
        of_noise = of_noise[:, noisy].set(
            standard * sd[noisy] * scales[sites.ratio] * sites.spread[:, None]
        )

    # Each row's weight in its site's least-squares estimates.
    weights = np.zeros(sites.z.shape)
    for rows in members(sites.site):
        weights[rows] = (
            np.linalg.pinv(sites.z[rows] / model.se[rows, None]).T / model.se[rows, None]
        )
    variance = np.zeros(shape)
    np.add.at(variance, sites.site, (weights * model.se[:, None]) ** 2)
    information = np.divide(1, variance, out=np.zeros(shape), where=variance > 0)
    estimates = pt.zeros(shape)[sites.site].inc(weights * residuals[:, None]) - of_noise

    standard = _near_posterior("sites", sd, information, score=information * estimates)
    independent = pt.linalg.solve_triangular(root, standard.T, lower=True)
    log_prior = -(independent**2).sum() / 2 - sites.count * pt.log(pt.diag(root)).sum()
    pm.Potential("prior(sites)", log_prior)
    return sd * standard + of_noise


def _log_likelihood(model: NormalModel, errors: Any) -> Any:
    """Of the standardised errors, up to a constant."""
    in_group = np.zeros((len(model.student), len(model.y)))
    for own, group in zip(in_group, model.student, strict=True):
        own[group.rows] = 1
    log_likelihood = -pt.dot(1 - in_group.sum(axis=0), errors**2) / 2
    if model.student:
        df = np.array([group.df for group in model.student])
        log_likelihood -= pt.dot(
            (df + in_group.sum(axis=1)) / 2, pt.log1p(pt.dot(in_group, errors**2) / df)
        )
    return log_likelihood


def _read(model: NormalModel, values: np.ndarray) -> Draws:
    """From the outputs, end to end."""
    shape, varying = values.shape[:2], len(model.sites.sds)
    ends = np.cumsum([len(model.priors), len(model.scales), model.sites.count * varying])
    coefficients, scales, effects, correlation = np.split(values, ends, axis=-1)
    return Draws(
        coefficients=coefficients,
        scales={key: scales[..., [at]] for at, key in enumerate(model.scales)},
        group_effects=[effects.reshape(*shape, model.sites.count, varying)],
        correlations=[
            correlation.reshape(*shape, varying, varying) if model.sites.partials else None
        ],
    )
