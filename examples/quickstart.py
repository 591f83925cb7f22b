"""Did job training raise earnings by more than $1,000 a year?

The data are the National Supported Work experiment (LaLonde 1986; Dehejia and Wahba 1999), from
`causaldata`.
"""

from causaldata import nsw_mixtape

import bayesrct as rct

workers = nsw_mixtape.load_pandas().data
fit = rct.fit("re78 ~ treat + re75 + age + educ", workers, seed=1)

print(fit.rct.summary())
print(f"\nEffect on 1978 earnings: ${fit.rct.effect().mean().item():,.0f}")
print(f"Probability that it exceeds $1,000: {fit.rct.prob_exceeds(1000).item():.2f}")
