"""Read the covariates of sites that were not in the trial, as the model's columns."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.column import Column
from bayesrct.data.encoder import Factor
from bayesrct.data.expressions import UndefinedError
from bayesrct.data.frame import as_frame, column, read_numbers
from bayesrct.models.reviews.observational import KIND
from bayesrct.models.specification import Specification
from bayesrct.posterior.linear import is_site_covariate


def read_sites(sites: Any, name: str) -> pd.DataFrame:
    """A row for each new site, under its label from the column `name` if there is one."""
    if isinstance(sites, numbers.Integral):
        if sites < 1:
            raise InputError(f"Ask for one new site or more, not {sites}.")
        return pd.DataFrame(index=pd.RangeIndex(int(sites)))
    if isinstance(sites, Mapping | pd.Series):
        sites = _from_dict(dict(sites))
    frame = as_frame(sites)
    return frame.set_axis(pd.Index(column(frame, name))) if name in frame.columns else frame


def refuse_misspelt(spec: Specification, given: pd.Index) -> None:
    """Other columns are ignored, so a covariate of units under another spelling would
    stay at the trial's mean.
    """
    known = {*spec.encoder.columns, *spec.encoder.names}
    absent = {_folded(name): name for name in sorted(known - set(given))}
    for name in given.difference(list(known)):
        wanted = absent.get(_folded(name))
        if wanted is not None:
            raise InputError(
                f"The new sites have a column {name!r}, but the fit calls it {wanted!r}. Rename it."
            )


def _folded(name: str) -> str:
    return "".join(name.replace("_", " ").replace(".", " ").split()).casefold()


def _from_dict(covariates: dict[Any, Any]) -> pd.DataFrame:
    """Lists give a site for each of their values. Single values alone give one site."""
    lengths = {np.size(value) for value in covariates.values() if np.ndim(value)}
    if len(lengths) > 1:
        raise InputError(
            "The new sites' covariates have different lengths. Give a value for each site."
        )
    frame = pd.DataFrame(covariates if lengths else [covariates])
    # `as_frame` would drop such a site as a spreadsheet's empty row.
    blank = frame.isna().all(axis=1)
    if covariates and blank.any():
        raise InputError(
            f"Every covariate is missing for the new site {listing(frame.index[blank])}."
        )
    return frame


@dataclass
class NewSites:
    """A table of new sites, read by the fit's encoder. A covariate of units that it lacks is at the
    trial's mean.

    A column named as a feature, such as `region[north]`, gives that feature directly, as a share of
    the site's units.
    """

    spec: Specification
    frame: pd.DataFrame
    used: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        columns = self.spec.columns
        self._required = {
            columns[at].covariate
            for at in np.flatnonzero(is_site_covariate(self.spec))
            # A new study is a trial, unless the table says otherwise.
            if columns[at].term != KIND
        }
        self._centres = {one.covariate: one.mean for one in columns}
        self._features = {feature.name: feature for feature in self.spec.encoder.features}

    def encode(
        self,
        columns: Sequence[Column],
        arms: Sequence[int],
        *,
        centred: bool,
        by_unit: bool = False,
    ) -> np.ndarray:
        """The values of these columns, for each new site. Those of other arms stay at the trial's
        mean.

        With `by_unit`, those not given are NaN instead, for each unit to keep its own.
        """
        values = np.ones((len(self.frame), len(columns)))
        for at, one in enumerate(columns):
            if not one.covariate:
                continue
            given = self._given(one.covariate) if one.arm in arms else None
            if given is None and by_unit:
                values[:, at] = np.nan
                continue
            values[:, at] = one.mean if given is None else given
            if centred:
                values[:, at] -= one.mean
            if one.ridge:
                values[:, at] /= one.sd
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
                raise InputError(
                    f"The new sites need the covariate {part!r}, for the term {name!r}. Add the "
                    "column."
                )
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
            raise InputError(
                f"{name!r} is undefined for the new site {listing(error.labels)}."
            ) from None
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
            raise InputError(
                f"{name!r} is missing or undefined for the new site "
                f"{listing(self.frame.index[missing])}."
            )

    def _refuse_if_required(self, name: str) -> None:
        if name in self._required:
            raise InputError(
                f"The new sites need the site covariate {name!r}, but their columns are "
                f"{listing(self.frame.columns)}. Add the columns that it is made from."
            )
