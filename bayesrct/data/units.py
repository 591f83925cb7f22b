"""The frame's own index, held as plain arrays so that a saved result can give it back."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

# xarray keeps the levels of an index beside a result's own names, and refuses a clash.
_TAKEN = ("unit", "chain", "draw", "individual_effect", "cate", "estimate", "se", "lower", "upper")


@dataclass(frozen=True)
class Units:
    """The labels of the rows analysed: one array for each level of the index."""

    names: tuple[str | None, ...]
    levels: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, index: pd.Index) -> "Units":
        """Copy an index. Labels that are neither numbers nor plain dates become text."""
        levels = [
            index.get_level_values(level).to_numpy(copy=True) for level in range(index.nlevels)
        ]
        return cls(
            tuple(None if name is None else str(name) for name in index.names),
            tuple(plain(level) for level in levels),
        )

    def index(self) -> pd.Index:
        """Rebuild the index."""
        if len(self.levels) == 1:
            return pd.Index(self.levels[0], name=self.names[0])
        return pd.MultiIndex.from_arrays(self.levels, names=self.names)


def plain(labels: np.ndarray) -> np.ndarray:
    """Labels as NetCDF can hold them. One at a time, since NumPy would unpack a tuple."""
    return np.array([str(label) for label in labels], str) if labels.dtype == object else labels


def by_unit(index: pd.Index) -> xr.Coordinates:
    """The frame's index as the `unit` coordinate of a result."""
    if isinstance(index, pd.MultiIndex):
        names = [f"{name}_" if name in _TAKEN else name for name in index.names]
        return xr.Coordinates.from_pandas_multiindex(index.set_names(names), "unit")
    return xr.Coordinates({"unit": index.rename("unit")})
