"""Compiled code that the collapsed and the compiled engine share."""
