"""`Model` and `fit`: one trial, or several sites, from a formula."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from bayesrct.core.keywords import checks_keywords
from bayesrct.data.site_table import with_site_data
from bayesrct.engines.draws import Settings
from bayesrct.engines.sampling import sample
from bayesrct.families import get_family
from bayesrct.models.build import Options, specify
from bayesrct.posterior.panels import within_panels
from bayesrct.priors.problem import USERS_RULE, Problem
from bayesrct.table import Table

if TYPE_CHECKING:
    import bambi


class Model:
    """A model of a randomised trial, which can be inspected before it is sampled.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ treat + lag + (1|strata)"`` or ``"y ~ treat + (1 + treat | site)"``.
    data : DataFrame
        pandas or polars. It is never changed.
    treatment : str
        The column of random assignment: 0/1, boolean, or labels of two or more arms.
    control : optional
        The control arm's label. Required unless the column is 0/1 or boolean.
    cluster, strata : str, optional
        The unit and the blocks of randomisation. Each adds its ``(1|g)`` unless the formula has it.
    priors : dict, optional
        By the keys in `priors`: an ``rct.Prior``, an elicited prior, or a number, which fixes the parameter.
    sigma_by : list of str, optional
        The columns by which the residual SD differs, additively on the log scale. By default, site and arm.
    family : str
        ``"gaussian"``, ``"bernoulli"``, ``"binomial"``, ``"poisson"``, ``"negativebinomial"`` or
        ``"hurdle_lognormal"``. In each, the priors on the treatment and on ``"Intercept"`` are in outcome units.
    n, sd : str, optional
        Columns that make each row a cell's mean, with its size and SD, in place of microdata.
    adjust_shares : bool
        Whether effects take their likelihood from the design, which keeps them right whatever the outcome's shape.
        ``False`` gives the model exactly as written.
    site_data : DataFrame, optional
        The sites' covariates, if they are in a table of their own with a row for each site.
    """

    @checks_keywords
    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        treatment: str = "treat",
        control: object = None,
        cluster: str | None = None,
        strata: str | None = None,
        priors: Mapping[str, Any] | None = None,
        sigma_by: Sequence[str] | None = None,
        family: str = "gaussian",
        n: str | None = None,
        sd: str | None = None,
        adjust_shares: bool = True,
        site_data: Any = None,
    ) -> None:
        options = Options(treatment, control, cluster, strata, sigma_by, family, n, sd, adjust_shares)
        self._options = options
        # A copy, which pandas makes only if the user changes their frame.
        self._frame = with_site_data(formula, data, site_data).copy(deep=False)
        self._problem = Problem.of(specify(formula, self._frame, options), priors)

    @property
    def priors(self) -> pd.DataFrame:
        """Every prior in force, with the rule that chose it."""
        return Table(self._problem.table())

    def to_bambi(self) -> "bambi.Model":
        """A Bambi model of the same posterior, in the columns and units of the data.

        Outside the Gaussian family it is the model as written, which ``adjust_shares=False`` fits.
        """
        from bayesrct.engines.general.model import Source, to_bambi

        problem = self._problem
        if not get_family(problem.spec.family).is_linear:
            written = Problem.of(replace(problem.spec, design=None))
            given = {key: prior for key, prior in problem.priors.items() if prior.rule == USERS_RULE}
            problem = replace(written, priors=written.priors | given)
        return to_bambi(problem, Source(self._frame, n=self._options.n))

    @checks_keywords
    def fit(self, *, seed: int | None = None, draws: int = 1000, chains: int = 4, engine: str = "auto") -> xr.DataTree:
        """Sample the posterior: `draws` for each of `chains`. ``engine="bambi"`` forces the general path."""
        return within_panels(sample(self._problem, Settings(seed, draws, chains, engine)))

    def __repr__(self) -> str:
        spec = self._problem.spec
        control, *treated = map(str, spec.arms.labels)
        lines = [
            spec.formula,
            f"{spec.family}; {spec.weights.sum():,.0f} units; {spec.arms.name}: {', '.join(treated)} against {control}",
            *(f"{term.role}: {len(term.group):,} of {term.group.name}" for term in spec.groups),
            *spec.notes,
        ]
        return "\n".join([*lines, "", self.priors.to_string()])


@checks_keywords
def fit(
    formula: str,
    data: Any,
    *,
    treatment: str = "treat",
    control: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    priors: Mapping[str, Any] | None = None,
    sigma_by: Sequence[str] | None = None,
    family: str = "gaussian",
    n: str | None = None,
    sd: str | None = None,
    adjust_shares: bool = True,
    site_data: Any = None,
    seed: int | None = None,
    draws: int = 1000,
    chains: int = 4,
    engine: str = "auto",
) -> xr.DataTree:
    """Fit a trial: `Model`, then `Model.fit`, which describe the keywords.

    The result is a DataTree in ArviZ's layout. Ask it questions through ``.rct``, starting with ``.rct.summary()``.
    """
    model = Model(
        formula,
        data,
        treatment=treatment,
        control=control,
        cluster=cluster,
        strata=strata,
        priors=priors,
        sigma_by=sigma_by,
        family=family,
        n=n,
        sd=sd,
        adjust_shares=adjust_shares,
        site_data=site_data,
    )
    return model.fit(seed=seed, draws=draws, chains=chains, engine=engine)
