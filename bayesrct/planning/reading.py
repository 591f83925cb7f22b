"""Read the keywords of `diagnose_design` into a design that can be rehearsed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.arms import read_arms
from bayesrct.data.factorial import controls_by_factor
from bayesrct.data.frame import (
    as_frame,
    column,
    is_missing,
    label_positions,
    read_labels,
    unused_name,
)
from bayesrct.data.takeup import read_yes_or_no
from bayesrct.distributions.arguments import finite, number
from bayesrct.models.priors.takeup import TAKEUP_KEYS
from bayesrct.planning.arms import Arms
from bayesrct.planning.assignment import BLOCK, START
from bayesrct.planning.assumed import AssumedPopulation, Assumptions
from bayesrct.planning.observed import ObservedPopulation
from bayesrct.planning.pilot import Pilot
from bayesrct.planning.population import Population
from bayesrct.planning.protocol import Protocol, read_outcomes_of
from bayesrct.planning.rule import by_label
from bayesrct.planning.scheme import block_size, column_names
from bayesrct.planning.simulation import PlannedTrial


def read_design(
    formula: str,
    data: Any,
    assumed: Assumptions,
    keywords: dict[str, Any],
    *,
    priors: Mapping[str, Any] | None,
    arms: Any,
    shares: Any,
    match: Any,
    match_size: int | None,
    rollout: Any,
    attrition: Any,
    takeup: Any,
) -> PlannedTrial:
    """`keywords` are the rest of `fit`'s."""
    keywords = {
        name: value.strip() if isinstance(value, str) else value for name, value in keywords.items()
    } | {"takeup": None}
    factors = list(Arms.of(keywords["treatment"], arms, None).factors)
    keywords["treatment"] = factors if len(factors) > 1 else factors[0]
    match = column_names(match, "match=")
    if data is None:
        frame = _columns_of(formula, keywords, assumed, needs_data=bool(match))
    elif assumed.given():
        raise InputError(
            f"{next(iter(assumed.given()))}= takes the place of data, which already show the "
            "outcome's spread, clusters and covariates. Remove one of them."
        )
    else:
        frame = as_frame(data)
    is_pilot = all(name in frame and len(read_labels(column(frame, name))) > 1 for name in factors)
    if not is_pilot:
        frame = frame.assign(**dict.fromkeys(factors, 0))
    outcomes = read_outcomes_of(formula, keywords["family"], frame)

    pilot = None
    if is_pilot:
        pilot = Pilot.of(formula, frame, outcomes, factors, keywords)
        _take_groups_from(pilot, frame, keywords)
        if arms is None and rollout is None:
            arms = _arms_of_pilot(frame, factors, keywords["control"])
    plan = _read_arms(keywords, arms, shares, rollout, pilot)
    protocol = Protocol(
        formula, outcomes, plan, keywords, {} if priors is None else priors, rollout is not None
    )

    population: Population
    if data is None:
        population = AssumedPopulation(protocol, assumed, keywords["strata"])
    else:
        population = _observed(frame, protocol, pilot, match, block_size(plan, match, match_size))
    labels = protocol.analysed_arms.labels.tolist()
    takeup, attrition = (_by_arm(given, protocol) for given in (takeup, attrition))
    rates = _takeup_rates(takeup, labels, frame, pilot)
    if isinstance(priors, Mapping) and set(priors) & set(TAKEUP_KEYS):
        # Otherwise take-up has no bearing on the effect of assignment, and `fit` need not see it.
        keywords["takeup"] = takeup if isinstance(takeup, str) else unused_name(frame, "took")
    return PlannedTrial(protocol, population, _rates(attrition, labels, "attrition", 0.99), rates)


def _columns_of(
    formula: str, keywords: dict[str, Any], assumed: Assumptions, *, needs_data: bool
) -> pd.DataFrame:
    """Without data: a frame with the columns to simulate. Clusters and strata get their names."""
    if needs_data or any(keywords[name] is not None for name in ("weights", "unit", "time")):
        raise InputError(
            "match=, weights=, unit= and time= need baseline or pilot data, or data that you "
            "simulated. For pairs without data, give strata_size=2 and strata_icc=."
        )
    outcomes = read_outcomes_of(formula, keywords["family"], None)
    if assumed.cluster_size is not None:
        keywords["cluster"] = keywords["cluster"] or "cluster"
    if assumed.strata_size is not None:
        keywords["strata"] = keywords["strata"] or "stratum"
    return pd.DataFrame(
        0, index=[0], columns=sorted({name for one in outcomes for name in one.written.columns})
    )


def _take_groups_from(pilot: Pilot, frame: pd.DataFrame, keywords: dict[str, Any]) -> None:
    """A pilot's assignment shows whether a term such as `(1|village)` is its clusters or strata."""
    trial = next(iter(pilot.analyses.values())).trial
    for role, group in (("cluster", trial.cluster), ("strata", trial.strata)):
        if keywords[role] is None and group is not None and group.name in frame:
            keywords[role] = None if group.name == keywords["unit"] else group.name


def _arms_of_pilot(frame: pd.DataFrame, factors: list[str], control: Any) -> dict[str, list[Any]]:
    return {
        name: read_arms(frame, name, own).labels.tolist()
        for name, own in controls_by_factor(factors, control).items()
    }


def _read_arms(
    keywords: dict[str, Any], arms: Any, shares: Any, rollout: Any, pilot: Pilot | None
) -> Arms:
    """Read the arms, and tell `fit` which is the control: the first, unless another is named."""
    if rollout is not None:
        if arms is not None or keywords["time"] is None:
            raise InputError("rollout= needs long data with time=, and takes the place of arms=.")
        keywords["control"] = None
        return Arms.of(START, rollout, shares)
    if pilot is not None and any(one.trial.sequences for one in pilot.analyses.values()):
        raise InputError(
            "The pilot's treatment changes over time. Give the periods in which the next trial's "
            "units may start as rollout=. A crossover can't be rehearsed."
        )
    plan = Arms.of(keywords["treatment"], arms, shares)
    if pilot is not None or keywords["control"] is None:
        # A pilot's control has another name in the next trial, unless `arms` writes it out.
        controls = []
        for name, own in controls_by_factor(list(plan.factors), keywords["control"]).items():
            written = arms.get(name) if isinstance(arms, Mapping) else arms
            at = label_positions([own], among=written)[0] if np.iterable(written) else 0
            controls.append(plan.factors[name][max(at, 0)])
        keywords["control"] = controls if len(controls) > 1 else controls[0]
    return plan


def _observed(
    frame: pd.DataFrame, protocol: Protocol, pilot: Pilot | None, match: list[str], size: int
) -> ObservedPopulation:
    keywords = protocol.keywords
    factors = set(np.atleast_1d(keywords["treatment"]))
    sites: set[str] = set()
    others: set[str] = set()
    for group in (group for one in protocol.outcomes for group in one.written.groups):
        has_slope = any(factors & set(one.columns) for term in group.terms for one in term)
        (sites if has_slope else others).update(group.by)
    undeclared = others - sites - {keywords[role] for role in ("cluster", "strata", "unit")}
    if undeclared and pilot is None and keywords["cluster"] is None:
        raise InputError(
            f"Say how {listing(sorted(undeclared))} enters the assignment: give it as cluster= if "
            "its groups are assigned whole, or as strata= if the arms are drawn inside them."
        )
    blocks = sorted(sites | {keywords["strata"]} - {None})

    # A row that lacks both its outcomes and its place in the design was never part of the trial.
    is_placed = np.ones(len(frame), dtype=bool) if pilot is None else pilot.arms.codes >= 0
    has_outcome = np.any([~np.isnan(one.read(frame)[:, 0]) for one in protocol.outcomes], axis=0)
    for role in ("cluster", "strata", "unit"):
        if keywords[role] is not None:
            is_placed &= has_outcome | ~is_missing(column(frame, keywords[role], f"{role}="))
    if pilot is not None:
        pilot = replace(pilot, arms=replace(pilot.arms, codes=pilot.arms.codes[is_placed]))
    if match:
        keywords["strata"] = unused_name(frame, BLOCK)
    return ObservedPopulation(
        frame[is_placed],
        protocol,
        pilot,
        blocks=blocks,
        sites=sorted(sites),
        match=match,
        match_size=size,
    )


def _by_arm(given: Any, protocol: Protocol) -> Any:
    """A list follows `arms=`, and the analysis has its own order."""
    arms = protocol.analysed_arms
    if isinstance(given, Mapping) or np.shape(given) != (len(arms),):
        return given
    return np.asarray(given)[np.argsort(arms.codes)].tolist()


def _takeup_rates(
    takeup: Any, labels: list[Any], frame: pd.DataFrame, pilot: Pilot | None
) -> np.ndarray:
    """By arm. One number is that of every treated arm, and a column gives a pilot's own rates."""
    if isinstance(takeup, str):
        if pilot is None or len(pilot.arms) != len(labels):
            raise InputError(
                "takeup= names a column only for a pilot with the same arms. Give the share of "
                "the treated who take it up, such as 0.7."
            )
        took = pd.Series(read_yes_or_no(column(frame, takeup, "takeup=")))
        takeup = took.groupby(pilot.arms.codes).mean().reindex(range(len(labels))).tolist()
    elif isinstance(takeup, Mapping):
        given = by_label(takeup, labels, "takeup", None)
        takeup = [float(arm > 0) if rate is None else rate for arm, rate in enumerate(given)]
    elif np.ndim(takeup) == 0:
        takeup = [0, *[1 if takeup is None else takeup] * (len(labels) - 1)]
    rates = _rates(takeup, labels, "takeup", 1)
    if (rates[1:] <= rates[0]).any() or (rates[0] and len(rates) > 2):
        raise InputError(
            f"takeup= gives the arms the rates {listing(rates)}. Each treated arm's must be above "
            "the control's, and with several treated arms the control's must be 0."
        )
    return rates


def _rates(given: Any, labels: list[Any], name: str, most: float) -> np.ndarray:
    """One rate for all arms, a list with the control's first, or a dict by arm."""
    if isinstance(given, Mapping) or np.ndim(given) == 0:
        given = by_label(given, labels, name, 0)
    if finite(given, name).shape != (len(labels),):
        raise InputError(f"{name}= needs one rate, or one for each of the arms {listing(labels)}.")
    return np.array([number(rate, name, 0, most) for rate in given])
