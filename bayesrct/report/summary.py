"""The table that a paper would report.

To add to it, write a source of rows or notes, and list it below.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesrct.checks.conflict import conflict_notes
from bayesrct.checks.impossible_effects import impossible_effect_notes
from bayesrct.core.notes import Note
from bayesrct.core.table import Table
from bayesrct.engines.convergence import convergence_failure, diagnose, quadrature_nodes
from bayesrct.estimands.intervals import INTERVAL_COLUMNS, OLS_COLUMNS, check_prob, tails
from bayesrct.estimands.margins import margin_notes
from bayesrct.models.specification import (
    DesignSpecification,
    TrialSpecification,
    takeup_of,
    trial_of,
)
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.report.as_run import (
    attrition_notes,
    factor_rows,
    takeup_notes,
    takeup_rows,
    units_note,
    wave_notes,
)
from bayesrct.report.design_notes import design_notes, imbalance_notes
from bayesrct.report.levels import level_notes, level_rows
from bayesrct.report.model_notes import (
    family_notes,
    model_notes,
    sampling_notes,
    scale_notes,
    site_notes,
)
from bayesrct.report.outcomes import informed_notes, outcomes_summary
from bayesrct.report.review_rows import review_rows
from bayesrct.report.rows import (
    Row,
    effect_rows,
    margin_rows,
    mean_and_site_rows,
    parameter_rows,
    ratio_rows,
)

_COLUMNS = [*INTERVAL_COLUMNS, *OLS_COLUMNS, "r_hat", "ess_bulk"]


def _rows(fit: Fit, prob: float) -> Iterator[Row]:
    yield from effect_rows(fit, prob)
    if isinstance(fit.spec, TrialSpecification):
        yield from _rows_of_trial(fit, fit.spec, prob)
    else:
        yield from review_rows(fit, prob)
    yield from mean_and_site_rows(fit, prob)
    yield from ratio_rows(fit)
    yield from margin_rows(fit)
    yield from parameter_rows(fit)


def _rows_of_trial(fit: Fit, spec: TrialSpecification, prob: float) -> Iterator[Row]:
    if takeup_of(spec) is not None:
        yield from takeup_rows(fit, prob)
    if spec.trial.factorial is not None:
        yield from factor_rows(fit, spec.trial.factorial, prob)
    if spec.has_moderators:
        yield from level_rows(fit, prob)


def summary_notes(fit: Fit, prob: float) -> list[Note]:
    """What a fit says of itself, but for a failure to converge."""
    spec = fit.spec
    notes = model_notes(fit, prob) + informed_notes(fit)
    if isinstance(spec, TrialSpecification):
        notes += _notes_of_trial(fit, spec, prob)
    notes += spec.notes
    if spec.sites is not None:
        notes += site_notes(fit)
    if not fit.family.is_linear:
        notes += scale_notes(fit)
        notes += impossible_effect_notes(fit)
        notes += family_notes(fit)
        notes += margin_notes(fit)
    if any(map(fit.model.is_given, fit.model.priors)):
        notes += conflict_notes(fit)
    notes += sampling_notes(fit)
    return notes


def _notes_of_trial(fit: Fit, spec: TrialSpecification, prob: float) -> Iterator[Note]:
    trial = spec.trial
    yield units_note(trial)
    if not trial.as_observed().kept.all():
        yield from attrition_notes(trial, prob)
    if trial.waves is not None:
        yield from wave_notes(fit, trial.waves, prob)
    if isinstance(spec, DesignSpecification):
        if trial.takeup is not None:
            yield from takeup_notes(spec, trial.takeup)
        yield from design_notes(fit, spec)
    if spec.has_moderators:
        yield from level_notes(fit)
    yield from imbalance_notes(spec)


def _of_outcomes(fit: Fit, prob: float = 0.95) -> pd.DataFrame:
    return outcomes_summary(fit, prob, notes_of=summary_notes)


@question(Needs.WHOLE_FIT, of_outcomes=_of_outcomes)
def summary(fit: Fit, prob: float = 0.95) -> pd.DataFrame:
    """The table of a fit's main quantities, with notes on how they were reached.

    Parameters
    ----------
    prob : float
        The probability of the intervals.

    Returns
    -------
    DataFrame with a row for each quantity, the average effect first
        ``mean``, ``sd``, ``lower``, ``upper``: the posterior's mean, SD and central interval.
        ``ols``, ``ols_se``, ``ols_lower``, ``ols_upper``: beside each effect, the design-based OLS
        estimate, its robust or clustered error, and its confidence interval.
        ``r_hat``, ``ess_bulk``, ``divergences``: the sampler's checks. They should be near 1, in
        the hundreds or more, and 0. Draws by quadrature, as by default, are no Markov chain: their
        ``r_hat`` is 1, and ``ess_bulk`` allows for draws that share a node.

        The notes, printed beneath and kept in ``.attrs["notes"]``, give the rows left out by arm,
        what was adjusted, and whether the sampler converged.

        A fit of several outcomes has a row for each effect. ``band_lower`` and ``band_upper`` hold
        all of them at once with probability `prob`, and ``n`` counts the units analysed.

    References
    ----------
    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization, folding, and
    localization: an improved R-hat for assessing convergence of MCMC".

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> table = fit.rct.summary()
    >>> list(table.index[:3])
    ['effect', 'site SD of effect', 'new site effect']
    >>> table.loc["effect", ["ols", "ols_se"]].round(1).tolist()
    [7.7, 4.1]
    """
    check_prob(prob)
    nodes = quadrature_nodes(fit.tree)
    cells = {row.name: _describe(row, prob, nodes) for row in _rows(fit, prob)}
    columns = dict(zip(_COLUMNS, np.transpose(list(cells.values())), strict=True))
    table = Table(columns | {"divergences": fit.tree.attrs["divergences"]}, index=list(cells))

    notes = [str(note) for note in summary_notes(fit, prob)]
    failure = convergence_failure(fit.tree)
    if failure:
        notes.insert(0, str(failure))
    trial = trial_of(fit.spec)
    table.attrs = {"notes": notes, "left_out": {} if trial is None else trial.left_out()}
    return table


def _describe(row: Row, prob: float, nodes: list[np.ndarray]) -> list[float]:
    """A row's cells, in the order of the columns."""
    ols = [np.nan] * len(OLS_COLUMNS) if row.ols is None else row.ols
    if row.draws is None or np.isnan(row.draws).all():
        return [*[np.nan] * len(INTERVAL_COLUMNS), *ols, np.nan, np.nan]
    in_order = np.sort(row.draws, axis=None)
    count = len(in_order)
    mean = in_order.sum() / count
    deviations = in_order - mean
    sd = np.sqrt(deviations @ deviations / (count - 1))
    r_hat, ess = diagnose(row.draws, nodes, in_order)
    interval = (_quantile(in_order, tail) for tail in tails(prob))
    return [mean, sd, *interval, *ols, r_hat, np.rint(ess)]


def _quantile(in_order: np.ndarray, share: float) -> float:
    """As `np.quantile` gives it, which would take longer than the sorting did."""
    if np.isnan(in_order[-1]):
        return np.nan
    below, fraction = divmod(share * (len(in_order) - 1), 1)
    return np.interp(fraction, (0, 1), in_order.take([int(below), int(below) + 1], mode="clip"))
