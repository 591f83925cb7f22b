"""The funder's page, in a real browser."""

import math

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.core.errors import ConvergenceWarning
from tests.browser import scrolls_sideways
from tests.trials import firms

SCEPTIC = rct.ElicitedPrior(w=1, mu=0, sigma=0.3)


def shown(page, arm=0):
    return page.locator("#verdict .probability").nth(arm).inner_text()


def as_shown(decision):
    whole = math.floor(100 * decision["prob_pass"].item() + 0.5)
    return {0: "under 1%", 100: "over 99%"}.get(whole, f"{whole}%")


def enter(page, figures):
    for box, figure in figures.items():
        page.locator(f"#{box}").fill(str(figure))


def warnings_of(page):
    return " ".join(page.locator(".warnings li:visible").all_inner_texts())


def assert_same_without_scripts(visit, page, path):
    still = visit(path, java_script_enabled=False)
    for part in ("#verdict", "#effect"):
        assert still.locator(part).inner_text() == page.locator(part).inner_text()
    assert still.locator("#value").is_disabled()


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ treat + x", firms(), seed=1)


@pytest.fixture(scope="module")
def bosnia():
    return rct.fit("business ~ treat", rct.datasets.bosnia_applicants(), takeup="loan", seed=1)


def test_the_probability_is_cost_benefits_as_cost_value_and_prior_change(visit, tmp_path, fit):
    page = visit(fit.rct.report(tmp_path / "r.html", cost=90, value=100, priors={"sceptic": SCEPTIC}), "phone")
    opening = page.locator("#verdict").inner_text()
    assert shown(page) == as_shown(fit.rct.cost_benefit(90, 100))
    for name, one in {"The evidence alone": fit, "sceptic": fit.rct.with_prior(SCEPTIC)}.items():
        page.locator("#view").select_option(label=name)
        for cost, value in [(60, 100), (0.11, 0.1), (-80, -100), (5, -100)]:
            enter(page, {"cost-0": cost, "value": value})
            assert shown(page) == as_shown(one.rct.cost_benefit(cost, value))
    assert page.locator("#headline").inner_text().endswith("probably does not pay")
    assert not scrolls_sideways(page)

    page.get_by_role("button").click()
    page.locator(".changed").wait_for(state="hidden")
    assert page.locator("#verdict").inner_text() == opening


def test_each_arm_has_its_own_cost_and_an_uncertain_one_is_scaled(visit, tmp_path):
    trial = firms().assign(y=lambda frame: frame.y - 1.5 * (frame.arm != "none"))
    fit = rct.fit("y ~ arm + x", trial, treatment="arm", control="none", seed=1)
    uncertain = rct.ElicitedPrior(w=1, mu=120, sigma=40)
    path = fit.isel(arm=[1, 0]).rct.report(tmp_path / "r.html", cost={"kind": uncertain, "cash": 130}, value=-100)
    page = visit(path)
    assert_same_without_scripts(visit, page, path)
    assert shown(page, 0) == as_shown(fit.rct.cost_benefit(130, -100).sel(arm="cash"))
    assert shown(page, 1) == as_shown(fit.rct.cost_benefit(uncertain, -100).sel(arm="kind"))
    enter(page, {"cost-1": 180})
    assert shown(page, 1) == as_shown(fit.rct.cost_benefit(uncertain.rescale(1.5), -100).sel(arm="kind"))


def test_compliers_have_their_own_prior_and_the_cost_of_offers(visit, tmp_path, bosnia):
    prior = SCEPTIC.rescale(0.2)
    money = {"cost": 100, "value": 2000, "cost_offered": 20, "of": "compliers"}
    path = bosnia.rct.report(tmp_path / "r.html", priors={"sceptic": prior}, **money)
    page = visit(path)
    assert_same_without_scripts(visit, page, path)
    page.locator("#view").select_option(label="sceptic")
    enter(page, {"offered": 5, "value": 3000})
    refit = bosnia.rct.with_prior(prior, of="compliers")
    decision = refit.rct.cost_benefit(100, 3000, "compliers", cost_offered=5)
    assert shown(page) == as_shown(decision)
    assert f"of {abs(decision['expected_net_benefit'].item()):.3g}" in page.locator("#verdict").inner_text()


def test_a_new_site_is_decided_on_its_own_draws(visit, tmp_path):
    fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    page = visit(fit.rct.report(tmp_path / "r.html", cost=500, value=100, of="new_site"))
    enter(page, {"cost-0": 100})
    assert shown(page) == as_shown(fit.rct.cost_benefit(100, 100, "new_site"))
    assert page.locator("#sites .figures").count() == 8 + 2


def test_waves_are_discounted(visit, tmp_path):
    wide = firms().reset_index(names="id").assign(later=lambda frame: frame.y * 0.3 + frame.x)
    long = wide.rename(columns={"x": 0, "y": 1, "later": 4}).melt(["id", "treat"], [0, 1, 4], "year", "y")
    fit = rct.fit("y ~ treat", long, unit="id", time="year", baseline=0, seed=1)
    page = visit(fit.rct.report(tmp_path / "r.html", cost=50, value=100, discount=0.2))
    enter(page, {"cost-0": 85})
    assert shown(page) == as_shown(fit.rct.cost_benefit(85, 100, discount=0.2))
    assert page.locator("#waves .row bdi").all_inner_texts() == ["year: 1", "year: 4"]
    assert "whole groups" not in page.locator("#method").inner_text()


def test_no_answer_is_left_standing_beside_an_empty_box(visit, tmp_path, fit):
    page = visit(fit.rct.report(tmp_path / "r.html", cost=10, value=100))
    assert page.locator("#headline").inner_text() == "The programme very probably pays"
    for value in ("", 0):
        enter(page, {"value": value})
        assert "%" not in page.locator(".top").inner_text()
        assert page.locator("#problem").is_visible()


def test_attrition_is_flagged_only_where_it_could_change_the_answer(visit, tmp_path, bosnia):
    page = visit(bosnia.rct.report(tmp_path / "r.html", cost=-10, value=1000))
    assert int(shown(page)[:-1]) >= 95
    assert "Missing results" in warnings_of(page)
    assert page.locator("#headline").inner_text() == "The programme probably pays"
    enter(page, {"cost-0": 500})
    assert warnings_of(page) == ""


def test_a_conflict_is_flagged_under_its_own_prior(visit, tmp_path, fit):
    page = visit(fit.rct.report(tmp_path / "r.html", cost=1, value=1, priors={"wild": SCEPTIC.rescale(1, 4)}))
    assert warnings_of(page) == ""
    page.locator("#view").select_option(label="wild")
    assert "contradicts" in warnings_of(page)


def test_four_warnings_and_the_verdict_fit_a_phones_first_screen(visit, tmp_path):
    trial = firms(200)
    trial["took"] = np.arange(200) % 4 < 2
    trial.loc[[3, 7, 11], "took"] = True
    trial["y"] = trial.y.mask((trial.treat == 0) & (trial.index < 100))
    with pytest.warns(ConvergenceWarning):
        fit = rct.fit("y ~ treat", trial, takeup="took", priors={"treat": SCEPTIC.rescale(1, 4)}, draws=50, seed=1)
    cost = 100 * fit.rct.effect().median().item()
    with pytest.warns(ConvergenceWarning):
        path = fit.rct.report(tmp_path / "r.html", cost=cost, value=100, title="Grants for small firms in the north")
    page = visit(path, "phone", java_script_enabled=False)
    assert page.locator("#headline").inner_text() == "There is no reliable answer yet"
    for words in ("did not settle", "contradicts", "Missing results", "barely changed"):
        assert words in warnings_of(page)
    box = page.locator(".warnings").bounding_box()
    # A phone's browser keeps about a hundred pixels for itself.
    assert box["y"] + box["height"] < page.viewport_size["height"] - 100


def test_labels_stay_text_everywhere(visit, tmp_path):
    text = '</script></svg><!--<img src=x> "{money}" $& {{ 1 }} ' + "long" * 20
    trial = firms(240).assign(group=np.resize([text, text, "b", "b"], 240))
    trial["arm"] = trial.arm.replace("cash", text)
    fit = rct.fit("y ~ arm * group", trial, treatment="arm", control="none", seed=1)
    words = dict.fromkeys(["title", "introduction", "per"], text)
    path = fit.rct.report(
        tmp_path / "r.html", cost=1, value=2, priors={text: SCEPTIC}, labels={"y": text}, currency="<b>$&", **words
    )
    page = visit(path, "phone")
    page.locator("#view").select_option(index=1)
    assert page.locator("img").count() == 0
    assert page.title() == text
    assert page.locator("[data-slot=view]").inner_text() == text
    assert "<b>$&" in page.locator("[data-slot=net-0]").inner_text()
    assert text in page.locator("#subgroups").inner_text()
    assert not scrolls_sideways(page)


def test_a_printed_page_has_the_readers_figures_and_says_so(visit, tmp_path, fit):
    page = visit(fit.rct.report(tmp_path / "r.html", cost=90, value=100, currency="$"))
    enter(page, {"cost-0": 1234.5})
    page.emulate_media(media="print")
    printed = page.locator("body").inner_text()
    assert "$1,234.50" in printed
    assert "With your changes" in printed
    assert "Try your own" not in printed
    assert page.pdf(format="A4").count(b"/Type /Page\n") in (1, 2)


def test_a_subgroups_row_is_its_median_and_interval(visit, tmp_path):
    trial = firms(200).assign(big=pd.Series(np.arange(200) >= 100).astype(int))
    fit = rct.fit("y ~ treat * big + x", trial, seed=1)
    page = visit(fit.rct.report(tmp_path / "r.html", cost=1, value=1, labels={"big=1": "Large firms"}))
    row = page.locator("#subgroups .row").nth(1)
    assert row.locator("bdi").inner_text() == "Large firms"
    figures = row.locator(".figures").inner_text().replace("\N{MINUS SIGN}", "-").replace("to", "").replace("(", "")
    expected = fit.rct.subgroups("big")["effect"].sel(subgroup="1").quantile([0.5, 0.025, 0.975])
    np.testing.assert_allclose([float(figure) for figure in figures.rstrip(")").split()], expected, atol=0.005)
