"""The questions on quantiles."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesrct.core.errors import InputError
from bayesrct.core.notes import note
from bayesrct.core.table import Table
from bayesrct.distributions.arguments import number
from bayesrct.estimands.bands import band_probability, intervals_and_band
from bayesrct.estimands.further_draws import has_own_prior
from bayesrct.estimands.intervals import check_prob
from bayesrct.estimands.quantiles.lognormal import lognormal_effects
from bayesrct.estimands.quantiles.reading import (
    DEFAULT_LEVELS,
    Levels,
    draw_arms,
    quantiles_of_trial,
)
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question, require_family
from bayesrct.posterior.tree import SAMPLE


@question(Needs.WHOLE_FIT)
def quantile_effects(
    fit: Fit,
    q: ArrayLike = DEFAULT_LEVELS,
    of: str = "effect",
    *,
    shape: str | None = None,
    quantiles: ArrayLike | None = None,
) -> xr.DataArray:
    """Draws of each quantile of the outcome under treatment, less the same quantile under control.

    They assume no shape, whatever the family, and follow the trial's strata, clusters, weights and
    covariates. They rest on the data alone: a prior on the average effect says nothing of where in
    the distribution it falls.

    Parameters
    ----------
    q : number or list
        The quantiles, each strictly between 0 and 1.
    of : {"effect", "sites", "new_site"}
        The trial's effect, which with sites is the mean of the sites' effects over their
        population; each site's, partially pooled; or that of a site drawn afresh.
    shape : {None, "lognormal"}
        For a hurdle, ``"lognormal"`` takes each arm's nonzero outcomes as log-normal. The quantiles
        are then sharper, and follow a prior on the effect, but are wrong if that shape is.
    quantiles : number or list, optional
        Another name for `q`.

    Returns
    -------
    DataArray along `chain`, `draw` and `quantile`
        In outcome units. Summarise them by their median, since they are skewed in a long tail. The
        effect is exactly zero at a quantile that lies in a spike of both arms, such as the
        households with no profit. These are differences between distributions, and not anyone's own
        effect: the units at a quantile under treatment need not be those who would be there under
        control.

    References
    ----------
    Woodruff (1952), "Confidence intervals for medians and other position measures".
    Meager (2022), "Aggregating distributional treatment effects: a Bayesian hierarchical analysis
    of the microcredit literature".

    Examples
    --------
    About half of the firms export nothing in either arm.

    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("value_2020 ~ treat", firms, seed=1)
    >>> fit.rct.quantile_effects([0.1, 0.9]).sel(quantile=0.1).mean().item()
    0.0
    """
    levels = Levels.read(q if quantiles is None else quantiles)
    if shape is None:
        control, treated = draw_arms(fit, levels, of)
        return levels.label(fit, treated - control).rename("quantile_effect")
    if shape != "lognormal":
        raise InputError(f"shape={shape!r} must be None, for no assumed shape, or 'lognormal'.")
    require_family(fit, "shape='lognormal'", lambda family: family.has_margins)
    if of != "effect":
        raise InputError(
            "shape='lognormal' gives the effect over all the trial's units. Leave it out for "
            f"of={of!r}."
        )
    return levels.label(fit, lognormal_effects(fit, levels.rising)).rename("quantile_effect")


@question(Needs.WHOLE_FIT)
def arm_quantiles(fit: Fit, q: ArrayLike = DEFAULT_LEVELS, of: str = "effect") -> xr.Dataset:
    """Draws of each arm's quantiles, whose differences are the draws of `quantile_effects` at the
    same `q`.

    Parameters
    ----------
    q : number or list
        The quantiles, each strictly between 0 and 1.
    of : {"effect", "sites", "new_site"}
        As for `quantile_effects`. With sites, ``"effect"`` gives the mean of the sites' quantiles.

    Returns
    -------
    Dataset along `chain`, `draw` and `quantile`
        ``control`` and ``treated``, in outcome units. Neither falls as the quantile rises, in any
        draw.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> arms = rct.fit("value_2020 ~ treat", firms, seed=1).rct.arm_quantiles()
    >>> (arms["treated"].diff("quantile") >= 0).all().item()
    True
    """
    levels = Levels.read(q)
    control, treated = draw_arms(fit, levels, of)
    return xr.Dataset(
        {"control": levels.label(fit, control), "treated": levels.label(fit, treated)}
    )


@question(Needs.WHOLE_FIT)
def quantile_summary(
    fit: Fit, q: ArrayLike = DEFAULT_LEVELS, of: str = "effect", prob: float = 0.95
) -> pd.DataFrame:
    """The quantile effects as a table, with an interval for each and a band that holds for all of
    them at once.

    Parameters
    ----------
    q : number or list
        The quantiles, each strictly between 0 and 1.
    of : {"effect", "sites", "new_site"}
        As for `quantile_effects`.
    prob : float
        The probability of each interval, and of the whole band.

    Returns
    -------
    DataFrame by `quantile`
        `mean`, `median`, `sd`, `lower`, `upper`, `band_lower` and `band_upper`. Read the interval
        for a quantile that you chose beforehand, and the band for one that you picked out of the
        table.

    References
    ----------
    Besag, Green, Higdon and Mengersen (1995), "Bayesian computation and stochastic systems", for
    the band.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> table = rct.fit("value_2020 ~ treat", firms, seed=1).rct.quantile_summary([0.1, 0.75, 0.9])
    >>> table.loc[0.1, ["band_lower", "band_upper"]].tolist()
    [0.0, 0.0]
    """
    check_prob(prob)
    table = Table(
        intervals_and_band(effects_along_quantiles(fit, q, of), "quantile", prob).to_dataframe()
    )
    notes = [band_probability(prob=prob, points="quantiles"), quantiles_compare_distributions()]
    if fit.spec.site_term is not None and of != "sites" and (table["median"] == 0).any():
        notes.append(spike_in_every_site())
    if has_own_prior(fit):
        notes.append(quantiles_ignore_prior())
    table.attrs["notes"] = [str(note) for note in notes]
    return table


@question(Needs.WHOLE_FIT)
def prob_no_harm(
    fit: Fit,
    q: ArrayLike = DEFAULT_LEVELS,
    of: str = "effect",
    *,
    tolerance: float = 0.0,
    lower_is_better: bool = False,
) -> xr.DataArray:
    """The probability that the treatment makes none of these quantiles worse.

    Parameters
    ----------
    q : number or list
        The quantiles, each strictly between 0 and 1.
    of : {"effect", "sites", "new_site"}
        As for `quantile_effects`.
    tolerance : float
        A loss of up to this much, in outcome units, is no harm.
    lower_is_better : bool
        For an outcome such as debt or symptoms, where harm is a rise.

    Returns
    -------
    DataArray
        An effect of exactly zero is no harm. The probability falls as quantiles are added, and is
        low wherever some effect is near zero but uncertain, so a low one is no evidence of harm. A
        high one does not say that no unit loses.

    Examples
    --------
    >>> trial = pd.DataFrame({"treat": np.arange(400) % 2, "y": np.linspace(0, 1, 400)})
    >>> fit = rct.fit("y ~ treat", trial.assign(y=trial.y + trial.treat), seed=1)
    >>> fit.rct.prob_no_harm().item()
    1.0
    """
    tolerance = number(tolerance, "tolerance=", least=0)
    effects = effects_along_quantiles(fit, q, of)
    losses = effects if lower_is_better else -effects
    return (losses <= tolerance).all("quantile").mean(SAMPLE).rename("prob_no_harm")


@question(Needs.WHOLE_FIT)
def quantile_pooling(fit: Fit, q: ArrayLike = DEFAULT_LEVELS) -> xr.Dataset:
    """How much the sites borrow from each other at each quantile, and how much they differ there.

    Parameters
    ----------
    q : number or list
        The quantiles, each strictly between 0 and 1.

    Returns
    -------
    Dataset along `quantile`
        ``conventional``: each site's pooling factor, from 0 (it stands alone) to 1 (the sites are
        as one). It is the site's sampling variance as a share of that plus the variance between
        sites, both relative to its own scale.
        It is 0 inside a site's spike, where the effect is known to be zero.
        ``site_sd``: the posterior mean of the SD of the effect between sites, in outcome units.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> trial = pd.DataFrame(
    ...     {"site": np.arange(600) // 100, "treat": np.arange(600) % 2, "y": rng.normal(size=600)}
    ... )
    >>> fit = rct.fit("y ~ treat + (1 + treat | site)", trial, seed=1)
    >>> fit.rct.quantile_pooling([0.25, 0.75])["conventional"].dims
    ('quantile', 'site')
    """
    fit.require_sites()
    levels = Levels.read(q)
    quantiles = quantiles_of_trial(fit, levels)
    _, factors = quantiles.each_site()
    variables = {
        "conventional": fit.label(factors, ["quantile", "site"], quantile=levels.rising),
        "site_sd": fit.label(
            quantiles.site_sd().mean(axis=0), ["quantile"], quantile=levels.rising
        ),
    }
    return xr.Dataset(variables).sel(quantile=levels.given)


def effects_along_quantiles(fit: Fit, q: ArrayLike, of: str) -> xr.DataArray:
    """The draws of `quantile_effects`, along `quantile` even where there is only one."""
    return quantile_effects(fit, np.atleast_1d(Levels.read(q).given), of)


@note
def quantiles_compare_distributions() -> str:
    return "These are differences between the arms' distributions, and not any unit's own effect."


@note
def spike_in_every_site() -> str:
    return (
        "An effect with a median of zero is at a quantile that lies inside a spike of tied "
        "outcomes, such as zeros, in every site. The rest of its probability is for other sites, "
        "whose spikes may not reach as far."
    )


@note
def quantiles_ignore_prior() -> str:
    return (
        "Quantile effects rest on the data alone: a prior that moves the average effect does not "
        "act on them."
    )
