"""How much the sites differ, and how much they borrow from each other: section 2.3 of Meager's paper."""

import numpy as np
import xarray as xr

from bayesrct.engines.estimands import by_arm
from bayesrct.engines.record import read_settings
from bayesrct.engines.sampling import sample_effects
from bayesrct.engines.tree import SAMPLE, read_draws
from bayesrct.errors import NotApplicableError
from bayesrct.families import get_family
from bayesrct.models.as_written import clustered_by_site, written_benchmark, written_regression
from bayesrct.models.sample import Sample
from bayesrct.priors.families import in_both_parts
from bayesrct.priors.problem import Problem
from bayesrct.results.effects import PARAMETERS, Effects
from bayesrct.results.intervals import estimate_interval, posterior_interval, tails
from bayesrct.results.site_likelihood import has_site_likelihood, site_likelihoods


def arms_of(parameter: str) -> slice:
    """A parameter's place along an axis of arms."""
    return slice(1, None) if parameter == "effect" else slice(1)


def fully_pooled(problem: Problem) -> Problem:
    """The same model with no variation in the treatment's coefficients between sites."""
    term = problem.spec.site_term
    assert term is not None
    keys = [sd.keys[0] for column, sd in zip(term.columns, term.sd, strict=True) if column.arm]
    return problem.with_priors(dict.fromkeys(in_both_parts(problem.spec, keys), 0))


class Pooling(Effects):
    """The part of `fit.rct` on pooling."""

    def own_estimates(self, parameter: str = "effect", prob: float = 0.95) -> xr.Dataset:
        """Each site analysed alone: the `mean`, `sd`, `lower` and `upper` of its OLS or reported estimate.

        They are NaN for a site that lacks an arm.
        """
        template = self.site_effects(parameter).isel(chain=0, draw=0, drop=True)
        sites = self._problem.spec.sites
        assert sites is not None
        estimate, se = (
            template.copy(data=values[:, arms_of(parameter)].reshape(template.shape))
            for values in (sites.own.value, sites.own.se)
        )
        df = np.inf if sites.own.df is None else sites.own.df[:, arms_of(parameter)].reshape(template.shape)
        return estimate_interval(estimate, se, prob, df)

    def pooling(self) -> xr.Dataset:
        """Pooling factors, from 0 (each site stands alone) to 1 (the sites are as one), for effects and control means.

        - `conventional`: a site's sampling variance as a share of that plus the variance between sites (2.8).
        - `brute_force`: how far a site's estimate moved from its own towards the population's mean (2.9).
        - `generalized`: Gelman and Pardoe's factor for all sites together (2.10).

        With site covariates, the population's mean is the one that they predict. A site with no estimate of its own is
        fully pooled.
        """
        self.site_sd()  # refuses a fit without sites
        names = [name for name in PARAMETERS if name in self._tree["posterior"]]
        departures = self._mean_departures()
        found = xr.concat([self._factors(name, departures) for name in names], "parameter", data_vars="all")
        return found.assign_coords(parameter=names)

    def compare_pooling(self, prob: float = 0.95) -> xr.Dataset:
        """The effects under no, partial and full pooling, side by side.

        `"none"` is each site's own estimate, and `"partial"` is this fit. `"full"` is this model fitted again with no
        variation in the effect between sites, beyond what their covariates explain. Outside the Gaussian family the
        sites then share their effect on the link's scale, so in outcome units it still differs with their levels.

        Returns
        -------
        Dataset along `pooling`
            ``mean``, ``sd``, ``lower``, ``upper``: each site's effect.
            ``average``, ``average_sd``, ``average_lower``, ``average_upper``: the average effect. Without pooling it
            is the plain mean of these sites' estimates, and its error allows for no other site.
        """
        own = self.own_estimates(prob=prob)
        fits = [self, Effects(sample_effects(fully_pooled(self._problem), read_settings(self._tree)))]
        error = (own["sd"] ** 2).sum("site") ** 0.5 / own["mean"].count("site")
        sites = [own, *(posterior_interval(fit.site_effects(), prob) for fit in fits)]
        averages = [estimate_interval(own["mean"].mean("site"), error, prob)]
        averages += [posterior_interval(fit.effect(), prob) for fit in fits]
        names = {"mean": "average"} | {name: f"average_{name}" for name in ("sd", "lower", "upper")}
        rows = [each.merge(mean.rename(names), compat="equals") for each, mean in zip(sites, averages, strict=True)]
        return xr.concat(rows, "pooling", data_vars="all").assign_coords(pooling=["none", "partial", "full"])

    def pooled_ols(self, prob: float = 0.95, *, by_site: bool = False) -> xr.Dataset:
        """The full-pooling OLS estimate of the effect, with site dummies: its `mean`, `sd`, `lower` and `upper`.

        Its errors are HC2, or CR2 where clusters were randomised. `by_site` clusters them by site.
        """
        template = self.effect().isel(chain=0, draw=0, drop=True)
        spec = self._problem.spec
        ols = spec.ols
        if by_site:
            if spec.site_term is None or spec.known_sd is not None:
                raise NotApplicableError("by_site=True needs a fit of several sites' microdata or cell summaries.")
            ols = clustered_by_site(Sample.of(spec))
        elif spec.design is not None and spec.site_term is not None:
            rows = Sample.of(spec)
            ols = written_benchmark(rows, written_regression(rows))
        estimate = template.copy(data=ols.estimates.value[1:].reshape(template.shape))
        se = template.copy(data=ols.estimates.se[1:].reshape(template.shape))
        return estimate_interval(estimate, se, prob, np.squeeze(ols.df))

    def heterogeneity(self, prob: float = 0.95) -> xr.Dataset:
        """How much the effect differs between sites: the posterior's mean, median and interval, along `statistic`.

        - `site_sd`: the SD of the sites' true effects.
        - `i_squared`: its square, as a share of that plus a typical site's sampling variance (Higgins and Thompson
          2002). It rises as the trials grow, even where the site SD is too small to matter.
        - `new_site`: the effect in a further site, whose interval is the prediction interval.

        With site covariates, all three describe what those leave unexplained.
        """
        se, sd, (lower, upper) = self.own_estimates()["sd"], self.site_sd(), tails(prob)
        precision = se.where(se > 0) ** -2
        # The sum over pairs, which is their (sum w)^2 - sum w^2 without the cancellation.
        pairs = 2 * (precision * precision.shift(site=1).cumsum("site")).sum("site")
        typical = ((precision.count("site") - 1) * precision.sum("site") / pairs).fillna(se.max("site") ** 2)
        draws = xr.Dataset({"site_sd": sd, "i_squared": sd**2 / (sd**2 + typical), "new_site": self.new_site()})
        quantiles = [draws.quantile(level, SAMPLE).drop_vars("quantile") for level in (0.5, lower, upper)]
        found = xr.concat([draws.mean(SAMPLE), *quantiles], "statistic", data_vars="all")
        return found.assign_coords(statistic=["mean", "median", "lower", "upper"])

    def site_weights(self) -> xr.DataArray:
        """Each site's share of the precision behind the average effect: 1 / (se² + site SD²), averaged over draws.

        They sum to one. In Rubin's model under a flat prior, the posterior mean of the effect is the sum of the sites'
        estimates times these. A site with no estimate of its own has none.
        """
        variance = self.own_estimates()["sd"] ** 2 + self.site_sd() ** 2
        precision = (1 / variance.where(variance > 0)).fillna(0)
        return (precision / precision.sum("site")).mean(SAMPLE).rename("weight")

    def _mean_departures(self) -> np.ndarray | None:
        """The posterior mean of each site's distance from its prediction, by arm, where it has a closed form."""
        spec = self._problem.spec
        draws = read_draws(self._tree, spec)
        if not has_site_likelihood(spec, draws):
            return None
        assert spec.sites is not None
        assert spec.site_term is not None
        total = sum(block.effects.sum(axis=0) for block in site_likelihoods(spec, draws, as_shrunk=True))
        weights = by_arm(spec.sites.z, spec.site_term.columns, len(spec.arms))
        return np.einsum("sq,sqa->sa", total / draws.coefficients[..., 0].size, weights)

    def _site_predictions(self, parameter: str) -> xr.DataArray:
        """Draws of each site's effect or control mean as its covariates alone predict it."""
        spec, sites = self._problem.spec, self.site_effects(parameter)
        assert spec.sites is not None
        if not get_family(spec.family).is_linear:
            from bayesrct.posterior.prediction import Outcomes, contrasts_of, over_draws

            (means,) = over_draws(spec, read_draws(self._tree, spec), Outcomes.site_predictions)
            return sites.copy(data=contrasts_of(means)[..., arms_of(parameter)].reshape(sites.shape))
        weights = by_arm(spec.sites.x, spec.columns, len(spec.arms))[..., arms_of(parameter)]
        values = np.tensordot(self._tree["posterior"]["coefficient"].to_numpy(), weights, axes=(2, 1))
        return sites.copy(data=values.reshape(sites.shape))

    def _factors(self, parameter: str, departures: np.ndarray | None) -> xr.Dataset:
        own, predicted = self.own_estimates(parameter), self._site_predictions(parameter)
        errors = self.site_effects(parameter) - predicted
        departure = errors.mean(SAMPLE)
        if departures is not None:
            departure = departure.copy(data=departures[:, arms_of(parameter)].reshape(departure.shape))
        factors = {
            "conventional": own["sd"] ** 2 / (own["sd"] ** 2 + (self.site_sd(parameter) ** 2).mean(SAMPLE)),
            "brute_force": (1 - departure / (own["mean"] - predicted.mean(SAMPLE))).clip(0, 1),
            "generalized": (1 - departure.var("site") / errors.var("site").mean(SAMPLE)).clip(0, 1),
        }
        return xr.Dataset(factors).fillna(1.0)
