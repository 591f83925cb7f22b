"""Give Bambi ready-made terms. The only module that knows the internals of Bambi and of its parser, formulae.

A formula can't say what these terms are: formulae refuses missing values, names a term after the call that makes it,
and gives every row a group. So Bambi gets subclasses of formulae's terms, whose columns come from an `Input`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

# Before PyMC, whose import would leave a log handler behind.
from bayesrct.distributions.quiet_bambi import Prior, bambi

# isort: split
import pymc as pm
from bambi.model_components import DistributionalComponent
from formulae import terms as formulae_terms
from formulae.matrices import CommonEffectsMatrix, GroupEffectsMatrix
from formulae.utils import row_khatri_rao_sparse

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.process import ignore_warnings
from bayesrct.engines.bambi.frames import FrameInputs
from bayesrct.engines.bambi.names import ROWS, TermNames, column_name, dimension_name, term_name
from bayesrct.engines.bambi.terms import NO_GROUP, Common, Input, Inputs, Terms, Varying, outcome_and_units
from bayesrct.families import get_family


class TrialModel(bambi.Model):
    """A Bambi model whose terms read a frame just as the trial's was read.

    `terms` has those of each parameter of the likelihood, under the key None for its mean. `parameters()` gives the
    variables of the PyMC model that is being built. `likelihood()` may give a log likelihood that takes the place of
    that of Bambi's observed variable. A `baseline` is a vector of parameters that all rows share.
    """

    def __init__(
        self,
        inputs: Inputs,
        terms: Mapping[str | None, Terms],
        parameters: Callable[[], Any],
        likelihood: Callable[[], Any] | None = None,
        baseline: Common | None = None,
    ) -> None:
        spec = inputs.spec
        family = get_family(spec.family)
        self._inputs = inputs
        self._likelihood = likelihood
        outcome = inputs.outcome()
        response, columns = _response(inputs, outcome.values)
        others = [f"{parameter} ~ 1" for parameter in terms if parameter is not None]
        super().__init__(
            bambi.Formula(f"{response} ~ 1", *others),
            columns,
            family=family.bambi_family(spec.modelled),
            link=family.bambi_link(),
            priors=None if baseline is None else {baseline.name: _vector_prior(baseline, parameters)},
            auto_scale=False,
            noncentered=False,
            center_predictors=False,
        )
        parent = self.family.likelihood.parent
        names = TermNames(self.family.likelihood.params)
        if baseline is not None:
            # Under the name of a parameter of the likelihood, Bambi would drop its draws, as they are derived.
            self._components[baseline.name].alias = names.add(f"{baseline.name}s")
        self.response_term.term.name = names.add(spec.outcome)
        self.response_term.evaluate_new_data = lambda frame: _observed(inputs, outcome.of(frame))
        self._terms = {parameter or parent: own for parameter, own in terms.items()}
        formulas = []
        for parameter, own in self._terms.items():
            component = _component(self, parameter, own, names, parameters)
            self._components[parameter] = component
            formulas.append(_formula(self.response_term.name if component.is_parent else parameter, component))
        # Only printed from here on, and so never parsed.
        self.formula.main, *self.formula.additionals = formulas
        if isinstance(inputs, FrameInputs):
            self.data = inputs.data(name for one in self._read_inputs(groups=True) for name in one.columns)

    def build(self) -> None:
        """Build the PyMC model."""
        with ignore_warnings():
            super().build()
            if self._likelihood is not None:
                with self.backend.model as model:
                    # The very graph that PyMC adds for the observed variable, so that PyTensor cancels the two.
                    replaced = model.logp(model.observed_RVs, sum=False)[0].sum()
                    pm.Potential("likelihood(all data, less that observed)", self._likelihood() - replaced)

    def set_priors(self, *args: Any, **kwargs: Any) -> None:
        """Refuse: a term cut loose from the variables behind it would lose its part of the likelihood."""
        raise NotApplicableError("Give the priors to rct.Model(..., priors=), and call to_bambi() again.")

    def prior_predictive(self, *args: Any, **kwargs: Any) -> xr.DataTree:
        """As Bambi's."""
        # PyMC warns that it ignores the potentials. They are all likelihoods, so it should.
        with ignore_warnings(UserWarning):
            return super().prior_predictive(*args, **kwargs)

    def predict(
        self, idata: xr.DataTree, kind: str = "response_params", data: Any = None, *args: Any, **kwargs: Any
    ) -> xr.DataTree | None:
        """As Bambi's. A row that was not analysed, and that lacks what a prediction needs, gets NaN."""
        if data is None:
            return super().predict(idata, kind, None, *args, **kwargs)
        frame = self._frames.prepare(data)
        kept = self._frames.readable(frame, self._read_inputs(groups=False))
        result = super().predict(idata, kind, frame[kept], *args, **kwargs)
        groups = ["posterior", "posterior_predictive"] if kind == "response" else ["posterior"]
        _restore_rows(idata if result is None else result, groups, kept)
        return result

    def compute_log_likelihood(self, idata: xr.DataTree, data: Any = None, inplace: bool = True) -> xr.DataTree | None:
        """As Bambi's. A row without an outcome or an arm gets NaN."""
        if data is None:
            return super().compute_log_likelihood(idata, None, inplace)
        frame = self._frames.prepare(data)
        kept = ~self._frames.is_lost(frame)
        result = super().compute_log_likelihood(idata, frame[kept], inplace)
        _restore_rows(idata if result is None else result, ["posterior", "log_likelihood"], kept)
        return result

    def _compute_likelihood_params(
        self, idata: xr.DataTree, data: Any, include_group_specific: bool, sample_new_groups: bool, **kwargs: Any
    ) -> xr.DataTree:
        if data is not None and include_group_specific and not sample_new_groups:
            # A group that lost all its outcomes is new to the model, but its label is no slip.
            factors = [term.codes for own in self._terms.values() for term in own.varying]
            sample_new_groups = all(self._frames.has_labels(data, name) for one in factors for name in one.columns)
        return super()._compute_likelihood_params(idata, data, include_group_specific, sample_new_groups, **kwargs)

    @property
    def _frames(self) -> FrameInputs:
        assert isinstance(self._inputs, FrameInputs)
        return self._inputs

    def _read_inputs(self, *, groups: bool) -> list[Input]:
        found: list[Input | None] = []
        for own in self._terms.values():
            found += [own.offset, *(term.x for term in own.common), *(term.z for term in own.varying)]
            if groups:
                found += [term.codes for term in own.varying]
        return [one for one in found if one is not None]


class _Term(formulae_terms.Term):
    """Its components only tell `bambi.interpret` which of the user's columns it reads."""

    def __init__(self, name: str, kind: str, x: Input, labels: Iterable[str] | None = None) -> None:
        super().__init__(*(formulae_terms.Variable(column_name(column)) for column in x.columns))
        self.name = name
        self.kind = kind
        self.data = x.values
        self._x = x
        self._labels = None if labels is None else list(labels)

    @property
    def levels(self) -> list[str] | None:
        return self._labels

    @property
    def labels(self) -> list[str]:
        return [self.name] if self._labels is None else [f"{self.name}[{label}]" for label in self._labels]

    def eval_new_data(self, data: pd.DataFrame) -> np.ndarray:
        return self._x.of(data)


class _GroupTerm(formulae_terms.GroupSpecificTerm):
    def __init__(self, name: str, term: Varying) -> None:
        z = term.z or _constant(1.0, rows=len(term.codes.values))
        in_groups = Input(z.values * (term.codes.values != NO_GROUP), z.columns)
        # Bambi would find each row's group in a dense matrix of rows by groups. It gets `group_index` instead.
        no_matrix = Input(np.ones((1, 1)), term.codes.columns)
        factor = dimension_name(term_name(term.factor))
        super().__init__(_Term(name, "numeric", in_groups), _Term(factor, "categoric", no_matrix))
        self.kind = "intercept" if term.z is None else "numeric"
        self.groups = list(term.labels)
        self.group_index = np.maximum(term.codes.values, 0)
        self.data = self._matrix(z.values, term.codes.values)
        self._z = z
        self._codes = term.codes

    @property
    def labels(self) -> list[str]:
        return [f"{self.name}[{group}]" for group in self.groups]

    def eval_new_data(self, data: pd.DataFrame) -> Any:
        return self._matrix(self._z.of(data), self._codes.of(data))

    def _matrix(self, z: np.ndarray, codes: np.ndarray) -> Any:
        """Rows by groups. One more column tells Bambi that some groups are new."""
        width = max(len(self.groups), codes.max() + 1)
        return row_khatri_rao_sparse((z * (codes != NO_GROUP))[:, None], np.maximum(codes, 0), width)


class _Shown(Prior):
    """A prior that prints as its name, which holds its arguments already."""

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _Design:
    common: CommonEffectsMatrix | None
    group: GroupEffectsMatrix | None


def _component(
    model: bambi.Model, parameter: str, terms: Terms, names: TermNames, parameters: Callable[[], Any]
) -> DistributionalComponent:
    """One parameter of the likelihood, with its terms and their priors."""
    is_parent = parameter == model.family.likelihood.parent
    prefix = "" if is_parent else f"{parameter}_"
    rows = len(model.data)
    priors = {}
    common = []
    for term in terms.common:
        if term.x is None:
            made = _Term(term.name, kind="intercept", x=_constant(1.0, rows))
        else:
            kind = "numeric" if term.labels is None else "categoric"
            made = _Term(names.add(term.name, prefix), kind=kind, x=term.x, labels=term.labels)
        common.append(made)
        priors[made.name] = _prior(term, parameters)
    if terms.offset is not None:
        common.append(_Term(f"offset({', '.join(terms.offset.columns)})", "offset", terms.offset))
    elif not terms.varying and all(term.x is None for term in terms.common):
        # With an intercept alone, Bambi's parameter would have one value and not one for each row.
        common.append(_Term("offset(0)", "offset", _constant(0.0, rows)))

    groups = []
    # Bambi wants a hyperprior in a group term's prior.
    unused = _Shown("", dist=lambda label, dims: None)
    for varying in terms.varying:
        groups.append(_GroupTerm(term_name(varying.name), varying))
        priors[groups[-1].name] = _prior(varying, parameters, sigma=unused)

    design = _Design(_evaluated(CommonEffectsMatrix, common), _evaluated(GroupEffectsMatrix, groups))
    component = DistributionalComponent(parameter, design, priors, model, is_parent)
    for group in groups:
        # Under its variable's name, which is how `plot_priors` knows to leave it out.
        built = component.terms.pop(group.name)
        built.group_index = group.group_index
        component.terms[built.name] = built
    return component


def _prior(term: Common | Varying, parameters: Callable[[], Any], **args: Prior) -> Prior:
    """Bambi has no priors that tie terms together, so this one hands out variables that are made elsewhere."""

    def build(label: str, dims: Any = None, **_: Any) -> Any:
        model = pm.modelcontext(None)
        coords = {dimension_name(dim): model.coords[dim] for dim in dims or ()}
        model.add_coords(coords)
        return pm.Deterministic(label, term.value(parameters()), dims=tuple(coords) or None)

    return _Shown(term.prior, auto_scale=False, dist=build, **args)


def _vector_prior(term: Common, parameters: Callable[[], Any]) -> Prior:
    """The same for a parameter of the likelihood, which Bambi keeps only if its dimension has a name."""

    def build(label: str, dims: str | None = None) -> Any:
        value = term.value(parameters())
        if dims is None:
            dims = f"{label}_dim"
            pm.modelcontext(None).add_coords({dims: np.arange(value.type.shape[0])})
        return pm.Deterministic(label, value, dims=dims)

    return _Shown(term.prior, auto_scale=False, dist=build)


def _evaluated(kind: type, terms: list[Any]) -> Any:
    if not terms:
        return None
    matrix = kind(terms)
    matrix.evaluate(None, None)
    return matrix


def _constant(value: float, rows: int) -> Input:
    return Input(np.full(rows, value), read=lambda frame: np.full(len(frame), value))


def _formula(left: str, component: DistributionalComponent) -> str:
    design = component.design
    right = ["0"] if component.intercept_term is None else []
    if design.common is not None:
        right += ["1" if name == "Intercept" else name for name in design.common.terms if name != "offset(0)"]
    if design.group is not None:
        right += [f"({name})" for name in design.group.terms]
    return f"{left} ~ {' + '.join(right)}"


def _response(inputs: Inputs, outcome: np.ndarray) -> tuple[str, pd.DataFrame]:
    """The left side of a formula for these outcomes and numbers of units, and the columns that it names."""
    columns = {}

    def add(name: str, values: np.ndarray) -> str:
        columns[name] = values
        return name

    response = get_family(inputs.spec.family).bambi_response("outcome", *outcome_and_units(outcome), add=add)
    return response, pd.DataFrame(columns)


def _observed(inputs: Inputs, outcome: np.ndarray) -> np.ndarray:
    """As Bambi holds its response."""
    return get_family(inputs.spec.family).bambi_observed(*outcome_and_units(outcome), trial_y=inputs.spec.modelled)


def _restore_rows(tree: xr.DataTree, groups: list[str], kept: np.ndarray) -> None:
    """Put NaN where rows were left out, so that the results line up with the user's frame."""
    if kept.all():
        return
    for group in groups:
        found = tree[group].to_dataset().assign_coords({ROWS: np.flatnonzero(kept)})
        tree[group] = found.reindex({ROWS: np.arange(len(kept))})
