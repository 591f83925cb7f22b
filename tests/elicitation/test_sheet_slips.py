"""Slips in a sheet of stones give the clean sheet's result, or a message that names them."""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.elicitation.elicit import elicit
from tests.elicitation.test_elicit import EDGES, HEADINGS, generated, sheet

PANEL = {"Ana": [1, 3, 6, 5, 3, 2, 0], "Ben": [0, 0, 2, 6, 7, 4, 1], "Cai": [4, 9, 4, 2, 1, 0, 0]}
UNEQUAL = PANEL | {"Ben": [0, 0, 10, 30, 35, 20, 5]}


def wide(counts, headings=HEADINGS):
    return pd.DataFrame(counts, index=headings).T.rename_axis("expert").reset_index()


def without_empty_bins(stones):
    return stones[stones["stones"] > 0]


def assert_same_prior(first, second):
    pd.testing.assert_series_equal(elicit(first)["all"].elicited, elicit(second)["all"].elicited)


@pytest.mark.parametrize("panel", [PANEL, UNEQUAL, {"Ana": PANEL["Ana"]}])
@pytest.mark.parametrize("layout", [pd.DataFrame, without_empty_bins])
@pytest.mark.parametrize(
    "slips", [{2: "Anna"}, {0: "Aan", 1: "Aan"}, {3: "Ána"}, {1: "Ana Díaz", 4: "Ama"}]
)
def test_a_slip_in_a_name_makes_no_new_expert(panel, layout, slips):
    stones = sheet(panel)
    stones.loc[list(slips), "expert"] = list(slips.values())
    with pytest.raises(rct.InputError, match="look like one name") as refusal:
        elicit(layout(stones))
    assert any(repr(slip) in str(refusal.value) for slip in slips.values())


@pytest.mark.parametrize(
    ("panel", "layout"), [(UNEQUAL, pd.DataFrame), (PANEL, without_empty_bins)]
)
@pytest.mark.parametrize(
    ("names", "slip"), [(["expert 1", "expert 2", "expert 3"], "expert 11"), ([1, 2, 3], 4)]
)
def test_a_slip_that_looks_nothing_like_a_slip_is_found_by_the_bins_or_the_stones(
    panel, layout, names, slip
):
    stones = sheet(dict(zip(names, panel.values(), strict=True)))
    stones.loc[2, "expert"] = slip
    with pytest.raises(rct.InputError, match=f"{names[0]!r} and {slip!r}"):
        elicit(layout(stones))


def test_a_slip_in_a_group_makes_no_new_group():
    long = sheet(PANEL).assign(group="academics")
    long.loc[2, "group"] = "academic"
    with pytest.raises(rct.InputError, match="groups of 'Ana' 'academics' and 'academic'"):
        elicit(long)
    with pytest.raises(rct.InputError, match=r"'acadmeics' .* 'academics'"):
        elicit(wide(PANEL).assign(group=["academics", "acadmeics", "academics"]))


@pytest.mark.parametrize(
    "groups", [("group A", "group B"), ("northeast", "northwest"), ("male", "female"), (2020, 2021)]
)
def test_honest_groups_of_one_are_fitted(groups):
    assert list(elicit(wide(PANEL).assign(group=[groups[0], groups[0], groups[1]]))) == list(groups)


@pytest.mark.parametrize(
    ("names", "totals", "layout"),
    [
        (["Ana", "Anna"], [20, 30], pd.DataFrame),
        (["Ana", "Anna"], [20, 20], without_empty_bins),
        (["expert 1", "expert 11"], [20, 30], without_empty_bins),
        (["Expert A", "Expert B"], [20, 30], without_empty_bins),
        (["Dr Smith", "Dr Jones"], [20, 30], without_empty_bins),
    ],
)
def test_honest_experts_with_like_names_and_no_stones_in_common_are_both_kept(
    names, totals, layout
):
    camps = {names[0]: [totals[0], 0, 0], names[1]: [0, 0, totals[1]]}
    prior = elicit(layout(sheet(camps, [0, 1, 2, 3])))["all"]
    assert prior.elicited[1] == 0.5


def test_simulated_panels_are_never_taken_for_slips_or_totals(monkeypatch):
    monkeypatch.setattr(rct.ElicitedPrior, "from_stones", lambda stones, name, about: stones)
    for seed in range(60):
        stones = without_empty_bins(generated(seed))
        assert set(elicit(stones)["all"].expert) == set(stones["expert"])


def summaries(panel):
    stones = pd.DataFrame(panel, index=HEADINGS)
    return {
        "sum": stones.sum(axis=1),
        "mean": stones.mean(axis=1),
        "rounded mean": stones.mean(axis=1).round(1),
        "percent": (100 * stones.sum(axis=1) / stones.sum().sum()).round(),
        "mean share": (stones / stones.sum()).mean(axis=1).round(2),
    }


@pytest.mark.parametrize(
    "layout", [sheet, wide, lambda counts: wide(counts).rename(columns={"expert": "Nombre"})]
)
@pytest.mark.parametrize("panel", [PANEL, UNEQUAL])
@pytest.mark.parametrize("kind", summaries(PANEL))
def test_a_summary_of_the_experts_is_found_by_its_values_under_any_name(layout, panel, kind):
    with pytest.raises(rct.InputError, match="'Todos' are the total or the average"):
        elicit(layout(panel | {"Todos": summaries(panel)[kind]}))


def test_summaries_are_found_side_by_side_in_groups_and_rounded_to_whole_stones():
    found = summaries(UNEQUAL)
    firms = wide(UNEQUAL | {"Firms": found["sum"]}).assign(group="firms")
    for stones in (
        wide(UNEQUAL | {"Suma": found["sum"], "Media": found["mean"]}),
        wide(UNEQUAL | {"Media": found["mean"].round()}),
        pd.concat([firms, wide(PANEL).assign(group="academics")]),
        wide(UNEQUAL | {"Todos": found["sum"]}).assign(group=["a", "a", "b", "b"]),
    ):
        with pytest.raises(rct.InputError, match="the total or the average"):
            elicit(stones)


@pytest.mark.parametrize("name", ["All experts", "TOTAL:", "Group mean", "Median", "Sum of stones"])
def test_a_row_or_column_that_calls_itself_a_summary_is_left_out(name):
    with_row = UNEQUAL | {name: summaries(UNEQUAL)["sum"]}
    assert_same_prior(sheet(with_row), sheet(UNEQUAL))
    assert_same_prior(wide(with_row).assign(**{name: 20}), sheet(UNEQUAL))


@pytest.mark.parametrize("heading", ["Gesamt", "Check (20)", "-100 to 100"])
def test_a_column_of_totals_under_another_name_is_refused_by_name(heading):
    with pytest.raises(rct.InputError, match="drop") as refusal:
        elicit(wide(PANEL).assign(**{heading: 20}))
    assert repr(heading) in str(refusal.value)


def test_a_person_midway_between_the_others_or_with_a_summary_s_word_in_their_name_is_kept():
    counts = {"Sum Lee": [4, 6], "Mean Sok": [6, 4], "Total Energies": [5, 5]}
    stones = wide(counts, ["0 to 1", "1 to 2"]).assign(confidence=["low", "average", "all"])
    assert list(elicit(stones)["all"].experts) == list(counts)


@pytest.mark.parametrize(
    "edges", [["0", "1.000", "2.000"], ["0", "1,000", "2,000"], ["-2.500", "0", "2.500"]]
)
def test_a_mark_that_could_be_for_thousands_or_decimals_is_refused(edges):
    headings = [f"{edges[0]} to {edges[1]}", f"{edges[1]} to {edges[2]}"]
    for stones in (wide({"Ana": [5, 15]}, headings), sheet({"Ana": [5, 15]}, edges)):
        with pytest.raises(rct.InputError, match="could mark thousands or decimals"):
            elicit(stones)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["500", "1.000", "2.000"], [500, 1000, 2000]),
        (["500", "1,000", "2,000"], [500, 1000, 2000]),
        (["0", "1.000", "1.000.000"], [0, 1000, 1_000_000]),
        (["0,5", "1.000", "2.000"], [0.5, 1000, 2000]),
        (["0", "1,000", "2,000.5"], [0, 1000, 2000.5]),
        (["0", "1 000", "2\u202f000"], [0, 1000, 2000]),
        (["0", "1'000", "2'000"], [0, 1000, 2000]),
        (["0.125", "1.125", "2.125"], [0.125, 1.125, 2.125]),
        (["0,000", "1,000", "2,000"], [0, 1, 2]),
        (["1", "1.125", "2"], [1, 1.125, 2]),
    ],
)
def test_the_rest_of_the_sheet_settles_what_a_mark_means(written, meant):
    headings = [f"{written[0]} to {written[1]}", f"{written[1]} to {written[2]}"]
    for stones in (wide({"Ana": [5, 15]}, headings), sheet({"Ana": [5, 15]}, written)):
        assert elicit(stones)["all"].stones.edges.tolist() == meant


def test_stones_with_a_mark_for_thousands_are_not_read_as_decimals():
    with pytest.raises(rct.InputError, match=r"'stones' is ambiguous: the point in 1\.500"):
        elicit(sheet({"Ana": ["500", "1.500"]}, [0, 1, 2]))


def test_numbers_beside_text_are_taken_as_they_are():
    edges = [*np.array(EDGES[:-1]) + 0.125, "inf"]
    assert elicit(sheet(PANEL, edges))["all"].stones.edges.tolist() == edges[1:-1]


def test_a_file_read_with_the_wrong_separator_is_refused_for_that():
    with pytest.raises(rct.InputError, match="sep="):
        elicit(pd.DataFrame({"expert;0 to 1;1 to 2": ["Ana;5;15"]}))


def test_like_names_with_overlapping_bins_of_their_own_are_two_experts():
    stones = pd.concat([sheet({"Ana": [10, 10]}, [0, 2, 4]), sheet({"Anna": [5, 25]}, [1, 2, 3])])
    assert list(elicit(stones)["all"].experts) == ["Ana", "Anna"]
