"""Weights that let each wave's respondents stand for every unit that was followed up at all.

People who do badly, or well, often drop out. So each unit is weighted by one over its probability
of having stayed so far, given its arm, its covariates and its latest outcome (Robins, Rotnitzky and
Zhao 1995). Those weights fall a little short in a small arm, or if the logit is not the true shape.
They are therefore tilted, until those who stay had the same mean outcome at the last wave as all
who could have.

The outcome enters as its residual on the covariates, so a change from the baseline gets the same
weights as a level.

A wave that is missed by a unit who comes back is taken as missed at random. Every wave then has the
same total, and counts alike in the mean.
"""

import numpy as np
import pandas as pd
import scipy
from scipy import special

from bayesrct.core.errors import InputError, listing
from bayesrct.data.covariates import fit_coding
from bayesrct.data.terms import POOLS, Formula
from bayesrct.data.trial import Trial
from bayesrct.data.waves import Waves
from bayesrct.design_based.groups import renumber, sum_by
from bayesrct.design_based.regression.least_squares import Regression
from bayesrct.design_based.regression.quasi_likelihood import fit_link
from bayesrct.families.links import LOGIT

# The prior SDs of the log odds of staying: of each wave's level, and per SD of the outcome or of
# all covariates.
_LEVEL_SD = 10.0
_SLOPE_SD = 2.0
# Of the log weights, per SD of the outcome. No tilt can make up for an outlier who left.
_MOST_TILT = 0.3


def follow_up_weights(
    trial: Trial, waves: Waves, formula: Formula, frame: pd.DataFrame
) -> np.ndarray:
    """For every row of a trial with waves; zero where it is not analysed."""
    _refuse_empty_waves(trial, waves)
    kept = trial.kept
    site = np.zeros(len(kept), int) if trial.site is None else trial.site.codes
    sampled = trial.sampled
    if waves.unit is None:
        weights = 1.0 * kept
        group = site
    else:
        covariates = _numeric_covariates(trial, formula, frame)
        weights = kept * _weights_for_dropout(trial, waves, site, covariates)
        group = site * len(trial.arms) + trial.arms.codes
        unit = waves.unit.codes
        waves_seen = sum_by(unit, 1.0 * kept)[unit]
        # A missed wave counts as much as its unit's other waves do.
        sampled = np.where(
            kept, sampled, sum_by(unit, sampled * kept)[unit] / np.maximum(waves_seen, 1)
        )

    followed = trial.followed & (site >= 0)
    wanted = sum_by(group[followed], sampled[followed])[group[kept]] / len(waves.wave)
    cells = renumber(group[kept] * len(waves.wave) + waves.wave.codes[kept])
    weights[kept] *= wanted / sum_by(cells, (sampled * weights)[kept])[cells]
    return weights / np.average(weights[kept], weights=sampled[kept])


def _refuse_empty_waves(trial: Trial, waves: Waves) -> None:
    seen = np.zeros((len(waves.wave), len(trial.arms)), dtype=bool)
    seen[waves.wave.codes[trial.kept], trial.arms.codes[trial.kept]] = True
    if not seen.all():
        raise InputError(
            f"In the wave {listing(waves.wave.labels[~seen.all(axis=1)])} of {waves.wave.name!r}, "
            f"no unit of the arm {listing(trial.arms.labels[~seen.all(axis=0)])} has an outcome. "
            "Drop that wave's rows."
        )


def _numeric_covariates(trial: Trial, formula: Formula, frame: pd.DataFrame) -> np.ndarray:
    """Those outside `ridge()` and `lasso()`, the baseline among them.

    A missing value is taken at the mean.
    """
    columns = [np.empty((np.count_nonzero(trial.kept), 0))]
    for variable in dict.fromkeys(variable for term in formula.all_terms for variable in term):
        if variable.function not in POOLS and trial.arms.name not in variable.columns:
            _, values, categories = fit_coding(variable, frame[trial.kept])
            if categories is None:
                columns.append(values)
    table = pd.DataFrame(np.hstack(columns), index=np.flatnonzero(trial.kept))
    return (table - table.mean()).reindex(range(len(frame))).fillna(0.0).to_numpy()


def _weights_for_dropout(
    trial: Trial, waves: Waves, site: np.ndarray, covariates: np.ndarray
) -> np.ndarray:
    """For each row, how many units of the first wave it stands for.

    Each unit's rows are in order of time.
    """
    n_waves = len(waves.wave)
    seen = trial.kept.reshape(-1, n_waves)
    stays = (seen[:, ::-1].cumsum(axis=1)[:, ::-1] > seen).ravel()
    at_risk = trial.kept & (waves.wave.codes < n_waves - 1)
    sampled = trial.sampled

    weights = np.ones(len(at_risk))
    for arm in range(len(trial.arms)):
        rows = np.flatnonzero(at_risk & (trial.arms.codes == arm))
        if stays[rows].all():
            continue
        wave = waves.wave.codes[rows]
        cells = renumber(site[rows] * n_waves + wave)
        residuals = _residuals(trial.outcome[rows], covariates[rows], cells)
        scores = _normal_scores(np.column_stack([residuals, covariates[rows]]), cells)
        probability = _probability_of_staying(stays[rows], np.eye(n_waves - 1)[wave], scores)
        for at in np.unique(wave[~stays[rows]]):
            own = rows[wave == at]
            step = _tilted(
                stays[own] / probability[wave == at],
                mass=weights[own] * sampled[own],
                y=residuals[wave == at],
                score=scores[wave == at, 0],
                site=renumber(site[own]),
            )
            weights.reshape(-1, n_waves)[own // n_waves, at + 1 :] *= step[:, None]
    return weights


def _residuals(y: np.ndarray, covariates: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """In SDs, and rounded, so that rounding error breaks no ties among their ranks."""
    residuals = Regression(covariates, levels=cells).residuals(y)
    if residuals.std() <= 1e-10 * np.ptp(y):
        return np.zeros(len(y))
    return (residuals / residuals.std()).round(8)


def _probability_of_staying(
    stays: np.ndarray, levels: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """`scores` has the outcome's column first, and then the covariates'."""
    of_covariates = scores[:, 1:].any(axis=0)
    covariate_sd = np.full(
        len(of_covariates), _SLOPE_SD / np.sqrt(max(int(of_covariates.sum()), 1))
    )
    prior_sd = np.r_[np.full(levels.shape[1], _LEVEL_SD), _SLOPE_SD, covariate_sd]
    x = np.hstack([levels, scores])
    fit = fit_link(
        x,
        1.0 * stays,
        LOGIT,
        size=np.ones(len(x)),
        penalty=prior_sd**-2,
        start=np.zeros(x.shape[1]),
    )
    return special.expit(fit.eta)


def _tilted(
    step: np.ndarray, *, mass: np.ndarray, y: np.ndarray, score: np.ndarray, site: np.ndarray
) -> np.ndarray:
    """Tilt the weights of those who stay along `score`, so that they have all the rows'
    mean of `y` inside sites.
    """
    site_mass = sum_by(site, mass)
    departure = y - (sum_by(site, mass * y) / site_mass)[site]

    def with_tilt(tilt: float) -> np.ndarray:
        weights = step * np.exp(tilt * score)
        staying_mass = sum_by(site, mass * weights)[site]
        return np.divide(
            weights * site_mass[site], staying_mass, out=np.zeros(len(step)), where=staying_mass > 0
        )

    def imbalance(tilt: float) -> float:
        return float((mass * with_tilt(tilt)) @ departure)

    if imbalance(-_MOST_TILT) >= 0:
        return with_tilt(-_MOST_TILT)
    if imbalance(_MOST_TILT) <= 0:
        return with_tilt(_MOST_TILT)
    return with_tilt(scipy.optimize.brentq(imbalance, -_MOST_TILT, _MOST_TILT))


def _normal_scores(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each column's ranks inside each group on a normal scale, so that no outlier sets a weight."""
    grouped = pd.DataFrame(values).groupby(groups)
    levels = (grouped.rank() - 0.5) / grouped.transform("count")
    return special.ndtri(levels.to_numpy())
