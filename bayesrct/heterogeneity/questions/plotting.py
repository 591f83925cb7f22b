"""The plots of `.hte`: each asks its question, and hands the answer to `plots`.

That module loads matplotlib, and so is imported only when something is drawn.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.core.keywords import keywords_for
from bayesrct.core.words import Labels
from bayesrct.distributions.arguments import whole_number
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.questions.blp import ate
from bayesrct.heterogeneity.questions.clan import clan, trade_off
from bayesrct.heterogeneity.questions.fitting import importance
from bayesrct.heterogeneity.questions.gates import gates
from bayesrct.heterogeneity.questions.predictions import cate
from bayesrct.heterogeneity.questions.targeting import targeting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PLOTTED = 15


def plot_importance(
    tree: xr.DataTree, most: int = 15, *, ax: "Axes | None" = None, labels: Labels | None = None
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
    from bayesrct.heterogeneity import plots

    shares = importance(tree)[: whole_number("most", most, least=1)]
    return plots.plot_importance(shares, ax=ax, labels=labels)


def plot_gates(
    tree: xr.DataTree,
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
    from bayesrct.heterogeneity import plots

    if predictions and by is not None:
        raise InputError(
            "predictions=True draws this outcome's own groups, so it can't be combined with by=."
        )
    table = gates(tree, n_groups, by=by, learner=learner)
    predicted = cate(tree, learner=learner) if predictions else None
    return plots.plot_gates(
        table, ate(tree), ax=ax, predictions=predicted, labels=labels, units=units
    )


def plot_clan(
    tree: xr.DataTree,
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
    from bayesrct.heterogeneity import plots

    if columns is None:
        shared = result.covariates_of(tree if other is None else result.checked(other))
        by_importance = importance(tree)["covariate"].to_numpy().tolist()
        columns = [name for name in by_importance if name in shared][:_MOST_PLOTTED]
    if other is None:
        table = clan(tree, columns, data, n_groups=n_groups)
    else:
        table = trade_off(tree, other, columns, data, n_groups=n_groups)
    return plots.plot_clan(table, ax=ax, labels=labels)


def plot_targeting(
    tree: xr.DataTree,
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
    from bayesrct.heterogeneity import plots

    curve = targeting(tree, **keywords_for(targeting, locals()))
    return plots.plot_targeting(curve, ax=ax, labels=labels, units=units)
