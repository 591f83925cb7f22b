"""Give a result in format 1 the encoder that it lacks, from what it does hold.

No call is evaluated.
"""

import itertools
import json
from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.data.encoder import MISSING_LEVEL, Coding, Encoder, Factor, Feature
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import label_text
from bayesrct.data.terms import RIDGE, Term, Variable, alias, term_name
from bayesrct.posterior import record

# A forest's feature was a covariate's value, the indicator that it is missing, or (from zero up)
# that of a level.
_VALUE = -2
_MISSING = -1


def encoder_of_fit(spec: dict[str, Any], node: xr.DataTree) -> Any:
    """The stored form of a fit's encoder, from the stored form of its specification.

    Format 1 kept the formula, the categories' labels and the columns' names, but not what `scale`
    or `poly` had learnt.
    """
    columns = [*spec["columns"]["@tuple"]]
    for group in spec["groups"]["@tuple"]:
        columns += group["columns"]["@tuple"]
    means = {column["covariate"]: column["mean"] for column in columns if column["covariate"]}
    levels = {
        group["name"]: tuple(
            label_text(label) for label in node.variables[group["labels"]["@array"]].values
        )
        for group in spec["categories"]["@tuple"]
    }
    treatment = spec["arms"]["name"] if spec["known_sd"] is None else None
    terms = _covariate_terms(spec["formula"], treatment)

    codings: list[Coding] = []
    choices = {}
    for variable in dict.fromkeys(variable for term in terms for variable in term):
        choices[variable] = _add_codings(variable, codings, means, levels)
    features = {}
    for term in terms:
        for factors in itertools.product(*(choices[variable] for variable in term)):
            name = ":".join(factor.name(codings[factor.coding]) for factor in factors)
            if name in means:
                features[name] = Feature(name=name, term=term_name(term), factors=factors)
    for name in [name for name in means if name not in features]:
        features |= _unknown_feature(name, list(choices), codings)
    encoder = Encoder(codings=tuple(codings), features=tuple(features.values()))
    return record.encode(encoder, path="encoder", arrays={})


def _covariate_terms(text: str, treatment: str | None) -> list[Term]:
    """The formula's terms without the treatment, and with each member of a ridge as a
    term of its own.
    """
    try:
        formula = expand_formula(text)
    except InputError:
        # The fit must still open. Its new sites then give each covariate under its column's name in
        # the fit.
        return []
    terms: list[Term] = []
    for term in formula.all_terms:
        rest = tuple(variable for variable in term if treatment not in variable.columns)
        if rest and rest[0].function == RIDGE:
            terms += [(member,) for member in rest[0].members]
        elif rest:
            terms.append(rest)
    return terms


def _add_codings(
    variable: Variable,
    codings: list[Coding],
    means: dict[str, float],
    levels: dict[str, tuple[str, ...]],
) -> list[Factor]:
    """Add a variable as a number and, if it may be one, as a category.

    The columns' names show which it was.
    """
    was_filled = f"{variable.name} {MISSING_LEVEL}" in means
    factors = [Factor(len(codings), "value")]
    if was_filled:
        factors.append(Factor(len(codings), "missing"))
    codings.append(Coding(variable, fill=(means.get(variable.name, 0.0),), has_missing=was_filled))
    if variable.is_column and variable.columns[0] in levels:
        category = Coding(variable, levels=levels[variable.columns[0]])
        factors += [
            Factor(len(codings), "level", index)
            for index in range(len(levels[variable.columns[0]]))
        ]
        missing = Factor(len(codings), "missing")
        codings.append(replace(category, has_missing=missing.name(category) in means))
        factors.append(missing)
    return factors


def _unknown_feature(
    name: str, variables: list[Variable], codings: list[Coding]
) -> dict[str, Feature]:
    """A column such as `poly(x, 2)[1]` is known to read `x`, so that giving `x` is
    refused and not ignored.
    """
    columns = [
        column
        for variable in variables
        if f"{variable.name}[" in name
        for column in variable.columns
    ]
    if not columns:
        return {}
    codings.append(
        Coding(Variable(name=name, code="", columns=tuple(dict.fromkeys(columns)), function="I"))
    )
    return {name: Feature(name=name, term=name, factors=(Factor(len(codings) - 1, "value"),))}


def upgrade_covariates(node: xr.DataTree) -> None:
    """Rewrite the `covariates` group of a forest, or of generic ML."""
    old = json.loads(node.attrs.pop("encoding"))
    fills = {owner: fill for owner, _, fill in old["features"]}
    codings = []
    for position, covariate in enumerate(old["covariates"]):
        variable = Variable(
            name=covariate["name"],
            code=covariate["code"] or alias(0),
            columns=tuple(covariate["columns"]),
            function=None if covariate["code"] is None else "I",
        )
        levels = (
            None if covariate["levels"] is None else tuple(map(_level_text, covariate["levels"]))
        )
        codings.append(Coding(variable, levels=levels, fill=(fills[position],)))
    features = []
    for owner, kind, _ in old["features"]:
        if kind == _VALUE:
            factor = Factor(owner, "value")
        elif kind == _MISSING:
            factor = Factor(owner, "missing")
        else:
            factor = Factor(owner, "level", kind)
        features.append(
            Feature(name=factor.name(codings[owner]), term=codings[owner].name, factors=(factor,))
        )
    encoder = Encoder(codings=tuple(codings), features=tuple(features))
    node.attrs["encoder"] = json.dumps(record.encode(encoder, path="encoder", arrays={}))
    node.attrs["screened"] = json.dumps(old["screened"])


def _level_text(level: str) -> str:
    """Format 1 wrote dates as NumPy prints them."""
    date = pd.to_datetime(level, format="%Y-%m-%dT%H:%M:%S.%f", errors="coerce")
    return level if pd.isna(date) else label_text(date)
