"""The design keeps an effect right under a link: with many covariates, exposures, empty
subgroups and priors.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesrct as rct

SAMPLE = ("chain", "draw")


def design_estimate(formula, data, family):
    design = rct.Model(formula, data, family=family)._model.spec.design
    return design.value[0], design.se[0]


def test_many_covariates_under_a_link_leave_the_error_as_large_as_the_estimate_s_spread():
    rng = np.random.default_rng(0)
    names = [f"x{at}" for at in range(15)]
    scores = []
    for _ in range(150):
        data = pd.DataFrame(rng.normal(size=(100, 15)), columns=names)
        data["y"] = rng.poisson(np.exp(data.sum(axis=1) / 7 + rng.normal(size=100)))
        data["treat"] = np.arange(100) % 2
        scores.append(
            np.divide(*design_estimate(f"y ~ treat + {' + '.join(names)}", data, "poisson"))
        )
    assert np.std(scores) < 1.1


def test_the_right_link_comes_near_the_error_of_knowing_every_unit_s_mean():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"treat": np.arange(4000) % 2, "x": rng.uniform(-2, 2, 4000)})
    mean = np.exp(1 + 1.2 * data.x)
    data["y"] = rng.poisson(mean)
    least = np.sqrt(4 * mean.mean() / len(data))
    assert design_estimate("y ~ treat + x", data, "gaussian")[1] > 1.5 * least
    assert design_estimate("y ~ treat + x", data, "poisson")[1] == pytest.approx(least, rel=0.06)


def test_arms_followed_for_different_times_are_compared_at_one_exposure():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"treat": np.arange(1000) % 2, "group": np.arange(1000) // 500})
    data["days"] = rng.uniform(9, 11, 1000) * (1 + data.treat) * (1 + data.group)
    data["y"] = rng.poisson(data.days * (0.5 + 0.2 * data.treat * data.group))
    fit = rct.fit("y ~ treat * group + offset(log(days))", data, family="poisson", seed=1)
    totals = data.groupby(["group", "treat"]).sum()
    rates = (totals.y / totals.days).unstack()
    wanted = ((rates[1] - rates[0]) * data.groupby("group").days.mean()).to_numpy()
    found = fit.rct.subgroups("group").isel(subgroup=[0, 1])
    assert found["ols"].to_numpy() == pytest.approx(wanted)
    assert found["effect"].mean(SAMPLE).to_numpy() == pytest.approx(wanted, abs=0.05)


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_a_subgroup_with_no_events_is_as_uncertain_as_if_it_had_about_one(family):
    data = pd.DataFrame({"treat": np.arange(400) % 2, "group": np.arange(400) // 200})
    data["y"] = data.group * (np.random.default_rng(0).random(400) < 0.3)
    sd = (
        rct.fit("y ~ treat * group", data, family=family, seed=1)
        .rct.subgroups("group")["effect"]
        .std(SAMPLE)
    )
    assert 1 / 100 < sd[0] < 3 / 100


def test_a_ridge_of_more_moderators_than_the_arms_can_afford_leaves_a_binary_effect_precise():
    rng = np.random.default_rng(0)
    names = [f"x{at}" for at in range(48)]
    data = pd.DataFrame(rng.normal(size=(100, 48)), columns=names).assign(treat=np.arange(100) % 2)
    data["y"] = (rng.random(100) < 0.3 + 0.3 * data.treat) * 1
    plain = design_estimate("y ~ treat", data, "bernoulli")
    effect = rct.fit(
        f"y ~ treat * ridge({', '.join(names)})", data, family="bernoulli", seed=1
    ).rct.effect()
    assert [effect.mean(), effect.std()] == pytest.approx(plain, abs=0.03)


def test_a_hurdle_s_log_normal_quantile_effects_average_to_the_effect_under_any_prior():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"treat": np.arange(2000) % 2})
    data["y"] = (np.arange(2000) % 10 >= 2) * rng.lognormal(0.5 * data.treat, 0.5)
    fit = rct.fit("y ~ treat", data, family="hurdle_lognormal", seed=1)
    sceptic = fit.rct.with_prior(rct.Prior("Normal", mu=0, sigma=0.001))
    medians = data.groupby("treat").y.median()
    for draws in (fit.rct.quantile_effects(0.5), fit.rct.quantile_effects(0.5, shape="lognormal")):
        assert draws.mean() == pytest.approx(medians[1] - medians[0], abs=0.06)
    for one in (fit, sceptic):
        effects = one.rct.quantile_effects((np.arange(200) + 0.5) / 200, shape="lognormal")
        assert effects.mean() == pytest.approx(one.rct.effect().mean().item(), abs=0.02)


def test_a_new_site_s_risk_ratio_is_that_of_all_sites_when_only_their_baselines_differ():
    baseline = special.expit(np.linspace(-4.5, -1, 10))
    events = np.column_stack([baseline, baseline / 2]).ravel() * 20_000
    cells = pd.DataFrame(
        {"site": np.arange(20) // 2, "treat": np.arange(20) % 2, "events": events.round()}
    )
    fit = rct.fit(
        "p(events, n) ~ treat + (1 + treat | site)",
        cells.assign(n=20_000),
        family="binomial",
        seed=1,
    )
    ratio = fit.rct.risk_ratio(of="new_site")
    assert ratio.median() == pytest.approx(0.5, abs=0.06)
    assert ratio.quantile(0.95) < 1
    assert "Effects and any slopes are in outcome units" in str(fit.rct.summary())


@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (0, lambda sd: np.where(sd == sd[0], 0, -np.inf)),
        (1, lambda sd: np.where(np.isclose(sd, 1), 0, -np.inf)),
        (
            rct.Prior("HalfStudentT", nu=30, sigma=0.05),
            lambda sd: -15.5 * np.log1p((sd / 0.05) ** 2 / 30),
        ),
        (
            rct.Prior("Uniform", lower=0.8, upper=1.2),
            lambda sd: np.where(abs(sd - 1) < 0.2, 0, -np.inf),
        ),
    ],
)
def test_a_new_site_s_ratio_is_rubin_s_under_a_prior_on_the_site_sd(prior, log_prior):
    events = np.column_stack([np.full(8, 500), np.linspace(420, 580, 8).round()])
    cells = pd.DataFrame(
        {
            "site": np.arange(16) // 2,
            "treat": np.arange(16) % 2,
            "events": events.ravel(),
            "n": 1000,
        }
    )
    priors = {"sd(treat|site)": prior}
    fit = rct.fit(
        "p(events, n) ~ treat + (1 + treat | site)", cells, family="binomial", priors=priors, seed=1
    )

    # By quadrature, on Woolf's log odds ratios.
    logs = np.diff(special.logit(events / 1000))[:, 0]
    sd = np.linspace(0, 2, 2001)
    weights = 1 / ((1 / events + 1 / (1000 - events)).sum(axis=1) + sd[:, None] ** 2)
    total = weights.sum(axis=1)
    squares = weights @ logs**2 - (weights @ logs) ** 2 / total
    posterior = special.softmax(
        log_prior(sd) + (np.log(weights).sum(axis=1) - np.log(total) - squares) / 2
    )
    wanted = np.sqrt(posterior @ (sd**2 + 1 / total))
    assert np.log(fit.rct.odds_ratio(of="new_site")).std() == pytest.approx(wanted, rel=0.05)
    assert np.log(fit.rct.risk_ratio(of="new_site")).std() == pytest.approx(wanted / 2, rel=0.05)
