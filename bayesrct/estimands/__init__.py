"""The quantities that a fit reports.

A function marked `@question` in any file here is a method of `fit.rct`.
"""
