"""One trial under other priors on the effect."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from bayesrct.checks.conflict import conflict_p
from bayesrct.core.errors import InputError
from bayesrct.core.progress import progress_bar
from bayesrct.distributions.arguments import named
from bayesrct.distributions.density import frozen
from bayesrct.estimands.effects import read_thresholds
from bayesrct.estimands.intervals import OLS_COLUMNS, estimate_columns
from bayesrct.estimands.outcomes import read_outcomes
from bayesrct.models.specification import TrialSpecification
from bayesrct.models.trial.outcomes import naming
from bayesrct.posterior.evidence import log_evidence
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.outcomes.record import pooled_signs
from bayesrct.posterior.outcomes.sampling import sample_outcomes
from bayesrct.posterior.panels import within_panels
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.refits import ComplierRefits, Refits, refits_of
from bayesrct.posterior.reweighting import INTERVAL_LEVELS, EffectPosterior
from bayesrct.posterior.sampling import sample


def prior_of_each(fit: Fit, prior: Any) -> dict[str, Any]:
    """A user's prior as a dict by outcome, which it must be in a fit of several."""
    if prior is None or not fit.has_outcomes:
        return dict.fromkeys(fit.models, prior)
    if not isinstance(prior, Mapping):
        raise InputError(
            "The outcomes have their own units, so a prior is a dict by outcome, as in "
            f"{{{fit.outcomes[0]!r}: prior}}."
        )
    return {name: prior[name] for name in read_outcomes(prior, fit.models)}


def _with_priors_of_outcomes(
    fit: Fit, prior: Any, *, arm: object = None, of: str = "effect"
) -> xr.DataTree:
    models = dict(fit.models)
    for name, own in prior_of_each(fit, prior).items():
        with naming(name):
            models[name] = refits_of(fit.with_model(models[name]), arm, of).changed(own)
    return within_panels(sample_outcomes(models, fit.settings, pooled_signs(fit.tree)))


@question(Needs.WHOLE_FIT, of_outcomes=_with_priors_of_outcomes)
def with_prior(fit: Fit, prior: Any, *, arm: object = None, of: str = "effect") -> xr.DataTree:
    """The same trial under another prior on the effect.

    Parameters
    ----------
    prior : ElicitedPrior, rct.Prior or None
        None is the default prior. With several outcomes, a dict of those by outcome; the outcomes
        that it leaves out keep theirs.
    arm : optional
        With several treated arms, the one whose prior changes. Without it the prior goes on each.
    of : {"effect", "compliers"}
        Whether the prior is on the effect of assignment, or on the compliers' effect in a fit with
        ``takeup=``.

    Returns
    -------
    DataTree
        A new fit with the same settings and seed, which answers every question.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> sceptical = fit.rct.with_prior(rct.Prior("Normal", mu=0, sigma=2))
    >>> sceptical.rct.effect().mean().item() < fit.rct.effect().mean().item()
    True
    """
    return sample(refits_of(fit, arm, of).changed(prior), fit.settings)


@question(Needs.WHOLE_FIT)
def compare_priors(
    fit: Fit,
    priors: Mapping[Any, Any],
    threshold: ArrayLike = 0.0,
    *,
    arm: object = None,
    of: str = "effect",
) -> xr.Dataset:
    """What the trial says under each of several priors on the effect, and what it says of them.

    The fit is reweighted where that is reliable, and sampled again where it is not.

    Parameters
    ----------
    priors : dict
        By name: an elicited prior, a proper ``rct.Prior``, or None for the default.
    threshold : number or list
        In outcome units.
    arm : optional
        With several treated arms, the one whose prior changes. Without it all change together, and
        the result has an `arm` dimension.
    of : {"effect", "compliers"}
        Whether the prior is on the effect of assignment, or on the compliers' effect in a fit with
        ``takeup=``.

    Returns
    -------
    Dataset along `prior`
        ``prior_lower``, ``prior_median``, ``prior_upper``: the prior's median and 95% interval.
        ``lower``, ``median``, ``upper``, ``mean``, ``sd``: the posterior's.
        ``prob_exceeds``, ``prob_below``: its probabilities on each side of the threshold.
        ``shift``: how far the data moved the median.
        ``conflict_p``: the prior's probability of so surprising a result; small is conflict.
        ``bayes_factor``: how well it predicted the result, against the best of these priors. NaN if
        it is too far from the data to be computed, and not surely negligible.
        ``extra_participants``: how many more a trial under the default prior would need for as
        narrow an interval; negative if this prior widened it. ``extra_information`` is that as a
        share of the trial.
        ``p_value``: the OLS test that the effect equals the prior's median, from ``ols`` and
        ``ols_se``.
        ``sampled_again``: whether the answer needed a further fit.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", Tables 3
    and 4.
    Evans and Moshonov (2006), "Checking for prior-data conflict".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, seed=1)
    >>> priors = {
    ...     "hopeful": rct.Prior("Normal", mu=2, sigma=0.5),
    ...     "doubtful": rct.Prior("Normal", mu=0, sigma=1),
    ... }
    >>> fit.rct.compare_priors(priors)["bayes_factor"].idxmax().item()
    'doubtful'
    """
    refits = refits_of(fit, arm, of)
    priors = named(priors)
    thresholds = read_thresholds(threshold)
    wanted = [refits.read(prior) for prior in priors.values()]
    # A prior with no known density is refused here, before any sampling.
    densities = [[frozen(prior) for prior in by_arm] for by_arm in wanted]
    sources = []
    with progress_bar(len(wanted), "Priors") as bar:
        for by_arm in wanted:
            sources.append(refits.source(by_arm))
            bar.update()
        if isinstance(refits, ComplierRefits):
            evidence = np.array([refits.log_evidence(by_arm) for by_arm in wanted])
        else:
            evidence = log_evidence(refits, wanted, sources)

    data_alone = refits.base.posteriors(refits.default)
    updates = []
    below = []
    for source, by_arm, own_densities in zip(sources, wanted, densities, strict=True):
        posteriors = source.posteriors(by_arm)
        cases = zip(refits.arms, own_densities, posteriors, data_alone, strict=True)
        updates.append(
            [_update(refits, at, prior, posterior, alone) for at, prior, posterior, alone in cases]
        )
        below.append([posterior.cdf(thresholds) for posterior in posteriors])

    variables: dict[str, Any] = {}
    for name in updates[0][0]:
        variables[name] = (("prior", "arm"), [[update[name] for update in row] for row in updates])
    prob_below = xr.DataArray(np.array(below), dims=("prior", "arm", *thresholds.dims)).transpose(
        "prior", ..., "arm"
    )
    variables["prob_exceeds"] = 1 - prob_below
    variables["prob_below"] = prob_below
    variables["bayes_factor"] = ("prior", np.exp(evidence - np.fmax.reduce(evidence)))
    variables["sampled_again"] = ("prior", [source is not refits.own for source in sources])
    ols = estimate_columns(refits.estimates, prob=0.95)
    for name, values in zip(OLS_COLUMNS, ols, strict=True):
        variables[name] = ("arm", values[refits.arms])
    coords = {
        "prior": list(priors),
        "arm": fit.spec.effect_labels[refits.arms],
        **thresholds.coords,
    }
    table = xr.Dataset(variables, coords)
    return table if len(refits.arms) > 1 else table.squeeze("arm", drop=True)


def _update(
    refits: Refits, arm: int, prior: Any, posterior: EffectPosterior, data_alone: EffectPosterior
) -> dict[str, float]:
    """How the data moved one prior on one treated arm's effect.

    `data_alone` is the posterior under the default.
    """
    prior_lower, prior_median, prior_upper = prior.ppf(INTERVAL_LEVELS)
    lower, median, upper = posterior.interval()
    mean, sd = posterior.moments()

    # Widths stand in for SDs, which a few sites' heavy tails make erratic.
    data_lower, data_median, data_upper = data_alone.interval()
    data_width = data_upper - data_lower
    data_se = data_width / (2 * special.ndtri(0.975))
    extra_information = (data_width / (upper - lower)) ** 2 - 1
    spec = refits.fit.spec
    participants = spec.trial.units_analysed if isinstance(spec, TrialSpecification) else np.nan

    ols = refits.estimates
    t = (ols.value[arm] - prior_median) / ols.se[arm]
    return {
        "prior_lower": prior_lower,
        "prior_median": prior_median,
        "prior_upper": prior_upper,
        "lower": lower,
        "median": median,
        "upper": upper,
        "mean": mean,
        "sd": sd,
        "shift": median - prior_median,
        "conflict_p": conflict_p(prior, data_median, data_se),
        "extra_information": extra_information,
        "extra_participants": extra_information * participants,
        "p_value": 2 * special.stdtr(ols.df[arm], -abs(t)),
    }
