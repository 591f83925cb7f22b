# %% [markdown]
# # Does microcredit work, and will it work in the next country?
#
# Rachael Meager pooled seven randomised expansions of microcredit ("Understanding the impact of microcredit
# expansions: a Bayesian hierarchical analysis of 7 randomised experiments", working paper). This vignette repeats her
# analysis, with her priors, and checks each of her claims. Figure and equation numbers are the paper's.
#
# The data are real: the size, mean and SD of each site, arm and subgroup, computed from her cleaned file of the seven
# trials. For these models they give the same posterior as the households behind them. Outcomes are in USD PPP per
# fortnight.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesrct as rct
from bayesrct import plots

OUTCOMES = rct.datasets.MICROCREDIT_OUTCOMES
cells = {outcome: rct.datasets.microcredit_cells(outcome) for outcome in OUTCOMES}
estimates = {outcome: rct.datasets.microcredit_estimates(outcome) for outcome in OUTCOMES}
labels = {outcome: outcome.capitalize() for outcome in OUTCOMES} | {
    "temptation": "Temptation goods"
}
labels |= {"prior_business[0]": "Had no business", "prior_business[1]": "Had a business"}
labels |= {"apr": "Interest rate", "loan_size": "Loan size", "individual": "Individuals randomised"}
labels |= {
    "women": "Women targeted",
    "saturation": "Market saturation",
    "promotion": "Loans promoted",
}
labels |= {"collateral": "Collateral", "control_mean": "Control mean"}
words = {"labels": labels, "units": "USD a fortnight"}
cells["profit"].head(6)

# %% [markdown]
# ## The model
#
# Each site has its own control mean, effect and residual SD (equation 2.3). The priors are those of equation 2.6;
# equation 2.7 prints others, which do not give the paper's appendix. The *joint* model lets effects be correlated with
# control means, and the *independent* model does not. `likelihood="model"` fits the model as written, as she does.
# [The default](../sites.md) pools the sites' design-based estimates, and lets effects go with their outcomes' SDs.

# %%
wide = rct.Prior("Normal", mu=0, sigma=1000)
half_cauchy = rct.Prior("HalfCauchy", beta=10)
lkj = rct.Prior("LKJ", eta=3)
uncorrelated = {
    "Intercept": wide,
    "treat": wide,
    "sd(1|site)": half_cauchy,
    "sd(treat|site)": half_cauchy,
    "sigma": rct.Prior("Uniform", lower=0, upper=100_000),
}
priors = uncorrelated | {"cor(site)": lkj}
as_in_the_paper = {"sigma_by": ["site"], "likelihood": "model"}


def fit(terms, data, priors=priors, **options):
    return rct.fit(
        f"mean ~ {terms}", data, n="n", sd="sd", priors=priors, seed=1, **as_in_the_paper, **options
    )


joint = {outcome: fit("treat + (1 + treat | site)", cells[outcome]) for outcome in OUTCOMES}
independent = {
    outcome: fit("treat + (1 + treat || site)", cells[outcome], uncorrelated)
    for outcome in OUTCOMES
}
joint["profit"].rct.summary()

# %% [markdown]
# ## Appendix A beside our values

# %%
published = rct.datasets.microcredit_published().set_index(["outcome", "quantity"])
ours = pd.concat({outcome: each.rct.summary() for outcome, each in joint.items()})
rct.as_table(
    pd.concat({"paper": published, "ours": ours.loc[published.index, published.columns]}, axis=1)
)

# %% [markdown]
# The means of the effects agree to about a tenth of their posterior SDs or better. Three things differ:
#
# - The paper's intervals for the site SD of the effect mostly stop further from zero (1.66 for profit, against under
#   0.5). Its sampler may have missed the narrow part of the posterior near zero, which the collapsed engine integrates
#   exactly. That would also explain its slightly larger effect on profit: quadrature gives 6.4, against its 6.81.
# - For durables, the paper's upper tail for the site SD of the control mean is much longer than ours.
# - Mexico's consumption is a later vintage here. Its control mean is 303.6, against the paper's 299.5.
#
# ## The average effect (Figures 1 and 2)


# %%
def side_by_side(plot, **options):
    _, panels = plt.subplots(1, 2, figsize=(11, 4.2), sharex=True, layout="constrained")
    for ax, (name, fits) in zip(
        panels, {"Joint model": joint, "Independent model": independent}.items(), strict=True
    ):
        plot(fits, ax, **options).set_title(name)
    plt.show()


side_by_side(plots.plot_outcomes, **words)

# %%
intervals = {
    outcome: {
        "partial pooling": each.rct.summary().loc["effect", ["lower", "upper"]],
        "OLS, robust": each.rct.pooled_ols().to_dataarray().to_series()[["lower", "upper"]],
        "OLS, clustered by country": each.rct.pooled_ols(by_site=True)
        .to_dataarray()
        .to_series()[["lower", "upper"]],
    }
    for outcome, each in joint.items()
}
rct.as_table(pd.DataFrame({outcome: pd.concat(row) for outcome, row in intervals.items()}).T)

# %% [markdown]
# **The paper: the effects are probably positive but small, and full pooling misleadingly finds two of the six
# significant, revenues and temptation goods.** We agree. Every partially pooled interval includes zero, and OLS with
# site dummies and robust errors excludes it for just those two. Clustered by country, it excludes zero for none.
#
# ## Each site (Figures 3 and 4)


# %%
def each_outcome(title, plot, fits, *arguments, **options):
    figure, panels = plt.subplots(3, 2, figsize=(11, 13), layout="constrained")
    for ax, (outcome, each) in zip(panels.flat, fits.items(), strict=True):
        plot(each, *arguments, ax=ax, **options, **words).set_title(labels[outcome])
    figure.suptitle(title, weight="bold")
    plt.show()


each_outcome("Joint model", plots.plot_sites, joint)

# %%
each_outcome("Independent model", plots.plot_sites, independent)

# %% [markdown]
# ## Pooling (Figures 6 and 7)

# %%
side_by_side(plots.plot_pooling, labels=labels)
side_by_side(plots.plot_pooling, parameter="control_mean", labels=labels)

# %%
pooling = {
    (model, outcome): each.rct.pooling()[["conventional", "brute_force", "generalized"]]
    .mean("site")
    .to_pandas()
    for model, fits in {"joint": joint, "independent": independent}.items()
    for outcome, each in fits.items()
}
pooling = pd.concat(pooling, names=["model", "outcome"]).groupby(["parameter", "model"]).mean()
pooling.assign(all_three=pooling.mean(axis=1)).round(3)

# %% [markdown]
# **The paper: about 60% pooling of the effects, and 3% of the control means.** We agree, as averages over the three
# factors and the six outcomes. The three are far apart, though: for the effects, the conventional factor is under a
# half and the generalized one about 0.8.
#
# ## The next site (Figures 8 and 9)

# %%
side_by_side(plots.plot_outcomes, of="new_site", **words)
plots.plot_new_site(joint["profit"], **words).set_title("Profit")
plt.show()

# %%
pd.Series(
    {outcome: float(each.rct.prob_below(0, of="new_site")) for outcome, each in joint.items()}
).round(2)

# %% [markdown]
# **The paper: almost every outcome has about a 25% chance of moving the wrong way in the next site.** We find about 20%
# to 30% (for temptation goods the wrong way is up), with profit at the top of that range.
#
# ## Households that already had a business (Figures 10 to 12)
#
# Equation 2.4 gives prior owners an additional control mean and effect, which vary between sites independently of the
# others'. Households that did not say are left out. In the Philippines all had a business, so the effect there for
# households without one is a prediction, drawn hollow.

# %%
terms = (
    "treat * prior_business + (1 + treat | site) + (0 + prior_business + treat:prior_business | "
    "site)"
)
added = {name: wide for name in ("prior_business", "treat:prior_business")}
added |= {f"sd({name}|site)": half_cauchy for name in added}
split = {
    outcome: fit(terms, cells[outcome].dropna(subset="prior_business"), priors | added)
    for outcome in OUTCOMES
}
split["profit"].rct.subgroup_summary("prior_business")

# %%
_, panels = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
plots.plot_subgroups(split, "prior_business", panels[0], **words).set_title("Average effect")
plots.plot_subgroups(split, "prior_business", panels[1], of="new_site", **words).set_title(
    "New site"
)
plt.show()
each_outcome(
    "Each site, by prior business", plots.plot_subgroups, split, "prior_business", of="sites"
)

# %%
draws = {outcome: each.rct.subgroups("prior_business") for outcome, each in split.items()}
draws["profit"]["site_effect"].mean(["chain", "draw"]).to_pandas().round(1)

# %% [markdown]
# In that model the owners' variance is the others' plus an addition, so it *assumes* that owners vary more. A block for
# each kind of household leaves the question open.

# %%
terms = "treat * owner + (0 + other + treat:other | site) + (0 + owner + treat:owner | site)"
even = {
    "Intercept": wide,
    "treat": wide,
    "owner": wide,
    "treat:owner": wide,
    "sigma": priors["sigma"],
    "cor(site)": lkj,
}
even |= {
    f"sd({name}|site)": half_cauchy for name in ("other", "treat:other", "owner", "treat:owner")
}
site_sds = {}
for outcome in OUTCOMES:
    known = (
        cells[outcome].dropna(subset="prior_business").rename(columns={"prior_business": "owner"})
    )
    either = fit(terms, known.assign(other=1 - known["owner"]), even).rct.subgroups("owner")[
        "site_sd"
    ]
    paper = draws[outcome]["site_sd"]
    site_sds[outcome] = {
        ("Equation 2.4", "others"): float(paper.sel(subgroup="0").mean()),
        ("Equation 2.4", "owners"): float(paper.sel(subgroup="1").mean()),
        ("A block each", "others"): float(either.sel(subgroup="0").mean()),
        ("A block each", "owners"): float(either.sel(subgroup="1").mean()),
        ("A block each", "P(owners vary more)"): float(
            (either.sel(subgroup="1") > either.sel(subgroup="0")).mean()
        ),
    }
pd.DataFrame(site_sds).T.round(2)

# %% [markdown]
# **The paper: the heterogeneity sits with the 27% of households that had a business.** We agree for profit, where the
# owners' site SD is about 40 and the others' about 5, whichever model is used. Elsewhere it is about two to
# five times the others', and for consumption and temptation goods the order itself is uncertain. Two things differ.
# The owners' additional effect on profit runs from about -16 to 74 across the sites, against the paper's -22 to 68. And
# the paper finds zero inside the 95% interval of its average, where we find zero at the very edge.
#
# ## What differs between the sites (Figures 13 and 14)
#
# Table 1 has as many covariates as there are sites, so they go under a ridge. The paper has two.

# %%
sites = rct.datasets.microcredit_sites()
sites

# %% [markdown]
# **Figure 13 takes two steps.** It is a ridge regression of the sites' estimated effects on the standardised covariates
# and the sites' control means. It treats those estimates as known, so it has no intervals. The paper plots the
# coefficients' sizes, as on the left. Their signs are on the right.


# %%
def two_step_ridge(each, penalty):
    site_means = (
        each.posterior.to_dataset()[["site_effect", "site_control_mean"]]
        .mean(["chain", "draw"])
        .to_pandas()
    )
    x = (
        sites.set_index("site")
        .loc[site_means.index]
        .assign(control_mean=site_means["site_control_mean"])
    )
    x = (x - x.mean()) / x.std()
    coefficients = np.linalg.solve(
        x.T @ x + penalty * np.eye(x.shape[1]), x.T @ site_means["site_effect"]
    )
    return pd.Series(coefficients, x.columns)


def two_step_ridges(penalty):
    table = pd.DataFrame(
        {outcome: two_step_ridge(each, penalty) for outcome, each in joint.items()}
    )
    return table.rename(index=labels, columns=labels)


two_step = two_step_ridges(0.5)
two_step = two_step.loc[two_step.abs().mean(axis=1).sort_values().index]
figure, panels = plt.subplots(1, 2, figsize=(11, 6), sharey=True, layout="constrained")
for ax, (name, values) in zip(
    panels, {"Size of coefficient": two_step.abs(), "Coefficient": two_step}.items(), strict=True
):
    values.iloc[:, ::-1].plot.barh(
        ax=ax,
        width=0.8,
        legend=False,
        colormap="viridis",
        xlabel=f"{name} (USD a fortnight per SD)",
    )
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.spines[["top", "right"]].set_visible(False)
figure.legend(
    *ax.get_legend_handles_labels(),
    loc="outside lower center",
    ncols=6,
    frameon=False,
    reverse=True,
)
plt.show()

# %%
sizes = pd.DataFrame(
    {penalty: two_step_ridges(penalty).abs().mean(axis=1) for penalty in (0.25, 0.5, 1, 3)}
)
sizes.rename_axis(columns="Mean size, at a penalty of").sort_values(0.5, ascending=False).round(2)

# %% [markdown]
# **The paper: the interest rate ranks first and loan size second; the unit of randomisation matters little; and the
# order is the same at penalties from 0.25 to 3.** We find the same two at the top at penalties from 0.25 to 1, both
# negative for profit, revenues and expenditures. At 3 the interest rate is still first, and the targeting of women
# just passes loan size.
#
# **Figure 14 is the full Bayesian ridge**, on both the effect and the control mean, with the paper's prior SD of 0.5.

# %%
terms = f"treat * ridge({', '.join(sites.columns.drop('site'))}, scale=0.5) + (1 + treat | site)"
on_both = {outcome: fit(terms, cells[outcome], site_data=sites) for outcome in OUTCOMES}
plots.plot_ridge(on_both, **words)
plt.show()

# %%
means = pd.DataFrame(
    {name: each.rct.ridge_coefficients().loc["effect", "mean"] for name, each in on_both.items()}
)
means = means.assign(mean_size=means.abs().mean(axis=1)).sort_values("mean_size", ascending=False)
means.rename(index=labels).round(3)

# %%
plots.plot_ridge_path(on_both["profit"].rct.ridge_path([0.25, 0.5, 1, 3]), **words).set_title(
    "Profit"
)
plt.show()

# %% [markdown]
# **The paper: here too the interest rate matters much more than the unit of randomisation.** Its means are
# the largest on average, and twice those of the unit of randomisation. Loan size now comes last.
# But the intervals, which the paper does not draw, show that the data hardly move this prior: each is nearly as
# wide as the prior's -1 to 1. With seven sites, neither ranking is much evidence.
#
# ## What clustering changes
#
# Five of the trials randomised communities, and the paper treats their households as independent. With microdata,
# `cluster="cluster"` puts that right. From summaries, the joint model for reported estimates (equation 2.2) does the
# same with each site's clustered standard errors.

# %%
ratios = {
    name: table.set_index("site").eval("se / se_unclustered") for name, table in estimates.items()
}
pd.DataFrame(ratios).round(2)

# %%
reported = {
    "effect": wide,
    "control_mean": wide,
    "sd(effect)": half_cauchy,
    "sd(control_mean)": half_cauchy,
    "cor": lkj,
}


def pool(table, se, control_se):
    return rct.meta(
        "estimate ~ 1 + (1|site)",
        table.assign(covariance=-(table[control_se] ** 2)),
        se=se,
        control_mean="control_mean",
        control_se=control_se,
        covariance="covariance",
        priors=reported,
        seed=1,
    )


clustered = {outcome: pool(table, "se", "control_se") for outcome, table in estimates.items()}
ignored = {
    outcome: pool(table, "se_unclustered", "control_se_unclustered")
    for outcome, table in estimates.items()
}
changes = {
    (outcome, errors): {
        "effect": float(each.rct.effect().mean()),
        "posterior SD": float(each.rct.effect().std()),
        "site SD": float(each.rct.site_sd().mean()),
        "pooling": float(each.rct.pooling()["conventional"].sel(parameter="effect").mean()),
        "P(new site < 0)": float(each.rct.prob_below(0, of="new_site")),
    }
    for outcome in OUTCOMES
    for errors, each in (("unclustered", ignored[outcome]), ("clustered", clustered[outcome]))
}
pd.DataFrame(changes).T.round(2)

# %% [markdown]
# Clustering raises the standard errors by up to 2.3 times, most for consumption. More of the spread between the sites
# is then sampling error, so pooling rises. The effect on revenues falls by about a third, and the one on consumption
# becomes less certain. The conclusion stands: small, probably positive, and possibly negative in the next site.
#
# ## Quantile effects
#
# An average near zero may hide gains at the top and losses at the bottom. Meager's later paper ("Aggregating
# distributional treatment effects", 2022) pools quantile effects, with a model of its own for each shape of outcome.
# Here one call serves any shape. It needs the households' own figures, which are not in the package:
#
# ```python
# fit = rct.fit("profit ~ treat + (1 + treat | site)", households, cluster="cluster", seed=1)
# fit.rct.quantile_summary(np.arange(1, 20) / 20)  # and of="sites", of="new_site"
# ```
#
# Its results are bundled, with and without the clusters, beside hers.

# %%
quantiles = rct.datasets.microcredit_quantiles()
styles = {"clustered": (-0.012, "o", "Ours"), "unclustered": (0, "s", "Ours, ignoring clusters")}
styles["Meager"] = (0.012, "D", "Meager")
_, panels = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for panel, outcome in zip(panels, ["profit", "consumption"], strict=True):
    for source, (nudge, marker, label) in styles.items():
        rows = quantiles.query(
            f"outcome == {outcome!r} and source == {source!r} and site == 'Average'"
        )
        reach = [rows["estimate"] - rows["lower"], rows["upper"] - rows["estimate"]]
        panel.errorbar(
            rows["quantile"] + nudge, rows["estimate"], reach, fmt=marker, ms=3, lw=1, label=label
        )
    panel.axhline(0, color="grey", linewidth=0.8)
    panel.set(
        xlabel=f"Quantile of {outcome}", ylabel="Effect (USD a fortnight), with 95% intervals"
    )
    panel.spines[["top", "right"]].set_visible(False)
panels[0].legend(frameon=False, loc="upper left")
plt.show()

# %%
hers = quantiles.query("quantile in [0.05, 0.45, 0.75, 0.95] and site != 'New site'")
text = hers.apply(lambda row: "{estimate:.1f} ({lower:.1f}, {upper:.1f})".format(**row), axis=1)
hers.assign(text=text).pivot(index=["outcome", "site", "quantile"], columns="source", values="text")

# %% [markdown]
# **Her results: microcredit does next to nothing up to the 75th percentile, and its effect above that is larger and
# uncertain.** We agree, though we find profit's effect already larger and uncertain at the 75th. It is exactly zero
# in the same places as hers: the middle quantiles of Bosnia, India, Mexico and Mongolia, where most households have no
# profit in either arm. Three things differ.
#
# - **The average of profit is another quantity.** Hers is the effect in a site whose parameters are the average ones.
#   That site has a large spike, so her estimate is exactly zero up to the 65th percentile. Ours is the mean over
#   the population of sites. It is not exactly zero while any site is outside its spike. At the 75th and 95th
#   percentiles it is well above hers, since Bosnia and the Philippines have large effects there. Each
#   estimate lies inside the other's interval.
# - **She gives profit log-normal tails.** That ties a site's quantiles together. Ours rest on the households near each
#   quantile, and are pooled one quantile at a time, so at the 95th percentile every site's interval is wider than
#   hers. She finds a clear loss at Morocco's 5th percentile, and we don't.
# - **She ignores the clusters.** Allowing for them about doubles the width of the intervals for the middle quantiles of
#   consumption in India, Mexico and Morocco. Mexico's gain at the 75th percentile is then no longer clear.
#
# These compare distributions. They don't say that the households at the top are those that gained.
#
# ## Outcomes together
#
# The paper fits each outcome alone, and so can't say how likely two are to rise together. That too needs the households' own
# figures, which Meager has published:
#
# ```python
# formula = "c(profit, consumption) ~ treat + (1 + treat | site)"
# fit = rct.fit(formula, households, cluster="cluster", seed=1)
# fit.rct.prob_exceeds({"profit": 0, "consumption": 0}, of="new_site")
# fit.rct.site_correlation()
# ```
#
# In the next country profit rises with a probability of 0.71, consumption with 0.63, and both with 0.44. Five sites have
# both outcomes, and say nothing of whether their effects go together: that correlation's interval is -0.96 to 0.94.
#
# The package has two outcomes of Bosnia's applicants. There, the offer raised borrowing for certain, so the chance that it
# raised both borrowing and owning a business is that of the second.

# %%
bosnia = rct.fit("c(loan, business) ~ treat", rct.datasets.bosnia_applicants(), seed=1)
print(f"Both rose: {bosnia.rct.prob_exceeds({'loan': 0, 'business': 0}):.2f}")
bosnia.rct.summary()[["mean", "lower", "upper", "n"]]

# %% [markdown]
# ## Beyond the paper
#
# Leaving each site out shows how well the others predict it, and how far it moves the average effect on profit.

# %%
profit = clustered["profit"]
profit.rct.leave_one_site_out().assign(weight=profit.rct.site_weights())

# %% [markdown]
# The distribution of a new site's effect is the prior for the next trial, and the basis for adopting without one. The
# eighth trial and the cost of 4 USD a fortnight are made up.

# %%
prior = profit.rct.new_site_prior()
eighth = pd.DataFrame({"site": ["Next"], "estimate": [30.0], "se": [15.0]})
rct.meta("estimate ~ 1 + (1|site)", eighth, priors={"effect": prior}, seed=1).rct.summary()

# %%
profit.rct.cost_benefit(cost=4, value=1, of="new_site")

# %% [markdown]
# ## The paper's exhibits
#
# | Exhibit | Made by | Section |
# |---|---|---|
# | Figures 1 and 2, average effects | `plot_outcomes` | [The average](#the-average-effect-figures-1-and-2) |
# | Figures 3 and 4, each site | `plot_sites` | [Each site](#each-site-figures-3-and-4) |
# | Figure 5, a summary of the seven studies | Not made: it is no result | |
# | Figures 6 and 7, pooling | `plot_pooling` | [Pooling](#pooling-figures-6-and-7) |
# | Figures 8 and 9, the next site | `plot_outcomes(of="new_site")` | [The next site](#the-next-site-figures-8-and-9) |
# | Figures 10 to 12 | `plot_subgroups` | [Owners](#households-that-already-had-a-business-figures-10-to-12) |
# | Table 1, covariates | `microcredit_sites` | [What differs](#what-differs-between-the-sites-figures-13-and-14) |
# | Figure 13, two steps | `two_step_ridge` above | [What differs](#what-differs-between-the-sites-figures-13-and-14) |
# | Figure 14, Bayesian ridge | `plot_ridge` | [What differs](#what-differs-between-the-sites-figures-13-and-14) |
# | Appendix A, the posteriors | `fit.rct.summary` | [Appendix A](#appendix-a-beside-our-values) |
