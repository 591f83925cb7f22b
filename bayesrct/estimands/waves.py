"""The effect at each wave."""

import itertools

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.data.waves import Waves
from bayesrct.estimands.subgroups.means import subgroup_means
from bayesrct.families.baseline import Tabulated
from bayesrct.models.specification import trial_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.given_effect import given_effect, reported_draws
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE


@question(Needs.WHOLE_FIT)
def wave_effects(fit: Fit) -> xr.DataArray:
    """Draws of the effect at each wave after the baseline.

    Returns
    -------
    DataArray along `chain`, `draw` and `wave`
        In order of time. Each is over all the units that were followed up at any wave, and `effect`
        is their mean.
        With ``endpoint=`` it is the mean of those named. The others are there too, unless dropout
        was made up for by weights, as it is in families other than the Gaussian.

    References
    ----------
    Robins, Rotnitzky and Zhao (1995), "Analysis of semiparametric regression models for repeated
    outcomes in the presence of missing data".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms.reset_index(names="id")
    >>> years = {"products_lag1": 2018, "products_2019": 2019, "products_2020": 2020}
    >>> long = firms.rename(columns=years).melt(
    ...     ["id", "treat"], list(years.values()), "year", "products"
    ... )
    >>> fit = rct.fit("products ~ treat", long, unit="id", time="year", baseline=2018, seed=1)
    >>> fit.rct.wave_effects()["wave"].values.tolist()
    [2019, 2020]
    """
    wave = analysed_waves(fit).wave
    effects = subgroup_means(fit, wave)[..., 1:]
    labels = wave_times(fit).index.to_numpy()
    if len(labels) > len(wave):
        at_endpoint = effects
        effects = _given_endpoint(fit).reshape(*effects.shape[:2], len(labels), -1)
        effects[:, :, np.isin(labels, wave.labels)] = at_endpoint
    return fit.label(effects, (*SAMPLE, "wave"), wave=labels).rename("wave_effect")


def _given_endpoint(fit: Fit) -> np.ndarray:
    """Draws at every wave, as (draw, wave, treated arm).

    They follow the endpoint as far as they go with it.
    """
    completed = fit.spec.as_trial().trial.analysed.completed
    assert completed is not None
    assert completed.course is not None
    columns = np.column_stack([completed.course, fit.spec.y])
    table = Tabulated(columns, unseen=columns[:1], unseen_units=0.0)
    draws = given_effect(fit.spec, table, reported_draws(fit), fit.settings.rng("waves"))
    return draws[:, 1:, :-1].mT


def wave_times(fit: Fit) -> pd.Series:
    """The time elapsed at each wave that has an effect, by its label."""
    waves = analysed_waves(fit)
    completed = fit.spec.as_trial().trial.completed
    if completed is None or completed.course is None:
        return pd.Series(waves.elapsed, waves.wave.labels)
    return pd.Series(completed.elapsed, completed.labels)


@question(Needs.WHOLE_FIT)
def wave_differences(fit: Fit) -> xr.DataArray:
    """Draws of the effect at each wave less that at each earlier one.

    Returns
    -------
    DataArray along `chain`, `draw` and `waves`
        Labelled as in ``"2020 - 2019"``. A difference of the opposite sign to the effect means that
        it fades.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms.reset_index(names="id")
    >>> long = firms.melt(["id", "treat"], ["products_2019", "products_2020"], "year", "products")
    >>> fit = rct.fit("products ~ treat", long, unit="id", time="year", seed=1)
    >>> fit.rct.wave_differences()["waves"].values.tolist()
    ['products_2020 - products_2019']
    """
    effects = wave_effects(fit)
    labels = effects.get_index("wave").astype(str)
    if len(labels) < 2:
        raise NotApplicableError(
            "This fit has the effect at one wave, so there is no difference to take."
        )
    earlier, later = map(list, zip(*itertools.combinations(range(len(labels)), 2), strict=True))
    effects = effects.drop_vars("wave").rename(wave="waves")
    differences = effects.isel(waves=later) - effects.isel(waves=earlier)
    names = (labels[later] + " - " + labels[earlier]).tolist()
    return differences.assign_coords(waves=names).rename("wave_difference")


def analysed_waves(fit: Fit) -> Waves:
    """The waves of the rows analysed. A fit that has none is refused."""
    trial = trial_of(fit.spec)
    if trial is None or trial.waves is None:
        raise NotApplicableError(
            "This fit has no waves. Give rct.fit long data, with unit=, time= and baseline=."
        )
    if trial.sequences is not None:
        raise NotApplicableError(
            "The treatment changes over time, so the waves have no one effect each to show or to "
            "discount. Use exposure_effects() for a rollout, and carry_over() for a crossover."
        )
    return trial.waves.take(trial.kept)
