"""Decide what each grouping factor is in the design: the sites, strata or clusters."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import Note, note
from bayesrct.data.frame import column, read_covariate, read_labels
from bayesrct.data.grouping import Grouping
from bayesrct.data.read_trial import check_labelled, check_trial
from bayesrct.data.sequences import Sequences
from bayesrct.data.terms import CATEGORY, Formula, GroupFormula
from bayesrct.data.trial import Trial
from bayesrct.design_based.regression.adjustment import UNITS_FOR_ARM_SLOPE
from bayesrct.models.columns import split_treatment
from bayesrct.models.terms import GroupRole
from bayesrct.models.trial.shares import assigned_counts, crossed, equal_shares_p_value

# The columns that make a factor: two for `a:b`.
Columns = tuple[str, ...]

_BEYOND_CHANCE = 0.001
# Groups such as households, most of which hold one arm, were no blocks: comparing inside them would
# waste the rest.
_LEAST_MIXED_SHARE = 1 / 3


@dataclass(frozen=True)
class GroupingFactor:
    """A grouping factor over every row of the frame, with its `(terms | group)` parts."""

    group: Grouping
    role: GroupRole
    parts: tuple[GroupFormula, ...]


def read_factors(
    formula: Formula, frame: pd.DataFrame, trial: Trial, cluster: str | None, strata: str | None
) -> tuple[Trial, list[GroupingFactor]]:
    """Complete a design of arms and kept rows with its sites, strata and clusters,
    declared or implied.
    """
    declared = _declared_roles(frame, cluster, strata)
    parts = _parts_by_factor(formula, frame, declared)
    groups = {by: _read_group(frame, by, trial.arms.name) for by in parts}
    if trial.sequences is not None:
        as_declared = [
            GroupingFactor(groups[by], declared.get(by, "other"), parts[by]) for by in parts
        ]
        return _of_sequences(trial, trial.sequences, as_declared)
    site = None
    site_columns = next(
        (by for by in parts if _has_treatment_slope(parts[by], trial.arms.name)), None
    )
    if site_columns is not None:
        site = groups[site_columns]
        _check_sites(site, trial, declared.get(site_columns))
        if not _has_level(parts[site_columns], frame, trial) and not _has_dummies(
            formula, frame, site.name
        ):
            raise InputError(
                "Without a level for each site, the sites' baselines would be read as effects. "
                f"Write (1 + {trial.arms.name} | {site.name}), or add C({site.name})."
            )
    trial = replace(trial, site=site)
    factors = [
        _with_role(group, parts[by], trial, declared.get(by)) for by, group in groups.items()
    ]
    trial = _with_strata_and_clusters(trial, factors, declared={by[0] for by in declared})
    factors = [factor for factor in factors if factor.parts]
    if cluster is not None and strata is not None and cluster.strip() == strata.strip():
        return check_trial(replace(trial, cluster=trial.strata or trial.cluster)), factors

    blocks = [factor.group for factor in factors if factor.role == "strata"]
    if site is None and strata is None:
        names = [
            term[0].columns[0]
            for term in formula.terms
            if len(term) == 1 and len(term[0].columns) == 1
        ]
        dummies = [
            name for name in names if name != trial.arms.name and _has_dummies(formula, frame, name)
        ]
        trial = _with_implied_strata(
            trial, blocks, [read_labels(column(frame, name)) for name in dummies]
        )
    trial = _with_uneven_factors(trial, blocks)
    return check_trial(_with_incomplete_blocks(trial)), factors


def _declared_roles(
    frame: pd.DataFrame, cluster: str | None, strata: str | None
) -> dict[Columns, GroupRole]:
    declared: dict[Columns, GroupRole] = {}
    if strata is not None:
        declared[(str(column(frame, strata, "strata=").name),)] = "strata"
    if cluster is not None:
        by = (str(column(frame, cluster, "cluster=").name),)
        declared.setdefault(by, "cluster")
    return declared


def _of_sequences(
    trial: Trial, sequences: Sequences, factors: list[GroupingFactor]
) -> tuple[Trial, list[GroupingFactor]]:
    """A rollout or a crossover has the groups that are declared.

    A crossover compares arms inside its clusters.
    """
    groups = {factor.role: factor.group for factor in factors}
    if "cluster" not in groups:
        raise InputError(
            "Give as strata= the groups inside which the sequences were drawn, and not the units "
            "themselves."
        )
    for factor in factors:
        check_labelled(factor.group, trial.kept, None)
    strata = groups.get("strata") if sequences.is_rollout else groups["cluster"]
    trial = replace(trial, cluster=groups["cluster"], strata=strata)
    return check_trial(trial), [factor for factor in factors if factor.parts]


def _parts_by_factor(
    formula: Formula, frame: pd.DataFrame, declared: dict[Columns, GroupRole]
) -> dict[Columns, tuple[GroupFormula, ...]]:
    """The formula's parts for each factor.

    One that is only declared gets `(1|group)`, unless it has dummies.
    """
    parts: dict[Columns, tuple[GroupFormula, ...]] = dict.fromkeys(declared, ())
    for part in formula.groups:
        parts[part.by] = (*parts.get(part.by, ()), part)
    for by, role in declared.items():
        has_dummies = role == "strata" and _has_dummies(formula, frame, by[0])
        if not parts[by] and not has_dummies:
            parts[by] = (GroupFormula(by=by, terms=((),), correlated=True),)
    return parts


def _has_treatment_slope(parts: tuple[GroupFormula, ...], treatment: str) -> bool:
    return any(split_treatment(term, treatment)[0] for part in parts for term in part.terms)


def _with_role(
    group: Grouping, parts: tuple[GroupFormula, ...], trial: Trial, declared: GroupRole | None
) -> GroupingFactor:
    site = trial.site
    if group is site:
        return GroupingFactor(group=group, role="site", parts=parts)
    is_above_sites = (
        site is not None and not site.take(trial.kept).varies(group.codes[trial.kept]).any()
    )
    role: GroupRole = "other"
    if declared is not None or not is_above_sites:
        if site is not None:
            group = group.within(site)
        # Strata that never mix arms were assigned whole, whatever they are called.
        role = "strata" if declared != "cluster" and _mixes_arms(group, trial) else "cluster"
        if role == "strata" and declared is None:
            _refuse_near_clusters(group, trial)
    check_labelled(group, trial.kept, site)
    return GroupingFactor(group=group, role=role, parts=parts)


def role_notes(
    trial: Trial, factors: list[GroupingFactor], *, has_declared_strata: bool
) -> list[Note]:
    """Say so if a covariate was taken as the strata because the arms differ in it, or
    strata as clusters.
    """
    if trial.clusters_are_strata:
        return []
    for factor in factors:
        if factor.role == "strata" and factor.group is trial.cluster:
            return [incomplete_blocks(column=factor.group.name)]
    strata = trial.strata
    if strata is None or has_declared_strata:
        return []
    # Strata that were split by a further factor have both names.
    if any(f":{factor.group.name}:" in f":{strata.name}:" for factor in factors):
        return []
    if equal_shares_p_value(trial, strata) >= _BEYOND_CHANCE:
        return []
    return [implied_strata(column=strata.name)]


def _with_incomplete_blocks(trial: Trial) -> Trial:
    """Blocks that keep an arm of a factorial from ever meeting the control are clusters
    that hold several arms.
    """
    if trial.factorial is None or trial.strata is None:
        return trial
    holds = assigned_counts(replace(trial, cluster=None), trial.strata) > 0
    meets_control = holds[holds[:, 0]].any(axis=0)
    return trial if meets_control.all() else replace(trial, cluster=trial.strata, strata=None)


def _with_uneven_factors(trial: Trial, factors: list[Grouping]) -> Trial:
    """Split the strata by each further factor whose treated shares differ far beyond
    chance inside them.
    """
    for group in sorted(factors, key=lambda group: (len(group), group.name)):
        strata = trial.strata
        if (
            strata is None
            or group is strata
            or (group.codes[trial.kept & (strata.codes >= 0)] < 0).any()
        ):
            continue
        if equal_shares_p_value(trial, group, given=strata) < _BEYOND_CHANCE:
            finer = crossed(strata, group)
            if _could_be_strata(finer, trial):
                trial = replace(trial, strata=finer)
    return trial


def _with_implied_strata(trial: Trial, factors: list[Grouping], dummies: list[Grouping]) -> Trial:
    """Choose the strata of a trial that declares none, from its grouping factors and its
    categorical covariates.

    One whose treated shares differ far beyond chance was a block of the randomisation. Otherwise it
    is the finest factor, or the finest covariate whose levels are too small for each arm to have
    its own dummies.
    """
    # Ties go by name, so that the order of the terms changes nothing.
    factors = sorted(factors, key=lambda group: group.name, reverse=True)
    dummies = sorted(dummies, key=lambda group: group.name, reverse=True)
    factors = [group for group in factors if _could_be_strata(group, trial)]
    dummies = [group for group in dummies if _could_be_strata(group, trial)]
    p_values = [equal_shares_p_value(trial, group) for group in factors + dummies]
    if min(p_values, default=1) < _BEYOND_CHANCE:
        return replace(trial, strata=(factors + dummies)[np.argmin(p_values)])
    fine = [
        group
        for group in dummies
        if assigned_counts(trial, group).mean(axis=0).min() < UNITS_FOR_ARM_SLOPE
    ]
    return replace(trial, strata=max(factors or fine, key=len, default=None))


def _could_be_strata(group: Grouping, trial: Trial) -> bool:
    kept = trial.kept
    if (group.codes[kept] < 0).any():
        return False
    if trial.cluster is not None and trial.cluster.take(kept).varies(group.codes[kept]).any():
        return False
    counts = assigned_counts(trial, group)
    mixed = (counts > 0).sum(axis=1) > 1
    return bool(counts[mixed].sum() >= _LEAST_MIXED_SHARE * counts.sum())


def _with_strata_and_clusters(
    trial: Trial, factors: list[GroupingFactor], declared: set[str]
) -> Trial:
    """Choose the design's clusters and strata: the coarsest clusters, and the declared
    or else the finest strata.
    """
    clusters = [factor.group for factor in factors if factor.role == "cluster"]
    cluster = min(
        clusters,
        key=lambda group: (group.name not in declared, len(group), group.name),
        default=None,
    )
    if cluster is not None:
        # Where groups of the declared clusters each hold one arm, those groups are what was
        # randomised.
        declared_cluster = cluster.take(trial.kept)
        coarser = [
            group
            for group in clusters
            if not declared_cluster.varies(group.codes[trial.kept]).any()
        ]
        cluster = min(
            coarser,
            key=lambda group: (len(group), group.name not in declared, group.name),
            default=cluster,
        )
    blocks = [factor.group for factor in factors if factor.role == "strata"]
    strata = max(
        blocks, key=lambda group: (group.name in declared, len(group), group.name), default=None
    )
    return replace(trial, strata=strata, cluster=cluster)


def _read_group(frame: pd.DataFrame, by: tuple[str, ...], treatment: str) -> Grouping:
    if treatment in by and len(by) == 1:
        raise InputError(
            f"The treatment {treatment!r} can't be a grouping factor. Add it as a plain term."
        )
    group = read_labels(column(frame, by[0]))
    for name in by[1:]:
        group = crossed(group, read_labels(column(frame, name)))
    return replace(group, name=":".join(by))


def _has_level(parts: tuple[GroupFormula, ...], frame: pd.DataFrame, trial: Trial) -> bool:
    """Whether the terms have an intercept, or an indicator for every subgroup, which
    add up to one.
    """
    terms = [term for part in parts for term in part.terms]
    if () in terms:
        return True
    names = [term[0].name for term in terms if len(term) == 1 and term[0].function is None]
    values = [read_covariate(column(frame, name)) for name in names if name != trial.arms.name]
    numbers = [each for each in values if isinstance(each, np.ndarray)]
    total = sum(numbers, np.zeros(len(frame)))[trial.kept]
    return bool(((total == 1) | np.isnan(total)).all())


def _has_dummies(formula: Formula, frame: pd.DataFrame, name: str) -> bool:
    variables = [term[0] for term in formula.terms if len(term) == 1 and term[0].columns == (name,)]
    functions = [variable.function for variable in variables if variable.is_column]
    if None in functions and isinstance(read_covariate(column(frame, name)), Grouping):
        return True
    return CATEGORY in functions


def _mixes_arms(group: Grouping, trial: Trial) -> bool:
    assigned = trial.arms.codes >= 0
    return bool(group.take(assigned).varies(trial.arms.codes[assigned]).any())


def _refuse_near_clusters(group: Grouping, trial: Trial) -> None:
    """Taken as strata, clusters with one miscoded row would leave the whole effect to that row."""
    rows = (trial.arms.codes >= 0) & (group.codes >= 0)
    group = group.take(rows)
    arms = trial.arms.codes[rows]
    mixed = group.varies(arms)
    whole = np.bincount(group.per_group(arms)[~mixed & (np.bincount(group.codes) > 1)], minlength=2)
    if np.sort(whole)[-2] >= 5 * mixed.sum():
        raise InputError(
            f"The treatment is constant inside all but {mixed.sum():,} of the {len(group):,} "
            f"groups of {group.name!r} ({listing(group.labels[mixed], 4)}). If they are clusters, "
            "correct those rows' assignment; if they are strata, say so with "
            f"strata={group.name!r}."
        )


def _check_sites(site: Grouping, trial: Trial, declared: GroupRole | None) -> None:
    check_labelled(site, trial.kept, None)
    if declared == "cluster" or not _mixes_arms(site, trial):
        raise InputError(
            f"A treatment slope on {site.name!r} needs sites that each hold several arms, so it "
            f"can't also be the unit of randomisation. For clusters, write (1|{site.name}) or "
            f"pass cluster={site.name!r} alone."
        )
    if len(site.take(trial.kept)) < 2:
        raise InputError(
            f"Only one site of {site.name!r} has outcomes. Remove its (... | {site.name}) term."
        )


@note
def implied_strata(*, column: str) -> str:
    return (
        f"THE ARMS DIFFER in {column!r} far more than chance allows, so it is taken as the "
        "strata. If it was, declare it with strata=. If it is a period of time, keep it, and name "
        "it with time=. Any other column that was measured after treatment biases the effect: "
        "remove it."
    )


@note
def incomplete_blocks(*, column: str) -> str:
    return (
        f"No block of {column!r} holds some of the arms together with the control, so the blocks "
        "are taken as clusters, each assigned its set of arms at random."
    )
