"""Priors on the effects of several outcomes.

Under default priors the effects' posterior is a multivariate Student's t, or near one, and that is
their likelihood. The effects that have priors are drawn under it, by the design model's engine. The
others follow by their regression on those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from bayesrct.core.errors import InputError
from bayesrct.design_based.estimates import MOST_DF
from bayesrct.design_based.pooling import site_sd_prior, spread_of_effects
from bayesrct.distributions.distribution import Distribution
from bayesrct.models.normal_model import (
    NormalModel,
    ProductOfScales,
    ScalePrior,
    SiteEffects,
    StudentErrors,
)

FLAT = Distribution("Flat", {})
# An effect that the others leave less than this share of its variance is a sum of them.
_LEAST_OWN_SHARE = 1e-6


@dataclass(frozen=True)
class JointLikelihood:
    """Student's t of the effects, with a `centre` and a `scale` for each."""

    centre: np.ndarray
    scale: np.ndarray
    correlation: np.ndarray
    df: float

    @classmethod
    def of(cls, draws: np.ndarray, correlation: np.ndarray, df: float) -> "JointLikelihood":
        """With the centres and the 90% intervals of draws (draw, effect) under default priors."""
        lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
        centre = draws.clip(lower, upper).mean(axis=0)
        return cls(centre, (upper - lower) / (2 * special.stdtrit(df, 0.95)), correlation, df)

    def model(
        self, informed: np.ndarray, priors: Sequence[Distribution], related: np.ndarray
    ) -> tuple[NormalModel, np.ndarray]:
        """The regression of the `informed` effects, and what takes its coefficients to those.

        `related` has a column for each set of effects that are pooled, which holds the unit of each
        member. In those units they have Rubin's model, as sites of equal outcome SDs do in `pool`.
        """
        centre, scale, related = self.centre[informed], self.scale[informed], related[informed]
        root = self._root(informed) * scale[:, None]
        of_columns: list[Distribution | ProductOfScales] = list(priors)
        units = np.ones(len(centre))
        scales = {}
        for at, unit in enumerate(related.T):
            members = np.flatnonzero(unit)
            key = f"sd(effect|outcome)[{at}]"
            units[members] = unit[members]
            typical = spread_of_effects((centre / units)[members], np.abs(scale / units)[members])
            scales[key] = ScalePrior(site_sd_prior(typical), typical)
            for member in members:
                of_columns[member] = (key,)
        to_effects = np.hstack([np.diag(units), related])
        rows = np.arange(len(centre))
        model = NormalModel(
            y=linalg.solve_triangular(root, centre, lower=True),
            se=np.ones(len(rows)),
            x=linalg.solve_triangular(root, to_effects, lower=True),
            priors=(*of_columns, *[FLAT] * related.shape[1]),
            scales=scales,
            sites=SiteEffects.absent(len(rows)),
            student=(StudentErrors(rows, self.df),) if self.df < MOST_DF else (),
        )
        return model, to_effects

    def given(self, draws: np.ndarray, informed: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Carry draws under default priors over to the `wanted` draws of the `informed` effects."""
        root = self._root(informed)
        standard = (draws - self.centre) / self.scale
        before, after = (
            linalg.solve_triangular(root, one.T, lower=True).T
            for one in (
                standard[:, informed],
                (wanted - self.centre[informed]) / self.scale[informed],
            )
        )
        slopes = linalg.solve_triangular(root, self.correlation[informed], lower=True)
        # The further those lie from their estimates, the larger all the errors are likely to be.
        df = min(self.df, 1e12)
        widening = np.sqrt((df + (after**2).sum(axis=1)) / (df + (before**2).sum(axis=1)))
        standard = after @ slopes + (standard - before @ slopes) * widening[:, None]
        moved = self.centre + self.scale * standard
        moved[:, informed] = wanted
        return moved

    def _root(self, informed: np.ndarray) -> np.ndarray:
        correlation = self.correlation[np.ix_(informed, informed)]
        if np.linalg.eigvalsh(correlation)[0] < _LEAST_OWN_SHARE:
            raise InputError(
                f"The {len(correlation)} effects that have priors, or are pooled, can't be told "
                "apart: one outcome is a weighted sum of others, or the trial has too few "
                "clusters to measure so many correlations. Give priors to fewer outcomes, or pool "
                "fewer."
            )
        return np.linalg.cholesky(correlation)
