"""The experts' page, in a real browser."""

import re
import tomllib
import zlib
from importlib import resources

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import Keys

import bayesrct as rct
from tests.browser import PHONE

EXPORTS = {
    "outcome": "exports",
    "text": "How much will exports change?",
    "edges": [None, -10, 0, 10, 30, None],
    "units": "percent",
    "below_zero": "exports fall",
    "above_zero": "exports rise",
}
TAKE_UP = {
    "outcome": "take_up",
    "text": "What share will join?",
    "edges": [0, 0.25, 0.5, 1],
    "stones": 5,
}
JOBS = {"outcome": "jobs", "text": "Jobs?", "edges": [None, -5, 5, 20, None]}


def write(folder, questions, **options):
    """Each test has a questionnaire of its own, so that the browser holds no other
    test's answers to it.
    """
    own = {"introduction": str(zlib.crc32(bytes(folder)))}
    return rct.elicitation_page(folder / "page.html", questions, **own | options)


def go_on(page):
    page.enter(".next")


def reach_first_question(page, name="Ana"):
    page.paste("#name", name)
    for choice in page.all("[type=radio]")[-1:]:
        page.focus(choice)
        page.press(Keys.SPACE)
    for _ in ("welcome", "practice", "effect"):
        go_on(page)


def counts(page):
    """The stones that are drawn in each bin."""
    return page.all(".bin .stones", "one.children.length")


def type_stones(page, stones):
    if any(counts(page)):
        page.enter(".clear")
    for box, count in zip(page.all(".bin input"), stones, strict=True):
        if count:
            page.type(box, count)


def sent_as_text(page, folder, name="answers.txt"):
    (folder / name).write_text(
        page.run("return document.getElementById('copy').value"), encoding="utf-8"
    )
    return rct.read_stones(folder / name)


@pytest.fixture
def first_question(visit, tmp_path):
    """Opens a page of these questions, and goes on to the first."""

    def reach(questions, screen="desktop", **options):
        page = visit(write(tmp_path, questions, **options), screen)
        reach_first_question(page)
        return page

    return reach


@pytest.mark.parametrize("screen", ["phone", "desktop"])
def test_stones_placed_by_touch_or_mouse_equal_stones_read(visit, tmp_path, screen):
    questions = [EXPORTS | {"stones": 10}, TAKE_UP]
    page = visit(write(tmp_path, questions, groups=["firms", "academics"]), screen)
    reach_first_question(page, "José Ñúñez")
    for stones, target in [([0, 2, 4, 3, 1], ".add"), ([1, 0, 4], ".bin .stones")]:
        page.tap(".add")
        page.tap(".remove", times=2)
        for control, count in zip(page.all(target), stones, strict=True):
            page.tap(control, times=count)
        assert counts(page) == stones
        assert page.values(".bin input") == list(map(str, stones))
        assert not page.scrolls_sideways()
        assert min(page.boxes(".add")[0][side] for side in ("width", "height")) >= 44
        go_on(page)

    sheet = sent_as_text(page, tmp_path)
    assert sheet["stones"].tolist() == [0, 2, 4, 3, 1, 1, 0, 4]
    assert sheet["upper"].tolist() == [-10, 0, 10, 30, float("inf"), 0.25, 0.5, 1]
    assert set(sheet["expert"]) == {"José Ñúñez"}
    assert rct.elicit(sheet, outcome="exports")["academics"].cdf([0, 10]) == pytest.approx(
        [0.2, 0.6], abs=0.02
    )


def test_the_keyboard_alone_answers_the_page(visit, tmp_path):
    page = visit(write(tmp_path, [TAKE_UP], wording={"effect_text": ""}))
    page.run("document.getElementById('welcome').focus()")
    welcome = "TAB A ENTER"
    practice = "TAB " * 9 + "ENTER"
    question = "TAB TAB UP UP DOWN TAB 3 TAB UP TAB TAB ENTER"
    page.press(
        *[getattr(Keys, key, key) for key in f"{welcome} {practice} {question} TAB TAB TAB".split()]
    )
    assert page.run("return document.activeElement.id") == "download"
    assert sent_as_text(page, tmp_path)["stones"].tolist() == [1, 3, 1]


def test_nobody_goes_on_without_a_name_a_group_and_exactly_their_stones(visit, tmp_path):
    page = visit(write(tmp_path, [EXPORTS], groups=["firms", "academics"]))
    for name, problem in [(" ", "Please give your name."), ("Ana", "Please choose a group.")]:
        page.type("#name", name)
        go_on(page)
        assert page.text(".problem") == problem
    reach_first_question(page)
    type_stones(page, [0, 12, 0, 0, 0])
    assert page.text(".left") == "Stones left: 8"
    go_on(page)
    assert page.text(".problem") == "Please place all your stones first."
    page.type(page.all(".bin input")[4], 8)
    page.tap("[aria-label='Add a stone: 0 to 10']")
    assert counts(page) == [0, 12, 0, 0, 8]
    assert page.text(".left") == "None left. Remove one first."


def test_the_belief_is_read_back_rightly_wherever_zero_lies(first_question):
    page = first_question([EXPORTS, JOBS, TAKE_UP])

    def belief(stones):
        type_stones(page, stones)
        return page.texts(".belief li")

    assert belief([0, 4, 9, 0, 0]) == []
    assert belief([0, 4, 9, 7, 0]) == [
        "The chance that exports fall is 1 in 5 (20%).",
        "The chance that exports rise is 4 in 5 (80%).",
        "The chance that the answer is above 10 percent is 7 in 20 (35%).",
        "You are certain that the answer is between \u221210 and 30 percent.",
    ]
    assert belief([20, 0, 0, 0, 0]) == [
        "You are certain that exports fall.",
        "You see no chance that exports rise.",
        "You are certain that the answer is below \u221210 percent.",
    ]
    go_on(page)
    assert belief([2, 8, 6, 4]) == [
        "The chance that the answer is below zero is between 1 in 10 (10%) and 1 in 2 (50%), as "
        "the range “\u22125 to 5” spans zero.",
        "The chance that the answer is above 5 is 1 in 2 (50%).",
    ]
    assert "is between 0% and 100%" in belief([0, 20, 0, 0])[0]
    assert belief([5, 0, 15, 0])[0] == "The chance that the answer is below zero is 1 in 4 (25%)."
    go_on(page)
    assert belief([1, 1, 3]) == ["The chance that the answer is above 0.5 is 3 in 5 (60%)."]


def test_a_reload_or_a_second_tab_loses_nothing_and_another_questionnaire_starts_blank(
    visit, tmp_path
):
    path = write(tmp_path, [EXPORTS], groups=["firms", "academics"])
    page = visit(path)
    first_tab = page.driver.current_window_handle
    page.driver.switch_to.new_window("tab")
    page.open(path)
    reach_first_question(page)
    type_stones(page, [0, 4, 9, 0, 0])
    second_tab = page.driver.current_window_handle
    page.driver.switch_to.window(first_tab)
    page.until(lambda: counts(page) == [0, 4, 9, 0, 0])
    page.driver.close()
    page.driver.switch_to.window(second_tab)

    write(tmp_path, [EXPORTS | {"text": "And next year?"}], groups=["firms", "academics"])
    assert page.reopen().values("#name") == [""]

    write(tmp_path, [EXPORTS], groups=["firms", "academics"])
    page.reopen().enter("#continue")
    assert counts(page) == [0, 4, 9, 0, 0]
    assert page.run("return document.querySelector(':checked').value") == "academics"


def test_every_one_of_many_reloads_keeps_the_stones(first_question):
    page = first_question([EXPORTS])
    for count in range(1, 13):
        page.type(".bin input", count)
        page.reopen().enter("#continue")
        assert counts(page)[0] == count


def test_whoever_reopens_the_page_chooses_to_go_on_as_the_last_person_or_to_start_anew(
    first_question,
):
    page = first_question([EXPORTS], "phone")
    type_stones(page, [0, 4, 9, 0, 0])
    page.reopen()
    assert page.texts("main button") == ["Continue as Ana", "Start again for another person"]
    page.tap(".start-again")
    assert "have not been downloaded" in page.text("#erase")
    page.tap("#keep")
    page.tap("#continue")
    assert counts(page) == [0, 4, 9, 0, 0]

    # The next person may also find the page still open.
    assert page.text("#person") == "Answering as Ana Not you?"
    page.tap("#person button")
    page.tap("#erase-now")
    assert page.reopen().values("#name") == [""]
    reach_first_question(page, "Ben")
    assert counts(page) == [0, 0, 0, 0, 0]


def test_only_answers_that_are_in_a_downloaded_file_are_erased_without_a_warning(first_question):
    page = first_question([TAKE_UP])
    type_stones(page, [1, 1, 3])
    go_on(page)
    file = page.download("#download")
    assert file.name == "answers-Ana.json"
    assert rct.read_stones(file)["stones"].tolist() == [1, 1, 3]
    page.reopen().enter(".start-again")
    assert "have not been downloaded" not in page.text("#erase")

    for button in ("#keep", "#continue", ".review button"):
        page.enter(button)
    type_stones(page, [1, 2, 2])
    page.enter("#person button")
    assert "have not been downloaded" in page.text("#erase")


@pytest.mark.parametrize("screen", ["phone", "desktop"])
def test_a_double_tap_on_next_goes_one_step_and_places_no_stone(first_question, screen):
    many_bins = {"outcome": "many", "text": "How many?", "edges": list(range(30))}
    page = first_question([TAKE_UP, many_bins], screen)
    type_stones(page, [1, 1, 3])
    page.reach(".next")
    (button,) = page.boxes(".next")
    page.tap(".next", times=2)
    assert page.text(".step") == "Question 2 of 2"
    assert sum(counts(page)) == 0

    # Which means something only because a bin's controls now lie where the button was.
    page.reach(".add")
    page.run("scrollTo(0, 0)")
    under_finger = "return document.elementFromPoint(...arguments).closest('.bin') !== null"
    assert page.run(
        under_finger, button["x"] + button["width"] / 2, button["y"] + button["height"] / 2
    )


def test_the_keys_plus_and_minus_move_one_stone_and_the_wheel_moves_none(first_question):
    page = first_question([EXPORTS])
    page.type(".bin input", 5)
    page.press("+", "+", "+", "-")
    assert counts(page)[0] == 7
    page.wheel(".bin input")
    assert counts(page)[0] == 7
    assert page.values(".bin input")[0] == "7"


def test_typing_what_is_no_count_leaves_the_bin_as_it_was_and_says_why(first_question):
    page = first_question([EXPORTS])
    page.tap(".add", times=3)
    for text, reason in {
        "2.5": "Whole",
        "2,5": "Whole",
        "1e1": "Whole",
        "25": "Not that many",
    }.items():
        page.type(".bin input", text)
        assert page.text(".left").startswith(reason)
        page.press(Keys.TAB)
        assert counts(page) == [3, 0, 0, 0, 0]
        assert page.values(".bin input")[0] == "3"
    page.paste(".bin input", "\N{ARABIC-INDIC DIGIT ONE}\N{ARABIC-INDIC DIGIT TWO}")
    assert counts(page)[0] == 12


def test_clear_can_be_undone_until_another_stone_is_placed(first_question):
    page = first_question([EXPORTS])
    type_stones(page, [0, 4, 9, 7, 0])
    page.tap(".clear")
    assert (sum(counts(page)), page.text(".clear")) == (0, "Undo")
    page.tap(".clear")
    assert counts(page) == [0, 4, 9, 7, 0]
    page.tap(".clear")
    page.tap(".add")
    assert page.text(".clear") == "Clear"


@pytest.mark.parametrize(("text_size", "stones"), [(100, 100), (130, 20), (150, 20), (200, 20)])
def test_long_words_and_large_text_hide_no_stone_button_or_unit(first_question, text_size, stones):
    edges = [None, *range(-3_000_000, 6_000_001, 500_000), None]
    question = {
        "outcome": "pay",
        "text": "¿Cuánto?",
        "edges": edges,
        "units": "pesos colombianos al año",
    }
    wording = {
        "stones_left": "Piedras que quedan por colocar: {left}",
        "clear_stones": "Borrar todas",
    }
    page = first_question([question], "phone", wording=wording, language="es", stones=stones)
    page.enlarge_text(text_size)
    (empty_bar,) = page.boxes(".supply")
    page.type(page.all(".bin input")[12], 7)
    page.reach(page.all(".bin")[12])

    (bar,) = page.boxes(".supply")
    left = page.boxes(".supply i:not(.spent)")
    placed = page.boxes(".bin i")
    assert (len(left), len(placed)) == (stones - 7, 7)
    assert "pesos colombianos al año" in page.text(".range-heading")
    assert 0 <= round(bar["top"]) < bar["bottom"] < PHONE["height"] / 3
    for box in [*left, *page.boxes(".left, .clear, .range-heading")]:
        assert bar["top"] <= box["top"] < box["bottom"] <= bar["bottom"]
    for box in [*left, *placed, *page.boxes("button")]:
        assert 0 <= box["left"] <= box["right"] - 8 <= bar["right"] - 8
    assert max(box["right"] for box in placed) <= page.boxes(".remove")[12]["left"]
    assert not page.scrolls_sideways()

    page.type(page.all(".bin input")[12], stones)
    assert page.boxes(".supply")[0]["height"] == pytest.approx(empty_bar["height"])


def test_changing_one_answer_leads_straight_back_to_the_last_step(first_question, tmp_path):
    page = first_question([TAKE_UP, JOBS, EXPORTS])
    for stones in ([1, 1, 3], [5, 5, 5, 5], [4, 4, 4, 4, 4]):
        type_stones(page, stones)
        go_on(page)
    page.enter(".review button")
    type_stones(page, [2, 2, 0])
    go_on(page)
    assert page.text(".problem") == "Please place all your stones first."
    type_stones(page, [2, 2, 1])
    assert page.text(".next") == "Done"
    go_on(page)
    assert page.text(".step") == "Last step"
    assert sent_as_text(page, tmp_path)["stones"].tolist()[:4] == [2, 2, 1, 5]


def test_on_paper_the_page_is_the_whole_questionnaire(visit, tmp_path):
    printed = " ".join(visit(write(tmp_path, [EXPORTS, TAKE_UP])).printed())
    for words in (
        "Your name",
        "What we mean",
        EXPORTS["text"],
        "Range (percent)",
        TAKE_UP["text"],
        "0.25 to 0.5",
    ):
        assert words in printed
    assert "Next" not in printed


def test_two_people_can_share_a_device_that_keeps_nothing_and_send_their_answers_as_text(
    visit, tmp_path
):
    page = visit(write(tmp_path, [TAKE_UP]))
    page.run("Object.defineProperty(window, 'localStorage', {get() { throw new Error('Denied') }})")
    for name in ("Ana", "Ben"):
        reach_first_question(page, name)
        assert page.all("#not-saved")
        assert counts(page) == [0, 0, 0]
        type_stones(page, [1, 1, 3])
        go_on(page)
        sent_as_text(page, tmp_path, f"{name}.txt")
        page.enter("#start-again")
        page.enter("#erase-now")
    assert rct.read_stones(tmp_path)["expert"].unique().tolist() == ["Ana", "Ben"]


@pytest.mark.parametrize(
    ("options", "explained", "about"),
    [
        ({}, "The effect is then 5, not 10", "effect"),
        ({"about": "compliers"}, "The effect is then 10, not 5", "compliers"),
        ({"wording": {"effect_text": "El efecto"}}, "El efecto", None),
        ({"wording": {"effect_text": "El efecto"}, "about": "effect"}, "El efecto", "effect"),
    ],
)
def test_a_prior_is_about_the_effect_that_the_page_explained(
    first_question, tmp_path, options, explained, about
):
    page = first_question([EXPORTS], **options)
    page.enter(".back")
    assert explained in page.text("#effect")
    go_on(page)
    type_stones(page, [1, 4, 9, 5, 1])
    go_on(page)
    assert rct.elicit(sent_as_text(page, tmp_path))["all"].about == about


@pytest.mark.parametrize(
    ("about", "key", "explained", "row"),
    [
        ("sd(effect)", "sd(effect)", "standard deviation of the five", "SD between groups"),
        ("difference", "old", "than among everyone else", "difference[old]"),
    ],
)
def test_stones_on_how_effects_differ_become_the_prior_of_a_forests_groups(
    first_question, tmp_path, about, key, explained, row
):
    question = {"outcome": "y", "text": "By how much?", "edges": [0, 0.05, 0.1, 0.15, 0.2, None]}
    page = first_question([question], about=about)
    page.enter(".back")
    assert explained in page.text("#effect")
    go_on(page)
    type_stones(page, [1, 6, 10, 3, 0])
    go_on(page)
    prior = rct.elicit(sent_as_text(page, tmp_path))["all"]

    # So small a trial adds little to what the expert said.
    trial = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["x", "y"])
    trial = trial.assign(treat=trial.index % 2, old=trial["x"] > 0)
    forest = rct.causal_forest("y ~ x + old", trial, n_trees=50, n_splits=4, seed=1, n_jobs=1)
    table = forest.hte.posterior({key: prior}, seed=1).rct.summary()
    assert table.loc[row, "mean"] == pytest.approx(prior.mean(), abs=0.02)
    with pytest.raises(rct.InputError, match="would be put on the effect of the offer"):
        forest.hte.posterior({"effect": prior})


def test_users_text_stays_text(visit, tmp_path):
    odd = """</script><b>"R&D" $& {{ 7*7 }} <!--"""
    question = dict.fromkeys(("outcome", "text", "details", "units", "below_zero"), odd) | {
        "edges": [-1, 0, 1]
    }
    options = {
        "title": odd,
        "introduction": odd,
        "groups": [odd],
        "wording": {"next": odd, "undo": odd},
    }
    page = visit(write(tmp_path, [question], **options), "phone")
    reach_first_question(page, odd)
    type_stones(page, [20, 0])
    assert page.run("return document.title") == page.text("h2") == page.text(".next") == odd
    assert page.texts("li")[0] == f"You are certain that {odd}."
    go_on(page)
    assert page.run("return document.querySelector('b')") is None
    assert (
        sent_as_text(page, tmp_path).loc[0, ["outcome", "group", "expert", "units"]].tolist()
        == [odd] * 4
    )


def test_every_word_can_be_replaced_and_the_page_reads_from_the_right(visit, tmp_path):
    source = resources.files("bayesrct.elicitation") / "templates" / "wording.toml"
    wording = {}
    for key, text in tomllib.loads(source.read_text(encoding="utf-8")).items():
        wording[key] = " ".join(["كلمة", *re.findall(r"\{\w+\}", text)])
    question = {"outcome": "exports", "text": "سؤال", "edges": [None, -5, 5, 20, None]}
    page = visit(write(tmp_path, [question], wording=wording, language="ar"), "phone")
    reach_first_question(page, "ليلى")
    type_stones(page, [0, 8, 8, 4])

    shown = page.run("""
        const parts = [...document.querySelectorAll("title, header, main")].map((one) => one.textContent);
        return [...parts, ...[...document.querySelectorAll("[aria-label]")].map((one) => one.ariaLabel)];""")
    assert re.findall("[A-Za-z]+", " ".join(shown)) == []
    assert page.boxes(".bin label")[0]["x"] > page.boxes(".add")[0]["x"]
    assert not page.scrolls_sideways()


def test_a_preview_that_runs_no_script_says_what_to_do(visit, tmp_path):
    page = visit(write(tmp_path, [TAKE_UP]), scripts=False)
    assert "open it in a web browser" in page.text("main")
