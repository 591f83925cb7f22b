"""What every engine offers, and all that the layers above may know of one."""

from typing import Protocol

from bayesrct.engines.draws import Draws, Settings
from bayesrct.models.bayesian_model import BayesianModel


class NoShortcutError(Exception):
    """A fast engine is not exact for this model. The message says why."""


class Engine(Protocol):
    """A way to draw from a model's posterior.

    An engine imports its sampler only when it runs, since loading one takes longer than most fits.
    """

    # What `engine=` takes, and the summary shows.
    name: str
    # Given the SDs, the coefficients are independent draws, so they need no check of convergence.
    has_exact_coefficients: bool
    # A typical fit takes a fraction of a second, so a method can afford a dozen more.
    is_quick: bool

    def sample(self, model: BayesianModel, settings: Settings) -> Draws:
        """Draw from the posterior, or raise `NoShortcutError` before any sampling."""
