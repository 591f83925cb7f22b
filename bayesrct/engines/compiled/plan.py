"""Decide whether the compiled engine can sample a model. This loads no compiler."""

from bayesrct.distributions.density import MIXTURES, arguments
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.numerics.prior_kinds import kernel_prior
from bayesrct.engines.protocol import NoShortcutError
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.links import in_both_parts

# The priors that the kernel takes, beside those of `kernel_prior`.
_FURTHER_PRIORS = (*MIXTURES, "Laplace", "Flat", "DiracDelta", "LKJ")
# The control mean's prior is normalised, and the kernel has the distribution functions of these.
_OF_A_CONTROL_MEAN = (
    "Uniform",
    "Exponential",
    "Normal",
    "NormalMixture",
    "HalfNormal",
    "TruncatedNormal",
    "LogNormal",
)


def check_compiled(model: BayesianModel) -> None:
    """Raise `NoShortcutError` for a model that the kernel can't express."""
    spec = model.spec
    control_means = in_both_parts(spec, [spec.columns[0].name])
    for key in model.priors:
        prior = model.prior(key)
        if not _is_known(prior, of_control_mean=key in control_means):
            raise NoShortcutError(f"of the prior {prior} on {key!r}")


def _is_known(prior: Distribution, *, of_control_mean: bool) -> bool:
    if arguments(prior) is None:
        return False
    if of_control_mean:
        return prior.name in _OF_A_CONTROL_MEAN
    return prior.name in _FURTHER_PRIORS or kernel_prior(prior) is not None
