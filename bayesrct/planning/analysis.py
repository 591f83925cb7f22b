"""Analyse simulated trials as `fit` would, and keep what a decision needs of each posterior.

`fit` draws from the posterior. Where it can, a rehearsal integrates that instead, which is quicker
and has no Monte Carlo error. Any other model is sampled.
"""

from dataclasses import dataclass
from functools import cached_property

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
        found = [priors for model in self.models if (priors := ArmPriors.of(model))]
        return found if len(found) == len(self.models) else None

    @property
    def is_quick(self) -> bool:
        """Whether trials that share an assignment share the work of their regression."""
        pairs = zip(self.protocol.outcomes, self.models, strict=True)
        return self.priors is not None and all(shares_regression(one, m.spec) for one, m in pairs)

    def analyse(self, trials: Trials, effects: np.ndarray, fraction: float = 1.0) -> np.ndarray:
        """The fields of `Posteriors`, in one array, from the first `fraction` of the people.

        `effects` is as (scenario, trial, outcome, treated arm), and so is each field.
        """
        rows = trials.first(fraction)
        truth = effects * trials.design.compliance
        found = np.full((len(Posteriors._fields), *effects.shape), np.nan)
        estimates = self._shared_estimates(trials, effects, rows) if self.is_quick else None
        if estimates is None:
            estimates = np.full((len(ArmEstimates._fields), *effects.shape), np.nan)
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

    def _shared_estimates(
        self, trials: Trials, effects: np.ndarray, rows: np.ndarray
    ) -> np.ndarray | None:
        """The fields of `ArmEstimates` for every effect, by one regression for each outcome."""
        # An effect that only shifts its arm moves its estimate by as much, and changes no residual.
        is_shifted = trials.design.is_shifted
        scenarios = [trials.outcomes(own) for own in (0 * effects[:1] if is_shifted else effects)]
        frame = trials.frame(scenarios[0], 0)[rows]
        found = np.empty((len(ArmEstimates._fields), *effects.shape))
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
            stacked = np.where(np.ptp(y, axis=1)[:, None] > 0, estimates, np.nan)
            found[..., at, :] = stacked.reshape(len(found), len(scenarios), len(trials), -1)
        found[0] += effects * is_shifted
        return found

    def _own_estimates(self, frame: pd.DataFrame) -> np.ndarray | None:
        """The same for one trial, through a model of its own; None if it must be sampled."""
        if self.priors is None:
            return None
        found = []
        for outcome in self.protocol.outcomes:
            design = self.protocol.model(outcome, frame).spec.as_design().design
            rows = effect_rows(design, len(self.protocol.analysed_arms))
            if rows is None:
                return None
            found.append(ArmEstimates.of(design, rows))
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
