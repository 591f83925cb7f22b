"""Set up the held-out tests of a result."""

import numpy as np
import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.cross_fitting import CrossFitting
from bayesrct.heterogeneity.matching import common_units
from bayesrct.heterogeneity.scores import Scores
from bayesrct.heterogeneity.split_regressions import SplitRegressions

# Means over cross-fitted halves, or the published medians over splits. Both answer the same
# questions.
Tests = CrossFitting | SplitRegressions


def held_out_tests(
    tree: xr.DataTree, learner: str | None = None, by: xr.DataTree | None = None
) -> Tests:
    """The tests of this result's outcome, on units ranked by its own learner or by one
    of the result `by`.
    """
    ranker = tree if by is None else result.checked(by)
    if result.takes_medians(tree) and result.is_cross_fitted(tree) == result.is_cross_fitted(
        ranker
    ):
        return SplitRegressions(tree=tree, ranker=ranker, learner=learner)
    return cross_fitting_of(tree, learner, by)


def whole_trial(tree: xr.DataTree, learner: str | None = None) -> Tests:
    """What gives the average effect and each unit's, whichever the recipe: the scores,
    which 0.1.0 did not save.
    """
    return (
        cross_fitting_of(tree, learner)
        if result.is_cross_fitted(tree)
        else held_out_tests(tree, learner)
    )


def cross_fitting_of(
    tree: xr.DataTree, learner: str | None = None, by: xr.DataTree | None = None
) -> CrossFitting:
    """The tests on doubly robust scores."""
    ranker = tree if by is None else by
    if not (result.is_cross_fitted(tree) and result.is_cross_fitted(ranker)):
        raise NotApplicableError(
            "A result saved by bayesrct 0.1.0 lacks the scores and splits that this needs. Fit it "
            "again."
        )
    mine, theirs = common_units(tree, ranker)

    def of_units(name: str) -> np.ndarray:
        return result.values(tree, f"units/{name}")[mine]

    scores = Scores.of(
        of_units("outcome") - of_units("expected"),
        result.design_of(tree).take(mine),
        moderation=of_units("moderation"),
    )
    return CrossFitting(
        scores=scores,
        fold=result.values(ranker, "splits/fold")[:, theirs],
        proxy=result.predictions(ranker, "proxy", learner)[:, theirs],
        noise=result.values(ranker, f"units/{result.NOISE}")[theirs],
    )
