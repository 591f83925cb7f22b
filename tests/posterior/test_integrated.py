"""Quadrature for many trials gives the posterior that `fit` draws from."""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.distributions.distribution import Distribution
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.integrated import ArmEstimates, ArmPriors, effect_rows

ROBUST = rct.ElicitedPrior(w=[0.8, 0.2], mu=[0.25, 0.5], sigma=[0.06, 0.3])


def responders(controls):
    y = np.r_[np.arange(24) < 14, np.arange(6) < controls]
    return pd.DataFrame({"treat": np.repeat([1, 0], [24, 6]), "y": 1.0 * y})


def villages():
    rng = np.random.default_rng(1)
    village = np.arange(24).repeat(10)
    x = rng.standard_normal(240)
    y = 0.5 + x + 0.3 * (village % 2) + 0.4 * rng.normal(size=24)[village] + rng.normal(size=240)
    return pd.DataFrame({"y": y, "x": x, "treat": village % 2, "v": village, "s": village // 6})


@pytest.mark.parametrize(
    ("formula", "data", "keywords", "priors"),
    [
        ("y ~ treat", responders(0), {"family": "bernoulli"}, {"Intercept": ROBUST}),
        ("y ~ treat", responders(4), {"family": "bernoulli"}, {"Intercept": ROBUST}),
        (
            "y ~ treat",
            responders(2),
            {},
            {"Intercept": Distribution("Beta", {"alpha": 11, "beta": 32})},
        ),
        (
            "y ~ treat + x",
            villages(),
            {"cluster": "v", "strata": "s"},
            {"Intercept": ROBUST, "treat": rct.ElicitedPrior(w=1, mu=0, sigma=0.4, alpha=2)},
        ),
    ],
)
def test_with_a_prior_on_the_control_mean_it_is_the_posterior_of_fit(
    formula, data, keywords, priors
):
    fit = rct.fit(formula, data, priors=priors, seed=1, draws=10_000, **keywords)
    draws = fit.rct.effect().to_numpy()
    model = Fit(fit).model
    estimates = ArmEstimates.of(model.spec.design, effect_rows(model.spec.design, 2))
    (found,) = np.transpose(ArmPriors.of(model)[0].posteriors(estimates, np.quantile(draws, 0.05)))
    assert found[:2] == pytest.approx([draws.mean(), draws.std()], abs=0.03 * draws.std())
    assert found[2] == pytest.approx(0.95, abs=0.005)
