import numpy as np
import pytest
from scipy import integrate, stats

import bayesrct as rct
from tests.reviews import RUBIN, log_likelihood, maximum, normal, published, selected_density
from tests.trials import assert_mean, assert_moments, assert_same_posterior

PRIORS = {
    "effect": normal(0.5),
    "sd(effect)": rct.Prior("HalfStudentT", nu=4, sigma=0.15),
    "selection": rct.Prior("LogNormal", mu=0, sigma=1),
}


def test_the_likelihood_peaks_at_metafors_figures_for_hackshaw(shared_csv):
    model = rct.MetaModel(
        "yi ~ 1 + (1|study)",
        shared_csv("hackshaw1998"),
        variance="vi",
        selection=[0.05, 0.1, 0.5, 1],
    )

    def at(point):
        return log_likelihood(
            model, point[:1], {"sd(effect)": np.exp(point[1]), "selection": np.exp(point[2:])}
        )

    best = maximum(at, [0.2, -2, 0, 0, 0])
    assert np.exp(2 * best[1]) == pytest.approx(0.0307, abs=5e-5)
    assert np.exp(best[2:]) == pytest.approx([2.42, 0.98, 0.40], abs=0.005)


@pytest.mark.parametrize("case", ["simulated", "hackshaw1998"])
def test_the_posterior_matches_quadrature(case, shared_csv):
    sheet = published() if case == "simulated" else shared_csv(case).eval("y = yi\nse = vi**0.5")
    fit = rct.meta(RUBIN, sheet, selection=[0.025], priors=PRIORS, seed=1)
    axes = np.linspace(-0.8, 0.8, 65), np.arange(0.01, 0.8, 0.02), np.linspace(-4.5, 3.5, 33)
    effect, sd, log_weight = np.meshgrid(*axes)
    density = (
        stats.norm.pdf(effect, 0, 0.5) * stats.t.pdf(sd, 4, scale=0.15) * stats.norm.pdf(log_weight)
    )
    for y, se in zip(sheet.y, sheet.se, strict=True):
        density *= selected_density(y, se, effect, sd, np.exp(log_weight))

    assert fit.attrs["engine"] == "selection"
    assert_moments(fit.rct.effect(), effect, density)
    assert_moments(fit.rct.site_sd(), sd, density)
    assert_moments(
        np.log(fit.rct.selection_weights().sel(interval="p > 0.025")), log_weight, density
    )
    own = effect + (y - effect) * sd**2 / (sd**2 + se**2)
    assert_mean(fit.rct.site_effects().isel(site=-1), np.average(own, weights=density))


def test_each_weight_takes_its_own_prior_and_keeps_to_its_bounds():
    bounded = rct.Prior("Uniform", lower=[0.5, 0.1], upper=[0.6, 0.2])
    fit = rct.meta(
        RUBIN, published(), selection=[0.025, 0.5], priors={"selection": bounded}, seed=1
    )
    weights = fit.rct.selection_weights().isel(interval=[-2, -1])
    assert fit.attrs["engine"] == "selection"
    assert weights.min(["chain", "draw"]).values == pytest.approx([0.5, 0.1], abs=0.002)
    assert weights.max(["chain", "draw"]).values == pytest.approx([0.6, 0.2], abs=0.002)


def test_with_a_weight_of_one_a_meta_regression_is_the_unadjusted_one():
    fit = rct.meta(
        "y ~ x + (1|study)", published(), selection=[0.025], priors={"selection": 1}, seed=1
    )
    unadjusted = rct.meta("y ~ x + (1|study)", published(), seed=2)
    for term in ("effect", "x"):
        assert_same_posterior(
            *(one.posterior["coefficient"].sel(term=term) for one in (fit, unadjusted))
        )
    assert_same_posterior(
        fit.rct.site_effects().sel(site=3), unadjusted.rct.site_effects().sel(site=3)
    )


def test_selection_for_lower_outcomes_is_the_mirror_image():
    sheet = published()
    fit = rct.meta(RUBIN, sheet, selection=[0.025, 0.5], seed=1)
    mirrored = rct.meta(
        RUBIN, sheet.assign(y=-sheet.y), selection=[0.025, 0.5], alternative="less", seed=2
    )
    assert_same_posterior(fit.rct.effect(), -mirrored.rct.effect())


def test_the_summary_sets_the_unadjusted_effect_beside_one_that_has_lost_its_bias():
    sheet = published(count=300)
    table = rct.meta(RUBIN, sheet, selection=[0.025], seed=1).rct.summary()
    assert table.loc["effect", "lower"] < 0.15 < table.loc["effect", "upper"]
    assert table.loc["effect, without selection", "lower"] > 0.15
    assert (
        table.loc["effect, without selection", "mean"]
        == rct.meta(RUBIN, sheet, seed=1).rct.effect().mean()
    )
    assert (
        table.loc["selection weight[p > 0.025]", "lower"]
        < 0.3
        < table.loc["selection weight[p > 0.025]", "upper"]
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_a_study_left_out_is_predicted_as_a_published_one(sign):
    sheet = published(count=4)
    priors = {"effect": 0.1 * sign, "sd(effect)": 0.1}
    options = {"selection": [0.025], "alternative": "greater" if sign > 0 else "less"}
    fit = rct.meta(
        RUBIN, sheet.assign(y=sign * sheet.y), priors=priors | {"selection": 0.3}, seed=1, **options
    )
    found = fit.rct.leave_one_site_out()
    for at, (y, se) in enumerate(zip(sheet.y, sheet.se, strict=True)):
        below, _ = integrate.quad(
            selected_density, -3, y, (se, 0.1, 0.1, 0.3), points=[min(1.96 * se, y)]
        )
        assert found["elpd"][at] == pytest.approx(np.log(selected_density(y, se, 0.1, 0.1, 0.3)))
        assert found["prob_below"][at] == pytest.approx(below if sign > 0 else 1 - below, abs=1e-4)


@pytest.mark.parametrize("term", ["effect", "x"])
@pytest.mark.parametrize(
    ("prior", "known"),
    [
        (rct.Prior("StudentT", nu=4, mu=5, sigma=0.01), stats.t(4, 5, 0.01)),
        (normal(0.1, mu=5), stats.norm(5, 0.1)),
    ],
    ids=["overruled", "holding"],
)
def test_a_prior_far_from_the_data_gives_the_posterior_of_quadrature(term, prior, known):
    sheet = published(count=20)
    other = {"effect": "x", "x": "effect"}[term]
    priors = PRIORS | {term: prior, other: 0.1, "selection": 0.3}
    fit = rct.meta("y ~ x + (1|study)", sheet, selection=[0.025], priors=priors, seed=1)
    axis = np.arange(-1, 6, 0.004)
    coefficient, log_sd = np.meshgrid(axis, np.linspace(-7, 3, 101))
    values = {term: coefficient, other: 0.1}
    density = known.pdf(coefficient) * stats.t.pdf(np.exp(log_sd), 4, scale=0.15) * np.exp(log_sd)
    for y, se, x in zip(sheet.y, sheet.se, sheet.x - sheet.x.mean(), strict=True):
        density *= selected_density(y, se, values["effect"] + values["x"] * x, np.exp(log_sd), 0.3)

    assert fit.attrs["engine"] == "selection"
    assert_moments(fit.posterior["coefficient"].sel(term=term), coefficient, density)


def test_the_quick_engine_leaves_a_prior_with_two_peaks_to_bambi():
    prior = rct.Prior("NormalMixture", w=[0.5, 0.5], mu=[0, 0.4], sigma=[0.01, 0.01])
    model = rct.MetaModel(RUBIN, published(), selection=[0.025], priors={"effect": prior})
    with pytest.raises(rct.InputError, match="selection engine is not exact"):
        model.fit(engine="collapsed")
