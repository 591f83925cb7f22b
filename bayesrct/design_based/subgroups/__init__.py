"""Effects in crossed subgroups and along a covariate, whatever the formula's moderators."""
