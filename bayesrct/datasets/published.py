"""Real figures: published tables, and summaries of the seven microcredit trials.

The trials are those of Angelucci (Mexico), Attanasio (Mongolia), Augsburg (Bosnia), Banerjee
(India), Crépon (Morocco) and Tarozzi (Ethiopia), each with co-authors in 2015, and of Karlan and
Zinman (the Philippines, 2011). The summaries were computed from Rachael Meager's cleaned file of
their data by scripts/microcredit_summaries.py. Outcomes are in USD PPP per fortnight.
"""

from importlib import resources

import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.core.keywords import checks_keywords

MICROCREDIT_OUTCOMES = (
    "profit",
    "revenues",
    "expenditures",
    "consumption",
    "durables",
    "temptation",
)


def eight_schools() -> pd.DataFrame:
    """The effect of coaching on SAT scores in eight experiments.

    Returns
    -------
    DataFrame
        Each `school`, with its `estimate` and standard error `se`, in SAT points.

    References
    ----------
    Rubin (1981), "Estimation in parallel randomized experiments", as rounded in Gelman and others'
    Bayesian Data Analysis.

    Examples
    --------
    >>> rct.datasets.eight_schools().head(2)
      school  estimate    se
    0      A      28.0  15.0
    1      B       8.0  10.0
    """
    return pd.DataFrame(
        {
            "school": list("ABCDEFGH"),
            "estimate": [28.0, 8, -3, 7, -1, 1, 18, 12],
            "se": [15.0, 10, 16, 11, 9, 11, 10, 18],
        }
    )


def microcredit_sites() -> pd.DataFrame:
    """The covariates of the seven microcredit trials' sites.

    Returns
    -------
    DataFrame
        A row for each `site`. `individual` (randomisation), `women` (targeted), `promotion` and
        `collateral` are 0 or 1. `apr` is the interest rate in percent, `saturation` runs from 0 (no
        other lender) to 3, and `loan_size` is in percent of mean income.

    References
    ----------
    Meager, "Understanding the impact of microcredit expansions", Table 1.

    Examples
    --------
    >>> sites = rct.datasets.microcredit_sites()
    >>> sites.loc[sites["apr"].idxmax(), "site"]
    'Mongolia'
    """
    return _read("sites")


@checks_keywords
def microcredit_cells(outcome: str | None = None) -> pd.DataFrame:
    """The seven microcredit trials as cells, for `rct.fit(..., n="n", sd="sd")`.

    Computed from Rachael Meager's cleaned file of the trials' data.

    Parameters
    ----------
    outcome : str, optional
        One of `MICROCREDIT_OUTCOMES`. By default, all six.

    Returns
    -------
    DataFrame
        Each row has the `n`, `mean` and `sd` of the households with one `site`, `treat` and
        `prior_business`. The last is missing for those that did not say. Outcomes are in USD PPP
        per fortnight.

    Examples
    --------
    >>> cells = rct.datasets.microcredit_cells("profit")
    >>> cells["site"].nunique()
    7
    """
    return _read("cells", outcome)


@checks_keywords
def microcredit_takeup(outcome: str | None = None) -> pd.DataFrame:
    """The seven microcredit trials as cells by whether a household borrowed, for
    `rct.fit(..., takeup="takeup")`.

    Computed from Rachael Meager's cleaned file of the trials' data.

    Parameters
    ----------
    outcome : str, optional
        One of `MICROCREDIT_OUTCOMES`. By default, all six.

    Returns
    -------
    DataFrame
        Each row has the `n`, `mean` and `sd` of the households with one `site`, `treat` and
        `takeup`. The last is missing where it is not known. A cell of one household is left out.
        Cells don't show clusters, which five of the trials randomised.

    Examples
    --------
    >>> rct.datasets.microcredit_takeup("profit")["n"].sum().item()
    35302
    """
    return _read("takeup", outcome)


def bosnia_applicants() -> pd.DataFrame:
    """The marginal loan applicants of the Bosnian microcredit trial, laid out from their counts.

    The counts were computed from Rachael Meager's cleaned file of the trial's data.

    Returns
    -------
    DataFrame
        A row for each applicant. `treat` is the offer of a loan, `loan` whether they had one, and
        `business` whether they had any business revenue at the endline. The last two are missing
        where there was no answer.

    References
    ----------
    Augsburg, De Haas, Harmgart and Meghir (2015), "The impacts of microcredit: evidence from Bosnia
    and Herzegovina".

    Examples
    --------
    >>> rct.datasets.bosnia_applicants()["treat"].value_counts().tolist()
    [627, 568]
    """
    counts = _read("bosnia")
    return counts.loc[counts.index.repeat(counts["n"])].drop(columns="n").reset_index(drop=True)


@checks_keywords
def microcredit_estimates(outcome: str | None = None) -> pd.DataFrame:
    """Each microcredit trial's difference in means, for `rct.meta`.

    Computed from Rachael Meager's cleaned file of the trials' data.

    Parameters
    ----------
    outcome : str, optional
        One of `MICROCREDIT_OUTCOMES`. By default, all six.

    Returns
    -------
    DataFrame
        The columns of `rct.site_estimates`, in USD PPP per fortnight. Errors are clustered in the
        five trials that randomised communities; `se_unclustered` and `control_se_unclustered`
        ignore that.

    Examples
    --------
    >>> estimates = rct.datasets.microcredit_estimates("profit")
    >>> estimates[["site", "estimate", "se"]].shape
    (7, 3)
    """
    return _read("estimates", outcome)


@checks_keywords
def microcredit_published(outcome: str | None = None) -> pd.DataFrame:
    """The published results for the seven microcredit trials, to set beside your own.

    Parameters
    ----------
    outcome : str, optional
        One of `MICROCREDIT_OUTCOMES`. By default, all six.

    Returns
    -------
    DataFrame
        Posterior means and 95% intervals of the main quantities. `quantity` has the row names of
        `fit.rct.summary()`.

    References
    ----------
    Meager, "Understanding the impact of microcredit expansions", Appendix A of the working paper.

    Examples
    --------
    >>> published = rct.datasets.microcredit_published("profit")
    >>> "effect" in set(published["quantity"])
    True
    """
    return _read("published", outcome)


@checks_keywords
def microcredit_quantiles(outcome: str | None = None) -> pd.DataFrame:
    """Quantile effects in the seven microcredit trials: this package's, from the microdata, and
    Meager's.

    Parameters
    ----------
    outcome : {"profit", "consumption"}, optional
        By default, both.

    Returns
    -------
    DataFrame
        The `estimate` and its 95% interval by `source`, `site` and `quantile`, in USD PPP per
        fortnight. The sources ``"clustered"`` and ``"unclustered"`` are medians from
        `fit.rct.quantile_summary`, and have its band.
        ``"Meager"`` is her model with partial pooling. `site` is a country, ``"Average"`` or
        ``"New site"``.

    References
    ----------
    Meager (2022), "Aggregating distributional treatment effects: a Bayesian hierarchical analysis
    of the microcredit literature", and its results at github.com/rmeager/aggregating-dist-TEs.

    Examples
    --------
    >>> rct.datasets.microcredit_quantiles("profit")["source"].unique().tolist()
    ['clustered', 'unclustered', 'Meager']
    """
    if outcome not in (None, "profit", "consumption"):
        raise InputError(f"outcome={outcome!r} must be 'profit' or 'consumption'.")
    return _read("quantiles", outcome)


def _read(name: str, outcome: str | None = None) -> pd.DataFrame:
    if outcome is not None and outcome not in MICROCREDIT_OUTCOMES:
        raise InputError(f"outcome={outcome!r} is not one of {listing(MICROCREDIT_OUTCOMES)}.")
    source = resources.files("bayesrct.datasets") / "data" / f"microcredit_{name}.csv"
    with source.open("rb") as file:
        table = pd.read_csv(file)
    if outcome is None:
        return table
    return table[table["outcome"] == outcome].reset_index(drop=True)
