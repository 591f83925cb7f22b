"""What can be asked of a causal forest or of generic ML, one question to a file."""
