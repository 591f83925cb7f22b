"""What every engine offers, and all that the layers above may know of one."""

from collections.abc import Callable
from dataclasses import dataclass

from bayesrct.engines.draws import Draws, Settings
from bayesrct.models.bayesian_model import BayesianModel


class NoShortcutError(Exception):
    """A fast engine is not exact for this model. The message says why."""


@dataclass(frozen=True)
class Engine:
    """A way to draw from a model's posterior."""

    # What `engine=` takes, and the summary shows.
    name: str
    # Draws from the posterior, or raises `NoShortcutError` before any sampling.
    sample: Callable[[BayesianModel, Settings], Draws]
    # Given the SDs, the coefficients are independent draws, so they need no check of convergence.
    has_exact_coefficients: bool
    # A typical fit takes a fraction of a second, so a method can afford a dozen more.
    is_quick: bool
