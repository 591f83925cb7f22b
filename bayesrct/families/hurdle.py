"""A spike at zero with a log-normal tail above it, and another below it where any
outcome is negative.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import Note, note
from bayesrct.distributions.distribution import Distribution
from bayesrct.families import bernoulli, gaussian
from bayesrct.families.base import DENSITY, MAIN, Default, Fitted, Observed, Part
from bayesrct.families.log_linear import LogLinear, largest_mean

# The parts: whether the outcome is not zero; if so, whether it is negative; and if so, its size.
NONZERO = "nonzero"
NEGATIVE = "negative"
LOSS = "loss"
_FEW = 5


class Hurdle(LogLinear):
    """The main part is the log of the outcomes above zero, which is normal with the
    mean `eta` and the SD `sigma`.
    """

    name = "hurdle_lognormal"
    has_sigma = True
    sigma_adds_to_mean = True
    bambi_sigma = "sigma"
    scale = "the log of nonzero outcomes"
    ratios: ClassVar[Mapping[str, str]] = {"rate_ratio": "ratio of means"}
    has_margins = True

    def check(self, name: str, y: np.ndarray) -> None:
        gains = np.unique(y[y > 0])
        losses = np.unique(y[y < 0])
        if len(gains) == 0 and len(losses) > 0:
            raise InputError(
                f"The outcome {name!r} has no value above zero. Change its sign, as in I(-{name})."
            )
        if len(gains) == 1:
            raise InputError(
                f"The outcome {name!r} has one value above zero ({gains[0]:g}), and a log-normal "
                "needs several. Code it as 0 and 1, with family='bernoulli'."
            )
        if len(losses) == 1:
            raise InputError(
                f"The outcome {name!r} has one value below zero ({losses[0]:g}, in "
                f"{(y < 0).sum():,} of its rows), and a log-normal needs several. Set it to "
                "missing if it is a code; or use family='gaussian'."
            )

    def is_signed(self, y: np.ndarray) -> bool:
        return bool((y < 0).any())

    def parts(self, y: np.ndarray, weights: np.ndarray) -> tuple[Part, ...]:
        chance = bernoulli.FAMILY
        found = [
            Part(
                name=NONZERO,
                family=chance,
                y=(y != 0) * 1.0,
                weights=weights,
                sign=0,
                bambi_mean="psi",
            )
        ]
        is_gain = {NONZERO: True}
        if self.is_signed(y):
            is_gain = {NONZERO: True, NEGATIVE: False}
            negative = Part(
                name=NEGATIVE,
                family=chance,
                y=(y < 0) * 1.0,
                weights=weights * (y != 0),
                sign=0,
                bambi_mean="phi",
            )
            loss = Part(
                name=LOSS,
                family=self,
                y=np.maximum(-y, 0),
                weights=weights * (y < 0),
                sign=-1,
                given={NONZERO: True, NEGATIVE: True},
                bambi_mean="lossmu",
                bambi_sigma="losssigma",
            )
            found += [negative, loss]
        gain = Part(
            name=MAIN,
            family=self,
            y=y,
            weights=weights * (y > 0),
            given=is_gain,
            bambi_sigma="sigma",
        )
        return (*found, gain)

    def link_unit(self, y: np.ndarray) -> tuple[float, str]:
        return float(np.log(y[y > 0]).std(ddof=1)), "SDs of the log of the nonzero outcomes"

    def control_mean_prior(self, y: np.ndarray, arms: np.ndarray) -> Default:
        if self.is_signed(y):
            normal = Distribution("Normal", {"mu": 0.0, "sigma": 2.5 * largest_mean(y, arms)})
            return (
                normal,
                "the control arm's mean, give or take 2.5 times the largest arm's mean absolute "
                "outcome",
            )
        lowest = _rarest_mean(y, arms)
        if lowest >= largest_mean(y, arms):
            return super().control_mean_prior(y, arms)
        rule = (
            "the lowest arm's mean: twice the smallest share above zero, times the largest mean "
            "above zero"
        )
        return Distribution("Exponential", {"lam": 1 / lowest}), rule

    def sigma_prior(self, y: np.ndarray) -> Default:
        wide = Distribution("InverseGamma", {"alpha": 2.0, "beta": self.link_unit(y)[0]})
        return wide, "wide, below the SD of the log of the nonzero outcomes"

    def log_likelihood(self, y: np.ndarray, weights: np.ndarray, fitted: Fitted) -> np.ndarray:
        log_size = np.log(np.where(y == 0, 1, np.abs(y)))
        tail = gaussian.FAMILY.log_likelihood(log_size, weights, fitted)
        if LOSS in fitted.parts:
            loss = gaussian.FAMILY.log_likelihood(log_size, weights, fitted.parts[LOSS])
            side = special.log_expit(-np.sign(y) * fitted.parts[NEGATIVE].eta)
            tail = side + np.where(y < 0, loss, tail)
        log_odds = fitted.parts[NONZERO].eta
        return np.where(
            y == 0, special.log_expit(-log_odds), special.log_expit(log_odds) + tail - log_size
        )

    def replicate(
        self, weights: np.ndarray, fitted: Fitted, rng: np.random.Generator
    ) -> np.ndarray:
        is_nonzero = rng.logistic(fitted.parts[NONZERO].eta) > 0
        size = rng.lognormal(fitted.eta, fitted.sigma)
        if LOSS in fitted.parts:
            is_negative = rng.logistic(fitted.parts[NEGATIVE].eta) > 0
            loss = rng.lognormal(fitted.parts[LOSS].eta, fitted.parts[LOSS].sigma)
            size = np.where(is_negative, -loss, size)
        return is_nonzero * size

    def measure(self, y: np.ndarray) -> str:
        return "a probability mass at zero and a density above it" if (y == 0).any() else DENSITY

    def notes(self, observed: Observed, fitted: Callable[[], Iterator[Fitted]]) -> list[Note]:
        sides = {"above": observed.y > 0, "below": observed.y < 0}
        notes = []
        for side, rows in sides.items():
            few = np.bincount(observed.arms.codes, rows) < _FEW
            if rows.any() and few.any():
                arms = observed.arms.labels[few].tolist()
                notes.append(few_nonzero_outcomes(fewer_than=_FEW, side=side, arms=arms))
        return notes

    def response(self, y: np.ndarray) -> np.ndarray:
        return np.log(y)

    def statistics(self, response: np.ndarray, merged_mean: np.ndarray) -> np.ndarray:
        """The sum of squares inside the merged rows."""
        return np.array([np.sum((response - merged_mean) ** 2)])

    def start(self, count: np.ndarray, total: np.ndarray) -> np.ndarray:
        return total / count

    @staticmethod
    def kernel(
        eta: np.ndarray,
        count: np.ndarray,
        total: np.ndarray,
        statistics: np.ndarray,
        parameters: np.ndarray,
        score: np.ndarray,
        slopes: np.ndarray,
    ) -> float:
        sigma = parameters[0]
        precision = 1 / (sigma * sigma)
        squares = statistics[0]
        units = 0.0
        for row in range(len(eta)):
            excess = total[row] - count[row] * eta[row]
            score[row] = excess * precision
            squares += excess * excess / count[row]
            units += count[row]
        slopes[0] += (squares * precision - units) / sigma
        return -units * math.log(sigma) - squares * precision / 2

    def bambi_family(self, y: np.ndarray) -> Any:
        if not self.is_signed(y):
            return self.name
        from bayesrct.distributions.quiet_bambi import bambi

        links = {"mu": "identity", "sigma": "log", "psi": "logit", "phi": "logit"}
        links |= {"lossmu": "identity", "losssigma": "log"}
        likelihood = bambi.Likelihood(
            "TwoTailedHurdle", params=list(links), parent="mu", dist=_TwoTailed()
        )
        return bambi.Family("two_tailed_hurdle", likelihood, links)

    def information(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (y > 0) / np.log(y[y > 0]).var()


def _rarest_mean(y: np.ndarray, arms: np.ndarray) -> float:
    """A generous guess at the mean of the arm with the most zeros.

    Zeros say nothing of sizes, so an arm with little else keeps its prior mean, which must not be
    another arm's. Normalised over what the effects leave possible, an exponential prior on the
    control mean is one on the lowest arm.
    """
    above = np.bincount(arms, y > 0)
    share_above = (above + 1) / (np.bincount(arms) + 2)
    mean_above = np.bincount(arms, y) / np.maximum(above, 1)
    return float(2 * share_above.min() * mean_above.max())


class _TwoTailed:
    """Stands for a PyMC distribution: Bambi calls it to build a model, and its `dist`
    to predict.
    """

    def __call__(self, name: str, **arguments: Any) -> Any:
        import pymc as pm

        return _two_tailed(partial(pm.CustomDist, name), **arguments)

    def dist(self, **arguments: Any) -> Any:
        import pymc as pm

        return _two_tailed(pm.CustomDist.dist, **arguments)


def _two_tailed(
    make: Any, mu: Any, sigma: Any, psi: Any, phi: Any, lossmu: Any, losssigma: Any, **options: Any
) -> Any:
    """The PyMC variable of an outcome that is nonzero with probability `psi`, and then
    negative with `phi`.
    """
    import pymc as pm
    import pytensor.tensor as pt

    def logp(
        value: Any, mu: Any, sigma: Any, psi: Any, phi: Any, lossmu: Any, losssigma: Any
    ) -> Any:
        size = pt.where(pt.eq(value, 0), 1.0, pt.abs(value))
        gain = pt.log1p(-phi) + pm.logp(pm.LogNormal.dist(mu, sigma), size)
        loss = pt.log(phi) + pm.logp(pm.LogNormal.dist(lossmu, losssigma), size)
        return pt.where(
            pt.eq(value, 0), pt.log1p(-psi), pt.log(psi) + pt.where(value < 0, loss, gain)
        )

    def random(
        mu: Any, sigma: Any, psi: Any, phi: Any, lossmu: Any, losssigma: Any, rng: Any, size: Any
    ) -> Any:
        gain = rng.lognormal(mu, sigma, size)
        loss = rng.lognormal(lossmu, losssigma, size)
        return (rng.random(gain.shape) < psi) * np.where(rng.random(gain.shape) < phi, -loss, gain)

    return make(mu, sigma, psi, phi, lossmu, losssigma, logp=logp, random=random, **options)


FAMILY = Hurdle()


@note
def few_nonzero_outcomes(*, fewer_than: int, side: str, arms: list[object]) -> str:
    return (
        f"Fewer than {fewer_than} outcomes are {side} zero in the arm {listing(arms)}, so their "
        "size rests on the priors, and so do the ratio of means and the split into margins."
    )
