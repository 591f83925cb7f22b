"""`Model` and `fit`: one trial, or several sites, from a formula."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from bayesrct.api.result import Result
from bayesrct.core.errors import NotApplicableError
from bayesrct.core.keywords import checks_keywords, keywords_for
from bayesrct.core.table import Table
from bayesrct.data.frame import as_frame
from bayesrct.data.several_outcomes import formulas_by_outcome, has_several_outcomes
from bayesrct.data.site_table import with_site_data
from bayesrct.engines.draws import Settings
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import Specification
from bayesrct.models.trial.build import specify, specify_layout
from bayesrct.models.trial.laying_out import lay_out
from bayesrct.models.trial.options import Options
from bayesrct.models.trial.outcomes import joint_models
from bayesrct.models.written import written_model
from bayesrct.posterior.outcomes.sampling import sample_outcomes
from bayesrct.posterior.panels import within_panels
from bayesrct.posterior.sampling import sample

if TYPE_CHECKING:
    import bambi


class Model:
    """A model of a randomised trial, which can be inspected before it is sampled.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ treat + lag + (1|strata)"`` or ``"y ~ treat + (1 + treat | site)"``. For
        several outcomes in one posterior, ``"c(profit, assets) ~ treat + {outcome}_lag"``; `priors`
        and `family` are then dicts by outcome.
    data : DataFrame
        pandas or polars. It is never changed.
    treatment : str or list of str
        The column of random assignment: 0/1, boolean, or labels of two or more arms. For a
        factorial, its factors.
    control : optional
        The control arm's label. Required unless the column is 0/1 or boolean. For a factorial, also
        a list or a dict with one for each factor.
    cluster, strata : str, optional
        The unit and the blocks of randomisation. Each adds its ``(1|g)`` unless the formula has it.
        Give one column as both where the treatment varies inside its groups and the errors must be
        clustered by them.
    takeup : str or dict, optional
        The column of treatment received, for the compliers' effect. `effect` stays the effect of
        assignment. In a factorial, ``{factor: column}``.
    weights : str, optional
        The column of sampling weights. Every average is then over the population that they
        describe.
    unit, time : str, optional
        For long data: who was surveyed, and in which wave. `effect` is then the mean over the later
        waves. If the treatment changes over `time`, the trial is a rollout or a crossover of each
        `cluster`, or else of each `unit`.
    baseline : optional
        The last wave before the treatment. Its outcome becomes a covariate, as does that of any
        earlier wave.
    endpoint : optional
        The wave, or a list of those, that the effect, its prior and the decisions are about.
    dropout : {"at_random", "jump_to_reference", "copy_reference", "copy_increments"}, optional
        How the treated who were lost went on: like the rest of their arm, as by default; with all
        their gain over the control gone; like controls with the same earlier outcomes; or with the
        gain that they had, and no more.
    priors : dict, optional
        By the keys in `priors`: an ``rct.Prior``, an elicited prior, or a number, which fixes the
        parameter.
    sigma_by : list of str, optional
        The columns by which the residual SD differs in the model as written, additively on the log
        scale. By default, site and arm.
    family : str
        ``"gaussian"``, ``"bernoulli"``, ``"binomial"``, ``"poisson"``, ``"negativebinomial"``,
        ``"hurdle_lognormal"``, ``"ordinal"`` or ``"survival"``. In each, the priors on the
        treatment and on ``"Intercept"`` are in outcome units.
    horizon : float, optional
        For ``family="survival"``, whose outcome is ``Surv(time, event)``: the effect is on mean
        survival time up to it.
    n, sd : str, optional
        Columns that make each row a cell's mean, with its size and SD, in place of microdata.
    likelihood : {"design", "model"}
        ``"design"`` fits the design model, whose data are design-based estimates and so right
        whatever the outcome's shape. ``"model"`` fits the model as written, whose data are the
        rows.
    site_data : DataFrame, optional
        The sites' covariates, if they are in a table of their own with a row for each site.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> model = rct.Model("products_2020 ~ treat + products_lag1", firms)
    >>> model.priors.loc["treat", "rule"]
    '10 outcome SDs'
    """

    # The model of each outcome, where the formula has several.
    _outcomes: Mapping[str, BayesianModel] = {}

    @checks_keywords
    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        treatment: str | Sequence[str] = "treat",
        control: object = None,
        cluster: str | None = None,
        strata: str | None = None,
        takeup: str | Mapping[str, str] | None = None,
        weights: str | None = None,
        unit: str | None = None,
        time: str | None = None,
        baseline: object = None,
        endpoint: object = None,
        dropout: str | None = None,
        priors: Mapping[str, Any] | None = None,
        sigma_by: Sequence[str] | None = None,
        family: str | Mapping[str, str] = "gaussian",
        horizon: float | None = None,
        n: str | None = None,
        sd: str | None = None,
        likelihood: str = "design",
        site_data: Any = None,
    ) -> None:
        keywords = keywords_for(Options, locals())
        if has_several_outcomes(formula):
            frame = as_frame(data)
            formulas = formulas_by_outcome(formula, frame)
            self._outcomes = joint_models(formulas, frame, keywords, priors, site_data)
            return
        options = Options(**keywords)
        # A copy, which pandas makes only if the user changes their frame.
        frame = with_site_data(formula, data, site_data).copy(deep=False)
        self._model = BayesianModel.of(specify(formula, frame, options), priors)
        self._given = (formula, frame, options, dict(priors or {}))

    @property
    def priors(self) -> pd.DataFrame:
        """Every prior in force, with the rule that chose it."""
        if self._outcomes:
            tables = {name: model.table() for name, model in self._outcomes.items()}
            return Table(pd.concat(tables, names=["outcome"]))
        return Table(self._model.table())

    def to_bambi(self) -> "bambi.Model":
        """The model as written, which ``likelihood="model"`` fits, as a Bambi model in the data's
        columns and units.

        It has all your priors. For an ordinal or survival outcome it has none in outcome units.

        Returns
        -------
        bambi.Model
            Built, and ready for its own ``fit``, ``set_priors``, ``predict`` and ``plot_priors``,
            and for ``bambi.interpret``.

        Examples
        --------
        >>> model = rct.Model("products_2020 ~ treat", rct.datasets.simulate_colombia().firms)
        >>> model.to_bambi().family.name
        'gaussian'
        """
        if self._outcomes:
            raise NotApplicableError(
                "Several outcomes have no joint model as written. Make a Model of one of them."
            )
        from bayesrct.engines.bambi.export import FrameModel
        from bayesrct.engines.bambi.frames import Source

        formula, frame, options, priors = self._given
        layout, model = lay_out(formula, frame, options), self._model
        if layout.sequences is not None and layout.sequences.is_rollout:
            # The design leaves out the periods that hold one arm, and the model as written doesn't.
            layout = lay_out(
                formula, frame, replace(layout.options, likelihood="model", weights=None)
            )
            model = BayesianModel.of(specify_layout(layout), priors)
        source = Source(layout.frame, n=options.n, derive=layout.derive)
        return FrameModel(written_model(model), source)

    @checks_keywords
    def fit(
        self, *, seed: int | None = None, draws: int = 1000, chains: int = 4, engine: str = "auto"
    ) -> Result:
        """Sample the posterior.

        Parameters
        ----------
        seed : int, optional
            Makes the draws the same each time. Without it one is drawn, and kept in the result.
        draws, chains : int
            The number of draws in each chain, and of chains.
        engine : {"auto", "collapsed", "compiled", "bambi"}
            ``"bambi"`` samples with PyMC. Otherwise a default fit is drawn by quadrature, unless
            only PyMC knows a prior. ``"collapsed"`` and ``"compiled"`` refuse a model as written
            that no fast engine draws exactly.

        Returns
        -------
        DataTree
            In ArviZ's layout. Ask it questions through ``.rct``.

        Examples
        --------
        >>> model = rct.Model("products_2020 ~ treat", rct.datasets.simulate_colombia().firms)
        >>> model.fit(seed=1, draws=500).rct.effect().shape
        (4, 500)
        """
        settings = Settings(seed, draws, chains, engine)
        if self._outcomes:
            tree = sample_outcomes(self._outcomes, settings)
        else:
            tree = sample(self._model, settings)
        return cast(Result, within_panels(tree))

    def __repr__(self) -> str:
        models = self._outcomes.values() or [self._model]
        return "\n\n".join([*(_described(model.spec) for model in models), self.priors.to_string()])


def _described(spec: Specification) -> str:
    control, *treated = map(str, spec.arms.labels)
    units = spec.as_trial().trial.units_analysed
    lines = [
        spec.formula,
        f"{spec.family}; {units:,.0f} units; {spec.arms.name}: {', '.join(treated)} against "
        f"{control}",
        *(f"{term.role}: {len(term.group):,} of {term.group.name}" for term in spec.groups),
        *map(str, spec.notes),
    ]
    return "\n".join(lines)


@checks_keywords
def fit(
    formula: str,
    data: Any,
    *,
    treatment: str | Sequence[str] = "treat",
    control: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    takeup: str | Mapping[str, str] | None = None,
    weights: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    baseline: object = None,
    endpoint: object = None,
    dropout: str | None = None,
    priors: Mapping[str, Any] | None = None,
    sigma_by: Sequence[str] | None = None,
    family: str | Mapping[str, str] = "gaussian",
    horizon: float | None = None,
    n: str | None = None,
    sd: str | None = None,
    likelihood: str = "design",
    site_data: Any = None,
    seed: int | None = None,
    draws: int = 1000,
    chains: int = 4,
    engine: str = "auto",
) -> Result:
    """Fit a randomised trial, or several sites of one.

    The effect takes its likelihood from the randomisation, so it is right whatever the outcome's
    shape.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ treat + lag"``, or ``"y ~ treat + (1 + treat | site)"`` for several sites.
        Several outcomes have one posterior with ``"c(profit, assets) ~ treat + {outcome}_lag"``;
        `priors` and `family` are then dicts by outcome. By default ``(1|g)`` names the strata or
        the clusters of the design, and no random intercept is sampled.
    data : DataFrame
        pandas or polars. It is never changed.
    treatment, control
        The column of random assignment, or a factorial's columns; and the control's label, unless
        that is 0 or False.
    cluster, strata : str, optional
        The unit and the blocks of randomisation.
    takeup, weights : str, optional
        The columns of treatment received, and of sampling weights.
    unit, time, baseline : optional
        For long data: who was surveyed, in which wave, and the last wave before the treatment. The
        treatment may change over time, as in a rollout or a crossover.
    endpoint, dropout : optional
        The wave or waves that the effect is about, and what is assumed of the lost, as for `Model`.
    priors : dict, optional
        By parameter, as in ``{"treat": prior}``. `Model.priors` lists the keys and the defaults.
    likelihood : {"design", "model"}
        By default the priors act on the design-based estimates. ``"model"`` fits the model as
        written to the rows.
    sigma_by, family, horizon, n, sd, site_data
        As for `Model`.
    seed, draws, chains, engine
        As for `Model.fit`.

    Returns
    -------
    DataTree
        In ArviZ's layout. Ask it questions through ``.rct``, starting with ``.rct.summary()``.

    References
    ----------
    Iacovone, McKenzie and Meager (2025), "Bayesian impact evaluation with informative priors",
    Econometrica 93(5).
    Lin (2013), "Agnostic notes on regression adjustments to experimental data".
    Roth and Sant'Anna (2023), "Efficient estimation for staggered rollout designs".
    Wolbers and others (2022), doi:10.1002/pst.2234, for conditional mean imputation.

    Examples
    --------
    >>> applicants = rct.datasets.bosnia_applicants()
    >>> fit = rct.fit("business ~ treat", applicants, seed=1)
    >>> round(fit.rct.summary().loc["effect", "ols"].item(), 3)
    0.047
    """
    model = Model(formula, data, **keywords_for(Model, locals()))
    return model.fit(seed=seed, draws=draws, chains=chains, engine=engine)
