"""What a prior is about: the effect of the offer, or the effect of taking part on the compliers.

The two differ by the share who take part, so a belief about one is a wrong prior for the other.
"""

from typing import Any, Literal

from bayesrct.core.errors import InputError, listing

_MEANINGS = {"effect": "the effect of the offer", "compliers": "the effect of taking part"}
# `fit.rct.control_prior` marks its prior so.
_CONTROL_MEAN = "control_mean"


def read_about(about: Any) -> Literal["effect", "compliers", "control_mean"] | None:
    """Check an `about=`. None is a belief that does not say."""
    if about is not None and about not in [*_MEANINGS, _CONTROL_MEAN]:
        raise InputError(f"about={about!r} is not one of {listing(_MEANINGS)}.")
    return about


def check_about(prior: Any, put_on: str) -> None:
    """Refuse a prior that says it is about the other effect."""
    if getattr(prior, "about", None) == _CONTROL_MEAN:
        raise InputError(
            "This prior is about the control mean, and would be put on an effect. Give it to "
            "rct.fit as priors={'Intercept': prior}."
        )
    about = read_about(getattr(prior, "about", None))
    if about not in (None, put_on):
        raise InputError(
            f"This prior is about {_MEANINGS[about]}, and would be put on {_MEANINGS[put_on]}. "
            f"Use of={about!r}, or that effect's key in priors=. If it holds for "
            f"{_MEANINGS[put_on]}, set prior.about = {put_on!r}."
        )
