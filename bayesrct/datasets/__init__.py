"""Published figures, summaries of real trials, and simulated trials. No real microdata is here."""

from bayesrct.datasets.colombia import simulate_colombia
from bayesrct.datasets.graduation import simulate_graduation
from bayesrct.datasets.published import (
    MICROCREDIT_OUTCOMES,
    bosnia_applicants,
    eight_schools,
    microcredit_cells,
    microcredit_estimates,
    microcredit_published,
    microcredit_quantiles,
    microcredit_sites,
    microcredit_takeup,
)

__all__ = [
    "MICROCREDIT_OUTCOMES",
    "bosnia_applicants",
    "eight_schools",
    "microcredit_cells",
    "microcredit_estimates",
    "microcredit_published",
    "microcredit_quantiles",
    "microcredit_sites",
    "microcredit_takeup",
    "simulate_colombia",
    "simulate_graduation",
]
