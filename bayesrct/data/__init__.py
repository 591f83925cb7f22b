"""Read a formula and a frame as users keep them."""
