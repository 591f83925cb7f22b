"""From a fit, or a prior, to what should be done."""
