"""The engines, each of which draws from a model's posterior.

`protocol` says what an engine is, `draws` what it returns, and `choice` picks one. `quadrature`
serves the default fit and reviews. `collapsed`, `compiled` and `bambi` serve the model as written,
and `selection` a review with a selection model. `mcmc` and `numerics` are what those four share.
"""
