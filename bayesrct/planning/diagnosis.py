"""`diagnose_design`: rehearse a trial's real analysis, and say how often it would succeed."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from bayesrct.core.keywords import checks_keywords, keywords_for
from bayesrct.core.process import single_threaded
from bayesrct.core.readable import prints_as_tables
from bayesrct.engines.draws import Settings
from bayesrct.planning.assumed import Assumptions
from bayesrct.planning.description import described
from bayesrct.planning.price import with_price
from bayesrct.planning.reading import read_design
from bayesrct.planning.rule import Rule
from bayesrct.planning.stopping import Stopping
from bayesrct.planning.study import Study
from bayesrct.planning.truths import is_curve

_BY_LABEL = (
    *("effect", "attrition", "takeup", "threshold", "better", "value", "cost"),
    *("outcome_sd", "control_mean", "r2", "icc", "cluster_r2", "strata_icc"),
)
_PASSED_TO_FIT = (
    *("treatment", "control", "cluster", "strata", "weights", "unit", "time", "baseline"),
    *("endpoint", "dropout", "sigma_by", "family", "horizon", "likelihood"),
)


@checks_keywords
@prints_as_tables
def diagnose_design(
    formula: str,
    data: Any = None,
    *,
    effect: Any = None,
    n: int | Sequence[int] | None = None,
    target: float | None = None,
    trials: int = 1000,
    arms: int | Sequence[Any] | Mapping[str, Any] | None = None,
    shares: float | Sequence[float] | Mapping[Any, Any] | None = None,
    match: str | Sequence[str] | None = None,
    match_size: int | None = None,
    rollout: Sequence[float] | None = None,
    attrition: float | Sequence[float] | Mapping[Any, float] = 0.0,
    takeup: float | Sequence[float] | Mapping[Any, float] | str | None = None,
    threshold: float | Mapping[str, float] = 0.0,
    certainty: float | Sequence[float] = 0.975,
    better: str | Mapping[str, str] | None = None,
    multiplicity: str | None = None,
    looks: int | Sequence[float] | None = None,
    boundary: str = "pocock",
    futility: float | Sequence[float] | None = None,
    alpha: float | None = None,
    value: float | Mapping[str, float] | None = None,
    cost: float | Mapping[Any, float] = 0.0,
    cost_per_unit: float = 0.0,
    outcome_sd: float | Mapping[str, float] | None = None,
    control_mean: float | Mapping[str, float] | None = None,
    r2: float | Mapping[str, float] | None = None,
    cluster_size: int | None = None,
    icc: float | Mapping[str, float] | None = None,
    cluster_r2: float | Mapping[str, float] | None = None,
    strata_size: int | None = None,
    strata_icc: float | Mapping[str, float] | None = None,
    correlation: float | None = None,
    treatment: str | Sequence[str] = "treat",
    control: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    weights: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    baseline: object = None,
    endpoint: object = None,
    dropout: str | None = None,
    priors: Mapping[str, Any] | None = None,
    sigma_by: Sequence[str] | None = None,
    family: str | Mapping[str, str] = "gaussian",
    horizon: float | None = None,
    likelihood: str = "design",
    seed: int | None = None,
) -> xr.Dataset:
    """Rehearse a trial many times, and report how often its analysis would succeed.

    Each rehearsal assigns the units as `assign` does, adds an effect, loses people, analyses the
    rest as `fit` would, and decides.

    Parameters
    ----------
    formula : str
        As for `fit`, with one outcome or ``c(...)`` of several.
    data : DataFrame, optional
        Baseline or pilot data, whose outcome stands for what the units would have untreated. If
        the treatment's column holds several arms, their estimated effects are taken out first.
    effect : number, list, prior or dict, optional
        The true effect on a unit that takes the treatment, in outcome units. Several give a curve.
        A prior gives assurance: the power averaged over it. A dict is by outcome, or by treated
        arm. Without it, the smallest effect that reaches `target` is found.
    n : int or list, optional
        The people in all arms together. By default, those of `data`. With neither, the size that
        reaches `target` is found.
    target : float, optional
        The power to reach, 0.8 by default. Given with one effect, it asks for the size.
    trials : int
        The number of rehearsals.
    arms, shares, match, match_size, rollout
        As for `assign`. A pilot gives the arms' labels, and not their shares.
    attrition : number, list or dict
        The share of people lost at random: in all arms, or in each. A list follows `arms`; for a
        pilot without `arms`, the control comes first and the others are sorted.
    takeup : number, list, dict or str, optional
        The share of the treated arms who take the treatment, or each arm's share as for
        `attrition`, or a pilot's column of it. Success, bias and coverage are about the effect of
        assignment.
    threshold, certainty, better
        A success puts more than the probability `certainty` on the better side of `threshold`:
        ``"higher"``, ``"lower"`` or ``"either"``. By default higher, unless `value` is negative.
    multiplicity : {None, "holm", "bonferroni"}
        How to share the doubt that `certainty` allows among several outcomes and arms.
    looks : int or list, optional
        The number of equally spaced analyses, the last included, or the shares of the people at
        which they fall. A trial stops at the first at which any effect is a success.
    boundary : {"pocock", "obrien_fleming"}
        Every look needs `certainty`; or the last does, and earlier ones need far more. For a
        boundary of your own, give `certainty` for each look.
    futility : number or list, optional
        An interim look stops the trial if no effect has this probability of the better side.
    alpha : float, optional
        The rate of false positives to hold, over all looks, outcomes and arms. The certainty that
        does so is found, and takes the place of `certainty`.
    value, cost, cost_per_unit : optional
        Money for each unit of effect, and the programme's cost, as in ``cost_benefit``; and the
        trial's cost for each person in it.
    outcome_sd, control_mean, r2 : optional
        Without data: the untreated outcome's SD and mean, and the share of its variance that the
        formula's covariates explain. A normal outcome has an SD of 1 by default.
    cluster_size, icc, cluster_r2 : optional
        Without data: the people in a cluster, the share of variance between the clusters of a
        stratum, and the share of that which the covariates explain, if it is not `r2`.
    strata_size, strata_icc : optional
        Without data: the clusters, or people, in a stratum, and the share of variance between
        strata.
    correlation : float, optional
        Without data: that between several outcomes, given the covariates.
    treatment, control, cluster, strata, weights, unit, time, baseline, endpoint, dropout
        As for `fit`.
    priors, sigma_by, family, horizon, likelihood
        As for `fit`.
    seed : int, optional
        Makes the result the same each time. Without it one is drawn, and kept in the result.

    Returns
    -------
    Dataset, along `n`, `effect`, `look`, `outcome` and `arm` where there are several
        ``power``: the share of successes. ``false_positive_rate``: the same with every effect at
        its threshold. ``bias``: of the posterior mean. ``coverage``: of the 95% interval.
        ``posterior_sd``, ``expected_n``: their means. With several outcomes or arms, ``power_any``,
        ``power_all`` and ``false_positive_rate_any``. With `value`, ``expected_net_benefit``: of
        adopting whatever the posterior expects to pay best, less the trial's cost. With a target,
        ``smallest_effect`` or ``required_n``. With `looks`, ``certainty``, ``ends_in_success`` and
        ``ends_in_failure`` at each. With `priors`, ``power_without_prior``,
        ``false_positive_rate_without_prior`` and ``prior_worth``, in people; and with one on the
        control mean, ``control_prior_worth`` and ``false_positive_rate_by_control_mean``.
        Each rate and mean has its Monte Carlo error, as in ``power_mcse``.

    References
    ----------
    Blair, Cooper, Coppock and Humphreys (2019), "Declaring and diagnosing research designs".
    O'Hagan, Stevens and Campbell (2005), "Assurance in clinical trial design".

    Examples
    --------
    >>> design = rct.diagnose_design("y ~ treat", n=128, effect=0.5, trials=400, seed=1)
    >>> round(design["power"].item(), 1)
    0.8
    """
    given = {name: _series_as_dict(name, own) for name, own in dict(locals()).items()}
    effect = given["effect"]
    design = read_design(
        formula,
        data,
        Assumptions(**keywords_for(Assumptions, given)),
        {name: given[name] for name in _PASSED_TO_FIT},
        **keywords_for(read_design, given),
    )
    outcomes = [outcome.name for outcome in design.protocol.outcomes]
    treated = design.protocol.analysed_arms.labels[1:].tolist()
    rule = Rule.of(outcomes, treated, **keywords_for(Rule.of, given))
    study = Study(
        design,
        rule,
        Stopping.of(**keywords_for(Stopping.of, given)),
        trials,
        Settings(seed).seed or 0,
    )
    if n is None and data is not None and (target is None or effect is None or is_curve(effect)):
        n = design.population.size
    with single_threaded():
        found = with_price(study, study.run(effect, n, target), effect)
    return found.assign_attrs(described(study, effect, found))


def _series_as_dict(name: str, given: Any) -> Any:
    """A Series, as `groupby` makes, is read by its labels. Numbered effects are a curve."""
    if not isinstance(given, pd.Series) or name not in _BY_LABEL:
        return given
    is_curve_of_effects = name == "effect" and pd.api.types.is_numeric_dtype(given.index)
    return given if is_curve_of_effects else dict(given)
