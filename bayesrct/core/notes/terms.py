"""Notes on what `winsorize(...)` and `lasso(...)` did."""

from bayesrct.core.errors import listing
from bayesrct.core.notes import note


@note
def winsorised_outcome(*, outcome: str, lower: float | None, upper: float | None, below: int, above: int) -> str:
    changes = []
    if lower is not None:
        changes.append(f"values below {lower:,.7g} are raised to it ({below:,} of them)")
    if upper is not None:
        changes.append(f"values above {upper:,.7g} are lowered to it ({above:,} of them)")
    if lower is None or upper is None:
        changes.append(f"the {'lower' if lower is None else 'upper'} end is left as it is")
    return (
        f"The effect is on the winsorised outcome, {outcome}, and leaves out any effect beyond the cut. All arms "
        f"share the cut: {', and '.join(changes)}."
    )


@note
def lasso_choice(*, chosen: list[str], candidates: int) -> str:
    if not chosen:
        return f"Post-double selection by the lasso chose none of its {candidates:,} candidates."
    names = listing(chosen, most=len(chosen))
    return f"Post-double selection by the lasso chose {len(chosen):,} of its {candidates:,} candidates: {names}."
