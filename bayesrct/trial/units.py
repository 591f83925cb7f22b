"""The frame's own index, held as plain arrays so that a saved result can give it back."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Units:
    """The labels of the rows analysed: one array for each level of the index."""

    names: tuple[str | None, ...]
    levels: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, index: pd.Index) -> "Units":
        """Copy an index. Labels that are neither numbers nor plain dates become text."""
        levels = [index.get_level_values(level).to_numpy(copy=True) for level in range(index.nlevels)]
        return cls(
            tuple(None if name is None else str(name) for name in index.names),
            tuple(level.astype(str) if level.dtype == object else level for level in levels),
        )

    def index(self) -> pd.Index:
        """Rebuild the index."""
        if len(self.levels) == 1:
            return pd.Index(self.levels[0], name=self.names[0])
        return pd.MultiIndex.from_arrays(self.levels, names=self.names)
