import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.core.errors import InputError
from bayesrct.plots import decisions, priors

ODD = "_$5 or $6 <b>"
PRIORS = {ODD: rct.ElicitedPrior([1, 1], [0, 1], 0.2), "default": None}


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close(figure)


@pytest.fixture(scope="module")
def fit():
    treat = np.arange(80) % 2
    return rct.fit(
        "y ~ treat",
        pd.DataFrame({"treat": treat, "y": np.random.default_rng(0).normal(treat / 2)}),
        seed=1,
    )


def line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label).get_data()


def test_a_bars_area_is_its_share_of_the_stones(ax):
    prior = rct.elicit(pd.DataFrame([[2, 4, 10, 4]], columns=["<0", "0-1", "1-5", "5-20"]))["all"]
    assert prior.plot(ax, experts=True) is ax
    bars = sorted(ax.patches, key=lambda bar: bar.get_x())
    assert [bar.get_width() * bar.get_height() for bar in bars] == pytest.approx(
        [0.1, 0.2, 0.5, 0.2]
    )
    assert line(prior.plot(ax, cumulative=True), "Elicited")[1] == pytest.approx([0.1, 0.3, 0.8, 1])


def test_the_realised_value_is_drawn_across_the_priors(ax):
    assert priors.plot_realised({ODD: rct.ElicitedPrior(1, 0.6, 0.1)}, 0.83, ax) is ax
    assert [each.get_xdata()[0] for each in ax.lines] == pytest.approx([0.6, 0.83])


@pytest.mark.parametrize("dropped", [[], ["effect_likelihood"]])
def test_the_posterior_drawn_is_the_prior_times_the_likelihood(fit, ax, dropped):
    assert decisions.plot_update(fit.drop_nodes(dropped), rct.ElicitedPrior(1, 0.2, 0.3), ax) is ax
    (x, before), (_, likelihood), (_, after) = (
        line(ax, name) for name in ("Prior", "Likelihood", "Posterior")
    )
    product = before * likelihood / np.trapezoid(before * likelihood, x)
    assert np.abs(after - product).max() < (0.06 if dropped else 0.005) * product.max()


def test_intervals_are_drawn_above_ols_and_a_vague_prior_runs_off_the_plot(fit, ax):
    comparison = fit.rct.compare_priors(PRIORS)
    assert decisions.plot_intervals(comparison, ax) is ax
    np.testing.assert_allclose(line(ax, "Posterior")[0], comparison["median"])
    np.testing.assert_allclose(line(ax, "OLS")[0], comparison["ols"])
    assert np.ptp(ax.get_xlim()) < 3
    with pytest.raises(InputError, match="outcome"):
        decisions.plot_intervals(comparison.expand_dims(outcome=["a", "b"]))


def test_the_threshold_curves_give_the_threshold_probabilities(fit, ax):
    assert decisions.plot_threshold(fit, PRIORS, ax) is ax
    assert np.interp(0.5, *line(ax, "default")) == pytest.approx(
        fit.rct.prob_exceeds(0.5).item(), abs=0.025
    )
    assert len(ax.get_legend().get_texts()) == 2
    own = decisions.plot_threshold(fit, ax=ax, lower_is_better=True).lines[-1].get_data()
    assert np.interp(0.5, *own) == pytest.approx(fit.rct.prob_below(0.5).item(), abs=0.002)


def test_individual_effects_are_drawn_in_order(fit, ax):
    effects = fit.rct.individual_effects(0.5)
    assert decisions.plot_individual_effects(effects, ax) is ax
    np.testing.assert_allclose(line(ax, "Median")[1], np.sort(effects.median(("chain", "draw"))))


def test_a_plan_is_drawn_in_order_of_size(ax):
    plan = rct.plan(PRIORS[ODD], [400, 100], outcome_sd=1, threshold=0.5)
    assert rct.plots.plot_plan(plan, ax) is ax
    np.testing.assert_allclose(line(ax, "Conclusive either way")[1], plan["prob_conclusive"][::-1])
