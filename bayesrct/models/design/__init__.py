"""What the randomisation adds to a model: its estimates, and the small model whose data they are."""
