"""Fit the encoder to a trial's rows.

No row is dropped: missing values are filled in and flagged.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.core.limits import MAX_COLUMNS, check_cells
from bayesrct.core.tall import has_two_values
from bayesrct.data.encoder import MISSING_LEVEL, Coding, Encoder, Factor, Feature, fill_column
from bayesrct.data.expressions import Categories, Contrast, Numbers, evaluate
from bayesrct.data.features import features_of, keep_apart
from bayesrct.data.frame import (
    column,
    is_missing,
    label_positions,
    label_text,
    read_covariate,
    read_labels,
    read_numbers,
    read_values,
)
from bayesrct.data.grouping import Grouping
from bayesrct.data.terms import Term, Variable


@dataclass(frozen=True)
class Matrix:
    """Columns of numbers, with each one's name and the name of the term that it came from."""

    values: np.ndarray
    names: list[str]
    terms: list[str]


def read_outcome(outcome: Variable, frame: pd.DataFrame) -> np.ndarray:
    """Return the outcome for every row, with NaN where it is missing."""
    if outcome.function is None:
        return read_numbers(column(frame, outcome.name))
    result = evaluate(outcome, frame, state={}, learn=True)
    if isinstance(result, Categories):
        return read_numbers(result.values)
    if result.values.shape[1] != 1:
        raise InputError(f"The outcome {outcome.name!r} must be one column of numbers.")
    return result.values[:, 0]


def read_pair(pair: Variable, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The events and the trials of `p(events, trials)`, or of `cbind(events, others)`."""
    events, second = (read_outcome(member, frame) for member in pair.members)
    return events, events + second if pair.function == "cbind" else second


def fit_coding(
    variable: Variable, frame: pd.DataFrame
) -> tuple[Coding, np.ndarray, Grouping | None]:
    """Learn how to read a variable.

    Also return what `Coding.read` gives for this frame, and a category's groups.
    """
    state: dict[str, Any] = {}
    result: Numbers | Categories
    if variable.function is None:
        values = read_covariate(column(frame, variable.columns[0]))
        if isinstance(values, Grouping):
            return _fit_categories(Coding(variable), values)
        result = Numbers(values[:, None])
    else:
        result = evaluate(variable, frame, state, learn=True)
    coding = Coding(variable, state=state)
    if isinstance(result, Categories):
        return _fit_categories(coding, read_labels(result.values), result.levels, result.contrast)
    coding = replace(
        coding,
        suffixes=result.suffixes,
        fill=(0.0,) * len(result.suffixes),
        has_missing=bool(np.isnan(result.values[:, 0]).any()),
    )
    return coding, result.values, None


def _fit_categories(
    coding: Coding,
    groups: Grouping,
    listed: list[Any] | None = None,
    contrast: Contrast | None = None,
) -> tuple[Coding, np.ndarray, Grouping]:
    levels = [label_text(label) for label in groups.labels]
    order = list(range(len(levels)))
    if listed is not None:
        places = label_positions(groups.labels, among=listed)
        if (places < 0).any():
            raise InputError(
                f"{coding.name!r} does not list {listing(groups.labels[places < 0])}, which the "
                "data has. Add it to the levels, or set those rows to missing."
            )
        order = np.argsort(places).tolist()
    if contrast is not None and contrast.name == "treatment":
        reference = order[_reference(coding.name, contrast, [levels[at] for at in order])]
        order = [reference, *(at for at in order if at != reference)]
    coding = replace(
        coding, levels=tuple(levels[at] for at in order), has_missing=bool((groups.codes < 0).any())
    )
    if contrast is not None and contrast.name != "treatment" and len(levels) <= MAX_COLUMNS:
        coding = _with_contrasts(coding, contrast)
    return coding, np.append(np.argsort(order), np.nan)[groups.codes, None], groups


def _reference(name: str, contrast: Contrast, levels: list[str]) -> int:
    """The position of the level that the others are compared with."""
    given = [*contrast.arguments, *(value for _, value in contrast.options)]
    if not given:
        return 0
    if len(given) == 2 and given[0] == len(levels) and given[1] in range(1, len(levels) + 1):
        # R's contr.treatment(n, base) counts the levels from one.
        return int(given[1]) - 1
    position = int(label_positions(given[:1], among=levels)[0])
    if len(given) > 1 or position < 0:
        raise InputError(f"In {name!r}, the reference must be one of the levels {listing(levels)}.")
    return position


def _with_contrasts(coding: Coding, contrast: Contrast) -> Coding:
    from formulaic.transforms import ContrastsRegistry

    levels = list(coding.levels or ())
    try:
        scheme = getattr(ContrastsRegistry, contrast.name)(
            *contrast.arguments, **dict(contrast.options)
        )
        matrix = scheme.get_coding_matrix(levels, reduced_rank=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"Can't read the contrasts of {coding.name!r}: {error}") from error
    pattern = scheme.get_factor_format(levels, reduced_rank=True).replace("[T.", "[")
    return replace(
        coding,
        contrasts=tuple(tuple(row) for row in matrix.to_numpy(dtype=float).tolist()),
        suffixes=tuple(pattern.format(name="", field=label) for label in matrix.columns),
    )


@dataclass
class Covariates:
    """The baseline columns of the rows analysed, and the encoder that grows as terms are asked for.

    Attributes
    ----------
    missing
        The rows in which each covariate is missing.
    categories
        The covariates with labels or with two values, which can mark subgroups.
    transformed
        The columns of numbers that the features don't show as they were: those inside calls such as
        `poly(age, 2)`, those whose missing values were filled with a value that other rows really
        have, and those with no feature.
    """

    frame: pd.DataFrame
    weights: np.ndarray
    site: Grouping | None = None
    missing: dict[str, np.ndarray] = field(default_factory=dict)
    categories: dict[str, Grouping] = field(default_factory=dict)
    transformed: dict[str, np.ndarray] = field(default_factory=dict)
    _codings: list[Coding] = field(default_factory=list)
    _observed: list[np.ndarray] = field(default_factory=list)
    _features: dict[str, Feature] = field(default_factory=dict)
    _indicators: dict[str, str] = field(default_factory=dict)
    _site_values: dict[str, dict[str, float | str]] = field(default_factory=dict)

    @property
    def encoder(self) -> Encoder:
        """The encoder of every feature made so far, with the indicators of missing values."""
        return Encoder(
            codings=tuple(self._codings),
            features=tuple(self._features.values()),
            site=None if self.site is None else self.site.name,
            site_values=self._site_values,
        )

    def matrix(self, terms: Sequence[Term], *, separate: bool = False) -> Matrix:
        """Build these terms' columns, coded against an intercept that is left out.

        With `separate`, a column that is all but a combination of related ones is reduced to its
        own part.
        """
        for variable in dict.fromkeys(variable for term in terms for variable in term):
            if all(variable != coding.variable for coding in self._codings):
                self._add(variable)
        features = features_of(terms, self._codings)
        check_cells(
            len(self.frame) * len(features),
            "The covariate matrix",
            "Use fewer covariates, or (1|group).",
        )
        values = self._values(features)
        if separate:
            features = keep_apart(features, values, self._codings)
        if any(feature.less for feature in features):
            # Through the encoder, so that even the rounding is that of new rows.
            values = self._values(features)
        names = [self._keep(feature) for feature in features]
        return Matrix(values=values, names=names, terms=[feature.term for feature in features])

    def indicator_matrix(self) -> Matrix:
        """An indicator for each covariate that was filled with its mean.

        A category has a level for that instead.
        """
        names = list(self._indicators.values())
        values = self._values([self._features[name] for name in names])
        return Matrix(values=values, names=names, terms=names)

    def finish(self) -> None:
        """Let go of the covariates' values, once no more columns will be built."""
        self._observed.clear()

    def keep_for_questions(self, variables: Sequence[Variable]) -> None:
        """Hold covariates that the model has no term for, so that subgroups and curves
        can still use them.
        """
        for variable in variables:
            _, observed, groups = fit_coding(variable, self.frame)
            self._add_categories(variable, observed[:, 0] if groups is None else groups)
            if groups is None and observed.shape[1] == 1:
                self.transformed[variable.name] = observed[:, 0]

    def seen(self, name: str) -> np.ndarray:
        """Mark the rows in which nothing that a feature reads is missing."""
        seen = np.ones(len(self.frame), dtype=bool)
        for position in self._features[name].codings if name in self._features else []:
            if self._codings[position].has_missing:
                seen &= ~np.isnan(self._observed[position][:, 0])
        return seen

    def _values(self, features: list[Feature]) -> np.ndarray:
        encoder = Encoder(codings=tuple(self._codings), features=tuple(features))
        return encoder.matrix(self._observed, n_rows=len(self.frame))

    def _keep(self, feature: Feature) -> str:
        """Record a feature under a name of its own: a user's column may be called `a:b`."""
        while feature.name in self._features:
            known = self._features[feature.name]
            if (known.factors, known.less) == (feature.factors, feature.less):
                return known.name
            feature = replace(feature, name=f"{feature.name}'")
        self._features[feature.name] = feature
        return feature.name

    def _add(self, variable: Variable) -> None:
        for name in variable.columns:
            self._spread_over_sites(name)
        coding, observed, groups = fit_coding(variable, self.frame)
        missing = np.isnan(observed[:, 0])
        if missing.all():
            raise InputError(
                f"The covariate {variable.name!r} is missing in every row analysed. Remove it "
                "from the formula."
            )
        if coding.has_missing:
            name = self._source_of(missing, variable)
            self.missing[name] = missing
            if coding.levels is None:
                means = np.average(observed[~missing], axis=0, weights=self.weights[~missing])
                coding = replace(coding, fill=tuple(means.tolist()))
                self._add_indicator(name)
                if variable.is_column and np.isclose(observed, means).any():
                    self.transformed[name] = observed[:, 0].copy()
        self._codings.append(coding)
        self._observed.append(observed)
        self._add_categories(variable, observed[:, 0] if groups is None else groups)

    def _source_of(self, missing: np.ndarray, variable: Variable) -> str:
        """Name missing values after their column, so that `x` and `np.log(x)` share one
        indicator.
        """
        for name in variable.columns:
            if variable.is_column or np.array_equal(is_missing(column(self.frame, name)), missing):
                return name
        return variable.name

    def _add_indicator(self, name: str) -> None:
        if name not in self._indicators:
            label = f"{name} {MISSING_LEVEL}"
            feature = Feature(
                name=label, term=label, factors=(Factor(len(self._codings), "missing"),)
            )
            self._indicators[name] = self._keep(feature)

    def _add_categories(self, variable: Variable, values: np.ndarray | Grouping) -> None:
        if variable.is_column:
            self._add_category(variable.columns[0], values)
            return
        self._add_category(variable.name, values)
        for name in variable.columns:
            # A call can use a column that could not be a covariate as it stands.
            with contextlib.suppress(InputError):
                as_given = read_covariate(column(self.frame, name))
                self._add_category(name, as_given)
                if not isinstance(as_given, Grouping):
                    self.transformed[name] = as_given.copy()

    def _add_category(self, name: str, values: np.ndarray | Grouping) -> None:
        if isinstance(values, Grouping):
            self.categories[name] = Grouping(name, values.codes.astype(np.int32), values.labels)
            return
        if has_two_values(values[:, None]):
            lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
            codes = np.where(np.isnan(values), -1, values > lowest).astype(np.int8)
            self.categories[name] = Grouping(
                name, codes, read_labels(pd.Series([lowest, highest])).labels
            )

    def _spread_over_sites(self, name: str) -> None:
        """A covariate of the sites is known for every row of a site, or the site is refused."""
        if self.site is None:
            return
        known = ~is_missing(column(self.frame, name))
        if known.all() or not known.any():
            return
        codes, distinct = pd.factorize(read_values(column(self.frame, name)))
        sites = Grouping(name, np.where(known, self.site.codes, -1), self.site.labels)
        if sites.varies(codes).any():
            return
        absent = np.bincount(sites.codes[known], minlength=len(sites)) == 0
        if absent.any():
            raise InputError(
                f"The site covariate {name!r} is missing for {listing(sites.labels[absent])}. "
                "Fill it in, or drop the covariate or the site."
            )
        by_site = np.array(distinct.tolist(), dtype=object)[sites.per_group(codes)]
        self._site_values[name] = dict(zip(map(label_text, sites.labels), by_site, strict=True))
        self.frame = fill_column(self.frame, name, by_site[self.site.codes])
