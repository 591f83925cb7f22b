"""Questions that only a review answers."""
