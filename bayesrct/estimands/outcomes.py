"""Questions for a fit of several outcomes."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.distributions.arguments import number
from bayesrct.engines.convergence import DIAGNOSTICS
from bayesrct.estimands.intervals import tails
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import NO_SITES
from bayesrct.posterior.fit import INFORMED_BY, Fit
from bayesrct.posterior.outcomes.layout import ACROSS_SITES
from bayesrct.posterior.outcomes.margin import at_effects
from bayesrct.posterior.outcomes.record import read_models
from bayesrct.posterior.outcomes.sampling import sample_outcomes
from bayesrct.posterior.panels import within_panels
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.sampling import DesignFit
from bayesrct.posterior.tree import SAMPLE


@question(Needs.DRAWS)
def outcome(fit: Fit, name: str) -> xr.DataTree:
    """One outcome's fit, taken out of a fit of several. It answers every question.

    Its draws of the effect are those of the joint posterior, draw for draw, so they follow any
    priors on the other outcomes. A question that fits again, such as `with_prior`, is about this
    outcome alone.

    Parameters
    ----------
    name : str
        One of the outcomes in the formula's ``c(...)``.

    Returns
    -------
    DataTree
        As `rct.fit` returns for one outcome.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("c(products_2020, countries_2020) ~ treat", firms, seed=1)
    >>> fit.rct.outcome("products_2020").rct.effect().dims
    ('chain', 'draw')
    """
    models = read_models(fit.tree)
    (name,) = read_outcomes([name], models)
    model = models[name]
    effects = effects_of(fit, name, model)
    own = DesignFit.of(model, fit.settings)
    by_draw = effects.to_numpy().reshape(-1, len(model.spec.effects))
    tree = at_effects(own, by_draw, chains=effects.sizes["chain"]).tree()

    others = [one for one in json.loads(fit.tree.attrs["informed"]) if one != name]
    if others:
        tree.attrs[INFORMED_BY] = json.dumps(others)
        # That is the likelihood of this outcome alone.
        tree = tree.drop_nodes("effect_likelihood", errors="ignore")
    tree.attrs |= {key: fit.tree.attrs[key] for key in ("settings", *DIAGNOSTICS)}
    for group in tree.children.values():
        if "draw" in group.dims:
            group.dataset = group.to_dataset().assign_coords(
                {dim: effects[dim].to_numpy() for dim in SAMPLE}
            )
    return within_panels(tree)


def effects_of(fit: Fit, name: str, model: BayesianModel) -> xr.DataArray:
    """One outcome's joint draws, with every arm in the model's order."""
    effects = fit.posterior["effect"]
    labels = {"outcome": [name]}
    if len(model.spec.effects) > 1:
        labels["arm"] = model.spec.effect_labels.tolist()
    for dim, wanted in labels.items():
        if dim not in effects.dims and dim in effects.coords:
            effects = effects.expand_dims(dim)
        if dim not in effects.dims or not set(wanted) <= set(effects[dim].to_numpy().tolist()):
            raise NotApplicableError(
                f"This selection from a fit lacks some of the {dim}s {listing(wanted)}. Ask the "
                "whole fit."
            )
    return effects.sel(labels).squeeze("outcome", drop=True).transpose(*SAMPLE, ...)


@question(Needs.DRAWS)
def pool_outcomes(
    fit: Fit, outcomes: Sequence[str] | None = None, *, flip: Sequence[str] = ()
) -> xr.DataTree:
    """The same trial, with the effects on related outcomes shrunk together in SD units.

    The effects, each over its outcome's SD, have Rubin's model, as those of sites do. Choose the
    outcomes before seeing their effects.

    Parameters
    ----------
    outcomes : list of str, optional
        Three or more that you expect to have like effects. By default, all.
    flip : list of str
        Those of them for which lower is better.

    Returns
    -------
    DataTree
        A new fit of all the outcomes. Those left out follow as far as their errors go with these.

    References
    ----------
    Gelman, Hill and Yajima (2012), "Why we (usually) don't have to worry about multiple
    comparisons".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("c(products_2019, products_2020, countries_2020) ~ treat", firms, seed=1)
    >>> fit.rct.pool_outcomes().rct.effect().dims
    ('chain', 'draw', 'outcome')
    """
    models = read_models(fit.tree)
    names = read_outcomes(list(models) if outcomes is None else outcomes, models)
    flipped = read_outcomes(flip, names)
    if len(names) < 3:
        raise InputError(
            f"Pooling needs three outcomes or more, to learn how much they differ; got "
            f"{listing(names)}."
        )
    signs = {name: -1 if name in flipped else 1 for name in names}
    return within_panels(sample_outcomes(models, fit.settings, signs))


@question(Needs.DRAWS)
def site_correlation(fit: Fit, prob: float = 0.95) -> xr.Dataset:
    """Whether sites with a large effect on one outcome have a large effect on another.

    This is the correlation of the true effects, apart from that of their errors. Its prior is wide,
    and centred on the errors' correlation. A few sites say little of it.

    Parameters
    ----------
    prob : float
        The probability of the intervals.

    Returns
    -------
    Dataset along `outcome` and `other`, and `arm` if several arms were treated
        ``mean``, ``lower``, ``upper``: the posterior's mean and central interval.
        ``prob_positive``: its probability above zero.

    References
    ----------
    van Houwelingen, Arends and Stijnen (2002), "Advanced methods in meta-analysis: multivariate
    approach and meta-regression".

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> made_up = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
    >>> made_up = made_up.assign(site=np.arange(400) // 80, treat=np.arange(400) % 2)
    >>> fit = rct.fit("c(a, b) ~ treat + (1 + treat | site)", made_up, seed=1)
    >>> fit.rct.site_correlation()["mean"].dims
    ('outcome', 'other')
    """
    lower, upper = tails(prob)
    if ACROSS_SITES not in fit.tree.children:
        read_models(fit.tree)
        raise NotApplicableError(NO_SITES)
    quantiles = fit.tree[ACROSS_SITES]["quantile"]
    ends = quantiles.quantile([lower, upper], "level", method="hazen")
    return xr.Dataset(
        {
            "mean": quantiles.mean("level"),
            "lower": ends.isel(quantile=0, drop=True),
            "upper": ends.isel(quantile=1, drop=True),
            "prob_positive": (quantiles > 0).mean("level"),
        }
    )


def read_outcomes(given: Any, outcomes: Collection[str]) -> list[str]:
    """One name or several, each of which is among the `outcomes`."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if unknown := [name for name in names if not isinstance(name, str) or name not in outcomes]:
        raise InputError(f"{unknown[0]!r} is not one of the outcomes {listing(outcomes)}.")
    return list(dict.fromkeys(names))


def read_by_outcome(fit: Fit, given: Any, keyword: str) -> dict[str, float]:
    """A user's number for each of some outcomes."""
    if not fit.has_outcomes:
        raise InputError(
            f"A dict in {keyword}= needs a fit of several outcomes, as from rct.fit('c(profit, "
            "assets) ~ treat', data). For this one, give a number."
        )
    if not hasattr(given, "keys") or not len(given):
        raise InputError(
            f"The outcomes have their own units, so {keyword}= is a dict by outcome, as in "
            f"{keyword}={{{fit.outcomes[0]!r}: 1}}."
        )
    names = read_outcomes(given.keys(), fit.outcomes)
    return {name: number(given[name], f"{keyword}[{name!r}]") for name in names}
