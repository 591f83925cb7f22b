"""Draw from a `NormalModel` with NumPy alone: quadrature over its scales, and exact
draws of all else given them.
"""
