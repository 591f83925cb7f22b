"""From a checked review to its specification: equations 2.1, 2.2 and 2.5 of Meager's working paper,
and their kin.

Each reported figure is a row with a known SD, as the paper gave it. Each study is a site, and each
outcome has an effect of its own, as a trial's arms do.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.core.notes import Note
from bayesrct.data.column import Column, assign
from bayesrct.data.covariates import Covariates
from bayesrct.data.frame import label_text
from bayesrct.data.units import Units
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import sum_by
from bayesrct.models.columns import ColumnSet, dropped_columns
from bayesrct.models.reviews import notes as wording
from bayesrct.models.reviews.estimate_level import with_estimate_level
from bayesrct.models.reviews.joint import CONTROL_MEAN, with_control_means, with_rows_of_means
from bayesrct.models.reviews.observational import BIAS_KEY, with_bias, with_own_scatter
from bayesrct.models.reviews.own_estimates import full_pooling, is_identified, own_estimates
from bayesrct.models.reviews.selection import WEIGHTS_KEY, read_selection
from bayesrct.models.reviews.table import Review
from bayesrct.models.reviews.within_studies import Within, fit_within
from bayesrct.models.scales import ridge_scales, sd_of_effects
from bayesrct.models.specification import ReviewSpecification
from bayesrct.models.terms import GroupTerm, Product, Scale, ScaleRole, Sites

# Names that a moderator must not take from the model's own parameters.
_RESERVED = ("effect", "cor")


@dataclass(frozen=True)
class _ReviewColumns:
    """A column for each effect, then each effect's moderators, with their values in the
    review's rows.
    """

    effects: tuple[Column, ...]
    moderators: tuple[Column, ...]
    x: np.ndarray
    covariates: Covariates
    fixed_ridges: dict[str, float | None]
    notes: tuple[Note, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.effects, *self.moderators)

    def design(self, review: Review) -> np.ndarray:
        """The design matrix, without the ridges and the columns that no row informs."""
        matrix = assign(self.x, self.columns, review.estimand)
        is_plain = np.array([column.ridge is None for column in self.columns])
        return matrix[:, is_plain & matrix.any(axis=0)]


def specify_studies(review: Review) -> ReviewSpecification:
    """Turn a review into arrays."""
    coefficients = _coefficients(review)
    design = coefficients.design(review)
    sd_of_rows = _sd_of_rows(review)
    within = fit_within(review, design, sd_of_rows)
    own, weights = own_estimates(review, within)
    notes = [*coefficients.notes, *_notes_on_studies(review, within, design), *review.notes]
    if review.options.is_joint:
        own, on_means = with_control_means(review, own)
        notes += on_means

    typical_sd = np.mean([_sd_between_studies(own, column) for column in coefficients.effects])
    spec = ReviewSpecification(
        formula=review.layout.formula.text,
        family="gaussian",
        outcome=review.layout.formula.outcome.name,
        outcome_sd=_size_of_figures(review, own),
        y=review.value,
        estimand=review.estimand,
        known_sd=review.se,
        error_correlation=within.correlation,
        columns=coefficients.columns,
        x=coefficients.x,
        groups=(),
        scales=tuple(
            ridge_scales(coefficients.fixed_ridges, coefficients.moderators, typical_sd, typical_sd)
        ),
        residual=Product.empty(len(review.rows)),
        ols=full_pooling(review, within, design, own),
        units=Units.of(review.rows.frame.index),
        notes=tuple(notes),
        categories=tuple(coefficients.covariates.categories.values()),
        encoder=coefficients.covariates.encoder,
        outcome_labels=None if review.outcome is None else review.outcome.labels,
        ratio=review.options.ratio_name,
    )
    study_x = _covariates_of_studies(review, coefficients, weights)
    source = np.arange(len(review.rows))
    if review.options.is_joint:
        spec, source = with_rows_of_means(spec, review, own)
        study_x = np.column_stack([np.ones(len(study_x)), study_x])
    if review.layout.study is not None and len(review.study) > 1:
        spec = _with_studies(spec, review, source, own, study_x)
    if review.kinds is not None:
        spec = with_own_scatter(spec, review.kinds)
    if review.estimate is not None:
        spec = with_estimate_level(spec, review.estimate, sd_of_rows.mean())
    if review.options.selection is not None:
        selection, scale, note = read_selection(review)
        spec = replace(
            spec, selection=selection, scales=(*spec.scales, scale), notes=(*spec.notes, note)
        )
    return spec


def _coefficients(review: Review) -> _ReviewColumns:
    """Moderators are centred with each study counting once, so the effect is still the
    studies' average.
    """
    study = review.study
    weights = (
        1 / np.bincount(study.codes)[study.codes] if len(study) > 1 else np.ones(len(review.rows))
    )
    covariates = Covariates(review.rows.frame, weights, study)
    found = ColumnSet.of_covariates(covariates)
    found.add_terms([(), *review.layout.moderators], centred=True)
    if covariates.missing:
        name, missing = next(iter(covariates.missing.items()))
        raise InputError(
            f"The moderator {name!r} is missing for {review.rows.named(missing)}. Fill it in, or "
            "drop it."
        )
    (_, *plain), values, dropped = found.identified()

    effects = _effects(review)
    reserved = [*_RESERVED]
    if review.options.is_joint:
        reserved.append(CONTROL_MEAN.name)
    if review.options.selection is not None:
        reserved.append(WEIGHTS_KEY)
    if review.kinds is not None:
        reserved.append(BIAS_KEY)
    moderators = []
    for effect in effects:
        for column in plain:
            if len(effects) > 1 or column.name in reserved:
                column = replace(
                    column, name=f"{effect.name}:{column.name}", term=f"effect:{column.term}"
                )
            moderators.append(replace(column, role="moderator", arm=effect.arm))
    x = np.tile(values[:, 1:], len(effects))
    if review.kinds is not None:
        moderators, x = with_bias(moderators, x, weights, review.kinds)
    notes = list(found.notes)
    if dropped:
        notes.append(dropped_columns(columns=dropped))
    return _ReviewColumns(
        effects=effects,
        moderators=tuple(moderators),
        x=np.column_stack([np.ones((len(values), len(effects))), x]),
        covariates=covariates,
        fixed_ridges=found.ridge_scales,
        notes=tuple(notes),
    )


def _effects(review: Review) -> tuple[Column, ...]:
    names = ["effect"]
    if review.outcome is not None:
        names = [f"effect[{label_text(label)}]" for label in review.outcome.labels]
    return tuple(
        Column(name=name, term="effect", role="effect", arm=arm)
        for arm, name in enumerate(names, start=1)
    )


def _notes_on_studies(review: Review, within: Within, design: np.ndarray) -> list[Note]:
    notes = []
    if len(review.study) == 1:
        notes.append(wording.one_study())
    elif review.layout.study is None:
        notes.append(wording.full_pooling())
    if review.estimate is not None:
        notes.append(wording.two_levels(estimates=len(review.rows), studies=len(review.study)))
    if review.outcome is not None:
        notes.append(
            wording.several_outcomes(
                column=review.outcome.name, share_sd=review.estimate is not None
            )
        )
        unidentified = review.outcome.labels[~is_identified(review, design)]
        if len(unidentified):
            notes.append(wording.unidentified_outcomes(outcomes=unidentified.tolist()))
    if within.rho is not None:
        notes.append(wording.chosen_correlation(rho=within.rho, is_fitted=review.outcome is None))
    return notes


def _sd_of_rows(review: Review) -> np.ndarray:
    """For each effect, the likely size of the SD of its rows' true effects."""
    estimand = review.estimand
    rows = [estimand == effect for effect in range(1, estimand.max() + 1)]
    return np.array([sd_of_effects(review.value[own], review.se[own]) for own in rows])


def _sd_between_studies(own: Estimates, column: Column) -> float:
    return sd_of_effects(own.value[:, column.arm], own.se[:, column.arm])


def _size_of_figures(review: Review, own: Estimates) -> float:
    """The default priors must cover each effect's distance from zero, and the control
    means' from each other.
    """
    squares = review.value**2 + review.se**2
    size = max(
        np.sqrt(np.mean(squares[review.estimand == effect]))
        for effect in np.unique(review.estimand)
    )
    mean = own.value[:, 0]
    has_mean = ~np.isnan(mean)
    if has_mean.any():
        size = max(size, np.ptp(mean[has_mean]) + own.se[has_mean, 0].max())
    return float(size)


def _covariates_of_studies(
    review: Review, coefficients: _ReviewColumns, weights: np.ndarray
) -> np.ndarray:
    """Each study's columns, averaged as its own estimates are.

    For an outcome that it lacks, all its rows count.
    """
    study = review.study
    if not review.rows.has_several:
        return coefficients.x
    plain_means = study.means(coefficients.x, np.ones(len(weights)))
    counted = assign(np.ones_like(coefficients.x), coefficients.columns, review.estimand)
    departures = (coefficients.x - plain_means[study.codes]) * counted * weights[:, None]
    return plain_means + sum_by(study.codes, departures)


def _with_studies(
    spec: ReviewSpecification,
    review: Review,
    source: np.ndarray,
    own: Estimates,
    study_x: np.ndarray,
) -> ReviewSpecification:
    """Let each effect, and any control mean, vary between studies.

    `source` has each row's place in the review.
    """
    study = review.study
    varying = tuple(column for column in spec.columns if column.role != "moderator")
    count = len(varying)
    scales = []
    for column in varying:
        role: ScaleRole = "effect" if column.role == "effect" else "control_mean"
        scales.append(
            Scale(
                key=f"sd({column.name})",
                role=role,
                typical=np.array([_sd_between_studies(own, column)]),
            )
        )
    term = GroupTerm(
        group=replace(study, codes=study.codes[source]),
        role="site",
        columns=varying,
        z=spec.x[:, :count],
        sd=tuple(Product.shared(scale.key, len(study)) for scale in scales),
        blocks=(tuple(range(count)),) if count > 1 and review.layout.is_correlated else (),
        cor_key="cor",
    )
    sites = Sites(x=study_x, z=study_x[:, :count], average_z=np.ones(count), own=own)
    return replace(spec, groups=(term,), scales=(*scales, *spec.scales), sites=sites)
