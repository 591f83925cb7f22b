"""Save and load any result as one NetCDF file. Nothing is pickled, and loading runs no formula."""

import io
import json
import os
import tempfile
from pathlib import Path

import pandas as pd
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.readable import prints_as_tables
from bayesrct.data.units import plain
from bayesrct.heterogeneity.rules import Policy
from bayesrct.io import checksum, damage, format_1, format_2

FORMAT_VERSION = 3
_VERSION = "bayesrct_format"
# Set where the tree only wraps another kind of result, such as a comparison of priors.
_WRAPPED = "bayesrct_wraps"
_UNNAMED = "bayesrct_values"
_LEVELS = "bayesrct_levels"

Result = xr.DataTree | xr.Dataset | xr.DataArray | Policy


@checks_keywords
def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a fit, a forest or any other result to one NetCDF file.

    A saved fit or forest holds unit-level data: each unit's outcome, arm, covariates, groups and
    index label. Share it as you would the microdata.

    Parameters
    ----------
    result : DataTree, Dataset, DataArray or Policy
        What a call of this package returned.
    path : str or Path
        The file to write, in a folder that exists. If the write fails, a file already there stays
        whole.

    Examples
    --------
    >>> import tempfile
    >>> check = rct.check_realised(
    ...     {"firms": rct.ElicitedPrior(w=1, mu=0.6, sigma=0.1)}, realised=0.83
    ... )
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rct.save(check, f"{folder}/take_up.nc")
    """
    tree = _as_tree(result)
    tree.attrs = {**tree.attrs, _VERSION: FORMAT_VERSION}
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Can't save to {str(path)!r}: the folder {str(target.parent)!r} does not exist."
        )
    # Through memory, since HDF5 can crash the process when the disk fills under it.
    content = tree.to_netcdf(engine="h5netcdf")
    _write_whole(target, content)


@checks_keywords
@prints_as_tables
def load(path: str | os.PathLike[str]) -> Result:
    """Read a result that `rct.save` wrote, whole, into memory.

    Parameters
    ----------
    path : str or Path
        A file from this release or an earlier one. A file that has changed since it was saved is
        refused.

    Returns
    -------
    DataTree, Dataset, DataArray or Policy
        The result as it was saved. It answers every question that the original did.

    Examples
    --------
    >>> import tempfile
    >>> check = rct.check_realised(
    ...     {"firms": rct.ElicitedPrior(w=1, mu=0.6, sigma=0.1)}, realised=0.83
    ... )
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rct.save(check, f"{folder}/take_up.nc")
    ...     loaded = rct.load(f"{folder}/take_up.nc")
    >>> loaded.equals(check)
    True
    """
    tree = _read_tree(path)
    if _WRAPPED in tree.attrs:
        return _unwrapped(tree)
    return tree


def _as_tree(result: Result) -> xr.DataTree:
    """A tree that can be changed without changing the result."""
    if isinstance(result, xr.DataTree):
        return result.copy()
    if isinstance(result, xr.Dataset):
        data = result
    elif isinstance(result, Policy):
        data = result.dataset
    elif isinstance(result, xr.DataArray):
        data = result.to_dataset(name=result.name or _UNNAMED)
    else:
        raise InputError(
            f"rct.save takes an xarray result first and then a path, not {type(result).__name__}. "
            "For a table, such as a summary, save its fit or use .to_csv()."
        )
    tree = xr.DataTree.from_dict({"result": _with_plain_labels(data)})
    tree.attrs[_WRAPPED] = "Dataset" if isinstance(result, xr.Dataset) else type(result).__name__
    return tree


def _with_plain_labels(data: xr.Dataset) -> xr.Dataset:
    """NetCDF has no MultiIndex, so its levels are kept apart.

    Labels other than numbers and plain dates become text.
    """
    levels = {}
    for name, index in data.indexes.items():
        if isinstance(index, pd.MultiIndex) and name in data.dims:
            levels[name] = list(index.names)
    data = data.reset_index(list(levels)).assign_attrs({_LEVELS: json.dumps(levels)})

    coords = {}
    for name, coord in data.coords.items():
        if coord.ndim == 1:
            labels = plain(coord.to_index().to_numpy())
            coords[name] = (coord.dims, labels, coord.attrs)
    return data.assign_coords(coords)


def _unwrapped(tree: xr.DataTree) -> Result:
    """The result that `_as_tree` wrapped."""
    data = tree["result"].to_dataset()
    levels = json.loads(data.attrs.pop(_LEVELS))
    data = data.set_index(levels)
    if tree.attrs[_WRAPPED] == "Dataset":
        return data
    if tree.attrs[_WRAPPED] == "Policy":
        return Policy(data)
    (array,) = data.data_vars.values()
    return array.rename(None) if array.name == _UNNAMED else array


def _write_whole(target: Path, content: bytes | memoryview) -> None:
    """Write a draft beside the target, with its checksum, and let it take the target's
    place only once it is whole.
    """
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".bayesrct-") as folder:
        draft = Path(folder) / "result.nc"
        with draft.open("wb") as file:
            file.write(content)
            file.write(checksum.checksum_line(content))
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def _read_tree(path: str | os.PathLike[str]) -> xr.DataTree:
    """A file's tree, checked and in the current format."""
    name = repr(str(path))
    damaged = InputError(
        f"{name} is not a whole NetCDF file as rct.save writes it: it was cut short, damaged or "
        "changed, or rct.save did not write it. Use another copy, or fit and save again."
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
        raise InputError(
            f"{name} is a NetCDF file, but rct.save did not write it. Open it with xarray."
        )
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{name} has format version {version}, from a newer bayesrct; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade bayesrct."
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
    if version <= 2:
        format_2.upgrade(tree)
    return tree
