"""No code and no order is guessed. Each input gives the clean data's result, or a refusal with a
way out.

The trials are simulated unless they are read from ../shared.
"""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.posterior.record import read_model

SCALE = ["Poor", "Fair", "Good", "Very good", "Excellent"]


def ols(formula, data, **options):
    """The design's estimate of the effect, and its error."""
    found = rct.Model(formula, data, **options)._model.spec.ols.estimates
    return [found.value[1], found.se[1]]


def encoded(values):
    """As Stata's `encode` leaves text, after `pd.read_stata`."""
    return pd.Categorical(values, sorted(set(values)), ordered=True)


def through_csv(frame, **options):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)), **options)


# Waves


def panel(labels, dtype=list):
    """The treatment starts after the second wave, and its effect grows."""
    rng = np.random.default_rng(0)
    wave = np.tile(np.arange(len(labels)), 60)
    person = np.arange(60).repeat(len(labels))
    y = (
        rng.normal(size=60)[person]
        + person % 2 * np.maximum(wave - 1, 0)
        + rng.normal(size=len(wave))
    )
    return pd.DataFrame(
        {"id": person, "treat": person % 2, "y": y, "wave": dtype([labels[at] for at in wave])}
    )


def waves_model(labels, dtype=list, baseline=1):
    return rct.Model(
        "y ~ treat", panel(labels, dtype), unit="id", time="wave", baseline=labels[baseline]
    )._model.spec


@pytest.mark.parametrize("dtype", [list, encoded])
@pytest.mark.parametrize(
    "labels",
    [
        ["2019Q1", "2019Q3", "2020Q1"],
        ["Q3 2019", "Q4 2019", "Q1 2020", "Q2 2020"],
        ["2019m6", "2019m11", "2020m6"],
        ["15/03/2020", "15/09/2020", "15/03/2021"],
        ["3/15/20", "9/15/20", "3/15/21"],
        ["15mar2020", "15sep2020", "15mar2021"],
        ["March 2020", "September 2020", "March 2021"],
        ["Sept 2019", "March 2020", "Sept 2020"],
        ["12.2019", "03.2020", "09.2020"],
        ["pre", "baseline", "post"],
        ["pre", "baseline", "post", "follow-up"],
        ["pre", "baseline", "week 4", "week 12"],
        ["week -2", "week 0", "week 6"],
        ["week -2", "Baseline", "week 6", "week 12"],
        ["Month 0", "Month 1", "Month 3", "Month 12"],
        ["0.5 years", "1.25 years", "1.5 years"],
        ["pre", "baseline", "midline", "endline"],
        ["1", "2", "3", "10"],
    ],
    ids=" | ".join,
)
def test_waves_whose_labels_tell_their_order_give_the_result_of_numbered_ones(labels, dtype):
    found = waves_model(labels, dtype)
    wanted = waves_model(range(len(labels)))
    assert found.ols.estimates.value == pytest.approx(wanted.ols.estimates.value)
    assert list(map(str, found.trial.waves.wave.labels)) == labels[2:]


def test_dates_held_as_text_are_discounted_in_years():
    spec = waves_model(["15/03/2020", "15/09/2020", "15/03/2021", "15/09/2022"])
    assert spec.trial.waves.elapsed == pytest.approx([0.5, 2], abs=0.01)


@pytest.mark.parametrize("dtype", [list, encoded])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["Spring 2021", "Fall 2021", "Spring 2022"], "order of the waves"),
        (["2019", "baseline", "2021"], "order of the waves"),
        (["screening", "baseline", "exit"], "order of the waves"),
        (["lag 1", "baseline", "lag 2"], "order of the waves"),
        (["Pre2", "baseline", "Pre1"], "order of the waves"),
        (["pre", "baseline", "follow-up", "endline"], "order of the waves"),
        (["01/03/2020", "01/09/2020", "01/03/2021"], "day or the month first"),
    ],
)
def test_waves_whose_order_is_open_are_refused(labels, message, dtype):
    with pytest.raises(rct.InputError, match=message):
        waves_model(labels, dtype)


def test_an_order_that_the_user_chose_is_kept():
    seasons = ["Spring 2021", "Fall 2021", "Spring 2022"]
    found = waves_model(seasons, lambda values: pd.Categorical(values, seasons, ordered=True))
    assert found.ols.estimates.value == pytest.approx(waves_model(range(3)).ols.estimates.value)


@pytest.mark.parametrize(
    "labels", [["before", "after"], ["Spring 2021", "Fall 2021"], ["BL", "FU1", "FU2"]]
)
def test_a_baseline_comes_first_where_nothing_else_can(labels):
    found = waves_model(labels, encoded, baseline=0)
    assert found.ols.estimates.value == pytest.approx(
        waves_model(range(len(labels)), baseline=0).ols.estimates.value
    )


# Ratings


def rated(top=5):
    rng = np.random.default_rng(0)
    treat = np.arange(300) % 2
    return pd.DataFrame(
        {"treat": treat, "y": 1 + rng.binomial(top - 1, 0.4 + 0.15 * treat), "gap": rng.random(300)}
    )


@pytest.mark.parametrize("label", ["{}", "{} stars", "Level {}", "{}. Anchor"])
def test_an_encoded_rating_is_scored_by_its_numbers(label):
    data = rated().assign(y=np.arange(300) // 3 % 11 + 1)
    labelled = data.assign(y=encoded(data.y.map(label.format).str.replace("1. Anchor", "1. End")))
    assert ols("y ~ treat", labelled, family="ordinal") == pytest.approx(
        ols("y ~ treat", data, family="ordinal")
    )


def test_an_encoded_rating_of_words_is_refused_until_it_is_put_in_order():
    data = rated()
    words = data.assign(y=encoded([SCALE[score - 1] for score in data.y]))
    for formula, family in [("y ~ treat", "ordinal"), ("I(y >= 'Good') ~ treat", "bernoulli")]:
        with pytest.raises(rct.InputError, match=r"alphabetical order.*reorder_categories"):
            ols(formula, words, family=family)
    ordered = words.assign(y=words.y.cat.reorder_categories(SCALE))
    assert ols("y ~ treat", ordered, family="ordinal") == pytest.approx(
        ols("y ~ treat", data, family="ordinal")
    )


@pytest.mark.parametrize(
    "levels", [["mild", "moderate", "severe"], ["1 absent", "2 partial", "3 total"]]
)
def test_a_true_order_may_be_the_alphabet_s_too(levels):
    data = rated(3)
    words = data.assign(y=pd.Categorical.from_codes(data.y - 1, levels, ordered=True))
    assert ols("y ~ treat", words, family="ordinal") == pytest.approx(
        ols("y ~ treat", data, family="ordinal")
    )


@pytest.mark.parametrize(
    ("family", "code"),
    [
        *(("ordinal", code) for code in (99, 98, 88, 999, -99, 9, 8, -1, -9)),
        ("gaussian", 99),
        ("gaussian", -999),
        ("gaussian", -9),
        ("poisson", 99),
    ],
)
def test_a_code_for_no_answer_is_never_scored(family, code):
    data = rated()
    coded = data.assign(y=data.y.mask(data.gap < 0.1, code))
    with pytest.raises(
        rct.InputError, match=rf"from 1 to 5, but for {code}, .*replace\(\[{code}\], np.nan\)"
    ):
        ols("y ~ treat", coded, family=family)
    as_written = ols("I(y) ~ treat", coded, family=family)[0]
    assert as_written == pytest.approx(coded.groupby("treat").y.mean().diff()[1])


def test_a_code_far_beyond_every_measurement_is_refused():
    data = rated().assign(y=lambda data: (150 + 30 * data.gap).mask(data.gap < 0.1, -999))
    with pytest.raises(rct.InputError, match="but for -999"):
        ols("y ~ treat", data)


def test_a_code_is_refused_among_ordered_numbers_and_in_the_forest():
    data = rated().assign(y=lambda data: data.y.mask(data.gap < 0.1, 99))
    with pytest.raises(rct.InputError, match="but for 99"):
        ols("y ~ treat", data.assign(y=pd.Categorical(data.y, ordered=True)), family="ordinal")
    with pytest.raises(rct.InputError, match="but for 99"):
        rct.causal_forest("y ~ gap", data)


@pytest.mark.parametrize(
    "scores",
    [
        [-2, -1, 1, 2],
        [0, 1, 2, 3, 4, 5, 6, 7, 9],
        [0, 25, 50, 75, 99],
        [-3, -1, 0, 1],
        [1, 2, 3, 5, 8],
    ],
)
def test_a_scale_with_gaps_of_its_own_is_not_taken_for_codes(scores):
    data = pd.DataFrame({"y": scores * 4, "treat": np.repeat([0, 1], 2 * len(scores))})
    assert rct.Model("y ~ treat", data, family="ordinal")._model.spec.y.tolist() == scores * 4


@pytest.mark.parametrize(
    "label", ["Don't know", "Don\u2019t know", "Refused", "98. DK", "Prefer not to say"]
)
@pytest.mark.parametrize("is_first", [False, True])
def test_a_label_for_no_answer_is_never_scored(label, is_first):
    data = rated()
    answers = pd.Series([SCALE[score - 1] for score in data.y]).mask(data.gap < 0.1, label)
    words = data.assign(
        y=pd.Categorical(answers, [label, *SCALE] if is_first else [*SCALE, label], ordered=True)
    )
    with pytest.raises(rct.InputError, match=r"not a point on a scale.*remove_categories"):
        ols("y ~ treat", words, family="ordinal")
    removed = words.assign(y=words.y.cat.remove_categories([label]))
    assert ols("y ~ treat", removed, family="ordinal") == pytest.approx(
        ols("y ~ treat", data[data.gap >= 0.1])
    )


def test_not_knowing_may_be_a_midpoint():
    data = rated(3)
    words = data.assign(
        y=pd.Categorical.from_codes(data.y - 1, ["No", "Don't know", "Yes"], ordered=True)
    )
    assert ols("y ~ treat", words, family="ordinal") == pytest.approx(ols("y ~ treat", data))


# Events


@pytest.mark.parametrize(
    ("name", "event", "other"),
    [
        ("status", 1, 2),
        ("status", 2, 1),
        *(
            (name, 0, 1)
            for name in (
                "CNSR",
                "censored",
                "is_censored",
                "os_cens",
                "alive",
                "event_free",
                "no_event",
            )
        ),
        ("cens", 1, 0),
    ],
)
def test_the_user_says_which_value_is_the_event_if_its_codes_or_its_name_leave_doubt(
    name, event, other
):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"treat": np.arange(100) % 2, "t": rng.exponential(size=100), "died": rng.random(100) < 0.7}
    )
    data[name] = np.where(data.died, event, other)
    survival = {"family": "survival", "horizon": 1}
    with pytest.raises(
        rct.InputError, match=rf"Say which value is the event: .*Surv\(t, {name} == {event}\)"
    ):
        ols(f"Surv(t, {name}) ~ treat", data, **survival)
    wanted = ols("Surv(t, died) ~ treat", data.rename(columns={name: "unused"}), **survival)
    assert ols(f"Surv(t, {name} == {event}) ~ treat", data, **survival) == pytest.approx(wanted)
    assert ols(
        "Surv(t, uncensored) ~ treat", data.assign(uncensored=data.died), **survival
    ) == pytest.approx(wanted)


# Counts of events


def wards(count):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"ward": np.arange(count), "treat": np.arange(count) % 2, "n": 200, "x": rng.random(count)}
    )
    return data.assign(k=rng.binomial(200, rng.beta(3, 3, count)), pair=data.ward // 2)


def people_of(counts):
    people = counts.loc[counts.index.repeat(counts.n)]
    return people.assign(y=1 * (people.groupby(level=0).cumcount() < people.k)).reset_index(
        drop=True
    )


@pytest.mark.parametrize("count", [4, 10, 12, 40])
@pytest.mark.parametrize("terms", ["treat", "treat + x"])
def test_binomial_rows_that_may_have_been_assigned_whole_are_refused_however_many(count, terms):
    with pytest.raises(rct.InputError, match=r"pass that as cluster=.*add up each arm's rows"):
        ols(f"p(k, n) ~ {terms}", wards(count), family="binomial")


@pytest.mark.parametrize("count", [10, 12, 60])
@pytest.mark.parametrize(
    ("terms", "design"),
    [("treat", {"cluster": "ward"}), ("treat", {"strata": "pair"}), ("treat + pair", {})],
)
def test_binomial_rows_of_a_declared_design_give_the_result_of_their_people(count, terms, design):
    counts = wards(count)
    found = ols(f"p(k, n) ~ {terms}", counts, family="binomial", **design)
    assert found == pytest.approx(ols(f"y ~ {terms}", people_of(counts), **design))


def test_a_unit_s_trials_at_one_wave_are_its_cluster():
    long = pd.concat(
        [wards(40).assign(wave=0, k=lambda rows: rows.k // 2 + rows.ward), wards(40).assign(wave=1)]
    )
    found = ols("p(k, n) ~ treat", long, family="binomial", unit="ward", time="wave", baseline=0)
    wide = wards(40).assign(before=long.k[:40] / 200)
    assert found == pytest.approx(
        ols("p(k, n) ~ treat + before", wide, family="binomial", cluster="ward")
    )


def test_rows_that_a_saved_fit_took_as_clusters_stay_so():
    fit = rct.load(Path(__file__).parents[1] / "saved" / "format_2_wards.nc")
    assert read_model(fit).spec.design.se[0] == pytest.approx(
        fit.rct.summary().loc["effect", "ols_se"], rel=0.02
    )


def test_published_tables_of_totals_are_separate_people(shared_csv):
    children = shared_csv("vitamin_a").assign(k=lambda rows: rows.survived * rows.n)
    found = ols(
        "p(k, n) ~ assigned", children, family="binomial", treatment="assigned", takeup="received"
    )
    assert found == pytest.approx(ols("y ~ assigned", people_of(children), treatment="assigned"))

    arms = shared_csv("smoking_network").rename(columns={"xi": "k", "ni": "n"})
    design = {"treatment": "trt", "control": "no_contact"}
    found = ols("p(k, n) ~ trt + (1 + trt | study)", arms, family="binomial", **design)
    assert found == pytest.approx(ols("y ~ trt + (1 + trt | study)", people_of(arms), **design))


# Dates and numbers held as text


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d%b%Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%Y-%m-%d %H:%M:%S",
    ],
)
def test_a_covariate_of_dates_is_refused_as_text_too(form):
    data = rated().assign(
        day=pd.Timestamp("2021-03-01") + pd.to_timedelta(np.arange(300) // 10, unit="D")
    )
    as_text = data.assign(day=data.day.dt.strftime(form))
    with pytest.raises(rct.InputError, match=r"'day' holds dates.*C\(day\)"):
        ols("y ~ treat + day", as_text)
    assert ols("y ~ treat + C(day)", as_text) == pytest.approx(ols("y ~ treat + C(day)", data))


@pytest.mark.parametrize(
    ("typed", "advice", "wrong"),
    [
        (["1,250", "980", "40"], "thousands=','. if '1,250' is 1250, or with decimal=','", "$^"),
        (["1,250", "98.5", "40"], "thousands=','", "decimal="),
        (["1,250,000", "980", "40"], "thousands=','", "decimal="),
        (["1,25", "0,980", "40"], "decimal=','", "thousands="),
        (["1.250,5", "980", "40"], r"thousands='\.', decimal=','", "$^"),
        (["1,250", "1,5", "0.4"], "plain number", "decimal=|thousands="),
        (["\uff11\uff12", "980", "40"], "plain number", "decimal=|thousands="),
        (["12**", "980", "40"], "plain number", "decimal=|thousands="),
        ([".", "980", "40"], r"na_values=\['\.'\]", "decimal=|thousands="),
    ],
)
def test_advice_on_a_comma_never_changes_a_number(typed, advice, wrong):
    sheet = pd.DataFrame({"study": list("ABC"), "estimate": typed, "se": [300, 200, 100]})
    with pytest.raises(rct.InputError, match=advice) as refusal:
        rct.MetaModel("estimate ~ 1 + (1|study)", through_csv(sheet))
    assert not pd.Series([str(refusal.value)]).str.contains(wrong).item()


def test_a_printed_minus_sign_is_a_minus():
    sheet = pd.DataFrame({"study": list("ABC"), "estimate": ["\u22120.5", "1", "2"], "se": 1})
    assert rct.MetaModel("estimate ~ 1 + (1|study)", sheet)._model.spec.y.tolist() == [-0.5, 1, 2]


def test_a_title_above_the_headings_is_named_as_the_cause():
    sheet = pd.read_csv(io.StringIO("Our review,,\n,,\nstudy,estimate,se\nA,1,1\nB,2,1\n"))
    with pytest.raises(rct.InputError, match=r"starts with a title.*skiprows="):
        rct.MetaModel("estimate ~ 1 + (1|study)", sheet)


def test_a_curled_apostrophe_makes_no_second_site():
    straight, curled = "Cote d'Ivoire", "Cote d\u2019Ivoire"
    data = rated().assign(site=np.repeat([straight, "Mali", "Peru"], 100))
    with pytest.raises(rct.InputError, match="spells one label in several ways"):
        ols(
            "y ~ treat + (1 + treat | site)",
            data.assign(site=data.site.mask(data.index < 20, curled)),
        )
    sites = pd.DataFrame({"site": [curled, "Mali", "Peru"], "gdp": [2, 1, 6]})
    with pytest.raises(rct.InputError, match="Use the same labels in both"):
        ols("y ~ treat * gdp + (1 + treat | site)", data, site_data=sites)
