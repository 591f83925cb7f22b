"""Sample Gaussian models of simulated data with the collapsed engine and with PyMC, and compare the
draws.

    python -m benchmarks.engine_agreement

It takes about four CPU minutes, nearly all in compiling. The tests compare the same models'
densities.
"""

from functools import partial

import numpy as np

import bayesrct as rct
from tests.trials import assert_same_posterior, households, unequal_shares


def two_modes(unit):
    frame = households(sites=4, n=30).assign(y=lambda frame: unit * (frame.y + 1e4))
    modes = rct.Prior(
        "NormalMixture", w=[0.4, 0.6], mu=[0.1 * unit, 1.7 * unit], sigma=[0.03 * unit, 0.05 * unit]
    )
    priors = {"treat": modes, "x": rct.Prior("StudentT", nu=4, mu=0.3 * unit, sigma=0.3 * unit)}
    formula = "y ~ treat + x + treat:ridge(price) + (1 + treat | site)"
    return rct.Model(formula, frame, cluster="village", priors=priors, likelihood="model")


def subgroups():
    frame = households(sites=5, n=30).assign(pb=lambda rows: (rows.wave == 0) * 1)
    formula = (
        "y ~ treat * pb + (1 + treat | site) + (0 + pb + treat:pb | site) + treat:ridge(price, x)"
    )
    return rct.Model(formula, frame, cluster="village", sigma_by=[], likelihood="model")


def joint_meta_regression():
    frame = households(sites=8)
    return rct.MetaModel(
        "estimate ~ x + ridge(price, n, scale=0.5) + (1|site)",
        rct.site_estimates("y ~ treat", frame),
        control_mean="control_mean",
        control_se="control_se",
        covariance="covariance",
        site_data=frame.groupby("site")[["price", "x"]].first(),
    )


GAUSSIAN = {
    "sites, clusters, a ridge and two modes, in millionths": partial(two_modes, 1e-6),
    "sites, clusters, a ridge and two modes, in billions": partial(two_modes, 1e9),
    "subgroups, a learnt ridge and clusters": subgroups,
    "a joint meta-regression": joint_meta_regression,
}


def compare_engines(model):
    general, collapsed = (
        model.fit(seed=1, chains=2, engine=engine) for engine in ("bambi", "collapsed")
    )
    for name in (
        "effect",
        "control_mean",
        "site_effect",
        "coefficient",
        "cor",
        "sd",
        "sd_ratio",
        "sigma",
    ):
        if name in general["posterior"]:
            pair = [
                np.atleast_3d(fit["posterior"][name].to_numpy()) for fit in (general, collapsed)
            ]
            if name.startswith("sd"):
                pair = np.log(pair)
            for first, second in np.moveaxis(pair, -1, 0):
                if np.ptp(first) > 0:
                    assert_same_posterior(first, second)
    return general.attrs["divergences"]


def compare_with_bambi_s_own_fit():
    model = rct.Model("y ~ treat", unequal_shares(), strata="strata", likelihood="model")
    draws = model.to_bambi().fit(
        tune=500, chains=2, random_seed=1, inference_method="nutpie", progressbar=False
    )
    assert_same_posterior(draws["posterior"]["treat"], model.fit(seed=1, chains=2).rct.effect())


if __name__ == "__main__":
    for name, make_model in GAUSSIAN.items():
        print(
            f"{name}: the engines agree; Bambi's had {compare_engines(make_model())} divergences",
            flush=True,
        )
    compare_with_bambi_s_own_fit()
    print("unequal shares: to_bambi().fit() agrees")
