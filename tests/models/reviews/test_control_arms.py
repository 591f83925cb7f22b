"""Earlier control arms become a prior on the next trial's control mean."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesrct as rct
from tests.trials import households

COUNTS = "p(r, n) ~ 1 + (1|study)"
SHEET = pd.DataFrame({"study": list("ABCDE"), "r": [0, 9, 1, 14, 2], "n": [20, 20, 15, 30, 40]})
RARE = pd.DataFrame({"study": list("ABCDEF"), "r": [0, 1, 0, 2, 0, 3], "n": [50, 80, 40] * 2})


def review(sheet, formula=COUNTS):
    return rct.meta(formula, sheet, family="binomial", controls_only=True, seed=1)


def exact_mean_rate(sheet):
    """Of a new study, by quadrature under the binomial likelihood."""
    mean, sd = np.meshgrid(np.linspace(-8, 3, 111), np.arange(0.025, 4, 0.05))
    normals, weights = special.roots_hermitenorm(41)
    rate = special.expit(mean[..., None] + sd[..., None] * normals)
    density = np.exp(-(mean**2) / 8 - sd**2 / 2)
    for r, n in zip(sheet["r"], sheet["n"], strict=True):
        density *= rate**r * (1 - rate) ** (n - r) @ weights
    return np.average(rate @ weights / weights.sum(), weights=density)


@pytest.mark.parametrize("sheet", [SHEET, RARE], ids=["unlike studies", "rare events"])
def test_the_next_rate_is_within_a_tenth_of_an_sd_of_the_binomial_likelihood_s(sheet):
    prior = review(sheet).rct.control_prior(weight=0)
    # The likelihood is matched by a normal, which gives the rare event 0.032 in place of 0.034.
    assert prior.mean() == pytest.approx(exact_mean_rate(sheet), abs=prior.std() / 10)


def test_the_spondylitis_controls_give_rbest_s_figures(shared_csv):
    earlier = review(shared_csv("spondylitis_controls"))
    sd = earlier.rct.site_sd()
    assert [sd.mean(), sd.std()] == pytest.approx([0.377, 0.217], abs=0.015)
    prior = earlier.rct.control_prior(weight=0)
    assert [prior.mean(), prior.std()] == pytest.approx([0.258, 0.084], abs=0.005)


def test_a_robust_prior_on_a_rate_spreads_its_weight_evenly_from_zero_to_one():
    prior = review(RARE).rct.control_prior(weight=0.3)
    assert prior.pdf([0.5, 0.6, 0.75]) == pytest.approx(0.3, rel=0.05)


def test_a_robust_prior_on_a_mean_has_a_part_that_is_worth_one_unit():
    sheet = pd.DataFrame({"study": list("ABCD"), "mean": [49, 52, 50, 47], "se": 1.5})
    earlier = rct.meta("mean ~ 1 + (1|study)", sheet, controls_only=True, seed=1)
    prior = earlier.rct.control_prior(outcome_sd=12)
    assert (prior.w[-1], prior.sigma[-1]) == pytest.approx((0.2, 12))
    assert prior.mu[-1] == pytest.approx(49.5, abs=0.2)
    with pytest.raises(rct.InputError, match="outcome_sd="):
        earlier.rct.control_prior()


def test_the_sites_of_a_trial_give_a_prior_too():
    fit = rct.fit("y ~ treat + (1 + treat | site)", households(5, 40), seed=1)
    draws = fit.rct.new_site(parameter="control_mean")
    quartiles = fit.rct.control_prior(weight=0).ppf([0.25, 0.75])
    assert quartiles == pytest.approx(
        np.quantile(draws, [0.25, 0.75]), abs=0.08 * draws.std().item()
    )


def test_a_saved_review_of_control_arms_gives_the_same_prior(tmp_path):
    earlier = review(SHEET)
    rct.save(earlier, tmp_path / "earlier.nc")
    assert repr(rct.load(tmp_path / "earlier.nc").rct.control_prior()) == repr(
        earlier.rct.control_prior()
    )


def test_control_arms_are_never_taken_for_effects_nor_effects_for_control_arms():
    earlier = review(SHEET)
    with pytest.raises(rct.NotApplicableError, match="control_prior"):
        earlier.rct.new_site_prior()
    with pytest.raises(rct.InputError, match="about the control mean"):
        rct.fit("y ~ treat", households(2, 20), priors={"treat": earlier.rct.control_prior()})
    schools = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    with pytest.raises(rct.NotApplicableError, match="no control means"):
        schools.rct.control_prior(outcome_sd=1)


@pytest.mark.parametrize(
    ("sheet", "formula", "reason"),
    [
        (SHEET.assign(r=25), COUNTS, "25 events of 20"),
        (SHEET.assign(r=0.3), COUNTS, "whole numbers"),
        (SHEET.assign(n=[20, None, 15, 30, 40]), COUNTS, "9 events of nan"),
        (SHEET[:1], COUNTS, "two or more studies"),
        (SHEET, "p(r, n) ~ 1", "two or more studies"),
        (SHEET, "r ~ 1 + (1|study)", r"p\(events, n\)"),
    ],
)
def test_a_sheet_that_is_not_of_several_arms_counts_is_refused(sheet, formula, reason):
    with pytest.raises(rct.InputError, match=reason):
        review(sheet, formula)
