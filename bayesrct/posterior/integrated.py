"""The design model's posterior for one effect, by quadrature, for many trials at once.

It is the effect's prior times a t likelihood. A prior on the control mean adds one more factor: how
well it predicts the control arm's estimate, given the effect.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.process import ignore_warnings
from bayesrct.design_based.analysis.estimation import SiteEstimates
from bayesrct.design_based.analysis.results import DesignEstimates
from bayesrct.design_based.estimates import MOST_DF
from bayesrct.distributions.density import as_mixture, frozen
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.mixture import Mixture
from bayesrct.distributions.quadrature import finer, nodes, panels
from bayesrct.elicitation.elicited import matching_mixture
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import DesignSpecification

# Panels lie this many standard errors from an estimate, on both sides: Student's t has long tails.
_STEPS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 20, 40, 100, 300, 1000])
# The prior's predictions are tabulated at this step in the logs of the error and of its df.
_TABLE_STEP = 0.15
_TRIALS_AT_ONCE = 2048


class Posteriors(NamedTuple):
    """Of many effects, in arrays of one shape. They are NaN for a trial that `fit` refused.

    `above` is the probability that the effect passes the threshold, and `below_truth` that it is
    less than its true value.
    """

    mean: np.ndarray
    sd: np.ndarray
    above: np.ndarray
    below_truth: np.ndarray


class ArmEstimates(NamedTuple):
    """Estimates of effects, each with that of its control mean, in arrays of one shape."""

    value: np.ndarray
    se: np.ndarray
    df: np.ndarray
    control: np.ndarray
    control_se: np.ndarray
    control_df: np.ndarray
    correlation: np.ndarray

    @classmethod
    def of(cls, design: DesignEstimates, rows: np.ndarray) -> "ArmEstimates":
        """Those of the effects in these `rows` of a trial without sites."""
        control = np.full(len(rows), np.argmax(design.quantity == 0))
        of_effects, of_control = (
            (design.value[at], design.se[at], design.df[at]) for at in (rows, control)
        )
        return cls(*of_effects, *of_control, design.correlation[rows, control])


@dataclass(frozen=True)
class ArmPriors:
    """The prior of one effect, and any that the user gave the control mean."""

    effect: Any
    control: Mixture | None = None
    _tables: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @classmethod
    def of(cls, model: BayesianModel) -> list["ArmPriors"] | None:
        """For each treated arm; None if the posterior has more to it, and must be sampled."""
        spec = model.spec
        if not isinstance(spec, DesignSpecification):
            return None
        # A prior on one arm informs the others, through the control that they share.
        given = {key for key in model.priors if model.is_given(key)}
        alone = {spec.columns[0].name, *spec.effect_keys} if len(spec.effects) == 1 else set()
        has_ridge = any(column.ridge for column in spec.columns)
        if given - alone or has_ridge or spec.trial.site or spec.trial.factorial:
            return None
        of_control = spec.design.x[spec.design.quantity == 0]
        is_estimated = len(of_control) == 1 and np.allclose(of_control[0, 1:], 0)
        if spec.columns[0].name in given and not is_estimated:
            return None
        try:
            control = prior_of_control(model)
            return [cls(curve_of(model.prior(key)), control) for key in spec.effect_keys]
        except NotApplicableError:
            return None

    def posteriors(
        self, estimates: ArmEstimates, threshold: float, truth: np.ndarray | float = 0.0
    ) -> Posteriors:
        """For each of some trials' estimates, which are in flat arrays."""
        table = np.array(np.broadcast_arrays(*estimates, truth))
        blocks = np.split(table, range(_TRIALS_AT_ONCE, table.shape[1], _TRIALS_AT_ONCE), axis=1)
        found = [self._integrated(ArmEstimates(*own[:-1]), threshold, own[-1]) for own in blocks]
        return Posteriors(*np.hstack(found))

    def _integrated(
        self, estimates: ArmEstimates, threshold: float, truth: np.ndarray
    ) -> np.ndarray:
        value, se, df = estimates.value, estimates.se, estimates.df
        # Rounded to a grid, the panels of most estimates are the same ones.
        width = se.min()
        centres = np.unique(np.round(value / width))
        steps = np.concatenate([-_STEPS, _STEPS])
        grain = 2.0 ** np.floor(np.log2(np.abs(steps) / 4 + 1))
        around = np.round((centres[:, None] + steps) / grain) * grain * width
        edges = panels(self.effect, around.ravel(), truth, np.array([threshold]))
        x, log_mass = map(np.ravel, nodes(self.effect, edges))

        standard = (value[:, None] - x) / se[:, None]
        df = np.where(df < MOST_DF, df, 1e9)[:, None]
        log_weights = log_mass - (df + 1) / 2 * np.log1p(standard**2 / df)
        if self.control is not None:
            log_weights += self._log_density_of_control(estimates, standard)
        weights = special.softmax(log_weights, axis=1)
        mean = weights @ x
        sd = np.sqrt(np.vecdot(weights, (x - mean[:, None]) ** 2))
        below_truth = np.vecdot(weights, x < truth[:, None])
        return np.array([mean, sd, weights @ (x > threshold), below_truth])

    def _log_density_of_control(self, estimates: ArmEstimates, standard: np.ndarray) -> np.ndarray:
        """Of each control arm's estimate, given each `standard` error of the effect's."""
        shared = estimates.correlation * estimates.control_se
        own_part = estimates.control[:, None] - shared[:, None] * standard
        level, part = np.divmod(np.log(estimates.control_se**2 - shared**2) / 2 / _TABLE_STEP, 1)
        df_level = np.round(np.log(estimates.control_df.clip(max=MOST_DF)) / _TABLE_STEP)
        found = np.empty(standard.shape)
        for own, own_df in np.unique(np.column_stack([level, df_level]).astype(int), axis=0):
            rows = (level == own) & (df_level == own_df)
            low, high = (
                np.interp(own_part[rows], *self._table(at, own_df)) for at in (own, own + 1)
            )
            found[rows] = low + part[rows, None] * (high - low)
        return found

    def _table(self, level: int, df_level: int) -> tuple[np.ndarray, np.ndarray]:
        """The log density of a draw from the control mean's prior, plus a t error."""
        assert self.control is not None
        if (level, df_level) not in self._tables:
            scale, df = np.exp(_TABLE_STEP * np.array([level, df_level]))
            error = frozen(Distribution("Normal", {"sigma": scale}))
            if df < MOST_DF * np.exp(-_TABLE_STEP):
                error = as_mixture(Distribution("StudentT", {"nu": df, "sigma": scale}))
            predicted = self.control.noisy(scale)
            far = predicted.median() + predicted.std() * np.sinh(np.linspace(-8, 8, 80))
            x = finer(panels(predicted, far), 3)
            terms = [self.control.noisy(sd).logpdf(x) for sd in error.sigma]
            self._tables[level, df_level] = x, special.logsumexp(terms, 0, b=error.w[:, None])
        return self._tables[level, df_level]


def curve_of(prior: Distribution) -> Any:
    """A prior as a mixture if it is one, and else with SciPy's density."""
    return as_mixture(prior) or frozen(prior)


def prior_of_control(model: BayesianModel) -> Mixture | None:
    """The user's prior on the control mean, or the mixture that matches it; None without one."""
    key = model.spec.columns[0].name
    if not model.is_given(key):
        return None
    with ignore_warnings(UserWarning):
        return matching_mixture(curve_of(model.prior(key)))


def effect_rows(design: DesignEstimates | SiteEstimates, arms: int) -> np.ndarray | None:
    """The rows that estimate each treated arm's effect; None if one stands for anything more."""
    rows = np.flatnonzero((design.quantity > 0) & (design.quantity < arms))
    is_effect = np.eye(design.x.shape[1])[1:arms]
    return rows if len(rows) == arms - 1 and np.allclose(design.x[rows], is_effect) else None
