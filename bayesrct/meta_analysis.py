"""`meta` and `MetaModel`: evidence from reported estimates; and `site_estimates`, which makes such a table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.keywords import checks_keywords
from bayesrct.data.frame import as_frame, column, read_labels
from bayesrct.data.site_table import groups_by, with_site_data
from bayesrct.errors import InputError
from bayesrct.model import Model
from bayesrct.models.build import Options, specify
from bayesrct.models.specification import Specification
from bayesrct.models.studies import Reported, specify_studies
from bayesrct.priors.defaults import default_priors
from bayesrct.priors.problem import Problem
from bayesrct.table import Table

if TYPE_CHECKING:
    import bambi

_HETEROGENEITY = ("sd(effect)", "sd(control_mean)", "cor")


class MetaModel(Model):
    """A model of reported estimates, which can be inspected before it is sampled.

    Parameters
    ----------
    formula : str
        ``"estimate ~ 1 + (1|study)"`` is Rubin's model. Covariates, plain or inside ``ridge(...)``, make it a
        meta-regression. They are centred over the studies, so the effect is still the studies' average. In the joint
        model, ``(1||study)`` makes effects independent of control means.
    data : DataFrame
        One row for each study. It is never changed.
    se : str
        The column of the estimates' standard errors.
    control_mean, control_se : str, optional
        The columns of the control arms' means and their standard errors, for the joint model.
    covariance : str, optional
        The column of the sampling covariance of each control mean and estimate. For a plain difference in means it
        is minus the square of `control_se`. Without it the two errors are independent, as in the paper.
    priors : dict, optional
        By ``"effect"``, ``"sd(effect)"``, ``"control_mean"``, ``"sd(control_mean)"``, ``"cor"`` and the covariates'
        names.
    site_data : DataFrame, optional
        The studies' covariates, if they are in a table of their own.

    References
    ----------
    Rubin (1981), "Estimation in parallel randomized experiments". Meager, "Understanding the impact of microcredit
    expansions", equations 2.1, 2.2 and 2.5.
    """

    @checks_keywords
    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        se: str = "se",
        control_mean: str | None = None,
        control_se: str | None = None,
        covariance: str | None = None,
        priors: Mapping[str, Any] | None = None,
        site_data: Any = None,
    ) -> None:
        frame = with_site_data(formula, data, site_data)
        self._frame = frame.copy(deep=False)
        self._se = se
        spec = specify_studies(formula, frame, Reported(se, control_mean, control_se, covariance))
        if isinstance(priors, Mapping) and spec.arms.codes.sum() == 1:
            # So that one set of priors serves a review from its first study on.
            priors = {key: prior for key, prior in priors.items() if key not in _HETEROGENEITY}
        self._problem = _with_defaults(spec).with_priors({} if priors is None else priors)

    def to_bambi(self) -> "bambi.Model":
        """A Bambi model of the same posterior, with a row for each estimate."""
        from bayesrct.engines.general.model import Source, to_bambi

        return to_bambi(self._problem, Source(self._frame, se=self._se))

    def __repr__(self) -> str:
        spec = self._problem.spec
        lines = [spec.formula, f"Reported estimates: {spec.arms.codes.sum():,}", *spec.notes]
        return "\n".join([*lines, "", self.priors.to_string()])


@checks_keywords
def meta(
    formula: str,
    data: Any,
    *,
    se: str = "se",
    control_mean: str | None = None,
    control_se: str | None = None,
    covariance: str | None = None,
    priors: Mapping[str, Any] | None = None,
    site_data: Any = None,
    seed: int | None = None,
    draws: int = 1000,
    chains: int = 4,
    engine: str = "auto",
) -> xr.DataTree:
    """Pool reported estimates: `MetaModel`, which describes the keywords, then its `fit`.

    The result answers the same questions through ``.rct`` as a fit of several sites; each study is a site.
    """
    model = MetaModel(
        formula,
        data,
        se=se,
        control_mean=control_mean,
        control_se=control_se,
        covariance=covariance,
        priors=priors,
        site_data=site_data,
    )
    return model.fit(seed=seed, draws=draws, chains=chains, engine=engine)


@checks_keywords
def site_estimates(
    formula: str,
    data: Any,
    *,
    site: str = "site",
    treatment: str = "treat",
    control: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    n: str | None = None,
    sd: str | None = None,
    adjust_shares: bool = True,
) -> pd.DataFrame:
    """Analyse each site alone by OLS, giving the table that `meta` takes.

    `formula` is one site's, such as ``"profit ~ treat"``, and the keywords are those of `Model`. Errors are HC2, or
    CR2 in the sites that have labels in `cluster`. There the design takes out the small bias of a mean of unequal
    clusters; ``adjust_shares=False`` gives plain least squares.

    Returns
    -------
    DataFrame
        A row for each site (and `arm`, if several were treated): `estimate`, `se`, `control_mean`, `control_se` and
        the units analysed, `n`. Where the estimates are plain differences in means, also their `covariance` with the
        control mean. A site that lacks an arm has no estimate.
    """
    frame = as_frame(data)
    site, treatment = (str(column(frame, *given).name) for given in ((site, "site="), (treatment, "treatment=")))
    if len(read_labels(column(frame, site))) < 2:
        raise InputError(f"Column {site!r} names one site only. For one trial's OLS estimate, see fit.rct.summary().")
    if not groups_by(formula, site):
        formula = f"{formula} + (1 + `{treatment}` | `{site}`)"
    spec = specify(
        formula, frame, Options(treatment, control, cluster, strata, n=n, sd=sd, adjust_shares=adjust_shares)
    )
    term = spec.site_term
    if term is None or spec.sites is None or term.group.name != site:
        raise InputError(f"Give one site's formula, such as 'y ~ {treatment}', and name the sites with site= alone.")
    own, treated = spec.sites.own, len(spec.arms) - 1
    columns = {
        "estimate": own.value[:, 1:].ravel(),
        "se": own.se[:, 1:].ravel(),
        "control_mean": own.value[:, 0].repeat(treated),
        "control_se": own.se[:, 0].repeat(treated),
    }
    if len(spec.columns) == len(spec.arms) and strata is None and all(one.role != "strata" for one in spec.groups):
        columns["covariance"] = -(columns["control_se"] ** 2)
    columns["n"] = np.bincount(term.group.codes, spec.weights).astype(int).repeat(treated)
    table = Table(columns)
    if treated > 1:
        table.insert(0, "arm", np.tile(spec.arms.labels[1:], len(term.group)))
    table.insert(0, "site" if site in table else site, term.group.labels.repeat(treated))
    return table


def _with_defaults(spec: Specification) -> Problem:
    """The usual default priors. Their rules are reworded, since reported estimates come with no outcome's SD."""
    rules = {one.name: "10 times the size of the reported figures, per SD of the covariate" for one in spec.columns}
    rules |= {"sd(control_mean)": "the spread of the control means, with their median standard error"}
    for one in spec.columns:
        if one.role == "effect":
            rules[one.name] = "10 times the size of the reported figures"
        elif one.role == "intercept":
            rules[one.name] = "the mean control mean, give or take 5 times the size of the reported figures"
    priors = {key: replace(prior, rule=rules.get(key, prior.rule)) for key, prior in default_priors(spec).items()}
    return Problem(spec, priors)
