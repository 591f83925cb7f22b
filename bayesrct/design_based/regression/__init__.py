"""The one regression that a design calls for, and its robust errors, on plain arrays."""
