"""Read the population to which an effect is carried, and weight the trial to stand for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.data.encoder import Feature
from bayesrct.data.frame import as_frame, column, row_positions
from bayesrct.data.grouping import Grouping
from bayesrct.data.weights import read_weights
from bayesrct.design_based.regression.adjustment import UNITS_FOR_ARM_SLOPE
from bayesrct.design_based.transport.balancing import effective_size, entropy_balance
from bayesrct.design_based.transport.shift import Continuous
from bayesrct.estimands.subgroups.effects import column_names
from bayesrct.estimands.transport.published import published_means
from bayesrct.models.specification import Specification

# Of the target, beyond the share that chance leaves outside the range of any sample.
MOST_OUTSIDE = 0.1
_REMEDY = (
    "The trial says nothing of such people. Check that both are coded in the same units, or narrow "
    "the target to people like the trial's."
)


@dataclass(frozen=True)
class Target:
    """The `means` of some columns, whose `values` in the trial's rows the `weights` balance.

    `outside` is the share of the target beyond the trial's range of each. `of_sites` has the means
    of the moderators that describe whole sites, for which no weights are needed.
    """

    names: list[str]
    values: np.ndarray
    means: np.ndarray
    outside: np.ndarray
    weights: np.ndarray
    of_sites: dict[str, float]
    continuous: list[Continuous]


def read_target(
    spec: Specification, target: Any, weights: str | None, by: str | Sequence[str] | None
) -> Target:
    """A frame with a row for each person, or the means alone: a dict, a Series or one row."""
    if isinstance(target, Mapping | pd.Series) and not any(map(np.ndim, dict(target).values())):
        published = {str(name).strip(): value for name, value in target.items()}
        frame = None
    else:
        frame = as_frame(target)
        published = {str(name): value for name, value in frame.iloc[0].items()}
        frame = frame if len(frame) > 1 else None
    unmatched = _without_term(spec, set(published), by)
    _refuse_unchosen(spec, unmatched)
    in_trial = _covariates(spec, by, offered=set(published))

    if frame is None:
        if weights is not None:
            raise InputError("weights= is for a frame with a row for each person, not for means.")
        in_trial, means = published_means(spec, in_trial, published)
        in_target = {name: np.array([mean]) for name, mean in means.items()}
        shares = np.ones(1)
    else:
        everyone = np.ones(len(frame), dtype=bool)
        mass = everyone * 1.0 if weights is None else read_weights(frame, weights, everyone)
        frame, shares = frame[mass > 0], mass[mass > 0] / mass.sum()
        _refuse_other_constants(spec, frame, shares, by)
        in_target = _encode(spec, list(in_trial), frame)
    _refuse_other_strata(spec, unmatched, frame, shares)

    outside = {
        name: _outside(spec, name, in_trial[name], in_target[name], shares) for name in in_trial
    }
    means = {name: float(shares @ values) for name, values in in_target.items()}
    names = [name for name in in_trial if not spec.sample.is_of_sites(in_trial[name])]
    values = np.array([in_trial[name] for name in names]).reshape(-1, len(spec.y)).T
    balanced = np.array([means[name] for name in names])
    curved = [] if frame is None else _continuous(spec, names)
    return Target(
        names=names,
        values=values,
        means=balanced,
        outside=np.array([outside[name] for name in names]),
        weights=_balance(spec, names, values, balanced),
        of_sites={name: mean for name, mean in means.items() if name not in names},
        continuous=[Continuous(in_trial[name], in_target[name], shares) for name in curved],
    )


def _without_term(
    spec: Specification, offered: set[str], by: str | Sequence[str] | None
) -> set[str]:
    """Columns that the user would take to be matched, and that the model has no term for."""
    in_model = {name for one in spec.encoder.codings for name in (one.name, *one.variable.columns)}
    return (offered if by is None else set(column_names(by))) - in_model


def _refuse_unchosen(spec: Specification, unmatched: set[str]) -> None:
    if unchosen := unmatched & {*spec.transformed, *(group.name for group in spec.categories)}:
        raise InputError(
            f"lasso() left out {listing(sorted(unchosen))}. It chooses what predicts the outcome, "
            "and the effect may depend on the others. Write those as terms of their own or in "
            "ridge(), or name the covariates to match on in by=."
        )


def _refuse_other_strata(
    spec: Specification, unmatched: set[str], frame: pd.DataFrame | None, shares: np.ndarray
) -> None:
    strata = spec.as_trial().trial.strata
    if strata is None or strata.name not in unmatched:
        return
    if frame is None or _is_spread_otherwise(spec, strata, frame, shares):
        raise InputError(
            f"The strata {strata.name!r} are not among the formula's covariates, so they can't be "
            f"matched. Add C({strata.name}) to the formula, or name the others in by=."
        )


def _is_spread_otherwise(
    spec: Specification, strata: Grouping, frame: pd.DataFrame, shares: np.ndarray
) -> bool:
    """Whether the target's shares of the strata are not the trial's. Mere blocks don't count."""
    if spec.sample.assignment.counts_by_arm().min() < UNITS_FOR_ARM_SLOPE * len(strata):
        return False
    trial = spec.as_trial().trial
    codes = row_positions(column(frame, strata.name), among=strata.labels)
    mass = np.nan_to_num(trial.counts * trial.analysis_weights)
    in_trial = np.bincount(strata.codes + 1, mass, len(strata) + 1)[1:] / mass.sum()
    in_target = np.bincount(codes + 1, shares, len(strata) + 1)[1:]
    chance = np.sqrt(in_trial * (1 - in_trial) * (shares @ shares))
    return bool((in_target - in_trial - chance).clip(min=0).sum() > MOST_OUTSIDE)


def _covariates(
    spec: Specification, by: str | Sequence[str] | None, offered: set[str]
) -> dict[str, np.ndarray]:
    """The trial's values of the features that the target is to be matched in, in users' units."""
    moderators = {one.covariate for one in spec.columns if one.role == "moderator"}
    found: dict[str, np.ndarray] = {}
    for one, values in zip(spec.columns, spec.x.T, strict=True):
        # A covariate of whole sites acts only through the hierarchy, and so only as a moderator.
        acts = one.covariate in moderators or not spec.sample.is_of_sites(values)
        if one.covariate and one.sd and acts:
            found.setdefault(one.covariate, values * (one.sd if one.ridge else 1.0) + one.mean)

    sources = {name: set(spec.encoder.select([name]).columns) for name in found}
    known = set().union(*sources.values())
    if by is None:
        wanted = known - _of_design(spec, offered)
    else:
        wanted = set(column_names(by))
        if unknown := sorted(wanted - set(spec.encoder.columns)):
            raise InputError(
                f"by= names {listing(unknown)}, but the formula's covariates are "
                f"{listing(sorted(known)) or 'none'}. Add it to the formula, and fit again."
            )
    chosen = {name: values for name, values in found.items() if sources[name] <= wanted}
    if not chosen:
        raise NotApplicableError(
            "An effect is carried to another population by the formula's covariates, and there are "
            "none to use. Fit again with those that the effect may depend on, such as "
            f"'{spec.outcome} ~ {spec.arms.name} + age'."
        )
    return chosen


def _of_design(spec: Specification, offered: set[str]) -> set[str]:
    """The columns that mean nothing outside the trial. Strata may be regions, or mere pairs."""
    trial = spec.as_trial().trial
    groups = [trial.site, trial.cluster, None if trial.waves is None else trial.waves.wave]
    if trial.strata is not None and trial.strata.name not in offered:
        groups.append(trial.strata)
    return {group.name for group in groups if group is not None}


def _encode(spec: Specification, names: list[str], frame: pd.DataFrame) -> dict[str, np.ndarray]:
    encoder = spec.encoder.select(names)
    for name in encoder.columns:
        try:
            column(frame, name, "a covariate of the formula")
        except InputError as error:
            raise InputError(
                f"In the target: {error} To match on some covariates only, name them in by=."
            ) from None
    try:
        return dict(zip(names, encoder.encode(frame).T, strict=True))
    except InputError as error:
        raise InputError(f"In the target: {error}") from None


def _refuse_other_constants(
    spec: Specification, frame: pd.DataFrame, shares: np.ndarray, by: str | Sequence[str] | None
) -> None:
    """A covariate that was the same for the whole trial has no column in the model."""
    wanted = frame.columns if by is None else frame.columns.intersection(column_names(by))
    for constant in spec.categories:
        if len(constant) == 1 and constant.name in wanted:
            positions = row_positions(column(frame, constant.name), constant.labels, missing=0)
            if (share := shares @ (positions < 0)) > MOST_OUTSIDE:
                raise InputError(
                    f"{constant.name!r} is {listing(constant.labels)} for everyone in the trial, "
                    f"but not for {share:.0%} of the target. {_REMEDY}"
                )


def _outside(
    spec: Specification, name: str, trial: np.ndarray, target: np.ndarray, shares: np.ndarray
) -> float:
    """The share of the target that lies beyond the trial's range. Too large a one is refused."""
    rounding = 1e-9 * np.ptp(trial)
    lowest, highest = trial.min() - rounding, trial.max() + rounding
    share = float(shares @ ((target < lowest) | (target > highest)))
    mean = shares @ target
    # Sites, clusters or people: whichever the covariate describes.
    rows = spec.as_trial().analysed
    groups = [one for one in (rows.site, rows.cluster) if one is not None and one.codes.min() >= 0]
    units = next((len(one) for one in groups if not one.varies(trial).any()), spec.counts.sum())
    if not lowest <= mean <= highest:
        fault = f"the target's mean is {mean:.4g}"
    elif share > MOST_OUTSIDE + 2 / (units + 1):
        fault = f"{share:.0%} of the target lies outside that"
    else:
        return share
    ends = np.where(np.abs([trial.min(), trial.max()]) > rounding, [trial.min(), trial.max()], 0)
    raise InputError(
        f"In the trial {name!r} runs from {ends[0]:.4g} to {ends[1]:.4g}, and {fault}. {_REMEDY}"
    )


def _balance(
    spec: Specification, names: list[str], values: np.ndarray, means: np.ndarray
) -> np.ndarray:
    weights, tilt = entropy_balance(values, means, spec.mass)
    hardest = [names[at] for at in np.argsort(-np.abs(tilt)) if abs(tilt[at]) >= max(abs(tilt)) / 2]
    if weights is None:
        raise InputError(
            "No weighting of the trial's people has all of the target's means together, above all "
            f"those of {listing(hardest)}. {_REMEDY} With many covariates, name fewer in by=."
        )
    own = spec.sample.weights
    for arm, label in enumerate(spec.arms.labels):
        size = spec.counts * (spec.arms.codes == arm)
        left = effective_size(own * weights, size)
        if left < min(UNITS_FOR_ARM_SLOPE, effective_size(own, size) / 2):
            raise InputError(
                f"Few of the trial's people are like the target's in {listing(hardest)}: weighted "
                f"to match it, the arm {listing([label])} counts as {left:.1f} people. {_REMEDY}"
            )
    return weights


def _continuous(spec: Specification, names: list[str]) -> list[str]:
    """For each of the user's columns of numbers, the first feature that is made of it alone."""

    def is_of_one_number(feature: Feature) -> bool:
        return len(feature.factors) == 1 and feature.factors[0].kind == "value"

    first: dict[tuple[str, ...], str] = {}
    for feature in filter(is_of_one_number, spec.encoder.select(names).features):
        first.setdefault(tuple(spec.encoder.select([feature.name]).columns), feature.name)
    return list(first.values())
