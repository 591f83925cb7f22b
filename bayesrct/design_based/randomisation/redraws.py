"""Assign the arms again as the design did: whole clusters, inside strata and sites,
with each stratum's counts.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from bayesrct.core.blocks import map_blocks
from bayesrct.core.errors import LimitError, NotApplicableError
from bayesrct.core.limits import check_cells
from bayesrct.core.notes import note
from bayesrct.core.streams import generator
from bayesrct.data.trial import Trial
from bayesrct.design_based.groups import members, per_group, renumber, with_singles
from bayesrct.design_based.regression.assignment import strata_codes
from bayesrct.distributions.arguments import whole_number

# The units times the redraws: a few minutes' work.
MAX_REASSIGNED = 20_000_000_000


class Shuffler(Protocol):
    """What an assignment needs of a source of random numbers, such as NumPy's generator."""

    def random(self, size: int, /) -> np.ndarray: ...

    def permuted(self, x: np.ndarray, /, *, axis: int) -> np.ndarray: ...


@dataclass(frozen=True)
class AlikeStrata:
    """Strata with the same count in each arm.

    `units` is (stratum, position), and `arms` has each position's arm.
    """

    units: np.ndarray
    arms: np.ndarray

    def between(self, arm: int) -> "AlikeStrata":
        """The units of the control and of one treated arm, which becomes arm 1."""
        compared = np.isin(self.arms, [0, arm])
        return AlikeStrata(units=self.units[:, compared], arms=np.sign(self.arms[compared]))

    def redrawn(
        self,
        statistic: Callable[[np.ndarray], np.ndarray],
        redraws: int,
        rng: np.random.Generator,
        *,
        columns: int,
    ) -> np.ndarray:
        """A statistic of the trial's own assignment and of each redraw, along the first axis.

        It is given some assignments as (stratum, draw, position), and works on `columns` variables.
        """
        n_strata, n_units = self.units.shape

        def of_block(block: slice, own_rng: np.random.Generator) -> np.ndarray:
            return statistic(self.shuffled(block.stop - block.start, own_rng))

        others = map_blocks(
            of_block, count=redraws, width=n_strata * max(n_units, columns), rng=rng
        )
        return np.concatenate([statistic(np.tile(self.arms, (n_strata, 1, 1))), *others])

    def shuffled(self, draws: int, rng: Shuffler) -> np.ndarray:
        """Assignments as (stratum, draw, position). `rct.assign` draws its one here too."""
        return rng.permuted(np.tile(self.arms, (len(self.units), draws, 1)), axis=2)


@dataclass(frozen=True)
class RandomisedUnits:
    """The clusters or people that were randomised, those that were lost too.

    `of_row` has the unit of each of the frame's rows, or -1. `arms` and `strata` have a value for
    each unit.
    """

    of_row: np.ndarray
    arms: np.ndarray
    strata: np.ndarray

    @classmethod
    def of(cls, trial: Trial) -> "RandomisedUnits":
        """Of a trial. Refuse one whose randomisation can't be made again from its rows."""
        refusal = why_not_redrawn(trial)
        if refusal:
            raise NotApplicableError(refusal)
        trial = _as_assigned(trial)
        strata = strata_codes(trial)
        clusters = np.full(len(strata), -1) if trial.cluster is None else trial.cluster.codes
        # A row that was lost may lack its labels. Where clusters were randomised, it is no unit of
        # its own.
        lacks_cluster = (clusters < 0) & np.isin(strata, strata[trial.kept & (clusters >= 0)])
        is_placed = (trial.arms.codes >= 0) & (strata >= 0) & ~lacks_cluster
        of_row = renumber(np.where(is_placed, with_singles(clusters), -1))

        stratum_of_unit = per_group(of_row[is_placed], strata[is_placed])
        # The labels of the rows analysed were checked, so they overrule those of the rows lost.
        stratum_of_unit[of_row[trial.kept]] = strata[trial.kept]
        arms = per_group(of_row[is_placed], trial.arms.codes[is_placed])
        return cls(of_row=of_row, arms=arms, strata=renumber(stratum_of_unit))

    def check_redraws(self, redraws: int, *, keyword: str, columns: int) -> None:
        """`check_redraws`, for these units."""
        check_redraws(redraws, units=len(self.arms), keyword=keyword, columns=columns)

    def alike_strata(self) -> list[AlikeStrata]:
        """The strata, gathered by their counts so that many are redrawn at once."""
        by_arms: dict[tuple[int, ...], list[np.ndarray]] = {}
        for units in members(self.strata):
            in_order = units[np.argsort(self.arms[units], kind="stable")]
            by_arms.setdefault(tuple(self.arms[in_order].tolist()), []).append(in_order)
        return [
            AlikeStrata(units=np.array(units), arms=np.array(arms))
            for arms, units in sorted(by_arms.items())
        ]


def check_redraws(redraws: int, *, units: int, keyword: str, columns: int) -> None:
    """Refuse a number of redraws that is none, or too large for this many columns of statistics."""
    redraws = whole_number(keyword, redraws, least=1)
    remedy = f"Ask for fewer {keyword}=."
    check_cells(redraws * columns, "The redrawn statistics", remedy)
    if redraws * units > MAX_REASSIGNED:
        raise LimitError(
            f"{redraws:,} redraws of {units:,} units pass the limit of {MAX_REASSIGNED:,} in all. "
            f"{remedy}"
        )


def redraw_generator(seed: int | None) -> np.random.Generator:
    """The random numbers that a user's seed gives the redraws."""
    return generator(whole_number("seed", seed, least=0), "redraws")


def block_names(trial: Trial) -> list[str]:
    """The columns inside whose groups the arms were assigned."""
    return [group.name for group in (trial.strata, trial.site) if group is not None]


def describe_redraws(trial: Trial) -> str:
    """What is reassigned, and inside what."""
    if trial.sequences is not None:
        inside = ", inside their strata" if trial.sequences.blocks.any() else ""
        return f"whole sequences among {trial.require_cluster().name}{inside}"
    trial = _as_assigned(trial)
    cluster = None if trial.cluster is None else trial.cluster.name
    return str(reassignment_scheme(cluster=cluster, blocks=block_names(trial)))


def why_not_redrawn(trial: Trial) -> str | None:
    """Why this trial's assignment can't be drawn again, or None if it can."""
    if trial.sequences is not None:
        return (
            "The treatment changes over time. For a test that redraws the sequences, use a fit's "
            "randomisation_test()."
        )
    trial = _as_assigned(trial)
    if trial.is_split:
        name = trial.require_cluster().name
        return (
            f"The clusters of {name!r} hold several arms, so the factors were not assigned in one "
            f"draw. Test one factor at a time: with cluster={name!r} if whole clusters got it, "
            f"and with strata={name!r} if not."
        )
    in_cluster = False if trial.cluster is None else trial.cluster.codes >= 0
    if trial.size is not None and (trial.kept & (trial.size > 1) & ~np.asarray(in_cluster)).any():
        return (
            "Each row stands for several units, so their assignment can't be drawn again. Give a "
            "row for each unit or, if whole rows were randomised, name them with cluster=."
        )
    return None


@note
def reassignment_scheme(*, cluster: str | None, blocks: list[str]) -> str:
    units = "units" if cluster is None else f"whole clusters ({cluster})"
    return f"{units} inside their blocks ({', '.join(blocks)})" if blocks else units


def _as_assigned(trial: Trial) -> Trial:
    """Strata that are also the clusters of the errors were not assigned whole."""
    return replace(trial, cluster=None) if trial.clusters_are_strata else trial
