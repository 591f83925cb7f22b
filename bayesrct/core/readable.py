"""A Dataset of figures that prints as tables, where xarray would abridge it."""

import functools
import html
import textwrap
from collections.abc import Callable
from typing import Any, cast

import xarray as xr

from bayesrct.core.table import Table, format_number

_MOST_ROWS = 120


class ReadableDataset(xr.Dataset):
    """A Dataset in all but how it prints: a table for the variables of each shape, and its `attrs`
    beneath.

    One that has gained draws, by arithmetic, prints as xarray's do.
    """

    __slots__ = ()

    def __repr__(self) -> str:
        if not _is_of_figures(self):
            return super().__repr__()
        lines = (textwrap.fill(line, 110, subsequent_indent="  ") for line in _lines_beneath(self))
        return "\n\n".join([*map(repr, _tables(self)), "\n".join(lines)]).rstrip()

    def _repr_html_(self) -> str:
        if not _is_of_figures(self):
            return super()._repr_html_()
        lines = (f"<p>{html.escape(line)}</p>" for line in _lines_beneath(self))
        return "".join([*(table._repr_html_() for table in _tables(self)), *lines])


def prints_as_tables[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public call, so that a Dataset that it returns is a `ReadableDataset`,
    unless it holds draws.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        result = function(*args, **kwargs)
        if not isinstance(result, xr.Dataset) or not _is_of_figures(result):
            return result
        # The constructor would put the variables and coordinates in another order.
        readable: xr.Dataset = result.copy()
        readable.__class__ = ReadableDataset
        return cast("R", readable)

    return call


def _is_of_figures(result: xr.Dataset) -> bool:
    return bool(result.data_vars) and "draw" not in result.dims


def _lines_beneath(result: xr.Dataset) -> list[str]:
    """The coordinates that are single values, the attributes, and the notes."""
    attrs = {
        name: label.values[()] for name, label in result.coords.items() if not label.dims
    } | result.attrs
    notes = attrs.pop("notes", [])
    facts = [
        f"{name}: {format_number(value) if isinstance(value, float) else value}"
        for name, value in attrs.items()
    ]
    return [*facts, notes] if isinstance(notes, str) else [*facts, *notes]


def _tables(result: xr.Dataset) -> list[Table]:
    by_shape: dict[frozenset[Any], list[Any]] = {}
    for name, variable in result.data_vars.items():
        by_shape.setdefault(frozenset(variable.dims), []).append(name)
    return [_table(result[names]) for names in by_shape.values()]


def _table(alike: xr.Dataset) -> Table:
    """A column for each variable, or a row for each if they are single numbers.

    A single number has any Monte Carlo error beside it.
    """
    names = list(alike.data_vars)
    if not alike.dims:
        values = {name: alike[name].item() for name in names}
        errors = {name: values.pop(f"{name}_mcse") for name in names if f"{name}_mcse" in values}
        return Table({"value": values} | ({"mcse": errors} if errors else {}))
    frame = alike.to_dataframe(dim_order=alike[names[0]].dims)[names]
    table = Table(frame.head(_MOST_ROWS))
    if len(frame) > _MOST_ROWS:
        table.attrs["notes"] = [
            f"These are the first {_MOST_ROWS} of {len(frame):,} rows. rct.as_table shows all."
        ]
    return table
