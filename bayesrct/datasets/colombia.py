"""A simulated trial with the design of the Colombian export programme. No real firm or expert is in it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesrct.priors.arguments import number

_FIRMS = 200
_STRATUM_SIZES = [4] * 46 + [2] * 8
_EXPERTS = {"academics": 12, "firms": 10, "policymakers": 8}
_POINTS = (-0.2, -0.1, -0.05, 0, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)
_COUNTS = (-3, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 5, 10)
_PERCENT = (-50, -20, -10, -5, 0, 5, 10, 15, 20, 30, 50, 100)
# For each question: the bins' edges, the groups' centres in the order above, and an expert's typical SD.
# The centres are the medians in the paper's Table 3 and section 5.1, except for rho's, which it does not print.
_QUESTIONS = {
    "exports": (_POINTS, (0.06, 0.10, 0.13), 0.06),
    "products": (_COUNTS, (0.5, 1.5, 1.0), 0.9),
    "countries": (_COUNTS, (0.5, 0.5, 0.5), 0.5),
    "product_countries": (_COUNTS, (1.0, 1.5, 1.5), 1.3),
    "innovation": (_POINTS, (0.05, 0.06, 0.13), 0.06),
    "value": (_PERCENT, (12, 9, 12), 10),
    "productivity": (_PERCENT, (9, 6, 9), 9),
    "take_up": (tuple(np.arange(1, 10) / 10), (0.63, 0.58, 0.73), 0.11),
    "rho": (tuple(np.arange(-4, 5) / 5), (0.6, 0.5, 0.65), 0.16),
}


class Colombia(NamedTuple):
    """The simulated firms, the simulated experts' stones, and the true average effect on each outcome column."""

    firms: pd.DataFrame
    stones: pd.DataFrame
    effects: pd.Series


def simulate_colombia(seed: int | None = 0, *, effect: float = -0.2) -> Colombia:
    """Simulate the trial of Iacovone, McKenzie and Meager: 200 firms, 54 strata, five lags, three groups of experts.

    Parameters
    ----------
    seed : int or None
    effect : float
        How far treatment moves a firm's latent export ability in 2020, in SDs across firms. In 2019 it does nothing.

    Returns
    -------
    firms : DataFrame
        `treat`, `strata`, `take_up`, and for each outcome the columns `NAME_2019`, `NAME_2020` and `NAME_lag1` to
        `NAME_lag5`. The outcomes are `exports` (0/1), `products`, `countries`, `product_countries`, `innovation` (0/1),
        `value` (thousands of dollars; about half are zero) and `productivity` (dollars exported for each worker).
    stones : DataFrame
        `outcome`, `group`, `expert`, `lower`, `upper`, `stones`. Pass one outcome's rows to `rct.elicit`. Those on
        `value` and `productivity` are percent changes; `take_up` and `rho` are also asked about.
    effects : Series
        The true average effect among these firms, by outcome column.
    """
    rng = np.random.default_rng(seed)
    ability = rng.standard_normal(_FIRMS)
    workers = np.ceil(rng.lognormal(3.6 + 0.3 * ability, 0.9))
    rank = np.argsort(np.argsort(ability + 0.6 * rng.standard_normal(_FIRMS)))
    sizes = rng.permutation(_STRATUM_SIZES)
    treat = np.concatenate([rng.permutation(size) % 2 for size in sizes])[rank]
    columns = {
        "treat": treat,
        "strata": np.repeat(np.arange(len(sizes)) + 1, sizes)[rank],
        "take_up": treat * (rng.random(_FIRMS) < 0.83),
    }
    effects = {}
    periods = {"2019": 0.0, "2020": number(effect, "effect")} | {f"lag{lag}": 0.0 for lag in range(1, 6)}
    for period, shift in periods.items():
        luck = rng.standard_normal((6, _FIRMS))
        control, treated = _outcomes(ability, luck, workers), _outcomes(ability + shift, luck, workers)
        for name in control:
            columns[f"{name}_{period}"] = np.where(treat, treated[name], control[name])
            if period.isdigit():
                effects[f"{name}_{period}"] = np.mean(treated[name] - control[name])
    firms = pd.DataFrame(columns, index=pd.RangeIndex(1, _FIRMS + 1, name="firm"))
    return Colombia(firms, _stones(rng), pd.Series(effects, name="effect"))


def _outcomes(ability: np.ndarray, luck: np.ndarray, workers: np.ndarray) -> dict[str, np.ndarray]:
    latent = ability + 0.35 * luck[0]
    exports = (latent > -0.1).astype(int)
    products = exports * np.ceil(np.exp(0.9 + 0.9 * latent + 0.3 * luck[1])).astype(int)
    countries = exports * np.ceil(np.exp(0.5 + 0.8 * latent + 0.25 * luck[2])).astype(int)
    value = exports * np.exp(3.8 + 1.6 * latent + 0.6 * luck[3])
    return {
        "exports": exports,
        "products": products,
        "countries": countries,
        "product_countries": np.ceil(np.maximum(products, countries) * np.exp(0.6 * np.abs(luck[4]))).astype(int),
        "innovation": exports * (latent + luck[5] > 0),
        "value": value.round(1),
        "productivity": (1000 * value / workers).round(),
    }


def _stones(rng: np.random.Generator) -> pd.DataFrame:
    rows = []
    for outcome, (inner, centres, sd) in _QUESTIONS.items():
        ends = {"take_up": (0, 1), "rho": (-1, 1)}.get(outcome, (-np.inf, np.inf))
        edges = np.r_[ends[0], inner, ends[1]]
        for (group, experts), centre in zip(_EXPERTS.items(), centres, strict=True):
            for expert in range(experts):
                z = (np.array(inner) - centre - 0.6 * sd * rng.standard_normal()) / (sd * rng.lognormal(-0.2, 0.3))
                # Hopes reach further than fears.
                below = np.round(20 * np.r_[0, special.ndtr(np.where(z > 0, z / 1.5, z)), 1]).astype(int)
                name = f"{group[0].upper()}{expert + 1}"
                rows += [(outcome, group, name, *row) for row in zip(edges, edges[1:], np.diff(below), strict=False)]
    return pd.DataFrame(rows, columns=["outcome", "group", "expert", "lower", "upper", "stones"])
