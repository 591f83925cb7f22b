"""Several outcomes of real trials, against a bootstrap and a published analysis."""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct

RESAMPLES = 2000


def bootstrap_correlation(data, lags, resampled, within=None):
    """Of least squares on the treatment and each outcome's lag, when whole groups are resampled."""
    rng = np.random.default_rng(0)
    group = pd.factorize(data[resampled])[0]
    counts = rng.multinomial(
        group.max() + 1, np.full(group.max() + 1, 1 / (group.max() + 1)), RESAMPLES
    )
    estimates = []
    for outcome, lag in lags.items():
        rows = data[outcome].notna().to_numpy()
        own = data.loc[rows, [outcome, "treat", *([lag] if lag else [])]].astype(float)
        own = own.fillna(own.mean())
        if within:
            own -= own.groupby(data.loc[rows, within]).transform("mean")
        x = np.column_stack([own, np.ones(len(own))])
        products = np.zeros((counts.shape[1], x.shape[1], x.shape[1]))
        np.add.at(products, group[rows], x[:, :, None] * x[:, None])
        squares = np.tensordot(counts, products, 1)
        estimates.append(np.linalg.solve(squares[:, 1:, 1:], squares[:, 1:, :1])[:, 0, 0])
    return np.corrcoef(estimates)


def assert_correlation(fit, expected):
    draws = fit.rct.effect().to_numpy().reshape(-1, len(expected))
    found = np.corrcoef(draws.T)
    # The two Monte Carlo errors come to 0.03, and the regressions differ a little.
    assert found == pytest.approx(expected, abs=0.1)
    assert np.abs(np.triu(expected, 1)).max() > 0.25


def test_pakistans_draws_have_the_bootstraps_correlation(shared_csv):
    data = shared_csv("pakistan_graduation").rename(columns={"treatment": "treat"}).reset_index()
    names = [name.removesuffix("_end") for name in data if name.endswith("_end")]
    names = [name for name in names if f"{name}_bsl" in data][:5]
    left = ", ".join(f"{name} = {name}_end" for name in names)
    fit = rct.fit(f"c({left}) ~ treat + {{outcome}}_bsl", data, seed=1)
    lags = {f"{name}_end": f"{name}_bsl" for name in names}
    assert_correlation(fit, bootstrap_correlation(data, lags, "index"))


@pytest.mark.parametrize("strata", [None, "strata"])
def test_ghanas_draws_have_the_bootstraps_correlation(shared_csv, strata):
    data = shared_csv("ghana")
    lags = dict.fromkeys(["profit_round5", "profit_round6", "profit_final"])
    fit = rct.fit(f"c({', '.join(lags)}) ~ treat", data, strata=strata, seed=1)
    assert_correlation(fit, bootstrap_correlation(data, lags, strata or "firm", within=strata))


@pytest.mark.parametrize("site", ["India", "Mexico", "Morocco"])
def test_microcredits_draws_have_the_cluster_bootstraps_correlation(shared_csv, site):
    data = shared_csv("microcredit").dropna(subset="treat")
    data = data[data.site == site]
    lags = dict.fromkeys(["profit", "revenues", "expenditures", "consumption", "temptation"])
    fit = rct.fit(f"c({', '.join(lags)}) ~ treat", data, cluster="cluster", seed=1)
    assert_correlation(fit, bootstrap_correlation(data, lags, "cluster"))


def test_menss_agrees_with_missinghe(shared_csv):
    # The QALYs differ by 0.246 SDs, so the default draws' own error would decide the test.
    design = {"treatment": "trt", "control": 1, "seed": 1, "draws": 50_000}
    fit = rct.fit("c(e, c) ~ trt + u_0", shared_csv("menss"), **design)
    # Its vignette's arms, from a short run in which costs follow QALYs and not baseline utility.
    mean, sd = np.array([0.923 - 0.889, 178 - 215]), np.hypot([0.018, 43], [0.022, 53])
    table = fit.rct.summary()
    assert (np.abs(table["mean"] - mean) < 0.25 * sd).all()
    assert table["sd"].to_numpy() == pytest.approx(sd, rel=0.1)


def test_a_baseline_wave_in_which_the_arms_differ_is_to_be_kept(shared_csv):
    design = {"unit": "id", "time": "time", "baseline": 1, "treatment": "trt", "control": 1}
    data = shared_csv("pbs").eval("e = e + 0.5 * (time == 1) * (trt == 2)")
    notes = rct.fit("e ~ trt", data, cluster="site", seed=1, **design).rct.summary().attrs["notes"]
    (note,) = [note for note in notes if note.startswith("THE ARMS DIFFER")]
    assert "as a baseline wave is, keep it" in note


def test_pbs_adds_up_its_waves_of_costs_and_utilities_by_cluster(shared_csv):
    design = {"cluster": "site", "unit": "id", "time": "time", "baseline": 1}
    design |= {"treatment": "trt", "control": 1, "seed": 1}
    data = shared_csv("pbs")
    found = rct.fit("c(e, c) ~ trt", data, **design).rct.cost_effectiveness("c", "e", discount=0)
    for outcome, name in {"c": "incremental_cost", "e": "incremental_effect"}.items():
        alone = rct.fit(f"{outcome} ~ trt", data, **design).rct.effect()
        assert found[name] == pytest.approx(2 * alone.mean().item())
