"""From a formula and a trial to a checked `Specification`."""
