"""Formulas and columns that would give a wrong number without a word, if taken at face value."""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.core.errors import InputError


@pytest.fixture
def trial():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"treat": np.tile([0, 1], 300), "region": np.repeat(list("abc"), 200)})
    data["x"], data["block"] = rng.normal(size=600), np.arange(600) // 2 % 6
    return data.assign(y=3 * data["x"] + rng.normal(size=600))


def spec(formula, data, **options):
    return rct.Model(formula, data, **options)._model.spec


@pytest.mark.parametrize("only_arm", [0, 1])
@pytest.mark.parametrize("labels", ["abc", "bac", "cba", "acb"])
def test_a_subgroup_that_lacks_an_arm_has_the_others_average_effect_whatever_its_label(
    trial, labels, only_arm
):
    trial.loc[trial["region"] == "b", "treat"] = only_arm
    trial["y"] += trial["treat"] * trial["region"].map({"a": 0, "b": 2, "c": 10})
    means = trial.groupby(["region", "treat"])["y"].mean().unstack()
    trial["region"] = trial["region"].map(dict(zip("abc", labels, strict=True)))
    found = spec("y ~ treat * region", trial)
    assert found.ols.estimates.value[1] == pytest.approx((means[1] - means[0]).mean())
    assert np.allclose(found.x[:, 2:].mean(axis=0), 0)
    assert "200 units are in subgroups that lack" in " ".join(map(str, found.notes))


def test_a_duplicated_moderator_leaves_the_effect_as_it_was(trial):
    found = spec("y ~ treat * (x + copy)", trial.assign(copy=2 * trial["x"] + 1))
    assert found.ols.estimates.value == pytest.approx(
        spec("y ~ treat * x", trial).ols.estimates.value
    )
    assert "subgroups" not in " ".join(map(str, found.notes))


@pytest.mark.parametrize("term", ["x**2", "(x) ** 2", "treat:x**2", "np.abs(x)**2", "x^2"])
def test_a_power_that_would_be_lost_is_refused(trial, term):
    with pytest.raises(InputError, match=r"\*\*"):
        rct.Model(f"y ~ treat + x + {term}", trial)


def test_a_power_of_a_sum_still_crosses_its_terms(trial):
    assert "x:block" in rct.Model("y ~ treat + (x + block)**2", trial).priors.index


@pytest.mark.parametrize("formula", ["y ~ C(treat > 0)", "y ~ treat + C(treat * block)"])
def test_an_expression_of_the_treatment_is_not_taken_for_the_treatment(trial, formula):
    with pytest.raises(InputError, match="is inside"):
        rct.Model(formula, trial)


def test_a_ready_made_interaction_is_refused_when_it_has_gaps(trial):
    trial["x"] = trial["x"].mask(trial["block"] == 0)
    with pytest.raises(InputError, match="treatment times 'x'"):
        rct.Model("y ~ treat + x + product", trial.assign(product=trial["treat"] * trial["x"]))


def test_a_column_called_cluster_size_is_a_covariate_like_any_other(trial):
    renamed = rct.Model("y ~ treat * `cluster size`", trial.rename(columns={"x": "cluster size"}))
    plain = rct.Model("y ~ treat * x", trial)
    assert list(renamed.priors["prior"]) == list(plain.priors["prior"])


def test_a_label_is_one_stratum_as_a_float_and_as_text(trial):
    mixed = [float(block) if row < 300 else str(block) for row, block in enumerate(trial["block"])]
    assert list(
        spec("y ~ treat", trial.assign(block=mixed), strata="block").groups[0].group.labels
    ) == list("012345")


def test_sites_cut_from_a_number_and_units_of_a_multiindex_can_be_saved(trial, tmp_path):
    data = trial.assign(band=pd.cut(trial["block"] * 4, [-1, 2, 10, 14, 20])).set_index(
        ["region", "block"]
    )
    fit = rct.fit("y ~ treat + (1 + treat | band)", data, seed=1)
    rct.save(fit, tmp_path / "fit.nc")
    sites = rct.load(tmp_path / "fit.nc").rct.site_effects()["site"]
    assert list(sites.to_numpy()) == ["(-1, 2]", "(2, 10]", "(10, 14]", "(14, 20]"]
    effects = fit.isel(draw=slice(5)).rct.individual_effects(0.5)
    rct.save(effects, tmp_path / "units.nc")
    loaded = rct.load(tmp_path / "units.nc")
    assert np.array_equal(loaded, effects)
    assert loaded.indexes["unit"].equals(data.index)


def test_units_labelled_by_tuples_can_be_saved(trial, tmp_path):
    data = trial.set_axis(pd.MultiIndex.from_frame(trial[["region", "block"]]).to_flat_index())
    rct.save(rct.fit("y ~ treat", data, seed=1), tmp_path / "fit.nc")
    effects = rct.load(tmp_path / "fit.nc").isel(draw=slice(5)).rct.individual_effects(0.5)
    assert list(effects["unit"].to_numpy()) == [str(label) for label in data.index]


def test_sigma_by_true_is_refused(trial):
    with pytest.raises(InputError, match="list of columns"):
        rct.Model("y ~ treat", trial, sigma_by=True)


def test_arms_tried_in_different_strata_each_average_over_their_own_units():
    block = np.repeat(range(4), 200)
    treated = np.arange(800) % 200 < np.where(block % 2, 100, 20)
    data = pd.DataFrame(
        {"block": block, "arm": np.where(treated, np.where(block < 2, "cash", "kind"), "none")}
    )
    data["y"] = block + treated * block**2 + np.random.default_rng(0).normal(size=800)
    means = data.groupby(["block", treated])["y"].mean().unstack()
    wanted = (means[True] - means[False]).to_numpy().reshape(2, 2).mean(axis=1)
    found = spec("y ~ arm", data, treatment="arm", control="none", strata="block")
    assert found.ols.estimates.value[1:] == pytest.approx(wanted)


def test_one_miscoded_row_does_not_turn_clusters_into_strata(trial):
    trial["school"] = np.arange(600) // 20
    trial["treat"] = trial["school"] % 2
    trial.loc[0, "treat"] = 1
    with pytest.raises(InputError, match="all but 1 of the 30 groups"):
        rct.Model("y ~ treat + (1|school)", trial)


def test_an_arm_with_no_control_in_its_strata_is_refused_by_name(trial):
    trial.loc[trial["block"] == 0, "treat"] = 2
    with pytest.raises(InputError, match="No stratum or site compares the arm 2 with the control"):
        rct.Model("y ~ treat", trial, control=0, strata="block")


@pytest.mark.parametrize("sign", "+-*")
def test_a_ridge_of_terms_is_not_taken_for_arithmetic(trial, sign):
    with pytest.raises(InputError, match="commas"):
        rct.Model(f"y ~ treat + ridge(x {sign} block)", trial)
    columns = rct.Model(f"y ~ treat + ridge(I(x {sign} block))", trial)._model.spec.columns
    assert [column.name for column in columns if column.ridge] == [f"ridge[I(x {sign} block)]"]
