"""A prior far from the data: either the data overrule it, or it holds and an SD grows
to cover the gap.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesrct as rct
from bayesrct.distributions.distribution import Distribution
from tests.trials import assert_mean

pytestmark = pytest.mark.filterwarnings("error::bayesrct.core.errors.ConvergenceWarning")
PRIORS = {
    "Intercept": Distribution("Flat", {}),
    "sigma": Distribution("InverseGamma", {"alpha": 1.0, "beta": 0.1}),
}


def fractions(n):
    return pd.DataFrame(
        {"treat": np.arange(n) % 2, "y": 0.1 * np.random.default_rng(0).standard_normal(n)}
    )


def given_sds(data, prior_sd, control_sd, treated_sd):
    """The log likelihood of the two SDs under a Normal(10, prior_sd) effect, and the
    effect's posterior mean.
    """
    arms, half = data.groupby("treat")["y"], len(data) / 2
    estimate, noise = arms.mean()[1] - arms.mean()[0], (control_sd**2 + treated_sd**2) / half
    log_likelihood = stats.norm.logpdf(estimate, 10, np.sqrt(prior_sd**2 + noise))
    for variance, sd in zip(arms.var(), (control_sd, treated_sd), strict=True):
        log_likelihood -= (half - 1) * (np.log(sd) + variance / sd**2 / 2)
    return log_likelihood, (10 * noise + estimate * prior_sd**2) / (noise + prior_sd**2)


@pytest.mark.parametrize(("n", "prior_sd"), [(60, 0.5), (60, 0.45), (60, 0.3), (20, 0.8)])
def test_a_prior_in_percent_on_fractions_gets_the_exact_posterior(n, prior_sd):
    data, sd, prior = fractions(n), np.geomspace(0.02, 50, 4000), rct.ElicitedPrior(1, 10, prior_sd)
    log_likelihood, effect = given_sds(data, prior_sd, sd, sd)
    weight = special.softmax(log_likelihood - np.log(sd) - 0.1 / sd)
    direct = rct.fit(
        "y ~ treat", data, sigma_by=[], priors=PRIORS | {"treat": prior}, likelihood="model", seed=1
    )
    assert direct.rct.prob_exceeds(2).item() == pytest.approx(weight[effect > 2].sum(), abs=0.03)
    compared = direct.rct.with_prior(None).rct.compare_priors({"percent": prior}, 2)
    assert compared["prob_exceeds"].item() == pytest.approx(weight[effect > 2].sum(), abs=0.03)


@pytest.mark.parametrize(("n", "prior_sd"), [(20, 1.0), (60, 0.3)])
def test_with_an_sd_for_each_arm_every_mode_gets_its_mass(n, prior_sd):
    data, grid = fractions(n), np.geomspace(0.02, 60, 700)
    control, treated = np.meshgrid(grid, grid)
    log_likelihood, effect = given_sds(data, prior_sd, control, treated)
    weight = special.softmax(
        log_likelihood - np.log(control * treated) - 0.1 / control - 0.1 / treated
    )
    fit = rct.fit(
        "y ~ treat",
        data,
        priors=PRIORS | {"treat": rct.ElicitedPrior(1, 10, prior_sd)},
        likelihood="model",
        seed=1,
    )
    assert fit.rct.prob_exceeds(2).item() == pytest.approx(weight[effect > 2].sum(), abs=0.03)
    assert (fit.posterior["sigma"].isel(sigma_level=0) > 1).mean() == pytest.approx(
        weight[control > 1].sum(), abs=0.03
    )


@pytest.mark.parametrize("prior_sd", [0.7, 0.8, 0.9])
def test_precise_studies_either_overrule_the_prior_or_are_taken_to_differ(prior_sd):
    studies = pd.DataFrame(
        {"study": range(12), "estimate": np.linspace(-0.01, 0.01, 12), "se": 0.01}
    )
    priors = {
        "effect": rct.ElicitedPrior(1, 10, prior_sd),
        "sd(effect)": Distribution("HalfCauchy", {"beta": 1.0}),
    }
    tau = np.geomspace(1e-6, 200, 8000)
    total = tau**2 + 1e-4
    log_weight = (
        np.log(tau / (1 + tau**2))
        - 5.5 * np.log(total)
        - (studies["estimate"] ** 2).sum() / total / 2
    )
    weight = special.softmax(
        log_weight + stats.norm.logpdf(0, 10, np.sqrt(prior_sd**2 + total / 12))
    )
    fit = rct.meta("estimate ~ 1 + (1|study)", studies, priors=priors, seed=1)
    assert (fit.rct.site_sd() > 1).mean() == pytest.approx(weight[tau > 1].sum(), abs=0.03)


def test_a_slope_s_far_prior_holds_where_that_mode_has_all_the_mass():
    data = fractions(200).assign(x=np.random.default_rng(1).standard_normal(200))
    sd = np.geomspace(0.02, 100, 4000)
    x, y = (data[name] - data.groupby("treat")[name].transform("mean") for name in "xy")
    estimate, noise = x @ y / (x @ x), sd**2 / (x @ x)
    log_likelihood = stats.norm.logpdf(estimate, 30, np.sqrt(0.4**2 + noise))
    log_likelihood -= 197 * np.log(sd) + ((y - estimate * x) ** 2).sum() / sd**2 / 2
    weight = special.softmax(log_likelihood - np.log(sd) - 0.1 / sd)
    slope = (30 * noise + estimate * 0.4**2) / (noise + 0.4**2)

    priors = PRIORS | {"treat": rct.Prior("Flat"), "x": rct.Prior("Normal", mu=30, sigma=0.4)}
    fit = rct.fit("y ~ treat + x", data, priors=priors, likelihood="model", seed=1)
    assert weight @ slope > 25
    assert fit.posterior["coefficient"].sel(term="x").mean() == pytest.approx(
        weight @ slope, abs=0.1
    )


@pytest.mark.parametrize(("events", "scale"), [(180, 0.0003), (134, 0.003)])
def test_with_a_link_the_data_can_overrule_a_very_narrow_student_s_t_prior(events, scale):
    people = np.arange(200)
    frame = pd.DataFrame(
        {"treat": np.repeat([0, 1], 200), "y": np.r_[people < 80, people < events]}
    )
    priors = {
        "Intercept": rct.Prior("Uniform", lower=0, upper=1),
        "treat": rct.Prior("StudentT", nu=4, mu=0, sigma=scale),
    }
    fit = rct.fit("y ~ treat", frame, family="bernoulli", likelihood="model", priors=priors, seed=1)
    effect = scale * np.sinh(np.linspace(-5, 8.5, 2000))
    control = np.linspace(0.1, 0.9, 400)[:, None]
    likelihood = stats.binom.pmf(80, 200, control) * stats.binom.pmf(events, 200, control + effect)
    density = np.nansum(likelihood, axis=0) * stats.t.pdf(effect / scale, 4) * np.gradient(effect)
    # Given the effect, the control mean is uniform over what leaves both arms a probability.
    density /= 1 - np.abs(effect)
    assert fit.attrs["engine"] == "compiled"
    assert_mean(fit.rct.effect(), np.average(effect, weights=density))
