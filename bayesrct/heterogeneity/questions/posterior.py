"""The posterior of the held-out groups' effects, laid out as a fit whose sites are the groups."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy import linalg

from bayesrct.checks.conflict import conflict_of
from bayesrct.core.errors import InputError, listing
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.pooling import site_sd_prior
from bayesrct.design_based.subgroups.ranked import as_normal, pool_groups, spread_of_groups
from bayesrct.distributions.density import arguments, support
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.reading import as_distribution
from bayesrct.elicitation.about import DIFFERENCE, SD_OF_EFFECTS, check_about
from bayesrct.elicitation.elicited import ElicitedPrior, of_an_sd
from bayesrct.engines.draws import Settings, check_draws
from bayesrct.heterogeneity.cross_fitting import CrossFitting
from bayesrct.heterogeneity.inference import cross_fitting_of
from bayesrct.heterogeneity.named_subgroups import NamedSubgroup, read_subgroup
from bayesrct.heterogeneity.questions.blp import slope_test
from bayesrct.heterogeneity.questions.gates import group_labels, read_n_groups
from bayesrct.posterior.record import write_settings
from bayesrct.posterior.tree import SAMPLE

KIND = "ranked_groups"
_AVERAGE = "effect"
_MOST_GROUPS = 20


def posterior(
    tree: xr.DataTree,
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
    n_groups = read_n_groups(tree, n_groups, most=_MOST_GROUPS)
    given = _read_priors({} if priors is None else priors)
    keys = [key for key in given if key not in (_AVERAGE, SD_OF_EFFECTS)]
    check_draws(settings, values_per_draw=(n_groups + 2 * len(keys) + 1) ** 2)
    subgroups = {key: read_subgroup(tree, key, data) for key in keys}
    tests = cross_fitting_of(tree, learner)
    estimates, overlap = _estimate(tests, n_groups, subgroups)

    normal = as_normal(estimates)
    default = site_sd_prior(spread_of_groups(normal.value[:n_groups], normal.se[:n_groups]))
    sd_prior = given.get(SD_OF_EFFECTS, default)
    pooled = pool_groups(normal, sd_prior, overlap=overlap, ties=tests.ties(n_groups))
    # What is reported, as weights on the quantities: the average, each group and each difference.
    average = (np.arange(n_groups + len(keys)) < n_groups) / n_groups
    if SD_OF_EFFECTS not in given:
        # A user's prior on the SD may say that groups are alike, and so weight them by precision.
        pooled = pooled.benchmarked(average, normal)
    reported = np.vstack([average, np.eye(len(average))])
    contrasts = {_AVERAGE: average} | dict(zip(keys, reported[1 + n_groups :], strict=True))
    count = settings.chains * settings.draws
    rng = settings.rng(KIND)
    if informed := sorted(contrasts.keys() & given.keys()):
        rows = np.array([contrasts[key] for key in informed])
        pooled = pooled.under_priors(rows, [given[key] for key in informed], count, rng)
    sampled = pooled.draw(count, rng).reshape(settings.chains, settings.draws, -1)

    notes = _notes_on_groups(tree, n_groups, tests) + _notes_on_priors(given, default, subgroups)
    notes += _conflicts(given, contrasts, normal, tests)
    attrs = {
        "bayesrct_kind": KIND,
        "n_groups": n_groups,
        "settings": write_settings(settings),
        "notes": json.dumps(notes),
    }
    groups = {
        "/": xr.Dataset(attrs=attrs),
        "posterior": _labelled(sampled, n_groups, keys),
        "observed_data": _unpooled(estimates.combined(reported), n_groups, keys),
    }
    return xr.DataTree.from_dict(groups)


def _read_priors(priors: Mapping[str, Any]) -> dict[str, Distribution]:
    """The priors by key, checked."""
    if not isinstance(priors, Mapping):
        raise InputError(f"priors= must be a dict by key, such as {{{SD_OF_EFFECTS!r}: prior}}.")
    read = {}
    for written, prior in priors.items():
        key = str(written).strip()
        check_about(prior, put_on=key if key in (_AVERAGE, SD_OF_EFFECTS) else DIFFERENCE)
        is_elicited_sd = key == SD_OF_EFFECTS and isinstance(prior, ElicitedPrior)
        distribution = as_distribution(of_an_sd(prior) if is_elicited_sd else prior)
        known = arguments(distribution)
        fault = None
        if known is None or distribution.name == "LKJ":
            fault = "use an elicited prior, a number, or a usual distribution with plain arguments"
        elif "Mixture" not in distribution.name and any(one.size > 1 for one in known.values()):
            fault = "its arguments must be single numbers"
        elif key == SD_OF_EFFECTS and not is_elicited_sd and support(distribution)[0] < 0:
            fault = "an SD can't be negative, so use a prior such as HalfNormal, or set lower=0"
        if fault:
            raise InputError(f"The posterior can't honour {distribution} for {key!r}: {fault}.")
        read[key] = distribution
    return read


def _estimate(
    tests: CrossFitting, n_groups: int, subgroups: dict[str, NamedSubgroup]
) -> tuple[Estimates, np.ndarray | None]:
    """The groups' effects and the subgroups' differences, and how far each difference moves each
    group's effect.
    """
    if not subgroups:
        return tests.group_effects(n_groups), None
    sides = np.column_stack(
        [side for named in subgroups.values() for side in (named.inside, named.outside)]
    )
    effects = tests.group_effects(n_groups, sides)
    subtract = np.kron(np.eye(len(subgroups)), [1, -1])
    estimates = effects.combined(linalg.block_diag(np.eye(n_groups), subtract))

    # The part of a unit's effect that the differences imply is its least-squares fit to them.
    weights = tests.scores.weights
    multipliers = sides / (weights @ sides) @ subtract.T
    products = multipliers.T * weights @ multipliers
    if np.linalg.matrix_rank(products, rtol=1e-9) < len(subgroups):
        raise InputError(
            f"One of the differences {listing(subgroups)} follows from the others. Leave it out."
        )
    return estimates, tests.group_means(multipliers, n_groups) @ np.linalg.inv(products)


def _labelled(draws: np.ndarray, n_groups: int, keys: list[str]) -> xr.Dataset:
    effects = draws[..., :n_groups]
    table = xr.Dataset(
        {
            "effect": (SAMPLE, effects.mean(axis=-1)),
            "sample_effect": (SAMPLE, effects.mean(axis=-1)),
            "site_effect": ((*SAMPLE, "site"), effects),
            "effect_site_sd": (SAMPLE, effects.std(axis=-1)),
        },
        coords={
            "chain": np.arange(draws.shape[0]),
            "draw": np.arange(draws.shape[1]),
            "site": group_labels(n_groups),
        },
    )
    if keys:
        table["difference"] = (*SAMPLE, "subgroup"), draws[..., n_groups:]
        table = table.assign_coords(subgroup=keys)
    return table


def _unpooled(reported: Estimates, n_groups: int, keys: list[str]) -> xr.Dataset:
    """The held-out estimates, under the names of the summary's rows."""
    names = [
        _AVERAGE,
        *(f"group effect[{label}]" for label in group_labels(n_groups)),
        *(f"difference[{key}]" for key in keys),
    ]
    return xr.Dataset(
        {
            "unpooled": ("quantity", reported.value),
            "unpooled_se": ("quantity", reported.se),
        },
        coords={"quantity": names},
    )


def _notes_on_groups(tree: xr.DataTree, n_groups: int, tests: CrossFitting) -> list[str]:
    notes = [
        f"The {n_groups} groups are of equal size, and run from the units predicted to gain least "
        f"on {tree.attrs['outcome']} to those predicted to gain most. Each unit was ranked by a "
        "learner that never saw it."
    ]
    if tree.attrs["doubts"]:
        notes.insert(0, f"Warning: {tree.attrs['doubts']}")
    if not slope_test(tests)["found"]:
        notes.append(
            "No heterogeneity was detected. An SD is never negative, so its interval leaves out "
            "zero even if all units have one effect: read its upper end."
        )
    return notes


def _conflicts(
    given: dict[str, Distribution],
    contrasts: dict[str, np.ndarray],
    groups: Estimates,
    tests: CrossFitting,
) -> list[str]:
    """A note for each prior that the data contradict."""
    seen = {key: groups.combined(one[None]) for key, one in contrasts.items()}
    # The effect's rise for each SD of the ranking is about the SD of the groups' effects.
    seen[SD_OF_EFFECTS] = tests.effect_per_sd(ranked_by_other=False)
    return [
        str(note)
        for key, prior in given.items()
        for note in conflict_of(key, prior, seen[key].value[0], seen[key].se[0])
    ]


def _notes_on_priors(
    given: dict[str, Distribution], default: Distribution, subgroups: dict[str, NamedSubgroup]
) -> list[str]:
    notes = []
    if SD_OF_EFFECTS not in given:
        notes.append(
            f"The prior of {SD_OF_EFFECTS!r} is the default, {default}: its mean is the spread of "
            "the groups' estimates, with their standard error."
        )
    for key, prior in given.items():
        meaning = f", {subgroups[key].meaning}," if key in subgroups else ""
        notes.append(f"The prior of {key!r}{meaning} is {prior}.")
    return notes
