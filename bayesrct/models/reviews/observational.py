"""Observational studies beside trials: they share a bias, and scatter in their own way.

    a trial's effect                = effect + sd(effect) * u
    an observational study's figure = effect + bias + sd(bias) * v [+ sd(effect) * u]

The last term is there only under a user's prior on sd(bias), which is then the extra scatter of
Welton and others (2009). With it, many observational studies that agree would prove that trials
agree too, and so would change the trials' weights and narrow their interval.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import note
from bayesrct.data.column import Column
from bayesrct.data.encoder import Coding, Encoder, Factor, Feature
from bayesrct.data.frame import label_text
from bayesrct.data.grouping import Grouping
from bayesrct.data.terms import Variable, alias, columns_of
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.reviews.layout import ReviewLayout
from bayesrct.models.reviews.rows import StudyRows
from bayesrct.models.scales import sd_of_effects
from bayesrct.models.specification import ReviewSpecification, Specification
from bayesrct.models.terms import Product, Scale

BIAS_KEY = "bias"
BIAS_SD_KEY = "sd(bias)"
# The term of the columns that mark a kind of study. Each one's `mean` is its value in a trial.
KIND = "kind of study"

_YES = ("1", "true", "yes", "y", "rct", "trial", "randomised", "randomized")
_NO = ("0", "false", "no", "n", "observational", "non-randomised", "non-randomized")


@dataclass(frozen=True)
class Kinds:
    """Each row's label in the column of `randomised=`, and whether that is an observational one."""

    labels: Grouping
    is_observational: np.ndarray

    def column(self, name: str, *, observational: bool) -> Column:
        """The column that marks the rows of one kind."""
        return Column(
            name=name,
            term=KIND,
            role="moderator",
            arm=1,
            mean=float(not observational),
            covariate=self._feature_name(observational=observational),
        )

    def added_to(self, encoder: Encoder) -> Encoder:
        """So that any sheet's rows can be told apart."""
        name = self.labels.name
        levels = tuple(map(label_text, self.labels.labels))
        coding = Coding(Variable(name=name, code=alias(0), columns=(name,)), levels=levels)
        features = [
            Feature(
                name=self._feature_name(observational=bool(is_observational)),
                term=KIND,
                factors=(Factor(len(encoder.codings), "level", at),),
            )
            for at, is_observational in enumerate(self.labels.per_group(self.is_observational))
        ]
        return replace(
            encoder, codings=(*encoder.codings, coding), features=(*encoder.features, *features)
        )

    def _feature_name(self, *, observational: bool) -> str:
        return f"{self.labels.name}[{'no' if observational else 'yes'}]"


def read_kinds(rows: StudyRows, name: str, layout: ReviewLayout) -> Kinds | None:
    """Check the column of `randomised=`. None if every study is a trial."""
    labels = rows.labels(name, "study as randomised or not")
    if labels.name in columns_of(*layout.moderators):
        raise InputError(
            f"With randomised={labels.name!r} the model has its own term for that column, which is "
            "the bias. Take it out of the formula."
        )
    words = [label_text(label).casefold() for label in labels.labels]
    is_no = np.isin(words, _NO)
    if not np.isin(words, (*_YES, *_NO)).all() or len(set(is_no)) < len(words):
        raise InputError(
            f"Column {labels.name!r} (randomised=) must say whether each study was randomised, as "
            f"1 and 0, True and False, or 'yes' and 'no'. It has {listing(labels.labels)}."
        )
    is_observational = is_no[labels.codes]
    is_mixed = rows.study.varies(labels.codes)[rows.study.codes]
    if is_mixed.any():
        raise InputError(
            f"Column {labels.name!r} differs between the rows of {rows.named(is_mixed)}. Label a "
            "paper's trial and its observational study as two studies."
        )
    return Kinds(labels, is_observational) if is_observational.any() else None


def with_bias(
    moderators: list[Column], values: np.ndarray, weights: np.ndarray, kinds: Kinds
) -> tuple[list[Column], np.ndarray]:
    """Add the bias to the moderators, whose `values` are centred afresh over the trials alone.

    Otherwise a slope that observational studies had confounded would move the effect.
    """
    of_trials = weights * ~kinds.is_observational
    centre = np.average(values, axis=0, weights=of_trials if of_trials.any() else weights)
    centred = [
        replace(column, mean=column.mean + shift * (column.sd if column.ridge else 1.0))
        for column, shift in zip(moderators, centre.tolist(), strict=True)
    ]
    bias = kinds.column(BIAS_KEY, observational=True)
    return [*centred, bias], np.column_stack([values - centre, kinds.is_observational])


def with_own_scatter(spec: ReviewSpecification, kinds: Kinds) -> ReviewSpecification:
    """Let the observational studies vary by sd(bias), and the trials alone by sd(effect)."""
    term, sites = spec.require_sites()
    is_observational = term.group.per_group(kinds.is_observational)
    value, se = sites.own.value[:, 1], sites.own.se[:, 1]
    kind = is_observational.astype(int)
    centred = value - np.bincount(kind, value)[kind] / np.bincount(kind)[kind]

    def typical_sd(studies: np.ndarray) -> np.ndarray:
        # One study shows no spread, so the other kind's stands in.
        among = studies if studies.sum() > 1 else slice(None)
        return np.array([sd_of_effects(centred[among], se[among])])

    of_trials, *others = spec.scales
    scales = (
        replace(of_trials, typical=typical_sd(~is_observational)),
        Scale(key=BIAS_SD_KEY, role="effect", typical=typical_sd(is_observational)),
    )
    z = np.column_stack([~is_observational, is_observational]).astype(float)
    term = replace(
        term,
        columns=(
            kinds.column(term.columns[0].name, observational=False),
            kinds.column(BIAS_KEY, observational=True),
        ),
        z=z[term.group.codes],
        sd=(*term.sd, Product.shared(BIAS_SD_KEY, len(z))),
    )
    return replace(
        spec,
        groups=(term,),
        scales=(*scales, *others),
        sites=replace(sites, z=z, average_z=np.array([1.0, 0.0])),
        encoder=kinds.added_to(spec.encoder),
    )


def under_users_priors(model: BayesianModel) -> BayesianModel:
    """Make sd(bias) an extra scatter, if the user gave its prior or there is no trial."""
    spec = model.spec
    term, sites = spec.require_sites()
    trials = int(sites.z[:, 0].sum())
    if not trials and not model.is_given(BIAS_KEY):
        raise InputError(
            "No study is randomised, so the data can't tell the effect from the bias. Say how "
            "large the bias may be, as in priors={'bias': rct.Prior('Normal', mu=0, sigma=0.2)}."
        )
    is_extra = model.is_given(BIAS_SD_KEY) or not trials
    if is_extra:
        columns = (spec.columns[0], term.columns[1])
        term = replace(term, columns=columns, z=_in_every_study(term.z))
        spec = replace(spec, groups=(term,), sites=replace(sites, z=_in_every_study(sites.z)))
    remark = observational_studies(
        trials=trials,
        others=len(sites.z) - trials,
        has_prior=model.is_given(BIAS_KEY),
        is_extra=is_extra,
    )
    return replace(model, spec=replace(spec, notes=(remark, *spec.notes)))


def _in_every_study(z: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(z)), z[:, 1]])


def bias_position(spec: Specification) -> int | None:
    """The place of the bias among the coefficients, in a review with observational studies."""
    return next((at for at, column in enumerate(spec.columns) if column.term == KIND), None)


@note
def observational_studies(*, trials: int, others: int, has_prior: bool, is_extra: bool) -> str:
    counted = (
        "They count towards it as far as the prior on 'bias' allows."
        if has_prior
        else "Without a prior on 'bias', they show its size and add nothing to the effect."
    )
    scatter = "their scatter beyond the trials'" if is_extra else "all of their scatter"
    return (
        f"Trials: {trials:,}. Observational studies: {others:,}. The effect, and a new site's, are "
        f"what a trial would find; an observational study's own effect includes its bias. "
        f"{counted} sd(bias) is {scatter}."
    )


@note
def all_randomised() -> str:
    return "Every study is randomised, so the model has no bias."
