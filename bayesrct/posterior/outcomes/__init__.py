"""Several outcomes of one trial in one posterior. `sampling` gives the model."""
