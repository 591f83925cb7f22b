"""The posterior of a forest's groups, on simulated trials whose units' effects are known.

    python -m benchmarks.study who_gains [--seed 1] [--designs 12] [--trials 100]

A group's truth is the mean effect of the units as they were ranked. The groups are judged together
as sites are, so their error must be below that of their own estimates; the two at the ends are
judged alone too. To afford many trials, forests have 50 trees, and both methods 20 splits.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

import bayesrct as rct
from bayesrct.core.process import ignore_warnings
from bayesrct.heterogeneity.inference import cross_fitting_of
from benchmarks.study.judging import _records

COVARIATES = ["x0", "x1", "x2", "x3", "x4"]
# Each has a mean of zero, and an SD of one if it varies. x1 is a covariate of the cluster.
MODERATORS = {
    "none": lambda x: 0 * x[:, 0],
    "step": lambda x: ((x[:, 0] > 0.8416) - 0.2) / 0.4,
    "U": lambda x: (np.abs(x[:, 0]) - 0.7979) / 0.6028,
    "line": lambda x: (x[:, 0] + x[:, 1]) / np.sqrt(2),
}
METHODS = {"causal_forest": {"n_trees": 50}, "generic_ml": {"learners": "elastic_net"}}


def simulate(rng, *, units, clusters, moderator, spread, skewed=False, noisy_gainers=False):
    """A trial with an average effect of 0.3 and noise of SD one. `effect` is each unit's own."""
    count = clusters or units
    cluster = np.arange(units) % count
    x = rng.normal(size=(units, len(COVARIATES)))
    x[:, 1] = rng.normal(size=count)[cluster]
    treat = rng.permutation(np.arange(count) % 2)[cluster]
    noise = (rng.lognormal(size=units) - 1.649) / 2.161 if skewed else rng.normal(size=units)
    noise = np.sqrt(0.85) * noise + np.sqrt(0.15) * rng.normal(size=count)[cluster]
    effect = 0.3 + spread * MODERATORS[moderator](x)
    if noisy_gainers:
        noise *= np.exp(0.5 * MODERATORS[moderator](x).clip(-2, 2))
    y = 0.5 * x[:, 0] + np.sin(x[:, 2]) + treat * effect + noise
    frame = pd.DataFrame(x, columns=COVARIATES)
    return frame.assign(y=y, treat=treat, cluster=cluster, effect=effect)


@dataclass(frozen=True)
class WhoGains:
    name: str
    method: str
    traits: dict

    @classmethod
    def draw(cls, seed, number):
        rng = np.random.default_rng([seed, number])
        moderator = list(MODERATORS)[number % len(MODERATORS)]
        traits = {
            "moderator": moderator,
            "spread": 0 if moderator == "none" else [0.15, 0.3, 0.6][number // 4 % 3],
            "units": int(rng.choice([400, 800, 1200])),
            "clusters": int(rng.choice([0, 20, 60])),
            "skewed": bool(rng.random() < 0.25),
            "noisy_gainers": bool(rng.random() < 0.4),
        }
        method = str(rng.choice(list(METHODS), p=[0.75, 0.25]))
        return cls(f"who gains {seed}.{number}", method, traits)

    @property
    def skewed(self):
        return self.traits["skewed"]

    def __str__(self):
        return f"{self.method}, {self.traits}"

    def fit(self, replication):
        """One trial's result, and its groups' true effects."""
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), replication])
        data = simulate(rng, **self.traits)
        options = {"cluster": "cluster"} if self.traits["clusters"] else {}
        options |= METHODS[self.method] | {"n_splits": 20, "seed": replication, "n_jobs": 1}
        with ignore_warnings(UserWarning):
            tree = getattr(rct, self.method)(f"y ~ {' + '.join(COVARIATES)}", data, **options)
        return tree, true_group_effects(tree, data["effect"].to_numpy())

    def replicate(self, replications):
        records = [self._records(one).assign(replication=one) for one in replications]
        return pd.concat(records, ignore_index=True)

    def _records(self, replication):
        tree, truth = self.fit(replication)
        fit = tree.hte.posterior(seed=replication, chains=1)
        groups = fit.rct.site_effects().to_numpy()[0]
        own = tree.hte.gates()
        lower, upper = own["lower"].to_numpy()[:5], own["upper"].to_numpy()[:5]
        ate = tree.hte.ate()
        parts = [
            _records("average", truth.mean(), fit.rct.effect(), ate["lower"], ate["upper"]),
            _records("site", truth, groups, lower, upper),
            _records("bottom group", truth[0], groups[:, 0], lower[0], upper[0]),
            _records("top group", truth[-1], groups[:, -1], lower[-1], upper[-1]),
        ]
        return pd.concat(parts)


def true_group_effects(tree, effects):
    """The mean of the units' effects in each fifth, over the result's splits."""
    return cross_fitting_of(tree).group_means(effects[:, None], 5)[:, 0]
