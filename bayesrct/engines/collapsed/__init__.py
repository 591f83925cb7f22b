"""The collapsed Gaussian engine: normal coefficients are integrated out, and NUTS
samples only what is left.
"""
