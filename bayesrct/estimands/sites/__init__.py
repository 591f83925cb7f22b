"""Evidence across sites or studies: each alone, all pooled, and those still to come."""
