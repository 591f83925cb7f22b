"""The funder's page, in a real browser."""

import math
import re

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.core.errors import ConvergenceWarning
from bayesrct.report.page.figures import money
from tests.browser import PHONE
from tests.trials import firms

SCEPTIC = rct.ElicitedPrior(w=1, mu=0, sigma=0.3)


def shown(page, arm=0):
    return page.text(f"#verdict [data-slot=probability-{arm}]")


def as_shown(decision, name="prob_pass"):
    whole = math.floor(100 * decision[name].item() + 0.5)
    return {0: "under 1%", 100: "over 99%"}.get(whole, f"{whole}%")


def enter(page, figures):
    for box, figure in figures.items():
        page.type(f"#{box}", figure)


def warnings_of(page):
    return page.text(".warnings li")


def open_as_without_scripts(visit, path):
    """The page, once it is known to say what its preview does."""
    parts = "#verdict, #effect, #beliefs, .best"
    still = visit(path, scripts=False)
    assert still.all("#value:disabled")
    expected = still.texts(parts)
    page = visit(path)
    assert page.texts(parts) == expected
    return page


def assert_chooses_as(page, decision):
    arms = decision["arm"].to_numpy()
    best = arms[decision["adopt"].to_numpy()]
    assert page.text("#headline").startswith(f"“{best[0]}”" if len(best) else "Doing nothing")
    assert page.text(".best th").startswith(best[0] if len(best) else "Doing nothing")
    for at, arm in enumerate(arms):
        assert page.text(f"[data-slot=chance-{at}]") == as_shown(decision.sel(arm=arm), "prob_best")


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ treat + x", firms(), seed=1)


@pytest.fixture(scope="module")
def bosnia():
    return rct.fit("business ~ treat", rct.datasets.bosnia_applicants(), takeup="loan", seed=1)


@pytest.fixture(scope="module")
def seven_arms():
    arms = [
        "none",
        "Cash transfer",
        "Training",
        "Mentoring",
        "Microcredit",
        "Savings",
        "Insurance",
        "Cash and training",
    ]
    trial = firms(480).assign(arm=np.resize(arms, 480), big=np.arange(480) // 240)
    return rct.fit("y ~ arm * big", trial, treatment="arm", control="none", seed=1)


def test_the_probability_is_cost_benefits_as_cost_value_and_prior_change(visit, tmp_path, fit):
    page = visit(
        fit.rct.report(tmp_path / "r.html", cost=90, value=100, priors={"sceptic": SCEPTIC}),
        "phone",
    )
    opening = page.text("#verdict")
    assert shown(page) == as_shown(fit.rct.cost_benefit(90, 100))
    for name, one in {"The evidence alone": fit, "sceptic": fit.rct.with_prior(SCEPTIC)}.items():
        page.choose("#view", name)
        for cost, value in [(60, 100), (0.11, 0.1), (5, -100)]:
            enter(page, {"cost-0": cost, "value": value})
            decision = one.rct.cost_benefit(cost, value)
            assert shown(page) == as_shown(decision)
            assert page.text("#best").startswith(
                "Running" if decision["expected_net_benefit"] > 0 else "Doing nothing"
            )
    assert page.text("#headline").endswith("probably does not pay")
    assert "the chance stays at under 1%" in page.text("#across")
    assert not page.scrolls_sideways()

    page.enter("button")
    page.until(lambda: not page.all(".changed"))
    assert page.text("#verdict") == opening


def test_ghanas_best_choice_is_the_larger_gain_and_not_the_surer_one(visit, tmp_path, shared_csv):
    design = {"treatment": "arm", "control": "none", "strata": "strata", "seed": 1}
    fit = rct.fit("profit_final ~ arm + profit_lag", shared_csv("ghana"), **design)
    costs = {"cash": 150, "in-kind": 170}
    page = open_as_without_scripts(visit, fit.rct.report(tmp_path / "r.html", cost=costs, value=18))
    assert page.text("#headline") == "“cash” is the best bet, but that is far from sure"
    decision = fit.rct.cost_benefit(costs, 18)
    assert_chooses_as(page, decision)
    assert as_shown(decision.sel(arm="cash"), "prob_best") in page.text("#best")


def test_the_best_choice_is_cost_benefits_with_each_arms_own_cost_sure_or_not(visit, tmp_path):
    trial = firms().assign(y=lambda frame: frame.y - 1.5 * (frame.arm != "none"))
    fit = rct.fit("y ~ arm + x", trial, treatment="arm", control="none", seed=1)
    uncertain = rct.ElicitedPrior(w=1, mu=120, sigma=40)
    costs = {"kind": uncertain, "cash": 130}
    path = fit.isel(arm=[1, 0]).rct.report(
        tmp_path / "r.html", cost=costs, value=-100, priors={"sceptic": SCEPTIC}
    )
    page = open_as_without_scripts(visit, path)
    assert "the best bet is different" in page.text("#across")
    winners = set()
    for cash, kind in [(130, 120), (40, 180), (300, 60), (400, 420)]:
        enter(page, {"cost-0": cash, "cost-1": kind})
        decision = fit.rct.cost_benefit({"cash": cash, "kind": uncertain.rescale(kind / 120)}, -100)
        assert [shown(page, arm) for arm in (0, 1)] == [
            as_shown(decision.isel(arm=arm)) for arm in (0, 1)
        ]
        assert_chooses_as(page, decision)
        winners.add(page.text(".best th").split()[0])
    assert winners == {"cash", "kind", "Doing"}


def test_arms_that_draw_in_different_shares_are_ranked_for_each_person_offered(visit, tmp_path):
    trial = firms(600)
    trial["took"] = (trial.arm == "cash") | ((trial.arm == "kind") & (trial.index % 4 == 0))
    trial["y"] = 0.2 * trial.x + trial.took * trial.arm.map({"none": 0, "cash": 2, "kind": 3})
    fit = rct.fit("y ~ arm", trial, treatment="arm", control="none", takeup="took", seed=1)
    decision = fit.rct.cost_benefit(1, 1, "compliers")
    assert decision["expected_net_benefit"].idxmax() == "kind"
    assert decision["adopt"].to_numpy().tolist() == [True, False]
    page = open_as_without_scripts(
        visit, fit.rct.report(tmp_path / "r.html", cost=1, value=1, of="compliers")
    )
    assert_chooses_as(page, decision)
    gains = [float(page.text(f"[data-slot=gain-{arm}]")) for arm in (0, 1)]
    assert gains == pytest.approx([1 * (2 - 1), 0.25 * (3 - 1)], abs=0.1)
    assert "“cash”, all took part. Of those with no offer, none did" in page.text("#takeup")
    assert "“kind”, 25% took part" in page.text("#takeup")


def test_seven_arms_share_one_scale_and_keep_whole_words_on_a_phone(visit, tmp_path, seven_arms):
    money = {"cost": 50_000, "value": 123_456, "currency": "KES"}
    page = visit(
        seven_arms.rct.report(tmp_path / "r.html", priors={"Sceptics": SCEPTIC}, **money), "phone"
    )
    for section in ("#effect", "#beliefs", "#subgroups"):
        assert len(page.all(f"{section} .ticks")) == 7
        assert len(set(page.all(f"{section} .ticks", "one.innerHTML"))) == 1
    assert max(box["height"] for box in page.boxes("th[scope=row], th[scope=col]")) < 4 * 16
    assert max(box["right"] for box in page.boxes("th, td")) < PHONE["width"]
    assert not page.scrolls_sideways()


def test_lower_is_better_is_said_and_a_reader_who_reverses_it_is_told(visit, tmp_path, fit):
    path = fit.rct.report(
        tmp_path / "r.html", cost=50, value=-100, currency="£", outcome_unit="point"
    )
    page = open_as_without_scripts(visit, path)
    assert "Lower “y” is better. This assumes that each point less is worth £100," in page.text(
        "#assumed"
    )
    assert page.values("#value") == ["100"]
    assert "reverses" not in page.text(".top")

    page.paste("#value", "\N{MINUS SIGN}100")
    assert shown(page) == as_shown(fit.rct.cost_benefit(50, 100))
    assert "Higher “y” is better. This assumes that each point more is worth £100," in page.text(
        "#assumed"
    )
    assert "reverses the direction" in warnings_of(page)
    assert "you are saying that higher is better" in page.text("#choices")


def test_a_box_reads_a_sum_whole_or_says_that_it_cannot(visit, tmp_path, fit):
    page = visit(fit.rct.report(tmp_path / "r.html", cost=10, value=100, currency="£"))
    read = {
        "12,50": "12.50",
        "0,250": "0.25",
        "1,250": "1,250",
        "1.250,5": "1,250.50",
        "£ 1 250": "1,250",
        ".5": "0.50",
    }
    for text, number in (read | {"1,25,000": "125,000"}).items():
        page.paste("#cost-0", text)
        assert page.text("[data-slot=cost-0]") == f"£{number}"
        assert page.text("#cost-0-note") == f"Read as £{number}"

    refused = dict.fromkeys(["2k", "1e3", "1.2.3", "12 50", "$5", "10-20", "."], "in full") | {
        "-5": "can't be negative"
    }
    for text, reason in refused.items():
        page.type("#cost-0", text)
        assert page.values("#cost-0") == [text]
        assert reason in page.text("#cost-0-note")
        assert "%" not in page.text(".top")

    page.type("#cost-0", 80)
    page.wheel("#cost-0")
    assert page.values("#cost-0") == ["80"]


def test_compliers_have_their_own_prior_and_the_cost_of_offers(visit, tmp_path, bosnia):
    prior = SCEPTIC.rescale(0.2)
    money = {"cost": 100, "value": 2000, "cost_offered": 20, "of": "compliers"}
    page = open_as_without_scripts(
        visit, bosnia.rct.report(tmp_path / "r.html", priors={"sceptic": prior}, **money)
    )
    page.choose("#view", "sceptic")
    enter(page, {"offered": 5, "value": 3000})
    refit = bosnia.rct.with_prior(prior, of="compliers")
    decision = refit.rct.cost_benefit(100, 3000, "compliers", cost_offered=5)
    assert shown(page) == as_shown(decision)
    assert f"of {abs(decision['expected_net_benefit'].item()):.3g}" in page.text("#verdict")

    took = (
        rct.datasets.bosnia_applicants().dropna(subset="business").groupby("treat")["loan"].mean()
    )
    assert (
        f"the offer, {took[1]:.0%} took part. Of those with no offer, {took[0]:.0%} did"
        in page.text("#takeup")
    )


def test_a_new_site_is_decided_on_its_own_draws(visit, tmp_path):
    fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    page = visit(fit.rct.report(tmp_path / "r.html", cost=500, value=100, of="new_site"))
    enter(page, {"cost-0": 100})
    assert shown(page) == as_shown(fit.rct.cost_benefit(100, 100, "new_site"))
    assert len(page.all("#sites .figures")) == 8 + 2


def test_waves_are_discounted(visit, tmp_path):
    wide = firms().reset_index(names="id").assign(later=lambda frame: frame.y * 0.3 + frame.x)
    long = wide.rename(columns={"x": 0, "y": 1, "later": 4}).melt(
        ["id", "treat"], [0, 1, 4], "year", "y"
    )
    fit = rct.fit("y ~ treat", long, unit="id", time="year", baseline=0, seed=1)
    page = visit(fit.rct.report(tmp_path / "r.html", cost=50, value=100, discount=0.2))
    enter(page, {"cost-0": 85})
    assert shown(page) == as_shown(fit.rct.cost_benefit(85, 100, discount=0.2))
    assert page.texts("#waves .row bdi") == ["year: 1", "year: 4"]
    assert "added up over the 2 survey rounds, from “year: 1” to “year: 4”" in page.text("#period")
    assert "whole groups" not in page.text("#method")


def test_losses_are_people_by_round_and_the_benefit_has_a_period(visit, tmp_path, shared_csv):
    months = {"bdi.pre": 0, "bdi.2m": 2, "bdi.4m": 4, "bdi.6m": 6, "bdi.8m": 8}
    wide = shared_csv("btheb").reset_index(names="id").rename(columns=months)
    long = wide.melt(["id", "treatment"], list(months.values()), "month", "bdi").dropna()
    design = {
        "treatment": "treatment",
        "control": "TAU",
        "unit": "id",
        "time": "month",
        "baseline": 0,
    }
    page = visit(
        rct.fit("bdi ~ treatment", long, **design, seed=1).rct.report(
            tmp_path / "r.html", cost=2, value=-1
        )
    )
    assert (
        "48 of 100 participants have no result in the last round, and 3 of 100 have none"
        in page.text("#attrition")
    )
    lost = wide[[2, 4, 6, 8]].isna().groupby(wide["treatment"]).sum().loc[["BtheB", "TAU"]]
    assert [int(cell.split()[0]) for cell in page.texts("#attrition td")] == [
        *lost.T.to_numpy().ravel(),
        0,
        3,
    ]
    assert (
        "once, at its average over the 4 survey rounds, from “month: 2” to “month: 8”"
        in page.text("#period")
    )


def test_no_answer_is_left_standing_beside_an_empty_box(visit, tmp_path, fit):
    page = visit(fit.rct.report(tmp_path / "r.html", cost=10, value=100))
    assert page.text("#headline") == "The programme very probably pays"
    for value in ("", 0):
        enter(page, {"value": value})
        assert "%" not in page.text(".top")
        assert page.text("#value-note")


def test_attrition_is_flagged_only_where_it_could_change_the_answer(visit, tmp_path, bosnia):
    page = open_as_without_scripts(
        visit, bosnia.rct.report(tmp_path / "r.html", cost=-10, value=1000)
    )
    assert int(shown(page)[:-1]) >= 95
    assert "Missing results" in warnings_of(page)
    assert page.text("#headline") == "The programme probably pays"
    enter(page, {"cost-0": 500})
    assert warnings_of(page) == ""


def test_attrition_that_could_unseat_the_best_of_two_paying_arms_is_flagged(visit, tmp_path):
    trial = firms(600)
    trial["y"] = (trial.x + trial.arm.map({"none": 0, "cash": 5.4, "kind": 5})).mask(
        trial.index % 9 == 1
    )
    fit = rct.fit("y ~ arm", trial, treatment="arm", control="none", seed=1)
    page = open_as_without_scripts(visit, fit.rct.report(tmp_path / "r.html", cost=1, value=1))
    assert [shown(page, 0), shown(page, 1)] == ["over 99%"] * 2
    assert "Missing results" in warnings_of(page)
    assert page.text("#headline") == "“cash” is probably the best choice"


def test_a_conflict_is_flagged_under_its_own_prior(visit, tmp_path, fit):
    page = visit(
        fit.rct.report(tmp_path / "r.html", cost=1, value=1, priors={"wild": SCEPTIC.rescale(1, 4)})
    )
    assert warnings_of(page) == ""
    page.choose("#view", "wild")
    assert "contradicts" in warnings_of(page)


def test_four_warnings_and_the_verdict_fit_a_phones_first_screen(visit, tmp_path):
    trial = firms(200)
    trial["took"] = np.arange(200) % 4 < 2
    trial.loc[[3, 7, 11], "took"] = True
    trial["y"] = trial.y.mask((trial.treat == 0) & (trial.index < 100))
    with pytest.warns(ConvergenceWarning):
        fit = rct.fit(
            "y ~ treat",
            trial,
            takeup="took",
            priors={"treat": SCEPTIC.rescale(1, 4)},
            draws=50,
            seed=1,
        )
    cost = 100 * fit.rct.effect().median().item()
    with pytest.warns(ConvergenceWarning):
        path = fit.rct.report(
            tmp_path / "r.html", cost=cost, value=100, title="Grants for small firms in the north"
        )
    page = visit(path, "phone", scripts=False)
    assert page.text("#headline") == "There is no reliable answer yet"
    assert not page.all("#best")
    for words in ("did not settle", "contradicts", "Missing results", "barely changed"):
        assert words in warnings_of(page)
    # A phone's browser keeps about a hundred pixels for itself.
    assert page.boxes(".warnings")[0]["bottom"] < PHONE["height"] - 100


def test_labels_stay_text_everywhere(visit, tmp_path):
    text = '</script></svg><!--<img src=x> "{money}" $& {{ 1 }} ' + "long" * 20
    trial = firms(240).assign(group=np.resize([text, text, "b", "b"], 240))
    trial["arm"] = trial.arm.replace("cash", text)
    fit = rct.fit("y ~ arm * group", trial, treatment="arm", control="none", seed=1)
    words = dict.fromkeys(["title", "introduction", "per"], text)
    path = fit.rct.report(
        tmp_path / "r.html",
        cost=1,
        value=2,
        priors={text: SCEPTIC},
        labels={"y": text},
        currency="<b>$&",
        **words,
    )
    page = visit(path, "phone")
    page.choose("#view", text)
    assert page.run("return document.querySelector('img')") is None
    assert page.run("return document.title") == text
    assert page.text("[data-slot=view]") == text
    assert "<b>$&" in page.text("[data-slot=gain-0]")
    assert text in page.text("#subgroups")
    assert not page.scrolls_sideways()


def test_a_printed_page_has_the_readers_figures_and_says_so(visit, tmp_path, fit):
    page = visit(fit.rct.report(tmp_path / "r.html", cost=90, value=100, currency="$"))
    enter(page, {"cost-0": 1234.5})
    sheets = page.printed()
    assert "$1,234.50" in sheets[0]
    assert "With your changes" in sheets[0]
    assert "Try your own" not in " ".join(sheets)
    assert len(sheets) <= 2


@pytest.mark.parametrize("paragraphs", [1, 6, 11])
def test_printing_parts_no_chart_from_its_heading(visit, tmp_path, seven_arms, paragraphs):
    introduction = "\n\n".join(["This moves the ends of the sheets."] * paragraphs)
    labels = {arm: f"ARM{at}" for at, arm in enumerate(seven_arms.rct.effect()["arm"].to_numpy())}
    keywords = {"priors": {"Sceptics": SCEPTIC}, "introduction": introduction, "labels": labels}
    page = visit(seven_arms.rct.report(tmp_path / "r.html", cost=1, value=2, **keywords))
    # Every chart ends in its scale, which here has the tick 0, and a table has percents.
    for sheet in page.printed()[1:]:
        after_last_heading = re.split(r"ARM\d|does it make\?|before\?|everyone\?", sheet)[-1]
        if after_last_heading != sheet:
            assert re.search(
                r"(?<![\d.+\N{MINUS SIGN}])0 ?\d|\d%$|worked out", after_last_heading
            ), sheet


def test_a_subgroups_row_is_its_median_and_interval(visit, tmp_path):
    trial = firms(200).assign(big=pd.Series(np.arange(200) >= 100).astype(int))
    fit = rct.fit("y ~ treat * big + x", trial, seed=1)
    page = visit(
        fit.rct.report(tmp_path / "r.html", cost=1, value=1, labels={"big=1": "Large firms"})
    )
    assert page.texts("#subgroups .row bdi")[1] == "Large firms"
    figures = (
        page.texts("#subgroups .figures")[1]
        .replace("\N{MINUS SIGN}", "-")
        .replace("to", "")
        .replace("(", "")
    )
    expected = fit.rct.subgroups("big")["effect"].sel(subgroup="1").quantile([0.5, 0.025, 0.975])
    np.testing.assert_allclose(
        [float(figure) for figure in figures.rstrip(")").split()], expected, atol=0.005
    )


@pytest.mark.parametrize(
    ("size", "rows", "said"), [(20, 16, "By “region”"), (8, 0, "Not shown: 16, to protect")]
)
def test_sixteen_subgroups_are_shown_or_said_to_be_left_out(visit, tmp_path, size, rows, said):
    trial = firms(16 * size).assign(region=lambda frame: "R" + (frame.index // size).astype(str))
    page = visit(
        rct.fit("y ~ treat * region", trial, seed=1).rct.report(
            tmp_path / "r.html", cost=1, value=1
        )
    )
    assert len(page.all("#subgroups .row:not(.key, .scale)")) == rows
    assert said in page.text("#subgroups")


def test_a_box_for_each_outcome_moves_the_combined_benefit_as_cost_benefit_does(visit, tmp_path):
    data = firms().assign(debt=lambda rows: rows.x - rows.y)
    data.loc[::9, "debt"] = np.nan
    fit = rct.fit("c(y, debt) ~ treat", data, seed=1)
    path = fit.rct.report(
        tmp_path / "page.html",
        cost=12,
        value={"y": 10, "debt": -4},
        priors={"Sceptic": {"y": SCEPTIC}},
        outcome_unit={"debt": "loan"},
    )
    page = open_as_without_scripts(visit, path)
    assert "each loan less is worth 4" in page.text("#benefits")

    def assert_agrees(fit, **value):
        decision = fit.rct.cost_benefit(12, value)
        assert shown(page) == as_shown(decision)
        for key, outcome in {"": "y", "-of-1": "debt"}.items():
            benefit = decision["benefit"].sel(outcome=outcome).item()
            assert page.text(f"[data-slot=benefit{key}-0]") == money(benefit, "")

    assert_agrees(fit, y=10, debt=-4)
    enter(page, {"value": 7, "value-of-1": 9})
    assert_agrees(fit, y=7, debt=-9)
    page.choose("#view", "Sceptic")
    enter(page, {"value-of-1": 0})
    assert_agrees(fit.rct.with_prior({"y": SCEPTIC}), y=7, debt=0)
    assert "breaks even" not in page.text("#effect-of-1")


def test_an_outcome_that_the_formula_names_has_its_unit_and_label_by_that_name(visit, tmp_path):
    fit = rct.fit("c(profit = y, debt = x) ~ treat", firms(), seed=1)
    path = fit.rct.report(
        tmp_path / "page.html",
        cost=12,
        value={"profit": 10, "debt": -4},
        outcome_unit={"debt": "loan"},
        labels={"profit": "yearly takings"},
    )
    benefits = visit(path).text("#benefits")
    assert "each loan less is worth 4" in benefits
    assert "yearly takings" in benefits.lower()
    assert "debt" in benefits.lower()
