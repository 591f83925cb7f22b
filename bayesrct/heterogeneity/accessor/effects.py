"""The methods of `.hte` on the verdict, on each unit's effect, and on the fit."""

from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from bayesrct.core.words import Labels
from bayesrct.heterogeneity.accessor.base import HoldsResult
from bayesrct.heterogeneity.options import whole_number
from bayesrct.heterogeneity.questions import blp, fitting, predictions, projection, summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class EffectMethods(HoldsResult):
    """Do effects differ, and what is each unit's?"""

    def summary(self, *, learner: str | None = None) -> summary.Summary:
        """Say whether heterogeneity was found, with the main figures and what was left out.

        Parameters
        ----------
        learner
            One of generic ML's learners.

        Returns
        -------
        str
            The verdict in words; the average effect, the slope of `blp` and the ends of `gates`;
            and notes.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> print(forest.hte.summary())
        Causal forest for wealth: arm 1 against 0. 800 units in 40 clusters of branch.
        <BLANKLINE>
        Heterogeneity was found...
        """
        return summary.summarise(self._tree, learner=learner)

    def found(self, *, learner: str | None = None) -> bool:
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
        return blp.found(self._tree, learner=learner)

    def ate(self, *, level: float = 0.95) -> xr.Dataset:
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
        return blp.ate(self._tree, level=level)

    def blp(self, *, learner: str | None = None, level: float = 0.95) -> xr.Dataset:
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
        return blp.blp(self._tree, learner=learner, level=level)

    def cate(self, data: Any = None, *, learner: str | None = None) -> xr.DataArray:
        """Each unit's predicted effect, from trees or splits that never saw its cluster.

        Parameters
        ----------
        data
            Other rows to predict for, with a causal forest. Columns are matched by name.
        learner
            One of generic ML's learners.

        Returns
        -------
        xarray.DataArray
            Along `unit`, which has the frame's index. Predictions always vary, if only by noise:
            `found` says whether the variation is real.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> young, old = forest.hte.cate(pd.DataFrame({"age": [25, 55], "savings": 2.0})).values
        >>> bool(old > young)
        True
        """
        return predictions.cate(self._tree, data, learner=learner)

    def predict(self, data: Any = None, *, level: float = 0.95, n_jobs: int = -1) -> xr.Dataset:
        """A causal forest's effects with their standard errors.

        Parameters
        ----------
        data
            The rows to predict for, with columns matched by name. By default the trial's own, out
            of bag.
        level
            The coverage of the intervals.
        n_jobs
            The number of threads. -1 uses every core.

        Returns
        -------
        xarray.Dataset
            `estimate`, `se`, `lower` and `upper` along `unit`. The intervals cover the forest's
            smoothed effect, so they miss more often where the true effect peaks or jumps.

        References
        ----------
        Athey, Tibshirani and Wager (2019), Annals of Statistics 47, section 4.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> forest.hte.predict(homes.head(3)).to_pandas().shape
        (3, 4)
        """
        return predictions.predict(self._tree, data, level=level, n_jobs=n_jobs)

    def projection(self, terms: str = ".", data: Any = None, *, level: float = 0.95) -> xr.Dataset:
        """The best linear projection of the effect on some covariates.

        Parameters
        ----------
        terms
            The right side of a formula, such as `"age + female"` or `"C(region) * age"`. `.` is
            every covariate.
        data
            The frame of the fit, for any column that was no covariate.
        level
            The coverage of the intervals.

        Returns
        -------
        xarray.Dataset
            `estimate`, `se`, `lower`, `upper` and `p_value` along `term`: the coefficients that a
            regression would give if each unit's effect could be seen. The effect need not be
            linear. "Intercept" is the effect where every term is zero. Choose the terms before
            looking at `importance`, or the p-values are too small.

        References
        ----------
        Semenova and Chernozhukov (2021), The Econometrics Journal 24.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> bool(forest.hte.projection("age + savings").lower.sel(term="age") > 0)
        True
        """
        return projection.projection(self._tree, terms, data, level=level)

    def importance(self) -> xr.DataArray:
        """Each covariate's share of the splits near the trees' roots, largest first.

        Returns
        -------
        xarray.DataArray
            Along `covariate`; `selected` marks those in the final forest. The splits are the pilot
            forest's, or for generic ML those of a forest that imitates its predictions. It is no
            test: noise gets its share too, and a covariate with many values more than a binary one.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> forest.hte.importance().covariate.values.tolist()
        ['age', 'savings']
        """
        return fitting.importance(self._tree)

    def plot_importance(
        self, most: int = 15, *, ax: "Axes | None" = None, labels: Labels | None = None
    ) -> "Axes":
        """Plot the covariates that the trees split on most.

        Parameters
        ----------
        most
            The number of covariates to show.
        ax
            The axes to draw on. By default, new ones.
        labels
            What to show for any name, as a dict.

        Returns
        -------
        matplotlib.axes.Axes
            A bar for each covariate's `importance`, in grey if the pilot forest did not keep it.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> len(forest.hte.plot_importance().patches)
        2
        """
        from bayesrct.heterogeneity.plots import plot_importance

        return plot_importance(
            self.importance()[: whole_number("most", most, least=1)], ax=ax, labels=labels
        )

    def screened(self) -> pd.Series:
        """The covariates that were left out before fitting.

        Returns
        -------
        pandas.Series
            Each one's reason: it was mostly missing, near-constant, or a copy of another.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(400, seed=1).assign(year=2007)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + year", homes, **quick)
        >>> forest.hte.screened().to_dict()
        {'year': 'near-constant'}
        """
        return fitting.screened(self._tree)

    def learners(self) -> xr.Dataset:
        """Compare generic ML's learners.

        Returns
        -------
        xarray.Dataset
            Along `learner`. `blp_criterion` is the variance of effects that the prediction
            explains, and `best` marks the largest. `gates_criterion` is the mean squared effect of
            five groups. `degenerate_splits` counts the splits in which the learner predicted one
            effect for all.

        References
        ----------
        Chernozhukov, Demirer, Duflo and Fernández-Val, NBER working paper 24678.

        Examples
        --------
        >>> from sklearn.dummy import DummyRegressor
        >>> from sklearn.linear_model import Ridge
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> options = {"cluster": "branch", "n_splits": 2, "seed": 1, "n_jobs": 1}
        >>> result = rct.generic_ml(
        ...     "wealth ~ age", homes, learners=[DummyRegressor(), Ridge()], **options
        ... )
        >>> result.hte.learners().best.to_pandas().to_dict()
        {'DummyRegressor': False, 'Ridge': True}
        """
        return fitting.learners(self._tree)
