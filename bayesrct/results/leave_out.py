"""Leave each site out in turn: how well the others predict it, and how much it moves the answer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.core.keywords import checks_keywords
from bayesrct.engines.draws import Draws
from bayesrct.engines.linear_tree import effects_tree
from bayesrct.engines.record import read_problem, read_settings
from bayesrct.engines.sampling import sample_effects
from bayesrct.engines.tree import SAMPLE, read_draws
from bayesrct.errors import InputError, LimitError, NotApplicableError, listing
from bayesrct.limits import MAX_SITE_REFITS
from bayesrct.models.specification import DesignEstimates, Estimates, Product, Specification
from bayesrct.posterior.labels import in_fit_order
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.problem import Problem
from bayesrct.progress import progress_bar
from bayesrct.results.effects import Effects
from bayesrct.results.profiles import expected, require_gaussian, spread
from bayesrct.results.site_likelihood import flat, site_likelihoods

# Up to this many studies each is left out by a fit of its own, which is exact and quick.
_MOST_EXACT = 30
_MOST_PARETO_K = 0.7


class LeaveOut(Effects):
    """The part of `fit.rct` that cross-validates over sites."""

    def leave_one_site_out(self) -> xr.Dataset:
        """Fit the model without each site in turn, under the same priors, and predict that site's own estimate.

        Over 30 reported estimates are reweighted by Pareto-smoothed importance sampling instead (Vehtari, Gelman and
        Gabry 2017), and only those that it can't be trusted for are fitted again.

        Returns
        -------
        Dataset along `site`
            ``elpd``: the log predictive density of the site's own estimate, given its covariates and standard error.
            ``predicted``: the mean of that prediction. ``prob_below``: its probability below the estimate; near 0 or
            1, the site is unlike the others. ``elpd`` and ``prob_below`` are NaN for a site with no estimate.
            ``effect_without``, ``site_sd_without``: the posterior means without the site.
            ``influence``: how far including the site moves the average effect, in posterior SDs.
            ``refitted``: whether the answer came from a further fit.
        """
        return _cross_validate(self._tree, _own(self._tree))


@checks_keywords
def compare_site_models(fits: Mapping[Any, xr.DataTree]) -> xr.Dataset:
    """Rank models of the same sites by how well each predicts a site from the others.

    Every model is scored on the first one's own estimates and standard errors, so put first the one that respects the
    design. See `fit.rct.leave_one_site_out`.

    Returns
    -------
    Dataset along `model`, best first
        ``elpd``: the log predictive density, summed over sites. ``elpd_diff``: its distance below the best.
        ``se_diff``: the standard error of that, which with few sites is itself rough. A difference under 4, or under
        two standard errors, is little evidence. ``site_elpd``: each site's part.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2 or not all(isinstance(fit, xr.DataTree) for fit in fits.values()):
        raise InputError("Give two fits or more in a dict by name, such as {'plain': fit, 'ridge': other}.")
    fits = {name: effects_tree(in_fit_order(fit)) for name, fit in fits.items()}
    first, *others = fits
    own = _own(fits[first])
    for name in others:
        _own(fits[name])
        if not _same_evidence(read_problem(fits[first]).spec, read_problem(fits[name]).spec):
            raise InputError(
                f"The fits {first!r} and {name!r} are not of the same sites, arms and outcome, so their predictions "
                "can't be compared. Fit both to the same rows."
            )
    scores = xr.concat([_cross_validate(fit, own)["elpd"] for fit in fits.values()], "model", join="override")
    scores = scores.assign_coords(model=list(fits))
    sites = scores.sum("arm", min_count=1) if "arm" in scores.dims else scores
    sites = sites.sortby(-sites.sum("site"))
    gaps = sites - sites.isel(model=0, drop=True)
    error = (gaps.count("site") * gaps.var("site", ddof=1)) ** 0.5
    return xr.Dataset({"elpd": sites.sum("site"), "elpd_diff": gaps.sum("site"), "se_diff": error, "site_elpd": sites})


def without_site(problem: Problem, site: int) -> Problem:
    """The same model and priors, with the same centring, on the rows of the other sites."""
    spec = problem.spec
    assert spec.site_term is not None
    assert spec.sites is not None
    rows, others = spec.site_term.group.codes != site, np.arange(len(spec.site_term.group)) != site
    groups = []
    for term in spec.groups:
        if len(left := np.setdiff1d(term.group.codes[rows], [-1])):
            sd = tuple(replace(product, index=product.index[left]) for product in term.sd)
            groups.append(replace(term, group=term.group.take(rows), z=term.z[rows], sd=sd))
    residual = replace(spec.residual, index=spec.residual.index[rows])

    # The site's own SDs go with it: nothing would inform them, and their priors may be improper.
    used = {scale.key: np.full(len(scale.typical), scale.role == "ridge") for scale in spec.scales}
    for product in (residual, *(product for term in groups for product in term.sd)):
        for key, index in zip(product.keys, product.index.T, strict=True):
            used[key][index[index >= 0]] = True

    def renumbered(product: Product) -> Product:
        index = product.index.copy()
        for at, key in enumerate(product.keys):
            index[:, at] = np.append(np.cumsum(used[key]) - 1, -1)[index[:, at]]
        live = [at for at, key in enumerate(product.keys) if used[key].any()]
        return Product(tuple(product.keys[at] for at in live), index[:, live])

    scales, priors = [], dict(problem.priors)
    for scale in spec.scales:
        kept, prior = used[scale.key], priors.pop(scale.key)
        if kept.any():
            labels = None if scale.labels is None else scale.labels[kept]
            scales.append(replace(scale, typical=scale.typical[kept], labels=labels))
            priors[scale.key] = replace(prior, distribution=_elements(prior.distribution, kept))
    per_row = {name: getattr(spec, name) for name in ("y", "x", "size", "spread", "known_sd", "offset")}
    own = Estimates(spec.sites.own.value[others], spec.sites.own.se[others])
    changes: dict[str, Any] = {name: values[rows] for name, values in per_row.items() if values is not None}
    spec = replace(
        spec,
        arms=replace(spec.arms, codes=spec.arms.codes[rows]),
        groups=tuple(replace(term, sd=tuple(map(renumbered, term.sd))) for term in groups),
        scales=tuple(scales),
        residual=renumbered(residual),
        sites=replace(spec.sites, x=spec.sites.x[others], z=spec.sites.z[others], own=own),
        categories=(),
        design=None if spec.design is None else _design_without(spec.design, site),
        **changes,
    )
    return Problem(spec, priors)


def _design_without(design: DesignEstimates, site: int) -> DesignEstimates:
    others = design.site != site
    by_row = {name: values[others] for name, values in vars(design).items() if name not in ("informed", "slopes")}
    by_row["site"] -= by_row["site"] > site
    return replace(design, **by_row)


def _elements(prior: Distribution, kept: np.ndarray) -> Distribution:
    each = [key for key, value in prior.args.items() if isinstance(value, list) and len(value) == len(kept)]
    return replace(prior, args=prior.args | {key: np.squeeze(np.array(prior.args[key])[kept]).tolist() for key in each})


@dataclass(frozen=True)
class _HeldOut:
    """The posterior without one site: a fit, its parameters, and a weight for each draw."""

    fit: Effects
    spec: Specification
    draws: Draws
    weights: np.ndarray
    refitted: bool


def _own(tree: xr.DataTree) -> Estimates:
    """The sites' own estimates, once it is sure that each site can be left out."""
    Effects(tree).site_sd()  # refuses a fit without sites
    spec = read_problem(tree).spec
    require_gaussian(spec, "Leaving sites out")
    assert spec.site_term is not None
    assert spec.sites is not None
    site = spec.site_term.group
    if spec.known_sd is None and len(site) > MAX_SITE_REFITS:
        raise LimitError(
            f"Leaving out each of {len(site):,} sites takes as many fits; the limit is {MAX_SITE_REFITS}. Use rct.meta "
            "on rct.site_estimates, which needs only one."
        )
    if (lone := ~spec.arms.varies(site.codes) & (np.bincount(spec.arms.codes) > 0)).any():
        raise NotApplicableError(
            f"Only the site {listing(site.labels[spec.arms.per_group(site.codes)[lone]])} has the arm "
            f"{listing(spec.arms.labels[lone])}, so the others can't predict it. Fit without that arm."
        )
    return spec.sites.own


def _same_evidence(first: Specification, second: Specification) -> bool:
    labels = [spec.site_term.group.labels for spec in (first, second) if spec.site_term]
    if not np.array_equal(labels[0], labels[1]) or len(first.arms) != len(second.arms):
        return False
    own, other = (spec.sites.own for spec in (first, second) if spec.sites)
    if np.allclose(own.value[:, 1:], other.value[:, 1:], rtol=1e-6, atol=1e-6 * np.nanmin(own.se), equal_nan=True):
        return True
    # Covariates change the estimates of microdata, but not the arms' totals.
    totals = [np.bincount(spec.arms.codes, spec.weights * spec.y) for spec in (first, second)]
    return first.known_sd is None and np.allclose(totals[0], totals[1], rtol=1e-8, atol=1e-8 * first.outcome_sd)


def _cross_validate(tree: xr.DataTree, own: Estimates) -> xr.Dataset:
    fit, problem = Effects(tree), read_problem(tree)
    sites, template = problem.spec.sites, fit.site_effects().isel(chain=0, draw=0, drop=True)
    assert sites is not None
    rows, refitted = [], []
    for site, held in enumerate(_held_out(tree, problem)):
        mean = flat(expected(held.spec, held.draws, sites.x[site]))[:, 1:]
        between = flat(np.linalg.norm(spread(held.spec, held.draws, sites.z[site : site + 1]), axis=-1))[:, 0, 1:]
        sd = np.hypot(between, own.se[site, 1:])
        z = (own.value[site, 1:] - mean) / sd
        density = -(z**2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)
        averaged = {
            "predicted": mean,
            "prob_below": special.ndtr(z),
            "effect_without": flat(held.fit.effect().to_numpy()),
            "site_sd_without": flat(held.fit.site_sd().to_numpy()),
        }
        row = {"elpd": special.logsumexp(density, axis=0, b=held.weights[:, None])}
        rows.append(row | {name: held.weights @ values for name, values in averaged.items()})
        refitted.append(held.refitted)
    found = xr.Dataset(
        {name: template.copy(data=np.reshape([r[name] for r in rows], template.shape)) for name in rows[0]}
    )
    found["influence"] = -(found["effect_without"] - fit.effect().mean(SAMPLE)) / fit.effect().std(SAMPLE)
    return found.assign(refitted=("site", refitted))


def _held_out(tree: xr.DataTree, problem: Problem) -> Iterator[_HeldOut]:
    from arviz_stats.base import array_stats

    spec, settings = problem.spec, read_settings(tree)
    assert spec.site_term is not None
    count, draws = len(spec.site_term.group), read_draws(tree, spec)
    log_likelihood = _study_log_likelihood(spec, draws) if spec.known_sd is not None and count > _MOST_EXACT else None
    with progress_bar(count, "Leaving sites out") as bar:
        for site in range(count):
            log_weights, pareto_k = (
                (None, np.inf) if log_likelihood is None else array_stats.psislw(log_likelihood[site])
            )
            if pareto_k < _MOST_PARETO_K:
                yield _HeldOut(Effects(tree), spec, draws, special.softmax(log_weights), refitted=False)
            else:
                rest, size = without_site(problem, site), settings.chains * settings.draws
                fit = sample_effects(rest, settings)
                yield _HeldOut(Effects(fit), rest.spec, read_draws(fit, rest.spec), np.full(size, 1 / size), True)
            bar.update()


def _study_log_likelihood(spec: Specification, draws: Draws) -> np.ndarray:
    """Each study's log likelihood at each draw, up to a constant, with its own effects integrated out."""
    assert spec.site_term is not None
    study, matrix, coefficients = spec.site_term.group, spec.matrix(), flat(draws.coefficients)
    result = np.empty((len(study), len(coefficients)))
    for block in site_likelihoods(spec, draws):
        result[:, block.at] = block.gain.T
        residuals = (spec.y - coefficients[block.at] @ matrix.T) / spec.known_sd
        np.subtract.at(result[:, block.at], study.codes, residuals.T**2 / 2)
    return result
