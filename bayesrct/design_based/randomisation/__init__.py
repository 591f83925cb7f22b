"""Tests that assign the arms again as the design did, and the arms' balance."""
