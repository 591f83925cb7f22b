"""From a table of reported estimates to a checked `Specification`."""
