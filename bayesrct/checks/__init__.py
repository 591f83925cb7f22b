"""A fit set against its own data and priors."""
