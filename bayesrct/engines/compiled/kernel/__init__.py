"""The log density of any model with a link, and its gradient. Data and priors are arrays, so it is
compiled once.

The sampler's point becomes, in turn:

1. *scalars*: coefficients, SDs, partial correlations and the arms' levels, through the whitening
   and their bounds;
2. *products* of scalars: every SD, and every loading of correlated effects;
3. *latents*: the effects of groups and the coefficients under a ridge, whose priors are normal;
4. each *cell's* effects in each arm, where a cell is the rows that share all their groups;
5. each row's linear predictor in each arm, and the arms' means, on which users' priors are;
6. the likelihood, by the family's own kernel.

`value` holds these, and `slope` the derivative of the log density in each. Every `set_` step has a
`pull_` step, which passes the slopes of its results back to its inputs. `blocks` lists the arrays,
and `evaluate` runs the steps in order. Keep to plain loops: array expressions take many times as
long to compile.
"""
