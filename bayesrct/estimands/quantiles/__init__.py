"""Effects on the quantiles of the outcome: on average, in each site and in a new one."""
