"""The Bambi engine, as `choice` sees it."""

from bayesrct.engines.draws import Draws, Settings, check_group_draws
from bayesrct.models.bayesian_model import BayesianModel


class BambiEngine:
    """For any model as written: its Bambi model's own `fit`."""

    name = "bambi"
    has_exact_coefficients = False
    is_quick = False

    def sample(self, model: BayesianModel, settings: Settings) -> Draws:
        """Draw from the posterior."""
        check_group_draws(model.spec, settings)
        from bayesrct.engines.bambi.model import sample_bambi

        return sample_bambi(model, settings)
