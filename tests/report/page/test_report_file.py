"""What the funder's page holds, what it keeps out, and what is refused."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.core.errors import InputError, LimitError, NotApplicableError
from bayesrct.report.page import views
from bayesrct.report.page.figures import percent
from tests.trials import firms, households

SAVED = Path(__file__).parents[2] / "saved"


def written(fit, folder, **keywords):
    return fit.rct.report(folder / "r.html", **{"cost": 1, "value": 2} | keywords).read_text(
        encoding="utf-8"
    )


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ treat", firms(), seed=1)


def test_no_label_of_a_unit_stratum_or_cluster_and_no_outcome_is_in_the_file(tmp_path):
    trial = households(1, n=200)
    trial["village"] = "SECRET village " + trial.village.astype(str)
    trial["block"] = "SECRET block " + trial.block.astype(str)
    trial.index = "SECRET person " + trial.index.astype(str)
    trial["job"] = np.resize(["farmer", "SECRET job", "trader", "clerk"], 200)
    trial["twin"] = trial.job.replace("farmer", "SECRET job")
    trial["y"] = trial.y.mask(trial.x > 1.5).mask(trial.x < -1.5, 98765.0)
    formula = "winsorize(y, 0.99) ~ treat + C(job) + C(twin)"
    fit = rct.fit(formula, trial, cluster="village", strata="block", seed=1)
    notes = " ".join(fit.rct.summary().attrs["notes"])
    assert "98,765" in notes
    assert "[trader]" in notes or "[T.trader]" in notes
    html = written(fit, tmp_path)
    assert "SECRET" not in html
    assert "98,765" not in html
    assert "trader" not in html


def test_a_report_on_the_trials_own_units_is_decided_on_their_effect(tmp_path):
    fit = rct.fit("y ~ treat + (1 + treat | site)", households(), seed=1)
    html = written(fit, tmp_path, of="sample")
    assert f'"probability-0">{percent(fit.rct.prob_exceeds(0.5, of="sample").item())}<' in html
    assert "larger ones count for more" in html


def test_small_sites_have_no_name_or_figure(tmp_path):
    trial = households(5, n=60)
    trial["site"] = trial.site.map(
        dict(enumerate(["North", "South", "East", "SECRET few", "SECRET one arm"]))
    )
    is_dropped = ((trial.site == "SECRET few") & (trial.index % 60 >= 14)) | (trial.index >= 243)
    fit = rct.fit("y ~ treat + (1 + treat | site)", trial[~is_dropped], seed=1)
    html = written(fit, tmp_path)
    assert "SECRET" not in html
    assert "North" in html
    assert "Not shown: 2" in html


def test_a_small_subgroup_cannot_be_had_by_subtracting_the_others(tmp_path):
    trial = firms(200).assign(faith=["SECRET"] * 8 + ["smaller"] * 60 + ["larger"] * 132)
    html = written(rct.fit("y ~ treat * faith", trial, seed=1), tmp_path)
    assert "SECRET" not in html
    assert "faith: smaller" not in html
    assert "faith: larger" in html


def test_waves_do_not_make_few_people_count_as_many(tmp_path):
    people = firms(100).assign(id=np.arange(100), faith=["SECRET"] * 12 + ["other"] * 88)
    rng = np.random.default_rng(0)
    long = pd.concat(
        [people.assign(year=year, y=people.y + rng.normal(size=100)) for year in range(4)]
    )
    fit = rct.fit(
        "y ~ treat * faith", long.reset_index(drop=True), unit="id", time="year", baseline=0, seed=1
    )
    assert "SECRET" not in written(fit, tmp_path)


@pytest.mark.parametrize("small_arm", [0, 1])
def test_an_arm_of_under_ten_has_no_figure_of_its_own_and_none_to_work_it_out_from(
    tmp_path, small_arm
):
    def page(size):
        trial = firms(60).assign(treat=np.where(np.arange(60) <= size, small_arm, 1 - small_arm))
        trial = trial.assign(
            y=trial.y.mask(trial.index == 0) + 700, took=trial.treat * (trial.index % 4 > 0)
        )
        return written(rct.fit("y ~ treat", trial, takeup="took", seed=1), tmp_path)

    few, enough = page(9), page(10)
    for figure in (
        "stood at 70",
        "took part. Of those",
        "With the offer</th>",
        "very highest",
        "Attrition:",
    ):
        assert figure in enough
        assert figure not in few
    assert "no group's own figures are shown" in few


@pytest.mark.parametrize(
    ("column", "rows", "entry", "has_bounds"),
    [
        ("w", slice(0, 19), np.nan, False),
        ("w", 0, 0, False),
        ("village", slice(0, 19), np.nan, False),
        ("w", 50, 0, True),
    ],
    ids=[
        "the lost have no weight",
        "one of them has zero",
        "they have no village",
        "a respondent has zero",
    ],
)
def test_the_page_is_written_whatever_is_unknown_of_the_lost(
    tmp_path, column, rows, entry, has_bounds
):
    trial = households(1, n=200).astype({"village": float}).assign(w=lambda frame: 1.0 + frame.wave)
    trial.loc[:19, "y"] = np.nan
    trial.loc[rows, column] = entry
    fit = rct.fit("y ~ treat", trial, cluster="village", weights="w", seed=1)
    html = written(fit, tmp_path)
    assert "<b>20 of 200</b> participants have no result" in html
    assert "would just break even" in html
    assert ("very highest" in html) == has_bounds
    assert ("don't allow a worst case" in html) != has_bounds


def test_each_prior_is_put_on_the_effect_that_it_is_about(tmp_path):
    trial = firms(400).assign(took=lambda frame: frame.treat * (frame.index % 8 == 1))
    fit = rct.fit("y ~ treat", trial.assign(y=trial.x + 2 * trial.took), takeup="took", seed=1)
    sheet = pd.DataFrame({"<0.4": [3], "0.4 to 0.6": [14], "0.6+": [3]})
    priors = {
        about: rct.elicit(sheet.assign(about=about))["all"] for about in ("effect", "compliers")
    }
    html = written(fit, tmp_path, cost=1.5, value=1, of="compliers", priors=priors)
    shown = re.findall(r'"under-[12]-0">(.*?)<', html)
    right = (
        fit.rct.with_prior(priors["effect"])
        .rct.cost_benefit(1.5, 1, "compliers")["prob_pass"]
        .item()
    )
    assert right > 0.8
    assert shown == [percent(right), "under 1%"]

    unsaid = {"cost": 1.5, "value": 1, "of": "compliers", "priors": rct.elicit(sheet)}
    with pytest.raises(InputError, match="don't say what the experts were asked about"):
        written(fit, tmp_path, **unsaid)
    assert f'"under-1-0">{shown[0]}<' in written(fit, tmp_path, **unsaid, priors_of="effect")
    with pytest.raises(InputError, match="about the effect of the offer"):
        written(fit, tmp_path, of="compliers", priors=priors, priors_of="compliers")


def test_experts_are_not_named(tmp_path, fit):
    sheet = pd.DataFrame(
        {"expert": ["SECRET A", "SECRET B"], "<0": [3, 8], "0 to 2": [14, 10], "2+": [3, 2]}
    )
    pooled = rct.elicit(sheet)["all"]
    html = written(fit, tmp_path, priors={"panel": pooled} | pooled.experts)
    assert "SECRET" not in html
    assert "Expert 2: before" in html
    assert len(html.encode()) < 200_000
    assert not re.search(r"https?:|url\(|@import", html)


def test_the_page_opens_under_the_fits_own_prior_and_offers_the_default(tmp_path, fit):
    prior = rct.ElicitedPrior(w=1, mu=1, sigma=0.3)
    own = fit.rct.with_prior(prior)

    def options(**keywords):
        return re.findall("<option>(.*)</option>", written(own, tmp_path, **keywords))

    assert options() == ["The analyst&#39;s view", "The evidence alone"]
    assert options(priors={"flat": None, "firms": prior}) == ["firms", "flat (the evidence alone)"]


@pytest.mark.filterwarnings("ignore::bayesrct.core.errors.ConvergenceWarning")
@pytest.mark.parametrize("name", ["hurdle", "cells", "joint_meta"])
def test_a_file_of_format_1_has_a_report(tmp_path, name):
    old = rct.load(SAVED / f"format_1_{name}.nc")
    cost = 2 * old.rct.effect().quantile(0.3).mean().item()
    probability = old.rct.cost_benefit(cost, 2)["prob_pass"].to_numpy().ravel()[0]
    assert f'"probability-0">{int(100 * probability + 0.5)}%<' in written(old, tmp_path, cost=cost)


def test_a_grave_note_reaches_the_first_screen(tmp_path):
    trial = firms(200).assign(after=lambda frame: frame.x + 3 * frame.treat)
    html = written(rct.fit("y ~ treat + after", trial, seed=1), tmp_path, cost=-100)
    assert "The groups differ more than luck explains" in html.partition('id="choices"')[0]


def test_a_review_of_ratios_is_refused(tmp_path):
    studies = pd.DataFrame({"study": list("ABC"), "odds": [1.5, 1.2, 1.6], "se": 0.15})
    with pytest.raises(NotApplicableError, match="log of"):
        written(rct.meta("odds ~ 1 + (1|study)", studies, ratio="odds", seed=1), tmp_path)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"value": 0}, "can't be zero"),
        ({"cost": float("nan")}, "finite"),
        ({"cost": {}}, "each treated arm"),
        ({"cost": {"cash": 1}}, "not a treated arm"),
        ({"cost": np.linspace(-2, 1, 60)}, "above zero"),
        ({"of": "sites"}, "shows each site"),
        ({"of": "compliers"}, "no compliers"),
        ({"cost_offered": 1}, "goes with"),
        ({"discount": 0.1}, "no waves"),
        ({"priors": [None]}, "dict by name"),
        ({"priors": {"good": 0.5, "bad": "wide"}}, "must be an rct.Prior"),
        ({"priors": {"The evidence alone": 0.5}}, "repeated"),
        ({"labels": ["profit"]}, "as a dict"),
        ({"title": 3}, "must be text"),
    ],
)
def test_bad_input_is_refused_before_sampling_and_leaves_an_earlier_page(
    tmp_path, fit, monkeypatch, keywords, message
):
    monkeypatch.delattr(views, "sample")
    (tmp_path / "r.html").write_text("earlier")
    with pytest.raises((InputError, NotApplicableError), match=message):
        written(fit, tmp_path, **keywords)
    assert (tmp_path / "r.html").read_text() == "earlier"


def test_too_many_draws_are_refused(tmp_path, fit):
    with pytest.raises(LimitError, match="fewer"):
        written(fit, tmp_path, cost=np.ones(views.MAX_NUMBERS))


def test_nothing_is_written_but_an_html_file_at_the_path(tmp_path, fit):
    for path, message in {"trial.csv": "must end in .html", "absent/r.html": "no folder"}.items():
        with pytest.raises(InputError, match=message):
            fit.rct.report(tmp_path / path, cost=1, value=1)
    written(fit, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["r.html"]


def test_the_shares_who_took_part_differ_by_the_offer_s_effect_under_unequal_shares(tmp_path):
    row = np.arange(2000)
    data = pd.DataFrame({"block": row // 1000, "y": np.random.default_rng(0).normal(size=2000)})
    data["treat"] = 1 * (row % 10 < np.where(data.block == 0, 1, 9))
    # In the first block 20% take part, and 40% of those offered it. In the second it is 60% and
    # 80%.
    data["took"] = 1 * (row // 10 % 5 < 1 + 2 * data.block + data.treat)
    page = written(rct.fit("y ~ treat", data, strata="block", takeup="took", seed=1), tmp_path)
    assert re.search(r"<b>60%</b> took part. Of those with no offer,\s+<b>40%</b>", page)
