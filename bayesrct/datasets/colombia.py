"""A simulated trial with the design of the Colombian export programme.

No real firm or expert is in it.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesrct.core.keywords import checks_keywords
from bayesrct.distributions.arguments import number

_FIRMS = 200
_STRATUM_SIZES = [4] * 46 + [2] * 8
_TAKE_UP = 0.83
_YEARS = ("2019", "2020")
_LAGS = ("lag1", "lag2", "lag3", "lag4", "lag5")
_EXPERTS = {"academics": 12, "firms": 10, "policymakers": 8}
_STONES = 20


class _Belief(NamedTuple):
    """A question's bin edges, each group's centre in the order of `_EXPERTS`, and an
    expert's typical SD.
    """

    edges: tuple[float, ...]
    centres: tuple[float, float, float]
    sd: float


_POINTS = (-np.inf, -0.2, -0.1, -0.05, 0, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, np.inf)
_COUNTS = (-np.inf, -3, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 5, 10, np.inf)
_PERCENT = (-np.inf, -50, -20, -10, -5, 0, 5, 10, 15, 20, 30, 50, 100, np.inf)
# The centres are the medians in the paper's Table 3 and section 5.1, except for rho's, which it
# does not print.
_BELIEFS = {
    "exports": _Belief(_POINTS, centres=(0.06, 0.10, 0.13), sd=0.06),
    "products": _Belief(_COUNTS, centres=(0.5, 1.5, 1.0), sd=0.9),
    "countries": _Belief(_COUNTS, centres=(0.5, 0.5, 0.5), sd=0.5),
    "product_countries": _Belief(_COUNTS, centres=(1.0, 1.5, 1.5), sd=1.3),
    "innovation": _Belief(_POINTS, centres=(0.05, 0.06, 0.13), sd=0.06),
    "value": _Belief(_PERCENT, centres=(12, 9, 12), sd=10),
    "productivity": _Belief(_PERCENT, centres=(9, 6, 9), sd=9),
    "take_up": _Belief(tuple(np.arange(11) / 10), centres=(0.63, 0.58, 0.73), sd=0.11),
    "rho": _Belief(tuple(np.arange(-5, 6) / 5), centres=(0.6, 0.5, 0.65), sd=0.16),
}


class Colombia(NamedTuple):
    """The simulated firms, the simulated experts' stones, and the true average effect
    on each outcome column.
    """

    firms: pd.DataFrame
    stones: pd.DataFrame
    effects: pd.Series


@checks_keywords
def simulate_colombia(seed: int | None = 0, *, effect: float = -0.2) -> Colombia:
    """Simulate the trial of Iacovone, McKenzie and Meager: 200 firms, 54 strata, five lags, three
    groups of experts.

    Parameters
    ----------
    seed : int or None
        Fixes the draws. None gives a new trial each time.
    effect : float
        How far treatment moves a firm's latent export ability in 2020, in SDs across firms. In 2019
        it does nothing.

    Returns
    -------
    firms : DataFrame
        `treat`, `strata`, `take_up`, and for each outcome the columns `NAME_2019`, `NAME_2020` and
        `NAME_lag1` to `NAME_lag5`. The outcomes are `exports` (0/1), `products`, `countries`,
        `product_countries`, `innovation` (0/1), `value` (thousands of dollars; about half are zero)
        and `productivity` (dollars exported for each worker). `firm_size`, `exported_before`,
        `export_practices` and `outlier` stand for the covariates by which the real trial was
        stratified. Here the strata were formed on `export_practices`, and are each of one size of
        firm.
    stones : DataFrame
        `outcome`, `group`, `expert`, `lower`, `upper`, `stones`. Pass one outcome's rows to
        `rct.elicit`. Those on `value` and `productivity` are percent changes; `take_up` and `rho`
        are also asked about.
    effects : Series
        The true average effect among these firms, by outcome column.

    References
    ----------
    Iacovone, McKenzie and Meager (2025), "Bayesian impact evaluation with informative priors",
    Econometrica 93(5).

    Examples
    --------
    >>> firms, stones, effects = rct.datasets.simulate_colombia()
    >>> len(firms), firms["strata"].nunique(), stones["expert"].nunique()
    (200, 54, 30)
    """
    effect = number(effect, "effect")
    rng = np.random.default_rng(seed)
    ability = rng.standard_normal(_FIRMS)
    workers = np.ceil(rng.lognormal(3.6 + 0.3 * ability, 0.9))
    columns = _design(ability, rng)

    effects = {}
    for period in _YEARS + _LAGS:
        shift = effect if period == "2020" else 0.0
        shocks = rng.standard_normal((6, _FIRMS))
        control = _outcomes(ability, shocks, workers)
        treated = _outcomes(ability + shift, shocks, workers)
        for outcome in control:
            name = f"{outcome}_{period}"
            columns[name] = np.where(columns["treat"], treated[outcome], control[outcome])
            if period in _YEARS:
                effects[name] = np.mean(treated[outcome] - control[outcome])

    firms = pd.DataFrame(columns, index=pd.RangeIndex(1, _FIRMS + 1, name="firm"))
    firms = firms.assign(**_stratifiers(firms, workers))
    return Colombia(firms=firms, stones=_stones(rng), effects=pd.Series(effects, name="effect"))


def _design(ability: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Put firms of like measured ability in a stratum, and treat half of each."""
    measured_ability = ability + 0.6 * rng.standard_normal(_FIRMS)
    rank = np.argsort(np.argsort(measured_ability))
    sizes = rng.permutation(_STRATUM_SIZES)
    stratum_by_rank = np.repeat(np.arange(len(sizes)) + 1, sizes)
    treat_by_rank = np.concatenate([rng.permutation(size) % 2 for size in sizes])
    treat = treat_by_rank[rank]
    would_take_up = rng.random(_FIRMS) < _TAKE_UP
    return {
        "treat": treat,
        "strata": stratum_by_rank[rank],
        "take_up": treat * would_take_up,
        "export_practices": special.expit(0.9 * measured_ability - 0.6).round(2),
    }


def _stratifiers(firms: pd.DataFrame, workers: np.ndarray) -> dict[str, pd.Series]:
    """Sizes and outliers in about the shares of the paper's Table 1."""

    def rank_of_stratum(values: pd.Series) -> pd.Series:
        return values.groupby(firms["strata"]).transform("mean").rank(pct=True)

    by_workers = rank_of_stratum(pd.Series(np.log(workers), firms.index))
    return {
        "firm_size": pd.cut(
            by_workers, [0, 0.465, 0.91, 1], labels=["small", "medium", "large"]
        ).astype(str),
        "exported_before": firms[["exports_lag1", "exports_lag2", "exports_lag3"]].max(
            axis="columns"
        ),
        "outlier": (rank_of_stratum(firms["value_lag1"]) > 0.905).astype(int),
    }


def _outcomes(
    ability: np.ndarray, shocks: np.ndarray, workers: np.ndarray
) -> dict[str, np.ndarray]:
    """One year's outcomes. `shocks` has a row of standard normals for each source of noise."""
    latent = ability + 0.35 * shocks[0]
    exports = (latent > -0.1).astype(int)
    products = exports * np.ceil(np.exp(0.9 + 0.9 * latent + 0.3 * shocks[1])).astype(int)
    countries = exports * np.ceil(np.exp(0.5 + 0.8 * latent + 0.25 * shocks[2])).astype(int)
    value = exports * np.exp(3.8 + 1.6 * latent + 0.6 * shocks[3])
    product_countries = np.maximum(products, countries) * np.exp(0.6 * np.abs(shocks[4]))
    return {
        "exports": exports,
        "products": products,
        "countries": countries,
        "product_countries": np.ceil(product_countries).astype(int),
        "innovation": exports * (latent + shocks[5] > 0),
        "value": value.round(1),
        "productivity": (1000 * value / workers).round(),
    }


def _stones(rng: np.random.Generator) -> pd.DataFrame:
    rows = []
    for outcome, belief in _BELIEFS.items():
        for group, centre in zip(_EXPERTS, belief.centres, strict=True):
            for position in range(_EXPERTS[group]):
                expert = f"{group[0].upper()}{position + 1}"
                counts = _place_stones(belief, centre, rng)
                for (lower, upper), count in zip(pairwise(belief.edges), counts, strict=True):
                    rows.append((outcome, group, expert, lower, upper, count))
    return pd.DataFrame(rows, columns=["outcome", "group", "expert", "lower", "upper", "stones"])


def _place_stones(belief: _Belief, group_centre: float, rng: np.random.Generator) -> np.ndarray:
    """One expert's stones in each bin."""
    optimism = 0.6 * belief.sd * rng.standard_normal()
    own_sd = belief.sd * rng.lognormal(-0.2, 0.3)
    inner_edges = np.array(belief.edges[1:-1])
    z = (inner_edges - group_centre - optimism) / own_sd
    # Hopes reach further than fears.
    z = np.where(z > 0, z / 1.5, z)
    share_below = np.r_[0, special.ndtr(z), 1]
    stones_below = np.round(_STONES * share_below).astype(int)
    return np.diff(stones_below)
