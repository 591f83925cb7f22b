"""The average effect in another population."""
