"""The readable labels that an exported table shows in place of the names by which
programs index it.
"""

from collections.abc import Collection, Hashable

import pandas as pd

from bayesrct.core.words import WITH_LEVEL, Labels, arm_words, quantity_words, term_words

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
    "n_units": "Units",
    "n_clusters": "Clusters",
    "percentile": "Percentile",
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
    "panel": "Panel",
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
# How the labels of a level of the index are read, by its name. Those of any other level are the
# user's own text.
_READERS = {
    "arm": arm_words,
    "subgroup": arm_words,
    "covariate": term_words,
    "term": term_words,
    "parameter": quantity_words,
    "quantity": quantity_words,
}


def stem_of(name: Hashable) -> Hashable:
    """What a column holds: "mean" for "mean[cash]", and for ("paper", "mean")."""
    if isinstance(name, tuple):
        name = next((part for part in reversed(name) if part in HEADINGS), name[-1])
    parts = WITH_LEVEL.fullmatch(name) if isinstance(name, str) else None
    return name if parts is None else parts[1]


def are_quantities(index: pd.Index) -> bool:
    """Whether these labels are all the package's own names, and so none of the user's."""
    return all(stem_of(label) in HEADINGS for label in index)


def variables_among(headings: pd.Index, variables: Collection[Hashable]) -> list[Hashable]:
    """The user's variables that are spelt like one of these headings, for `attrs["variables"]`."""
    return [stem for stem in dict.fromkeys(map(stem_of, headings)) if stem in variables]


def with_labels(table: pd.DataFrame, *, headings: bool) -> pd.DataFrame:
    """A plain copy under the user's labels from `attrs["labels"]` and, with `headings`,
    in the package's words.
    """
    own = table.attrs.get("labels", {})
    # The label of a variable called "n" is not for the package's own "n".
    of_quantities = {
        name: label for name, label in own.items() if name not in table.attrs.get("variables", [])
    }
    stems = HEADINGS | of_quantities if headings else of_quantities
    frame = pd.DataFrame(table, copy=True)
    if not stems and not own:
        return frame
    rows = [
        _relabelled(level, own, stems, headings, is_of_columns=False)
        for level in _levels(frame.index)
    ]
    columns = [
        _relabelled(level, own, stems, headings, is_of_columns=True)
        for level in _levels(frame.columns)
    ]
    frame.index = rows[0] if len(rows) == 1 else pd.MultiIndex.from_arrays(rows)
    frame.columns = columns[0] if len(columns) == 1 else pd.MultiIndex.from_arrays(columns)
    return frame


def _levels(index: pd.Index) -> list[pd.Index]:
    return [index.get_level_values(level) for level in range(index.nlevels)]


def _relabelled(
    level: pd.Index, own: Labels, stems: Labels, headings: bool, *, is_of_columns: bool
) -> pd.Index:
    # A summary's rows have no name, and start with the effect.
    is_summary = level.name is None and any(stem_of(name) == "effect" for name in level)
    reader = quantity_words if is_summary else _READERS.get(str(level.name))
    has_quantities_alone = are_quantities(level) and level.name != "outcome"
    may_have_quantities = is_of_columns and level.name != "outcome"

    def label(name: Hashable) -> Hashable:
        if stem_of(name) in stems and (
            has_quantities_alone or (may_have_quantities and name not in own)
        ):
            return _heading(name, stems, own)
        words = (reader or term_words)(name, own)
        has_own_label = words != (reader or term_words)(name, {})
        return (
            words
            if has_own_label or (headings and reader is not None and isinstance(name, str))
            else name
        )

    return pd.Index(
        [label(name) for name in level], name=stems.get(level.name, level.name), tupleize_cols=False
    )


def _heading(name: Hashable, stems: Labels, own: Labels) -> Hashable:
    """Of one of the package's columns, such as "mean" or "mean[cash]"."""
    parts = WITH_LEVEL.fullmatch(name) if isinstance(name, str) else None
    if name in stems or parts is None:
        return stems.get(name, name)
    stem, level = parts.groups()
    if stem == "percentile":
        return f"P{level}"
    # In a column's name, an arm's number is text.
    return f"{stems[stem]}: {arm_words(level, {str(key): label for key, label in own.items()})}"
