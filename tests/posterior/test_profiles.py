"""Averages of predictions over subgroups and new sites, beside the same sums written out."""

import numpy as np
import pytest

from bayesrct.posterior.profiles import predict_site, subgroup_effects
from tests.trials import assert_mean, linked_model, linked_trial, posterior_mode

FRAME = linked_trial("poisson")


def test_a_subgroup_s_effect_averages_its_own_units_in_their_own_strata():
    model = linked_model("y ~ treat * x + (1|block)", "poisson")
    draws = posterior_mode(model)
    level, effect, slope, moderator = draws.coefficients[0, 0]
    x = FRAME.x - FRAME.x.mean()
    control = np.exp(level + slope * x + draws.group_effects[0][0, 0, FRAME.block, 0])
    wanted = FRAME.assign(control=control, effect=control * np.expm1(effect + moderator * x)).query(
        "wave > 0"
    )
    found = subgroup_effects(model.spec, draws, FRAME.wave.to_numpy() - 1)
    assert found[0, 0] == pytest.approx(
        wanted.groupby("wave")[["control", "effect"]].mean().to_numpy()
    )


def test_a_new_site_has_the_trial_s_units_at_its_own_covariate_and_log_normal_moments():
    priors = {"sd(1|site)": 0.5, "sd(treat|site)": 0.2}
    model = linked_model("y ~ treat + x + price + (treat || site)", "poisson", priors=priors)
    draws = posterior_mode(model)
    level, effect, slope, of_price = draws.coefficients[0, 0]
    x = np.array([np.nan, np.nan, np.nan, 2.0])
    many = draws.take(np.s_[:, np.zeros(4000, int)])
    found = predict_site(model.spec, many, x=x, z=np.full(2, np.nan), rng=np.random.default_rng(0))
    control = np.exp(level + slope * (FRAME.x - FRAME.x.mean()) + 2 * of_price + 0.5**2 / 2).mean()
    assert_mean(found[..., 0], control)
    assert_mean(found[..., 1], control * np.expm1(effect + 0.2**2 / 2))
    assert_mean((found[..., 0] - control) ** 2, control**2 * np.expm1(0.5**2))
