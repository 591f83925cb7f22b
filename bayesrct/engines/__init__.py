"""The engines, each of which draws from a model's posterior.

`choice` picks one and gives it plain arrays, and `draws` is what it returns. `quadrature` serves
the default fit and reviews. `collapsed`, `compiled` and `bambi` serve the model as written, and
`mcmc` and `numerics` are what those three share.
"""
