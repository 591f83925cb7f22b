"""One arm against another, the best arm, and a factorial's main effects and interactions."""

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.data.arms import arm_position
from bayesrct.models.specification import trial_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE


@question(Needs.ARMS)
def contrast(fit: Fit, first: object, second: object, of: str = "effect") -> xr.DataArray:
    """Draws of one arm's mean outcome less another's.

    Parameters
    ----------
    first, second
        The labels of two arms. Either may be the control's.
    of : {"effect", "compliers", "sites", "new_site"}
        Whose effects. Each arm has its own compliers, so those compare different people.

    Returns
    -------
    DataArray along `chain` and `draw`
        Positive where `first` does better, if more is better. It allows for the control that the
        two effects share.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> trial = pd.DataFrame({"grant": np.resize(["none", "cash", "kind"], 300)})
    >>> trial["profit"] = (trial["grant"] == "kind") + rng.normal(size=300)
    >>> fit = rct.fit("profit ~ grant", trial, treatment="grant", control="none", seed=1)
    >>> (fit.rct.contrast("kind", "cash") > 0).mean().item() > 0.99
    True
    """
    effects = _with_control(fit, of)
    positions = [arm_position(_in_order(fit, label), fit.spec.arms) for label in (first, second)]
    if positions[0] == positions[1]:
        raise InputError(f"Name two different arms of {listing(fit.spec.arms.labels)}.")
    return (
        effects.isel(arm=positions[0], drop=True) - effects.isel(arm=positions[1], drop=True)
    ).rename("contrast")


@question(Needs.ARMS)
def prob_best(fit: Fit, of: str = "effect", *, lower_is_better: bool = False) -> xr.DataArray:
    """Each arm's probability of having the best mean outcome, the control's too.

    Parameters
    ----------
    of : {"effect", "compliers", "sites", "new_site"}
        Whose effects.
    lower_is_better : bool
        Whether the best outcome is the lowest.

    Returns
    -------
    DataArray along `arm`
        They sum to one. An uncertain arm can be the likeliest best and still have the lower mean,
        and costs play no part: to choose, use `cost_benefit`.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> trial = pd.DataFrame({"grant": np.resize(["none", "cash", "kind"], 300)})
    >>> trial["profit"] = (trial["grant"] == "kind") + rng.normal(size=300)
    >>> fit = rct.fit("profit ~ grant", trial, treatment="grant", control="none", seed=1)
    >>> fit.rct.prob_best().idxmax().item()
    'kind'
    """
    effects = _with_control(fit, of)
    best = effects.min("arm") if lower_is_better else effects.max("arm")
    is_best = effects == best
    # Arms whose effects are fixed can tie.
    return (
        (is_best / is_best.sum("arm"))
        .where(effects.notnull().all("arm"))
        .mean(SAMPLE)
        .rename("prob_best")
    )


@question(Needs.ARMS)
def factor_effects(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of a factorial's main effects and interactions.

    Parameters
    ----------
    of : {"effect", "sites", "new_site"}
        Whose effects.

    Returns
    -------
    DataArray along `chain`, `draw` and `factor`
        ``"cash"`` is the main effect: the mean of its effects with the other factor and without.
        The effect of cash alone is in `effect`. ``"cash:training"`` is the interaction: what the
        two add together beyond the sum of each.

    References
    ----------
    Muralidharan, Romero and Wüthrich, "Factorial designs, model selection, and (incorrect)
    inference in randomized experiments".

    Examples
    --------
    >>> trial = pd.DataFrame(
    ...     {"cash": np.resize([0, 1], 400), "training": np.resize([0, 0, 1, 1], 400)}
    ... )
    >>> trial["profit"] = trial["cash"] + np.random.default_rng(1).normal(size=400)
    >>> fit = rct.fit("profit ~ cash * training", trial, treatment=["cash", "training"], seed=1)
    >>> fit.rct.factor_effects()["factor"].values.tolist()
    ['cash', 'training', 'cash:training']
    """
    trial = trial_of(fit.spec)
    if trial is None or trial.factorial is None:
        raise NotApplicableError(
            "This fit is not factorial. Give rct.fit its factors, as in treatment=['a', 'b']."
        )
    weights = xr.DataArray(trial.factorial.contrasts(), dims=("factor", "arm"))
    return xr.dot(fit.draws_of(of), weights, dim="arm").rename("factor_effect")


def _in_order(fit: Fit, label: object) -> object:
    """A factorial's arm, whichever way round its factors were written."""
    trial = trial_of(fit.spec)
    if trial is None or trial.factorial is None:
        return label
    parts = {part.strip() for part in str(label).split("+")}
    return next((known for known in trial.arms.labels if set(known.split("+")) == parts), label)


def _with_control(fit: Fit, of: str) -> xr.DataArray:
    """Every arm's effect along a last dimension `arm`, starting with the control's zero."""
    labels = fit.spec.arms.labels
    effects = fit.draws_of(of)
    if "arm" not in effects.dims:
        effects = effects.expand_dims("arm", axis=-1)
    effects = effects.drop_vars("arm", errors="ignore").pad(arm=(1, 0), constant_values=0.0)
    return effects.assign_coords(arm=np.asarray(labels))
