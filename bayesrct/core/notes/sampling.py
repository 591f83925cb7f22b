"""Notes on the sampler."""

from bayesrct.core.notes import note


@note
def not_converged(*, rhat: float, max_rhat: float, ess: float, min_ess: float, divergences: int) -> str:
    faults = []
    if rhat >= max_rhat:
        faults.append(f"R-hat reaches {rhat:.3f} (wanted: under {max_rhat})")
    if ess < min_ess:
        faults.append(f"bulk ESS falls to {ess:.0f} (wanted: over {min_ess})")
    if divergences:
        faults.append(f"{divergences} transitions diverged")
    return (
        f"THE FIT HAS NOT CONVERGED: {'; '.join(faults)}. Its intervals and probabilities may be wrong. "
        "Fit again with more draws=, or with tighter priors on the SDs."
    )
