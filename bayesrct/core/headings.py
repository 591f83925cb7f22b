"""The readable labels that an exported table shows in place of the names by which programs index it."""

import re
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import pandas as pd

HEADINGS = {
    # Posteriors and priors.
    "mean": "Mean",
    "median": "Median",
    "sd": "SD",
    "lower": "Lower",
    "upper": "Upper",
    "posterior_mean": "Posterior",
    "prior_lower": "Prior lower",
    "prior_median": "Prior median",
    "prior_upper": "Prior upper",
    "shift": "Shift",
    "conflict_p": "Conflict p",
    "extra_information": "Extra information",
    "extra_participants": "Extra participants",
    "prob_exceeds": "P(above)",
    "prob_below": "P(below)",
    "bayes_factor": "Bayes factor",
    "sampled_again": "Sampled again",
    "elicited": "Elicited",
    "fitted": "Fitted",
    "rule": "Rule",
    "r_hat": "R-hat",
    "ess_bulk": "Bulk ESS",
    "divergences": "Divergences",
    # Estimates and tests.
    "n": "N",
    "effect": "Effect",
    "estimate": "Estimate",
    "se": "SE",
    "covariance": "Covariance",
    "control_mean": "Control mean",
    "control_se": "Control SE",
    "treated_mean": "Treated mean",
    "difference": "Difference",
    "std_difference": "Std. difference",
    "ols": "OLS",
    "ols_se": "OLS SE",
    "ols_lower": "OLS lower",
    "ols_upper": "OLS upper",
    "tsls": "2SLS",
    "tsls_se": "2SLS SE",
    "lower_bound": "Lower bound",
    "upper_bound": "Upper bound",
    "trimmed": "Share trimmed",
    "p_value": "p",
    "p_adjusted": "Adjusted p",
    "p_randomisation": "Randomisation p",
    "p_romano_wolf": "Romano-Wolf p",
    "q_value": "Sharpened q",
    "top": "Top group",
    "bottom": "Bottom group",
    # Sites, checks and decisions.
    "site_sd": "Site SD",
    "site_effect": "Site effect",
    "new_site": "New site",
    "conventional": "Conventional",
    "brute_force": "Brute force",
    "generalized": "Generalized",
    "observed": "Observed",
    "replicated": "Replicated",
    "rank": "Rank",
    "weight": "Weight",
    "elpd": "ELPD",
    "elpd_diff": "ELPD difference",
    "se_diff": "SE of difference",
    "dse": "SE of difference",
    "p_worse": "P(worse)",
    "prob_pass": "P(pays)",
    "prob_conclusive": "P(conclusive)",
    "break_even": "Break-even effect",
    "expected_net_benefit": "Expected net benefit",
    "loss_if_adopted": "Loss if adopted",
    "loss_if_rejected": "Loss if rejected",
    "value_of_information": "Value of information",
    "value_of_trial": "Value of trial",
    "net_value": "Net value",
    # Targeting.
    "gain": "Gain",
    "at_random": "Gain at random",
    "advantage": "Advantage",
    "advantage_se": "Advantage SE",
    "advantage_lower": "Advantage lower",
    "advantage_upper": "Advantage upper",
    "everyone": "Gain from everyone",
    "spent": "Spent",
    # What the rows are.
    "arm": "Arm",
    "covariate": "Covariate",
    "group": "Group",
    "outcome": "Outcome",
    "parameter": "Parameter",
    "prior": "Prior",
    "quantile": "Quantile",
    "quantity": "Quantity",
    "site": "Site",
    "statistic": "Statistic",
    "subgroup": "Subgroup",
    "term": "Term",
    "threshold": "Threshold",
    "wave": "Wave",
}
# Such as "region[north]" and "mean[cash]".
_WITH_LEVEL = re.compile(r"([^\[]+)\[(.*)\]", re.DOTALL)


def stem_of(name: Hashable) -> Hashable:
    """What a column holds: "mean" for "mean[cash]", and for ("paper", "mean")."""
    if isinstance(name, tuple):
        name = next((part for part in reversed(name) if part in HEADINGS), name[-1])
    parts = _WITH_LEVEL.fullmatch(name) if isinstance(name, str) else None
    return name if parts is None else parts[1]


def are_quantities(index: pd.Index) -> bool:
    """Whether these labels are all the package's own names, and so none of the user's."""
    return all(stem_of(label) in HEADINGS for label in index)


def variables_among(headings: pd.Index, variables: Collection[Hashable]) -> list[Hashable]:
    """The user's variables that are spelt like one of these headings, for `attrs["variables"]`."""
    return [stem for stem in dict.fromkeys(map(stem_of, headings)) if stem in variables]


def with_labels(table: pd.DataFrame, *, headings: bool) -> pd.DataFrame:
    """A plain copy under the user's labels from `attrs["labels"]` and, with `headings`, the package's."""
    own = table.attrs.get("labels", {})
    # The label of a variable called "n" is not for the package's own "n".
    of_quantities = {name: label for name, label in own.items() if name not in table.attrs.get("variables", [])}
    both = HEADINGS | of_quantities if headings else of_quantities
    frame = pd.DataFrame(table, copy=True)
    if not both and not own:
        return frame
    rows = [_relabelled(level, both if are_quantities(level) else own, both) for level in _levels(frame.index)]
    # In a column's name, such as "mean[1]", an arm's number is text.
    of_columns = {str(name): label for name, label in both.items()} | both
    columns = [
        _relabelled(level, of_columns if are_quantities(level) else both | own, both)
        for level in _levels(frame.columns)
    ]
    frame.index = rows[0] if len(rows) == 1 else pd.MultiIndex.from_arrays(rows)
    frame.columns = columns[0] if len(columns) == 1 else pd.MultiIndex.from_arrays(columns)
    return frame


def _levels(index: pd.Index) -> list[pd.Index]:
    return [index.get_level_values(level) for level in range(index.nlevels)]


def _relabelled(level: pd.Index, labels: Mapping[Any, str], of_name: Mapping[Any, str]) -> pd.Index:
    return pd.Index([_label(name, labels) for name in level], name=_label(level.name, of_name), tupleize_cols=False)


def _label(name: Hashable, labels: Mapping[Any, str]) -> Hashable:
    """A name's label. In "region[north]" and "treat:age", each part takes its own."""
    if name in labels:
        return labels[name]
    if not isinstance(name, str):
        return name
    if parts := _WITH_LEVEL.fullmatch(name):
        stem, level = parts.groups()
        # A level is the user's word, even if it is spelt like one of the package's.
        level_label = level if labels.get(level) == HEADINGS.get(level) else labels.get(level, level)
        if _label(stem, labels) != stem or level_label != level:
            return f"{_label(stem, labels)}: {level_label}"
        return name
    factors = name.split(":")
    if len(factors) > 1 and any(factor in labels for factor in factors):
        return " x ".join(labels.get(factor, factor) for factor in factors)
    return name
