"""Whether those who gain most on one outcome gain more, or less, on another.

Two forests' predictions are no guide: noise that the outcomes share makes them agree where no
effect varies. So each ranking is set against scores that its learner never saw.
"""

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.inference import cross_fitting_of
from bayesrct.heterogeneity.tables import ROW, SIGNIFICANCE, one_sided_p, table_of


def compare_gains(tree: xr.DataTree, other: xr.DataTree, *, level: float = 0.95) -> xr.Dataset:
    """Do those who gain most on one outcome gain less on the other?

    Each outcome's held-out prediction ranks the units in turn. The verdict needs a ranking
    that predicts both its own outcome's effect and the other's.

    Parameters
    ----------
    other
        The result for another outcome, on the same units. Higher values of each outcome are
        taken to be gains.
    level
        The coverage of the intervals.

    Returns
    -------
    xarray.Dataset
        Along `ranked_by` and `outcome`: how much the effect on that outcome rises for each SD
        of the predicted gain, as `estimate`, `se`, `lower`, `upper` and `p_value`. `verdict` is
        "trade-off", "together" or "not shown", by a test at 5% whose p-value is `p_verdict`.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(2000, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> spending = rct.causal_forest("expenditure ~ age + savings", homes, **quick)
    >>> forest.hte.compare_gains(spending).verdict.item()
    'trade-off'
    """
    trees = [tree, result.checked(other)]
    outcomes = [one.attrs["outcome"] for one in trees]
    if outcomes[0] == outcomes[1]:
        raise InputError(f"Both results are for {outcomes[0]!r}. Give that of another outcome.")

    def slope(measured: xr.DataTree, ranker: xr.DataTree) -> xr.Dataset:
        tests = cross_fitting_of(measured, by=ranker)
        estimates = tests.effect_per_sd(ranked_by_other=measured is not ranker)
        return table_of(estimates, level).squeeze(ROW)

    slopes = [[slope(measured, ranker) for measured in trees] for ranker in trees]
    own = [slopes[0][0], slopes[1][1]]
    crossed = [slopes[0][1], slopes[1][0]]
    # A ranking must pass both tests, so its p-value is the larger (Berger 1982). Either of the two
    # rankings may do so, which doubles it.
    of_rankings = np.maximum([one_sided_p(row) for row in own], [row["p_value"] for row in crossed])
    best = int(np.argmin(of_rankings))
    p_value = min(2 * of_rankings[best], 1.0)
    verdict = "not shown"
    if p_value < SIGNIFICANCE:
        verdict = "trade-off" if crossed[best]["estimate"] < 0 else "together"

    table = xr.concat([xr.concat(row, "outcome") for row in slopes], "ranked_by")
    table = table.assign_coords(ranked_by=outcomes, outcome=outcomes)
    words = _in_words(verdict, ranked_by=outcomes[best], other=outcomes[1 - best])
    return table.assign(verdict=verdict, p_verdict=p_value).assign_attrs(notes=words)


def _in_words(verdict: str, *, ranked_by: str, other: str) -> str:
    if verdict == "not shown":
        return (
            "Neither ranking was shown to predict the effects on both outcomes. That does not "
            "prove that the gains are unrelated: the intervals say what could have been missed."
        )
    direction = "less" if verdict == "trade-off" else "more"
    return (
        f"Units predicted to gain more on {ranked_by} did so, and gained {direction} on {other}, "
        "in data that the prediction never saw. A gain here is a rise in the outcome."
    )
