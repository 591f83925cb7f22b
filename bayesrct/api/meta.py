"""`meta` and `MetaModel`: evidence from reported estimates; and `site_estimates`, which
makes such a table.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesrct.api.fit import Model
from bayesrct.api.result import Result
from bayesrct.core.errors import InputError
from bayesrct.core.keywords import checks_keywords, keywords_for
from bayesrct.core.table import Table
from bayesrct.data.frame import as_frame, column, read_labels
from bayesrct.data.site_table import groups_by, with_site_data
from bayesrct.models.reviews.control_arms import model_of_control_arms
from bayesrct.models.reviews.counts import model_of_counts
from bayesrct.models.reviews.layout import with_row_numbers
from bayesrct.models.reviews.options import ReviewOptions
from bayesrct.models.reviews.priors import review_model
from bayesrct.models.reviews.studies import specify_studies
from bayesrct.models.reviews.table import Review, read_review
from bayesrct.models.specification import Specification
from bayesrct.models.trial.build import specify
from bayesrct.models.trial.options import Options

if TYPE_CHECKING:
    import bambi


class MetaModel(Model):
    """A model of a review's reported estimates, which can be inspected before it is sampled.

    Parameters
    ----------
    formula : str
        ``"y ~ 1 + (1|study)"`` is Rubin's model, with a row for each study. ``(1|study/estimate)``
        allows several; the second name is a column that tells a study's rows apart, or just the
        word ``estimate``.
        ``"y ~ 0 + outcome + (0 + outcome | study)"`` gives each outcome an effect, and correlates
        those between studies. Covariates of the studies or of the estimates, plain or inside
        ``ridge(...)``, make it a meta-regression. They are centred over the studies, so the effect
        is still the studies' average.
    data : DataFrame
        The review's sheet. It is never changed.
    se, variance : str, optional
        The column of the standard errors, or of their squares. By default, the column ``"se"``.
    lower, upper : str, optional
        In place of those, the columns of the confidence limits.
    level : float
        The level of those limits.
    ratio : bool or {"odds", "risk", "rate", "hazard", "mean"}
        The estimates and their limits are ratios, and are analysed as logs. Standard errors,
        variances, priors and thresholds are then those of the log ratio. The summary, the forest
        plot and ``fit.rct.ratio()`` report ratios.
    covariance : str, list of str, or matrix, optional
        The sampling covariance of a study's estimates. One column holds that of any two of its
        rows, such as the variance of a shared control mean. In a list, the kth column holds each
        row's covariance with the study's kth row. A matrix has a row and a column for each row of
        the data. The last two need no `se`. In the joint model it is the column of each estimate's
        covariance with its control mean, and is zero by default.
    rho : float, optional
        In place of `covariance`, the correlation assumed for any two errors of a study. Give 0 for
        estimates from different people. By default it is estimated from the sheet, or is 0.5 with
        several outcomes.
    selection : list of float, optional
        Adjust for publication bias, with a probability of publication that changes at these
        one-sided p-values.
        ``[0.025]`` is significance at the usual two-sided 5%.
    alternative : {"greater", "less"}, optional
        The side on which results get published more easily. It must be given if the estimates lean
        below no effect.
    control_mean, control_se : str, optional
        The columns of the control arms' means and their standard errors, for the joint model. There
        ``(1||study)`` makes effects independent of control means.
    family : {"gaussian", "binomial"}
        ``"binomial"`` is for two-by-two counts, with the treated arm's as
        ``"p(events, n) ~ 1 + (1|study)"``. The effect is then a difference in probabilities; see
        also ``fit.rct.odds_ratio()`` and ``risk_ratio()``.
    control_events, control_n : str, optional
        The columns of the control arm's counts.
    controls_only : bool
        The rows are control arms alone: their means with standard errors, or their counts.
        ``fit.rct.control_prior()`` is then a prior for the next trial's control arm.
    randomised : str, optional
        The column that is 1, True or "yes" for a trial, and 0, False or "no" for an observational
        study. Those share a ``"bias"``, and scatter by ``"sd(bias)"``. The effect is then what
        trials find, at their mean of any covariates. Without a prior on the bias, it rests on the
        trials alone. See ``fit.rct.observational_bias()``.
    priors : dict, optional
        By the keys that `priors` lists, such as ``"effect"``, ``"sd(effect)"``, ``"sd(estimate)"``,
        ``"selection"``, ``"cor"`` and the covariates' names.
    site_data : DataFrame, optional
        The studies' covariates, if they are in a table of their own.

    References
    ----------
    Rubin (1981), "Estimation in parallel randomized experiments". Meager, "Understanding the impact
    of microcredit expansions", equations 2.1, 2.2 and 2.5. Konstantopoulos (2011), "Fixed effects
    and variance components estimation in three-level meta-analysis". Berkey and others (1998),
    "Meta-analysis of multiple outcomes by regression with random effects". Vevea and Hedges (1995),
    "A general linear model for estimating effect size in the presence of publication bias".

    Examples
    --------
    >>> model = rct.MetaModel(
    ...     "estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), selection=[0.025]
    ... )
    >>> list(model.priors.index)
    ['effect', 'sd(effect)', 'selection']
    """

    @checks_keywords
    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        se: str | None = None,
        variance: str | None = None,
        lower: str | None = None,
        upper: str | None = None,
        level: float = 0.95,
        ratio: bool | str = False,
        covariance: Any = None,
        rho: float | None = None,
        selection: Sequence[float] | None = None,
        alternative: str | None = None,
        control_mean: str | None = None,
        control_se: str | None = None,
        family: str = "gaussian",
        control_events: str | None = None,
        control_n: str | None = None,
        controls_only: bool = False,
        randomised: str | None = None,
        priors: Mapping[str, Any] | None = None,
        site_data: Any = None,
    ) -> None:
        options = ReviewOptions(**keywords_for(ReviewOptions, locals()))
        sheet = with_row_numbers(formula, as_frame(data))
        # A copy, which pandas makes only if the user changes their frame.
        self._frame = with_site_data(formula, sheet, site_data).copy(deep=False)
        self._review: Review | None = None
        if options.controls_only:
            self._frame, self._review, self._model = model_of_control_arms(
                formula, self._frame, options, priors
            )
        elif options.family == "binomial":
            self._frame, self._model = model_of_counts(formula, self._frame, options, priors)
        else:
            self._review = read_review(formula, self._frame, options)
            self._model = review_model(self._review, specify_studies(self._review), priors)

    def to_bambi(self) -> "bambi.Model":
        """A Bambi model of the same posterior, with a row for each estimate, or for each arm's
        counts.

        Correlated errors and selection enter it as potentials. Its posterior has them, but Bambi's
        own predictions and log likelihood do not.

        Examples
        --------
        >>> model = rct.MetaModel("estimate ~ 1 + (1|school)", rct.datasets.eight_schools())
        >>> len(model.to_bambi().data)
        8
        """
        from bayesrct.engines.bambi.export import FrameModel
        from bayesrct.engines.bambi.frames import Source

        return FrameModel(self._model, Source(self._frame, review=self._review))

    def __repr__(self) -> str:
        if self._review is None:
            return super().__repr__()
        spec = self._model.spec
        lines = [
            spec.formula,
            f"Reported estimates: {len(self._review.rows):,}",
            *map(str, spec.notes),
        ]
        return "\n".join([*lines, "", self.priors.to_string()])


@checks_keywords
def meta(
    formula: str,
    data: Any,
    *,
    se: str | None = None,
    variance: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    level: float = 0.95,
    ratio: bool | str = False,
    covariance: Any = None,
    rho: float | None = None,
    selection: Sequence[float] | None = None,
    alternative: str | None = None,
    control_mean: str | None = None,
    control_se: str | None = None,
    family: str = "gaussian",
    control_events: str | None = None,
    control_n: str | None = None,
    controls_only: bool = False,
    randomised: str | None = None,
    priors: Mapping[str, Any] | None = None,
    site_data: Any = None,
    seed: int | None = None,
    draws: int = 1000,
    chains: int = 4,
    engine: str = "auto",
) -> Result:
    """Pool the estimates that studies reported: `MetaModel`, then its `fit`.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ 1 + (1|study)"``, or ``"y ~ 1 + (1|study/estimate)"`` for several rows from a
        study.
    data : DataFrame
        The review's sheet.
    se, variance, lower, upper, level, ratio
        What the papers report beside each estimate. `MetaModel` describes these keywords, and those
        that follow.
    covariance, rho
        How the errors of a study's estimates are correlated.
    selection, alternative
        The steps and the side of a model of publication bias.
    control_mean, control_se
        For the joint model of effects and control means.
    family, control_events, control_n
        For two-by-two counts.
    controls_only
        For earlier control arms, from which a trial is to borrow.
    randomised
        The column that tells trials from observational studies.
    priors, site_data
        Priors by key, and a table of the studies' covariates.
    seed, draws, chains, engine
        As in `Model.fit`.

    Returns
    -------
    DataTree
        It answers the same questions through ``.rct`` as a fit of several sites; each study is a
        site. The effect is the mean over the population of studies, and
        ``fit.rct.new_site_prior()`` is a prior for the next trial.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), se="se", seed=1)
    >>> round(fit.rct.effect().mean().item())
    8

    Made-up odds ratios with their limits, two of them from one study:

    >>> sheet = pd.DataFrame({"study": list("AABC"), "odds": [1.5, 1.3, 1.2, 1.6]})
    >>> sheet = sheet.assign(low=sheet["odds"] / 1.4, high=sheet["odds"] * 1.4)
    >>> fit = rct.meta(
    ...     "odds ~ 1 + (1|study/estimate)", sheet, lower="low", upper="high", ratio="odds", seed=1
    ... )
    >>> round(fit.rct.ratio().median().item(), 1)
    1.4
    """
    model = MetaModel(formula, data, **keywords_for(MetaModel, locals()))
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
    weights: str | None = None,
    n: str | None = None,
    sd: str | None = None,
    likelihood: str = "design",
) -> pd.DataFrame:
    """Analyse each site alone by OLS, giving the table that `meta` takes.

    Parameters
    ----------
    formula : str
        One site's, such as ``"profit ~ treat"``.
    data : DataFrame
        The microdata or cell summaries of all the sites.
    site : str
        The column that names the sites.
    treatment, control, strata, weights, n, sd
        As in `Model`.
    cluster : str, optional
        Errors are HC2, or CR2 in the sites that have labels in this column.
    likelihood : {"design", "model"}
        The design takes out the small bias of a mean of unequal clusters. ``"model"`` gives plain
        least squares.

    Returns
    -------
    DataFrame
        A row for each site (and `arm`, if several were treated): `estimate`, `se`, `control_mean`,
        `control_se` and the units analysed, `n`. Where the estimates are plain differences in
        means, also their `covariance` with the control mean. A site that lacks an arm has no
        estimate.

    Examples
    --------
    >>> made_up = pd.DataFrame(
    ...     {"site": list("AAAABBBB"), "treat": [0, 1] * 4, "y": [1, 4, 3, 6, 2, 2, 4, 6]}
    ... )
    >>> table = rct.site_estimates("y ~ treat", made_up)
    >>> table["estimate"].round(1).tolist()
    [3.0, 1.0]
    """
    frame = as_frame(data)
    site = str(column(frame, site, "site=").name)
    treatment = str(column(frame, treatment, "treatment=").name)
    if len(read_labels(column(frame, site))) < 2:
        raise InputError(
            f"Column {site!r} names one site only. For one trial's OLS estimate, see "
            "fit.rct.summary()."
        )
    if not groups_by(formula, site):
        formula = f"{formula} + (1 + `{treatment}` | `{site}`)"
    options = Options(**keywords_for(Options, locals()))
    spec = specify(formula, frame, options)
    if spec.site_term is None or spec.site_term.group.name != site:
        raise InputError(
            f"Give one site's formula, such as 'y ~ {treatment}', and name the sites with site= "
            "alone."
        )
    return _table_of_sites(spec, has_strata=strata is not None)


def _table_of_sites(spec: Specification, *, has_strata: bool) -> pd.DataFrame:
    term, sites = spec.require_sites()
    site = term.group
    own = sites.own
    treated_arms = len(spec.effects)
    table = Table(
        {
            "estimate": own.value[:, 1:].ravel(),
            "se": own.se[:, 1:].ravel(),
            "control_mean": own.value[:, 0].repeat(treated_arms),
            "control_se": own.se[:, 0].repeat(treated_arms),
        }
    )
    has_covariates = len(spec.columns) > len(spec.arms)
    is_adjusted = has_covariates or has_strata or any(term.role == "strata" for term in spec.groups)
    if not is_adjusted:
        table["covariance"] = -(table["control_se"] ** 2)
    table["n"] = np.bincount(site.codes, spec.counts).astype(int).repeat(treated_arms)
    if treated_arms > 1:
        table.insert(0, "arm", np.tile(spec.effect_labels, len(site)))
    table.insert(0, "site" if site.name in table else site.name, site.labels.repeat(treated_arms))
    return table
