"""Who was lost, bounds on the effect, and weights and imputations that allow for the lost."""
