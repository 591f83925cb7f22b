"""Exported tables compile, fit the page, and print what the user wrote."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from tests.trials import firms

pytestmark = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="pdflatex or pdftotext is not on PATH; scripts/install_latex installs them",
)

AWKWARD = "95% of $5 & #1 a_b {c} <d> e|f g\\h [i] j--k"
SYMBOLS = "β ≥ \u22121 Bogotá \x07"
# These fonts let the PDF's text be read back.
FONTS = r"\usepackage[T1]{fontenc}\usepackage{lmodern}"


def compiled(folder, tables, packages=""):
    """The text of the PDF, and pdfLaTeX's log."""
    preamble = r"\documentclass{article}\usepackage{booktabs}" + packages
    body = "\\clearpage\n".join(tables)
    (folder / "paper.tex").write_text(
        f"{preamble}\n\\begin{{document}}\n{body}\\end{{document}}\n", encoding="utf-8"
    )
    command = [
        "pdflatex",
        "-interaction=nonstopmode",
        "-halt-on-error",
        "-no-shell-escape",
        "paper.tex",
    ]
    run = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=120
    )
    assert run.returncode == 0, run.stdout[-1500:]
    text = subprocess.run(
        ["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, capture_output=True, check=True
    )
    return " ".join(text.stdout.decode().split()), run.stdout


@pytest.fixture(scope="module")
def tables():
    frame = firms().assign(profit=lambda d: 30_000 * d.y, female=lambda d: d.index // 2 % 2)
    options = {"labels": {"profit": "Profit ($)", "x": SYMBOLS}, "seed": 1}
    of_effects = {"controls": {"0% controls": "", "Some": "x"}, "redraws": 100, **options}
    return [
        rct.effects_table(["profit", "y"], "treat * female", frame, layout="columns", **of_effects),
        rct.effects_table(["profit", "y"], "treat", frame, **of_effects),
        rct.balance("~ x + C(arm)", frame, percentiles=[25, 50, 75], draws=100, **options),
        rct.fit(
            "y ~ treat * female + (1|strata)", frame, treatment=["treat", "female"], seed=1
        ).rct.summary(),
    ]


def test_the_papers_tables_compile_with_booktabs_alone(tables, tmp_path):
    exports = [
        table.to_latex(**options)
        for table in tables
        for options in ({}, {"caption": "95% intervals"})
    ]
    text, _ = compiled(tmp_path, exports)
    estimate, error = tables[0]["profit"].iloc[:2]
    for shown in (
        "Table 4: 95% intervals",
        "Panel A. 0% controls",
        f"Treatment {estimate:,.0f} ",
        f"({error:,.0f})",
    ):
        assert shown in text


def test_with_graphicx_no_table_is_wider_than_the_text(tables, tmp_path):
    exports = [table.to_latex(caption="Effects") for table in tables]
    assert "Overfull \\hbox" in compiled(tmp_path, exports)[1]
    assert "Overfull \\hbox" not in compiled(tmp_path, exports, r"\usepackage{graphicx}")[1]


def test_users_text_is_printed_as_written_wherever_it_goes(tmp_path):
    frame = pd.DataFrame({"share": [0.25], "gap": [np.nan]}, index=[AWKWARD])
    table = rct.as_table(frame, notes=AWKWARD)
    exports = [
        table.to_latex(caption=(AWKWARD, AWKWARD), header=["a", AWKWARD], label="tab:a_b"),
        table.to_latex(caption=AWKWARD, float_format="{:.0%}".format, na_rep="n_a"),
        table.to_latex(caption=AWKWARD, formatters={"share": "${:.1f}".format}),
    ]
    text, _ = compiled(tmp_path, exports, FONTS + r"\usepackage{graphicx}")
    assert text.count(AWKWARD) == 3 * 3 + 1
    assert "25% n_a" in text
    assert "$0.2" in text


def test_a_negative_number_has_a_minus_sign_and_a_hyphen_stays_one(tmp_path):
    frame = pd.DataFrame(
        {"mean": [-1.25], "lower": [-2.5], "upper": [-0.5]}, index=["aged 18-24, wave-2, week -2"]
    )
    table = rct.as_table(frame, notes="From -3 (-.5 to 1).")
    table.attrs["beneath"] = {"mean": ["lower", "upper"]}
    text, _ = compiled(tmp_path, [table.to_latex(), table.to_latex(float_format="%.1e")], FONTS)
    text = text.replace("\N{MINUS SIGN}", "~")
    for shown in (
        "aged 18-24, wave-2, week ~2 ~1.25",
        "[~2.50, ~0.50]",
        "From ~3 (~.5 to 1)",
        "~5.0e~01",
    ):
        assert shown in text
