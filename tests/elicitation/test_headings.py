import contextlib
from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesrct.core.errors import InputError
from bayesrct.elicitation.headings import read_headings

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
numbers = st.integers(-99_999, 99_999).map(lambda whole: whole / 100)


def read_heading(heading):
    (edges,) = read_headings([heading])
    return edges


@pytest.mark.parametrize(
    ("heading", "edges"),
    [
        ("<-10", (-inf, -10)),
        ("-10 to 0", (-10, 0)),
        ("0-5%", (0, 5)),
        ("50+", (50, inf)),
        ("50%+", (50, inf)),
        ("-10-0", (-10, 0)),
        ("-5-5", (-5, 5)),
        ("-10--5", (-10, -5)),
        ("-10 - 5", (-10, 5)),
        (" \u221210\u00a0% TO \u22125 % ", (-10, -5)),
        ("5\u201310 pp", (5, 10)),
        ("0,5-1,5", (0.5, 1.5)),
        ("$1,000,000 or more", (1e6, inf)),
        ("≤ .5", (-inf, 0.5)),
        ("Less than -5%", (-inf, -5)),
        ("0 to <5", (0, 5)),
        ("(0, 5]", (0, 5)),
        ("[0,5)", (0, 5)),
        ("(-inf, -2.5]", (-inf, -2.5)),
    ],
)
def test_headings_are_read_as_people_mean_them(heading, edges):
    assert read_heading(heading) == edges


@pytest.mark.parametrize(
    "heading", ["5", "-10", "-10-5", "-5-10", "1,000-2,000", "10-", "10 to 5", "5-Oct", "1-2-3"]
)
def test_an_ambiguous_or_broken_heading_is_refused_by_name(heading):
    with pytest.raises(InputError, match=f"'{heading}'"):
        read_heading(heading)


@seeded
@given(
    numbers,
    numbers,
    st.sampled_from([" to ", "to", " - ", " \u2013 "]),
    st.sampled_from(["", "%", " %"]),
)
def test_a_spelt_out_range_is_read_back_exactly(a, b, joint, unit):
    lower, upper = min(a, b), max(a, b) + 1
    assert read_heading(f"{lower}{unit}{joint}{upper}{unit}") == (lower, upper)
    assert read_heading(f"<{lower}{unit}") == (-inf, lower)
    assert read_heading(f"{upper}{unit}+") == (upper, inf)


@seeded
@given(numbers, numbers)
def test_a_bare_hyphen_is_read_rightly_or_refused(a, b):
    with contextlib.suppress(InputError):
        assert read_heading(f"{a}-{b}") == (a, b)


@seeded
@given(st.text("0123456789-+.,;<>=%[]() etoinf", max_size=12) | st.text(max_size=8))
def test_any_text_gives_an_ordered_bin_or_a_refusal(text):
    with contextlib.suppress(InputError):
        edges = read_heading(text)
        assert edges[0] < edges[1]
