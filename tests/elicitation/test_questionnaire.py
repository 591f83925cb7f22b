"""The questions that go into a page, and the files that come back."""

import json
import re
from math import inf, nan

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct

EXPORTS = {
    "outcome": "exports",
    "text": "How much will exports change?",
    "edges": [None, 0, 5, 10, None],
}


def blank_form(folder, questions, **options):
    html = rct.elicitation_page(folder / "page.html", questions, **options).read_text(
        encoding="utf-8"
    )
    return json.loads(re.search(r'id="content">(.*?)</script>', html, re.DOTALL)[1])["form"]


@pytest.fixture
def send(tmp_path):
    """Write the file that the page gives an expert; test_page.py gets it from the page itself."""

    def write(file, expert, stones=(4, 8, 6, 2), questions=(EXPORTS,), **fields):
        form = blank_form(tmp_path, questions) | {"expert": expert, "sitting": file} | fields
        for answer in form["answers"]:
            answer["stones"] = stones
        path = tmp_path / file
        path.write_text(json.dumps(form, ensure_ascii=False), encoding="utf-8")
        return path

    return write


def faults(paths):
    with pytest.raises(rct.InputError) as refusal:
        rct.read_stones(paths)
    return str(refusal.value).splitlines()[1:]


@pytest.mark.parametrize(
    "questions",
    [
        EXPORTS,
        {"exports": {"text": EXPORTS["text"], "edges": EXPORTS["edges"]}},
        [
            {
                "name": " exports",
                "text": EXPORTS["text"],
                "edges": np.array([-inf, -0.0, 5, 10, inf]),
                "units": None,
            }
        ],
    ],
)
def test_every_way_of_writing_a_question_gives_the_same_questionnaire(tmp_path, questions):
    assert blank_form(tmp_path, questions) == blank_form(tmp_path, [EXPORTS])


def test_edges_lose_their_rounding_error_so_that_zero_is_an_edge(tmp_path):
    form = blank_form(tmp_path, EXPORTS | {"edges": np.arange(-0.3, 0.35, 0.1)})
    assert form["answers"][0]["edges"] == [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": [0, 10, 5]}, "10 is followed by 5"),
        ({"edges": [0, None, 5]}, "only the first and last"),
        ({"edges": [nan, 0, 5]}, "holds nan"),
        ({"edges": ["0", "5", "10"]}, "holds '0'"),
        ({"edges": [None, 0, None]}, "Every bin is open"),
        ({"edges": [0, 5]}, "two or more bins"),
        ({"edges": range(60)}, "the limit is 50"),
        ({"text": " "}, "'text' is missing"),
        ({"stones": 2.5}, "whole number"),
        ({"unit": "%"}, "Did you mean 'units'"),
    ],
)
def test_a_faulty_question_is_refused_by_its_number(tmp_path, change, message):
    with pytest.raises(rct.InputError, match=f"Question 2: .*{message}"):
        rct.elicitation_page(
            tmp_path / "page.html", [EXPORTS, EXPORTS | {"outcome": "jobs"} | change]
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"questions": []}, "one or more dicts"),
        ({"questions": [EXPORTS, EXPORTS]}, "must differ"),
        ({"path": "page.csv"}, "must end in .html"),
        ({"groups": "firms"}, "list of names"),
        ({"groups": ["firms", "n/a"]}, "missing value"),
        ({"wording": {"nxt": "Siguiente"}}, "Did you mean 'next'"),
        ({"wording": {"stones_left": "Quedan {quedan}"}}, "names in braces"),
        ({"language": "Spanish"}, "tag such as"),
        ({"direction": "right"}, "'ltr' or 'rtl'"),
    ],
)
def test_a_faulty_option_is_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rct.InputError, match=message):
        rct.elicitation_page(**{"path": "page.html", "questions": [EXPORTS]} | options)


def test_a_folder_gives_its_files_stones_however_they_were_saved(send, tmp_path):
    paths = [send("a.json", "Aña"), send("b.JSON", "Ben", [0, 2, 8, 10]), send("c.txt", "Cai")]
    expected = rct.read_stones(paths)
    for path, encoding in zip(paths, ["utf-8-sig", "utf-8", "utf-16"], strict=True):
        path.write_text(path.read_text(encoding="utf-8"), encoding=encoding)
    (tmp_path / "._a.json").write_bytes(b"\0\5")
    (tmp_path / "notes.txt").write_text("Ben was late.")
    pd.testing.assert_frame_equal(rct.read_stones(str(tmp_path)), expected)
    assert rct.elicit(expected)["all"].elicited.tolist() == pytest.approx(
        np.array([8, 26, 46]) / 60
    )


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("]}]}", "", "is damaged: it is cut short"),
        ("5.0", "6.0", "is damaged: its questions or bins were changed"),
        ('"edges"', '"egdes"', "is damaged: a part of it is missing"),
        ("4, 8", "14, 8", "is damaged: 'exports' has 30 stones, of 20"),
        ("4, 8", "-4, 16", "is damaged: 'exports' does not have a whole number"),
        ("4, 8", "12", "is damaged: 'exports' does not have a whole number"),
        ("4, 8", "4, 1", "is incomplete: 'exports' has 13 of its 20 stones"),
        ("Ben", " ", "is incomplete: it has no name"),
        ("bayesrct stones", "stones", 'is damaged: its "format"'),
        ('"version": 1', '"version": 2', "from a newer bayesrct"),
    ],
)
def test_a_damaged_or_incomplete_file_is_named(send, tmp_path, old, new, fault):
    send("a.json", "Ana")
    path = send("b.json", "Ben")
    path.write_text(path.read_text().replace(old, new))
    (found,) = faults(tmp_path)
    assert str(path) in found
    assert fault in found


def test_one_error_names_every_repeat_and_every_file_of_another_questionnaire(send, tmp_path):
    first = send("a.json", "Ana Pérez")
    send("b.json", "perez, ana", [0, 0, 10, 10], group="firms")
    send("c.json", "A. Pérez", sitting="a.json")
    send("d.json", "Ben")
    send("e.json", "Cai", questions=[EXPORTS | {"text": "And next year?"}])
    found = faults([tmp_path, first])
    expected = [
        r"e\.json' is from another questionnaire",
        r"b\.json' repeats the expert 'Ana Pérez' of .*a\.json",
        r"c\.json' repeats .*a\.json' under another name",
        r"a\.json' repeats .*a\.json', with the same expert and stones",
    ]
    for pattern, fault in zip(expected, found, strict=True):
        assert re.search(pattern, fault)


def test_two_questionnaires_with_as_many_files_are_both_named(send):
    assert (
        len(
            faults(
                [send("a.json", "Ana"), send("b.json", "Ben", questions=[EXPORTS | {"units": "%"}])]
            )
        )
        == 2
    )


def test_a_page_another_program_s_file_and_a_folder_without_answers_are_refused(tmp_path):
    page = rct.elicitation_page(tmp_path / "page.html", EXPORTS)
    assert "is a page" in faults(page)[0]
    with pytest.raises(rct.InputError, match="holds no file of answers"):
        rct.read_stones(tmp_path)
    (tmp_path / "settings.json").write_text('{"theme": "dark"}')
    assert "is not a file of answers" in faults(tmp_path)[0]


def test_names_that_look_like_totals_or_blanks_still_count(send, tmp_path):
    questions = [EXPORTS | {"outcome": "total"}, EXPORTS | {"units": "sum"}]
    for name in ("Sum", "Mean", "Na", "Ben"):
        send(f"{name}.json", name, questions=questions)
    sheet = rct.read_stones(tmp_path)
    for outcome in ("total", "exports"):
        assert len(set(rct.elicit(sheet, outcome=outcome)["all"].stones.expert)) == 4
    with pytest.raises(rct.InputError, match="outcome='exports'"):
        rct.elicit(sheet)
    with pytest.raises(rct.InputError, match="not one of 'total', 'exports'"):
        rct.elicit(sheet, outcome="jobs")


def test_typed_groups_are_one_whatever_their_case(send, tmp_path):
    for name, group in {"Ana": "Firms", "Ben": " firms ", "Cai": "", "Dev": "n/a"}.items():
        send(f"{name}.json", name, group=group)
    assert list(rct.elicit(rct.read_stones(tmp_path))) == ["Firms", "no group"]
