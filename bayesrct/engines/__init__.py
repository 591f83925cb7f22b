"""The engines, which all sample the posterior of the same Bambi model.

`protocol` says what an engine is, and `choice` picks one. `collapsed`, `compiled` and `bambi` are the three engines.
The other modules are what they share; `runs` is the one driver of NUTS.
"""
