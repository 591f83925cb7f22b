"""The compiled engine: one precompiled density for every model with a link, whitened by
a Laplace fit.
"""
