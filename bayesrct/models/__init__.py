"""A trial as a model: its columns, groups and scales, and what the design says of its effects."""
