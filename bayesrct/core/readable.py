"""A Dataset of a few figures, which prints them all as tables."""

import html
import textwrap
from collections.abc import Iterable
from typing import Any

import xarray as xr

from bayesrct.core.notes import Note
from bayesrct.core.table import Table

# Past this many values in a variable, as after arithmetic with draws, xarray's abridged form is the better one.
_MOST_VALUES = 5000


class ReadableDataset(xr.Dataset):
    """A Dataset in all but how it prints: a table for the variables of each shape, then ``attrs["notes"]``."""

    __slots__ = ()

    def __repr__(self) -> str:
        tables = _tables(self)
        if not tables:
            return super().__repr__()
        notes = "\n".join(textwrap.fill(note, 110, subsequent_indent="  ") for note in _notes(self))
        return "\n\n".join([*map(repr, tables), notes]).rstrip()

    def _repr_html_(self) -> str:
        tables = _tables(self)
        if not tables:
            return super()._repr_html_()
        notes = (f"<p>{html.escape(note)}</p>" for note in _notes(self))
        return "".join([*(table._repr_html_() for table in tables), *notes])


def readable(result: xr.Dataset, notes: Iterable[Note]) -> xr.Dataset:
    """The same Dataset, printing as tables with these notes beneath."""
    return ReadableDataset(result.data_vars, result.coords, result.attrs | {"notes": [str(note) for note in notes]})


def _notes(result: xr.Dataset) -> list[str]:
    return list(result.attrs.get("notes", []))


def _tables(result: xr.Dataset) -> list[Table]:
    """No tables if the values are too many to read."""
    if any(variable.size > _MOST_VALUES for variable in result.data_vars.values()):
        return []
    by_shape: dict[frozenset[Any], list[Any]] = {}
    for name, variable in result.data_vars.items():
        by_shape.setdefault(frozenset(variable.dims), []).append(name)
    tables = []
    for dims, names in by_shape.items():
        if dims:
            frame = result[names].to_dataframe(dim_order=result[names[0]].dims)
            tables.append(Table(frame[names]))
        else:
            tables.append(Table({"value": {name: result[name].item() for name in names}}))
    return tables
