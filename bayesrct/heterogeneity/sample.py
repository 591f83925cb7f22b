"""Read a formula, a frame and a design into the checked arrays that the forest and generic ML both start from."""

import contextlib
import json
import numbers
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.limits import check_cells
from bayesrct.core.notes import Note
from bayesrct.data.arms import read_arms
from bayesrct.data.encoder import Encoder
from bayesrct.data.formula import parse_formula
from bayesrct.data.frame import Grouping, as_frame, column, read_numbers
from bayesrct.data.terms import Formula
from bayesrct.data.trial import Trial, check_trial, read_trial
from bayesrct.design_based import assignment as design_based
from bayesrct.heterogeneity import balance
from bayesrct.heterogeneity.assignment import Assignment
from bayesrct.heterogeneity.ordering import order_by_content
from bayesrct.heterogeneity.screening import feature_matrix, read_term, screen

# The trees count a node's rows in 20 bits.
MAX_ROWS = 1_000_000
FEWEST_COMPARISONS = 5
# From the function that warns, through the public call and its check of keywords, to the user's line.
USERS_LINE = 4


@dataclass(frozen=True)
class Design:
    """The keywords of a call that describe the trial."""

    treatment: str = "treat"
    control: object = None
    treated: object = None
    cluster: str | None = None
    strata: str | None = None
    propensity: float | str | None = None
    weights: str | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that a formula's dot leaves out."""
        given = (self.treatment, self.cluster, self.strata, self.propensity, self.weights)
        return [name.strip() for name in given if isinstance(name, str)]


@dataclass(frozen=True)
class Sample:
    """The rows analysed, sorted by their content so that the frame's order changes no result.

    Attributes
    ----------
    x
        The features that learners get.
    observed
        The covariates as they were read, with NaN where they are missing.
    screened
        The covariates left out, each with its reason.
    rows
        Each row's position in the frame.
    trial
        Every row of the two arms, in the frame's order.
    doubt
        Why the design as given may not be that of the data.
    """

    y: np.ndarray
    x: np.ndarray
    observed: np.ndarray
    assignment: Assignment
    encoder: Encoder
    screened: dict[str, str]
    rows: np.ndarray
    trial: Trial
    doubt: Note | None
    attrs: dict[str, str]

    def standard_outcome(self) -> np.ndarray:
        """The outcome in SDs from its mean, rounded so that its units leave no trace in a learner's choices."""
        standardised = (self.y - self.y.mean()) / self.y.std()
        return np.round(standardised * 2**16) / 2**16


def read_sample(formula: str, data: Any, design: Design) -> Sample:
    """Read and check everything, before any learner runs."""
    frame = as_frame(data)
    if len(frame) > MAX_ROWS:
        raise LimitError(f"The data has {len(frame):,} rows; the limit for heterogeneity is {MAX_ROWS:,}.")
    parsed = parse_formula(formula, frame, dot=[name for name in frame.columns if name not in design.columns])
    if parsed.groups:
        raise InputError("This formula lists covariates only. Give the groups of (1|g) as cluster= or strata=.")

    rows = np.flatnonzero(_is_in_the_two_arms(frame, design))
    trial = _read_trial(parsed, frame.iloc[rows], design)
    rows = rows[trial.kept]
    frame = frame.iloc[rows]
    y = trial.outcome[trial.kept]
    assignment = _read_assignment(trial, frame, design.propensity)

    check_cells(len(frame) * len(parsed.terms), "The covariate matrix", "Use fewer covariates.")
    covariates = [read_term(term, frame) for term in parsed.terms]
    columns = {coding.name: values for coding, values in covariates}
    encoder, screened = screen(covariates, treated=assignment.treated)
    kept = {coding.name: columns[coding.name] for coding in encoder.codings}
    balance.refuse_consequences(kept, y, assignment)
    observed = np.column_stack(list(kept.values()))
    x = feature_matrix(encoder, observed)
    doubt = balance.doubt_of_design(columns, encoder, x, assignment)
    if doubt is not None:
        warnings.warn(doubt.text, stacklevel=USERS_LINE)

    keys = [assignment.population_shares(), assignment.propensity(), y, assignment.treated, *x.T]
    order = order_by_content(keys, assignment)
    return Sample(
        y=y[order],
        x=x[order],
        observed=observed[order],
        assignment=assignment.take(order),
        encoder=encoder,
        screened=screened,
        rows=rows[order],
        trial=trial,
        doubt=doubt,
        attrs={
            "formula": formula,
            "outcome": parsed.outcome.name,
            "control": str(trial.arms.labels[0]),
            "treated": str(trial.arms.labels[1]),
            "cluster": (design.cluster or "").strip(),
            "strata": (design.strata or "").strip(),
            "weights": (design.weights or "").strip(),
            "left_out": json.dumps(trial.left_out()),
        },
    )


def _is_in_the_two_arms(frame: pd.DataFrame, design: Design) -> np.ndarray:
    """Mark every row but those of the treated arms that were not asked for."""
    arms = read_arms(frame, design.treatment, design.control)
    if design.treated is None and len(arms) == 2:
        return np.ones(len(frame), bool)
    if design.treated is not None:
        with contextlib.suppress(InputError):
            # Arms are matched as the control is: asking for this one as the control puts it first.
            chosen = read_arms(frame, design.treatment, design.treated).codes == 0
            if (arms.codes[chosen] > 0).all():
                return chosen | (arms.codes <= 0)
    raise InputError(
        f"Column {arms.name!r} has the treated arms {listing(arms.labels[1:])}. Heterogeneity is found for one of "
        "them against the control: name that one with treated=."
    )


def _read_trial(formula: Formula, frame: pd.DataFrame, design: Design) -> Trial:
    trial = read_trial(
        formula,
        frame,
        treatment=design.treatment,
        control=design.control,
        cluster=design.cluster,
        strata=design.strata,
        weights=design.weights,
    )
    check_trial(trial)
    y = trial.outcome[trial.kept]
    if np.ptp(y) == 0:
        raise InputError(
            f"The outcome {formula.outcome.name!r} is {y[0]:g} in every row, so there is no effect to find."
        )
    return trial


def _read_assignment(trial: Trial, frame: pd.DataFrame, propensity: float | str | None) -> Assignment:
    """The assignment of the rows analysed, which are those of `frame`."""
    analysed = trial.analysed()
    treated = analysed.arms.codes
    clusters = analysed.cluster
    strata = analysed.strata
    assignment = Assignment(
        treated=treated,
        cluster=np.arange(len(frame)) if clusters is None else clusters.codes,
        stratum=np.zeros(len(frame), int) if strata is None else strata.codes,
        stated_propensity=None if propensity is None else _read_propensity(frame, propensity, treated, clusters),
        weight=_weights(trial),
    )
    comparisons = assignment.smaller_arm().sum()
    if comparisons < FEWEST_COMPARISONS:
        units = "units" if clusters is None else f"clusters of {clusters.name!r}"
        where = "" if strata is None else f" inside the strata of {strata.name!r}"
        raise InputError(
            f"Only {comparisons} treated {units} can be set against a control of their own{where}. Looking for "
            f"heterogeneity on one part of the trial and testing it on another needs {FEWEST_COMPARISONS} or more."
        )
    return assignment


def _weights(trial: Trial) -> np.ndarray | None:
    """The weights that a fit gives the rows, rounded so that their scale leaves no trace in a learner's choices."""
    as_in_a_fit = design_based.Assignment.of(trial)
    weights = (as_in_a_fit.stands_for * as_in_a_fit.response).astype(np.float32).astype(float)
    return None if np.ptp(weights) == 0 else weights


def _read_propensity(
    frame: pd.DataFrame, propensity: float | str, treated: np.ndarray, clusters: Grouping | None
) -> np.ndarray:
    if isinstance(propensity, numbers.Real):
        p = np.full(len(frame), float(propensity))
    else:
        p = read_numbers(column(frame, propensity, "propensity="))  # type: ignore[arg-type]
    is_probability = (p > 0) & (p < 1)
    if not is_probability.all():
        raise InputError(
            f"propensity={propensity!r} has {listing(np.unique(p[~is_probability]))}. It is the design's probability "
            "of treatment: strictly between 0 and 1, in every row."
        )
    if clusters is None:
        _check_share_treated(propensity, p, treated)
        return p
    varies = clusters.varies(p)
    if varies.any():
        raise InputError(
            f"propensity={propensity!r} varies inside the cluster {listing(clusters.labels[varies], 4)}, which "
            "was assigned as a whole. Give the design's probability of treatment, not a fitted one."
        )
    _check_share_treated(propensity, clusters.per_group(p), clusters.per_group(treated))
    return p


def _check_share_treated(propensity: float | str, p: np.ndarray, treated: np.ndarray) -> None:
    """Refuse probabilities that miss the number treated by both five SDs and a tenth of those randomised."""
    excess = (treated - p).sum()
    sd = np.sqrt(p @ (1 - p))
    if abs(excess) > max(5 * sd, 0.1 * len(p)):
        raise InputError(
            f"propensity={propensity!r} averages {p.mean():.2f}, but a share of {treated.mean():.2f} was treated. "
            "Correct it, or leave it out to use each stratum's share."
        )
