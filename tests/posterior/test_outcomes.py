"""Several outcomes in one posterior, against their own fits, closed forms and fits of their sums."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesrct as rct
from bayesrct.design_based.analysis.site_correlation import site_correlations
from bayesrct.design_based.pooling import pool

ERRORS = np.array([[1, 0.7, -0.4], [0.7, 1, 0], [-0.4, 0, 1]])


def people(n=1200, seed=0, arms=2):
    """Three simulated outcomes whose errors go together, in villages of twenty."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"village": np.arange(n) // 20, "treat": rng.permutation(n) % arms})
    frame["by_village"] = frame["village"] % 2
    of_villages = rng.multivariate_normal(np.zeros(3), ERRORS * [1, -1, 1] * [[1], [-1], [1]], n)
    errors = rng.multivariate_normal(np.zeros(3), ERRORS, n) + 0.3 * of_villages[frame["village"]]
    for name, error in zip("abc", errors.T, strict=True):
        frame[f"{name}_lag"] = rng.normal(size=n)
        frame[name] = 0.1 * frame["treat"] + frame[f"{name}_lag"] + error
    return frame


def sites(count, correlation, sd=0.5, each=60, seed=0):
    """Simulated sites, whose effects on a and b have this correlation. The errors' is 0.7."""
    frame = people(count * each, seed).assign(site=lambda d: d.index // each)
    rng = np.random.default_rng(seed + 1)
    effects = sd * rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], count)
    frame[["a", "b"]] += frame[["treat"]].to_numpy() * effects[frame["site"]]
    return frame


def table(draws):
    return draws.to_numpy().reshape(draws.sizes["chain"] * draws.sizes["draw"], -1)


def correlation(draws):
    return np.corrcoef(table(draws), rowvar=False)


def same_draws(first, second):
    np.testing.assert_allclose(np.sort(table(first), axis=0), np.sort(table(second), axis=0))


@pytest.fixture(scope="module")
def trial():
    return people()


@pytest.fixture(scope="module")
def fit(trial):
    return rct.fit("c(a, b, c) ~ treat + {outcome}_lag", trial, seed=1)


def test_each_margin_is_that_outcomes_own_fit_whatever_its_kind_and_its_missing_rows():
    frame = people(240).assign(
        a=lambda d: d["a"].mask(d.index % 7 == 0),
        b=lambda d: (d["b"] > 0) * 1.0,
        c=lambda d: np.round(np.exp(d["c"] / 2)).mask(d["village"] == 3),
    )
    families = {"b": "bernoulli", "c": "poisson"}
    design = {"treatment": "by_village", "cluster": "village", "seed": 1}
    joint = rct.fit("c(a, b, c) ~ by_village + {outcome}_lag", frame, family=families, **design)
    assert joint.rct.effect().dims == ("chain", "draw", "outcome")
    for name in "abc":
        family = families.get(name, "gaussian")
        own = rct.fit(f"{name} ~ by_village + {name}_lag", frame, family=family, **design)
        same_draws(joint.rct.effect().sel(outcome=name), own.rct.effect())
        taken_out = joint.rct.outcome(name)
        pd.testing.assert_frame_equal(taken_out.rct.summary(), own.rct.summary())


def test_the_draws_have_the_correlation_of_two_differences_in_means_on_overlapping_rows(trial):
    frame = trial.assign(a=(trial["a"] - trial["a_lag"]).mask(trial.index < 400))
    frame["b"] = (trial["b"] - trial["b_lag"]).mask(trial.index >= 1000)
    covariance = 0
    for _, arm in frame[["a", "b"]].groupby(frame["treat"]):
        scores = ((arm - arm.mean()) / arm.count()).fillna(0)
        covariance += (scores.T @ scores).to_numpy()
    expected = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    found = correlation(rct.fit("c(a, b) ~ treat", frame, seed=1).rct.effect())[0, 1]
    assert found == pytest.approx(expected, abs=0.04)


def _designs():
    frame = people(480, arms=2)
    pairs = frame.assign(pair=frame.index // 2, treat=frame.index % 2)
    villages = frame.assign(treat=frame["by_village"], pair=frame["village"] // 2)
    waves = frame.assign(person=frame.index // 3, wave=frame.index % 3, treat=frame.index // 3 % 2)
    person = frame.index // 2
    crossover = frame.assign(person=person, wave=frame.index % 2, treat=(person + frame.index) % 2)
    crossed = frame.assign(other=frame.index % 2)
    return {
        "few clusters": (villages[:160], {"cluster": "village"}),
        "pairs": (pairs, {"strata": "pair"}),
        "pairs of clusters": (villages, {"cluster": "village", "strata": "pair"}),
        "weights": (frame.assign(w=np.exp(frame["c"] / 2)), {"weights": "w"}),
        "arms": (people(480, arms=3), {"control": 0}),
        "waves": (waves, {"unit": "person", "time": "wave"}),
        "crossover": (crossover, {"unit": "person", "time": "wave"}),
        "factorial": (crossed, {"treatment": ["treat", "other"]}),
    }


@pytest.mark.parametrize("design", _designs())
def test_a_sum_of_effects_has_the_interval_of_the_effect_on_the_sum(design):
    frame, keywords = _designs()[design]
    right = "treat * other" if design == "factorial" else "treat"
    frame = frame.assign(a=frame["a"] - frame["a_lag"], b=frame["b"] - frame["b_lag"])
    frame["gap"] = frame["a"] - frame["b"]
    # The third is the first less the second, so the covariance is singular.
    draws = rct.fit(f"c(a, b, gap) ~ {right}", frame, seed=1, **keywords).rct.effect()
    summed = table(draws.sel(outcome="a") - draws.sel(outcome="b"))
    own = table(draws.sel(outcome="gap"))
    widths = [np.diff(np.quantile(one, [0.05, 0.95], axis=0), axis=0) for one in (summed, own)]
    np.testing.assert_allclose(*widths, rtol=0.1)
    assert stats.spearmanr(summed[:, -1], own[:, -1]).statistic > 0.97


def test_the_compliers_effects_add_up_as_their_outcomes_do(trial):
    took = trial["treat"] * (trial["a"] - trial["a_lag"] > 0)
    frame = trial.assign(took=took, a=trial["a"] + 2 * took, b=trial["b"] - 2 * took)
    frame["total"] = frame["a"] + frame["b"]
    draws = rct.fit("c(a, b, total) ~ treat", frame, takeup="took", seed=1).rct.complier_effect()
    summed = draws.sel(outcome=["a", "b"]).sum("outcome")
    assert summed.std().item() == pytest.approx(draws.sel(outcome="total").std().item(), rel=0.05)


@pytest.mark.parametrize("informed", [[0], [0, 2]])
def test_normal_priors_on_some_outcomes_move_the_others_as_in_the_closed_form(trial, fit, informed):
    before = table(fit.rct.effect())
    mean, covariance = before.mean(axis=0), np.cov(before, rowvar=False)
    sd = np.sqrt(np.diag(covariance))
    # So far from the data that no draw under the default prior is near the answer.
    centre = mean + 8 * sd
    priors = {"abc"[at]: rct.Prior("Normal", mu=centre[at], sigma=sd[at] / 2) for at in informed}
    precision = np.diag(np.isin(range(3), informed) * 4 / sd**2)
    expected = np.linalg.inv(np.linalg.inv(covariance) + precision)
    expected_mean = mean + expected @ precision @ (centre - mean)

    joint = rct.fit("c(a, b, c) ~ treat + {outcome}_lag", trial, priors=priors, seed=1)
    after = table(joint.rct.effect())
    np.testing.assert_allclose(
        (after.mean(axis=0) - mean) / sd, (expected_mean - mean) / sd, rtol=0.08
    )
    np.testing.assert_allclose(after.std(axis=0), np.sqrt(np.diag(expected)), rtol=0.1)

    taken_out = joint.rct.outcome("b")
    np.testing.assert_allclose(taken_out.rct.effect(), joint.rct.effect().sel(outcome="b"))
    assert any("also draws on 'a'" in note for note in taken_out.rct.summary().attrs["notes"])
    alone = taken_out.rct.compare_priors({"default": None})["mean"].item()
    assert alone == pytest.approx(mean[1], abs=0.1 * sd[1])


def test_two_peaked_priors_give_the_posterior_that_quadrature_does(trial, fit):
    before = table(fit.rct.effect())[:, :2]
    mean, sd = before.mean(axis=0), before.std(axis=0)
    peaks = [mean[at] + sd[at] * np.array([-1.0, 1.5]) for at in range(2)]
    priors = {
        name: rct.ElicitedPrior(w=[0.5, 0.5], mu=peaks[at], sigma=[0.3 * sd[at]] * 2)
        for at, name in enumerate("ab")
    }
    grid = np.stack(np.meshgrid(*(mean + sd * np.linspace(-4, 4, 200)[:, None]).T), axis=-1)
    density = stats.multivariate_normal(mean, np.cov(before, rowvar=False)).pdf(grid)
    for at in range(2):
        density *= stats.norm(peaks[at], 0.3 * sd[at]).pdf(grid[..., [at]]).sum(axis=-1)
    expected = density[(grid > mean).all(axis=-1)].sum() / density.sum()

    joint = rct.fit("c(a, b) ~ treat + {outcome}_lag", trial, priors=priors, seed=1)
    assert (table(joint.rct.effect()) > mean).all(axis=1).mean() == pytest.approx(
        expected, abs=0.03
    )


def test_pooled_outcomes_with_independent_errors_have_the_mean_that_pool_gives():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"treat": np.arange(4000) % 2})
    units = np.array([1, 10, 100, -1, 5, 2])
    for at, unit in enumerate(units):
        frame[f"y{at}"] = unit * (rng.normal(size=4000) + (0.1 + 0.02 * at) * frame["treat"])
    fit = rct.fit(f"c({', '.join(frame.columns[1:])}) ~ treat", frame, seed=1)
    sds = frame.std().to_numpy()[1:] * np.sign(units)
    own = table(fit.rct.effect()) / sds
    estimate, variance = own.mean(axis=0), own.var(axis=0)
    pooled = pool(estimate, variance, np.ones(6))
    share = pooled.sd[:, None] ** 2 / (pooled.sd[:, None] ** 2 + variance)
    expected = pooled.probability @ (share * estimate + (1 - share) * pooled.means[:, None])

    found = table(fit.rct.pool_outcomes(flip=["y3"]).rct.effect()) / sds
    np.testing.assert_allclose(found.mean(axis=0), expected, atol=0.1 * np.sqrt(variance.mean()))
    assert found.mean(axis=0).std() < 0.8 * estimate.std()


def test_more_outcomes_than_clusters_are_fitted_and_priors_on_all_of_them_are_refused():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 8))).add_prefix("y")
    formula = f"c({', '.join(frame.columns)}) ~ treat"
    priors = dict.fromkeys(frame.columns, rct.Prior("Normal", mu=0, sigma=1))
    frame = frame.assign(village=frame.index // 20, treat=frame.index // 20 % 2)
    assert np.isfinite(rct.fit(formula, frame, cluster="village", seed=1).rct.effect()).all()
    with pytest.raises(rct.InputError, match="too few clusters"):
        rct.fit(formula, frame, cluster="village", priors=priors, seed=1)


def test_a_pairs_correlation_across_sites_is_that_of_a_direct_bivariate_normal():
    rng = np.random.default_rng(0)
    se = rng.uniform(0.3, 1, (8, 2))
    estimate = rng.normal(size=(8, 1)) * [1, -2] + se * rng.normal(size=(8, 2))
    errors = np.tile([[1, 0.5], [0.5, 1]], (8, 1, 1))
    sd = np.array([1.0, 2.0])
    rho = np.tanh(np.arctanh(np.linspace(-0.999, 0.999, 400)) + np.arctanh(0.5))
    x = np.tile(np.eye(2), (8, 1))
    log_density = []
    for one in rho:
        blocks = errors * se[:, :, None] * se[:, None] + np.outer(sd, sd) * [[1, one], [one, 1]]
        covariance = np.einsum("st,sjk->sjtk", np.eye(8), blocks).reshape(16, 16) + 1e5 * x @ x.T
        log_density.append(stats.multivariate_normal(cov=covariance).logpdf(estimate.ravel()))
    found = site_correlations(estimate, se, errors, sd[None])[:, 0, 1]
    assert found.mean() == pytest.approx(special.softmax(log_density) @ rho, abs=0.02)


def test_sites_keep_their_own_hierarchies_and_show_a_trade_off_that_the_errors_hide():
    frame = sites(30, correlation=-0.9, sd=1.0)
    frame.loc[frame["site"] == 4, "b"] = np.nan
    right = "treat + {outcome}_lag + (1 + treat | site)"
    joint = rct.fit(f"c(a, b) ~ {right}", frame, seed=1, draws=500)
    own = rct.fit(f"b ~ {right}".format(outcome="b"), frame, seed=1, draws=500)
    for of in ("effect", "sample"):
        same_draws(joint.rct.effect(of).sel(outcome="b"), own.rct.effect(of))
    same_draws(joint.rct.site_sd().sel(outcome="b"), own.rct.site_sd())
    same_draws(joint.rct.site_effects().sel(outcome="b").drop_sel(site=4), own.rct.site_effects())
    assert joint.rct.site_effects().sel(outcome="b", site=4).isnull().all()

    between = joint.rct.site_correlation().sel(outcome="a", other="b")
    assert between["lower"] < -0.85
    assert between["upper"] < -0.5
    assert correlation(joint.rct.new_site())[0, 1] < -0.6
    # These very sites' effects are uncertain by their errors alone.
    assert correlation(joint.rct.effect("sample"))[0, 1] > 0.45


def test_a_saved_fit_gives_the_same_answers(fit, tmp_path):
    rct.save(fit, tmp_path / "fit.nc")
    loaded = rct.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.rct.summary(), fit.rct.summary())
    assert loaded.rct.outcome("b").rct.effect().equals(fit.rct.outcome("b").rct.effect())


def test_an_outcome_is_taken_out_of_a_thinned_fit_draw_for_draw(fit):
    thinned = fit.isel(draw=slice(None, None, 7)).sel(outcome=["c", "a"])
    expected = thinned.rct.effect().sel(outcome="a", drop=True)
    assert thinned.rct.outcome("a").rct.effect().equals(expected)
    assert list(thinned.rct.summary().index) == ["c", "a"]


@pytest.mark.parametrize("question", ["attrition", "quantile_effects", "as_written", "subgroups"])
def test_a_question_about_one_outcome_says_how_to_take_it_out(fit, question):
    with pytest.raises(rct.NotApplicableError, match=r"fit\.rct\.outcome\('a'\)"):
        getattr(fit.rct, question)()


def test_outcomes_may_be_named_calls_or_columns_with_any_name(trial):
    frame = trial.rename(columns={"b": "b, (new)", "b_lag": "b, (new)_lag"})
    formula = "c(a = I(2 * a), `b, (new)`, winsorize(c, 0.99)) ~ treat + {outcome}_lag"
    terms = rct.Model(formula, frame).priors.index
    assert list(terms.unique("outcome")) == ["a", "b, (new)", "winsorize(c, 0.99)"]
    assert ("winsorize(c, 0.99)", "c_lag") in terms


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("c(a, a) ~ treat", {}, "twice"),
        ("c(a, ) ~ treat", {}, "Write it as in"),
        ("c(a, b) + c ~ treat", {}, "Write it as in"),
        ("c(a, z) ~ treat", {}, "For the outcome 'z'"),
        ("c(a, b) ~ treat", {"priors": {"treat": 1}}, "by outcome"),
        ("c(a, b) ~ treat", {"family": {"bb": "poisson"}}, "Did you mean 'b'"),
        ("c(a, b) ~ treat", {"likelihood": "model"}, "Fit each outcome alone"),
        ("c(a, b) ~ treat", {"n": "n", "sd": "n"}, "summaries of several units"),
    ],
)
def test_what_has_no_joint_posterior_is_refused(trial, formula, keywords, message):
    with pytest.raises(rct.InputError, match=message):
        rct.Model(formula, trial.assign(n=5), **keywords)


def test_a_pooled_outcome_takes_no_prior_of_its_own(fit):
    with pytest.raises(rct.InputError, match="Leave it out of the pooling"):
        fit.rct.with_prior({"a": rct.Prior("Normal", mu=0, sigma=1)}).rct.pool_outcomes()


def test_in_small_strata_outcomes_that_lack_different_rows_keep_their_whole_correlation():
    rng = np.random.default_rng(0)
    rows = np.arange(20_000)
    y = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], len(rows))
    y[rng.random(y.shape) < 0.15] = np.nan
    data = pd.DataFrame({"a": y[:, 0], "b": y[:, 1], "treat": rows % 2, "four": rows // 4})
    fit = rct.fit("c(a, b) ~ treat", data, strata="four", draws=5000, seed=1)

    def influence(outcome):
        """Each stratum's difference in means counts by its size."""
        seen = data.dropna(subset=outcome)
        seen = seen[seen.groupby("four").treat.transform("nunique") == 2]
        size, in_arm = (
            seen.groupby(by).treat.transform("size") for by in ("four", ["four", "treat"])
        )
        weights = ((2 * seen.treat - 1) * size / in_arm).reindex(rows, fill_value=0)
        return weights / np.linalg.norm(weights)

    found = np.corrcoef(fit.rct.effect().to_numpy().reshape(-1, 2).T)[0, 1]
    assert found == pytest.approx(0.8 * influence("a") @ influence("b"), abs=0.035)
