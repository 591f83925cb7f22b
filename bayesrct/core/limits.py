"""Stated limits, checked before the memory is asked for."""

from bayesrct.core.errors import LimitError

MAX_ARMS = 60
MAX_WAVES = 60
MAX_COLUMNS = 500
# The columns that a lasso chooses from. Those chosen count towards `MAX_COLUMNS`.
MAX_CANDIDATES = 5000
MAX_SUBGROUPS = 200
# Of an ordinal outcome.
MAX_LEVELS = 200
# Of all arms' survival curves together, whose covariance is factorised.
MAX_CURVE_STEPS = 4000
MAX_SITE_REFITS = 200
MAX_CELLS = 200_000_000
# Past this, the draws of strata and cluster effects are left out of a result; they are integrated
# out all the same.
MAX_GROUP_DRAWS = 50_000_000


def check_cells(cells: int, what: str, remedy: str) -> None:
    """Refuse to build an array of more than `MAX_CELLS` numbers."""
    if cells > MAX_CELLS:
        raise LimitError(
            f"{what} would hold {cells:,} numbers ({cells * 8 / 1e9:.1f} GB); the limit is "
            f"{MAX_CELLS:,}. {remedy}"
        )
