"""Default, elicited and derived priors."""
