"""Enrol the units of baseline or pilot data, with their own covariates, clusters and outcomes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.core.streams import generator
from bayesrct.data.frame import column, read_labels
from bayesrct.data.waves import find_waves, read_times
from bayesrct.data.weights import read_weights
from bayesrct.design_based.analysis.estimation import Analysis
from bayesrct.design_based.groups import per_group, renumber
from bayesrct.design_based.randomisation.lottery import draw_arms
from bayesrct.design_based.regression.adjustment import ridge_penalty
from bayesrct.design_based.regression.least_squares import Regression
from bayesrct.planning.estimation import shares_regression
from bayesrct.planning.latent import LatentScores
from bayesrct.planning.pilot import Pilot
from bayesrct.planning.population import Enrolled, Population
from bayesrct.planning.protocol import Protocol
from bayesrct.planning.responses import Shift, response_of
from bayesrct.planning.scheme import Scheme, label_codes


class ObservedPopulation(Population):
    """A trial of another size takes a random part of the data, or copies of it and then a part.

    `blocks` are the columns inside whose groups the arms are drawn. With `match`, the matched sets
    are formed once and kept in the column of `fit`'s strata, so no unit is matched to its own copy.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        protocol: Protocol,
        pilot: Pilot | None,
        *,
        blocks: Sequence[str],
        sites: Sequence[str],
        match: Sequence[str],
        match_size: int,
    ) -> None:
        keywords = self._keywords = protocol.keywords
        self._person = _codes(frame, keywords, "unit", np.arange(len(frame)))
        self._scheme = Scheme.of(frame, _units(frame, keywords, sites, self._person), blocks)
        if match:
            self._scheme = self._scheme.matched(frame, match, match_size)
            frame = frame.assign(**{keywords["strata"]: self._scheme.blocks[self._scheme.unit]})
        self._is_later = np.ones(len(frame), dtype=bool)
        is_endpoint = np.ones(len(frame), dtype=bool)
        if keywords["time"] is not None:
            wave, _, earlier = read_times(frame, keywords["time"], keywords["baseline"])
            self._is_later = wave.codes >= earlier
            if keywords["endpoint"] is not None:
                is_endpoint = np.isin(wave.codes, find_waves(wave, keywords["endpoint"]))
        weights = 1.0 * self._is_later
        self._untreated = [outcome.read(frame) for outcome in protocol.outcomes]
        if keywords["weights"] is not None:
            has_outcome = ~np.isnan(self._untreated[0][:, 0])
            weights *= read_weights(frame, keywords["weights"], has_outcome)
        if pilot is not None:
            self._untreated = [
                pilot.without_effect(outcome, y, weights)
                for outcome, y in zip(protocol.outcomes, self._untreated, strict=True)
            ]
        # The effect is the endpoint's, and other waves move by the same factor.
        self._weights, counted = weights * is_endpoint, weights > 0
        self.responses = [
            response_of(y[counted], self._weights[counted], outcome.family, keywords["horizon"])
            for outcome, y in zip(protocol.outcomes, self._untreated, strict=True)
        ]
        self._latent = [
            LatentScores.of(y[:, 0], self._weights, self._scheme.unit)
            if response.has_ties
            else None
            for response, y in zip(self.responses, self._untreated, strict=True)
        ]
        named = {name for outcome in protocol.outcomes for name in outcome.written.columns}
        is_term = keywords["strata"] in named
        named |= {keywords[role] for role in ("cluster", "strata", "weights", "unit", "time")}
        named |= {*(keywords["sigma_by"] or ())}
        self._frame = frame.loc[:, frame.columns.isin(named)].reset_index(drop=True)

        # Many small strata, such as pairs, are enrolled whole. A few large ones, such as regions,
        # each grow or shrink.
        counts = np.bincount(self._scheme.blocks)
        self._whole_strata = keywords["strata"] is not None and len(counts) > counts.mean()
        # Numbers are read far more quickly than names, in every rehearsal.
        self._numbers_strata = self._whole_strata or not is_term
        self.size = int(self._person.max() + 1)
        self.unit_size = self.size / counts.sum()
        self.step = self.size / (len(counts) if self._whole_strata else counts.sum())
        self.description = _describe(pilot, self.size, self._untreated)

        is_lone = counts[self._scheme.blocks] < 2 * len(protocol.arms)
        self._flipped_together = np.where(
            is_lone, self._scheme.blocks, len(counts) + np.arange(len(is_lone))
        )
        self._residuals: list[np.ndarray] | None = None
        self.redraws_outcomes = False
        if all(isinstance(one, Shift) for one in self.responses) and not keywords["time"]:
            self._find_residuals(protocol)

    def _find_residuals(self, protocol: Protocol) -> None:
        """Each outcome's, for a wild bootstrap.

        Between equal arms, a unit's residual enters an effect with either sign by chance. So that
        gives a further trial, without the cost of a further regression.
        """
        if (units := len(self._scheme.blocks)) < 2 * len(protocol.arms):
            raise InputError(
                f"The data have {units} units or clusters to assign, too few to show how "
                f"{len(protocol.arms)} arms would vary. Give two for each arm, or use outcome_sd= "
                "and icc= in place of data."
            )
        equal = (1,) * len(protocol.arms)
        arms = draw_arms(self._scheme.blocks, equal, generator(0, "residuals"))
        frame = self._frame.assign(**protocol.arms.columns(arms[self._scheme.unit]))
        for outcome, y in zip(protocol.outcomes, self._untreated, strict=True):
            frame[outcome.columns[0]] = y[:, 0]
        self._residuals, self.redraws_outcomes = [], len(set(protocol.arms.ratio)) == 1
        for outcome, model in zip(protocol.outcomes, protocol.models(frame), strict=True):
            analysis = Analysis(model.spec.sample)
            self._residuals.append(_residuals(analysis, len(frame)))
            is_shrunk = any(design.adjustment.shrunk.any() for design in analysis.regressions)
            self.redraws_outcomes &= shares_regression(outcome, model.spec) and not is_shrunk

    def copied_share(self, n: int) -> float:
        return max(1 - self.size / n, 0) if self._residuals is None else 0.0

    def enrol(self, n: int, trials: int, rng: np.random.Generator) -> Enrolled:
        scheme = self._scheme
        copies = self._copies(n, rng)
        copy, rows = np.nonzero(copies[scheme.unit] > np.arange(copies.max())[:, None])

        def apart(codes: np.ndarray) -> np.ndarray:
            return renumber(codes[rows] + copy * (codes.max() + 1))

        unit, person = apart(scheme.unit), apart(self._person)
        blocks = scheme.blocks[scheme.unit]
        blocks = apart(blocks) if self._whole_strata else renumber(blocks[rows])
        labels = {
            "unit": person,
            "cluster": unit,
            "strata": blocks if self._numbers_strata else None,
        }
        if self._keywords["cluster"] == self._keywords["strata"]:
            del labels["cluster"]
        columns = {self._keywords[role]: codes for role, codes in labels.items()}
        frame = self._frame.take(rows).reset_index(drop=True)
        frame = frame.assign(**{k: v for k, v in columns.items() if k and v is not None})

        untreated = [np.tile(y[rows], (trials, 1, 1)) for y in self._untreated]
        if self._residuals is not None:
            group = apart(self._flipped_together[scheme.unit])
            signs = rng.choice([-1.0, 1.0], (trials, group.max() + 1))[:, group]
            # Exact copies would carry the data's overfit into a larger trial.
            is_redrawn = self.redraws_outcomes | (copy > 0)
            for y, (plain, enlarged) in zip(untreated, self._residuals, strict=True):
                y[..., 0] += is_redrawn * (signs * enlarged[rows] - plain[rows])
        scheme = Scheme(unit, per_group(unit, blocks))
        latent = [None if own is None else own.draw(rows, trials, rng) for own in self._latent]
        is_later = self._is_later[rows]
        return Enrolled(frame, scheme, untreated, latent, self._weights[rows], person, is_later)

    def _copies(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """How many times each randomised unit is enrolled."""
        blocks = self._scheme.blocks
        group = blocks if self._whole_strata else np.arange(len(blocks))
        whole, left = divmod(round(n / self.step), group.max() + 1)
        order = rng.permutation(group.max() + 1)
        if not self._whole_strata:
            order = order[np.argsort(blocks[order], kind="stable")]
        # Evenly along the strata, so that each keeps its share.
        chosen = order[((np.arange(left) + rng.random()) * len(order) / max(left, 1)).astype(int)]
        return whole + np.isin(group, chosen)


def _codes(frame: pd.DataFrame, keywords: dict[str, Any], role: str, default: Any) -> np.ndarray:
    name = keywords[role]
    return default if name is None else label_codes(frame, name, f"{role}=")


def _units(
    frame: pd.DataFrame, keywords: dict[str, Any], sites: Sequence[str], person: np.ndarray
) -> np.ndarray:
    """Each row's randomised unit. One column as both cluster and strata is not assigned whole."""
    if keywords["cluster"] in (None, keywords["strata"]):
        return person
    units = label_codes(frame, keywords["cluster"], "cluster=")
    for name in sites:
        # Village 1 of one site is not village 1 of another.
        units = renumber(read_labels(column(frame, name)).codes * (units.max() + 1) + units)
    return units


def _residuals(analysis: Analysis, rows: int) -> np.ndarray:
    """The residuals on the strata and covariates, and then the same enlarged as CR2 does."""
    sample = analysis.sample
    residuals = np.zeros((2, rows))
    for own, design in zip(analysis.rows, analysis.regressions, strict=True):
        x, y, weights = design.adjustment.values, sample.y[own], sample.weights[own]
        levels = renumber(design.blocks.levels(0))
        penalty = ridge_penalty(
            x, y, design.adjustment.shrunk, levels=levels, weights=weights, blocks=design.blocks
        )
        clusters = design.blocks.error_clusters()
        regression = Regression(
            x, levels=levels, weights=weights, clusters=clusters, penalty=penalty
        )
        plain = regression.residuals(y)
        enlarged = regression.sandwich.adjust(plain[:, None])[0][:, 0]
        residuals[:, np.flatnonzero(sample.trial.kept)[own]] = plain, enlarged
    return residuals


def _describe(pilot: Pilot | None, size: int, untreated: list[np.ndarray]) -> str:
    text = f"Baseline data on {size:,} units"
    if pilot is not None:
        text = f"A pilot of {size:,} units, less its estimated effect"
    if missing := max(np.isnan(y[:, 0]).mean() for y in untreated):
        text += f"; the {missing:.1%} of rows that lack an outcome are lost in every rehearsal"
    return text
