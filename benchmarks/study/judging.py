"""Fit trials whose true effects are known, and judge every effect that the fit reports.

To add an estimand, write a function that yields its records, and list it in `ESTIMANDS`.
"""

import zlib
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

import bayesrct as rct
from bayesrct.core.process import ignore_warnings
from bayesrct.distributions.mixture import Mixture
from bayesrct.engines.draws import Settings
from bayesrct.models.scales import sd_of_effects
from bayesrct.posterior.sampling import sample

LEAST_COVERAGE = 0.93
MOST_BIAS = 0.15
# An average's RMSE and width, over the best simple alternative's. A site's RMSE must be below its
# own estimate's.
MOST_ERROR = 1.35
MOST_WIDTH = 1.6
RIVALS = ("design", "written", "size")
# A figure misses its bar only if it does so by more than this many Monte Carlo errors.
ALLOWANCE = 2.0
# Whether a single trial's model as written is fitted too, which takes most of the time.
AS_WRITTEN = ContextVar("AS_WRITTEN", default=False)


@dataclass(frozen=True)
class Trial:
    """A call of `rct.fit`, with `effects` for each row analysed and each treated arm.

    With sites, `population` has the mean effects over all possible sites: overall, then in each
    subgroup.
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
    """`rct.fit` with this seed and one chain, and its specification."""
    model = rct.Model(trial.formula, trial.data, **trial.options)._model
    with ignore_warnings(rct.ConvergenceWarning):
        return sample(model, Settings(seed, draws, chains=1)), model.spec


def _records(name, truth, draws, lower, upper):
    """A record for each element.

    `draws` ends in their axes, and `lower` and `upper` are the design-based interval.
    """
    truth = np.ravel(truth)
    draws = np.asarray(draws).reshape(-1, len(truth))
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    columns = {
        "error": draws.mean(axis=0) - truth,
        "sd": draws.std(axis=0),
        "covers": (low <= truth) & (truth <= high),
        "width": high - low,
    }
    columns |= _of_rival("design", truth, lower, upper)
    # An effect that the trial can't identify is reported as missing.
    return pd.DataFrame(columns).assign(estimand=name).dropna(subset="error")


def _of_rival(name, truth, lower, upper, estimate=None):
    """Another method's error, coverage and width."""
    lower, upper = np.ravel(lower), np.ravel(upper)
    estimate = (lower + upper) / 2 if estimate is None else estimate
    covers = np.where(np.isnan(lower), np.nan, (lower <= truth) & (truth <= upper))
    return {
        f"{name} error": estimate - truth,
        f"{name} covers": covers,
        f"{name} width": upper - lower,
    }


def _by_precision(estimates, se):
    """The mean and interval of Rubin's model of the sites' own estimates, by quadrature
    under a half t on their SD.
    """
    known = se > 0
    estimates, se = estimates[known], se[known]
    if not known.any():
        return np.full(3, np.nan)
    sd = sd_of_effects(estimates, se) * stats.t.ppf(0.5 + (np.arange(400) + 0.5) / 800, 3)
    precision = 1 / (se**2 + sd[:, None] ** 2)
    total = precision.sum(axis=1)
    means = precision @ estimates / total
    deviance = (precision * (estimates - means[:, None]) ** 2 - np.log(precision)).sum(
        axis=1
    ) + np.log(total)
    mixture = Mixture(special.softmax(-deviance / 2), means, total**-0.5)
    return np.array([*mixture.ppf([0.025, 0.975]), mixture.w @ mixture.mu])


def _by_size(estimates, sizes):
    """The sites' estimates weighted by their units, with an interval from how they differ."""
    known = ~np.isnan(estimates)
    shares = sizes[known] / sizes[known].sum()
    mean = shares @ estimates[known]
    se = np.sqrt(np.sum((shares * (estimates[known] - mean)) ** 2 / (1 - shares)))
    margin = stats.t.ppf(0.975, known.sum() - 1) * se
    return np.array([mean - margin, mean + margin, mean])


def _rivals(trial, fit, spec, truth):
    """With sites, the model as written is Rubin's model of their estimates, which
    weights them by precision.
    """
    if trial.population is None:
        if not AS_WRITTEN.get():
            return {}
        with ignore_warnings(rct.ConvergenceWarning):
            draws = fit.rct.as_written().rct.effect().to_numpy().reshape(-1, len(truth))
        return _of_rival(
            "written", truth, *np.quantile(draws, [0.025, 0.975], axis=0), draws.mean(axis=0)
        )
    own = spec.sites.own
    sizes = np.bincount(spec.site_term.group.codes, spec.mass)
    arms = range(1, len(spec.arms))
    by_precision = np.transpose([_by_precision(own.value[:, arm], own.se[:, arm]) for arm in arms])
    by_size = np.transpose([_by_size(own.value[:, arm], sizes) for arm in arms])
    return _of_rival("written", truth, *by_precision) | _of_rival("size", truth, *by_size)


def average_effects(trial, fit, spec):
    truth = trial.effects.mean(axis=0) if trial.population is None else trial.population[0]
    margin = stats.t.ppf(0.975, spec.ols.estimates.df[1:]) * spec.ols.estimates.se[1:]
    estimate = spec.ols.estimates.value[1:]
    names = ["average"] if len(truth) == 1 else [f"arm {arm + 1}" for arm in range(len(truth))]
    records = _records(names, truth, fit.rct.effect(), estimate - margin, estimate + margin)
    yield records.assign(**_rivals(trial, fit, spec, truth))


def subgroup_effects(trial, fit, spec):
    if trial.moderator is None:
        return
    if trial.population is None:
        means = (
            pd.DataFrame(trial.effects)
            .groupby(trial.analysed[trial.moderator].to_numpy())
            .mean()
            .to_numpy()
        )
    else:
        means = trial.population[1:]
    found = fit.rct.subgroups(trial.moderator)
    truth = np.vstack([means, means[1:] - means[0]])
    names = ["subgroup 1", "subgroup 2", "difference"]
    yield _records(
        np.repeat(names, truth.shape[1]),
        truth,
        found["effect"],
        found["ols_lower"],
        found["ols_upper"],
    )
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
    sizes = np.bincount(spec.site_term.group.codes, spec.mass)
    unknown = np.full(truth.shape[1], np.nan)
    yield _records(
        "sample", sizes @ truth.to_numpy() / sizes.sum(), fit.rct.effect("sample"), unknown, unknown
    )


ESTIMANDS = (average_effects, subgroup_effects, site_effects)


def replicate(design, replications):
    """The records of these replications of a design, each from its own seed. A trial that is
    refused has none.

    A design may name its own `estimands`.
    """
    records = []
    for replication in replications:
        rng = np.random.default_rng([zlib.crc32(design.name.encode()), replication])
        trial = design.trial(rng)
        try:
            fit, spec = fit_effects(trial, seed=int(rng.integers(2**31)))
            found = [
                one
                for estimand in getattr(design, "estimands", ESTIMANDS)
                for one in estimand(trial, fit, spec)
            ]
        except rct.InputError:
            continue
        records.append(pd.concat(found).assign(replication=replication))
    return pd.concat(records)


def _error_ratio(own, rivals):
    """The RMSE over the best rival's, on the records that all have, and its Monte Carlo
    error by the delta method.
    """
    squares = (
        own.set_index("replication")[["error", *(f"{name} error" for name in rivals)]].dropna() ** 2
    )
    if not rivals or squares.empty:
        return np.nan, np.nan
    squares = squares.groupby("replication").mean()
    best = squares[squares.iloc[:, 1:].mean().idxmin()]
    ratio = np.sqrt(squares["error"].mean() / best.mean())
    return ratio, ratio * (
        squares["error"] / squares["error"].mean() - best / best.mean()
    ).sem() / 2


def judge(records, skewed, least_of_average=LEAST_COVERAGE):
    """For each estimand: coverage, bias in posterior SDs, error and width beside the best rival's,
    and what it misses.

    The rivals are the design-based estimate and the model as written; with sites, the means
    weighted by size and by precision. Width is set beside the narrowest rival that covers, or else
    the widest. Where a `skewed` outcome holds the design-based interval under 93%, the posterior's
    must cover as well as it does.
    """
    rows = {}
    for estimand, own in records.groupby("estimand", sort=False):
        is_average = estimand.startswith(("average", "arm "))
        each = own.groupby("replication")[["covers", "error"]].mean()
        mean_sd = own["sd"].mean()
        coverage = each["covers"].mean()
        bias = each["error"].mean() / mean_sd
        design_coverage = own["design covers"].mean()
        wanted = least_of_average if is_average else LEAST_COVERAGE
        wanted = np.fmin(wanted, design_coverage) if skewed else wanted

        rivals = [
            name for name in RIVALS if f"{name} error" in own and own[f"{name} error"].notna().any()
        ]
        error_ratio, its_error = _error_ratio(own, rivals[1:] if "size" in rivals else rivals)
        widths = {name: own[f"{name} width"].median() for name in rivals}
        covering = [
            width
            for name, width in widths.items()
            if own[f"{name} covers"].mean() >= LEAST_COVERAGE
        ]
        width_ratio = own["width"].median() / min(
            covering, default=max(widths.values(), default=np.nan)
        )
        most_error = MOST_ERROR if is_average else 1.0 if estimand == "site" else np.inf
        misses = {
            "coverage": coverage + ALLOWANCE * each["covers"].sem() < wanted,
            "bias": abs(bias) - ALLOWANCE * each["error"].sem() / mean_sd >= MOST_BIAS,
            "error": error_ratio - ALLOWANCE * its_error > most_error,
            "width": is_average and width_ratio > MOST_WIDTH,
        }
        rows[estimand] = {
            "trials": len(each),
            "coverage": coverage,
            "design coverage": design_coverage,
            "bias": bias,
            "error ratio": error_ratio,
            "width ratio": width_ratio,
            "misses": ", ".join(name for name, missed in misses.items() if missed),
            "passes": not any(misses.values()),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("estimand")
