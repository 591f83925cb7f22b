"""The collapsed density of one model, as the samplers call it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from bayesrct.engines.collapsed import kernel
from bayesrct.engines.collapsed.layout import BLOCK, Layout
from bayesrct.engines.draws import Settings
from bayesrct.engines.mcmc.mixing import Run
from bayesrct.engines.mcmc.nuts import Attempt, callback_model, run_nuts

# Fewer points times columns than this are not worth starting threads for.
_WORK_FOR_THREADS = 15_000
_BATCHES = 4


@dataclass(frozen=True)
class MarginalDensity:
    """Chains start near `start`, or else near the origin."""

    layout: Layout
    start: np.ndarray | None = None

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """The log density at each row of `points`; minus infinity where there is none."""
        points = np.ascontiguousarray(points)
        values = np.empty(len(points))

        if len(points) * self.layout.cross.shape[1] < _WORK_FOR_THREADS:
            kernel.log_densities(points, self.layout, values)
        else:
            batches, outputs = np.array_split(points, _BATCHES), np.array_split(values, _BATCHES)
            with ThreadPoolExecutor() as pool:
                list(pool.map(kernel.log_densities, batches, repeat(self.layout), outputs))
        return np.where(np.isfinite(values), values, -np.inf)

    def run(self, settings: Settings, attempt: Attempt) -> Run:
        """Sample by NUTS."""
        from bayesrct.engines.collapsed.kernel.callback import log_density_callback

        start, reach = (
            (np.zeros(self.layout.size), 0.5) if self.start is None else (self.start, 0.1)
        )
        words = BLOCK.pack(self.layout._asdict())
        return run_nuts(
            callback_model(log_density_callback, words, start, reach), settings, attempt
        )
