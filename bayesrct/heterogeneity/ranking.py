"""Each unit's rank. Units that tie share their places, so no result hangs on a tie-break."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.design_based.groups import members, sum_by


@dataclass(frozen=True)
class Ranks:
    """The shares of the population `ahead` of each unit, and `tied` with it, itself included."""

    ahead: np.ndarray
    tied: np.ndarray

    @classmethod
    def of(
        cls,
        priority: np.ndarray,
        *,
        weights: np.ndarray,
        fold: np.ndarray,
        amount: np.ndarray | float = 1.0,
    ) -> "Ranks":
        """Rank each fold on its own, from the highest priority down.

        With an `amount` for each unit, such as its cost, shares become amounts for each member of
        the population.
        """
        mass = amount * weights / sum_by(fold, weights)[fold]
        ahead = np.empty(len(priority))
        tied = np.empty(len(priority))
        for rows in members(fold):
            _, place = np.unique(-priority[rows], return_inverse=True)
            at_place = sum_by(place, mass[rows])
            ahead[rows] = (np.cumsum(at_place) - at_place)[place]
            tied[rows] = at_place[place]
        return cls(ahead=ahead, tied=tied)

    def in_top(self, shares: np.ndarray) -> np.ndarray:
        """How much of each unit is inside each top share, as (unit, share): 0 or 1 but
        for those at the margin.
        """
        room = shares - self.ahead[:, None]
        tied = self.tied[:, None]
        part = np.divide(room, tied, out=(room >= 0).astype(float), where=tied > 0)
        return part.clip(0, 1)

    def in_groups(self, n_groups: int) -> np.ndarray:
        """How much of each unit is in each group of equal size, from the lowest priority up."""
        return -np.diff(self.in_top(np.linspace(1, 0, n_groups + 1)), axis=1)

    def qini_multiplier(self) -> np.ndarray:
        """One half less the share ahead, u, averaged over a unit's places."""
        return 0.5 - (self.ahead + self.tied / 2)

    def autoc_multiplier(self) -> np.ndarray:
        """-log(u) - 1, averaged over a unit's places. Its integral is -u log(u)."""
        integral = special.entr(self.ahead + self.tied) - special.entr(self.ahead)
        return np.divide(integral, self.tied, out=np.zeros(len(integral)), where=self.tied > 0)
