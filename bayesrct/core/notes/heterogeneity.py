"""Notes of the causal forest and generic ML: their verdict, doubts about the design, and how the data was read."""

from bayesrct.core.errors import listing
from bayesrct.core.notes import note

_BIASED = (
    "by more than randomisation explains, so the effects may be biased. Remove what was measured after treatment, "
    "and give the design's cluster= and strata=."
)
_GROUPS_ALWAYS_DIFFER = (
    "Don't read CLAN as saying who gains most. The groups are made from the covariates, so they can differ in them "
    "even when every unit has the same effect."
)


@note
def undeclared_clusters(*, covariates: list[str]) -> str:
    return (
        f"Units that share a value of {listing(covariates)} always share an arm, so they were assigned together. "
        "Unless those groups are given as cluster=, intervals are too narrow and heterogeneity may be spurious."
    )


@note
def unbalanced_covariates(*, covariates: list[str]) -> str:
    return f"The arms differ in {listing(covariates)} {_BIASED}"


@note
def unbalanced_predictions() -> str:
    return f"The covariates predict outcomes that differ between the arms {_BIASED}"


def _percent(share: float) -> str:
    """Only a rule that treats all, or none, is said to treat 100% or 0%."""
    if 0.99 < round(share, 9) < 1:
        return "over 99%"
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"


def _one_sided(p_value: float) -> str:
    return "one-sided p < 0.001" if p_value < 0.001 else f"one-sided p = {p_value:.3f}"


@note
def heterogeneity_found(*, p_value: float) -> str:
    return (
        "Heterogeneity was found: units predicted to gain more did gain more, in data that the prediction never saw "
        f"({_one_sided(p_value)}). gates() shows by how much, clan() who they are, and targeting() what that is worth."
    )


@note
def heterogeneity_not_found(*, p_value: float, needed: float) -> str:
    return f"No heterogeneity was detected ({_one_sided(p_value)}; it must be below {needed:g})."


@note
def could_have_missed(*, difference: str) -> str:
    return (
        "That is no proof of one effect for all. Even if it knew which fifths gain most and least, this trial would "
        f"miss a difference of {difference} between them one time in five. It has to learn who they are, so it could "
        "miss a larger one."
    )


@note
def groups_always_differ() -> str:
    return _GROUPS_ALWAYS_DIFFER


@note
def verdict_rests_on_slope() -> str:
    return "Most less least has p < 0.05, but the verdict rests on the slope alone: two tests err more often."


@note
def clan_without_heterogeneity() -> str:
    return f"No heterogeneity was detected. {_GROUPS_ALWAYS_DIFFER}"


@note
def missing_assignments(*, units: int) -> str:
    return f"Left out for a missing assignment: {units:,}."


@note
def missing_outcomes(*, by_arm: dict[str, int]) -> str:
    counts = ", ".join(f"{units:,} in arm {arm}" for arm, units in by_arm.items())
    return f"Left out for a missing outcome: {counts}."


@note
def weights_of_zero(*, units: int) -> str:
    return f"Left out for a weight of zero: {units:,}."


@note
def sampling_weights(*, column: str) -> str:
    return f"Every figure is for the population that the sampling weights {column!r} describe."


@note
def strata_of_one_arm(*, units: int) -> str:
    return f"{units:,} units are in strata of one arm. They get predicted effects, but enter no test of effects."


@note
def unequal_propensities(*, lowest: float, highest: float) -> str:
    return f"The probability of treatment runs from {lowest:.0%} to {highest:.0%}; weights adjust for it."


@note
def screened_out(*, reasons: dict[str, str]) -> str:
    covariates = "; ".join(f"{name} ({reason})" for name, reason in reasons.items())
    return f"Screened out: {covariates}."


@note
def flagged_covariates(*, covariates: list[str]) -> str:
    return f"Units with missing values are kept, and those values filled in and flagged: {', '.join(covariates)}."


@note
def pilot_selection(*, kept: int, total: int) -> str:
    return f"The pilot forest kept {kept} of {total} covariates."


@note
def constant_predictions(*, splits: int) -> str:
    return f"In {splits} splits the learner predicted one effect for all, so groups were drawn by lot."


@note
def rule_beats_blanket(*, share: float) -> str:
    return f"This rule treats {_percent(share)} of the population. It beats both treating everyone and treating no one."


@note
def no_rule_beats_blanket(*, share: float, better: str) -> str:
    return (
        f"No rule was shown to beat treating everyone or no one. The one above, which treats {_percent(share)}, fits "
        f"the trial best, but may fit only its noise. Of those two, treating {better} looks better."
    )


@note
def gains_are_held_out() -> str:
    return (
        "Gains are net of costs, for each member of the population. They are those of rules chosen on half the trial "
        "and tested on the other half."
    )


@note
def targeting_gains(*, ranked_by: str, level: float, budget: float | None) -> str:
    limit = "" if budget is None else f" Both stop at a budget of {budget:g} for each member."
    return (
        f"Gains are net of costs, for each member of the population, from treating the top share by {ranked_by}, or a "
        f"share drawn at random.{limit} Each {100 * level:g}% interval is for its own share."
    )
