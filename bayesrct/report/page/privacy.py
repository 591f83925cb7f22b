"""Keep out of a page whatever could tell of one person: small groups' figures, and
labels in the notes.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bayesrct.core.notes import Note, note
from bayesrct.data.grouping import Grouping
from bayesrct.models.specification import ReviewSpecification, Specification, TrialSpecification

# An arm with fewer people than this has no figure of its own, and nor has a group with fewer in any
# arm.
FEWEST_PEOPLE = 10
# These notes list columns of the model, such as 'C(village)[Tuzla]'. "text" is any note of a file
# of format 1.
_OF_COLUMNS = (
    "dropped_columns",
    "nearly_collinear",
    "imbalance",
    "lasso_choice",
    "priors_on_rows_only",
    "text",
)
# These give each arm's losses, or say what its outcomes were.
_OF_ARMS = ("units_analysed", "attrition_by_arm", "attrition_not_compared", "few_nonzero_outcomes")
_LEVEL = re.compile(r"""\[.*?\](?=['":])""")


def people_in(spec: Specification, group: Grouping) -> np.ndarray:
    """The people of each group, as (group, arm). With waves, they are those of its fullest wave."""
    waves = np.zeros(len(spec.y), dtype=int)
    people = spec.counts
    trial = spec.as_trial().trial
    if trial.is_imputed:
        people = people * trial.as_observed().kept[trial.kept]
    if trial.waves is not None:
        waves = trial.waves.take(trial.kept).wave.codes
        if trial.trials is not None and trial.waves.unit is None:
            # With no units named, a row is a cluster's count, and its trials are people.
            people = trial.trials[trial.kept]
    elif trial.trials is not None and _has_one_row_per_arm(spec, group):
        # Such a row is a whole arm's count, and its trials are people.
        people = trial.trials[trial.kept]
    # The extra group takes the rows that are in none.
    counts = np.zeros((waves.max() + 1, len(group) + 1, spec.n_estimands))
    np.add.at(counts, (waves, group.codes, spec.arms.codes), people)
    return counts.max(axis=0)[:-1]


def has_large_arms(spec: Specification) -> bool:
    """Whether an arm's own figures may be shown.

    With the effects, one arm's mean would give away every other's.
    """
    if isinstance(spec, ReviewSpecification):
        return True
    everyone = Grouping("everyone", np.zeros(len(spec.y), dtype=int), np.array(["everyone"]))
    group = everyone if spec.site_term is None else spec.site_term.group
    return bool(people_in(spec, group).sum(axis=0).min() >= FEWEST_PEOPLE)


def large_groups(spec: Specification, group: Grouping) -> np.ndarray:
    """Mark the groups that may be shown. Reported estimates are no one's data."""
    if isinstance(spec, ReviewSpecification):
        return np.ones(len(group), dtype=bool)
    return people_in(spec, group).min(axis=1) >= FEWEST_PEOPLE


def shown_subgroups(spec: Specification, group: Grouping) -> np.ndarray:
    """The same, where the average less the groups shown would give away the rest, which
    must then be many.
    """
    shown = large_groups(spec, group)
    return shown if shown.all() else _hiding_enough(shown, people_in(spec, group))


def shown_exposures(spec: Specification) -> np.ndarray:
    """Mark the lengths of exposure of a rollout that may be shown."""
    sequences = spec.as_trial().analysed.require_sequences()
    lengths, codes = np.unique(sequences.exposure, return_inverse=True)
    people = people_in(spec, Grouping("exposure", codes, lengths))[1:, 1:]
    shown = people[:, 0] >= FEWEST_PEOPLE
    return shown if shown.all() else _hiding_enough(shown, people)


def _hiding_enough(shown: np.ndarray, people: np.ndarray) -> np.ndarray:
    if shown.any() and people[~shown].sum(axis=0).min() < FEWEST_PEOPLE:
        smallest = np.where(shown, people.sum(axis=1), np.inf).argmin()
        shown[smallest] = False
    return shown


def public_notes(spec: Specification, notes: Iterable[Note]) -> list[Note]:
    """The notes without the levels of covariates, the cuts of winsorising, or any that
    names a small group.
    """
    if not isinstance(spec, TrialSpecification):
        return list(notes)
    private = _private_labels(spec)
    kept = []
    withheld = 0
    for public in map(_without_details, notes):
        if _is_of_small_groups(spec, public) or any(label in public.text for label in private):
            withheld += 1
        else:
            kept.append(public)
    if withheld:
        kept.append(notes_withheld(count=withheld))
    return kept


def _without_details(original: Note) -> Note:
    if original.kind == "winsorised_outcome":
        return winsorised_without_cuts()
    if original.kind in _OF_COLUMNS:
        return replace(original, text=_LEVEL.sub("[...]", original.text))
    return original


def _has_one_row_per_arm(spec: Specification, group: Grouping) -> bool:
    cells = group.codes * spec.n_estimands + spec.arms.codes
    return len(np.unique(cells)) == len(cells)


def _is_of_small_groups(spec: TrialSpecification, note: Note) -> bool:
    if note.kind == "averaged_over_levels":
        group = next((one for one in spec.categories if one.name == note.facts["column"]), None)
        is_design = any(
            one is not None and one.name == note.facts["column"]
            for one in (spec.analysed.cluster, spec.analysed.strata)
        )
        return (
            group is None
            or is_design
            or not large_groups(spec, replace(group, codes=group.codes.astype(int))).all()
        )
    if note.kind in _OF_ARMS:
        return not has_large_arms(spec)
    return note.kind == "sites_without_estimate"


def _private_labels(spec: TrialSpecification) -> set[str]:
    """The labels of strata, clusters, small sites and other groups, quoted as a note
    would quote them.
    """
    groups = [
        spec.analysed.strata,
        spec.analysed.cluster,
        *(term.group for term in spec.groups if term.role != "site"),
    ]
    labels = {repr(str(label)) for group in groups if group is not None for label in group.labels}
    if spec.site_term is not None:
        site = spec.site_term.group
        labels |= {repr(str(label)) for label in site.labels[~large_groups(spec, site)]}
    # A stratum may be called 1, as an arm is.
    return {label for label in labels if any(map(str.isalpha, label))}


@note
def winsorised_without_cuts() -> str:
    return (
        "The most extreme outcomes were capped, at the same cut in all arms. Any effect beyond "
        "the cut is left out."
    )


@note
def notes_withheld(*, count: int) -> str:
    return (
        f"Notes left out because they name small groups: {count}. The analyst has them, in the "
        "fit's summary."
    )
