"""Decide whether the compiled engine can sample a model. This loads no compiler."""

from bayesrct.engines.collapsed.plan import NoShortcutError, sampled_law
from bayesrct.families import get_family
from bayesrct.priors.density import MIXTURES, arguments
from bayesrct.priors.families import in_both_parts
from bayesrct.priors.problem import Problem

_BEYOND_THE_LAWS = (*MIXTURES, "Laplace", "Flat", "DiracDelta", "LKJ")
# The control mean's prior is normalised, and the kernel has the distribution functions of these.
_OF_A_CONTROL_MEAN = ("Uniform", "Exponential", "Normal", "HalfNormal", "TruncatedNormal", "LogNormal")


def check_compiled(problem: Problem) -> None:
    """Raise `NoShortcutError` for a model that the kernel can't express."""
    spec = problem.spec
    if get_family(spec.family).is_linear:
        raise NoShortcutError(f"the family is {spec.family}")
    control_means = in_both_parts(spec, [spec.columns[0].name])
    for key in problem.priors:
        prior = problem.prior(key)
        is_known = arguments(prior) is not None and (prior.name in _BEYOND_THE_LAWS or sampled_law(prior) is not None)
        if not is_known or (key in control_means and prior.name not in _OF_A_CONTROL_MEAN):
            raise NoShortcutError(f"of the prior {prior} on {key!r}")
