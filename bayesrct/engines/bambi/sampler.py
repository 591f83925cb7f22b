"""Sample a model's Bambi model with nutpie."""

from bayesrct.distributions.modes import combinations

# Before the others, which import PyMC: this one does so without leaving a log handler behind.
from bayesrct.engines.bambi.model import Translation

# isort: split
from bayesrct.engines.bambi.density import Density
from bayesrct.engines.bambi.parameters import Parameters
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.runs import Attempt, Tuning, sample_densities
from bayesrct.models.bayesian_model import BayesianModel

_TUNING = Tuning(
    attempts=[
        Attempt(tune=500, target_accept=0.85),
        Attempt(tune=700, target_accept=0.95),
        Attempt(tune=1000, target_accept=0.99),
    ],
    adaptation="low_rank",
)


def sample_bambi(model: BayesianModel, settings: Settings) -> Draws:
    """Draw from the posterior of any model."""
    return sample_parameters(Translation(model, lean=True).parameters, settings)


def sample_parameters(parameters: Parameters, settings: Settings) -> Draws:
    """Compile the PyMC model, sample each combination of its priors' modes, and mix the runs by their masses."""
    # First, since it refuses priors that would need too many runs.
    choices = combinations(parameters.modes)
    density = Density.of(parameters.model, parameters.vector())
    densities = [density.with_data(choice) for choice in choices]
    return sample_densities(densities, settings, _TUNING, unpack=parameters.unpack)
