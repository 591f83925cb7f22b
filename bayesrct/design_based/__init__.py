"""Estimates that rest on the randomisation alone."""
