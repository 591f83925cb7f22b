"""A problem as a Bambi model. The only module that knows how Bambi names and builds its terms.

Bambi lays out the terms and the likelihood. Their priors are functions that hand out the variables of `Parameters`,
since Bambi has no priors that tie terms together, as a correlation or a prior on the average effect does.
"""

import keyword
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

# Before PyMC, whose import would leave a log handler behind.
from bayesrct.priors.quiet_bambi import Prior, bambi

# isort: split
import pymc as pm
import pytensor.tensor as pt

from bayesrct.core.process import ignore_warnings
from bayesrct.engines.general.parameters import Parameters
from bayesrct.engines.general.predictor import Predictor
from bayesrct.families import get_family
from bayesrct.families.base import MAIN, Part
from bayesrct.limits import check_cells
from bayesrct.models.specification import Product
from bayesrct.priors.families import part_key, parts_of
from bayesrct.priors.problem import Problem

# Bambi holds a dense matrix of rows by groups for each group term, and compiles code for each column.
_MOST_DUMMIES, _MOST_COLUMNS = 2_000_000, 24
# The further parameters of a hurdle with two tails.
_TAILS = ("phi", "lossmu", "losssigma")
_RESERVED = ("mu", "sigma", "alpha", "p", "psi", "Intercept", "chain", "draw", "offset", "common", "group_specific")


def to_bambi(problem: Problem) -> "bambi.Model":
    """A Bambi model of the problem's posterior, in which every column and group is a term."""
    spec = problem.spec
    dummies = len(spec.y) * sum(len(term.group) * len(term.columns) for term in spec.groups)
    check_cells(dummies, "Bambi's matrices of rows by groups", "Use .fit(engine='bambi'), which builds none.")
    return Translation(problem, lean=False).model


class Translation:
    """A built Bambi `model` and its `parameters`.

    In a `lean` model, terms that are too large for Bambi's design matrices reach the rows through the intercept.
    """

    def __init__(self, problem: Problem, *, lean: bool) -> None:
        self._problem, self._spec, self._lean = problem, problem.spec, lean
        self._data: dict[str, Any] = {}
        self._built: Parameters | None = None
        spec = self._spec
        # The treatment is named first, so that it keeps its own name.
        order = sorted(range(len(spec.columns)), key=lambda at: at not in spec.effects)
        matrix = spec.matrix()
        self._names = {at: self._add(spec.columns[at].name, matrix[:, at]) for at in order if np.ptp(matrix[:, at])}
        family = get_family(spec.family)
        outcome = family.bambi_response(spec.outcome, spec.y, spec.weights, add=self._add)
        terms, priors = self._terms(MAIN)
        if spec.offset is not None:
            terms += f" + offset({self._add('log_exposure', spec.offset)})"
        formulas = [f"{outcome} ~ {terms}"]
        for parameter, (terms, priors[parameter]) in self._other_parameters().items():
            formulas.append(f"{parameter} ~ {terms}")
        with ignore_warnings():
            self.model = bambi.Model(
                bambi.Formula(*formulas),
                pd.DataFrame(self._data),
                family=family.bambi_family(spec.y),
                priors=priors,
                auto_scale=False,
                noncentered=False,
                center_predictors=False,
            )
            if spec.columns[0].role == "effect" and 0 not in self._names:
                # Where every row is an estimate of the effect, the effect is the intercept.
                self.model.set_alias({"mu": {"Intercept": spec.columns[0].name}})
            self.model.build()
        assert self._built is not None
        self.parameters: Parameters = self._built

    def _other_parameters(self) -> dict[str, tuple[str, dict[str, Any]]]:
        found = {}
        for part in reversed(parts_of(self._spec)):
            if part.bambi_sigma is not None:
                found[part.bambi_sigma] = self._spread(part)
            if part.bambi_mean is not None:
                found[part.bambi_mean] = self._terms(part.name)
        return found

    def _terms(self, part: str) -> tuple[str, dict[str, Any]]:
        """The right-hand side of one linear predictor, and its terms' priors."""
        spec = self._spec
        many = self._lean and len(spec.columns) > _MOST_COLUMNS
        shown = [at for at in sorted(self._names) if not many or at in spec.effects]
        priors = {
            self._names[at]: self._prior(part, self._rule(spec.columns[at].name, part), _coefficient(at))
            for at in shown
        }
        terms, folded = list(priors), []
        for at, term in enumerate(spec.groups):
            if self._lean and len(spec.y) * len(term.group) > _MOST_DUMMIES:
                folded.append(at)
                continue
            codes, labels = term.group.codes, pd.Index([str(label) for label in term.group.labels])
            group = self._add(term.group.name, pd.Categorical.from_codes(np.maximum(codes, 0), labels, ordered=True))
            for j, z in enumerate((spec.matrix(term) * (codes >= 0)[:, None]).T):
                slope = "1" if (z == 1).all() else self._add(term.columns[j].name, z)
                terms.append(f"(1|{group})" if slope == "1" else f"(0 + {slope}|{group})")
                # Bambi wants a hyperprior in a group term's prior, and builds it first.
                sd = self._prior(part, self._rule(term.sd[j].keys[0], part), None)
                priors[f"{slope}|{group}"] = self._prior(part, "Normal", _effects(at, j), sigma=sd)
        rest = [at for at in range(len(spec.columns)) if at not in shown]
        values = spec.matrix()[:, rest]

        def level(predictor: Predictor) -> Any:
            if len(rest) == 1 and (values == 1).all() and not folded:
                return predictor.coefficients[rest[0]]
            return values @ predictor.coefficients[rest] + sum(map(predictor.group_part, folded))

        if rest or folded:
            priors["Intercept"] = self._prior(part, self._rule(spec.columns[0].name, part), level)
        return " + ".join(["1" if "Intercept" in priors else "0", *terms]), priors

    def _spread(self, part: Part) -> tuple[str, dict[str, Any]]:
        """The terms of the log of Bambi's power of a part's sigma: one level for each cell of rows that share it."""
        spec = self._spec
        power = part.family.bambi_sigma_power
        index, codes = np.unique(np.c_[np.zeros(len(spec.y), int), spec.residual.index], axis=0, return_inverse=True)
        cells = Product(spec.residual.keys, index[:, 1:])
        as_term = len(index) > 1 and not (self._lean and len(spec.y) * len(index) > _MOST_DUMMIES)
        picked = slice(None) if as_term else codes if len(index) > 1 else 0
        name = self._add("cell", pd.Categorical(codes)) if as_term else "Intercept"
        terms = f"0 + {name}" if as_term else "1"
        if spec.size is not None or spec.known_sd is not None:
            known = np.log((1.0 if spec.known_sd is None else spec.known_sd) / np.sqrt(spec.weights))
            terms += f" + offset({self._add('log_known_sd', known)})"
        rule = " * ".join(self._rule(key, part.name) for key in cells.keys) or "1"
        rule = f"log({rule})" if power == 1 else f"{power:g} log({rule})"
        return terms, {name: self._prior(part.name, rule, lambda one: power * pt.log(one.evaluate(cells))[picked])}

    def _rule(self, key: str, part: str) -> str:
        """What the printed model shows for a parameter."""
        spec = self._spec
        prior = self._problem.priors.get(part_key(spec, part, key))
        is_solved = key in [spec.columns[at].name for at in (0, *spec.effects)]
        if is_solved and prior and not get_family(spec.family).is_linear:
            quantity = "control mean" if key == spec.columns[0].name else "average effect"
            return f"solved from the {quantity} ~ {prior.distribution}"
        return "Normal" if prior is None else str(prior.distribution)

    def _prior(self, part: str, shown: str, pick: Callable[[Predictor], Any] | None, **args: Any) -> Prior:
        # A closure, since Bambi deep-copies its priors and would copy a bound method's object with them.
        def build(label: str, dims: Any = None, **_: Any) -> Any:
            if self._built is None or self._built.model is not pm.modelcontext(None):
                self._built = Parameters.of(self._problem)
            if pick is None:
                return None
            return pm.Deterministic(label, pick(self._built.predictors[part]), dims=dims)

        return _Shown(shown, auto_scale=False, dist=build, **args)

    def _add(self, name: str, values: Any) -> str:
        """Put a column in Bambi's data, under its own name where that is safe."""
        safe = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        clashes = safe.startswith(tuple(f"{word}_" for word in ("sigma", "alpha", "psi", *_TAILS))) or safe.endswith(
            ("_offset", "_dim")
        )
        if not safe[:1].isalpha() or safe in _RESERVED + _TAILS or keyword.iskeyword(safe) or clashes:
            safe = f"x_{safe}_"
        while safe in self._data and not np.array_equal(self._data[safe], values):
            safe += "_"
        self._data[safe] = values
        return safe


class _Shown(Prior):
    """A prior that prints as its name, which holds its arguments already."""

    def __str__(self) -> str:
        return f"{self.name}(mu=0, sigma={self.args['sigma']})" if self.args else self.name


def _coefficient(at: int) -> Callable[[Predictor], Any]:
    return lambda predictor: predictor.coefficients[at]


def _effects(at: int, column: int) -> Callable[[Predictor], Any]:
    return lambda predictor: predictor.effects[at][column]
