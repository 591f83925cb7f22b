"""Fit trials whose true effects are known, and judge every effect that the fit reports.

To add an estimand, write a function that yields its records, and list it in `ESTIMANDS`.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

import bayesrct as rct
from bayesrct.core.process import ignore_warnings
from bayesrct.engines.draws import Settings
from bayesrct.posterior.sampling import sample

LEAST_COVERAGE = 0.93
MOST_BIAS = 0.15
# A figure misses its bar only if it does so by more than this many Monte Carlo errors.
ALLOWANCE = 2.0


@dataclass(frozen=True)
class Trial:
    """A call of `rct.fit`, with `effects` for each row analysed and each treated arm.

    With sites, `population` has the mean effects over all possible sites: overall, then in each subgroup.
    """

    formula: str
    data: pd.DataFrame
    options: dict
    effects: np.ndarray
    moderator: str | None = None
    population: np.ndarray | None = None

    @property
    def analysed(self):
        return self.data[self.data[self.formula.split("~")[0].strip()].notna()]


def fit_effects(trial, seed, draws=1000):
    """The effects of `rct.fit` with this seed. The model of the rows is sampled only if they need it."""
    model = rct.Model(trial.formula, trial.data, **trial.options)._model
    with ignore_warnings(rct.ConvergenceWarning):
        return sample(model, Settings(seed, draws, chains=1)), model.spec


def _records(name, truth, draws, lower, upper):
    """A record for each element. `draws` ends in their axes, and `lower` and `upper` are the design-based interval."""
    truth = np.ravel(truth)
    draws = np.asarray(draws).reshape(-1, len(truth))
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    lower = np.ravel(lower)
    upper = np.ravel(upper)
    columns = {
        "error": draws.mean(axis=0) - truth,
        "sd": draws.std(axis=0),
        "covers": (low <= truth) & (truth <= high),
        "width": high - low,
        "design covers": np.where(np.isnan(lower), np.nan, (lower <= truth) & (truth <= upper)),
        "design width": upper - lower,
    }
    # An effect that the trial can't identify is reported as missing.
    return pd.DataFrame(columns).assign(estimand=name).dropna(subset="error")


def average_effects(trial, fit, spec):
    truth = trial.effects.mean(axis=0) if trial.population is None else trial.population[0]
    margin = stats.t.ppf(0.975, spec.ols.estimates.df[1:]) * spec.ols.estimates.se[1:]
    estimate = spec.ols.estimates.value[1:]
    names = ["average"] if len(truth) == 1 else [f"arm {arm + 1}" for arm in range(len(truth))]
    yield _records(names, truth, fit.rct.effect(), estimate - margin, estimate + margin)


def subgroup_effects(trial, fit, spec):
    if trial.moderator is None:
        return
    if trial.population is None:
        means = pd.DataFrame(trial.effects).groupby(trial.analysed[trial.moderator].to_numpy()).mean().to_numpy()
    else:
        means = trial.population[1:]
    found = fit.rct.subgroups(trial.moderator)
    truth = np.vstack([means, means[1:] - means[0]])
    names = ["subgroup 1", "subgroup 2", "difference"]
    yield _records(np.repeat(names, truth.shape[1]), truth, found["effect"], found["ols_lower"], found["ols_upper"])
    if trial.population is not None:
        yield _subgroups_of_sites(trial, found)


def _subgroups_of_sites(trial, found):
    cells = [trial.analysed[name].to_numpy() for name in (trial.moderator, "site")]
    truth = pd.Series(trial.effects[:, 0]).groupby(cells).mean().unstack().to_numpy()
    draws = found["site_effect"].isel(subgroup=[0, 1], arm=0, missing_dims="ignore")
    unknown = np.full(truth.shape, np.nan)
    return _records("subgroup of a site", truth, draws, unknown, unknown)


def site_effects(trial, fit, spec):
    if trial.population is None:
        return
    truth = pd.DataFrame(trial.effects).groupby(trial.analysed["site"].to_numpy()).mean()
    own = fit.rct.own_estimates()
    yield _records("site", truth, fit.rct.site_effects(), own["lower"], own["upper"])


ESTIMANDS = (average_effects, subgroup_effects, site_effects)


def replicate(design, replications):
    """The records of these replications of a design, each from its own seed. A trial that is refused has none.

    A design may name its own `estimands`.
    """
    records = []
    for replication in replications:
        rng = np.random.default_rng([zlib.crc32(design.name.encode()), replication])
        trial = design.trial(rng)
        try:
            fit, spec = fit_effects(trial, seed=int(rng.integers(2**31)))
            found = [one for estimand in getattr(design, "estimands", ESTIMANDS) for one in estimand(trial, fit, spec)]
        except rct.InputError:
            continue
        records.append(pd.concat(found).assign(replication=replication))
    return pd.concat(records)


def judge(records, skewed):
    """For each estimand: coverage, bias in posterior SDs, the median width over the design's, and whether it passes.

    Where a `skewed` outcome holds the design-based interval under 93%, the posterior's must cover as well as it does.
    """
    rows = {}
    for estimand, own in records.groupby("estimand", sort=False):
        each = own.groupby("replication")[["covers", "error"]].mean()
        mean_sd = own["sd"].mean()
        coverage = each["covers"].mean()
        bias = each["error"].mean() / mean_sd
        design_coverage = own["design covers"].mean()
        wanted = np.fmin(LEAST_COVERAGE, design_coverage) if skewed else LEAST_COVERAGE
        covers = coverage + ALLOWANCE * each["covers"].sem() >= wanted
        is_centred = abs(bias) - ALLOWANCE * each["error"].sem() / mean_sd < MOST_BIAS
        rows[estimand] = {
            "trials": len(each),
            "coverage": coverage,
            "design coverage": design_coverage,
            "bias": bias,
            "width ratio": own["width"].median() / own["design width"].median(),
            "passes": bool(covers and is_centred),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("estimand")
