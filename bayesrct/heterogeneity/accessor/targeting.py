"""The methods of `.hte` on whom to treat."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

from bayesrct.core.words import Labels
from bayesrct.heterogeneity.accessor.base import HoldsResult
from bayesrct.heterogeneity.questions import policy, rate, targeting
from bayesrct.heterogeneity.rules import Policy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class TargetingMethods(HoldsResult):
    """Whom should the programme go to, and what is choosing worth?"""

    def targeting(
        self,
        *,
        cost: float | str = 0.0,
        value: float = 1.0,
        budget: float | None = None,
        shares: float | Sequence[float] | None = None,
        rule: str | None = None,
        lowest_first: bool = False,
        data: Any = None,
        learner: str | None = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """The gain from treating the top share of a ranking, measured on rows that did not make the
        ranking.

        Parameters
        ----------
        cost
            What treating one unit costs: a number, or a column that has a cost for every unit, the
            controls too.
        value
            The money that one unit of effect is worth. It is negative if a lower outcome is the
            good one.
        budget
            The money to spend for each member of the population, treated or not. Units are then
            ranked by benefit for each unit of cost, and not by benefit less cost, and treatment
            stops where the money runs out.
        shares
            The shares to offer treatment to. By default 0, 0.05, and so on up to 1.
        rule, lowest_first
            A column to rank by, in place of the predictions: highest first, or lowest. Missing
            values come last.
        data
            The frame of the fit, for a `cost` or `rule` that was no covariate.
        learner
            One of generic ML's learners.
        level
            The coverage of the intervals, each for its own share.

        Returns
        -------
        xarray.Dataset
            Along `share`, net of costs and for each member of the population: the `gain` over
            treating no one, with `se`, `lower` and `upper`; the gain from a lottery with the same
            places and budget, `at_random`; and their difference, `advantage`, with its own error
            and interval. `treated` is the share that the budget reaches, `spent` its cost, and
            `everyone` the gain from treating all. The curve's highest point flatters, since it was
            picked as such.

        References
        ----------
        Sverdrup, Wu, Athey and Wager, "Qini curves for multi-armed treatment rules".

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> half = forest.hte.targeting(cost=2.5).sel(share=0.5)
        >>> bool(half.advantage_lower > 0), float(half.spent.round(2))
        (True, 1.25)
        """
        return targeting.targeting(
            self._tree,
            cost=cost,
            value=value,
            budget=budget,
            shares=shares,
            rule=rule,
            lowest_first=lowest_first,
            data=data,
            learner=learner,
            level=level,
        )

    def plot_targeting(
        self,
        *,
        cost: float | str = 0.0,
        value: float = 1.0,
        budget: float | None = None,
        rule: str | None = None,
        lowest_first: bool = False,
        data: Any = None,
        learner: str | None = None,
        ax: "Axes | None" = None,
        labels: Labels | None = None,
        units: str | None = None,
    ) -> "Axes":
        """Plot the gain from treating each top share, beside treating at random and treating
        everyone.

        Parameters
        ----------
        cost, value, budget, rule, lowest_first, data, learner
            As for `targeting`.
        ax
            The axes to draw on. Pass those of an earlier plot to compare two rankings.
        labels, units
            What to show for any name, as a dict; and the outcome's units, as text.

        Returns
        -------
        matplotlib.axes.Axes
            The further the curve bows above the dashed line, the more the ranking is worth.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> forest.hte.plot_targeting(cost=2.5).get_xlabel()
        'Share treated'
        """
        from bayesrct.heterogeneity.plots import plot_targeting

        curve = self.targeting(
            cost=cost,
            value=value,
            budget=budget,
            rule=rule,
            lowest_first=lowest_first,
            data=data,
            learner=learner,
        )
        return plot_targeting(curve, ax=ax, labels=labels, units=units)

    def rate(
        self,
        weighting: str = "autoc",
        *,
        value: float = 1.0,
        rule: str | None = None,
        lowest_first: bool = False,
        data: Any = None,
        learner: str | None = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """Test whether a ranking beats chance, by the rank-weighted average treatment effect.

        Parameters
        ----------
        weighting
            "autoc" averages, over all shares, how far the top share's mean effect exceeds the
            average effect. It is the better test if a few gain much. "qini" weights each share by
            its size, and suits gradual differences.
        value, rule, lowest_first, data, learner
            As for `targeting`.
        level
            The coverage of the interval.

        Returns
        -------
        xarray.Dataset
            `estimate`, `se`, `lower` and `upper`, and the one-sided `p_value`. Zero is a ranking no
            better than chance, and a negative estimate one that is worse.

        References
        ----------
        Yadlowsky, Fleming, Shah, Brunskill and Wager, "Evaluating treatment prioritization rules
        via rank-weighted average treatment effects".

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> (
        ...     bool(forest.hte.rate().p_value < 0.05),
        ...     bool(forest.hte.rate(rule="age", lowest_first=True).p_value < 0.05),
        ... )
        (True, False)
        """
        return rate.rate(
            self._tree,
            weighting,
            value=value,
            rule=rule,
            lowest_first=lowest_first,
            data=data,
            learner=learner,
            level=level,
        )

    def policy(
        self,
        depth: int = 2,
        *,
        cost: float | str = 0.0,
        value: float = 1.0,
        columns: str | Sequence[str] | None = None,
        data: Any = None,
        n_jobs: int = -1,
    ) -> Policy:
        """The best rule for whom to treat that asks at most `depth` questions of each unit.

        Parameters
        ----------
        depth
            1, 2 or 3. The search is exact, so 3 is possible only for a few columns with few values.
        cost, value
            As for `targeting`.
        columns
            Those that the rule may use. By default, the covariates.
        data
            The frame of the fit, for a `cost` or any of the `columns` that was no covariate.
        n_jobs
            The number of threads. -1 uses every core.

        Returns
        -------
        Policy
            Print it to read the rule and its verdict. `.predict(frame)` gives booleans. `.value` is
            the net gain over treating no one, for each member of the population, on rows that did
            not choose the rule. `.gains` sets it against treating everyone and treating at random
            too, with intervals. Some tree always fits the trial best: adopt it only if
            `.beats_blanket`.

        References
        ----------
        Athey and Wager (2021), Econometrica 89.

        Examples
        --------
        >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
        >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
        >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
        >>> rule = forest.hte.policy(depth=1, cost=2.5)
        >>> rule.sentences, rule.beats_blanket
        (['Treat if age is above ...', 'Treat no one else.'], True)
        """
        return policy.policy(
            self._tree, depth, cost=cost, value=value, columns=columns, data=data, n_jobs=n_jobs
        )
