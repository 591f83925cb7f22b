"""Real trials whose arms are drawn again, as each design drew them.

No outcome changes, so every effect is zero.
"""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.study.judging import Trial

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


@dataclass(frozen=True)
class Placebo:
    """A formula on the file `source`.

    The arms are shuffled between clusters or people, inside sites and strata.
    """

    name: str
    source: str
    formula: str
    options: dict = field(default_factory=dict)
    moderator: str | None = None
    site: str | None = None

    @property
    def skewed(self):
        return abs(self.data[self.formula.split("~")[0].strip()].skew()) > 2

    def __str__(self):
        return self.formula

    @cached_property
    def data(self):
        data = pd.read_csv(DATA / f"{self.source}.csv").dropna(
            subset=self.options.get("treatment", "treat")
        )
        return PREPARE.get(self.name, lambda frame: frame)(data).reset_index(drop=True)

    @cached_property
    def _units(self):
        """Each row's randomised unit, and each unit's first row and block."""
        data = self.data
        blocks = [name for name in (self.site, self.options.get("strata")) if name]
        block = data.groupby(blocks).ngroup() if blocks else pd.Series(0, data.index)
        own = -1.0 - data.index.to_series()
        cluster = data[self.options["cluster"]].fillna(own) if "cluster" in self.options else own
        unit = (
            pd.DataFrame({"block": block, "cluster": cluster})
            .groupby(["block", "cluster"])
            .ngroup()
            .to_numpy()
        )
        first = np.unique(unit, return_index=True)[1]
        return unit, first, block.to_numpy()[first]

    def trial(self, rng):
        """The trial with its arms shuffled."""
        treatment = self.options.get("treatment", "treat")
        unit, first, block = self._units
        shuffled = np.lexsort((rng.random(len(block)), block))
        data = self.data.assign(
            **{treatment: self.data[treatment].to_numpy()[first[shuffled]][unit]}
        )
        treated = data[treatment].nunique() - 1
        analysed = data[self.formula.split("~")[0].strip()].notna().sum()
        population = None if self.site is None else np.zeros((3, treated))
        return Trial(
            self.formula,
            data,
            self.options,
            np.zeros((analysed, treated)),
            self.moderator,
            population,
        )


def _two_waves(vendors):
    """The baseline and the first follow-up, one above the other."""
    first = vendors[(vendors["round2"] == 0) & (vendors["round3"] == 0)]
    before = first.assign(
        dayscorab=first["b_dayscorab"].where(first["miss_b_dayscorab"] == 0), post=0
    )
    return pd.concat([before, first.assign(post=1)])


PREPARE = {
    "vendors, two waves": _two_waves,
    "colon": lambda patients: patients[patients["etype"] == 2],
    "microcredit, consumption": lambda households: households.dropna(subset="consumption"),
}
VENDORS = {"treatment": "b_treat", "strata": "b_pair", "cluster": "b_block"}
PLACEBOS = [
    Placebo(
        "ghana",
        "ghana",
        "profit_final ~ arm * female + profit_lag",
        {"treatment": "arm", "control": "none", "strata": "strata"},
        "female",
    ),
    Placebo(
        "morocco",
        "morocco",
        "loans ~ treat * act_livestock_bl + borrowed_total_bl",
        {"strata": "pair", "cluster": "village"},
        "act_livestock_bl",
    ),
    Placebo(
        "brazil",
        "brazil_schools",
        "outcome.test.score ~ treatment * is.unemployed + financial.autonomy.index",
        {"treatment": "treatment", "cluster": "school"},
        "is.unemployed",
    ),
    Placebo(
        "vendors",
        "bogota_vendors",
        "dayscorab ~ b_treat + b_dayscorab + miss_b_dayscorab + round2 + round3",
        VENDORS,
    ),
    Placebo("vendors, two waves", "bogota_vendors", "dayscorab ~ b_treat * post", VENDORS, "post"),
    Placebo(
        "pakistan",
        "pakistan_graduation",
        "ctotal_pcmonth_end ~ treatment + ctotal_pcmonth_bsl",
        {"treatment": "treatment"},
    ),
    Placebo(
        "job corps", "job_corps", "log_wage_208 ~ treat * FEMALE + AGE + EARN_YR", {}, "FEMALE"
    ),
    Placebo(
        "jtpa",
        "jtpa",
        "earnings ~ assignmt + prevearn + (1 + assignmt | site)",
        {"treatment": "assignmt"},
        site="site",
    ),
    Placebo(
        "beat the blues",
        "btheb",
        "bdi.8m ~ treatment + bdi.pre + drug",
        {"treatment": "treatment", "control": "TAU"},
    ),
    Placebo("npk", "npk", "yield ~ N", {"treatment": "N", "strata": "block"}),
    Placebo(
        "colon",
        "colon",
        "status ~ rx * node4 + age",
        {"treatment": "rx", "control": "Obs"},
        "node4",
    ),
    Placebo(
        "streptomycin",
        "strep_tb",
        "rad_num ~ arm + baseline_condition",
        {"treatment": "arm", "control": "Control"},
    ),
    Placebo(
        "microcredit, profit",
        "microcredit",
        "profit ~ treat + (1 + treat | site)",
        {"cluster": "cluster"},
        site="site",
    ),
    Placebo(
        "microcredit, consumption",
        "microcredit",
        "consumption ~ treat + (1 + treat | site)",
        {"cluster": "cluster"},
        site="site",
    ),
]
