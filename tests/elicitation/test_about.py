"""A prior carries which effect it is about."""

from pathlib import Path

import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.core.errors import InputError
from tests.trials import firms

ANSWERS = Path(__file__).parents[2] / "docs" / "answers"
SHEET = pd.DataFrame({"expert": ["A", "B"], "<0": [3, 8], "0 to 5": [14, 10], "5+": [3, 2]})


def test_every_prior_made_from_the_questionnaires_is_about_the_offer():
    prior = rct.elicit(rct.read_stones(ANSWERS), outcome="employed")["caseworkers"]
    restated = rct.ElicitedPrior(w=1, mu=5, sigma=2, about="effect")
    made = [
        prior.rescale(2),
        prior.percent_to("log"),
        restated.percent_to("log"),
        rct.robust(prior),
    ]
    assert {one.about for one in [prior, *made, *prior.experts.values()]} == {"effect"}


def test_a_sheet_says_what_it_is_about_in_one_column():
    assert rct.elicit(SHEET)["all"].about is None
    assert rct.elicit(SHEET.assign(About=[" Compliers", None]))["all"].about == "compliers"
    for about, message in [
        (["effect", "compliers"], "must not be pooled"),
        ("offer", "is not one of"),
    ]:
        with pytest.raises(InputError, match=message):
            rct.elicit(SHEET.assign(about=about))


@pytest.mark.parametrize(
    ("about", "other", "key"),
    [("effect", "compliers", "compliers"), ("compliers", "effect", "treat")],
)
def test_no_call_puts_a_prior_on_the_other_effect(about, other, key):
    trial = firms().assign(took=lambda frame: frame.treat * (frame.index % 4 == 1))
    prior = rct.ElicitedPrior(w=1, mu=1, sigma=1, about=about)
    fit = rct.fit("y ~ treat", trial, takeup="took", seed=1)
    for call in (
        lambda: rct.fit("y ~ treat", trial, takeup="took", priors={key: prior}),
        lambda: fit.rct.with_prior(prior, of=other),
        lambda: fit.rct.compare_priors({"experts": prior}, of=other),
    ):
        with pytest.raises(InputError, match=f"Use of='{about}'"):
            call()


def test_a_prior_from_earlier_sites_with_partial_take_up_is_about_the_offer():
    trial = firms().assign(
        site=lambda frame: frame.index // 4 % 4, took=lambda frame: frame.treat * (frame.x > 0)
    )
    fit = rct.fit("y ~ treat + (1 + treat | site)", trial, takeup="took", seed=1)
    with pytest.raises(InputError, match="is about the effect of the offer"):
        fit.rct.with_prior(fit.rct.new_site_prior(), of="compliers")
