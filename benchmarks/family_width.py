"""How much of a right family's gain in precision over the Gaussian fit the default keeps.

    python -m benchmarks.family_width [TRIALS]

Each simulated trial has 1,000 units and one strong covariate, and is drawn from the family that is
fitted.
"""

import sys

import numpy as np
import pandas as pd
from scipy import special

import bayesrct as rct

OUTCOMES = {
    "bernoulli": lambda eta, rng: rng.binomial(1, special.expit(2 * eta - 1)),
    "poisson": lambda eta, rng: rng.poisson(np.exp(1 + eta)),
    "negativebinomial": lambda eta, rng: rng.poisson(
        np.exp(1 + eta) * rng.gamma(3, 1 / 3, len(eta))
    ),
    "hurdle_lognormal": lambda eta, rng: (
        rng.binomial(1, special.expit(1 + eta)) * rng.lognormal(eta, 0.7)
    ),
}


def posterior_sds(family, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"treat": np.arange(1000) % 2, "x": rng.normal(size=1000)})
    data["y"] = OUTCOMES[family](0.8 * data.x.to_numpy() + 0.2 * data.treat.to_numpy(), rng)
    fits = {
        "gaussian": {},
        "default": {"family": family},
        "as written": {"family": family, "likelihood": "model"},
    }
    return {
        name: float(rct.fit("y ~ treat + x", data, seed=seed, **one).rct.effect().std())
        for name, one in fits.items()
    }


def main(trials=10):
    rows = {
        family: pd.DataFrame([posterior_sds(family, seed) for seed in range(int(trials))]).mean()
        for family in OUTCOMES
    }
    table = pd.DataFrame(rows).T
    table = table.div(table["gaussian"], axis=0)
    table["gain kept"] = (1 - table["default"]) / (1 - table["as written"])
    print(table.round(2))


if __name__ == "__main__":
    main(*sys.argv[1:])
