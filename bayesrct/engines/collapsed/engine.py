"""The collapsed engine, as `choice` sees it."""

from bayesrct.engines.collapsed.plan import make_plan
from bayesrct.engines.draws import Draws, Settings
from bayesrct.models.bayesian_model import BayesianModel


class CollapsedEngine:
    """For Gaussian models: the coefficients are integrated out, and only the SDs are sampled."""

    name = "collapsed"
    has_exact_coefficients = True
    is_quick = True

    def sample(self, model: BayesianModel, settings: Settings) -> Draws:
        """Draw from the posterior, or raise `NoShortcutError`."""
        plan = make_plan(model)
        from bayesrct.core.compiling import showing_compilation

        with showing_compilation():
            from bayesrct.engines.collapsed.sampler import sample_collapsed

            return sample_collapsed(model, plan, settings)
