import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from tests.trials import assert_mean, firms

BLOCKS = "treat * pb + (1 + treat | site) + (0 + pb + treat:pb | site)"
SAMPLE = ["chain", "draw"]


@pytest.fixture(scope="module")
def large():
    """Cells so large that each site's effects are known. Site 0 has only owners."""
    rng = np.random.default_rng(0)
    effects = np.column_stack([rng.normal(1, 0.2, 12), rng.normal(6, 3, 12)])
    cells = pd.MultiIndex.from_product(
        [range(12), [0, 1], [0, 1]], names=["site", "pb", "treat"]
    ).to_frame(index=False)
    cells["y"] = (
        rng.normal(size=(12, 2))[cells.site, cells.pb] + cells.treat * effects[cells.site, cells.pb]
    )
    cells = cells.assign(n=np.where(cells.pb, 20_000, 60_000), sd=1.0)[2:]
    return rct.fit(f"y ~ {BLOCKS}", cells, n="n", sd="sd", likelihood="model", seed=1), effects


def test_each_subgroup_has_its_own_effects_site_sd_and_new_site(large):
    fit, effects = large
    found = fit.rct.subgroups("pb")
    assert found["subgroup"].values.tolist() == ["0", "1", "difference"]
    assert found["site_effect"].mean(SAMPLE).values[:2, 1:] == pytest.approx(
        effects.T[:, 1:], abs=0.02
    )
    assert found["effect"].mean(SAMPLE).values[:2] == pytest.approx(effects.mean(axis=0), rel=0.1)
    sd = fit.posterior["sd"].sel(sd_term=["sd(treat|site)", "sd(treat:pb|site)"]).to_numpy()
    assert np.allclose(
        found["site_sd"], np.stack([sd[..., 0], np.hypot(*sd.T).T, sd[..., 1]], axis=-1)
    )
    for name in ("effect", "site_effect", "new_site"):
        assert np.allclose(
            found[name].sel(subgroup="difference"), found[name][:, :, 1] - found[name][:, :, 0]
        )
    assert_mean(
        (((found["new_site"] - found["effect"]) / found["site_sd"]) ** 2).sel(subgroup="1"), 1
    )


def test_a_block_for_each_subgroup_lets_the_second_vary_less():
    rng = np.random.default_rng(0)
    cells = pd.MultiIndex.from_product(
        [range(12), [0, 1], [0, 1]], names=["site", "pb", "treat"]
    ).to_frame(index=False)
    effects = rng.normal(1, [3, 0.3], (12, 2))
    cells["y"] = (
        rng.normal(size=(12, 2))[cells.site, cells.pb] + cells.treat * effects[cells.site, cells.pb]
    )
    formula = "y ~ treat * pb + (0 + other + treat:other | site) + (0 + pb + treat:pb | site)"
    fit = rct.fit(
        formula, cells.assign(other=1 - cells.pb, n=10_000, sd=1.0), n="n", sd="sd", seed=1
    )
    found = fit.rct.subgroups("pb")["site_sd"].median(SAMPLE).values[:2]
    # The effects are all but known, so each SD's posterior is its gamma prior times a normal
    # sample's likelihood.
    sd = np.linspace(0.01, 10, 10_000)[:, None]
    prior = stats.gamma.pdf(sd, 3, scale=effects[:, 0].std(ddof=1) / 3)
    below = np.cumsum(prior * sd**-11 * np.exp(-12 * effects.var(axis=0) / (2 * sd**2)), axis=0)
    assert found == pytest.approx(sd[np.argmax(below > below[-1] / 2, axis=0), 0], rel=0.1)


def test_the_subgroups_average_to_the_whole_trial(large):
    fit, _ = large
    found, share = fit.rct.subgroups("pb"), 12 * 20_000 / (12 * 20_000 + 11 * 60_000)
    assert np.allclose(found["effect"].to_numpy() @ [1 - share, share, 0], fit.rct.effect())
    assert np.allclose(
        found["site_effect"].sel(site=0, subgroup="1"), fit.rct.site_effects().sel(site=0)
    )


def test_a_subgroup_absent_from_a_site_is_marked_as_a_prediction(large):
    found = large[0].rct.subgroups("pb")
    assert found["observed"].sel(site=0).values.tolist() == [False, True, False]
    assert found["observed"].isel(site=slice(1, None)).all()
    spread = found["site_effect"].sel(subgroup="0").std(SAMPLE)
    assert spread[0] > 10 * spread[1:].max()
    assert large[0].rct.subgroup_summary("pb").attrs["notes"] == [
        "The arms can't be compared for pb = 0 in the site 0."
    ]


def test_labelled_subgroups_of_one_trial_are_their_differences_in_means():
    data = firms(600).assign(y=lambda rows: rows.y + rows.treat * (rows.arm == "kind"))
    data.loc[:19, "arm"] = None
    found = rct.fit("y ~ treat * arm", data, seed=1).rct.subgroups("arm")["effect"]
    expected = data.groupby(["arm", "treat"]).y.mean().unstack().diff(axis=1)[1]
    assert found["subgroup"].values.tolist() == [
        "cash",
        "kind",
        "none",
        "kind - cash",
        "none - cash",
    ]
    assert_mean(found.sel(subgroup="kind"), expected["kind"])
    assert_mean(found.sel(subgroup="none - cash"), expected["none"] - expected["cash"])


def test_kinds_of_study_are_subgroups_of_a_meta_regression():
    table = rct.datasets.eight_schools().assign(kind=list("aabbbabb"))
    priors = {"sd(effect)": 3, "effect": rct.Prior("Flat"), "kind": rct.Prior("Flat")}
    found = rct.meta("estimate ~ kind + (1|school)", table, priors=priors, seed=1).rct.subgroups(
        "kind"
    )
    for kind, rows in table.groupby("kind"):
        assert_mean(
            found["effect"].sel(subgroup=kind),
            np.average(rows.estimate, weights=1 / (rows.se**2 + 9)),
        )
    assert found["observed"].sel(subgroup="a").values.tolist() == (table.kind == "a").tolist()


@pytest.mark.parametrize("by", ["arm", "x", "nothing"])
def test_a_column_that_marks_no_subgroups_of_the_effect_is_refused(by):
    fit = rct.fit("y ~ treat * x + arm", firms(), seed=1)
    with pytest.raises(rct.InputError, match=f"no effects by subgroups of '{by}'"):
        fit.rct.subgroups(by)


def test_a_block_for_subgroups_coded_one_and_two_is_refused():
    cells = rct.datasets.microcredit_cells("profit").dropna(subset="prior_business")
    fit = rct.fit(
        f"mean ~ {BLOCKS}", cells.assign(pb=cells.prior_business + 1), n="n", sd="sd", seed=1
    )
    with pytest.raises(rct.InputError, match="'pb' is coded 1, 2"):
        fit.rct.subgroups("pb")
