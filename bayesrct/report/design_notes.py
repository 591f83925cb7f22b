"""What the summary says of the design: what it adjusted, what that changed, and
covariates that it can't explain.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bayesrct.core.errors import listing
from bayesrct.core.notes import Note, note
from bayesrct.core.tall import has_two_values
from bayesrct.design_based.matrices import columns_at
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.design_based.regression.least_squares import Regression
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.takeup import TAKEUP_KEYS
from bayesrct.models.specification import (
    DesignSpecification,
    Specification,
    TrialSpecification,
    design_keys,
)
from bayesrct.posterior.fit import Fit

# The probability that a trial with sound randomisation is told of an imbalance.
FALSE_ALARMS = 0.001
# An error that is widened by less than this factor is not mentioned.
NOTABLE_WIDENING = 1.05


def design_notes(fit: Fit, spec: DesignSpecification) -> Iterator[Note]:
    """One line on the design's adjustments, and any on units and priors that the
    effects make no use of.
    """
    blocks = spec.sample.blocks
    has_sites = spec.site_term is not None
    has_waves = spec.trial.waves is not None
    has_covariates = any(column.covariate for column in spec.columns)
    # A family with a baseline has no link to the mean, and so no effect as written.
    has_written_fit = spec.recorded is None
    link_sharpens = (
        has_covariates and not has_sites and not fit.family.is_linear and has_written_fit
    )
    yield effects_follow_design(
        treated_shares=None
        if spec.trial.strata is None or blocks.assignment.is_split
        else _range_of_shares(blocks),
        cluster_sizes=None if has_waves else _range_of_cluster_sizes(blocks),
        has_sites=has_sites,
        link_of=spec.family if link_sharpens else None,
        widening=None if has_sites else _notable_widening(spec),
        widened_for=_reason_for_widening(spec),
    )
    has_every_arm = np.all([blocks.holds(arm) for arm in range(spec.n_estimands)], axis=0)
    if spec.trial.strata is not None and not has_every_arm.all():
        yield strata_without_arm(units=spec.analysed.count_units(~has_every_arm))
    unused = _priors_of_rows(fit.model)
    if unused:
        yield priors_on_rows_only(keys=unused, has_written_fit=has_written_fit)


def imbalance_notes(spec: TrialSpecification) -> Iterator[Note]:
    """Name the covariates that differ between the arms far more than the randomisation allows."""
    positions = [
        at for at, column in enumerate(spec.columns) if column.covariate and column.arm <= 1
    ]
    if spec.trial.waves is not None:
        # The arms may differ in the waves that they missed.
        time = spec.trial.waves.wave.name
        positions = [
            at for at in positions if time not in spec.encoder.sources([spec.columns[at].covariate])
        ]
    if not positions:
        return
    p_values = _balance_p_values(spec, positions)
    flagged = (p_values < FALSE_ALARMS / p_values.size).any(axis=1)
    names = dict.fromkeys(spec.columns[at].covariate for at in np.array(positions)[flagged])
    if names:
        yield imbalance(covariates=list(names), p_value=float(np.nanmin(p_values)))


def _balance_p_values(spec: Specification, positions: list[int]) -> np.ndarray:
    """The test of each covariate's difference from the control arm, as (covariate, treated arm)."""
    covariates = columns_at(spec.x, positions)
    assignment = spec.sample.assignment
    dummies = (assignment.arms[:, None] == np.arange(1, assignment.n_arms)).astype(float)
    clusters = spec.sample.blocks.error_clusters() if assignment.clustered else None
    x = dummies if assignment.controls is None else np.hstack([dummies, assignment.controls])
    regression = Regression(x, levels=assignment.strata, size=assignment.size, clusters=clusters)
    differences = regression.estimates(
        covariates, regression.influence(np.eye(dummies.shape[1], x.shape[1]))
    )
    # A covariate that is the same in both arms of every stratum has a difference and an error of
    # rounding alone.
    sds = [[1.0 if spec.columns[at].ridge else spec.columns[at].sd] for at in positions]
    se = np.maximum(differences.se, 1e-6 * np.array(sds))
    return 2 * special.stdtr(differences.df, -np.abs(differences.value) / se)


def _range_of_shares(blocks: Blocks) -> list[float] | None:
    treated = 1 - blocks.shares[:, 0]
    return _range(treated[(treated > 0) & (treated < 1)])


def _range_of_cluster_sizes(blocks: Blocks) -> list[float] | None:
    assignment = blocks.assignment
    if not assignment.clustered:
        return None
    return _range(np.bincount(assignment.clusters + 1, assignment.size)[1:])


def _range(values: np.ndarray) -> list[float] | None:
    """The smallest and the largest, if they differ."""
    return [float(values.min()), float(values.max())] if np.ptp(values) > 0 else None


def _notable_widening(spec: DesignSpecification) -> float | None:
    """The largest ratio of an effect's error in the likelihood to its OLS error."""
    if spec.design.basis is not None:
        # A factorial's arms borrow each other's variance, whatever the outcomes' tails.
        return None
    se = spec.design.se[np.isin(spec.design.quantity, spec.effects)]
    ols_se = spec.ols.estimates.se[1:]
    widening = np.divide(se, ols_se, out=np.ones(len(se)), where=ols_se > 0).max()
    return float(widening) if widening > NOTABLE_WIDENING else None


def _reason_for_widening(spec: DesignSpecification) -> str:
    if spec.trial.cluster is not None:
        return "clusters"
    return "events" if has_two_values(spec.y[:, None]) or spec.family == "binomial" else "outcomes"


def _priors_of_rows(model: BayesianModel) -> list[str]:
    """The keys with a prior of the user's that the design model does not have."""
    in_use = design_keys(model.spec) | {*TAKEUP_KEYS, *model.given_margins()}
    return [key for key in model.priors if model.is_given(key) and key not in in_use]


@note
def effects_follow_design(
    *,
    treated_shares: list[float] | None,
    cluster_sizes: list[float] | None,
    has_sites: bool,
    link_of: str | None,
    widening: float | None,
    widened_for: str,
) -> str:
    """The shares and sizes are the smallest and the largest.

    An adjustment that was not made is None.
    """
    phrases = []
    if treated_shares:
        phrases.append(
            f"strata are weighted by their size, with {treated_shares[0]:.0%} to "
            f"{treated_shares[1]:.0%} treated"
        )
    if cluster_sizes:
        phrases.append(
            f"clusters are weighted by their size, from {cluster_sizes[0]:,.0f} to "
            f"{cluster_sizes[1]:,.0f} units"
        )
    if has_sites:
        phrases.append(
            "the sites' estimates are partially pooled, and effects may be larger where outcomes "
            "vary more"
        )
    if link_of:
        phrases.append(f"covariates are adjusted for through the {link_of} family's link")
    if widening:
        reason = {
            "clusters": (
                "the estimate rests on a few clusters, or on ones much larger than the rest"
            ),
            "events": "the estimate rests on a few units with the rarer outcome",
            "outcomes": "a few large outcomes drive the estimate",
        }[widened_for]
        phrases.append(f"the standard error is widened by {widening - 1:.0%}, since {reason}")
    adjustments = (
        "; ".join(phrases) or "the likelihood is the OLS estimate with its robust standard error"
    )
    return f"Effects follow the design: {adjustments}."


@note
def strata_without_arm(*, units: float) -> str:
    return (
        f"{units:,.0f} units are in strata that lack an arm. They are taken to have the average "
        "effect of the others."
    )


@note
def priors_on_rows_only(*, keys: list[str], has_written_fit: bool) -> str:
    remedy = (
        " For them to act on the effect too, fit with likelihood='model'."
        if has_written_fit
        else ""
    )
    return f"The priors on {listing(keys)} act only on the model as written.{remedy}"


@note
def imbalance(*, covariates: list[str], p_value: float) -> str:
    return (
        f"THE ARMS DIFFER in {listing(covariates)} far more than chance allows (p = "
        f"{p_value:.1g}). If it was measured after treatment, adjusting for it biases the effect: "
        "remove it. If it was measured before, as a baseline wave is, keep it, and check the "
        "design: declare what set the probability of treatment with strata=, what was randomised "
        "whole with cluster=, and a period of time with time=."
    )
