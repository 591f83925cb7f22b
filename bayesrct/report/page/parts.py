"""What the page holds on each outcome that is given a value."""

from dataclasses import dataclass
from typing import Any

import xarray as xr

from bayesrct.core.notes import Note
from bayesrct.models.priors.takeup import TAKEUP_KEY
from bayesrct.models.specification import (
    ReviewSpecification,
    Specification,
    TrialSpecification,
    trial_of,
)
from bayesrct.posterior.fit import Fit
from bayesrct.report.page.charts import Axis
from bayesrct.report.page.dropout import Dropout, dropout_of
from bayesrct.report.page.privacy import has_large_arms, public_notes
from bayesrct.report.page.sections import Sections
from bayesrct.report.page.terms import Terms, Vocabulary
from bayesrct.report.page.views import View
from bayesrct.report.summary import summary_notes


@dataclass(frozen=True)
class OutcomePart:
    """One outcome. `key` ends the names of its slots, flags and boxes, and is empty for the first.

    `direction` is 1 if more is better, and otherwise -1.
    """

    outcome: str
    key: str
    value: float
    direction: int
    names: Vocabulary
    sections: Sections
    axis: Axis
    dropout: Dropout | None
    study: dict[str, Any]
    notes: list[Note]
    public_notes: list[Note]

    @classmethod
    def of(
        cls, outcome: str, terms: Terms, names: Vocabulary, views: list[View], decision: xr.Dataset
    ) -> "OutcomePart":
        """`decision` is that under the first view."""
        sections = Sections(outcome, views, names)
        fit = sections.fit
        place = list(terms.values).index(outcome)
        break_evens = decision["break_even"].sel(outcome=outcome).to_numpy().tolist()
        notes = summary_notes(fit, prob=0.95)
        return cls(
            outcome=outcome,
            key=f"-of-{place}" if place else "",
            value=terms.values[outcome],
            direction=-1 if terms.values[outcome] < 0 else 1,
            names=names,
            sections=sections,
            axis=sections.effect_axis(break_evens),
            dropout=dropout_of(fit, terms, names, break_evens),
            study=_study(fit, names),
            notes=notes,
            public_notes=public_notes(fit.spec, notes),
        )


def _study(fit: Fit, names: Vocabulary) -> dict[str, Any]:
    """The size and design of the study. A count that does not apply is None."""
    spec = fit.spec
    trial = trial_of(spec)
    cluster = None if trial is None else trial.analysed.cluster
    people = None if trial is None else int(spec.counts.sum())
    if trial is not None and trial.trials is not None:
        # A row may be one person or many.
        people = None
    has_clusters = cluster is not None
    rounds = []
    if trial is not None and trial.waves is not None:
        rounds = [names.of_level(trial.waves.wave.name, label) for label in trial.waves.wave.labels]
        unit = trial.waves.take(trial.kept).unit
        people = None if unit is None else len(unit)
        # Units that were followed are clusters of rows, but were not assigned in groups.
        has_clusters = cluster is not None and len(cluster) != people
    return {
        "is_review": isinstance(spec, ReviewSpecification),
        "design": _design(spec),
        "people": people,
        "rounds": rounds,
        "has_large_arms": has_large_arms(spec),
        "sites": None if spec.site_term is None else len(spec.site_term.group),
        "has_clusters": has_clusters,
        "has_takeup_prior": fit.model.is_given(TAKEUP_KEY),
    }


def _design(spec: Specification) -> str:
    """What the page must say of time."""
    if isinstance(spec, TrialSpecification) and spec.trial.sequences is not None:
        return "rollout" if spec.trial.sequences.is_rollout else "crossover"
    return "endpoint" if any(note.kind == "at_endpoint" for note in spec.notes) else "parallel"
