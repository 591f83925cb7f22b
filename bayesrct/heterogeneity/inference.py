"""Set up the held-out tests of a result."""

import numpy as np
import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.cross_fitting import CrossFitting
from bayesrct.heterogeneity.matching import common_units
from bayesrct.heterogeneity.scores import Scores
from bayesrct.heterogeneity.split_regressions import SplitRegressions

# Both answer the same questions. The second serves results that bayesrct 0.1.0 saved.
Tests = CrossFitting | SplitRegressions


def held_out_tests(tree: xr.DataTree, learner: str | None = None, by: xr.DataTree | None = None) -> Tests:
    """The tests of this result's outcome, on units ranked by its own learner or by one of the result `by`."""
    ranker = tree if by is None else result.checked(by)
    if result.is_cross_fitted(tree) or result.is_cross_fitted(ranker):
        return cross_fitting_of(tree, learner, by)
    position = ranker["splits"].attrs["best"] if learner is None else result.learner_position(ranker, learner)
    return SplitRegressions(tree=tree, ranker=ranker, learner=int(position))


def cross_fitting_of(tree: xr.DataTree, learner: str | None = None, by: xr.DataTree | None = None) -> CrossFitting:
    """The tests on doubly robust scores. Without a `learner`, all predictions are averaged."""
    ranker = tree if by is None else by
    if not (result.is_cross_fitted(tree) and result.is_cross_fitted(ranker)):
        raise NotApplicableError(
            "A result saved by bayesrct 0.1.0 lacks the scores and splits that this needs. Fit it again."
        )
    mine, theirs = common_units(tree, ranker)
    proxies = result.values(ranker, "splits/proxy")
    if learner is not None:
        proxies = proxies[[result.learner_position(ranker, learner)]]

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
        proxy=proxies.mean(axis=0)[:, theirs],
        noise=result.values(ranker, f"units/{result.NOISE}")[theirs],
    )
