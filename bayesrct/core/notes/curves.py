"""Notes beneath the tables of quantile effects, of crossed subgroups and of the effect along a covariate."""

from bayesrct.core.notes import note


@note
def intervals_and_band(*, prob: float, points: str) -> str:
    return f"Each interval has a probability of {100 * prob:g}%. The band has that for all these {points} at once."


@note
def quantiles_compare_distributions() -> str:
    return "These are differences between the arms' distributions, and not any unit's own effect."


@note
def spike_in_every_site() -> str:
    return (
        "An effect with a median of zero is at a quantile that lies inside a spike of tied outcomes, such as zeros, in "
        "every site. The rest of its probability is for other sites, whose spikes may not reach as far."
    )


@note
def quantiles_ignore_prior() -> str:
    return "They rest on the data alone: your prior on the average effect does not act on them."


@note
def curve_is_spline(*, column: str, df: int) -> str:
    return (
        f"The curve is a spline in {column} with {df} degrees of freedom, which smooths over any sudden step. Units "
        "that differ in it differ in other ways too, so it need not be the cause of a larger effect."
    )


@note
def subgroups_shrunk() -> str:
    return "Each subgroup is shrunk towards what the others predict for it. The OLS columns use its own data alone."
