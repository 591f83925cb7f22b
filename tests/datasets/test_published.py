import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from scripts import microcredit_summaries


@pytest.mark.parametrize("outcome", ["profit", "consumption"])
def test_the_summaries_are_what_the_script_computes_from_the_microdata(outcome, shared_csv):
    households = shared_csv("microcredit")
    for name in ("cells", "estimates"):
        kept = getattr(rct.datasets, f"microcredit_{name}")(outcome).drop(columns="outcome")
        fresh = pd.DataFrame(getattr(microcredit_summaries, name)(households, outcome))
        numbers = kept.columns.drop("site")
        pd.testing.assert_frame_equal(
            kept[numbers].astype(float), fresh[numbers].astype(float), rtol=1e-8
        )
        assert kept.site.tolist() == fresh.site.tolist()


def test_the_cells_hold_every_household_and_single_out_none():
    assert rct.datasets.microcredit_cells("profit").n.sum() == 35_303
    assert rct.datasets.microcredit_cells().n.min() >= 30


def test_clustering_doubles_moroccos_error_for_consumption():
    morocco = rct.datasets.microcredit_estimates("consumption").set_index("site").loc["Morocco"]
    assert morocco.se_unclustered == pytest.approx(6.0, abs=0.05)
    # estimatr's lm_robust(consumption ~ treat, clusters = cluster).
    assert morocco.se == pytest.approx(13.0844799)


@pytest.fixture(scope="module")
def papers_fits():
    wide, half_cauchy = rct.Prior("Normal", mu=0, sigma=1000), rct.Prior("HalfCauchy", beta=10)
    priors = {
        "Intercept": wide,
        "treat": wide,
        "sd(1|site)": half_cauchy,
        "sd(treat|site)": half_cauchy,
    }
    priors |= {
        "cor(site)": rct.Prior("LKJ", eta=3),
        "sigma": rct.Prior("Uniform", lower=0, upper=1e5),
    }
    options = {
        "n": "n",
        "sd": "sd",
        "sigma_by": ["site"],
        "likelihood": "model",
        "priors": priors,
        "seed": 1,
    }
    return {
        outcome: rct.fit(
            "mean ~ treat + (1 + treat | site)", rct.datasets.microcredit_cells(outcome), **options
        )
        for outcome in rct.datasets.MICROCREDIT_OUTCOMES
    }


def test_the_cells_and_the_papers_priors_give_its_appendix(papers_fits):
    found = papers_fits["revenues"].rct.summary()
    published = rct.datasets.microcredit_published("revenues").set_index("quantity")
    assert (np.abs(found["mean"] - published["mean"]) / found["sd"])[published.index].max() < 0.1


def test_an_unknown_outcome_is_refused():
    with pytest.raises(rct.InputError, match="'profit', 'revenues'"):
        rct.datasets.microcredit_cells("profits")


@pytest.mark.parametrize("penalty", [0.25, 1])
def test_a_two_step_ridge_on_the_sites_effects_ranks_the_interest_rate_and_loan_size_first(
    penalty, papers_fits
):
    sizes = []
    for fit in papers_fits.values():
        means = (
            fit.posterior.to_dataset()[["site_effect", "site_control_mean"]]
            .mean(["chain", "draw"])
            .to_pandas()
        )
        x = (
            rct.datasets.microcredit_sites()
            .set_index("site")
            .loc[means.index]
            .join(means["site_control_mean"])
        )
        x = (x - x.mean()) / x.std()
        coefficients = np.linalg.solve(x.T @ x + penalty * np.eye(8), x.T @ means["site_effect"])
        sizes.append(pd.Series(np.abs(coefficients), x.columns))
    assert pd.DataFrame(sizes).mean().nlargest(2).index.tolist() == ["apr", "loan_size"]
