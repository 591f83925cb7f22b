"""Read a `Trial` from a frame, and check its labels."""

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.arms import read_arms
from bayesrct.data.covariates import read_outcome, read_pair
from bayesrct.data.expressions import is_winsorised
from bayesrct.data.factorial import Factorial
from bayesrct.data.frame import column, read_labels
from bayesrct.data.grouping import Grouping
from bayesrct.data.ratings import refuse_missing_codes
from bayesrct.data.terms import COUNT_PAIRS, Formula, Variable
from bayesrct.data.trial import Trial
from bayesrct.data.units import Units
from bayesrct.data.weights import read_weights


def read_trial(
    formula: Formula,
    frame: pd.DataFrame,
    *,
    treatment: str = "treat",
    control: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    weights: str | None = None,
    of_cells: bool = False,
    factorial: Factorial | None = None,
    missed: np.ndarray | None = None,
    outcomes: tuple[np.ndarray, np.ndarray | None] | None = None,
) -> Trial:
    """Read a trial with the groups that are declared. Pass it to `check_trial` once it has all its
    groups.

    Rows marked as `missed` stand for a wave that their unit missed, and have no outcome whatever
    the frame holds. `outcomes` take the place of what `read_outcomes` would read.
    """
    if factorial is None:
        arms = read_arms(frame, treatment, control, of_cells=of_cells)
    else:
        arms = factorial.arms_of(frame, treatment)
    if arms.name in formula.outcome.columns:
        raise InputError(f"The treatment {arms.name!r} can't be part of the outcome.")
    outcome, trials = outcomes or read_outcomes(formula, frame)
    if missed is not None:
        outcome = np.where(missed, np.nan, outcome)
    kept = ~np.isnan(outcome) & (arms.codes >= 0)
    sampling = None if weights is None else read_weights(frame, weights, kept)
    if sampling is not None:
        kept &= sampling > 0
    if is_winsorised(formula.outcome):
        if of_cells:
            raise InputError(
                f"{formula.outcome.name!r} needs each unit's own outcome, and each row is several "
                "units."
            )
        # The rows analysed alone set the cut.
        outcome[kept] = read_outcome(formula.outcome, frame[kept])
    return Trial(
        outcome=outcome,
        arms=arms,
        kept=kept,
        units=Units.of(frame.index),
        strata=None if strata is None else read_labels(column(frame, strata, "strata=")),
        cluster=None if cluster is None else read_labels(column(frame, cluster, "cluster=")),
        trials=trials,
        offset=_read_offset(formula.offsets, frame, kept) if formula.offsets else None,
        weights=sampling,
        factorial=factorial,
    )


def read_outcomes(formula: Formula, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's outcome, and its number of trials if the outcome is a pair of counts."""
    if formula.outcome.function in COUNT_PAIRS:
        return _read_counts(formula.outcome, frame)
    outcome = read_outcome(formula.outcome, frame)
    if formula.outcome.function is None:
        refuse_missing_codes(formula.outcome.name, outcome)
    return outcome, None


def _read_counts(pair: Variable, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The events and the trials. A row that lacks either, or has no trials, has no outcome."""
    events, trials = read_pair(pair, frame)
    known = ~np.isnan(events) & ~np.isnan(trials)
    invalid = known & ((events < 0) | (events > trials) | (events % 1 != 0) | (trials % 1 != 0))
    if invalid.any():
        raise InputError(
            f"{pair.name!r} needs whole numbers of events, from zero up to the number of trials, "
            f"but the rows {listing(frame.index[invalid])} have others. Correct them, or set them "
            "to missing."
        )
    return np.where(known & (trials > 0), events, np.nan), trials


def _read_offset(
    offsets: tuple[Variable, ...], frame: pd.DataFrame, kept: np.ndarray
) -> np.ndarray:
    """Only the rows analysed need one: a unit that was lost may have no exposure, whose
    log is undefined.
    """
    total = np.where(kept, 0.0, np.nan)
    for offset in offsets:
        values = read_outcome(offset, frame[kept])
        if np.isnan(values).any():
            raise InputError(
                f"offset({offset.name}) is missing in the rows "
                f"{listing(frame.index[kept][np.isnan(values)])}, which have an outcome. Fill it "
                "in, or drop those rows."
            )
        total[kept] += values
    return total


def check_trial(trial: Trial) -> Trial:
    """Refuse a design that can't be that of a randomised trial."""
    arms = trial.arms
    kept = trial.kept
    absent = ~arms.marked(arms.codes[kept])
    if absent.any():
        raise InputError(
            f"No row of the arm {listing(arms.labels[absent])} in {arms.name!r} has an outcome. "
            "Drop that arm's rows; two arms or more must remain."
        )
    if trial.site is not None:
        check_labelled(trial.site, kept, None)
    for group in (trial.strata, trial.cluster):
        if group is not None:
            check_labelled(group, kept, trial.site)
    if trial.cluster is not None:
        _check_clusters(trial, trial.cluster)
    return trial


def check_labelled(group: Grouping, kept: np.ndarray, site: Grouping | None) -> None:
    """Refuse rows without a label, unless a whole site goes without it."""
    unlabelled = kept & (group.codes < 0)
    where = ""
    if site is not None and (kept & ~unlabelled).any():
        unlabelled &= np.isin(site.codes, site.codes[kept & ~unlabelled])
        where = f" of the site {listing(site.labels[np.unique(site.codes[unlabelled])])}"
    if unlabelled.any():
        raise InputError(
            f"Column {group.name!r} is missing in {unlabelled.sum():,} rows{where} that have an "
            "outcome and an arm. Fill in their labels, or drop those rows. Among clusters, a unit "
            "randomised alone gets a label of its own."
        )


def _check_clusters(trial: Trial, cluster: Grouping) -> None:
    arms = trial.arms
    assigned = arms.codes >= 0
    clusters = cluster.take(assigned)
    mixed = clusters.varies(arms.codes[assigned])
    if (
        mixed.any()
        and trial.factorial is None
        and trial.sequences is None
        and not trial.clusters_are_strata
    ):
        raise InputError(
            f"The treatment {arms.name!r} varies inside the cluster "
            f"{listing(clusters.labels[mixed], 4)} of {cluster.name!r}. If it changes over time, "
            "as in a rollout or a crossover, name the periods with time=. If the clusters' labels "
            "repeat between strata, make them unique. If units were randomised inside them, pass "
            "the column as strata=, and keep it as cluster= too if the errors must be clustered "
            "by it."
        )
    clusters = cluster.take(trial.kept)
    arm_of_row = arms.codes[trial.kept]
    in_cluster = clusters.codes >= 0
    holds_arm = np.zeros((len(clusters), len(arms)), dtype=bool)
    holds_arm[clusters.codes[in_cluster], arm_of_row[in_cluster]] = True
    lone = holds_arm.sum(axis=0) + np.bincount(arm_of_row[~in_cluster], minlength=len(arms)) < 2
    if lone.any():
        raise InputError(
            f"The arm {listing(arms.labels[lone])} has only one cluster of {cluster.name!r}, so "
            "its effect can't be told from that cluster's own level. Each arm needs two clusters "
            "or more."
        )
    if trial.strata is not None:
        split = clusters.varies(trial.strata.codes[trial.kept])
        if split.any():
            raise InputError(
                f"The cluster {listing(clusters.labels[split], 4)} of {cluster.name!r} lies in "
                f"several strata of {trial.strata.name!r}. Make the clusters' labels unique, or "
                "use that column as a covariate."
            )
