"""Probability distributions as plain data, with their densities. Nothing here knows of trials."""
