"""The names under which a model is stored in a result, and the classes and attributes that they
stand for today.

Stored names are the file format, so never change or reuse one. Classes and attributes are free to
be renamed or moved: change only their side of the table.

- A new record is a new entry of `RECORDS`.
- A new field is a new line of its record. Give the attribute a default, which older files then get.
- A change of meaning, or a new field with no default, needs a new format version and a migration in
  `bayesrct.io`.
"""

from typing import NamedTuple

from bayesrct.core.notes import Note
from bayesrct.data.column import Column
from bayesrct.data.encoder import Coding, Encoder, Factor, Feature
from bayesrct.data.factorial import Factorial
from bayesrct.data.grouping import Grouping
from bayesrct.data.sequences import Sequences
from bayesrct.data.terms import Variable
from bayesrct.data.trial import Trial
from bayesrct.data.units import Units
from bayesrct.data.waves import Completed, Waves
from bayesrct.design_based.analysis.results import Benchmark, DesignEstimates, SlopeEstimates
from bayesrct.design_based.estimates import Estimates
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.draws import Settings
from bayesrct.families.baseline import Recorded
from bayesrct.models import specification
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.defaults import PriorInForce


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

_OF_REGRESSION = {
    "formula": "formula",
    "family": "family",
    "outcome": "outcome",
    "outcome_sd": "outcome_sd",
    "y": "y",
    "columns": "columns",
    "x": "x",
    "groups": "groups",
    "scales": "scales",
    "residual": "residual",
    "ols": "ols",
    "notes": "notes",
    "sites": "sites",
    "recorded": "recorded",
    "categories": "categories",
    "transformed": "transformed",
    "encoder": "encoder",
}
_OF_TRIAL = {
    **_OF_REGRESSION,
    "randomised": "trial",
}

RECORDS = {
    "model": Record(
        BayesianModel,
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
    "written_trial": Record(specification.TrialSpecification, _OF_TRIAL),
    "design_trial": Record(
        specification.DesignSpecification,
        {
            **_OF_TRIAL,
            "design": "design",
            "takeup": "takeup",
        },
    ),
    "review": Record(
        specification.ReviewSpecification,
        {
            **_OF_REGRESSION,
            "units": "units",
            "estimand": "estimand",
            "known_sd": "known_sd",
            "error_correlation": "error_correlation",
            "outcome_labels": "outcome_labels",
            "ratio": "ratio",
            "selection": "selection",
        },
    ),
    "selection": Record(
        specification.Selection,
        {
            "steps": "steps",
            "sign": "sign",
        },
    ),
    "recorded": Record(
        Recorded,
        {
            "y": "y",
            "labels": "labels",
            "scores": "scores",
            "horizon": "horizon",
        },
    ),
    "takeup": Record(
        specification.Takeup,
        {
            "column": "column",
            "joint": "joint",
            "two_stage": "two_stage",
            "largest_effect": "largest_effect",
        },
    ),
    "design_estimates": Record(
        DesignEstimates,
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
            "basis": "basis",
            "of_slopes": "of_slopes",
            "x": "x",
            "z": "z",
        },
    ),
    "slope_estimates": Record(
        SlopeEstimates,
        {
            "value": "value",
            "x": "x",
            "df": "df",
            "imbalance": "unadjusted",
            "loading": "loading",
            "squares": "squares",
        },
    ),
    "column": Record(
        Column,
        {
            "name": "name",
            "term": "term",
            "role": "role",
            "arm": "arm",
            "mean": "mean",
            "sd": "sd",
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
        Estimates,
        {
            "value": "value",
            "covariance": "covariance",
            "df": "df",
        },
    ),
    "benchmark": Record(
        Benchmark,
        {
            "estimates": "estimates",
            "method": "method",
        },
    ),
    "note": Record(
        Note,
        {
            "kind": "kind",
            "facts": "facts",
            "text": "text",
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
            "cell_sd": "cell_sd",
            "trials": "trials",
            "offset": "offset",
            "weights": "weights",
            "takeup": "takeup",
            "waves": "waves",
            "follow_up": "follow_up",
            "factorial": "factorial",
            "covariates": "covariates",
            "sequences": "sequences",
            "completed": "completed",
            "counted_out": "counted_out",
        },
    ),
    "completed": Record(
        Completed,
        {
            "assumption": "assumption",
            "observed": "observed",
            "course": "course",
            "labels": "labels",
            "elapsed": "elapsed",
        },
    ),
    "sequences": Record(
        Sequences,
        {
            "unit": "unit",
            "period": "period",
            "arms": "arms",
            "means": "means",
            "blocks": "blocks",
            "is_rollout": "is_rollout",
        },
    ),
    "waves": Record(
        Waves,
        {
            "wave": "wave",
            "elapsed": "elapsed",
            "unit": "unit",
            "baseline": "baseline",
        },
    ),
    "factorial": Record(
        Factorial,
        {
            "factors": "factors",
            "offered": "offered",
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
