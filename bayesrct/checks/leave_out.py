"""Leave each site out in turn: how well the others predict it, and how much it moves the answer."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.checks.held_out_counts import is_of_tables, score_table
from bayesrct.core.errors import LimitError, NotApplicableError, listing
from bayesrct.core.limits import MAX_SITE_REFITS
from bayesrct.core.progress import progress_bar
from bayesrct.design_based.estimates import Estimates
from bayesrct.models.reviews import selection
from bayesrct.models.specification import ReviewSpecification, selection_of
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.linear import expected, loading_at
from bayesrct.posterior.questions import Needs, question, require_linear
from bayesrct.posterior.sampling import sample
from bayesrct.posterior.study_likelihood import study_log_likelihood
from bayesrct.posterior.tree import SAMPLE
from bayesrct.posterior.without_site import without_site

# Up to this many studies each is left out by a fit of its own, which is exact and quick.
_MOST_EXACT = 30
_MOST_PARETO_K = 0.7


@question(Needs.WHOLE_FIT)
def leave_one_site_out(fit: Fit) -> xr.Dataset:
    """Fit the model without each site in turn, under the same priors, and predict that site's own
    estimate.

    Over 30 reported estimates are reweighted by Pareto-smoothed importance sampling instead, and
    only those that it can't be trusted for are fitted again.

    Returns
    -------
    Dataset along `site`
        ``elpd``: the log predictive density of the site's own estimate, given its covariates and
        standard error.
        In a review of counts it is the log probability of the study's table.
        ``predicted``: the mean of that prediction. ``prob_below``: its probability below the
        estimate; near 0 or 1, the site is unlike the others. ``elpd`` and ``prob_below`` are NaN
        for a site with no estimate.
        ``effect_without``, ``site_sd_without``: the posterior means without the site.
        ``influence``: how far including the site moves the average effect, in posterior SDs.
        ``refitted``: whether the answer came from a further fit.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), "Practical Bayesian model evaluation using leave-one-out
    cross-validation and WAIC".

    Examples
    --------
    Of the first four schools, A lies furthest above what the others predict.

    >>> schools = rct.datasets.eight_schools().head(4)
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", schools, seed=1)
    >>> fit.rct.leave_one_site_out()["prob_below"].idxmax().item()
    'A'
    """
    require_sites_to_leave_out(fit)
    return cross_validate(fit, fit.sites.own)


def require_sites_to_leave_out(fit: Fit) -> None:
    """Refuse a fit unless each of its sites can be predicted from the others."""
    fit.require_sites()
    spec = fit.spec
    if not is_of_tables(spec):
        require_linear(fit, "Leaving sites out")
    site = fit.site_term.group
    if isinstance(spec, ReviewSpecification):
        if np.count_nonzero(spec.row_effects == 0) == 1:
            raise NotApplicableError(
                "One study alone has a control mean, so the others can't predict it."
            )
        studies = np.count_nonzero(~np.isnan(fit.sites.own.value[:, 1:]), axis=0)
        if (studies == 1).any():
            raise NotApplicableError(
                f"One study alone reports {listing(spec.effect_labels[studies == 1])}, so the "
                "others can't predict it. Fit without that outcome."
            )
        return
    if len(site) > MAX_SITE_REFITS:
        raise LimitError(
            f"Leaving out each of {len(site):,} sites takes as many fits; the limit is "
            f"{MAX_SITE_REFITS}. Use rct.meta on rct.site_estimates, which needs only one."
        )
    in_one_site = ~spec.arms.varies(site.codes) & (np.bincount(spec.arms.codes) > 0)
    if in_one_site.any():
        sites = site.labels[spec.arms.per_group(site.codes)[in_one_site]]
        raise NotApplicableError(
            f"Only the site {listing(sites)} has the arm "
            f"{listing(spec.arms.labels[in_one_site])}, so the others can't predict it. Fit "
            "without that arm."
        )


def cross_validate(fit: Fit, own: Estimates) -> xr.Dataset:
    """The answer of `leave_one_site_out`, with `own` as the estimates to be predicted."""
    scores = []
    refitted = []
    for site, rest in enumerate(_held_out(fit)):
        if is_of_tables(fit.spec):
            score = score_table(fit, rest.fit, site)
        else:
            score = _score(rest, x=fit.sites.x[site], z=fit.sites.z[site], own=own.take(site))
        score["effect_without"] = rest.mean(flat(np.atleast_3d(rest.fit.draws_of("effect"))))
        score["site_sd_without"] = rest.mean(flat(np.atleast_3d(rest.fit.site_sd())))
        scores.append(score)
        refitted.append(rest.fit is not fit)
    table = xr.Dataset()
    for name in scores[0]:
        table[name] = fit.label(np.array([score[name] for score in scores]), ["site"])
    effect = fit.draws_of("effect")
    table["influence"] = -(table["effect_without"] - effect.mean(SAMPLE)) / effect.std(SAMPLE)
    table["refitted"] = ("site", refitted)
    return table


@dataclass(frozen=True)
class _HeldOut:
    """The posterior without one site: a fit, and a weight for each of its draws."""

    fit: Fit
    weights: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The posterior mean of an array (draw, treated arm)."""
        return self.weights @ values


def _score(rest: _HeldOut, x: np.ndarray, z: np.ndarray, own: Estimates) -> dict[str, np.ndarray]:
    """For each treated arm, what the other sites say of a site with these columns and estimates."""
    fit = rest.fit
    predicted = flat(expected(fit.spec, fit.draws, x))[:, 1:]
    loading = flat(loading_at(fit.spec, fit.draws, z[None]))[:, 0, 1:]
    sd = np.hypot(np.linalg.norm(loading, axis=-1), own.se[1:])
    standardised = (own.value[1:] - predicted) / sd
    log_density = -(standardised**2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)
    prob_below = special.ndtr(standardised)
    if (steps := selection_of(fit.spec)) is not None:
        # The study was published, so it is set against others that would be.
        weights = flat(fit.draws.scales[selection.WEIGHTS_KEY])
        published = (steps, weights, predicted, loading[..., 0], own.value[1:], own.se[1:])
        log_density = selection.log_likelihood(*published)
        prob_below = selection.prob_below(*published)
    return {
        "elpd": special.logsumexp(log_density, axis=0, b=rest.weights[:, None]),
        "predicted": rest.mean(predicted),
        "prob_below": rest.mean(prob_below),
    }


def _held_out(fit: Fit) -> Iterator[_HeldOut]:
    count = len(fit.site_term.group)
    log_likelihood = None
    if isinstance(fit.spec, ReviewSpecification) and count > _MOST_EXACT:
        log_likelihood = study_log_likelihood(fit.spec.as_review(), fit.draws)
    with progress_bar(count, "Leaving sites out") as bar:
        for site in range(count):
            reweighted = None if log_likelihood is None else _reweighted(fit, log_likelihood[site])
            yield reweighted or _refitted(fit, site)
            bar.update()


def _reweighted(fit: Fit, log_likelihood: np.ndarray) -> _HeldOut | None:
    """The fit's own draws with one study's likelihood taken out, if those weights can
    be trusted.
    """
    from arviz_stats.base import array_stats

    log_weights, pareto_k = array_stats.psislw(log_likelihood)
    return (
        _HeldOut(fit=fit, weights=special.softmax(log_weights))
        if pareto_k < _MOST_PARETO_K
        else None
    )


def _refitted(fit: Fit, site: int) -> _HeldOut:
    tree = sample(without_site(fit.model, site), fit.settings)
    size = fit.settings.chains * fit.settings.draws
    return _HeldOut(fit=Fit(tree), weights=np.full(size, 1 / size))
