"""Small simulated reviews, and their likelihoods written out with dense matrices."""

import numpy as np
import pandas as pd
from scipy import optimize, stats

import bayesrct as rct
from bayesrct.engines.draws import Draws
from bayesrct.posterior.study_likelihood import study_log_likelihood

NESTED = "y ~ 1 + (1|study/row)"
OUTCOMES = "y ~ 0 + outcome + (0 + outcome | study)"
RUBIN = "y ~ 1 + (1|study)"
COUNTS = {"family": "binomial", "control_events": "c", "control_n": "m"}


def normal(sigma, mu=0):
    return rct.Prior("Normal", mu=mu, sigma=sigma)


def nested(sizes=(1, 4, 2, 6, 3), rho=0.5, seed=0):
    """Its rows are shuffled, so that the order of the sheet is not that of the model."""
    rng = np.random.default_rng(seed)
    study = np.arange(len(sizes)).repeat(sizes)
    se = rng.uniform(0.05, 0.3, len(sizes))[study] * rng.uniform(0.8, 1.2, len(study))
    errors = np.sqrt(rho) * rng.normal(size=len(sizes))[study] + np.sqrt(1 - rho) * rng.normal(
        size=len(study)
    )
    y = 0.2 + rng.normal(0, 0.2, len(sizes))[study] + rng.normal(0, 0.1, len(study)) + se * errors
    sheet = pd.DataFrame(
        {"study": study, "row": np.arange(len(y)), "y": y, "se": se, "x": rng.normal(size=len(y))}
    )
    return sheet.sample(frac=1, random_state=seed).reset_index(drop=True)


def outcomes():
    """Study 0 lacks the second outcome, and study 1 the first."""
    sheet = nested(sizes=[2] * 6).sort_values("row").assign(outcome=["income", "jobs"] * 6)
    return sheet[~sheet["row"].isin([1, 2])].iloc[::-1].reset_index(drop=True)


def published(count=12, seed=0):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.05, 0.3, 20 * count)
    y = rng.normal(0.15, np.hypot(se, 0.1))
    kept = np.flatnonzero((y > 1.96 * se) | (rng.random(len(y)) < 0.3))[:count]
    return pd.DataFrame(
        {"study": np.arange(count), "y": y[kept], "se": se[kept], "x": rng.normal(size=count)}
    )


def tables():
    counts = {
        "a": [0, 1, 3, 0, 8],
        "n": [40, 60, 100, 30, 300],
        "c": [2, 4, 5, 0, 15],
        "m": [40, 62, 98, 30, 290],
    }
    return pd.DataFrame({"study": list("ABCDE"), **counts, "year": [1, 4, 2, 5, 3]})


def same(sheet, name="study"):
    labels = sheet[name].to_numpy()
    return labels[:, None] == labels


def error_covariance(sheet, rho):
    return np.outer(sheet["se"], sheet["se"]) * (rho * same(sheet) + (1 - rho) * np.eye(len(sheet)))


def selected_density(y, se, mean, sd, weight):
    """Of a published estimate, where results under z = 1.96 have this weight."""
    cutoff = stats.norm.isf(0.025) * se
    total = np.hypot(sd, se)
    expected_weight = 1 - (1 - weight) * stats.norm.cdf(cutoff, mean, total)
    return np.where(y < cutoff, weight, 1) * stats.norm.pdf(y, mean, total) / expected_weight


def log_likelihood(model, coefficients, scales, correlation=None):
    """The package's own, at each row of `coefficients`."""
    spec = model._model.spec
    coefficients = np.atleast_2d(coefficients)[None]
    shape = coefficients.shape[:2]
    draws = Draws(
        coefficients=coefficients,
        scales={
            key: np.broadcast_to(value, (*shape, np.size(value))) for key, value in scales.items()
        },
        group_effects=[None] * len(spec.groups),
        correlations=[
            None if correlation is None else np.broadcast_to(correlation, (*shape, 2, 2))
        ],
    )
    return study_log_likelihood(spec, draws).sum(axis=0)


def maximum(function, start):
    return optimize.minimize(lambda point: -function(point).item(), start, method="BFGS").x
