"""Take-up: what the design says of the compliers, and how priors on them bear on the
effect of assignment.
"""
