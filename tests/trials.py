"""Simulated trials, and comparisons of fits, that many tests share."""

import arviz_stats
import numpy as np
import pandas as pd

import bayesrct as rct
from bayesrct.engines.compiled.laplace import laplace_fit
from bayesrct.engines.compiled.layout import CompiledLayout
from bayesrct.engines.draws import Draws


def firms(n=120, seed=0):
    """A stratified trial with an effect of 1."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"strata": np.arange(n) // 4, "treat": np.arange(n) % 2, "x": rng.normal(size=n)}
    )
    frame["arm"] = np.array(["none", "cash", "kind"])[np.arange(n) % 3]
    frame["y"] = frame.treat + frame.x + rng.normal(size=n // 4)[frame.strata] + rng.normal(size=n)
    return frame


def households(sites=5, n=60, seed=0):
    """Sites that differ in level, scale and effect, with villages of five randomised
    inside blocks of twenty.
    """
    rng = np.random.default_rng(seed)
    row = np.arange(sites * n)
    site, village = row // n, row // 5
    frame = pd.DataFrame(
        {"site": site, "village": village % (n // 5), "block": row // 20, "treat": village % 2}
    )
    frame["x"], frame["wave"], frame["price"] = (
        rng.normal(size=len(row)),
        row % 3,
        rng.normal(size=sites)[site],
    )
    noise = (rng.normal(size=len(row)) + 0.5 * rng.normal(size=len(row) // 5)[village]) * (
        1 + site / 2
    )
    frame["y"] = (
        3 * rng.normal(size=sites)[site]
        + rng.normal(1, 1, sites)[site] * frame.treat
        + frame.x
        + noise
    )
    return frame


def linked_trial(kind):
    """Three small sites with an outcome for one family. "two tails" is a hurdle's with
    negative values.
    """
    frame = households(3, n=30)
    frame["arm"] = np.array(["none", "cash", "kind"])[frame.village % 3]
    size = np.abs(frame.y) * (frame.x > -0.3)
    outcomes = {
        "bernoulli": size > 0,
        "hurdle_lognormal": size,
        "two tails": size * np.where(frame.wave, 1, -0.5),
    }
    outcomes |= {"ordinal": size.round().clip(upper=4), "survival": size}
    return frame.assign(y=outcomes.get(kind, size.round()))


def linked_model(formula, kind, **options):
    """The model of a model of `linked_trial`."""
    family = "hurdle_lognormal" if kind == "two tails" else kind
    return rct.Model(
        formula, linked_trial(kind), family=family, likelihood="model", **options
    )._model


def assert_mean(draws, expected):
    """The mean of (chain, draw) draws is within 4.5 Monte Carlo errors of a known value."""
    draws = np.asarray(draws, dtype=float)
    error = draws.std() / np.sqrt(arviz_stats.ess(draws, method="mean"))
    assert abs(draws.mean() - expected) <= 4.5 * error, (draws.mean(), expected, error)


def assert_moments(draws, grid, weights):
    """Draws have the mean and variance of a distribution on a grid."""
    mean = np.sum(grid * weights) / np.sum(weights)
    assert_mean(draws, mean)
    assert_mean(
        (np.asarray(draws) - mean) ** 2, np.sum((grid - mean) ** 2 * weights) / np.sum(weights)
    )


def assert_same_posterior(first, second):
    """Two sets of draws agree in mean and variance, within the Monte Carlo error of
    their difference.
    """
    first, second = np.asarray(first), np.asarray(second)
    if np.allclose(first, second, rtol=1e-12, atol=0):
        # The same draws but for rounding, which has no Monte Carlo error to go by.
        return
    assert_mean(first - second, 0)
    assert_mean((first - first.mean()) ** 2 - (second - second.mean()) ** 2, 0)


def posterior_mode(model):
    """The Laplace fit's mode, as one draw of one chain."""
    density = laplace_fit(CompiledLayout(model))
    return Draws.of_parts(density.unpack(density.quantities(np.zeros((1, density.size)))[None]))


def unequal_shares():
    """One of four treated in half the strata and two in the rest, which gain more and
    start higher.
    """
    rng = np.random.default_rng(0)
    strata = np.arange(160) // 4
    half = strata % 2
    treat = (np.arange(160) % 4 <= half).astype(int)
    y = 3 * half + treat * 6 * half + rng.normal(size=160) * 0.5
    return pd.DataFrame({"strata": strata, "treat": treat, "y": y})


def rollout(sites=12, people=10, steps=4, growth=1.0, noise=1.0, seed=0):
    """A stepped wedge with a trend, whose effect is `growth` for each period of exposure.

    The first is untreated.
    """
    rng = np.random.default_rng(seed)
    site, person, period = np.indices((sites, people, steps + 1)).reshape(3, -1)
    exposure = np.maximum(period - site % steps, 0)
    data = pd.DataFrame(
        {"site": site, "id": site * people + person, "period": period, "exposure": exposure}
    )
    y = (
        growth * exposure
        + period**2
        + noise * (rng.normal(size=sites)[site] + rng.normal(size=len(site)))
    )
    return data.assign(
        treat=1 * (exposure > 0), old=person % 2 == 0, x=rng.normal(size=len(site)), y=y
    )
