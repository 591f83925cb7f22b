"""What a fit answers: thin accessors over small functions on arrays."""
