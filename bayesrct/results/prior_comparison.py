"""One trial under many priors on the effect."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.engines.record import read_problem
from bayesrct.engines.sampling import sample_again
from bayesrct.errors import InputError, NotApplicableError, listing
from bayesrct.models.specification import Specification
from bayesrct.priors.conflict import conflict_p
from bayesrct.priors.defaults import default_priors
from bayesrct.priors.density import frozen
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.problem import Problem
from bayesrct.priors.reading import as_distribution
from bayesrct.progress import progress_bar
from bayesrct.results.reweighting import Priors, Sampled, bridge, log_ratios

_INTERVAL = [0.025, 0.5, 0.975]
# A prior that is surely this far behind another, in log evidence, has a Bayes factor of zero to eight places.
_HOPELESS = 20.0


def chosen_arms(spec: Specification, arm: object) -> list[int]:
    """Positions among the treated arms: of the one named, or of all."""
    labels = [str(label) for label in spec.arms.labels[1:]]
    if arm is None:
        return list(range(len(labels)))
    if str(arm).strip() not in labels:
        raise InputError(f"arm={arm!r} is not a treated arm; those are {listing(labels)}.")
    return [labels.index(str(arm).strip())]


class Refits:
    """A fit, and the same trial under other priors on the effects of some arms."""

    def __init__(self, tree: xr.DataTree, arm: object = None) -> None:
        self.tree, self.problem = tree, read_problem(tree)
        spec = self.problem.spec
        self.arms = chosen_arms(spec, arm)
        self.keys = [spec.columns[spec.effects[at]].name for at in self.arms]
        self.own = Sampled.of(tree, tuple(map(self.problem.prior, self.keys)), self.arms)
        self._defaults = {key: prior for key, prior in default_priors(spec).items() if key in self.keys}

    def read(self, prior: Any) -> Priors:
        """Check a user's prior, and give it to each arm. None is the default prior."""
        return tuple(map(self.changed(prior).prior, self.keys))

    def changed(self, prior: Any) -> Problem:
        """The problem under a user's prior."""
        if prior is None:
            return Problem(self.problem.spec, self.problem.priors | self._defaults)
        return self.problem.with_priors(dict.fromkeys(self.keys, as_distribution(prior)))

    def sample(self, priors: Priors) -> Sampled:
        """Fit again, with the first fit's settings and seed."""
        if priors == self.own.priors:
            return self.own
        problem = self.problem.with_priors(dict(zip(self.keys, priors, strict=True)))
        return Sampled.of(sample_again(self.tree, problem), priors, self.arms)

    @cached_property
    def base(self) -> Sampled:
        """A fit whose draws reach wherever the data allow: the first, unless its prior has held them back."""
        default = self.read(None)
        try:
            if self.own.reweights_to(default):
                return self.own
        except NotApplicableError:
            # The first prior has no known density, so its draws can't be weighted.
            pass
        return self.sample(default)

    def source(self, priors: Priors) -> Sampled:
        """Draws from which the posterior under `priors` can be read."""
        return self.base if self.base.reweights_to(priors) else self.sample(priors)

    def log_evidence(self, priors: Sequence[Priors], sources: Sequence[Sampled]) -> np.ndarray:
        """Each prior's log marginal likelihood, up to a constant."""
        # Only ratios matter, so priors that are all far from the data need no bridge back to it.
        anchor = self.base
        if not any(source is anchor for source in sources):
            anchor = max(sources, key=lambda source: _ceiling(self.base, source))
        found, ceilings = np.full(len(priors), np.nan), {}
        for at, (prior, source) in enumerate(zip(priors, sources, strict=True)):
            if source is anchor:
                found[at] = source.log_bayes_factor(prior)
            else:
                found[at], ceilings[at] = bridge(anchor, source), _ceiling(anchor, source)
        for at in sorted(np.flatnonzero(np.isnan(found)).tolist(), key=lambda at: -ceilings[at]):
            if ceilings[at] < np.fmax.reduce(found) - _HOPELESS:
                found[at] = -np.inf
            else:
                # At most 15 further fits where they are quick, and otherwise 3.
                found[at] = self._span(anchor, sources[at], 4 if self.tree.attrs["engine"] == "collapsed" else 2)
        return found

    def _span(self, first: Sampled, second: Sampled, halvings: int) -> float:
        """Bridge two fits, through further ones under priors that lie between them."""
        direct = bridge(first, second)
        if not np.isnan(direct) or not halvings:
            return direct
        centres = (first.effects.mean(axis=1) + second.effects.mean(axis=1)) / 2
        sds = np.sqrt(first.effects.std(axis=1) * second.effects.std(axis=1))
        between = [Distribution("Normal", {"mu": mu, "sigma": sd}) for mu, sd in np.c_[centres, sds].tolist()]
        middle = self.sample(tuple(between))
        far = self._span(middle, second, halvings - 1)
        return far if np.isnan(far) else far + self._span(first, middle, halvings - 1)


def _ceiling(first: Sampled, second: Sampled) -> float:
    """An upper bound on the second fit's log evidence over the first's, by Jensen's inequality."""
    return float(log_ratios(first, second)[1].mean())


def compare_priors(refits: Refits, priors: dict[Any, Any], threshold: xr.DataArray) -> xr.Dataset:
    """See `fit.rct.compare_priors`."""
    spec, wanted = refits.problem.spec, [refits.read(prior) for prior in priors.values()]
    curves = [[frozen(prior) for prior in each] for each in wanted]
    with progress_bar(len(wanted), "Priors") as bar:
        sources = []
        for each in wanted:
            sources.append(refits.source(each))
            bar.update()
        evidence = refits.log_evidence(wanted, sources)
    posteriors = [source.posteriors(each) for source, each in zip(sources, wanted, strict=True)]

    def table(items: list[list[Any]], read: Any) -> np.ndarray:
        """What `read` gives for each prior and arm, with those as the last two axes."""
        return np.moveaxis(np.array([[read(item) for item in row] for row in items]), (0, 1), (-2, -1))

    before, after = table(curves, lambda prior: prior.ppf(_INTERVAL)), table(posteriors, lambda p: p.interval())
    mean, sd = table(posteriors, lambda posterior: posterior.moments())
    # What the data say alone. Widths stand in for SDs, which a few sites' heavy tails make erratic.
    low, alone, high = np.array([each.interval() for each in refits.base.posteriors(refits.read(None))]).T
    noise = (high - low) / (2 * special.ndtri(0.975))
    gain = ((high - low) / (after[2] - after[0])) ** 2 - 1
    estimate, se = (values[1:][refits.arms] for values in (spec.ols.estimates.value, spec.ols.estimates.se))
    df = np.broadcast_to(spec.ols.df, len(spec.arms) - 1)[refits.arms]
    by_prior = {
        **dict(zip(("prior_lower", "prior_median", "prior_upper"), before, strict=True)),
        **dict(zip(("lower", "median", "upper", "mean", "sd"), (*after, mean, sd), strict=True)),
        "shift": after[1] - before[1],
        "conflict_p": [list(map(conflict_p, row, alone, noise)) for row in curves],
        "extra_information": gain,
        "extra_participants": gain * (spec.weights.sum() if spec.known_sd is None else np.nan),
        "p_value": 2 * special.stdtr(df, -np.abs(estimate - before[1]) / se),
    }
    below = table(posteriors, lambda posterior: posterior.cdf(threshold))
    reach = special.stdtrit(df, 0.975) * se
    by_arm = {"ols": estimate, "ols_se": se, "ols_lower": estimate - reach, "ols_upper": estimate + reach}
    result = xr.Dataset(
        {name: (("prior", "arm"), values) for name, values in by_prior.items()}
        | {"prob_exceeds": ((*threshold.dims, "prior", "arm"), 1 - below)}
        | {"prob_below": ((*threshold.dims, "prior", "arm"), below)}
        | {"bayes_factor": ("prior", np.exp(evidence - np.fmax.reduce(evidence)))}
        | {"sampled_again": ("prior", [source is not refits.own for source in sources])}
        | {name: ("arm", values) for name, values in by_arm.items()},
        {"prior": list(priors), "arm": spec.arms.labels[1:][refits.arms], **threshold.coords},
    ).transpose("prior", ...)
    return result if len(refits.arms) > 1 else result.squeeze("arm", drop=True)
