"""The model as written as a Bambi model, and the engine that samples with PyMC.

`layout` turns a specification's columns into terms, `predictor` gives those their `priors`, and
`model` makes the Bambi model. `export` has the one that users get, which reads their `frames`.
`normal_model` is the design model in PyMC.
"""
