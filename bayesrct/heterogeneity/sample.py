"""Read a formula, a frame and a design into the checked arrays that the forest and generic ML both start from."""

import contextlib
import json
import numbers
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count

from bayesrct.data.arms import read_arms
from bayesrct.data.encoder import Encoder
from bayesrct.data.formula import parse_formula
from bayesrct.data.frame import Grouping, as_frame, column, read_numbers
from bayesrct.data.trial import Trial, check_trial, read_trial
from bayesrct.errors import InputError, LimitError, listing
from bayesrct.heterogeneity import balance
from bayesrct.heterogeneity.assignment import Assignment
from bayesrct.heterogeneity.screening import feature_matrix, read_term, screen
from bayesrct.limits import check_cells

# The trees count a node's rows in 20 bits.
MAX_ROWS = 1_000_000
FEWEST_COMPARISONS = 5


@dataclass(frozen=True)
class Sample:
    """The rows analysed, sorted by their content so that the frame's order changes no result.

    `rows` gives each one's position in the frame. `trial` has every row of the two arms, in the frame's order.
    """

    y: np.ndarray
    x: np.ndarray
    values: np.ndarray
    assignment: Assignment
    encoder: Encoder
    screened: dict[str, str]
    rows: np.ndarray
    trial: Trial
    attrs: dict[str, str]

    def standard_outcome(self) -> np.ndarray:
        """The outcome in SDs from its mean, rounded so that its units leave no trace in a learner's choices."""
        return np.round((self.y - self.y.mean()) / self.y.std() * 2**16) / 2**16


def read_sample(
    formula: str,
    data: Any,
    treatment: str,
    control: object,
    treated: object,
    cluster: str | None,
    strata: str | None,
    propensity: float | str | None,
) -> Sample:
    """Read and check everything, before any learner runs."""
    frame = as_frame(data)
    if len(frame) > MAX_ROWS:
        raise LimitError(f"The data has {len(frame):,} rows; the limit for heterogeneity is {MAX_ROWS:,}.")
    of_design = [name.strip() for name in (treatment, cluster, strata, propensity) if isinstance(name, str)]
    parsed = parse_formula(formula, frame, dot=[name for name in frame.columns if name not in of_design])
    if parsed.groups:
        raise InputError("This formula lists covariates only. Give the groups of (1|g) as cluster= or strata=.")
    rows = np.flatnonzero(_rows_of_two_arms(frame, treatment, control, treated))
    frame = frame.iloc[rows]
    trial = read_trial(parsed, frame, treatment=treatment, control=control, cluster=cluster, strata=strata)
    check_trial(trial)
    analysed = trial.analysed()
    frame = frame.iloc[trial.kept]
    rows = rows[trial.kept]
    y = analysed.outcome
    if np.ptp(y) == 0:
        raise InputError(
            f"The outcome {parsed.outcome.name!r} is {y[0]:g} in every row, so there is no effect to find."
        )
    assignment = _read_assignment(analysed, frame, propensity)
    check_cells(len(frame) * len(parsed.terms), "The covariate matrix", "Use fewer covariates.")
    covariates = [read_term(term, frame) for term in parsed.terms]
    columns = {coding.name: observed for coding, observed in covariates}
    encoder, screened = screen(
        codings=[coding for coding, _ in covariates],
        values=[observed for _, observed in covariates],
        treated=assignment.treated,
    )
    kept = {coding.name: columns[coding.name] for coding in encoder.codings}
    balance.refuse_consequences(kept, y, assignment)
    values = np.column_stack(list(kept.values()))
    x = feature_matrix(encoder, values)
    if doubts := balance.doubts(columns, encoder, x, assignment):
        warnings.warn(doubts, stacklevel=4)
    order = _by_content([assignment.propensity(), y, assignment.treated, *x.T], assignment)
    attrs = {
        "formula": formula,
        "outcome": parsed.outcome.name,
        "control": str(trial.arms.labels[0]),
        "treated": str(trial.arms.labels[1]),
        "cluster": (cluster or "").strip(),
        "strata": (strata or "").strip(),
        "left_out": json.dumps(trial.left_out()),
        "doubts": doubts,
    }
    return Sample(
        y=y[order],
        x=x[order],
        values=values[order],
        assignment=assignment.take(order),
        encoder=encoder,
        screened=screened,
        rows=rows[order],
        trial=trial,
        attrs=attrs,
    )


def _by_content(keys: list[np.ndarray], assignment: Assignment) -> np.ndarray:
    """Sort rows by `keys`, and equal rows by what their stratum and cluster hold, which no relabelling changes."""
    order = np.lexsort(keys)
    steps = np.zeros(len(order), bool)
    for key in keys:
        steps[1:] |= np.diff(key[order]) != 0
    rank = np.cumsum(steps)[np.argsort(order)]

    def signature(groups: np.ndarray, content: np.ndarray) -> np.ndarray:
        sums = np.zeros(groups.max() + 1, np.uint64)
        np.add.at(sums, groups, pd.util.hash_array(content + 1))
        return sums[groups]

    of_cluster = signature(assignment.cluster, rank)
    of_stratum = signature(assignment.stratum, of_cluster)
    return np.lexsort((assignment.cluster, of_cluster, assignment.stratum, of_stratum, rank))


def _rows_of_two_arms(frame: pd.DataFrame, treatment: str, control: object, treated: object) -> np.ndarray:
    """Mark every row but those of the treated arms that were not asked for."""
    arms = read_arms(frame, treatment, control)
    if treated is None and len(arms) == 2:
        return np.ones(len(frame), bool)
    if treated is not None:
        with contextlib.suppress(InputError):
            # Arms are matched as the control is: asking for this one as the control puts it first.
            chosen = read_arms(frame, treatment, treated).codes == 0
            if (arms.codes[chosen] > 0).all():
                return chosen | (arms.codes <= 0)
    raise InputError(
        f"Column {arms.name!r} has the treated arms {listing(arms.labels[1:])}. Heterogeneity is found for one of "
        "them against the control: name that one with treated=."
    )


def _read_assignment(analysed: Trial, frame: pd.DataFrame, propensity: float | str | None) -> Assignment:
    treated = analysed.arms.codes
    clusters = analysed.cluster
    assignment = Assignment(
        treated,
        np.arange(len(frame)) if clusters is None else clusters.codes,
        np.zeros(len(frame), int) if analysed.strata is None else analysed.strata.codes,
        None if propensity is None else _read_propensity(frame, propensity, treated, clusters),
    )
    if (found := assignment.counts().min(axis=1).sum()) < FEWEST_COMPARISONS:
        units = "units" if clusters is None else f"clusters of {clusters.name!r}"
        where = "" if analysed.strata is None else f" inside the strata of {analysed.strata.name!r}"
        raise InputError(
            f"Only {found} treated {units} can be set against a control of their own{where}. Looking for "
            f"heterogeneity on one part of the trial and testing it on another needs {FEWEST_COMPARISONS} or more."
        )
    return assignment


def _read_propensity(
    frame: pd.DataFrame, propensity: float | str, treated: np.ndarray, clusters: Grouping | None
) -> np.ndarray:
    if isinstance(propensity, numbers.Real):
        p = np.full(len(frame), float(propensity))
    else:
        p = read_numbers(column(frame, propensity, "propensity="))  # type: ignore[arg-type]
    if (outside := ~((p > 0) & (p < 1))).any():
        raise InputError(
            f"propensity={propensity!r} has {listing(np.unique(p[outside]))}. It is the design's chance of "
            "treatment: strictly between 0 and 1, in every row."
        )
    chance, drawn = p, treated
    if clusters is not None:
        if (varies := clusters.varies(p)).any():
            raise InputError(
                f"propensity={propensity!r} varies inside the cluster {listing(clusters.labels[varies], 4)}, which "
                "was assigned as a whole. Give the design's chance of treatment, not a fitted one."
            )
        chance, drawn = clusters.per_group(p), clusters.per_group(treated)
    if abs((drawn - chance).sum()) > max(5 * np.sqrt(chance @ (1 - chance)), 0.1 * len(chance)):
        raise InputError(
            f"propensity={propensity!r} averages {chance.mean():.2f}, but a share of {drawn.mean():.2f} was treated. "
            "Correct it, or leave it out to use each stratum's share."
        )
    return p


def whole_number(name: str, value: object, least: int) -> int:
    """Check an option that counts something."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name}= must be a whole number, {least} or more; got {value!r}.")
    return int(value)


def workers(n_jobs: int) -> int:
    """The number of cores that `n_jobs` asks for: -1 is all of them."""
    return cpu_count() if n_jobs == -1 else whole_number("n_jobs", n_jobs, 1)


def generator(seed: int | np.random.Generator | None) -> np.random.Generator:
    """Start the one stream that every random choice comes from."""
    return np.random.default_rng(
        seed if seed is None or isinstance(seed, np.random.Generator) else whole_number("seed", seed, 0)
    )
