"""Find what a proposal has left behind, and cover it with defensive bells (Hesterberg 1995).

As a bell narrows on one mode it can leave another, and its own nodes would never show that. The
points that were tried on the way do.
"""

import numpy as np

from bayesrct.engines.quadrature.proposal import Bell, Density, Proposal

# A point this near the highest in log density may weigh at most this many average nodes.
_DEPTH = 8
_LARGEST_WEIGHT = 20
# A defensive bell's share of the nodes, and its width over that of the first bell.
_SHARE = 0.1
_WIDTH = 1.5
_MOST_BELLS = 8


class Search:
    """A density that remembers the points at which it was tried."""

    def __init__(self, density: Density) -> None:
        self._density = density
        self._points: list[np.ndarray] = []
        self._log_densities: list[np.ndarray] = []

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As the density."""
        log_density, held = self._density(points)
        self._points.append(points)
        self._log_densities.append(log_density)
        return log_density, held

    def try_exchanges(
        self, centre: np.ndarray, widths: np.ndarray, count: int, rng: np.random.Generator
    ) -> None:
        """Try points where one parameter is near its lower end and another has grown, as where
        either of two SDs could explain the data. No step along one axis reaches those.
        """
        if len(widths) < 2:
            return
        low = rng.integers(len(widths), size=count)
        grown = (low + rng.integers(1, len(widths), count)) % len(widths)
        points = np.tile(centre, (count, 1))
        points[np.arange(count), low] = -rng.uniform(3, 6, count) * widths[low]
        points[np.arange(count), grown] += rng.uniform(0, 5, count) * widths[grown]
        self.at(points)

    def defended(
        self, proposal: Proposal, log_mass: float, count: int, rng: np.random.Generator
    ) -> Proposal:
        """The proposal, with a further bell wherever the density is high and it is not.

        `count` points are tried around each, since they may find higher ground still.
        """
        while len(proposal.bells) < _MOST_BELLS:
            points, log_density = np.vstack(self._points), np.concatenate(self._log_densities)
            high = np.flatnonzero(log_density > log_density.max() - _DEPTH)
            log_weight = log_density[high] - proposal.log_density(points[high]) - log_mass
            missed = high[log_weight > np.log(_LARGEST_WEIGHT)]
            if not len(missed):
                break
            highest = missed[log_density[missed].argmax()]
            bell = Bell(points[highest], _WIDTH * proposal.bells[0].root)
            proposal = Proposal.of([*proposal.bells, bell], np.append(proposal.shares, _SHARE))
            self.at(bell.draw(count, rng))
        return proposal
