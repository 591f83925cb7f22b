"""A paper's main table: for each outcome, the design-based estimate, its tests, and the posterior under each prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import Note
from bayesrct.core.notes import tables as wording
from bayesrct.core.progress import progress_bar
from bayesrct.core.table import Table
from bayesrct.data.trial import Trial
from bayesrct.design_based.assignment import strata_codes
from bayesrct.design_based.p_values import redraw_p_values, romano_wolf, sharpened_q_values, t_p_values
from bayesrct.design_based.randomisation import effect_statistics
from bayesrct.design_based.redraws import RandomisedUnits, describe_redraws, redraw_generator, why_not_redrawn
from bayesrct.engines.convergence import convergence_failure
from bayesrct.engines.draws import Settings
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.design.measured import measured_outcome
from bayesrct.models.sample import Sample
from bayesrct.models.specification import Specification
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.refits import Refits
from bayesrct.posterior.sampling import sample
from bayesrct.report.design_notes import imbalance_notes

# Each column has a row for each outcome, and along it a value for each treated arm.
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Outcome:
    """One outcome's model, and its priors by name. Indices are a family of tests of their own."""

    name: str
    model: BayesianModel
    priors: Mapping[Any, Any]
    is_index: bool = False

    @property
    def spec(self) -> Specification:
        """The model's arrays."""
        return self.model.spec


def tabulate_effects(
    outcomes: Sequence[Outcome], settings: Settings, *, redraws: int, labels: Mapping[Any, str], notes: list[Note]
) -> Table:
    """Fit every outcome, and lay out the table. `notes` follow those on its columns."""
    trial = _common_trial(outcomes)
    estimates = _estimates([outcome.spec for outcome in outcomes])
    tests, test_notes = _tests(outcomes, trial, estimates["p_value"], redraws, settings)
    fits = []
    posteriors = []
    with progress_bar(len(outcomes), "Outcomes") as bar:
        for outcome in outcomes:
            fits.append(Fit(sample(outcome.model, settings)))
            posteriors.append(_posteriors(fits[-1], outcome.priors))
            bar.update()

    names = [outcome.name for outcome in outcomes]
    arms = outcomes[0].spec.effect_labels
    index = pd.MultiIndex.from_product([names, arms], names=["outcome", "arm"])
    table = pd.DataFrame({name: values.ravel() for name, values in (estimates | tests).items()}, index=index)
    table = Table(pd.concat([table, pd.concat(posteriors).set_axis(index)], axis="columns"))
    if len(arms) == 1:
        table = Table(table.droplevel("arm"))

    shown = [labels.get(name, name) for name in names]
    all_notes = [*_method_notes(outcomes, shown), *test_notes, *notes, *_notes_of_fits(fits, shown)]
    priors = dict.fromkeys(prior for outcome in outcomes for prior in outcome.priors)
    beneath = {f"posterior_mean[{prior}]": [f"lower[{prior}]", f"upper[{prior}]"] for prior in priors}
    table.attrs = {
        "notes": [str(note) for note in all_notes],
        "labels": dict(labels),
        "beneath": {"ols": ["ols_se"], "tsls": ["tsls_se"], **beneath},
    }
    return table


def _common_trial(outcomes: Sequence[Outcome]) -> Trial:
    """The randomisation that all outcomes share. It keeps the rows that have any of them."""
    trials = [Sample.of(outcome.spec).trial for outcome in outcomes]
    first = trials[0]
    for outcome, trial in zip(outcomes, trials, strict=True):
        clusters = [None if one.cluster is None else one.cluster.name for one in (first, trial)]
        if clusters[0] != clusters[1] or not np.array_equal(strata_codes(first), strata_codes(trial)):
            raise InputError(
                f"The formulas of {listing([outcomes[0].name, outcome.name])} imply different strata or clusters, but "
                "the outcomes share one randomisation. Declare it with strata= and cluster=."
            )
    return replace(first, kept=np.any([trial.kept for trial in trials], axis=0))


def _estimates(specs: list[Specification]) -> Columns:
    rows = []
    for spec in specs:
        is_control = spec.arms.codes == 0
        trial = Sample.of(spec).trial
        ols = spec.ols.estimates
        control_mean = np.average(spec.y, weights=trial.sampled[trial.kept] * is_control)
        if abs(control_mean) < 1e-12 * spec.outcome_sd:
            # That of an index is zero but for rounding.
            control_mean = 0.0
        for_each_arm = np.ones(len(spec.effects), dtype=int)
        row = {
            "control_mean": for_each_arm * control_mean,
            "n": for_each_arm * len(spec.y),
            "ols": ols.value[1:],
            "ols_se": ols.se[1:],
        }
        if spec.takeup is not None:
            # Its estimates are take-up, then the compliers' effect.
            row["tsls"] = spec.takeup.two_stage.value[:, 1]
            row["tsls_se"] = spec.takeup.two_stage.se[:, 1]
        rows.append(row | {"p_value": t_p_values(ols)[1:]})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _tests(
    outcomes: Sequence[Outcome], trial: Trial, p_values: np.ndarray, redraws: int, settings: Settings
) -> tuple[Columns, list[Note]]:
    """The randomisation tests, and the adjustments for testing many effects."""
    is_index = np.array([outcome.is_index for outcome in outcomes])
    families = [rows for rows in (~is_index, is_index) if rows.any()]
    q_values = np.empty(p_values.shape)
    for rows in families:
        q_values[rows] = sharpened_q_values(p_values[rows])
    refusal = why_not_redrawn(trial)
    adjusted = wording.multiple_testing(
        tests=p_values[~is_index].size, has_romano_wolf=not refusal, has_indices=bool(is_index.any())
    )
    if refusal:
        return {"q_value": q_values}, [adjusted, wording.not_redrawn(what="randomisation test", reason=refusal)]

    units = RandomisedUnits.of(trial)
    units.check_redraws(redraws, keyword="redraws", columns=p_values.size)
    measured = [measured_outcome(outcome.spec) for outcome in outcomes]
    statistics = effect_statistics(measured, units, redraws=redraws, rng=redraw_generator(settings.seed))
    familywise = np.empty(p_values.shape)
    for rows in families:
        familywise[rows] = romano_wolf(statistics[:, rows])
    notes = [wording.randomisation_p_values(redraws=int(redraws), how=describe_redraws(trial)), adjusted]
    if trial.site is not None:
        notes.append(wording.tests_of_sites(site=trial.site.name))
    return {"p_randomisation": redraw_p_values(statistics), "p_romano_wolf": familywise, "q_value": q_values}, notes


def _posteriors(fit: Fit, priors: Mapping[Any, Any]) -> pd.DataFrame:
    """A row for each treated arm."""
    refits = Refits(fit)
    columns = {}
    for name, prior in priors.items():
        by_arm = refits.read(prior)
        posteriors = refits.source(by_arm).posteriors(by_arm)
        lower, _, upper = np.transpose([posterior.interval() for posterior in posteriors])
        columns[f"posterior_mean[{name}]"] = [posterior.moments()[0] for posterior in posteriors]
        columns[f"lower[{name}]"] = lower
        columns[f"upper[{name}]"] = upper
    return pd.DataFrame(columns)


def _method_notes(outcomes: Sequence[Outcome], shown: list[str]) -> list[Note]:
    methods: dict[str, list[str]] = {}
    for name, outcome in zip(shown, outcomes, strict=True):
        methods.setdefault(outcome.spec.ols.method, []).append(name)
    notes = [wording.effects_method(methods=methods)]
    takeup = outcomes[0].spec.takeup
    if takeup is not None:
        notes.append(wording.two_stage_columns(takeup=takeup.column))
    return notes


def _notes_of_fits(fits: list[Fit], shown: list[str]) -> list[Note]:
    """What the fits say of themselves, each thing once."""
    outcomes_by_text: dict[str, list[str]] = {}
    cuts = []
    filled = []
    for name, fit in zip(shown, fits, strict=True):
        remarks = [convergence_failure(fit.tree), *imbalance_notes(fit)]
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
        notes.append(wording.of_outcomes(outcomes=names if len(names) < len(fits) else [], text=text))
    return notes
