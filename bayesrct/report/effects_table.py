"""A paper's main table: for each outcome, the design-based estimate, its tests, and the
posterior under each prior.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.checks.randomisation import randomisation_p_values
from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import Note
from bayesrct.core.table import Table
from bayesrct.data.templates import PLACEHOLDER
from bayesrct.data.trial import Trial
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.randomisation.p_values import (
    redraw_p_values,
    romano_wolf,
    sharpened_q_values,
    t_p_values,
)
from bayesrct.design_based.randomisation.redraws import (
    RandomisedUnits,
    describe_redraws,
    redraw_generator,
    why_not_redrawn,
)
from bayesrct.design_based.randomisation.statistics import effect_statistics
from bayesrct.design_based.regression.assignment import strata_codes
from bayesrct.engines.convergence import convergence_failure
from bayesrct.engines.draws import Settings
from bayesrct.estimands.intervals import posterior_interval
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.measured import measured_outcome
from bayesrct.models.specification import DesignSpecification, Specification, takeup_of
from bayesrct.models.trial.outcomes import under_effect_prior
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.outcomes.sampling import each_alone
from bayesrct.report import table_notes as wording
from bayesrct.report.design_notes import imbalance_notes
from bayesrct.report.interactions import interaction_columns, interaction_estimates

# Each column has a row for each outcome, and along it a value for each treated arm.
Columns = dict[str, np.ndarray]


REDRAWN = ("p_randomisation", "p_romano_wolf", "q_value")
STATISTICS = ("p_value", *REDRAWN, "posterior")
_POSTERIOR_COLUMNS = {"mean": "posterior_mean", "lower": "lower", "upper": "upper"}


@dataclass(frozen=True)
class OutcomeModels:
    """One outcome's model under each prior, by its name. Indices are a family of tests of their
    own.

    `template` is its formula as the user gave it.
    """

    name: str
    models: Mapping[Any, BayesianModel]
    template: str = ""
    is_index: bool = False

    @classmethod
    def of(
        cls, name: str, spec: Specification, priors: Mapping[Any, Any], **rest: Any
    ) -> "OutcomeModels":
        """Give each prior to every treated arm, as `rct.fit` would be given it.

        None is the default prior.
        """
        models = {label: under_effect_prior(spec, prior) for label, prior in priors.items()}
        return cls(name, models, **rest)

    @property
    def spec(self) -> Specification:
        """The model's arrays."""
        return next(iter(self.models.values())).spec


def tabulate_effects(
    outcomes: Sequence[OutcomeModels],
    settings: Settings,
    *,
    statistics: Sequence[str],
    by_term: bool,
    redraws: int,
    labels: Mapping[Any, str],
    notes: list[Note],
) -> Table:
    """Fit every outcome, for a row by outcome and arm. `notes` follow those on the columns.

    With `by_term`, the rows are by outcome and term, and interactions with the treatment follow the
    arms.
    """
    trial = _common_trial(outcomes)
    columns = _estimates([outcome.spec for outcome in outcomes])
    names = [outcome.name for outcome in outcomes]
    shown = [labels.get(name, name) for name in names]
    method_notes = _method_notes(outcomes, shown)
    if set(statistics) & set(REDRAWN):
        tests, test_notes = _tests(outcomes, trial, columns["p_value"], redraws, settings)
        columns |= tests
        method_notes += [_of_those_shown(note, statistics) for note in test_notes]
    if "posterior" in statistics:
        method_notes.append(wording.posterior_columns())

    tables = {}
    fits = []
    models = {(one.name, prior): model for one in outcomes for prior, model in one.models.items()}
    sampled = dict(each_alone(models, settings))
    for at, outcome in enumerate(outcomes):
        by_prior = {prior: sampled[outcome.name, prior] for prior in outcome.models}
        own = {name: values[at] for name, values in columns.items()}
        tables[outcome.name] = _rows(
            outcome, own, by_prior if "posterior" in statistics else {}, by_term
        )
        fits.append(list(by_prior.values()))
    table = Table(pd.concat(tables, names=["outcome"]))
    table = Table(
        table.drop(
            columns=[name for name in STATISTICS if name in table and name not in statistics]
        )
    )
    if by_term and any(interaction_columns(outcome.spec) for outcome in outcomes):
        site = (
            None
            if trial.site is None or not isinstance(outcomes[0].spec, DesignSpecification)
            else trial.site.name
        )
        method_notes.append(wording.interaction_rows(site=site))
    if not by_term and len(outcomes[0].spec.effects) == 1:
        table = Table(table.droplevel("arm"))

    # An arm that is a number has its label under that number.
    arms = zip(_arm_terms(outcomes[0].spec), outcomes[0].spec.effect_labels.tolist(), strict=True)
    of_terms = {term: labels[arm] for term, arm in arms if by_term and arm in labels}
    priors = dict.fromkeys(prior for outcome in outcomes for prior in outcome.models)
    beneath = {
        f"posterior_mean[{prior}]": [f"lower[{prior}]", f"upper[{prior}]"] for prior in priors
    }
    table.attrs = {
        "notes": [str(note) for note in (*method_notes, *notes, *_notes_of_fits(fits, shown))],
        "labels": dict(labels) | of_terms,
        "beneath": {"ols": ["ols_se"], "tsls": ["tsls_se"], **beneath},
    }
    return table


def _rows(
    outcome: OutcomeModels, columns: Columns, fits: Mapping[Any, Fit], by_term: bool
) -> pd.DataFrame:
    """One outcome's rows."""
    spec = outcome.spec
    arms = (
        pd.Index(_arm_terms(spec), name="term")
        if by_term
        else pd.Index(spec.effect_labels, name="arm")
    )
    effects = {name: fit.draws_of("effect") for name, fit in fits.items()}
    rows = pd.DataFrame(columns | _posterior_columns(effects), index=arms)
    moderators = interaction_columns(spec)
    if not by_term or not moderators:
        return rows

    terms = []
    for at in moderators:
        column = spec.columns[at]
        # Each outcome's own lag goes in one row.
        shared = column.covariate.replace(outcome.name, PLACEHOLDER, 1)
        terms.append(
            f"{arms[column.arm - 1]}:{shared if shared in outcome.template else column.covariate}"
        )
    # On the scale of a link, a coefficient is no change in the effect.
    linear = {name: fit for name, fit in fits.items() if fit.in_outcome_units}
    slopes = {
        name: fit.posterior["coefficient"].isel(term=moderators) for name, fit in linear.items()
    }
    of_slopes = _ols_columns(interaction_estimates(spec)) | _posterior_columns(slopes)
    return pd.concat([rows, pd.DataFrame(of_slopes, index=pd.Index(terms, name="term"))])


def _arm_terms(spec: Specification) -> list[str]:
    """Each treated arm's name, or the treatment's where its arms are mere codes."""
    labels = spec.effect_labels.tolist()
    if all(isinstance(label, str) for label in labels):
        return labels
    return (
        [spec.arms.name] if len(labels) == 1 else [f"{spec.arms.name}[{label}]" for label in labels]
    )


def _ols_columns(estimates: Estimates) -> Columns:
    return {"ols": estimates.value, "ols_se": estimates.se, "p_value": t_p_values(estimates)}


def _posterior_columns(draws_by_prior: Mapping[Any, xr.DataArray]) -> Columns:
    columns = {}
    for prior, draws in draws_by_prior.items():
        found = posterior_interval(draws, 0.95)
        for part, name in _POSTERIOR_COLUMNS.items():
            columns[f"{name}[{prior}]"] = np.atleast_1d(found[part])
    return columns


def _common_trial(outcomes: Sequence[OutcomeModels]) -> Trial:
    """The randomisation that all outcomes share. It keeps the rows that have any of them."""
    trials = [outcome.spec.as_trial().trial for outcome in outcomes]
    first = trials[0]
    for outcome, trial in zip(outcomes, trials, strict=True):
        clusters = [None if one.cluster is None else one.cluster.name for one in (first, trial)]
        if clusters[0] != clusters[1] or not np.array_equal(
            strata_codes(first), strata_codes(trial)
        ):
            raise InputError(
                f"The formulas of {listing([outcomes[0].name, outcome.name])} imply different "
                "strata or clusters, but the outcomes share one randomisation. Declare it with "
                "strata= and cluster=."
            )
    return replace(first, kept=np.any([trial.kept for trial in trials], axis=0))


def _estimates(specs: list[Specification]) -> Columns:
    rows = []
    for spec in specs:
        is_control = spec.arms.codes == 0
        trial = spec.as_trial().trial
        ols = spec.ols.estimates
        control_mean = np.average(spec.y, weights=trial.sampled[trial.kept] * is_control)
        if abs(control_mean) < 1e-12 * spec.outcome_sd:
            # That of an index is zero but for rounding.
            control_mean = 0.0
        for_each_arm = np.ones(len(spec.effects), dtype=int)
        row = {
            "control_mean": for_each_arm * control_mean,
            **{name: for_each_arm * count for name, count in _counts(trial.analysed).items()},
            "ols": ols.value[1:],
            "ols_se": ols.se[1:],
        }
        if (takeup := takeup_of(spec)) is not None:
            # Its estimates are take-up, then the compliers' effect.
            row["tsls"] = takeup.two_stage.value[:, 1]
            row["tsls_se"] = takeup.two_stage.se[:, 1]
        rows.append(row | {"p_value": t_p_values(ols)[1:]})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _counts(trial: Trial) -> dict[str, int]:
    """The rows analysed and, where they are fewer, the units that were followed and the
    clusters.
    """
    counts = {"n": len(trial.kept)}
    unit = None if trial.waves is None else trial.waves.unit
    if unit is not None and trial.waves is not None and len(trial.waves.wave) > 1:
        counts["n_units"] = len(np.unique(unit.codes))
    if trial.cluster is not None and (unit is None or unit.name != trial.cluster.name):
        codes = trial.cluster.codes
        # In a site that randomised individuals, each is a cluster.
        counts["n_clusters"] = len(np.unique(codes[codes >= 0])) + int((codes < 0).sum())
    return counts


def _tests(
    outcomes: Sequence[OutcomeModels],
    trial: Trial,
    p_values: np.ndarray,
    redraws: int,
    settings: Settings,
) -> tuple[Columns, list[Note]]:
    """The randomisation tests, and the adjustments for testing many effects."""
    is_index = np.array([outcome.is_index for outcome in outcomes])
    families = [rows for rows in (~is_index, is_index) if rows.any()]
    q_values = np.empty(p_values.shape)
    for rows in families:
        q_values[rows] = sharpened_q_values(p_values[rows])
    refusal = why_not_redrawn(trial)
    adjusted = wording.multiple_testing(
        tests=p_values[~is_index].size,
        has_romano_wolf=not refusal,
        has_indices=bool(is_index.any()),
    )
    if refusal:
        return {"q_value": q_values}, [
            adjusted,
            wording.not_redrawn(what="randomisation test", reason=refusal),
        ]

    units = RandomisedUnits.of(trial)
    units.check_redraws(redraws, keyword="redraws", columns=p_values.size)
    measured = [measured_outcome(outcome.spec) for outcome in outcomes]
    statistics = effect_statistics(
        measured, units, redraws=redraws, rng=redraw_generator(settings.seed)
    )
    familywise = np.empty(p_values.shape)
    for rows in families:
        familywise[rows] = romano_wolf(statistics[:, rows])
    notes = [randomisation_p_values(redraws=int(redraws), how=describe_redraws(trial)), adjusted]
    if trial.site is not None:
        notes.append(wording.tests_of_sites(site=trial.site.name))
    return {
        "p_randomisation": redraw_p_values(statistics),
        "p_romano_wolf": familywise,
        "q_value": q_values,
    }, notes


def _of_those_shown(note: Note, statistics: Sequence[str]) -> Note:
    """A note on the tests, without a word of any adjustment that the table leaves out."""
    if note.kind != "multiple_testing":
        return note
    has_romano_wolf = note.facts["has_romano_wolf"] and "p_romano_wolf" in statistics
    return wording.multiple_testing(
        **{**note.facts, "has_romano_wolf": has_romano_wolf, "has_q": "q_value" in statistics}
    )


def _method_notes(outcomes: Sequence[OutcomeModels], shown: list[str]) -> list[Note]:
    methods: dict[str, list[str]] = {}
    for name, outcome in zip(shown, outcomes, strict=True):
        methods.setdefault(outcome.spec.ols.method, []).append(name)
    notes = [wording.effects_method(methods=methods)]
    takeup = takeup_of(outcomes[0].spec)
    if takeup is not None:
        notes.append(wording.two_stage_columns(takeup=takeup.column))
    return notes


def _notes_of_fits(fits: list[list[Fit]], shown: list[str]) -> list[Note]:
    """What each outcome's fits say of themselves, each thing once."""
    outcomes_by_text: dict[str, list[str]] = {}
    cuts = []
    filled = []
    for name, by_prior in zip(shown, fits, strict=True):
        fit = by_prior[0]
        failure = next(filter(None, (convergence_failure(one.tree) for one in by_prior)), None)
        remarks = [failure, *imbalance_notes(fit.spec.as_trial())]
        for note in fit.spec.notes:
            if note.kind == "winsorised_outcome":
                cuts.append((name, note.facts["lower"], note.facts["upper"]))
            elif note.kind == "filled_covariates":
                filled += note.facts["missing"]
            else:
                remarks.append(note)
        for remark in filter(None, remarks):
            outcomes_by_text.setdefault(remark.text, []).append(name)
    notes = []
    if cuts:
        notes.append(wording.winsorised_outcomes(cuts=cuts))
    if filled:
        notes.append(wording.covariates_filled_in(covariates=list(dict.fromkeys(filled))))
    for text, names in outcomes_by_text.items():
        notes.append(
            wording.of_outcomes(outcomes=names if len(names) < len(fits) else [], text=text)
        )
    return notes
