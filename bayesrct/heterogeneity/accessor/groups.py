"""The methods of `.hte` on groups sorted by their predicted effect."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.core.words import Labels
from bayesrct.engines.draws import Settings
from bayesrct.heterogeneity.accessor.base import HoldsResult
from bayesrct.heterogeneity.questions import (
    blp,
    clan,
    compare_gains,
    gates,
    pooled_gates,
    posterior,
)
from bayesrct.heterogeneity.questions.gates import Contrasts
from bayesrct.heterogeneity.questions.predictions import cate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class GroupMethods(HoldsResult):
    """How much do effects differ, and who gains most?"""

    def gates(
        self,
        n_groups: int = 5,
        *,
        contrasts: Contrasts = (),
        by: xr.DataTree | None = None,
        learner: str | None = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """Average effects in groups of equal size, sorted by their held-out prediction.

        Parameters
        ----------
        n_groups
            The number of groups.
        contrasts
            Rows beyond "top-bottom": pairs such as `[(4, 2)]` for group 4 less group 2, or weights
            by label, such as `{"top-rest": [-0.25, -0.25, -0.25, -0.25, 1]}`.
        by
            Another outcome's result on the same units. Its groups are used, which shows a
            trade-off: this outcome's effect on those who gain most and least in the other.
        learner
            One of generic ML's learners.
        level
            The coverage of the intervals.

        Returns
        -------
        xarray.Dataset
            `estimate`, `se`, `lower`, `upper` and `p_value` along `group`: from "1", predicted to
            gain least, up; then "top-bottom". They come from the groups' outcomes, so they are
            right even where the prediction is poor.

        References
        ----------
        Chernozhukov, Demirer, Duflo and Fernández-Val, NBER working paper 24678.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> forest.hte.gates(3, contrasts=[(2, 1)]).group.values.tolist()
        ['1', '2', '3', 'top-bottom', '2-1']
        """
        return gates.gates(
            self._tree, n_groups, contrasts=contrasts, by=by, learner=learner, level=level
        )

    def plot_gates(
        self,
        n_groups: int = 5,
        *,
        by: xr.DataTree | None = None,
        learner: str | None = None,
        predictions: bool = False,
        ax: "Axes | None" = None,
        labels: Labels | None = None,
        units: str | None = None,
    ) -> "Axes":
        """Plot the groups' effects around the average effect.

        Parameters
        ----------
        n_groups, by, learner
            As for `gates`.
        predictions
            Add a box plot of the predicted effects in each group, as in Figure 1 of Chowdhury,
            Ceballos-Sierra and Sulaiman. The boxes show how predictions vary, and not how sure they
            are.
        ax
            The axes to draw on. By default, new ones.
        labels, units
            What to show for any name, as a dict; and the outcome's units, as text.

        Returns
        -------
        matplotlib.axes.Axes
            Points that climb from left to right mean that the prediction ranks units well.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> forest.hte.plot_gates().get_ylabel()
        'Effect on wealth'
        """
        from bayesrct.heterogeneity.plots import plot_gates

        if predictions and by is not None:
            raise InputError(
                "predictions=True draws this outcome's own groups, so it can't be combined with "
                "by=."
            )
        table = self.gates(n_groups, by=by, learner=learner)
        predicted = cate(self._tree, None, learner=learner) if predictions else None
        return plot_gates(
            table, blp.ate(self._tree), ax=ax, predictions=predicted, labels=labels, units=units
        )

    def posterior(
        self,
        priors: Mapping[str, Any] | None = None,
        *,
        n_groups: int = 5,
        data: Any = None,
        learner: str | None = None,
        seed: int | None = None,
        draws: int = 1000,
        chains: int = 4,
    ) -> xr.DataTree:
        """A posterior for the effects of the groups that `gates` estimates.

        The groups are pooled towards a trend along their order, as far as their correlated errors
        warrant. The data say how steep that trend is, and which way it runs.

        Parameters
        ----------
        priors
            By key. `"sd(effect)"` is the SD of the groups' effects, and `"effect"` their average.
            A column of two values, such as `"female"`, is the effect at its higher value less that
            at its lower. `"region[north]"` is the effect in that level less that in the others.
        n_groups, learner
            As for `gates`, with at most 20 groups.
        data
            The frame of the fit, for a subgroup whose column was no covariate.
        seed, draws, chains
            As for `rct.fit`. The draws are independent.

        Returns
        -------
        xarray.DataTree
            A fit, in which each group is a site: from "1", predicted to gain least. Start with
            `.rct.summary()`. `prob_exceeds` and `cost_benefit` take `of="sites"`, `site_sd` says
            how much effects differ, and `share_worth_treating` for how many the programme pays.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> groups = forest.hte.posterior(seed=1)
        >>> bool(groups.rct.prob_exceeds(2.0, of="sites").sel(site="5") > 0.95)
        True
        """
        settings = Settings(seed=seed, draws=draws, chains=chains)
        return posterior.posterior(
            self._tree, priors, settings, n_groups=n_groups, data=data, learner=learner
        )

    def pooled_gates(
        self,
        threshold: float | Sequence[float] = 0.0,
        *,
        n_groups: int = 5,
        scale: float | None = None,
        learner: str | None = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """The groups' effects partially pooled, and each one's posterior probability of exceeding a
        threshold.

        The GATES estimates are normal around the groups' effects, with their full covariance,
        widened to match their t intervals. The effects are normal around a mean with a flat prior.
        `posterior` also allows for the groups' order, and takes priors.

        Parameters
        ----------
        threshold
            One effect or several, in the outcome's units.
        n_groups, learner, level
            As for `gates`.
        scale
            That of the half-normal prior on the SD between groups. By default, the root of the
            estimates' variance plus their mean squared error.

        Returns
        -------
        xarray.Dataset
            Along `group`: the `unpooled` estimate; the posterior's `mean`, `sd`, `lower` and
            `upper`; and `prob_exceeds`. `between_sd` is the posterior mean of the SD between
            groups.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> bool(forest.hte.pooled_gates(2.0).prob_exceeds.sel(group="5") > 0.95)
        True
        """
        return pooled_gates.pooled_gates(
            self._tree, threshold, n_groups=n_groups, scale=scale, learner=learner, level=level
        )

    def clan(
        self,
        columns: str | Sequence[str] | None = None,
        data: Any = None,
        *,
        n_groups: int = 5,
        learner: str | None = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """Who is in the top group and who in the bottom: each column's mean in the two, and their
        difference.

        Parameters
        ----------
        columns
            By default, the covariates. A category gives a row for each level.
        data
            The frame of the fit, for any column that was no covariate.
        n_groups, learner, level
            As for `gates`.

        Returns
        -------
        xarray.Dataset
            Along `covariate`: the means `top` and `bottom`, and their difference as `estimate`,
            `se`, `lower`, `upper` and `p_value`. `p_adjusted` is Holm's over the columns shown, and
            `sd` is each column's SD. Read it only where heterogeneity was `found`. It describes the
            groups, and says nothing of what causes their effects.

        References
        ----------
        Chernozhukov, Demirer, Duflo and Fernández-Val, NBER working paper 24678.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> bool(forest.hte.clan("wage_income", homes).estimate > 0)
        True
        """
        return clan.clan(self._tree, columns, data, n_groups=n_groups, learner=learner, level=level)

    def compare_gains(self, other: xr.DataTree, *, level: float = 0.95) -> xr.Dataset:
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
        return compare_gains.compare_gains(self._tree, other, level=level)

    def trade_off(
        self,
        other: xr.DataTree,
        columns: str | Sequence[str] | None = None,
        data: Any = None,
        *,
        n_groups: int = 5,
        level: float = 0.95,
    ) -> xr.Dataset:
        """Two outcomes' CLAN side by side.

        Parameters
        ----------
        other
            The result for another outcome.
        columns, data, n_groups, level
            As for `clan`. By default, the covariates that both results have.

        Returns
        -------
        xarray.Dataset
            The tables of `clan`, along `outcome`. Opposite signs mean that the two outcomes' top
            gainers are different people. `found` says for which outcome that can be read at all.
            `compare_gains` tests the trade-off.

        References
        ----------
        Chowdhury, Ceballos-Sierra and Sulaiman, "Grow the pie or have it?", Table A3.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> spending = rct.causal_forest("expenditure ~ age + savings", homes, **quick)
        >>> np.sign(
        ...     forest.hte.trade_off(spending).estimate.sel(covariate="age")
        ... ).to_pandas().to_dict()
        {'wealth': 1.0, 'expenditure': -1.0}
        """
        return clan.trade_off(self._tree, other, columns, data, n_groups=n_groups, level=level)

    def plot_clan(
        self,
        columns: str | Sequence[str] | None = None,
        data: Any = None,
        *,
        other: xr.DataTree | None = None,
        n_groups: int = 5,
        ax: "Axes | None" = None,
        labels: Labels | None = None,
    ) -> "Axes":
        """Plot how the top and bottom groups differ.

        Parameters
        ----------
        columns, data, n_groups
            As for `clan`. By default, the 15 most important covariates.
        other
            Another outcome's result, to draw beside this one.
        ax
            The axes to draw on. By default, new ones.
        labels
            What to show for any name, as a dict.

        Returns
        -------
        matplotlib.axes.Axes
            Each difference in SDs of its column. Points are hollow where no heterogeneity was
            found.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> [label.get_text() for label in forest.hte.plot_clan().get_yticklabels()]
        ['age', 'savings']
        """
        from bayesrct.heterogeneity.plots import plot_clan

        return plot_clan(
            clan.table_to_plot(self._tree, columns, data, other=other, n_groups=n_groups),
            ax=ax,
            labels=labels,
        )
