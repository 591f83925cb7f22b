"""A selected, reordered or thinned fit gives the whole fit's answer by label, or says
why it can't.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import bayesrct as rct
from tests.answers import answers
from tests.trials import firms, households

pytestmark = pytest.mark.filterwarnings("ignore::bayesrct.ConvergenceWarning")
ORDER = [3, 0, 4, 1, 2]


@pytest.fixture(scope="module")
def fit():
    data = households().assign(
        arm=lambda d: np.array(["none", "cash", "kind"])[d.wave], old=lambda d: d.x > 0
    )
    formula = "y ~ arm * old + ridge(x) + (1 + arm | site)"
    return rct.fit(
        formula, data, treatment="arm", control="none", strata="block", seed=1, draws=60, chains=2
    )


@pytest.mark.parametrize(
    "question",
    [
        lambda fit: fit.rct.pooling(),
        lambda fit: fit.rct.own_estimates(),
        lambda fit: fit.rct.site_weights(),
        lambda fit: fit.rct.heterogeneity(),
        lambda fit: fit.rct.pooled_ols(),
        lambda fit: fit.rct.subgroups("old"),
        lambda fit: fit.rct.prob_exceeds(1, of="sites"),
    ],
)
def test_reordered_sites_arms_and_terms_keep_their_numbers(fit, question):
    backwards = slice(None, None, -1)
    reordered = fit.isel(
        site=ORDER, arm=[1, 0], term=backwards, group_1_level=backwards, sd_term=backwards
    )
    expected = question(fit).isel(site=ORDER, arm=[1, 0], missing_dims="ignore")
    xr.testing.assert_allclose(question(reordered), expected)


def test_a_reordered_fit_has_the_same_summary_and_plot(fit):
    reordered = fit.isel(site=ORDER, arm=[1, 0])
    assert repr(reordered.rct.summary()) == repr(fit.rct.summary())
    drawn = [
        rct.plots.plot_new_site(one, arm="cash").lines[0].get_xydata() for one in (fit, reordered)
    ]
    np.testing.assert_allclose(*drawn)
    plt.close("all")


def test_one_chain_is_summarised_as_that_chain(fit):
    summary = fit.sel(chain=1).rct.summary()
    assert summary.loc["effect[cash]", "mean"] == pytest.approx(
        fit.rct.effect().sel(chain=1, arm="cash").mean()
    )


def test_a_thinned_posterior_takes_the_same_draws_of_the_other_groups(fit):
    thinned = fit.copy()
    thinned["posterior"] = fit["posterior"].to_dataset().isel(draw=slice(None, None, 3))
    expected = fit.isel(draw=slice(None, None, 3))
    assert repr(thinned.rct.predictive_check()) == repr(expected.rct.predictive_check())


@pytest.mark.parametrize(
    "select",
    [
        lambda fit: fit.sel(chain=0, drop=True),
        lambda fit: fit.isel(draw=slice(10, 50)),
        lambda fit: fit.isel(draw=0),
        lambda fit: fit.isel(site=[2, 0]),
        lambda fit: fit.sel(site=1),
        lambda fit: fit.sel(arm="kind"),
        lambda fit: fit.isel(term=[0, 1]),
        lambda fit: az.thin(fit, factor=2),
    ],
)
def test_every_question_of_a_selection_is_answered_or_clearly_refused(fit, select):
    # Any error but the package's own would be raised here.
    found = answers(select(fit), skip=("leave_one", "compare_", "with_prior", "ridge_path"))
    assert len(found) > 20


def test_some_of_the_sites_give_their_own_draws_and_no_pooling_factor(fit):
    some = fit.isel(site=[2, 0])
    xr.testing.assert_equal(some.rct.site_effects(), fit.rct.site_effects().sel(site=[2, 0]))
    with pytest.raises(rct.NotApplicableError, match="lacks the site 1, 3, 4"):
        some.rct.pooling()
    assert az.thin(fit, factor=2).rct.effect().sizes["draw"] == 30


@pytest.mark.parametrize("plot", [az.plot_trace, az.plot_dist, az.plot_energy])
def test_arvizs_plots_need_no_arguments_however_many_strata_there_are(plot):
    stratified = rct.fit(
        "y ~ treat + x + (1|strata)", firms(400), seed=1, draws=50, chains=2
    ).rct.as_written()
    assert plot(stratified).viz["figure"].item().axes
    assert stratified["posterior"]["group_0"].sizes["group_0_level"] == 100
    plt.close("all")


def test_many_sites_leave_arviz_few_enough_panels():
    many = rct.fit("y ~ treat + (1 + treat | site)", households(45, 20), seed=1, draws=20, chains=2)
    assert len(az.summary(many)) <= az.rcParams["plot.max_subplots"]
    assert many.rct.site_effects().sizes["site"] == 45
    assert set(many.rct.site_effects().coords) == {"chain", "draw", "site"}


def test_the_rootogram_takes_a_count_fit():
    counts = firms().assign(y=lambda d: np.random.default_rng(0).poisson(2 + d.treat))
    fit = rct.fit("y ~ treat", counts, family="poisson", seed=1, draws=50, chains=2)
    assert az.plot_ppc_rootogram(fit.rct.with_predictive()).viz["figure"].item().axes
    plt.close("all")


def test_renaming_one_fit_s_index_leaves_another_fit_alone():
    schools = rct.datasets.eight_schools()
    first, second = (rct.meta("estimate ~ 1 + (1|school)", schools, seed=1) for _ in range(2))
    for dim in ("site", "draw"):
        first.posterior.indexes[dim].name = "renamed"
        assert second.posterior.indexes[dim].name == dim
