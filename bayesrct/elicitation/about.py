"""What a prior is about: the effect of the offer, that of taking part, or how effects differ.

A belief about one is a wrong prior for another. The first two differ by the share who take part.
"""

from typing import Any, Final, Literal

from bayesrct.core.errors import InputError, listing

About = Literal["effect", "compliers", "sd(effect)", "difference", "control_mean"]
SD_OF_EFFECTS: Final = "sd(effect)"
DIFFERENCE: Final = "difference"

_MEANINGS = {
    "effect": "the effect of the offer",
    "compliers": "the effect of taking part",
    SD_OF_EFFECTS: "how much effects differ",
    DIFFERENCE: "the difference between two subgroups' effects",
}
_WHERE = {SD_OF_EFFECTS: f"the key {SD_OF_EFFECTS!r}", DIFFERENCE: "the subgroup's key"}
# `fit.rct.control_prior` marks its prior so.
_CONTROL_MEAN = "control_mean"


def read_about(about: Any) -> About | None:
    """Check an `about=`. None is a belief that does not say."""
    if about is not None and about not in [*_MEANINGS, _CONTROL_MEAN]:
        raise InputError(f"about={about!r} is not one of {listing(_MEANINGS)}.")
    return about


def check_about(prior: Any, put_on: str) -> None:
    """Refuse a prior that says it is about something else."""
    if getattr(prior, "about", None) == _CONTROL_MEAN:
        raise InputError(
            "This prior is about the control mean, and would be put on an effect. Give it to "
            "rct.fit as priors={'Intercept': prior}."
        )
    about = read_about(getattr(prior, "about", None))
    if about is None or about == put_on:
        return
    where = _WHERE.get(about, f"of={about!r}, or that effect's key")
    raise InputError(
        f"This prior is about {_MEANINGS[about]}, and would be put on {_MEANINGS[put_on]}. "
        f"Use {where} in priors=. If it holds for {_MEANINGS[put_on]}, set "
        f"prior.about = {put_on!r}."
    )
