"""Expand a formula's terms into columns, so that each treatment coefficient is an average effect."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bayesrct.data.covariates import Covariates, Matrix
from bayesrct.data.frame import Grouping
from bayesrct.data.terms import RIDGE, Term, term_name
from bayesrct.design_based.rank import independent_in
from bayesrct.errors import InputError, LimitError, listing
from bayesrct.limits import MAX_COLUMNS
from bayesrct.models.specification import Column, assign


@dataclass
class ColumnSet:
    """Columns under construction, with their values before any arm is applied."""

    arms: Grouping
    covariates: Covariates
    columns: list[Column] = field(default_factory=list)
    values: list[np.ndarray] = field(default_factory=list)
    ridge_scales: dict[str, float | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_terms(self, terms: Sequence[Term], *, centred: bool) -> None:
        """Add the terms' columns: the intercept, the arms, covariates, then moderators."""
        split = [split_treatment(term, self.arms.name) for term in terms]
        ones = np.ones(len(self.arms.codes))
        if (False, ()) in split:
            self._append(Column("Intercept", "Intercept", "intercept"), ones)
        if (True, ()) in split:
            for arm in range(1, len(self.arms)):
                self._append(Column(self._arm_name(arm), self.arms.name, "effect", arm), ones)
        for moderates in (False, True):
            rest = [term for treated, term in split if term and treated == moderates]
            ridges = [term for term in rest if any(variable.function == RIDGE for variable in term)]
            if ridges and not centred:
                raise InputError("ridge(...) can't be inside a (terms | group). Add it as a term of its own.")
            matrix = self.covariates.matrix([term for term in rest if term not in ridges], separate=centred)
            self._note_reduced(matrix.names)
            self.add(matrix, moderates, centred=centred)
            for term in ridges:
                self._add_ridge(term, moderates)

    def add(self, matrix: Matrix, moderates: bool, *, centred: bool = True, ridge: str | None = None) -> None:
        """Add covariates or, for each treated arm, their interactions with it."""
        for covariate, term, raw in zip(matrix.names, matrix.terms, matrix.values.T, strict=True):
            centre, spread = self._moments(raw)
            if not centred:
                values = raw
            elif spread == 0:
                values = np.zeros(len(raw))
            else:
                values = (raw - centre) / spread if ridge else raw - centre
            name = f"{term}[{covariate}]" if ridge else covariate
            plain = Column(
                name=name, term=term, role="covariate", centre=centre, spread=spread, ridge=ridge, covariate=covariate
            )
            if not moderates:
                self._append(plain, values)
                continue
            for arm in range(1, len(self.arms)):
                label = f"{self._arm_name(arm)}:{name}"
                key = f"{self.arms.name}:{term}"
                self._append(replace(plain, name=label, term=key, role="moderator", arm=arm), values)

    def _note_reduced(self, names: list[str]) -> None:
        reduced = [feature.name for feature in self.covariates.encoder.select(names).features if feature.less]
        note = (
            f"Related terms explain all but a billionth of {listing(reduced)}, which is fitted as the part that they "
            "don't explain. The model is the same, but their coefficients include the rest."
        )
        if reduced and note not in self.notes:
            self.notes.append(note)

    def identified(self) -> tuple[tuple[Column, ...], np.ndarray, list[str]]:
        """Return the columns and values that the data can tell apart, and the names of those dropped."""
        values = np.column_stack(self.values)
        matrix = assign(values, tuple(self.columns), self.arms.codes)
        gram = (matrix.T * self.covariates.weights) @ matrix
        rank = {"intercept": 0, "covariate": 1, "effect": 2, "moderator": 3}
        free = sorted(
            (at for at, c in enumerate(self.columns) if not c.ridge), key=lambda at: rank[self.columns[at].role]
        )
        keep = np.diag(gram) > 0
        keep[free] = independent_in(gram[np.ix_(free, free)])
        self._refuse_copies(gram, keep)
        self._refuse_crowded_sites(values, keep)
        for arm in range(1, len(self.arms)):
            self._centre_on_comparable(values, gram, keep, arm)
        for arm in range(len(self.arms)):
            self._measure_inflation(gram, keep, arm)
        columns = tuple(column for column, kept in zip(self.columns, keep, strict=True) if kept)
        dropped = [column.name for column, kept in zip(self.columns, keep, strict=True) if not kept]
        return columns, values if keep.all() else values[:, keep], dropped

    def _measure_inflation(self, gram: np.ndarray, keep: np.ndarray, arm: int) -> None:
        """Record how nearly collinear each covariate is with the others, or each of an arm's moderators."""
        own = [at for at, one in enumerate(self.columns) if keep[at] and one.arm == arm and not one.ridge]
        constant = next(at for at in own if not self.columns[at].covariate)
        features = {feature.name: feature for feature in self.covariates.encoder.features}
        slopes = [at for at in own if self.columns[at].covariate in features]
        if len(slopes) < 2:
            return
        totals = gram[constant, slopes]
        centred = gram[np.ix_(slopes, slopes)] - np.outer(totals, totals) / gram[constant, constant]
        sds = np.sqrt(np.diag(centred))
        correlation = centred / np.outer(sds, sds)
        variance_inflation = np.diag(np.linalg.inv(correlation)).copy()

        # The levels of one category always overlap, and that makes no coefficient large.
        levels: dict[str, list[int]] = {}
        for position, at in enumerate(slopes):
            feature = features[self.columns[at].covariate]
            if all(factor.kind != "value" for factor in feature.factors):
                levels.setdefault(feature.term, []).append(position)
        for block in levels.values():
            variance_inflation[block] /= np.diag(np.linalg.inv(correlation[np.ix_(block, block)]))
        for at, ratio in zip(slopes, variance_inflation, strict=True):
            self.columns[at] = replace(self.columns[at], inflation=float(np.sqrt(max(ratio, 1.0))))

    def _append(self, column: Column, values: np.ndarray) -> None:
        if len(self.columns) >= MAX_COLUMNS:
            raise LimitError(f"The formula makes more than {MAX_COLUMNS:,} columns, the limit. Use fewer terms.")
        if column.role == "covariate" and column.name in ("Intercept", "sigma"):
            # Backticks tell the user's column from the model's own parameter.
            column = replace(column, name=f"`{column.name}`", term=f"`{column.name}`")
        if any(column.name == other.name for other in self.columns):
            column = replace(column, name=f"{column.name} #{len(self.columns)}")
        self.columns.append(column)
        self.values.append(values)

    def _arm_name(self, arm: int) -> str:
        return self.arms.name if len(self.arms) == 2 else f"{self.arms.name}[{self.arms.labels[arm]}]"

    def _centre_on_comparable(self, values: np.ndarray, gram: np.ndarray, keep: np.ndarray, arm: int) -> None:
        """Give a subgroup that lacks an arm the others' average effect, and not that of whichever label sorts first."""
        free = np.array([not column.ridge for column in self.columns])
        own = free & [column.arm == arm for column in self.columns]
        lost, kept = np.flatnonzero(own & ~keep), np.flatnonzero(free & keep)
        if not len(lost):
            return
        # Each lost column is a combination of kept ones. A row's effect is known if it obeys the same relation.
        norms = np.sqrt(np.diag(gram)[kept])[:, None]
        recipe = np.linalg.solve(gram[np.ix_(kept, kept)] / norms / norms.T, gram[np.ix_(kept, lost)] / norms) / norms
        error = np.abs(values[:, lost] - values[:, kept[own[kept]]] @ recipe[own[kept]])
        unknown = error > 1e-4 * np.abs(values[:, lost]).max(axis=0)
        known = ~unknown.any(axis=1)
        if known.all() or not known.any():
            return
        terms = sorted({self.columns[at].term for at in lost[unknown.any(axis=0)]})
        site, weights = self.covariates.site, self.covariates.weights
        for at in kept[own[kept]]:
            column = self.columns[at]
            if column.role == "moderator":
                of_sites = site is not None and not site.varies(values[:, at]).any()
                each = weights / np.bincount(site.codes, weights)[site.codes] if site and of_sites else weights
                shift = float(np.average(values[known, at], weights=each[known]))
                values[:, at] = (values[:, at] - shift) * (known | (column.term not in terms))
                self.columns[at] = replace(column, centre=column.centre + shift)
        self.notes.append(
            f"Under {listing(terms)}, {weights[~known].sum():,.0f} units are in subgroups that lack the control or "
            f"the arm {listing(self.arms.labels[[arm]])}. They are taken to have the average effect of the others."
        )

    def _moments(self, values: np.ndarray) -> tuple[float, float]:
        """The mean and SD: over sites for a covariate of the sites, and over units otherwise."""
        site, weights = self.covariates.site, self.covariates.weights
        if site is not None and not site.varies(values).any():
            values, weights = site.per_group(values), np.ones(len(site))
        centre = float(np.average(values, weights=weights))
        if np.ptp(values) <= 1e-14 * abs(centre):
            return centre, 0.0
        return centre, float(np.sqrt(weights @ (values - centre) ** 2 / (weights.sum() - 1)))

    def _add_ridge(self, term: Term, moderates: bool) -> None:
        if len(term) > 1:
            raise InputError(f"In {term_name(term)!r}, ridge(...) can interact with the treatment only.")
        name = "ridge"
        while (key := f"sd({self.arms.name}:{name})" if moderates else f"sd({name})") in self.ridge_scales:
            name = f"ridge{len(self.ridge_scales) + 1}"
        self.ridge_scales[key] = term[0].scale
        matrix = self.covariates.matrix([(member,) for member in term[0].members])
        self.add(replace(matrix, terms=[name] * len(matrix.names)), moderates, ridge=key)

    def _refuse_copies(self, gram: np.ndarray, keep: np.ndarray) -> None:
        """A covariate that gives away the arm leaves the effect to the priors."""
        covariates = [at for at, column in enumerate(self.columns) if column.role == "covariate" and keep[at]]
        for at, column in enumerate(self.columns):
            if column.role != "effect":
                continue
            variance = gram[at, at] * (1 - gram[at, at] / gram[0, 0])
            explained = gram[at, covariates] ** 2 / (np.diag(gram)[covariates] * variance)
            if not keep[at] or (explained > 1 - 1e-9).any():
                culprit = self.columns[covariates[int(explained.argmax())]].term
                raise InputError(
                    f"The covariate {culprit!r}, alone or with the others, copies the treatment {column.name!r}, so "
                    "the effect can't be told from it. Remove it; if it names the unit of randomisation, pass it as "
                    "cluster=."
                )

    def _refuse_crowded_sites(self, values: np.ndarray, keep: np.ndarray) -> None:
        """With more covariates than the sites can tell apart, those dropped would be just the last ones written."""
        site = self.covariates.site
        if site is None or len(site) < 2 or keep.all():
            return
        for arm in range(len(self.arms)):
            free = [
                at for at, c in enumerate(self.columns) if c.arm == arm and c.covariate and c.spread and not c.ridge
            ]
            own = [at for at in free if not site.varies(values[:, at]).any()]
            dummies = [self.columns[at].term for at in own if self.columns[at].name != self.columns[at].term]
            if any(dummies.count(term) == len(site) - 1 for term in dummies) and arm == 0:
                continue  # a dummy for each site, which is meant to absorb the rest
            if len(own) > keep[own].sum() >= len(site) - 1:
                alike = np.abs(np.corrcoef(site.per_group(values[:, own]).T))[keep[own]].max(axis=0) > 1 - 1e-9
                if len(site) == 2 or not alike.all():
                    raise InputError(
                        f"{len(site):,} sites can't tell apart {len(own):,} covariates of the sites "
                        f"({listing(self.columns[at].covariate for at in own)}). Put them inside ridge(...), which "
                        "shrinks them together, or use fewer."
                    )

    def refuse_consequences(self, cluster: Grouping | None) -> None:
        """Refuse a covariate that only the treated have, such as take-up: the effect would be that at zero take-up."""
        self._refuse_own_interactions()
        control, weights = self.arms.codes == 0, self.covariates.weights
        if cluster is not None:
            members = np.bincount(cluster.codes + 1)[cluster.codes + 1]
            weights = np.where(cluster.codes >= 0, 1 / members, weights)
        treated_share = 1 - weights @ control / weights.sum()
        for column, values in zip(self.columns, self.values, strict=True):
            seen = self.covariates.seen(column.covariate)
            base = values[seen & control]
            if column.role != "covariate" or column.name != column.term or not len(base) or np.ptp(base) > 0:
                continue
            differs = seen & (values != base[0])
            if treated_share ** (weights @ differs) < 1e-6 and np.ptp(values[seen & ~control]) > 0:
                raise InputError(
                    f"The covariate {column.name!r} is the same for every control unit and varies only among the "
                    "treated, so it is no baseline covariate, and the effect would be that at the controls' value. "
                    "Remove it; if it marks a second arm, give the arms as one column, with control=."
                )

    def _refuse_own_interactions(self) -> None:
        """With a ready-made `treat * x` column, the treatment's coefficient would be the effect at x = 0."""
        plain = [(c, v) for c, v in zip(self.columns, self.values, strict=True) if c.role == "covariate" and c.spread]
        for column, values in plain:
            seen = self.covariates.seen(column.covariate)
            control = seen & (self.arms.codes == 0)
            if column.ridge or not control.any() or np.ptp(values[control]) > 0:
                continue
            for arm in range(1, len(self.arms)):
                inside = self.arms.codes == arm
                for other, base in plain:
                    product = ((base + other.centre) * inside)[seen]
                    same = np.allclose(values[seen] + column.centre, product, rtol=1e-6, atol=1e-9 * column.spread)
                    if same and np.ptp(base[control]) > 0 and np.count_nonzero(product.round(9)) >= 5:
                        raise InputError(
                            f"The covariate {column.name!r} is the treatment times {other.name!r}. Write it as "
                            f"{self.arms.name}:{other.term}, so that the effect reported is the average effect."
                        )


def split_treatment(term: Term, treatment: str) -> tuple[bool, Term]:
    """Whether a term has the treatment, and the rest of it."""
    for variable in term:
        if treatment in variable.columns and not variable.is_column:
            raise InputError(
                f"The treatment {treatment!r} is inside {variable.name!r}. Write interactions as {treatment}:x, "
                "so that the average effect can be computed. To pool arms, make a new column for treatment=."
            )
    rest = tuple(variable for variable in term if treatment not in variable.columns)
    return len(rest) < len(term), rest
