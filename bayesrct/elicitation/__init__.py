"""From experts' stones and published quantiles to priors."""
