"""Effects at chosen covariates: a subgroup's, or those of a site that was not in the trial."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesrct.data.frame import Grouping, column, read_labels, read_numbers
from bayesrct.engines.draws import Draws
from bayesrct.engines.estimands import by_arm
from bayesrct.errors import InputError, NotApplicableError, listing
from bayesrct.models.specification import Column, Specification
from bayesrct.results.prior_comparison import chosen_arms
from bayesrct.results.site_likelihood import loading_of_sites

# A saved fit's formula is never run, so only these transforms are applied to new data.
_TRANSFORM = re.compile(r"(?:np\.)?(log|log2|log10|log1p|exp|sqrt|abs|arcsinh|asinh)\((.+)\)")
_POWER = re.compile(r"I\((.+) \*\* (\d+)\)")


def require_gaussian(spec: Specification, what: str) -> None:
    """Refuse a question that is answered by adding up coefficients, where those are on a link's scale."""
    if spec.family != "gaussian":
        raise NotApplicableError(
            f"{what} needs a Gaussian fit, and this one is {spec.family}. Fit with the default family, whose effects "
            "are in the same units, or use rct.meta on rct.site_estimates."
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
    """Encode a table of new sites as the fit's own were. A covariate of units that it lacks is at the trial's mean."""

    spec: Specification
    frame: pd.DataFrame
    used: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        columns = self.spec.columns
        self._required = {one.covariate for one, own in zip(columns, of_sites(self.spec), strict=True) if own}
        self._centres = {one.covariate: one.centre for one in columns}

    def encode(self, columns: Sequence[Column], arms: Sequence[int], *, centred: bool) -> np.ndarray:
        """The values of these columns, for each new site. Those of other arms stay at the trial's mean."""
        values = np.ones((len(self.frame), len(columns)))
        for at, one in enumerate(columns):
            if one.covariate:
                raw = self._given(one.covariate) if one.arm in arms else None
                values[:, at] = (one.centre if raw is None else raw) - one.centre * centred
                values[:, at] /= one.spread if one.ridge else 1.0
        return values

    def _given(self, name: str) -> np.ndarray | None:
        values = self._read(name)
        if values is None and name in self._required:
            raise InputError(
                f"The new sites need the site covariate {name!r}, but their columns are {listing(self.frame.columns)}. "
                "Add the column; for a transform, add its values under exactly that name."
            )
        if values is None and (inside := [c for c in self.frame.columns if "(" in name and mentions(name, c)]):
            raise InputError(f"Can't compute {name!r} from {listing(inside)}. Add its values under exactly that name.")
        if values is not None and (gaps := ~np.isfinite(values)).any():
            raise InputError(f"{name!r} is missing or undefined for the new site {listing(self.frame.index[gaps])}.")
        return values

    def _read(self, name: str) -> np.ndarray | None:
        if name in self.frame.columns:
            self.used.add(name)
            return read_numbers(column(self.frame, name))
        for group in self.spec.categories:
            levels = [f"{group.name}[{label}]" for label in (*group.labels, "(missing)")]
            if name in levels and group.name in self.frame.columns:
                return (self._codes(group) == levels.index(name)) * 1.0
        if (match := _TRANSFORM.fullmatch(name)) and (inner := self._read(match[2])) is not None:
            with np.errstate(all="ignore"):
                return getattr(np, match[1])(inner)
        if (match := _POWER.fullmatch(name)) and (inner := self._read(match[1])) is not None:
            return inner ** int(match[2])
        parts = re.split(r":(?![^\[(]*[\])])", name)
        found = [self._given(part) for part in parts] if len(parts) > 1 else []
        if all(values is None for values in found):
            return None
        product = np.ones(len(self.frame))
        for part, values in zip(parts, found, strict=True):
            if values is None and part not in self._centres:
                raise InputError(f"The new sites need the covariate {part!r}, for the term {name!r}. Add the column.")
            product = product * (self._centres[part] if values is None else values)
        return product

    def _codes(self, group: Grouping) -> np.ndarray:
        self.used.add(group.name)
        given = read_labels(column(self.frame, group.name))
        known = pd.Index(group.labels.astype(str)).get_indexer(pd.Index(given.labels.astype(str)))
        codes = np.append(known, -1)[given.codes]
        if (codes < 0).any():
            raise InputError(
                f"Column {group.name!r} must be one of {listing(group.labels)} for the new site "
                f"{listing(self.frame.index[codes < 0])}: the fit knows no other."
            )
        return codes


def mentions(covariate: str, name: str) -> bool:
    """Whether a covariate, such as `np.log(size):region[north]`, is made from the column `name`."""
    outside_levels = re.sub(r"\[.*?\]", "", covariate) if "[" not in name else covariate
    return re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.(])", outside_levels) is not None
