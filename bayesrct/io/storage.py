"""Save and load any result as one NetCDF file. Nothing is pickled, and loading runs no formula."""

import io
import json
import os
import tempfile
from pathlib import Path

import pandas as pd
import xarray as xr

from bayesrct.core.keywords import checks_keywords
from bayesrct.data.units import plain
from bayesrct.errors import InputError
from bayesrct.io import checksum, damage, format_1

FORMAT_VERSION = 2
_VERSION = "bayesrct_format"
# Set where the tree only wraps a Dataset or a DataArray, such as a comparison of priors.
_WRAPPED = "bayesrct_wraps"
_UNNAMED = "bayesrct_values"
_LEVELS = "bayesrct_levels"

Result = xr.DataTree | xr.Dataset | xr.DataArray


@checks_keywords
def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a fit, a forest or any other result to `path`. If the write fails, a file already there stays whole.

    A saved fit or forest holds unit-level data: each unit's outcome, arm, covariates, groups and index label.
    """
    if isinstance(result, xr.DataTree):
        tree = result.copy()
    elif isinstance(result, xr.Dataset | xr.DataArray):
        data = result if isinstance(result, xr.Dataset) else result.to_dataset(name=result.name or _UNNAMED)
        tree = xr.DataTree.from_dict({"result": _with_plain_labels(data)})
        tree.attrs[_WRAPPED] = type(result).__name__
    else:
        raise InputError(
            f"rct.save takes an xarray result first and then a path, not {type(result).__name__}. For a table, such "
            "as a summary, save its fit or use .to_csv()."
        )
    tree.attrs = {**tree.attrs, _VERSION: FORMAT_VERSION}
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Can't save to {str(path)!r}: the folder {str(target.parent)!r} does not exist.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".bayesrct-") as folder:
        draft = Path(folder) / "result.nc"
        # Through memory, since HDF5 can crash the process when the disk fills under it.
        with draft.open("wb") as file:
            content = tree.to_netcdf(engine="h5netcdf")
            file.write(content)
            file.write(checksum.checksum_line(content))
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


@checks_keywords
def load(path: str | os.PathLike[str]) -> Result:
    """Read a result that `save` wrote, whole, into memory. A file that has changed since then is refused."""
    tree = _read_tree(path)
    if _WRAPPED not in tree.attrs:
        return tree
    data = tree["result"].to_dataset()
    data = data.set_index(json.loads(data.attrs.pop(_LEVELS)))
    if tree.attrs[_WRAPPED] == "Dataset":
        return data
    (array,) = data.data_vars.values()
    return array.rename(None) if array.name == _UNNAMED else array


def _read_tree(path: str | os.PathLike[str]) -> xr.DataTree:
    """A file's tree, checked and in the current format."""
    name = repr(str(path))
    damaged = InputError(
        f"{name} is not a whole NetCDF file as rct.save writes it: it was cut short, damaged or changed, or rct.save "
        "did not write it. Use another copy, or fit and save again."
    )
    content = Path(path).expanduser().read_bytes()
    has_checksum = checksum.has_checksum(content)
    if has_checksum and not checksum.matches_checksum(content):
        raise damaged
    if not has_checksum and damage.has_broken_heap(content):
        raise damaged
    try:
        tree = xr.load_datatree(io.BytesIO(content), engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise damaged from error

    version = tree.attrs.pop(_VERSION, None)
    if version is None:
        raise InputError(f"{name} is a NetCDF file, but rct.save did not write it. Open it with xarray.")
    if version not in (1, FORMAT_VERSION):
        raise InputError(
            f"{name} has format version {version}, from a newer bayesrct; this one reads up to {FORMAT_VERSION}. "
            "Upgrade bayesrct."
        )
    if version == 1:
        if damage.has_zeroed_values(tree):
            raise damaged
        try:
            format_1.upgrade(tree)
        except json.JSONDecodeError as error:
            raise damaged from error
    elif not has_checksum:
        raise damaged
    return tree


def _with_plain_labels(data: xr.Dataset) -> xr.Dataset:
    """NetCDF has no MultiIndex, so its levels are kept apart. Labels other than numbers and plain dates become text."""
    levels = {
        name: list(index.names)
        for name, index in data.indexes.items()
        if isinstance(index, pd.MultiIndex) and name in data.dims
    }
    data = data.reset_index(list(levels)).assign_attrs({_LEVELS: json.dumps(levels)})
    labels = {name: coord.to_index().to_numpy() for name, coord in data.coords.items() if coord.ndim == 1}
    return data.assign_coords({name: (data[name].dims, plain(kept), data[name].attrs) for name, kept in labels.items()})
