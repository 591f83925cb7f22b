"""Default priors, each with the rule that chose it."""
