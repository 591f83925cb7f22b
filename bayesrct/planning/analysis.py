"""Analyse simulated trials as `fit` would, and keep what a decision needs of each posterior.

`fit` draws from the posterior. Where that is one prior times one t likelihood, a rehearsal
integrates it instead, which is quicker and has no Monte Carlo error. Any other model is sampled.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesrct.api.fit import fit
from bayesrct.core.errors import ConvergenceWarning, InputError, NotApplicableError
from bayesrct.core.process import ignore_warnings
from bayesrct.design_based.estimates import MOST_DF, Estimates
from bayesrct.distributions.density import as_mixture, frozen
from bayesrct.distributions.quadrature import nodes, panels
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import DesignSpecification
from bayesrct.planning.estimation import effect_estimates, effect_rows, shares_regression
from bayesrct.planning.protocol import Protocol
from bayesrct.planning.simulation import Trials

# Panels lie this many standard errors from an estimate, on both sides: Student's t has long tails.
_STEPS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 20, 40, 100, 300, 1000])


class Posteriors(NamedTuple):
    """Of many effects, in arrays of one shape. They are NaN for a trial that `fit` refused.

    `above` is the probability that the effect passes the threshold, and `below_truth` that it is
    less than its true value.
    """

    mean: np.ndarray
    sd: np.ndarray
    above: np.ndarray
    below_truth: np.ndarray


@dataclass(frozen=True)
class Analyst:
    """The analysis of a protocol. `models` has each outcome's, of one simulated trial."""

    protocol: Protocol
    models: tuple[BayesianModel, ...]
    threshold: np.ndarray

    @cached_property
    def _priors(self) -> list[list[Any]] | None:
        """Each outcome's prior on each effect; None if the posteriors must be sampled."""
        for model in self.models:
            spec = model.spec
            if not isinstance(spec, DesignSpecification):
                return None
            # A prior on one arm informs the others, through the control that they share.
            given = {key for key in model.priors if model.is_given(key)}
            alone = set(spec.effect_keys) if len(spec.effects) == 1 else set()
            has_ridge = any(column.ridge for column in spec.columns)
            if given - alone or has_ridge or spec.trial.site or spec.trial.factorial:
                return None
        try:
            return [
                [
                    as_mixture(one.prior(key)) or frozen(one.prior(key))
                    for key in one.spec.effect_keys
                ]
                for one in self.models
            ]
        except NotApplicableError:
            return None

    @property
    def is_quick(self) -> bool:
        """Whether trials that share an assignment share the work of their regression."""
        pairs = zip(self.protocol.outcomes, self.models, strict=True)
        return self._priors is not None and all(shares_regression(one, m.spec) for one, m in pairs)

    def analyse(self, trials: Trials, effects: np.ndarray, fraction: float = 1.0) -> np.ndarray:
        """The fields of `Posteriors`, in one array, from the first `fraction` of the people.

        `effects` is as (scenario, trial, outcome, treated arm), and so is each field.
        """
        rows = trials.first(fraction)
        truth = effects * trials.design.compliance
        found = np.full((len(Posteriors._fields), *effects.shape), np.nan)
        estimates = self._shared_estimates(trials, effects, rows) if self.is_quick else None
        if estimates is None:
            estimates = np.full((3, *effects.shape), np.nan)
            for scenario, own in enumerate(effects):
                outcomes = trials.outcomes(own)
                for trial in range(len(trials)):
                    at = (slice(None), scenario, trial)
                    frame = trials.frame(outcomes, trial)[rows]
                    try:
                        if (one := self._own_estimates(frame)) is not None:
                            estimates[at] = one
                        else:
                            found[at] = self._sampled(frame, truth[at[1:]], trials.seed + trial)
                    except InputError:
                        continue
        for outcome, priors in enumerate(self._priors or ()):
            for arm, prior in enumerate(priors):
                at = (..., outcome, arm)
                known = ~np.isnan(estimates[at]).any(axis=0)
                if known.any():
                    found[at][:, known] = _integrated(
                        prior, *estimates[at][:, known], self.threshold[outcome], truth[at][known]
                    )
        return found

    def _shared_estimates(
        self, trials: Trials, effects: np.ndarray, rows: np.ndarray
    ) -> np.ndarray | None:
        """The value, error and df of every effect, by one regression for each outcome."""
        # An effect that only shifts its arm moves its estimate by as much, and changes no residual.
        is_shifted = trials.design.is_shifted
        scenarios = [trials.outcomes(own) for own in (0 * effects[:1] if is_shifted else effects)]
        frame = trials.frame(scenarios[0], 0)[rows]
        found = np.empty((3, *effects.shape))
        for at, outcome in enumerate(self.protocol.outcomes):
            try:
                sample = self.protocol.model(outcome, frame).spec.sample
                analysed = np.flatnonzero(rows)[sample.trial.kept]
                y = np.vstack([own[at][:, analysed, 0] for own in scenarios])
                estimates = effect_estimates(sample, outcome.family, y)
            except InputError:
                return None
            if estimates is None:
                return None
            # `fit` refuses an outcome that never varies.
            stacked = np.where(np.ptp(y, axis=1)[:, None] > 0, _stacked(estimates), np.nan)
            found[..., at, :] = stacked.reshape(3, len(scenarios), len(trials), -1)
        found[0] += effects * is_shifted
        return found

    def _own_estimates(self, frame: pd.DataFrame) -> np.ndarray | None:
        """The same for one trial, through a model of its own; None if it must be sampled."""
        if self._priors is None:
            return None
        found = []
        for outcome in self.protocol.outcomes:
            design = self.protocol.model(outcome, frame).spec.as_design().design
            rows = effect_rows(design, len(self.protocol.analysed_arms))
            if rows is None:
                return None
            found.append([design.value[rows], design.se[rows], design.df[rows]])
        return np.swapaxes(found, 0, 1)

    def _sampled(self, frame: pd.DataFrame, truth: np.ndarray, seed: int) -> np.ndarray:
        protocol = self.protocol
        (outcome,) = protocol.outcomes
        keywords = protocol.keywords | {"family": outcome.family, "priors": protocol.priors}
        with ignore_warnings(category=ConvergenceWarning):
            result = fit(outcome.formula, frame, seed=seed, **keywords)
        draws = result["posterior"]["effect"].to_numpy().reshape(-1, *truth.shape)
        above = draws > self.threshold[:, None]
        return np.array([draws.mean(0), draws.std(0), above.mean(0), (draws < truth).mean(0)])


def _stacked(estimates: Estimates) -> np.ndarray:
    return np.array([estimates.value, estimates.se, estimates.df])


def _integrated(
    prior: Any,
    value: np.ndarray,
    se: np.ndarray,
    df: np.ndarray,
    threshold: float,
    truth: np.ndarray,
) -> np.ndarray:
    """`Posteriors` under one prior, for each of some estimates with a t likelihood."""
    # Rounded to a grid, the panels of most estimates are the same ones.
    width = se.min()
    centres = np.unique(np.round(value / width))
    steps = np.concatenate([-_STEPS, _STEPS])
    grain = 2.0 ** np.floor(np.log2(np.abs(steps) / 4 + 1))
    around = np.round((centres[:, None] + steps) / grain) * grain * width
    x, log_mass = map(np.ravel, nodes(prior, panels(prior, around.ravel(), truth, [threshold])))

    squares = ((x - value[:, None]) / se[:, None]) ** 2
    df = np.where(df < MOST_DF, df, 1e9)[:, None]
    weights = special.softmax(log_mass - (df + 1) / 2 * np.log1p(squares / df), axis=1)
    mean = weights @ x
    sd = np.sqrt(np.vecdot(weights, (x - mean[:, None]) ** 2))
    return np.array([mean, sd, weights @ (x > threshold), np.vecdot(weights, x < truth[:, None])])
