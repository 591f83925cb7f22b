"""One linear predictor in Bambi: its formulas and their priors, and how to read its
parameters back.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from bayesrct.distributions.density import arguments, fixed_value
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.quiet_bambi import Prior
from bayesrct.engines.bambi import priors
from bayesrct.engines.bambi.layout import INTERCEPT, Term, TermLayout
from bayesrct.engines.bambi.means import effect_name, in_outcome_units
from bayesrct.engines.bambi.names import TermNames, variable_name
from bayesrct.engines.draws import Draws, part_prefix
from bayesrct.families.base import Part
from bayesrct.families.baseline import BaselineFamily
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.reviews.selection import WEIGHTS_KEY
from bayesrct.models.specification import selection_of
from bayesrct.models.terms import GroupTerm, Product

# A group is measured well if the typical SD between groups is this many of its standard errors.
_WELL_MEASURED = 5


class BambiPredictor:
    """One part of a family, as Bambi's parameter `mean` and those of its spread or its baseline.

    `terms` has each parameter's terms with their priors, and `constants` the priors of those that
    have no formula.
    """

    def __init__(
        self, model: BayesianModel, part: Part, layout: TermLayout, names: TermNames, parent: str
    ) -> None:
        self.model = model.part(part)
        self.spec = self.model.spec
        self.part = part
        self.mean = part.bambi_mean or parent
        self._layout = layout
        self._scales = {scale.key: scale for scale in self.spec.scales}
        self._scale_names = {key: _scale_name(part, key) for key in self._scales}

        prefix = "" if self.mean == parent else f"{self.mean}_"
        self.common = [_named(term, names, prefix) for term in layout.common]
        self.varying = [
            [replace(term, name=prefix + term.name) for term in own] for own in layout.varying
        ]
        self.terms = {self.mean: {term: self._common_prior(term) for term in self.common}}
        for group, terms in zip(self.spec.groups, self.varying, strict=True):
            self.terms[self.mean] |= self._varying_priors(group, terms)
        self.constants: dict[str, Prior] = {}
        self._log_sigma: dict[str, Term] = {}
        if part.bambi_sigma is not None:
            self._add_sigma(part.bambi_sigma, names)
        if isinstance(part.family, BaselineFamily):
            self._add_baseline(part.family)

    def formulas(self) -> dict[str, str]:
        """The right side of each parameter's formula."""
        formulas = {}
        for parameter, terms in self.terms.items():
            texts = [term.text for term in terms if term.text]
            right = [] if INTERCEPT in texts else ["0"]
            right += [_in_formula(text) for text in texts]
            right += self._layout.offset if parameter == self.mean else self._layout.known_sd
            formulas[parameter] = " + ".join(right).removeprefix(f"{INTERCEPT} + ")
        return formulas

    def add_the_rest(self) -> None:
        """Add to the model that Bambi has built the labels of the terms' columns, and the variables
        that are no term.

        Those are a review's weights of publication, and its control means with their studies'
        effects.
        """
        model = pm.modelcontext(None)
        for term, prior in (item for terms in self.terms.values() for item in terms.items()):
            if term.labels and term.text:
                model.set_dim(f"{term.name}_dim", len(term.labels), term.labels)
            elif not term.text and term in self.common:
                priors.vector(term.name, prior, term.labels or None)
            elif not term.text:
                shown = next(
                    other for own in self.varying if term in own for other in own if other.text
                )
                priors.variable(term.name, prior, model.named_vars_to_dims[shown.name])
        if selection_of(self.spec) is not None:
            key = WEIGHTS_KEY
            priors.vector(self._scale_names[key], self._scale_prior(key), self._scales[key].labels)

    def standard_errors(self) -> dict[str, np.ndarray]:
        """Rough ones, by the name of each variable that may hold a coefficient or an
        effect in outcome units.
        """
        spec = self.spec
        information = self._information() @ spec.matrix() ** 2
        errors = np.where(information > 0, information, 1.0) ** -0.5
        found = {}
        for term in self.common:
            found[term.name] = errors[list(term.positions)]
            found |= {f"{term.name}_{place}": errors[at] for place, at in enumerate(term.positions)}
        if not self.part.family.is_linear:
            error = spec.outcome_sd / np.sqrt(spec.counts.sum())
            found |= {effect_name(self.part, key): error for key in spec.effect_keys}
        return found

    def read(self, values: Mapping[str, Any], xp: Any) -> Draws:
        """The parameters, from arrays of draws if `xp` is NumPy, or from a PyMC model's
        variables if it is PyTensor.
        """
        leading = 2 if xp is np else 0

        def vector(name: str) -> Any:
            return values[name] if values[name].ndim > leading else values[name][..., None]

        positions = [at for term in self.common for at in term.positions]
        coefficients = xp.concatenate([vector(term.name) for term in self.common], axis=-1)
        scales = {key: vector(name) for key, name in self._scale_names.items() if name in values}
        for key in (key for key, scale in self._scales.items() if scale.fixed):
            scales[key] = xp.full_like(coefficients[..., :1], self._scales[key].fixed)
        for key, term in self._log_sigma.items():
            scales[key] = xp.exp(vector(term.name) / self.part.family.bambi_sigma_power)
        effects = [
            xp.stack([values[term.name] for term in terms], axis=-1) for terms in self.varying
        ]
        correlations = []
        for group, terms in zip(self.spec.groups, self.varying, strict=True):
            matrix = np.eye(len(terms))
            for block in _in_formula_first(group, terms).blocks:
                for place, at in enumerate(block):
                    if f"{terms[at].name}_cor" in values:
                        cells = (
                            np.eye(len(terms))[at, :, None]
                            * np.eye(len(terms))[list(block[:place]), None, :]
                        )
                        matrix = matrix + xp.tensordot(
                            values[f"{terms[at].name}_cor"], cells + cells.mT, 1
                        )
            correlations.append(matrix if group.blocks else None)
        return Draws(coefficients[..., np.argsort(positions)], scales, effects, correlations)

    def _scale_prior(self, key: str) -> Prior:
        return priors.as_prior(self.model.prior(key))

    def _common_prior(self, term: Term) -> Prior:
        columns = [self.spec.columns[at] for at in term.positions]
        key = columns[0].ridge
        if key is not None:
            sd = self.model.prior(key)
            if not self._scales[key].fixed:
                return priors.ridge(self._scale_names[key], priors.as_prior(sd))
            return Prior("Normal", mu=0, sigma=fixed_value(sd))
        own = [self.model.prior(column.name) for column in columns]
        family = self.part.family
        if family.is_linear or isinstance(family, BaselineFamily) or columns[0].covariate:
            return priors.of_columns(own)
        return in_outcome_units("AverageEffect" if columns[0].arm else "ControlMean", own)

    def _varying_priors(self, group: GroupTerm, terms: list[Term]) -> dict[Term, Prior]:
        partials = self.model.partial_correlations(_in_formula_first(group, terms))
        found = {}
        for at, term in enumerate(terms):
            sd = self._sd_prior(term, group.sd[at])
            z = self.spec.matrix(group)[:, at]
            precision = np.bincount(
                group.group.codes + 1, self._information() * z**2, len(group.group) + 1
            )[1:]
            typical_sd = (
                self._scales[group.sd[at].keys[0]].typical.mean()
                if self.part.family.is_linear
                else 1.0
            )
            if own := [one for one in partials if one.later == at]:
                eta = (arguments(self.model.prior(group.cor_key)) or {})["eta"]
                earlier = [terms[one.earlier].name for one in own]
                found[term] = priors.correlated(
                    sd, precision, earlier, eta, shapes=[one.shape for one in own]
                )
            elif typical_sd * np.sqrt(precision.max()) > _WELL_MEASURED:
                found[term] = priors.partly_centred(sd, precision)
            else:
                found[term] = Prior("Normal", mu=0, sigma=sd)
        return found

    def _sd_prior(self, term: Term, sd: Product) -> Prior:
        labels = [self._scales[key].labels for key in sd.keys]
        if len(labels) > 1 or labels[0] is not None:
            return priors.product_of(
                sd, {self._scale_names[key]: self._scale_prior(key) for key in sd.keys}, labels
            )
        # Bambi's own name for a hyperprior.
        self._scale_names[sd.keys[0]] = f"{term.name}_sigma"
        return self._scale_prior(sd.keys[0])

    def _information(self) -> np.ndarray:
        """Roughly the precision with which each row measures its predictor.

        It never changes the posterior.
        """
        spec = self.spec
        if not self.part.family.is_linear:
            return self.part.family.information(self.part.y, self.part.weights)
        sd = spec.residual.evaluate({key: scale.typical for key, scale in self._scales.items()})
        return spec.precision / sd**2

    def _add_sigma(self, parameter: str, names: TermNames) -> None:
        layout = self._layout
        power = self.part.family.bambi_sigma_power
        sigma_terms = [term.text for term in layout.residual.values()]
        is_one_number = sigma_terms == [INTERCEPT] and not layout.known_sd
        if is_one_number and power == 1 and priors.is_plain(self._scale_prior("sigma")):
            self._scale_names["sigma"] = parameter
            self.constants[parameter] = self._scale_prior("sigma")
            return
        terms = self.terms[parameter] = {}
        for key, unnamed in layout.residual.items():
            term = self._log_sigma[key] = _named(unnamed, names, f"{parameter}_")
            terms[term] = priors.log_of(
                self._scale_names[key], self._scale_prior(key), self._scales[key].labels, power
            )
        if not terms:
            # Bambi can't predict from an offset alone.
            terms[Term(INTERCEPT, f"{parameter}_Intercept")] = priors.as_prior(
                Distribution("DiracDelta", {"c": 0.0})
            )

    def _add_baseline(self, family: BaselineFamily) -> None:
        key = family.baseline_key
        parts = {self._scale_names[key]: self._scale_prior(key)}
        if not family.bambi_has_intercept:
            parts["Intercept"] = self.terms[self.mean].pop(self.common[0])
        make = partial(family.baseline, self.spec.modelled)
        self.constants[family.bambi_baseline] = priors.baseline(
            make, parts, self._scales[key].labels
        )


def _scale_name(part: Part, key: str) -> str:
    """With brackets, so that it is none of Bambi's names."""
    return part_prefix(part.name) + variable_name(key if "(" in key else f"{key}(residual)")


def _named(term: Term, names: TermNames, prefix: str) -> Term:
    """The term under the name that it has in one of Bambi's parameters."""
    is_intercept = term.text == INTERCEPT and term.name == "Intercept"
    return replace(term, name=prefix + term.name if is_intercept else names.add(term.name, prefix))


def _in_formula(text: str) -> str:
    if "|" not in text:
        return text
    return f"({text})" if text.startswith(f"{INTERCEPT}|") else f"(0 + {text})"


def _in_formula_first(group: GroupTerm, terms: list[Term]) -> GroupTerm:
    """The group term with its correlated columns in the order in which their variables are made."""
    blocks = [sorted(block, key=lambda at: not terms[at].text) for block in group.blocks]
    return replace(group, blocks=tuple(map(tuple, blocks)))
