"""The best shallow tree for whom to treat, and what such a tree gains on rows that did
not choose it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, LimitError
from bayesrct.core.progress import progress_bar
from bayesrct.design_based.estimates import Estimates
from bayesrct.distributions.arguments import money_per_effect, whole_number
from bayesrct.heterogeneity import tree_search
from bayesrct.heterogeneity.candidates import Candidate, Candidates
from bayesrct.heterogeneity.columns import BaselineColumn, read_baseline_columns, read_costs
from bayesrct.heterogeneity.cross_fitting import centred_in_folds, mean_over_splits
from bayesrct.heterogeneity.inference import cross_fitting_of
from bayesrct.heterogeneity.options import workers
from bayesrct.heterogeneity.rules import AT_RANDOM, EVERYONE, NO_ONE, Condition, Policy
from bayesrct.heterogeneity.scores import Scores
from bayesrct.heterogeneity.tables import labelled, table_of
from bayesrct.heterogeneity.tree_search import Leaf, Split
from bayesrct.heterogeneity.trees import map_on_threads

MAX_DEPTH = 3
# In the steps of `tree_search.work`: a few minutes.
MAX_WORK = 5e10


def policy(
    tree: xr.DataTree,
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
    depth = whole_number("depth", depth, least=1)
    if depth > MAX_DEPTH:
        raise LimitError(
            f"depth={depth} is past the limit of {MAX_DEPTH}. For a finer rule, rank by cate()."
        )
    threads = workers(n_jobs)
    cross_fitting = cross_fitting_of(tree)
    scores = cross_fitting.scores.net(
        value=money_per_effect(value), cost=read_costs(tree, cost, data)
    )
    allowed = read_baseline_columns(tree, columns, data)
    search = _Search(Candidates(allowed), scores, depth=depth)
    search.check_work(n_halves=2 * len(cross_fitting.fold))

    with progress_bar(len(cross_fitting.fold), "Testing rules") as bar:

        def test(fold: np.ndarray) -> Estimates:
            gains = _gains(scores, search.treats_held_out(fold), fold)
            bar.update()
            return gains

        gains = mean_over_splits(map_on_threads(test, cross_fitting.fold, threads=threads))

    best = tree_search.best_tree(
        search.codes, search.reward, rows=search.is_counted, depth=depth, threads=threads
    )
    clauses = _clauses(best, search.candidates, allowed, rows=search.is_counted)
    used = sorted({condition.column for clause in clauses for condition in clause})
    return Policy._of(
        labelled(table_of(gains, level=0.95), "against", [NO_ONE, EVERYONE, AT_RANDOM]),
        clauses=clauses,
        codings={position: allowed[position].coding for position in used},
        sentences=_sentences(clauses, allowed),
        share=float(scores.weights @ tree_search.treats(best, search.codes)),
    )


class _Search:
    """The search for trees on all rows, or on half of them.

    A row's `reward` is its weight times its score.
    """

    def __init__(self, candidates: Candidates, scores: Scores, *, depth: int) -> None:
        self._source = candidates
        self._weights = scores.weights
        self._scores = scores.values()
        self._depth = depth
        self.reward = self._weights * self._scores
        self.is_counted = self._weights > 0
        self.candidates = candidates.given(self._scores, self._weights)
        if not self.candidates:
            raise InputError(
                "None of these columns has two common values, so no rule can split on them."
            )
        self.codes = np.array([candidate.codes for candidate in self.candidates])

    def check_work(self, *, n_halves: int) -> None:
        """Refuse a search that would take more than a few minutes."""
        coarse = np.array([candidate.coarse[::2] for candidate in self.candidates])
        of_half = tree_search.work(coarse, depth=self._depth)
        work = tree_search.work(self.codes, depth=self._depth) + n_halves * of_half
        if work > MAX_WORK:
            raise LimitError(
                f"The exact search for a tree of depth {self._depth} would take about {work:.0e} "
                f"steps; the limit is {MAX_WORK:.0e}. Lower depth=, name fewer columns=, or round "
                "them to fewer values."
            )

    def treats_held_out(self, fold: np.ndarray) -> np.ndarray:
        """Mark the units that the tree of the other half treats."""
        is_treated = np.empty(len(fold), bool)
        for half in (0, 1):
            held_out = fold == half
            is_treated[held_out] = self._treats(known=self.is_counted & ~held_out)[held_out]
        return is_treated

    def _treats(self, known: np.ndarray) -> np.ndarray:
        """A hundred exact searches would be slow.

        So coarse codes choose the columns, and exact ones the thresholds.
        """
        candidates = self._source.given(self._scores, self._weights * known)
        codes = np.array([candidate.coarse for candidate in candidates])
        tree = tree_search.best_tree(codes, self.reward, rows=known, depth=self._depth)
        chosen = sorted(tree_search.candidates_of(tree))
        if chosen and self._depth <= 2:
            codes = np.array([candidates[at].codes for at in chosen])
            tree = tree_search.best_tree(codes, self.reward, rows=known, depth=self._depth)
        return tree_search.treats(tree, codes)


def _gains(scores: Scores, is_treated: np.ndarray, fold: np.ndarray) -> Estimates:
    """The gains over treating no one, everyone, and the same share of each half at random."""
    treated = is_treated.astype(float)
    multipliers = np.column_stack(
        [treated, treated - 1, centred_in_folds(treated, weights=scores.weights, fold=fold)]
    )
    # Against a blanket rule the share treated varies between samples too, and carries the average
    # benefit with it.
    return scores.mean_of(multipliers, explained=np.array([0.0, 0.0, scores.average]))


def _clauses(
    tree: Leaf | Split,
    candidates: list[Candidate],
    columns: list[BaselineColumn],
    *,
    rows: np.ndarray,
) -> list[list[Condition]]:
    """For each leaf that treats, the conditions on the way to it, with one for each column."""
    if isinstance(tree, Leaf):
        return [[]] if tree.treats else []
    candidate = candidates[tree.candidate]
    conditions = candidate.conditions(columns[candidate.position], tree.threshold, rows)
    goes_left = candidate.codes <= tree.threshold
    clauses = []
    for condition, branch, side in zip(
        conditions, (tree.left, tree.right), (goes_left, ~goes_left), strict=True
    ):
        for below in _clauses(branch, candidates, columns, rows=rows & side):
            first = condition
            for other in below:
                if other.column == condition.column:
                    first = first.and_also(other)
            clauses.append([first, *(other for other in below if other.column != condition.column)])
    return clauses


def _sentences(clauses: list[list[Condition]], columns: list[BaselineColumn]) -> list[str]:
    if not clauses:
        return ["Treat no one."]
    if clauses == [[]]:
        return ["Treat everyone."]
    sentences = []
    for clause in clauses:
        parts = [
            one.words(columns[one.column].coding, columns[one.column].values) for one in clause
        ]
        sentences.append(f"Treat if {', and '.join(parts)}.")
    return [*sentences, "Treat no one else."]
