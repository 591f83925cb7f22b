"""A model as a Bambi model.

Bambi lays out the terms and the likelihood. The terms' values are the variables of `Parameters`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

# Before PyMC, whose import would leave a log handler behind.
from bayesrct.distributions.quiet_bambi import bambi

# isort: split
import pymc as pm
import pytensor.tensor as pt

from bayesrct.core.errors import InputError
from bayesrct.core.process import ignore_warnings
from bayesrct.data.frame import Grouping
from bayesrct.engines.bambi.adapter import TrialModel
from bayesrct.engines.bambi.frames import FrameInputs, Source
from bayesrct.engines.bambi.parameters import Parameters
from bayesrct.engines.bambi.reported import reported_parameters
from bayesrct.engines.bambi.review_frames import ReviewInputs
from bayesrct.engines.bambi.terms import NO_GROUP, Common, Inputs, Terms, Varying
from bayesrct.families import get_family
from bayesrct.families.base import MAIN, Part
from bayesrct.families.baseline import BaselineFamily
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.links import part_key, parts_of
from bayesrct.models.specification import Column, Scale, Specification

# A factor of sigma with more levels is a group term, which needs no dense matrix of rows by levels.
_MAX_LEVELS = 24


def to_bambi(model: BayesianModel, source: Source) -> "bambi.Model":
    """A Bambi model of the model's posterior, in the columns and units of the user's frame."""
    return Translation(model, lean=False, source=source).model


class Translation:
    """A built Bambi `model` and its `parameters`.

    With a `source`, it reads the user's frames. In a `lean` model all slopes are one term, since compiling takes time
    for each.
    """

    def __init__(self, model: BayesianModel, *, lean: bool, source: Source | None = None) -> None:
        spec = model.spec
        self._model = model
        self._spec = spec
        self._lean = lean
        self._is_for_users = source is not None
        self._inputs = _inputs(spec, source)
        # To its user, a meta-analysis has a row for each estimate. Control means are further data.
        self._hides_control_means = self._is_for_users and spec.is_of_estimates and spec.columns[0].role == "intercept"
        self._built: Parameters | None = None

        terms: dict[str | None, Terms] = {None: self._mean(MAIN)}
        for part in reversed(parts_of(spec)):
            if part.bambi_sigma is not None:
                terms[part.bambi_sigma] = self._log_sigma(part)
            if part.bambi_mean is not None:
                terms[part.bambi_mean] = self._mean(part.name)
        has_own_likelihood = self._hides_control_means or spec.error_correlation is not None
        likelihood = (lambda: self.parameters.log_likelihood) if has_own_likelihood else None
        with ignore_warnings():
            self.model = TrialModel(self._inputs, terms, self._in_current_model, likelihood, self._baseline())
        self.model.build()

    @property
    def parameters(self) -> Parameters:
        """The variables of the PyMC model that was built last."""
        assert self._built is not None
        return self._built

    def _in_current_model(self) -> Parameters:
        if self._built is None or self._built.model is not pm.modelcontext(None):
            self._built = reported_parameters(self._model) if self._is_for_users else Parameters.of(self._model)
        return self._built

    def _is_shown(self, column: Column) -> bool:
        return not (self._hides_control_means and column.arm == 0)

    def _mean(self, part: str) -> Terms:
        """The terms of one linear predictor."""
        spec = self._spec
        shown = [at for at, column in enumerate(spec.columns) if self._is_shown(column)]
        common = []
        # Where every row is an estimate of the effect, the effect is the intercept.
        if (self._inputs.common(shown[:1]).values == 1).all():
            first = shown.pop(0)
            name = spec.columns[first].name
            common.append(Common(name, self._rule(name, part), _coefficients(part, first)))
        by_term: dict[str, list[int]] = {}
        for at in shown:
            by_term.setdefault("slopes" if self._lean else spec.columns[at].term, []).append(at)
        common += [self._common(part, name, positions) for name, positions in by_term.items()]

        varying = []
        for at, term in enumerate(spec.groups):
            codes = self._inputs.codes(term.group)
            for position, column in enumerate(term.columns):
                if not self._is_shown(column):
                    continue
                z = self._inputs.varying(term, position)
                is_level = not column.covariate and (z.values == 1).all()
                one = Varying(
                    name="1" if is_level else column.name,
                    factor=term.group.name,
                    labels=[str(label) for label in term.group.labels],
                    codes=codes,
                    prior=f"Normal(mu=0, sigma={self._rule(term.sd[position].keys[0], part)})",
                    value=_effects(part, at, position),
                    z=None if is_level else z,
                )
                varying.append(one)
        return Terms(common, varying, offset=self._inputs.offset())

    def _common(self, part: str, name: str, positions: list[int]) -> Common:
        columns = [self._spec.columns[at] for at in positions]
        rules = [self._rule(column.name, part, ridge=column.ridge) for column in columns]
        prior = ", ".join(rules) if len(set(rules)) > 1 else rules[0]
        x = self._inputs.common(positions)
        if len(columns) == 1 and (self._lean or columns[0].name == name):
            return Common(name, prior, _coefficients(part, positions[0]), x.map(np.ravel))
        labels = [column.name for column in columns] if self._lean else _labels(self._spec, columns)
        return Common(name, prior, _coefficients(part, positions), x, labels)

    def _baseline(self) -> Common | None:
        """The cutpoints or the hazards of a family that has them."""
        family = get_family(self._spec.family)
        if not isinstance(family, BaselineFamily):
            return None

        def value(built: Parameters) -> Any:
            return family.baseline(self._spec.modelled, built.predictors[MAIN].scales[family.baseline_key])

        rule = f"from {family.baseline_key} ~ {self._rule(family.baseline_key, MAIN)}"
        return Common(family.bambi_baseline, rule, value)

    def _log_sigma(self, part: Part) -> Terms:
        """The log of Bambi's power of a part's sigma: an intercept, and a term for each factor that it differs by."""
        spec = self._spec
        power = part.family.bambi_sigma_power
        scales = {scale.key: scale for scale in spec.scales}
        site = None if spec.site_term is None else spec.site_term.group.name
        # What each factor adds to the intercept.
        shifts = []
        common = []
        varying = []
        for key, index in zip(spec.residual.keys, spec.residual.index.T, strict=True):
            group = _levels(scales[key], index)
            logs = _log_scales(part, key, has_reference=len(group) > len(scales[key].typical))
            rule = f"differences in {_power_of_log(power, self._rule(key, part.name))}"
            labels = [str(label) for label in group.labels]
            if len(group) == 1:
                shifts.append(_after(logs, lambda values: values[0]))
            elif group.name == site or len(group) > _MAX_LEVELS:
                shifts.append(_after(logs, pt.mean))
                factor = group.name if group.name == site else f"{group.name} levels"
                deviations = _after(logs, lambda values: values - values.mean())
                varying.append(Varying("1", factor, labels, self._inputs.codes(group), rule, deviations))
            else:
                shifts.append(_after(logs, lambda values: values[0]))
                differences = _after(logs, lambda values: values[1:] - values[0])
                x = self._inputs.codes(group).map(_indicators(group))
                common.append(Common(group.name, rule, differences, x, labels[1:]))
        rule = _power_of_log(power, self._rule(spec.residual.keys[0], part.name) if shifts else "1")
        intercept = Common("Intercept", rule, lambda built: sum((shift(built) for shift in shifts), pt.zeros(())))
        known_sd = self._inputs.known_sd()
        return Terms([intercept, *common], varying, offset=None if known_sd is None else known_sd.map(np.log))

    def _rule(self, key: str, part: str, ridge: str | None = None) -> str:
        """What the printed model shows for a parameter."""
        spec = self._spec
        if ridge is not None:
            return f"Normal(mu=0, sigma={self._rule(ridge, part)})"
        prior = self._model.prior(part_key(spec, part, key))
        is_solved = key in [spec.columns[at].name for at in (0, *spec.effects)]
        if is_solved and not get_family(spec.family).is_linear and spec.recorded is None:
            quantity = "control mean" if key == spec.columns[0].name else "average effect"
            return f"solved from the {quantity} ~ {prior}"
        return str(prior)


def _inputs(spec: Specification, source: Source | None) -> Inputs:
    if source is None:
        return Inputs(spec)
    return FrameInputs(spec, source) if source.review is None else ReviewInputs(spec, source)


def _labels(spec: Specification, columns: list[Column]) -> list[str]:
    """What tells a term's columns apart, as Bambi writes it: `cash, north` for `arm[cash]:region[north]`."""
    labels = []
    for column in columns:
        parts = [str(spec.effect_labels[column.arm - 1])] if column.arm and len(spec.effects) > 1 else []
        if column.ridge is not None:
            parts.append(column.covariate)
        elif column.covariate:
            (feature,) = spec.encoder.select([column.covariate]).features
            for factor in feature.factors:
                coding = spec.encoder.codings[factor.coding]
                parts.append(factor.name(coding).removeprefix(coding.stem).removeprefix("[").removesuffix("]"))
        labels.append(", ".join(part for part in parts if part))
    return labels if len(set(labels)) == len(labels) else [column.name for column in columns]


def _levels(scale: Scale, index: np.ndarray) -> Grouping:
    """The levels by which a scale multiplies sigma. Where some rows skip it, they are the first."""
    labels = [str(label) for label in ([scale.key] if scale.labels is None else scale.labels)]
    if (index == NO_GROUP).any():
        return Grouping(scale.by or scale.key, index + 1, np.array(["(first)", *labels]))
    return Grouping(scale.by or scale.key, index, np.array(labels))


def _indicators(group: Grouping) -> Callable[[np.ndarray], np.ndarray]:
    def of_later_levels(codes: np.ndarray) -> np.ndarray:
        if (codes == len(group)).any():
            raise InputError(f"Column {group.name!r} has labels that the trial never saw, so they have no sigma.")
        return (codes[:, None] == np.arange(1, len(group))) * 1.0

    return of_later_levels


def _power_of_log(power: float, rule: str) -> str:
    return f"log({rule})" if power == 1 else f"{power:g} log({rule})"


def _log_scales(part: Part, key: str, *, has_reference: bool) -> Callable[[Parameters], Any]:
    def logs(built: Parameters) -> Any:
        values = part.family.bambi_sigma_power * pt.log(built.predictors[part.name].scales[key])
        return pt.concatenate([[0.0], values]) if has_reference else values

    return logs


def _after(first: Callable[[Parameters], Any], then: Callable[[Any], Any]) -> Callable[[Parameters], Any]:
    return lambda built: then(first(built))


def _coefficients(part: str, at: int | list[int]) -> Callable[[Parameters], Any]:
    return lambda built: built.predictors[part].coefficients[at]


def _effects(part: str, at: int, column: int) -> Callable[[Parameters], Any]:
    return lambda built: built.predictors[part].effects[at][column]
