"""Lay out the economics journals' table: a column for each outcome, and each estimate
above its error, in panels.
"""

import re
import string

import pandas as pd

from bayesrct.core.headings import stem_of

# What a line of the table is.
_NUMBERS = "numbers"
_HEADING = "heading"
_ESTIMATE = "estimate"
_DETAIL = "detail"
_FOOT = "foot"


def with_panels(text: pd.DataFrame, names: pd.Index) -> tuple[pd.DataFrame, list[str]]:
    """The lines that a paper prints, and what each is.

    `text` has the labels, and `names` is the table's own index.
    """
    blank = [""] * text.shape[1]
    lines = [(_NUMBERS, "", [f"({at + 1})" for at in range(text.shape[1])])]
    panels: list[str] = []
    stems = [stem_of(statistic) for _, _, statistic in names]
    cells = text.to_numpy().tolist()
    last_term = None
    for at, (panel, term, statistic) in enumerate(text.index):
        if panel and panel not in panels:
            lines.append(
                (_HEADING, f"Panel {string.ascii_uppercase[len(panels) % 26]}. {panel}", blank)
            )
            panels.append(panel)
        if not term:
            lines.append((_FOOT, statistic, cells[at]))
            continue
        is_new_term = (panel, term) != last_term
        last_term = (panel, term)
        before = None if is_new_term else stems[at - 1]
        if is_new_term and stems[at] != "ols":
            lines.append((_ESTIMATE, term, blank))
        if is_new_term and stems[at] == "ols":
            lines.append((_ESTIMATE, term, cells[at]))
        elif stems[at] == f"{before}_se":
            lines.append((_DETAIL, "", [cell and f"({cell})" for cell in cells[at]]))
        elif (before, stems[at]) == ("lower", "upper"):
            ends = zip(cells[at - 1], cells[at], strict=True)
            lines[-1] = (_DETAIL, "", [lower and f"[{lower}, {upper}]" for lower, upper in ends])
        else:
            lines.append((_DETAIL, statistic, cells[at]))
    parts, labels, rows = zip(*lines, strict=True)
    frame = pd.DataFrame(list(rows), list(labels), text.columns.rename(None), dtype=object)
    return frame, list(parts)


def latex_of_panels(latex: str, parts: list[str]) -> str:
    """Add rules, italics and indents to the LaTeX that pandas wrote of those lines."""
    if not parts:
        return latex
    lines = latex.splitlines()
    last = max(at for at, line in enumerate(lines) if line.endswith(r"\\"))
    first = last + 1 - len(parts)
    for at, part in enumerate(parts, start=first):
        before = parts[max(at - first - 1, 0)]
        if part == _HEADING:
            label, *blanks = lines[at].split(" & ")
            lines[at] = rf"\multicolumn{{{1 + len(blanks)}}}{{l}}{{\textit{{{label}}}}} \\"
        if part == _DETAIL:
            lines[at] = rf"\quad {lines[at]}"
        if part == _FOOT and before != _FOOT:
            lines[at] = f"\\midrule\n{lines[at]}"
        elif part in (_HEADING, _ESTIMATE) and before not in (_HEADING, _NUMBERS):
            lines[at] = f"\\addlinespace\n{lines[at]}"
    # The columns' numbers belong with their headings.
    if lines[first - 1] == r"\midrule":
        lines[first - 1], lines[first] = lines[first], lines[first - 1]
    return "\n".join(lines) + "\n"


def html_of_panels(html: str, parts: list[str]) -> str:
    """The same for HTML."""
    if not parts:
        return html
    head, tag, body = html.partition("<tbody>")
    start, *rows = re.split("(?=<tr>)", body.replace("text-align: right", "text-align: center"))
    for at, part in enumerate(parts):
        if part == _HEADING:
            rows[at] = rows[at].replace(
                "font-weight: normal", "font-weight: normal; font-style: italic"
            )
        if part == _DETAIL:
            rows[at] = rows[at].replace(
                "font-weight: normal", "font-weight: normal; text-indent: 1em"
            )
        if part == _FOOT and parts[at - 1] != _FOOT:
            rows[at] = rows[at].replace("<tr>", '<tr style="border-top: 1px solid">')
    return head.replace("text-align: right", "text-align: center") + tag + start + "".join(rows)
