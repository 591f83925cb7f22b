"""What the randomisation says of the average effect in another population."""
