# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Who gains most
#
# Chowdhury, Ceballos-Sierra and Sulaiman ("Grow the pie or have it?") ask which households gained most from BRAC's
# graduation programme in Bangladesh, and find a trade-off between building assets and consuming more. This vignette
# follows their tables and figures, turns to a real trial, and ends with a rule for whom to treat.
#
# **The households here are simulated.** They share the paper's design (5,315 households, 40 branches, 50 covariates)
# and have a trade-off built in. No number in this part is evidence about the programme.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import bayesrct as rct

everything = rct.datasets.simulate_graduation(secondary_outcomes=True, seed=1)
secondary = ["later_savings", "later_business_income"]
households = everything.drop(columns=secondary)
labels = {
    name: name.replace("_", " ").capitalize()
    for name in households.columns.drop(["wealth", "expenditure"])
}
labels |= {
    "wealth": "log wealth",
    "expenditure": "log expenditure",
    "km_to_market": "Distance to market (km)",
}
labels |= {"km_to_paved_road": "Distance to paved road (km)", "livestock_gini": "Gini of livestock"}
labels |= {"later_savings": "log savings", "later_business_income": "log business income"}

# %% [markdown]
# ## Table A1: the households
#
# The first sixteen covariates. The other 34 are mostly noise, and stand for the rest of the paper's.

# %%
named = " + ".join(households.columns[5:21])
of_trial = {"cluster": "branch", "strata": "subdistrict"}
balance = rct.balance(f"~ {named}", households, percentiles=[25, 50, 75], labels=labels, **of_trial)
balance[
    ["n", "mean", "sd", "percentile[25]", "percentile[50]", "percentile[75]", "difference", "se"]
]

# %% [markdown]
# ## Fit
#
# Branches were randomised within subdistricts, so we declare both. The dot stands for every column but the outcome
# and those of the design; the other outcome is no baseline covariate, and must be taken out.

# %%
design = of_trial | {"seed": 1}
formulas = {"wealth": "wealth ~ . - expenditure", "expenditure": "expenditure ~ . - wealth"}

forests = {
    outcome: rct.causal_forest(formula, households, **design)
    for outcome, formula in formulas.items()
}
wealth, expenditure = forests.values()
wealth.hte.summary()

# %% [markdown]
# Generic ML asks the same questions of any learner. Ten splits keep this vignette quick; for a paper, keep the
# default of 100.

# %%
learners = ["random_forest", "elastic_net", "neural_network", "boosting"]
generic = {
    outcome: rct.generic_ml(formula, households, learners=learners, n_splits=10, **design)
    for outcome, formula in formulas.items()
}
generic["wealth"].hte.learners().to_pandas().round(3)

# %% [markdown]
# ## Table 1: is there heterogeneity?
#
# `ate` is the average effect. `het` is the slope of the effect on a prediction that never saw the outcomes it is
# tested on: 0 if the prediction is useless, 1 if it is calibrated, and above 1 if it is too cautious.


# %%
def by_method(question, outcomes=tuple(formulas)):
    """Put one question to the forest and to each learner, for each outcome."""
    tables = {}
    for outcome in outcomes:
        answers = {"causal_forest": question(forests[outcome].hte, None)}
        answers |= {learner: question(generic[outcome].hte, learner) for learner in learners}
        tables[outcome] = pd.concat(
            {name: table.drop_vars("se").to_pandas() for name, table in answers.items()}
        )
    return rct.as_table(pd.concat(tables, axis=1), labels=labels)


by_method(lambda hte, learner: hte.blp(learner=learner))

# %% [markdown]
# ### As the paper ran it
#
# The paper fits its learners by arm, takes medians over splits, and treats the households as randomised one by one.
# `recipe="published"` without `cluster=` does the same, and `level=0.9` gives its intervals. Ignoring the branches
# makes them too narrow, so use this to compare with the paper, and declare the clusters in your own work.

# %%
as_published = rct.generic_ml(
    "wealth ~ . - expenditure - branch + C(subdistrict)",
    households,
    strata="subdistrict",
    recipe="published",
    learners=learners,
    n_splits=10,
    seed=1,
)
tables = {
    learner: as_published.hte.blp(learner=learner, level=0.9).to_pandas() for learner in learners
}
rct.as_table(pd.concat(tables, names=["learner"]))

# %% [markdown]
# ## Table 2 and Figure 1: how much?
#
# The effects on the fifths predicted to gain most ("5") and least ("1").

# %%
by_method(lambda hte, learner: hte.gates(learner=learner).sel(group=["5", "1", "top-bottom"]))

# %% [markdown]
# The boxes are the paper's Figure 1: the forest's predictions in each fifth.

# %%
figure, axes = plt.subplots(1, 2, figsize=(11, 4.6), layout="constrained")
for forest, ax in zip(forests.values(), axes, strict=True):
    forest.hte.plot_gates(predictions=True, ax=ax, labels=labels)
figure.suptitle("Simulated data")
plt.show()
# %% [markdown]
# The paper's causal-forest intervals for the fifths are far narrower than its interval for the average effect. Ours
# are not: they come from the outcomes of a fifth of the households, clustered as the trial was randomised, and not
# from the variation of the forest's predictions.
#
# ## Table A2: the middle fifths

# %%
middle = {
    name: forest.hte.gates(contrasts=[(3, 1), (4, 2)]).to_pandas()
    for name, forest in forests.items()
}
rct.as_table(
    pd.concat(middle, names=["outcome"]).drop(["5", "top-bottom"], level="group"), labels=labels
)

# %% [markdown]
# ## Figure 2: which covariates?

# %%
wealth.hte.plot_importance(labels=labels).set_title("Simulated data")
plt.show()
# %% [markdown]
# ## Table A3 and Figure 3: who?
#
# CLAN compares the top and bottom fifths' baseline means, here on the covariates that the pilot forest kept. Read it
# only for an outcome where heterogeneity was found: the groups are made from the covariates, so they can differ anyway.

# %%
importance = wealth.hte.importance()
kept = importance.covariate[importance.selected].values
clan = wealth.hte.trade_off(expenditure, kept)
clan.found.to_pandas()

# %%
table = (
    clan[["top", "bottom", "estimate", "p_adjusted"]].to_dataframe().unstack("outcome", sort=False)
)
table.round(3)

# %%
wealth.hte.plot_clan(kept, other=expenditure, labels=labels).set_title("Simulated data")
plt.show()
# %% [markdown]
# Older wage workers with little say at home gain most wealth, and their opposites most expenditure. The direct test
# of the trade-off is the effect on expenditure across the groups for wealth:

# %%
expenditure.hte.gates(by=wealth).to_pandas().round(3)

# %% [markdown]
# ## Table A4 and Figure A1: savings and business income
#
# Do those who gain most wealth also save most, or earn most from a business? In the simulation, effects on savings go
# with those on wealth, and the effect on business income is the same for all. This part fits the forest and two
# learners to each.

# %%
learners = ["random_forest", "elastic_net"]
for outcome in secondary:
    data = households.drop(columns=["wealth", "expenditure"]).assign(
        **{outcome: everything[outcome]}
    )
    forests[outcome] = rct.causal_forest(f"{outcome} ~ .", data, **design)
    generic[outcome] = rct.generic_ml(
        f"{outcome} ~ .", data, learners=learners, n_splits=10, **design
    )
by_method(lambda hte, learner: hte.blp(learner=learner), secondary)

# %%
savings, income = (forests[outcome] for outcome in secondary)
savings.hte.plot_clan(kept, other=income, labels=labels).set_title("Simulated data")
plt.show()

# %% [markdown]
# The top gainers in savings, like those in wealth, are older wage workers with little say at home. For business income
# no heterogeneity is found, as none was built in, so its points are hollow.
#
# ## Which groups clear the bar?
#
# Suppose that the programme is worth its cost where it raises log wealth by 2. Partial pooling draws the groups'
# effects together as far as their noise warrants, and gives each one's probability of clearing that threshold.

# %%
groups = wealth.hte.posterior(seed=1)
groups.rct.summary()

# %%
groups.rct.prob_exceeds(2.0, of="sites").to_pandas().round(3)

# %% [markdown]
# ## A real trial
#
# The National Supported Work Demonstration gave a temporary job to people drawn by lot (LaLonde 1986). These are
# the 445 men of Dehejia and Wahba (1999), from the `causaldata` package: `pip install "bayesrct[examples]"`.
# The outcome is earnings in 1978, in dollars.

# %%
from causaldata import nsw_mixtape

men = nsw_mixtape.load_pandas().data
earnings = rct.causal_forest("re78 ~ . - data_id", men, seed=1)
earnings.hte.summary()

# %%
earnings.hte.plot_gates(labels={"re78": "earnings in 1978"}, units="dollars")
plt.show()

# %% [markdown]
# The programme raised earnings on average. The forest's predictions differ from man to man, as a forest's always do:

# %%
earnings.hte.cate().to_pandas().describe().round()

# %% [markdown]
# But 445 men are too few to tell that variation from noise. This trial gives no firm ground for targeting, and CLAN
# should stay unread. Pooled, the groups' effects move towards the average:

# %%
earnings.hte.posterior(seed=1).rct.summary()

# %% [markdown]
# ## Whom should the programme go to?
#
# Back to the simulated households, and to the paper's last question. Suppose now that the programme costs as much as
# a gain of 2.5 in log wealth, about its average effect. The curves show the net gain from treating the top share: by
# the forest's ranking, and by the usual rule of poorest first.

# %%
words = {"labels": {"baseline_wealth": "baseline wealth"}, "units": "log wealth"}
ax = wealth.hte.plot_targeting(cost=2.5, **words)
wealth.hte.plot_targeting(cost=2.5, rule="baseline_wealth", lowest_first=True, ax=ax, **words)
ax.set_title("Simulated data")
plt.show()

# %% [markdown]
# `rate` tests whether each ranking beats chance. Remember the trade-off: those who gain most wealth gain least
# expenditure, so the choice of an outcome is also a choice of people.

# %%
rankings = {
    "forest": wealth.hte.rate(),
    "poorest first": wealth.hte.rate(rule="baseline_wealth", lowest_first=True),
}
pd.DataFrame({name: rate.to_pandas() for name, rate in rankings.items()}).T.round(3)

# %% [markdown]
# A programme needs a rule that fits on a form. This is the best one of two questions, among all 50 covariates, and
# what it is worth for each household of the population, on branches that did not choose it.

# %%
wealth.hte.policy(depth=2, cost=2.5)

# %% [markdown]
# ## The paper's exhibits
#
# Each is made on the simulated households.
#
# | Exhibit | Made by | Section |
# |---|---|---|
# | Table 1, average effect and heterogeneity | `hte.blp` | [Is there any?](#table-1-is-there-heterogeneity) |
# | Table 2, top and bottom fifths | `hte.gates` | [How much?](#table-2-and-figure-1-how-much) |
# | Figure 1, boxes by fifth | `hte.plot_gates(predictions=True)` | [How much?](#table-2-and-figure-1-how-much) |
# | Figure 2, covariates used most | `hte.plot_importance` | [Which covariates?](#figure-2-which-covariates) |
# | Figure 3, who gains most | `hte.plot_clan(other=)` | [Who?](#table-a3-and-figure-3-who) |
# | Table A1, the covariates | `rct.balance(percentiles=)` | [The households](#table-a1-the-households) |
# | Table A2, the middle fifths | `hte.gates(contrasts=)` | [The middle fifths](#table-a2-the-middle-fifths) |
# | Table A3, classification analysis | `hte.trade_off` | [Who?](#table-a3-and-figure-3-who) |
# | Table A4, two further outcomes | `hte.blp` | [Savings](#table-a4-and-figure-a1-savings-and-business-income) |
# | Figure A1, their top gainers | `hte.plot_clan` | [Savings](#table-a4-and-figure-a1-savings-and-business-income) |
