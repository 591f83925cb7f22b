"""The experts' page, in a real browser."""

import re
import tomllib
from importlib import resources

import pytest

import bayesrct as rct
from tests.browser import scrolls_sideways

EXPORTS = {
    "outcome": "exports",
    "text": "How much will exports change?",
    "edges": [None, -10, 0, 10, 30, None],
    "units": "percent",
    "below_zero": "exports fall",
    "above_zero": "exports rise",
}
TAKE_UP = {"outcome": "take_up", "text": "What share will join?", "edges": [0, 0.25, 0.5, 1], "stones": 5}


def go_on(page):
    page.locator(".next:visible").press("Enter")


def reach_first_question(page, name="Ana"):
    page.locator("#name").fill(name)
    for choice in page.get_by_role("radio").all()[-1:]:
        choice.check()
    for _ in ("welcome", "practice", "effect"):
        go_on(page)


def bins(page):
    return page.locator(".bin:visible").all()


def counts(page):
    return [int(row.locator("input").input_value()) for row in bins(page)]


def type_stones(page, stones):
    page.locator(".clear:visible").press("Enter")
    for row, count in zip(bins(page), stones, strict=True):
        if count:
            row.locator("input").fill(str(count))


def download(page, folder):
    with page.expect_download() as started:
        page.locator("#download").click()
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path


@pytest.mark.parametrize(("screen", "gesture"), [("phone", "tap"), ("desktop", "click")])
def test_stones_placed_by_touch_or_mouse_equal_stones_read(visit, tmp_path, screen, gesture):
    questions = [EXPORTS | {"stones": 10}, TAKE_UP]
    page = visit(rct.elicitation_page(tmp_path / "page.html", questions, groups=["firms", "academics"]), screen)
    reach_first_question(page, "José Ñúñez")
    for stones, target in [([0, 2, 4, 3, 1], ".add"), ([1, 0, 4], ".stones")]:
        rows = bins(page)
        for control in (".add", ".remove", ".remove"):
            getattr(rows[0].locator(control), gesture)()
        for row, count in zip(rows, stones, strict=True):
            for _ in range(count):
                getattr(row.locator(target), gesture)()
        assert [row.locator("i").count() for row in rows] == stones
        assert not scrolls_sideways(page)
        assert min(rows[0].locator(".add").bounding_box()[side] for side in ("width", "height")) >= 44
        go_on(page)
    download(page, tmp_path)

    sheet = rct.read_stones(tmp_path)
    assert sheet["stones"].tolist() == [0, 2, 4, 3, 1, 1, 0, 4]
    assert sheet["upper"].tolist() == [-10, 0, 10, 30, float("inf"), 0.25, 0.5, 1]
    assert set(sheet["expert"]) == {"José Ñúñez"}
    assert rct.elicit(sheet, outcome="exports")["academics"].cdf([0, 10]) == pytest.approx([0.2, 0.6], abs=0.02)


def test_the_keyboard_alone_answers_the_page(visit, tmp_path):
    page = visit(rct.elicitation_page(tmp_path / "page.html", [TAKE_UP], wording={"effect_text": ""}))
    welcome = "Tab A Enter"
    practice = "Tab " * 9 + "Enter"
    question = "Tab Tab ArrowUp ArrowUp ArrowDown Tab 3 Tab ArrowUp Tab Tab Enter"
    for key in f"{welcome} {practice} {question} Tab Tab Tab".split():
        page.keyboard.press(key)
    with page.expect_download() as started:
        page.keyboard.press("Enter")
    assert rct.read_stones(started.value.path())["stones"].tolist() == [1, 3, 1]


def test_nobody_goes_on_without_a_name_a_group_and_exactly_their_stones(visit, tmp_path):
    page = visit(rct.elicitation_page(tmp_path / "page.html", [EXPORTS], groups=["firms", "academics"]))
    for name, problem in [(" ", "Please give your name."), ("Ana", "Please choose a group.")]:
        page.locator("#name").fill(name)
        go_on(page)
        assert page.locator(".problem:visible").inner_text() == problem
    reach_first_question(page)
    type_stones(page, [0, 12, -3, 0, 0])
    assert page.locator(".left:visible").inner_text() == "Stones left: 8"
    go_on(page)
    assert page.locator(".problem:visible").inner_text() == "Please place all your stones first."
    page.get_by_role("spinbutton", name="Above 30").fill("50")
    page.get_by_role("button", name="Add a stone: 0 to 10").click()
    assert counts(page) == [0, 12, 0, 0, 8]


def test_the_belief_is_read_back_rightly_wherever_zero_lies(visit, tmp_path):
    straddling = {"outcome": "jobs", "text": "Jobs?", "edges": [None, -5, 5, 20, None]}
    page = visit(rct.elicitation_page(tmp_path / "page.html", [EXPORTS, straddling, TAKE_UP]))

    def belief(stones):
        type_stones(page, stones)
        return page.locator(".belief li:visible").all_inner_texts()

    reach_first_question(page)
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
        "The chance that the answer is below zero is between 1 in 10 (10%) and 1 in 2 (50%), as the range "
        "“\u22125 to 5” spans zero.",
        "The chance that the answer is above 5 is 1 in 2 (50%).",
    ]
    assert "is between 0% and 100%" in belief([0, 20, 0, 0])[0]
    assert belief([5, 0, 15, 0])[0] == "The chance that the answer is below zero is 1 in 4 (25%)."
    go_on(page)
    assert belief([1, 1, 3]) == ["The chance that the answer is above 0.5 is 3 in 5 (60%)."]


def test_a_reload_or_a_second_tab_loses_nothing_and_another_questionnaire_starts_blank(visit, tmp_path):
    path = rct.elicitation_page(tmp_path / "page.html", [EXPORTS], groups=["firms", "academics"])
    page = visit(path)
    second_tab = page.context.new_page()
    second_tab.goto(page.url)
    reach_first_question(page)
    type_stones(page, [0, 4, 9, 0, 0])
    second_tab.get_by_text("Stones left: 7").wait_for()
    assert counts(second_tab) == [0, 4, 9, 0, 0]
    second_tab.close()

    rct.elicitation_page(path, [EXPORTS | {"text": "And next year?"}], groups=["firms", "academics"])
    page.reload()
    assert page.get_by_role("textbox").input_value() == ""

    rct.elicitation_page(path, [EXPORTS], groups=["firms", "academics"])
    page.reload()
    assert counts(page) == [0, 4, 9, 0, 0]
    assert page.locator("#name").input_value() == "Ana"
    assert page.get_by_label("academics").is_checked()


def test_two_people_can_share_a_device_that_keeps_nothing_and_send_their_answers_as_text(visit, tmp_path):
    page = visit(rct.elicitation_page(tmp_path / "page.html", [TAKE_UP]))
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw new Error('Denied') }})")
    page.reload()
    page.on("dialog", lambda dialog: dialog.accept())
    assert page.locator("#not-saved").is_visible()
    for name in ("Ana", "Ben"):
        reach_first_question(page, name)
        assert counts(page) == [0, 0, 0]
        type_stones(page, [1, 1, 3])
        go_on(page)
        (tmp_path / f"{name}.txt").write_text(page.locator("#copy").input_value())
        page.locator("#start-again").press("Enter")
    assert rct.read_stones(tmp_path)["expert"].unique().tolist() == ["Ana", "Ben"]


def test_users_text_stays_text(visit, tmp_path):
    odd = """</script><b>"R&D" $& {{ 7*7 }} <!--"""
    question = dict.fromkeys(("outcome", "text", "details", "units", "below_zero"), odd) | {"edges": [-1, 0, 1]}
    options = {"title": odd, "introduction": odd, "groups": [odd], "wording": {"next": odd}}
    page = visit(rct.elicitation_page(tmp_path / "page.html", [question], **options), "phone")
    reach_first_question(page, odd)
    type_stones(page, [20, 0])
    assert page.title() == page.locator("h2:visible").inner_text() == page.locator(".next:visible").inner_text() == odd
    assert page.locator("li:visible").first.inner_text() == f"You are certain that {odd}."
    go_on(page)
    assert page.locator("b").count() == 0
    sheet = rct.read_stones(download(page, tmp_path))
    assert sheet.loc[0, ["outcome", "group", "expert", "units"]].tolist() == [odd] * 4


def test_every_word_can_be_replaced_and_the_page_reads_from_the_right(visit, tmp_path):
    source = resources.files("bayesrct.elicitation") / "templates" / "wording.toml"
    wording = {}
    for key, text in tomllib.loads(source.read_text(encoding="utf-8")).items():
        wording[key] = " ".join(["كلمة", *re.findall(r"\{\w+\}", text)])
    question = {"outcome": "exports", "text": "سؤال", "edges": [None, -5, 5, 20, None]}
    page = visit(rct.elicitation_page(tmp_path / "page.html", [question], wording=wording, language="ar"), "phone")
    reach_first_question(page, "ليلى")
    type_stones(page, [0, 8, 8, 4])

    labels = page.locator("[aria-label]").evaluate_all("all => all.map(each => each.ariaLabel)")
    shown = [page.title(), *page.locator("header, main").all_text_contents(), *labels]
    assert re.findall("[A-Za-z]+", " ".join(shown)) == []
    row = bins(page)[0]
    assert row.locator("label").bounding_box()["x"] > row.locator(".add").bounding_box()["x"]
    assert not scrolls_sideways(page)


def test_a_preview_that_runs_no_script_says_what_to_do(visit, tmp_path):
    page = visit(rct.elicitation_page(tmp_path / "page.html", [TAKE_UP]), java_script_enabled=False)
    assert "open it in a web browser" in page.locator("main").inner_text()
