"""An index of several outcomes, as an outcome of its own in `effects_table`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.data.calls import split_sum
from bayesrct.data.covariates import fit_coding
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import unused_name
from bayesrct.data.terms import COUNT_PAIRS, POOLS
from bayesrct.data.trial import Trial
from bayesrct.design_based.groups import members
from bayesrct.models.trial.laying_out import lay_out, read_layout
from bayesrct.models.trial.layout import TrialLayout
from bayesrct.models.trial.options import Options


@dataclass(frozen=True)
class Index:
    """The mean of the z-scores of `members`, with the signs of those `flipped` reversed."""

    name: str
    members: list[str]
    flipped: list[str]

    def lay_out(
        self, formulas: Mapping[str, str], frame: pd.DataFrame, options: Options
    ) -> TrialLayout:
        """The trial of the index.

        Each member is scored on the rows of its own trial, and so by the same design.
        """
        texts = [formulas[member] for member in self.members]
        layouts = [lay_out(text, frame, options) for text in texts]
        if any(one.formula.outcome.function in COUNT_PAIRS for one in layouts):
            raise InputError(
                "An index can't hold a pair of counts. Give the share, as I(events / n)."
            )
        if (
            options.endpoint is not None
            or options.dropout is not None
            or layouts[0].sequences is not None
        ):
            raise InputError(
                "index= can't go with endpoint=, dropout= or a treatment that changes over time. "
                "Make the index a column of the data with rct.z_index, and list it as an outcome."
            )
        trials = [read_layout(one)[0] for one in layouts]
        for member, trial in zip(self.members, trials, strict=True):
            _require_variation(member, trial)

        outcome = unused_name(frame, "index")
        scores = {outcome: self._mean_score([trial.outcome for trial in trials], trials)}
        terms, own_numbers = _terms(texts, layouts, trials)
        for at, numbers in enumerate(own_numbers, start=1):
            name = unused_name(frame, f"{outcome}_covariate_{at}")
            scores[name] = self._mean_score(numbers, trials)
            terms.append(name)

        # The scores are of the rows as laid out by wave, so they go in once the index's rows have
        # been laid out too.
        index = lay_out(
            f"{outcome} ~ {' + '.join(terms)}", frame.assign(**dict.fromkeys(scores, 0.0)), options
        )
        for at, name in enumerate(index.baselines.columns):
            earlier = [one.frame[one.baselines.columns[at]].to_numpy() for one in layouts]
            scores[name] = self._mean_score(earlier, trials)
        if index.waves is not None and index.waves.baseline is not None:
            index = replace(
                index, waves=replace(index.waves, baseline=scores[index.baselines.columns[-1]])
            )
        return replace(index, frame=index.frame.assign(**scores))

    def _mean_score(self, columns: Sequence[np.ndarray], trials: Sequence[Trial]) -> np.ndarray:
        """From a column for each member. A row gets the mean of the scores that it has."""
        signs = [-1 if member in self.flipped else 1 for member in self.members]
        scores = np.column_stack(
            [_z_scores(values, trial) for values, trial in zip(columns, trials, strict=True)]
        )
        return pd.DataFrame(scores * signs).mean(axis="columns").to_numpy()


def _controls(values: np.ndarray, trial: Trial) -> np.ndarray:
    """Mark the rows that set the scale: controls who have a value, and count for something."""
    return (trial.arms.codes == 0) & (trial.sampled > 0) & ~np.isnan(values)


def _rows_by_wave(trial: Trial) -> list[np.ndarray]:
    return [np.arange(len(trial.kept))] if trial.waves is None else members(trial.waves.wave.codes)


def _z_scores(values: np.ndarray, trial: Trial) -> np.ndarray:
    """By the weighted mean and SD of each wave's controls.

    A baseline in which they are all alike scores zero.
    """
    is_control = _controls(values, trial)
    weights = trial.sampled
    scores = np.where(np.isnan(values), np.nan, 0.0)
    for rows in _rows_by_wave(trial):
        controls = rows[is_control[rows]]
        if len(np.unique(values[controls])) > 1:
            mean = np.average(values[controls], weights=weights[controls])
            sd = np.sqrt(np.cov(values[controls], aweights=weights[controls]))
            scores[rows] = (values[rows] - mean) / sd
    return scores


def _require_variation(member: str, trial: Trial) -> None:
    is_control = _controls(trial.outcome, trial)
    for rows in _rows_by_wave(trial):
        if trial.kept[rows].any() and len(np.unique(trial.outcome[rows[is_control[rows]]])) < 2:
            where = "" if trial.waves is None else " at one of the waves"
            raise InputError(
                f"{member!r} does not vary in the control arm{where}, so it has no z-score. Leave "
                "it out."
            )


def _terms(
    formulas: Sequence[str], layouts: Sequence[TrialLayout], trials: Sequence[Trial]
) -> tuple[list[str], list[list[np.ndarray]]]:
    """The members' terms that the index keeps, and the numbers, such as lags, that each has in the
    same place.

    The index takes the index of those. It keeps numbers that have no z-score because no control
    differs in them.
    """
    sums = []
    for formula, one in zip(formulas, layouts, strict=True):
        # The index of the baselines is added in any case.
        sums.append(
            [
                part
                for part in split_sum(formula.partition("~")[2])
                if part not in one.baselines.columns
            ]
        )
    terms = [part for part in sums[0] if all(part in parts for parts in sums)]
    own_terms = [[part for part in parts if part not in terms] for parts in sums]
    own_numbers = []
    if len({len(parts) for parts in own_terms}) > 1:
        terms += [part for parts in own_terms for part in parts]
    else:
        for parts in zip(*own_terms, strict=True):
            found = [_numbers(*of_member) for of_member in zip(parts, layouts, trials, strict=True)]
            numbers = [values for values in found if values is not None]
            if len(numbers) == len(set(parts)) == len(parts):
                own_numbers.append(numbers)
            else:
                terms += parts
    return list(dict.fromkeys(terms)), own_numbers


def _numbers(term: str, layout: TrialLayout, trial: Trial) -> np.ndarray | None:
    """The values of a term, if it is one column of numbers in which the controls differ."""
    formula = expand_formula(f"I(0) ~ {term}", layout.frame)
    if (
        formula.groups
        or [len(one) for one in formula.terms] != [1]
        or formula.terms[0][0].function in POOLS
    ):
        return None
    coding, observed, _ = fit_coding(formula.terms[0][0], layout.frame)
    if coding.levels is not None or observed.shape[1] > 1:
        return None
    values = observed[:, 0]
    return values if len(np.unique(values[_controls(values, trial)])) > 1 else None
