# %% [markdown]
# # Take-up, attrition and a decision
#
# A Bosnian lender offered loans, at random, to applicants whom it would have just turned down (Augsburg, De Haas,
# Harmgart and Meghir 2015). Should it go on lending to them, if its aim is that more of them run a business?
#
# The rows are laid out from the real trial's counts. **The money is made up**, and so is the prior.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import bayesrct as rct

applicants = rct.datasets.bosnia_applicants()
applicants.groupby("treat").agg(
    applicants=("treat", "size"),
    answered=("business", "count"),
    loan=("loan", "mean"),
    business=("business", "mean"),
).round(2)

# %% [markdown]
# Two things stand between this table and a decision. The offer was not the loan, and the arms were not equally easy
# to find again.
#
# ## The offer and the loan

# %%
fit = rct.fit("business ~ treat", applicants, takeup="loan", family="bernoulli", seed=1)
fit.rct.summary()

# %% [markdown]
# The offer moved about two applicants in three to borrow, so a loan's effect on them is about half as large again as
# the offer's. As a ratio, for those compliers:

# %%
fit.rct.risk_ratio(of="compliers").quantile([0.025, 0.5, 0.975]).to_series().round(2)

# %% [markdown]
# ## Does it pay?
#
# Suppose that screening costs 20 for each applicant who is offered a loan, that the lender loses 100 on each loan made,
# and that a further business is worth 2,000 to the funder. A sceptic expects a loan to change little.

# %%
money = {"cost": 100, "cost_offered": 20, "value": 2000, "of": "compliers"}
sceptic = rct.ElicitedPrior.from_quantiles({0.05: -0.05, 0.5: 0.0, 0.95: 0.05})
fits = {"default": fit, "sceptic": fit.rct.with_prior(sceptic, of="compliers")}
for name, one in fits.items():
    decision = one.rct.cost_benefit(**money)
    print(
        f"{name}: pays with probability {decision['prob_pass']:.2f}; net "
        f"{decision['expected_net_benefit']:.0f}"
    )

# %%
break_even = fit.rct.cost_benefit(**money)["break_even"].item()
priors = {"Default": None, "Sceptic": sceptic}
labels = {"business": "the share with a business"}
rct.plots.plot_threshold(fit, priors, threshold=break_even, of="compliers", labels=labels)
plt.show()

# %% [markdown]
# On the data alone it is a little likelier to pay than not. The trial is too small to persuade the sceptic.
#
# ## Could attrition explain it?

# %%
fit.rct.attrition()

# %%
fit.rct.bounds()

# %% [markdown]
# The control lost nearly twice as many. If the extra people found in the treated arm all had a business, the offer made
# a business a little less likely for the rest, and the bounds can't rule that out.
# How far from the worst case would be enough to change the decision?

# %%
fit.rct.tipping_point(threshold=break_even, of="compliers")[["difference", "in_sds"]]

# %% [markdown]
# The row `control` says how much likelier the lost controls would have to be to run a business than the controls who
# were found. Whether that is plausible is a question for those who know why people could not be found.
#
# ## Seven trials' borrowers
#
# Take-up ran from a tenth to nearly everyone across the seven microcredit trials, so the effects of their offers are
# hard to compare. The effects on those who borrowed can be pooled. These are profits in USD a fortnight, from cell
# summaries, which don't show that five trials randomised clusters: the sites' own errors are too small.

# %%
cells = rct.datasets.microcredit_takeup("profit")
pooled = rct.fit(
    "mean ~ treat + (1 + treat | site)", cells, n="n", sd="sd", takeup="takeup", seed=1
)
pooled.rct.summary().iloc[:5, :6]

# %%
by_site = {
    "take-up": pooled.rct.takeup(of="sites"),
    "complier effect": pooled.rct.complier_effect(of="sites"),
}
pd.DataFrame(
    {name: draws.median(["chain", "draw"]).to_series() for name, draws in by_site.items()}
).round(2)

# %% [markdown]
# ## The exhibits
#
# This vignette reproduces none of its paper's tables or figures: it has only the counts of one outcome. Its own are:
#
# | Exhibit | Made by | Section |
# |---|---|---|
# | The effects of the offer and of the loan | `rct.fit(takeup=)` | [The offer and the loan](#the-offer-and-the-loan) |
# | The probability that it pays | `fit.rct.cost_benefit`, `plot_threshold` | [Does it pay?](#does-it-pay) |
# | Losses by arm, and bounds | `fit.rct.attrition`, `bounds` | [Attrition](#could-attrition-explain-it) |
# | What would change the decision | `fit.rct.tipping_point` | [Attrition](#could-attrition-explain-it) |
# | Borrowers in seven trials | `fit.rct.complier_effect` | [Seven trials](#seven-trials-borrowers) |
