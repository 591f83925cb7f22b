"""Each unit's own effect, and the share of units who gain."""

from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.blocks import Work, fill_blocks, map_blocks
from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.core.limits import check_cells
from bayesrct.core.streams import Stream
from bayesrct.data.units import by_unit
from bayesrct.distributions.arguments import curve, is_prior, number
from bayesrct.estimands.individual.normal import normal_effects
from bayesrct.estimands.individual.units import ComparedUnits
from bayesrct.models.specification import ReviewSpecification, TrialSpecification
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question, require_linear, require_own_outcomes
from bayesrct.posterior.tree import SAMPLE

_SHAPES = ("observed", "normal")


@question(Needs.WHOLE_FIT)
def individual_effects(
    fit: Fit, rho: Any, *, shape: str = "observed", arm: object = None
) -> xr.DataArray:
    """Draws of each unit's own effect.

    Parameters
    ----------
    rho : number or prior
        The correlation of a unit's two potential outcomes, given the covariates and strata. The
        data say nothing of it. A prior is cut to [-1, 1]. At 1, every unit keeps its rank.
    shape : {"observed", "normal"}
        ``"observed"`` takes each arm's own distribution, joined by a Gaussian copula, so an imputed
        outcome is one that the arm really has. ``"normal"`` takes the residuals as bivariate
        normal.
    arm : optional
        With several treated arms, the one to set against the control. The units are those of the
        two.

    Returns
    -------
    DataArray along `chain`, `draw` and `unit`, which is the frame's index
        In outcome units. How far the effects differ between units rests on `rho`, so try several.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors": the normal
    shape is their equation 5.1, with each arm's own SD.
    Imbens and Rubin (2015), "Causal Inference for Statistics, Social, and Biomedical Sciences",
    chapter 8.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, seed=1)
    >>> dict(fit.rct.individual_effects(rho=0.8).sizes)
    {'chain': 4, 'draw': 1000, 'unit': 200}
    """
    units = _compared_units(fit, arm, shape)
    remedy = (
        "share_who_gain needs no such array; or thin the fit, as in fit.isel(draw=slice(0, None, "
        "10))."
    )
    check_cells(units.draw_count * len(units.rows), "The individual effects", remedy)
    rng = fit.settings.rng(Stream.INDIVIDUAL_EFFECTS)
    draw_effects = _work(shape, units, _draw_rho(rho, units.draw_count, rng))
    chains, length = units.reported.coefficients.shape[:2]
    values = fill_blocks(draw_effects, (chains, length, len(units.rows)), rng)
    coords = by_unit(units.spec.analysed.units.index()[units.rows])
    coords = coords.assign({dim: fit.posterior[dim].to_numpy() for dim in SAMPLE})
    return xr.DataArray(values, coords=coords, dims=(*SAMPLE, "unit"), name="individual_effect")


@question(Needs.WHOLE_FIT)
def share_who_gain(
    fit: Fit,
    rho: Any,
    threshold: float = 0.0,
    *,
    shape: str = "observed",
    lower_is_better: bool = False,
    arm: object = None,
) -> xr.DataArray:
    """Draws of the share of units whose own effect passes a threshold.

    It is that of `individual_effects`, in memory that does not grow with draws times units.

    Parameters
    ----------
    rho, shape, arm
        As for `individual_effects`.
    threshold : float
        In outcome units. An effect exactly at it is no gain.
    lower_is_better : bool
        Count the effects below the threshold instead.

    Returns
    -------
    DataArray along `chain` and `draw`
        Between 0 and 1. A positive average effect can go with a share well under a half.
        ``attrs["population"]`` says whose share it is, and ``attrs["mean_effect"]`` is their
        average effect. With sites they are the trial's own units, as for ``effect(of="sample")``.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", section 5.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, seed=1)
    >>> fit.rct.share_who_gain(rho=0.8).mean().item() < 0.5
    True
    """
    threshold = number(threshold, "threshold")
    units = _compared_units(fit, arm, shape)
    rng = fit.settings.rng(Stream.INDIVIDUAL_EFFECTS)
    draw_effects = _work(shape, units, _draw_rho(rho, units.draw_count, rng))

    def draw_shares(block: slice, own_rng: np.random.Generator) -> np.ndarray:
        effects = draw_effects(block, own_rng)
        passes = np.less if lower_is_better else np.greater
        return passes(effects, threshold, out=effects) @ units.mass / units.mass.sum()

    shares = map_blocks(draw_shares, count=units.draw_count, width=len(units.rows), rng=rng)
    values = np.concatenate(shares).reshape(*units.reported.coefficients.shape[:2], 1)
    effect = np.atleast_3d(fit.draws_of("sample"))[..., units.arm - 1].mean()
    named = {"population": fit.spec.sample.population, "mean_effect": float(effect)}
    return fit.label(values, SAMPLE).rename("share_who_gain").assign_attrs(named)


def _compared_units(fit: Fit, arm: object, shape: str) -> ComparedUnits:
    if shape not in _SHAPES:
        raise InputError(f"shape={shape!r} is not one of {listing(_SHAPES)}.")
    require_own_outcomes(fit, "Imputing individual effects")
    if isinstance(fit.spec, TrialSpecification) and fit.spec.trial.sequences is not None:
        raise NotApplicableError(
            "Individual effects pair the units of two arms, and here the treatment changes over "
            "time. Use effect(), or subgroups() for whom it helps."
        )
    require_linear(fit, "Imputing individual effects")
    if fit.spec.is_of_cells or isinstance(fit.spec, ReviewSpecification):
        raise NotApplicableError("Individual effects need a fit to data with a row for each unit.")
    if shape == "normal" and not fit.family.is_linear:
        raise NotApplicableError("shape='normal' needs a Gaussian fit. Leave shape= out.")
    return ComparedUnits(fit, arm=fit.one_arm(arm) + 1)


def _work(shape: str, units: ComparedUnits, rho: np.ndarray) -> Work[np.ndarray]:
    if shape == "normal":
        return normal_effects(units, rho)
    # Here, since it loads numba.
    from bayesrct.estimands.individual.observed import observed_effects

    return observed_effects(units, rho)


def _draw_rho(rho: Any, size: int, rng: np.random.Generator) -> np.ndarray:
    """A column with a correlation for each posterior draw: the number given, or draws
    of the prior cut to [-1, 1].
    """
    if not is_prior(rho):
        return np.full((size, 1), number(rho, "rho", -1, 1))
    prior = curve(rho)
    low, high = prior.cdf([-1, 1])
    if high - low < 0.5:
        raise InputError(
            f"The prior on rho puts {1 - high + low:.0%} of its weight outside [-1, 1], where no "
            "correlation lies. If it was elicited in percent, pass prior.rescale(0.01)."
        )
    return np.clip(prior.ppf(rng.uniform(low, high, (size, 1))), -1, 1)
