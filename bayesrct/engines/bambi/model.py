"""The model as written, as a Bambi model."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

# Before PyMC, whose import would leave a log handler behind.
from bayesrct.distributions.quiet_bambi import bambi

# isort: split
from pymc.pytensorf import rvs_in_graph

from bayesrct.core.errors import InputError
from bayesrct.core.process import ignore_warnings
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.bambi.inputs import Inputs
from bayesrct.engines.bambi.layout import TermLayout
from bayesrct.engines.bambi.links import with_solved_terms
from bayesrct.engines.bambi.means import is_solved
from bayesrct.engines.bambi.names import ROWS, TermNames
from bayesrct.engines.bambi.potentials import add_potentials
from bayesrct.engines.bambi.predictor import BambiPredictor
from bayesrct.engines.bambi.prior_checks import check_prior
from bayesrct.engines.bambi.sampler import PyMCModel, sample
from bayesrct.engines.bambi.units import in_units
from bayesrct.engines.draws import Draws, Settings
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.links import in_both_parts, parts_of


def sample_bambi(model: BayesianModel, settings: Settings) -> Draws:
    """Draw from the posterior with the Bambi model's own `fit`.

    A saved fit has no frame, so this needs none.
    """

    def build(priors: dict[str, Distribution]) -> PyMCModel:
        in_force = {
            key: replace(model.priors[key], distribution=prior) for key, prior in priors.items()
        }
        written = WrittenModel(replace(model, priors=in_force), Inputs(model.spec))
        return PyMCModel(
            written.backend.model,
            partial(written.fit, inference_method="nutpie"),
            written.read_draws,
        )

    return sample({key: model.prior(key) for key in model.priors}, build, settings)


class WrittenModel(bambi.Model):
    """A Bambi model of a formula and priors, whose `build` adds the little that those can't say."""

    def __init__(self, model: BayesianModel, inputs: Inputs) -> None:
        spec = model.spec
        family = get_family(spec.family)
        scales = in_both_parts(spec, [scale.key for scale in spec.scales])
        for key in model.priors:
            check_prior(key, model.prior(key), of_scale=key in scales)

        if len(spec.y[inputs.rows]) == 1:
            raise InputError(
                "Bambi can't model a single estimate. Leave engine= out, and use a common prior."
            )

        response = inputs.response()
        self._layout = TermLayout(inputs)
        names = TermNames()
        outcome = names.add(spec.outcome)
        self._predictors = [
            BambiPredictor(model, part, self._layout, names, family.bambi_mean)
            for part in parts_of(spec)
        ]
        formulas: dict[str, str] = {}
        priors: dict[str, Any] = {}
        for predictor in reversed(self._predictors):
            formulas |= predictor.formulas()
            priors |= predictor.constants
            for parameter, terms in predictor.terms.items():
                priors[parameter] = {term.key: prior for term, prior in terms.items() if term.text}
        main = f"{response} ~ {formulas.pop(family.bambi_mean)}"
        with ignore_warnings():
            super().__init__(
                bambi.Formula(
                    main, *(f"{parameter} ~ {right}" for parameter, right in formulas.items())
                ),
                inputs.table(self._layout.calls.columns),
                family=family.bambi_family(spec.modelled),
                priors=priors,
                auto_scale=False,
                # The columns are centred already, and the treatment's must not be.
                center_predictors=False,
                extra_namespace=self._layout.calls.namespace(),
            )
        self.response_term.alias = outcome
        self._name_terms()
        self.build()

    def build(self) -> None:
        """Build the PyMC model."""
        with ignore_warnings():
            super().build()
            model = self.backend.model
            solved = set()
            with model:
                for predictor in self._predictors:
                    predictor.add_the_rest()
                    terms = self.parameters[predictor.mean].terms.values()
                    solved |= {term.alias or term.name for term in terms if is_solved(term.prior)}
                if self._predictors[-1].part.family.is_linear:
                    add_potentials(self._predictors[-1], self.response_term.data)
            if solved:
                model = with_solved_terms(model, self._predictors, solved)
            errors = {
                name: error
                for one in self._predictors
                for name, error in one.standard_errors().items()
            }
            self.backend.model = in_units(model, errors)

    def plot_priors(
        self, draws: int = 5000, var_names: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """As Bambi's, but with no panels for fixed values, or for the groups of terms
        that have an alias.
        """
        if var_names is None and kwargs.get("omit_group_specific", True):
            self._check_built()
            model = self.backend.model
            dims = model.named_vars_to_dims
            of_rows = {
                name
                for name in dims
                for dim in dims[name]
                if dim == ROWS or dim.endswith("__factor_dim")
            }
            var_names = [
                one.name
                for one in model.unobserved_RVs
                if one.name not in of_rows and rvs_in_graph(one)
            ]
        return super().plot_priors(draws, var_names, *args, **kwargs)

    def read_draws(self, values: dict[str, np.ndarray]) -> Draws:
        """The package's parameters, from arrays of the draws of this model's variables."""
        return Draws.of_parts(
            {predictor.part.name: predictor.read(values, np) for predictor in self._predictors}
        )

    def _name_terms(self) -> None:
        """In the draws, `center(age)` is `age`."""
        for predictor in self._predictors:
            for parameter, terms in predictor.terms.items():
                built = self.parameters[parameter].terms
                for term in terms:
                    if term.text and built[term.key].name != term.name:
                        built[term.key].alias = term.name
            for parameter, prior in predictor.constants.items():
                if prior.dist is not None:
                    # Bambi drops the draws of what is derived and has the name of a parameter of
                    # the likelihood.
                    self.parameters[parameter].alias = f"{parameter}s"
