"""Real figures: published tables, and summaries of the seven microcredit trials.

The trials are those of Angelucci (Mexico), Attanasio (Mongolia), Augsburg (Bosnia), Banerjee (India), Crépon (Morocco)
and Tarozzi (Ethiopia), each with co-authors in 2015, and of Karlan and Zinman (the Philippines, 2011). The summaries
were computed from Rachael Meager's cleaned file of their data by scripts/microcredit_summaries.py. Outcomes are in
USD PPP per fortnight.
"""

from importlib import resources

import pandas as pd

from bayesrct.errors import InputError, listing

MICROCREDIT_OUTCOMES = ("profit", "revenues", "expenditures", "consumption", "durables", "temptation")


def eight_schools() -> pd.DataFrame:
    """The effect of coaching on SAT scores in eight experiments: `school`, `estimate` and `se`.

    From Rubin (1981), "Estimation in parallel randomized experiments", as rounded in Gelman and others' Bayesian Data
    Analysis.
    """
    estimate, se = [28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18]
    return pd.DataFrame({"school": list("ABCDEFGH"), "estimate": estimate, "se": se})


def microcredit_sites() -> pd.DataFrame:
    """The seven sites' covariates: Table 1 of Meager, "Understanding the impact of microcredit expansions".

    `individual` (randomisation), `women` (targeted), `promotion` and `collateral` are 0 or 1. `apr` is the interest
    rate in percent, `saturation` runs from 0 (no other lender) to 3, and `loan_size` is in percent of mean income.
    """
    return _read("sites")


def microcredit_cells(outcome: str | None = None) -> pd.DataFrame:
    """The seven microcredit trials as cells, for `rct.fit(..., n="n", sd="sd")`: one outcome's, or all six.

    Each row has the `n`, `mean` and `sd` of the households with one `site`, `treat` and `prior_business`. The last is
    missing for those that did not say. Computed from Rachael Meager's cleaned file of the trials' data.
    """
    return _read("cells", outcome)


def microcredit_estimates(outcome: str | None = None) -> pd.DataFrame:
    """Each microcredit trial's difference in means, for `rct.meta`: one outcome's, or all six.

    The columns are those of `rct.site_estimates`. Errors are clustered in the five trials that randomised communities;
    `se_unclustered` and `control_se_unclustered` ignore that. Computed from Rachael Meager's cleaned file.
    """
    return _read("estimates", outcome)


def microcredit_published(outcome: str | None = None) -> pd.DataFrame:
    """Posterior means and 95% intervals of the main quantities in Appendix A of Meager's working paper.

    `quantity` has the row names of `fit.rct.summary()`.
    """
    return _read("published", outcome)


def _read(name: str, outcome: str | None = None) -> pd.DataFrame:
    if outcome is not None and outcome not in MICROCREDIT_OUTCOMES:
        raise InputError(f"outcome={outcome!r} is not one of {listing(MICROCREDIT_OUTCOMES)}.")
    with (resources.files("bayesrct.datasets") / "data" / f"microcredit_{name}.csv").open("rb") as file:
        table = pd.read_csv(file)
    return table if outcome is None else table[table["outcome"] == outcome].reset_index(drop=True)
