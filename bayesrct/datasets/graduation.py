"""A simulation of the design of BRAC's graduation trial in Bangladesh. None of its values are real."""

import numpy as np
import pandas as pd
from scipy import special

from bayesrct.errors import InputError

_OTHER_COVARIATES = 34


def simulate_graduation(
    n_households: int = 5315,
    n_branches: int = 40,
    *,
    heterogeneity: float = 1.0,
    true_effects: bool = False,
    seed: int | None = None,
) -> pd.DataFrame:
    """Simulate a trial of the design in Chowdhury, Ceballos-Sierra and Sulaiman, "Grow the pie or have it?".

    Branches are paired in subdistricts, and one of each pair is treated. The average effects are about 2.5 on log
    wealth and 0.14 on log expenditure, as in the paper's Table 1. Older wage workers with little say at home gain
    most wealth and least expenditure, and the poorest gain more of both. Everything else is invented.

    Parameters
    ----------
    n_households, n_branches
        The trial's size. Branches differ in size, and their number must be even.
    heterogeneity
        Multiplies each household's departure from the average effects. At 0, all have the same effects.
    true_effects
        Add each household's `wealth_effect` and `expenditure_effect`. Keep them out of the covariates.

    Returns
    -------
    pandas.DataFrame
        The outcomes `wealth` and `expenditure`; `treat`, `branch` and `subdistrict`; and 50 baseline covariates.
    """
    if n_branches < 4 or n_branches % 2 or n_households < n_branches:
        raise InputError(
            f"n_branches must be even, 4 or more, and no more than n_households; got {n_branches} and {n_households}."
        )
    rng, n = np.random.default_rng(seed), n_households
    sizes = 1 + rng.multinomial(n - n_branches, rng.dirichlet(np.full(n_branches, 12.0)))
    branch = np.repeat(np.arange(n_branches), sizes)
    treat = (branch % 2 == rng.integers(2, size=n_branches // 2)[branch // 2]).astype(int)

    def by_branch() -> np.ndarray:
        return rng.normal(size=n_branches)[branch]

    def like(source: np.ndarray, correlation: float) -> np.ndarray:
        return correlation * source + np.sqrt(1 - correlation**2) * rng.normal(size=n)

    means, livelihood, remoteness = like(by_branch(), 0.3), like(by_branch(), 0.2), by_branch()
    age, wages, voice = like(livelihood, 0.5), like(livelihood, 0.7), like(livelihood, -0.5)
    spending = like(means, 0.4)
    covariates = {
        "baseline_wealth": 5.5 + 1.5 * means,
        "baseline_expenditure": 9.2 + 0.35 * spending,
        "age": np.round(18 + 55 * special.expit(age - 0.6)),
        "head_age": np.round(22 + 55 * special.expit(like(age, 0.8) - 0.4)),
        "wage_income": np.where(wages > -0.5, 8 + wages, 0.0),
        "self_employment_income": np.where((own := like(livelihood, -0.6)) > 0, 7 + own, 0.0),
        "decision_making": np.clip(np.round(5 + 2.5 * voice), 0, 10),
        "farm_labourer": (like(wages, 0.6) > 0.4).astype(int),
        "members_over_10": 1 + rng.poisson(1.5 * np.exp(-0.2 * age)),
        "migrant_member": (like(livelihood, -0.3) > 0.8).astype(int),
        "savings": np.maximum(2 + 2.5 * like(means, 0.4), 0),
        "livestock": np.maximum(1 + 4 * like(means, 0.6), 0),
        "years_of_school": rng.poisson(0.7 * np.exp(-0.5 * age)),
        "km_to_market": np.exp(0.4 + 0.4 * like(remoteness, 0.7)),
        "km_to_paved_road": np.exp(0.2 + 0.6 * like(remoteness, 0.7)),
        "livestock_gini": special.expit(0.8 + 0.3 * like(by_branch(), 0.7)),
    }
    for k in range(_OTHER_COVARIATES):
        other = like(means, 0.2)
        covariates[f"other_{k + 1:02}"] = (other > 0.5).astype(int) if k % 2 else other

    saver = np.tanh(0.6 * age + 0.6 * wages - 0.6 * voice)
    effects = {
        "wealth": 2.5 + heterogeneity * (0.7 * saver - 0.4 * means),
        "expenditure": 0.14 + heterogeneity * (-0.11 * saver - 0.02 * means),
    }

    def noise() -> np.ndarray:
        return 0.25 * rng.normal(size=n_branches // 2)[branch // 2] + 0.15 * by_branch() + rng.normal(size=n)

    outcomes = {
        "wealth": 6 + 0.8 * means - 0.2 * livelihood + 1.6 * noise() + treat * effects["wealth"],
        "expenditure": 9.3 + 0.1 * spending + 0.33 * noise() + treat * effects["expenditure"],
    }
    frame = pd.DataFrame(
        {**outcomes, "treat": treat, "branch": branch + 1, "subdistrict": branch // 2 + 1, **covariates}
    )
    return frame.assign(**{f"{name}_effect": effect for name, effect in effects.items() if true_effects})
