"""Every plot shows the user's words as written, and fits a cell of a grid."""

import inspect
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text

import bayesrct as rct
from tests.trials import households, rollout

# Matplotlib fails on this name if it reads it as mathematics.
NAME = "_$a_^$"
LABEL = "Profit of $5 or $10"
UNITS = "US$ a month"
PLOTS = [name for name in rct.plots.__all__ if name.startswith("plot_")]
WITHOUT_UNITS = {
    "plot_pooling",
    "plot_importance",
    "plot_clan",
    "plot_category_effects",
    "plot_joint",
}
# These show none of the user's names, and so take a label for a phrase of their own.
PHRASES = {
    "plot_funnel": "Estimates",
    "plot_stones": "Elicited quantity",
    "plot_plan": "Falls short of it",
    "plot_power": "True effect",
    "plot_individual_effects": "Individual effect",
}

pytestmark = pytest.mark.filterwarnings("ignore::bayesrct.ConvergenceWarning")


def arguments_of_plots():
    trial = households(4).assign(
        old=lambda d: d.wave == 0, id=lambda d: d.index // 3, days=lambda d: d.y.abs()
    )
    trial = trial.assign(
        site=trial.site.replace({0: NAME}).astype(str), stars=trial.days.round().clip(upper=3)
    )
    trial = trial.rename(columns={"y": NAME})
    by_x = trial.rename(columns={"x": NAME, NAME: "y"})
    quick = {"seed": 1, "draws": 200}
    sites = rct.fit(f"`{NAME}` ~ treat * old + (treat | site)", trial, **quick)
    one = rct.fit(f"`{NAME}` ~ treat + x", trial, **quick)
    ridge = rct.fit(f"y ~ treat * ridge(`{NAME}`, price)", by_x, **quick)
    long = trial.assign(treat=trial.id % 2)
    of_waves = {"unit": "id", "time": "wave", "baseline": 0}
    arms = trial.assign(arm=np.where(trial.treat, NAME, "control"))
    survival = {
        "family": "survival",
        "horizon": 4,
        "treatment": "arm",
        "control": "control",
        **quick,
    }
    forest = rct.causal_forest(f"y ~ `{NAME}` + price", by_x, n_trees=50, n_splits=10, seed=1).hte
    gains = rct.causal_forest(f"`{NAME}` ~ x", trial, n_trees=50, n_splits=10, seed=1).hte
    priors = {NAME: rct.ElicitedPrior(1, 1, 1), "other": rct.ElicitedPrior(1, 0, 2)}
    joint = rct.fit(f"c(`{NAME}`, price) ~ treat", trial, **quick)
    worth = joint.rct.cost_effectiveness(cost="price", effect=NAME)
    return {
        "plot_joint": [joint, NAME, "price"],
        "plot_plane": [joint, "price", NAME],
        "plot_acceptability": [worth],
        "plot_net_benefit": [worth],
        "plot_value_of_information": [worth],
        "plot_power": [rct.diagnose_design("y ~ treat", n=60, trials=100, seed=1)],
        "plot_sites": [sites],
        "plot_outcomes": [{NAME: sites, "other": sites}],
        "plot_pooling": [sites],
        "plot_new_site": [sites],
        "plot_funnel": [sites],
        "plot_subgroups": [sites, "old"],
        "plot_ridge": [{NAME: ridge, "other": ridge}],
        "plot_ridge_path": [ridge.rct.ridge_path([0.1, 1.0])],
        "plot_update": [one, priors[NAME]],
        "plot_intervals": [one.rct.compare_priors(priors)],
        "plot_threshold": [one, priors],
        "plot_individual_effects": [one.rct.individual_effects(0.5)],
        "plot_quantile_effects": [one],
        "plot_effect_curve": [one, "x"],
        "plot_plan": [rct.plan(priors[NAME], [100, 1000], outcome_sd=3)],
        "plot_realised": [priors, 0.5],
        "plot_stones": [priors[NAME]],
        "plot_waves": [rct.fit(f"`{NAME}` ~ treat", long, **of_waves, **quick)],
        "plot_exposure": [
            rct.fit(
                f"`{NAME}` ~ treat",
                rollout().rename(columns={"y": NAME}),
                cluster="site",
                time="period",
                **quick,
            )
        ],
        "plot_wave_means": [rct.wave_means(NAME, long, **of_waves)],
        "plot_category_effects": [
            rct.fit(
                f"`{NAME}` ~ treat", trial.assign(**{NAME: trial.stars}), family="ordinal", **quick
            )
        ],
        "plot_survival": [rct.fit("Surv(days, days < 5) ~ arm", arms, **survival)],
        "plot_gates": [gains.gates(), gains.ate()],
        "plot_importance": [forest.importance()],
        "plot_clan": [forest.clan()],
        "plot_targeting": [forest.targeting(rule=NAME)],
    }


@pytest.fixture(scope="module")
def arguments():
    return arguments_of_plots()


@pytest.fixture(autouse=True)
def closes_figures():
    yield
    plt.close("all")


def words_for(name):
    return {"labels": {PHRASES.get(name, NAME): LABEL}} | (
        {} if name in WITHOUT_UNITS else {"units": UNITS}
    )


def shown(figure):
    figure.draw_without_rendering()
    return " ".join(" ".join(text.get_text().split()) for text in figure.findobj(Text)).replace(
        "\\$", "$"
    )


@pytest.mark.parametrize("name", sorted(set(PLOTS) - set(PHRASES)))
def test_a_name_with_dollar_signs_is_drawn_as_text(arguments, name):
    assert NAME in shown(getattr(rct.plots, name)(*arguments[name]).figure)


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_takes_labels_and_units_and_keeps_to_its_cell_of_a_grid(arguments, name):
    plot = getattr(rct.plots, name)
    assert ("units" in inspect.signature(plot).parameters) == (name not in WITHOUT_UNITS)
    figure, grid = plt.subplots(2, 2, figsize=(7.5, 7), layout="constrained")
    ax = plot(*arguments[name], ax=grid[0, 1], **words_for(name))
    ax.set_title("A title")
    text = shown(figure)
    assert LABEL in text
    assert NAME not in text
    assert name in WITHOUT_UNITS or UNITS in text

    assert ax.bbox.width > 1.2 * figure.dpi
    parts = [ax, ax.title, ax.xaxis.label, ax.yaxis.label, ax.get_legend()]
    # The joint plot writes in its own corners.
    parts += [] if name == "plot_joint" else ax.texts
    boxes = [part.get_window_extent() for part in parts if part is not None]
    boxes = [box.padded(-1) for box in boxes if box.width]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    for box in boxes:
        assert figure.bbox.contains(*box.min)
        assert figure.bbox.contains(*box.max)
        assert not any(
            box.overlaps(other.get_tightbbox()) for other in grid.flat if other is not ax
        )


def test_bad_labels_units_and_axes_are_refused(arguments):
    for options, message in (
        ({"labels": ["a"]}, "as a dict"),
        ({"units": 5}, "as text"),
        ({"ax": [1]}, "one matplotlib"),
    ):
        with pytest.raises(rct.InputError, match=message):
            rct.plots.plot_sites(*arguments["plot_sites"], **options)
