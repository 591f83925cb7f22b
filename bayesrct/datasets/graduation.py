"""A simulation of the design of BRAC's graduation trial in Bangladesh.

None of its values are real.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesrct.core.errors import InputError
from bayesrct.core.keywords import checks_keywords

_OTHER_COVARIATES = 34


@checks_keywords
def simulate_graduation(
    n_households: int = 5315,
    n_branches: int = 40,
    *,
    heterogeneity: float = 1.0,
    secondary_outcomes: bool = False,
    true_effects: bool = False,
    seed: int | None = None,
) -> pd.DataFrame:
    """Simulate a trial of the design in Chowdhury, Ceballos-Sierra and Sulaiman, "Grow the pie or
    have it?".

    Branches are paired in subdistricts, and one of each pair is treated. The average effects are
    about 2.5 on log wealth and 0.14 on log expenditure, as in the paper's Table 1. Older wage
    workers with little say at home gain most wealth and least expenditure, and the poorest gain
    more of both. Everything else is invented.

    Parameters
    ----------
    n_households, n_branches : int
        The trial's size. Branches differ in size, and their number must be even.
    heterogeneity : float
        Multiplies each household's departure from the average effects. At 0, all have the same
        effects.
    secondary_outcomes : bool
        Add the logs `later_savings`, whose effects go with those on wealth, and
        `later_business_income`, whose effect is the same for all. Their average effects are those
        of the paper's Table A4. Keep them out of the covariates.
    true_effects : bool
        Add each household's `wealth_effect` and `expenditure_effect`. Keep them out of the
        covariates.
    seed : int, optional
        Fixes the draws.

    Returns
    -------
    DataFrame
        The outcomes `wealth` and `expenditure`; `treat`, `branch` and `subdistrict`; and 50
        baseline covariates.

    Examples
    --------
    >>> households = rct.datasets.simulate_graduation(n_households=400, n_branches=8, seed=1)
    >>> households.shape
    (400, 55)
    """
    if n_branches < 4 or n_branches % 2 or n_households < n_branches:
        raise InputError(
            f"n_branches must be even, 4 or more, and no more than n_households; got {n_branches} "
            f"and {n_households}."
        )
    rng = np.random.default_rng(seed)
    branch_shares = rng.dirichlet(np.full(n_branches, 12.0))
    branch_sizes = 1 + rng.multinomial(n_households - n_branches, branch_shares)
    branch = np.repeat(np.arange(n_branches), branch_sizes)
    subdistrict = branch // 2
    treated_of_pair = rng.integers(2, size=n_branches // 2)
    treat = (branch % 2 == treated_of_pair[subdistrict]).astype(int)

    draw = _Normals(rng=rng, branch=branch, subdistrict=subdistrict)
    traits = _traits(draw)
    covariates = _covariates(traits, draw)

    thrift = np.tanh(0.6 * traits.age + 0.6 * traits.wages - 0.6 * traits.voice)
    wealth_effect = 2.5 + heterogeneity * (0.7 * thrift - 0.4 * traits.assets)
    expenditure_effect = 0.14 + heterogeneity * (-0.11 * thrift - 0.02 * traits.assets)
    control_wealth = 6 + 0.8 * traits.assets - 0.2 * traits.livelihood + 1.6 * draw.noise()
    control_expenditure = 9.3 + 0.1 * traits.spending + 0.33 * draw.noise()

    columns = {
        "wealth": control_wealth + treat * wealth_effect,
        "expenditure": control_expenditure + treat * expenditure_effect,
        "treat": treat,
        "branch": branch + 1,
        "subdistrict": subdistrict + 1,
        **covariates,
    }
    if secondary_outcomes:
        savings_effect = 9.6 + heterogeneity * 2.5 * thrift
        columns["later_savings"] = (
            -5 + 1.5 * traits.assets + 5 * draw.noise() + treat * savings_effect
        )
        columns["later_business_income"] = (
            -2 - 1.5 * traits.livelihood + 6 * draw.noise() + treat * 5.7
        )
    if true_effects:
        columns["wealth_effect"] = wealth_effect
        columns["expenditure_effect"] = expenditure_effect
    return pd.DataFrame(columns)


@dataclass(frozen=True)
class _Normals:
    """Draws of normal variables, with a value for each household."""

    rng: np.random.Generator
    branch: np.ndarray
    subdistrict: np.ndarray

    def shared_by(self, group: np.ndarray) -> np.ndarray:
        """A standard normal that is the same for all households of a group."""
        return self.rng.normal(size=group.max() + 1)[group]

    def like(self, source: np.ndarray, correlation: float) -> np.ndarray:
        """A standard normal that has this correlation with another."""
        noise = self.rng.normal(size=len(source))
        return correlation * source + np.sqrt(1 - correlation**2) * noise

    def noise(self) -> np.ndarray:
        """An outcome's noise, part of which neighbours share."""
        shared = 0.25 * self.shared_by(self.subdistrict) + 0.15 * self.shared_by(self.branch)
        return shared + self.rng.normal(size=len(self.branch))


@dataclass(frozen=True)
class _Traits:
    """The standard normals that lie behind the households' covariates and effects."""

    assets: np.ndarray
    livelihood: np.ndarray
    remoteness: np.ndarray
    age: np.ndarray
    wages: np.ndarray
    voice: np.ndarray
    spending: np.ndarray


def _traits(draw: _Normals) -> _Traits:
    assets = draw.like(draw.shared_by(draw.branch), 0.3)
    livelihood = draw.like(draw.shared_by(draw.branch), 0.2)
    return _Traits(
        assets=assets,
        livelihood=livelihood,
        remoteness=draw.shared_by(draw.branch),
        age=draw.like(livelihood, 0.5),
        wages=draw.like(livelihood, 0.7),
        voice=draw.like(livelihood, -0.5),
        spending=draw.like(assets, 0.4),
    )


def _covariates(traits: _Traits, draw: _Normals) -> dict[str, np.ndarray]:
    head_age = draw.like(traits.age, 0.8)
    own_business = draw.like(traits.livelihood, -0.6)
    covariates = {
        "baseline_wealth": 5.5 + 1.5 * traits.assets,
        "baseline_expenditure": 9.2 + 0.35 * traits.spending,
        "age": np.round(18 + 55 * special.expit(traits.age - 0.6)),
        "head_age": np.round(22 + 55 * special.expit(head_age - 0.4)),
        "wage_income": np.where(traits.wages > -0.5, 8 + traits.wages, 0.0),
        "self_employment_income": np.where(own_business > 0, 7 + own_business, 0.0),
        "decision_making": np.clip(np.round(5 + 2.5 * traits.voice), 0, 10),
        "farm_labourer": (draw.like(traits.wages, 0.6) > 0.4).astype(int),
        "members_over_10": 1 + draw.rng.poisson(1.5 * np.exp(-0.2 * traits.age)),
        "migrant_member": (draw.like(traits.livelihood, -0.3) > 0.8).astype(int),
        "savings": np.maximum(2 + 2.5 * draw.like(traits.assets, 0.4), 0),
        "livestock": np.maximum(1 + 4 * draw.like(traits.assets, 0.6), 0),
        "years_of_school": draw.rng.poisson(0.7 * np.exp(-0.5 * traits.age)),
        "km_to_market": np.exp(0.4 + 0.4 * draw.like(traits.remoteness, 0.7)),
        "km_to_paved_road": np.exp(0.2 + 0.6 * draw.like(traits.remoteness, 0.7)),
        "livestock_gini": special.expit(0.8 + 0.3 * draw.like(draw.shared_by(draw.branch), 0.7)),
    }
    for number in range(1, _OTHER_COVARIATES + 1):
        values = draw.like(traits.assets, 0.2)
        if number % 2 == 0:
            values = (values > 0.5).astype(int)
        covariates[f"other_{number:02}"] = values
    return covariates
