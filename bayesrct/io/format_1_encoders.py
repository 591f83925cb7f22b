"""Give a result in format 1 the encoder that it lacks, from what it does hold. No call is evaluated."""

import json

import pandas as pd
import xarray as xr

from bayesrct.data.encoder import Coding, Encoder, Factor, Feature
from bayesrct.data.frame import label_text
from bayesrct.data.terms import Variable, alias
from bayesrct.engines import record

# A forest's feature was a covariate's value, the indicator that it is missing, or (from zero up) that of a level.
_VALUE = -2
_MISSING = -1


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
        levels = None if covariate["levels"] is None else tuple(map(_level_text, covariate["levels"]))
        codings.append(Coding(variable, levels=levels, fill=(fills[position],)))
    features = []
    for owner, kind, _ in old["features"]:
        if kind == _VALUE:
            factor = Factor(owner, "value")
        elif kind == _MISSING:
            factor = Factor(owner, "missing")
        else:
            factor = Factor(owner, "level", kind)
        features.append(Feature(name=factor.name(codings[owner]), term=codings[owner].name, factors=(factor,)))
    encoder = Encoder(codings=tuple(codings), features=tuple(features))
    node.attrs["encoder"] = json.dumps(record.encode(encoder, path="encoder", arrays={}))
    node.attrs["screened"] = json.dumps(old["screened"])


def _level_text(level: str) -> str:
    """Format 1 wrote dates as NumPy prints them."""
    date = pd.to_datetime(level, format="%Y-%m-%dT%H:%M:%S.%f", errors="coerce")
    return level if pd.isna(date) else label_text(date)
