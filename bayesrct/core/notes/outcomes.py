"""Notes on ordinal and survival outcomes."""

from bayesrct.core.errors import listing
from bayesrct.core.notes import note


@note
def scored_levels(*, labels: list[str]) -> str:
    return f"The effect is on the mean score, where {labels[0]!r} counts as 1 and {labels[-1]!r} as {len(labels)}."


@note
def restricted_mean(*, horizon: float, events: int, censored: int) -> str:
    return (
        f"The effect is on mean survival time up to {horizon:g}. By then {events:,} units had the event, "
        f"and {censored:,} were censored."
    )


@note
def few_followed(*, arms: list[str], fewer_than: int) -> str:
    return (
        f"FEW WERE FOLLOWED TO THE HORIZON: under {fewer_than} in the arm {listing(arms)}, where others were censored. "
        "The end of its curve rests on them, and the interval may be too narrow. Choose an earlier horizon."
    )


@note
def sites_end_early(*, sites: list[str]) -> str:
    return (
        f"In the site {listing(sites)}, an arm's follow-up ends before the horizon. From then on it is taken to have "
        "the hazard of that arm in all sites."
    )


@note
def strata_end_early(*, count: int) -> str:
    return (
        f"In {count:,} of the strata, an arm's follow-up ends before the horizon. From then on it is taken to have the "
        "hazard of that arm in all strata. If they differ, choose an earlier horizon."
    )


@note
def marginal_ratio(*, ratio: str) -> str:
    return (
        f"The {ratio} compares whole arms, with no covariate held fixed. It is taken to be the same throughout, which "
        "the effect does not rely on."
    )
