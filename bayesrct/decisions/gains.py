"""What one person gains from a programme: on one outcome, or in money over several."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.distributions.arguments import money_per_effect, number
from bayesrct.estimands.outcomes import outcome, read_by_outcome
from bayesrct.estimands.waves import analysed_waves, wave_effects
from bayesrct.posterior.fit import Fit

_LEAST_TAKEUP = 1e-9


class Gain(NamedTuple):
    """Draws of the effect that a decision rests on and of the share who get it, and the
    waves for which it counts.
    """

    effect: xr.DataArray
    takeup: xr.DataArray
    waves: float

    def benefit(self, value: float, cost_offered: float = 0.0) -> xr.DataArray:
        """Draws of the money to set against the cost of one person."""
        return value * self.waves * self.effect - cost_offered / self.takeup

    def along_arms(self) -> "Gain":
        """The same with the dimension `arm`, even if there is only one."""
        if "arm" in self.effect.dims:
            return self
        return self._replace(
            effect=self.effect.expand_dims("arm"), takeup=self.takeup.expand_dims("arm")
        )


def gain_of(fit: Fit, of: str, discount: float | None, name: str | None = None) -> Gain:
    """What one person gains, under `cost_benefit`'s keywords. `name` picks among outcomes."""
    effect = fit.draws_of(of)
    takeup = (
        fit.posterior["takeup"].clip(min=_LEAST_TAKEUP)
        if of == "compliers"
        else xr.ones_like(effect)
    )
    if "outcome" in effect.dims:
        effect, takeup = (one.sel(outcome=name, drop=True) for one in (effect, takeup))
    if discount is None:
        return Gain(effect=effect, takeup=takeup, waves=1.0)
    tree = outcome(fit, name or fit.outcomes[0]) if fit.has_outcomes else fit.tree
    departure, waves = _over_waves(Fit.whole(tree), of, number(discount, "discount", 0, 1))
    return Gain(effect=effect + departure / takeup, takeup=takeup, waves=waves)


def read_values(fit: Fit, value: Any) -> dict[str, float]:
    """The money that a unit of each outcome is worth, in a fit of several."""
    values = read_by_outcome(fit, value, "value")
    money_per_effect(max(values.values(), key=abs))
    return values


def in_money(gains: Iterable[Gain], values: Iterable[float]) -> Gain:
    """The outcomes' benefits, added draw by draw so that their correlation counts."""
    gains = list(gains)
    parts = [gain.benefit(value) for gain, value in zip(gains, values, strict=True)]
    return Gain(effect=sum(parts[1:], parts[0]), takeup=mean_takeup(gains), waves=1.0)


def mean_takeup(gains: Iterable[Gain]) -> xr.DataArray:
    """Each outcome's rows give an estimate of the one take-up."""
    return xr.concat([gain.takeup for gain in gains], "outcome").mean("outcome")


def _over_waves(fit: Fit, of: str, rate: float) -> tuple[xr.DataArray, float]:
    """Draws of what discounting adds to the waves' mean effect, and their discounted number."""
    if of not in ("effect", "compliers", "new_site"):
        raise InputError(
            "discount= goes with of='effect', 'compliers' or 'new_site', which are known wave by "
            "wave."
        )
    waves = analysed_waves(fit)
    if of == "new_site" and not _sites_share_a_course(fit, waves.wave.name):
        raise NotApplicableError(
            "discount= with of='new_site' needs an effect that changes over the waves by the same "
            f"amount in every site. Keep {waves.wave.name!r} out of the sites' term, and leave "
            "likelihood= at its default."
        )
    factors = xr.DataArray((1 + rate) ** -waves.elapsed, dims="wave")
    by_wave = wave_effects(fit).sel(wave=waves.wave.labels)
    departure = by_wave.weighted(factors).mean("wave") - by_wave.mean("wave")
    return departure, float(factors.sum())


def _sites_share_a_course(fit: Fit, time: str) -> bool:
    """Whether a site's effect lies as far from the average at every wave."""
    moderators = [
        column.covariate for column in fit.site_term.columns if column.role == "moderator"
    ]
    return fit.in_outcome_units and time not in fit.spec.encoder.sources(moderators)
