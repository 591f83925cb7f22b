"""Effects by subgroup: on average, in each site and in a new one."""
