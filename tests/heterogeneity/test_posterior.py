import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.subgroups.ranked import PooledGroups, pool_groups
from bayesrct.distributions.distribution import Distribution
from bayesrct.heterogeneity.inference import cross_fitting_of

QUICK = {"n_trees": 50, "n_splits": 10, "seed": 1, "n_jobs": 1}
GAMMA = Distribution("Gamma", {"alpha": 3, "beta": 3})


@pytest.fixture(scope="module")
def trial(simulate):
    frame = simulate(1200, spread=0.5, n_clusters=60)
    region = np.array(["north", "south", "west"])[frame.index % 7 % 3]
    return frame.assign(old=frame.x0 > 0, region=region)


@pytest.fixture(scope="module")
def forest(trial):
    return rct.causal_forest("y ~ x0 + x1 + old + region", trial, cluster="cluster", **QUICK)


@pytest.fixture(scope="module")
def groups(forest):
    return forest.hte.posterior(seed=1)


def test_the_posterior_under_three_priors_agrees_with_importance_sampling_of_its_model():
    rng = np.random.default_rng(0)
    count = 600_000
    estimate = np.array([0.0, 0.4, 2.0, 1.0])
    covariance = 0.5 * np.eye(4) + np.outer([0.6, 0.4, -0.3, 0.5], [0.6, 0.4, -0.3, 0.5])
    overlap = np.array([[-0.3], [-0.1], [0.4]])

    z = np.array([-1, 0, 1]) * np.sqrt(1.5)
    trends = np.array([np.exp(b * z) / b if b else z for b in range(-2, 3)])
    trend = stats.zscore(trends, axis=1)[rng.integers(5, size=count)]
    angle = rng.uniform(0, np.pi, (count, 1))
    shape = np.cos(angle) * trend + np.sin(angle) * rng.normal(size=(count, 3))
    difference = stats.skewnorm(3, 0, 1).rvs((count, 1), random_state=rng)
    effects = rng.gamma(3, 1 / 3, (count, 1)) * shape + difference * overlap.T
    effects += rng.uniform(0, 1, (count, 1)) - effects.mean(axis=1, keepdims=True)
    truth = np.hstack([effects, difference])
    weights = stats.multivariate_normal(estimate, covariance).pdf(truth)

    pooled = pool_groups(
        Estimates(estimate, covariance, np.full(4, np.inf)), GAMMA, overlap=overlap
    )
    skewed = Distribution("SkewNormal", {"alpha": 3})
    contrasts = np.array([[0, 0, 0, 1], [1 / 3, 1 / 3, 1 / 3, 0]])
    pooled = pooled.under_priors(contrasts, [skewed, Distribution("Uniform", {})], 40_000, rng)
    draws = pooled.draw(40_000, rng)
    np.testing.assert_allclose(draws.mean(axis=0), np.average(truth, 0, weights), atol=0.015)
    np.testing.assert_allclose(np.cov(draws.T), np.cov(truth.T, aweights=weights), atol=0.015)


@pytest.mark.parametrize(
    ("means", "sds"),
    [([0, 0], [5, 5]), ([0, 0], [10, 0.3]), ([0, 0], [0.3, 10]), ([6, -2], [1, 1])],
    ids=["both weak", "the second narrow", "the first narrow", "in conflict"],
)
def test_normal_priors_on_two_correlated_contrasts_give_the_conjugate_posterior(means, sds):
    estimate = np.array([1.0, 4.0])
    covariance = np.array([[1, 0.8], [0.8, 1]])
    flat = PooledGroups(
        np.ones(1), np.ones(1), estimate[None], np.linalg.cholesky(covariance)[None]
    )
    priors = [
        Distribution("Normal", {"mu": m, "sigma": s}) for m, s in zip(means, sds, strict=True)
    ]
    rng = np.random.default_rng(0)
    draws = flat.under_priors(np.eye(2), priors, 4000, rng).draw(4000, rng)

    expected = np.linalg.inv(np.linalg.inv(covariance) + np.diag(np.power(sds, -2.0)))
    mean = expected @ (np.linalg.solve(covariance, estimate) + np.divide(means, np.square(sds)))
    standard = np.linalg.solve(np.linalg.cholesky(expected), (draws - mean).T)
    np.testing.assert_allclose(standard.mean(axis=1), 0, atol=4.5 / np.sqrt(4000))
    np.testing.assert_allclose(np.cov(standard), np.eye(2), atol=4.5 * np.sqrt(2 / 4000))


def test_pooling_has_less_error_than_the_estimates_where_one_group_alone_gains():
    rng = np.random.default_rng(0)
    truth = np.array([0, 0, 0, 0, 6.0])
    errors = rng.normal(size=(30, 5))
    prior = Distribution("Gamma", {"alpha": 3, "beta": 1})
    pooled = [
        pool_groups(Estimates.independent(truth + error, np.ones(5)), prior).moments()[0]
        for error in errors
    ]
    assert np.mean((pooled - truth) ** 2) < 0.75 * np.mean(errors**2)


def test_the_average_is_the_designs_even_where_the_group_that_gains_is_noisy(trial):
    noise = np.random.default_rng(0).normal(size=len(trial))
    frame = trial.assign(y=trial.y + (trial.x0 > 0.8) * (3 * trial.treat + 10 * noise))
    forest = rct.causal_forest("y ~ x0", frame, **QUICK)
    row = forest.hte.posterior(seed=1).rct.summary().loc["effect"]
    assert row["mean"] == pytest.approx(row["unpooled"], abs=0.05 * row["unpooled_se"])
    assert row["sd"] == pytest.approx(row["unpooled_se"], rel=0.05)


def test_groups_that_tie_have_one_effect_and_are_no_evidence_that_all_effects_are_equal(trial):
    # Two kinds of people: the top two groups are both the old, and the bottom two the young.
    forest = rct.causal_forest("y ~ old", trial, cluster="cluster", **QUICK)
    own = forest.hte.gates().sel(group=["1", "5"])
    prior = {"sd(effect)": rct.Prior("HalfNormal", sigma=1)}
    effects = forest.hte.posterior(prior, seed=1).rct.site_effects()
    np.testing.assert_allclose(effects.sel(site="4"), effects.sel(site="5"), atol=1e-6)
    # So clear a difference is hardly shrunk.
    for means in (effects.mean(["chain", "draw"]), forest.hte.pooled_gates()["mean"]):
        assert (abs(means.values[[0, 4]] - own.estimate) < own.se).all()


def test_the_groups_cover_their_true_effects_and_average_to_the_trials(trial, forest, groups):
    effects = 1 + 0.5 * np.sign(trial[["x0"]].to_numpy())
    truth = cross_fitting_of(forest).group_means(effects, 5)[:, 0]
    table = groups.rct.summary(prob=0.99)
    own = table.filter(like="group effect", axis=0)
    assert ((own["lower"] < truth) & (truth < own["upper"])).all()
    assert table.loc["SD between groups", "lower"] < truth.std() < table["upper"].iloc[-1]
    np.testing.assert_allclose(own["unpooled"], forest.hte.gates().estimate[:5])
    ate = forest.hte.ate()
    assert table.loc["effect", "mean"] == pytest.approx(
        ate.estimate.item(), abs=0.2 * ate.se.item()
    )
    assert table.loc["effect", "sd"] == pytest.approx(ate.se.item(), rel=0.2)


def test_every_decision_comes_from_the_same_draws(groups):
    passes = groups.rct.cost_benefit(cost=2, value=2, of="sites").prob_pass
    np.testing.assert_allclose(passes, groups.rct.prob_exceeds(1, of="sites"))
    assert groups.rct.share_worth_treating(2, 2).mean() == pytest.approx(passes.values.mean())
    assert groups.rct.share_worth_treating(-2, -2).mean() == pytest.approx(1 - passes.values.mean())
    np.testing.assert_allclose(groups.rct.site_sd(), groups.rct.site_effects().std("site"))


@pytest.mark.parametrize("mean", [1.2, -3.0])
def test_a_normal_prior_on_the_average_is_weighted_by_precision_even_in_conflict(
    forest, groups, mean
):
    # With the SD fixed at zero the likelihood of the average is exactly normal.
    alone = forest.hte.posterior({"sd(effect)": 0}, seed=1, draws=10_000).rct
    assert alone.site_sd().max() < 1e-6
    precisions = np.array([alone.effect().var() ** -1, 0.1**-2])
    priors = {"sd(effect)": 0, "effect": rct.ElicitedPrior(1, mean, 0.1)}
    draws = forest.hte.posterior(priors, seed=1).rct.effect()
    expected = np.average([alone.effect().mean(), mean], weights=precisions)
    assert draws.mean() == pytest.approx(expected, abs=0.03)
    assert draws.var() == pytest.approx(1 / precisions.sum(), rel=0.05)


def test_a_prior_on_a_subgroups_difference_moves_the_groups_that_hold_it(forest):
    def under(difference):
        return forest.hte.posterior({"old": difference, "sd(effect)": 0}, seed=1).rct

    # The top group is all old, and the bottom one all young.
    effects = under(0.8).site_effects()
    assert (effects.sel(site="5") - effects.sel(site="1")).mean() == pytest.approx(0.8, abs=0.05)
    unpooled = under(0).summary().loc["difference[old]", ["unpooled", "unpooled_se"]]
    slope = forest.hte.projection("old").isel(term=-1)
    np.testing.assert_allclose(unpooled, [slope.estimate, slope.se * np.sqrt(1.2)], rtol=0.02)


def test_a_level_is_set_against_the_rest_however_it_is_spelt(trial, forest):
    prior = rct.ElicitedPrior(1, 0, 1)
    named = forest.hte.posterior({" region[ North ]": prior}, seed=1)
    frame = trial.assign(north=1 * (trial.region == "north"))
    marked = forest.hte.posterior({"north": prior}, data=frame, seed=1)
    np.testing.assert_allclose(named.rct.site_effects(), marked.rct.site_effects())


def test_an_open_lowest_bin_of_an_sd_starts_at_zero(forest):
    def under(lowest):
        prior = rct.elicit(pd.DataFrame({lowest: [12], "0.1 to 0.2": [6], "0.2 to 0.3": [2]}))
        return (
            forest.hte.posterior({"sd(effect)": prior["all"]}, seed=1).rct.site_sd().values.mean()
        )

    assert under("<0.1") == pytest.approx(under("0 to 0.1"), rel=0.01)


@pytest.mark.parametrize("times", [1e-6, 1e9])
def test_the_outcomes_units_change_nothing(trial, groups, times):
    scaled = trial.assign(y=trial.y * times)
    forest = rct.causal_forest("y ~ x0 + x1 + old + region", scaled, cluster="cluster", **QUICK)
    found = forest.hte.posterior(seed=1).rct.summary()["mean"] / times
    np.testing.assert_allclose(found, groups.rct.summary()["mean"], atol=0.01)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"sd(effects)": 1}, "is not 'sd.effect.'"),
        ({"sd(effect)": -1}, "can't be negative"),
        ({"sd(effect)": rct.ElicitedPrior(1, -1, 1)}, "below zero"),
        ({"sd(effect)": rct.ElicitedPrior(1, 1, 1, about="effect")}, "is about the effect"),
        ({"x0": 1}, "needs two subgroups"),
        ({"region": 1}, "Say which level"),
        ({"region[east]": 1}, "not a level"),
        ({"old": 1, "old[0]": -1}, "follows from the others"),
        ([1], "must be a dict"),
    ],
)
def test_a_prior_that_cannot_be_honoured_is_refused(forest, priors, message):
    with pytest.raises(rct.InputError, match=message):
        forest.hte.posterior(priors)


def test_the_posterior_saves_and_loads_and_refuses_what_it_cannot_answer(groups, tmp_path):
    rct.save(groups, tmp_path / "groups.nc")
    loaded = rct.load(tmp_path / "groups.nc")
    assert repr(loaded.rct.summary()) == repr(groups.rct.summary())
    with pytest.raises(rct.NotApplicableError, match="A forest's groups answer"):
        loaded.rct.new_site()
    with pytest.raises(rct.NotApplicableError, match="all the groups"):
        loaded.sel(site=["4", "5"]).rct.share_worth_treating()


@pytest.mark.parametrize(
    ("moderator", "sign", "verdict"),
    [
        ("x0", -1, "trade-off"),
        ("x0", 1, "together"),
        ("x1", 1, "not shown"),
        ("x0", 0, "not shown"),
    ],
)
def test_gains_are_compared_by_their_moderators_and_not_by_shared_noise(
    trial, forest, moderator, sign, verdict
):
    # The second outcome has all the first one's noise, with the opposite sign.
    noise = trial.y - trial.treat * 0.5 * np.sign(trial.x0)
    frame = trial.assign(z=trial.treat * sign * np.sign(trial[moderator]) - noise)
    other = rct.causal_forest("z ~ x0 + x1 + old + region", frame, cluster="cluster", **QUICK)
    table = forest.hte.compare_gains(other)
    assert table.verdict == verdict
    assert other.hte.compare_gains(forest).p_verdict == table.p_verdict
    own = table.p_value.sel(ranked_by="y", outcome="y")
    assert own == pytest.approx(forest.hte.blp().p_value.sel(term="het").item())


@pytest.mark.parametrize("key", ["effect", "sd(effect)"])
def test_a_prior_that_the_groups_contradict_is_said_to_be_in_conflict(forest, key):
    def notes(scale):
        prior = rct.Prior("HalfNormal", sigma=scale)
        return " ".join(forest.hte.posterior({key: prior}, seed=1).rct.summary().attrs["notes"])

    assert "in conflict" in notes(0.01)
    assert "in conflict" not in notes(2)
