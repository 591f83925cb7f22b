"""Who gains most: an honest causal forest, generic ML, and the tests that both share."""
