# %% [markdown]
# # From stones to a registered plan
#
# Iacovone, McKenzie and Meager argue that a small, costly trial should fix its priors before it starts. This vignette
# plans one: it turns experts' stones into priors, rehearses the analysis on the firms' baseline, draws the assignment,
# and writes the table for the pre-analysis plan.
#
# **The firms and the experts are simulated**, and the money is made up.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import bayesrct as rct

everything, stones, _ = rct.datasets.simulate_colombia()
baseline = everything.reset_index()[["firm", "products_lag1", "products_lag2", "products_lag3"]]
baseline.head(3)

# %% [markdown]
# ## What the experts expect
#
# Each spread 20 stones over the effect of the offer on the number of products that a firm exports. The academics' prior
# will be used in the analysis, made robust so that it gives way to data that contradict it.

# %%
beliefs = rct.elicit(stones, outcome="products")
prior = rct.robust(beliefs["academics"])
rct.plots.plot_stones(beliefs["academics"], units="products")
plt.show()

# %% [markdown]
# ## Which design?
#
# Last year's exports stand in for the outcome, and the year before for its lag. A design may only match on what is known
# before its outcome, so the rehearsal matches on the earlier years too. One firm in ten is expected to be lost.

# %%
formula = "products_lag1 ~ treat + products_lag2"
earlier = ["products_lag2", "products_lag3"]
shared = {"attrition": 0.1, "seed": 1}
designs = {
    "a plain lottery": {},
    "pairs": {"match": earlier},
    "quadruples": {"match": earlier, "match_size": 4},
}
found = {
    name: rct.diagnose_design(formula, baseline, **keywords, **shared)
    for name, keywords in designs.items()
}
pd.DataFrame(
    {
        name: one[["smallest_effect", "smallest_effect_mcse"]].to_pandas()
        for name, one in found.items()
    }
).T.round(2)

# %% [markdown]
# The lag in the regression already does most of what matching could. Quadruples keep a comparison when a firm is lost,
# where a pair does not, so we take those.
#
# ## How many firms?
#
# Assurance is the chance of success, averaged over what the academics believe. Suppose that one more product for each firm
# is worth 2 million dollars over all who would get the programme, that the programme would cost 1 million, and that each firm
# in the trial costs 500.

# %%
shared |= designs["quadruples"] | {"priors": {"treat": prior}}
money = {"value": 2_000_000, "cost": 1_000_000, "cost_per_unit": 500}
sizes = rct.diagnose_design(
    formula, baseline, n=[100, 200, 400, 800], effect=beliefs["academics"], **money, **shared
)
rct.plots.plot_power(sizes, units="firms")
plt.show()
sizes[["power", "expected_net_benefit", "expected_net_benefit_mcse"]].drop_attrs()

# %% [markdown]
# Only 200 firms applied, so the trial takes them all.
#
# ## What the prior costs
#
# A hopeful prior makes a false success likelier. `alpha=` finds the certainty that holds false positives to 2.5% under it.

# %%
free = rct.diagnose_design(formula, baseline, effect=[0.25, 0.5, 0.75, 1, 1.5], **shared)
rct.plots.plot_power(free, units="products")
plt.show()
print(free.attrs["notes"])

# %%
plan = rct.diagnose_design(formula, baseline, effect=[0.5, 1], alpha=0.025, trials=4000, **shared)
table = rct.design_table(plan)
table

# %% [markdown]
# Held to the same false positives, the prior buys next to no power. What it buys is a better estimate and a better decision,
# if the academics are about right.
#
# ## The assignment
#
# Now the latest years can be matched on. Register the call with its seed, and anyone with the baseline can draw it again.

# %%
latest = ["products_lag1", "products_lag2"]
assigned = rct.assign(baseline, unit="firm", match=latest, match_size=4, seed=20270104)
rct.balance("~ products_lag1 + products_lag2 + products_lag3", assigned, strata="block")

# %% [markdown]
# ## The plan
#
# The plan has the table, the prior and the one call that will be run:
#
# ```python
# rct.fit("products ~ treat + products_lag1", endline, strata="block", priors={"treat": prior}, seed=1)
# ```

# %%
print(table.to_markdown())
prior
