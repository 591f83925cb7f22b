"""How much of a prior lies on changes of a probability that can't happen."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayesrct.core.notes import Note, note
from bayesrct.models.priors import links
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question

# Less would be printed as 0.0%.
_NOTABLE_MASS = 0.0005


@question(Needs.WHOLE_FIT)
def impossible_mass(fit: Fit) -> xr.DataArray:
    """The share of the prior that was cut off because it would change a probability by one or more.

    Returns
    -------
    DataArray
        That of the effect in a Bernoulli fit, and of ``"extensive"`` in a hurdle. A large share
        suggests a prior in percentage points. Any effect on a mean is possible for some control
        mean, so nothing is cut from those priors.

    Examples
    --------
    >>> made_up = pd.DataFrame(
    ...     {"treat": [0, 1] * 500, "employed": [1, 1] * 200 + [0, 1] * 100 + [0, 0] * 200}
    ... )
    >>> priors = {"treat": rct.Prior("Normal", mu=0, sigma=0.5)}
    >>> fit = rct.fit("employed ~ treat", made_up, family="bernoulli", priors=priors, seed=1)
    >>> round(fit.rct.impossible_mass().item(), 3)
    0.046
    """
    masses = np.zeros(len(fit.spec.effects))
    for arm, key in enumerate(links.chance_keys(fit.spec)):
        masses[arm] = links.impossible_mass(fit.model.prior(key))
    return fit.label(masses).rename("impossible_mass")


def impossible_effect_notes(fit: Fit) -> Iterator[Note]:
    """A note for each prior of the user's of which a visible share was cut off."""
    for key in links.chance_keys(fit.spec):
        if not fit.model.is_given(key):
            continue
        mass = links.impossible_mass(fit.model.prior(key))
        if mass >= _NOTABLE_MASS:
            yield impossible_effects(key=key, mass=float(mass))


@note
def impossible_effects(*, key: str, mass: float) -> str:
    return (
        f"{mass:.1%} of the prior on {key} is on impossible effects, beyond -1 or 1. That part is "
        "cut off."
    )
