"""Analyse simulated trials as `fit` would, and keep what a decision needs of each posterior.

`fit` draws from the posterior. Where it can, a rehearsal integrates that instead, which is quicker
and has no Monte Carlo error. Any other model is sampled.
"""

import contextlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.api.fit import fit
from bayesrct.core.errors import ConvergenceWarning, InputError
from bayesrct.core.process import ignore_warnings
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.planning.estimation import effect_estimates, shares_regression
from bayesrct.planning.protocol import Protocol
from bayesrct.planning.simulation import Trials
from bayesrct.posterior.integrated import ArmEstimates, ArmPriors, Posteriors, effect_rows


@dataclass(frozen=True)
class Analyst:
    """The analysis of a protocol. `models` has each outcome's, of one simulated trial."""

    protocol: Protocol
    models: tuple[BayesianModel, ...]
    threshold: np.ndarray

    @cached_property
    def priors(self) -> list[list[ArmPriors]] | None:
        """Each outcome's priors for each effect; None if the posteriors must be sampled."""
        # Among several outcomes, a prior on one's effect informs the others.
        given = [model.is_given(key) for model in self.models for key in model.spec.effect_keys]
        if len(self.models) > 1 and any(given):
            return None
        found = [priors for model in self.models if (priors := ArmPriors.of(model))]
        return found if len(found) == len(self.models) else None

    @cached_property
    def is_quick(self) -> bool:
        """Whether trials that share an assignment share the work of their regression."""
        pairs = zip(self.protocol.outcomes, self.models, strict=True)
        return self.priors is not None and all(shares_regression(one, m.spec) for one, m in pairs)

    def analyse(
        self, trials: Trials, effects: np.ndarray, drifts: np.ndarray, fraction: float
    ) -> np.ndarray:
        """The fields of `Posteriors`, in one array, from the first `fraction` of the people.

        `effects` is as (scenario, trial, outcome, treated arm), and so is each field. `drifts`
        moves each scenario's control mean.
        """
        rows = trials.first(fraction)
        truth = effects * trials.design.compliance
        found = np.full((len(Posteriors._fields), *effects.shape), np.nan)
        estimates = np.full((len(ArmEstimates._fields), *effects.shape), np.nan)
        if self.is_quick:
            # One trial's refusal, as when it lost an arm, is met again below.
            with contextlib.suppress(InputError):
                self._share_regressions(estimates, trials, effects, drifts, rows)
        for scenario, is_left in enumerate(np.isnan(estimates).any(axis=(0, 3, 4))):
            outcomes = trials.outcomes(effects[scenario], drifts[scenario]) if is_left.any() else []
            for trial in np.flatnonzero(is_left).tolist():
                at: tuple[Any, ...] = (slice(None), scenario, trial)
                frame = trials.frame(outcomes, trial)[rows]
                estimates[at] = np.nan
                with contextlib.suppress(InputError):
                    if (own := self._own_estimates(frame)) is not None:
                        estimates[at] = own
                    else:
                        found[at] = self._sampled(frame, truth[at[1:]], trials.seed + trial)
        for outcome, priors in enumerate(self.priors or ()):
            for arm, prior in enumerate(priors):
                at = (..., outcome, arm)
                known = ~np.isnan(estimates[at]).any(axis=0)
                if known.any():
                    found[at][:, known] = prior.posteriors(
                        ArmEstimates(*estimates[at][:, known]),
                        self.threshold[outcome],
                        truth[at][known],
                    )
        return found

    def _share_regressions(
        self,
        estimates: np.ndarray,
        trials: Trials,
        effects: np.ndarray,
        drifts: np.ndarray,
        rows: np.ndarray,
    ) -> None:
        """Fill in the `ArmEstimates` of every effect, by one regression for each outcome."""
        # An effect that only shifts its arm moves its estimate by as much, and changes no residual.
        is_shifted = trials.design.is_shifted
        scenarios = (
            [trials.untreated] if is_shifted else list(map(trials.outcomes, effects, drifts))
        )
        frame = trials.frame(scenarios[0], 0)[rows]
        for at, outcome in enumerate(self.protocol.outcomes):
            sample = self.protocol.sample(outcome, frame)
            analysed = np.flatnonzero(rows)[sample.trial.kept]
            y = np.vstack([own[at][:, analysed, 0] for own in scenarios])
            if (found := effect_estimates(sample, outcome.family, y)) is not None:
                estimates[..., at, :] = found.reshape(len(found), len(scenarios), len(trials), -1)
        if is_shifted:
            shifted = ArmEstimates(*estimates)
            shifted.value[...] += effects
            shifted.control[...] += drifts[:, None, None, None]

    def _own_estimates(self, frame: pd.DataFrame) -> np.ndarray | None:
        """The same for one trial, through a model of its own; None if it must be sampled."""
        if self.priors is None:
            return None
        found = []
        for model in self.protocol.models(frame):
            design = model.spec.as_design().design
            rows = effect_rows(design, len(self.protocol.analysed_arms))
            if rows is None:
                return None
            found.append(ArmEstimates.of(design, rows))
        return np.swapaxes(found, 0, 1)

    def _sampled(self, frame: pd.DataFrame, truth: np.ndarray, seed: int) -> np.ndarray:
        protocol = self.protocol
        with ignore_warnings(category=ConvergenceWarning):
            result = fit(
                protocol.formula, frame, seed=seed, priors=protocol.priors, **protocol.keywords
            )
        effect = result["posterior"]["effect"].transpose(
            ..., "outcome", "arm", missing_dims="ignore"
        )
        draws = effect.to_numpy().reshape(-1, *truth.shape)
        above = draws > self.threshold[:, None]
        return np.array([draws.mean(0), draws.std(0), above.mean(0), (draws < truth).mean(0)])
