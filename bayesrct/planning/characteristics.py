"""Judge each rehearsal, and average the verdicts into a design's operating characteristics."""

import numpy as np
from scipy import special

from bayesrct.decisions.diagnosed import MCSE
from bayesrct.design_based.groups import sum_by
from bayesrct.planning.rehearsal import Rehearsals
from bayesrct.planning.rule import Rule
from bayesrct.planning.stopping import Stopping, at_look
from bayesrct.posterior.integrated import Posteriors

# The interval whose coverage is reported, as in a fit's summary.
INTERVAL = 0.95

# By name: the first dimensions of an array, which may go on by outcome and by treated arm.
type Figures = dict[str, tuple[tuple[str, ...], np.ndarray]]


def characteristics(rehearsals: Rehearsals, rule: Rule, stopping: Stopping) -> Figures:
    """Each figure, and then its Monte Carlo error."""
    null = rehearsals.posteriors.above[:, 0]
    found = _averages(rehearsals, rule, stopping.calibrated(rule, null))
    # A calibrated certainty has an error of its own, which reaches every figure that rests on it.
    shifted = [found, found]
    if stopping.alpha is not None:
        shifted = [
            _averages(rehearsals, rule, stopping.calibrated(rule, null, by)) for by in (-1, 1)
        ]
    figures: Figures = {}
    for name, (dims, (value, error)) in found.items():
        low, high = (one[name][1][0] for one in shifted)
        if not name.startswith("false_positive_rate"):
            error = np.hypot(error, (high - low) / 2)
        figures |= {name: (dims, value), name + MCSE: (dims, error)}
    if stopping.alpha is None:
        del figures["certainty" + MCSE]
        if len(stopping.looks) == 1:
            del figures["certainty"]
    return figures


def _averages(rehearsals: Rehearsals, rule: Rule, stopping: Stopping) -> Figures:
    """Each array starts with an axis of the mean and its error. Scenario 0 has no effect."""
    look, success = stopping.ends(rule, rehearsals.posteriors.above)
    posteriors = Posteriors(*(at_look(field, look) for field in rehearsals.posteriors))
    enrolled = rehearsals.enrolled[look, np.arange(look.shape[1])]
    succeeds = success.any(axis=(2, 3))
    covers = np.abs(posteriors.below_truth - 0.5) < INTERVAL / 2
    of_trials = {
        "power": success,
        "bias": posteriors.mean - rehearsals.truth,
        "coverage": np.where(np.isnan(posteriors.mean), np.nan, covers),
        "posterior_sd": posteriors.sd,
        "expected_n": enrolled,
    }
    of_null = {"false_positive_rate": success}
    of_looks = {}
    if success[0, 0].size > 1:
        of_trials |= {"power_any": succeeds, "power_all": success.all(axis=(2, 3))}
        of_null["false_positive_rate_any"] = succeeds
    if rule.value is not None:
        of_trials["expected_net_benefit"] = rule.net_benefit(
            posteriors.mean, rehearsals.truth, enrolled
        )
    if (is_refused := np.isnan(posteriors.mean).any(axis=(2, 3))).any():
        of_trials["refused"] = is_refused
    if len(stopping.looks) > 1:
        ends_here = look[..., None] == np.arange(len(stopping.looks))
        of_null["expected_n_if_no_effect"] = enrolled
        of_looks["ends_in_success"] = ends_here & succeeds[..., None]
        of_looks["ends_in_failure"] = ends_here & ~succeeds[..., None]

    found: Figures = {}
    for dims, scenarios, group in (
        (("effect",), slice(1, None), of_trials),
        ((), 0, of_null),
        (("effect", "look"), slice(1, None), of_looks),
    ):
        for name, values in group.items():
            found[name] = (dims, average(values, rehearsals.assignment)[:, scenarios])
    found["certainty"] = (("look",), np.outer([1, 0], special.ndtr(stopping.z)))
    return found


def average(values: np.ndarray, assignment: np.ndarray) -> np.ndarray:
    """The mean along axis 1 of the values that are known, and its Monte Carlo error.

    Rehearsals that share an assignment are a cluster. They are never taken to be better than
    independent ones.
    """
    values = np.moveaxis(values, 1, 0).astype(float)
    count = (~np.isnan(values)).sum(axis=0)
    with np.errstate(invalid="ignore"):
        mean = np.nansum(values, axis=0) / count
        errors = np.nan_to_num(values - mean).reshape(len(values), -1)
        variances = [
            (own**2).sum(axis=0) * len(own) / (len(own) - 1)
            for own in (errors, sum_by(assignment, errors))
        ]
        return np.array([mean, np.sqrt(np.max(variances, axis=0)).reshape(mean.shape) / count])
