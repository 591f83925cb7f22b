"""Read a formula, a frame and a design into the checked arrays that the forest and
generic ML both start from.
"""

import contextlib
import json
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.limits import check_cells
from bayesrct.data.arms import read_arms
from bayesrct.data.encoder import Encoder
from bayesrct.data.formula import parse_formula
from bayesrct.data.frame import as_frame, column, read_numbers
from bayesrct.data.read_trial import check_trial, read_trial
from bayesrct.data.trial import Trial
from bayesrct.design_based.groups import per_group
from bayesrct.design_based.regression.assignment import Assignment
from bayesrct.heterogeneity import balance
from bayesrct.heterogeneity.design import Design
from bayesrct.heterogeneity.ordering import order_by_content
from bayesrct.heterogeneity.screening import feature_matrix, read_term, screen

# The trees count a node's rows in 20 bits.
MAX_ROWS = 1_000_000
FEWEST_COMPARISONS = 5


@dataclass(frozen=True)
class LearningSample:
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
    warning
        Why the design as given may not be that of the data. It is empty if nothing says so.
    """

    y: np.ndarray
    x: np.ndarray
    observed: np.ndarray
    design: Design
    encoder: Encoder
    screened: dict[str, str]
    rows: np.ndarray
    trial: Trial
    warning: str
    attrs: dict[str, str | int]

    def standard_outcome(self) -> np.ndarray:
        """The outcome in SDs from its mean, rounded so that its units leave no trace in
        a learner's choices.
        """
        standardised = (self.y - self.y.mean()) / self.y.std()
        return np.round(standardised * 2**16) / 2**16


def read_sample(
    formula: str,
    data: Any,
    *,
    treatment: str = "treat",
    control: object = None,
    treated: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    propensity: float | str | None = None,
    weights: str | None = None,
) -> LearningSample:
    """Read and check everything, before any learner runs."""
    frame = as_frame(data)
    if len(frame) > MAX_ROWS:
        raise LimitError(
            f"The data has {len(frame):,} rows; the limit for heterogeneity is {MAX_ROWS:,}."
        )
    keywords = (treatment, cluster, strata, propensity, weights)
    of_design = [name.strip() for name in keywords if isinstance(name, str)]
    parsed = parse_formula(
        formula, frame, dot=[name for name in frame.columns if name not in of_design]
    )
    if parsed.groups:
        raise InputError(
            "This formula lists covariates only. Give the groups of (1|g) as cluster= or strata=."
        )

    rows = np.flatnonzero(_is_in_the_two_arms(frame, treatment, control=control, treated=treated))
    trial = read_trial(
        parsed,
        frame.iloc[rows],
        treatment=treatment,
        control=control,
        cluster=cluster,
        strata=strata,
        weights=weights,
    )
    trial = check_trial(_with_strata_as_sites(trial))
    rows = rows[trial.kept]
    frame = frame.iloc[rows]
    y = trial.outcome[trial.kept]
    if np.ptp(y) == 0:
        raise InputError(
            f"The outcome {parsed.outcome.name!r} is {y[0]:g} in every row, so there is no effect "
            "to find."
        )
    design = Design.of(Assignment.of(trial))
    if propensity is not None:
        design = replace(design, stated_propensity=_read_propensity(frame, propensity, design))
    _check_comparisons(design, trial)

    check_cells(len(frame) * len(parsed.terms), "The covariate matrix", "Use fewer covariates.")
    covariates = [read_term(term, frame) for term in parsed.terms]
    columns = {coding.name: values for coding, values in covariates}
    encoder, screened = screen(covariates, treated=design.treated)
    kept = {coding.name: columns[coding.name] for coding in encoder.codings}
    balance.refuse_consequences(kept, y, design)
    observed = np.column_stack(list(kept.values()))
    x = feature_matrix(encoder, observed)
    warning = balance.warn_of_design(columns, encoder, x, design)

    keys = [design.population_shares(), design.propensity(), y, design.treated, *x.T]
    order = order_by_content(keys, design)
    return LearningSample(
        y=y[order],
        x=x[order],
        observed=observed[order],
        design=design.take(order),
        encoder=encoder,
        screened=screened,
        rows=rows[order],
        trial=trial,
        warning=warning,
        attrs={
            "formula": formula,
            "outcome": parsed.outcome.name,
            "control": str(trial.arms.labels[0]),
            "treated": str(trial.arms.labels[1]),
            "cluster": (cluster or "").strip(),
            "strata": (strata or "").strip(),
            "weights": (weights or "").strip(),
            "left_out": json.dumps(trial.left_out()),
            "unclustered": 0
            if trial.cluster is None
            else int((trial.cluster.codes[trial.kept] < 0).sum()),
        },
    )


def _is_in_the_two_arms(
    frame: pd.DataFrame, treatment: str, *, control: object, treated: object
) -> np.ndarray:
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
        f"Column {arms.name!r} has the treated arms {listing(arms.labels[1:])}. Heterogeneity is "
        "found for one of them against the control: name that one with treated=."
    )


def _with_strata_as_sites(trial: Trial) -> Trial:
    """Read the clusters as a fit reads those of sites: a stratum may have none, or
    number its own.
    """
    if trial.cluster is None or trial.strata is None:
        return trial
    cluster = trial.cluster
    is_assigned = trial.arms.codes >= 0
    # A label with both arms can't be one cluster. If every label has one arm, a label in two strata
    # may be one cluster that straddles them, and `check_trial` refuses that.
    if cluster.take(is_assigned).varies(trial.arms.codes[is_assigned]).any():
        cluster = cluster.within(trial.strata)
    return replace(trial, site=trial.strata, cluster=cluster)


def _check_comparisons(design: Design, trial: Trial) -> None:
    comparisons = design.smaller_arm().sum()
    if comparisons < FEWEST_COMPARISONS:
        units = "units" if trial.cluster is None else f"clusters of {trial.cluster.name!r}"
        where = "" if trial.strata is None else f" inside the strata of {trial.strata.name!r}"
        raise InputError(
            f"Only {comparisons} treated {units} can be set against a control of their "
            f"own{where}. Looking for heterogeneity on one part of the trial and testing it on "
            f"another needs {FEWEST_COMPARISONS} or more."
        )


def _read_propensity(frame: pd.DataFrame, propensity: float | str, design: Design) -> np.ndarray:
    if isinstance(propensity, numbers.Real):
        p = np.full(len(frame), float(propensity))
    else:
        p = read_numbers(column(frame, propensity, "propensity="))  # type: ignore[arg-type]
    is_probability = (p > 0) & (p < 1)
    if not is_probability.all():
        raise InputError(
            f"propensity={propensity!r} has {listing(np.unique(p[~is_probability]))}. It is the "
            "design's probability of treatment: strictly between 0 and 1, in every row."
        )
    of_clusters = per_group(design.cluster, p)
    differs = of_clusters[design.cluster] != p
    if differs.any():
        raise InputError(
            f"propensity={propensity!r} varies inside the clusters of the rows "
            f"{listing(frame.index[differs], 4)}, which were assigned as wholes. Give the "
            "design's probability of treatment, not a fitted one."
        )
    _check_share_treated(propensity, of_clusters, per_group(design.cluster, design.treated))
    return p


def _check_share_treated(propensity: float | str, p: np.ndarray, treated: np.ndarray) -> None:
    """Refuse probabilities that miss the number treated by both five SDs and a tenth of
    those randomised.
    """
    excess = (treated - p).sum()
    sd = np.sqrt(p @ (1 - p))
    if abs(excess) > max(5 * sd, 0.1 * len(p)):
        raise InputError(
            f"propensity={propensity!r} averages {p.mean():.2f}, but a share of "
            f"{treated.mean():.2f} was treated. Correct it, or leave it out to use each stratum's "
            "share."
        )
