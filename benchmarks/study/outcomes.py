"""Composed trials with a second outcome, of another kind and missing on other rows.

The "average" is the combined benefit, and the "region" is the ellipse that holds 95% of the draws.
The design-based rival has the `ols` estimates, with the draws' correlation. The other adds up
separate fits' draws, as if they were independent.
"""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

import bayesrct as rct
from benchmarks.study.composed import OUTCOMES, Composed, draw_lost, draw_units, site_scale
from benchmarks.study.judging import _of_rival, _records

NAMES = ["y", "z"]


@dataclass(frozen=True)
class TwoOutcomes:
    first: Composed
    second: str
    correlation: float
    values: tuple[float, float]

    @classmethod
    def draw(cls, seed, number):
        first = Composed.draw(seed, number)
        first.traits["moderator"] = "none"
        rng = np.random.default_rng([seed, number, 2])
        second = str(rng.choice(["normal", "binary", "bounded", "zero-heavy"]))
        return cls(first, second, rng.choice([-0.7, 0.3, 0.9]), (1.0, rng.choice([-1.0, 1.0])))

    @property
    def name(self):
        return f"outcomes {self.first.name}"

    @property
    def skewed(self):
        return self.first.skewed or self.second == "zero-heavy"

    def __str__(self):
        return f"{self.first}; {self.second}, correlation {self.correlation}, values {self.values}"

    def _site(self, rng):
        """The columns of one site, and its mean effects as (outcome, treated arm)."""
        traits = self.first.traits
        units = draw_units(traits, rng)
        rows = np.arange(len(units.arm))
        noises = rng.multivariate_normal(
            [0, 0], [[1, self.correlation], [self.correlation, 1]], len(rows)
        )
        is_lost = draw_lost(traits, units, rng)
        scale = site_scale(traits, rng)
        doses = np.sqrt(np.arange(traits["arms"]))
        columns, effects = units.columns(), []
        # The second outcome moves half as far, with the first or against it.
        kinds = [(traits["outcome"], 1, scale), (self.second, np.sign(self.correlation) / 2, 1)]
        for name, (kind, slope, unit), noise in zip(NAMES, kinds, noises.T, strict=True):
            latent = slope * (units.level[:, None] + np.outer(units.effect, doses))
            potential = unit * OUTCOMES[kind](latent, noise[:, None])
            columns[name] = np.where(is_lost, np.nan, potential[rows, units.arm])
            effects.append((potential[:, 1:] - potential[:, :1])[~is_lost].mean(axis=0))
            is_lost = is_lost | (rng.random(len(rows)) < 0.15)
        return columns, np.array(effects)

    @cached_property
    def _population(self):
        rng = np.random.default_rng(0)
        return np.mean([self._site(rng)[1] for _ in range(4000)], axis=0)

    def replicate(self, replications):
        found = [self._judged(one) for one in replications]
        return pd.concat(one for one in found if one is not None)

    def _judged(self, replication):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), replication])
        sites = [self._site(rng) for _ in range(self.first.traits["sites"])]
        data = pd.concat(pd.DataFrame(one).assign(site=at) for at, (one, _) in enumerate(sites))
        truth = (sites[0][1] if len(sites) == 1 else self._population)[:, -1]
        formula, options = self.first.call()
        try:
            model = rct.Model("c(y, z)" + formula[1:], data, **options)
        except rct.InputError:
            return None
        effect = model.fit(seed=replication, chains=1).rct.effect()
        draws = (
            effect.isel(chain=0, arm=-1, missing_dims="ignore").transpose("draw", ...).to_numpy()
        )
        apart = rng.permuted(draws, axis=0)
        ols = [one.spec.ols.estimates for one in model._outcomes.values()]
        value, se, df = np.array([[one.value[-1], one.se[-1], one.df[-1]] for one in ols]).T
        covariance = np.corrcoef(draws.T) * np.outer(se, se)

        values = np.array(self.values)
        margin = stats.t.ppf(0.975, df.min()) * np.sqrt(values @ covariance @ values)
        total = truth @ values
        benefit = _records("average", total, draws @ values, *(value @ values + [-margin, margin]))
        ends = np.quantile(apart @ values, [0.025, 0.975])
        benefit = benefit.assign(**_of_rival("written", total, *ends, np.mean(apart @ values)))
        wald = (value - truth) @ np.linalg.pinv(covariance) @ (value - truth)
        region = {
            "estimand": "region",
            "error": 0.0,
            "sd": 1.0,
            "width": np.nan,
            "covers": _holds(draws, truth),
            "design covers": wald / 2 < stats.f.ppf(0.95, 2, min(df.min(), 1e6)),
        }
        return pd.concat([benefit, pd.DataFrame([region])]).assign(replication=replication)


def _holds(draws, truth):
    deviations = np.vstack([draws, truth]) - draws.mean(axis=0)
    distance = np.sum(deviations @ np.linalg.pinv(np.cov(draws.T)) * deviations, axis=1)
    return distance[-1] <= np.quantile(distance[:-1], 0.95)
