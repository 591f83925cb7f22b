"""The names under which a model is stored in a result, and the classes and attributes that they stand for today.

Stored names are the file format, so never change or reuse one. Classes and attributes are free to be renamed or moved:
change only their side of the table.

- A new record is a new entry of `RECORDS`.
- A new field is a new line of its record. Give the attribute a default, which older files then get.
- A change of meaning, or a new field with no default, needs a new format version and a migration in `bayesrct.io`.
"""

from typing import NamedTuple

from bayesrct.data.encoder import Coding, Encoder, Factor, Feature
from bayesrct.data.frame import Grouping
from bayesrct.data.terms import Variable
from bayesrct.data.trial import Trial
from bayesrct.data.units import Units
from bayesrct.engines.draws import Settings
from bayesrct.models import specification
from bayesrct.priors.defaults import PriorInForce
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.problem import Problem


class Record(NamedTuple):
    """A dataclass, with the attribute that each stored field fills."""

    dataclass: type
    attributes: dict[str, str]


SETTINGS = Record(
    Settings,
    {
        "seed": "seed",
        "draws": "draws",
        "chains": "chains",
        "engine": "engine",
    },
)

RECORDS = {
    "model": Record(
        Problem,
        {
            "trial": "spec",
            "priors": "priors",
        },
    ),
    "prior": Record(
        PriorInForce,
        {
            "distribution": "distribution",
            "rule": "rule",
        },
    ),
    "distribution": Record(
        Distribution,
        {
            "name": "name",
            "arguments": "args",
        },
    ),
    "specification": Record(
        specification.Specification,
        {
            "formula": "formula",
            "family": "family",
            "outcome": "outcome",
            "outcome_sd": "outcome_sd",
            "y": "y",
            "arms": "arms",
            "columns": "columns",
            "x": "x",
            "groups": "groups",
            "scales": "scales",
            "residual": "residual",
            "ols": "ols",
            "units": "units",
            "left_out": "left_out",
            "notes": "notes",
            "sites": "sites",
            "cell_size": "size",
            "cell_sd": "spread",
            "known_sd": "known_sd",
            "categories": "categories",
            "offset": "offset",
            "strata": "strata",
            "cluster": "cluster",
            "design": "design",
            "randomised": "trial",
            "encoder": "encoder",
        },
    ),
    "design_estimates": Record(
        specification.DesignEstimates,
        {
            "informed": "informed",
            "slopes": "slopes",
            "site": "site",
            "quantity": "quantity",
            "value": "value",
            "se": "se",
            "correlation": "correlation",
            "df": "df",
            "design_variance": "design_variance",
            "x": "x",
            "z": "z",
        },
    ),
    "column": Record(
        specification.Column,
        {
            "name": "name",
            "term": "term",
            "role": "role",
            "arm": "arm",
            "mean": "centre",
            "sd": "spread",
            "ridge": "ridge",
            "covariate": "covariate",
            "inflation": "inflation",
        },
    ),
    "scale": Record(
        specification.Scale,
        {
            "key": "key",
            "role": "role",
            "typical": "typical",
            "by": "by",
            "labels": "labels",
            "fixed": "fixed",
        },
    ),
    "product_of_scales": Record(
        specification.Product,
        {
            "keys": "keys",
            "index": "index",
        },
    ),
    "group_term": Record(
        specification.GroupTerm,
        {
            "group": "group",
            "role": "role",
            "columns": "columns",
            "z": "z",
            "sd": "sd",
            "blocks": "blocks",
            "correlation_key": "cor_key",
        },
    ),
    "sites": Record(
        specification.Sites,
        {
            "x": "x",
            "z": "z",
            "average_z": "average_z",
            "own": "own",
        },
    ),
    "estimates": Record(
        specification.Estimates,
        {
            "value": "value",
            "se": "se",
            "df": "df",
        },
    ),
    "benchmark": Record(
        specification.Benchmark,
        {
            "estimates": "estimates",
            "df": "df",
            "method": "method",
        },
    ),
    "trial": Record(
        Trial,
        {
            "outcome": "outcome",
            "arms": "arms",
            "analysed": "kept",
            "units": "units",
            "site": "site",
            "strata": "strata",
            "cluster": "cluster",
            "cell_size": "size",
            "trials": "trials",
            "offset": "offset",
        },
    ),
    "encoder": Record(
        Encoder,
        {
            "codings": "codings",
            "features": "features",
            "site": "site",
            "site_values": "site_values",
        },
    ),
    "coding": Record(
        Coding,
        {
            "variable": "variable",
            "levels": "levels",
            "contrasts": "contrasts",
            "suffixes": "suffixes",
            "fill": "fill",
            "has_missing": "has_missing",
            "state": "state",
        },
    ),
    "feature": Record(
        Feature,
        {
            "name": "name",
            "term": "term",
            "factors": "factors",
            "less": "less",
        },
    ),
    "factor": Record(
        Factor,
        {
            "coding": "coding",
            "kind": "kind",
            "index": "index",
        },
    ),
    "variable": Record(
        Variable,
        {
            "name": "name",
            "code": "code",
            "columns": "columns",
            "function": "function",
            "members": "members",
            "scale": "scale",
        },
    ),
    "grouping": Record(
        Grouping,
        {
            "name": "name",
            "codes": "codes",
            "labels": "labels",
        },
    ),
    "units": Record(
        Units,
        {
            "names": "names",
            "levels": "levels",
        },
    ),
}
