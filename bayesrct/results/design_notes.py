"""What the summary says of the design: what it adjusted, what that changed, and covariates that it can't explain."""

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.design_based.blocks import Blocks
from bayesrct.design_based.regression import Regression
from bayesrct.engines.outcome_model import written_effects
from bayesrct.errors import listing
from bayesrct.families import get_family
from bayesrct.models.design_model import DesignModel
from bayesrct.models.linear_view import linear_problem
from bayesrct.models.sample import Sample
from bayesrct.models.specification import Specification
from bayesrct.priors.problem import USERS_RULE, Problem
from bayesrct.table import format_number

# The chance that a trial with sound randomisation is told of an imbalance.
FALSE_ALARMS = 0.001
# An error that is widened by less than this factor is not mentioned.
NOTABLE_WIDENING = 1.05


def design_notes(tree: xr.DataTree, problem: Problem) -> list[str]:
    """One line on the design's adjustments, and any on units and priors that the effects make no use of."""
    spec = problem.spec
    if spec.design is None:
        return []
    blocks = Blocks.of(Sample.of(spec).assignment)
    written = written_effects(tree, spec)
    figures = [f"{format_number(draws.mean())} (SD {format_number(draws.std())})" for draws in written.T]
    notes = [
        f"Effects follow the design: {'; '.join(_adjustments(spec, blocks))}. The model as written, with "
        f"adjust_shares=False and the default prior, gives {', '.join(figures)}."
    ]
    apart = ~np.all([blocks.holds(arm) for arm in range(len(spec.arms))], axis=0)
    if spec.strata is not None and apart.any():
        notes.append(
            f"{spec.weights[apart].sum():,.0f} units are in strata that lack an arm. They are taken to have the "
            "average effect of the others."
        )
    if unused := _priors_of_rows(problem):
        notes.append(
            f"The priors on {listing(unused)} act on the model of the rows. For them to act on the effect too, fit "
            "with adjust_shares=False."
        )
    return notes


def imbalance_notes(spec: Specification) -> list[str]:
    """Name the covariates that differ between the arms far more than the randomisation allows."""
    covariates = [at for at, column in enumerate(spec.columns) if column.covariate and column.arm <= 1]
    if spec.known_sd is not None or not covariates:
        return []
    assignment = Sample.of(spec).assignment
    arms = (assignment.arms[:, None] == np.arange(1, assignment.n_arms)) * 1.0
    clusters = Blocks.of(assignment).error_clusters() if assignment.clustered else None
    regression = Regression(arms, levels=assignment.strata, size=assignment.size, clusters=clusters)
    values = spec.x[:, covariates]
    gaps = regression.estimates(values, regression.influence(np.eye(arms.shape[1])))
    # A covariate that is the same in both arms of every stratum has a gap and an error of rounding alone.
    se = np.maximum(gaps.se, 1e-6 * values.std(axis=0)[:, None])
    p_values = 2 * special.stdtr(gaps.df, -np.abs(gaps.value) / se)
    flagged = (p_values < FALSE_ALARMS / p_values.size).any(axis=1)
    names = dict.fromkeys(spec.columns[at].covariate for at in np.array(covariates)[flagged])
    if not names:
        return []
    return [
        f"THE ARMS DIFFER in {listing(names)} far more than chance allows (p = {np.nanmin(p_values):.1g}). A covariate "
        "like that was probably measured after treatment, and adjusting for it biases the effect: remove it. If it "
        "set the chance of treatment, declare it with strata=."
    ]


def _adjustments(spec: Specification, blocks: Blocks) -> list[str]:
    assert spec.design is not None
    assignment = blocks.assignment
    phrases = []
    treated = 1 - blocks.shares[:, 0]
    treated = treated[(treated > 0) & (treated < 1)]
    if spec.strata is not None and np.ptp(treated) > 0:
        phrases.append(f"strata count by their units, with {treated.min():.0%} to {treated.max():.0%} treated")
    if assignment.clustered:
        sizes = np.bincount(assignment.clusters + 1, assignment.size)[1:]
        if np.ptp(sizes) > 0:
            phrases.append(f"clusters count by their units, from {sizes.min():,.0f} to {sizes.max():,.0f}")
    if spec.site_term is not None:
        phrases.append("sites count by their size and design, and not by their own variance")
    else:
        if not get_family(spec.family).is_linear and any(column.covariate for column in spec.columns):
            phrases.append(f"the {spec.family} model's link sharpens the covariates' adjustment")
        se = spec.design.se[np.isin(spec.design.quantity, spec.effects)]
        plain = spec.ols.estimates.se[1:]
        widening = np.divide(se, plain, out=np.ones(len(se)), where=plain > 0).max()
        if widening > NOTABLE_WIDENING:
            phrases.append(f"the error is widened by {widening - 1:.0%}, since a few large outcomes drive it")
    return phrases or ["their likelihood is that of the OLS estimate"]


def _priors_of_rows(problem: Problem) -> list[str]:
    """The keys with a prior of the user's that the design model does not have."""
    in_use = DesignModel.of(linear_problem(problem)).problem.priors
    return [key for key, prior in problem.priors.items() if prior.rule == USERS_RULE and in_use.get(key) != prior]
