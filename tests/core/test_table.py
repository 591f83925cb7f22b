import csv
import io
from html.parser import HTMLParser

import numpy as np
import openpyxl
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import bayesrct as rct
from bayesrct.core.escaping import for_latex
from bayesrct.core.table import Table, TableColumn
from tests.trials import firms, households

LABELS = ["$5 or $10", "a_b_c", "<b>x</b>", "50% & up", "a|*b*"]


@pytest.fixture(scope="module")
def fit():
    return rct.fit(
        "y ~ treat + (treat | site)",
        households().assign(site=lambda d: np.array(LABELS)[d.site]),
        seed=1,
    )


def shown_text(page):
    found, parser = [], HTMLParser()
    parser.handle_data = found.append
    parser.feed(page)
    return found


@pytest.mark.parametrize(
    "render",
    [
        lambda t: t.to_html(),
        lambda t: MarkdownIt("js-default", {"html": True}).render(t.to_markdown()),
    ],
)
def test_labels_come_back_from_html_and_markdown_as_they_were_written(fit, render):
    summary = shown_text(render(fit.rct.summary()[["mean", "sd"]].round(2)))
    probabilities = shown_text(render(rct.as_table(fit.rct.prob_exceeds([0, 1], of="sites"))))
    for label in LABELS:
        assert f"Site effect: {label}" in summary
        assert label in probabilities


def test_latex_escapes_labels_and_keeps_its_columns(fit):
    latex = fit.rct.summary().to_latex()
    for escaped in (
        r"\$5 or \$10",
        r"a\_b\_c",
        r"\textless{}b\textgreater{}",
        r"50\% \& up",
        "OLS SE",
    ):
        assert escaped in latex
    assert (
        len(
            {
                line.replace(r"\&", "").count("&")
                for line in latex.splitlines()
                if line.endswith(r"\\")
            }
        )
        == 1
    )
    assert "Control mean" in rct.as_table(fit.rct.pooling()).to_latex()


FORMULAS = ["=1+1", "+A1", "-10 to 0", "@SUM(A1)", " =A1"]


def everywhere(label):
    """A table with the label in its cells of every type, in each level of its index and
    columns, and as their names.
    """
    cells = {
        label: [label],
        "category": pd.Categorical([label]),
        "object": pd.array([label], dtype=object),
        "number": [-1.5],
    }
    index = pd.MultiIndex.from_tuples([(label, label)], names=[label, None])
    return rct.as_table(pd.DataFrame(cells, index=index))


def from_markdown(text):
    return shown_text(MarkdownIt("js-default", {"html": True}).render(text))


@pytest.mark.parametrize("label", [*LABELS, "[a](b)", "back\\slash", "007", "it's `x`"])
@pytest.mark.parametrize("options", [{}, {"floatfmt": ".2f"}])
def test_a_label_stays_text_in_every_column_of_markdown_and_html(label, options):
    table = everywhere(label)
    assert from_markdown(table.to_markdown(**options)).count(label) == 7
    assert from_markdown(table[label].to_markdown(**options)).count(label) == 5
    assert shown_text(table.to_html()).count(label) == 7


def test_labels_that_are_not_strings_are_escaped_and_never_rounded():
    table = rct.as_table(
        pd.DataFrame({"bin": pd.cut([1], [0, 5], right=False), "of": [["*a*"]]}, index=[1234.5])
    )
    assert {"[0, 5)", "['*a*']", "1234.5"} <= set(from_markdown(table.to_markdown()))
    assert "{}[0, 5)" in table.to_latex(index=False)


def test_latex_escapes_every_column_and_takes_columns_by_their_own_names():
    table = everywhere("a_b")
    assert table.to_latex().count(r"a\_b") == 7
    assert "a_b" not in table["a_b"].to_latex()
    numbers = rct.as_table(pd.DataFrame({"ols_se": [0.5], "other": [1]}))
    assert "0 & half" in numbers.to_latex(
        columns=["ols_se"], formatters={"ols_se": lambda value: "half"}
    )


@pytest.mark.parametrize("label", FORMULAS)
def test_no_label_becomes_a_formula_in_csv_or_the_clipboard(label, monkeypatch):
    copied = []
    monkeypatch.setattr("pandas.io.clipboard.clipboard_set", copied.append)
    table = everywhere(label)
    for part, count in ((table, 7), (table[label], 5)):
        part.to_clipboard()
        for text, separator in ((part.to_csv(), ","), (copied[-1], "\t")):
            cells = [
                cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row
            ]
            assert cells.count(f"'{label}") == count
            assert label not in cells
    assert table.iloc[0, 0] == label


def test_numbers_and_dates_go_into_csv_as_pandas_writes_them():
    frame = pd.DataFrame(
        {"x": [-1 / 3, np.nan], "n": [-2, 3], "text": ["-1.5e-3", None], "mixed": [-4, "a"]},
        [-1, -2],
    )
    frame["day"] = pd.to_datetime(["2020-01-31", None])
    for options in ({}, {"float_format": "%.2f", "date_format": "%d/%m/%Y", "na_rep": "NA"}):
        assert rct.as_table(frame).to_csv(**options) == frame.to_csv(**options)


@pytest.mark.parametrize("label", FORMULAS)
def test_no_label_becomes_a_formula_in_a_workbook(label, tmp_path):
    table = everywhere(label)
    for part in (table[label], table):
        part.to_excel(tmp_path / "table.xlsx")
        cells = [
            cell for row in openpyxl.load_workbook(tmp_path / "table.xlsx").active for cell in row
        ]
        assert {cell.data_type for cell in cells if label in str(cell.value)} == {"s"}
    assert cells[-1].value == -1.5


def test_every_public_table_keeps_labels_as_text(fit):
    small = rct.fit("y ~ treat + ridge(x)", firms(), seed=1, draws=500)
    forest = rct.causal_forest("y ~ x + one", firms().assign(one=1), n_trees=50, seed=1)
    tables = [
        fit.rct.summary(),
        small.rct.predictive_check(),
        small.rct.ridge_coefficients(),
        rct.Model("y ~ treat", firms()).priors,
        rct.MetaModel("estimate ~ 1 + (1|school)", rct.datasets.eight_schools()).priors,
        rct.site_estimates("y ~ treat", households()),
        rct.compare_fits({"=a": small, "=b": small}),
    ]
    assert [type(table) for table in tables] == [Table] * len(tables)
    assert type(forest.hte.screened()) is TableColumn


def estimates(**options):
    frame = pd.DataFrame(
        {
            "ols": [1145.2, -0.00001],
            "ols_se": [254.3, 0.034],
            "p_value": [1e-5, 0.5],
            "n": [5513, 12],
        },
        index=["loans", "region[n_1]"],
    )
    return rct.as_table(frame, **options)


def cells_of(markdown):
    return [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in markdown.splitlines()
        if line.startswith("|")
    ]


def test_an_export_has_readable_labels_and_decimals_by_each_rows_error_and_the_table_keeps_its_names():
    table = estimates(
        labels={"loans": "Loans taken", "region": "Region", "n": "Households", "unused": ""}
    )
    heading, _, first, second = cells_of(table.to_markdown())
    assert heading == ["", "OLS", "OLS SE", "p", "Households"]
    assert first == ["Loans taken", "1,145", "254", "\\<0.001", "5,513"]
    assert second == ["Region: n\\_1", "0.000", "0.034", "0.500", "12"]
    assert table.loc["loans", "ols_se"] == 254.3
    assert table.to_csv().startswith(",ols,ols_se,p_value,n")
    assert [row[1] for row in cells_of(table.T.to_markdown())[2:]] == first[1:]


def test_decimals_follow_the_user_and_never_hide_a_row_in_other_units():
    assert cells_of(estimates(decimals=1).to_markdown())[2][1:4] == ["1,145.2", "254.3", "\\<0.001"]
    assert cells_of(estimates().round(2).to_markdown())[3][2] == "0.03"
    table = estimates()
    table.loc["region[n_1]", "ols_se"] = 0.000034
    assert [row[1:3] for row in cells_of(table.to_markdown())[2:]] == [
        ["1,145", "254"],
        ["-0.000010", "0.000034"],
    ]


def test_errors_and_intervals_are_printed_beneath_their_estimates():
    table = estimates(decimals=1).assign(mean=1.0, lower=-2.0, upper=3.0)
    table.attrs["beneath"] = {"ols": ["ols_se"], "mean": ["lower", "upper"]}
    assert " & (254.3) &  &  & {}[$-$2.0, 3.0] \\\\" in table.to_latex()
    assert "OLS SE" in table[["ols_se", "mean", "lower"]].to_latex()


@pytest.mark.parametrize("label", [*LABELS, "=1+1"])
def test_labels_and_notes_stay_text_beneath_every_export(label, tmp_path):
    table = estimates(labels={"loans": label, "ols": label}, notes=label)
    for shown in (shown_text(table.to_html()), from_markdown(table.to_markdown())):
        assert shown.count(label) == 2
        assert f"Notes: {label}" in shown
    table.to_latex(tmp_path / "table.tex", caption="Effects")
    latex = (tmp_path / "table.tex").read_text()
    assert (
        latex.index("end{tabular}")
        < latex.index(f"Notes: {for_latex(label)}")
        < latex.index("end{table}")
    )

    table.to_excel(tmp_path / "table.xlsx", startrow=1, startcol=2)
    sheet = openpyxl.load_workbook(tmp_path / "table.xlsx").active
    assert [sheet[place].value.removeprefix("'") for place in ("D2", "C3", "C6")] == [label] * 3
    assert {sheet[place].data_type for place in ("D2", "C3", "C6")} == {"s"}
    assert (sheet["E3"].value, sheet["E3"].number_format, sheet["E4"].number_format) == (
        254.3,
        "#,##0",
        "#,##0.000",
    )


def test_a_table_with_no_rows_or_with_levels_exports(tmp_path):
    levels = pd.concat({"paper": estimates(), "ours": estimates()}, axis=1)
    for table in (estimates().iloc[:0], levels, levels.T, estimates()[[]]):
        assert all(
            [table.to_latex(), table.to_html(), table._repr_html_(), table.to_markdown() + "."]
        )
        table.to_excel(tmp_path / "table.xlsx")


def test_an_interval_with_no_error_beside_it_keeps_its_ends_apart():
    table = rct.as_table(
        pd.DataFrame(
            {"mean": [1000.2123, 28680.227], "lower": [1000.1, 6012], "upper": [1000.3, 51348]}
        )
    )
    rows = [row[1:] for row in cells_of(table.to_markdown())[2:]]
    assert rows == [["1,000.212", "1,000.100", "1,000.300"], ["28,680", "6,012", "51,348"]]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("effect[assigned+pct0[0.75]]", "Effect: Offered and pct0 = 0.75"),
        (
            "interaction[assigned:pct0[0.75]]",
            "Interaction: Offered \N{MULTIPLICATION SIGN} pct0 = 0.75",
        ),
        ("effect[cash, region=north]", "Effect: cash, Region = north"),
        ("assigned:region[north]", "Offered \N{MULTIPLICATION SIGN} Region: north"),
        ("sd(assigned|region)", "SD of Offered across Region"),
        ("site effect[K+L]", "Site effect: K+L"),
        ("effect[65+]", "Effect: 65+"),
        ("age[[0, 5)]", "age: [0, 5)"),
    ],
)
def test_a_summarys_rows_are_exported_as_words_and_keep_their_names_on_the_screen(name, words):
    table = rct.as_table(pd.DataFrame({"mean": 1.0}, index=["effect", name]))
    assert name in repr(table)
    assert words in shown_text(
        rct.as_table(table, labels={"assigned": "Offered", "region": "Region"}).to_html()
    )


def test_text_given_to_an_export_stays_text_too(tmp_path):
    table = estimates()[["ols"]].assign(missing=np.nan)
    markdown = from_markdown(table.to_markdown(headers=["*a*", "b|c", "<d>"], na_rep="_e_"))
    assert {"*a*", "b|c", "<d>", "_e_"} <= set(markdown)
    as_formulas = {"header": ["=1", "=2"], "index_label": "=3", "na_rep": "=4"}
    assert all(f"'={number}" in table.to_csv(**as_formulas) for number in "1234")
    rct.as_table(table, labels={"loans": "a\x07b"}).to_excel(tmp_path / "table.xlsx", **as_formulas)
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "table.xlsx").active for cell in row]
    assert "f" not in {cell.data_type for cell in cells}


def test_latex_escapes_a_caption_unless_told_that_it_is_latex():
    assert r"\caption{95\% intervals}" in estimates().to_latex(caption="95% intervals")
    assert r"\caption{$\tau$}" in estimates().to_latex(caption=r"$\tau$", escape=False)
    with pytest.raises(rct.InputError, match="key for"):
        estimates().to_latex(caption="Effects", label="tab:95%")
