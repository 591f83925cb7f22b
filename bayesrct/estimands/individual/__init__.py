"""Each unit's own effect, by imputing the outcome that it would have had in the other arm.

That needs the correlation `rho` of its two outcomes, about which data say nothing, and a shape for
their distribution.
"""
