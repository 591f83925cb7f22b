"""Leave-one-out scores, against ArviZ's own on every row."""

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.checks.row_scores import row_scores
from bayesrct.posterior.fit import Fit

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")


def trial(n):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"treat": np.arange(n) % 2, "x": rng.normal(size=n), "block": np.arange(n) // 20}
    )
    return data.assign(y=data.x + rng.normal(size=n // 20)[data.block] + rng.standard_t(3, n))


def test_smoothing_only_the_uneven_rows_gives_the_scores_of_smoothing_all():
    fit = rct.fit("y ~ treat + x", trial(500), strata="block", seed=1, draws=500)
    ours = row_scores(Fit(fit))
    theirs = arviz_stats.loo(fit.rct.with_log_likelihood(), pointwise=True)
    assert (ours.pareto_k == 0).sum() > 300
    np.testing.assert_allclose(ours.elpd_i, theirs.elpd_i, atol=0.003)
    np.testing.assert_allclose(
        [ours.elpd, ours.se, ours.p], [theirs.elpd, theirs.se, theirs.p], atol=0.1
    )
    assert (ours.pareto_k > 0.7).sum() == (theirs.pareto_k > 0.7).sum()


def test_a_small_fit_has_arviz_s_own_scores():
    fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    ours = row_scores(Fit(fit))
    theirs = arviz_stats.loo(fit.rct.with_log_likelihood(), pointwise=True)
    np.testing.assert_allclose([ours.elpd, ours.se, ours.p], [theirs.elpd, theirs.se, theirs.p])


def test_a_row_that_no_fit_can_predict_leaves_the_weight_on_the_better_fit():
    data = trial(4000)
    data.loc[0, "y"] = 100
    options = {"priors": {"sigma": 2}, "seed": 1, "draws": 200}
    fits = {terms: rct.fit(f"y ~ {terms}", data, **options) for terms in ("treat", "treat + x")}
    assert rct.compare_fits(fits).loc["treat + x", "weight"] > 0.9


def test_rows_whose_weights_overflow_are_smoothed():
    data = trial(300)
    data.loc[0, "y"] = 1e4
    fit = rct.fit("y ~ treat + x", data, priors={"sigma": 2}, seed=1, draws=200)
    ours = row_scores(Fit(fit))
    theirs = arviz_stats.loo(fit.rct.with_log_likelihood(), pointwise=True)
    np.testing.assert_allclose(ours.elpd_i[0], theirs.elpd_i[0])
    np.testing.assert_allclose([ours.elpd, ours.p], [theirs.elpd, theirs.p], rtol=1e-3)


def test_rows_that_differ_only_in_exposure_or_error_keep_their_own_likelihoods():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"treat": np.arange(200) % 2, "years": rng.integers(1, 4, 200)})
    data["y"] = rng.poisson(data.years)
    fit = rct.fit("y ~ treat + offset(np.log(years))", data, family="poisson", seed=1, draws=200)
    tree = fit.rct.with_log_likelihood()
    level, effect = tree.posterior["coefficient"][0, 0].to_numpy()
    expected = stats.poisson.logpmf(data.y, data.years * np.exp(level + effect * data.treat))
    np.testing.assert_allclose(tree["log_likelihood/outcome"][0, 0], expected)

    sheet = pd.DataFrame({"y": [1.0, 1.0, 1.0, 2.0], "se": [1.0, 2.0, 1.0, 1.0]})
    tree = rct.meta("y ~ 1", sheet, seed=1, draws=200).rct.with_log_likelihood()
    expected = stats.norm.logpdf(sheet.y, tree.posterior["effect"][0, 0].item(), sheet.se)
    np.testing.assert_allclose(tree["log_likelihood/outcome"][0, 0], expected)
