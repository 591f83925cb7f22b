"""Simulated reviews in which every observational study is biased upwards.

Each is fitted under the default priors, or under a prior on the bias from which the bias is drawn.
The rival is the review of the trials alone. It stands in the columns of the design-based estimate.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

import bayesrct as rct
from bayesrct.core.process import ignore_warnings
from benchmarks.study.judging import _of_rival, _records
from benchmarks.study.reviews import standard_errors

FORMULA = "y ~ 1 + (1|study)"
EFFECT = 0.2
# Of the common bias, between reviews. The experts' prior is the same.
BIAS_MEAN, BIAS_SD = 0.3, 0.08


@dataclass(frozen=True)
class Observational:
    name: str
    traits: dict
    skewed = False

    @classmethod
    def draw(cls, seed, number):
        """Any twelve designs have every pair of the first two traits."""
        rng = np.random.default_rng([seed, number])
        traits = {
            "trials": (3, 5, 10, 20)[number % 4],
            "others": (5, 30, 200)[number % 3],
            "prior on the bias": number % 12 >= 8,
            "study SD": float(rng.choice([0.05, 0.15])),
            "SD of biases": float(rng.choice([0.0, 0.05, 0.15])),
        }
        return cls(f"observational {seed}.{number}", traits)

    def __str__(self):
        return "; ".join(f"{trait}: {value}" for trait, value in self.traits.items())

    def replicate(self, replications):
        with ignore_warnings(rct.ConvergenceWarning):
            return pd.concat(self._records(one).assign(replication=one) for one in replications)

    def _records(self, replication):
        traits = self.traits
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), replication])
        count = traits["trials"] + traits["others"]
        is_trial = np.arange(count) < traits["trials"]
        bias = rng.normal(BIAS_MEAN, BIAS_SD)
        true = rng.normal(EFFECT, traits["study SD"], count)
        true += ~is_trial * rng.normal(bias, traits["SD of biases"], count)
        # The observational studies are the larger.
        se = standard_errors(count, rng) / np.where(is_trial, 1, 3)
        sheet = pd.DataFrame({"study": range(count), "y": rng.normal(true, se), "se": se})

        priors = {}
        if traits["prior on the bias"]:
            priors["bias"] = rct.Prior("Normal", mu=BIAS_MEAN, sigma=BIAS_SD)
        options = {"seed": replication, "chains": 1}
        both = sheet.assign(trial=is_trial)
        fit = rct.meta(FORMULA, both, randomised="trial", priors=priors, **options).rct
        alone = rct.meta(FORMULA, sheet[is_trial], **options).rct.effect().to_numpy()
        ends = np.quantile(alone, [0.025, 0.975])
        average = _records("average", EFFECT, fit.effect(), *ends)
        new = rng.normal(EFFECT, traits["study SD"])
        parts = [
            average.assign(**_of_rival("design", EFFECT, *ends, alone.mean())),
            _records("new trial", new, fit.new_site(), np.nan, np.nan),
            _records("bias", bias, fit.observational_bias()["bias"], np.nan, np.nan),
        ]
        return pd.concat(parts)
