"""Effects on quantiles: in an arm, in a site, and pooled over sites."""
