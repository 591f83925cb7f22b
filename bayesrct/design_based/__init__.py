"""Estimates that rest on the randomisation alone. Nothing here knows a formula's priors.

`regression` is the design's regression, on plain arrays. `analysis` runs it for a `Sample`, which
gives the data of a default fit. `pooling` is the hierarchy of sites. The other folders each answer
one further question by those.
"""
