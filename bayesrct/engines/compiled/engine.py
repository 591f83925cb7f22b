"""The compiled engine, as `choice` sees it."""

from bayesrct.engines.compiled.plan import check_compiled
from bayesrct.engines.draws import Draws, Settings, check_group_draws
from bayesrct.models.bayesian_model import BayesianModel


class CompiledEngine:
    """For models with a link: one density that is compiled once, in coordinates from a Laplace fit."""

    name = "compiled"
    has_exact_coefficients = False
    is_quick = False

    def sample(self, model: BayesianModel, settings: Settings) -> Draws:
        """Draw from the posterior, or raise `NoShortcutError`."""
        check_compiled(model)
        check_group_draws(model.spec, settings)
        from bayesrct.core.compiling import showing_compilation

        with showing_compilation():
            from bayesrct.engines.compiled.sampler import sample_compiled

            return sample_compiled(model, settings)
