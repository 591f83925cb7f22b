"""The study that holds every reported effect to the design.

`python -m benchmarks.study --help` runs it.
"""
