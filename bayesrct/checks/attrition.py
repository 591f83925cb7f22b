"""Who was lost, what the effect could be whoever they were, and how different they
would have to be to matter.
"""

import reprlib
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.core.notes import note
from bayesrct.data.frame import read_covariate
from bayesrct.data.grouping import Grouping
from bayesrct.data.trial import Trial
from bayesrct.design_based.attrition.bounds import lee_bounds
from bayesrct.design_based.attrition.losses import (
    differences_in_loss,
    is_missing_if_lost,
    selection_p_value,
    shares_lost,
    weight_of_lost,
)
from bayesrct.design_based.regression.assignment import by_stratum_and_arm
from bayesrct.distributions.arguments import number
from bayesrct.estimands.intervals import check_prob
from bayesrct.models.specification import trial_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE

# A covariate with more values than this is cut into fifths.
_MOST_CELLS = 10


@question(Needs.WHOLE_FIT)
def attrition(fit: Fit, prob: float = 0.95) -> xr.Dataset:
    """How much of each arm has no outcome, and whether the arms lost different kinds of units.

    Parameters
    ----------
    prob : float
        The probability of the interval.

    Returns
    -------
    Dataset
        ``lost``: the share of each `arm`, the control first; with waves, also ``lost_by_wave``. It
        is weighted if all the lost have a sampling weight.
        ``difference``, ``se``, ``lower``, ``upper``, ``p_value``: each treated arm's share less the
        control's, compared as the design calls for. With several, they run along `treated`.
        ``selection_p_value``: the test that the formula's covariates predict loss alike in all
        arms; NaN if there are none. If either p-value is small, those who are left may not be
        comparable: see `bounds` and `tipping_point`.

    References
    ----------
    Ghanem, Hirshleifer and Ortiz-Becerra, "Testing attrition bias in field experiments".

    Examples
    --------
    >>> trial = pd.DataFrame(
    ...     {"treat": np.resize([0, 1], 200), "y": np.random.default_rng(1).normal(size=200)}
    ... )
    >>> trial.loc[:39:2, "y"] = np.nan
    >>> rct.fit("y ~ treat", trial, seed=1).rct.attrition()["lost"].values.tolist()
    [0.2, 0.0]
    """
    check_prob(prob)
    trial = _with_lost_placed(fit)
    found = differences_in_loss(trial)
    lower, upper = found.interval(prob)
    with np.errstate(invalid="ignore", divide="ignore"):
        p_value = 2 * special.stdtr(found.df, -np.abs(found.value / found.se))
    columns = {
        "difference": found.value,
        "se": found.se,
        "lower": lower,
        "upper": upper,
        "p_value": p_value,
    }
    result = xr.Dataset({"lost": ("arm", shares_lost(trial))}, {"arm": trial.arms.labels})
    for name, values in columns.items():
        by_arm = fit.label(values[1:])
        result[name] = by_arm.rename(arm="treated") if by_arm.ndim else by_arm
    result["selection_p_value"] = selection_p_value(trial)
    everyone = trial.of_all_randomised().analysed
    if everyone.waves is not None:
        result["lost_by_wave"] = _lost_by_wave(everyone, everyone.waves.wave)
    return result.assign_attrs(notes=[str(attrition_figures(prob=prob))])


@question(Needs.WHOLE_FIT)
def bounds(fit: Fit, by: Any = None, prob: float = 0.95) -> xr.Dataset:
    """Lee's bounds on the effect among the units who would have an outcome in either arm.

    They assume only that assignment moves everyone's response the same way. In the arm that kept
    more of its units, the residuals on the formula's covariates are trimmed by the difference, from
    the top and then from the bottom.
    The bounds obey the design as the effect does, and close on its estimate as trimming goes to
    zero. Each wave is trimmed apart. The priors play no part.

    Parameters
    ----------
    by : str or Series, optional
        Trim each group by its own share, in whichever arm kept more there: the strata, the sites, a
        covariate in the formula, or a Series with the data's index. A number is cut into fifths.
        Groups with under 20 outcomes in an arm are joined.
    prob : float
        The probability of the interval.

    Returns
    -------
    Dataset
        ``lower_bound``, ``upper_bound``, with ``lower_bound_se`` and ``upper_bound_se``: in outcome
        units.
        ``estimate``: the effect on the same population with no trimming. With sites that is the
        trial's own units, as for ``effect(of="sample")``. ``attrs["population"]`` names it.
        ``trimmed``: the share of the fuller arm's outcomes that was cut.
        ``lower``, ``upper``: a confidence interval for the effect. If it excludes zero, attrition
        can't explain it.

    References
    ----------
    Lee (2009), "Training, wages, and sample selection: estimating sharp bounds on treatment
    effects".
    Imbens and Manski (2004), "Confidence intervals for partially identified parameters".

    Examples
    --------
    >>> trial = pd.DataFrame(
    ...     {"treat": np.resize([0, 1], 200), "y": np.random.default_rng(1).normal(size=200)}
    ... )
    >>> trial.loc[:39:2, "y"] = np.nan
    >>> round(rct.fit("y ~ treat", trial, seed=1).rct.bounds()["trimmed"].item(), 2)
    0.2
    """
    check_prob(prob)
    trial = _with_lost_placed(fit)
    if trial.lost_without_weight.any():
        rows_without = trial.units.index()[trial.lost_without_weight]
        raise InputError(
            "Bounds need the sampling weights of the lost too, and the rows "
            f"{listing(rows_without)} have none. Give the weights of the design, before any "
            "adjustment for non-response; or drop rows that are out of scope."
        )
    _refuse_unknown_units(trial)
    sample = fit.spec.sample.as_observed()
    by_arm = []
    for found in lee_bounds(sample, _cells(trial.of_all_randomised().analysed, by)):
        by_arm.append(
            [*found.value, found.estimate, found.trimmed, *found.interval(prob), *found.se]
        )
    names = [
        "lower_bound",
        "upper_bound",
        "estimate",
        "trimmed",
        "lower",
        "upper",
        "lower_bound_se",
        "upper_bound_se",
    ]
    result = fit.label(np.transpose(by_arm), ("figure",), figure=names).to_dataset("figure")
    return result.assign_attrs(population=sample.population, notes=[str(bounds_figures(prob=prob))])


@question(Needs.WHOLE_FIT)
def tipping_point(
    fit: Fit,
    threshold: float = 0.0,
    certainty: float = 0.5,
    of: str = "effect",
    *,
    lower_is_better: bool = False,
) -> xr.Dataset:
    """How different the lost units would have to be for the decision to change.

    The fit takes the lost to be like the units of their arm that were seen, or as its ``dropout=``
    says. The decision is to adopt if the effect among all units, the lost too, passes the threshold
    with at least this certainty.

    Parameters
    ----------
    threshold : float
        In outcome units, such as the ``break_even`` of `cost_benefit`.
    certainty : float
        The probability that the decision needs.
    of : {"effect", "compliers"}
        The effect that the threshold is for.
    lower_is_better : bool
        Whether to adopt if the effect is below the threshold.

    Returns
    -------
    Dataset along `lost`: those of the ``"treated"`` arm, of the ``"control"``, or of ``"both"``
        ``difference``: how far their mean outcome would have to be from what the fit takes it to
        be. For ``"both"`` it is the treated arm's, and the control's is its opposite. Infinite if
        no one was lost there.
        ``in_sds``: the same in SDs of the outcome, inside any sites. A decision that needs a whole
        SD to tip is a robust one.
        ``adopt``: the decision as it stands.

    Examples
    --------
    >>> trial = pd.DataFrame(
    ...     {"treat": np.resize([0, 1], 200), "y": np.random.default_rng(1).normal(size=200)}
    ... )
    >>> trial["y"] = (trial["y"] + trial["treat"]).mask(trial.index < 20)
    >>> rct.fit("y ~ treat", trial, seed=1).rct.tipping_point()["in_sds"].sel(
    ...     lost="both"
    ... ).item() < -3
    True
    """
    threshold = number(threshold, "threshold")
    certainty = number(certainty, "certainty", 0, 1, strict=True)
    if of not in ("effect", "compliers"):
        raise InputError(f"of={of!r} is not one of 'effect', 'compliers'.")
    shares = weight_of_lost(_trial_of(fit))
    margin = fit.draws_of(of) - threshold
    if of == "compliers":
        # The lost change the effect of assignment, which is take-up times the compliers'.
        margin = margin * fit.posterior["takeup"]
    level = certainty if lower_is_better else 1 - certainty
    slack = margin.quantile(level, SAMPLE).drop_vars("quantile")

    treated = shares[1:]
    control = np.full(len(treated), shares[0])
    pull = fit.label(
        np.array([treated, -control, treated + control]),
        ("lost",),
        lost=["treated", "control", "both"],
    )
    difference = -slack / pull
    adopt = slack < 0 if lower_is_better else slack > 0
    return xr.Dataset(
        {"difference": difference, "in_sds": difference / fit.spec.sd_inside_sites, "adopt": adopt}
    )


def _trial_of(fit: Fit) -> Trial:
    trial = trial_of(fit.spec)
    if trial is None:
        raise NotApplicableError(
            "Attrition needs a trial's own rows, and this fit is of reported estimates."
        )
    if trial.counted_out is not None:
        raise NotApplicableError(
            "This fit was saved by bayesrct 0.1.0, without the rows that were lost. Fit it again."
        )
    if trial.sequences is not None:
        raise NotApplicableError(
            "Attrition in a rollout or a crossover is not covered: no unit has one arm to leave."
        )
    if (unknown := trial.lost_without_size).any():
        raise NotApplicableError(
            "Attrition needs the number of units that were lost, and the rows "
            f"{listing(trial.units.index()[unknown])} have none. Give the number planned as their "
            "n and leave the outcome missing, or drop rows that held no one."
        )
    return trial.as_observed()


def _with_lost_placed(fit: Fit) -> Trial:
    trial = _trial_of(fit)
    unplaced = trial.unplaced()
    if unplaced is not None:
        name, rows = unplaced
        examples = listing(trial.units.index()[rows], 4)
        raise InputError(
            f"Column {name!r} is missing in {rows.sum():,} rows that were lost ({examples}), so "
            "the arms' losses can't be compared as the design calls for. Fill it in from the "
            "randomisation's list, or drop those rows if they were never randomised."
        )
    return trial


def _refuse_unknown_units(trial: Trial) -> None:
    if trial.trials is None and trial.size is not None:
        raise NotApplicableError(
            "Bounds trim the units' own outcomes, which cell summaries don't show. Fit a row for "
            "each unit."
        )


def _lost_by_wave(rows: Trial, wave: Grouping) -> xr.DataArray:
    lost = by_stratum_and_arm(wave.codes, rows.arms.codes, rows.sampled * rows.lost, len(rows.arms))
    assigned = by_stratum_and_arm(wave.codes, rows.arms.codes, rows.sampled, len(rows.arms))
    return xr.DataArray(lost / assigned, {"wave": wave.labels, "arm": rows.arms.labels})


def _cells(rows: Trial, by: Any) -> np.ndarray:
    """The code of each row's group for trimming; -1 where it is missing."""
    if by is None or not rows.lost.any():
        return np.zeros(len(rows.kept), int)
    values = _read_by(rows, by)
    _refuse_missing_if_lost(
        values.codes < 0 if isinstance(values, Grouping) else np.isnan(values), rows.lost
    )
    if isinstance(values, Grouping):
        return values.codes
    if len(np.unique(values)) > _MOST_CELLS:
        fifths = np.nanquantile(values, [0.2, 0.4, 0.6, 0.8])
        values = np.where(np.isnan(values), np.nan, np.searchsorted(fifths, values))
    return pd.factorize(values)[0]


def _read_by(rows: Trial, by: Any) -> np.ndarray | Grouping:
    index = rows.units.index()
    if isinstance(by, np.ndarray | list) and len(by) == len(index) and rows.waves is None:
        by = pd.Series(by, index=index)
    if isinstance(by, pd.Series):
        if by.index.equals(index):
            return read_covariate(by)
        if not by.index.is_unique or not index.isin(by.index).all():
            raise InputError(
                "by= needs a value for each row of the data, under the data's own index with no "
                "repeats."
            )
        return read_covariate(by.reindex(index))
    known = dict(rows.covariates)
    if rows.site is not None:
        known[rows.site.name] = rows.site
    if rows.strata is not None:
        known = {"strata": rows.strata, rows.strata.name: rows.strata} | known
    if not isinstance(by, str) or by.strip() not in known:
        raise InputError(
            f"by={reprlib.repr(by)} is not the strata, the sites or a covariate of this fit "
            f"({listing(known) or 'it has none'}). Pass the column as a Series, as in "
            "by=data['region']."
        )
    return known[by.strip()]


def _refuse_missing_if_lost(missing: np.ndarray, lost: np.ndarray) -> None:
    """A column that was measured after the loss would put the lost in a group of their
    own, with nothing to trim.
    """
    if missing[lost].all() or is_missing_if_lost(missing, lost):
        raise InputError(
            f"by= is missing for {missing[lost].mean():.0%} of the lost and "
            f"{missing[~lost].mean():.0%} of the rest, so it was not measured at baseline, and "
            "would narrow the bounds falsely. If it was, give its missing values a label."
        )


@note
def attrition_figures(*, prob: float) -> str:
    return (
        "'lost' is the share of each arm that has no outcome. 'difference' is a treated arm's "
        f"share less the control's, with its {100 * prob:g}% confidence interval. "
        "'selection_p_value' tests that the covariates predict loss alike in all arms, and is "
        "blank if there are none."
    )


@note
def bounds_figures(*, prob: float) -> str:
    return (
        "Lee's bounds are on the effect among those who would have an outcome in either arm. "
        "'estimate' is the effect with no trimming, and 'trimmed' is the share of outcomes that "
        f"was cut from the arm that lost fewer. 'lower' and 'upper' are a {100 * prob:g}% "
        "confidence interval for the effect."
    )
