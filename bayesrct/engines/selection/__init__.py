"""The engine of reviews with a selection model."""
