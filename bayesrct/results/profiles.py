"""Effects at chosen covariates: a subgroup's, or those of a site that was not in the trial."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesrct.data.encoder import Factor
from bayesrct.data.expressions import UndefinedError
from bayesrct.data.frame import column, read_numbers
from bayesrct.engines.draws import Draws
from bayesrct.engines.estimands import by_arm
from bayesrct.errors import InputError, NotApplicableError, listing
from bayesrct.families import get_family
from bayesrct.models.specification import Column, Specification
from bayesrct.results.prior_comparison import chosen_arms
from bayesrct.results.site_likelihood import loading_of_sites


def require_gaussian(spec: Specification, what: str) -> None:
    """Refuse a question that is answered by adding up coefficients, where those are on a link's scale."""
    if not get_family(spec.family).is_linear:
        raise NotApplicableError(
            f"{what} needs effects that are linear, and this {spec.family} fit is the model as written. Fit again "
            "without adjust_shares=False."
        )


def one_arm(spec: Specification, arm: object) -> int:
    """The position of one treated arm, which must be named if there are several."""
    if len(arms := chosen_arms(spec, arm)) > 1:
        raise InputError(f"Name one of the treated arms with arm=: {listing(spec.arms.labels[1:])}.")
    return arms[0]


def of_sites(spec: Specification) -> np.ndarray:
    """Mark the covariates that are constant inside every site."""
    term = spec.site_term
    return np.array(
        [
            bool(one.covariate) and term is not None and not term.group.varies(values).any()
            for one, values in zip(spec.columns, spec.x.T, strict=True)
        ]
    )


def expected(spec: Specification, draws: Draws, x: np.ndarray) -> np.ndarray:
    """Draws of the control mean and the effects, along a last axis, for each row of columns `x`."""
    return np.tensordot(draws.coefficients, by_arm(x, spec.columns, len(spec.arms)), axes=(2, -2))


def spread(spec: Specification, draws: Draws, z: np.ndarray) -> np.ndarray:
    """Draws, as (chain, draw, row, arm, normal), of what each standard normal of a site adds at each row of `z`."""
    assert spec.site_term is not None
    weights = by_arm(z, spec.site_term.columns, len(spec.arms))
    return np.einsum("rqa,cdqk->cdrak", weights, loading_of_sites(spec, draws), optimize=True)


@dataclass
class NewSites:
    """A table of new sites, read by the fit's encoder. A covariate of units that it lacks is at the trial's mean.

    A column named as a feature, such as `region[north]`, gives that feature directly, as a share of the site's units.
    """

    spec: Specification
    frame: pd.DataFrame
    used: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        columns = self.spec.columns
        self._required = {one.covariate for one, own in zip(columns, of_sites(self.spec), strict=True) if own}
        self._centres = {one.covariate: one.centre for one in columns}
        self._features = {feature.name: feature for feature in self.spec.encoder.features}

    def encode(
        self, columns: Sequence[Column], arms: Sequence[int], *, centred: bool, by_unit: bool = False
    ) -> np.ndarray:
        """The values of these columns, for each new site. Those of other arms stay at the trial's mean.

        With `by_unit`, those not given are NaN instead, for each unit to keep its own.
        """
        values = np.ones((len(self.frame), len(columns)))
        for at, one in enumerate(columns):
            if one.covariate:
                raw = self._given(one.covariate) if one.arm in arms else None
                values[:, at] = (one.centre if raw is None else raw) - one.centre * centred
                values[:, at] /= one.spread if one.ridge else 1.0
                if by_unit and raw is None:
                    values[:, at] = np.nan
        return values

    def _given(self, name: str) -> np.ndarray | None:
        """A feature's values, or None if the table says nothing of it."""
        if name in self.frame.columns:
            return self._read_column(name)
        feature = self._features.get(name)
        values = None if feature is None else self._product(feature.factors, name)
        if feature is None or values is None:
            self._refuse_if_required(name)
            return None
        for coefficient, factors in feature.less:
            product = self._product(factors, name) if factors else 1.0
            if product is None:
                raise InputError(f"The new sites need every column of {name!r}. Add them.")
            values = values - coefficient * product
        return values

    def _product(self, factors: tuple[Factor, ...], name: str) -> np.ndarray | None:
        given = [self._factor(factor) for factor in factors]
        if all(values is None for values in given):
            return None
        product = np.ones(len(self.frame))
        for factor, values in zip(factors, given, strict=True):
            part = factor.name(self.spec.encoder.codings[factor.coding])
            if values is None:
                self._refuse_if_required(part)
            if values is None and part not in self._centres:
                raise InputError(f"The new sites need the covariate {part!r}, for the term {name!r}. Add the column.")
            product = product * (self._centres[part] if values is None else values)
        return product

    def _factor(self, factor: Factor) -> np.ndarray | None:
        coding = self.spec.encoder.codings[factor.coding]
        name = factor.name(coding)
        if name in self.frame.columns:
            return self._read_column(name)
        # A site's mean of a covariate does not say how often it is missing there.
        is_indicator_of_number = factor.kind == "missing" and coding.levels is None
        if is_indicator_of_number or not self.frame.columns.isin(coding.variable.columns).any():
            return None
        try:
            observed = coding.read(self.frame)
        except UndefinedError as error:
            raise InputError(f"{name!r} is undefined for the new site {listing(error.labels)}.") from None
        self._refuse_missing(coding.stem, observed[:, 0])
        self.used.update(coding.variable.columns)
        return factor.values(coding, observed)

    def _read_column(self, name: str) -> np.ndarray:
        values = read_numbers(column(self.frame, name))
        self._refuse_missing(name, values)
        self.used.add(name)
        return values

    def _refuse_missing(self, name: str, values: np.ndarray) -> None:
        missing = np.isnan(values)
        if missing.any():
            raise InputError(f"{name!r} is missing or undefined for the new site {listing(self.frame.index[missing])}.")

    def _refuse_if_required(self, name: str) -> None:
        if name in self._required:
            raise InputError(
                f"The new sites need the site covariate {name!r}, but their columns are {listing(self.frame.columns)}. "
                "Add the columns that it is made from."
            )
