"""What a page for outsiders says in place of a note that could tell of one person."""

from bayesrct.core.notes import note


@note
def winsorised_without_cuts() -> str:
    return "The most extreme outcomes were capped, at the same cut in all arms. Any effect beyond the cut is left out."


@note
def notes_withheld(*, count: int) -> str:
    return f"Notes left out because they name small groups: {count}. The analyst has them, in the fit's summary."
