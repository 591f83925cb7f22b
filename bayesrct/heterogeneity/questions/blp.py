"""The average effect, the best linear predictor of the effect from its prediction, and
the verdict on that.
"""

import xarray as xr

from bayesrct.heterogeneity.inference import Tests, held_out_tests, whole_trial
from bayesrct.heterogeneity.tables import ROW, labelled, one_sided_p


def ate(tree: xr.DataTree, *, level: float = 0.95) -> xr.Dataset:
    """The doubly robust average effect, from all units and the design's probabilities of
    treatment.

    Parameters
    ----------
    level
        The coverage of the interval.

    Returns
    -------
    xarray.Dataset
        `estimate`, `se`, `lower`, `upper` and `p_value`. The covariates sharpen it, and can't
        bias it.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> bool(forest.hte.ate().lower > 0)
    True
    """
    return whole_trial(tree).ate(level).squeeze(ROW)


def blp(tree: xr.DataTree, *, learner: str | None = None, level: float = 0.95) -> xr.Dataset:
    """The best linear predictor of the effect from its held-out prediction.

    Parameters
    ----------
    learner
        One of generic ML's learners.
    level
        The coverage of the intervals.

    Returns
    -------
    xarray.Dataset
        `estimate`, `se`, `lower`, `upper` and a two-sided `p_value` along `term`. "ate" is the
        average effect. "het" is the slope: 0 if the prediction says nothing, 1 if it is
        calibrated, above 1 if too cautious.

    References
    ----------
    Chernozhukov, Demirer, Duflo and Fernández-Val, NBER working paper 24678.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> bool(forest.hte.blp().lower.sel(term="het") > 0)
    True
    """
    return labelled(held_out_tests(tree, learner).blp(level), "term", ["ate", "het"])


def found(tree: xr.DataTree, *, learner: str | None = None) -> bool:
    """Whether heterogeneity was found.

    Parameters
    ----------
    learner
        One of generic ML's learners.

    Returns
    -------
    bool
        True if the slope of `blp` is positive, with a one-sided p-value below 0.05: half the
        table's. With `recipe="published"`, the table's own must be below 0.05. False is no
        proof of one effect for all.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> forest.hte.found()
    True
    """
    return bool(slope_test(held_out_tests(tree, learner))["found"])


def slope_test(tests: Tests) -> xr.Dataset:
    """The slope of the effect on its prediction, with whether heterogeneity was `found`.

    This one test gives the verdict, so that it keeps its level: is the slope positive?
    """
    slope = tests.blp(level=0.95).isel({ROW: 1})
    return slope.assign(found=one_sided_p(slope) < tests.significance)
