"""From a formula and a frame to a checked description of the trial."""
