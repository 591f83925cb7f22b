"""Put the panels of a table of effects together, with the outcomes in rows or in columns."""

from collections.abc import Mapping

import pandas as pd

from bayesrct.core.table import Table
from bayesrct.report import table_notes as wording

_OF_OUTCOME = ("control_mean", "n", "n_units", "n_clusters")
# The name of the one panel of a table that has no others.
ONLY_PANEL = ""


def outcomes_in_rows(panels: Mapping[str, Table]) -> Table:
    """A row for each panel, outcome and arm."""
    if list(panels) == [ONLY_PANEL]:
        return panels[ONLY_PANEL]
    table = Table(pd.concat(panels, names=["panel"]))
    table.attrs = next(iter(panels.values())).attrs | {"notes": _notes(panels)}
    return table


def outcomes_in_columns(panels: Mapping[str, Table]) -> Table:
    """A row for each panel, term and statistic.

    The control mean and the counts come last, and have no term.
    """
    first = next(iter(panels.values()))
    outcomes = first.index.unique("outcome")
    of_outcome = [name for name in _OF_OUTCOME if name in first.columns]
    feet = {
        name: panel[of_outcome].groupby("outcome", sort=False).first().T
        for name, panel in panels.items()
    }
    share_a_foot = all(foot.equals(next(iter(feet.values()))) for foot in feet.values())

    blocks = {}
    for name, panel in panels.items():
        for term, rows in panel.drop(columns=of_outcome).groupby("term", sort=False):
            blocks[name, term] = rows.droplevel("term").T.dropna(how="all")
        if not share_a_foot:
            blocks[name, ""] = feet[name]
    if share_a_foot:
        blocks[ONLY_PANEL, ""] = next(iter(feet.values()))
    table = Table(
        pd.concat(blocks, names=["panel", "term", "statistic"])
        .reindex(columns=outcomes)
        .astype(float)
    )
    table.attrs = {"notes": _notes(panels), "labels": first.attrs["labels"]}
    return table


def _notes(panels: Mapping[str, Table]) -> list[str]:
    """The notes that all panels have, and then each panel's own."""
    notes = {name: panel.attrs["notes"] for name, panel in panels.items()}
    shared = [
        note for note in next(iter(notes.values())) if all(note in own for own in notes.values())
    ]
    own_text = {
        name: " ".join(note for note in own if note not in shared) for name, own in notes.items()
    }
    return shared + [
        str(wording.of_panel(panel=name, text=text)) for name, text in own_text.items() if text
    ]
