"""Keep a model inside a result as plain arrays and JSON, so that the tree alone can be sampled
again.

Every JSON object has one of the four tags below. The names of records and their fields come from
`schema.py`.
"""

import dataclasses
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.data.units import plain
from bayesrct.engines.draws import Settings
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.posterior.schema import RECORDS, SETTINGS, Record

GROUP = "constant_data"
MODEL = "model"
OUTCOMES = "outcomes"

RECORD = "@record"
ARRAY = "@array"
TUPLE = "@tuple"
DICT = "@dict"

_STORED_NAMES = {record.dataclass: name for name, record in RECORDS.items()}


def write_model(model: BayesianModel) -> xr.Dataset:
    """The model's arrays, with its structure as JSON in the attribute `model`."""
    arrays: dict[str, xr.Variable] = {}
    structure = encode(model, path=MODEL, arrays=arrays)
    return xr.Dataset(arrays, attrs={MODEL: json.dumps(structure)})


def has_model(tree: xr.DataTree) -> bool:
    """Whether a tree keeps its model, and is more than bare draws."""
    return GROUP in tree.children and MODEL in tree[GROUP].attrs


def has_outcomes(tree: xr.DataTree) -> bool:
    """Whether a tree keeps the models of several outcomes, and so has no one model."""
    return GROUP in tree.children and OUTCOMES in tree[GROUP].attrs


def needs_one_outcome(tree: xr.DataTree) -> NotApplicableError:
    """The refusal of a question that a fit of several outcomes can't answer."""
    first = np.atleast_1d(tree["posterior"]["outcome"])[0]
    return NotApplicableError(
        "This fit has several outcomes, and that question is about one. Take it out first, as in "
        f"fit.rct.outcome({str(first)!r})."
    )


def read_model(tree: xr.DataTree) -> BayesianModel:
    """Rebuild the model that a fit answers. No formula is evaluated."""
    if has_outcomes(tree):
        raise needs_one_outcome(tree)
    if not has_model(tree):
        raise NotApplicableError(
            "This tree is not a result of rct.fit or rct.meta, or has lost its constant_data. "
            "Open a saved fit with rct.load."
        )
    return decode(tree[GROUP].attrs[MODEL], arrays=tree[GROUP].variables)


def write_settings(settings: Settings) -> str:
    """The settings as JSON, for the root attribute `settings`."""
    return json.dumps(_stored_fields(SETTINGS, settings))


def read_settings(tree: xr.DataTree) -> Settings:
    """The settings that a fit was asked for."""
    return _build(SETTINGS, json.loads(tree.attrs["settings"]))


def encode(value: Any, path: str, arrays: dict[str, xr.Variable]) -> Any:
    """What `json.dumps` can write of a value.

    Its arrays are added to `arrays`, under names that start with `path`.
    """
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, np.ndarray):
        # The trial and the model share their arrays where every row is analysed.
        for name, stored in arrays.items():
            if stored.data is value:
                return {ARRAY: name}
        dims = [f"{path}_dim_{axis}" for axis in range(value.ndim)]
        arrays[path] = xr.Variable(dims, value)
        return {ARRAY: path}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        items = [encode(item, f"{path}_{at}", arrays) for at, item in enumerate(value)]
        return {TUPLE: items} if isinstance(value, tuple) else items
    if isinstance(value, dict):
        values = encode(list(value.values()), path, arrays)
        return {DICT: list(zip(value, values, strict=True))}
    if dataclasses.is_dataclass(value):
        if type(value) not in _STORED_NAMES:
            raise TypeError(f"{type(value).__name__} has no entry in bayesrct.posterior.schema.")
        name = _STORED_NAMES[type(value)]
        encoded = {RECORD: name}
        for field, item in _stored_fields(RECORDS[name], value).items():
            encoded[field] = encode(item, f"{path}_{field}", arrays)
        return encoded
    return value


def decode(text: str, arrays: Mapping[Any, xr.Variable]) -> Any:
    """Rebuild a value from its JSON and its arrays."""

    def rebuild(stored: dict[str, Any]) -> Any:
        if ARRAY in stored:
            return plain(arrays[stored[ARRAY]].values)
        if TUPLE in stored:
            return tuple(stored[TUPLE])
        if DICT in stored:
            return dict(stored[DICT])
        name = stored.pop(RECORD)
        if name not in RECORDS:
            raise _from_newer_release([name])
        return _build(RECORDS[name], stored)

    return json.loads(text, object_hook=rebuild)


def _stored_fields(record: Record, value: Any) -> dict[str, Any]:
    """A dataclass's values by their stored names.

    One left out would silently come back as its default.
    """
    kind: Any = type(value)
    _check_listed(kind, tuple(record.attributes.values()))
    return {stored: getattr(value, attribute) for stored, attribute in record.attributes.items()}


@cache
def _check_listed(kind: Any, listed: tuple[str, ...]) -> None:
    for field in dataclasses.fields(kind):
        if field.init and field.name not in listed:
            raise TypeError(
                f"{kind.__name__}.{field.name} has no line in bayesrct.posterior.schema."
            )


def _build(record: Record, fields: dict[str, Any]) -> Any:
    if unknown := fields.keys() - record.attributes.keys():
        raise _from_newer_release(sorted(unknown))
    return record.dataclass(
        **{record.attributes[stored]: value for stored, value in fields.items()}
    )


def _from_newer_release(unknown: list[str]) -> InputError:
    return InputError(
        f"This result holds {listing(unknown)}, from a newer bayesrct. Upgrade bayesrct."
    )
