"""Simulate units from sizes, an intracluster correlation and an R², where there are no data.

Each unit has a standard normal score: the sum of parts for its stratum, its cluster and itself. The
outcome is that quantile of its family's distribution.
"""

import itertools
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import scipy
from scipy import special

from bayesrct.core.errors import InputError, listing
from bayesrct.design_based.random_errors import latent_correlation
from bayesrct.distributions.arguments import number
from bayesrct.planning.known_variance import check_clusters
from bayesrct.planning.population import Enrolled, Population
from bayesrct.planning.protocol import Outcome, Protocol
from bayesrct.planning.responses import response_of
from bayesrct.planning.scheme import Scheme

_FAMILIES = ("gaussian", "bernoulli", "poisson", "negativebinomial")
# A covariate that explains nothing varies between units alone.
_OWN = np.array([0.0, 0.0, 1.0])
# Evenly spaced quantiles of the score stand for its whole distribution.
_SCORES = special.ndtri((np.arange(20_000) + 0.5) / 20_000)


@dataclass(frozen=True, kw_only=True)
class Assumptions:
    """The keywords that take the place of data; `diagnose_design` documents each."""

    outcome_sd: Any = None
    control_mean: Any = None
    r2: Any = None
    cluster_size: Any = None
    icc: Any = None
    cluster_r2: Any = None
    strata_size: Any = None
    strata_icc: Any = None
    correlation: Any = None

    def given(self) -> dict[str, Any]:
        """Those that the user gave."""
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def of(self, outcome: Outcome, name: str, default: float, *bounds: float) -> float:
        """One outcome's value of a keyword, which may be a dict by outcome."""
        value = self.given().get(name, default)
        if isinstance(value, dict):
            if outcome.name not in value:
                raise InputError(f"{name}= lacks the outcome {outcome.name!r}.")
            value = value[outcome.name]
        return number(value, name, *bounds)


class _AssumedOutcome:
    """An outcome's family, and the shares of its score's variance.

    `explained` and `unexplained` have those of the strata, the clusters and the units.
    """

    def __init__(self, outcome: Outcome, assumed: Assumptions, covariates: list[str]) -> None:
        self.covariates = covariates
        self._read_family(outcome, assumed)
        of_strata = assumed.of(outcome, "strata_icc", 0, 0, 1)
        of_clusters = assumed.of(outcome, "icc", 0, 0, 1)
        number(1 - of_strata - of_clusters, "1 - icc - strata_icc", 0, strict=True)
        r2 = assumed.of(outcome, "r2", 0, 0, 0.999)
        cluster_r2 = assumed.of(outcome, "cluster_r2", r2, 0, 0.999)
        if (r2 or cluster_r2) and not covariates:
            raise InputError(
                "r2= is the share of variance that the formula's covariates explain, and it has "
                f"none. Add one, as in '{outcome.written.text} + baseline'."
            )
        shares = np.diff([0, self._latent(of_strata), self._latent(of_strata + of_clusters), 1])
        self.explained = shares * [0, self._latent(cluster_r2), self._latent(r2)]
        self.unexplained = shares - self.explained

    def _read_family(self, outcome: Outcome, assumed: Assumptions) -> None:
        family = outcome.family
        if family not in _FAMILIES or len(outcome.columns) > 1:
            raise InputError(
                f"Without data, the outcome is one column in one of the families "
                f"{listing(_FAMILIES)}. Give baseline or pilot data, or data that you simulated."
            )
        self._below = None
        if family == "gaussian":
            self._mean = assumed.of(outcome, "control_mean", 0)
            self._sd = number(assumed.of(outcome, "outcome_sd", 1), "outcome_sd", 0, strict=True)
            return
        needed = ["control_mean", *["outcome_sd"] * (family == "negativebinomial")]
        if any(name not in assumed.given() for name in needed):
            raise InputError(f"Without data, family={family!r} needs {'= and '.join(needed)}=.")
        most = 1 if family == "bernoulli" else 1e6
        mean = number(assumed.of(outcome, "control_mean", 0), "control_mean", 0, most, strict=True)
        if family == "negativebinomial":
            sd = assumed.of(outcome, "outcome_sd", 0)
            excess = number(sd**2 - mean, "outcome_sd squared, less control_mean,", 0, strict=True)
            counts = scipy.stats.nbinom(mean**2 / excess, mean / sd**2)
        elif "outcome_sd" in assumed.given() and not isinstance(assumed.outcome_sd, dict):
            raise InputError(f"In family={family!r} the mean fixes the SD. Remove outcome_sd=.")
        else:
            counts = getattr(scipy.stats, family)(mean)
        self._below = special.ndtri(counts.cdf(np.arange(min(counts.isf(1e-12), 1e7))))

    def outcomes(self, scores: np.ndarray) -> np.ndarray:
        """Those of units with these scores."""
        if self._below is None:
            return self._mean + self._sd * scores
        return np.searchsorted(self._below, scores).astype(float)

    def _latent(self, correlation: float) -> float:
        """The correlation of two scores that gives their outcomes this one."""
        if self._below is None or correlation == 0:
            return correlation
        cuts = self._below[np.abs(self._below) < 8]
        variance = self.outcomes(_SCORES).var()
        return float(latent_correlation(correlation, cuts, np.ones(len(cuts)), variance))


class AssumedPopulation(Population):
    """Clusters and strata of equal sizes, and normal covariates that share the R² equally."""

    redraws_outcomes = True

    def __init__(self, protocol: Protocol, assumed: Assumptions, strata: str | None) -> None:
        self._cluster, self._strata = protocol.keywords["cluster"], strata
        self._cluster_size = _whole(assumed.cluster_size or 1, "cluster_size", 1)
        check_clusters(self._cluster_size, assumed.icc)
        if self._cluster is not None and assumed.icc is None:
            raise InputError("Without data, cluster= needs cluster_size= and icc=.")
        if (strata is None) != (assumed.strata_size is None) or (assumed.strata_icc and not strata):
            raise InputError(
                "Without data, strata need strata_size=, the number of clusters or units in each."
            )
        self._strata_size = strata and _whole(assumed.strata_size, "strata_size", 2)
        of_design = {self._cluster, strata, *protocol.arms.factors}
        self._distributions = []
        for outcome in protocol.outcomes:
            written = outcome.written
            if groups := {name for one in written.groups for name in one.by} - of_design:
                raise InputError(
                    f"Without data, say what {listing(groups)} is: give it as cluster= with "
                    "cluster_size= and icc=, or as strata= with strata_size=."
                )
            covariates = sorted(written.columns - of_design - set(written.outcome.columns))
            self._distributions.append(_AssumedOutcome(outcome, assumed, covariates))
        for one, other in itertools.combinations(self._distributions, 2):
            is_alike = np.allclose(np.cross(one.explained, other.explained), 0)
            if (shared := {*one.covariates} & {*other.covariates}) and not is_alike:
                raise InputError(
                    f"The outcomes differ in how their R² is split between clusters and units, so "
                    f"they can't share {listing(sorted(shared))}. Write '{{outcome}}_lag'."
                )
        count = len(protocol.outcomes)
        if (assumed.correlation is None) != (count == 1):
            raise InputError(
                "Without data, several outcomes need correlation=, and one outcome takes none."
            )
        correlation = number(assumed.correlation or 0, "correlation", -1 / max(count - 1, 1), 1)
        variances, directions = np.linalg.eigh(correlation + (1 - correlation) * np.eye(count))
        self._mixing = directions * np.sqrt(variances.clip(min=0))

        weights = np.ones(len(_SCORES))
        self.responses = [
            response_of(one.outcomes(_SCORES)[:, None], weights, outcome.family, None)
            for one, outcome in zip(self._distributions, protocol.outcomes, strict=True)
        ]
        self.unit_size = self._cluster_size
        self.step = self._cluster_size * (self._strata_size or len(protocol.arms))
        self.size = int(self.step * np.ceil(max(400, 40 * self._cluster_size) / self.step))
        stated = ", ".join(f"{name} = {value}" for name, value in assumed.given().items())
        self.description = f"Simulated units, with {stated or 'an outcome SD of 1'}"

    def enrol(self, n: int, trials: int, rng: np.random.Generator) -> Enrolled:
        rows = np.arange(round(n / self._cluster_size) * self._cluster_size)
        unit = rows // self._cluster_size
        size = self._strata_size or len(rows)
        # The clusters left over join the last stratum.
        stratum = np.minimum(unit // size, max((unit[-1] + 1) // size - 1, 0))
        levels = (stratum, unit, rows)

        def scores(variances: np.ndarray, parts: list[np.ndarray]) -> np.ndarray:
            return sum(
                np.sqrt(variance) * part[..., codes]
                for variance, part, codes in zip(variances, parts, levels, strict=True)
                if variance
            ) + np.zeros(len(rows))

        def normals(*shape: int) -> list[np.ndarray]:
            return [rng.standard_normal((*shape, codes[-1] + 1)) for codes in levels]

        columns = {self._cluster: unit + 1, self._strata: stratum + 1}
        errors = [np.tensordot(self._mixing, one, 1) for one in normals(len(self._mixing), trials)]
        untreated, latent = [], []
        for at, one in enumerate(self._distributions):
            score = scores(one.unexplained, [part[at] for part in errors])
            share = one.explained.sum()
            for name in one.covariates:
                if name not in columns:
                    columns[name] = scores(one.explained / share if share else _OWN, normals())
                score += np.sqrt(share / len(one.covariates)) * columns[name]
            untreated.append(one.outcomes(score)[..., None])
            latent.append(score if self.responses[at].has_ties else None)
        columns.pop(None, None)
        scheme = Scheme(unit, stratum[:: self._cluster_size])
        frame = pd.DataFrame(columns, index=pd.RangeIndex(len(rows)))
        everyone = np.ones(len(rows), dtype=bool)
        return Enrolled(frame, scheme, untreated, latent, 1.0 * everyone, rows, everyone)


def _whole(value: Any, name: str, least: int) -> int:
    if number(value, name, least) % 1:
        raise InputError(f"{name} must be a whole number, not {value}.")
    return int(value)
